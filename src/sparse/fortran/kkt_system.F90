! The reduced system R_x + P + A' R_y^-1 A, as R_x + backward * diag(weights) * forward.
! With P, forward is [A; P], backward is [A' I] and the weights are [1 / R_y; 1].
module system
  use forward_storage
  use backward_storage
  implicit none
  integer :: n, m, stacked_rows
  SCALAR, allocatable :: r_x(:), weights(:), intermediate(:)

contains

  subroutine prepare_system(v, is_active)
    SCALAR, intent(in) :: v(0:n - 1)
    logical, intent(in) :: is_active
    integer :: row

    call forward_prepare(v, n, 1, is_active)
    do row = 0, stacked_rows - 1
      if (is_active) intermediate(row) = weights(row) * forward_row_product(row, v, 0)
    end do
    call backward_prepare(intermediate, stacked_rows, 1, is_active)
  end subroutine

  SCALAR function system_row(row, v)
    integer, intent(in) :: row
    SCALAR, intent(in) :: v(0:n - 1)

    system_row = r_x(row) * v(row) + backward_row_product(row, intermediate, 0)
  end function

  ! From xy = [r_x; r_y], the right-hand side b = r_x + A' R_y^-1 r_y.
  subroutine reduce(xy, b)
    SCALAR, intent(in) :: xy(0:n + m - 1)
    SCALAR, intent(out) :: b(0:n - 1)
    integer :: row

    do row = 0, stacked_rows - 1
      intermediate(row) = 0
      if (row < m) intermediate(row) = weights(row) * xy(n + row)
    end do
    call backward_prepare(intermediate, stacked_rows, 1, .true.)
    do row = 0, n - 1
      b(row) = xy(row) + backward_row_product(row, intermediate, 0)
    end do
  end subroutine

  ! Overwrites xy with [x; y], where y = R_y^-1 (A x - r_y). nan_check is zero if y is finite, else NaN.
  subroutine recover(xy, x, nan_check)
    SCALAR, intent(inout) :: xy(0:n + m - 1)
    SCALAR, intent(in) :: x(0:n - 1)
    SCALAR, intent(out) :: nan_check
    integer :: row

    nan_check = 0
    do row = 0, n - 1
      xy(row) = x(row)
    end do
    call forward_prepare(x, n, 1, .true.)
    do row = 0, m - 1
      xy(n + row) = weights(row) * (forward_row_product(row, x, 0) - xy(n + row))
      nan_check = nan_check + (xy(n + row) - xy(n + row))
    end do
  end subroutine
end module
