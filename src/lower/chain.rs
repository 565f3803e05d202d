//! Fuses several launches into one, in which a work-group waits for values from its predecessors. Its input is then
//! still in the cache.
//!
//! A device may start work-groups in any order. So each takes its number from an atomic counter as it starts, and
//! waits only for lower numbers, which belong to work-groups that are already running.

use indexmap::IndexMap;

use super::traversal::OpTree;
use super::{Buffer, BufferUse, Function, HostOp, Native, Op, Plan, Storage};
use crate::ir::{Expr, ExprKind, Name, Ref, Space, Type, Value};

const WORD: Type = Type::UInt(8);
const COUNTER: &str = "tile counter";
/// The work-group's number from that counter, in local and in private memory.
const SHARED_TILE: &str = "shared tile";
const TILE: &str = "tile number";

impl Plan {
    /// Joins the launches that end the host program, one for each stride. Work-group `j` of each becomes a part of
    /// work-group `(j + 1) * stride - 1` of the last one, whose stride is 1. `None` if the plan does not have that
    /// form.
    ///
    /// The caller guarantees the rest: the earlier launches set an element of a buffer once, in one work-item. It is
    /// read by no earlier work-group and under no `select`. No other memory passes between work-groups.
    pub(crate) fn fuse_chained_launches(&self, strides: &[i64]) -> Option<Plan> {
        let (before, fused_launches) = self.host.split_at(self.host.len().checked_sub(strides.len())?);
        let launch = |op: &HostOp| match op {
            HostOp::Launch { function, groups: [count, y, z] } if [y.as_int(), z.as_int()] == [Some(1); 2] => {
                Some((*function, count.clone()))
            }
            _ => None,
        };
        let launches: Vec<(usize, Expr)> = fused_launches.iter().map(launch).collect::<Option<_>>()?;
        let (first, (_, groups)) = (launches.first()?.0, launches.last()?);
        let functions = &self.functions[first..];
        let forwarded: IndexMap<&Name, Type> =
            (functions.split_last()?.1.iter().flat_map(|function| &function.buffers))
                .filter_map(|buffer_use| buffer_use.written.then_some((&buffer_use.name, buffer_use.ty)))
                .collect();
        let is_internal = |name: &&Name| {
            let writers = self
                .functions
                .iter()
                .flat_map(|function| &function.buffers)
                .filter(|buffer_use| buffer_use.written && buffer_use.name == **name);
            let users = self.functions[..first]
                .iter()
                .flat_map(|function| &function.buffers)
                .filter(|buffer_use| buffer_use.name == **name);
            (writers.count(), users.count()) == (1, 0) && self.buffers.iter().any(|buffer| buffer.name == **name)
        };
        let lanes = functions[0].work_group_size;
        if functions.len() != strides.len()
            || functions.iter().any(|other| other.work_group_size != lanes)
            || !forwarded.keys().all(is_internal)
        {
            return None;
        }

        let mut plan = Plan { host: before.to_vec(), functions: self.functions[..first].to_vec(), ..self.clone() };
        let mut lengths = vec![];
        for buffer in plan.buffers.iter_mut().filter(|buffer| forwarded.contains_key(&buffer.name)) {
            (buffer.length, buffer.ty) = ((buffer.length.clone() * count_words(buffer.ty)).to_index(), WORD);
            lengths.push((buffer.name.clone(), buffer.length.clone()));
        }
        plan.buffers.push(Buffer { name: COUNTER.into(), ty: WORD, length: 1.into(), contents: None });
        lengths.push((COUNTER.into(), 1.into()));
        let (clear_function, clear_group_count) = build_clear_function(&self.name, &lengths);
        let mut chain = LaunchChain {
            forwarded,
            fused: Function { name: self.name.clone(), work_group_size: lanes, ..Function::default() },
        };
        acquire_tile_number(&mut chain.fused, groups);
        for ((function, (_, count)), stride) in functions.iter().zip(&launches).zip(strides) {
            chain.append(function, count, *stride)?;
        }
        // A single work-group receives nothing.
        let clear_group_count = Expr::select(groups.clone().gt(1), clear_group_count, 0.into());
        for (function, groups) in [(clear_function, clear_group_count.to_index()), (chain.fused, groups.clone())] {
            plan.host.push(HostOp::Launch { function: plan.functions.len(), groups: [groups, 1.into(), 1.into()] });
            plan.functions.push(function);
        }
        Some(plan)
    }
}

fn count_words(ty: Type) -> i64 {
    ty.bytes().div_ceil(4) as i64
}

fn get_group_id() -> Expr {
    Expr::new(ExprKind::GroupId(0), Type::Index)
}

fn add_scalars(function: &mut Function, scalars: impl IntoIterator<Item = Expr>) {
    for scalar in scalars {
        if !function.scalars.contains(&scalar) {
            function.scalars.push(scalar);
        }
    }
}

fn list_scalars(expr: &Expr) -> Vec<Expr> {
    let mut scalars = vec![];
    expr.walk(&mut |part| scalars.extend(part.as_load().map(|_| part.clone())));
    scalars
}

