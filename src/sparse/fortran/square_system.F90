! The system of a square matrix.
module system
  use a_storage
  implicit none
  integer :: n

contains

  subroutine prepare_system(v, is_active)
    SCALAR, intent(in) :: v(0:n - 1)
    logical, intent(in) :: is_active

    call a_prepare(v, n, 1, is_active)
  end subroutine

  SCALAR function system_row(row, v)
    integer, intent(in) :: row
    SCALAR, intent(in) :: v(0:n - 1)

    system_row = a_row_product(row, v, 0)
  end function
end module
