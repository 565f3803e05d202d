//! Expressions, with the meaning that `ir::evaluate` gives them.

use super::contraction::{is_multiplication, strip_factor_parentheses};
use super::fragment::{Code, Precedence};
use super::helpers::{get_real_part_type, suffix};
use super::printer::Printer;
use super::{IndexWidth, Target};
use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Ref, Space, Type, UnaryOp, Value};

/// The operand of a conversion that C makes implicitly.
fn strip_implicit_widening(expr: &Expr) -> Option<&Expr> {
    match expr.kind() {
        ExprKind::Cast(inner) if expr.ty() == Type::Index && matches!(inner.ty(), Type::Int(..8)) => Some(inner),
        _ => None,
    }
}

fn get_c_operator(op: BinaryOp) -> Option<&'static str> {
    use BinaryOp::*;
    Some(match op {
        Add => "+",
        Sub => "-",
        Mul => "*",
        Div | FloorDiv => "/",
        Rem | FloorMod => "%",
        Eq => "==",
        Ne => "!=",
        Lt => "<",
        Le => "<=",
        Gt => ">",
        Ge => ">=",
        And => "&&",
        Or => "||",
        BitAnd => "&",
        BitOr => "|",
        BitXor => "^",
        _ => return None,
    })
}

/// The name of an operation among the helpers.
pub fn get_operation_name(op: BinaryOp) -> String {
    let words = format!("{op:?}")
        .chars()
        .map(|c| if c.is_uppercase() { format!("_{c}") } else { c.into() })
        .collect::<String>();
    words[1..].to_lowercase()
}

impl Printer {
    pub fn expr(&mut self, expr: &Expr) -> String {
        self.code(strip_implicit_widening(expr).unwrap_or(expr)).text
    }

    /// A variable or an element, to read or to assign.
    pub fn print_ref(&mut self, reference: &Ref) -> String {
        let name = self.names.of(&reference.variable);
        reference.subscripts.iter().fold(name, |name, offset| format!("{name}[{}]", self.print_offset(offset)))
    }

    /// GCC detects reuse between consecutive iterations only if the offsets share their loop-invariant part.
    fn print_offset(&mut self, offset: &Expr) -> String {
        let Some(counter) = self.innermost_iname.clone().filter(|_| self.target == Target::C).map(Expr::iname) else {
            return self.expr(offset);
        };
        let Linear { terms, constant } = Linear::from_expr(offset);
        let (varying, invariant): (Vec<_>, Vec<_>) = terms.into_iter().partition(|(atom, _)| *atom == counter);
        if varying.is_empty() || invariant.is_empty() {
            return self.expr(offset);
        }
        self.expr(&(Linear { terms: invariant, constant: 0 }.to_expr() + Linear { terms: varying, constant }.to_expr()))
    }

    pub fn code(&mut self, expr: &Expr) -> Code {
        let ty = expr.ty();
        match expr.kind() {
            ExprKind::Const(value) => self.constant(*value, ty),
            ExprKind::Iname(name) => Code::atom(self.names.of(name)),
            ExprKind::Load(reference) => {
                let element = self.print_ref(reference);
                let code = Code::atom(if self.streams.contains(&reference.variable) {
                    format!("__ldcs(&{element})")
                } else {
                    element
                });
                let is_stored_wide = self.memory.get(&reference.variable) == Some(&(Type::Index, Space::Global));
                if is_stored_wide && self.width == IndexWidth::Narrow { self.convert_to(code, ty) } else { code }
            }
            ExprKind::GroupId(axis) => self.print_hardware_index(self.dialect.group_id, *axis),
            ExprKind::LocalId(axis) => self.print_hardware_index(self.dialect.lane_id, *axis),
            ExprKind::Unary(op, operand) => self.print_unary(*op, operand),
            ExprKind::Binary(op, left, right) => match left.ty() {
                Type::Complex(_) => self.print_complex_binary(*op, left, right),
                Type::Real(_) => self.print_real_binary(*op, left, right),
                _ => self.print_integer_binary(*op, left, right),
            },
            ExprKind::Call(function, arguments) => self.print_intrinsic(*function, arguments, ty),
            ExprKind::Cast(operand) => self.print_cast(operand, ty),
            ExprKind::Select(condition, if_true, if_false) => {
                let [condition, if_true, if_false] =
                    [condition, if_true, if_false].map(|part| self.code(part).into_operand(Precedence::Or));
                let code =
                    Code { text: format!("{condition} ? {if_true} : {if_false}"), precedence: Precedence::Conditional };
                if ty == Type::Index && self.width == IndexWidth::Wide { self.convert_to(code, ty) } else { code }
            }
            ExprKind::Rule(name, _) => {
                self.refuse(format!("the unexpanded rule `{name}`"));
                Code::atom(String::new())
            }
        }
    }

