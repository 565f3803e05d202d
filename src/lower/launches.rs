//! Splits a kernel into host operations and launches that have no dependences between work-groups.

use std::fmt;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::allocated::AllocatedKernel;
use super::hardware::compute_group_shape;
use super::ownership::{WORK_GROUP_AXES, are_compatible_atomics, list_used_axes};
use super::plan::Function;
use crate::analysis::{
    BoundKind, Conflict, Formula, collect_control_reads, compute_bound, group_accesses_by_variable,
    list_candidate_pairs, remove_subsumed_reads,
};
use crate::diag::{Error, Result};
use crate::ir::{Action, BarrierScope, Expr, Kernel, Loop, Name, Node, Space, Tag, statements};
use crate::transform::nest::{exchange, wrap};
use crate::transform::refusal;

/// No device supports a larger work-group, so nests whose combined shape exceeds it get separate launches.
const MAX_WORK_GROUP_SIZE: usize = 1024;

pub enum Stage {
    /// A statement that the host runs.
    Host(Node),
    /// A loop or guard that the host runs. Its own body is stale.
    Control(Node, Vec<Stage>),
    Launch {
        body: Vec<Node>,
        groups: [Expr; 3],
    },
}

/// The state of one launch, from its loop tree to its device function.
pub struct Launch {
    /// The host loops and guards around the launch, outermost first.
    pub host_nodes: Vec<Node>,
    pub body: Vec<Node>,
    pub group_counts: [Expr; 3],
    /// Whether its barriers must also order accesses to global memory.
    pub needs_global_fence: bool,
    pub function: Function,
}

impl Launch {
    pub fn list_host_inames(&self) -> Vec<&Name> {
        self.host_nodes.iter().filter_map(|node| Some(&node.as_loop()?.iname)).collect()
    }

    pub fn has_multiple_work_items(&self) -> bool {
        self.function.work_group_size != [1; 3]
    }

    /// Writes the launch geometry, and then the loop tree in the notation of a kernel.
    pub fn write_tree(&self, allocated: &AllocatedKernel, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Function { name, work_group_size: lanes, .. } = &self.function;
        let (counts, inames) = (&self.group_counts, self.list_host_inames());
        let host_loops = if inames.is_empty() {
            String::new()
        } else {
            format!(", in host loops {}", inames.iter().map(|iname| &iname[..]).collect::<Vec<_>>().join(", "))
        };
        writeln!(f, "launch {name}, work-groups {counts:?}, work-group size {lanes:?}{host_loops}")?;
        let tree = Kernel { tags: allocated.kernel.tags.clone(), ..Kernel::new("", [], self.body.clone()) };
        tree.to_string().lines().skip(1).try_for_each(|line| writeln!(f, "{line}"))
    }
}

/// Appends the launches in `stages`, which are nested in `host_nodes`, to `launches` in textual order.
pub fn collect_launches(
    allocated: &AllocatedKernel,
    stages: &[Stage],
    host_nodes: &[&Node],
    launches: &mut Vec<Launch>,
) -> Result<()> {
    for stage in stages {
        match stage {
            Stage::Host(_) => {}
            Stage::Control(node, inner) => {
                collect_launches(allocated, inner, &[host_nodes, &[node]].concat(), launches)?
            }
            Stage::Launch { body, groups } => {
                let name = format!("{}_{}", allocated.kernel.name, launches.len()).into();
                let lanes = compute_group_shape(&allocated.kernel, &allocated.facts, host_nodes, body)?;
                launches.push(Launch {
                    host_nodes: host_nodes.iter().copied().cloned().collect(),
                    body: body.clone(),
                    group_counts: groups.clone(),
                    needs_global_fence: false,
                    function: Function { name, work_group_size: lanes, ..Function::default() },
                });
            }
        }
    }
    Ok(())
}

pub fn split_kernel(allocated: &AllocatedKernel) -> Result<Vec<Stage>> {
    LaunchSplitter { allocated }.split_sequence(&[], &[], &allocated.kernel.body)
}

struct LaunchSplitter<'a> {
    allocated: &'a AllocatedKernel,
}

