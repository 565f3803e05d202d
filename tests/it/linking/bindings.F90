! One procedure for each way in which Fortran hands data over.
#define TWICE(x) (2 * (x))
module settings
  implicit none
  real(8), protected :: gain = 3
  integer, allocatable :: counts(:)
end module

module kinds_of_call
  implicit none
  private :: bias, hidden
  real(8) :: bias = 0.5d0
  type particle
    real(8) :: mass, place(3)
  end type
  type grid
    integer :: n
    real(8), allocatable :: cells(:)
  end type
  interface smooth
    module procedure smooth_real
  end interface
contains
  pure subroutine smooth_real(a, b, size)
    real(8), intent(in) :: a(0:, :)
    real(8), intent(inout) :: b(:, :)
    integer, intent(in) :: size
    integer :: i, j
    if (size < 0) return
    do j = 1, ubound(b, 2)
      do i = 1, ubound(b, 1)
        b(i, j) = TWICE(a(i - 1, j)) + bias * size
      end do
    end do
  end subroutine

  subroutine tally(values)
    use settings
    integer, intent(in) :: values(:)
    integer :: i; do i = 1, size(values)
      counts(values(i)) = counts(values(i)) + nint(gain)
    end do
  end subroutine

  subroutine drift(p, g, on)
    type(particle), intent(inout) :: p(:)
    type(grid), intent(inout) :: g
    logical, value :: on
    integer :: i
    !$omp parallel do
    do i = 1, size(p)
      if (on) p(i)%place = p(i)%place + p(i)%mass * g%cells(mod(i, g%n))
    end do
    g%cells = g%cells + 1
  end subroutine

  function norm(z, option) result(total)
    complex(4), intent(in) :: z(:)
    character(*), intent(in) :: option
    real(4) :: total
    real(4), parameter :: weights(0:2) = [1, 2, 4]
    integer :: i
    total = 0
    do i = 1, size(z)
      total = total + weight(i) * merge(real(z(i)), aimag(z(i)), option(1:1) == 'r')
    end do
  contains
    real(4) function weight(i)
      integer, intent(in) :: i
      weight = weights(mod(i, 3))
    end function
  end function

  subroutine hidden(x)
    real(8), intent(inout) :: x(4)
    x = x * x
  end subroutine

  subroutine show(x)
    real(8), intent(inout) :: x(4)
    call hidden(x)
    print '(4f8.2)', x
  end subroutine
end module
