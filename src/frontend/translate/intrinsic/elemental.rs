//! The elemental intrinsics: numeric, mathematical, bit and character.

use super::inquiry::get_max_value;
use super::{Call, create_constant};
use crate::diag::Result;
use crate::frontend::limits::EXPRESSION_HEIGHT;
use crate::frontend::translate::Translator;
use crate::frontend::translate::expression::is_logical;
use crate::frontend::translate::operand::{Content, Operand, create_elemental_result};
use crate::frontend::translate::text::get_single_character;
use crate::ir::{BinaryOp, Expr, Intrinsic, Type, UnaryOp, Value};

/// The generic name of a specific or non-standard intrinsic.
pub fn get_generic_name(name: &str) -> &str {
    match name {
        "iabs" | "dabs" | "cabs" | "cdabs" | "zabs" => "abs",
        "alog" | "dlog" | "clog" | "cdlog" | "zlog" => "log",
        "alog10" | "dlog10" => "log10",
        "csqrt" | "cdsqrt" | "zsqrt" => "sqrt",
        "cexp" | "cdexp" | "zexp" => "exp",
        "csin" | "cdsin" | "zsin" => "sin",
        "ccos" | "cdcos" | "zcos" => "cos",
        "max0" | "amax1" | "dmax1" => "max",
        "min0" | "amin1" | "dmin1" => "min",
        "amod" | "dmod" => "mod",
        "isign" | "dsign" => "sign",
        "idim" | "ddim" => "dim",
        "ifix" | "idint" => "int",
        "idnint" => "nint",
        "dint" => "aint",
        "dnint" => "anint",
        "float" | "sngl" => "real",
        "dfloat" | "dreal" => "dble",
        "dimag" | "imag" | "imagpart" => "aimag",
        "dconjg" => "conjg",
        "algama" | "dlgama" | "lgamma" => "log_gamma",
        "ieee_is_nan" => "isnan",
        "and" => "iand",
        "or" => "ior",
        "xor" => "ieor",
        "lshift" => "shiftl",
        "rshift" => "shifta",
        "iachar" => "ichar",
        "achar" => "char",
        _ => {
            name.strip_prefix('d').filter(|rest| find_math_function(rest).is_some() || *rest == "atan2").unwrap_or(name)
        }
    }
}

/// The intrinsic of one real argument called `name`, and whether it also accepts a complex argument.
fn find_math_function(name: &str) -> Option<(Intrinsic, bool)> {
    use Intrinsic::*;
    let accepts_complex = [Sqrt, Exp, Log, Sin, Cos, Tan, Sinh, Cosh, Tanh].map(|function| (function, true));
    let real_only =
        [Log10, Asin, Acos, Atan, Asinh, Acosh, Atanh, Erf, Erfc, Gamma, LogGamma].map(|function| (function, false));
    accepts_complex.into_iter().chain(real_only).find(|(function, _)| function.name() == name)
}

pub fn get_dummy_names(name: &str) -> Option<&'static str> {
    Some(match name {
        "atan" | "atan2" => "y x",
        "abs" | "dble" => "a",
        "aimag" | "conjg" => "z",
        "int" | "real" | "nint" | "floor" | "ceiling" | "aint" | "anint" => "a kind",
        "logical" => "l kind",
        "cmplx" => "x y kind",
        "dcmplx" | "complex" | "dim" | "dprod" | "hypot" => "x y",
        "mod" | "modulo" => "a p",
        "sign" => "a b",
        "max" | "min" | "amax0" | "amin0" | "max1" | "min1" => "...",
        "merge" => "tsource fsource mask",
        "exponent" | "fraction" | "spacing" | "rrspacing" | "isnan" | "ieee_is_finite" => "x",
        "scale" | "set_exponent" => "x i",
        "not" | "popcnt" | "poppar" | "leadz" | "trailz" => "i",
        "iand" | "ior" | "ieor" | "bge" | "bgt" | "ble" | "blt" => "i j",
        "ishft" | "shiftl" | "shiftr" | "shifta" => "i shift",
        "ishftc" => "i shift size",
        "btest" | "ibset" | "ibclr" => "i pos",
        "ibits" => "i pos len",
        "dshiftl" | "dshiftr" => "i j shift",
        "call mvbits" => "from frompos len to topos",
        "nearest" => "x s",

        "maskl" | "maskr" | "char" => "i kind",
        "merge_bits" => "i j mask",
        "ichar" => "c kind",
        "lsame" => "ca cb",
        _ => return find_math_function(name).map(|_| "x"),
    })
}

