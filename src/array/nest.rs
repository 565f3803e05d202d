//! Fuses expressions into one loop nest, orders its loops by stride, and collapses contiguous loops.

use std::sync::Arc;

use smallvec::SmallVec;

use super::assignment::Assignment;
use super::error::create_input_error;
use super::form::{self, Action, ExtentClass, Form, Instruction, Level, Store, Stride};
use super::graph::{Indirect, Kind, Node, Scan};
use super::operation::Operation;
use super::storage::Memory;
use super::view::{Axes, View};
use crate::diag::Result;
use crate::ir::{Type, Value};
use crate::runtime::{Device, DeviceKind};

/// Iteration count from which a kernel is specialized to the extent classes of its nest.
const LARGE_NEST_ITERATIONS: usize = 1 << 20;
/// Outer iteration count below which a GPU is underutilized.
const MIN_PARALLEL_RESULTS: usize = 2048;
/// Row length from which one row occupies a large work-group.
pub(super) const LONG_ROW_LENGTH: usize = 4096;

/// For each axis of a node, the index of the loop that iterates over it, or `None` for an axis of extent 1.
type Loops = Axes<Option<usize>>;

/// Evaluates the reductions and scans that cannot be fused into the nest under construction.
pub(super) trait Materializer {
    fn is_materialized(&self, node: &Arc<Node>) -> bool;

    /// Evaluates `node` on `device`, at most once, and returns a load of the result.
    fn materialize(&mut self, node: &Arc<Node>, device: &Device) -> Result<Arc<Node>>;
}

pub(super) struct Operand {
    pub memory: Option<Memory>,
    pub offset: isize,
    /// The stride along each loop. Missing trailing strides are zero.
    pub strides: Axes<isize>,
    /// The extent and stride of the indirectly indexed axis.
    pub indirect: Option<(usize, isize)>,
}

impl Operand {
    pub fn stride(&self, loop_index: usize) -> isize {
        self.strides.get(loop_index).copied().unwrap_or(0)
    }

    pub fn shares_memory(&self, other: &Operand) -> bool {
        self.memory.as_ref().zip(other.memory.as_ref()).is_some_and(|(own, other)| own.shares_memory(other))
    }
}

/// An inner loop nest over the axes of `shape` that have no outer loop.
struct InnerNest {
    shape: Axes<usize>,
    outer: Loops,
    /// A reduction that depends on the result of another has a greater depth.
    reduction_depth: usize,
    loops: Loops,
}

pub(super) struct Nest {
    pub device: Device,
    pub form: Form,
    pub extents: Axes<usize>,
    pub operands: Vec<Operand>,
    pub scalars: Vec<(*const Node, Value)>,
    /// The shape of the first assignment, which `outer` iterates over.
    shape: Axes<usize>,
    outer: Loops,
    inner: Vec<InnerNest>,
    operation_count: usize,
    is_scan: bool,
    /// The instructions of the accumulator and the term, while a scan operator is translated.
    scan_parameters: Option<[usize; 2]>,
}

impl Nest {
    /// Creates the nest that computes `assignment`.
    pub fn new(assignment: &Assignment, materializer: &mut dyn Materializer) -> Result<Self> {
        let mut nest = Self {
            device: assignment.storage.memory.device().clone(),
            form: Form::default(),
            extents: Axes::new(),
            operands: vec![],
            scalars: vec![],
            shape: assignment.view.shape.clone(),
            outer: Loops::new(),
            inner: vec![],
            operation_count: 0,
            is_scan: false,
            scan_parameters: None,
        };
        let scan = match &assignment.value.kind {
            Kind::Scan(scan) if assignment.value.shape == nest.shape && assignment.indirect.is_none() => Some(scan),
            _ => None,
        };
        nest.is_scan = scan.is_some();
        let row_axes = find_row_axes(&assignment.value, &nest.shape)
            .filter(|_| assignment.indirect.is_none() && assignment.value.shape == nest.shape);
        let is_outer = |axis| match (scan, &row_axes) {
            (Some(scan), _) => scan.axis != axis,
            (_, row_axes) => row_axes.as_ref().is_none_or(|row_axes| !row_axes.contains(&axis)),
        };
        nest.outer =
            (0..).zip(&assignment.view.shape).map(|(axis, extent)| nest.add_loop(*extent, 0, is_outer(axis))).collect();
        let (loops, level) = match scan.is_some() || row_axes.is_some() {
            true => nest.intern_inner_level(&assignment.view.shape, nest.outer.clone(), usize::MAX),
            false => (nest.outer.clone(), 0),
        };
        let value = match scan {
            Some(scan) => nest.translate_scan(scan, &loops, level, materializer)?,
            None => nest.translate_node(&assignment.value, &loops, level, materializer)?,
        };
        nest.add_store(assignment, value, &loops, materializer).map(|()| nest)
    }

