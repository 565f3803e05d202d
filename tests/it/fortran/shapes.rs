//! The structure of translated kernels, on which scripts and dependence analysis rely.

use fortile::frontend::SourceOptions;

use super::{translate_default, translate_root};

#[test]
fn integers_become_affine_and_jumps_become_guards() {
    let source = "
subroutine f(y, x, rows, n)
  real y(n), x(2*n)
  integer rows(n + 1)
  if (n < 2) return
  last = n - 1
  k = 0
  do i = 2, last
    k = k + 2
    if (i == 5) cycle
    !$loopy begin tagged: copy
    y(i) = x(k)
    !$loopy end tagged: copy
  end do
  do i = n, 1, -1
    do j = rows(i), rows(i + 1) - 1
      if (x(j) > 0) y(i) = y(i) + j
    end do
  end do
end";
    insta::assert_snapshot!(translate_default(source).unwrap());
}

#[test]
fn calls_and_array_syntax_become_plain_loops() {
    let source = "
subroutine axpy(n, alpha, x, y)
  real x(*), y(*)
  y(:n) = y(:n) + alpha*x(:n)
end
subroutine f(a, lda, v, n)
  real a(lda, n), v(n)
  do k = 2, n
    call axpy(n - k, 0.5, v(k), a(k, k))
    v(k:) = 2*v(k:)
  end do
  where (a > 1)
    a = 1
  elsewhere
    a = -a
  end where
end";
    insta::assert_snapshot!(translate_default(source).unwrap());
}

#[test]
fn open_parameters_keep_dead_statements_and_undeclared_sizes() {
    let source = "subroutine f(x)\n implicit none\n real x(width)\n integer k\n k = 2\n x(k) = 0\nend";
    let options = SourceOptions { open_parameters: true, ..SourceOptions::default() };
    let kernel = translate_root(source, "f.f90", &options).unwrap();
    assert!(kernel.to_string().contains("k = 2  {id=insn0}\n  x[1] = 0.0f  {id=insn1}"), "{kernel}");
    assert_eq!(&*kernel.interface.unwrap().open_parameters[0].0, "width");
}
