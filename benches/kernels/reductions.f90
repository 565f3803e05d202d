! A sum and a dot product as plain loops. The script makes either one a parallel reduction.
subroutine total(n, x, s)
  implicit none
  integer n, i
  real(8) x(n), s
  s = 0
  do i = 1, n
    s = s + x(i)
  end do
end subroutine

subroutine dot(n, x, y, s)
  implicit none
  integer n, i
  real(8) x(n), y(n), s
  s = 0
  do i = 1, n
    s = s + x(i) * y(i)
  end do
end subroutine

!$loopy begin
! RESULT = []
! for knl in lp.parse_fortran(SOURCE):
!     knl = lp.split_iname(knl, "i", 256 * 64, outer_tag="g.0")
!     RESULT.append(lp.split_iname(knl, "i_inner", 256, outer_tag="unr", inner_tag="l.0"))
!$loopy end
