//! Name resolution and type inference for expressions.

use super::syntax::Syntax;
use crate::diag::Result;
use crate::ir::{BinaryOp, Expr, ExprKind, Intrinsic, Kernel, Name, Ref, Type, UnaryOp, Value};
use crate::transform::names::refusal;

/// The function for Fortran's integer division. The operator `/` is true division.
pub const TRUNCATING_DIVISION: &str = "div";

/// The types that have a name in numpy.
pub const NAMED_TYPES: &[Type] = {
    use Type::*;
    &[
        Type::BOOL,
        Int(1),
        Int(2),
        Int(4),
        Int(8),
        UInt(1),
        UInt(2),
        UInt(4),
        UInt(8),
        Real(4),
        Real(8),
        Complex(4),
        Complex(8),
    ]
};

pub fn type_named(name: &str) -> Option<Type> {
    NAMED_TYPES.iter().copied().find(|ty| ty.to_string() == name)
}

pub struct Typing<'a> {
    pub kernel: &'a Kernel,
    pub bound: &'a [(Name, Expr)],
}

impl Typing<'_> {
    pub fn expr(&self, syntax: &Syntax) -> Result<Expr> {
        let imaginary = |part| Expr::constant(Value::Complex(num_complex::Complex64::new(0.0, part)), Type::Complex(8));
        Ok(match syntax {
            Syntax::Int(value) => Expr::index(*value),
            Syntax::Real(value) => Expr::constant(Value::Real(*value), Type::F64),
            Syntax::Single(value) => Expr::constant(Value::Real(*value), Type::F32),
            Syntax::Imaginary(value) => imaginary(*value),
            Syntax::Name(name) => self.name(name)?,
            Syntax::Multiple(factor, name) => match self.name(name) {
                Err(_) if **name == *"j" => imaginary(*factor as f64),
                loop_node => binary(BinaryOp::Mul, Expr::index(*factor), loop_node?)?,
            },
            Syntax::Subscript(name, subscripts) => self.element(name, subscripts)?,
            Syntax::Call(name, arguments) => self.call(name, arguments)?,
            Syntax::Whole | Syntax::List(_) => return Err(refusal("a slice or a list stands where a value is needed")),
            Syntax::Unary(op, operand) => match (op, self.expr(operand)?) {
                (UnaryOp::Not, operand) => !truth(operand),
                (UnaryOp::BitNot, operand) => Expr::unary(*op, integer(operand)?),
                (UnaryOp::Neg, operand) => -number(operand),
                (UnaryOp::Parentheses, operand) => operand.parenthesized(),
            },
            Syntax::Binary(op, operands) => {
                let (left, right) = self.pair(&operands[0], &operands[1])?;
                binary(*op, left, right)?
            }
            Syntax::Select(operands) => self.select(&operands[..])?,
        })
    }

    /// Two operands. A literal takes the precision of the other one.
    fn pair(&self, left: &Syntax, right: &Syntax) -> Result<(Expr, Expr)> {
        let adapt = |syntax: &Syntax, own: &Expr, other: Type| {
            let literal = if let Syntax::Unary(UnaryOp::Neg, inner) = syntax { inner } else { syntax };
            match (literal, own.ty(), other) {
                (Syntax::Real(_), _, Type::Real(kind) | Type::Complex(kind)) => own.cast(Type::Real(kind)),
                (
                    Syntax::Imaginary(_) | Syntax::Multiple(..),
                    Type::Complex(_),
                    Type::Real(kind) | Type::Complex(kind),
                ) if matches!(own.kind(), ExprKind::Const(_)) => own.cast(Type::Complex(kind)),
                _ => own.clone(),
            }
        };
        let (a, b) = (self.expr(left)?, self.expr(right)?);
        Ok((adapt(left, &a, b.ty()), adapt(right, &b, a.ty())))
    }

    fn select(&self, operands: &[Syntax]) -> Result<Expr> {
        let (yes, no) = self.pair(&operands[1], &operands[2])?;
        Ok(Expr::select(truth(self.expr(&operands[0])?), yes, no))
    }

    /// Resolves `name`. A case-insensitive match counts only if no variable matches exactly.
    fn name(&self, name: &str) -> Result<Expr> {
        let fits = |candidate: &str| {
            candidate == name || (candidate.eq_ignore_ascii_case(name) && !self.kernel.variables.contains_key(name))
        };
        let bound = self
            .bound
            .iter()
            .filter(|(candidate, _)| fits(candidate))
            .min_by_key(|(candidate, _)| **candidate != *name);
        match name {
            _ if let Some((_, value)) = bound => Ok(value.clone()),
            "True" | "true" | "False" | "false" if !self.kernel.has_name(name) => {
                Ok(Expr::bool(name.eq_ignore_ascii_case("true")))
            }
            _ if let Some(iname) = self.kernel.find_iname(name).ok().filter(|iname| fits(iname)) => {
                Ok(Expr::iname(iname))
            }
            _ if self.kernel.find_rule(name).is_ok_and(|rule| fits(&rule)) => self.call(name, &[]),
            _ => self.element(name, &[]),
        }
    }

    fn element(&self, name: &str, subscripts: &[Syntax]) -> Result<Expr> {
        let variable = &self.kernel.variables[&self.kernel.find_variable(name)?];
        let subscripts = self.integers(name, subscripts, variable.shape.len())?;
        Ok(Ref::element(variable.name.clone(), subscripts).load(variable.ty))
    }

    fn integers(&self, name: &str, list: &[Syntax], count: usize) -> Result<Vec<Expr>> {
        if list.len() != count {
            return Err(refusal(format!("`{name}` takes {count} subscripts, not {}", list.len())));
        }
        list.iter().map(|item| Ok(integer(self.expr(item)?)?.to_index())).collect()
    }

    fn call(&self, name: &str, arguments: &[Syntax]) -> Result<Expr> {
        if let Ok(name) = self.kernel.find_rule(name) {
            let rule = &self.kernel.rules[&name];
            let arguments = self.integers(&name, arguments, rule.parameters.len())?;
            return Ok(Expr::new(ExprKind::Rule(name, arguments), rule.body.ty()));
        }
        match (name, arguments) {
            _ if self
                .kernel
                .find_variable(name)
                .is_ok_and(|loop_node| !self.kernel.variables[&loop_node].is_scalar()) =>
            {
                self.element(name, arguments)
            }
            ("if", [_, _, _]) => self.select(arguments),
            ("floor" | "ceil", [Syntax::Binary(BinaryOp::Div, operands)]) => {
                let (top, bottom) = self.pair(&operands[0], &operands[1])?;
                match top.ty().is_integer() && bottom.ty().is_integer() {
                    true if name == "floor" => Ok(top.floor_div(bottom)),
                    true => Ok(-(-top).floor_div(bottom)),
                    false => function(name, vec![binary(BinaryOp::Div, top, bottom)?]),
                }
            }
            (_, [first, second]) => self.pair(first, second).and_then(|(a, b)| function(name, vec![a, b])),
            _ => function(name, arguments.iter().map(|argument| self.expr(argument)).collect::<Result<_>>()?),
        }
    }
}

