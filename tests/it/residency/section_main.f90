! The argument names a scenario. Those of aliasing make one call with an overlap, and one without.
program section_main
  use aliased
  implicit none
  real(8), target :: first(0:301, 0:201), second(0:301, 0:201), a(2, 50), x(1000), y(100)
  real(8), pointer :: p(:), q(:)
  type(particle), target :: particles(60)
  type(particle), pointer :: later(:), earlier(:)
  type(signal), target :: signals(2)
  character(20) :: scenario
  integer :: i

  call get_command_argument(1, scenario)
  first = reshape([(i, i = 1, size(first))], shape(first))
  second = -first
  x = [(i, i = 1, 1000)]
  a = 1
  select case (scenario)
  case ('halo')
    call update_halos(300, 200, first, second, [0, 1])
    print *, sum(first), sum(second)
  case ('indirect')
    call multiply_sparse(100, [(2 * i + 1, i = 0, 100)], [(1 + mod(7 * i, 250), i = 1, 200)], first, x, y)
    print *, sum(y)
  case ('guarded')
    ! The last columns of `a` do not exist, and their factors are zero.
    x(51:) = 0
    call update_rank_one(2, 1000, first, x, a, 2)
    print *, sum(a)
  case ('strided')
    p => a(1, 2:)
    q => a(1, :49)
    call accumulate(p, q)
    q => a(2, :49)
    call accumulate(q, p)
    print *, sum(a, 2)
  case ('scalar')
    call subtract(x, x(3))
    call subtract(x(:500), x(501))
    print *, sum(x)
  case ('records')
    particles = particle(1, 2)
    later => particles(2:30)
    earlier => particles(:29)
    call shift_records(later, earlier)
    later => particles(32:)
    call shift_records(later, earlier)
    print *, sum(particles%position)
  case ('record')
    signals = signal(1, 0)
    call scale_by_record(signals(1), signals(1))
    call scale_by_record(signals(2), signals(1))
    print *, sum(signals(1)%samples), sum(signals(2)%samples)
  end select
end program
