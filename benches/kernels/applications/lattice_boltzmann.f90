! Steps of a D2Q9 lattice Boltzmann flow: each cell pulls from its neighbours and relaxes, unless it is a wall.
! sizes: nx=4096, ny=4096, nsteps=6
! least bytes: 148*nx*ny*nsteps
! flops: 100*nx*ny*nsteps
subroutine flow(nx, ny, nsteps, omega, wall, f)
  implicit none
  integer, intent(in) :: nx, ny, nsteps
  real(8), intent(in) :: omega
  logical, intent(in) :: wall(nx, ny)
  real(8), intent(inout) :: f(0:nx+1, 0:ny+1, 9)
  integer, parameter :: ex(9) = [0, 1, 0, -1, 0, 1, -1, -1, 1], ey(9) = [0, 0, 1, 0, -1, 1, 1, -1, -1]
  integer, parameter :: opposite(9) = [1, 4, 5, 2, 3, 8, 9, 6, 7]
  real(8), parameter :: weight(9) = [16, 4, 4, 4, 4, 1, 1, 1, 1] / 36d0
  real(8) :: next(nx, ny, 9), pulled(9), density, u, v, along
  integer :: step, i, j, q

  do step = 1, nsteps
    do j = 1, ny
      do i = 1, nx
        do q = 1, 9
          pulled(q) = f(i - ex(q), j - ey(q), q)
        end do
        density = 1 + sum(abs(pulled))
        u = sum(pulled * ex) / density
        v = sum(pulled * ey) / density
        do q = 1, 9
          if (wall(i, j)) then
            next(i, j, q) = pulled(opposite(q))
          else
            along = 3 * (ex(q) * u + ey(q) * v)
            next(i, j, q) = pulled(q) + omega * (weight(q) * density &
                            * (1 + along + along**2 / 2 - 1.5d0 * (u**2 + v**2)) - pulled(q))
          end if
        end do
      end do
    end do
    f(1:nx, 1:ny, :) = next
  end do
end subroutine flow
