//! Operations, bytes, launches and barriers as functions of the sizes.

use fortile::Kernel;
use fortile::analysis::{Count, Counts};
use fortile::frontend::Program;
use fortile::ir::{Expr, Value, evaluate};

use crate::command::TestDirectory;

fn count_body(body: &str) -> Counts {
    let source = format!("subroutine f(n, a, x, y, at)\nreal(8) a(n, n), x(*), y(n)\ninteger at(n)\n{body}\nend");
    let kernel: Kernel = Program::parse(&source, "f.f90", &Default::default()).unwrap().kernel("f").unwrap();
    Counts::of(&kernel)
}

fn bind_n(n: i64) -> impl Fn(&Expr) -> Option<Value> {
    move |expr| evaluate(expr, &|leaf| leaf.reads("n").then_some(Value::Int(n)))
}

fn evaluate_count(count: &Count, n: i64) -> Option<f64> {
    count.evaluate(&bind_n(n))
}

#[test]
fn triangular_nests_have_exact_polynomials() {
    let lu = count_body(
        "do k = 1, n\ndo j = k + 1, n\na(j, k) = a(j, k) / a(k, k)
         do i = k + 1, n\na(i, j) = a(i, j) - a(i, k) * a(k, j)\nend do\nend do\nend do",
    );
    assert_eq!(lu.flops.to_string(), "2*n^3/3 - n^2/2 - n/6");
    for n in -1..9 {
        let expected: i64 = (1..=n).map(|k| (n - k) + 2 * (n - k) * (n - k)).sum();
        assert_eq!(evaluate_count(&lu.flops, n), Some(expected as f64));
    }
}

#[test]
fn compulsory_traffic_counts_each_array_once_per_direction() {
    let product = count_body("do i = 1, n\ny(i) = 0\ndo j = 1, n\ny(i) = y(i) + a(i, j) * a(j, i)\nend do\nend do");
    assert_eq!(product.accessed_bytes.to_string(), "32*n^2 + 8*n");
    assert_eq!(product.get_compulsory_bytes(&bind_n(100)).to_string(), "8*n^2 + 8*n");
    let diagonal = count_body("do i = 1, n\ny(i) = y(i) + a(i, i) + x(i)\nend do");
    assert_eq!(evaluate_count(&diagonal.get_compulsory_bytes(&bind_n(100)), 100), Some(3200.0));
}

#[test]
fn data_dependent_counts_are_symbolic_or_estimated() {
    let rows = count_body("do i = 1, n\ndo j = 1, at(i)\ny(i) = y(i) + x(j)\nend do\nend do");
    assert_eq!((rows.flops.to_string().as_str(), evaluate_count(&rows.flops, 5)), ("n*trips(j)", None));
    assert_eq!(count_body("do i = 1, n\nif (at(i) > 0) y(i) = 2 * y(i)\nend do").flops.to_string(), "about n");
}

#[test]
fn bench_reports_the_counts() {
    let directory = TestDirectory::with_files(&[("tiles.f90", include_str!("../../benches/kernels/tiles.f90"))]);
    let report = directory
        .run_fortile("bench tiles.f90 -p m=32 -p n=40 -p l=64 --target c --repetitions 1 --json")
        .assert_status(0)
        .parse_json();
    assert_eq!(report["flops"], 2.0 * 32.0 * 40.0 * 64.0);
    assert_eq!(report["least_bytes"], 8.0 * (32.0 * 64.0 + 64.0 * 40.0 + 2.0 * 32.0 * 40.0));
    // Six work-groups run four iterations along `k`, with a barrier before and after each prefetch.
    assert_eq!(report["barriers"], 6.0 * 4.0 * 2.0);
    let expected = report["flops"].as_f64().unwrap() / report["median_ms"].as_f64().unwrap() / 1e6;
    assert!((report["gflops"].as_f64().unwrap() / expected - 1.0).abs() < 1e-9);
}
