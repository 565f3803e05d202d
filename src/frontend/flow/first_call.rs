//! Evaluates first-call initialization at compile time: `if (first) then; pi = 4*atan(1.0); first = .false.`
//!
//! Such a block reads only constants, so it is interpreted here. Its assignments to unsaved variables remain, guarded
//! by a new saved flag. Unless they are dead, the block must run in the kernel instead.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::step::{Step, StepSource, collect_written_variables, walk_steps};
use super::variables::{VariableKind, Variables, get_base_name};
use crate::frontend::limits::{OPERATIONS, TABLE_ELEMENTS};
use crate::ir::{Expr, ExprKind, Name, Ref, Type, Value, evaluate};

/// The values that a block assigns, by variable and linear index.
type Memory = IndexMap<Name, FxHashMap<usize, Value>>;

/// Skips the blocks of `run_time_flags`. Returns each new flag with the flag that it replaces.
pub fn fold_initialization_blocks(
    steps: &mut [Step],
    variables: &mut Variables,
    run_time_flags: &FxHashSet<Name>,
) -> FxHashMap<Name, Name> {
    let mut residual_flags = FxHashMap::default();
    if variables.saved_usages.is_empty() {
        return residual_flags;
    }
    let usages = variables.saved_usages.iter().filter(|(_, usage)| usage.has_elided_store);
    let stored_elsewhere: FxHashSet<Name> = usages.map(|(name, _)| name.clone()).collect();
    let modified = &collect_written_variables(steps) | &stored_elsewhere;
    // A procedure that is inlined twice has its block twice.
    let mut blocks: IndexMap<Name, Vec<&[Step]>> = IndexMap::new();
    walk_steps(steps, &mut |step| {
        if let Some((flag, block)) =
            match_initialization_block(step, variables).filter(|(flag, _)| modified.contains(*flag))
        {
            blocks.entry(flag.clone()).or_default().push(block);
        }
    });
    let mut budget = OPERATIONS.max;
    let mut folded_blocks = FxHashMap::default();
    for (flag, blocks) in blocks.into_iter().filter(|(flag, _)| !run_time_flags.contains(flag)) {
        let mut run = |block| {
            let (memory, inames) = Default::default();
            let mut interpreter = Interpreter { variables, modified: &modified, memory, inames, budget: &mut budget };
            interpreter.run(block).map(|()| interpreter.memory)
        };
        let Some(memories) = blocks.iter().map(|block| run(block)).collect::<Option<Vec<Memory>>>() else { continue };
        let select_saved = |memory: &Memory| -> Memory {
            memory.clone().into_iter().filter(|(name, _)| variables.declarations[name].saved).collect()
        };
        let state = select_saved(&memories[0]);
        let count_stores = |steps: &[Step]| {
            let mut count = 0;
            walk_steps(steps, &mut |step| {
                count += usize::from(matches!(step, Step::Assign(target, ..) if state.contains_key(&target.variable)));
            });
            count
        };
        let tables = state.keys().collect();
        if memories.iter().all(|memory| select_saved(memory) == state)
            && state.contains_key(&flag)
            && state.keys().all(|name| !stored_elsewhere.contains(name))
            && count_stores(steps) == blocks.iter().map(|block| count_stores(block)).sum::<usize>()
            && is_read_only_after(steps, &flag, &tables, variables)
        {
            folded_blocks.insert(flag, memories.into_iter());
        }
    }
    let mut tables = vec![];
    for step in steps {
        step.walk_mut(&mut |step| {
            let flag = match_initialization_block(step, variables).map(|(flag, _)| flag.clone());
            let Some((memory, flag)) = flag.and_then(|flag| Some((folded_blocks.get_mut(&flag)?.next()?, flag))) else {
                return;
            };
            let Step::If { condition, then_body, source, .. } = step else { return };
            let span = variables.declarations[&flag].span.clone();
            let is_first = variables.add(get_base_name(&flag), VariableKind::Local, Type::BOOL, 0, &span);
            variables.declarations[&is_first].saved = true;
            residual_flags.insert(is_first.clone(), flag);
            let (constant, rest): (Vec<_>, Vec<_>) =
                memory.into_iter().partition(|(name, _)| variables.declarations[name].saved);
            let rest = rest.iter().map(|(name, values)| (name, values[&0])).chain([(&is_first, Value::Bool(false))]);
            *then_body = rest.map(|(name, value)| create_assignment(name, value, variables, source)).collect();
            *condition = Expr::scalar(is_first, Type::BOOL);
            tables.extend(constant);
        });
    }
    for (name, values) in tables {
        let declaration = &mut variables.declarations[&name];
        let length = declaration.shape.iter().filter_map(|dim| dim.extent.as_ref()?.as_int()).product::<i64>();
        declaration.initial.resize(length as usize, Value::Int(0).convert(declaration.ty));
        values.into_iter().for_each(|(position, value)| declaration.initial[position] = value);
    }
    residual_flags
}

