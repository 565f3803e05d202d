//! Which part of each argument a call accesses, as boxes of subscripts that the host can compute beforehand.

use fortile_runtime::linked::description::AccessKind;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use crate::analysis::{BoundKind, compute_bound};
use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, Layout, Linear, Loop, Name, Node, Ref, StatementCursor};
use crate::lower::{Argument, Plan};

/// Inexact boxes whose bounds differ by constants up to this are merged, as the points of a stencil are.
const MAX_MERGED_DISTANCE: i64 = 8;
/// A scalar whose value has more operations is not propagated.
const MAX_PROPAGATED_SIZE: usize = 64;

/// The first and last subscript along one axis. `None` when it depends on data.
pub type SubscriptRange = Option<[Expr; 2]>;

#[derive(Clone, Debug)]
pub struct Access {
    pub variable: Name,
    pub kind: AccessKind,
    /// The access happens only if all of these hold.
    pub conditions: Vec<Expr>,
    pub ranges: Vec<SubscriptRange>,
}

/// The accesses of a sequential kernel to the arguments that `plan` has in memory.
pub fn compute_accesses(kernel: &Kernel, plan: &Plan) -> Vec<Access> {
    let arguments = plan.arguments.iter().map(|argument| (&argument.variable.name, argument)).collect();
    let mut collector = AccessCollector { arguments, accesses: IndexMap::new() };
    let body = collector.propagate_invariants(kernel);
    let statements = crate::ir::statements(&body);
    // For each variable, its first statement if that overwrites a box, while no later one can read it earlier.
    let mut initializers: IndexMap<&Name, Option<&StatementCursor>> = IndexMap::new();
    for cursor in &statements {
        let control_reads = cursor.ancestors.iter().enumerate().flat_map(|(depth, node)| {
            node.control_exprs().into_iter().flat_map(Expr::loads).map(move |array_ref| (array_ref, depth))
        });
        let own_reads =
            cursor.statement.exprs().flat_map(Expr::loads).map(|array_ref| (array_ref, cursor.ancestors.len()));
        for (array_ref, depth) in control_reads.chain(own_reads) {
            collector.add_access(array_ref, AccessKind::Read, &cursor.ancestors[..depth]);
            let initializer = initializers.entry(&array_ref.variable).or_default();
            *initializer = initializer.filter(|writer| is_read_after_write(writer, cursor, array_ref));
        }
        if let Some(target) = cursor.statement.target() {
            let is_exact = collector.writes_whole_box(cursor, target);
            collector.add_access(
                target,
                if is_exact { AccessKind::MustWrite } else { AccessKind::MayWrite },
                &cursor.ancestors,
            );
            initializers.entry(&target.variable).or_insert(is_exact.then_some(cursor));
        }
    }
    for writer in initializers.into_values().flatten() {
        writer
            .statement
            .target()
            .into_iter()
            .for_each(|target| collector.add_access(target, AccessKind::Initialize, &writer.ancestors));
    }
    collector.accesses.into_values().flatten().collect()
}

/// Whether a read in a textually later statement comes after the write of its element, if that is written at all.
fn is_read_after_write(writer: &StatementCursor, reader: &StatementCursor, read: &Ref) -> bool {
    let Some(target) = writer.statement.target() else { return false };
    let mut shared_loops = writer.ancestors[..writer.shared_depth(reader)].iter().filter_map(|node| node.as_loop());
    shared_loops.all(|loop_node| {
        let mut pairs = target.subscripts.iter().zip(&read.subscripts);
        pairs.all(|(written, read)| !written.uses_iname(&loop_node.iname) || written == read)
    })
}

struct AccessCollector<'a> {
    arguments: FxHashMap<&'a Name, &'a Argument>,
    accesses: IndexMap<(Name, AccessKind, Vec<Expr>), Vec<Access>>,
}

