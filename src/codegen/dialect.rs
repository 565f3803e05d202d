//! What the three languages spell differently.

use super::Target;
use crate::ir::Space;

pub struct Dialect {
    /// By the logarithm of the size in bytes.
    pub signed: [&'static str; 4],
    pub unsigned: [&'static str; 4],
    pub complex: [&'static str; 2],
    pub long_suffix: &'static str,
    /// Ends the name of a math function for `float`.
    pub float_suffix: &'static str,
    pub helper: &'static str,
    pub restrict: &'static str,
    pub global: &'static str,
    pub local: &'static str,
    pub group_id: [&'static str; 3],
    pub lane_id: [&'static str; 3],
    /// For local memory alone, and for global memory too.
    pub barrier: [&'static str; 2],
    /// For 32 and 64 bits, as are the next two.
    pub count_ones: [&'static str; 2],
    pub leading_zeros: [&'static str; 2],
    pub compare_and_swap: [&'static str; 2],
}

const OPENCL: Dialect = Dialect {
    signed: ["char", "short", "int", "long"],
    unsigned: ["uchar", "ushort", "uint", "ulong"],
    complex: ["float2", "double2"],
    long_suffix: "L",
    float_suffix: "",
    helper: "static inline",
    restrict: "restrict",
    global: "__global ",
    local: "__local ",
    group_id: ["get_group_id(0)", "get_group_id(1)", "get_group_id(2)"],
    lane_id: ["get_local_id(0)", "get_local_id(1)", "get_local_id(2)"],
    barrier: ["barrier(CLK_LOCAL_MEM_FENCE);", "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"],
    count_ones: ["popcount", "popcount"],
    leading_zeros: ["clz", "clz"],
    compare_and_swap: ["atomic_cmpxchg", "atom_cmpxchg"],
};

/// Work-items are loop iterations here, so there are no work-item indices and no barriers.
const C: Dialect = Dialect {
    signed: ["signed char", "short", "int", "long long"],
    unsigned: ["unsigned char", "unsigned short", "unsigned", "unsigned long long"],
    complex: ["complex4_t", "complex8_t"],
    long_suffix: "LL",
    float_suffix: "f",
    helper: "static inline",
    restrict: "restrict",
    global: "",
    local: "",
    group_id: ["group0", "group1", "group2"],
    lane_id: [""; 3],
    barrier: [""; 2],
    count_ones: ["__builtin_popcount", "__builtin_popcountll"],
    leading_zeros: ["__builtin_clz", "__builtin_clzll"],
    compare_and_swap: ["__sync_val_compare_and_swap"; 2],
};

const CUDA: Dialect = Dialect {
    complex: OPENCL.complex,
    helper: "static __device__ __forceinline__",
    restrict: "__restrict__",
    group_id: ["blockIdx.x", "(blockIdx.y + ft_first_y)", "(blockIdx.z + ft_first_z)"],
    lane_id: ["threadIdx.x", "threadIdx.y", "threadIdx.z"],
    barrier: ["__syncthreads();"; 2],
    count_ones: ["__popc", "__popcll"],
    leading_zeros: ["__clz", "__clzll"],
    compare_and_swap: ["atomicCAS"; 2],
    ..C
};

impl Dialect {
    pub fn of(target: Target) -> &'static Self {
        match target {
            Target::OpenCl => &OPENCL,
            Target::Cuda => &CUDA,
            Target::C => &C,
        }
    }

    /// The qualifier of a pointer into `space`.
    pub fn qualifier(&self, space: Space) -> &'static str {
        match space {
            Space::Global => self.global,
            Space::Local => self.local,
            Space::Private => "",
        }
    }
}
