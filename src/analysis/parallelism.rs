//! Classifies loops by the dependences that they carry.

use indexmap::IndexMap;

use super::{
    Access, Conflict, Facts, Formula, assign_timestamps, find_common_loops, group_accesses_by_variable,
    group_indices_by_key, list_candidate_pairs, remove_subsumed_reads,
};
use crate::diag::{Result, Span};
use crate::ir::{Expr, Kernel, Loop, Name, StatementCursor};

/// Whether the iterations of a loop can run concurrently.
#[derive(Clone, Debug)]
pub enum Parallelism {
    /// The loop carries no dependence.
    Parallel,
    /// The loop carries dependences only between reduction updates.
    Reduction {
        /// The ids of the updates whose target element varies between iterations, as in a scatter.
        scattered: Vec<Name>,
    },
    /// The loop carries this dependence.
    Serial(CarriedDependence),
}

/// A dependence between two accesses in different iterations of a loop.
#[derive(Clone, Debug)]
pub struct CarriedDependence {
    /// The variable that both accesses refer to.
    pub variable: Name,
    /// The element, the source access and the sink access, with source-level subscripts and loop variables.
    pub description: [String; 3],
    /// The source locations of the source and the sink.
    pub spans: [Span; 2],
    /// False for a may-dependence, as with data-dependent subscripts.
    pub is_certain: bool,
}

impl Parallelism {
    /// Whether the loop carries no dependence.
    pub fn is_parallel(&self) -> bool {
        matches!(self, Parallelism::Parallel)
    }

    /// Whether the loop carries a dependence other than a reduction.
    pub fn is_serial(&self) -> bool {
        matches!(self, Parallelism::Serial(_))
    }
}

/// The accesses of some statements, grouped for dependence queries about their enclosing loops. The kernel must have
/// timestamps, and its tree must be in a legal order.
pub struct Dependences<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    by_variable: IndexMap<Name, Vec<Access<'a>>>,
}