    fn print_hardware_index(&mut self, spellings: [&str; 3], axis: u8) -> Code {
        let code = Code::atom(spellings[usize::from(axis)].into());
        if self.target == Target::C { code } else { self.convert_to(code, Type::Index) }
    }

    pub fn convert_to(&mut self, code: Code, ty: Type) -> Code {
        Code::prefix(&format!("({})", self.type_name(ty)), code)
    }

    /// C computes in `int` at least, so a narrower result is truncated.
    fn narrow_result(&mut self, code: Code, ty: Type) -> Code {
        if ty.is_integer() && ty.bytes() < 4 { self.convert_to(code, ty) } else { code }
    }

    pub fn call_helper(&mut self, name: &str, ty: Type, arguments: &[&Expr]) -> Code {
        let function = self.helper(name, ty);
        Code::call(&function, arguments.iter().map(|argument| Code::atom(self.expr(argument))))
    }

    pub fn call_math(&mut self, name: &str, ty: Type, arguments: &[&Expr]) -> Code {
        if self.target == Target::C {
            self.declare_vector_function(name, ty);
        }
        Code::call(&self.get_math_name(name, ty), arguments.iter().map(|argument| self.code(argument)))
    }

    pub fn constant(&mut self, value: Value, ty: Type) -> Code {
        let (mut integer, long) = (value.as_int(), self.dialect.long_suffix);
        // An index past a narrow one's range can only mean "beyond all others", as in the initial value of an argmax
        // reduction.
        if ty == Type::Index && self.width == IndexWidth::Narrow {
            integer = integer.clamp(-i64::from(i32::MAX), i32::MAX.into());
        }
        self.type_name(ty);
        Code::number(match ty {
            Type::Complex(_) => {
                let parts = [value.as_complex().re, value.as_complex().im];
                let function = self.helper("complex", ty);
                return Code::call(
                    &function,
                    parts.map(|part| self.constant(Value::Real(part), get_real_part_type(ty))),
                );
            }
            Type::Real(kind) => {
                let literal = |real: f64| if kind == 4 { format!("{:?}f", real as f32) } else { format!("{real:?}") };
                match value.as_real() {
                    real if real.is_finite() => literal(real),
                    real => {
                        format!("({} / {})", literal(if real.is_nan() { 0.0 } else { real.signum() }), literal(0.0))
                    }
                }
            }
            Type::UInt(8) => format!("{}U{long}", integer as u64),
            Type::UInt(4) => format!("{integer}U"),
            _ if integer == i64::MIN => format!("({}{long} - 1)", integer + 1),
            Type::I32 if integer == i64::from(i32::MIN) => format!("({} - 1)", integer + 1),
            _ if ty == Type::I64 || integer.unsigned_abs() > i32::MAX as u64 => format!("{integer}{long}"),
            _ => integer.to_string(),
        })
    }

    /// An operand as a number. A stored logical may hold any value other than zero for true.
    fn print_numeric(&mut self, expr: &Expr) -> Code {
        let code = self.code(expr);
        let is_stored = matches!(expr.kind(), ExprKind::Load(_) | ExprKind::Select(..));
        if is_stored && matches!(expr.ty(), Type::Logical(_)) { Code::prefix("!!", code) } else { code }
    }

