//! Small functions for what C has no operator for. A file defines only those that it calls.

use super::printer::Printer;
use crate::ir::Type;

/// A name, a signature without the name, and the statements.
///
/// `$T` is the type, `$R` its real part, `$U` the unsigned type of its width, `$W` the same with 32 bits or more, and
/// `$L` the 64-bit integer. `$f` ends a math function's name, and `@name` is another helper for the same type.
type Template = (&'static str, &'static str, &'static str);

pub const UNARY: &str = "$T($T a)";
pub const BINARY: &str = "$T($T a, $T b)";
const COUNTED: &str = "$T($T a, $L n)";
const COUNT: &str = "int($T a)";

const INTEGER: &[Template] = &[
    ("min", BINARY, "return a < b ? a : b;"),
    ("max", BINARY, "return a > b ? a : b;"),
    ("abs", UNARY, "return a < 0 ? -($W)a : ($W)a;"),
    ("sign", BINARY, "return b < 0 ? -($W)@abs(a) : ($W)@abs(a);"),
    // A processor traps on division by zero and on the overflowing quotient.
    ("div", BINARY, "return b == 0 ? 0 : b < 0 && b == ($T)-1 ? ($T)-($W)a : a / b;"),
    ("rem", BINARY, "return b == 0 || (b < 0 && b == ($T)-1) ? 0 : a % b;"),
    ("floor_div", BINARY, "$T r = @rem(a, b);\nreturn @div(a, b) - (r != 0 && (r < 0) != (b < 0));"),
    ("floor_mod", BINARY, "$T r = @rem(a, b);\nreturn r != 0 && (r < 0) != (b < 0) ? r + b : r;"),
    ("mul", BINARY, "return ($W)a * ($W)b;"),
    (
        "pow",
        BINARY,
        "if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;\n$T power = 1;\n\
         for (; b; b >>= 1, a = @mul(a, a))\n    if (b & 1) power = @mul(power, a);\nreturn power;",
    ),
    ("shift_left", COUNTED, "return n <= 0 ? a : n < $BITS ? ($T)(($W)a << n) : 0;"),
    ("shift_right", COUNTED, "return n <= 0 ? a : n < $BITS ? ($T)(($U)a >> n) : 0;"),
    ("shift_right_signed", COUNTED, "return n <= 0 ? a : n < $BITS ? a >> n : a < 0 ? -1 : 0;"),
    ("popcnt", COUNT, "return $ONES(($W)($U)a);"),
    ("leadz", COUNT, "return a ? $LEADING(($W)($U)a) - $SPARE : $BITS;"),
    ("trailz", COUNT, "return @popcnt(~($W)a & (($W)a - 1));"),
];

const REAL: &[Template] = &[
    ("min", BINARY, "return a < b || b != b ? a : b;"),
    ("max", BINARY, "return a > b || b != b ? a : b;"),
    ("floor_mod", BINARY, "$T r = fmod$f(a, b);\nreturn r == 0 ? copysign$f(r, b) : (a < 0) != (b < 0) ? r + b : r;"),
    ("isnan", COUNT, "return a != a;"),
    ("exponent", COUNT, "int exponent = 0;\nfrexp$f(a, &exponent);\nreturn exponent;"),
    ("whole", UNARY, "return fabs$f(a) < 1 ? 0 : a;"),
    ("one", "$T(void)", "return 1;"),
    ("mul", BINARY, "return a * b;"),
    ("div", BINARY, "return a / b;"),
];

const COMPLEX: &[Template] = &[
    ("complex", "$T($R re, $R im)", "$T z;\nz.x = re;\nz.y = im;\nreturn z;"),
    ("one", "$T(void)", "return @complex(1, 0);"),
    ("neg", UNARY, "return @complex(-a.x, -a.y);"),
    ("conj", UNARY, "return @complex(a.x, -a.y);"),
    ("add", BINARY, "return @complex(a.x + b.x, a.y + b.y);"),
    ("sub", BINARY, "return @complex(a.x - b.x, a.y - b.y);"),
    ("mul", BINARY, "return @complex(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);"),
    ("div_real", "$T($T a, $R b)", "return @complex(a.x / b, a.y / b);"),
    // Smith's method, which does not overflow on the way.
    (
        "div",
        BINARY,
        "if (fabs$f(b.x) < fabs$f(b.y)) {\n    $R ratio = b.x / b.y;\n    \
         return @div_real(@complex(a.x * ratio + a.y, a.y * ratio - a.x), b.x * ratio + b.y);\n}\n\
         $R ratio = b.y / b.x;\n\
         return @div_real(@complex(a.y * ratio + a.x, a.y - a.x * ratio), b.y * ratio + b.x);",
    ),
    ("min", BINARY, "return b.x < a.x || (b.x == a.x && b.y < a.y) || a.x != a.x ? b : a;"),
    ("max", BINARY, "return b.x > a.x || (b.x == a.x && b.y > a.y) || a.x != a.x ? b : a;"),
    ("equal", "int($T a, $T b)", "return a.x == b.x && a.y == b.y;"),
    ("isnan", COUNT, "return a.x != a.x || a.y != a.y;"),
    // The real part is infinite, and the imaginary part has no sine or cosine.
    ("has_undefined_phase", COUNT, "return isinf(a.x) && !isfinite(a.y);"),
    ("abs", "$R($T a)", "return hypot$f(a.x, a.y);"),
    // An even power of two that takes a number away from overflow and from the subnormal range.
    ("easing", "$R($T a)", "return fabs$f(a.x) > 1 || fabs$f(a.y) > 1 ? 0.25f : 18446744073709551616.0f;"),
    (
        "sqrt",
        UNARY,
        "if (a.x == 0 && a.y == 0) return @complex(0, a.y);\nif (isinf(a.y)) return @complex(fabs$f(a.y), a.y);\n\
         if (isinf(a.x) && a.y != a.y) return a.x > 0 ? a : @complex(a.y, -a.x);\n\
         $R k = @easing(a), x = k * fabs$f(a.x), large = sqrt$f((x + hypot$f(x, k * a.y)) / 2) / sqrt$f(k);\n\
         $R small = fabs$f(a.y) / (2 * large);\n\
         return a.x >= 0 ? @complex(large, copysign$f(small, a.y)) : @complex(small, copysign$f(large, a.y));",
    ),
    (
        "log",
        UNARY,
        "$R size = @abs(a), k = size > 1e-30f && size < 1e30f ? 1 : @easing(a);\n\
         return @complex(k == 1 ? log$f(size) : log$f(hypot$f(k * a.x, k * a.y)) - log$f(k), atan2$f(a.y, a.x));",
    ),
    // `factor * value`, where a `value` that has overflowed stands for `share` of e to the |x|. An exact zero times
    // NaN is zero, as in Annex G of the C standard, which all these functions follow for infinities and NaN.
    (
        "times",
        "$R($R factor, $R value, $R x, $R share)",
        "if (factor == 0 && value != value) return factor;\n\
         if (factor != factor && value == 0 && (x == 0 || isinf(x))) return 0;\n\
         if (!isinf(value)) return factor * value;\n$R root = exp$f(fabs$f(x) / 4);\n\
         share = copysign$f(share, value);\n\
         return factor == 0 ? factor * share : factor * root * share * root * root * root;",
    ),
    (
        "exp",
        UNARY,
        "if (a.x > 0 && @has_undefined_phase(a)) return @complex(a.x, a.y - a.y);\n$R size = exp$f(a.x);\n\
         return @complex(@times(cos$f(a.y), size, a.x, 1), @times(sin$f(a.y), size, a.x, 1));",
    ),
    (
        "pow",
        BINARY,
        "if (b.x == 0 && b.y == 0) return @one();\nif (a.x == 0 && a.y == 0 && b.x > 0) return @complex(0, 0);\n\
         return @exp(@mul(b, @log(a)));",
    ),
    (
        "sinh",
        UNARY,
        "if (@has_undefined_phase(a)) return @complex(fabs$f(a.x), a.y - a.y);\n\
         return @complex(@times(cos$f(a.y), sinh$f(a.x), a.x, 0.5f), @times(sin$f(a.y), cosh$f(a.x), a.x, 0.5f));",
    ),
    (
        "cosh",
        UNARY,
        "if (@has_undefined_phase(a)) return @complex(fabs$f(a.x), a.y - a.y);\n\
         return @complex(@times(cos$f(a.y), cosh$f(a.x), a.x, 0.5f), @times(sin$f(a.y), sinh$f(a.x), a.x, 0.5f));",
    ),
    ("sin", UNARY, "$T z = @sinh(@complex(-a.y, a.x));\nreturn @complex(z.y, z.y != z.y ? z.x : -z.x);"),
    ("cos", UNARY, "return @cosh(@complex(-a.y, a.x));"),
    (
        "tanh",
        UNARY,
        "if (@has_undefined_phase(a)) return @complex(copysign$f(($R)1, a.x), copysign$f(($R)0, a.y));\n\
         if (a.x == 0 && !isfinite(a.y)) return @complex(a.x, a.y - a.y);\nif (a.x != a.x && a.y == 0) return a;\n\
         $R s = sinh$f(a.x), c = cos$f(a.y), cross = c * sin$f(a.y);\n\
         if (fabs$f(a.x) > 20) return @complex(a.x < 0 ? -1 : 1, 4 * cross * exp$f(-2 * fabs$f(a.x)));\n\
         return @div_real(@complex(s * cosh$f(a.x), cross), s * s + c * c);",
    ),
    ("tan", UNARY, "$T z = @tanh(@complex(-a.y, a.x));\nreturn @complex(z.y, -z.x);"),
];

const FLOATING: &[Template] = &[(
    "powi",
    COUNTED,
    "$T power = @one();\nfor ($L rest = n; rest; rest /= 2, a = @mul(a, a))\n    if (rest & 1) power = @mul(power, a);\n\
     return n < 0 ? @div(@one(), power) : power;",
)];

/// How a type appears in the name of a helper.
pub fn suffix(ty: Type) -> String {
    let bits = 8 * ty.bytes();
    match ty {
        Type::Index => "index".into(),
        Type::Int(_) | Type::Logical(_) => format!("i{bits}"),
        Type::UInt(_) => format!("u{bits}"),
        Type::Real(_) => format!("f{bits}"),
        Type::Complex(_) => format!("c{bits}"),
    }
}

pub fn get_real_part_type(ty: Type) -> Type {
    if let Type::Complex(kind) = ty { Type::Real(kind) } else { ty }
}

impl Printer {
    /// The name of a helper from the tables, now defined.
    pub fn helper(&mut self, name: &str, ty: Type) -> String {
        if let Some(symbol) = self.get_unfused_helper(name, ty) {
            return symbol;
        }
        let tables = match ty {
            Type::Real(_) => [REAL, FLOATING],
            Type::Complex(_) => [COMPLEX, FLOATING],
            _ => [INTEGER, &[]],
        };
        match tables.into_iter().flatten().find(|template| template.0 == name) {
            Some((_, signature, body)) => self.define_custom_helper(name, ty, signature, |_| body.to_string()),
            None => {
                self.refuse(format!("`{name}` of {ty}"));
                name.into()
            }
        }
    }

    /// The name of a helper whose template is made when it is first needed.
    pub fn define_custom_helper(
        &mut self,
        name: &str,
        ty: Type,
        signature: &str,
        body: impl FnOnce(&mut Self) -> String,
    ) -> String {
        let is_unfused = !self.allows_contraction && ty.is_floating();
        self.has_contraction_barrier |= is_unfused;
        let symbol = format!("ft_{name}_{}{}", suffix(ty), if is_unfused { "_unfused" } else { "" });
        self.define(&symbol, |printer| {
            let specifiers = if is_unfused { printer.get_unfused_specifiers() } else { printer.dialect.helper };
            let head = format!("{specifiers} {}", signature.replacen('(', &format!(" {symbol}("), 1));
            let body = body(printer);
            let text = match body.contains('\n') {
                true => format!("{head}\n{{\n    {}\n}}", body.replace('\n', "\n    ")),
                false => format!("{head} {{ {body} }}"),
            };
            printer.expand_template(&text, ty)
        });
        symbol
    }

    fn expand_template(&mut self, template: &str, ty: Type) -> String {
        let (bytes, wide) = (self.bytes(ty).min(8), usize::from(self.bytes(ty) > 4));
        let values = [
            ("$BITS", (8 * bytes).to_string()),
            ("$SPARE", (8 * (bytes.max(4) - bytes)).to_string()),
            ("$ONES", self.dialect.count_ones[wide].into()),
            ("$LEADING", self.dialect.leading_zeros[wide].into()),
            ("$T", self.type_name(ty).into()),
            ("$R", self.type_name(get_real_part_type(ty)).into()),
            ("$U", self.type_name(Type::UInt(bytes as u8)).into()),
            ("$W", self.dialect.unsigned[2 + wide].into()),
            ("$L", self.dialect.signed[3].into()),
            ("$f", self.get_math_name("", ty)),
        ];
        let text = values.iter().fold(template.to_owned(), |text, (key, value)| text.replace(key, value));
        let mut pieces = text.split('@');
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_at(piece.find('(').unwrap_or_default());
            expanded += &(self.helper(name, ty) + rest);
        }
        expanded
    }

    /// A function of C's math library for this precision.
    pub fn get_math_name(&self, name: &str, ty: Type) -> String {
        format!("{name}{}", if get_real_part_type(ty) == Type::F32 { self.dialect.float_suffix } else { "" })
    }

    /// A helper that raises to a constant power by squaring.
    pub fn define_power_helper(&mut self, exponent: i64, ty: Type) -> String {
        let name = format!("pow{}{}", if exponent < 0 { "_minus" } else { "" }, exponent.unsigned_abs());
        self.define_custom_helper(&name, ty, UNARY, |printer| {
            let is_infix = matches!(ty, Type::Real(_)) && printer.allows_contraction;
            let magnitude = exponent.unsigned_abs();
            let format_product = |a: &str, b: &str| {
                if is_infix { format!("{a} * {b}") } else { format!("@mul({a}, {b})") }
            };
            let mut body = String::from("$T power = a;\n");
            for bit in (0..magnitude.ilog2()).rev() {
                let square = format_product("power", "power");
                body += &format!(
                    "power = {};\n",
                    if magnitude >> bit & 1 == 1 { format_product(&square, "a") } else { square }
                );
            }
            body + if exponent < 0 { "return @div(@one(), power);" } else { "return power;" }
        })
    }
}
