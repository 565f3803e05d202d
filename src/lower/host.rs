//! Emits the host program, and completes the plan.

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::allocated::{AllocatedKernel, get_entry_value_name};
use super::bounds_checks::BoundsChecks;
use super::device::{STATUS, Stops};
use super::launches::Stage;
use super::{Argument, Buffer, Check, Function, HostOp, Op, Plan, layout};
use crate::analysis::collect_control_reads;
use crate::ir::{Action, BinaryOp, Expr, ExprKind, Name, Node, Ref, Role, Space, Type, Value};

/// `functions` has one entry for each launch in `stages`, in textual order.
pub fn emit_plan(
    allocated: &AllocatedKernel,
    stages: &[Stage],
    functions: Vec<Function>,
    bounds_checks: BoundsChecks,
    stops: Stops,
) -> Plan {
    let kernel = &allocated.kernel;
    let mut emitter = HostEmitter {
        allocated,
        pending_functions: functions.into_iter(),
        functions: vec![],
        scalars: IndexMap::new(),
    };
    let program = emitter.emit_stages(stages);
    let mut host = emitter.fetch_entry_values();
    let buffers = list_buffers(allocated);
    host.extend(program);
    if let [only] = &mut emitter.functions[..]
        && stops.is_empty()
    {
        only.name = kernel.name.clone();
    }

    let assumption_checks = kernel.assumptions.iter().map(|assumption| Check {
        condition: assumption.condition.clone(),
        message: format!("the call breaks {}: {}", assumption.reason, assumption.condition),
        span: assumption.span.clone(),
    });
    let arguments = describe_arguments(allocated, &bounds_checks);
    let index_bounds = compute_index_bounds(allocated, &arguments, &buffers);
    let plan = Plan {
        name: kernel.name.clone(),
        arguments,
        checks: assumption_checks.chain(bounds_checks.checks).collect(),
        bounds_check_conditions: bounds_checks.bounds_check_conditions,
        buffers,
        large_tiles: allocated.large_tiles.clone(),
        host_scalars: emitter.scalars.into_iter().collect(),
        host,
        functions: emitter.functions,
        index_bounds,
        strict_fp: kernel.strict_fp,
        no_fp_contract: !kernel.allows_contraction(),
    };
    plan.add_status_check(STATUS, stops)
}

/// Visits every subexpression in the kernel.
fn walk_kernel_exprs(allocated: &AllocatedKernel, visit: &mut impl FnMut(&Expr)) {
    allocated.kernel.walk(&mut |node| {
        let statement_exprs = node.as_statement().into_iter().flat_map(|statement| statement.exprs());
        statement_exprs.chain(node.control_exprs()).for_each(|expr| expr.walk(visit));
    });
}

fn describe_arguments(allocated: &AllocatedKernel, bounds_checks: &BoundsChecks) -> Vec<Argument> {
    let mut read = FxHashSet::default();
    walk_kernel_exprs(allocated, &mut |part| read.extend(part.as_load().map(|reference| reference.variable.clone())));
    let fixed = |name: &Name| {
        allocated.kernel.assumptions.iter().find_map(|assumption| match assumption.condition.kind() {
            ExprKind::Binary(BinaryOp::Eq, left, right)
                if left.as_load().is_some_and(|reference| reference.variable == *name) =>
            {
                crate::ir::evaluate(right, &|_| None)
            }
            _ => None,
        })
    };
    let argument = |variable: &crate::ir::Variable| {
        let name = &variable.name;
        let accessed_length =
            || bounds_checks.lengths.get(name).into_iter().flatten().cloned().fold(Expr::index(0), Expr::max);
        Argument {
            variable: variable.clone(),
            length: allocated.space(name).map(|_| layout::length(variable).unwrap_or_else(accessed_length)),
            has_data_dependent_extent: bounds_checks.unbounded.contains(name),
            read: read.contains(name),
            written: allocated.facts.is_written(name),
            fixed: fixed(name),
        }
    };
    allocated.kernel.arguments().map(argument).collect()
}

