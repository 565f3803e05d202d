//! Random lines of a script, legal or not.

use fortile::Kernel;
use fortile::ir::{BarrierScope, Name, Space, Tag};
use fortile::transform::{
    AddBarrier, AddPrefetch, AffineMapInames, AliasTemporaries, AssignmentToSubst, Assume, BufferArray, ChunkIname,
    CollectCommonFactors, DistributeLoop, DoubleBuffer, DropRepeats, DuplicateInames, ForkLoop, FuseLoops,
    GatherUpdates, HoistRepeats, JoinInames, MakeAtomic, Match, MoveStatements, PadIname, PartialSums, Precompute,
    PrioritizeLoops, PrivatizeTemporaries, ReduceSearch, RemoveCopyBack, RenameIname, RollStatements, ScanIname,
    SetTemporaryAddressSpace, Specialise, SplitByLength, SplitIname, SplitIndexSet, Step, TagInames, TightenIname,
};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

/// A step that names parts of this kernel. `None` when the kernel lacks what the drawn kind needs.
pub fn step(kernel: &Kernel, rng: &mut ChaCha8Rng) -> Option<Step> {
    let statements = kernel.statements();
    let cursor = statements.choose(rng)?;
    let mut enclosing_inames: Vec<Name> = cursor.loops().map(|loop_node| loop_node.iname.clone()).collect();
    let innermost: Vec<Name> =
        enclosing_inames.iter().skip(rng.random_range(0..enclosing_inames.len().max(1))).cloned().collect();
    enclosing_inames.shuffle(rng);
    let iname = enclosing_inames.iter().find(|iname| kernel.tag(iname) == Tag::For)?.clone();
    let other = enclosing_inames.iter().find(|other| **other != iname).cloned();
    let sweep: Vec<Name> =
        enclosing_inames.iter().filter(|iname| iname.contains("inner") || rng.random_bool(0.15)).cloned().collect();
    let selected_statement = Match::Id(cursor.statement.id.to_string());
    let within = if rng.random_bool(0.15) { selected_statement.clone() } else { Match::default() };
    let read = cursor.statement.value()?.loads().choose(rng).map(|array_ref| array_ref.variable.clone());
    let written = cursor.statement.target()?.variable.clone();
    let locals: Vec<Name> =
        kernel.find_written_variables().into_iter().filter(|name| kernel.variables[name].is_local()).collect();
    let local = locals.choose(rng).cloned();
    let axis = (0..2).find(|axis| {
        !enclosing_inames.iter().any(|iname| [Tag::Group(*axis), Tag::WorkItem(*axis)].contains(&kernel.tag(iname)))
    });
    let (group, work_item) = (Tag::Group(axis.unwrap_or(2)), Tag::WorkItem(axis.unwrap_or(2)));
    let default_tag = *[Tag::WorkItemAuto, Tag::WorkItemAuto, Tag::For].choose(rng)?;
    let slabs = *[(0, 0), (0, 0), (0, 0), (0, 1), (1, 1)].choose(rng)?;
    let split = SplitIname {
        iname: iname.clone(),
        size: rng.random_range(2..=4),
        slabs,
        within: within.clone(),
        ..SplitIname::default()
    };
    let tag = |iname, tag| Step::from(TagInames { tags: vec![(iname, tag)], ignore_nonexistent: false });
    let create_name = |base: &str| Name::from(format!("{base}{}", kernel.inames().len()));
    Some(match rng.random_range(0..64) {
        0..6 | 58.. => Step::from(SplitIname { outer_tag: Some(group), inner_tag: Some(work_item), ..split }),
        6 => Step::from(SplitIname { inner_tag: Some(work_item), ..split }),
        7 => Step::from(SplitIname { inner_tag: [Tag::Unroll, Tag::Ilp, Tag::Vector].choose(rng).copied(), ..split }),
        8 | 9 => Step::from(split),
        10 => Step::from(ChunkIname {
            iname: split.iname,
            chunk_count: split.size,
            outer_tag: [group, work_item, Tag::For].choose(rng).copied(),
            slabs: split.slabs,
            within: split.within,
            ..ChunkIname::default()
        }),
        11 => tag(iname, group),
        12 => tag(iname, *[work_item, Tag::Ilp, Tag::Unroll].choose(rng)?),
        13..16 => {
            Step::from(PrioritizeLoops { inames: enclosing_inames.into_iter().take(rng.random_range(2..=4)).collect() })
        }
        16 => Step::from(JoinInames { inames: vec![iname, other?], new_iname: None, tag: None, within }),
        17 | 18 => Step::from(DuplicateInames {
            inames: innermost,
            within: selected_statement,
            new_inames: vec![],
            suffix: None,
        }),
        19 => {
            let new_iname = kernel.inames().into_iter().collect::<Vec<_>>().choose(rng)?.clone();
            Step::from(RenameIname { old_iname: iname, new_iname, existing_ok: true, within })
        }
        20 => {
            let sum = format!("{} = {} {} {iname}", create_name("wave"), other.clone()?, ["+", "-"].choose(rng)?);
            Step::from(AffineMapInames {
                old_inames: vec![other?],
                new_inames: vec![create_name("wave")],
                equations: vec![sum.as_str().into()],
            })
        }
        21..25 => Step::from(AddPrefetch {
            source: read?.clone(),
            sweep_inames: sweep,
            default_tag,
            ..AddPrefetch::default()
        }),
        25 | 26 => {
            let adds = rng.random_bool(0.3);
            Step::from(BufferArray {
                variable: written,
                buffer_inames: sweep,
                init_expression: adds.then(|| "0".into()),
                store_expression: adds.then(|| "base + buffer".into()),
                default_tag,
                ..BufferArray::default()
            })
        }
        27 => Step::from(AssignmentToSubst {
            variable: local?,
            extra_arguments: vec![],
            within,
            force_retain_argument: false,
        }),
        28 => {
            let source = kernel.rules.keys().next()?.clone();
            Step::from(Precompute { source, sweep_inames: sweep, default_tag, ..Precompute::default() })
        }
        29 => Step::from(PrivatizeTemporaries { inames: vec![iname], variables: vec![local?] }),
        30 => Step::from(SetTemporaryAddressSpace {
            variables: vec![local?],
            space: *[Space::Private, Space::Local, Space::Global].choose(rng)?,
        }),
        46 if rng.random() => Step::from(PadIname { iname: innermost.last()?.clone() }),
        46 if rng.random() => Step::from(Assume { condition: "n + m + 2 <= 99".into() }),
        46 => Step::from(GatherUpdates { variable: written, iname, length: 99 }),
        31 => Step::from(MakeAtomic { within: selected_statement }),
        32 | 33 => Step::from(DistributeLoop { iname, within: selected_statement }),
        34 if rng.random_bool(0.3) => Step::from(TightenIname { iname: other? }),
        34 if rng.random_bool(0.3) => Step::from(Specialise { iname, condition: "m > n".into(), new_iname: None }),
        35 if rng.random_bool(0.7) => {
            Step::from(PartialSums { iname, outer_iname: sweep.first()?.clone(), length: "2".into() })
        }
        34 => Step::from(SplitIndexSet { at: (*["2", "m", "n - 1"].choose(rng)?).into(), iname, new_iname: None }),
        35 => Step::from(CollectCommonFactors { variable: written }),
        36 => Step::from(AliasTemporaries { variables: locals }),
        37..40 => {
            let (lanes, items, rounds) = (2, rng.random_range(1..=2), rng.random_range(0..=2));
            Step::from(ScanIname { iname, lanes, items, rounds, associative_in: None })
        }
        40 | 41 => Step::from(ReduceSearch { iname, one_pass: false }),
        42..45 => Step::from(DoubleBuffer { iname }),
        45 => Step::from(DropRepeats { iname }),
        47 => Step::from(HoistRepeats { iname }),
        48..51 => {
            let later: Vec<Name> = statements.choose(rng)?.loops().map(|loop_node| loop_node.iname.clone()).collect();
            let (depth, start) = (rng.random_range(1..=2), rng.random_range(0..2));
            let first = cursor.loops().skip(start).take(depth).map(|loop_node| loop_node.iname.clone()).collect();
            let second = later.into_iter().skip(start).take(depth).collect();
            Step::from(FuseLoops { first, second, shifts: (0..depth).map(|_| rng.random_range(-1..=1)).collect() })
        }
        51 if rng.random() => Step::from(ForkLoop { iname, within: selected_statement, new_iname: None }),
        51 => Step::from(MoveStatements { iname, within: selected_statement, goes_first: rng.random() }),
        52 => Step::from(RollStatements {
            within: format!("writes:{written}").parse().ok()?,
            new_iname: create_name("rolled"),
        }),
        53 | 54 => {
            Step::from(SplitByLength { iname, inner: other?, limits: [vec![1], vec![0, 2]].choose(rng)?.clone() })
        }
        55..58 => {
            let copy = statements
                .iter()
                .rfind(|cursor| cursor.statement.value().is_some_and(|value| value.as_load().is_some()))?;
            Step::from(RemoveCopyBack {
                iname: copy.loops().next()?.iname.clone(),
                within: Match::Id(copy.statement.id.to_string()),
            })
        }
        _ => Step::from(AddBarrier {
            before: Some(selected_statement),
            after: None,
            sync: *[BarrierScope::Local, BarrierScope::Global].choose(rng)?,
            within_inames: None,
        }),
    })
}