fn create_call(function: Intrinsic, arguments: &[&Expr], ty: Type) -> Expr {
    Expr::call(function, arguments.iter().copied().cloned().collect(), ty)
}

impl Translator<'_> {
    pub(super) fn translate_elemental_intrinsic(&mut self, call: &Call) -> Result<Operand> {
        let is_value = |position: &usize| call.dummies.get(*position) != Some(&"kind");
        let operands: Vec<&Operand> = (0..call.arguments.len())
            .filter(is_value)
            .filter_map(|position| call.arguments[position].as_ref())
            .collect();
        EXPRESSION_HEIGHT.check(operands.len(), call.span)?;
        let first = call.get_required_argument(0)?;
        let code = |operand: &Operand| match &operand.content {
            Content::Character { code, .. } => Ok(code.clone()),
            _ => Err(call.invalid_arguments_error()),
        };
        let element = match (call.name, &first.content) {
            ("lsame", _) => compare_ignoring_case(code(first)?, code(call.get_required_argument(1)?)?),
            ("ichar", _) => code(first)?.cast(self.get_result_type(call, self.default_integer())?),
            ("char", _) | ("merge", Content::Character { .. }) => {
                let code = match &operands[..] {
                    [then_body, else_body, mask] => Expr::select(
                        mask.get_numeric_element(call.span)?,
                        get_single_character(then_body, call.span)?,
                        get_single_character(else_body, call.span)?,
                    ),
                    _ => first.get_numeric_element(call.span)?.cast(Type::I32),
                };
                let content = Content::Character { code: code.clone(), length: Some(1), text: None };
                return Ok(Operand { content, ..create_elemental_result(&operands, code, call.span)? });
            }
            _ => {
                let values: Vec<Expr> =
                    operands.iter().map(|operand| operand.get_numeric_element(call.span)).collect::<Result<_>>()?;
                let translate_bits = || {
                    values
                        .iter()
                        .all(|value| value.ty().is_integer())
                        .then(|| translate_bit_operation(call.name, &values))
                        .flatten()
                };
                let element = self
                    .translate_conversion(call, &values)?
                    .or_else(|| translate_numeric(call.name, &values))
                    .or_else(translate_bits);
                element.ok_or_else(|| call.invalid_arguments_error())?
            }
        };
        self.assume_conformance(&operands);
        create_elemental_result(&operands, element, call.span)
    }

    fn translate_conversion(&self, call: &Call, values: &[Expr]) -> Result<Option<Expr>> {
        use Intrinsic::*;
        let (ty, default_real, double) = (values[0].ty(), self.default_real(), self.double_precision());
        let is_real = matches!(ty, Type::Real(_));
        let get_type = |default| self.get_result_type(call, default);
        let real_part = |value: &Expr| {
            if let Type::Complex(kind) = value.ty() {
                create_call(RealPart, &[value], Type::Real(kind))
            } else {
                value.clone()
            }
        };
        Ok(Some(match (call.name, values) {
            ("logical", [x]) if is_logical(ty) => x.cast(get_type(self.default_logical())?),
            _ if is_logical(ty) => return Ok(None),
            ("int", [x]) => real_part(x).cast(get_type(self.default_integer())?),
            ("real", [x]) => {
                real_part(x).cast(get_type(Type::Real(if let Type::Complex(kind) = ty { kind } else { default_real }))?)
            }
            ("dble", [x]) => real_part(x).cast(Type::Real(double)),
            ("dprod", [x, y]) if is_real => x.cast(Type::Real(double)) * y.cast(Type::Real(double)),
            ("sign", [a, b]) if is_real && self.program.options.dialect.ignores_sign_of_zero => {
                let is_zero = b.clone().equals(create_constant(0, b.ty()));
                return Ok(translate_numeric("sign", values)
                    .map(|signed| Expr::select(is_zero, create_call(Abs, &[a], ty), signed)));
            }
            ("nint", [x]) if is_real => {
                self.fold_constants(create_call(Round, &[x], ty)).cast(get_type(self.default_integer())?)
            }
            ("floor", [x]) if is_real => {
                self.fold_constants(create_call(Floor, &[x], ty)).cast(get_type(self.default_integer())?)
            }
            ("ceiling", [x]) if is_real => {
                self.fold_constants(create_call(Ceil, &[x], ty)).cast(get_type(self.default_integer())?)
            }
            ("aint", [x]) if is_real => create_call(Trunc, &[x], ty).cast(get_type(ty)?),
            ("anint", [x]) if is_real => create_call(Round, &[x], ty).cast(get_type(ty)?),
            ("cmplx", [x]) => x.cast(get_type(Type::Complex(default_real))?),
            ("dcmplx", [x]) => x.cast(Type::Complex(double)),
            ("cmplx" | "dcmplx" | "complex", [x, y]) => {
                let kind = match (call.name, ty.promote(y.ty())) {
                    (_, Type::Complex(_)) => return Ok(None),
                    ("dcmplx", _) => double,
                    ("complex", Type::Real(kind)) => kind,
                    _ => get_type(Type::Real(default_real))?.bytes() as u8,
                };
                create_call(MakeComplex, &[&x.cast(Type::Real(kind)), &y.cast(Type::Real(kind))], Type::Complex(kind))
            }
            ("amax0" | "amin0", _) => {
                return Ok(
                    translate_numeric(&call.name[1..4], values).map(|value| value.cast(Type::Real(default_real)))
                );
            }
            ("max1" | "min1", _) => {
                return Ok(translate_numeric(&call.name[..3], values).map(|value| value.cast(self.default_integer())));
            }
            ("maskr", [count]) if ty.is_integer() => create_low_bit_mask(count, get_type(self.default_integer())?),
            ("maskl", [count]) if ty.is_integer() => Expr::unary(
                UnaryOp::BitNot,
                Expr::binary(
                    BinaryOp::ShiftRight,
                    create_constant(-1, get_type(self.default_integer())?),
                    count.clone(),
                ),
            ),
            _ => return Ok(None),
        }))
    }
}

