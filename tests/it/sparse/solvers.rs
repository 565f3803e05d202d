//! Compares the solvers with Gaussian elimination and textbook conjugate gradients.

use fortile::sparse::{Cg, HostMatrix, Kkt, Matrix, Options, Report, Scalar, Stop, Symmetry, Tuning};
use num_complex::{Complex64 as C, c64};

use super::reference::*;
use super::{GPU_TUNING, device};

fn solver<T: Scalar>(host: HostMatrix<T>) -> Cg<T> {
    Cg::new(&Matrix::new(&device(), host).unwrap(), Symmetry::Symmetric).unwrap()
}

fn diagonal_solver<T: Scalar>(entries: &[T]) -> Cg<T> {
    let triplets: Vec<_> = entries.iter().enumerate().map(|(index, entry)| (index, index, *entry)).collect();
    solver(HostMatrix::from_triplets((entries.len(), entries.len()), &triplets).unwrap())
}

fn create_options(tolerance: f64) -> Options<'static> {
    Options { tolerance, ..Options::default() }
}

#[track_caller]
fn assert_history_matches(report: &Report, reference: &[f64], tolerance: f64) {
    assert_eq!(report.stop, Stop::Converged);
    assert!(report.history.len().abs_diff(reference.len()) <= 2, "{report}, not {}", reference.len() - 1);
    assert!(
        report.history.iter().zip(reference).take(6).all(|(actual, expected)| (actual / expected - 1.0).abs() < 1e-4)
    );
    assert_eq!(report.history.iter().position(|residual| *residual < tolerance), Some(report.iterations()));
}

fn check_cg<T: Scalar>(host: HostMatrix<T>, symmetry: Symmetry, jacobi: bool, tuning: Tuning, tolerance: f64) {
    assert_eq!(host.symmetry(), Some(symmetry));
    let n = host.shape().0;
    let (matrix, b) = (Matrix::tuned(&device(), host.clone(), tuning).unwrap(), random_vector::<T>(n, 4));
    let mut solver = if jacobi { Cg::with_jacobi(&matrix, symmetry) } else { Cg::new(&matrix, symmetry) }.unwrap();
    let (x, report) = solver.solve(&b, None, create_options(tolerance)).unwrap();
    let reference = ReferenceCg {
        apply: &|p| product(n, host.triplets(), p),
        diagonal: if jacobi { widen(&host.diagonal()) } else { vec![C::ONE; n] },
        conjugate: symmetry == Symmetry::Hermitian,
        measure: &|r| length(r) / length(&widen(&b)),
    };
    assert_history_matches(&report, &reference.solve(&widen(&b), tolerance).1, tolerance);
    assert_close(&x, &solve_directly(host.triplets(), &b), 30.0 * tolerance);
    assert_eq!(solver.solve(&b, None, create_options(tolerance)).unwrap(), (x, report));
}

#[test]
fn laplacians_are_solved() {
    check_cg(laplacian::<f64>(6), Symmetry::Symmetric, false, Tuning::default(), 1e-10);
    check_cg(laplacian::<f32>(5), Symmetry::Symmetric, false, Tuning::default(), 1e-4);
}

#[test]
fn a_complex_helmholtz_problem_is_solved() {
    let helmholtz = stencil::<C>(6, |point| c64(4.5, 0.3 + 0.1 * (point % 3) as f64), (-1.0).into());
    check_cg(helmholtz, Symmetry::Symmetric, false, GPU_TUNING, 1e-9);
}

#[test]
fn a_hermitian_system_is_solved_with_jacobi() {
    let hermitian = stencil::<C>(5, |point| (6.0 + (point % 9 * 10) as f64).into(), C::from_polar(1.0, 2.0));
    check_cg(hermitian, Symmetry::Hermitian, true, Tuning::default(), 1e-10);
}

#[test]
fn a_matrix_with_a_full_row_is_solved() {
    let n = 400;
    let arrow = (1..n).flat_map(|index| [(0, index, 0.1), (index, 0, 0.1), (index, index, 1.0 + (index % 13) as f64)]);
    let triplets: Vec<_> = [(0, 0, 9.0)].into_iter().chain(arrow).collect();
    let tuning = Tuning { piece_length: Some(4), ..GPU_TUNING };
    check_cg::<f64>(HostMatrix::from_triplets((n, n), &triplets).unwrap(), Symmetry::Symmetric, false, tuning, 1e-10);
}

