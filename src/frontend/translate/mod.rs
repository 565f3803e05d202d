//! Translates one procedure, with its callees inlined, to scalar steps.

mod activation;
mod actual;
mod allocate;
mod assign;
mod association;
mod boz;
mod call;
mod constant;
mod constructor;
mod control;
mod declare;
mod descriptor;
mod designator;
mod dialect;
mod expression;
mod generic;
mod initial;
mod interface;
mod intrinsic;
mod loops;
mod masked;
mod openmp;
mod operand;
mod parentheses;
mod pointer;
mod presence;
mod region;
mod saved;
mod scope;
mod shape;
mod storage;
mod text;
mod wrapping;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::activation::Activation;
use self::interface::Globals;
use self::openmp::OpenMpState;
use self::operand::{Operand, Storage};
use self::pointer::Pointers;
use self::region::RegionState;
use self::scope::{Frame, FrameId};
use super::Program;
use super::ast::UnitId;
use super::errors::combine_errors;
use super::flow::{self, Loop, Step, StepSource, VariableKind, Variables, walk_steps};
use super::limits::OPERATIONS;
use super::regions::RegionScope;
use crate::diag::{Error, Result, Span};
use crate::ir::{Dim, Expr, ExprKind, Kernel, Name, Ref, Type};

pub fn translate_procedure(program: &Program, root: UnitId) -> Result<Kernel> {
    translate(program, root, None)
}

/// The statements of `scope` as a kernel, which is named after the procedure `root` and their first line.
pub fn translate_region(program: &Program, root: UnitId, scope: &RegionScope) -> Result<Kernel> {
    let kernel = translate(program, root, Some(scope))?;
    let span = scope.first_line.clone();
    Ok(Kernel { name: format!("{}_{}", kernel.name, span.line().unwrap_or_default()).into(), span, ..kernel })
}

fn translate<'p>(program: &'p Program, root: UnitId, region: Option<&'p RegionScope<'p>>) -> Result<Kernel> {
    let mut translator = Translator { region: region.map(RegionState::new), ..Translator::new(program) };
    let result = match region {
        Some(scope) => translator.translate_region_body(root, scope),
        None => translator.translate_root(root),
    };
    let mut errors = std::mem::take(&mut translator.errors);
    errors.extend(result.err());
    errors.extend(translator.pointers.list_unassociated_errors());
    if !errors.is_empty() {
        walk_steps(&translator.steps, &mut |step| {
            if let Step::Reject(error) = step {
                errors.push(error.clone());
            }
        });
    }
    combine_errors(errors)?;
    translator.pointers.resolve(&mut translator.steps);
    translator.fold_descriptor_lower_bounds();
    translator.record_global_initial_values();
    let emitted = flow::build_kernel(translator.steps, translator.variables, program.has_script)?;
    // Under `-fno-automatic`, the threads of a team would share the allocatable variables of a library's inserted call.
    let dialect = &program.options.dialect;
    let has_static_locals = dialect.openmp && dialect.saves_locals && program.units[root].scope.saves_all;
    let mut interface = translator.globals.build_interface(program, root, &emitted);
    interface.requires_serial_caller = translator.openmp.requires_serial_caller || has_static_locals;
    if let Some(region) = translator.region {
        region.complete_interface(&mut interface, program, root, &emitted);
    }
    translator.globals.describe_strings(&mut interface, &emitted.names);
    let (mut kernel, unit) = (emitted.kernel, &program.units[root]);
    kernel.no_fp_contract = dialect.forbids_contraction;
    parentheses::prune_parentheses(&mut kernel);
    (kernel.name, kernel.span) = (unit.name.clone(), unit.span.clone());
    kernel.interface = Some(Arc::new(interface));
    Ok(kernel)
}

struct Translator<'p> {
    program: &'p Program,
    frames: Vec<Frame<'p>>,
    /// The scope in which names are looked up.
    frame: FrameId,
    /// The frames of modules, and of host procedures that the kernel does not execute.
    static_frames: FxHashMap<UnitId, FrameId>,
    /// The procedures being inlined, outermost first.
    calls: Vec<(UnitId, FrameId)>,
    activation: Activation,
    variables: Variables,
    globals: Globals,
    /// Saved variables and constant arrays, by the address of their scope. All calls share them.
    shared: FxHashMap<(usize, Name), Operand>,
    /// The flags of the local allocatable arrays that an `allocate` statement names.
    explicitly_allocated: FxHashSet<Name>,
    /// The variables that hold the lower bounds of components with a descriptor.
    descriptor_lower_bounds: FxHashSet<Name>,
    /// The temporaries that hold the bounds of sections, each with the expression that it was assigned.
    section_bounds: FxHashMap<Name, Expr>,
    pointers: Pointers,
    openmp: OpenMpState,
    /// Set when only a region of the root procedure is translated.
    region: Option<RegionState<'p>>,
    steps: Vec<Step>,
    source: StepSource,
    errors: Vec<Error>,
    operations: usize,
    construct_depth: usize,
    definition_depth: usize,
}

