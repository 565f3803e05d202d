//! The statement range in which a temporary replaces part of an array, and the proof that this is legal.

use rustc_hash::FxHashSet;

use super::footprint::{self, Side, Use};
use super::names::{is_loop_of, refusal};
use super::nest::shared_depth;
use super::reroute::{StatementRange, counters, inherit_metadata, version_stamp};
use super::rules::inames_in;
use crate::analysis::{Access, ConstraintSystem, Facts, Formula, collect_accesses, collect_control_reads, trip_count};
use crate::diag::Result;
use crate::ir::{
    Action, BinaryOp, Expr, Kernel, Loop, Name, Node, Ref, Statement, StatementCursor, Tag, edit_children,
    map_statements,
};

/// The statement range in which some accesses to a variable are redirected to a temporary.
pub(super) struct Region<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    accesses: &'a [Access<'a>],
    /// The number of ancestors of the accesses that enclose the range.
    depth: usize,
    /// Loops inside the range whose iterations have private buffers. The prologue and the epilogue repeat them.
    pub repeated: Vec<&'a Node>,
    pub sides: Vec<Side>,
}

/// The new code of a region.
pub(super) struct Rerouted<'r> {
    /// The accesses are redirected to the first.
    pub temporaries: Vec<Name>,
    pub version: Vec<Expr>,
    pub relocate: &'r dyn Fn(&Ref) -> Ref,
    pub before: Vec<Node>,
    pub after: Vec<Node>,
}

