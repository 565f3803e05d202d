! Warms a square plate from one edge. Usage: main [CELLS [STEPS]]
program main
  use heat
  implicit none
  real(8), allocatable :: u(:, :), v(:, :)
  integer :: n = 200, steps = 100, step
  integer(8) :: start, finish, ticks
  character(20) :: word

  call get_command_argument(1, word)
  if (word /= '') read (word, *) n
  call get_command_argument(2, word)
  if (word /= '') read (word, *) steps
  allocate (u(0:n+1, 0:n+1), source=0d0)
  u(0, :) = 100
  v = u

  ! The first two steps are not timed.
  do step = 0, steps / 2
    if (step == 1) call system_clock(start)
    call diffuse(n, n, 0.2d0, u, v)
    call diffuse(n, n, 0.2d0, v, u)
  end do
  call system_clock(finish, ticks)

  print '(a, es14.7, a, f10.6)', 'total heat', total_heat(n, n, u), ', near the edge', u(1, (n + 1) / 2)
  if (steps > 1) write (0, '(f12.4, a)') 1d3 * (finish - start) / ticks / (steps / 2 * 2), ' ms a step'
end program
