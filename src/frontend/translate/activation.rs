//! The control-flow state of an inlined call.

use rustc_hash::FxHashMap;

use crate::diag::Span;
use crate::frontend::flow::Label;
use crate::ir::{Expr, Name};

/// The control-flow state of one inlined call.
#[derive(Default)]
pub struct Activation {
    /// The end of the whole kernel.
    pub kernel_exit: Label,
    /// The end of this procedure.
    pub exit: Label,
    pub has_started: bool,
    /// The variables of the active `do` loops.
    pub counters: Vec<Expr>,
    /// The tags of the call, which the statements of the procedure inherit.
    pub tags: Vec<Name>,
    pub constructs: Vec<Construct>,
    /// For each statement label: its `Label`, and the span of the first jump to it while it is still undefined.
    pub labels: FxHashMap<u32, (Label, Option<Span>)>,
    /// The text of the output statements directly before a `stop`.
    pub message: String,
}

pub struct Construct {
    pub name: Option<Name>,
    /// The end of the body, if this is a loop.
    pub cycle: Option<Label>,
    pub exit: Label,
}

impl Activation {
    pub fn create_callee_activation(&self, tags: &[Name]) -> Self {
        Self { kernel_exit: self.kernel_exit, tags: tags.to_vec(), ..Self::default() }
    }
}
