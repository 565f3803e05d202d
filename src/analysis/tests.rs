//! Each test runs one analysis on a minimal kernel or expression, and compares its complete result.

use super::*;
use crate::diag::ErrorKind;
use crate::frontend::Program;
use crate::ir::{Expr, Kernel, Loop, Tag, Type};

/// Parses a subroutine whose `body` starts on line 4.
fn parse_kernel(body: &str) -> Kernel {
    let source = format!("subroutine f(n, x, y, p, s)\ninteger n, p(n)\nreal(8) x(n), y(n), s, t\n{body}\nend");
    Program::parse(&source, "f.f90", &Default::default()).unwrap().kernel("f").unwrap()
}

fn parse_loop(body: &str) -> Kernel {
    parse_kernel(&format!("do i = 1, n\n{body}\nend do"))
}

fn create_size(name: &str) -> Expr {
    Expr::scalar(name, Type::Index)
}

#[test]
fn accesses_are_distinct_and_list_reads_first() {
    let kernel = parse_loop("s = s + x(i) * x(i)");
    let format_access = |access: &Access| {
        let direction = if access.is_write { "write" } else { "read" };
        (format!("{direction} {}", access.array_ref), access.control_depth, access.reduction.is_some())
    };
    let actual: Vec<_> = collect_accesses(&kernel, &kernel.statements()[0]).iter().map(format_access).collect();
    let expected =
        [("read n", Some(0), false), ("read s", None, true), ("read x[i]", None, false), ("write s", None, true)];
    assert_eq!(actual, expected.map(|(text, depth, is_reduction)| (text.to_owned(), depth, is_reduction)));
}

#[test]
fn reductions_are_split_into_operator_and_term() {
    for (statement, strict_fp, expected) in [
        ("s = x(i) + s", false, Some("Add x[i]")),
        ("s = s - x(i)", false, Some("Add -x[i]")),
        ("s = s * x(i)", false, Some("Mul x[i]")),
        ("s = x(i) - s", false, None),
        ("s = s + s * x(i)", false, None),
        ("p(p(i)) = p(p(i)) + 1", false, None),
        ("s = s + x(i)", true, None),
        ("s = max(s, x(i))", true, Some("Max x[i]")),
    ] {
        let kernel = Kernel { strict_fp, ..parse_loop(statement) };
        let reduction = Reduction::from_statement(&kernel, kernel.statements()[0].statement);
        let actual = reduction.map(|(Reduction(op), term)| format!("{op:?} {term}"));
        assert_eq!(actual.as_deref(), expected, "{statement}");
    }
}

#[test]
fn loops_are_classified_by_their_carried_dependences() {
    for (body, expected) in [
        ("y(i) = x(i)", "parallel"),
        ("t = x(i)\ny(i) = t * t", "parallel"),
        ("x(2 * i) = x(2 * i - 1)", "parallel"),
        ("s = s + x(i)", "reduction, 0 scattered"),
        ("y(p(i)) = y(p(i)) + x(i)", "reduction, 1 scattered"),
        ("x(i + 1) = x(i)", "must depend on x"),
        ("y(p(i)) = x(i)", "may depend on y"),
    ] {
        let format_class = |(_, parallelism): (Loop, Parallelism)| match parallelism {
            Parallelism::Parallel => "parallel".to_owned(),
            Parallelism::Reduction { scattered } => format!("reduction, {} scattered", scattered.len()),
            Parallelism::Serial(dependence) => {
                format!("{} depend on {}", if dependence.is_certain { "must" } else { "may" }, dependence.variable)
            }
        };
        let actual: Vec<_> = classify_loops(&parse_loop(body)).unwrap().into_iter().map(format_class).collect();
        assert_eq!(actual, [expected], "{body}");
    }
}

#[test]
fn scalar_is_private_only_if_no_value_leaves_an_iteration() {
    for (body, expected) in [
        ("do i = 1, n\nt = x(i)\ny(i) = t * t\nend do", &["[0, i]", "[0, i]"][..]),
        ("t = 0\ndo i = 1, n\ny(i) = t\nt = x(i)\nend do", &["[]", "[]", "[]"]),
        ("do i = 1, n\nt = x(i)\nend do\ns = t", &["[]", "[]"]),
    ] {
        let kernel = assign_timestamps(&parse_kernel(body)).unwrap();
        let timestamps = kernel.statements().into_iter().filter_map(|cursor| cursor.statement.get_timestamp("t"));
        let actual: Vec<_> = timestamps.map(|timestamp| format!("{:?}", timestamp.version())).collect();
        assert_eq!(actual, expected, "{body}");
    }
}

#[test]
fn order_check_reports_the_violated_dependence() {
    let mut kernel = assign_timestamps(&parse_kernel("do i = 1, 2\nx(i + 1) = x(i)\nend do")).unwrap();
    kernel.tags = std::sync::Arc::new([("i".into(), Tag::WorkItem(0))].into());
    check_order(&kernel, ExecutionOrder::Sequential, &|_| true).unwrap();
    let error = check_order(&kernel, ExecutionOrder::Parallel, &|_| true).unwrap_err();
    let expected = "the transforms would change `x`: the write at i=1 (f.f90:5) and then the read at i=2 (f.f90:5) \
                    touch `x(2)`, but they would no longer run in that order";
    assert_eq!((error.kind(), error.message()), (ErrorKind::Illegal, expected));
}

#[test]
fn constraint_system_decides_implications_and_bounds() {
    let (facts, i) = (Facts::default(), Expr::iname("i"));
    let system = ConstraintSystem::from_domain(&facts, &[&Loop::new("i", 0, create_size("n").min(9), vec![]).into()]);
    let conditions = [i.clone().le(9), i.clone().le(8), create_size("n").ge(0), i.clone().floor_div(4).le(2)];
    assert_eq!(conditions.map(|condition| system.implies(&condition).unwrap()), [true, false, true, true]);
    assert_eq!(system.upper_bound(&(i * 2 + 1)).unwrap(), Some(19));
    assert_eq!(system.upper_bound(&create_size("n")).unwrap(), None);
    assert_eq!(system.project(&|_| false).unwrap().to_string(), "n >= 0");
}

#[test]
fn bounds_eliminate_the_inames_of_a_triangular_nest() {
    let (i, j) = (Expr::iname("i"), Expr::iname("j"));
    let (outer, inner) = (Loop::new("i", 0, create_size("n"), vec![]), Loop::new("j", 0, &i, vec![]));
    for (expr, expected) in [
        (i.clone() + &j, Some(["0", "2*n"])),
        (i.clone() - &j, Some(["0", "n"])),
        (j.clone().floor_mod(4), Some(["0", "3"])),
        (j.clone() * &j, None),
    ] {
        let [lower, upper] =
            [BoundKind::Lower, BoundKind::Upper].map(|kind| compute_bound(&expr, kind, &[&outer, &inner]));
        let actual = lower.zip(upper).map(|(lower, upper)| [lower.to_string(), upper.to_string()]);
        assert_eq!(actual, expected.map(|bounds| bounds.map(String::from)), "{expr}");
    }
}

#[test]
fn counts_sum_to_closed_form_polynomials() {
    let (i, n) = (Expr::iname("i"), create_size("n"));
    let sum_of_squares = Count::from_expr(&(i.clone() * &i)).sum_over(&i, &1.into(), &n);
    assert_eq!(sum_of_squares.to_string(), "n^3/3 + n^2/2 + n/6");
}
