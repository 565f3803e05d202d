//! Saved variables and named constants, and what the analysis of `flow::saved` needs to know about their uses.

use rustc_hash::FxHashSet;

use super::Translator;
use super::operand::Operand;
use super::scope::FrameId;
use super::storage::{DataType, StorageContext};
use crate::diag::Result;
use crate::frontend::ast::{Statement, Symbol};
use crate::frontend::errors::unsupported;
use crate::frontend::flow::saved::analyze_call;
use crate::frontend::flow::{SavedUsage, Step, get_base_name};
use crate::ir::{Expr, Name};

/// A saved variable with the path of its procedure, as in `ir::SavedVariable`.
pub struct SavedDeclaration {
    pub procedure_path: Vec<Name>,
    pub name: Name,
    pub operand: Operand,
}

impl<'p> Translator<'p> {
    fn get_scope_address(&self, frame: FrameId) -> usize {
        self.frames[frame].scope.map_or(0, |scope| std::ptr::from_ref(scope).addr())
    }

    /// Declares a saved variable or a named constant of the current frame. All calls share it.
    pub(super) fn declare_saved(
        &mut self,
        name: &Name,
        context: StorageContext,
        ty: &DataType<'p>,
        symbol: &Symbol,
    ) -> Result<Operand> {
        let key = (self.get_scope_address(self.frame), name.clone());
        if let Some(operand) = self.shared.get(&key) {
            return Ok(operand.clone());
        }
        let is_threadprivate = self.frames[self.frame].scope.is_some_and(|scope| scope.is_threadprivate(name));
        if is_threadprivate && self.program.options.dialect.openmp {
            return Err(unsupported(format!("the threadprivate local variable `{name}`"), &symbol.span));
        }
        let operand = self.create_saved(&StorageContext { saved: true, ..context }, ty, symbol)?;
        let mut variables = operand.get_variable_names();
        variables.retain(|variable| self.variables.declarations[variable].saved);
        // A `save` statement without a list does not apply to automatic arrays.
        if operand.bounds.iter().any(|dim| dim.extent.as_ref().and_then(Expr::as_int).is_none()) {
            variables.iter().for_each(|variable| self.variables.declarations[variable].saved = false);
            return self.store_initial_values(&operand).map(|()| operand);
        }
        if symbol.initial.is_none() {
            self.set_static_initial_values(&operand, &symbol.span)?;
        }
        self.shared.insert(key, operand.clone());
        let units = self.list_host_frames(self.frame).filter_map(|frame| self.frames[frame].unit);
        let mut procedure_path: Vec<Name> = units.map(|unit| self.program.units[unit].name.clone()).collect();
        for variable in &variables {
            let argument_name = format!("{}_{}", procedure_path[0], get_base_name(variable)).into();
            // The analysis does not follow pointers.
            let usage = SavedUsage { argument_name, is_live_on_entry: symbol.target, has_elided_store: symbol.target };
            self.variables.saved_usages.insert(variable.clone(), usage);
        }
        procedure_path.reverse();
        if self.frames[self.frame].unit.is_none() {
            procedure_path.clear();
        }
        let declaration = SavedDeclaration { procedure_path, name: name.clone(), operand: operand.clone() };
        self.globals.saved_variables.extend((!variables.is_empty()).then_some(declaration));
        Ok(operand)
    }

    /// Analyzes the uses of the current frame's saved variables in its `body`.
    pub(super) fn analyze_saved_variables(&mut self, body: &[Step]) {
        if self.variables.saved_usages.is_empty() {
            return;
        }
        let address = self.get_scope_address(self.frame);
        let operands = self.shared.iter().filter(|((scope, _), _)| *scope == address).map(|(_, operand)| operand);
        let mut names: FxHashSet<Name> = operands.flat_map(Operand::get_variable_names).collect();
        names.retain(|name| self.variables.saved_usages.contains_key(name));
        if !names.is_empty() {
            analyze_call(body, &names, &mut self.variables);
        }
    }

    /// Replaces a branch on a constant by its `taken` arm. The other arm remains visible to the analysis.
    pub(super) fn elide_branch(&mut self, taken: Vec<Step>, mut omitted: Vec<Step>) -> Vec<Step> {
        let join = self.variables.allocate_id();
        omitted.push(Step::Jump(join, self.source.without_number()));
        [Step::Elided(omitted)].into_iter().chain(taken).chain([Step::Elided(vec![Step::Label(join)])]).collect()
    }

    /// Records the reads of saved variables in `operand`, which constant folding may remove.
    pub(super) fn record_saved_reads(&mut self, operand: &Operand) {
        self.record_saved_accesses(operand, false);
    }

    fn record_saved_accesses(&mut self, operand: &Operand, may_write: bool) {
        if self.variables.saved_usages.is_empty() {
            return;
        }
        for element in operand.list_leaves().iter().filter_map(Operand::get_element) {
            if element.loads().iter().any(|load| self.variables.saved_usages.contains_key(&load.variable)) {
                let source = self.source.without_number();
                let access = match element.as_load().filter(|_| may_write) {
                    Some(target) => Step::Assign(target.clone(), element.clone(), source),
                    None => Step::If { condition: element.clone(), then_body: vec![], else_body: vec![], source },
                };
                self.steps.push(Step::Elided(vec![access]));
            }
        }
    }

    /// Records that a statement without a translation may read and assign each saved variable that it names.
    pub(super) fn record_untranslated(&mut self, statement: &Statement) {
        let text = statement.span.text().to_ascii_lowercase();
        let may_write = !statement.is_output() || text.contains("iostat");
        let words = text.split(|character: char| !character.is_ascii_alphanumeric() && !"_$".contains(character));
        for name in words.map(Name::from) {
            let may_be_saved = |frame: FrameId| {
                let (frame, unit) = (&self.frames[frame], self.frames[frame].unit.map(|id| &self.program.units[id]));
                unit.is_none_or(|unit| unit.is_procedure())
                    && (frame.actuals.as_ref().is_some_and(|actuals| actuals.contains_key(&name))
                        || frame.bindings.contains_key(&name)
                        || frame.scope.is_some_and(|scope| match scope.symbols.get(&name) {
                            Some(symbol) => !symbol.parameter && (scope.saves_all || symbol.is_saved()),
                            None => {
                                scope.saves_all
                                    && unit.is_some_and(|unit| unit.referenced_names.get(&name) == Some(&false))
                            }
                        }))
            };
            if self.list_host_frames(self.frame).any(may_be_saved)
                && let Ok(operand) = self.resolve_data_object(&name, &statement.span)
            {
                self.record_saved_accesses(&operand, may_write);
            }
        }
        statement.list_blocks().into_iter().flatten().for_each(|nested| self.record_untranslated(nested));
    }
}