pub fn truth(value: Expr) -> Expr {
    if let Type::Logical(_) = value.ty() { value } else { value.differs(0) }
}

fn number(value: Expr) -> Expr {
    if let Type::Logical(_) = value.ty() { value.cast(Type::I32) } else { value }
}

fn integer(value: Expr) -> Result<Expr> {
    if value.ty().is_floating() { Err(refusal(format!("`{value}` is not an integer"))) } else { Ok(number(value)) }
}

fn floating(value: Expr) -> Expr {
    if value.ty().is_floating() { value } else { value.cast(Type::F64) }
}

fn real(value: Expr) -> Result<Expr> {
    if let Type::Complex(_) = value.ty() { Err(refusal(format!("`{value}` is complex"))) } else { Ok(number(value)) }
}

pub fn binary(op: BinaryOp, left: Expr, right: Expr) -> Result<Expr> {
    use BinaryOp::*;
    let (left, right) = match op {
        And | Or => (truth(left), truth(right)),
        Div if !right.ty().is_floating() => (floating(left), number(right)),
        Add | Sub | Mul | Div | Pow | Eq | Ne => (number(left), number(right)),
        Lt | Le | Gt | Ge | Min | Max | Rem | FloorMod => (real(left)?, real(right)?),
        _ => (integer(left)?, integer(right)?),
    };
    Ok(Expr::binary(op, left, right))
}