impl LaunchSplitter<'_> {
    /// Splits `nodes`, which are nested in `host_nodes` and then in the `replicated` loops and guards, which every
    /// launch repeats.
    fn split_sequence(&self, host_nodes: &[&Node], replicated: &[&Node], nodes: &[Node]) -> Result<Vec<Stage>> {
        self.split_clusters(host_nodes, replicated, nodes, &self.find_clusters(nodes))
    }

    /// Like `split_sequence`, and keeps each cluster in one launch where it can.
    fn split_clusters(
        &self,
        host_nodes: &[&Node],
        replicated: &[&Node],
        nodes: &[Node],
        clusters: &[Range<usize>],
    ) -> Result<Vec<Stage>> {
        let has_groups = |nodes: &[Node]| !list_used_axes(&self.allocated.kernel, nodes, &WORK_GROUP_AXES).is_empty();
        let launch = |nodes: &[Node]| self.try_launch(host_nodes, replicated, nodes);
        let mut stages = vec![];
        // Each nest over work-groups gets its own launch, unless an enclosing loop is replicated anyway.
        for run in clusters.chunk_by(|a, b| {
            let pair = [a, b].map(|range| &nodes[range.clone()]);
            !replicated.is_empty()
                || pair.iter().all(|nodes| !has_groups(nodes) && !self.needs_host(nodes))
                || self.only_initializes(pair[0], pair[1])
        }) {
            let mut rest = run;
            while let Some(first) = rest.first() {
                let get_prefix = |count: usize| &nodes[first.start..rest[count - 1].end];
                let mut candidate = (rest.len(), launch(get_prefix(rest.len()))?);
                if candidate.1.is_err() && rest.len() > 1 {
                    candidate = (1, launch(get_prefix(1))?);
                    while candidate.1.is_ok()
                        && let longer @ Ok(_) = launch(get_prefix(candidate.0 + 1))?
                    {
                        candidate = (candidate.0 + 1, longer);
                    }
                }
                match (candidate.1, get_prefix(1)) {
                    (Ok(stage), _) => stages.push(stage),
                    (Err(rejection), [only]) => {
                        stages.extend(self.split_inside(host_nodes, replicated, only, rejection)?)
                    }
                    (Err(_), several) => {
                        let singletons: Vec<_> = (0..several.len()).map(|index| index..index + 1).collect();
                        stages.extend(self.split_clusters(host_nodes, replicated, several, &singletons)?);
                    }
                }
                rest = &rest[candidate.0..];
            }
        }
        Ok(stages)
    }

    /// Whether `first` only assigns one constant for each work-group, in a loop over work-groups that `second` has too.
    fn only_initializes(&self, first: &[Node], second: &[Node]) -> bool {
        let ([Node::Loop(group_loop)], [only]) = (first, &statements(first)[..]) else { return false };
        let is_constant = matches!(&only.statement.action, Action::Assign { value, .. } if value.loads().is_empty());
        let is_same_loop = |node: &Node| node.as_loop().is_some_and(|loop_node| loop_node.iname == group_loop.iname);
        is_constant
            && only.loops().all(|loop_node| matches!(self.allocated.kernel.tag(&loop_node.iname), Tag::Group(_)))
            && second.iter().any(|node| node.any(&is_same_loop))
    }

    /// The index ranges of consecutive `nodes` that share private or local variables.
    fn find_clusters(&self, nodes: &[Node]) -> Vec<Range<usize>> {
        let used_variables: Vec<_> =
            nodes.iter().map(|node| list_on_chip_variables(self.allocated, std::slice::from_ref(node))).collect();
        let last_use: FxHashMap<&Name, usize> = used_variables
            .iter()
            .enumerate()
            .flat_map(|(index, names)| names.iter().map(move |name| (name, index)))
            .collect();
        let (mut clusters, mut start, mut end) = (vec![], 0, 0);
        for (index, names) in used_variables.iter().enumerate() {
            end = names.iter().map(|name| last_use[name]).fold(end.max(index), usize::max);
            if end == index {
                clusters.push(start..index + 1);
                start = index + 1;
            }
        }
        clusters
    }

    /// Splits the body of `node`, which cannot be one launch because of `rejection`.
    fn split_inside(
        &self,
        host_nodes: &[&Node],
        replicated: &[&Node],
        node: &Node,
        rejection: Error,
    ) -> Result<Vec<Stage>> {
        let is_hardware =
            node.as_loop().is_some_and(|loop_node| self.allocated.kernel.tag(&loop_node.iname).is_hardware());
        match node {
            Node::Barrier(_) => Ok(vec![]),
            Node::Statement(_) if replicated.is_empty() && self.needs_host(std::slice::from_ref(node)) => {
                Ok(vec![Stage::Host(node.clone())])
            }
            Node::Statement(_) => Err(rejection),
            _ if is_hardware || (node.as_loop().is_none() && !replicated.is_empty()) => {
                self.split_sequence(host_nodes, &[replicated, &[node]].concat(), node.body())
            }
            _ => {
                let hoisted = replicated.iter().rev().try_fold(node.clone(), |interchanged, wrapper| {
                    let reads_device = interchanged
                        .control_exprs()
                        .iter()
                        .any(|bound| bound.loads().iter().any(|reference| !reference.subscripts.is_empty()));
                    if reads_device {
                        Err(rejection.clone())
                    } else {
                        exchange(wrapper, &interchanged).map_err(|_| rejection.clone())
                    }
                })?;
                let stages = self.split_sequence(&[host_nodes, &[&hoisted]].concat(), &[], hoisted.body())?;
                Ok(vec![Stage::Control(hoisted, stages)])
            }
        }
    }

    /// Whether the nodes set a host scalar, contain a global barrier, or stop under conditions that the host knows.
    fn needs_host(&self, nodes: &[Node]) -> bool {
        fn stops_on_host(allocated: &AllocatedKernel, node: &Node) -> bool {
            let is_available_on_host =
                || collect_control_reads(node).iter().all(|reference| allocated.space(&reference.variable).is_none());
            match node {
                Node::Statement(statement) => statement.target().is_none(),
                Node::Guard(guard) => {
                    is_available_on_host() && guard.body.iter().any(|child| stops_on_host(allocated, child))
                }
                _ => false,
            }
        }
        let is_for_host = |node: &Node| match node {
            Node::Statement(statement) => {
                statement.target().is_some_and(|target| self.allocated.host_scalars.contains(&target.variable))
            }
            Node::Barrier(scope) => *scope == BarrierScope::Global,
            _ => false,
        };
        nodes.iter().any(|node| node.any(&is_for_host) || stops_on_host(self.allocated, node))
    }

    fn is_on_host_scalars(&self, condition: &Expr) -> bool {
        let loads = condition.loads();
        let is_set_by_host = |reference: &&crate::ir::Ref| self.allocated.host_scalars.contains(&reference.variable);
        !loads.is_empty() && loads.iter().all(is_set_by_host)
    }

    /// One launch for all the nodes, or the reason why that is not legal.
    fn try_launch(&self, host_nodes: &[&Node], replicated: &[&Node], nodes: &[Node]) -> Result<Result<Stage, Error>> {
        let AllocatedKernel { kernel, facts, .. } = self.allocated;
        let body = wrap(replicated.iter().copied(), nodes.to_vec());
        if self.needs_host(&body) {
            return Ok(Err(
                refusal("a global barrier cannot be inside a loop whose bounds depend on data").at(&kernel.span)
            ));
        }
        // The host evaluates a condition on host scalars, which avoids an empty launch.
        if let [Node::Guard(guard)] = &body[..]
            && replicated.is_empty()
            && (facts.is_parameter(&guard.condition) || self.is_on_host_scalars(&guard.condition))
            && !list_used_axes(kernel, &body, &WORK_GROUP_AXES).is_empty()
        {
            return Ok(Err(refusal("the host tests this condition").at(&kernel.span)));
        }
        let is_one_nest = statements(&body).len() == 1;
        if !is_one_nest
            && compute_group_shape(kernel, facts, host_nodes, &body)?
                .iter()
                .fold(1, |size: usize, extent| size.saturating_mul(*extent))
                > MAX_WORK_GROUP_SIZE
        {
            return Ok(Err(
                refusal(format!("a work-group would have more than {MAX_WORK_GROUP_SIZE} work-items")).at(&kernel.span)
            ));
        }
        let groups = match self.compute_group_counts(&body) {
            Ok(groups) => groups,
            Err(rejection) => return Ok(Err(rejection)),
        };
        Ok(self.find_cross_group_conflict(host_nodes, &body)?.map_or(Ok(Stage::Launch { body, groups }), Err))
    }

    /// The number of work-groups along each axis, from values that the host has before the launch.
    fn compute_group_counts(&self, body: &[Node]) -> Result<[Expr; 3]> {
        let cursors = statements(body);
        let written: FxHashSet<&Name> =
            cursors.iter().filter_map(|cursor| Some(&cursor.statement.target()?.variable)).collect();
        let is_available_on_host =
            |bound: &Expr| bound.loads().iter().all(|reference| !written.contains(&reference.variable));
        let mut counts: [Vec<Expr>; 3] = Default::default();
        for cursor in &cursors {
            let loops: Vec<&Loop> = cursor.loops().collect();
            for (axis, counts) in (0..).zip(&mut counts) {
                let count = match loops
                    .iter()
                    .position(|loop_node| self.allocated.kernel.tag(&loop_node.iname) == Tag::Group(axis))
                {
                    Some(index) => {
                        let last =
                            compute_bound(&Expr::iname(loops[index].iname.clone()), BoundKind::Upper, &loops[..=index])
                                .filter(is_available_on_host);
                        let unknown = || {
                            refusal(format!(
                                "loop `{}` runs over work-groups, so its trip count must be known before the launch",
                                loops[index].iname
                            ))
                        };
                        (last.ok_or_else(|| unknown().at(&loops[index].span))? + 1).to_index()
                    }
                    None if self.allocated.is_repeated_along(cursor.statement, Tag::Group(axis)) => continue,
                    None => 1.into(),
                };
                if !counts.contains(&count) {
                    counts.push(count);
                }
            }
        }
        Ok(counts.map(|counts| counts.into_iter().reduce(|a, b| a.max(b).to_index()).unwrap_or(1.into())))
    }

    /// A conflict between two work-groups, if there is one.
    fn find_cross_group_conflict(&self, host_nodes: &[&Node], body: &[Node]) -> Result<Option<Error>> {
        let AllocatedKernel { kernel, facts, .. } = self.allocated;
        let axes = list_used_axes(kernel, body, &WORK_GROUP_AXES);
        if axes.is_empty() {
            return Ok(None);
        }
        let tree = wrap(host_nodes.iter().copied(), body.to_vec());
        let cursors = statements(&tree);
        let host_loops: Vec<&Loop> = host_nodes.iter().filter_map(|node| node.as_loop()).collect();
        for (name, accesses) in group_accesses_by_variable(kernel, facts, &cursors) {
            let mut accesses = remove_subsumed_reads(&accesses);
            accesses.retain(|access| {
                self.allocated.space(&name) == Some(Space::Global) && access.ancestors().len() >= host_nodes.len()
            });
            let mut seen = FxHashSet::default();
            accesses.retain(|access| {
                let kind = (
                    access.is_write,
                    access.cursor.statement.atomic.then_some(&access.cursor.path),
                    access.cursor.statement.independence_assertions.len(),
                );
                let repeats = axes.iter().map(|axis| {
                    access.control_depth.is_some() || self.allocated.is_repeated_along(access.cursor.statement, *axis)
                });
                seen.insert((
                    &access.path()[..access.ancestors().len()],
                    &access.array_ref,
                    kind,
                    repeats.collect::<Vec<_>>(),
                ))
            });
            let pairs =
                list_candidate_pairs(&accesses).filter(|(a, b)| a <= b).map(|(a, b)| (accesses[a], accesses[b]));
            for (first, second) in pairs.filter(|(first, second)| !are_compatible_atomics(first, second)) {
                let Some(mut conflict) = Conflict::in_memory(facts, first, second) else { continue };
                let same_launch = Formula::all_equal(&conflict.get_counter_pairs(&host_loops));
                let in_different_groups =
                    self.allocated.build_same_index_formula(&mut conflict, &axes, false).negated();
                if let Some(point) = conflict.system.solve(&Formula::all([same_launch, in_different_groups]))? {
                    return Ok(Some(conflict.build_error(
                        kernel,
                        &point,
                        "they would run at once in different work-groups",
                    )));
                }
            }
        }
        Ok(None)
    }
}

