//! Chooses steps for a kernel from a model of the device.
//!
//! `structure` reshapes the loops until each nest can be one launch, and the mappers give each such nest its
//! groups, lanes and tiles. They only ever apply steps, so what they choose prints as a script and is proved like one.

mod cancellation;
mod choices;
mod contraction;
mod cpu;
mod elimination;
mod estimate;
mod fission;
mod fusion;
mod gpu;
mod lines;
mod machine;
mod nest;
mod normalise;
mod panels;
mod producers;
mod ragged;
mod recurrences;
mod remark;
mod scatter;
mod serial;
mod session;
mod shape;
mod shared_pass;
mod structure;
#[cfg(test)]
mod tests;
mod tiles;
mod unroll;
mod versions;
mod waves;

pub use choices::{Choices, Knob};
pub use machine::Machine;
pub use remark::{RejectionReason, Remark};

use crate::analysis::Reduction;
use crate::diag::Result;
use crate::ir::{Kernel, ProductOrder, StatementCursor};
use crate::lower::{Plan, lower};
use crate::transform::Step;
use session::Session;

pub struct Schedule {
    pub steps: Vec<Step>,
    /// The kernel after the steps.
    pub kernel: Kernel,
    pub plan: Plan,
    /// The free choices that were made, which a tuner may make differently.
    pub knobs: Vec<Knob>,
    /// The rewrites that were attempted and rejected.
    pub remarks: Vec<Remark>,
}

impl Schedule {
    /// Lowers `kernel` without further steps.
    pub(crate) fn without_steps(kernel: &Kernel) -> Result<Self> {
        Ok(Self { steps: vec![], kernel: kernel.clone(), plan: lower(kernel)?, knobs: vec![], remarks: vec![] })
    }

    /// The lines that replay the steps on a kernel named `knl`.
    pub fn script(&self) -> String {
        self.steps.iter().map(|step| format!("{step}\n")).collect()
    }
}

/// Schedules a kernel. One that already has a loop over groups or lanes is left as it is.
pub fn schedule(kernel: &Kernel, machine: impl Into<Machine>, choices: &Choices) -> Result<Schedule> {
    if kernel
        .inames()
        .iter()
        .any(|iname| matches!(kernel.tag(iname), crate::ir::Tag::Group(_) | crate::ir::Tag::WorkItem(_)))
    {
        return Schedule::without_steps(kernel);
    }
    let (machine, restricted) = (machine.into(), with_sequential_products(kernel));
    let attempt = |validate_each_step| {
        let mut session = Session::new(&restricted, &machine, choices, validate_each_step)?;
        session.schedule_all()?;
        session.finish()
    };
    // Lowering each nest as it is scheduled costs time, so that is done only when the whole has failed.
    let mut schedule = match attempt(false) {
        Err(error) if RejectionReason::classify(&error).is_some() => attempt(true)?,
        result => result?,
    };
    schedule.kernel.product_order = kernel.product_order;
    Ok(schedule)
}

/// The kernel in which floating-point products are no reductions, unless the user's steps have reordered one already.
fn with_sequential_products(kernel: &Kernel) -> Kernel {
    let is_product = |cursor: &StatementCursor| {
        Reduction::from_statement(kernel, cursor.statement)
            .is_some_and(|(kind, term)| kind.is_floating_product(term.ty()))
    };
    let restricted = Kernel { product_order: ProductOrder::Sequential, ..kernel.clone() };
    let is_restricted = kernel.product_order == ProductOrder::ReorderOnRequest
        && (kernel.history.is_empty() || !kernel.statements().iter().any(is_product) || lower(&restricted).is_ok());
    if is_restricted { restricted } else { kernel.clone() }
}
