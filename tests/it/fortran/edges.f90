! Intrinsics at the edges of their domains. A real result becomes an integer that keeps NaN and the sign of zero.
module codes
contains
  elemental integer(8) function code(value)
    real(8), intent(in) :: value
    if (value /= value) then
      code = 0
    else if (abs(value) > huge(value)) then
      code = int(sign(1d0, value))
    else
      code = (2 + int(abs(fraction(value))*2d0**32, 8) + 2000 + exponent(value))*int(sign(1d0, value))
    end if
  end
end

subroutine real_edges(x, y, r)
  use codes
  real(8) x(:), y(:)
  integer(8) r(size(x), size(y), 22)
  do j = 1, size(y)
    do i = 1, size(x)
      associate (a => x(i), b => y(j))
        r(i, j, :19) = code([fraction(a), spacing(a), rrspacing(a), dble(exponent(a)), set_exponent(a, 3), &
                           nearest(a, 1d0), nearest(a, -1d0), sign(a, b), dim(a, b), aint(a), anint(a), 0 - a, &
                           mod(a, b), modulo(a, b), maxval([a, b]) + 0.25d0, minval([a, b], [a, b] > 1), &
                           maxval([a, b], [a, b] /= 1) + 0.25d0, dble(maxloc([a, b, a], 1)), 0d0])
        if (abs(a) < 1d9) r(i, j, 19:) = [nint(a) + 100_8*floor(a), code(dble([int(a), nint(a)])), code(dble(int(a, 8)))]
      end associate
    end do
  end do
end

! The parts of a complex result keep their signs and their sizes.
subroutine complex_edges(x, y, r)
  use codes
  real(8) x(:), y(:)
  integer(8) r(size(x), size(y), 2, 14)
  complex(8) z, w(14)
  do j = 1, size(y)
    do i = 1, size(x)
      z = cmplx(x(i), y(j), 8)
      w = [-4*z, z*0.5d0, z/(-2d0), z + 1, 1 - z, sqrt(z), sqrt(-4*conjg(z)/64), exp(z), sin(z), cos(z), sinh(z), cosh(z), &
           cmplx(nint(abs(log(z + 0.3d0))), aimag(log(z)), 8), conjg(z)*(0, 1)]
      r(i, j, 1, :) = code(1.1d0*real(w))
      r(i, j, 2, :) = code(1.1d0*aimag(w))
    end do
  end do
end

subroutine bit_edges(k, r)
  integer k(:), r(size(k), 0:32, 10)
  do n = 0, 32
    do i = 1, size(k)
      r(i, n, :) = [ishft(k(i), n), ishft(k(i), -n), shifta(k(i), n), ishftc(k(i), -n), dshiftl(k(i), 5, n), maskl(n), &
                    merge(1, 0, [bgt(-1_1, k(i)), blt(100_1, k(i)), bge(k(i), 3000000000_8)]), modulo(k(i), -n - 2)]
    end do
  end do
end

subroutine empty_edges(n, a, k, r, q)
  real(8) a(3:n + 2), m(2, n), r(13)
  integer k(n), q(16)
  m = 1
  r = [maxval(a), minval(a), sum(a), product(a), norm2(a), dot_product(a, a), matmul(m, a), maxval(m, 2), &
       minval(a, a > 9), sum(cshift(a, 2)), sum(eoshift(a, -5, 1d0))]
  q = [maxval(k), minval(k), maxloc(a), minloc(m), findloc(k, 1), lbound(a), ubound(a), size(a), count(a > 0), &
       merge(1, 0, [any(a > 0), all(a > 0), parity(a > 0)]), iall(k), selected_real_kind(40), selected_real_kind(5, 9999)]
end
