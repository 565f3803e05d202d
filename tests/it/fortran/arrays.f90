subroutine overlaps(a, v, m, n)
  real(8) a(m, n), v(0:n)
  v(1:) = v(:n - 1) + v(n:1:-1)
  v = v/(2 + v(0))
  a(:, 1) = a(:, n) - a(1, 1)*a(:, 1)
  a(m:1:-1, :) = a + spread(v(1:), 1, m)
  a(1, :) = matmul(a(:, 1), a)
  v([n, 0]) = v([0, n])
end

subroutine reductions(a, r, k, found, m, n)
  real(8) a(m, n), r(n, 5)
  integer k(n, 3), found(7)
  if (m < 1 .or. n < 1) return
  r(:, 1) = sum(a, 1, a > 0) + product(1 + a/4, dim=1)
  r(:, 2) = maxval(a, 1) - minval(abs(a))
  r(:, 3) = norm2(a, 1) + sum(matmul(transpose(a), a), 2)
  r(:, 4) = merge(1, 0, any(a > 0.9, 1)) + merge(2, 0, all(a > -0.9, 1))
  r(:, 5) = maxval(a(2:1, :), 1)/huge(a)
  k(:, 1) = count(a > 0, 1)
  k(:, 2) = maxloc(a, 1)
  k(:, 3) = minloc(a, 1, a > 0.5)
  found(1:2) = maxloc(a)
  found(3:4) = findloc(int(3*a), 1, back=.true.)
  found(5:) = [shape(a), size(a(::2, :))]
end

subroutine rearranged(a, b, v, m, n)
  real(8) a(m, n), b(n, m), v(m*n)
  b = reshape(a, [n, m]) + transpose(cshift(a, 1, 2))
  a = eoshift(a, -2, 5d0) + cshift(a, [(j, j = 1, n)])
  v = [b(:, 1), b(:, 2:)]
end

subroutine masks(a, b, n)
  real(8) a(n), b(n)
  where (a > 0.5)
    a = a - 1
    b = a*b
  else where (a > 0)
    b = 2
  elsewhere
    a = b
  end where
  where (a(n:1:-1) > 0) a = -a
  where (b > 0)
    a = cshift(a, 1)
    where (a < 0)
      b = sum(b)
    elsewhere
      b = 0
    end where
  end where
end

subroutine foralls(a, v, n)
  real(8) a(n, n), v(n)
  forall (i = 1:n, a(i, 1) > 0)
    a(i, :) = a(n + 1 - i, :) + sum(a(:, i))
    forall (j = 1:i) a(i, j) = a(j, i) + j
    where (a(:, i) > 1) a(:, i) = v
  end forall
  forall (i = 1:n:2) v(i) = v(n + 1 - i)
end

subroutine allocated_work(x, n)
  real(8) x(n)
  real(8), allocatable :: w(:, :), grown(:), copy(:)
  do k = 1, 3
    allocate (w(0:n, k), stat=istat)
    w = k + istat
    w(1:, k) = x
    x = sum(w(1:, :), 2) + lbound(w, 1)
    deallocate (w)
  end do
  grown = x
  grown = [1d0, grown]
  allocate (copy, source=grown)
  if (allocated(copy) .and. .not. allocated(w)) x = copy(:n) + size(grown)
end

subroutine old_dummies(x, a, n)
  real(8) x(1), a(n, 1)
  do i = 1, n
    x(i) = a(i, i)
  end do
end
