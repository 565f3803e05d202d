//! A plan compiled for one device.

use std::sync::Arc;

use fortile_runtime::code::{DeviceCode, IndexWidth};
use fortile_runtime::execution::{Executable, ProgramSource};
use fortile_runtime::plan::HostPlan;

use super::Target;
use super::device::Device;
use crate::codegen::{generate_device_code, generate_host_plan};
use crate::diag::{Error, Result, Span};
use crate::lower::{HostOp, Plan};

/// A plan compiled for one device. Clones share the compiled code.
#[derive(Clone)]
pub struct Program {
    device: Device,
    source: Arc<PlanSource>,
    pub(super) executable: Arc<Executable>,
}

/// Generates each variant of a plan when the runtime first needs it.
struct PlanSource {
    plan: Plan,
    target: Target,
}

impl PlanSource {
    fn with_variant<T>(&self, is_guarded: bool, generate: impl FnOnce(&Plan) -> T) -> T {
        if is_guarded { generate(&self.plan.with_bounds_checks()) } else { generate(&self.plan) }
    }
}

impl ProgramSource for PlanSource {
    fn get_plan(&self, is_guarded: bool) -> fortile_runtime::Result<HostPlan> {
        Ok(self.with_variant(is_guarded, |plan| generate_host_plan(plan, self.target)))
    }

    fn get_code(&self, is_guarded: bool, width: IndexWidth) -> fortile_runtime::Result<DeviceCode> {
        let code = self.with_variant(is_guarded, |plan| generate_device_code(plan, self.target, width, ""));
        code.map_err(|error| fortile_runtime::Error::new(fortile_runtime::ErrorKind::Limit, error.message()))
    }
}

impl Device {
    /// Generates code for `plan` and checks it against the device limits. The driver compiles it on first use.
    pub fn compile(&self, plan: &Plan) -> Result<Program> {
        let source = Arc::new(PlanSource { plan: plan.clone(), target: self.target() });
        Ok(Program { device: self.clone(), executable: Arc::new(Executable::new(self.0, source.clone())?), source })
    }
}

impl Program {
    /// Returns the plan that was compiled.
    pub fn plan(&self) -> &Plan {
        &self.source.plan
    }

    /// Returns the device for which the plan was compiled.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Converts `error`, attaching the source span that matches its location.
    pub(super) fn locate_error(&self, mut error: fortile_runtime::Error) -> Error {
        let Some(location) = error.location.take() else { return error.into() };
        let plan = self.plan();
        let mut spans: Vec<&Span> = plan.checks.iter().map(|check| &check.span).collect();
        collect_stop_spans(&plan.host, &mut spans);
        spans.extend(plan.arguments.iter().map(|argument| &argument.variable.span));
        spans.into_iter().find(|span| span.to_string() == location).into_iter().fold(error.into(), Error::at)
    }
}

fn collect_stop_spans<'a>(ops: &'a [HostOp], spans: &mut Vec<&'a Span>) {
    for op in ops {
        match op {
            HostOp::Stop { span, .. } => spans.push(span),
            HostOp::Loop { body, .. } | HostOp::If { body, .. } => collect_stop_spans(body, spans),
            _ => {}
        }
    }
}