/// `size`, in which a division by zero yields zero. The host evaluates it outside the guard that excludes a zero
/// divisor.
fn guard_division_by_zero(size: &Expr) -> Expr {
    size.rewrite(&mut |part| match part.kind() {
        ExprKind::Binary(BinaryOp::Div | BinaryOp::Rem | BinaryOp::FloorDiv | BinaryOp::FloorMod, _, divisor)
            if divisor.as_int().is_none() =>
        {
            let zero = |ty| Expr::constant(Value::Int(0), ty);
            Some(Expr::select(divisor.clone().equals(zero(divisor.ty())), zero(part.ty()), part.clone()))
        }
        _ => None,
    })
}

fn list_buffers(allocated: &AllocatedKernel) -> Vec<Buffer> {
    let temporaries = allocated
        .kernel
        .variables
        .values()
        .filter(|variable| !variable.is_argument() && allocated.space(&variable.name) == Some(Space::Global));
    let buffer = |variable: &crate::ir::Variable| Buffer {
        name: variable.name.clone(),
        ty: variable.ty,
        length: guard_division_by_zero(&layout::length(variable).unwrap_or(0.into())),
        contents: if let Role::Constant(values) = &variable.role { Some(values.to_vec()) } else { None },
    };
    temporaries.map(buffer).collect()
}

/// The expressions that bound the magnitude of index arithmetic: array lengths and integer parameters. `None` if a wide
/// integer is converted to an index.
fn compute_index_bounds(allocated: &AllocatedKernel, arguments: &[Argument], buffers: &[Buffer]) -> Option<Vec<Expr>> {
    let lengths = arguments
        .iter()
        .filter_map(|argument| argument.length.clone())
        .chain(buffers.iter().map(|buffer| buffer.length.clone()));
    let mut bounds: indexmap::IndexSet<Expr> = lengths.collect();
    let mut is_bounded = true;
    walk_kernel_exprs(allocated, &mut |part| match part.kind() {
        _ if part.ty() != Type::Index => {}
        ExprKind::Const(Value::Int(value)) if value.unsigned_abs() < 1 << 20 => {}
        _ if allocated.facts.is_parameter(part) && !crate::transform::nest::may_divide_by_zero(part) => {
            bounds.extend([part.clone()])
        }
        ExprKind::Cast(inner) if inner.ty().bytes() == 8 || inner.ty() == Type::UInt(4) => is_bounded = false,
        _ => {}
    });
    is_bounded.then(|| bounds.into_iter().collect())
}

struct HostEmitter<'a> {
    allocated: &'a AllocatedKernel,
    functions: Vec<Function>,
    scalars: IndexMap<Name, Type>,
    /// The functions of the launches that are not yet emitted.
    pending_functions: std::vec::IntoIter<Function>,
}

