//! Products that are rounded before they are added: those in parentheses, and all of a plan that forbids contraction.
//!
//! Each is a call of a helper's unfused variant, so the source text says it and no compiler option has to.

use super::Target;
use super::fragment::Code;
use super::helpers::{BINARY, UNARY, get_real_part_type};
use super::printer::Printer;
use crate::ir::{BinaryOp, Expr, ExprKind, Intrinsic, Type, UnaryOp, Value};

/// Smith's method, as in the table of complex helpers, with each product rounded.
const COMPLEX_DIVISION: &str = "if (fabs$f(b.x) < fabs$f(b.y)) {\n    $R ratio = b.x / b.y;\n    \
     return @div_real(@complex(MUL(a.x, ratio) + a.y, MUL(a.y, ratio) - a.x), MUL(b.x, ratio) + b.y);\n}\n\
     $R ratio = b.y / b.x;\n\
     return @div_real(@complex(MUL(a.y, ratio) + a.x, a.y - MUL(a.x, ratio)), MUL(b.y, ratio) + b.x);";

fn get_real_constant(expr: &Expr) -> Option<f64> {
    if let ExprKind::Const(Value::Real(value)) = expr.kind() { Some(*value) } else { None }
}

/// Whether a compiler emits a multiplication for `op`. It does for a division by a power of two.
pub fn is_multiplication(op: BinaryOp, right: &Expr) -> bool {
    let is_power_of_two = |divisor: f64| libm::frexp(divisor).0.abs() == 0.5;
    op == BinaryOp::Mul || (op == BinaryOp::Div && get_real_constant(right).is_some_and(is_power_of_two))
}

/// The operands of a product or quotient, which round without a barrier. A compiler folds a factor of 1 or -1 away,
/// so the operand beside one keeps its parentheses.
pub fn strip_factor_parentheses<'a>(left: &'a Expr, right: &'a Expr) -> [&'a Expr; 2] {
    let is_unit = |factor: &Expr| get_real_constant(factor).is_some_and(|value| value.abs() == 1.0);
    if is_unit(left) || is_unit(right) { [left, right] } else { [left, right].map(Expr::strip_parentheses) }
}

/// Whether the last instruction that computes `expr` may be a multiplication. That of a load may be in the statement
/// that stored the value.
fn may_end_in_multiplication(expr: &Expr) -> bool {
    match expr.kind() {
        _ if !expr.ty().is_floating() => false,
        ExprKind::Const(_) | ExprKind::Unary(UnaryOp::Parentheses, _) => false,
        ExprKind::Binary(BinaryOp::Add | BinaryOp::Sub, ..) => false,
        ExprKind::Binary(BinaryOp::Div, _, divisor) => is_multiplication(BinaryOp::Div, divisor),
        ExprKind::Call(Intrinsic::Sqrt, _) => matches!(expr.ty(), Type::Complex(_)),
        ExprKind::Unary(_, operand) | ExprKind::Cast(operand) => may_end_in_multiplication(operand),
        _ => true,
    }
}

