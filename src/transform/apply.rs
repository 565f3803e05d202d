//! Applying a step to a kernel.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use super::Step;
use super::declaration::Rewritten;
use crate::analysis::assign_timestamps;
use crate::diag::{Error, ErrorKind, Result, Span};
use crate::ir::{AppliedStep, Kernel, Name, parse_identifier};

/// The loops and variables that a step created.
#[derive(Clone, Debug, PartialEq)]
pub struct Handles {
    /// The new loops, in textual order, so that an outer loop precedes the loops inside it.
    pub loops: Vec<Name>,
    /// The new variables, in order of declaration.
    pub variables: Vec<Name>,
    transform: &'static str,
}

impl Handles {
    /// The new loops of a step that always creates `N`.
    pub fn expect_loops<const N: usize>(self) -> Result<[Name; N]> {
        to_array(self.loops, "loops", self.transform)
    }

    /// The new variables of a step that always creates `N`.
    pub fn expect_variables<const N: usize>(self) -> Result<[Name; N]> {
        to_array(self.variables, "variables", self.transform)
    }
}

fn to_array<const N: usize>(names: Vec<Name>, kind: &str, transform: &str) -> Result<[Name; N]> {
    names.try_into().map_err(|names: Vec<Name>| {
        Error::new(ErrorKind::Internal, format!("expected {N} new {kind} from {transform}, found {names:?}"))
    })
}

impl Kernel {
    /// Applies one step.
    pub fn apply(&self, step: &Step) -> Result<Kernel> {
        self.apply_at(step, &Span::default())
    }

    /// Applies one step, and also returns the loops and variables that it created.
    pub fn apply_with_handles(&self, step: &Step) -> Result<(Kernel, Handles)> {
        let input = self.record_reference_schedule()?;
        let (output, old_loops) = (input.apply(step)?, input.inames());
        let loops = output.inames().into_iter().filter(|iname| !old_loops.contains(iname)).collect();
        let variables = output.variables.keys().filter(|name| !input.variables.contains_key(*name)).cloned().collect();
        Ok((output, Handles { loops, variables, transform: step.get_name() }))
    }

    /// Applies the step of the script line `span`, which errors then point to.
    pub fn apply_at(&self, step: &Step, span: &Span) -> Result<Kernel> {
        let result = self.record_reference_schedule().and_then(|kernel| step.rewrite(kernel, span));
        let Rewritten { mut kernel, reordered_loops } = result.map_err(|error| error.label(span, "in this step"))?;
        kernel.history.push(Arc::new(AppliedStep { span: span.clone(), moved_inames: reordered_loops }));
        Ok(kernel)
    }

    /// The same kernel under another name.
    pub fn renamed(&self, name: &str) -> Result<Kernel> {
        Ok(Kernel { name: parse_identifier(name)?, ..self.clone() })
    }

    /// The kernel with its reference schedule recorded, which every step requires.
    pub(crate) fn record_reference_schedule(&self) -> Result<Kernel> {
        if self.has_timestamps {
            return Ok(self.clone());
        }
        let original = self.original.clone().or_else(|| Some(Arc::new(self.clone())));
        Ok(Kernel { original, ..assign_timestamps(&self.with_stable_control())? })
    }

    /// Applies `change` to the kernel and to its untransformed form.
    pub(crate) fn change_with_original(&self, change: impl Fn(&Kernel) -> Result<Kernel>) -> Result<Kernel> {
        let original = self.original.as_deref().map(&change).transpose()?.map(Arc::new);
        Ok(Kernel { original, ..change(self)? })
    }
}

/// `knl = lp.split_iname(knl, "i", 16)`.
impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "knl = lp.{}(knl", self.get_name())?;
        self.format_arguments().iter().try_for_each(|argument| write!(f, ", {argument}"))?;
        f.write_str(")")
    }
}
