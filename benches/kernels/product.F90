! The naive matrix product. -DTRANSPOSE_A, -DTRANSPOSE_B and -DKIND=4 choose its variants.
#ifndef KIND
#define KIND 8
#endif
#ifdef TRANSPOSE_A
#define A(row, column) a(column, row)
#else
#define A(row, column) a(row, column)
#endif
#ifdef TRANSPOSE_B
#define B(row, column) b(column, row)
#else
#define B(row, column) b(row, column)
#endif

subroutine multiply(m, n, l, a, b, c)
  implicit none
  integer :: m, n, l, i, j, k
  real(KIND) :: A(m, l), B(l, n), c(m, n)

  do j = 1, n
    do i = 1, m
      do k = 1, l
        c(i, j) = c(i, j) + A(i, k) * B(k, j)
      end do
    end do
  end do
end subroutine
