//! The operations of expressions, on values. The caller converts each result to the type of its expression.
//!
//! `None` means integer division by zero, overflow of an `Index`, or an operation that the type does not have.

use num_complex::Complex64;

use super::{BinaryOp, Intrinsic, Type, UnaryOp, Value};

pub fn apply_cast(operand: Value, from: Type, to: Type) -> Value {
    if from == Type::UInt(8) && to.is_floating() { Value::Real(operand.as_int() as u64 as f64) } else { operand }
}

pub fn apply_unary(op: UnaryOp, operand: Value) -> Value {
    match (op, operand) {
        (UnaryOp::Parentheses, _) => operand,
        (UnaryOp::Not, _) => Value::Bool(!operand.as_bool()),
        (UnaryOp::BitNot, _) => Value::Int(!operand.as_int()),
        (UnaryOp::Neg, Value::Int(operand)) => Value::Int(operand.wrapping_neg()),
        (UnaryOp::Neg, _) => Value::Complex(-operand.as_complex()),
    }
}

/// `ty` is the type of the left operand. `And` and `Or` evaluate the right one only when they need it.
pub fn apply_binary(
    op: BinaryOp,
    left: Value,
    evaluate_right: impl FnOnce() -> Option<Value>,
    ty: Type,
) -> Option<Value> {
    match op {
        BinaryOp::And => return Some(Value::Bool(left.as_bool() && evaluate_right()?.as_bool())),
        BinaryOp::Or => return Some(Value::Bool(left.as_bool() || evaluate_right()?.as_bool())),
        _ => {}
    }
    match (left, evaluate_right()?) {
        (Value::Real(base), Value::Int(exponent)) => Some(Value::Real(base.powi(exponent.try_into().ok()?))),
        (Value::Complex(base), Value::Int(exponent)) => Some(Value::Complex(base.powi(exponent.try_into().ok()?))),
        (Value::Real(left), right) => apply_real_operator(op, left, right.as_real()),
        (Value::Complex(left), right) => apply_complex_operator(op, left, right.as_complex()),
        (_, right) => apply_integer_operator(op, left.as_int(), right.as_int(), ty),
    }
}

fn apply_comparison<T: PartialOrd>(op: BinaryOp, a: T, b: T) -> Option<Value> {
    Some(Value::Bool(match op {
        BinaryOp::Eq => a == b,
        BinaryOp::Ne => a != b,
        BinaryOp::Lt => a < b,
        BinaryOp::Le => a <= b,
        BinaryOp::Gt => a > b,
        BinaryOp::Ge => a >= b,
        _ => return None,
    }))
}

fn to_unsigned(value: i64, ty: Type) -> u64 {
    Value::Int(value).convert(Type::UInt(ty.bytes() as u8)).as_int() as u64
}

fn apply_integer_operator(op: BinaryOp, a: i64, b: i64, ty: Type) -> Option<Value> {
    use BinaryOp::*;
    let widen = |value: i64| if ty == Type::UInt(8) { i128::from(value as u64) } else { i128::from(value) };
    let (bits, a, b) = (to_unsigned(a, ty), widen(a), widen(b));
    let count = b.clamp(0, 64) as u32;
    let floored = || a.checked_div(b).map(|quotient| quotient - i128::from(a % b != 0 && (a < 0) != (b < 0)));
    let result = match op {
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        Div => a.checked_div(b)?,
        Rem => a.checked_rem(b)?,
        FloorDiv => floored()?,
        FloorMod => a - b * floored()?,
        Pow if b >= 0 => a.wrapping_pow(b.try_into().ok()?),
        Pow => 1i128.checked_div(a)?.pow(if b % 2 == 0 { 2 } else { 1 }),
        Min => a.min(b),
        Max => a.max(b),
        BitAnd => a & b,
        BitOr => a | b,
        BitXor => a ^ b,
        ShiftLeft => a << count,
        ShiftRight => i128::from(bits) >> count,
        ShiftRightSigned => a >> count,
        _ => return apply_comparison(op, a, b),
    };
    Some(Value::Int(if ty == Type::Index { result.try_into().ok()? } else { result as i64 }))
}