/// Starts a function with the operations that set `TILE`. The counter is not cleared for a single work-group.
fn acquire_tile_number(function: &mut Function, group_count: &Expr) {
    let (shared, counter) = (Ref::element(SHARED_TILE, [0.into()]), Ref::element(COUNTER, [0.into()]));
    let increment = Native::FetchIncrement { target: shared.clone(), counter };
    let is_first = Expr::all((0..3).map(|axis| Expr::new(ExprKind::LocalId(axis), Type::Index).equals(0)));
    let value = Expr::select(group_count.clone().gt(1), shared.load(Type::Index), 0.into());
    function.body.extend([
        Op::If {
            condition: is_first,
            body: vec![Op::Native { instruction: Box::new(increment), portable: vec![] }],
            otherwise: vec![],
        },
        Op::Barrier { global_memory: false },
        Op::Store { target: Ref::scalar(TILE), value },
    ]);
    function.buffers.push(BufferUse { name: COUNTER.into(), ty: WORD, written: true });
    for (name, space, length) in [(SHARED_TILE, Space::Local, Some(1)), (TILE, Space::Private, None)] {
        function.storage.push(Storage { name: name.into(), ty: Type::Index, space, length });
    }
    add_scalars(function, list_scalars(group_count));
}

/// The function that sets all words to zero, and its number of work-groups.
fn build_clear_function(name: &Name, lengths: &[(Name, Expr)]) -> (Function, Expr) {
    const WORK_GROUP_SIZE: i64 = 256;
    let mut function = Function {
        name: format!("{name}_start").into(),
        work_group_size: [WORK_GROUP_SIZE as usize, 1, 1],
        ..Function::default()
    };
    let (index, mut max_length) =
        (get_group_id() * WORK_GROUP_SIZE + Expr::new(ExprKind::LocalId(0), Type::Index), Expr::index(0));
    for (name, length) in lengths {
        let store = Op::Store {
            target: Ref::element(name.clone(), [index.clone()]),
            value: Expr::constant(Value::Int(0), WORD),
        };
        function.body.push(Op::If { condition: index.clone().lt(length), body: vec![store], otherwise: vec![] });
        function.buffers.push(BufferUse { name: name.clone(), ty: WORD, written: true });
        add_scalars(&mut function, list_scalars(length));
        max_length = max_length.max(length);
    }
    (function, (max_length + (WORK_GROUP_SIZE - 1)).floor_div(WORK_GROUP_SIZE).to_index())
}

struct LaunchChain<'a> {
    /// The buffers that pass between work-groups, with the types of their values.
    forwarded: IndexMap<&'a Name, Type>,
    fused: Function,
}

impl LaunchChain<'_> {
    fn append(&mut self, function: &Function, groups: &Expr, stride: i64) -> Option<()> {
        for buffer_use in &function.buffers {
            match self.fused.buffers.iter_mut().find(|existing| existing.name == buffer_use.name) {
                Some(existing) => existing.written |= buffer_use.written,
                None if self.forwarded.contains_key(&buffer_use.name) => {
                    self.fused.buffers.push(BufferUse { ty: WORD, ..buffer_use.clone() })
                }
                None => self.fused.buffers.push(buffer_use.clone()),
            }
        }
        add_scalars(&mut self.fused, function.scalars.iter().cloned().chain(list_scalars(groups)));
        self.fused.storage.extend(function.storage.iter().cloned());
        let tile = Expr::scalar(TILE, Type::Index);
        let group_index = tile.clone().floor_div(stride);
        let condition = tile.floor_mod(stride).equals(stride - 1).and(group_index.clone().lt(groups));
        let body = self.rewrite_ops(&function.body, &group_index)?;
        self.fused.body.push(Op::If { condition, body, otherwise: vec![] });
        Some(())
    }

    fn get_words(&self, reference: &Ref) -> Option<Ref> {
        let first = reference.subscripts.first()?.clone() * count_words(*self.forwarded.get(&reference.variable)?);
        Some(Ref::element(reference.variable.clone(), [first]))
    }

    fn rewrite_ops(&mut self, ops: &[Op], group_index: &Expr) -> Option<Vec<Op>> {
        let native = |instruction| Op::Native { instruction: Box::new(instruction), portable: vec![] };
        let mut result = vec![];
        for mut op in ops.iter().cloned() {
            match &mut op {
                Op::Store { target, value } => {
                    *value = value.rewrite(&mut |part| {
                        let words = self.get_words(part.as_load()?)?;
                        let name: Name = format!("received {}", self.fused.storage.len()).into();
                        self.fused.storage.push(Storage {
                            name: name.clone(),
                            ty: part.ty(),
                            space: Space::Private,
                            length: None,
                        });
                        result.push(native(Native::Receive { target: Ref::scalar(name.clone()), words }));
                        Some(Expr::scalar(name, part.ty()))
                    });
                    if let Some(words) = self.get_words(target) {
                        op = native(Native::Send { value: value.cast(self.forwarded[&target.variable]), words });
                    }
                }
                Op::Let { value, .. } if *value == get_group_id() => *value = group_index.clone(),
                Op::Atomic { .. } | Op::Native { .. } => return None,
                _ => {}
            }
            for body in op.blocks_mut() {
                *body = self.rewrite_ops(body, group_index)?;
            }
            let is_unsupported = |part: &Expr| {
                *part == get_group_id() || part.as_load().is_some_and(|reference| self.get_words(reference).is_some())
            };
            if !matches!(op, Op::Let { .. }) && op.exprs().iter().any(|expr| expr.any(&is_unsupported)) {
                return None;
            }
            result.push(op);
        }
        Some(result)
    }
}