impl HostEmitter<'_> {
    fn emit_stages(&mut self, stages: &[Stage]) -> Vec<HostOp> {
        let mut ops = vec![];
        for stage in stages {
            match stage {
                Stage::Host(node) => ops.extend(node.as_statement().map(|statement| match &statement.action {
                    Action::Stop { message } => HostOp::Stop { message: message.clone(), span: statement.span.clone() },
                    Action::Assign { target, value } => {
                        self.scalars.insert(target.variable.clone(), value.ty());
                        HostOp::Assign { scalar: target.variable.clone(), value: value.clone() }
                    }
                })),
                Stage::Control(node, inner) => {
                    let body = self.emit_stages(inner);
                    self.emit_control(node, body, &mut ops);
                }
                Stage::Launch { groups, .. } => {
                    if let Some(mut function) = self.pending_functions.next()
                        && function.buffers.iter().any(|buffer| buffer.written)
                    {
                        function.name = format!("{}_{}", self.allocated.kernel.name, self.functions.len()).into();
                        let groups =
                            groups.clone().map(|count| self.fetch_operands(&guard_division_by_zero(&count), &mut ops));
                        ops.push(HostOp::Launch { function: self.functions.len(), groups });
                        self.functions.push(function);
                    }
                }
            }
        }
        ops
    }

    fn emit_control(&mut self, node: &Node, mut body: Vec<HostOp>, ops: &mut Vec<HostOp>) {
        let op = match node {
            Node::Loop(loop_node) => {
                let lower = self.fetch_operands(&loop_node.lower, ops);
                let upper = loop_node.upper.as_ref().map(|upper| self.fetch_operands(upper, ops));
                let condition =
                    collect_control_reads(node).pop().filter(|_| loop_node.while_flag.is_some()).map(|flag| {
                        let ty = self.allocated.kernel.variables[&flag.variable].ty;
                        let mut fetch = vec![];
                        let condition = self.fetch_operands(&flag.load(ty), &mut fetch);
                        ops.extend(fetch.clone());
                        body.extend(fetch);
                        condition
                    });
                HostOp::Loop { iname: loop_node.iname.clone(), lower, upper, condition, body }
            }
            _ => HostOp::If { condition: self.fetch_operands(node.control_exprs()[0], ops), body },
        };
        ops.push(op);
    }

    /// `expr` in terms of host scalars. Appends a `Fetch` to `ops` for each operand in device memory.
    fn fetch_operands(&mut self, expr: &Expr, ops: &mut Vec<HostOp>) -> Expr {
        expr.rewrite(&mut |part| {
            let reference = part.as_load().filter(|reference| self.allocated.space(&reference.variable).is_some())?;
            let scalar: Name = format!("{} copy {}", reference.variable, self.scalars.len()).into();
            self.scalars.insert(scalar.clone(), part.ty());
            ops.push(HostOp::Fetch { scalar: scalar.clone(), from: self.allocated.linearize_ref(reference) });
            Some(Expr::scalar(scalar, part.ty()))
        })
    }

    fn fetch_entry_values(&mut self) -> Vec<HostOp> {
        let used: FxHashSet<&Name> = self
            .functions
            .iter()
            .flat_map(|function| &function.scalars)
            .filter_map(|scalar| Some(&scalar.as_load()?.variable))
            .collect();
        let changed = self
            .allocated
            .kernel
            .arguments()
            .map(|argument| (argument, get_entry_value_name(&argument.name)))
            .filter(|(_, name)| used.contains(name));
        let fetch = |(argument, scalar): (&crate::ir::Variable, Name)| {
            self.scalars.insert(scalar.clone(), argument.ty);
            HostOp::Fetch { scalar, from: Ref::element(argument.name.clone(), [0.into()]) }
        };
        changed.map(fetch).collect()
    }
}

impl Plan {
    /// If there are `stops`, clears the status buffer `name` before the host program and checks it afterwards.
    pub(super) fn add_status_check(mut self, name: &str, stops: Stops) -> Plan {
        if stops.is_empty() {
            return self;
        }
        let (status, copy) = (Ref::element(name, [0.into()]), Name::from(format!("{name} copy")));
        self.buffers.push(Buffer { name: name.into(), ty: Type::I32, length: 1.into(), contents: None });
        self.host_scalars.push((copy.clone(), Type::I32));
        self.host.insert(0, HostOp::Launch { function: self.functions.len(), groups: [1, 1, 1].map(Expr::index) });
        let purpose = if name == STATUS { "start" } else { name };
        self.functions.push(Function {
            vector_loops: vec![],
            name: format!("{}_{purpose}", self.name).into(),
            work_group_size: [1; 3],
            buffers: vec![super::BufferUse { name: name.into(), ty: Type::I32, written: true }],
            scalars: vec![],
            storage: vec![],
            body: vec![Op::Store { target: status.clone(), value: Expr::constant(Value::Int(0), Type::I32) }],
        });
        self.host.push(HostOp::Fetch { scalar: copy.clone(), from: status });
        self.host.extend((1..).zip(stops).map(|(status_number, (message, span))| HostOp::If {
            condition: Expr::scalar(copy.clone(), Type::I32).equals(status_number),
            body: vec![HostOp::Stop { message, span }],
        }));
        self
    }
}