impl<'a> Dependences<'a> {
    /// Collects the accesses of `statements` to written variables.
    pub fn new(kernel: &'a Kernel, facts: &'a Facts, statements: &'a [StatementCursor<'a>]) -> Self {
        Self { kernel, facts, by_variable: group_accesses_by_variable(kernel, facts, statements) }
    }

    /// Calls `visit` on the conflicts between statements selected by `is_selected`, each pair in both orders, until it
    /// returns a value. Both sides of a conflict are in the same iteration of the loops selected by `is_fixed`.
    pub fn find<T>(
        &self,
        is_selected: &dyn Fn(&StatementCursor, &StatementCursor) -> bool,
        is_fixed: &dyn Fn(&Loop) -> bool,
        visit: impl FnMut(&mut Conflict) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.find_among(
            self.by_variable.values().map(|accesses| remove_subsumed_reads(accesses)),
            is_selected,
            is_fixed,
            visit,
        )
    }

    fn find_among<'s, T>(
        &'s self,
        by_variable: impl Iterator<Item = Vec<&'s Access<'s>>>,
        is_selected: &dyn Fn(&StatementCursor, &StatementCursor) -> bool,
        is_fixed: &dyn Fn(&Loop) -> bool,
        mut visit: impl FnMut(&mut Conflict) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        for accesses in by_variable {
            for (first, second) in list_candidate_pairs(&accesses).map(|(a, b)| (accesses[a], accesses[b])) {
                let is_relevant = is_selected(first.cursor, second.cursor);
                let Some(mut conflict) =
                    is_relevant.then(|| Conflict::within_version(self.facts, first, second)).flatten()
                else {
                    continue;
                };
                let fixed: Vec<&Loop> = find_common_loops(first.cursor, second.cursor)
                    .into_iter()
                    .filter(|loop_node| is_fixed(loop_node))
                    .collect();
                let same_iteration = Formula::all_equal(&conflict.get_counter_pairs(&fixed));
                conflict.system.require(same_iteration);
                if let Some(result) = visit(&mut conflict)? {
                    return Ok(Some(result));
                }
            }
        }
        Ok(None)
    }

    /// Classifies `loop_node` for the statements selected by `is_selected`, within one iteration of the loops selected
    /// by `is_fixed`.
    pub fn classify_loop_within(
        &self,
        loop_node: &Loop,
        is_selected: &dyn Fn(&StatementCursor) -> bool,
        is_fixed: &dyn Fn(&Loop) -> bool,
    ) -> Result<Parallelism> {
        let is_inside = |cursor: &StatementCursor| {
            cursor.loops().any(|enclosing| std::ptr::eq(enclosing, loop_node)) && is_selected(cursor)
        };
        let counter = Expr::iname(loop_node.iname.clone());
        let mut scattered: Option<Vec<Name>> = None;
        // One access represents its equivalence class, unless its statement may have to be reported as a scatter.
        let distinct = self.by_variable.values().map(|accesses| {
            let mut accesses = remove_subsumed_reads(accesses);
            accesses.retain(|access| is_inside(access.cursor));
            let may_scatter = |access: &Access| access.reduction.is_some() && !access.array_ref.subscripts.is_empty();
            let keys = accesses
                .iter()
                .map(|access| (access.get_class_key(), may_scatter(access).then_some(&access.cursor.path)));
            group_indices_by_key(keys).values().map(|members| accesses[members[0]]).collect()
        });
        let dependence = self.find_among(distinct, &|_, _| true, is_fixed, |conflict| {
            let (first, second) = (conflict.first, conflict.second);
            // A variable that is private to each iteration carries no dependence.
            if first.version().iter().zip(second.version()).any(|pair| pair == (&counter, &counter)) {
                return Ok(None);
            }
            let earlier = Formula::precedes(&conflict.get_counter_pairs(&[loop_node]), false);
            let Some(point) = conflict.system.solve(&earlier)? else { return Ok(None) };
            if first.commutes_with(second) {
                let ids = scattered.get_or_insert_default();
                let is_varying =
                    |subscript: &Expr| subscript.uses_iname(&loop_node.iname) || !self.facts.is_static(subscript);
                let is_scatter =
                    first.array_ref != second.array_ref || first.array_ref.subscripts.iter().any(is_varying);
                for id in [first, second].map(|access| &access.cursor.statement.id) {
                    ids.extend((is_scatter && !ids.contains(id)).then(|| id.clone()));
                }
                return Ok(None);
            }
            Ok(Some(CarriedDependence {
                variable: first.array_ref.variable.clone(),
                description: conflict.describe(self.kernel, &point),
                spans: [first, second].map(|access| access.cursor.statement.span.clone()),
                is_certain: conflict.system.is_exact(),
            }))
        })?;
        Ok(match (dependence, scattered) {
            (Some(dependence), _) => Parallelism::Serial(dependence),
            (None, Some(scattered)) => Parallelism::Reduction { scattered },
            (None, None) => Parallelism::Parallel,
        })
    }

    /// Classifies `loop_node` within one iteration of all its enclosing loops.
    pub fn classify_loop(
        &self,
        loop_node: &Loop,
        is_selected: &dyn Fn(&StatementCursor) -> bool,
    ) -> Result<Parallelism> {
        let is_enclosing = |other: &Loop| {
            other
                .body
                .iter()
                .any(|node| node.any(&|inner| inner.as_loop().is_some_and(|inner| std::ptr::eq(inner, loop_node))))
        };
        self.classify_loop_within(loop_node, is_selected, &is_enclosing)
    }
}

/// Classifies each loop of `kernel`, in textual order. Loop bounds and guard conditions must be
/// invariant in their bodies.
pub fn classify_loops(kernel: &Kernel) -> Result<Vec<(Loop, Parallelism)>> {
    let kernel = assign_timestamps(kernel)?;
    let (facts, statements) = (Facts::from_kernel(&kernel), kernel.statements());
    let dependences = Dependences::new(&kernel, &facts, &statements);
    let mut loops = vec![];
    kernel.walk(&mut |node| loops.extend(node.as_loop()));
    loops
        .into_iter()
        .map(|loop_node| Ok((loop_node.clone(), dependences.classify_loop(loop_node, &|_| true)?)))
        .collect()
}
