//! The lowered plan: what the host does and what each launch runs, for every target.
//!
//! In a plan, a scalar held by value has no subscript. Anything in memory has exactly one: the zero-based
//! offset of its element. Rules are expanded. Names are unique within the plan but may be any text.

use crate::diag::Span;
use crate::ir::{BinaryOp, Expr, Name, Ref, Space, Type, Value, Variable};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub name: Name,
    /// In the order of the call.
    pub arguments: Vec<Argument>,
    /// Conditions on the scalar arguments, tested in order before anything runs.
    pub checks: Vec<Check>,
    /// Array arguments, each with a condition under which its affine subscripts are in bounds regardless of
    /// data-dependent guards. A call that violates one may still be valid, and runs the `guarded` variant.
    pub bounds_check_conditions: Vec<(Name, Expr)>,
    /// Device memory that lives for one call.
    pub buffers: Vec<Buffer>,
    /// Temporaries of a work-group that are in global memory only for their size, with their bytes.
    pub large_tiles: Vec<(Name, i64)>,
    /// Scalars that the host computes and passes to launches by value. They are initialized to zero.
    pub host_scalars: Vec<(Name, Type)>,
    pub host: Vec<HostOp>,
    pub functions: Vec<Function>,
    /// Bounds on the magnitude of loop counters and offsets, from the scalar arguments. `Index` may have 32 bits
    /// when each is below 2^30. `None` when it always needs 64.
    pub index_bounds: Option<Vec<Expr>>,
    /// Forbids reassociating floating-point operations.
    pub strict_fp: bool,
    /// Forbids contracting a multiplication and an addition into one rounding.
    pub no_fp_contract: bool,
}

#[derive(Clone, Debug)]
pub struct Argument {
    /// The declaration. The extent of an assumed-size axis is `None` here too.
    pub variable: Variable,
    /// `None` for a scalar that is never written: the host holds its value. Otherwise the argument is a device
    /// buffer, which needs at least this many elements. Scalars that are written are buffers of one element.
    pub length: Option<Expr>,
    /// An assumed-size array whose subscripts depend on data, so that `length` is only a lower bound.
    pub has_data_dependent_extent: bool,
    /// Some statement reads it.
    pub read: bool,
    /// Some statement may write it.
    pub written: bool,
    /// The value that the kernel was specialised to, which a caller may therefore omit.
    pub fixed: Option<Value>,
}

/// A call is refused with the message unless the condition holds.
///
/// Here, in lengths, in shapes and in `index_bounds`, a scalar argument without a subscript is its value on entry,
/// even if it is written later.
#[derive(Clone, Debug)]
pub struct Check {
    pub condition: Expr,
    pub message: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: Name,
    pub ty: Type,
    /// Elements, from the scalar arguments. May be zero or negative, for no elements.
    pub length: Expr,
    /// The contents of a read-only table. Other buffers start undefined.
    pub contents: Option<Vec<Value>>,
}

/// An operation of the host program. Its expressions read only scalars held by value and the inames of host loops.
#[derive(Clone, Debug)]
pub enum HostOp {
    /// Sets a host scalar.
    Assign {
        scalar: Name,
        value: Expr,
    },
    /// Waits for earlier launches and copies one element of a buffer into a host scalar.
    Fetch {
        scalar: Name,
        from: Ref,
    },
    /// Counts from `lower` to `upper` inclusive, while the condition holds before an iteration.
    Loop {
        iname: Name,
        lower: Expr,
        upper: Option<Expr>,
        condition: Option<Expr>,
        body: Vec<HostOp>,
    },
    If {
        condition: Expr,
        body: Vec<HostOp>,
    },
    /// Runs `functions[function]`. Nothing runs when a number of work-groups is below one.
    Launch {
        function: usize,
        groups: [Expr; 3],
    },
    /// Refuses the call.
    Stop {
        message: String,
        span: Span,
    },
}

/// Device code that every work-item of every work-group runs.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: Name,
    /// The work-group size along each axis.
    pub work_group_size: [usize; 3],
    /// Arguments and plan buffers that it uses. No two overlap.
    pub buffers: Vec<BufferUse>,
    /// The parameters passed by value: scalar arguments, host scalars and inames of host loops, as they appear in
    /// `body`.
    pub scalars: Vec<Expr>,
    pub storage: Vec<Storage>,
    /// Loops that carry no dependences except through private scalars and reductions into invariant elements.
    pub vector_loops: Vec<Name>,
    pub body: Vec<Op>,
}

#[derive(Clone, Debug)]
pub struct BufferUse {
    pub name: Name,
    pub ty: Type,
    pub written: bool,
}

/// A private or local variable of a function. It starts undefined.
#[derive(Clone, Debug)]
pub struct Storage {
    pub name: Name,
    pub ty: Type,
    pub space: Space,
    /// `None` for a private scalar, which has no subscript.
    pub length: Option<usize>,
}

/// An operation of device code.
///
/// Every work-item of a work-group reaches the same barriers: a `Loop` or `If` around one has the same bounds or
/// condition in all work-items. A `Let` around one may differ between work-items; its value reads no memory that the
/// function writes.
#[derive(Clone, Debug)]
pub enum Op {
    Store {
        target: Ref,
        value: Expr,
    },
    /// `target = target op value` as one indivisible update of global or local memory.
    Atomic {
        target: Ref,
        op: BinaryOp,
        value: Expr,
    },
    /// Gives an iname a value within `body`.
    Let {
        iname: Name,
        value: Expr,
        body: Vec<Op>,
    },
    /// Counts from `lower` to `upper` inclusive, while the condition holds before an iteration.
    /// The body does not change what the bounds read.
    Loop {
        iname: Name,
        lower: Expr,
        upper: Option<Expr>,
        condition: Option<Expr>,
        unroll: bool,
        body: Vec<Op>,
    },
    If {
        condition: Expr,
        body: Vec<Op>,
        otherwise: Vec<Op>,
    },
    /// Waits for all work-items of the work-group, and orders their local accesses, and their global ones if asked.
    Barrier {
        global_memory: bool,
    },
    /// One instruction where the device has it. `portable` does the same, and touches the same variables.
    Native {
        instruction: Box<Native>,
        portable: Vec<Op>,
    },
}

#[derive(Clone, Debug)]
pub enum Native {
    /// A compiler fence: no load moves past it.
    CompilerFence,
    /// Sends a value to other work-groups of the launch, in 64-bit words that were zero and each take 32 of its bits.
    /// Only CUDA has this and `Receive`, so neither has a portable form.
    Send { value: Expr, words: Ref },
    /// Waits for the value in these words.
    Receive { target: Ref, words: Ref },
    /// Atomically increments a 64-bit counter in global memory, and stores its previous value. Only on CUDA.
    FetchIncrement { target: Ref, counter: Ref },
    /// The portable stores from global to local memory, which may complete as late as the next barrier. They may have
    /// one guard. Several are of consecutive elements, aligned to their total size.
    AsyncCopy,
    /// `body` does what the portable operations do, if the arrays start at multiples of 16 bytes and `sizes` holds.
    IfAligned { arrays: Vec<Name>, sizes: Expr, body: Vec<Op> },
    /// The portable loop, in which only the lanes of one warp do more than wait at its barriers. The others may skip it.
    InOneWarp { is_first: Expr },
    /// The product of a 16 by 4 and a 4 by 8 matrix, whose elements the 32 lanes of a warp supply, added to four
    /// accumulators in each lane. An accumulator changes only if its condition holds.
    MatrixUpdate { sums: Box<[(Ref, Expr); 4]>, rows: [Expr; 2], column: Expr },
}
