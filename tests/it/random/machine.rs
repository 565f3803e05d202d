//! An interpreter of lowered plans with a race detector.
//!
//! Storage starts undefined, every access is bounds-checked, and each element records its accesses. Races are therefore
//! detected in any execution order. Work-groups and work-items run in ascending or descending order.

use std::cell::RefCell;

use fortile::ir::{Expr, ExprKind, Name, Ref, Space, Type, Value, evaluate};
use fortile::lower::{Function, HostOp, Op, Plan};
use rustc_hash::FxHashMap;

pub type Memory = FxHashMap<Name, Vec<Value>>;
type Names = FxHashMap<Name, Option<Value>>;
type Array = (Space, Type, Vec<Cell>);
type Run<T = ()> = Result<T, String>;

pub const REFUSED: &str = "the launch is refused";

#[derive(Clone, Copy, Default, PartialEq, Debug)]
struct AccessRecord {
    launch: usize,
    group: [i64; 3],
    work_item: [i64; 3],
    /// The number of executed barriers that order this address space.
    epoch: usize,
    atomic: bool,
}

impl AccessRecord {
    fn races_with(&self, other: &AccessRecord) -> bool {
        let is_unordered = self.group != other.group || self.work_item != other.work_item && self.epoch == other.epoch;
        self.launch == other.launch && is_unordered && !(self.atomic && other.atomic)
    }
}

/// `None` is undefined. It may be copied and computed with, but must reach no subscript, condition or result.
#[derive(Clone, Default)]
struct Cell {
    value: Option<Value>,
    writer: Option<AccessRecord>,
    readers: Vec<AccessRecord>,
}

#[derive(Default)]
struct WorkItem {
    id: [i64; 3],
    names: Names,
    private: FxHashMap<Name, Vec<Option<Value>>>,
}

#[derive(Default)]
struct Machine {
    backwards: bool,
    host: Names,
    shared: RefCell<FxHashMap<Name, Array>>,
    launch: usize,
    group: [i64; 3],
    local_epoch: usize,
    global_epoch: usize,
    fault: RefCell<Option<String>>,
}

/// Executes `plan` on `inputs`. Returns the arguments after the call, or a description of the fault.
pub fn run(plan: &Plan, inputs: &Memory, backwards: bool) -> Run<Memory> {
    let mut machine = Machine { backwards, ..Machine::default() };
    let host_context = &WorkItem::default();
    let cells = |values: &[Value]| values.iter().map(|value| Cell { value: Some(*value), ..Cell::default() }).collect();
    for argument in &plan.arguments {
        let (name, ty) = (&argument.variable.name, argument.variable.ty);
        machine.host.extend(argument.variable.is_scalar().then(|| (name.clone(), Some(inputs[name][0]))));
        machine.shared.get_mut().insert(name.clone(), (Space::Global, ty, cells(&inputs[name])));
    }
    for check in &plan.checks {
        if !machine.evaluate_defined(&check.condition, host_context)?.as_bool() {
            return Err(format!("{REFUSED}: {}", check.message));
        }
    }
    for buffer in &plan.buffers {
        let length = machine.evaluate_defined(&buffer.length, host_context)?.as_int().max(0) as usize;
        let contents = buffer.contents.as_deref().map_or(vec![Cell::default(); length], cells);
        machine.shared.get_mut().insert(buffer.name.clone(), (Space::Global, buffer.ty, contents));
    }
    machine.host.extend(plan.host_scalars.iter().map(|(name, ty)| (name.clone(), Some(Value::Int(0).convert(*ty)))));
    machine.run_host(plan, &plan.host)?;
    let shared = machine.shared.into_inner();
    let results = plan.arguments.iter().map(|argument| {
        let name = &argument.variable.name;
        let values: Option<Vec<Value>> = shared[name].2.iter().map(|cell| cell.value).collect();
        Ok((name.clone(), values.ok_or(format!("an undefined value reaches `{name}`"))?))
    });
    results.collect()
}

impl Machine {
    fn list_indices(&self, shape: [i64; 3]) -> Vec<[i64; 3]> {
        let mut indices: Vec<_> = (0..shape[2])
            .flat_map(|z| (0..shape[1]).flat_map(move |y| (0..shape[0]).map(move |x| [x, y, z])))
            .collect();
        if self.backwards {
            indices.reverse();
        }
        indices
    }