    fn print_unary(&mut self, op: UnaryOp, operand: &Expr) -> Code {
        let operator = match op {
            UnaryOp::Parentheses => return self.print_rounded(operand),
            UnaryOp::Neg if matches!(operand.ty(), Type::Complex(_)) => {
                return self.call_helper("neg", operand.ty(), &[operand]);
            }
            UnaryOp::Neg => "-",
            UnaryOp::Not => "!",
            UnaryOp::BitNot => "~",
        };
        let code = Code::prefix(operator, self.code(operand));
        self.narrow_result(code, operand.ty())
    }

    fn print_cast(&mut self, operand: &Expr, to: Type) -> Code {
        match (operand.ty(), to) {
            (Type::Logical(_), Type::Logical(_)) => self.print_numeric(operand),
            (from, Type::Logical(_)) => {
                let zero = Expr::constant(Value::Int(0), from);
                self.code(&Expr::new(ExprKind::Binary(BinaryOp::Ne, operand.clone(), zero), to))
            }
            (from @ Type::Complex(_), Type::Complex(_)) => {
                let signature = format!("$T({} a)", self.type_name(from));
                let body = |_: &mut Self| "return @complex(a.x, a.y);".into();
                let function = self.define_custom_helper(&format!("from_{}", suffix(from)), to, &signature, body);
                Code::call(&function, [self.code(operand)])
            }
            (_, Type::Complex(kind)) => self.call_helper("complex", to, &[&operand.cast(Type::Real(kind)), &0.into()]),
            (Type::Int(..8), Type::Index) if self.width == IndexWidth::Narrow => self.code(operand),
            (from, _) => {
                let mut code = self.print_numeric(operand);
                // GCC 12 turns a conversion to an integer and back into `trunc`, which keeps the sign of a zero.
                if self.target == Target::C && matches!((from, to), (Type::Real(_), Type::Int(4..) | Type::Index)) {
                    code = Code::call(&self.helper("whole", from), [code]);
                }
                if matches!(from, Type::Complex(_)) {
                    code = Code::atom(code.into_operand(Precedence::Atom) + ".x");
                }
                if from.is_floating() && matches!(to, Type::Int(..4) | Type::UInt(_)) {
                    code = self.convert_to(code, Type::I64);
                }
                self.convert_to(code, to)
            }
        }
    }

    fn print_integer_binary(&mut self, op: BinaryOp, left: &Expr, right: &Expr) -> Code {
        use BinaryOp::*;
        let (ty, constant) = (left.ty(), right.as_int());
        let divisor = constant.filter(|divisor| *divisor > 0);
        let power_of_two = divisor.filter(|divisor| divisor.count_ones() == 1);
        let count = constant.filter(|count| (0..8 * self.bytes(ty) as i64).contains(count));
        let number = |value: i64| Code::atom(value.to_string());
        let has_c_operator = match op {
            FloorDiv | FloorMod => divisor.is_some() && self.is_non_negative(left),
            Div | Rem => divisor.is_some() || (self.target != Target::C && constant.is_none()),
            Mul => ty != Type::UInt(2),
            _ => true,
        };
        let code = match op {
            And | Or => Code::infix(self.code(left), if op == And { "&&" } else { "||" }, self.code(right)),
            FloorDiv if let Some(divisor) = power_of_two => {
                Code::infix(self.code(left), ">>", number(divisor.ilog2().into()))
            }
            FloorMod if let Some(divisor) = power_of_two => {
                Code::infix(self.code(left), "&", self.constant(Value::Int(divisor - 1), ty))
            }
            ShiftRightSigned if let Some(count) = count => Code::infix(self.code(left), ">>", number(count)),
            ShiftLeft | ShiftRight if let Some(count) = count => {
                let bits = self.code(&left.cast(self.unsigned(ty)));
                return self
                    .convert_to(Code::infix(bits, if op == ShiftLeft { "<<" } else { ">>" }, number(count)), ty);
            }
            Pow if let Some(exponent @ 0..) = constant => return self.power(left, exponent),
            _ if let Some(operator) = get_c_operator(op).filter(|_| has_c_operator) => {
                // One operand of the index type widens the other.
                let is_wide = |operand: &Expr| operand.as_int().is_none() && strip_implicit_widening(operand).is_none();
                let strip_widening =
                    |operand, widens: bool| strip_implicit_widening(operand).filter(|_| widens).unwrap_or(operand);
                let left_operand = strip_widening(left, op.is_comparison() || is_wide(right));
                let right_operand = strip_widening(right, op.is_comparison() || left.as_int().is_none());
                let code = Code::infix(self.print_numeric(left_operand), operator, self.print_numeric(right_operand));
                if op.is_comparison() {
                    return code;
                }
                code
            }
            _ => return self.call_helper(&get_operation_name(op), ty, &[left, right]),
        };
        self.narrow_result(code, ty)
    }