/// The private and local variables that the nodes touch.
fn list_on_chip_variables(allocated: &AllocatedKernel, nodes: &[Node]) -> FxHashSet<Name> {
    let mut names = FxHashSet::default();
    for node in nodes {
        node.walk(&mut |inner| {
            let references = inner
                .as_statement()
                .into_iter()
                .flat_map(|statement| statement.exprs().flat_map(Expr::loads).chain(statement.target()));
            names.extend(references.cloned().chain(collect_control_reads(inner)).map(|reference| reference.variable));
        });
    }
    names.retain(|name| allocated.space(name).is_some_and(|space| space < Space::Global));
    names
}

/// The private and local variables whose values are live across a launch boundary.
pub fn find_escaping_variables(allocated: &AllocatedKernel, stages: &[Stage]) -> FxHashSet<Name> {
    fn visit(
        allocated: &AllocatedKernel,
        stages: &[Stage],
        loops: &mut Vec<Name>,
        seen: &mut FxHashSet<Name>,
        escaping: &mut FxHashSet<Name>,
    ) {
        for stage in stages {
            match stage {
                Stage::Host(_) => {}
                Stage::Control(header, inner) => {
                    escaping.extend(list_on_chip_variables(allocated, &[header.with_body(vec![])]));
                    let depth = loops.len();
                    loops.extend(header.as_loop().map(|loop_node| loop_node.iname.clone()));
                    visit(allocated, inner, loops, seen, escaping);
                    loops.truncate(depth);
                }
                Stage::Launch { body, .. } => {
                    for name in list_on_chip_variables(allocated, body) {
                        let spans_a_host_loop =
                            loops.iter().any(|iname| !allocated.private_to_loops[&name].contains(iname));
                        if !seen.insert(name.clone()) || spans_a_host_loop {
                            escaping.insert(name);
                        }
                    }
                }
            }
        }
    }
    let mut escaping = FxHashSet::default();
    visit(allocated, stages, &mut vec![], &mut FxHashSet::default(), &mut escaping);
    escaping
}
