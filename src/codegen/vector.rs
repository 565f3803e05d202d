//! Vector code in C: loops that the compiler may vectorize, and short unrolled ones that are one vector operation.

use indexmap::IndexMap;

use super::counter::LoopHeader;
use super::fragment::Precedence;
use super::helpers::suffix;
use super::names::verbatim;
use super::printer::Printer;
use crate::analysis::collect_conditional_loads;
use crate::ir::{BinaryOp, Expr, ExprKind, Linear, Name, Ref, Type, UnaryOp};
use crate::lower::{Op, OpTree, mutate_ops, walk_exprs, walk_ops};

/// The functions of which glibc has vector versions on x86-64, with their numbers of arguments.
const VECTOR_FUNCTIONS: [(&str, usize); 5] = [("exp", 1), ("log", 1), ("sin", 1), ("cos", 1), ("pow", 2)];

/// Whether consecutive iterations access adjacent elements.
fn is_consecutive(reference: &Ref, iname: &Name) -> bool {
    reference
        .subscripts
        .first()
        .is_some_and(|offset| !(offset.clone() - Expr::iname(iname.clone())).to_index().uses_iname(iname))
}

/// Whether C's vector operators compute an expression for all iterations at once.
fn is_elementwise(expr: &Expr, iname: &Name) -> bool {
    use BinaryOp::*;
    match expr.kind() {
        _ if !expr.uses_iname(iname) => true,
        ExprKind::Load(reference) => is_consecutive(reference, iname),
        ExprKind::Unary(UnaryOp::Neg | UnaryOp::Parentheses, _) | ExprKind::Binary(Add | Sub | Mul | Div, ..) => {
            expr.operands().into_iter().all(|operand| is_elementwise(operand, iname))
        }
        _ => false,
    }
}

/// A condition that holds in all iterations if it does in the first and the last.
fn is_convex(condition: &Expr, iname: &Name) -> bool {
    let is_bound = |part: &Expr| {
        let counter = Expr::iname(iname.clone());
        Linear::from_inequality(part)
            .is_some_and(|slack| slack.terms.iter().all(|(atom, _)| *atom == counter || !atom.uses_iname(iname)))
    };
    condition.flatten_operands(BinaryOp::And).iter().all(|part| !part.uses_iname(iname) || is_bound(part))
}

/// OpenMP's name for the operator with which a value updates what it reads from its target.
fn get_reduction_operator(value: &Expr) -> Option<&'static str> {
    use BinaryOp::*;
    let ExprKind::Binary(op, ..) = value.kind() else { return None };
    let names =
        [(Add, "+"), (Sub, "+"), (Mul, "*"), (Min, "min"), (Max, "max"), (BitAnd, "&"), (BitOr, "|"), (BitXor, "^")];
    let is_number = value.ty().is_integer() || matches!(value.ty(), Type::Real(_));
    names.into_iter().find(|(candidate, _)| candidate == op && is_number).map(|(_, name)| name)
}

impl Printer {
    /// Tells GCC that a math function has a vector version.
    pub fn declare_vector_function(&mut self, name: &str, ty: Type) {
        let Some((_, count)) = VECTOR_FUNCTIONS.into_iter().find(|(candidate, _)| *candidate == name) else { return };
        let (symbol, ty) = (self.get_math_name(name, ty), self.type_name(ty));
        let declaration =
            format!("{ty} {symbol}({}) __attribute__((simd(\"notinbranch\")));", vec![ty; count].join(", "));
        self.define(&symbol, |_| {
            format!("#if defined __x86_64__ && defined __GLIBC__ && !defined __clang__\n{declaration}\n#endif")
        });
    }

