module geometry
  implicit none
  private
  public :: vector, operator(+), operator(.dot.), assignment(=), twice, gravity, profile

  type vector
    real(8) :: part(2) = 0
    integer :: weight = 1
  contains
    procedure :: length
  end type

  real(8) :: gravity, profile(0:3)

  interface operator(+)
    module procedure added
  end interface
  interface operator(.dot.)
    module procedure inner
  end interface
  interface assignment(=)
    module procedure filled
  end interface
  interface twice
    module procedure twice_real, twice_integer
  end interface
contains
  elemental type(vector) function added(a, b)
    type(vector), intent(in) :: a, b
    added = vector(a%part + b%part, weight=a%weight + b%weight)
  end function

  real(8) function inner(a, b)
    type(vector), intent(in) :: a, b
    inner = sum(a%part*b%part)
  end function

  subroutine filled(v, x)
    type(vector), intent(out) :: v
    real(8), intent(in) :: x
    v%part = x
  end subroutine

  real(8) function length(self)
    class(vector), intent(in) :: self
    length = norm2(self%part)
  end function

  elemental real(8) function twice_real(x)
    real(8), intent(in) :: x
    twice_real = x + x
  end function

  integer function twice_integer(k)
    integer, intent(in) :: k
    twice_integer = 2*k + 1
  end function
end module

subroutine records(points, origin, x, n)
  use geometry, g => gravity
  type(vector) points(n), origin, local
  real(8) x(n)
  do i = 1, n
    local = x(i)
    local = local + points(i)
    x(i) = (local .dot. origin) + local%length()*g + profile(mod(i, 4)) + twice(local%weight)
  end do
  points = points(n:1:-1) + origin
  points%part(2) = twice(x)
  g = 1
end

module subroutines
contains
  function outer_product(u, v) result(p)
    real(8), intent(in) :: u(:), v(:)
    real(8) p(size(u), size(v))
    p = spread(u, 2, size(v))*spread(v, 1, size(u))
  end function

  subroutine shifted(v, by, times)
    real(8) v(-1:)
    real(8), optional :: by
    integer, optional :: times
    k = 1
    if (present(times)) k = times
    if (.not. present(by)) return
    v(-1) = v(ubound(v, 1)) + k*by
  end subroutine

  elemental subroutine order(a, b)
    real(8), intent(inout) :: a, b
    real(8) t
    if (a <= b) return
    t = a
    a = b
    b = t
  end subroutine

  subroutine advance(k, x)
    real(8) x
    k = k + 1
    x = x + k
  end subroutine

  subroutine shaped(a, u, v)
    real(8) a(:, :), u(:), v(:)
    if (size(a, 1) /= size(u) .or. size(a, 2) /= size(v) .or. size(u) < 2) return
    a = a + outer_product(u, v)
    call shifted(a(1, :), times=3, by=u(1))
    call shifted(u(::2), 2d0)
    call shifted(v)
    call order(a(:, 1), u)
    k = 1
    call advance(k, u(k))
  end subroutine

  subroutine between_bounds(v, last)
    real(8) v(-2:)
    do i = lbound(v, 1) + 1, ubound(v, 1)
      v(i) = v(i) + i*v(lbound(v, 1))
    end do
    last = i
  end subroutine
end module

subroutine scale_all(x, count, factor)
  integer count
  real(8) x(count), factor
  do i = 1, count
    x(i) = factor*x(i) + i
  end do
end

subroutine add_corner(a, lda, rows, columns)
  integer rows, columns
  real(8) a(lda, *)
  do j = 1, columns
    a(:rows, j) = a(:rows, j) + j
  end do
end

subroutine sequences(a, c, v, m, n)
  real(8) a(m + 1, n + 1), c(3, 4, n), v(m*n)
  call scale_all(a, (m + 1)*(n + 1), 2d0)
  call scale_all(a(2, n), m, 3d0)
  call scale_all(a(m, :), n, 4d0)
  call scale_all(c(2, 1, n), 10, 5d0)
  call add_corner(a(2, 2), m + 1, m, n)
  call add_corner(v, m, m, n)
  call add_corner(c, 12, 7, n)
  call add_corner(a, m, m, n)
end

subroutine across_columns(a, m, n)
  real(8) a(m, n + 2)
  call scale_all(a(1, 2), 2*m, 2d0)
  call scale_all(a(1, 2), m*n, 3d0)
end

real(8) function midpoint_rule(f, x, n)
  real(8) f, x(n)
  external f
  midpoint_rule = 0
  do i = 1, n
    midpoint_rule = midpoint_rule + f(x(i))
  end do
end

function hosted(x, n) result(total)
  real(8) total, x(n), midpoint_rule
  calls = 0
  total = midpoint_rule(counted, x, n)
  total = total + calls
contains
  real(8) function counted(y)
    real(8) y
    calls = calls + 1
    counted = y*calls
  end function
end

subroutine set_up_once(n, x)
  real(8) x(n)
  do i = 1, n
    x(i) = weighted(x(i), mod(i, 5)) + weighted(1d0, 2)
  end do
contains
  real(8) function weighted(y, order)
    real(8) y
    logical :: first = .true.
    real(8), save :: pi = 0, factorials(0:9)
    integer, save :: terms
    integer k, order
    if (pi == 0) pi = 4*atan(1d0)
    if (first) then
      factorials(0) = 1
      do k = 1, 9
        factorials(k) = k*factorials(k - 1)
        terms = k
        if (factorials(k) > 100) exit
      end do
      first = .false.
    end if
    weighted = 0
    do k = order, terms
      weighted = weighted + pi*y/factorials(k)
    end do
  end
end
