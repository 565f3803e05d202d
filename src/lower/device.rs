//! Translates the loop tree of a launch into the code of one work-item.

use super::allocated::AllocatedKernel;
use super::async_copies::AsyncCopies;
use super::launches::Launch;
use super::ownership::{AXES, list_used_axes};
use super::{Native, Op, mma, simplify};
use crate::analysis::{BoundKind, Reduction, collect_control_reads, compute_bound, trip_count};
use crate::diag::{Result, Span};
use crate::ir::{Action, Expr, ExprKind, Loop, Name, Node, Ref, Space, Statement, Tag, Type, Value, statements};
use crate::transform::nest::require_counted;
use crate::transform::refusal;

/// The buffer in which a launch stores the number of the `stop` statement that it reached.
pub const STATUS: &str = "stop status";

/// The messages of the `stop` statements on the device. Status `n` is message `n - 1`.
pub type Stops = Vec<(String, Span)>;

/// Translates the loop tree of `launch` into the body of its function, and appends its `stop` statements to `stops`.
pub fn emit_function_body(allocated: &AllocatedKernel, launch: &mut Launch, stops: &mut Stops) -> Result<()> {
    let (body, lanes, global_memory) = (&launch.body, launch.function.work_group_size, launch.needs_global_fence);
    let axes = list_used_axes(&allocated.kernel, body, &AXES);
    let is_in_work_item_loop = |cursor: &crate::ir::StatementCursor| {
        cursor.loops().any(|enclosing| matches!(allocated.kernel.tag(&enclosing.iname), Tag::WorkItem(_)))
    };
    let divergent = statements(body)
        .into_iter()
        .filter(is_in_work_item_loop)
        .filter_map(|cursor| Some(cursor.statement.target()?.variable.clone()));
    let divergent = divergent.filter(|name| allocated.space(name) == Some(Space::Private)).collect();
    launch.function.body =
        DeviceEmitter { allocated, lanes, axes, divergent, global_memory, stops, hardware_loops: vec![] }
            .emit_nodes(body, &[])?;
    Ok(())
}

struct DeviceEmitter<'a> {
    allocated: &'a AllocatedKernel,
    /// The axes along which the launch runs.
    axes: Vec<Tag>,
    lanes: [usize; 3],
    /// Private variables whose values differ between the work-items of a work-group.
    divergent: rustc_hash::FxHashSet<Name>,
    global_memory: bool,
    stops: &'a mut Stops,
    hardware_loops: Vec<(Tag, &'a Loop)>,
}

impl<'a> DeviceEmitter<'a> {
    /// `divergent_guards` differ between work-items. They guard the code between barriers, never a barrier.
    fn emit_nodes(&mut self, nodes: &'a [Node], divergent_guards: &[Expr]) -> Result<Vec<Op>> {
        let mut ops = vec![];
        let allocated = self.allocated;
        let mut runs = nodes.chunk_by(|a, b| !is_collective(allocated, a) && !is_collective(allocated, b)).peekable();
        while let Some(run) = runs.next() {
            if is_collective(allocated, &run[0]) {
                ops.extend(self.emit_node(&run[0], divergent_guards)?);
            } else {
                let body = run.iter().map(|node| self.emit_node(node, &[])).collect::<Result<Vec<_>>>()?.concat();
                let body = self.emit_guard(Expr::all(divergent_guards.iter().cloned()), body);
                let is_mma = |next: &&[Node]| !next[0].any(&|inner| matches!(inner, Node::Barrier(_)));
                if self.list_work_item_loops().is_empty()
                    && runs.peek().is_some_and(is_mma)
                    && let Some(copies) = AsyncCopies::of(allocated, self.lanes, run, divergent_guards)?
                    && let Some(next) = runs.next()
                {
                    ops.extend(copies.interleave(&body, self.emit_node(&next[0], divergent_guards)?));
                } else {
                    ops.extend(body);
                }
            }
        }
        Ok(ops)
    }

    fn emit_guard(&self, condition: Expr, body: Vec<Op>) -> Vec<Op> {
        simplify::wrap_in_guard(self.allocated.linearize_expr(&condition), body)
    }

