//! Initial values: of saved variables, and of the module variables and common members that the kernel takes.

use super::Translator;
use super::operand::{Content, Operand, compute_common_extents};
use super::shape::{compute_element_count, enumerate_positions};
use crate::diag::{Result, Span};
use crate::frontend::ast::{DataSet, Symbol, Unit};
use crate::frontend::errors::{invalid, quote_source};
use crate::frontend::limits::TABLE_ELEMENTS;
use crate::ir::{Expr, Name, Value};

impl Translator<'_> {
    /// Records the initializer of `symbol`, or else the default values of its components, as the initial values of
    /// `variable`.
    pub(super) fn record_initial_value(&mut self, name: &str, variable: &Operand, symbol: &Symbol) -> Result<()> {
        let span = &symbol.span;
        if symbol.pointer || symbol.allocatable {
            return Ok(());
        } else if let Some(initial) = &symbol.initial {
            let value = self.convert_boz(initial, variable.ty()).map_or_else(|| self.translate_expr(initial), Ok)?;
            return self.store_initial_value(name, variable, &value, span);
        }
        let Content::Record(record, _) = &variable.content else { return Ok(()) };
        let Some(ty) = self.find_record_type(record.frame, &record.name) else { return Ok(()) };
        for (frame, name, symbol) in self.list_components(&ty, span)? {
            if let Ok(component) = variable.component(name, span) {
                self.with_frame(frame, |this| this.record_initial_value(name, &component, symbol))?;
            }
        }
        Ok(())
    }

    /// The axes of `value` are the leading axes of `variable`.
    pub(super) fn store_initial_value(
        &mut self,
        name: &str,
        variable: &Operand,
        value: &Operand,
        span: &Span,
    ) -> Result<()> {
        let leading = variable.bounds[..value.rank().min(variable.rank())].to_vec();
        compute_common_extents(&[&Operand { bounds: leading, ..variable.clone() }, value], span)?;
        let (targets, values) = (variable.list_leaves(), value.list_leaves());
        let not_constant = || invalid(format!("the value of `{name}` is not a constant of its type"), span);
        if targets.len() != values.len() || value.rank() > variable.rank() {
            return Err(not_constant());
        }
        for (target, value) in targets.iter().zip(values) {
            let Some(load) = target.get_element().and_then(Expr::as_load) else { continue };
            let is_argument = self.variables.declarations[&load.variable].role().is_some();
            // The values of an argument repeat, as in `Entity::initial`.
            let bounds = if is_argument { value.bounds.clone() } else { target.bounds.clone() };
            let elements = match &value.content {
                Content::Character { text: Some(text), .. } if is_argument && target.rank() == 0 => get_codes(text),
                _ => self.evaluate_elements(&Operand { bounds, ..value }, span)?.ok_or_else(not_constant)?,
            };
            let declaration = &mut self.variables.declarations[&load.variable];
            declaration.initial = elements.into_iter().map(|element| element.convert(declaration.ty)).collect();
        }
        Ok(())
    }

    /// Records the initial values of module variables and common members, from whichever unit states them.
    ///
    /// These are only defaults for a call, so an initializer that cannot be evaluated is skipped.
    pub(super) fn record_global_initial_values(&mut self) {
        let (error_count, operations) = (self.errors.len(), self.operations);
        for (id, unit) in self.program.units.iter().enumerate() {
            let names = self.list_used_globals(unit);
            if names.is_empty() {
                continue;
            }
            let frame = self.get_frame(id);
            for name in &names {
                let Some(symbol) = unit.scope.symbols.get(name) else { continue };
                let record = |this: &mut Self| {
                    let variable = this.resolve_data_object(name, &symbol.span)?;
                    this.record_initial_value(name, &variable, symbol)
                };
                self.with_frame(frame, |this| this.capture_steps(record)).ok();
                self.operations = operations;
            }
            for set in &unit.scope.data {
                self.with_frame(frame, |this| this.capture_steps(|this| this.apply_data(set))).ok();
                self.operations = operations;
            }
        }
        self.errors.truncate(error_count);
    }

    /// The names in `unit` of the module variables and common members that the translation has created.
    fn list_used_globals(&self, unit: &Unit) -> Vec<Name> {
        let is_declared_here = |module: &Name| !unit.is_procedure() && *module == unit.name;
        let variables = self.globals.module_variables.iter().filter(|(module, ..)| is_declared_here(module));
        let blocks = unit.scope.commons.iter().filter(|(block, _)| self.globals.commons.contains_key(*block));
        let is_initialized = |name: &&Name| unit.scope.symbols.get(*name).is_some_and(Symbol::is_saved);
        let members = blocks.flat_map(|(_, members)| members).filter(is_initialized);
        variables.map(|(_, _, name, _)| name).chain(members).cloned().collect()
    }

    /// Records the initial values of a `data` statement.
    pub(super) fn apply_data(&mut self, set: &DataSet) -> Result<()> {
        let span = &set.objects[0].span;
        let (mut objects, mut values) = (vec![], vec![]);
        self.expand_implied_dos(&set.objects, false, &mut objects)?;
        for (repeats, expr) in &set.values {
            let repeats =
                repeats.as_ref().map_or(Ok(1), |count| self.evaluate_integer_constant(count))?.max(0) as usize;
            TABLE_ELEMENTS.check(values.len().saturating_add(repeats), span)?;
            let operand = self.translate_expr(expr)?;
            let value = operand.get_element().and_then(|value| self.evaluate_constant(value));
            let value =
                value.ok_or_else(|| invalid(format!("{} must be a constant", quote_source(&expr.span)), &expr.span))?;
            let text = if let Content::Character { text, .. } = operand.content { text } else { None };
            values.extend(std::iter::repeat_n((value, text, expr), repeats));
        }
        self.count_operations(values.len())?;
        let mut values = values.into_iter();
        let mismatch_error = || {
            invalid(
                format!("the values of the `data` statement for {} do not fit its variables", quote_source(span)),
                span,
            )
        };
        for object in &objects {
            for position in enumerate_positions(object, span)?.ok_or_else(mismatch_error)? {
                let element = object.reindex(&position, vec![]);
                let array_ref = element.get_element().and_then(Expr::as_load).ok_or_else(mismatch_error)?;
                let linear_index = self.variables.get_linear_index(array_ref).ok_or_else(mismatch_error)?;
                let Some((value, text, expr)) = values.next() else { return Ok(()) };
                let converted = self.convert_boz(expr, element.ty());
                let value = converted.and_then(|bits| self.evaluate_constant(bits.get_element()?)).unwrap_or(value);
                let declaration = &mut self.variables.declarations[&array_ref.variable];
                if let Some(text) = text.filter(|_| declaration.role().is_some() && declaration.shape.is_empty()) {
                    declaration.initial = get_codes(&text);
                } else {
                    let size = compute_element_count(
                        &declaration.shape.iter().filter_map(|dim| dim.extent.clone()).collect::<Vec<_>>(),
                    );
                    let size = size.as_int().map_or(usize::MAX, |size| size as usize);
                    if declaration.role().is_some() && size > TABLE_ELEMENTS.max {
                        continue;
                    }
                    TABLE_ELEMENTS.check(size, span)?;
                    declaration.initial.resize(size, Value::Int(0).convert(declaration.ty));
                    declaration.initial[linear_index] = value.convert(declaration.ty);
                }
            }
        }
        Ok(())
    }
}

/// The code of each character of `text`, with a blank for an empty one.
pub fn get_codes(text: &str) -> Vec<Value> {
    format!("{text:1}").bytes().map(|code| Value::Int(code.into())).collect()
}
