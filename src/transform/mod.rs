//! The transforms. Each is declared beside its rewrite with `declare_transform!`, and listed at the end of this file.
//!
//! A step that reorders statements keeps their timestamps, and lowering checks the final tree against that reference
//! schedule. A step that changes data flow proves immediately that each read keeps its value.

#[macro_use]
mod declaration;

mod annotate;
mod apply;
mod argmax;
mod argument;
mod arguments;
mod arithmetic;
mod array_renaming;
mod buffer;
mod canonicalize;
mod compute_at;
mod copy_back;
mod double_buffer;
mod expression;
mod footprint;
mod invariant_iterations;
mod iteration;
mod kernel_fusion;
mod layout;
mod loop_fusion;
mod loops;
mod matching;
mod names;
pub(crate) mod nest;
pub mod notation;
mod open_parameter;
mod pad;
mod partial_sums;
mod precompute;
mod prefetch;
mod privatize_reduction;
mod ragged;
mod recurrence;
mod reduce;
mod region;
mod reindex;
mod reroute;
mod roll;
mod rule_editor;
mod rules;
mod scan;
mod sink_initialization;
mod specialise;
mod split;
mod statement_labels;
mod tag;
#[cfg(test)]
mod tests;
mod tighten;

pub use apply::Handles;
pub(crate) use argument::{
    ArgumentReader, Parameter, ReadArgument, format_python_string, parse_names, parse_space, parse_tags,
};
pub(crate) use declaration::ReadTransform;
pub use declaration::{Choose, Keywords};
pub use expression::Expression;
pub(crate) use iteration::is_private;
pub use kernel_fusion::fuse_kernels;
pub use layout::AxisOrder;
pub use matching::Match;
pub(crate) use names::{is_loop_of, make_unique_name, refusal};
pub(crate) use scan::SCAN_RUN;

register_transforms! {
    annotate: AddBarrier, AliasTemporaries, Assume, AssumeIndependent, FixParameters, MakeAtomic, PrivatizeTemporaries,
        SetTemporaryAddressSpace;
    argmax: ReduceSearch;
    arguments: RenameArgument, SetArgumentOrder, ToBatched;
    arithmetic: CollectCommonFactors, FoldConstants;
    array_renaming: DetourArray;
    buffer: BufferArray;
    compute_at: ComputeAt;
    copy_back: RemoveCopyBack;
    double_buffer: DoubleBuffer;
    invariant_iterations: DropRepeats, HoistRepeats;
    layout: AddPadding, SetArrayAxisNames, SplitArrayAxis, TagArrayAxes;
    loop_fusion: FuseLoops, MoveStatements;
    loops: DistributeLoop, DuplicateInames, PrioritizeLoops, RenameIname, SplitIndexSet;
    pad: PadIname;
    partial_sums: PartialSums;
    precompute: Precompute;
    prefetch: AddPrefetch;
    privatize_reduction: GatherUpdates;
    ragged: SplitByLength;
    reindex: AffineMapInames, JoinInames, MapDomain;
    roll: RollStatements;
    rules: AssignmentToSubst, ExpandSubst, ExtractSubst;
    scan: ScanIname;
    specialise: ForkLoop, Specialise;
    split: ChunkIname, SplitIname;
    statement_labels: ReplaceInstructionIds, TagInstructions;
    tag: AddInamesForUnusedHwAxes, TagInames, UntagInames;
    tighten: TightenIname;
}
