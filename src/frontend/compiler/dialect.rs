//! The compiler flags that change the meaning of a source or its ABI.

use super::{ArgumentRole, CompilerArgument};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{DebugLines, Dialect, InitialValues, Kinds, Type};

/// Flags `-fNAME` that `-fno-NAME` negates. The last one wins.
const SWITCHES: &str = "automatic backslash implicit-none module-private pad-source realloc-lhs sign-zero wrapv \
    openmp openmp-simd openacc init-derived init-local-zero short-enums dec \
    default-integer-8 default-real-8 default-real-10 default-real-16 default-double-8 \
    f2c underscoring second-underscore pack-derived align-commons";
/// The prefixes of flags that end in a value.
const PREFIXES: &str = "-ffixed-line-length- -fd-lines-as- -finteger-4-integer- -freal-4-real- -freal-8-real- \
    -finit-integer= -finit-real= -finit-logical= -finit-character= -fpre-include=";
/// Equivalent to `-fno-automatic`. Other sizes affect only programs that read undefined variables.
const NO_STACK_VARIABLES: &str = "-fmax-stack-var-size=0";
/// Flags of gfortran, then of other compilers, that change the meaning in ways that are not implemented.
const UNIMPLEMENTED: &str = "-m16 -m32 -mx32 -mfpmath=387 -fleading-underscore \
    -r8 -r16 -i2 -i8 -autodouble -real-size -integer-size -double-size -Mr8 -qrealsize=8 -qintsize=8 \
    -qopenmp -fiopenmp -mp -acc -save -Msave -zero -extend-source -132 -Mextend";
/// Generated fixed-form code fills this many columns.
const MIN_FIXED_LINE_LENGTH: usize = 72;

/// Patterns that match every dialect flag. A final `%` matches any text, as in make.
pub fn list_dialect_patterns() -> impl Iterator<Item = String> {
    let switches = SWITCHES.split(' ').flat_map(|name| [format!("-f{name}"), format!("-fno-{name}")]);
    let exact = UNIMPLEMENTED.split(' ').chain([NO_STACK_VARIABLES]).map(String::from);
    switches.chain(PREFIXES.split(' ').map(|prefix| format!("{prefix}%"))).chain(exact)
}

pub fn is_dialect_flag(flag: &str) -> bool {
    list_dialect_patterns()
        .any(|pattern| pattern.strip_suffix('%').map_or(pattern == flag, |prefix| flag.starts_with(prefix)))
}

fn unsupported_flag_error(flag: &str, cause: &str) -> Error {
    Error::new(ErrorKind::Input, format!("the compiler flag `{flag}` {cause}"))
        .note("compiler flags come from FC, FFLAGS and --fflags")
}

/// The flags of a command line, in their order.
struct Flags<'a>(Vec<&'a str>);

impl<'a> Flags<'a> {
    /// The state of `-fNAME`, or `None` if neither it nor its negation is present.
    fn get_switch(&self, name: &str) -> Option<bool> {
        self.0.iter().rev().find_map(|flag| {
            let rest = flag.strip_prefix("-f")?;
            (rest == name || rest.strip_prefix("no-") == Some(name)).then_some(rest == name)
        })
    }

    fn is_enabled(&self, name: &str) -> bool {
        self.get_switch(name) == Some(true)
    }

    fn is_disabled(&self, name: &str) -> bool {
        self.get_switch(name) == Some(false)
    }

    /// The text after `prefix` in the last flag that starts with it.
    fn get_value(&self, prefix: &str) -> Option<&'a str> {
        self.0.iter().rev().find_map(|flag| flag.strip_prefix(prefix))
    }

    fn parse_value<T>(&self, prefix: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let invalid_value =
            |value| unsupported_flag_error(&format!("{prefix}{value}"), &format!("has the invalid value `{value}`"));
        self.get_value(prefix).map(|value| parse(value).ok_or_else(|| invalid_value(value))).transpose()
    }

    /// Like `parse_value`, where `-finit-local-zero` counts as the value `zero`.
    fn parse_initial_value<T>(
        &self,
        prefix: &str,
        zero: T,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        match self.0.iter().rfind(|flag| flag.starts_with(prefix) || **flag == "-finit-local-zero") {
            Some(&"-finit-local-zero") => Ok(Some(zero)),
            _ => self.parse_value(prefix, |value| parse(&value.to_ascii_lowercase())),
        }
    }

    fn parse_line_length(&self, prefix: &str) -> Result<Option<usize>> {
        self.parse_value(
            prefix,
            |value| if matches!(value, "none" | "0") { Some(usize::MAX) } else { value.parse().ok() },
        )
    }
}

