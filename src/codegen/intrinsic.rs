//! Calls of the built-in functions.

use super::fragment::{Code, Precedence};
use super::helpers::get_real_part_type;
use super::printer::Printer;
use crate::ir::{Expr, Intrinsic, Type};

impl Printer {
    pub fn print_intrinsic(&mut self, function: Intrinsic, arguments: &[Expr], result: Type) -> Code {
        use Intrinsic::*;
        let arguments: Vec<&Expr> = arguments.iter().collect();
        let (Some(first), Some(last)) = (arguments.first(), arguments.last()) else {
            self.refuse(format!("`{}` without arguments", function.name()));
            return Code::atom(String::new());
        };
        let ty = first.ty();
        let code = match (function, ty) {
            (MakeComplex, _) => return self.call_helper("complex", result, &arguments),
            (IsNan, _) => return self.call_helper("isnan", ty, &arguments),
            (RealPart, Type::Complex(_)) => Code::atom(self.code(first).into_operand(Precedence::Atom) + ".x"),
            (ImagPart, Type::Complex(_)) => Code::atom(self.code(first).into_operand(Precedence::Atom) + ".y"),
            (RealPart | Conjugate, Type::Real(_)) => self.code(first),
            (Scale, Type::Real(_)) => {
                let exponent =
                    if last.ty().bytes() > 4 { (*last).clone().max(-(1 << 20)).min(1 << 20) } else { (*last).clone() };
                self.call_math("ldexp", ty, &[first, &exponent.cast(Type::I32)])
            }
            (_, Type::Real(_)) if let Some(name) = get_libm_name(function) => {
                let operands: Vec<Expr> = arguments.iter().map(|argument| argument.cast(ty)).collect();
                self.call_math(name, ty, &operands.iter().collect::<Vec<_>>())
            }
            _ => self.call_helper(function.name(), ty, &arguments),
        };
        let helper_type = match function {
            Exponent | PopCount | LeadingZeros | TrailingZeros => Type::I32,
            Abs | RealPart | ImagPart => get_real_part_type(ty),
            _ => ty,
        };
        if helper_type == result { code } else { self.convert_to(code, result) }
    }
}

/// The name in C's math library of a function of reals.
fn get_libm_name(function: Intrinsic) -> Option<&'static str> {
    use Intrinsic::*;
    match function {
        Abs => Some("fabs"),
        Gamma => Some("tgamma"),
        LogGamma => Some("lgamma"),
        Sign => Some("copysign"),
        Exponent | ImagPart | PopCount | LeadingZeros | TrailingZeros => None,
        _ => Some(function.name()),
    }
}