    /// Prints a loop that fills one register as one statement, if it has that form.
    pub fn try_print_vector_statement(&mut self, counter: &LoopHeader, body: &[Op]) -> bool {
        let (guard, inner) = match body {
            [Op::If { condition, body, otherwise }] if otherwise.is_empty() => (Some(condition), &body[..]),
            _ => (None, body),
        };
        let ([Op::Store { target, value }], Some(trip_count), Some(upper)) =
            (inner, counter.trip_count(), counter.upper)
        else {
            return false;
        };
        let (iname, ty) = (counter.iname, value.ty());
        let is_independent =
            value.loads().iter().all(|reference| reference.variable != target.variable || *reference == target);
        let fills_register =
            matches!(ty, Type::Real(_)) && matches!(trip_count.saturating_mul(ty.bytes() as i64), 16 | 32 | 64);
        let is_guard_supported = guard.is_none_or(|guard| is_convex(guard, iname) && !guard.reads(&target.variable));
        if !(fills_register
            && is_independent
            && is_guard_supported
            && is_consecutive(target, iname)
            && is_elementwise(value, iname))
        {
            return false;
        }
        let (vector, element) = (format!("ft_{}x{trip_count}", suffix(ty)), self.type_name(ty));
        let attributes = format!("vector_size({}), aligned({})", trip_count as usize * ty.bytes(), ty.bytes());
        self.define(&vector, |_| format!("typedef {element} {vector} __attribute__(({attributes}));"));
        let evaluate_at = |expr: &Expr, end: &Expr| expr.substitute(&[(iname.clone(), end.clone())]);
        let mut load_vector = |part: &Expr| {
            let text = format!("*({vector} *)&{}", self.expr(&evaluate_at(part, counter.lower)));
            Expr::new(ExprKind::Iname(verbatim(&text)), ty)
        };
        let left = load_vector(&target.clone().load(ty));
        let right =
            value.rewrite(&mut |part| (part.as_load().is_some() && part.uses_iname(iname)).then(|| load_vector(part)));
        let right = match value.uses_iname(iname) {
            true => self.print_vector_arithmetic(&right),
            false => format!("{} - ({vector}){{0}}", self.code(value).into_operand(Precedence::Sum)),
        };
        let statement = format!("{} = {right};", self.expr(&left));
        let Some(guard) = guard else {
            self.line(statement);
            return true;
        };
        let head = format!("if ({})", self.expr(&evaluate_at(guard, counter.lower).and(evaluate_at(guard, upper))));
        self.line(head);
        self.indented(|printer| printer.line(statement));
        let first_term = |part: &Expr| evaluate_at(part, counter.lower).or(evaluate_at(part, upper));
        let head = format!(
            "else if ({})",
            self.expr(&Expr::all(guard.flatten_operands(BinaryOp::And).iter().map(first_term)))
        );
        self.block(head, |printer| {
            printer.line("#pragma GCC unroll 1");
            printer.print_loop(counter, false, |printer| printer.print_ops(body));
        });
        true
    }

    /// OpenMP's own `min` and `max` do not skip NaN, and its `+` starts from +0, so those of reals are declared.
    fn declare_reduction(&mut self, operator: &str, ty: Type) -> String {
        if ty.is_floating() && operator == "+" {
            let parts = format!("ft_sum: {}: omp_out += omp_in", self.type_name(ty));
            self.define(&parts, |_| format!("#pragma omp declare reduction({parts}) initializer(omp_priv = -0.0)"));
            return "ft_sum".into();
        }
        if !ty.is_floating() || !matches!(operator, "min" | "max") {
            return operator.into();
        }
        let (function, ty) = (self.helper(operator, ty), self.type_name(ty));
        let parts = format!("{function}: {ty}: omp_out = {function}(omp_out, omp_in)");
        self.define(&parts, |_| format!("#pragma omp declare reduction({parts}) initializer(omp_priv = omp_orig)"));
        function
    }

    /// GCC reloads an invariant element after each store to its array, and does not vectorize if that load is
    /// conditional. With at least two independent iterations, none writes an element that all read, so the load can be
    /// hoisted.
    fn print_independent_loop(&mut self, counter: &LoopHeader, upper: &Expr, body: &[Op]) {
        let print = |printer: &mut Self, body: &[Op]| {
            printer.line("#pragma GCC ivdep");
            printer.print_loop(counter, true, |printer| printer.print_ops(body));
        };
        let written: Vec<&Name> = walk_ops(body).filter_map(|op| Some(&op.target()?.variable)).collect();
        let mut invariants = IndexMap::new();
        for expr in body.iter().flat_map(Op::exprs) {
            let mut loads = vec![];
            collect_conditional_loads(expr, &Expr::bool(true), &mut loads);
            for (reference, condition) in
                loads.into_iter().filter(|(reference, _)| written.contains(&&reference.variable))
            {
                let is_invariant_subscript = |subscript: &Expr| {
                    !subscript.uses_iname(counter.iname)
                        && subscript.loads().iter().all(|read| !self.memory.contains_key(&read.variable))
                };
                if condition.as_bool() == Some(true) && reference.subscripts.first().is_some_and(is_invariant_subscript)
                {
                    let name = verbatim(&format!("ft_fixed{}", invariants.len()));
                    invariants.entry(reference).or_insert(name);
                }
            }
        }
        if invariants.is_empty() {
            return print(self, body);
        }
        let head = format!("if ({})", self.expr(&counter.lower.clone().lt(upper)));
        self.block(head, |printer| {
            for (reference, name) in &invariants {
                let ty = printer.type_name(printer.memory[&reference.variable].0);
                let line = format!("const {ty} {} = {};", printer.names.of(name), printer.print_ref(reference));
                printer.line(line);
            }
            let replace_invariant =
                |reference: &Ref| invariants.get(reference).map_or(reference.clone(), |name| Ref::scalar(name.clone()));
            print(printer, &body.iter().map(|op| rewrite_refs(op, &replace_invariant)).collect::<Vec<_>>());
        });
        self.block("else", |printer| printer.print_loop(counter, true, |printer| printer.print_ops(body)));
    }