impl Printer {
    /// Runs `print` with `allows_contraction` set to `is_allowed`.
    pub fn with_contraction<T>(&mut self, is_allowed: bool, print: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.allows_contraction, is_allowed);
        let result = print(self);
        self.allows_contraction = outer;
        result
    }

    /// The code of `expr`, whose last operation no compiler contracts with a sum around it.
    pub fn print_rounded(&mut self, expr: &Expr) -> Code {
        let ty = expr.ty();
        let get_helper = |printer: &mut Self, name| printer.with_contraction(false, |printer| printer.helper(name, ty));
        match expr.kind() {
            _ if !may_end_in_multiplication(expr) => self.code(expr),
            ExprKind::Unary(UnaryOp::Neg, operand) => self.code(&-operand.parenthesized()),
            ExprKind::Binary(BinaryOp::Mul, left, right) => {
                let operands = strip_factor_parentheses(left, right).map(|operand| self.code(operand));
                Code::call(&get_helper(self, "mul"), operands)
            }
            ExprKind::Binary(BinaryOp::Pow, base, exponent) if let Some(exponent @ 2..) = exponent.as_int() => {
                let base = self.code(base);
                Code::call(&self.with_contraction(false, |printer| printer.define_power_helper(exponent, ty)), [base])
            }
            ExprKind::Binary(BinaryOp::Div, dividend, divisor) => {
                let operands = [dividend, divisor].map(|operand| self.code(operand));
                let quotient = Code::call(&self.with_contraction(true, |printer| printer.helper("div", ty)), operands);
                Code::call(&get_helper(self, "rounded"), [quotient])
            }
            _ => {
                let value = self.code(expr);
                Code::call(&get_helper(self, "rounded"), [value])
            }
        }
    }

    /// An expression on GCC's vector types, which no helper takes. The function's options forbid the contraction.
    pub fn print_vector_arithmetic(&mut self, expr: &Expr) -> String {
        // The scalar form records whether the function needs those options, and defines nothing that it would not.
        self.expr(expr);
        let bare = expr.rewrite(&mut |part| Some(part.strip_parentheses().clone()));
        self.with_contraction(true, |printer| printer.expr(&bare))
    }

    /// Starts the body of a C function that has a contraction barrier.
    pub fn forbid_contraction_in_clang(&mut self) {
        if self.has_contraction_barrier {
            self.line("#ifdef __clang__");
            self.line("#pragma STDC FP_CONTRACT OFF");
            self.line("#endif");
        }
    }

    /// In C, an unfused helper must be compiled with the options of its caller.
    pub fn get_unfused_specifiers(&self) -> &'static str {
        if self.target == Target::C { "static inline __attribute__((always_inline))" } else { self.dialect.helper }
    }

    /// The symbol of the helper `name`, if contraction is forbidden and its unfused variant has another body.
    pub fn get_unfused_helper(&mut self, name: &str, ty: Type) -> Option<String> {
        let (signature, body) = match (name, ty) {
            _ if self.allows_contraction => return None,
            ("mul", Type::Real(_)) => {
                return Some(self.define_custom_helper(name, ty, BINARY, |printer| printer.format_rounded_product(ty)));
            }
            ("rounded", Type::Real(_)) => (UNARY, "return MUL(a, 1);"),
            ("rounded", Type::Complex(_)) => (UNARY, "return @complex(MUL(a.x, 1), MUL(a.y, 1));"),
            ("mul", Type::Complex(_)) => {
                (BINARY, "return @complex(MUL(a.x, b.x) - MUL(a.y, b.y), MUL(a.x, b.y) + MUL(a.y, b.x));")
            }
            ("div", Type::Complex(_)) => (BINARY, COMPLEX_DIVISION),
            _ => return None,
        };
        Some(self.define_custom_helper(name, ty, signature, |printer| {
            body.replace("MUL", &printer.helper("mul", get_real_part_type(ty)))
        }))
    }

    /// The statements that return `a * b`, rounded to the real type `ty`.
    fn format_rounded_product(&self, ty: Type) -> String {
        let (bits, letter) = if ty == Type::F32 { (32, 'f') } else { (64, 'd') };
        match self.target {
            Target::Cuda => format!("return __{letter}mul_rn(a, b);"),
            Target::OpenCl => format!(
                "#ifdef __NV_CL_C_VERSION\n$T product;\n\
                 asm(\"mul.rn.f{bits} %0, %1, %2;\" : \"={letter}\"(product) : \"{letter}\"(a), \"{letter}\"(b));\n\
                 return product;\n#else\n#pragma OPENCL FP_CONTRACT OFF\nreturn a * b;\n#endif"
            ),
            // Without the barrier, GCC 12 fuses alternating sums and differences even under `fp-contract=off`.
            Target::C => "#if __GNUC__ >= 12 && !defined __clang__\nreturn __builtin_assoc_barrier(a * b);\n\
                          #else\nreturn a * b;\n#endif"
                .into(),
        }
    }
}