    fn emit_node(&mut self, node: &'a Node, divergent_guards: &[Expr]) -> Result<Vec<Op>> {
        match node {
            Node::Barrier(_) => Ok(vec![Op::Barrier { global_memory: self.global_memory }]),
            Node::Statement(statement) => self.emit_statement(statement),
            Node::Guard(guard) => self.emit_guarded(node.constraints(), &guard.body, divergent_guards),
            Node::Loop(loop_node) => {
                let tag = self.allocated.kernel.tag(&loop_node.iname);
                if tag == Tag::Mma {
                    return self.emit_mma_loop(loop_node, divergent_guards);
                }
                let Some(value) = get_hardware_index(tag) else {
                    return self.emit_serial_loop(node, loop_node, divergent_guards);
                };
                self.hardware_loops.push((tag, loop_node));
                let body = self.emit_guarded(loop_node.constraints(), &loop_node.body, divergent_guards)?;
                self.hardware_loops.pop();
                Ok(vec![Op::Let { iname: loop_node.iname.clone(), value, body }])
            }
        }
    }

    fn emit_guarded(&mut self, conditions: Vec<Expr>, body: &'a [Node], divergent_guards: &[Expr]) -> Result<Vec<Op>> {
        // A load may be out of bounds where a divergent guard is false, so a condition with a load is deferred too.
        let is_safe = |condition: &Expr| divergent_guards.is_empty() || self.allocated.facts.is_static(condition);
        let count = match body.iter().any(|node| is_collective(self.allocated, node)) {
            // PoCL miscompiles some barriers under conditions, so a condition stays around one only to skip a loop.
            true if !body.iter().any(|node| node.any(&|inner| self.is_collective_loop(inner))) => 0,
            true => conditions.iter().take_while(|condition| self.is_uniform(condition) && is_safe(condition)).count(),
            false => conditions.len(),
        };
        let body = self.emit_nodes(body, &[divergent_guards, &conditions[count..]].concat())?;
        Ok(self.emit_guard(Expr::all(conditions[..count].iter().cloned()), body))
    }

    fn is_collective_loop(&self, node: &Node) -> bool {
        node.as_loop().is_some_and(|loop_node| !self.allocated.kernel.tag(&loop_node.iname).is_hardware())
            && is_collective(self.allocated, node)
    }

    fn emit_mma_loop(&self, k_loop: &Loop, divergent_guards: &[Expr]) -> Result<Vec<Op>> {
        let along = |axis| {
            self.hardware_loops.iter().find(|(tag, _)| *tag == Tag::WorkItem(axis)).map(|(_, loop_node)| *loop_node)
        };
        match (along(0), along(1), self.lanes) {
            (Some(x_loop), Some(y_loop), [4, 8, _])
                if (trip_count(x_loop), trip_count(y_loop)) == (Some(4), Some(8)) =>
            {
                mma::MmaLoop {
                    allocated: self.allocated,
                    k_loop,
                    lanes: [x_loop, y_loop],
                    work_item_loops: self.list_work_item_loops(),
                }
                .emit_ops(divergent_guards)
            }
            _ => Err(mma::create_mma_error(
                k_loop,
                "it is not inside loops over exactly 4 work-items along l.0 and 8 along l.1",
            )),
        }
    }