fn create_assignment(name: &Name, value: Value, variables: &Variables, source: &StepSource) -> Step {
    Step::Assign(
        Ref::scalar(name.clone()),
        Expr::constant(value, variables.declarations[name].ty),
        source.without_number(),
    )
}

/// Matches an `if` that tests one saved scalar whose initial value satisfies the condition. Returns the flag and the
/// body.
fn match_initialization_block<'a>(step: &'a Step, variables: &Variables) -> Option<(&'a Name, &'a [Step])> {
    let Step::If { condition, then_body, else_body, .. } = step else { return None };
    let [flag] = condition.loads()[..] else { return None };
    let is_flag = else_body.is_empty() && flag.subscripts.is_empty() && variables.declarations[&flag.variable].saved;
    let is_initially_true =
        is_flag && evaluate(condition, &|leaf| variables.get_initial_value(leaf.as_load()?))?.as_bool();
    is_initially_true.then_some((&flag.variable, then_body))
}

/// Whether the initialization block of `flag` dominates every read of `tables`.
fn is_read_only_after(steps: &[Step], flag: &Name, tables: &FxHashSet<&Name>, variables: &Variables) -> bool {
    let is_initialization =
        |step: &&Step| match_initialization_block(step, variables).is_some_and(|(block_flag, _)| block_flag == flag);
    steps.iter().take_while(|step| !is_initialization(step)).all(|step| {
        let bodies = match step {
            Step::If { then_body, else_body, .. } => vec![then_body, else_body],
            Step::Loop(inner) => vec![&inner.body],
            _ => vec![],
        };
        step.exprs().into_iter().flat_map(Expr::loads).all(|array_ref| !tables.contains(&array_ref.variable))
            && bodies.into_iter().all(|body| is_read_only_after(body, flag, tables, variables))
    })
}

/// Interprets steps that read only constants and values that they have assigned themselves.
struct Interpreter<'a> {
    variables: &'a Variables,
    modified: &'a FxHashSet<Name>,
    memory: Memory,
    inames: FxHashMap<Name, i64>,
    budget: &'a mut usize,
}

impl Interpreter<'_> {
    fn run(&mut self, steps: &[Step]) -> Option<()> {
        *self.budget = self.budget.checked_sub(steps.len().max(1))?;
        steps.iter().try_for_each(|step| match step {
            Step::Assign(target, value, _) => self.assign(target, value),
            Step::If { condition, then_body, else_body, .. } => {
                self.run(if self.evaluate(condition)?.as_bool() { then_body } else { else_body })
            }
            Step::Loop(inner) => {
                for counter in
                    0..inner.count.as_ref().map_or(Some(i64::MAX), |count| self.evaluate(count).map(Value::as_int))?
                {
                    if let Some(flag) = &inner.flag
                        && !self.memory.get(flag)?.get(&0)?.as_bool()
                    {
                        break;
                    }
                    self.inames.insert(inner.iname.clone(), counter);
                    self.run(&inner.body)?;
                }
                Some(())
            }
            Step::Undefine(_) | Step::AssumeEqualExtents(_) => Some(()),
            _ => None,
        })
    }

    fn assign(&mut self, target: &Ref, value: &Expr) -> Option<()> {
        let declaration = &self.variables.declarations[&target.variable];
        let length = declaration
            .shape
            .iter()
            .try_fold(1i64, |length, dim| length.checked_mul(dim.extent.as_ref()?.as_int()?))?;
        if declaration.role().is_some()
            || !(declaration.saved || declaration.shape.is_empty())
            || length as usize > TABLE_ELEMENTS.max
        {
            return None;
        }
        let (position, value) = (self.compute_linear_index(target)?, self.evaluate(value)?.convert(declaration.ty));
        self.memory.entry(target.variable.clone()).or_default().insert(position, value);
        Some(())
    }

    fn compute_linear_index(&self, array_ref: &Ref) -> Option<usize> {
        let subscripts =
            array_ref.subscripts.iter().map(|subscript| Some(Expr::index(self.evaluate(subscript)?.as_int())));
        self.variables
            .get_linear_index(&Ref::element(array_ref.variable.clone(), subscripts.collect::<Option<Vec<_>>>()?))
    }

    fn evaluate(&self, expr: &Expr) -> Option<Value> {
        evaluate(expr, &|leaf| match leaf.kind() {
            ExprKind::Iname(name) => self.inames.get(name).copied().map(Value::Int),
            ExprKind::Load(array_ref) if self.modified.contains(&array_ref.variable) => {
                self.memory.get(&array_ref.variable)?.get(&self.compute_linear_index(array_ref)?).copied()
            }
            ExprKind::Load(array_ref) => {
                let declaration = Some(&self.variables.declarations[&array_ref.variable])
                    .filter(|declaration| declaration.role().is_none())?;
                declaration.initial.get(self.compute_linear_index(array_ref)?).copied()
            }
            _ => None,
        })
    }
}