    /// Adds `assignment` if existing loops of the nest can compute it. Returns whether it was added.
    pub fn try_fuse(&mut self, assignment: &Assignment, materializer: &mut dyn Materializer) -> Result<bool> {
        let shape = &assignment.view.shape;
        if self.operation_count + assignment.value.operation_count > 2 * super::graph::MAX_OPERATIONS
            || self.inner.iter().any(|inner| inner.reduction_depth == usize::MAX)
            || matches!(assignment.value.kind, Kind::Scan(_))
            || self.device != *assignment.storage.memory.device()
        {
            return Ok(false);
        }
        let covers =
            |inner: &InnerNest| inner.shape == *shape && self.shape.is_empty() && assignment.value.reduction_depth == 0;
        let (loops, level) = match self.inner.iter().position(covers) {
            _ if *shape == self.shape => (self.outer.clone(), 0),
            Some(position) => (self.inner[position].loops.clone(), position + 1),
            None => return Ok(false),
        };
        let value = self.translate_node(&assignment.value, &loops, level, materializer)?;
        self.add_store(assignment, value, &loops, materializer).map(|()| true)
    }

    fn add_loop(&mut self, extent: usize, level: Level, is_needed: bool) -> Option<usize> {
        (is_needed && extent != 1).then(|| {
            self.extents.push(extent);
            self.form.loops.push(level);
            self.extents.len() - 1
        })
    }

    /// Returns the inner level over the axes of `shape` that `outer` lacks. Reductions of equal shape and depth share
    /// it.
    fn intern_inner_level(&mut self, shape: &[usize], outer: Loops, reduction_depth: usize) -> (Loops, Level) {
        let existing = self.inner.iter().position(|inner| {
            *inner.shape == *shape && inner.outer == outer && inner.reduction_depth == reduction_depth
        });
        let position = existing.unwrap_or_else(|| {
            let level = self.inner.len() + 1;
            let loops = shape
                .iter()
                .zip(&outer)
                .map(|(extent, outer_loop)| outer_loop.or_else(|| self.add_loop(*extent, level, true)))
                .collect();
            self.inner.push(InnerNest { shape: shape.into(), outer, reduction_depth, loops });
            level - 1
        });
        (self.inner[position].loops.clone(), position + 1)
    }

    fn add_store(
        &mut self,
        assignment: &Assignment,
        value: usize,
        loops: &Loops,
        materializer: &mut dyn Materializer,
    ) -> Result<()> {
        self.operation_count += assignment.value.operation_count;
        let level = self.get_innermost_level(loops).max(self.form.values[value].level);
        let mut optional = |node: Option<&Arc<Node>>| {
            node.map(|node| self.translate_node(node, loops, level, materializer)).transpose()
        };
        let subscript = optional(assignment.indirect.as_ref().map(|indirect| &indirect.subscripts))?;
        let guard = optional(assignment.guard.as_ref())?;
        let operand = self.intern_operand(
            Some(assignment.storage.memory.clone()),
            &assignment.view,
            assignment.indirect.as_ref(),
            loops,
        );
        self.form.stores.push(Store { operand, value, level, subscript, guard, update: assignment.update });
        Ok(())
    }

    fn translate_scan(
        &mut self,
        scan: &Scan,
        loops: &Loops,
        level: Level,
        materializer: &mut dyn Materializer,
    ) -> Result<usize> {
        let (ty, term) = (scan.terms.ty, self.translate_node(&scan.terms, loops, level, materializer)?);
        let initial = self.translate_node(&scan.initial, loops, level, materializer)?;
        let scan_parameters = [
            self.intern_instruction(Action::Carry, ty, SmallVec::new(), level),
            self.intern_instruction(Action::Term, ty, [term].into(), level),
        ];
        self.scan_parameters = Some(scan_parameters);
        let combined = self.translate_node(&scan.operator, loops, level, materializer)?;
        let action = Action::Scan { exclusive: scan.exclusive };
        Ok(self.intern_instruction(action, ty, [initial, scan_parameters[1], combined].into(), level))
    }

    fn get_innermost_level(&self, loops: &[Option<usize>]) -> Level {
        loops.iter().flatten().map(|loop_index| self.form.loops[*loop_index]).max().unwrap_or(0)
    }

