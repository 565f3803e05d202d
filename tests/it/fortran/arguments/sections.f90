! Sections whose bounds depend on data, and BOZ constants.
subroutine update_ranges(a, first, last, m, n)
  integer m, n, j, first(n), last(n)
  real(8) a(m + 1, n)
  do j = 1, n
    a(first(j):last(j), j) = a(first(j):last(j), j)/(1 + sum(a(first(j):last(j), j)**2))
    where (a(first(j):last(j), j) > 0) a(first(j):last(j), j) = 2*a(first(j):last(j), j)
    a(first(j) + 1:last(j) + 1, j) = a(first(j):last(j), j) + 1
  end do
end subroutine

subroutine mask_bits(k, x)
  integer k(4), masks(4)
  real x(3), one
  data masks /x'F0', 'f'z, '101'b, "17"o/, one /z'3F800000'/
  k = iand(k, masks) + bit_size(ior(k(1), z'80000000'))
  x = x + [one, real(z'40400000'), real(dble(z'4000000000000000'))]
end subroutine
