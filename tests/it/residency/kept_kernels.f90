subroutine increment(n, u)
  real(8) u(n)
  u = u + 1
end

subroutine fill_interior(m, n, u)
  real(8) u(m, n)
  u(2:m - 1, 2:n - 1) = 7
end

subroutine clip_large(n, u)
  real(8) u(n)
  where (u > 500) u = 500
end

subroutine add_multiple(n, factor, x, y)
  real(8) factor, x(n), y(n)
  do i = 1, n
    y(i) = y(i) + factor * x(i)
  end do
end

module sections
contains
  subroutine accumulate_and_clear(y, x)
    real(8), pointer, intent(in) :: y(:), x(:)
    do i = 1, size(y)
      y(i) = y(i) + x(i)
    end do
    do i = 2, size(y)
      x(i) = 0
    end do
  end subroutine
end module
