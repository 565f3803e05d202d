//! Moves a producer nest that fills local arrays into the tiles of its consumer.
//!
//! Each tile recomputes the producer iterations that it reads, including its halo. Elements that the producer
//! does not write are copied from the array. Of the original nest, only the slices with other readers remain.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashSet;

use super::footprint::{self, Side, Use};
use super::iteration::{LoopBuilder, find_unique_loop, is_private, require_own_copies};
use super::names::refusal;
use super::nest::{may_divide_by_zero, renamed, with_references};
use super::reroute::{counters, version_in};
use crate::analysis::{Access, ConstraintSystem, Facts, collect_accesses, find_carried_read, find_live_out_reads};
use crate::diag::{Error, Result};
use crate::ir::{
    Expr, Kernel, Loop, Name, Node, Ref, Statement, StatementCursor, Tag, Timestamp, edit_children, map_statements,
    rewrite_nodes,
};

/// An array that the producer writes.
struct Output {
    /// For each loop of the grid, the axis that it subscripts and the offset from its index.
    axes: Vec<(usize, Expr)>,
    version: Timestamp,
}

impl Output {
    /// The iteration that would write `array_ref`.
    fn iteration(&self, array_ref: &Ref) -> Vec<Expr> {
        self.axes.iter().map(|(axis, offset)| (array_ref.subscripts[*axis].clone() - offset).to_index()).collect()
    }
}

/// A nest whose iterations write disjoint elements, and have no other dependences.
struct Producer<'a> {
    /// The outermost perfectly nested loops.
    grid: Vec<&'a Loop>,
    outputs: IndexMap<Name, Output>,
}

impl<'a> Producer<'a> {
    fn of(kernel: &Kernel, facts: &Facts, top: &'a Loop, accesses: &[Access]) -> Result<Self> {
        let is_own = |access: &Access, loop_node: &Loop| {
            is_private(access.cursor.statement, &access.array_ref.variable, &loop_node.iname)
        };
        let mut outputs = IndexMap::new();
        for write in accesses.iter().filter(|access| access.is_write && !is_own(access, top)) {
            let (name, statement) = (&write.array_ref.variable, write.cursor.statement);
            if !kernel.variables[name].is_local() || write.array_ref.subscripts.is_empty() {
                return Err(
                    refusal(format!("loop `{}` sets `{name}`, which is no local array", top.iname)).at(&statement.span)
                );
            }
            outputs.insert(name.clone(), Output { axes: vec![], version: version_in(statement, name, &[]) });
        }
        let is_fixed = |expr: &Expr| {
            let is_own_counter =
                |node: &Node| node.as_loop().is_some_and(|loop_node| expr.uses_iname(&loop_node.iname));
            facts.is_static(expr) && !may_divide_by_zero(expr) && !Node::from(top.clone()).any(&is_own_counter)
        };
        let selected_axis = |loop_node: &Loop, name: &Name| {
            let mut places =
                accesses.iter().map(|access| &access.array_ref).filter(|array_ref| array_ref.variable == *name);
            let first = places.next()?;
            let offsets = first
                .subscripts
                .iter()
                .map(|coordinate| (coordinate.clone() - Expr::iname(loop_node.iname.clone())).to_index());
            let (axis, offset) = offsets.enumerate().find(|(_, offset)| is_fixed(offset))?;
            places.all(|array_ref| array_ref.subscripts[axis] == first.subscripts[axis]).then_some((axis, offset))
        };
        let (mut grid, mut next) = (vec![], Some(top));
        while let Some(loop_node) = next.filter(|loop_node| loop_node.while_flag.is_none()) {
            let is_box = loop_node.upper.iter().chain([&loop_node.lower]).all(is_fixed);
            let stays_private = accesses.iter().all(|access| is_own(access, top) == is_own(access, loop_node));
            let axes: Option<Vec<_>> = outputs.keys().map(|name| selected_axis(loop_node, name)).collect();
            let Some(axes) = axes.filter(|_| is_box && stays_private) else { break };
            outputs.values_mut().zip(axes).for_each(|(output, axis)| output.axes.push(axis));
            grid.push(loop_node);
            next = loop_node.body.first().filter(|_| loop_node.body.len() == 1).and_then(Node::as_loop);
        }
        let is_plain = |node: &Node| match node {
            Node::Loop(loop_node) => !kernel.tag(&loop_node.iname).is_concurrent(),
            Node::Statement(statement) => statement.target().is_some(),
            _ => matches!(node, Node::Guard(_)),
        };
        if grid.is_empty() || outputs.is_empty() || Node::from(top.clone()).any(&|node| !is_plain(node)) {
            let message =
                format!("the iterations of `{}` must each set elements of their own, without tags", top.iname);
            return Err(refusal(message).at(&top.span));
        }
        Ok(Self { grid, outputs })
    }

