//! Undoes the ways of writing a nest that hide its shape.

use rustc_hash::FxHashSet;

use super::nest::{Nest, SHORT};
use super::session::{Session, any_id, ids_of, outer_loops};
use crate::analysis::{collect_control_reads, trip_count};
use crate::diag::Result;
use crate::ir::{Expr, ExprKind, Linear, Name, Node, StatementCursor, statements};
use crate::transform::{AffineMapInames, DropRepeats, HoistRepeats};

impl Session<'_> {
    pub fn normalise(&mut self) -> Result<()> {
        self.name_loops_apart()?;
        self.reduce_searches();
        self.name_loops_apart()?;
        for iname in outer_loops(&self.kernel.body) {
            if !self.try_apply(|session| session.apply(DropRepeats { iname: iname.clone() }))
                && self.analyze_nest(&iname, |nest| Ok(is_long_loop(&nest.top().body[0]))).unwrap_or(false)
            {
                self.try_apply(|session| session.apply(HoistRepeats { iname }));
            }
        }
        for (variable, readers) in self.hoisted_scalars() {
            self.try_apply(|session| session.recompute(variable, any_id(&readers), false));
        }
        for (variable, readers) in self.scratch_elements() {
            self.try_apply(|session| session.recompute(variable, any_id(&readers), true));
        }
        self.recompute_arrays();
        self.remove_copies_back(&outer_loops(&self.kernel.body));
        for iname in outer_loops(&self.kernel.body).iter().filter(|_| self.machine.is_gpu) {
            self.attempt(|session| session.separate_terms(iname));
        }
        for iname in self.kernel.inames() {
            if let Ok(Some(offset)) = self.analyze_nest(&iname, |nest| Ok(common_offset(nest))) {
                let shifted = self.kernel.fresh_name(&format!("{iname}_shifted"));
                let equations =
                    vec![Expr::iname(shifted.clone()).equals((Expr::iname(iname.clone()) + offset).to_index()).into()];
                self.try_apply(|session| {
                    session.apply(AffineMapInames { old_inames: vec![iname], new_inames: vec![shifted], equations })
                });
            }
        }
        self.isolate_pivots(&outer_loops(&self.kernel.body));
        Ok(())
    }

    fn isolate_pivots(&mut self, inames: &[Name]) {
        for iname in inames {
            for piece in self.attempt(|session| session.split_at_pivot(iname)).unwrap_or(vec![iname.clone()]) {
                self.isolate_pivots(
                    &self.analyze_nest(&piece, |nest| Ok(outer_loops(&nest.top().body))).unwrap_or_default(),
                );
            }
        }
    }

    fn name_loops_apart(&mut self) -> Result<()> {
        let (mut seen, mut repeated) = (FxHashSet::default(), vec![]);
        self.kernel.walk(&mut |node| {
            if let Some(found) = node.as_loop().filter(|found| !seen.insert(&found.iname)) {
                repeated.push((found.iname.clone(), ids_of(&statements(&found.body))));
            }
        });
        repeated.into_iter().try_for_each(|(iname, within)| self.duplicate(&iname, within).map(drop))
    }

    /// Elements that a long loop overwrites in each iteration and then reads, and those readers. The value outlives
    /// the loop, so it is not private, but the readers can recompute it.
    fn scratch_elements(&self) -> Vec<(Name, Vec<Name>)> {
        let (all, mut found) = (self.kernel.statements(), vec![]);
        for definition in all.iter().filter(|cursor| cursor.ancestors.last().is_some_and(|node| is_long_loop(node))) {
            let (Some(target), Some(around)) = (definition.statement.target(), definition.loops().next_back()) else {
                continue;
            };
            let is_private = definition
                .statement
                .get_timestamp(&target.variable)
                .is_some_and(|timestamp| timestamp.private_depth > 0);
            let reads = |cursor: &StatementCursor| cursor.statement.exprs().any(|expr| expr.reads(&target.variable));
            let in_loop =
                || all.iter().filter(|cursor| cursor.path.starts_with(&definition.path[..definition.ancestors.len()]));
            let readers: Vec<&StatementCursor> = in_loop().filter(|cursor| reads(cursor)).collect();
            let is_fixed = !target.subscripts.iter().any(|at| at.uses_iname(&around.iname));
            let is_only_write = in_loop().filter(|cursor| cursor.statement.writes(&target.variable)).count() == 1;
            if !is_private
                && is_fixed
                && is_only_write
                && !readers.is_empty()
                && readers.iter().all(|reader| reader.path > definition.path)
            {
                found.push((
                    target.variable.clone(),
                    readers.iter().map(|cursor| cursor.statement.id.clone()).collect(),
                ));
            }
        }
        found
    }

    /// Cheap scalars that are set in a loop only for the sake of the long loops inside it, and their readers.
    fn hoisted_scalars(&self) -> Vec<(Name, Vec<Name>)> {
        let all = self.kernel.statements();
        let mut found = vec![];
        for definition in all.iter().filter(|cursor| cursor.loops().next().is_some()) {
            let (Some(target), Some(value)) = (definition.statement.target(), definition.statement.value()) else {
                continue;
            };
            let Some(timestamp) =
                definition.statement.get_timestamp(&target.variable).filter(|timestamp| timestamp.private_depth > 0)
            else {
                continue;
            };
            let is_costly = value.any(&|part| {
                matches!(
                    part.kind(),
                    ExprKind::Call(..) | ExprKind::Binary(crate::ir::BinaryOp::Div | crate::ir::BinaryOp::Pow, ..)
                )
            });
            let parent = &definition.path[..definition.ancestors.len()];
            let has_long_loop = definition
                .ancestors
                .last()
                .is_some_and(|node| node.body().iter().any(|child| child.any(&is_long_loop)));
            if !target.subscripts.is_empty() || is_costly || !has_long_loop {
                continue;
            }
            let is_user = |cursor: &&StatementCursor| {
                cursor
                    .statement
                    .get_timestamp(&target.variable)
                    .is_some_and(|own| own.live_range == timestamp.live_range)
            };
            let users: Vec<&StatementCursor> =
                all.iter().filter(is_user).filter(|cursor| cursor.path != definition.path).collect();
            let is_inner_reader = |cursor: &&StatementCursor| {
                cursor.path.starts_with(parent)
                    && !cursor.statement.writes(&target.variable)
                    && cursor.ancestors.iter().all(|node| !collect_control_reads(node).contains(target))
            };
            let is_deeper =
                |cursor: &&StatementCursor| cursor.ancestors[parent.len()..].iter().any(|node| is_long_loop(node));
            if users.iter().all(is_inner_reader) && users.iter().any(is_deeper) {
                found.push((target.variable.clone(), users.iter().map(|cursor| cursor.statement.id.clone()).collect()));
            }
        }
        found
    }
}

pub(super) fn is_long_loop(node: &Node) -> bool {
    node.as_loop().is_some_and(|found| trip_count(found).is_none_or(|count| count > SHORT))
}

/// The multiple of outer counters that every subscript adds to this one, as when a loop starts at the diagonal.
fn common_offset(nest: &Nest) -> Option<Expr> {
    let (top, outer) = (nest.top(), nest.outer_loops());
    let counter = Expr::iname(top.iname.clone());
    let subscripts = nest.references().flat_map(|place| place.subscripts);
    let mut offsets = subscripts.filter(|at| at.uses_iname(&top.iname)).map(|at| {
        let mut linear = Linear::from_expr(&at);
        let is_unit = linear.coefficient(&counter) == 1;
        linear.terms.retain(|(atom, _)| outer.iter().any(|found| *atom == Expr::iname(found.iname.clone())));
        (is_unit && !linear.terms.is_empty()).then(|| linear.to_expr())
    });
    let first = offsets.next()??;
    let is_same = |offset: Option<Expr>| offset.is_some_and(|offset| (offset - &first).to_index().as_int().is_some());
    (trip_count(top).is_none() && offsets.all(is_same)).then_some(first)
}
