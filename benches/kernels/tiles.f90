! A matrix product with both operands in local memory, in a script that loopy runs too.
subroutine tiles(m, n, l, a, b, c)
  implicit none
  integer m, n, l, i, j, k
  real*8 a(m, l), b(l, n), c(m, n)
  do j = 1, n
    do i = 1, m
      do k = 1, l
        c(i, j) = c(i, j) + a(i, k) * b(k, j)
      end do
    end do
  end do
end subroutine

!$loopy begin
! knl = lp.parse_fortran(SOURCE)
! knl = lp.split_iname(knl, "i", 16, outer_tag="g.0", inner_tag="l.0")
! knl = lp.split_iname(knl, "j", 16, outer_tag="g.1", inner_tag="l.1")
! knl = lp.split_iname(knl, "k", 16)
! for array, sweep in [("a", "i_inner, k_inner"), ("b", "k_inner, j_inner")]:
!     knl = lp.add_prefetch(knl, array, sweep, fetch_outer_inames="i_outer, j_outer, k_outer", default_tag="l.auto")
! RESULT = knl
!$loopy end