    fn run_host(&mut self, plan: &Plan, ops: &[HostOp]) -> Run {
        let host_context = &WorkItem::default();
        for op in ops {
            match op {
                HostOp::Assign { scalar, value } => {
                    _ = self.host.insert(scalar.clone(), self.value(value, host_context)?)
                }
                HostOp::Fetch { scalar, from } => {
                    self.launch += 1;
                    self.host.insert(scalar.clone(), self.load(from, host_context, false)?);
                }
                HostOp::Loop { iname, lower, upper, condition, body } => {
                    for counter in self.range(lower, upper, host_context)? {
                        self.host.insert(iname.clone(), Some(Value::Int(counter)));
                        if !self.is_true(condition, host_context)? {
                            break;
                        }
                        self.run_host(plan, body)?;
                    }
                }
                HostOp::If { condition, body } if self.evaluate_defined(condition, host_context)?.as_bool() => {
                    self.run_host(plan, body)?
                }
                HostOp::If { .. } => {}
                HostOp::Launch { function, groups } => {
                    let [x, y, z] =
                        groups.each_ref().map(|count| self.evaluate_defined(count, host_context).map(Value::as_int));
                    self.launch += 1;
                    for group in self.list_indices([x?, y?, z?]) {
                        self.group = group;
                        self.run_group(&plan.functions[*function])?;
                    }
                }
                HostOp::Stop { message, .. } => return Err(format!("the call stops: {message}")),
            }
        }
        Ok(())
    }

    fn run_group(&mut self, function: &Function) -> Run {
        let (private, local): (Vec<_>, Vec<_>) =
            function.storage.iter().partition(|storage| storage.space == Space::Private);
        for storage in local {
            let cells = vec![Cell::default(); storage.length.unwrap_or(1)];
            self.shared.get_mut().insert(storage.name.clone(), (Space::Local, storage.ty, cells));
        }
        let work_item = |id| {
            let private = private.iter().map(|storage| (storage.name.clone(), vec![None; storage.length.unwrap_or(1)]));
            WorkItem { id, names: Names::default(), private: private.collect() }
        };
        let mut work_items: Vec<WorkItem> =
            self.list_indices(function.work_group_size.map(|count| count as i64)).into_iter().map(work_item).collect();
        self.run_ops(&function.body, &mut work_items)
    }

    /// All work-items execute operations with barriers in lockstep, and the operations between them one at a time.
    fn run_ops(&mut self, ops: &[Op], work_items: &mut [WorkItem]) -> Run {
        for chunk in ops.chunk_by(|first, second| !first.has_barrier() && !second.has_barrier()) {
            let lockstep_count = if chunk[0].has_barrier() { work_items.len() } else { 1 };
            for work_items in work_items.chunks_mut(lockstep_count) {
                chunk.iter().try_for_each(|op| self.run_op(op, work_items))?;
            }
        }
        Ok(())
    }

    fn run_op(&mut self, op: &Op, work_items: &mut [WorkItem]) -> Run {
        match op {
            Op::Store { target, value } => {
                self.store(target, self.value(value, &work_items[0])?, &mut work_items[0], false)
            }
            Op::Atomic { target, op, value } => {
                let operands = self.load(target, &work_items[0], true)?.zip(self.value(value, &work_items[0])?);
                let constant = |operand| Expr::constant(operand, value.ty());
                let result = operands
                    .and_then(|(old, new)| evaluate(&Expr::binary(*op, constant(old), constant(new)), &|_| None));
                self.store(target, result, &mut work_items[0], true)
            }
            Op::Let { iname, value, body } => {
                for work_item in work_items.iter_mut() {
                    work_item.names.insert(iname.clone(), self.value(value, work_item)?);
                }
                self.run_ops(body, work_items)
            }
            Op::Loop { iname, lower, upper, condition, body, .. } => {
                for counter in require_uniform(work_items, |work_item| self.range(lower, upper, work_item))? {
                    work_items
                        .iter_mut()
                        .for_each(|work_item| _ = work_item.names.insert(iname.clone(), Some(Value::Int(counter))));
                    if !require_uniform(work_items, |work_item| self.is_true(condition, work_item))? {
                        break;
                    }
                    self.run_ops(body, work_items)?;
                }
                Ok(())
            }
            Op::If { condition, body, otherwise } => {
                let is_true =
                    require_uniform(work_items, |work_item| self.evaluate_defined(condition, work_item))?.as_bool();
                self.run_ops(if is_true { body } else { otherwise }, work_items)
            }
            Op::Native { portable, .. } => self.run_ops(portable, work_items),
            Op::Barrier { global_memory } => {
                self.local_epoch += 1;
                self.global_epoch += usize::from(*global_memory);
                Ok(())
            }
        }
    }

    fn range(&self, lower: &Expr, upper: &Option<Expr>, work_item: &WorkItem) -> Run<std::ops::RangeInclusive<i64>> {
        let bound = |expr| self.evaluate_defined(expr, work_item).map(Value::as_int);
        Ok(bound(lower)?..=upper.as_ref().map_or(Ok(i64::MAX), bound)?)
    }

    fn is_true(&self, condition: &Option<Expr>, work_item: &WorkItem) -> Run<bool> {
        condition.as_ref().map_or(Ok(true), |condition| self.evaluate_defined(condition, work_item).map(Value::as_bool))
    }