    fn output(&self, access: &Access) -> Option<&Output> {
        self.outputs.get(&access.array_ref.variable).filter(|output| output.version.live_range == access.live_range())
    }

    fn has(&self, iteration: &[Expr]) -> Expr {
        let values = self.values(iteration);
        Expr::all(self.grid.iter().flat_map(|loop_node| loop_node.constraints()).map(|bound| bound.substitute(&values)))
    }

    fn values(&self, iteration: &[Expr]) -> Vec<(Name, Expr)> {
        self.grid.iter().map(|loop_node| loop_node.iname.clone()).zip(iteration.iter().cloned()).collect()
    }

    /// The body for one iteration, guarded by the loop bounds, with new names for its loops.
    fn replay(&self, builder: &mut LoopBuilder, iteration: &[Expr], role: &str) -> Result<Vec<Node>> {
        // The loops are renamed first, since the iteration may mention others of their names.
        let body = rewrite_nodes::<Error>(&self.grid[self.grid.len() - 1].body, &mut |node| {
            Ok(node.as_loop().map(|inner| {
                let iname = builder.named_after(&inner.iname, role, builder.kernel.tag(&inner.iname));
                vec![renamed(inner, &iname).into()]
            }))
        })?;
        let start: Vec<Expr> = self.grid.iter().map(|loop_node| loop_node.lower.clone()).collect();
        Ok(Node::guarded(self.has(iteration), builder.replay(&body, &self.values(iteration), &self.values(&start))))
    }

    /// New loops over a box of iterations, around the nodes that `body` generates for one iteration.
    fn over(
        &self,
        builder: &mut LoopBuilder,
        sides: &[Side],
        role: &str,
        body: impl FnOnce(&mut LoopBuilder, &[Expr]) -> Result<Vec<Node>>,
    ) -> Result<Vec<Node>> {
        let (depth, mut headers, mut iteration) = (builder.counters.len(), vec![], vec![]);
        for (loop_node, side) in self.grid.iter().zip(sides) {
            let mut offset = Expr::index(0);
            if !side.is_single() {
                let iname = builder.named_after(&loop_node.iname, role, Tag::For);
                offset = Expr::iname(iname.clone());
                builder.counters.push(offset.clone());
                let header = Loop::new(iname, 0, side.length.clone() - 1, vec![]);
                headers.push(Node::from(Loop { span: loop_node.span.clone(), ..header }));
            }
            iteration.push((side.start.clone() + offset).to_index());
        }
        let body = body(builder, &iteration)?;
        builder.counters.truncate(depth);
        Ok(super::nest::wrap(&headers, body))
    }

    /// Copies what an iteration would set from an array to its tile.
    fn copy(
        &self,
        builder: &mut LoopBuilder,
        facts: &Facts,
        name: &Name,
        iteration: &[Expr],
        tiles: &Tiles,
    ) -> Vec<Node> {
        let (array, output) = (builder.kernel.variables[name].clone(), &self.outputs[name]);
        let (mut headers, mut subscripts) = (vec![], vec![]);
        for (axis, dim) in array.shape.iter().enumerate() {
            subscripts.push(match output.axes.iter().position(|(other, _)| *other == axis) {
                Some(coordinate) => iteration[coordinate].clone() + &output.axes[coordinate].1,
                None => {
                    let iname = builder.named_after(name, &format!("copy{axis}"), Tag::For);
                    let last = dim.extent.clone().unwrap_or(0.into()) - 1;
                    headers.insert(0, Node::from(Loop::new(iname.clone(), 0, last, vec![])));
                    Expr::iname(iname)
                }
            });
        }
        let element = Ref::element(name.clone(), subscripts);
        let (target, value) = (tiles.relocated(self, &element), element.clone().load(array.ty));
        let (inside, _) = footprint::in_bounds(&builder.kernel, facts, &value);
        let id = builder.new_id(&format!("copy_{name}"));
        let mut statement = Statement::assign(id, target.unwrap_or(element), value, self.grid[0].span.clone());
        statement.set_timestamp(name, output.version.clone());
        super::nest::wrap(&headers, Node::guarded(inside, vec![builder.with_versions(statement).into()]))
    }