/// BLAS's comparison of two letters, whatever their case.
fn compare_ignoring_case(a: Expr, b: Expr) -> Expr {
    let code = |letter: u8| create_constant(letter.into(), Type::I32);
    match b.as_int().and_then(|letter| u8::try_from(letter).ok()) {
        Some(letter) => {
            a.clone().equals(code(letter.to_ascii_uppercase())).or(a.equals(code(letter.to_ascii_lowercase())))
        }
        None => {
            let upper =
                |x: Expr| Expr::select(x.clone().ge(code(b'a')).and(x.clone().le(code(b'z'))), x.clone() - code(32), x);
            upper(a).equals(upper(b))
        }
    }
}

fn translate_numeric(name: &str, values: &[Expr]) -> Option<Expr> {
    use Intrinsic::*;
    let ty = values[0].ty();
    if let ("merge", [then_body, else_body, mask]) = (name, values) {
        return (is_logical(mask.ty()) && ty == else_body.ty())
            .then(|| Expr::select(mask.cast(Type::BOOL), then_body.clone(), else_body.clone()));
    }
    let common = values.iter().map(Expr::ty).fold(ty, Type::promote);
    let is_real = values.iter().all(|value| matches!(value.ty(), Type::Real(_)));
    let is_ordered = !matches!(common, Type::Complex(_)) && !values.iter().any(|value| is_logical(value.ty()));
    let (digits, min_exponent) =
        if ty == Type::F32 { (f32::MANTISSA_DIGITS, f32::MIN_EXP) } else { (f64::MANTISSA_DIGITS, f64::MIN_EXP) };
    let (digits, min_exponent) =
        (create_constant(digits.into(), Type::I32), create_constant(min_exponent.into(), Type::I32));
    let exponent = |x| create_call(Exponent, &[x], Type::I32);
    let scale = |x: &Expr, power: Expr| create_call(Scale, &[x, &power.cast(Type::I32)], ty);
    let is_finite = |x: &Expr| create_call(Abs, &[x], ty).le(get_max_value(ty));
    // The numeric model has no infinities, so its functions return NaN for them.
    let guard_finite = |x: &Expr, value| Expr::select(is_finite(x), value, Expr::constant(Value::Real(f64::NAN), ty));
    Some(match (name, values, ty) {
        ("abs", [z], Type::Complex(kind)) => create_call(Abs, &[z], Type::Real(kind)),
        ("aimag", [z], Type::Complex(kind)) => create_call(ImagPart, &[z], Type::Real(kind)),
        ("conjg", [z], Type::Complex(_)) => create_call(Conjugate, &[z], ty),
        (_, [x], _) if let Some((intrinsic, accepts_complex)) = find_math_function(name) => {
            (is_real || (accepts_complex && ty.is_floating())).then(|| create_call(intrinsic, &[x], ty))?
        }
        _ if !is_ordered => return None,
        ("abs", [x], _) => create_call(Abs, &[x], ty),
        ("max", [_, _, ..], _) => values.iter().cloned().reduce(Expr::max)?,
        ("min", [_, _, ..], _) => values.iter().cloned().reduce(Expr::min)?,
        ("mod", [a, p], _) => a.clone() % p,
        ("modulo", [a, p], _) => a.clone().floor_mod(p),
        ("sign", [a, b], _) => create_call(Sign, &[&a.cast(common), &b.cast(common)], common).cast(ty),
        ("dim", [x, y], _) if common.is_floating() => {
            let (excess, zero) = (x.clone() - y, create_constant(0, common));
            Expr::select(excess.clone().le(&zero), zero, excess)
        }
        ("dim", [x, y], _) => (x.clone() - y).max(create_constant(0, common)),
        ("scale", [x, power], Type::Real(_)) if power.ty().is_integer() => scale(x, power.clone()),
        ("set_exponent", [x, new_exponent], Type::Real(_)) if new_exponent.ty().is_integer() => {
            guard_finite(x, scale(x, new_exponent.clone() - exponent(x)))
        }
        _ if !is_real => return None,
        ("atan" | "atan2", [y, x], _) => create_call(Atan2, &[&y.cast(common), &x.cast(common)], common),
        ("hypot", [x, y], _) => create_call(Hypot, &[&x.cast(common), &y.cast(common)], common),
        ("isnan", [x], _) => create_call(IsNan, &[x], Type::BOOL),
        ("ieee_is_finite", [x], _) => is_finite(x),
        ("exponent", [x], _) => Expr::select(is_finite(x), exponent(x), get_max_value(Type::I32)),
        ("fraction", [x], _) => guard_finite(x, scale(x, -exponent(x))),
        ("rrspacing", [x], _) => guard_finite(x, create_call(Abs, &[&scale(x, digits - exponent(x))], ty)),
        ("nearest", [x, direction], _) => {
            // Towards zero from a power of two, the step is that of the binade below.
            let sign = create_call(Sign, &[&create_constant(1, ty), &direction.cast(ty)], ty);
            let is_edge = (scale(x, -exponent(x)) * &sign).equals(Expr::constant(Value::Real(-0.5), ty));
            let binade = Expr::select(is_edge, exponent(x) - create_constant(1, Type::I32), exponent(x));
            let binade =
                Expr::select(x.clone().equals(create_constant(0, ty)), min_exponent.clone(), binade.max(min_exponent));
            let leaves_infinity = (x.clone() * &sign).lt(-get_max_value(ty));
            Expr::select(leaves_infinity, -get_max_value(ty) * &sign, x.clone() + scale(&sign, binade - digits))
        }
        ("spacing", [x], _) => {
            let min_power = min_exponent - create_constant(1, Type::I32);
            let power = Expr::select(
                x.clone().equals(create_constant(0, ty)),
                min_power.clone(),
                (exponent(x) - digits).max(min_power),
            );
            guard_finite(x, scale(&create_constant(1, ty), power))
        }
        _ => return None,
    })
}

