! Procedures whose results depend on whether the caller's arrays are allocated.
module fields
  implicit none
  type forcing
    real(8), allocatable :: source(:)
    real(8), pointer :: sink(:) => null()
  end type
  real(8), allocatable :: damping(:), work(:), copy(:)
contains
  subroutine apply_forcing(x, terms)
    real(8) x(:)
    type(forcing) terms
    if (allocated(terms%source)) x = x + terms%source
    if (associated(terms%sink)) x = x - terms%sink
    if (.not. allocated(damping)) x = -x
  end subroutine

  subroutine scale(x, factors, mask)
    real(8) x(:)
    real(8), optional :: factors(:)
    logical, optional :: mask(:)
    x(1) = sum(x, mask=mask)
    x = multiply(x, factors)
  end subroutine

  elemental real(8) function multiply(value, factor)
    real(8), intent(in) :: value
    real(8), intent(in), optional :: factor
    multiply = 3*value
    if (present(factor)) multiply = factor*value
  end function

  subroutine scale_optionally(x, factors, mask)
    real(8) x(:)
    real(8), pointer :: factors(:)
    logical, allocatable :: mask(:)
    call scale(x, factors, mask)
  end subroutine

  subroutine scale_by_locals(x)
    real(8) x(:)
    real(8), target :: twos(size(x))
    real(8), allocatable :: halves(:)
    real(8), pointer :: view(:)
    twos = 2
    nullify (view)
    call scale(x, view)
    if (x(1) > 0) view => twos
    call scale(x, view)
    if (associated(view)) x = x + 1
    call scale(x, halves)
    halves = twos/4
    call scale(x, halves)
    call scale(x, null())
  end subroutine

  subroutine allocate_work(n)
    integer n
    if (allocated(work)) return
    allocate (work(n))
  end subroutine

  subroutine reverse(x)
    real(8) x(:)
    integer i
    call allocate_work(size(x))
    do i = 1, size(x)
      work(i) = x(size(x) + 1 - i)
    end do
    x = work(:size(x))
  end subroutine

  subroutine increment_and_copy(x, is_copied)
    real(8) x(:)
    logical is_copied
    x = x + 1
    if (is_copied) copy = x
  end subroutine

  subroutine increment_and_copy_prefix(x, lengths)
    real(8) x(:)
    integer lengths(2)
    x = x + 1
    copy = x(:min(max(lengths(1), size(copy)), size(x)))
  end subroutine

  subroutine resize_local(x)
    real(8) x(:)
    real(8), allocatable :: values(:)
    allocate (values(0:size(x)))
    values = 1
    values = values(1:)
    x = x + values + lbound(values, 1)
    deallocate (values)
    values = [x, x]
    x = values(size(x):1:-1) + size(values)
  end subroutine
end module
