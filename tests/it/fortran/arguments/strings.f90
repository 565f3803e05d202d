! Options of several characters.
module options
  implicit none
  character(12) :: scheme = 'upwind'
contains
  subroutine apply_boundary(side, x)
    character(*) side
    real x(:)
    if (side == 'l') x = x + 1
    if (trim(side) /= 'left') x = 2*x
    if (side > 'lef' .and. 'right' >= side) x = x + 3
    if (side(2:3) == 'ef' .or. side(1:1) == 'r') x = x + 5
    x = x + len(side) + 10*len_trim(side)
  end subroutine

  subroutine apply_scheme(fallback, x)
    character(6) fallback
    real x(:)
    select case (trim(scheme))
    case ('up')
      x = x + 1
    case ('upwind', 'two words')
      x = x + 2
    case ('x':'z')
      x = x + 4
    end select
    if (scheme == fallback) x = -x
    if (has_prefix(fallback)) x = 3*x
  end subroutine

  logical function has_prefix(prefix)
    character(2) prefix
    has_prefix = prefix == 'up'
  end function
end module
