//! Random programs under random scripts: every accepted script must preserve the result of the sequential program.
//!
//! `FORTILE_TRIALS=20000 cargo test --release --test it random -- --nocapture` runs more trials than the default, and
//! `FORTILE_SEED` chooses the first trial.

mod machine;
mod programs;
mod scripts;
mod stencils;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fortile::Kernel;
use fortile::autoschedule::{Choices, Machine, schedule};
use fortile::frontend::Program;
use fortile::ir::{Expr, ExprKind, Name, Node, Timestamp, Value};
use fortile::lower::{Op, OpTree, Plan, lower, walk_ops};
use fortile::runtime::{Arguments, Device, HostArray, Target};
use fortile::transform::{DuplicateInames, ReduceSearch, Step};
use fortile::verify::interpret::{Inputs, Interpreter};
use machine::Memory;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Values of `n` and `m`: partial tiles, several tiles, and loops of one iteration or none.
const SIZES: [(i64, i64); 4] = [(5, 3), (3, 7), (1, 2), (4, 0)];

fn get_seeds(default_count: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = number("FORTILE_SEED").unwrap_or(0);
    first..first + number("FORTILE_TRIALS").unwrap_or(default_count)
}

#[derive(Clone)]
struct Case {
    body: Vec<String>,
    steps: Vec<Step>,
}

/// Lowers a transformed kernel. `None` means that it is rejected.
type Lowering<'a> = &'a dyn Fn(&Kernel) -> Option<Plan>;

fn try_lower(kernel: &Kernel) -> Option<Plan> {
    lower(kernel).ok()
}

impl Case {
    fn unscripted(rng: &mut ChaCha8Rng) -> Self {
        Case { body: programs::body(rng), steps: vec![] }
    }

    /// Steps that do not apply are sampled again. Legality is only checked by lowering.
    fn random(seed: u64) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut case = Case::unscripted(rng);
        let (mut kernel, length) = (case.original(), rng.random_range(1..=5));
        for _ in 0..20 {
            let Some(step) = scripts::step(&kernel, rng).filter(|_| case.steps.len() < length) else { continue };
            match catch_unwind(AssertUnwindSafe(|| kernel.apply(&step))) {
                Ok(Ok(next)) => kernel = next,
                Ok(Err(_)) => continue,
                // `validate` reproduces the panic and reports it.
                Err(_) => {}
            }
            case.steps.push(step);
        }
        case
    }

    fn original(&self) -> Kernel {
        let source = programs::source(&self.body);
        let kernel = Program::parse(&source, "random.f90", &Default::default()).and_then(|program| program.kernel("f"));
        kernel.unwrap_or_else(|error| panic!("{error}\n{source}"))
    }

    /// The plan if the script is accepted. The error describes the miscompilation of an accepted script.
    fn validate(&self, lowering: Lowering) -> Result<Option<Plan>, String> {
        let validate = || {
            let original = self.original();
            let kernel = self.steps.iter().try_fold(original.clone(), |kernel, step| kernel.apply(step));
            let Some(plan) = kernel.ok().and_then(|kernel| lowering(&kernel)) else { return Ok(None) };
            // The scheduler's tiles are longer than a script's.
            let is_shallow = original.statements().iter().all(|cursor| cursor.loops().count() < 3);
            let several_groups = (self.steps.is_empty() && is_shallow).then_some((67, 2));
            for (index, sizes) in SIZES.into_iter().chain(several_groups).enumerate() {
                let inputs = inputs(&original, sizes);
                let Some(expected) = run_sequentially(&original, &inputs) else { continue };
                let actual = machine::run(&plan, &inputs, index % 2 == 0);
                actual
                    .and_then(|actual| compare(&actual, &expected))
                    .map_err(|fault| format!("at (n, m) = {sizes:?}, {fault}"))?;
            }
            Ok(Some(plan))
        };
        catch_unwind(AssertUnwindSafe(validate)).unwrap_or(Err("the compiler panics".into()))
    }

    /// Drops steps and assignments while the case still fails, and describes what is left.
    fn minimize(mut self, lowering: Lowering) -> String {
        let find_smaller_case = |case: &Case| {
            let steps = (0..case.steps.len())
                .map(|index| Case { steps: [&case.steps[..index], &case.steps[index + 1..]].concat(), ..case.clone() });
            let assignments = (0..case.body.len())
                .filter(|index| case.body[*index].contains(" = ") && !case.body[*index].contains("do "));
            let lines = assignments
                .map(|index| Case { body: [&case.body[..index], &case.body[index + 1..]].concat(), ..case.clone() });
            steps.chain(lines).find(|case| case.validate(lowering).is_err())
        };
        while let Some(case) = find_smaller_case(&self) {
            self = case;
        }
        let script: Vec<String> = self.steps.iter().map(Step::to_string).collect();
        format!(
            "{}\n{}\n{}",
            self.validate(lowering).err().unwrap_or_default(),
            self.body.join("\n"),
            script.join("\n")
        )
    }
}