impl AccessCollector<'_> {
    /// Whether the host can evaluate an expression before the call, and is sure to get the device's value. That rules
    /// out floating-point arithmetic, which the two may round differently.
    fn is_invariant(&self, expr: &Expr) -> bool {
        !expr.any(&|part| match part.kind() {
            ExprKind::Load(array_ref) => self
                .arguments
                .get(&array_ref.variable)
                .is_none_or(|argument| argument.written || argument.variable.layout != Layout::ColumnMajor),
            ExprKind::Iname(_) | ExprKind::Rule(..) => true,
            ExprKind::Const(_) | ExprKind::Cast(_) | ExprKind::Unary(..) | ExprKind::Select(..) => false,
            _ => part.ty().is_floating(),
        })
    }

    /// The body with each local scalar that has one, invariant, definition replaced by that. A test of an element of
    /// an array of options is such a scalar.
    fn propagate_invariants(&self, kernel: &Kernel) -> Vec<Node> {
        let mut definitions: IndexMap<&Name, Option<&Expr>> = IndexMap::new();
        for statement in kernel.statements().into_iter().map(|cursor| cursor.statement) {
            if let Some(target) = statement.target().filter(|target| target.subscripts.is_empty()) {
                definitions.entry(&target.variable).and_modify(|value| *value = None).or_insert(statement.value());
            }
        }
        let substitute = |expr: &Expr, values: &FxHashMap<&Name, Expr>| {
            expr.rewrite(&mut |part| values.get(&part.as_load()?.variable).cloned())
        };
        let mut values = FxHashMap::default();
        for (name, value) in definitions.into_iter().filter(|(name, _)| kernel.variables[*name].is_local()) {
            let Some(value) = value.map(|value| substitute(value, &values)) else { continue };
            let mut size = 0;
            value.walk(&mut |_| size += 1);
            if size <= MAX_PROPAGATED_SIZE && self.is_invariant(&value) {
                values.insert(name, value);
            }
        }
        kernel.body.iter().map(|node| node.map_exprs(&mut |expr| substitute(expr, &values))).collect()
    }

    /// Whether a statement runs under invariant conditions only, and then writes every element of a box.
    fn writes_whole_box(&self, cursor: &StatementCursor, target: &Ref) -> bool {
        let count_loops =
            |subscript: &Expr| cursor.loops().filter(|loop_node| subscript.uses_iname(&loop_node.iname)).count();
        let traverses_one_axis = |loop_node: &Loop| {
            let mut subscripts = target.subscripts.iter().filter(|subscript| subscript.uses_iname(&loop_node.iname));
            let has_unit_stride = |subscript: &Expr| {
                let iname = Expr::iname(loop_node.iname.clone());
                let factor = Linear::from_expr(subscript).coefficient(&iname);
                factor.abs() == 1 && self.is_invariant(&(subscript.clone() - iname * factor).to_index())
            };
            loop_node.while_flag.is_none()
                && subscripts.next().is_none_or(has_unit_stride)
                && subscripts.next().is_none()
        };
        cursor.ancestors.iter().flat_map(|node| node.control_exprs()).all(|expr| self.is_invariant(expr))
            && cursor.loops().all(traverses_one_axis)
            && target.subscripts.iter().all(|subscript| count_loops(subscript) == 1 || self.is_invariant(subscript))
    }

    /// Ignores a variable that is no argument in memory.
    fn add_access(&mut self, array_ref: &Ref, kind: AccessKind, ancestors: &[&Node]) {
        if self.arguments.get(&array_ref.variable).is_none_or(|argument| argument.length.is_none()) {
            return;
        }
        let conditions = ancestors.iter().flat_map(|node| match node {
            Node::Guard(guard) => guard.condition.flatten_operands(BinaryOp::And),
            Node::Loop(loop_node) => loop_node.upper.iter().map(|upper| loop_node.lower.clone().le(upper)).collect(),
            _ => vec![],
        });
        let conditions: IndexSet<Expr> =
            conditions.filter(|condition| condition.as_bool() != Some(true) && self.is_invariant(condition)).collect();
        let loops: Vec<&Loop> = ancestors.iter().filter_map(|node| node.as_loop()).collect();
        let compute_range = |subscript: &Expr| {
            // A loop that may end early may have a bound far past the end of the array.
            let is_open =
                loops.iter().any(|loop_node| loop_node.while_flag.is_some() && subscript.uses_iname(&loop_node.iname));
            let compute_end =
                |end| compute_bound(subscript, end, &loops).filter(|bound| !is_open && self.is_invariant(bound));
            Some([compute_end(BoundKind::Lower)?, compute_end(BoundKind::Upper)?])
        };
        let ranges = array_ref.subscripts.iter().map(compute_range).collect();
        let access =
            Access { variable: array_ref.variable.clone(), kind, conditions: conditions.into_iter().collect(), ranges };
        // The hull of two exact boxes is not exact.
        let max_distance =
            if matches!(kind, AccessKind::Read | AccessKind::MayWrite) { MAX_MERGED_DISTANCE } else { 0 };
        let similar = self.accesses.entry((access.variable.clone(), kind, access.conditions.clone())).or_default();
        match similar
            .iter_mut()
            .rev()
            .find_map(|other| Some((compute_hull(&other.ranges, &access.ranges, max_distance)?, other)))
        {
            Some((ranges, other)) => other.ranges = ranges,
            None => similar.push(access),
        }
    }
}

/// The box around two, if the second exceeds the first by constants up to `max_distance`. With a distance of zero,
/// they have to be equal.
fn compute_hull(first: &[SubscriptRange], second: &[SubscriptRange], max_distance: i64) -> Option<Vec<SubscriptRange>> {
    if max_distance == 0 {
        return (first == second).then(|| first.to_vec());
    }
    let merge_ranges = |(first, second): (&SubscriptRange, &SubscriptRange)| {
        let (Some(first), Some(second)) = (first, second) else { return (first == second).then_some(None) };
        let [below, above] = [(&first[0], &second[0]), (&second[1], &first[1])]
            .map(|(left, right)| Linear::from_expr(&(left.clone() - right)).as_constant());
        let (below, above) = below.zip(above).filter(|(below, above)| *below.max(above) <= max_distance)?;
        Some(Some([
            if below > 0 { second } else { first }[0].clone(),
            if above > 0 { second } else { first }[1].clone(),
        ]))
    };
    first.iter().zip(second).map(merge_ranges).collect()
}