    fn print_real_binary(&mut self, op: BinaryOp, left: &Expr, right: &Expr) -> Code {
        use BinaryOp::*;
        let (ty, operands) = (left.ty(), &[left, right]);
        match op {
            Pow if right.ty().is_integer() => self.print_integer_power(left, right),
            // These are correctly rounded as products and quotients too.
            Pow if let ExprKind::Const(Value::Real(exponent @ (-1.0 | 1.0 | 2.0))) = right.kind() => {
                self.power(left, *exponent as i64)
            }
            Pow => self.call_math("pow", ty, operands),
            Mul | Div if !self.allows_contraction && is_multiplication(op, right) => {
                self.print_rounded(&Expr::new(ExprKind::Binary(op, left.clone(), right.clone()), ty))
            }
            Mul | Div => {
                let [left, right] = strip_factor_parentheses(left, right).map(|operand| self.code(operand));
                Code::infix(left, if op == Mul { "*" } else { "/" }, right)
            }
            Rem => self.call_math("fmod", ty, operands),
            // A C compiler calls the library for these, which stops vectorization.
            Min if self.target != Target::C => self.call_math("fmin", ty, operands),
            Max if self.target != Target::C => self.call_math("fmax", ty, operands),
            _ if let Some(operator) = get_c_operator(op).filter(|_| op.is_comparison() || matches!(op, Add | Sub)) => {
                Code::infix(self.code(left), operator, self.code(right))
            }
            _ => self.call_helper(&get_operation_name(op), ty, operands),
        }
    }

    fn print_complex_binary(&mut self, op: BinaryOp, left: &Expr, right: &Expr) -> Code {
        use BinaryOp::*;
        let ty = left.ty();
        match op {
            Pow if right.ty().is_integer() => self.print_integer_power(left, right),
            Eq => self.call_helper("equal", ty, &[left, right]),
            Ne => Code::prefix("!", self.call_helper("equal", ty, &[left, right])),
            _ => self.call_helper(&get_operation_name(op), ty, &[left, right]),
        }
    }

    fn print_integer_power(&mut self, base: &Expr, exponent: &Expr) -> Code {
        match exponent.as_int() {
            Some(exponent) => self.power(base, exponent),
            None => self.call_helper("powi", base.ty(), &[base, exponent]),
        }
    }

    pub fn power(&mut self, base: &Expr, exponent: i64) -> Code {
        match exponent {
            0 => {
                let one = self.constant(Value::Int(1), base.ty());
                if base.ty() == Type::Index { self.convert_to(one, Type::Index) } else { one }
            }
            1 => self.code(base),
            2 if matches!(base.ty(), Type::Real(_)) && base.operands().is_empty() => self.code(&(base.clone() * base)),
            _ => Code::call(&self.define_power_helper(exponent, base.ty()), [self.code(base)]),
        }
    }
}
