//! Access, dependence, privatization and range analyses of kernels.

#![warn(missing_docs)]

mod access;
mod conflict;
mod constraint_system;
mod counts;
mod facts;
mod formula;
mod live_range;
mod order;
mod pairs;
mod parallelism;
mod polynomial;
mod range;
mod reduction;
#[cfg(test)]
mod tests;

pub use access::{
    Access, collect_accesses, collect_conditional_loads, collect_control_reads, group_accesses_by_variable,
};
pub use conflict::{Conflict, describe_instance, find_common_loops};
pub use constraint_system::ConstraintSystem;
pub use counts::Counts;
pub use facts::Facts;
pub use formula::Formula;
pub use live_range::{assign_timestamps, compute_sequential_time, find_carried_read, find_live_out_reads};
pub use order::{ExecutionOrder, check_order, remove_subsumed_reads};
pub(crate) use pairs::{group_indices_by_key, list_candidate_pairs};
pub use parallelism::{CarriedDependence, Dependences, Parallelism, classify_loops};
pub use polynomial::Count;
pub use range::{BoundKind, as_bound, as_inequalities, compute_bound, relax_over_loops, trip_count};
pub use reduction::Reduction;
