subroutine operators(r, k, x, s, j, n)
  implicit none
  integer, parameter :: dp = selected_real_kind(15), long = selected_int_kind(18)
  integer n, i, j(n)
  integer(long) k(n, 3)
  real(dp) r(n, 6), x(n)
  real s(n)
  do i = 1, n
    r(i, 1) = -x(i)**2 + 2**(-1) + x(i)*(-3)/i + 7/2*x(i)
    r(i, 2) = 0.1*x(i) + 1.e-1_dp + .3d0 + 1./3
    r(i, 3) = (abs(x(i)) + 2)**2**0.5 - (x(i) + 3)**(-i/4)
    r(i, 4) = mod(10*x(i), 3._dp) + modulo(10*x(i), -3._dp)
    r(i, 5) = real(x(i)) + dble(s(i)) + dprod(s(i), s(i))
    r(i, 6) = merge(1, 2, 1.lt.i.and..not.x(i).gt.0..eqv.i.ne.3)
    k(i, 1) = (j(i) - 9)/4 + mod(j(i) - 9, 4) + modulo(j(i) - 9, -4)
    k(i, 2) = 3000000000_long*i + int(1d10*x(i), long)
    k(i, 3) = nint(5*x(i)) + floor(5*x(i)) + ceiling(5*x(i))*isign(3, i - 4) + idim(i, 5)
  end do
end

subroutine small_kinds(b, h, flag, n)
  use iso_fortran_env, only: int8, int16
  use, intrinsic :: iso_c_binding
  integer(c_int), value :: n
  integer(int8) b(n)
  integer(int16) h(n)
  logical(c_bool) flag(n)
  do while (n > 0)
    h(n) = b(n)*100 + int(n, int16)
    b(n) = int(mod(n, 100), int8)/3_int8
    flag(n) = flag(n) .neqv. h(n) > 5
    n = n - 1
  end do
end

subroutine complex_numbers(z, w, x, n)
  complex(8) z(n, 4)
  complex w(n)
  real(8) x(n)
  complex(8), parameter :: unit = (0, 1)
  do i = 1, n
    z(i, 1) = exp(unit*x(i))*conjg(z(i, 1))/(z(i, 2) + 4)
    z(i, 2) = dcmplx(x(i), z(i, 2)%im)**3 + sqrt(z(i, 3) + 2)
    z(i, 3)%im = abs(z(i, 3)) + dimag(z(i, 4))
    w(i) = w(i)*(1.5, -2) + cmplx(i)
    x(i) = z(i, 4)
  end do
  z(:, 4)%re = dot_product(z(:, 1), z(:, 2))
end

subroutine bits(k, j, n)
  integer k(n, 8), j(n)
  do i = 1, n
    m = j(i)*1234567 - 99*i
    k(i, 1) = ieor(ishft(m, mod(i, 9) - 4), iand(m, z'ff0'))
    k(i, 2) = ishftc(m, mod(i, 11) - 5) + ishftc(i, 2, 5)
    k(i, 3) = ibits(m, 3, 9) + popcnt(m) + leadz(m) + trailz(m) + poppar(m)
    k(i, 4) = ior(ibset(0, mod(i, 31)), ibclr(shifta(m, 3), 2))
    k(i, 5) = merge_bits(m, i, maskr(7)) + shiftr(maskl(mod(i, 5)), 4)
    k(i, 6) = merge(1, 0, bgt(m, i)) + merge(2, 0, btest(m, 4))
    k(i, 7) = ieor(dshiftl(m, i, 5), dshiftr(i, m, 3))
    call mvbits(m, 2, 5, k(i, 8), 1)
  end do
end

subroutine hashed(k, n)
  integer k(n)
  do i = 1, n
    m = 1103515245*i + 12345
    l = modulo(m, 1000)
    k(i) = l
  end do
end

subroutine floating_point_model(r, k, x, n)
  real(8) r(n, 5), x(n)
  integer k(n)
  do i = 1, n
    k(i) = exponent(x(i)) + digits(x) + precision(1.0) + range(k) + maxexponent(x) + bit_size(i) + kind(x)
    r(i, 1) = fraction(x(i)) + scale(x(i), 3) + set_exponent(x(i), 2)
    r(i, 2) = spacing(x(i))/epsilon(x)
    r(i, 3) = (nearest(x(i), -1.0) - x(i))/epsilon(x) + (nearest(dble(i), -1.0) - i)/epsilon(x)
    r(i, 4) = huge(x)*tiny(x)*hypot(x(i), 2d0) + datan2(x(i), 0.5d0)
    r(i, 5) = erf(x(i)) + gamma(x(i) + 3) + dtanh(x(i)) + log10(x(i) + 2) + anint(4*x(i)) + sign(2d0, x(i))
  end do
end

subroutine constants(x, n)
  real(8) x(n)
  enum, bind(c)
    enumerator :: first = 3, second, third
  end enum
  integer :: q
  integer, parameter :: squares(*) = [(q*q, q = 1, 4)], total = sum(squares)
  real(8), parameter :: table(0:1, 3) = reshape([real(8) :: 1, 2, 3, 4, 5, 6.5], [2, 3], order=[2, 1])
  real(8) work(total), steps(2, 2), half
  parameter (half = 1/2d0)
  data ((steps(i, j), j = 1, 2), i = 1, 2) /1d0, 2*-3d0, half/
  work = [(dble(i), i = 1, total)]
  do i = 1, n
    x(i) = x(i)*table(mod(i, 2), 1 + mod(i, 3)) + squares(1 + mod(i, 4)) + steps(1 + mod(i, 2), 2) + third + work(total)
  end do
end