impl<'p> Translator<'p> {
    fn new(program: &'p Program) -> Self {
        Self {
            program,
            frames: vec![],
            frame: 0,
            static_frames: FxHashMap::default(),
            calls: vec![],
            activation: Activation::default(),
            variables: Variables::default(),
            globals: Globals::default(),
            shared: FxHashMap::default(),
            explicitly_allocated: FxHashSet::default(),
            descriptor_lower_bounds: FxHashSet::default(),
            section_bounds: FxHashMap::default(),
            pointers: Pointers::default(),
            openmp: OpenMpState::default(),
            region: None,
            steps: vec![],
            source: StepSource::default(),
            errors: vec![],
            operations: 0,
            construct_depth: 0,
            definition_depth: 0,
        }
    }

    fn span(&self) -> Span {
        self.source.span.clone()
    }

    fn count_operations(&mut self, operations: usize) -> Result<()> {
        self.operations += operations;
        OPERATIONS.check(self.operations, &self.source.span)
    }

    /// Runs `action` and returns the steps that it emits, instead of appending them to `steps`.
    fn capture_steps<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Vec<Step>, T)> {
        let outer = std::mem::take(&mut self.steps);
        let result = action(self);
        let steps = std::mem::replace(&mut self.steps, outer);
        Ok((steps, result?))
    }

    fn with_frame<T>(&mut self, frame: FrameId, action: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.frame, frame);
        let result = action(self);
        self.frame = outer;
        result
    }

    /// Emits an auxiliary assignment to `target`, which is a variable reference or a cast of one.
    fn emit_assignment(&mut self, target: &Expr, value: Expr) {
        if let ExprKind::Cast(reference) = target.kind() {
            return self.emit_assignment(reference, value);
        }
        let assignment =
            |array_ref: &Ref| Step::Assign(array_ref.clone(), value.cast(target.ty()), self.source.without_number());
        self.steps.extend(target.as_load().map(assignment));
    }

    fn create_scalar(&mut self, stem: &str, kind: VariableKind, value: Expr) -> Expr {
        let scalar = Expr::scalar(self.variables.add(stem, kind, value.ty(), 0, &self.source.span), value.ty());
        self.emit_assignment(&scalar, value);
        scalar
    }

    /// An expression that retains the current value of `value`. Emits a copy into a temporary if it could change.
    fn create_snapshot(&mut self, stem: &str, value: Expr) -> Expr {
        let may_change =
            |array_ref: &Ref| self.variables.declarations[&array_ref.variable].kind != VariableKind::Snapshot;
        if value.loads().into_iter().any(may_change) {
            self.create_scalar(stem, VariableKind::Snapshot, value)
        } else {
            value
        }
    }

    fn create_array(&mut self, stem: &str, ty: Type, extents: &[Expr]) -> Operand {
        let name = self.variables.add(stem, VariableKind::Local, ty, extents.len(), &self.source.span);
        if !extents.is_empty() {
            self.steps.push(Step::Allocate(name.clone(), extents.iter().map(Dim::from_extent).collect()));
        }
        let element = Ref::element(name, operand::axis_placeholders(extents.len())).load(ty);
        Operand { storage: Storage::Variable, ..Operand::array(element, extents) }
    }

    fn emit_if(&mut self, condition: Expr, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (then_body, ()) = self.capture_steps(body)?;
        self.steps.push(Step::If { condition, then_body, else_body: vec![], source: self.source.without_number() });
        Ok(())
    }

    /// Emits a loop nest over all elements of `extents`, with the first axis innermost.
    fn for_each_element(
        &mut self,
        stem: &str,
        extents: &[Expr],
        body: impl FnOnce(&mut Self, &[Expr]) -> Result<()>,
    ) -> Result<()> {
        let inames: Vec<Name> =
            (0..extents.len()).map(|axis| self.variables.create_unique_name(&format!("{stem}_i{axis}"))).collect();
        let position: Vec<Expr> = inames.iter().cloned().map(Expr::iname).collect();
        let (mut steps, ()) = self.capture_steps(|this| body(this, &position))?;
        for (iname, extent) in inames.into_iter().zip(extents) {
            steps = vec![Step::Loop(Loop::new(iname, Some(extent.clone()), steps, &self.source))];
        }
        self.steps.extend(steps);
        Ok(())
    }

    /// Emits the prelude of `operand` for `position`, and returns the element there.
    fn emit_element(&mut self, operand: &Operand, position: &[Expr]) -> Result<Expr> {
        let mut element = operand.reindex(position, vec![]);
        self.steps.append(&mut element.prelude);
        element.get_numeric_element(&self.source.span)
    }
}
