! The argument names a scenario.
program kept_main
  use fortile
  use sections
  implicit none
  real(8), allocatable :: u(:), v(:)
  real(8), save, target :: a(40, 25), b(1000)
  real(8), pointer :: p(:), q(:)
  character(20) :: scenario
  integer :: i

  call get_command_argument(1, scenario)
  a = reshape([(i, i = 1, 1000)], shape(a))
  b = 0
  select case (scenario)
  case ('deallocated')
    ! The new array has the old one's address, and even its host values.
    allocate (u(1000), source=0d0)
    call fortile_keep(u)
    call increment(1000, u)
    deallocate (u)
    allocate (v(1000), source=0d0)
    call increment(1000, v)
    print *, sum(v)
  case ('reallocated')
    u = b
    call fortile_keep(u)
    call increment(1000, u)
    u = b(:990) + 5
    call increment(990, u)
    print *, sum(u)
  case ('stack')
    call use_local_array(.true.)
    call use_local_array(.false.)
  case ('again')
    do i = 1, 2
      b = 10 * i
      call fortile_keep(b)
      call increment(1000, b)
      call fortile_update_host(b)
      print *, sum(b)
    end do
  case ('partial')
    call fortile_keep(a(:, 3))
    call increment(40, a(1, 3))
    call increment(1000, a)
    call increment(60, a(21, 3))
    call increment(40, a(1, 3))
    call fortile_release(a(:, 3))
    print *, sum(a, 1)
  case ('release')
    ! The host writes elements beside, between and within the boxes of the kernels, which no kernel writes or reads later.
    call fortile_keep(a)
    call fortile_keep(b)
    call increment(10, b)
    call increment(10, b(991))
    b(500) = -1
    call fill_interior(40, 10, a)
    a(1, :10) = -2
    call fortile_update_host(a(2, :))
    a(2, 2:9) = -3
    call clip_large(600, a(1, 11))
    a(5, 11) = -4
    call fortile_release(a)
    call fortile_release(b)
    print *, sum(a, 1), sum(b)
  case ('scalar')
    call fortile_keep(b)
    call increment(1000, b)
    call add_multiple(1000, b(3), b, a)
    print *, sum(a)
  case ('one_element')
    ! A compiler may pack a strided section of one element. It overlaps the other argument, and then it is kept.
    p => a(2:2, 1)
    q => a(2:3:2, 1)
    call accumulate_and_clear(p, q)
    call fortile_keep(b)
    call increment(1000, b)
    q => b(2:3:2)
    call accumulate_and_clear(q, p)
    call increment(1000, b)
    call fortile_release(b)
    print *, a(2, 1), sum(b)
  case ('fallback')
    call fortile_keep(b)
    call increment(1000, b)
    call add_multiple(999, 1d0, b, b(2))
    call increment(1000, b)
    call fortile_release(b)
    print *, sum(b)
  case ('stale')
    call fortile_keep(b)
    b(7) = 3
    call increment(1000, b)
  case ('lost')
    call fortile_keep(b)
    call increment(1000, b)
    b(7) = 3
    call fortile_release(b)
  case ('ambiguous')
    call fortile_keep(b)
    call increment(1000, b)
    call fortile_keep(b)
  end select
end program

subroutine use_local_array(is_kept)
  use fortile
  logical is_kept
  real(8) w(100)
  w = 0
  if (is_kept) call fortile_keep(w)
  call increment(100, w)
  if (.not. is_kept) print *, sum(w)
end
