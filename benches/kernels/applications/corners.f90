! Harris's corner response of an image, in array syntax: gradients, their products, and sums over 3 by 3 pixels.
! sizes: m=12000, n=12000
! least bytes: 8*m*n
! flops: 40*m*n
subroutine corner_response(m, n, image, response)
  implicit none
  integer, intent(in) :: m, n
  real, intent(in) :: image(-1:m+2, -1:n+2)
  real, intent(out) :: response(m, n)
  real, dimension(0:m+1, 0:n+1) :: across, down, xx, yy, xy
  real, dimension(m, n) :: sxx, syy, sxy

  across = (image(1:m+2, 0:n+1) - image(-1:m, 0:n+1)) / 2
  down = (image(0:m+1, 1:n+2) - image(0:m+1, -1:n)) / 2
  xx = across**2
  yy = down**2
  xy = across * down
  call window(xx, sxx)
  call window(yy, syy)
  call window(xy, sxy)
  response = sxx * syy - sxy**2 - 0.04 * (sxx + syy)**2
contains
  subroutine window(values, sums)
    real, intent(in) :: values(0:m+1, 0:n+1)
    real, intent(out) :: sums(m, n)
    integer :: i, j

    do j = 1, n
      do i = 1, m
        sums(i, j) = values(i-1, j-1) + values(i, j-1) + values(i+1, j-1) + values(i-1, j) + values(i, j) &
                     + values(i+1, j) + values(i-1, j+1) + values(i, j+1) + values(i+1, j+1)
      end do
    end do
  end subroutine window
end subroutine corner_response