    fn intern_operand(
        &mut self,
        memory: Option<Memory>,
        view: &View,
        indirect: Option<&Indirect>,
        loops: &[Option<usize>],
    ) -> usize {
        let mut strides: Axes<isize> = SmallVec::from_elem(0, self.extents.len());
        for (loop_index, stride) in loops.iter().zip(&view.strides) {
            loop_index.iter().for_each(|loop_index| strides[*loop_index] = *stride);
        }
        let indirect = indirect.map(|indirect| (indirect.extent, indirect.stride));
        let new = Operand { memory, offset: view.offset, strides, indirect };
        let is_same = |existing: &Operand| {
            existing.shares_memory(&new)
                && (existing.offset, existing.indirect, None) == (new.offset, None, new.indirect)
                && (0..self.extents.len()).all(|loop_index| existing.stride(loop_index) == new.stride(loop_index))
        };
        self.operands.iter().position(is_same).unwrap_or_else(|| {
            self.operands.push(new);
            self.operands.len() - 1
        })
    }

    fn intern_instruction(&mut self, action: Action, ty: Type, inputs: SmallVec<usize, 3>, level: Level) -> usize {
        let values = &mut self.form.values;
        let new = Instruction { action, ty, inputs, level };
        values.iter().position(|existing| *existing == new).unwrap_or_else(|| {
            values.push(new);
            values.len() - 1
        })
    }

    /// Returns the instruction that computes `node`, broadcast to the axes of `enclosing_loops`, in the loops of
    /// `level`.
    fn translate_node(
        &mut self,
        node: &Arc<Node>,
        enclosing_loops: &[Option<usize>],
        level: Level,
        materializer: &mut dyn Materializer,
    ) -> Result<usize> {
        let node_axes = enclosing_loops[enclosing_loops.len() - node.shape.len()..].iter().zip(&node.shape);
        let loops: Loops = node_axes.map(|(loop_index, extent)| loop_index.filter(|_| *extent != 1)).collect();
        let mut inputs: SmallVec<usize, 3> = SmallVec::new();
        let (action, own_level) = match &node.kind {
            Kind::Load(snapshot, view, indirect) => {
                if let Some(indirect) = indirect {
                    inputs.push(self.translate_node(&indirect.subscripts, &loops, level, materializer)?);
                }
                let operand = self.intern_operand(Some(snapshot.memory()), view, indirect.as_ref(), &loops);
                (Action::Load(operand), self.get_innermost_level(&loops))
            }
            Kind::Position(view) => {
                (Action::Load(self.intern_operand(None, view, None, &loops)), self.get_innermost_level(&loops))
            }
            Kind::Scalar(value) => {
                let existing = self.scalars.iter().position(|(existing, _)| *existing == Arc::as_ptr(node));
                self.scalars.extend(existing.is_none().then_some((Arc::as_ptr(node), *value)));
                (Action::Scalar(existing.unwrap_or(self.scalars.len() - 1)), 0)
            }
            Kind::Map(op, operands) => {
                for operand in operands {
                    inputs.push(self.translate_node(operand, &loops, level, materializer)?);
                }
                (Action::Map(*op), inputs.iter().map(|input| self.form.values[*input].level).max().unwrap_or(0))
            }
            Kind::Rearrange(operand, axes) => {
                let loops: Loops = axes.iter().map(|axis| loops[*axis]).collect();
                return self.translate_node(operand, &loops, level, materializer);
            }
            // A reduction is fused only if no enclosing loop would recompute it.
            Kind::Reduce(fold, operand, axes)
                if self.get_innermost_level(&loops) == 0
                    && (level == 0 || self.inner[level - 1].shape == operand.shape)
                    && !self.is_scan
                    && loops.iter().flatten().count() == self.outer.iter().flatten().count()
                    && !materializer.is_materialized(node) =>
            {
                let mut result_loops = loops.iter().copied();
                let outer =
                    (0..operand.shape.len()).map(|axis| if axes.contains(&axis) { None } else { result_loops.next()? });
                let (loops, inner) = self.intern_inner_level(&operand.shape, outer.collect(), node.reduction_depth);
                inputs.push(self.translate_node(operand, &loops, inner, materializer)?);
                (Action::Reduce(*fold, inner), 0)
            }
            Kind::Reduce(..) | Kind::Scan(_) => {
                let result = materializer.materialize(node, &self.device)?;
                return self.translate_node(&result, enclosing_loops, level, materializer);
            }
            Kind::ScanParameter(is_carry) => {
                let scan_parameters = self
                    .scan_parameters
                    .ok_or_else(|| create_input_error("an operand of a scan's operator is used outside it"))?;
                return Ok(scan_parameters[usize::from(!is_carry)]);
            }
        };
        Ok(self.intern_instruction(action, node.ty, inputs, own_level))
    }

