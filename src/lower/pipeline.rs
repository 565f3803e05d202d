//! The list of lowering passes, and the driver that runs, verifies and reports them.

use std::fmt;
use std::time::{Duration, Instant};

use super::allocated::AllocatedKernel;
use super::bounds_checks::BoundsChecks;
use super::device::Stops;
use super::launches::{Launch, Stage};
use super::plan::Plan;
use super::storage::StorageAllocator;
use super::{
    barriers, canonicalize, device, hardware, host, launches, load_hoisting, padding, parameters, simd, simplify,
    tables, verifier, warps,
};
use crate::analysis::{ExecutionOrder, check_order};
use crate::diag::Result;
use crate::ir::{Kernel, Verification, verify_nodes};

/// Each pass in execution order: its name, the representation that it produces, and its implementation.
const PASSES: [(&str, Level, Pass); 19] = [
    ("derive-bounds-checks", Level::Checks, Pass::Module(derive_bounds_checks)),
    ("record-reference-schedule", Level::Kernel, Pass::Kernel(Kernel::record_reference_schedule)),
    ("canonicalize", Level::Kernel, Pass::Kernel(canonicalize::canonicalize_kernel)),
    ("bind-hardware-loops", Level::Kernel, Pass::Kernel(hardware::bind_loops)),
    ("parallelize-reductions", Level::Kernel, Pass::Kernel(parallelize_reductions)),
    ("prove-legality", Level::Kernel, Pass::Kernel(prove_legality)),
    ("assign-storage", Level::Allocated, Pass::Module(assign_storage)),
    ("split-launches", Level::Launches, Pass::Module(split_launches)),
    ("pad-register-tiles", Level::Launches, Pass::Launch(padding::pad_register_tiles)),
    ("insert-barriers", Level::Launches, Pass::Launch(barriers::insert_barriers)),
    ("emit-device-code", Level::DeviceOps, Pass::Module(emit_device_code)),
    ("simplify-guards", Level::DeviceOps, Pass::Launch(simplify::simplify_guards)),
    ("version-full-tiles", Level::DeviceOps, Pass::Launch(simplify::version_full_tiles)),
    ("collect-parameters", Level::Functions, Pass::Launch(parameters::collect_parameters)),
    ("mark-vector-loops", Level::Functions, Pass::Launch(simd::mark_vector_loops)),
    ("inline-tables", Level::Functions, Pass::Launch(tables::inline_tables)),
    ("hoist-loads", Level::Functions, Pass::Launch(load_hoisting::hoist_loads)),
    ("mark-single-warp-loops", Level::Functions, Pass::Launch(warps::mark_single_warp_loops)),
    ("emit-host-code", Level::Plan, Pass::Module(emit_host_code)),
];

enum Pass {
    /// Rewrites the loop tree.
    Kernel(fn(&Kernel) -> Result<Kernel>),
    /// Rewrites each launch independently.
    Launch(fn(&AllocatedKernel, &mut Launch) -> Result<()>),
    /// Derives one representation from another.
    Module(fn(&mut Module) -> Result<()>),
}

/// The part of a `Module` that is current, and is therefore verified and dumped.
#[derive(Clone, Copy, Default)]
enum Level {
    #[default]
    Checks,
    Kernel,
    Allocated,
    /// The loop tree of each launch.
    Launches,
    /// The body of each function, whose parameters are not yet known.
    DeviceOps,
    Functions,
    Plan,
}

/// The state of lowering. A field is empty until the pass that produces it has run.
#[derive(Default)]
pub(crate) struct Module {
    level: Level,
    kernel: Kernel,
    checks: BoundsChecks,
    allocator: StorageAllocator,
    allocated: AllocatedKernel,
    stages: Vec<Stage>,
    /// In the order in which `stages` contains them.
    launches: Vec<Launch>,
    stops: Stops,
    plan: Plan,
}

/// Receives the name of a finished pass, its run time and its output.
pub(crate) type PassObserver<'a> = &'a mut dyn FnMut(&'static str, Duration, &Module);

pub(crate) fn list_pass_names() -> impl Iterator<Item = &'static str> {
    PASSES.iter().map(|(name, ..)| *name)
}

/// Proves that `kernel` computes what its source does, and returns its execution plan.
pub fn lower(kernel: &Kernel) -> Result<Plan> {
    lower_with_observer(kernel, &mut |_, _, _| {})
}