fn apply_real_operator(op: BinaryOp, a: f64, b: f64) -> Option<Value> {
    use BinaryOp::*;
    Some(Value::Real(match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Rem => a % b,
        FloorMod if a % b == 0.0 => 0f64.copysign(b),
        FloorMod if (a < 0.0) != (b < 0.0) => a % b + b,
        FloorMod => a % b,
        Pow => a.powf(b),
        Min => a.min(b),
        Max => a.max(b),
        _ => return apply_comparison(op, a, b),
    }))
}

fn apply_complex_operator(op: BinaryOp, a: Complex64, b: Complex64) -> Option<Value> {
    use BinaryOp::*;
    Some(Value::Complex(match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a.fdiv(b),
        Pow => a.powc(b),
        Min if a.re.is_nan() || (b.re, b.im) < (a.re, a.im) => b,
        Max if a.re.is_nan() || (b.re, b.im) > (a.re, a.im) => b,
        Min | Max => a,
        Eq | Ne => return Some(Value::Bool((a == b) == (op == Eq))),
        _ => return None,
    }))
}

/// `ty` is the type of the first argument.
pub fn apply_intrinsic(function: Intrinsic, arguments: &[Value], ty: Type) -> Option<Value> {
    use Intrinsic::*;
    let (first, last) = (*arguments.first()?, *arguments.last()?);
    let width = 8 * ty.bytes() as u32;
    let (x, y) = (first.as_real(), last.as_real());
    Some(match (function, first) {
        (Abs, Value::Int(_)) if matches!(ty, Type::UInt(_)) => first,
        (Abs, Value::Int(value)) => Value::Int(value.wrapping_abs()),
        (Sign, Value::Int(value)) => Value::Int(value.wrapping_abs().wrapping_mul(if y < 0.0 { -1 } else { 1 })),
        (PopCount, Value::Int(value)) => Value::Int(to_unsigned(value, ty).count_ones().into()),
        (LeadingZeros, Value::Int(value)) => Value::Int((to_unsigned(value, ty).leading_zeros() + width - 64).into()),
        (TrailingZeros, Value::Int(value)) => Value::Int(value.trailing_zeros().min(width).into()),
        (MakeComplex, _) => Value::Complex(Complex64::new(x, y)),
        (IsNan, _) => Value::Bool(first.as_complex().is_nan()),
        (Exponent, _) => Value::Int(libm::frexp(x).1.into()),
        (_, Value::Complex(z)) => Value::Complex(apply_complex_function(function, z)?),
        _ => Value::Real(apply_real_function(function, x, y)?),
    })
}

fn apply_complex_function(function: Intrinsic, z: Complex64) -> Option<Complex64> {
    use Intrinsic::*;
    Some(match function {
        Abs => z.norm().into(),
        RealPart => z.re.into(),
        ImagPart => z.im.into(),
        Conjugate => z.conj(),
        Sqrt => z.sqrt(),
        Exp => z.exp(),
        Log => z.ln(),
        Sin => z.sin(),
        Cos => z.cos(),
        Tan => z.tan(),
        Sinh => z.sinh(),
        Cosh => z.cosh(),
        Tanh => z.tanh(),
        _ => return None,
    })
}

fn apply_real_function(function: Intrinsic, x: f64, y: f64) -> Option<f64> {
    use Intrinsic::*;
    Some(match function {
        Abs => x.abs(),
        Sqrt => x.sqrt(),
        Cbrt => x.cbrt(),
        Exp => x.exp(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log2 => x.log2(),
        Log10 => x.log10(),
        Log1p => x.ln_1p(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Atan2 => x.atan2(y),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Tanh => x.tanh(),
        Asinh => libm::asinh(x),
        Acosh => libm::acosh(x),
        Atanh => libm::atanh(x),
        Hypot => x.hypot(y),
        Erf => libm::erf(x),
        Erfc => libm::erfc(x),
        Gamma => libm::tgamma(x),
        LogGamma => libm::lgamma(x),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Trunc => x.trunc(),
        Round => x.round(),
        Sign => x.copysign(y),
        Scale => libm::scalbn(x, y as i32),
        _ => return None,
    })
}