    /// The slices of the grid whose values are still read from the arrays, as a loop and its one iteration.
    fn slices(&self, kernel: &Kernel, path: &[usize]) -> Result<IndexSet<(usize, Expr)>> {
        let (facts, all, mut slices) = (Facts::from_kernel(kernel), kernel.statements(), IndexSet::new());
        for (name, output) in &self.outputs {
            for read in find_live_out_reads(kernel, &facts, &all, path, (name, output.version.live_range))? {
                let iteration = output.iteration(&read.array_ref);
                if !ConstraintSystem::from_domain(&facts, read.ancestors()).implies(&!self.has(&iteration))? {
                    let is_fixed =
                        |coordinate: &Expr| facts.is_parameter(coordinate) && !may_divide_by_zero(coordinate);
                    let slice =
                        iteration.into_iter().enumerate().find(|(_, coordinate)| is_fixed(coordinate)).ok_or_else(
                            || {
                                refusal(format!("more than a slice of `{name}` is read elsewhere"))
                                    .at(&read.cursor.statement.span)
                            },
                        )?;
                    slices.insert(slice);
                }
            }
        }
        Ok(slices)
    }
}

/// The box of iterations that a tile needs, and the local array that replaces each output there.
struct Tiles {
    sides: Vec<Side>,
    names: IndexMap<Name, Name>,
}

impl Tiles {
    fn relocated(&self, producer: &Producer, array_ref: &Ref) -> Option<Ref> {
        let mut subscripts = array_ref.subscripts.clone();
        for ((axis, offset), side) in producer.outputs.get(&array_ref.variable)?.axes.iter().zip(&self.sides) {
            subscripts[*axis] = subscripts[*axis].clone() - offset - &side.start;
        }
        Some(Ref::element(self.names[&array_ref.variable].clone(), subscripts))
    }
}

declare_transform! {
    /// Moves the producer nest `iname` into the later loop `at_iname`, restricted to the elements that an iteration reads.
    fn compute_at(iname: &str, at_iname: &str);
    struct ComputeAt {
        iname: Name,
        at_iname: Name,
    }
    rewrite(step, kernel) => compute_at(kernel, &step.iname, &step.at_iname);
}

