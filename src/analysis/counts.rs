//! Operation and memory traffic counts of a kernel, as functions of its sizes.

use indexmap::{IndexMap, IndexSet};

use super::Count;
use crate::ir::{BinaryOp, Expr, ExprKind, Kernel, Name, Node, Statement, Type, Value};

/// The work of the sequential program. Transforms do not change it.
#[derive(Clone, Debug)]
pub struct Counts {
    /// Floating-point operations. A function call or a division is one; complex ones count their real parts.
    pub flops: Count,
    /// Bytes of all loads and stores of array arguments.
    pub accessed_bytes: Count,
    /// For each array argument and transfer direction: the bytes accessed, and the size of the array in bytes.
    transfers: Vec<(Count, Option<Count>)>,
}

impl Counts {
    /// Counts the operations and accesses of `kernel` before any transform.
    pub fn of(kernel: &Kernel) -> Self {
        let kernel = &kernel.untransformed();
        let mut counter =
            Counter { kernel, written: kernel.find_written_variables(), is_first_access_store: IndexMap::new() };
        let mut events = counter.count_events(&kernel.body);
        let flops = events.swap_remove(&Event::Flop).unwrap_or_default();
        let accessed_bytes = events.values().cloned().fold(Count::default(), |sum, bytes| sum + bytes);
        let transfers = events.into_iter().filter_map(|(event, bytes)| {
            let variable = match &event {
                Event::Load(name) if !counter.is_first_access_store[name] => &kernel.variables[name],
                Event::Store(name) => &kernel.variables[name],
                _ => return None,
            };
            let element = Count::from(variable.ty.bytes() as f64);
            Some((
                bytes,
                variable
                    .shape
                    .iter()
                    .try_fold(element, |size, dim| Some(size * &Count::from_expr(dim.extent.as_ref()?))),
            ))
        });
        Self { flops, accessed_bytes, transfers: transfers.collect() }
    }

    /// The compulsory traffic in bytes, if each array is read at most once and written at most once. `value` evaluates
    /// the sizes.
    pub fn get_compulsory_bytes(&self, value: &dyn Fn(&Expr) -> Option<Value>) -> Count {
        let get_min_bytes = |(accessed, size): &(Count, Option<Count>)| match size {
            Some(size)
                if accessed
                    .evaluate(value)
                    .is_none_or(|bytes| size.evaluate(value).is_some_and(|size| size <= bytes)) =>
            {
                size.clone()
            }
            _ => accessed.clone(),
        };
        self.transfers.iter().map(get_min_bytes).fold(Count::default(), |sum, bytes| sum + bytes)
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Event {
    Flop,
    Load(Name),
    Store(Name),
}

struct Counter<'a> {
    kernel: &'a Kernel,
    written: IndexSet<Name>,
    /// Whether the first access to an array is a store, so that its old contents need not be fetched.
    is_first_access_store: IndexMap<Name, bool>,
}

impl Counter<'_> {
    fn reads_data(&self, expr: &Expr) -> bool {
        expr.loads()
            .iter()
            .any(|array_ref| !array_ref.subscripts.is_empty() || self.written.contains(&array_ref.variable))
    }

    fn count_events(&mut self, body: &[Node]) -> IndexMap<Event, Count> {
        let mut totals: IndexMap<Event, Count> = IndexMap::new();
        for node in body {
            let mut node_events = vec![];
            let exprs =
                node.control_exprs().into_iter().chain(node.as_statement().into_iter().flat_map(Statement::exprs));
            exprs.for_each(|expr| {
                self.kernel.expand_rules(expr).walk(&mut |subexpr| node_events.extend(self.classify_expr(subexpr)))
            });
            if let Some(target) = node.as_statement().and_then(Statement::target) {
                node_events.extend(self.record_access(&target.variable, true));
            }
            let inner = self
                .count_events(node.body())
                .into_iter()
                .map(|(event, count)| (event, self.scale_by_executions(node, count)));
            for (event, count) in
                node_events.into_iter().map(|(event, amount)| (event, Count::from(amount))).chain(inner)
            {
                let sum = totals.entry(event).or_default();
                *sum = std::mem::take(sum) + count;
            }
        }
        totals
    }

    fn scale_by_executions(&self, node: &Node, count: Count) -> Count {
        match node {
            Node::Loop(loop_node) => match &loop_node.upper {
                Some(upper) if !self.reads_data(upper) && !self.reads_data(&loop_node.lower) => {
                    let sum = count.sum_over(&Expr::iname(loop_node.iname.clone()), &loop_node.lower, upper);
                    if loop_node.while_flag.is_some() { sum.into_estimate() } else { sum }
                }
                _ => count * &Count::from_unknown_trip_count(&loop_node.iname),
            },
            Node::Guard(guard) => {
                let varies = guard.condition.any(&|subexpr| matches!(subexpr.kind(), ExprKind::Iname(_)));
                if varies || self.reads_data(&guard.condition) {
                    count.into_estimate()
                } else {
                    count * &Count::from_expr(&guard.condition)
                }
            }
            _ => count,
        }
    }

    fn classify_expr(&mut self, expr: &Expr) -> Option<(Event, f64)> {
        let flops = match (expr.kind(), expr.ty()) {
            (ExprKind::Load(array_ref), _) => return self.record_access(&array_ref.variable, false),
            (ExprKind::Binary(BinaryOp::Add | BinaryOp::Sub, ..), Type::Complex(_)) => 2.0,
            (ExprKind::Binary(BinaryOp::Div, ..), Type::Complex(_)) => 11.0,
            (ExprKind::Binary(..), Type::Complex(_)) => 6.0,
            (ExprKind::Call(function, _), _) if ["cmplx", "real", "imag", "conj"].contains(&function.name()) => {
                return None;
            }
            (ExprKind::Binary(..) | ExprKind::Call(..), ty) if ty.is_floating() => 1.0,
            _ => return None,
        };
        Some((Event::Flop, flops))
    }

    fn record_access(&mut self, name: &Name, is_store: bool) -> Option<(Event, f64)> {
        let variable =
            self.kernel.variables.get(name).filter(|variable| variable.is_argument() && !variable.is_scalar())?;
        self.is_first_access_store.entry(name.clone()).or_insert(is_store);
        Some((
            if is_store { Event::Store(name.clone()) } else { Event::Load(name.clone()) },
            variable.ty.bytes() as f64,
        ))
    }
}
