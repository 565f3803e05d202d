! y = A x, for one vector or several.
subroutine multiply(m, n, k, x, y)
  use a_storage
  implicit none
  integer, intent(in) :: m, n, k
  SCALAR, intent(in) :: x(0:n - 1, 0:VECTORS - 1)
  SCALAR, intent(out) :: y(0:m - 1, 0:VECTORS - 1)
  integer :: row, vector

  call a_prepare(x, n, VECTORS, .true.)
  do row = 0, m - 1
    do vector = 0, VECTORS - 1
      y(row, vector) = a_row_product(row, x(:, vector), vector)
    end do
  end do
end subroutine