fn inputs(kernel: &Kernel, (n, m): (i64, i64)) -> Memory {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let values = kernel.arguments().map(|variable| {
        let range = match &*variable.name {
            "n" => n..=n,
            "m" => m..=m,
            "at" => 1..=n.max(m),
            _ => -999..=999,
        };
        let length = (n + m + 2).pow(variable.shape.len() as u32);
        (variable.name.clone(), (0..length).map(|_| Value::Int(rng.random_range(range.clone()))).collect())
    });
    values.collect()
}

struct MemoryInputs<'a>(&'a Memory);

impl Inputs for MemoryInputs<'_> {
    fn last_extent(&self, _: &Name) -> i64 {
        unreachable!("no array has an assumed size")
    }

    fn element(&self, variable: &Name, offset: usize) -> Option<Value> {
        self.0.get(variable)?.get(offset).copied()
    }
}

/// `None` when the program reads a local that has no value, as a minimised one may.
fn run_sequentially(kernel: &Kernel, inputs: &Memory) -> Option<Memory> {
    let memory_inputs = MemoryInputs(inputs);
    let mut interpreter = Interpreter::new(kernel, &memory_inputs);
    interpreter.run(&kernel.body).ok()?;
    let results = |name, length| (0..length).map(|index| interpreter.element(name, index)).collect::<Option<_>>();
    inputs.iter().map(|(name, values)| Some((name.clone(), results(name, values.len())?))).collect()
}

fn compare(actual: &Memory, expected: &Memory) -> Result<(), String> {
    for (name, values) in actual {
        if let Some(index) = (0..values.len()).find(|index| values[*index] != expected[name][*index]) {
            return Err(format!("element {index} of `{name}` is {}, not {}", values[index], expected[name][index]));
        }
    }
    Ok(())
}

fn is_parallel(plan: &Plan) -> bool {
    let is_hardware_index = |subexpr: &Expr| matches!(subexpr.kind(), ExprKind::GroupId(_) | ExprKind::LocalId(_));
    let ops = plan.functions.iter().flat_map(|function| walk_ops(&function.body));
    ops.flat_map(Op::exprs).any(|expr| expr.any(&is_hardware_index))
}

