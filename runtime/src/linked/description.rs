//! What `fortile build` stores in a library about one procedure. It is serialized as JSON.

use serde::{Deserialize, Serialize};

use crate::code::{DeviceCode, IndexWidth, Target};
use crate::plan::{ExprId, Expressions, HostPlan};

#[derive(Serialize, Deserialize)]
pub struct ProcedureDescription {
    pub name: String,
    pub target: Target,
    pub program: StoredProgram,
    /// The variant that tests subscripts, if a call can need it.
    pub guarded_program: Option<StoredProgram>,
    pub inspector: Option<Inspector>,
    /// A call may reach a statement that only the original code can run, and has to start again there.
    pub may_restart: bool,
    /// Those of `arrays` and `assumptions`. Their variables are the program's arguments.
    pub expressions: Expressions,
    /// The arguments in memory: arrays, and scalars that may be written.
    pub arrays: Vec<ArrayDescription>,
    /// The checks that a script has added. A call that fails one of them stops. For any other, the original code runs.
    pub assumptions: Vec<ExprId>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredProgram {
    pub plan: HostPlan,
    pub code: Vec<(IndexWidth, DeviceCode)>,
}

/// Host code that computes how far data-dependent subscripts reach into assumed-size arrays.
///
/// It takes the procedure's arguments, none of which it writes, and then one 64-bit element count for each argument.
#[derive(Serialize, Deserialize)]
pub struct Inspector {
    pub program: StoredProgram,
    /// The arguments whose element counts it computes.
    pub measured_arguments: Vec<usize>,
    /// The arrays that it reads.
    pub read_arguments: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct ArrayDescription {
    pub argument: usize,
    /// Elements. A lower bound if `may_reach_further`.
    pub length: ExprId,
    pub may_reach_further: bool,
    /// The declared lower bound of each axis.
    pub lower_bounds: Vec<ExprId>,
    /// The extent of each axis but the last.
    pub leading_extents: Vec<ExprId>,
    pub accesses: Vec<Access>,
}

/// A box of zero-based subscripts that a call may access.
#[derive(Serialize, Deserialize)]
pub struct Access {
    pub kind: AccessKind,
    /// The access happens only if all of these hold.
    pub conditions: Vec<ExprId>,
    /// The first and last subscript along each axis. `None` stands for the whole axis.
    pub ranges: Vec<Option<[ExprId; 2]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AccessKind {
    Read,
    /// Writes any subset of the box.
    MayWrite,
    /// Writes every element of the box.
    MustWrite,
    /// Writes every element of the box before the call reads it.
    Initialize,
}
