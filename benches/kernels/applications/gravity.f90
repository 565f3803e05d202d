! A leapfrog step of bodies that all attract each other. A division and a square root count as one flop each.
! sizes: n=40000
! least bytes: 104*n
! flops: 19*n*n
subroutine leapfrog(n, dt, mass, position, velocity)
  implicit none
  integer, intent(in) :: n
  real(8), intent(in) :: dt, mass(n)
  real(8), intent(inout) :: position(3, n), velocity(3, n)
  real(8) :: pull(3), gap(3), squared
  integer :: body, other

  do body = 1, n
    pull = 0
    do other = 1, n
      gap = position(:, other) - position(:, body)
      squared = dot_product(gap, gap) + 1d-4
      pull = pull + mass(other) / (squared * sqrt(squared)) * gap
    end do
    velocity(:, body) = velocity(:, body) + dt * pull
  end do
  position = position + dt * velocity
end subroutine leapfrog
