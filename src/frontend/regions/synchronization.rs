//! Where the host statements of a procedure need the host copies of arrays that the program keeps on the device.

use super::body::ProcedureBody;
use super::host_arrays::{HostArray, Transfer};
use super::print_expression;
use super::references::Access;
use crate::frontend::ast::{LoopKind, StatementKind, UnitId};
use crate::ir::StatementRange;

#[derive(Debug)]
pub struct Synchronization {
    pub statements: StatementRange,
    pub placement: Placement,
    pub arrays: Vec<HostArray>,
    /// The compiler saves every variable that is not declared `automatic`.
    pub saves_locals: bool,
}

#[derive(Debug, PartialEq)]
pub enum Placement {
    /// The host owns the arrays while the statements run. With a `condition`, they do nothing unless it holds.
    Around { condition: Option<String> },
    /// The host copies become the valid ones before the statements, which may then jump anywhere.
    Before,
    /// The same, after the statements.
    After,
}

struct Planner<'a, 'p> {
    body: &'a ProcedureBody<'p>,
    regions: &'a [StatementRange],
    is_coherent: &'a dyn Fn(UnitId) -> bool,
    synchronizations: Vec<Synchronization>,
}

impl ProcedureBody<'_> {
    /// Covers every statement outside `regions`. A callee for which `is_coherent` holds finds the valid copy of its
    /// array arguments by itself.
    pub fn plan_synchronization(
        &self,
        regions: &[StatementRange],
        is_coherent: &dyn Fn(UnitId) -> bool,
    ) -> Vec<Synchronization> {
        let mut planner = Planner { body: self, regions, is_coherent, synchronizations: vec![] };
        planner.visit_block(&self.top_level);
        planner.synchronizations
    }
}

fn merge_array(arrays: &mut Vec<HostArray>, array: HostArray) {
    match arrays.iter_mut().find(|existing| existing.designator == array.designator) {
        Some(existing) => existing.transfer = existing.transfer.max(array.transfer),
        None => arrays.push(array),
    }
}

impl Planner<'_, '_> {
    fn add_synchronization(&mut self, statements: StatementRange, placement: Placement, arrays: Vec<HostArray>) {
        if !arrays.is_empty() {
            let saves_locals = self.body.program.options.dialect.saves_locals;
            self.synchronizations.push(Synchronization { statements, placement, arrays, saves_locals });
        }
    }

    fn visit_block(&mut self, block: &[usize]) {
        let body = self.body;
        let is_in_region = |index: usize| self.regions.iter().any(|region| body.get_indices(*region).contains(&index));
        let is_simple_assignment = |index: usize| {
            let node = &body.nodes[index];
            matches!(node.kind, StatementKind::Assign(..))
                && node.label.is_none()
                && node.references.callees.is_empty()
                && !is_in_region(index)
        };
        for run in block.chunk_by(|first, second| is_simple_assignment(*first) && is_simple_assignment(*second)) {
            let range = StatementRange { first: run[0], last: run[run.len() - 1] };
            if is_in_region(range.first) {
                continue;
            }
            match body.get_splittable_blocks(range.first).filter(|_| self.should_descend(range.first)) {
                Some(blocks) => {
                    let arrays = self.list_arrays(range.first..range.first + 1);
                    self.add_synchronization(range, Placement::Before, arrays);
                    blocks.iter().for_each(|block| self.visit_block(block));
                }
                None => self.add_statements(range),
            }
        }
    }

    /// A loop is synchronized once, as a whole, unless some statement in it changes which copy is valid.
    fn should_descend(&self, index: usize) -> bool {
        let node = &self.body.nodes[index];
        let nested = &self.body.nodes[index + 1..node.end];
        let uses_device = self.regions.iter().any(|region| (index..node.end).contains(&region.first))
            || nested.iter().flat_map(|node| &node.references.callees).any(|callee| (self.is_coherent)(*callee));
        match node.kind {
            // The condition is evaluated again after each iteration.
            StatementKind::Do(LoopKind::While(_), _) if !self.list_arrays(index..index + 1).is_empty() => false,
            StatementKind::Do(..) => {
                uses_device || nested.iter().any(|node| !node.references.reassociated_pointers.is_empty())
            }
            _ => true,
        }
    }

