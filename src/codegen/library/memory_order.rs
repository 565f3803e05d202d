//! A library uses its caller's memory layout, so a script must not change the layout of an argument.

use crate::analysis::{ConstraintSystem, Facts};
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Composition, Interface, Kernel, Layout, Variable};

pub fn require_fortran_layout(kernel: &Kernel) -> Result<()> {
    let facts = Facts::from_kernel(kernel);
    for variable in kernel.arguments() {
        let (name, interface) = (&variable.name, kernel.interface.as_deref());
        let refusal = |cause: String| {
            Error::new(ErrorKind::Unsupported, format!("`{}` cannot be built: {cause}", kernel.name)).at(&variable.span)
        };
        let is_reordered = match (&variable.layout, interface) {
            (Layout::Padded { .. }, _) => true,
            (_, None) => variable.split_evenly.is_some(),
            (_, Some(interface)) => {
                !(0..=get_batch_depth(interface)).any(|batches| is_fortran_order(variable, batches))
            }
        };
        if is_reordered {
            return Err(refusal(format!("the script changes the order of `{name}` in memory")));
        }
        if let Some(condition) = &variable.split_evenly
            && !ConstraintSystem::new(&facts).implies(condition)?
        {
            return Err(refusal(format!("the split of `{name}` may reach past the end of the caller's array"))
                .note(format!("promise with lp.assume that {condition}")));
        }
    }
    Ok(())
}

/// For the C header: how an array lies in memory, unless it is column-major.
pub fn format_layout_comment(variable: &Variable) -> Option<String> {
    let Layout::Permuted(order) = &variable.layout else { return None };
    let axes: Vec<String> = order.iter().map(|axis| (axis + 1).to_string()).collect();
    Some(format!("/* The axes of {}, from fastest to slowest: {}. */\n", variable.name, axes.join(", ")))
}

fn get_batch_depth(interface: &Interface) -> usize {
    match &interface.composition {
        None => 0,
        Some(Composition::Batch { call, .. }) => 1 + get_batch_depth(call),
        Some(Composition::Sequence(parts)) => parts.iter().map(get_batch_depth).max().unwrap_or(0),
    }
}

/// Whether the array is column-major, but for this many leading axes that are the slowest.
fn is_fortran_order(variable: &Variable, batches: usize) -> bool {
    variable.dense_order() == Some((batches..variable.shape.len()).chain((0..batches).rev()).collect())
}