    fn evaluate_defined(&self, expr: &Expr, work_item: &WorkItem) -> Run<Value> {
        self.value(expr, work_item)?.ok_or_else(|| format!("`{expr}` is undefined"))
    }

    fn value(&self, expr: &Expr, work_item: &WorkItem) -> Run<Option<Value>> {
        let leaf = |leaf: &Expr| match leaf.kind() {
            ExprKind::GroupId(axis) => Some(Value::Int(self.group[usize::from(*axis)])),
            ExprKind::LocalId(axis) => Some(Value::Int(work_item.id[usize::from(*axis)])),
            ExprKind::Iname(name) => *work_item.names.get(name).or(self.host.get(name))?,
            _ => self
                .load(leaf.as_load()?, work_item, false)
                .unwrap_or_else(|fault| self.fault.replace(Some(fault)).and(None)),
        };
        let value = evaluate(expr, &leaf);
        self.fault.take().map_or(Ok(value), Err)
    }

    fn offset(&self, array_ref: &Ref, work_item: &WorkItem) -> Run<usize> {
        let index = array_ref
            .subscripts
            .first()
            .map_or(Ok(0), |subscript| self.evaluate_defined(subscript, work_item).map(Value::as_int))?;
        let length = work_item.private.get(&array_ref.variable).map(Vec::len);
        let length = length.or_else(|| Some(self.shared.borrow().get(&array_ref.variable)?.2.len())).unwrap_or(0);
        usize::try_from(index)
            .ok()
            .filter(|index| *index < length)
            .ok_or_else(|| format!("`{array_ref}` is element {index} of {length}"))
    }

    fn create_access_record(&self, space: Space, work_item: &WorkItem, atomic: bool) -> AccessRecord {
        let epoch = if space == Space::Local { self.local_epoch } else { self.global_epoch };
        AccessRecord { launch: self.launch, group: self.group, work_item: work_item.id, epoch, atomic }
    }

    fn load(&self, array_ref: &Ref, work_item: &WorkItem, atomic: bool) -> Run<Option<Value>> {
        if let Some(private) = work_item.private.get(&array_ref.variable) {
            return Ok(private[self.offset(array_ref, work_item)?]);
        } else if let Some(value) = self.host.get(&array_ref.variable).filter(|_| array_ref.subscripts.is_empty()) {
            return Ok(*value);
        }
        let (index, mut shared) = (self.offset(array_ref, work_item)?, self.shared.borrow_mut());
        let (space, _, cells) = shared.get_mut(&array_ref.variable).unwrap();
        let (cell, access) = (&mut cells[index], self.create_access_record(*space, work_item, atomic));
        if let Some(writer) = cell.writer.filter(|writer| writer.races_with(&access)) {
            return Err(format!("race on `{array_ref}`: {writer:?} writes and {access:?} reads"));
        }
        // Work-groups run sequentially, so a later write that races with any reader races with one of the last few.
        let is_equivalent = |reader: &AccessRecord| reader.group == access.group && reader.atomic == access.atomic;
        let is_superseded = |reader: &AccessRecord| {
            is_equivalent(reader) && (reader.epoch < access.epoch || reader.work_item == access.work_item)
        };
        cell.readers.retain(|reader| reader.launch == access.launch && !is_superseded(reader));
        if cell.readers.iter().filter(|reader| is_equivalent(reader)).count() < 2 {
            cell.readers.drain(..cell.readers.len().saturating_sub(8));
            cell.readers.push(access);
        }
        Ok(cell.value)
    }

    /// A store of the value that the element already holds is not a race.
    fn store(&self, array_ref: &Ref, value: Option<Value>, work_item: &mut WorkItem, atomic: bool) -> Run {
        let index = self.offset(array_ref, work_item)?;
        if let Some(private) = work_item.private.get_mut(&array_ref.variable) {
            private[index] = value;
            return Ok(());
        }
        let mut shared = self.shared.borrow_mut();
        let (space, ty, cells) = shared.get_mut(&array_ref.variable).unwrap();
        let (cell, access) = (&mut cells[index], self.create_access_record(*space, work_item, atomic));
        let value = value.map(|value| value.convert(*ty));
        if value == cell.value {
            return Ok(());
        } else if let Some(other) = cell.writer.iter().chain(&cell.readers).find(|other| other.races_with(&access)) {
            return Err(format!("race on `{array_ref}`: {other:?} accesses it and {access:?} writes"));
        }
        (cell.value, cell.writer) = (value, Some(access));
        Ok(())
    }
}

fn require_uniform<T: PartialEq>(work_items: &[WorkItem], value: impl Fn(&WorkItem) -> Run<T>) -> Run<T> {
    let mut values = work_items.iter().map(value).collect::<Run<Vec<T>>>()?;
    values.dedup();
    if values.len() == 1 { Ok(values.remove(0)) } else { Err("the work-items diverge around a barrier".into()) }
}
