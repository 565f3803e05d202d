! Prints the same with any device as with none.
program kept
  use fortile
  use kinds_of_call
  use, intrinsic :: iso_c_binding, only: c_associated
  implicit none
  real(8) :: a(6, 5), b(6, 5), y(3), factor
  real(4) :: spare
  integer :: i, ncalls
  common /state/ factor, spare(3), ncalls

  a = reshape([(i, i = 1, 30)], shape(a))
  b = -1
  factor = 2
  ncalls = 0
  call fortile_keep(a)
  call fortile_keep(b)
  call smooth(a, b, 1)
  call fortile_update_host(b(6:2:-2, 2:))
  print '(3f8.2)', b(2:6:2, 2:)
  a(2, :) = 0
  call fortile_update_device(a(2, :))
  ! Parts of kept arrays: blocks that start anywhere, sections with gaps, and blocks that overlap.
  call addto(3, 4, a(2, 2), 6, b(4, 2), 6)
  call smooth(b(2:, ::2), a(5:1:-2, 2:4), 7)
  call addto(3, 2, b(2, 1), 6, b(2, 1), 6)
  call pick(3, a, [30, 1, 7], y)
  print *, c_associated(fortile_device_pointer(a))
  call fortile_release(a)
  call fortile_release(b)
  print '(6f8.2)', a, b, y
end program
