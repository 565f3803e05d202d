! Local arrays of records with pointer or allocatable components.
module hierarchies
  implicit none
  type level
    real(8), allocatable :: values(:), residual(:), matrix(:, :)
    integer :: weight = 2
  end type
  type view
    real(8), pointer :: values(:) => null()
  end type
contains
  subroutine restrict_levels(x, n, totals)
    integer n, k
    real(8) x(4*n), totals(3)
    type(level) levels(3)
    do k = 1, 3
      allocate (levels(k)%values(0:4*n/2**(k - 1) - 1))
      levels(k)%values = x(1:4*n:2**(k - 1))
      if (k /= 2) levels(k)%residual = levels(k)%weight*levels(k)%values(1:)
    end do
    do k = 1, 3
      call smooth(levels(k))
      totals(k) = sum(levels(k)%values) + ubound(levels(k)%values, 1)
      if (allocated(levels(k)%residual)) totals(k) = totals(k) + sum(levels(k)%residual**2)
    end do
  end subroutine

  subroutine smooth(grid)
    type(level) grid
    grid%values(1:) = grid%values(1:) + grid%values(:size(grid%values) - 2)
  end subroutine

  subroutine sum_triangles(a, n, totals)
    integer n, k
    real(8) a(n, n), totals(n)
    type(level), allocatable :: levels(:)
    allocate (levels(n))
    do k = 1, n
      levels(k)%matrix = a(:k, k:)
    end do
    do k = 1, n
      associate (mirrored => levels(n + 1 - k))
        totals(k) = sum(mirrored%matrix) + size(mirrored%matrix, 2)
      end associate
    end do
  end subroutine

  subroutine mix_columns(a, b, m, n)
    integer m, n, j
    real(8), target :: a(m, n), b(m)
    type(view) views(0:n + 1), single
    do j = 1, n
      views(j)%values => a(:, n + 1 - j)
    end do
    views(0)%values => b(m:1:-1)
    single%values => b
    do j = 1, n + 1
      if (associated(views(j)%values)) views(j)%values = views(j)%values + views(j - 1)%values/2
    end do
    single%values = single%values*views(1)%values
  end subroutine

  subroutine fill_buffers(x, n)
    integer n, j
    real(8) x(n)
    type(view) buffers(3)
    do j = 1, 3
      allocate (buffers(j)%values(n + j))
      buffers(j)%values = j*x(1)
    end do
    x = buffers(1)%values(:n) + buffers(2)%values(3:)*size(buffers(3)%values)
  end subroutine
end module