/// Validates every case. Returns, for each that is accepted, whether it is parallel and whether it has barriers.
fn accepted(cases: impl Iterator<Item = (u64, Case)>, lowering: Lowering) -> Vec<(bool, bool)> {
    const MAX_FAILURES: usize = 12;
    let (mut kinds, mut failures) = (vec![], vec![]);
    for (seed, case) in cases {
        match case.validate(lowering) {
            Ok(plan) => kinds.extend(plan.map(|plan| {
                (is_parallel(&plan), plan.functions.iter().flat_map(|function| &function.body).any(Op::has_barrier))
            })),
            Err(_) => {
                eprintln!("seed {seed}: {}\n", case.minimize(lowering));
                failures.push(seed);
            }
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    assert!(failures.is_empty(), "the trials with these seeds fail: {failures:?}");
    kinds
}

#[test]
fn accepted_scripts_keep_the_result() {
    let trials = get_seeds(400).count();
    let kinds = accepted(get_seeds(400).map(|seed| (seed, Case::random(seed))), &try_lower);
    let (parallel, barriers) = (kinds.iter().filter(|kind| kind.0).count(), kinds.iter().filter(|kind| kind.1).count());
    println!("{trials} trials: {} accepted, {parallel} of them in parallel, {barriers} with barriers", kinds.len());
    assert!(kinds.len() * 3 >= trials && parallel * 8 >= trials, "too few scripts are accepted");
}

#[test]
fn producers_in_the_tiles_of_their_readers_keep_the_result() {
    let mut counts = [0, 0];
    let cases = get_seeds(120).map(|seed| {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut case = Case { body: stencils::body(rng), steps: vec![] };
        case.steps = stencils::script(case.original(), rng);
        counts[0] += case.steps.iter().filter(|step| matches!(step, Step::ComputeAt(_))).count();
        counts[1] += case.steps.iter().filter(|step| matches!(step, Step::DetourArray(_))).count();
        (seed, case)
    });
    let kinds = accepted(cases, &try_lower);
    println!("{} accepted, with {counts:?} `compute_at` and `detour_array` steps", kinds.len());
    assert!(counts[0] * 8 >= kinds.len() && counts[1] > 0, "too few steps apply");
}

#[test]
fn argmax_reduction_preserves_condition_of_moved_statement() {
    let body =
        ["do i = 1, m", "if (x(i) >= s) then", "s = x(i)", "y(0) = i", "end if", "end do"].map(String::from).into();
    let within = fortile::transform::Match::Id("insn2".into());
    let moved = Step::from(DuplicateInames { inames: vec!["i".into()], within, new_inames: vec![], suffix: None });
    let mut case = Case { body, steps: vec![moved] };
    assert!(matches!(case.validate(&try_lower), Ok(Some(_))));
    case.steps.push(Step::from(ReduceSearch { iname: "i".into(), one_pass: false }));
    assert_eq!(case.validate(&try_lower).err(), None);
}

#[test]
fn regression_scripts_preserve_the_result() {
    let cases = [
        (
            "do i = 2, n\nx(i) = x(i - 1) + z(i)\nend do",
            "knl = lp.scan_iname(knl, 'i', 2, 1, 0)\nknl = lp.add_prefetch(knl, 'x_lanes', '')",
        ),
        (
            "do i = 1, n\nif (z(i) > 0) then\ndo j = 1, m\nif (x(j) >= s) s = x(j)\nend do\nend if\nend do",
            "knl = lp.reduce_search(knl, 'j')",
        ),
        (
            "do i = 1, n\ndo j = 0, n + m + 1\nw(j) = c(i, j)\nend do\ndo k = 1, m\nx(i) = x(i) + w(k + 1)\nend do\nend do",
            "knl = lp.assume_independent(knl, 'i')\nknl = lp.split_iname(knl, 'j', 2, inner_tag='l.0')",
        ),
    ];
    for (body, script) in cases {
        let mut case = Case { body: vec![body.into()], steps: vec![] };
        case.steps = fortile::script::steps(&case.original(), script).unwrap();
        assert!(matches!(case.validate(&try_lower), Ok(Some(_))), "{script}: {:?}", case.validate(&try_lower).err());
    }
}

#[test]
fn the_scheduler_keeps_the_result() {
    for target in [Target::Cuda, Target::C] {
        // A refusal to schedule is a failure here.
        let machine = Machine::typical(target);
        let scheduled = |kernel: &Kernel| {
            let default_schedule = schedule(kernel, machine.clone(), &Choices::new()).unwrap();
            // Half of the programs get other choices, as the tuner would make them.
            let rng = &mut ChaCha8Rng::seed_from_u64(kernel.to_string().len() as u64);
            let choices = default_schedule
                .knobs
                .iter()
                .map(|knob| (knob.name.clone(), *knob.options.choose(rng).unwrap()))
                .collect();
            let tuned = rng.random_bool(0.5).then(|| schedule(kernel, machine.clone(), &choices).ok()).flatten();
            Some(tuned.unwrap_or(default_schedule).plan)
        };
        let case = |seed| {
            let rng = &mut ChaCha8Rng::seed_from_u64(seed);
            (
                seed,
                if seed % 5 == 4 { Case { body: stencils::body(rng), steps: vec![] } } else { Case::unscripted(rng) },
            )
        };
        let kinds = accepted(get_seeds(20).map(case), &scheduled);
        let (trials, parallel) = (kinds.len(), kinds.iter().filter(|kind| kind.0).count());
        println!("{trials} programs scheduled for {target}: {parallel} in parallel");
        assert!(parallel * 3 >= trials, "too few programs run in parallel");
    }
}

#[test]
fn accepted_scripts_keep_the_result_on_devices() {
    let accepted = (0..400)
        .map(Case::random)
        .filter_map(|case| Some((case.validate(&try_lower).ok()?.filter(is_parallel)?, case)));
    let mut count = 0;
    for ((plan, case), target) in accepted.take(12).zip([Target::OpenCl, Target::C].into_iter().cycle()) {
        let original = case.original();
        let inputs = inputs(&original, (9, 6));
        let array = |name: &Name, values: &[Value]| {
            let variable = &original.variables[name];
            HostArray::from_fn(variable.ty, &vec![17; variable.shape.len()], |index| values[index]).unwrap()
        };
        let arguments: Arguments = inputs.iter().map(|(name, values)| (name.clone(), array(name, values))).collect();
        let outputs =
            Device::select(Some(target), None).and_then(|device| device.compile(&plan)?.run(&arguments)).unwrap();
        let actual = outputs.into_iter().map(|(name, array)| (name, array.values().collect())).collect();
        let comparison = compare(&actual, &run_sequentially(&original, &inputs).unwrap());
        assert_eq!(comparison, Ok(()), "on {target}:\n{}\n{:?}", case.body.join("\n"), case.steps);
        count += 1;
    }
    assert_eq!(count, 12);
}

/// Applies `change` to each timestamp of the reference schedule, with the index of its statement.
fn map_timestamps(kernel: &Kernel, change: &dyn Fn(usize, &mut Timestamp)) -> Kernel {
    fn visit(body: &[Node], count: &mut usize, change: &dyn Fn(usize, &mut Timestamp)) -> Vec<Node> {
        let changed = body.iter().map(|node| {
            let mut node = node.with_body(visit(node.body(), count, change));
            if let Node::Statement(statement) = &mut node {
                *count += 1;
                Arc::make_mut(statement).timestamps.iter_mut().for_each(|(_, timestamp)| change(*count, timestamp));
            }
            node
        });
        changed.collect()
    }
    let mut changed = kernel.clone();
    changed.body = visit(&kernel.body, &mut 0, change);
    changed
}

fn weaken_barriers(ops: &mut Vec<Op>, keep_local: bool) {
    ops.retain(|op| keep_local || !matches!(op, Op::Barrier { .. }));
    for op in ops {
        match op {
            Op::Barrier { global_memory } => *global_memory = false,
            Op::Let { body, .. } | Op::Loop { body, .. } | Op::If { body, .. } => weaken_barriers(body, keep_local),
            _ => {}
        }
    }
}

#[test]
fn injected_faults_are_detected() {
    let weakened = |kernel: &Kernel, keep_local| {
        let mut plan = try_lower(kernel)?;
        plan.functions.iter_mut().for_each(|function| weaken_barriers(&mut function.body, keep_local));
        Some(plan)
    };
    let forget_order =
        |_, timestamp: &mut Timestamp| Arc::make_mut(&mut timestamp.time)[timestamp.private_depth..].fill(0.into());
    let faults: [(&str, Lowering); 5] = [
        ("dependences between statements are ignored", &|kernel| {
            try_lower(&map_timestamps(kernel, &|index, timestamp| timestamp.live_range = index as u32))
        }),
        ("dependences carried by the outer loop are ignored", &|kernel| {
            try_lower(&map_timestamps(kernel, &|_, timestamp| {
                timestamp.private_depth = timestamp.private_depth.max(2).min(timestamp.time.len())
            }))
        }),
        ("the sequential order is forgotten", &|kernel| try_lower(&map_timestamps(kernel, &forget_order))),
        ("barriers are left out", &|kernel| weakened(kernel, false)),
        ("barriers do not order global memory", &|kernel| weakened(kernel, true)),
    ];
    for (fault, lowering) in faults {
        let is_caught = |case: Case| {
            case.validate(lowering).is_err_and(|fault| fault.starts_with("at ") && !fault.contains(machine::REFUSED))
        };
        let seed = (0..1000).find(|seed| is_caught(Case::random(*seed)));
        println!("{fault}: caught in trial {}", seed.unwrap_or_else(|| panic!("not caught: {fault}")));
    }
}
