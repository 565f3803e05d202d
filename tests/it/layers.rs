//! The layering of the crate: which directory may depend on which, and where `unsafe` may occur.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Each directory depends only on those before it.
const LAYERS: &[&str] = &[
    "diag",
    "poly",
    "ir",
    "frontend",
    "analysis",
    "transform",
    "script",
    "lower",
    "codegen",
    "runtime",
    "verify",
    "autoschedule",
    "tune",
    "explain",
    "offload",
    "array",
    "sparse",
    "cli",
];

struct SourceFile {
    /// The index of its directory in `LAYERS`.
    layer: usize,
    path: PathBuf,
    /// The text without the lines that start with a comment or a string literal.
    code: String,
}

fn list_rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| list_rust_files(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then(|| path.to_owned())),
    }
}

fn find_layer(directory: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| *layer == directory)
}

/// Reads every source file except `lib.rs` and `main.rs`.
fn read_sources() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let read_source = |path: PathBuf| {
        let module = path.strip_prefix(&root).unwrap().iter().next()?.to_str()?.trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) {
            return None;
        }
        let layer = find_layer(module).unwrap_or_else(|| panic!("src/{module} is missing from LAYERS"));
        let text = fs::read_to_string(&path).unwrap();
        let lines: Vec<_> = text
            .lines()
            .filter(|line| !["//", "\""].iter().any(|prefix| line.trim_start().starts_with(prefix)))
            .collect();
        Some(SourceFile { layer, code: lines.join("\n"), path })
    };
    list_rust_files(&root).into_iter().filter_map(read_source).collect()
}

fn split_words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|character: char| !character.is_alphanumeric() && character != '_')
}

/// The word after each occurrence of `prefix` in `code`.
fn list_words_after<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    code.split(prefix).skip(1).filter_map(|rest| split_words(rest).next())
}

/// The first segment of every path that starts at the crate's root, also within `crate::{a, b::c}`.
fn list_imports(code: &str) -> Vec<&str> {
    let mut imports = vec![];
    for rest in code.split("crate::").skip(1) {
        imports.extend(split_words(rest).next());
        let mut depth = 0;
        for (offset, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => imports.extend(split_words(rest[offset + 1..].trim_start()).next()),
                _ => {}
            }
        }
    }
    imports.retain(|name| LAYERS.contains(name));
    imports
}

/// The type and the method name of each method in a top-level inherent `impl` block of `code`.
fn list_inherent_methods(code: &str) -> Vec<(&str, &str)> {
    let mut methods = vec![];
    for rest in code.split("\nimpl").skip(1) {
        let Some((header, body)) = rest.split_once('{').filter(|(header, _)| !header.contains(" for ")) else {
            continue;
        };
        let self_type = if header.starts_with('<') { header.split_once("> ").unwrap_or_default().1 } else { header };
        let Some(type_name) = split_words(self_type).find(|word| word.starts_with(char::is_uppercase)) else {
            continue;
        };
        let body = body.split("\n}").next().unwrap_or_default();
        methods.extend(list_words_after(body, "fn ").map(|method| (type_name, method)));
    }
    methods
}

/// Maps each name that follows one of `keywords` to the earliest layer in which it does.
fn index_definitions<'a>(
    sources: impl IntoIterator<Item = &'a SourceFile>,
    keywords: &[&'a str],
) -> HashMap<&'a str, usize> {
    let mut layers = HashMap::new();
    for source in sources {
        for name in keywords.iter().flat_map(|keyword| list_words_after(&source.code, keyword)) {
            let layer = layers.entry(name).or_insert(source.layer);
            *layer = source.layer.min(*layer);
        }
    }
    layers
}

/// Describes each call, outside unit tests, of a method that a later layer adds to a type. Such a call needs no import.
///
/// The search is textual. It skips a name that the caller's layer or an earlier one defines too, and it does not see
/// methods that a macro generates.
fn find_upward_calls(sources: &[SourceFile]) -> Vec<String> {
    let type_layers = index_definitions(sources, &["struct ", "enum "]);
    let function_layers = index_definitions(sources, &["fn "]);
    let index_local_types =
        |layer| index_definitions(sources.iter().filter(|source| source.layer == layer), &["struct ", "enum "]);
    let local_types: Vec<_> = (0..LAYERS.len()).map(index_local_types).collect();
    let mut violations = vec![];
    for source in sources {
        for (type_name, method) in list_inherent_methods(&source.code) {
            let is_local_type = local_types[source.layer].contains_key(type_name);
            let Some(&type_layer) = type_layers.get(type_name).filter(|_| !is_local_type) else { continue };
            let caller_layers = type_layer..function_layers[method];
            let patterns = [format!(".{method}("), format!("{type_name}::{method}")];
            for caller in sources.iter().filter(|caller| caller_layers.contains(&caller.layer)) {
                let code = caller.code.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
                if !caller.path.ends_with("tests.rs") && patterns.iter().any(|pattern| code.contains(pattern)) {
                    let layer_name = LAYERS[source.layer];
                    violations.push(format!("{} calls {type_name}::{method} of {layer_name}", caller.path.display()));
                }
            }
        }
    }
    violations
}

#[test]
fn imports_are_detected_in_every_syntax() {
    let code = "use crate::ir::{lower, Expr};\nuse crate::{Error, poly::{a, cli},\n verify};\ncrate::tune::go()";
    assert_eq!(list_imports(code), ["ir", "poly", "verify", "tune"]);
}

#[test]
fn upward_method_calls_are_detected() {
    let sources = [
        ("ir", "pub struct Kernel;"),
        ("analysis", "fn count(kernel: &Kernel) { kernel.tile() }"),
        ("transform", "\nimpl Kernel {\n    pub fn tile(&self) {}\n}"),
        ("lower", "fn lower(kernel: &Kernel) { kernel.tile() }"),
    ];
    let sources = sources.map(|(directory, code)| SourceFile {
        layer: find_layer(directory).unwrap(),
        path: directory.into(),
        code: code.into(),
    });
    assert_eq!(find_upward_calls(&sources), ["analysis calls Kernel::tile of transform"]);
}

#[test]
fn directories_depend_only_on_earlier_layers() {
    let sources = read_sources();
    let mut violations = find_upward_calls(&sources);
    for SourceFile { layer, path, code } in &sources {
        let upward_imports = list_imports(code).into_iter().filter(|import| find_layer(import) > Some(*layer));
        violations.extend(upward_imports.map(|import| format!("{} imports {import}", path.display())));
    }
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn unsafe_code_and_isl_are_confined_to_their_directories() {
    for SourceFile { layer, path, code } in read_sources() {
        for (word, directories) in [("unsafe", &["poly", "runtime"][..]), ("isl_rs", &["poly"])] {
            let is_allowed = directories.contains(&LAYERS[layer]) || !split_words(&code).any(|other| other == word);
            assert!(is_allowed, "{} uses `{word}`", path.display());
        }
    }
}