    /// Orders the loops by decreasing stride, collapses contiguous loops, and completes `form`.
    pub fn finalize(&mut self) {
        let levels = &self.form.loops;
        let sort_key = |loop_index: usize| {
            let sibling_loops = || (0..levels.len()).filter(|other| levels[*other] == levels[loop_index]);
            let written = self.form.stores.iter().map(|store| &self.operands[store.operand]);
            let mut candidates = written.chain(self.operands.iter().filter(|operand| operand.memory.is_some()));
            let reference_operand = candidates.find(|operand| sibling_loops().all(|other| operand.stride(other) != 0));
            reference_operand.map_or(0, |operand| -operand.stride(loop_index).abs())
        };
        let mut order: Axes<usize> = (0..levels.len()).collect();
        order.sort_by_key(|loop_index| (levels[*loop_index], sort_key(*loop_index)));
        // A collapsed loop has the strides of its innermost original loop.
        let mut collapsed: Axes<(usize, usize)> = Axes::new();
        for inner in order {
            let extent = self.extents[inner];
            let is_contiguous = |outer: usize| {
                let step = |operand: &Operand| operand.stride(inner).checked_mul(extent as isize);
                levels[outer] == levels[inner]
                    && self.operands.iter().all(|operand| Some(operand.stride(outer)) == step(operand))
            };
            match collapsed.last_mut() {
                Some(last) if is_contiguous(last.0) => *last = (inner, last.1 * extent),
                _ => collapsed.push((inner, extent)),
            }
        }
        self.form.loops = collapsed.iter().map(|(loop_index, _)| levels[*loop_index]).collect();
        self.extents = collapsed.iter().map(|(_, extent)| *extent).collect();
        for operand in &mut self.operands {
            operand.strides = collapsed.iter().map(|(loop_index, _)| operand.stride(*loop_index)).collect();
            self.form.operands.push(form::Operand {
                ty: operand.memory.as_ref().map(|memory| memory.ty()),
                strides: operand.strides.iter().copied().map(Stride::of).collect(),
                indirect: operand.indirect.map(|(_, stride)| Stride::of(stride)),
                has_offset: operand.offset != 0,
            });
        }
        let count_iterations = |level: Level| {
            let level_extents =
                self.form.loops.iter().zip(&self.extents).filter(|(loop_level, _)| **loop_level == level);
            level_extents.fold(1usize, |product, (_, extent)| product.saturating_mul(*extent))
        };
        let (result_count, max_inner_iterations) =
            (count_iterations(0), (1..=self.inner.len()).map(count_iterations).max().unwrap_or(1));
        let is_large =
            result_count.saturating_mul(max_inner_iterations) >= LARGE_NEST_ITERATIONS && self.extents.len() > 1;
        self.form.extent_classes = self
            .extents
            .iter()
            .map(|extent| if is_large { ExtentClass::of(*extent) } else { ExtentClass::Any })
            .collect();
        use Operation::*;
        let is_product = matches!(Operation::of(&self.form), GemmNN | GemmNT | GemmTN | GemmTT);
        self.form.has_few_results = is_large
            && result_count > 1
            && result_count < MIN_PARALLEL_RESULTS
            && max_inner_iterations >= 8 * MIN_PARALLEL_RESULTS;
        self.form.has_long_rows = is_large && self.inner.len() > 1 && max_inner_iterations >= LONG_ROW_LENGTH;
        self.form.has_wide_sums = self.device.info().kind == DeviceKind::Cpu && self.device.info().fp64 && !is_product;
    }
}

/// Returns the axes along which an expression such as a softmax reduces its own shape and broadcasts the result back.
/// Each row is then processed completely while it is cached. Returns `None` if there are too few rows to parallelize.
fn find_row_axes(node: &Node, shape: &[usize]) -> Option<Axes<usize>> {
    match &node.kind {
        _ if node.reduction_depth == 0 => None,
        Kind::Map(_, operands) => operands.iter().find_map(|operand| find_row_axes(operand, shape)),
        Kind::Rearrange(operand, _) if node.shape.len() == shape.len() && operand.shape.len() < shape.len() => {
            let axes: Axes<usize> = (0..shape.len()).filter(|axis| node.shape[*axis] != shape[*axis]).collect();
            let row_count: usize = node.shape.iter().product();
            let is_parallel_enough =
                row_count >= MIN_PARALLEL_RESULTS / 8 || shape.iter().product::<usize>() < LARGE_NEST_ITERATIONS;
            (!axes.is_empty() && is_parallel_enough && contains_reduction_of_shape(operand, shape)).then_some(axes)
        }
        _ => None,
    }
}

fn contains_reduction_of_shape(node: &Node, shape: &[usize]) -> bool {
    match &node.kind {
        Kind::Reduce(_, operand, _) => *operand.shape == *shape,
        Kind::Map(_, operands) => operands.iter().any(|operand| contains_reduction_of_shape(operand, shape)),
        _ => false,
    }
}
