subroutine update_halos(nx, ny, first, second, is_selected)
  integer is_selected(2)
  real(8), dimension(0:nx + 1, 0:ny + 1) :: first, second
  if (is_selected(1) == 1) call reflect(first)
  if (is_selected(2) == 1) call reflect(second)
contains
  subroutine reflect(field)
    real(8) field(0:nx + 1, 0:ny + 1)
    do i = 1, nx
      field(i, 0) = field(i, 1)
      field(i, ny + 1) = field(i, ny)
    end do
    do j = 0, ny + 1
      field(0, j) = field(1, j)
      field(nx + 1, j) = field(nx, j)
    end do
  end subroutine
end

subroutine multiply_sparse(n, row_starts, columns, values, x, y)
  integer row_starts(*), columns(*)
  real(8) values(*), x(*), y(*)
  do i = 1, n
    y(i) = 0
    do k = row_starts(i), row_starts(i + 1) - 1
      y(i) = y(i) + values(k) * x(columns(k))
    end do
  end do
end

subroutine update_rank_one(m, n, x, y, a, lda)
  real(8) x(*), y(*), a(lda, *)
  do j = 1, n
    if (y(j) /= 0) a(:m, j) = a(:m, j) + y(j) * x(:m)
  end do
end

module aliased
  type particle
    real(8) position, velocity
  end type
  type signal
    real(8) gain, samples(50)
  end type
contains
  subroutine accumulate(y, x)
    real(8), pointer, intent(in) :: y(:), x(:)
    do i = 1, size(y)
      y(i) = y(i) + x(i)
    end do
  end subroutine

  subroutine subtract(x, offset)
    real(8), target :: x(:), offset
    do i = 1, size(x)
      x(i) = x(i) - offset
    end do
  end subroutine

  subroutine shift_records(later, earlier)
    type(particle), pointer, intent(in) :: later(:), earlier(:)
    do i = 1, size(later)
      later(i)%position = earlier(i)%position + later(i)%velocity
    end do
  end subroutine

  subroutine scale_by_record(output, input)
    type(signal), target :: output, input
    do i = 1, 50
      output%samples(i) = input%gain + input%samples(51 - i)
    end do
  end subroutine
end module