#[test]
fn the_iterate_is_the_first_that_meets_the_tolerance() {
    let (mut solver, b) = (solver(laplacian::<f64>(5)), random_vector::<f64>(125, 5));
    for tolerance in [0.5, 1e-1, 1e-2, 1e-3, 1e-4] {
        let (x, report) = solver.solve(&b, None, create_options(tolerance)).unwrap();
        assert!((report.residual / report.history[report.iterations()] - 1.0).abs() < 1e-8);
        let limited = Options { max_iterations: report.iterations(), ..create_options(0.0) };
        let (truncated_x, truncated) = solver.solve(&b, None, limited).unwrap();
        assert_eq!((truncated_x, truncated.stop, truncated.history), (x, Stop::IterationLimit, report.history));
    }
}

#[test]
fn progress_callback_receives_every_iteration() {
    let n = 700;
    let chain = (0..n).flat_map(|index| [(index, index, 2.0), (index, index + 1, -1.0), (index + 1, index, -1.0)]);
    let triplets: Vec<_> = chain.filter(|(row, column, _)| *row < n && *column < n).collect();
    let mut reported = vec![];
    let options =
        Options { progress: Some(&mut |number, residual| reported.push((number, residual))), ..create_options(1e-8) };
    let mut solver = solver(HostMatrix::from_triplets((n, n), &triplets).unwrap());
    let (_, report) = solver.solve(&random_vector::<f64>(n, 6), None, options).unwrap();
    assert_eq!((report.stop, report.iterations()), (Stop::Converged, n));
    assert_eq!(reported, report.history.into_iter().enumerate().collect::<Vec<_>>());
}

#[test]
fn warm_starts_and_scaled_right_hand_sides_are_handled() {
    let (mut solver, b) = (solver(laplacian::<f64>(5)), random_vector::<f64>(125, 7));
    let (x, cold) = solver.solve(&b, None, create_options(1e-10)).unwrap();
    let (warm_x, report) = solver.solve(&b, Some(&x), create_options(1e-6)).unwrap();
    assert_eq!((&warm_x, report.stop, report.iterations()), (&x, Stop::Converged, 0));
    let [on_device, start] = [&b, &random_vector(125, 8)].map(|vector| device().upload_slice(vector).unwrap());
    let (warm, _) = solver.solve_on_device(&on_device, Some(&start), create_options(1e-10)).unwrap();
    assert_close(&warm.to_vec::<f64>().unwrap(), &widen(&x), 1e-8);
    let (zero, report) = solver.solve(&[0.0; 125], Some(&x), create_options(1e-6)).unwrap();
    assert_eq!((zero, report.stop, report.history), (vec![0.0; 125], Stop::Converged, vec![0.0]));
    for factor in [2f64.powi(-700), 2f64.powi(700)] {
        let scaled = |vector: &[f64]| vector.iter().map(|entry| entry * factor).collect::<Vec<_>>();
        assert_eq!(solver.solve(&scaled(&b), None, create_options(1e-10)).unwrap(), (scaled(&x), cold.clone()));
    }
}

#[test]
fn failures_are_not_reported_as_converged() {
    let stop =
        |entries: &[f64], b: &[f64]| diagonal_solver(entries).solve(b, None, create_options(1e-6)).unwrap().1.stop;
    assert_eq!(stop(&[1.0, -1.0], &[1.0, 1.0]), Stop::Breakdown);
    assert_eq!(stop(&[1.0, 0.0], &[0.0, 1.0]), Stop::Breakdown);
    assert_eq!(stop(&[1.0, f64::NAN], &[1.0, 1.0]), Stop::NotFinite);
    assert_eq!(stop(&[1.0, 1.0], &[0.0, f64::NAN]), Stop::NotFinite);
    assert_eq!(stop(&[1.0, 1.0], &[1.0, f64::INFINITY]), Stop::NotFinite);
    assert_eq!(stop(&[1e-200, 1e-200], &[1e200, 1e200]), Stop::NotFinite);
    assert_eq!(stop(&[], &[]), Stop::Converged);
    let isotropic = diagonal_solver(&[C::ONE, C::ONE]).solve(&[C::ONE, C::I], None, create_options(1e-6));
    assert_eq!(isotropic.unwrap().1.stop, Stop::Breakdown);
    let (_, report) = solver(laplacian::<f64>(5)).solve(&random_vector(125, 9), None, create_options(1e-25)).unwrap();
    assert!(report.stop == Stop::Inaccurate && report.residual > 1e-18, "{report}");
}

