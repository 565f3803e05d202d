! Procedures whose saved variables pass values from call to call.
module filters
  implicit none
  type statistics
    integer :: call_count = 2
    real(8) :: weights(2) = [0.5d0, -0.25d0]
  end type
contains
  subroutine add_ticket(x)
    real(8) x(:)
    integer :: ticket = -5
    ticket = ticket + 1
    x = x + ticket
  end subroutine

  subroutine add_two_tickets(x)
    real(8) x(:)
    call add_ticket(x)
    x = 2*x
    call add_ticket(x)
  end subroutine

  subroutine halve_and_add_ticket(x, y)
    real(8), target :: x(:), y(:)
    x = x/2 + y(1)
    call add_ticket(x)
  end subroutine

  ! Each of the two callers folds one branch away.
  subroutine access_offset(x, new_offset)
    real(8) x(:)
    real(8), optional :: new_offset
    real(8) :: offset = 3
    if (present(new_offset)) offset = new_offset
    x = x + offset
  end subroutine

  subroutine set_offset(x)
    real(8) x(:)
    call access_offset(x, x(1)/8)
  end subroutine

  subroutine add_offset(x)
    real(8) x(:)
    call access_offset(x)
  end subroutine

  subroutine add_history(x)
    real(8) x(:)
    real, save :: history(0:1, 2) = reshape([1.5, 1.5, 0.1, -2.0], [2, 2])
    type(statistics), save :: state
    complex(8) :: phase = (0, 1)
    x = x + sum(history)*state%weights(1) + state%call_count + real(phase)
    history(mod(state%call_count, 2), :) = real(x(1))/64
    state%weights = state%weights(2:1:-1)
    state%call_count = state%call_count + 1
    phase = phase*(0, 1)
  end subroutine

  subroutine scale_by_first_element(x)
    real(8) x(:), factor
    real(8), save :: first_element
    logical :: is_first = .true., is_first_factor = .true.
    factor = 1
    if (is_first) then
      first_element = x(1)
      is_first = .false.
    end if
    if (is_first_factor) then
      factor = 3
      is_first_factor = .false.
    end if
    x = factor*x + first_element
  end subroutine
end module

subroutine accumulate_implicitly(x, n)
  real(8) x(n), work(n)
  save
  work = x
  total = total + 0.5
  x = work + total
end subroutine
