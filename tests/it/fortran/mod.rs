//! Frontend tests: each sample procedure is compared with gfortran, and unsupported constructs are rejected.

mod arguments;
mod diagnostics;
mod forms;
mod shapes;

use fortile::frontend::{CompilerArguments, Program, SourceOptions};
use fortile::lower::lower;
use fortile::runtime::{Arguments, Device, Target};
use fortile::verify::Checker;
use fortile::{Kernel, Result};
use ndarray::{Array1, array};

pub const SAMPLES: [(&str, &str); 6] = [
    ("expressions.f90", include_str!("expressions.f90")),
    ("control.f90", include_str!("control.f90")),
    ("arrays.f90", include_str!("arrays.f90")),
    ("procedures.f90", include_str!("procedures.f90")),
    ("legacy.f", include_str!("legacy.f")),
    ("pointers.f90", include_str!("pointers.f90")),
];

/// Translates the first root of the call graph of `source`.
fn translate_root(source: &str, filename: &str, options: &SourceOptions) -> Result<Kernel> {
    let program = Program::parse(source, filename, options)?;
    program.kernel(program.root_names().first().map_or("f", |name| name))
}

fn translate_default(source: &str) -> Result<Kernel> {
    translate_root(source, "case.f90", &SourceOptions::default())
}

fn compare_with_gfortran(kernel: &Kernel) -> Result<()> {
    compare_with_arguments(kernel, &Arguments::new())
}

fn compare_with_arguments(kernel: &Kernel, arguments: &Arguments) -> Result<()> {
    let program = Device::select(Some(Target::C), None)?.compile(&lower(kernel)?)?;
    let report = Checker::new(kernel)?.check(kernel, &program, arguments)?;
    assert!(report.reference.starts_with("gfortran"), "{report}");
    report.into_result().map(drop)
}

fn assert_sample_matches_gfortran(sample_index: usize, options: &SourceOptions) {
    let (filename, source) = SAMPLES[sample_index];
    let program = Program::parse(source, filename, options).unwrap();
    let names = program.root_names();
    let failure = |name: &str| program.kernel(name).and_then(|kernel| compare_with_gfortran(&kernel)).err();
    let failures: Vec<_> = names.iter().filter_map(|name| Some(format!("{name}: {}", failure(name)?))).collect();
    assert!(!names.is_empty() && failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn expressions_agree_with_gfortran() {
    assert_sample_matches_gfortran(0, &SourceOptions::default());
}

#[test]
fn control_flow_agrees_with_gfortran() {
    assert_sample_matches_gfortran(1, &SourceOptions::default());
}

#[test]
fn array_syntax_agrees_with_gfortran() {
    assert_sample_matches_gfortran(2, &SourceOptions::default());
}

#[test]
fn procedures_agree_with_gfortran() {
    assert_sample_matches_gfortran(3, &SourceOptions::default());
}

#[test]
fn fortran_77_agrees_with_gfortran() {
    assert_sample_matches_gfortran(4, &SourceOptions::default());
}

#[test]
fn default_real_8_matches_gfortran() {
    let options = CompilerArguments::parse(["gfortran", "-fdefault-real-8", "-fdefault-double-8"])
        .unwrap()
        .create_options()
        .unwrap();
    let source =
        "subroutine f(x, z, n)\n real x(n)\n complex z(n)\n x = 0.1*x + real(n)/3 + 1d-1\n z = cmplx(x, 0.3)\nend";
    compare_with_gfortran(&translate_root(source, "wide.f90", &options).unwrap()).unwrap();
}

#[test]
fn pointers_agree_with_gfortran() {
    assert_sample_matches_gfortran(5, &SourceOptions::default());
}

#[test]
fn intrinsic_edge_cases_agree_with_gfortran() -> Result<()> {
    let program = Program::parse(include_str!("edges.f90"), "edges.f90", &SourceOptions::default())?;
    let sizes = [0.0, 0.25, 0.5, 1.0, 2.5, 7.25, f64::MAX, f64::MIN_POSITIVE, 1e-310, f64::INFINITY, f64::NAN];
    let reals = Array1::from_iter(sizes.iter().flat_map(|size| [*size, -size]));
    compare_with_arguments(
        &program.kernel("real_edges")?,
        &Arguments::new().with("x", reals.clone()).with("y", reals),
    )?;
    let sizes = [0.0, 0.75, 1.57, 7.25, 710.3, 740.0, 1500.0, 1e-310];
    let parts = Array1::from_iter(sizes.iter().flat_map(|size| [*size, -size]));
    compare_with_arguments(
        &program.kernel("complex_edges")?,
        &Arguments::new().with("x", parts.clone()).with("y", parts),
    )?;
    compare_with_arguments(&program.kernel("empty_edges")?, &Arguments::new().with("n", 0))?;
    let integers = array![0, 1, -1, -2, 7, 200, 256, i32::MAX, i32::MIN];
    compare_with_arguments(&program.kernel("bit_edges")?, &Arguments::new().with("k", integers))
}

#[test]
fn update_through_function_or_pointer_is_parallelizable() -> Result<()> {
    let program = Program::parse(SAMPLES[5].1, "pointers.f90", &SourceOptions::default())?;
    for (name, iname) in [("springs", "i"), ("either_way", "to_i0")] {
        let parallel = program.kernel(name)?.split_iname_with(iname, 4, |split| split.outer_tag("g.0"))?;
        compare_with_gfortran(&parallel)?;
    }
    Ok(())
}

#[test]
fn guarded_zero_stride_is_accepted() -> Result<()> {
    let source =
        "subroutine f(x, n, k, s)\nreal x(*)\ns = 0\nif (k <= 0) return\ndo i = 1, n*k, k\ns = s + x(i)\nend do\nend";
    let parallel = translate_default(source)?.split_iname_with("i", 4, |split| split.outer_tag("g.0"))?;
    compare_with_arguments(&parallel, &Arguments::new().with("n", 9).with("k", 0))
}

#[test]
fn case_insensitive_comparison_simplifies_to_ranges() -> Result<()> {
    let source = "subroutine f(mode, x)\ncharacter mode\nlogical alike\nif (alike(mode, 'n')) x = 2 * x\nend
logical function alike(a, b)\ncharacter a, b\nalike = .true.\nif (a == b) return\nk = ichar(a)\nl = ichar(b)
if (k < 97) k = k + 32\nif (l < 97) l = l + 32\nalike = k == l\nend";
    let kernel = translate_default(source)?;
    assert!(kernel.to_string().contains("if mode == 78 or mode == 110\n"), "{kernel}");
    compare_with_gfortran(&kernel)
}

#[test]
fn callee_may_index_backward_from_column_end() -> Result<()> {
    let callee = "subroutine g(n, x)\nreal x(*)\ndo i = 1, n - 1\nx(INDEX) = x(INDEX) + i * x(1)\nend do\nend";
    let caller = "subroutine f(n, m, a)\nreal a(n, m + 1)\ndo j = 1, m\ncall g(n, a(1, j))\nend do\nend\n";
    for (index, is_within_column) in [("n - i + 1", true), ("2 * n - i", false), ("2 * n - 2 * i", false)] {
        let kernel = translate_default(&(caller.to_owned() + &callee.replace("INDEX", index)))?;
        let arguments = Arguments::new().with("n", 7).with("m", 4);
        compare_with_arguments(&kernel, &arguments)?;
        let parallel = kernel.tag_inames("j:g.0").and_then(|kernel| compare_with_arguments(&kernel, &arguments));
        assert_eq!(parallel.is_ok(), is_within_column, "x({index}): {parallel:?}");
    }
    Ok(())
}