    fn list_work_item_loops(&self) -> Vec<&'a Loop> {
        self.hardware_loops
            .iter()
            .filter(|(tag, _)| matches!(tag, Tag::WorkItem(_)))
            .map(|(_, loop_node)| *loop_node)
            .collect()
    }

    fn is_uniform(&self, expr: &Expr) -> bool {
        !self.list_work_item_loops().iter().any(|loop_node| expr.uses_iname(&loop_node.iname))
            && !expr.loads().iter().any(|reference| self.divergent.contains(&reference.variable))
    }

    /// If the loop contains a barrier, every work-item runs the union of the iterations of all work-items.
    fn emit_serial_loop(&mut self, node: &'a Node, loop_node: &'a Loop, divergent_guards: &[Expr]) -> Result<Vec<Op>> {
        let flag = collect_control_reads(node).pop().filter(|_| loop_node.while_flag.is_some());
        let condition = flag.map(|flag| {
            let ty = self.allocated.kernel.variables[&flag.variable].ty;
            flag.load(ty)
        });
        let (mut lower, mut upper, mut divergent_guards) =
            (loop_node.lower.clone(), loop_node.upper.clone(), divergent_guards.to_vec());
        if is_collective(self.allocated, node)
            && !node.control_exprs().into_iter().chain(&condition).all(|expr| self.is_uniform(expr))
        {
            let divergent = || {
                refusal(format!(
                    "loop `{}` needs a barrier, but its trip count depends on data and differs between work-items",
                    loop_node.iname
                ))
                .at(&loop_node.span)
            };
            let widen = |bound, end| {
                compute_bound(bound, end, &self.list_work_item_loops())
                    .filter(|widened| self.is_uniform(widened))
                    .ok_or_else(divergent)
            };
            lower = widen(&loop_node.lower, BoundKind::Lower)?;
            upper = Some(widen(require_counted(loop_node).map_err(|_| divergent())?, BoundKind::Upper)?);
            divergent_guards.extend(loop_node.constraints());
        }
        let body = self.emit_nodes(&loop_node.body, &divergent_guards)?;
        let linearize = |expr: Expr| self.allocated.linearize_expr(&expr);
        let (lower, upper, condition) = (linearize(lower), upper.map(linearize), condition.map(linearize));
        let unroll = !matches!(self.allocated.kernel.tag(&loop_node.iname), Tag::For | Tag::Simd);
        let op = Op::Loop { iname: loop_node.iname.clone(), lower, upper, condition, unroll, body };
        let slabs = self.allocated.kernel.slabs.iter().find(|(iname, _)| *iname == loop_node.iname);
        Ok(slabs.map_or(vec![op.clone()], |(_, slabs)| simplify::split_into_slabs(op, *slabs)))
    }

    fn emit_statement(&mut self, statement: &Statement) -> Result<Vec<Op>> {
        let allocated = self.allocated;
        let op = match &statement.action {
            Action::Assign { target, value } => {
                let target = allocated.linearize_ref(&Ref::element(
                    target.variable.clone(),
                    target.subscripts.iter().map(|subscript| allocated.linearize_expr(subscript)),
                ));
                match Reduction::from_statement(&allocated.kernel, statement)
                    .filter(|_| statement.atomic && allocated.space(&target.variable) > Some(Space::Private))
                {
                    Some((Reduction(op), term)) => Op::Atomic { target, op, value: allocated.linearize_expr(&term) },
                    None if allocated.is_async_copy(statement)
                        && self.axes.iter().any(|axis| matches!(axis, Tag::WorkItem(_))) =>
                    {
                        Op::Native {
                            instruction: Box::new(Native::AsyncCopy),
                            portable: vec![Op::Store { target, value: allocated.linearize_expr(value) }],
                        }
                    }
                    None => Op::Store { target, value: allocated.linearize_expr(value) },
                }
            }
            Action::Stop { message } => {
                self.stops.push((message.clone(), statement.span.clone()));
                let value = Expr::constant(Value::Int(self.stops.len() as i64), Type::I32);
                Op::Atomic { target: Ref::element(STATUS, [0.into()]), op: crate::ir::BinaryOp::Max, value }
            }
        };
        let runs_at_index_zero = |axis: &&Tag| {
            !self.hardware_loops.iter().any(|(tag, _)| tag == *axis) && !allocated.is_repeated_along(statement, **axis)
        };
        let first_index_conditions = self
            .axes
            .iter()
            .filter(runs_at_index_zero)
            .filter_map(|axis| get_hardware_index(*axis))
            .map(|index| index.equals(0));
        Ok(simplify::wrap_in_guard(Expr::all(first_index_conditions), vec![op]))
    }
}

fn get_hardware_index(tag: Tag) -> Option<Expr> {
    match tag {
        Tag::Group(axis) => Some(Expr::new(ExprKind::GroupId(axis), Type::Index)),
        Tag::WorkItem(axis) => Some(Expr::new(ExprKind::LocalId(axis), Type::Index)),
        _ => None,
    }
}

/// Whether `node` contains a barrier or an MMA instruction, which all work-items must execute together.
fn is_collective(allocated: &AllocatedKernel, node: &Node) -> bool {
    node.any(&|inner| {
        matches!(inner, Node::Barrier(_))
            || inner.as_loop().is_some_and(|loop_node| allocated.kernel.tag(&loop_node.iname) == Tag::Mma)
    })
}
