//! Analyses of a procedure's syntax tree that let part of it become a kernel while the rest stays on the host.
//!
//! A *region* is a run of consecutive statements of one block, with a single entry and a single exit.
//!
//! | file | result |
//! | --- | --- |
//! | `references` | the variables and procedures that one statement refers to |
//! | `node`, `body` | the statements of a procedure in preorder, with their nesting and jumps |
//! | `liveness` | the local scalars that are live before and after each statement |
//! | `scope` | which local variables a region takes as arguments |
//! | `host_arrays`, `synchronization` | the arrays that host statements access, and where to synchronize them |

mod body;
mod host_arrays;
mod liveness;
mod node;
mod print;
mod references;
mod scope;
mod synchronization;

pub(crate) use body::ProcedureBody;
pub(crate) use host_arrays::{ArrayGuard, HostArray, Transfer};
pub(super) use print::print_expression;
pub(super) use scope::RegionScope;
pub(crate) use synchronization::{Placement, Synchronization};
