//! Generates valid, deterministic Fortran programs.
//!
//! Two invariants let the results be compared without false alarms.
//!
//! - Stored values are bounded by `MAX_REAL` and `MAX_INTEGER`, and each expression carries a bound on its magnitude.
//!   Nothing overflows, and no NaN arises.
//! - Every value that a statement reads is reproducible bit for bit. Without `--strict-fp`, each product is
//!   parenthesized and each reduction has exactly representable partial results. Results that may be rounded
//!   differently are positive, go to variables that nothing else reads, and have a tolerance.

mod calls;
mod constructs;
mod expressions;
mod host;
mod loops;
mod reductions;
mod scope;
mod variables;

use crate::options::Options;
use crate::program::{Callee, Precision, Program, Statement, Variable};
use crate::random::Random;
use scope::Scope;

/// The bound on a stored real value, and on each part of a complex one.
const MAX_REAL: f64 = 2.0;
const MAX_INTEGER: f64 = 1000.0;
/// The bound on `n*m`, and on `n` and `m`.
const MAX_ELEMENT_COUNT: f64 = 40_000.0;
const MAX_NESTING_DEPTH: usize = 2;

struct Generator<'a> {
    random: &'a Random,
    options: &'a Options,
    seed: u64,
    /// The precision of most variables.
    precision: Precision,
    /// Whether arrays are declared as in Fortran 77.
    is_legacy_style: bool,
    name_count: usize,
    variables: Vec<Variable>,
    callees: Vec<Callee>,
}

type Production<'a> = fn(&mut Generator<'a>, &Scope) -> Statement;

impl<'a> Generator<'a> {
    fn create_name(&mut self, prefix: &str) -> String {
        self.name_count += 1;
        format!("{prefix}{}", self.name_count)
    }

    /// Generates a statement or construct of the entry procedure, outside all loops over rows and columns.
    fn generate_statement(&mut self, scope: &Scope) -> Statement {
        let nested_weight = |weight| if scope.nesting_budget > 0 { weight } else { 0 };
        let productions: [(usize, Production<'a>); _] = [
            (8, Self::generate_vector_loop),
            (8, Self::generate_matrix_loop),
            (4, Self::generate_independent_loop),
            (4, Self::generate_array_assignment),
            (2, Self::generate_matrix_assignment),
            (1, Self::generate_while_loop),
            (1, Self::generate_associate),
            (3, Self::generate_mean_and_use),
            (3, Self::generate_segment_loop),
            (2, Self::generate_assignment),
            (2, Self::generate_reallocation),
            (3, Self::generate_approximate_loop),
            (7, Self::generate_exact_reduction),
            (3, Self::generate_intrinsic_reduction),
            (2, Self::generate_search),
            (2, Self::generate_matrix_product),
            (3, Self::generate_approximate_reduction),
            (3, Self::generate_order_dependent_sum),
            (2, Self::generate_extreme_product),
            (6, Self::generate_call),
            (3, Self::generate_column_overrun),
            (3, Self::generate_host_statement),
            (nested_weight(6), Self::generate_conditional),
            (nested_weight(2), Self::generate_time_loop),
            (nested_weight(2), Self::generate_internal_call),
            // A `return` inside a construct could skip a `deallocate` statement.
            (if scope.nesting_budget == MAX_NESTING_DEPTH { 1 } else { 0 }, Self::generate_early_return),
            (nested_weight(3), Self::generate_temporary_array),
            (nested_weight(2), Self::generate_pointer_association),
            (nested_weight(if self.options.is_preprocessed { 8 } else { 0 }), Self::generate_preprocessor_conditional),
            (if self.options.has_flag("-fopenmp") { 8 } else { 1 }, Self::generate_openmp_statement),
        ];
        self.random.choose_weighted(&productions)(self, scope)
    }

    fn generate_statements(&mut self, scope: &Scope, count: usize) -> Vec<Statement> {
        (0..count).map(|_| self.generate_statement(scope)).collect()
    }
}

/// Empty, minimal, small, medium and large sizes, in a random order.
fn generate_sizes(random: &Random) -> Vec<(usize, usize)> {
    let mut sizes = vec![
        random.choose(&[(0, 0), (0, 3), (0, 1), (4, 0)]),
        (random.draw(1..=2), random.draw(1..=2)),
        (random.draw(3..=9), random.draw(2..=6)),
        (random.draw(30..=300), random.draw(3..=20)),
        match random.draw_bool(70) {
            true => (random.draw(3000..=13_000), random.draw(2..=3)),
            false => (random.draw(65..=150), random.draw(65..=130)),
        },
    ];
    random.shuffle(&mut sizes);
    sizes
}

pub fn generate_program(seed: u64, options: &Options) -> Program {
    let random = &Random::new(seed, 0);
    let mut generator = Generator {
        random,
        options,
        seed,
        precision: random.choose(&Precision::ALL),
        is_legacy_style: random.draw_bool(25),
        name_count: 0,
        variables: vec![],
        callees: vec![],
    };
    let scope = generator.declare_entry_scope();
    let is_called_in_parallel_region = options.has_flag("-fopenmp") && random.draw_bool(20);
    let body = match is_called_in_parallel_region {
        true => (0..2).map(|_| generator.generate_orphaned_construct(&scope)).collect(),
        false => generator.generate_statements(&scope, random.draw(1..=3)),
    };
    // If the entry procedure stays on the host and a callee is offloaded, the host would read stale kept arrays.
    let may_keep_arrays = generator.callees.iter().all(|callee| !callee.text.starts_with("subroutine"));
    let keeps_arrays = may_keep_arrays && random.draw_bool(if options.target == "c" { 5 } else { 50 });
    let program = Program {
        seed,
        body,
        variables: generator.variables,
        callees: generator.callees,
        sizes: generate_sizes(random),
        repetition_count: if keeps_arrays || random.draw_bool(20) { 2 } else { 1 },
        prefers_external_entry: generator.is_legacy_style,
        keeps_arrays,
        is_called_in_parallel_region,
    };
    program.remove_unused()
}
