//! Optional arguments. An unallocated array or a null pointer is absent, so presence may be known only at run time.

use super::Translator;
use super::actual::Actual;
use super::operand::{Content, Operand, Status, Storage, create_integer};
use crate::diag::{Result, Span};
use crate::frontend::ast::{Symbol, Unit};
use crate::frontend::errors::unsupported;
use crate::ir::{Expr, Name, Value};

impl Operand {
    /// Whether this whole allocatable array is allocated, or this pointer associated.
    pub fn get_allocation_status(&self) -> Option<&Expr> {
        match (&self.storage, &self.status) {
            (Storage::Allocatable(status), _) | (_, Status::Associated(status)) => Some(status),
            _ => None,
        }
    }

    /// The value of `present`.
    pub fn get_presence(&self) -> Expr {
        match &self.status {
            Status::Present(is_present) => is_present.clone(),
            _ => Expr::bool(self.storage != Storage::Absent),
        }
    }

    /// This optional argument of an intrinsic, with `default` in place of each element where it is absent.
    /// `first` is the first argument, whose shape it then takes.
    pub fn with_default(self, default: Expr, first: &Operand) -> Self {
        let (Status::Present(is_present), Content::Number(element)) = (&self.status, &self.content) else {
            return self;
        };
        let element = Expr::select(is_present.clone(), element.clone(), default.cast(element.ty()));
        let bounds = if self.rank() == first.rank() { first.bounds.clone() } else { self.bounds.clone() };
        Operand { prelude: self.prelude, ..Operand::new(Content::Number(element), bounds) }
    }
}

/// What an intrinsic uses for its optional `dummy` when that is absent. `first` is the element of its first argument.
pub fn get_intrinsic_default(dummy: Option<&str>, first: &Expr) -> Expr {
    match dummy {
        Some("mask") => Expr::bool(true),
        Some("boundary" | "back") => Expr::constant(Value::Int(0), first.ty()),
        Some("size") => create_integer(8 * first.ty().bytes() as i64),
        _ => first.clone(),
    }
}

impl Translator<'_> {
    /// Gives each actual argument the status that its dummy has in the procedure `unit`.
    pub(super) fn bind_statuses(
        &mut self,
        unit: &Unit,
        bound_arguments: &mut [(Name, Actual)],
        span: &Span,
    ) -> Result<()> {
        for (name, actual) in bound_arguments {
            let Actual::Data(operand, _) = actual else { continue };
            let Symbol { optional, pointer, allocatable, .. } = unit.scope.symbols[&*name];
            let is_null = operand.storage == Storage::Absent && operand.status == Status::Associated(Expr::bool(false));
            if is_null && (!optional || pointer || allocatable) {
                return Err(unsupported(format!("`null()` as the argument `{name}` of `{}`", unit.name), span));
            } else if !pointer && !allocatable {
                operand.status = match operand.get_allocation_status().cloned() {
                    _ if !optional => Status::Unconditional,
                    Some(status) => Status::Present(self.create_snapshot(&format!("{name}_present"), status)),
                    None => operand.status.clone(),
                };
            }
        }
        Ok(())
    }

    /// Emits the steps of `action` so that they run only if `dummy` is present.
    pub(super) fn when_present<T>(
        &mut self,
        dummy: &Operand,
        action: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Status::Present(is_present) = &dummy.status else { return action(self) };
        let (steps, result) = self.capture_steps(action)?;
        self.emit_if(is_present.clone(), |this| {
            this.steps.extend(steps);
            Ok(())
        })?;
        Ok(result)
    }
}
