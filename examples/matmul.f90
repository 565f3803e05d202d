! The matrix product as a textbook writes it. The script below makes it a tiled GPU kernel.
subroutine matrix_product(m, n, l, a, b, c)
  implicit none
  integer, intent(in) :: m, n, l
  real(8), intent(in) :: a(m, l), b(l, n)
  real(8), intent(inout) :: c(m, n)
  integer :: i, j, k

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
!
! # A work-group computes 128 by 64 elements of c. Each work-item keeps 8 by 8 of them in registers, in pairs.
! for axis, (x, lanes) in enumerate([("i", 16), ("j", 8)]):
!     knl = lp.split_iname(knl, x, 8 * lanes, outer_tag=f"g.{axis}")
!     knl = lp.split_iname(knl, f"{x}_inner", 2, outer_iname=f"{x}_pair", inner_iname=f"{x}_half", inner_tag="ilp")
!     knl = lp.split_iname(knl, f"{x}_pair", lanes, outer_iname=f"{x}_reg", inner_iname=f"{x}_lane",
!                          outer_tag="ilp", inner_tag=f"l.{axis}")
!
! # The operands pass through local memory, 16 steps of the sum at a time.
! knl = lp.split_iname(knl, "k", 16)
! knl = lp.add_prefetch(knl, "a", "i_reg, i_lane, i_half, k_inner")
! knl = lp.add_prefetch(knl, "b", "j_reg, j_lane, j_half, k_inner")
! RESULT = lp.buffer_array(knl, "c", [], init_expression="0", store_expression="base + buffer")
!$loopy end
