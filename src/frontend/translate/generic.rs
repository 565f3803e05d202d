//! Calls that depend on the types of their arguments: generic names, defined operators and type-bound procedures.

use super::Translator;
use super::actual::{Actual, Actuals};
use super::call::undefined_procedure_error;
use super::operand::{Content, Operand};
use super::storage::DataType;
use crate::diag::{Result, Span};
use crate::frontend::ast::{self, Argument, Binding, TypeSpec, UnitId};
use crate::ir::Name;

/// `None` if no procedure matches. Otherwise the result, which is `Some` for a function.
pub type CallResult = Option<Option<Operand>>;

impl<'p> Translator<'p> {
    /// The specific procedures of a generic name, from every module that adds to it.
    fn list_specifics(&mut self, name: &Name) -> Vec<UnitId> {
        let mut specifics = vec![];
        for (frame, name) in self.lookup_all(name, usize::MAX) {
            let listed = self.frames[frame].scope.and_then(|scope| scope.generics.get(&name));
            specifics.extend(
                listed
                    .into_iter()
                    .flatten()
                    .filter_map(|specific| self.with_frame(frame, |this| this.resolve_procedure(specific))),
            );
        }
        specifics
    }

    fn call_first_match(&mut self, mut candidates: Vec<UnitId>, actuals: Actuals, span: &Span) -> Result<CallResult> {
        candidates.sort_by_key(|id| self.program.units[*id].elemental);
        let matching = candidates.into_iter().find(|id| self.accepts_arguments(*id, &actuals));
        matching.map(|id| self.translate_call(id, actuals, span)).transpose()
    }

    fn accepts_arguments(&mut self, id: UnitId, actuals: &Actuals) -> bool {
        let unit = &self.program.units[id];
        let Ok(bound_arguments) = self.match_arguments(id, actuals.clone(), &unit.span) else { return false };
        let frame = self.get_frame(id);
        bound_arguments.iter().all(|(name, actual)| {
            let (Some(operand), Some(symbol)) = (actual.as_operand(), unit.scope.symbols.get(name)) else {
                return true;
            };
            let same_type =
                match self.with_frame(frame, |this| this.resolve_declared_type(name, Some(symbol), &unit.span)) {
                    Ok(DataType::Record(expected, _)) => {
                        self.list_type_hierarchy(operand).iter().any(|(_, name, _)| *name == expected.name)
                    }
                    ty => ty.is_ok_and(|ty| ty.matches_type(operand)),
                };
            same_type && (unit.elemental || symbol.dimensions.len() == operand.rank())
        })
    }

    pub(super) fn call_generic(&mut self, name: &Name, arguments: &[Argument], span: &Span) -> Result<CallResult> {
        if !self.lookup_name(name).is_some_and(|(frame, name)| {
            self.frames[frame].scope.is_some_and(|scope| scope.generics.contains_key(&name))
        }) {
            return Ok(None);
        }
        let (candidates, checkpoint) = (self.list_specifics(name), self.steps.len());
        let actuals = self.translate_actuals(arguments)?;
        let called = self.call_first_match(candidates, actuals, span)?;
        if called.is_none() {
            self.steps.truncate(checkpoint);
        }
        Ok(called)
    }

    /// Calls the specific procedure of a generic such as `operator(+)` or `assignment(=)` that matches `operands`, if
    /// any.
    pub(super) fn call_defined(&mut self, name: &str, operands: &[&Operand], span: &Span) -> Result<CallResult> {
        let name = Name::from(name);
        let mut candidates = self.list_specifics(&name);
        candidates.extend(self.list_bound_procedures(operands[0], &name).into_iter().map(|(id, _)| id));
        let actuals = operands.iter().map(|operand| (None, Actual::from_operand((*operand).clone()))).collect();
        self.call_first_match(candidates, actuals, span)
    }

    /// The type of a record and those that it extends, each with its frame, name and bindings.
    pub(super) fn list_type_hierarchy(&mut self, operand: &Operand) -> Vec<(usize, Name, &'p [Binding])> {
        let Content::Record(record, _) = &operand.content else { return vec![] };
        let (mut types, mut next) = (vec![], self.find_record_type(record.frame, &record.name));
        while let Some(DataType::Record(record, definition)) = next {
            types.push((record.frame, record.name.clone(), &definition.bindings[..]));
            let parent = definition.parent.clone().map(TypeSpec::Derived);
            next = parent
                .and_then(|spec| self.with_frame(record.frame, |this| this.resolve_type(&spec, &Span::default()).ok()));
        }
        types
    }

    /// The procedures that the type of `object` binds to `name`, each with its specific binding.
    fn list_bound_procedures(&mut self, object: &Operand, name: &Name) -> Vec<(UnitId, &'p Binding)> {
        let hierarchy = self.list_type_hierarchy(object);
        let find_bindings = |name: &Name| {
            let all =
                hierarchy.iter().flat_map(|(frame, _, bindings)| bindings.iter().map(move |binding| (*frame, binding)));
            all.filter(|(_, binding)| binding.name == *name).collect::<Vec<_>>()
        };
        let specific = |(frame, binding): (usize, &'p Binding)| match binding.is_generic {
            true => find_bindings(&binding.target).first().copied(),
            false => Some((frame, binding)),
        };
        let specifics: Vec<_> = find_bindings(name).into_iter().filter_map(specific).collect();
        let procedure = |(frame, binding): (usize, &'p Binding)| {
            Some((self.with_frame(frame, |this| this.resolve_procedure(&binding.target))?, binding))
        };
        specifics.into_iter().filter_map(procedure).collect()
    }

    /// Calls `object%name(...)`. The type of an argument of the kernel is taken to be its declared type.
    pub(super) fn call_binding(
        &mut self,
        object: &ast::Expr,
        name: &Name,
        arguments: &[Argument],
        span: &Span,
    ) -> Result<CallResult> {
        if !self.program.bindings.contains(name) {
            return Ok(None);
        }
        let (steps, object) = self.capture_steps(|this| {
            this.translate_expr(object).and_then(|operand| this.snapshot_operand("object", &operand))
        })?;
        let candidates = self.list_bound_procedures(&object, name);
        if candidates.is_empty() {
            return Ok(None);
        }
        self.steps.extend(steps);
        let explicit_actuals = self.translate_actuals(arguments)?;
        for (id, binding) in candidates {
            let (mut actuals, dummies) = (explicit_actuals.clone(), &self.program.units[id].dummies);
            let position =
                binding.passed_dummy.as_ref().and_then(|dummy| dummies.iter().position(|name| name == dummy));
            if binding.passes_object {
                let index = position.unwrap_or(0).min(actuals.len());
                actuals.insert(index, (binding.passed_dummy.clone(), Actual::from_operand(object.clone())));
            }
            if let Some(result) = self.call_first_match(vec![id], actuals, span)? {
                return Ok(Some(result));
            }
        }
        Err(undefined_procedure_error(name, span))
    }
}
