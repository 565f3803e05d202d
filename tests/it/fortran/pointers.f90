! Local pointers, and array statements whose shapes only the call tells.
subroutine either_way(n, m, down, a, b)
  integer n, m, j
  logical down
  real(8), target :: a(n, m + 1), b(0:n - 1)
  real(8), pointer :: from(:), to(:), whole(:) => null()
  do j = 1, m
    if (down) then
      from => a(:, j)
      to => a(:, j + 1)
    else
      from => a(n:1:-1, j + 1)
      to => a(:, j)
    end if
    to = to + 0.5d0*from
  end do
  whole => b
  whole(0) = lbound(whole, 1) + size(whole)
  nullify (from, to)
end

subroutine overlapping(n, k, a)
  integer n, k, at
  real, target :: a(n)
  real, pointer :: p(:)
  at = 2
  p => a(at:)
  at = k
  p = a(:n - 1) + at
  where (p > 0) a(:n - 1) = -p
  forall (i=1:n - 1) p(i) = a(n - i)
end

subroutine chosen_by_data(n, a, b, total)
  integer n
  real(8), target :: a(n, 3), b(n, 3)
  real(8) total(n)
  real(8), pointer :: p(:, :)
  p => a
  do i = 1, n
    call add_column(p, total)
    if (a(i, 1) > 0.3d0) p => b
    if (a(i, 1) < -0.3d0) p => a
    p(i, 2) = i
  end do
  allocate (p(n, -1:1))
  p = a - b
  call add_column(p, total)
  deallocate (p)
contains
  subroutine add_column(matrix, sums)
    real(8), target :: matrix(n, 3)
    real(8) sums(n)
    real(8), pointer :: column(:)
    column => matrix(:, 2)
    sums = sums + column
    column = column/2
  end
end

module particles
  integer count
  real(8), allocatable :: position(:, :), force(:, :)
  type tally
    real(8) energy, virial
  end type
  interface operator(+)
    module procedure added
  end interface
contains
  type(tally) function added(a, b)
    type(tally), intent(in) :: a, b
    added%energy = a%energy + b%energy
    added%virial = a%virial + b%virial
  end

  subroutine springs(total)
    type(tally) total
    real(8) apart(3)
    total = tally(0, 0)
    do i = 0, count - 1
      apart = position(:, i + 1) - position(:, i)
      force(:, i) = force(:, i) + apart
      total = total + tally(sum(apart**2), apart(1))
    end do
  end
end

subroutine scalar_pointers(n, a, k, s)
  real(8), target :: a(n + 1), s, t
  integer, target :: k(3)
  real(8), pointer :: p, largest, fresh
  integer, pointer :: first
  largest => a(1)
  t = 0
  do i = 1, n
    p => a(i)
    if (p > largest) largest => a(i)
    if (p < 0) p => t
    p = p + 0.125d0
  end do
  call halve(largest)
  p => a(1)
  a = a * p
  allocate (fresh, source=t)
  p => s
  p = fresh + s
  k = [1, 2, 3]
  first => k(1)
  k(first:first + 1) = 2
  k = k(3:1:-1) + first
contains
  subroutine halve(x)
    real(8) x
    x = x / 2
  end
end

module cells
  type point
    real(8) at(2)
  end type
  type cell
    type(point) centre
    real(8) heat, cold
  end type
contains
  subroutine record_pointers(n, grid, spare)
    type(cell), target :: grid(n + 1), spare
    type(cell), pointer :: c, row(:)
    type(point), pointer :: middle
    do i = 1, n
      c => grid(i)
      if (c%heat < 0) c => spare
      middle => grid(i + 1)%centre
      c%centre%at = c%centre%at + middle%at(2:1:-1)
    end do
    c => spare
    spare = cell(c%centre, c%cold, c%heat)
    row => grid(2:)
    row%heat = grid(:n)%heat + c%cold
    c => grid(1)
    c = spare
    grid%cold = grid%cold + c%cold
  end
end
