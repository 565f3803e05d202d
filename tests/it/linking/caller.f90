program caller
  use settings
  use kinds_of_call
  implicit none
  real(8) :: a(6, 5), b(6, 5), x(4) = [1, 2, 3, 4], y(3), factor
  real(4) :: spare
  integer :: i, ncalls
  type(particle) :: p(4)
  type(grid) :: g
  common /state/ factor, spare(3), ncalls

  a = reshape([(i, i = 1, 30)], shape(a))
  b = -1
  call smooth(a, b, -1)
  call smooth(a(2:, ::2), b(5:1:-2, 2:4), 7)
  call smooth(a(:0, :), b(:0, :), 7)
  print '(6f8.2)', b

  allocate (counts(-1:2), source=0)
  call tally([2, -1, 2, 0])
  print *, counts

  p = [(particle(i, [i, 0, -i]), i = 1, 4)]
  g%n = 3
  allocate (g%cells(0:2))
  g%cells(:) = [1, 10, 100]
  call drift(p(2:), g, .true.)
  print '(4f8.2)', p, g%cells
  print *, norm([(cmplx(i, -2 * i), i = 1, 9)], 'real'), norm([(cmplx(i, -2 * i), i = 1, 9)], 'imaginary')
  call show(x)

  factor = 2
  ncalls = 0
  call addto(0, 2, a, 6, b, 6)
  call addto(2, 0, a, 6, b, 6)
  ! Two blocks of one matrix, then two that overlap.
  call addto(3, 4, a(1, 2), 6, a(4, 2), 6)
  call addto(3, 2, a(1, 1), 6, a(1, 1), 6)
  print '(6f8.2)', a
  print *, ncalls
  call pick(3, a, [30, 1, 7], y)
  print '(3f8.2)', y
end program
