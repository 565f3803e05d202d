//! The entry points of code generation.

use fortile_runtime::code::{DeviceCode, IndexWidth, Target};

use super::printer::Printer;
use crate::diag::Result;
use crate::lower::Plan;

/// The width that a plan has unless a call needs `Wide`. A CPU gains nothing from `Narrow`.
pub fn get_default_width(plan: &Plan, target: Target) -> IndexWidth {
    if plan.index_bounds.is_some() && target != Target::C { IndexWidth::Narrow } else { IndexWidth::Wide }
}

/// On the C target, `linkage` precedes the definition of each entry point.
pub(crate) fn generate_device_code(
    plan: &Plan,
    target: Target,
    width: IndexWidth,
    linkage: &str,
) -> Result<DeviceCode> {
    let mut printer = Printer::new(target, width);
    let mut functions = printer.generate_functions(plan);
    for (function, generated) in plan.functions.iter().zip(&mut functions).filter(|_| target == Target::C) {
        let entry_point = printer.capture(|printer| printer.print_entry_point(function, generated, linkage));
        generated.source += &entry_point;
    }
    let uses_fp64 = printer.uses_fp64;
    Ok(DeviceCode { prelude: printer.finish()?, functions, uses_fp64, linked_entry_points: None })
}

/// The device code with the host program, as `fortile gen` prints them. For OpenCL and CUDA the host is a comment.
pub fn generate(plan: &Plan, target: Target) -> Result<String> {
    let mut printer = Printer::new(target, get_default_width(plan, target));
    let functions = printer.generate_functions(plan);
    functions.iter().for_each(|function| printer.append_lines(&function.source));
    printer.print_standalone_host(plan, &functions);
    printer.finish()
}