    /// Prints a loop of `Function::vector_loops`. Its accumulators are promoted to scalars.
    pub fn try_print_vector_loop(&mut self, counter: &LoopHeader, body: &[Op]) -> bool {
        let (Some(upper), Some(updates)) = (counter.upper, find_accumulators(counter.iname, body)) else {
            return false;
        };
        if updates.is_empty() {
            self.print_independent_loop(counter, upper, body);
            return true;
        }
        let promote_to_scalar = |reference: &Ref| match updates.get_index_of(reference) {
            Some(number) if !reference.subscripts.is_empty() => Ref::scalar(verbatim(&format!("ft_held{number}"))),
            _ => reference.clone(),
        };
        let body: Vec<Op> = body.iter().map(|op| rewrite_refs(op, &promote_to_scalar)).collect();
        let head = format!("if ({})", self.expr(&counter.lower.clone().le(upper)));
        self.block(head, |printer| {
            let (mut clauses, mut stores) = (String::new(), vec![]);
            for (reference, (operator, ty)) in &updates {
                let (scalar, element) =
                    (printer.print_ref(&promote_to_scalar(reference)), printer.print_ref(reference));
                let operator = printer.declare_reduction(operator, *ty);
                clauses += &format!(" reduction({operator}: {scalar})");
                if scalar != element {
                    let line = format!("{} {scalar} = {element};", printer.type_name(*ty));
                    printer.line(line);
                    stores.push(format!("{element} = {scalar};"));
                }
            }
            let (name, lower, upper) = (
                printer.names.of(counter.iname),
                printer.expr(counter.lower),
                printer.code(upper).into_operand(Precedence::Sum),
            );
            printer.line(format!("#pragma omp simd{clauses}"));
            printer.block(format!("for (index_t {name} = {lower}; {name} <= {upper}; ++{name})"), |printer| {
                printer.with_iname(counter.iname, counter.lower, |printer| printer.print_ops(&body));
            });
            stores.into_iter().for_each(|store| printer.line(store));
        });
        true
    }
}

/// The elements that all iterations update, with their operators. `None` if OpenMP cannot express one as a reduction.
fn find_accumulators(iname: &Name, body: &[Op]) -> Option<IndexMap<Ref, (&'static str, Type)>> {
    let (mut stores, mut inner_inames, mut is_supported) = (vec![], vec![iname], true);
    for op in walk_ops(body) {
        match op {
            Op::Store { target, value } => stores.push((target, value)),
            Op::Loop { iname, .. } | Op::Let { iname, .. } => inner_inames.push(iname),
            other => is_supported &= matches!(other, Op::If { .. }),
        }
    }
    // A scalar with an assignment that is not an update is private to an iteration.
    let is_update = |(target, value): &&(&Ref, &Expr)| value.loads().contains(target);
    let is_invariant = |target: &Ref| {
        !target.subscripts.iter().any(|subscript| inner_inames.iter().any(|iname| subscript.uses_iname(iname)))
    };
    let mut reductions = IndexMap::new();
    for (target, value) in stores.iter().filter(|(target, _)| is_invariant(target)) {
        if stores.iter().filter(|(other, _)| other == target).all(|store| is_update(&store)) {
            // A conditionally updated element may be out of bounds, so it cannot be loaded before the loop.
            is_supported &= target.subscripts.is_empty() || body.iter().any(|op| op.target() == Some(target));
            reductions.insert((*target).clone(), (get_reduction_operator(value)?, value.ty()));
        }
    }
    // No other expression of the loop may read an accumulator.
    let mut reads = 0;
    walk_exprs(body, &mut |part| {
        reads += usize::from(part.as_load().is_some_and(|reference| reductions.contains_key(reference)))
    });
    (is_supported && reads == stores.iter().filter(|(target, _)| reductions.contains_key(*target)).count())
        .then_some(reductions)
}

fn rewrite_refs(op: &Op, change: &dyn Fn(&Ref) -> Ref) -> Op {
    let mut op = op.clone();
    mutate_ops(std::slice::from_mut(&mut op), &mut |op| {
        op.rewrite_own_exprs(|expr| expr.rewrite(&mut |part| Some(change(part.as_load()?).load(part.ty()))));
        op.rewrite_target(|target| Some(change(target)));
    });
    op
}
