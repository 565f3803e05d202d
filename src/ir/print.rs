//! Readable text for kernels, in the notation that scripts use.

use std::fmt::{self, Display, Formatter};

use super::{
    Action, BarrierScope, BinaryOp, Expr, ExprKind, Kernel, Node, Ref, Role, Tag, Type, UnaryOp, Value, Variable,
};

fn join<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Ref {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.variable)?;
        if self.subscripts.is_empty() { Ok(()) } else { write!(f, "[{}]", join(&self.subscripts)) }
    }
}

/// The spelling and precedence of an infix operator, or the name of one that prints as a call.
fn get_operator_syntax(op: BinaryOp) -> (&'static str, Option<u8>) {
    use BinaryOp::*;
    match op {
        Or => (" or ", Some(1)),
        And => (" and ", Some(2)),
        Eq => (" == ", Some(4)),
        Ne => (" != ", Some(4)),
        Lt => (" < ", Some(4)),
        Le => (" <= ", Some(4)),
        Gt => (" > ", Some(4)),
        Ge => (" >= ", Some(4)),
        Add => (" + ", Some(5)),
        Sub => (" - ", Some(5)),
        Mul => ("*", Some(6)),
        Div => (" / ", Some(6)),
        FloorDiv => (" // ", Some(6)),
        FloorMod => (" % ", Some(6)),
        Pow => ("pow", None),
        Rem => ("rem", None),
        Min => ("min", None),
        Max => ("max", None),
        BitAnd => ("iand", None),
        BitOr => ("ior", None),
        BitXor => ("ieor", None),
        ShiftLeft => ("shiftl", None),
        ShiftRight => ("shiftr", None),
        ShiftRightSigned => ("shifta", None),
    }
}

/// An expression that is parenthesized if its precedence is lower than the second field.
struct Operand<'a>(&'a Expr, u8);

impl Display for Operand<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Operand(expr, context) = *self;
        let mut infix = |precedence: u8, text: fmt::Arguments| {
            if precedence < context { write!(f, "({text})") } else { f.write_fmt(text) }
        };
        match expr.kind() {
            ExprKind::Unary(UnaryOp::Not, operand) => infix(3, format_args!("not {}", Operand(operand, 3))),
            ExprKind::Unary(UnaryOp::Neg, operand) => infix(7, format_args!("-{}", Operand(operand, 8))),
            ExprKind::Unary(UnaryOp::BitNot, operand) => infix(7, format_args!("~{}", Operand(operand, 8))),
            // The notation has no barrier, and tuning profiles identify a kernel by this text.
            ExprKind::Unary(UnaryOp::Parentheses, operand) => Operand(operand, context).fmt(f),
            ExprKind::Binary(op, left, right) => match get_operator_syntax(*op) {
                (sign, Some(precedence)) => infix(
                    precedence,
                    format_args!("{}{sign}{}", Operand(left, precedence), Operand(right, precedence + 1)),
                ),
                (name, None) => write!(f, "{name}({left}, {right})"),
            },
            ExprKind::Select(condition, if_true, if_false) => {
                infix(0, format_args!("{} if {} else {if_false}", Operand(if_true, 1), Operand(condition, 1)))
            }
            ExprKind::Const(Value::Real(value)) if expr.ty() == Type::F32 => write!(f, "{:?}f", *value as f32),
            ExprKind::Const(value) => value.fmt(f),
            ExprKind::Iname(name) => f.write_str(name),
            ExprKind::Load(array_ref) => array_ref.fmt(f),
            ExprKind::Rule(name, arguments) => write!(f, "{name}({})", join(arguments)),
            ExprKind::Call(function, arguments) => write!(f, "{}({})", function.name(), join(arguments)),
            ExprKind::Cast(inner) if expr.ty().is_integer() && inner.ty().is_integer() => {
                Operand(inner, context).fmt(f)
            }
            ExprKind::Cast(inner) => write!(f, "{}({inner})", expr.ty()),
            ExprKind::GroupId(axis) => write!(f, "group({axis})"),
            ExprKind::LocalId(axis) => write!(f, "lane({axis})"),
        }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Operand(self, 0).fmt(f)
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Action::Assign { target, value } => write!(f, "{target} = {value}"),
            Action::Stop { message } => write!(f, "stop {message:?}"),
        }
    }
}

impl Display for Variable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            Role::Argument(_) | Role::Extent { .. } => "argument",
            Role::Local => "temporary",
            Role::Constant(_) => "constant",
        };
        write!(f, "{role} {}: {}", self.name, self.ty)?;
        if !self.is_scalar() {
            write!(
                f,
                "[{}]",
                join(self.shape.iter().map(|dim| dim.extent.as_ref().map_or("*".into(), Expr::to_string)))
            )?;
        }
        self.space.map_or(Ok(()), |space| write!(f, " in {} memory", format!("{space:?}").to_lowercase()))
    }
}

fn print_nodes(kernel: &Kernel, nodes: &[Node], depth: usize, f: &mut Formatter<'_>) -> fmt::Result {
    for node in nodes {
        write!(f, "{:1$}", "", 2 * depth)?;
        match node {
            Node::Loop(loop_node) => {
                write!(f, "for {} from {}", loop_node.iname, loop_node.lower)?;
                loop_node.upper.iter().try_for_each(|upper| write!(f, " to {upper}"))?;
                loop_node.while_flag.iter().try_for_each(|flag| write!(f, " while {flag}"))?;
                match kernel.tag(&loop_node.iname) {
                    Tag::For => writeln!(f)?,
                    tag => writeln!(f, "  [{tag}]")?,
                }
            }
            Node::Guard(guard) => writeln!(f, "if {}", guard.condition)?,
            Node::Statement(statement) => {
                let tags = statement.tags.iter().map(|tag| format!(", tag={tag}")).collect::<String>();
                let atomic = if statement.atomic { ", atomic" } else { "" };
                writeln!(f, "{}  {{id={}{tags}{atomic}}}", statement.action, statement.id)?;
            }
            Node::Barrier(BarrierScope::Local) => writeln!(f, "local barrier")?,
            Node::Barrier(BarrierScope::Global) => writeln!(f, "global barrier")?,
        }
        print_nodes(kernel, node.body(), depth + 1, f)?;
    }
    Ok(())
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "kernel {}", self.name)?;
        self.variables.values().try_for_each(|variable| writeln!(f, "  {variable}"))?;
        self.assumptions.iter().try_for_each(|assumption| writeln!(f, "  assume {}", assumption.condition))?;
        for (name, rule) in self.rules.iter() {
            writeln!(f, "  rule {name}({}) := {}", join(&rule.parameters), rule.body)?;
        }
        print_nodes(self, &self.body, 1, f)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
