//! The Rust examples of the manual, word for word.

use fortile::array::{Array, Batch, Routine};
use fortile::runtime::Device;
use fortile::sparse::{Cg, MarketFile, Matrix, Options, Stop, Symmetry};
use fortile::{Kernel, Result, make_kernel};
use num_complex::Complex64;

use crate::command::TestDirectory;

#[test]
fn each_one_stands_in_this_file() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let own = squeezed(include_str!("rust_examples.rs")).replace("&path", "\"A.mtx\"");
    let mut count = 0;
    for page in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap() {
        for example in crate::pages::blocks(&std::fs::read_to_string(page.unwrap().path()).unwrap(), "rust") {
            assert!(own.contains(&squeezed(example)), "{example}");
            count += 1;
        }
    }
    assert!(count > 0);
}

#[test]
#[rustfmt::skip]
fn an_expression() -> Result<()> {
    use fortile::array::{Array, Evaluate, Random};
    use fortile::runtime::Device;

    let device = Device::best()?;
    let a = Random::new(&device, 1).normal::<f64>(&[300, 200]).eval()?;
    let x = Array::full(&device, &[200], 0.5)?;

    let y = (a.dot(&x) + 1.0).maximum(0.0).eval()?;          // one kernel
    let (least, total) = (y.min(), y.abs().sum()).eval()?;   // one pass for both
    y.assign(&y / &total)?;                                  // `total` stays on the device
    println!("{y:.3} {}", least.item()?);

    assert!((y.sum().item()? - 1.0).abs() < 1e-12);
    Ok(())
}

#[test]
fn a_batch() -> Result<()> {
    let device = Device::best()?;
    let (r, q) = (Array::from_slice(&device, &[5.0, 8.0])?, Array::from_slice(&device, &[1.0, 2.0])?);
    let (alpha, norm) = (Array::scalar(&device, 2.0)?, Array::scalar(&device, 0.0)?);

    let next = &r - &alpha * &q;
    Batch::new().assign(&norm, next.dot(&next)).assign(&r, next).run()?;

    assert_eq!((r.to_vec()?, norm.item()?), (vec![3.0, 4.0], 25.0));
    Ok(())
}

#[test]
#[rustfmt::skip]
fn a_routine() -> Result<()> {
    let device = Device::best()?;
    let x = Array::from_slice(&device, &[2.0, -4.0, 1.0])?;
    let (running, most) = (x.empty_like()?, Array::scalar(&device, 0.0)?);

    let survey = Routine::from_fortran("
        subroutine survey(x, running, most)
          real(8) x(:), running(:), most
          most = maxval(abs(x))
          running(1) = x(1)
          do i = 2, size(x)
            running(i) = running(i - 1) + WEIGHT*x(i)
          end do
        end", &[("WEIGHT", "0.5d0")])?;
    survey.call().array("x", &x.reversed(0)?).array("running", &running).array("most", &most).run()?;

    assert_eq!((running.to_vec()?, most.item()?), (vec![1.0, -1.0, 0.0], 4.0));
    Ok(())
}

#[test]
fn conjugate_gradients() -> Result<()> {
    let text = "%%MatrixMarket matrix coordinate complex symmetric\n2 2 3\n1 1 4 1\n2 1 1 0\n2 2 4 1\n";
    let (directory, b) = (TestDirectory::with_files(&[("A.mtx", text)]), [Complex64::new(5.0, 1.0); 2]);
    let path = directory.path("A.mtx");

    let matrix = Matrix::new(&Device::best()?, MarketFile::open(&path)?.read::<Complex64>()?)?;
    let mut solver = Cg::with_jacobi(&matrix, Symmetry::Symmetric)?;
    let (x, report) = solver.solve(&b, None, Options { tolerance: 1e-8, ..Options::default() })?;
    assert_eq!(report.stop, Stop::Converged);

    assert!(x.iter().all(|x| (x - 1.0).norm() < 1e-7));
    Ok(())
}

#[test]
fn kernels_and_transforms() -> Result<()> {
    let knl = make_kernel("{[i, k]: 0 <= i < m and 0 <= k < n}", "y[i] = sum(k, a[i, k]*x[k])")?;
    assert!(fortile::lower::lower(&knl)?.functions.len() == 1);

    let source = include_str!("../../benches/kernels/dgemm.f90");
    let knl = Kernel::from_fortran(source)?
        .split_iname_with("i", 16, |split| split.outer_tag("g.0").inner_tag("l.0"))?
        .split_iname("k", 8)?
        .add_prefetch("b", "k_inner")?;
    fortile::verify::auto_test_vs_ref(&knl, &knl, &Default::default()).map(drop)
}
