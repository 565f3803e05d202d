//! Pairs each flag of a gfortran command line with its value, and assigns its role.

use super::dialect::is_dialect_flag;
use crate::diag::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgumentRole {
    /// A source file, an object or an archive.
    Input,
    /// Determines which text is read: macros, include directories, source form and preprocessing.
    Source,
    /// Changes the meaning of that text, or the ABI.
    Dialect,
    /// Determines which files the compiler writes, or where it stops: `-o`, `-c`, `-J`, `-MD`.
    Output,
    /// Affects only linking.
    Link,
    /// Any other flag, such as one for optimization, debugging or warnings.
    PassThrough,
}

/// One flag with its value, or one input file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompilerArgument {
    pub role: ArgumentRole,
    /// The short spelling of the flag, or the path of an input file.
    pub flag: String,
    /// The value of a flag that may take it as the next word, such as `-I`.
    pub value: Option<String>,
}

impl CompilerArgument {
    /// The words that pass this argument to the compiler.
    pub fn format_words(&self) -> impl Iterator<Item = String> {
        [self.flag.clone()].into_iter().chain(self.value.clone())
    }
}

/// The flags whose value is attached or is the next word, with their long spellings. No entry is a prefix of a later one.
const FLAGS_WITH_VALUE: [(&str, &str, ArgumentRole); 31] = {
    use ArgumentRole::*;
    [
        ("-D", "--define-macro", Source),
        ("-U", "--undefine-macro", Source),
        ("-I", "--include-directory", Source),
        ("-x", "--language", Source),
        ("-iquote", "", Source),
        ("-isystem", "", Source),
        ("-idirafter", "--include-directory-after", Source),
        ("-fintrinsic-modules-path", "-fintrinsic-modules-path", Source),
        ("-o", "--output", Output),
        ("-J", "", Output),
        ("-MF", "", Output),
        ("-MT", "", Output),
        ("-MQ", "", Output),
        ("-dumpbase-ext", "", Output),
        ("-dumpbase", "", Output),
        ("-dumpdir", "", Output),
        ("-L", "--library-directory", Link),
        ("-l", "", Link),
        ("-T", "", Link),
        ("-z", "", Link),
        ("-u", "", Link),
        ("-Xlinker", "--for-linker", Link),
        ("-A", "--assert", PassThrough),
        ("-B", "--prefix", PassThrough),
        ("-Xassembler", "--for-assembler", PassThrough),
        ("-include", "--include", PassThrough),
        ("-imultilib", "", PassThrough),
        ("-iprefix", "--include-prefix", PassThrough),
        ("-isysroot", "", PassThrough),
        ("--param", "--param", PassThrough),
        ("--sysroot", "--sysroot", PassThrough),
    ]
};
const SOURCE_FLAGS: [&str; 5] = ["-cpp", "-nocpp", "-fpreprocessed", "-ffree-form", "-ffixed-form"];
const OUTPUT_FLAGS: [&str; 11] = ["-c", "-S", "-E", "-P", "-fsyntax-only", "-M", "-MM", "-MD", "-MMD", "-MP", "-MG"];
const LINK_PREFIXES: [&str; 6] = ["-Wl,", "-static", "-shared", "-rdynamic", "-pie", "-no-pie"];

pub fn classify_arguments(words: Vec<String>) -> Result<Vec<CompilerArgument>> {
    let (mut words, mut arguments) = (words.into_iter(), vec![]);
    while let Some(word) = words.next() {
        arguments.push(match split_value(&word) {
            Some((flag, role, attached_value)) => {
                let missing = || Error::new(ErrorKind::Input, format!("the compiler flag `{word}` needs a value"));
                let value = attached_value.map(String::from).or_else(|| words.next()).ok_or_else(missing)?;
                CompilerArgument { role, flag: flag.into(), value: Some(value) }
            }
            None => CompilerArgument { role: get_role(&word), flag: word, value: None },
        });
    }
    Ok(arguments)
}

/// The short spelling and role of a flag that takes a value, and that value if `word` includes it.
fn split_value(word: &str) -> Option<(&'static str, ArgumentRole, Option<&str>)> {
    // `-undef` is not `-u ndef`.
    FLAGS_WITH_VALUE.iter().filter(|_| word != "-undef").find_map(|&(short, long, role)| {
        let (head, assigned_value) = word.split_once('=').map_or((word, None), |(head, value)| (head, Some(value)));
        if !long.is_empty() && head == long {
            return Some((short, role, assigned_value));
        }
        word.strip_prefix(short).map(|rest| (short, role, Some(rest).filter(|rest| !rest.is_empty())))
    })
}

fn get_role(word: &str) -> ArgumentRole {
    match word {
        _ if word == "-" || !word.starts_with('-') => ArgumentRole::Input,
        _ if SOURCE_FLAGS.contains(&word) => ArgumentRole::Source,
        _ if OUTPUT_FLAGS.contains(&word) || word.starts_with("-save-temps") => ArgumentRole::Output,
        _ if LINK_PREFIXES.iter().any(|prefix| word.starts_with(prefix)) => ArgumentRole::Link,
        _ if is_dialect_flag(word) => ArgumentRole::Dialect,
        _ => ArgumentRole::PassThrough,
    }
}
