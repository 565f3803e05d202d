! Implicit diffusion along the first axis of a box: a tridiagonal solve for each line, by elimination.
! sizes: nx=320, ny=448, nz=448
! least bytes: 24*nx*ny*nz
! flops: 10*nx*ny*nz
subroutine diffuse(nx, ny, nz, conductivity, u)
  implicit none
  integer, intent(in) :: nx, ny, nz
  real(8), intent(in) :: conductivity(nx, ny, nz)
  real(8), intent(inout) :: u(0:nx, ny, nz)
  real(8) :: ratio(0:nx), side, pivot
  integer :: i, j, k

  do k = 1, nz
    do j = 1, ny
      ratio(0) = 0
      do i = 1, nx
        side = conductivity(i, j, k)**2
        pivot = 1 / (1 + 2 * side - side * ratio(i - 1))
        ratio(i) = side * pivot
        u(i, j, k) = (u(i, j, k) + side * u(i - 1, j, k)) * pivot
      end do
      do i = nx - 1, 1, -1
        u(i, j, k) = u(i, j, k) + ratio(i) * u(i + 1, j, k)
      end do
    end do
  end do
end subroutine diffuse
