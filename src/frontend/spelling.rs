//! Formatting of Fortran syntax for generated calls.

use crate::ir::{CommonBlock, Type};

pub fn format_type(ty: Type) -> String {
    match ty {
        Type::Logical(kind) => format!("logical({kind})"),
        Type::Real(kind) => format!("real({kind})"),
        Type::Complex(kind) => format!("complex({kind})"),
        _ => format!("integer({})", ty.bytes()),
    }
}

/// The statements that declare `block` with the variables `members`.
pub fn declare_common_block(block: &CommonBlock, members: &[String]) -> Vec<String> {
    let name = &block.name;
    let binding =
        block.binding.as_ref().map(|label| format!("bind(c, name='{}') :: /{name}/", label.replace('\'', "''")));
    let directive = block.is_threadprivate.then(|| format!("!$omp threadprivate(/{name}/)"));
    [format!("common /{name}/ {}", members.join(", "))].into_iter().chain(binding).chain(directive).collect()
}

/// `(a, b, c)`, or the empty string if `items` is empty.
pub fn format_parenthesized<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { String::new() } else { format!("({})", items.join(", ")) }
}