pub fn parse_dialect(arguments: &[CompilerArgument]) -> Result<Dialect> {
    let flags = Flags(arguments.iter().map(|argument| argument.flag.as_str()).collect());
    let is_unimplemented = |flag: &&&str| {
        UNIMPLEMENTED.split(' ').any(|name| name == **flag)
            || flag.starts_with("-fpre-include=")
            || (**flag == "-fshort-enums" && flags.is_enabled("short-enums"))
    };
    if let Some(flag) = flags.0.iter().find(is_unimplemented) {
        return Err(unsupported_flag_error(flag, "changes the meaning of the source, and is not implemented"));
    }
    // These flags are written into the makefile, also those that a later one overrides.
    let dialect_flags = arguments
        .iter()
        .filter(|argument| argument.role == ArgumentRole::Dialect)
        .map(|argument| argument.flag.clone());
    let dialect_flags: Vec<String> = dialect_flags.collect();
    let is_invalid = |character: char| !character.is_ascii_alphanumeric() && !"+-=".contains(character);
    if let Some(flag) = dialect_flags.iter().find(|flag| flag.contains(is_invalid)) {
        return Err(unsupported_flag_error(flag, "has an invalid value"));
    }
    let fixed_line_length = flags.parse_line_length("-ffixed-line-length-")?;
    if let Some(length) = fixed_line_length.filter(|length| *length < MIN_FIXED_LINE_LENGTH) {
        let cause = format!("is not implemented: the minimum length is {MIN_FIXED_LINE_LENGTH}");
        return Err(unsupported_flag_error(&format!("-ffixed-line-length-{length}"), &cause));
    }
    let debug_lines = flags.parse_value("-fd-lines-as-", |value| match value {
        "code" => Some(DebugLines::Code),
        "comments" => Some(DebugLines::Comments),
        _ => None,
    })?;
    let mut dialect = Dialect {
        flags: dialect_flags,
        kinds: parse_kinds(&flags)?,
        initial_values: parse_initial_values(&flags)?,
        fixed_line_length,
        free_line_length: flags.parse_line_length("-ffree-line-length-")?,
        omits_line_padding: flags.is_disabled("pad-source"),
        debug_lines: debug_lines.or(flags.is_enabled("dec").then_some(DebugLines::Comments)),
        has_backslash_escapes: flags.is_enabled("backslash"),
        implicit_none: flags.is_enabled("implicit-none"),
        modules_are_private: flags.is_enabled("module-private"),
        // `-frecursive` overrides the size, but not `-fno-automatic`.
        saves_locals: flags.is_disabled("automatic")
            || (flags.get_value("-fmax-stack-var-size=") == Some("0") && !flags.is_enabled("recursive")),
        omits_reallocation: flags.is_disabled("realloc-lhs"),
        ignores_sign_of_zero: flags.is_disabled("sign-zero"),
        wraps_integers: flags.is_enabled("wrapv"),
        forbids_contraction: flags.get_value("-ffp-contract=") == Some("off"),
        strict_standard: flags
            .get_value("-std=")
            .filter(|name| name.starts_with('f') && !flags.is_enabled("all-intrinsics"))
            .map(String::from),
        openmp: flags.is_enabled("openmp"),
        openmp_simd: flags.is_enabled("openmp-simd"),
        openacc: flags.is_enabled("openacc"),
    };
    // Generated code needs a later standard, so `-std` itself is overridden.
    if flags.get_value("-std=") == Some("f95") && flags.get_switch("realloc-lhs").is_none() {
        dialect.omits_reallocation = true;
        dialect.flags.push("-fno-realloc-lhs".into());
    }
    Ok(dialect)
}

fn parse_kinds(flags: &Flags) -> Result<Kinds> {
    let parse_kind = |prefix, allowed: &[u8], default| -> Result<u8> {
        Ok(flags
            .parse_value(prefix, |value| value.parse().ok().filter(|kind| allowed.contains(kind)))?
            .unwrap_or(default))
    };
    let integer_4 = parse_kind("-finteger-4-integer-", &[8], 4)?;
    let real_4 = parse_kind("-freal-4-real-", &[8, 10, 16], 4)?;
    let real_8 = parse_kind("-freal-8-real-", &[4, 10, 16], 8)?;
    let promoted_real = [8, 10, 16].into_iter().find(|kind| flags.is_enabled(&format!("default-real-{kind}")));
    let kinds = Kinds {
        default_integer: if flags.is_enabled("default-integer-8") { 8 } else { integer_4 },
        default_real: promoted_real.unwrap_or(real_4),
        double_precision: match promoted_real {
            _ if flags.is_enabled("default-double-8") => 8,
            Some(_) => 16,
            None => real_8,
        },
        integer_4,
        real_4,
        real_8,
    };
    // Generated code declares every variable by its kind, which must then not be remapped a second time.
    if [kinds.default_real, kinds.double_precision, real_4, real_8]
        .iter()
        .any(|kind| !kinds.can_declare(Type::Real(*kind)))
    {
        let cause = "is not implemented together with another flag that yields reals of kind 8";
        return Err(unsupported_flag_error(&format!("-freal-8-real-{real_8}"), cause));
    }
    Ok(kinds)
}

fn parse_initial_values(flags: &Flags) -> Result<InitialValues> {
    let parse_real = |value: &str| match value {
        "zero" => Some(0.0),
        "nan" | "snan" => Some(f64::NAN),
        "inf" => Some(f64::INFINITY),
        "-inf" => Some(f64::NEG_INFINITY),
        _ => None,
    };
    Ok(InitialValues {
        integer: flags.parse_initial_value("-finit-integer=", 0, |value| value.parse().ok())?,
        real: flags.parse_initial_value("-finit-real=", 0.0, parse_real)?,
        logical: flags.parse_initial_value("-finit-logical=", false, |value| value.parse().ok())?,
        character: flags.parse_initial_value("-finit-character=", 0, |value| value.parse().ok())?,
        includes_components: flags.is_enabled("init-derived"),
    })
}
