! Heat conduction on a plate. The outermost cells hold the boundary values.
module heat
  implicit none
contains
  ! One explicit time step from u to v.
  subroutine diffuse(nx, ny, rate, u, v)
    integer, intent(in) :: nx, ny
    real(8), intent(in) :: rate, u(0:nx+1, 0:ny+1)
    real(8), intent(inout) :: v(0:nx+1, 0:ny+1)
    integer :: i, j

    do j = 1, ny
      do i = 1, nx
        v(i, j) = u(i, j) + rate * (u(i-1, j) + u(i+1, j) + u(i, j-1) + u(i, j+1) - 4 * u(i, j))
      end do
    end do
  end subroutine

  function total_heat(nx, ny, u) result(total)
    integer, intent(in) :: nx, ny
    real(8), intent(in) :: u(0:nx+1, 0:ny+1)
    real(8) :: total

    total = sum(u(1:nx, 1:ny))
  end function
end module