/// An integer whose lowest `count` bits are set.
fn create_low_bit_mask(count: &Expr, ty: Type) -> Expr {
    Expr::unary(UnaryOp::BitNot, Expr::binary(BinaryOp::ShiftLeft, create_constant(-1, ty), count.clone()))
}

fn translate_bit_operation(name: &str, values: &[Expr]) -> Option<Expr> {
    use BinaryOp::*;
    // A bit pattern such as z'ff' takes the kind of the other argument.
    let is_pattern = |value: &Expr| value.ty() == Type::I64 && value.as_int().is_some();
    let ty = match (name, values) {
        ("iand" | "ior" | "ieor", [pattern, other]) if is_pattern(pattern) => other.ty(),
        _ => values[0].ty(),
    };
    let op = |op, a: &Expr, b: &Expr| Expr::binary(op, a.clone(), b.clone());
    let not = |a: Expr| Expr::unary(UnaryOp::BitNot, a);
    let bit = |position: &Expr| op(ShiftLeft, &create_constant(1, ty), position);
    let count = |counter, i| create_call(counter, &[i], Type::I32);
    let width = create_constant(8 * ty.bytes() as i64, Type::I32);
    // Bit patterns of different kinds compare after zero extension. Flipping the sign bit gives the unsigned order.
    let widest = values.iter().map(Expr::ty).fold(ty, Type::promote);
    let unsigned = |i: &Expr| {
        let bits_of = |ty: Type| create_constant(8 * ty.bytes() as i64, Type::I32);
        let sign = op(ShiftLeft, &create_constant(1, widest), &(bits_of(widest) - create_constant(1, Type::I32)));
        op(BitXor, &op(BitAnd, &i.cast(widest), &create_low_bit_mask(&bits_of(i.ty()), widest)), &sign)
    };
    Some(match (name, values) {
        ("not", [i]) => not(i.clone()),
        ("popcnt", [i]) => count(Intrinsic::PopCount, i),
        ("poppar", [i]) => op(BitAnd, &count(Intrinsic::PopCount, i), &create_constant(1, Type::I32)),
        ("leadz", [i]) => count(Intrinsic::LeadingZeros, i),
        ("trailz", [i]) => count(Intrinsic::TrailingZeros, i),
        ("iand", [i, j]) => op(BitAnd, &i.cast(ty), &j.cast(ty)),
        ("ior", [i, j]) => op(BitOr, &i.cast(ty), &j.cast(ty)),
        ("ieor", [i, j]) => op(BitXor, &i.cast(ty), &j.cast(ty)),
        ("bge", [i, j]) => unsigned(i).ge(unsigned(j)),
        ("bgt", [i, j]) => unsigned(i).gt(unsigned(j)),
        ("ble", [i, j]) => unsigned(i).le(unsigned(j)),
        ("blt", [i, j]) => unsigned(i).lt(unsigned(j)),
        ("shiftl", [i, shift]) => op(ShiftLeft, i, shift),
        ("shiftr", [i, shift]) => op(ShiftRight, i, shift),
        ("shifta", [i, shift]) => op(ShiftRightSigned, i, shift),
        ("ishft", [i, shift]) => Expr::select(
            shift.clone().ge(create_constant(0, shift.ty())),
            op(ShiftLeft, i, shift),
            op(ShiftRight, i, &-shift.clone()),
        ),
        ("ishftc", [i, shift, size @ ..]) => {
            let size = size.first().unwrap_or(&width);
            let (mask, shift) = (create_low_bit_mask(size, ty), shift.clone().floor_mod(size));
            let field = op(BitAnd, i, &mask);
            let rotated = op(BitOr, &op(ShiftLeft, &field, &shift), &op(ShiftRight, &field, &(size.clone() - &shift)));
            op(BitOr, &op(BitAnd, &rotated, &mask), &op(BitAnd, i, &not(mask)))
        }
        ("btest", [i, position]) => op(BitAnd, i, &bit(position)).differs(create_constant(0, ty)),
        ("ibset", [i, position]) => op(BitOr, i, &bit(position)),
        ("ibclr", [i, position]) => op(BitAnd, i, &not(bit(position))),
        ("ibits", [i, position, length]) => op(BitAnd, &op(ShiftRight, i, position), &create_low_bit_mask(length, ty)),
        ("dshiftl", [i, j, shift]) => {
            op(BitOr, &op(ShiftLeft, i, shift), &op(ShiftRight, &j.cast(ty), &(width - shift)))
        }
        ("dshiftr", [i, j, shift]) => {
            op(BitOr, &op(ShiftLeft, i, &(width - shift)), &op(ShiftRight, &j.cast(ty), shift))
        }
        ("call mvbits", [from, from_position, length, to, to_position]) => {
            let moved = op(ShiftLeft, &op(ShiftRight, from, from_position), to_position);
            translate_bit_operation(
                "merge_bits",
                &[moved, to.clone(), op(ShiftLeft, &create_low_bit_mask(length, ty), to_position)],
            )?
        }
        ("merge_bits", [i, j, mask]) => {
            op(BitOr, &op(BitAnd, i, &mask.cast(ty)), &op(BitAnd, &j.cast(ty), &not(mask.cast(ty))))
        }
        _ => return None,
    })
}
