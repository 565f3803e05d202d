//! The numeric arrays that a reference gives access to. The program may keep any of them on the device.

use super::body::ProcedureBody;
use super::references::{Access, Reference};
use crate::frontend::ast::{ExprKind, Symbol, TypeSpec, UnitId};
use crate::ir::Name;

/// Bounds the nesting of derived types that is followed, so that a recursive type ends the search.
const MAX_COMPONENT_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct HostArray {
    pub designator: String,
    /// The tests and loops under which `designator` is valid, outermost first.
    pub guards: Vec<ArrayGuard>,
    pub transfer: Transfer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ArrayGuard {
    /// The intrinsic `present`, `allocated` or `associated` is true for the designator.
    Test { intrinsic: &'static str, designator: String },
    /// The variable `counter` runs over the one-based `axis` of an array of records.
    Loop { counter: String, array: String, axis: usize },
}

/// What a host statement needs of an array. Each variant includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transfer {
    /// It passes the array on, and the compiler packs it on the host if it is not contiguous.
    Packed,
    Read,
    ReadWrite,
}

/// A variable or component, and how the procedure names it.
struct Object<'p> {
    /// The unit in which the names of `symbol` are resolved.
    owner: UnitId,
    symbol: &'p Symbol,
    designator: String,
    guards: Vec<ArrayGuard>,
    depth: usize,
}

impl<'p> ProcedureBody<'p> {
    pub(super) fn list_host_arrays(&self, reference: &Reference) -> Vec<HostArray> {
        let mut arrays = vec![];
        if let Some((owner, symbol)) = self.program.resolve_symbol(self.unit, &reference.name) {
            let object = Object { owner, symbol, designator: reference.name.to_string(), guards: vec![], depth: 0 };
            let transfer = if reference.access == Access::Read { Transfer::Read } else { Transfer::ReadWrite };
            self.add_host_arrays(object, &reference.components, transfer, &mut arrays);
        }
        arrays
    }

    /// Whether the reference is to an assumed-shape or pointer array, which need not be contiguous.
    pub(super) fn may_be_strided(&self, reference: &Reference) -> bool {
        self.program
            .resolve_symbol(self.unit, &reference.name)
            .is_some_and(|(_, symbol)| symbol.has_assumed_shape() && !symbol.allocatable)
    }

    /// Whether the procedure itself accesses an array that is neither its dummy argument nor its local variable.
    pub fn accesses_nonlocal_array(&self) -> bool {
        let mut references = self.nodes.iter().flat_map(|node| &node.references.variables);
        references.any(|reference| {
            let symbol = self.program.resolve_symbol(self.unit, &reference.name);
            reference.access >= Access::Read
                && symbol.is_some_and(|(owner, symbol)| owner != self.unit || symbol.common.is_some())
                && !self.list_host_arrays(reference).is_empty()
        })
    }

    /// `path` selects components of `object`. Once it is empty, all accessible components count.
    fn add_host_arrays(&self, object: Object<'p>, path: &[Name], transfer: Transfer, arrays: &mut Vec<HostArray>) {
        let Object { owner, symbol, mut designator, mut guards, depth } = object;
        if symbol.parameter || symbol.external || depth > MAX_COMPONENT_DEPTH {
            return;
        }
        let is_in_array = guards.iter().any(|guard| matches!(guard, ArrayGuard::Loop { .. }));
        let tests = [("present", symbol.optional), ("allocated", symbol.allocatable), ("associated", symbol.pointer)];
        for (intrinsic, _) in tests.into_iter().filter(|(_, is_needed)| *is_needed) {
            guards.push(ArrayGuard::Test { intrinsic, designator: designator.clone() });
        }
        let type_name = match &symbol.ty {
            Some(TypeSpec::Derived(name)) => name,
            Some(TypeSpec::Character(_)) => return,
            _ => {
                // A fixed-size component of an array of records is not contiguous, so it cannot be kept.
                let is_keepable = !is_in_array || symbol.allocatable || symbol.pointer;
                if !symbol.dimensions.is_empty() && is_keepable {
                    arrays.push(HostArray { designator, guards, transfer });
                }
                return;
            }
        };
        let is_assumed_size = symbol.dimensions.last().is_some_and(|bound| match &bound.kind {
            ExprKind::Range([_, upper, _]) => upper.as_ref().is_some_and(|upper| upper.is_star()),
            _ => bound.is_star(),
        });
        if is_assumed_size {
            return;
        }
        if !symbol.dimensions.is_empty() {
            let counters: Vec<String> =
                (1..=symbol.dimensions.len()).map(|axis| format!("ft_i{depth}_{axis}")).collect();
            for (index, counter) in counters.iter().enumerate().rev() {
                guards.push(ArrayGuard::Loop { counter: counter.clone(), array: designator.clone(), axis: index + 1 });
            }
            designator = format!("{designator}({})", counters.join(", "));
        }
        let definitions = self.program.list_type_and_parents(owner, type_name);
        let is_component =
            |name: &Name| definitions.iter().any(|(_, definition)| definition.components.symbols.contains_key(name));
        // The name of a parent type selects all inherited components.
        let selected = path.split_first().filter(|(name, _)| is_component(name));
        for (owner, definition) in &definitions {
            let is_own_type = self.program.list_hosts(self.unit).any(|host| host == *owner);
            for (name, symbol) in &definition.components.symbols {
                // A pointer to a record may have an undefined association unless the statement dereferences it.
                let is_record_pointer = symbol.pointer && matches!(symbol.ty, Some(TypeSpec::Derived(_)));
                let is_accessible = is_own_type || definition.components.exports(name);
                let is_recursive = matches!(&symbol.ty, Some(TypeSpec::Derived(name)) if name == type_name);
                let rest = match selected {
                    Some((selected_name, rest)) if selected_name == name => rest,
                    None if is_accessible && !is_record_pointer && !is_recursive => &[],
                    _ => continue,
                };
                let (designator, guards) = (format!("{designator}%{name}"), guards.clone());
                let component = Object { owner: *owner, symbol, designator, guards, depth: depth + 1 };
                self.add_host_arrays(component, rest, transfer, arrays);
            }
        }
    }
}
