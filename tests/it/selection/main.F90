! With KEEP, every array stays on the device, and only the library accesses it until it is released.
program main
  use grid
#ifdef KEEP
  use fortile
#endif
  implicit none
  integer :: n = 3000, i, step
  real(8) :: u(3000), a(3000, 3), total
  type(field) :: state(2)
  cell_count = n
  u = [(sin(0.1d0 * i), i = 1, n)]
  a = spread(u, 2, 3)
  weights = 1 + u / 4
  state(1)%values = u
  state(2)%values = -u
#ifdef KEEP
  call fortile_keep(u); call fortile_keep(a); call fortile_keep(weights)
  call fortile_keep(state(1)%values); call fortile_keep(state(2)%values)
#endif
  do step = 1, 4
    call relax(n, u, total, mod(step, 2) == 0)
    print '(es16.8)', total
  end do
  call iterate(n, u)
  call shrink(u, 0)
  call shrink(u, 1)
  call decay_weights()
  call advance(state, 1d0)
  call decay_weights()
  call advance(state)
  total = smooth(n, u, 2)
  call patch(u, .true.)
  call patch(u, .false.)
  call sweep(n, a, 3)
  call sweep(n, a, 0)
#ifdef KEEP
  call fortile_release(u); call fortile_release(a); call fortile_release(weights)
  call fortile_release(state(1)%values); call fortile_release(state(2)%values)
#endif
  print '(6es16.8)', total, sum(u), sum(a), sum(weights), sum(state(1)%values), sum(state(2)%values)
  call clear(n, u)
  call bump(n, u)
  print '(f6.1)', sum(u)
end program

subroutine log_event(code)
  integer :: code
  print '(a, i3)', 'event', code
end subroutine