impl<'a> Region<'a> {
    /// The widest region in which only short loops, or those inside `forced_depth`, select the element.
    /// `is_fixed` adds loops that count as selecting it.
    pub fn around(
        kernel: &'a Kernel,
        facts: &'a Facts,
        accesses: &'a [Access<'a>],
        swept: &[Name],
        is_fixed: &dyn Fn(&Loop) -> bool,
        forced_depth: Option<usize>,
    ) -> Result<Self> {
        let (first, name) = (&accesses[0], &accesses[0].array_ref.variable);
        let cannot = |access: &Access, cause: &str| {
            refusal(format!("`{name}` cannot be buffered: {cause}")).at(&access.cursor.statement.span)
        };
        let mut selecting: Vec<Name> = vec![];
        for access in accesses {
            let inputs = access
                .array_ref
                .subscripts
                .iter()
                .flat_map(Expr::loads)
                .filter_map(|input| access.cursor.statement.get_timestamp(&input.variable));
            let versions = inputs.flat_map(|timestamp| timestamp.version()).chain(access.version());
            selecting.extend(
                access
                    .array_ref
                    .subscripts
                    .iter()
                    .flat_map(inames_in)
                    .filter(|iname| !swept.contains(iname))
                    .chain(versions.flat_map(inames_in)),
            );
            if (access.live_range(), access.version()) != (first.live_range(), first.version()) {
                return Err(cannot(access, "it holds unrelated values in different loops; choose one with `within`"));
            }
        }
        let selects = |node: &Node| {
            node.as_loop().is_some_and(|loop_node| selecting.contains(&loop_node.iname) || is_fixed(loop_node))
        };
        let is_long = |loop_node: &Loop| {
            trip_count(loop_node).is_none_or(|count| count > 1024)
                || matches!(kernel.tag(&loop_node.iname), Tag::Group(_))
                || is_fixed(loop_node)
        };
        let ancestors = &first.cursor.ancestors[..];
        let shared = shared_depth(accesses.iter().map(|access| access.cursor));
        let mut depth = ancestors[..shared]
            .iter()
            .rposition(|node| selects(node) && node.as_loop().is_some_and(is_long))
            .map_or(0, |index| index + 1);
        depth = forced_depth.unwrap_or(depth);
        while forced_depth.is_none()
            && depth < shared
            && (selects(ancestors[depth]) || ancestors[depth].as_loop().is_none())
        {
            depth += 1;
        }
        let repeated: Vec<&Node> = ancestors[depth..].iter().copied().filter(|node| selects(node)).collect();
        let mut region = Self { kernel, facts, accesses, depth, repeated, sides: vec![] };
        let in_scope: Vec<Name> = region.fixed_loops().iter().map(|loop_node| loop_node.iname.clone()).collect();
        for access in accesses {
            let own = access.cursor.ancestors[depth..].iter().filter(|node| selects(node));
            let headers = |node: &Node| (node.as_loop().map(|loop_node| loop_node.iname.clone()), node.constraints());
            if own.clone().count() != region.repeated.len()
                || !own.into_iter().all(|node| region.repeated.iter().any(|known| headers(known) == headers(node)))
            {
                return Err(cannot(
                    access,
                    "its accesses lie in different loops; sweep those loops or choose some with `within`",
                ));
            }
        }
        let bounds = region.repeated.iter().flat_map(|node| node.control_exprs());
        if region.repeated.iter().any(|node| node.as_loop().is_some_and(|loop_node| loop_node.while_flag.is_some()))
            || !bounds
                .into_iter()
                .all(|bound| facts.is_static(bound) && inames_in(bound).iter().all(|iname| in_scope.contains(iname)))
        {
            return Err(cannot(first, "the loops that select its elements have changing bounds"));
        }
        let inputs = accesses
            .iter()
            .flat_map(|access| &access.array_ref.subscripts)
            .flat_map(|subscript| kernel.expand_rules(subscript).loads().into_iter().cloned().collect::<Vec<_>>());
        let inputs: Vec<Ref> = inputs.collect();
        if kernel.statements().iter().any(|cursor| {
            region.statement_range().holds(cursor)
                && inputs.iter().any(|input| cursor.statement.writes(&input.variable))
        }) {
            return Err(cannot(first, "its subscripts change while it would be buffered"));
        }
        for axis in 0..first.array_ref.subscripts.len() {
            region.sides.push(footprint::side(facts, &region.uses(false), axis, &|_, loop_node| {
                !in_scope.contains(&loop_node.iname)
            })?);
        }
        Ok(region)
    }

    fn uses(&self, only_writes: bool) -> Vec<Use<'a>> {
        let chosen = self.accesses.iter().filter(|access| access.is_write || !only_writes);
        chosen.map(|access| (access.cursor, access.array_ref.subscripts.clone())).collect()
    }

    /// The offset of the written elements in the box along `axis`, and an upper bound on their count.
    pub fn written_side(&self, axis: usize) -> Result<(i64, Expr)> {
        let (fixed, whole) = (self.fixed_loops(), &self.sides[axis]);
        let is_swept = |_: &StatementCursor, loop_node: &Loop| fixed.iter().all(|known| known.iname != loop_node.iname);
        // An in-place update is faster when its stores are mapped to the same work-items as its loads.
        let writes = || self.accesses.iter().filter(|access| access.is_write);
        let is_in_place = |write: &Access| {
            write.cursor.statement.value().is_some_and(|value| value.loads().contains(&&write.array_ref))
        };
        let has_halo = writes().next().is_some() && !writes().any(is_in_place);
        let written = has_halo.then(|| footprint::side(self.facts, &self.uses(true), axis, &is_swept)).transpose()?;
        let part = written.and_then(|written| {
            let first = (written.start - &whole.start).to_index().as_int()?;
            (first >= 0 && first + written.length.as_int()? <= whole.length.as_int()?)
                .then_some((first, written.length))
        });
        Ok(part.unwrap_or((0, whole.length.clone())))
    }

    pub fn statement_range(&self) -> StatementRange<'a> {
        StatementRange::spanning(self.accesses[0].cursor, self.accesses[self.accesses.len() - 1].cursor, self.depth)
    }

    /// The loops around the statement range, then the repeated ones.
    pub fn fixed_loops(&self) -> Vec<&'a Loop> {
        self.accesses[0].cursor.ancestors[..self.depth]
            .iter()
            .chain(&self.repeated)
            .filter_map(|node| node.as_loop())
            .collect()
    }

    pub fn version(&self) -> Vec<Expr> {
        counters(&self.fixed_loops())
    }

    pub fn statement(&self, id: Name, target: Ref, value: Expr) -> Statement {
        let user = self.accesses[0].cursor.statement;
        inherit_metadata(user, Statement::assign(id, target, value, user.span.clone()), &self.fixed_loops())
    }

    /// Where an element may be accessed, or written, and lies inside the array.
    pub fn guard(&self, element: &Ref, only_writes: bool) -> Result<Expr> {
        let ty = self.kernel.variables[&element.variable].ty;
        let (inside, is_safe) = footprint::in_bounds(self.kernel, self.facts, &element.clone().load(ty));
        if !is_safe {
            footprint::require_safe_speculation(self.facts, &self.uses(only_writes), self.depth, &element.variable)?;
        }
        Ok(self.hull(element, only_writes)?.and(inside))
    }

    /// Where an element, which the given loops select, may be accessed but is not written.
    pub fn only_read(&self, element: &Ref, loops: &[Node]) -> Result<Expr> {
        let touched = self.guard(element, false)?;
        let around = self.accesses[0].cursor.ancestors[..self.depth].iter().chain(&self.repeated).copied();
        let mut context = ConstraintSystem::from_domain(self.facts, &around.chain(loops).collect::<Vec<_>>());
        context.assume(&touched, 0);
        let mut written = self.hull(element, true)?.flatten_operands(BinaryOp::And);
        written.retain(|bound| !context.implies(bound).unwrap_or(false));
        Ok(touched.and(!Expr::all(written)))
    }

    fn hull(&self, element: &Ref, only_writes: bool) -> Result<Expr> {
        let fixed = self.fixed_loops();
        let is_swept = |_: &StatementCursor, loop_node: &Loop| fixed.iter().all(|known| known.iname != loop_node.iname);
        footprint::hull(self.facts, &self.uses(only_writes), &element.subscripts, &is_swept)
    }

    /// Redirects the accesses in `result`, which has the region's tree, and proves that no other access depends on them.
    pub fn finish(&self, mut result: Kernel, new: Rerouted) -> Result<Kernel> {
        let (first, name) = (self.accesses[0].cursor, &self.accesses[0].array_ref.variable);
        let around = first.ancestors[..self.depth]
            .iter()
            .flat_map(|node| collect_control_reads(node))
            .map(|array_ref| array_ref.variable);
        let inputs = collect_accesses(self.kernel, first).into_iter().map(|access| access.array_ref.variable);
        let inputs =
            inputs.filter(|input| self.sides.iter().any(|side| self.kernel.expand_rules(&side.start).reads(input)));
        let mut concerned: FxHashSet<Name> =
            around.chain(inputs).chain([name.clone()]).filter(|name| self.facts.is_written(name)).collect();
        self.kernel.require_tree_order(&concerned)?;

        let users: FxHashSet<&[usize]> = self.accesses.iter().map(|access| &access.cursor.path[..]).collect();
        let body = map_statements(&result.body, &mut |cursor| {
            let mut statement = cursor.statement.clone();
            if users.contains(&cursor.path[..]) {
                let relocated = |array_ref: &Ref| {
                    let is_chosen =
                        |access: &Access| access.cursor.path == cursor.path && access.array_ref == *array_ref;
                    self.accesses.iter().any(is_chosen).then(|| (new.relocate)(array_ref))
                };
                statement
                    .map_exprs(&mut |expr| expr.rewrite(&mut |part| Some(relocated(part.as_load()?)?.load(part.ty()))));
                if let Action::Assign { target, .. } = &mut statement.action {
                    *target = relocated(target).unwrap_or(target.clone());
                }
                statement.set_timestamp(&new.temporaries[0], version_stamp(0, new.version.clone()));
            }
            vec![statement.into()]
        });
        let StatementRange { parent, children } = self.statement_range();
        let (start, end) = (*children.start(), *children.end() + 1);
        let (before, after) = (new.before.len(), new.after.len());
        result.body = edit_children(&body, parent, |nodes| {
            nodes.splice(end..end, new.after);
            nodes.splice(start..start, new.before);
        });
        concerned.extend(new.temporaries);
        let result = result.record_textual_order(&concerned);
        self.require_no_interference(
            &result,
            StatementRange { parent, children: start..=end + before + after - 1 },
            start + before..end + before,
        )?;
        Ok(result)
    }

    /// Requires that no other statement accesses the buffered elements while the buffer is live.
    fn require_no_interference(
        &self,
        result: &Kernel,
        statement_range: StatementRange,
        middle: std::ops::Range<usize>,
    ) -> Result<()> {
        let (facts, statements) = (Facts::from_kernel(result), result.statements());
        let inside = statements
            .iter()
            .filter(|cursor| statement_range.holds(cursor))
            .flat_map(|cursor| collect_accesses(result, cursor));
        let inside: Vec<Access> =
            inside.filter(|access| access.array_ref.variable == self.accesses[0].array_ref.variable).collect();
        let is_transfer = |access: &Access| !middle.contains(&access.cursor.path[self.depth]);
        let repeated: Vec<&Loop> = self.repeated.iter().filter_map(|node| node.as_loop()).collect();
        for transfer in inside.iter().filter(|access| is_transfer(access)) {
            for other in inside.iter().filter(|other| !transfer.commutes_with(other)) {
                let has_own_loops = repeated
                    .iter()
                    .all(|loop_node| other.cursor.ancestors.iter().any(|node| is_loop_of(node, &loop_node.iname)));
                let is_elsewhere = |conflict: &mut crate::analysis::Conflict| match is_transfer(other) && has_own_loops
                {
                    true => Formula::all_equal(&conflict.get_counter_pairs(&repeated)).negated(),
                    false => Formula::TRUE,
                };
                statement_range.forbid(
                    (result, &facts),
                    (other, transfer),
                    is_elsewhere,
                    "one of them would go to the buffer and the other not",
                )?;
            }
        }
        Ok(())
    }
}
