! Procedures with host statements between their loops. `log_event` is defined by the program.
module grid
  implicit none
  integer :: cell_count = 0
  real(8), allocatable :: weights(:)
  type field
    real(8), allocatable :: values(:)
  end type
  private :: scale_values
contains
  ! Scalars and arrays that are live across host statements, a saved local and an early return.
  subroutine relax(n, u, total, verbose)
    integer, intent(in) :: n
    real(8), intent(inout) :: u(n)
    real(8), intent(out) :: total
    logical, intent(in) :: verbose
    real(8) :: flux(n), factor, square
    integer :: i
    integer, save :: call_count = 0
    call_count = call_count + 1
    total = 1
    factor = 0.5d0
    if (verbose) call log_event(call_count)
    do i = 1, n
      square = u(i)**2
      flux(i) = factor * square / (1 + square) + call_count
    end do
    if (verbose) print '(a, 4f12.6)', 'flux', (flux(i), i = 1, 3), u(2)
    if (call_count == 3) return
    u(1) = u(1) + 1; call log_event(0); u = u + flux; call log_event(-1)
    do i = 1, n
      total = total + u(i)
    end do
    print '(a, i6)', 'counter', i
  end subroutine

  ! A host loop around a region, and a bound that changes after entry.
  subroutine iterate(n, u)
    integer :: n, step, i
    real(8) :: u(n), shift
    namelist /state/ shift
    n = n - 1
    shift = 0
    do step = 1, 5
      do i = 1, n
        u(i) = u(i) / 2 + shift
      end do
      shift = shift + step
      u = u + 1
      if (mod(step, 2) == 0) print '(i3, 2f12.6)', step, u(1), u(n + 1)
      if (u(1) > 9) exit
    end do
    write (*, nml=state)
    n = n + 1
  end subroutine

  ! The module variable in the bound changes in the second call, which therefore runs on the host.
  subroutine shrink(u, amount)
    real(8) :: u(cell_count)
    integer :: amount
    call resize(-amount)
    u = 2 * u
    call resize(amount)
  end subroutine

  subroutine resize(amount)
    integer :: amount
    call log_event(amount)
    cell_count = cell_count + amount
  end subroutine

  ! Has no region itself. Its private callee is built, and so is its internal procedure.
  subroutine advance(state, offset)
    type(field) :: state(:)
    real(8), optional :: offset
    real(8), pointer :: scratch(:)
    integer :: k
    allocate (scratch(cell_count))
    do k = 1, size(state)
      call scale_values(state(k)%values)
      call report_weight()
      state(k)%values(2) = state(k)%values(1) - 1
    end do
    call fill_scratch()
    print '(f12.6)', scratch(3)
    deallocate (scratch)
  contains
    subroutine fill_scratch()
      integer :: i
      do i = 1, cell_count
        scratch(i) = weights(i) * k
        if (present(offset)) scratch(i) = scratch(i) + offset
      end do
    end subroutine
  end subroutine

  pure subroutine scale_values(values)
    real(8), intent(inout) :: values(:)
    values = values * weights
  end subroutine

  subroutine report_weight()
    print '(a, f12.6)', 'weight', weights(2)
    weights(1) = weights(1) + 1
  end subroutine

  subroutine decay_weights()
    weights = weights * 0.75d0
  end subroutine

  recursive function smooth(n, u, depth) result(checksum)
    integer :: n, depth, i
    real(8) :: u(n), checksum
    checksum = 0
    if (depth > 0) checksum = smooth(n / 2, u, depth - 1)
    do i = 1, n
      u(i) = u(i) + depth
      checksum = checksum + u(i)
    end do
  end function

  ! Host statements in a construct that cannot be split, and that a `return` may leave.
  subroutine patch(u, is_brief)
    real(8) :: u(:)
    logical :: is_brief
    associate (tail => u(2:))
      tail(1) = tail(1) + 4
      call scale_values(u)
      call log_event(nint(tail(1)))
      if (is_brief) return
      tail(2) = u(2) + 1
    end associate
    u = u / 3
  end subroutine
end module
