//! Differential test: random Fortran programs must give the same results with a library from `fortile build` as with
//! gfortran alone. `docs/checking.md` describes the method and the environment variables.

mod compare;
mod driver;
mod generator;
mod harness;
mod layout;
mod options;
mod program;
mod random;
mod reduce;

use std::ops::Range;
use std::path::{Path, PathBuf};

use harness::{Batch, Failure, Outcome, Toolchain};
use options::{BATCH_SIZE, Options};
use program::Program;

/// The test fails if a smaller share of the programs launches a kernel.
const MIN_OFFLOADED_PERCENT: usize = 70;
/// Parts of several batches. Seeds 1 and 401 run on OpenCL, the second with kept arrays and a call that reallocates.
/// Seed 926 has a compensated sum that is long enough to span two work-groups of a scan.
const DEFAULT_SEEDS: [Range<u64>; 6] = [1..2, 8..12, 16..28, 32..36, 401..402, 926..927];

fn read_number(variable: &str) -> Option<u64> {
    let value = std::env::var(variable).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{variable} is `{value}`, expected a non-negative integer")))
}

/// `FORTILE_TRIALS` seeds from `FORTILE_SEED` on. `default_seeds` applies if neither variable is set.
fn select_seeds(default_seeds: impl Iterator<Item = u64>) -> Vec<u64> {
    match (read_number("FORTILE_SEED"), read_number("FORTILE_TRIALS")) {
        (None, None) => default_seeds.collect(),
        (first_seed, count) => (first_seed.unwrap_or(0)..).take(count.unwrap_or(1) as usize).collect(),
    }
}

fn get_directory(toolchain: Toolchain, name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("differential/{toolchain:?}-{name}"))
}

fn remove_directory(directory: &Path) {
    std::fs::remove_dir_all(directory).unwrap_or_else(|error| panic!("cannot remove {}: {error}", directory.display()));
}

fn print_failure(seed: u64, batch: &Batch, Failure { kind, message }: &Failure) {
    let (options, directory, source) = (batch.options, batch.directory.display(), batch.format_library_source());
    println!("seed {seed}: {kind:?}: {message}\ncommand: {options}\ndirectory: {directory}\n{source}");
}

/// Tests `program` in a build of its own. If it fails, prints it and keeps its directory.
fn test_alone(toolchain: Toolchain, options: &Options, program: &Program) -> Outcome {
    let directory = &get_directory(toolchain, &format!("seed-{}", program.seed));
    let test = |program: &Program| {
        Batch { options, programs: std::slice::from_ref(program), directory }.test(toolchain).remove(0)
    };
    let (mut program, mut outcome) = (program.clone(), test(program));
    if let Err(failure) = &outcome
        && read_number("FORTILE_REDUCE") == Some(1)
    {
        program = reduce::reduce_program(program, |reduced| test(reduced).is_err_and(|new| new.kind == failure.kind));
        outcome = test(&program).and(outcome);
    }
    match &outcome {
        Ok(_) => remove_directory(directory),
        Err(failure) => print_failure(program.seed, &Batch { options, programs: &[program], directory }, failure),
    }
    outcome
}

/// Tests `programs` in one build, and then each one that fails alone.
fn test_batch(toolchain: Toolchain, options: &Options, programs: &[Program]) -> Vec<Outcome> {
    if let [program] = programs {
        return vec![test_alone(toolchain, options, program)];
    }
    let directory = &get_directory(toolchain, &format!("batch-{}", programs[0].seed));
    let batch = Batch { options, programs, directory };
    let batch_outcomes = batch.test(toolchain);
    let retest =
        |(program, outcome): (_, &Outcome)| outcome.clone().or_else(|_| test_alone(toolchain, options, program));
    let outcomes: Vec<Outcome> = programs.iter().zip(&batch_outcomes).map(retest).collect();
    if let Some(index) = batch_outcomes.iter().position(Result::is_err)
        && let Err(failure) = &batch_outcomes[index]
        && outcomes.iter().all(Result::is_ok)
    {
        // The failure is intermittent, or needs several programs in one library.
        print_failure(programs[index].seed, &batch, failure);
        return batch_outcomes;
    }
    remove_directory(directory);
    outcomes
}

/// Returns the target and the `FORTILE_REPORT` text of each program, and panics if any program fails.
fn test_seeds(toolchain: Toolchain, seeds: &[u64]) -> Vec<(&'static str, String)> {
    let (mut reports, mut failed_seeds, mut call_count) = (vec![], vec![], 0);
    for batch_seeds in seeds.chunk_by(|first, second| first / BATCH_SIZE == second / BATCH_SIZE) {
        let options = Options::generate(batch_seeds[0] / BATCH_SIZE);
        let programs: Vec<_> = batch_seeds.iter().map(|seed| generator::generate_program(*seed, &options)).collect();
        for (program, outcome) in programs.iter().zip(test_batch(toolchain, &options, &programs)) {
            call_count += program.sizes.len() * program.repetition_count;
            match outcome {
                Ok(report) => reports.push((options.target, report)),
                Err(_) => failed_seeds.push(program.seed),
            }
        }
    }
    println!("{toolchain:?}: {} programs, {call_count} calls", seeds.len());
    assert!(failed_seeds.is_empty(), "failed seeds: {failed_seeds:?}");
    reports
}

/// The values of every member `key` in the JSON text `report`.
fn find_counts(report: &str, key: &str) -> Vec<usize> {
    let parse_count =
        |text: &str| text.trim_start().split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok();
    report.split(&format!("\"{key}\":")).skip(1).filter_map(parse_count).collect()
}

#[test]
fn linked_libraries_agree_with_gfortran() {
    let reports = test_seeds(Toolchain::Library, &select_seeds(DEFAULT_SEEDS.into_iter().flatten()));
    let is_offloaded = |report: &str| find_counts(report, "launches").iter().any(|count| *count > 0);
    let offloaded_count = reports.iter().filter(|(_, report)| is_offloaded(report)).count();
    let opencl_count = reports.iter().filter(|(target, _)| *target == "opencl").count();
    println!("{opencl_count} programs ran on OpenCL; {offloaded_count} of {} launched a kernel", reports.len());
    let sum_counts = |key| reports.iter().flat_map(|(_, report)| find_counts(report, key)).sum::<usize>();
    println!("{} calls of offloaded regions, {} of them on the host", sum_counts("calls"), sum_counts("host_calls"));
    // The share is meaningless for the few programs that reproduce a failure.
    assert!(
        reports.len() < 20 || 100 * offloaded_count >= MIN_OFFLOADED_PERCENT * reports.len(),
        "{offloaded_count} of {} programs launched a kernel, expected at least {MIN_OFFLOADED_PERCENT}%",
        reports.len()
    );
}

#[test]
fn generated_programs_pass_run_time_checks() {
    test_seeds(Toolchain::CheckedGfortran, &select_seeds(0..2 * BATCH_SIZE));
}