fn compute_at(kernel: Kernel, iname: &str, at_iname: &str) -> Result<Kernel> {
    let kernel = super::rules::expand(kernel, &super::Match::default());
    let (top, _) = find_unique_loop(&kernel, iname)?;
    let (path, site) = (kernel.find_unique_path(&top.iname)?, kernel.find_unique_path(&kernel.find_iname(at_iname)?)?);
    let depth = path.len() - 1;
    if site.len() <= depth || site[..depth] != path[..depth] || site[depth] <= path[depth] {
        return Err(refusal(format!("loop `{at_iname}` is in no nest that follows loop `{iname}` in one body")));
    }
    let (facts, all) = (Facts::from_kernel(&kernel), kernel.statements());
    require_own_copies(&all, &top.iname)?;
    let accesses_in = |path: &[usize]| -> Vec<Access> {
        let inside = all.iter().filter(|cursor| cursor.path.starts_with(path));
        inside.flat_map(|cursor| collect_accesses(&kernel, cursor)).collect()
    };
    let (own, mut reads) = (accesses_in(&path), accesses_in(&site));
    let producer = Producer::of(&kernel, &facts, top, &own)?;
    reads.retain(|access| producer.outputs.contains_key(&access.array_ref.variable));
    let Some(first) = reads.first() else {
        return Err(refusal(format!("loop `{at_iname}` reads nothing that loop `{iname}` sets")));
    };
    let around = &first.cursor.ancestors[..site.len()];
    let is_steady = |node: &&Node| {
        crate::analysis::collect_control_reads(node).iter().all(|coordinate| !facts.is_written(&coordinate.variable))
    };
    let is_sized = |name: &Name| facts.get_extents(&kernel.variables[name]).is_some();
    let uses: Option<Vec<Use>> = (reads.iter())
        .map(|read| {
            Some((
                read.cursor,
                producer.output(read).filter(|_| read.control_depth.is_none())?.iteration(&read.array_ref),
            ))
        })
        .collect();
    let uses = uses
        .filter(|uses| uses.iter().flat_map(|(_, iteration)| iteration).all(|coordinate| facts.is_static(coordinate)))
        .filter(|_| around[depth..].iter().all(is_steady) && producer.outputs.keys().all(is_sized))
        .ok_or_else(|| refusal(format!("what loop `{at_iname}` needs of loop `{iname}` depends on data")))?;
    let concerned: FxHashSet<Name> =
        own.iter().map(|access| access.array_ref.variable.clone()).filter(|name| facts.is_written(name)).collect();
    kernel.require_tree_order(&concerned)?;
    let is_passed = |cursor: &&StatementCursor| {
        cursor.path.starts_with(&path[..depth]) && (path[depth] + 1..=site[depth]).contains(&cursor.path[depth])
    };
    for cursor in all.iter().filter(is_passed) {
        require_no_interference(&producer, &facts, &own, cursor, cursor.path[depth] == site[depth])?;
    }

    let outer: Vec<&Loop> = around.iter().filter_map(|node| node.as_loop()).collect();
    let is_swept = |_: &StatementCursor, loop_node: &Loop| outer.iter().all(|other| other.iname != loop_node.iname);
    let sides = (0..producer.grid.len()).map(|coordinate| footprint::side(&facts, &uses, coordinate, &is_swept));
    let mut tiles = Tiles { sides: sides.collect::<Result<_>>()?, names: IndexMap::new() };
    let mut builder = LoopBuilder::new(&kernel, top);
    let own_counters = std::mem::replace(&mut builder.counters, counters(&outer));
    for (name, output) in &producer.outputs {
        let array = &kernel.variables[name];
        let mut shape: Vec<Expr> = array.shape.iter().flat_map(|dim| dim.extent.clone()).collect();
        output.axes.iter().zip(&tiles.sides).for_each(|((axis, _), side)| shape[*axis] = side.length.clone());
        tiles.names.insert(name.clone(), builder.temporary(&format!("{name}_tile"), array.ty, shape));
    }
    let mut copied = IndexSet::new();
    for (read, (cursor, iteration)) in reads.iter().zip(&uses) {
        if !ConstraintSystem::from_domain(&facts, &cursor.ancestors).implies(&producer.has(iteration))? {
            copied.insert(&read.array_ref.variable);
        }
    }
    let to_tiles = |nodes: &[Node]| -> Vec<Node> {
        nodes.iter().map(|node| with_references(node, &|array_ref| tiles.relocated(&producer, array_ref))).collect()
    };
    let filling = producer.over(&mut builder, &tiles.sides, "tile", |builder, iteration| {
        let computed = to_tiles(&producer.replay(builder, iteration, "tile")?);
        let copies = copied.iter().flat_map(|name| producer.copy(builder, &facts, name, iteration, &tiles)).collect();
        Ok([computed, Node::guarded(!producer.has(iteration), copies)].concat())
    })?;
    let reading = map_statements(kernel.node_at(&site).body(), &mut |cursor| {
        vec![builder.with_versions(cursor.statement.clone()).into()]
    });
    builder.kernel.body = edit_children(&kernel.body, &site, |nodes| *nodes = [filling, to_tiles(&reading)].concat());

    let is_tile = |read: &Access| tiles.names.values().any(|name| *name == read.array_ref.variable);
    let result = &builder.kernel;
    if let Some((_, cursor)) =
        find_carried_read(result, &Facts::from_kernel(result), &result.statements(), &site, &is_tile)?
    {
        return Err(
            refusal(format!("this may read an element that loop `{iname}` passes over")).at(&cursor.statement.span)
        );
    }
    builder.counters = own_counters;
    let mut remains = vec![];
    for (fixed, coordinate) in producer.slices(&builder.kernel, &path)? {
        let side = |(position, loop_node): (usize, &&Loop)| match &loop_node.upper {
            Some(upper) if position != fixed => {
                Side { start: loop_node.lower.clone(), length: (upper.clone() - &loop_node.lower + 1).to_index() }
            }
            _ => Side { start: coordinate.clone(), length: 1.into() },
        };
        let sides: Vec<Side> = producer.grid.iter().enumerate().map(side).collect();
        remains.extend(producer.over(&mut builder, &sides, "slice", |builder, coordinate| {
            producer.replay(builder, coordinate, "slice")
        })?);
    }
    Ok(builder.finish(remains)?.record_textual_order(&concerned))
}

/// A statement that the producer moves past must write neither its inputs nor its outputs.
fn require_no_interference(
    producer: &Producer,
    facts: &Facts,
    own: &[Access],
    cursor: &StatementCursor,
    is_reader: bool,
) -> Result<()> {
    let Some(target) = cursor.statement.target() else { return Ok(()) };
    let is_input = |access: &Access| {
        access.array_ref.variable == target.variable
            && !is_private(access.cursor.statement, &target.variable, &producer.grid[0].iname)
    };
    let is_harmless = match producer.outputs.get(&target.variable) {
        Some(output) if !is_reader => ConstraintSystem::from_domain(facts, &cursor.ancestors)
            .implies(&!producer.has(&output.iteration(target)))?,
        _ => !own.iter().any(is_input),
    };
    let message =
        format!("this changes `{}` between loop `{}` and its readers", target.variable, producer.grid[0].iname);
    if is_harmless { Ok(()) } else { Err(refusal(message).at(&cursor.statement.span)) }
}
