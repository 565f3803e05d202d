! Dummy arrays that start within a column of the actual array.
subroutine add_to_entry(x, k)
  integer k
  real(8) x(*)
  x(k) = x(k) + x(1)/2
end subroutine

subroutine add_to_bounded_entry(x, length, k)
  integer length, k
  real(8) x(length)
  x(k) = x(k) + x(1)/2
end subroutine

subroutine add_to_matrix_entry(x, m, k)
  integer m, k
  real(8) x(m, *)
  x(k, 1) = x(k, 1) + x(1, 1)/2
end subroutine

subroutine add_where_positive(x, length)
  integer length, i
  real(8) x(*)
  do i = 2, length
    if (x(1) > 0) x(i) = x(i) + x(1)/2
  end do
end subroutine

subroutine overrun_columns(a, indices, m, n)
  integer m, n, j, indices(n)
  real(8) a(m, n)
  do j = 1, n - 1
    k = indices(j)
    call add_to_entry(a(1, j), k + 1)
  end do
end subroutine

subroutine overrun_submatrices(a, indices, m, n)
  integer m, n, j, indices(n)
  real(8) a(m, n)
  do j = 1, n - 1
    call add_to_matrix_entry(a(2, j), m, indices(j))
    a(2, j) = a(2, j) + a(1, j)
  end do
end subroutine

subroutine stay_in_columns(a, indices, m, n, length)
  integer m, n, length, j, indices(n)
  real(8) a(m, n)
  do j = 1, n - 1
    call add_to_bounded_entry(a(1, j), m, indices(j))
    call add_to_bounded_entry(a(1, j), length, 1 + mod(indices(j), length))
  end do
end subroutine

subroutine guard_columns(a, m, n, length)
  integer m, n, length, j
  real(8) a(m, n)
  do j = 1, n - 1
    call add_where_positive(a(1, j), length)
  end do
end subroutine

subroutine stay_in_planes(a, indices, m, n, plane_count)
  integer m, n, plane_count, j, indices(plane_count)
  real(8) a(m, n, plane_count)
  do j = 1, plane_count
    call add_to_bounded_entry(a(1, 1, j), m*n, 1 + modulo(7*indices(j), m*n))
  end do
end subroutine
