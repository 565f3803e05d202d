//! The statements that synchronize resident arrays around host statements.

use super::splice::{self, Edit};
use crate::frontend::{ArrayGuard, HostArray, Location, Placement, PreprocessedFile, Synchronization, Transfer};

type SubroutineSelector = fn(Transfer) -> &'static [&'static str];

pub fn create_edits(file: &PreprocessedFile, location: &Location, synchronization: &Synchronization) -> Vec<Edit> {
    let generate_block = |select_subroutines: SubroutineSelector| generate_block(synchronization, select_subroutines);
    let acquire_and_release = || {
        generate_block(|transfer| match transfer {
            Transfer::Packed | Transfer::Read => &["refresh"],
            Transfer::ReadWrite => &["lend", "reclaim"],
        })
    };
    match &synchronization.placement {
        Placement::Before => splice::insert_before(file, location, &acquire_and_release()),
        Placement::After => vec![splice::insert_after(file, location, &acquire_and_release())],
        Placement::Around { condition } => {
            let mut opening = Vec::from_iter(condition.as_ref().map(|condition| format!("if ({condition}) then")));
            opening.extend(generate_block(|transfer| match transfer {
                Transfer::Packed => &["pull"],
                Transfer::Read => &["refresh"],
                Transfer::ReadWrite => &["lend"],
            }));
            let mut closing = generate_block(|transfer| match transfer {
                Transfer::Packed => &["push"],
                Transfer::Read => &[],
                Transfer::ReadWrite => &["reclaim"],
            });
            closing.extend(condition.as_ref().map(|_| "end if".into()));
            let mut edits = splice::insert_before(file, location, &opening);
            edits.extend((!closing.is_empty()).then(|| splice::insert_after(file, location, &closing)));
            edits
        }
    }
}

/// A block that passes each array to the subroutines of `fortile_internal` that `select_subroutines` names for it.
fn generate_block(synchronization: &Synchronization, select_subroutines: SubroutineSelector) -> Vec<String> {
    let (mut imports, mut counters, mut statements) = (vec!["has_kept_arrays"], vec![], vec![]);
    for HostArray { designator, guards, transfer } in &synchronization.arrays {
        let subroutines = select_subroutines(*transfer);
        if subroutines.is_empty() {
            continue;
        }
        let mut closing_statements = vec![];
        for guard in guards {
            match guard {
                ArrayGuard::Test { intrinsic, designator } => {
                    imports.push(intrinsic);
                    statements.push(format!("if (ft_{intrinsic}({designator})) then"));
                    closing_statements.push("end if".to_owned());
                }
                ArrayGuard::Loop { counter, array, axis } => {
                    imports.extend(["lbound", "ubound"]);
                    counters.push(counter.as_str());
                    statements.push(format!("do {counter} = ft_lbound({array}, {axis}), ft_ubound({array}, {axis})"));
                    closing_statements.push("end do".to_owned());
                }
            }
        }
        imports.extend(subroutines);
        statements.extend(subroutines.iter().map(|&subroutine| match subroutine {
            // The array is no argument of a kernel, so it has no index or origin.
            "pull" => format!("call ft_pull({designator}, -1_8, -1_8)"),
            _ => format!("call ft_{subroutine}({designator})"),
        }));
        statements.extend(closing_statements.into_iter().rev());
    }
    if statements.is_empty() {
        return vec![];
    }
    for names in [&mut imports, &mut counters] {
        names.sort_unstable();
        names.dedup();
    }
    let imports: Vec<String> = imports.iter().map(|name| format!("ft_{name} => {name}")).collect();
    let mut lines = vec!["block".to_owned(), format!("use fortile_internal, only: {}", imports.join(", "))];
    let attribute = if synchronization.saves_locals { ", automatic" } else { "" };
    lines.extend((!counters.is_empty()).then(|| format!("integer{attribute} :: {}", counters.join(", "))));
    lines.extend(splice::wrap_in_conditions(&["ft_has_kept_arrays()".into()], statements));
    lines.push("end block".into());
    lines
}