    fn add_statements(&mut self, range: StatementRange) {
        let (body, indices) = (self.body, self.body.get_indices(range));
        let mut arrays = self.list_arrays(indices.clone());
        let is_call = |index: &usize| matches!(body.nodes[*index].kind, StatementKind::Call(..));
        let is_construct = indices.len() > 1 && range.first == range.last && !body.is_if_statement(range.first);
        let contains_region = self.regions.iter().any(|region| indices.contains(&region.first));
        if is_construct && (contains_region || indices.clone().any(|index| is_call(&index))) {
            // The device could change an array between two statements that read it.
            arrays.iter_mut().for_each(|array| array.transfer = Transfer::ReadWrite);
        }
        if body.is_single_entry_single_exit(range) {
            let placement = Placement::Around { condition: self.find_guard_condition(range.first) };
            return self.add_synchronization(range, placement, arrays);
        }
        let calls = indices.filter(|index| is_construct && body.is_call(*index) && !body.ends_parent(*index));
        let regions = self.regions.iter().filter(|region| body.get_indices(range).contains(&region.first));
        let is_outside_regions =
            |index: &usize| !self.regions.iter().any(|region| body.get_indices(*region).contains(index));
        let device_statements: Vec<_> =
            calls.filter(is_outside_regions).map(StatementRange::from_index).chain(regions.copied()).collect();
        for statements in device_statements {
            self.add_synchronization(statements, Placement::After, arrays.clone());
        }
        self.add_synchronization(range, Placement::Before, arrays);
    }

    /// The condition of an `if` statement, if evaluating it a second time has no effect and accesses no array.
    fn find_guard_condition(&self, index: usize) -> Option<String> {
        let node = &self.body.nodes[index];
        let StatementKind::If(branches) = node.kind else { return None };
        let condition = branches.first()?.condition.as_ref().filter(|_| self.body.is_if_statement(index))?;
        let text = print_expression(condition)?;
        let is_call = |(offset, _): (usize, &str)| {
            let name = text[..offset].rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_').next();
            !matches!(name, None | Some("" | "mod" | "modulo" | "present" | "allocated" | "associated"))
        };
        (node.references.callees.is_empty() && !text.match_indices('(').any(is_call)).then_some(text)
    }

    fn list_arrays(&self, indices: std::ops::Range<usize>) -> Vec<HostArray> {
        let nodes = &self.body.nodes[indices];
        // In a construct, the statements after a pointer assignment access its target through the pointer.
        let is_construct = nodes.len() > 2;
        let is_reassociated = |name| nodes.iter().any(|node| node.references.reassociated_pointers.contains(name));
        let mut arrays = vec![];
        for reference in nodes.iter().flat_map(|node| &node.references.variables) {
            let is_pointer = || {
                self.body
                    .program
                    .resolve_symbol(self.body.unit, &reference.name)
                    .is_some_and(|resolved| resolved.1.pointer)
            };
            let is_accessed = reference.access >= if is_construct { Access::Associate } else { Access::Read };
            if !is_accessed || (is_reassociated(&reference.name) && is_pointer()) {
                continue;
            }
            let is_passed_on =
                !reference.passed_to.is_empty() && reference.passed_to.iter().all(|callee| (self.is_coherent)(*callee));
            if is_passed_on && !self.body.may_be_strided(reference) {
                continue;
            }
            for array in self.body.list_host_arrays(reference) {
                let transfer = if is_passed_on { Transfer::Packed } else { array.transfer };
                merge_array(&mut arrays, HostArray { transfer, ..array });
            }
        }
        arrays
    }
}