#[test]
fn solvers_reject_invalid_inputs() {
    let matrix = |shape| Matrix::new(&device(), HostMatrix::from_triplets(shape, &[(0, 0, 1.0)]).unwrap()).unwrap();
    let cause = |error: Option<fortile::Error>| error.unwrap().message().to_owned();
    assert!(cause(Cg::new(&matrix((2, 3)), Symmetry::Symmetric).err()).contains("square"));
    assert!(cause(Cg::with_jacobi(&matrix((2, 2)), Symmetry::Symmetric).err()).contains("zero in row 1"));
    assert!(cause(matrix((2, 3)).multiply(&[1.0, 1.0]).err()).contains("2 by 3"));
    let mut solver = diagonal_solver(&[1.0, 2.0]);
    assert!(cause(solver.solve(&[1.0], None, create_options(1e-6)).err()).contains("right-hand side"));
    assert!(cause(solver.solve(&[1.0; 2], Some(&[1.0; 3]), create_options(1e-6)).err()).contains("start"));
    assert!(cause(solver.solve(&[1.0; 2], None, create_options(f64::NAN)).err()).contains("tolerance"));
    let lower = HostMatrix::from_triplets((2, 2), &[(1, 0, 1.0)]).unwrap();
    assert!(cause(Kkt::new(&device(), &lower, Some(&lower), &[1.0; 4]).err()).contains("below its diagonal"));
    assert!(cause(Kkt::new(&device(), &lower, None, &[1.0, 1.0, 0.0, 1.0]).err()).contains("entry 2 of R"));
}

fn check_kkt(a: &HostMatrix<f64>, p: Option<&HostMatrix<f64>>, tuning: Tuning) {
    let ((m, n), tolerance) = (a.shape(), 1e-9);
    let mut solver = Kkt::tuned(&device(), a, p, &vec![1.0; n + m], tuning).unwrap();
    let r: Vec<f64> = random_vector::<f64>(n + m, 10).iter().map(|entry| entry + 1.5).collect();
    solver.update_diagonal(&r).unwrap();
    let (b, at) = (random_vector::<f64>(n + m, 11), a.transposed());
    let mut xy = b.clone();
    let report = solver.solve(&mut xy, None, tolerance).unwrap();

    let mirrored = |(i, j, value)| [(i, j, value), (j, i, if i == j { 0.0 } else { value })];
    let top_left: Vec<_> = p.iter().flat_map(|p| p.triplets()).chain((0..n).map(|i| (i, i, r[i]))).collect();
    let top_left: Vec<_> = top_left.into_iter().flat_map(mirrored).collect();
    let rest = a.triplets().map(|(i, j, value)| (n + i, j, value)).chain((n..n + m).map(|i| (i, i, -r[i])));
    assert_close(&xy, &solve_directly(rest.flat_map(mirrored).chain(top_left.clone()), &b), 1e-8);

    let plus_back = |u: Vec<C>, v: Vec<C>| -> Vec<C> {
        let weighted: Vec<C> = v.iter().zip(&r[n..]).map(|(v, r)| v / r).collect();
        product(n, at.triplets(), &weighted).iter().zip(u).map(|(v, u)| u + v).collect()
    };
    let apply = |x: &[C]| plus_back(product(n, top_left.clone(), x), product(m, a.triplets(), x));
    let diagonal = (0..n).map(|i| apply(&(0..n).map(|j| f64::from(i == j).into()).collect::<Vec<_>>())[i]).collect();
    let measure = |r: &[C]| r.iter().map(|entry| entry.norm()).fold(0.0, f64::max);
    let reference = ReferenceCg { apply: &apply, diagonal, conjugate: false, measure: &measure };
    assert_history_matches(
        &report,
        &reference.solve(&plus_back(widen(&b[..n]), widen(&b[n..])), tolerance).1,
        tolerance,
    );

    let mut again = b.clone();
    assert_eq!(solver.solve(&mut again, Some(&xy[..n]), 1e-7).unwrap().iterations(), 0);
    assert_eq!(again, xy);
    let mut negligible = vec![1e-12; n + m];
    assert_eq!(solver.solve(&mut negligible, Some(&xy[..n]), 1e-20).unwrap().stop, Stop::Converged);
    assert_eq!(negligible, vec![0.0; n + m]);
    negligible[n] = f64::NAN;
    assert_eq!(solver.solve(&mut negligible, None, tolerance).unwrap().stop, Stop::NotFinite);
}

#[test]
fn kkt_systems_are_solved_without_p() {
    let a = HostMatrix::from_triplets((90, 50), &random_triplets((90, 50), |row| row % 6)).unwrap();
    check_kkt(&a, None, Tuning::default());
}

#[test]
fn kkt_systems_are_solved_with_p_and_a_full_row() {
    let (m, n) = (40, 70);
    let a = HostMatrix::from_triplets((m, n), &random_triplets((m, n), |row| if row == 7 { 200 } else { row % 5 }));
    let upper = random_triplets::<f64>((n, n), |_| 3).into_iter().filter(|(row, column, _)| row < column);
    let p: Vec<_> = upper.flat_map(|(i, j, value)| [(i, j, value), (i, i, 1.0), (j, j, 1.0)]).collect();
    let tuning = Tuning { piece_length: Some(2), ..GPU_TUNING };
    check_kkt(&a.unwrap(), Some(&HostMatrix::from_triplets((n, n), &p).unwrap()), tuning);
}
