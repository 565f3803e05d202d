//! One variant of a plan, with its constant tables and its loaded code.

use std::sync::{Arc, Mutex, OnceLock};

use fixedbitset::FixedBitSet;

use super::limits::check_limits;
use crate::code::{DeviceCode, IndexWidth};
use crate::device::{Buffer, Device};
use crate::drivers::Module;
use crate::plan::{Expr, ExprId, HostPlan, Step, Variables};
use crate::scalar::encode;
use crate::{Result, lock};

/// Code of this many bytes is compiled in parts: only the functions that a call can launch.
const PARTIAL_COMPILATION_BYTES: usize = 32 << 10;
/// After this many parts, all functions are compiled.
const MAX_PARTIAL_MODULES: usize = 4;

/// Supplies a plan and its code: generated on demand by the compiler, or stored in a library.
///
/// The guarded variant tests the subscripts that `HostPlan::is_in_bounds` concerns, and has the same arguments.
pub trait ProgramSource: Send + Sync {
    fn get_plan(&self, is_guarded: bool) -> Result<HostPlan>;
    /// `Narrow` is requested only for a plan with `fits_narrow_index`.
    fn get_code(&self, is_guarded: bool, width: IndexWidth) -> Result<DeviceCode>;
}

pub struct Variant {
    pub device: &'static Device,
    pub plan: HostPlan,
    pub is_guarded: bool,
    /// For each of the plan's buffers, its contents if it is a table.
    pub tables: Vec<Option<Buffer>>,
    source: Arc<dyn ProgramSource>,
    /// By `IndexWidth`.
    code: [OnceLock<Result<DeviceCode>>; 2],
    modules: Mutex<Vec<LoadedModule>>,
}

struct LoadedModule {
    module: Arc<dyn Module>,
    width: IndexWidth,
    functions: FixedBitSet,
}

impl Variant {
    pub fn new(device: &'static Device, source: Arc<dyn ProgramSource>, is_guarded: bool) -> Result<Self> {
        let plan = source.get_plan(is_guarded)?;
        let width = if plan.fits_narrow_index.is_some() { IndexWidth::Narrow } else { IndexWidth::Wide };
        let mut variant = Self {
            device,
            plan,
            is_guarded,
            tables: vec![],
            source,
            code: Default::default(),
            modules: Mutex::default(),
        };
        variant.get_code(width)?;
        for buffer in &variant.plan.buffers {
            let table = buffer.contents.as_ref().map(|values| {
                let mut bytes = vec![0; values.len() * buffer.ty.bytes()];
                bytes
                    .chunks_exact_mut(buffer.ty.bytes())
                    .zip(values)
                    .for_each(|(element, value)| encode(buffer.ty, *value, element));
                device.allocate(bytes.len()).and_then(|table| table.write(0, &bytes).map(|()| table))
            });
            variant.tables.push(table.transpose()?);
        }
        Ok(variant)
    }

    /// The code, once it has passed the device's limits.
    pub fn get_code(&self, width: IndexWidth) -> Result<&DeviceCode> {
        let load = || {
            let code = self.source.get_code(self.is_guarded, width)?;
            check_limits(&self.plan.name, &code, self.device.info()).map(|()| code)
        };
        self.code[width as usize].get_or_init(load).as_ref().map_err(Clone::clone)
    }

    /// A module with every function that a call with these inputs can launch.
    pub fn get_module(&self, inputs: &Variables, width: IndexWidth) -> Result<Arc<dyn Module>> {
        let (code, mut modules) = (self.get_code(width)?, lock(&self.modules));
        let mut functions = FixedBitSet::with_capacity(code.functions.len());
        self.mark_reachable(&self.plan.steps, inputs, &mut functions);
        if let Some(loaded) =
            modules.iter().find(|loaded| loaded.width == width && functions.is_subset(&loaded.functions))
        {
            return Ok(loaded.module.clone());
        }
        let source_bytes: usize = code.functions.iter().map(|function| function.source.len()).sum();
        if source_bytes < PARTIAL_COMPILATION_BYTES || modules.len() >= MAX_PARTIAL_MODULES {
            functions.insert_range(..);
        }
        let module = self.device.load_module(code, &functions.ones().collect::<Vec<_>>())?;
        modules.push(LoadedModule { module: module.clone(), width, functions });
        Ok(module)
    }

    fn mark_reachable(&self, steps: &[Step], inputs: &Variables, functions: &mut FixedBitSet) {
        let is_false =
            |condition| self.plan.expressions.evaluate(condition, inputs).is_some_and(|value| !value.as_bool());
        for step in steps {
            match step {
                Step::If { condition, .. } if is_false(*condition) => {}
                Step::Loop { body, .. } | Step::If { body, .. } => self.mark_reachable(body, inputs, functions),
                Step::Launch { function, .. } => functions.insert(*function),
                _ => {}
            }
        }
    }

    /// The argument that a launch parameter passes on unchanged.
    pub fn as_passed_input(&self, scalar: ExprId) -> Option<usize> {
        match self.plan.expressions.get(scalar).0 {
            Expr::Variable(index) if index < self.plan.arguments.len() => Some(index),
            _ => None,
        }
    }

    /// The arguments whose variables the host reads, other than to pass them on.
    pub fn list_control_inputs(&self) -> Vec<usize> {
        let plan = &self.plan;
        let scalars = plan.functions.iter().flat_map(|signature| signature.scalars.iter().copied());
        let mut roots: Vec<ExprId> = scalars.filter(|scalar| self.as_passed_input(*scalar).is_none()).collect();
        roots.extend(
            plan.checks.iter().map(|check| check.condition).chain(plan.buffers.iter().map(|buffer| buffer.length)),
        );
        roots.extend(plan.fits_narrow_index.into_iter().chain([plan.is_in_bounds]));
        Step::walk(&plan.steps, &mut |step| roots.extend(step.list_expressions()));
        let mut inputs = plan.expressions.list_variables(roots);
        inputs.retain(|index| *index < plan.arguments.len());
        inputs
    }
}
