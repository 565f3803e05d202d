subroutine scale(n, x)
  integer(8) n
  real(8) x(n)
  x = 1 - x
end

! Several launches, and a temporary.
subroutine smooth(n, x)
  integer(8) n
  real(8) x(n), y(n)
  do k = 1, 3
    y(2:n - 1) = (x(:n - 2) + x(3:)) / 2
    x(3:n - 2) = (y(2:n - 3) + y(4:n - 1)) / 2
  end do
end