/// Like `lower`, and calls `observer` after each pass.
///
/// A debug build panics on malformed IR, since callers take an `Err` to mean that a schedule is not legal.
pub(crate) fn lower_with_observer(kernel: &Kernel, observer: PassObserver) -> Result<Plan> {
    let mut module = Module { kernel: kernel.clone(), ..Module::default() };
    for (name, level, pass) in PASSES {
        let start_time = Instant::now();
        match pass {
            Pass::Kernel(run) => module.kernel = run(&module.kernel)?,
            Pass::Launch(run) => module.launches.iter_mut().try_for_each(|launch| run(&module.allocated, launch))?,
            Pass::Module(run) => run(&mut module)?,
        }
        module.level = level;
        observer(name, start_time.elapsed(), &module);
        if cfg!(debug_assertions)
            && let Err(violation) = module.verify()
        {
            panic!("kernel `{}` is malformed after pass {name}: {violation}\n{module}", kernel.name);
        }
    }
    Ok(module.plan)
}

fn derive_bounds_checks(module: &mut Module) -> Result<()> {
    module.checks = BoundsChecks::of(&module.kernel.untransformed().with_stable_control())?;
    Ok(())
}

/// A kernel without steps and tags runs in source order.
fn is_transformed(kernel: &Kernel) -> bool {
    !kernel.history.is_empty() || !kernel.tags.is_empty()
}

fn parallelize_reductions(kernel: &Kernel) -> Result<Kernel> {
    if is_transformed(kernel) { kernel.with_parallel_reductions() } else { Ok(kernel.clone()) }
}

fn prove_legality(kernel: &Kernel) -> Result<Kernel> {
    if is_transformed(kernel) {
        check_order(kernel, ExecutionOrder::Parallel, &|_| true)?;
    }
    Ok(kernel.clone())
}

fn assign_storage(module: &mut Module) -> Result<()> {
    module.allocator = StorageAllocator::of(&module.kernel)?;
    module.allocated = module.allocator.apply(&module.kernel)?;
    Ok(())
}

/// Iterates to a fixed point: a variable that is live across launches moves to global memory, which may change the
/// launch boundaries.
fn split_launches(module: &mut Module) -> Result<()> {
    loop {
        module.stages = launches::split_kernel(&module.allocated)?;
        if !module.allocator.move_to_global(&launches::find_escaping_variables(&module.allocated, &module.stages))? {
            return launches::collect_launches(&module.allocated, &module.stages, &[], &mut module.launches);
        }
        module.allocated = module.allocator.apply(&module.kernel)?;
    }
}

fn emit_device_code(module: &mut Module) -> Result<()> {
    let Module { allocated, launches, stops, .. } = module;
    launches.iter_mut().try_for_each(|launch| device::emit_function_body(allocated, launch, stops))
}

fn emit_host_code(module: &mut Module) -> Result<()> {
    let functions = module.launches.drain(..).map(|launch| launch.function).collect();
    let (checks, stops) = (std::mem::take(&mut module.checks), std::mem::take(&mut module.stops));
    module.plan = host::emit_plan(&module.allocated, &module.stages, functions, checks, stops);
    Ok(())
}

impl Module {
    fn verify(&self) -> Verification {
        let (allocated, mut launches) = (&self.allocated.kernel, self.launches.iter());
        match self.level {
            Level::Checks | Level::Kernel => verify_nodes(&self.kernel, vec![], &self.kernel.body),
            Level::Allocated => verify_nodes(allocated, vec![], &allocated.body),
            Level::Launches => {
                launches.try_for_each(|launch| verify_nodes(allocated, launch.list_host_inames(), &launch.body))
            }
            Level::DeviceOps => launches
                .try_for_each(|launch| verifier::verify_device_ops(&launch.function.body, launch.list_host_inames())),
            Level::Functions => launches.try_for_each(|launch| verifier::verify_function(&launch.function)),
            Level::Plan => verifier::verify_host_program(&self.plan),
        }
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.level {
            Level::Checks => write!(f, "{}", self.checks),
            Level::Kernel => write!(f, "{}", self.kernel),
            Level::Allocated => write!(f, "{}", self.allocated.kernel),
            Level::Launches => self.launches.iter().try_for_each(|launch| launch.write_tree(&self.allocated, f)),
            Level::DeviceOps | Level::Functions => {
                self.launches.iter().try_for_each(|launch| write!(f, "{}", launch.function))
            }
            Level::Plan => write!(f, "{}", self.plan),
        }
    }
}