/// A built-in function, or a conversion such as `float32(x)`.
pub fn function(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    use Intrinsic::*;
    let unknown = refusal(format!("there is no rule or function `{name}` of {} arguments", arguments.len()));
    let op = match name {
        "min" | "fmin" => Some(BinaryOp::Min),
        "max" | "fmax" => Some(BinaryOp::Max),
        "pow" => Some(BinaryOp::Pow),
        "rem" | "fmod" => Some(BinaryOp::Rem),
        "iand" => Some(BinaryOp::BitAnd),
        "ior" => Some(BinaryOp::BitOr),
        "ieor" => Some(BinaryOp::BitXor),
        "shiftl" => Some(BinaryOp::ShiftLeft),
        "shiftr" => Some(BinaryOp::ShiftRight),
        "shifta" => Some(BinaryOp::ShiftRightSigned),
        _ => None,
    };
    let name = if name == "fabs" { "abs" } else { name };
    let intrinsic = Intrinsic::ALL.iter().copied().find(|candidate| candidate.name() == name);
    let part = |ty| if let Type::Complex(kind) = ty { Type::Real(kind) } else { ty };
    match (intrinsic, &arguments[..]) {
        (_, [first, rest @ ..]) if let Some(op) = op.filter(|_| !rest.is_empty()) => {
            rest.iter().try_fold(first.clone(), |all, next| binary(op, all, next.clone()))
        }
        (_, [dividend, divisor]) if name == TRUNCATING_DIVISION => {
            Ok(Expr::binary(BinaryOp::Div, integer(dividend.clone())?, integer(divisor.clone())?))
        }
        (_, [value]) if let Some(ty) = type_named(name) => Ok(value.cast(ty)),
        (Some(function @ (Atan2 | Hypot | Sign | MakeComplex)), [a, b]) => {
            let ty = floating(real(a.clone())?).ty().promote(real(b.clone())?.ty());
            let result = if function == MakeComplex { Type::Complex(ty.bytes() as u8) } else { ty };
            Ok(Expr::call(function, vec![a.cast(ty), b.cast(ty)], result))
        }
        (Some(Atan2 | Hypot | Sign | MakeComplex | Scale), _) => Err(unknown),
        (Some(RealPart | Conjugate), [value]) if part(value.ty()) == value.ty() => Ok(value.clone()),
        (Some(ImagPart), [value]) if part(value.ty()) == value.ty() => Ok(Expr::index(0).cast(value.ty())),
        (Some(function), [value]) => {
            let value = match function {
                Abs => number(value.clone()),
                PopCount | LeadingZeros | TrailingZeros => integer(value.clone())?,
                RealPart | ImagPart | Conjugate | Sqrt | Exp | Log | Sin | Cos | Tan | Sinh | Cosh | Tanh => {
                    floating(value.clone())
                }
                _ => floating(real(value.clone())?),
            };
            let ty = match function {
                Abs | RealPart | ImagPart => part(value.ty()),
                PopCount | LeadingZeros | TrailingZeros | Exponent => Type::I32,
                IsNan => Type::BOOL,
                _ => value.ty(),
            };
            Ok(Expr::call(function, vec![value], ty))
        }
        _ => Err(unknown),
    }
}
