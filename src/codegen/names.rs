//! Identifiers that are safe in C, OpenCL C and CUDA, as close to the user's names as they can be.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::Name;

/// Keywords, predefined macros, and what generated code declares or calls.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await \
    co_return co_yield compl complex concept const const_cast constant consteval constexpr constinit continue decltype \
    default defined delete do double dynamic_cast else enum explicit export extern false float for friend generic \
    global goto half if imaginary inline int kernel kernel_exec local long mutable namespace new noexcept not not_eq \
    nullptr operator or or_eq pipe private protected public quad read_only read_write register reinterpret_cast \
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this \
    thread_local throw true try typedef typeid typename typeof typeof_unqual uchar uint ulong uniform union unsigned \
    unroll ushort using vec_step virtual void volatile while write_only xor xor_eq \
    errno i386 linux math_errhandling powerpc stderr stdin stdout sun unix vector \
    barrier feholdexcept fesetenv free get_group_id get_local_id malloc group0 group1 group2 groups0 groups1 groups2";
/// These are also reserved with the suffix `f`.
const MATH: &str = "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp expm1 fabs floor \
    fmax fmin fmod frexp hypot isinf ldexp lgamma log log10 log1p log2 pow round sin sinh sqrt tan tanh tgamma trunc";
/// These are also reserved with a number of elements, as in `float4`.
const VECTORS: &str = "bool char double float half int long longlong short uchar uint ulong ulonglong ushort";
const RESERVED_PREFIXES: [&str; 4] = ["ft_", "cl_", "fortile_", "__"];
const RESERVED_SUFFIXES: [&str; 4] = ["_t", "_kernel", "_kernel_group", "_kernel_entry"];

/// Marks a generated name that is printed unchanged.
const VERBATIM: char = '\u{1}';

pub fn verbatim(text: &str) -> Name {
    format!("{VERBATIM}{text}").into()
}

fn is_reserved(word: &str) -> bool {
    let is_listed = |list: &str, word: &str| list.split(' ').any(|entry| entry == word);
    is_listed(RESERVED, word)
        || is_listed(MATH, word)
        || word.strip_suffix('f').is_some_and(|stem| is_listed(MATH, stem))
        || is_listed(VECTORS, word.trim_end_matches(|c: char| c.is_ascii_digit()))
        || RESERVED_SUFFIXES.iter().any(|suffix| word.ends_with(suffix))
}

/// Lower case avoids collisions with macros and CUDA's built-in variables.
fn sanitize_name(name: &str) -> String {
    let word: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }).collect();
    let word = word.trim_start_matches('_');
    let starts_with_letter = word.starts_with(|c: char| c.is_ascii_alphabetic());
    if starts_with_letter && !RESERVED_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) {
        word.into()
    } else {
        format!("v_{word}")
    }
}

#[derive(Default)]
pub struct Names {
    identifiers: FxHashMap<Name, String>,
    used_identifiers: FxHashSet<String>,
}

impl Names {
    /// The identifier of a variable or an iname.
    pub fn of(&mut self, name: &Name) -> String {
        if let Some(text) = name.strip_prefix(VERBATIM) {
            return text.into();
        }
        if let Some(existing) = self.identifiers.get(name) {
            return existing.clone();
        }
        let word = self.fresh(name);
        self.identifiers.insert(name.clone(), word.clone());
        word
    }

    /// A new, unique identifier based on `name`.
    pub fn fresh(&mut self, name: &str) -> String {
        let word = sanitize_name(name);
        if is_reserved(&word) { self.reserve(&format!("{word}_"), "") } else { self.reserve(&word, "") }
    }

    /// The symbol of a device function. The suffix avoids collisions with every built-in function.
    pub fn symbol(&mut self, name: &str) -> String {
        self.reserve(&sanitize_name(name), "_kernel")
    }

    fn reserve(&mut self, stem: &str, suffix: &str) -> String {
        let mut word = format!("{stem}{suffix}");
        let mut counter = 1;
        while !self.used_identifiers.insert(word.clone()) {
            counter += 1;
            word = format!("{}_{counter}{suffix}", stem.trim_end_matches('_'));
        }
        word
    }
}

/// A C string literal.
pub fn quoted(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'"' | b'\\' | b'?' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).to_string(),
        b'\n' => "\\n".into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}
