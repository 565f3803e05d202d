//! From a transformed kernel to a plan: launches, barriers and storage. `pipeline` lists the passes.

mod allocated;
mod assignment;
mod async_copies;
mod barriers;
mod bounds_checks;
mod canonicalize;
mod chain;
mod checked_accesses;
mod counts;
mod device;
mod dump;
mod hardware;
mod host;
mod launches;
mod layout;
mod load_hoisting;
mod mma;
mod ownership;
mod padding;
mod parameters;
mod pipeline;
mod plan;
mod simd;
mod simplify;
mod storage;
mod tables;
#[cfg(test)]
mod tests;
mod traversal;
mod verifier;
mod warps;
mod width;

pub(crate) use checked_accesses::get_actual_length_name;
pub(crate) use layout::offset as compute_offset;
pub use pipeline::lower;
pub(crate) use pipeline::{list_pass_names, lower_with_observer};
pub use plan::{Argument, Buffer, BufferUse, Check, Function, HostOp, Native, Op, Plan, Storage};
pub use traversal::{OpTree, mutate_ops, walk_exprs, walk_ops};
