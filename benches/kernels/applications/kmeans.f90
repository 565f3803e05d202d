! One round of k-means: every point joins its nearest centre, and the centres move to the means of their points.
! sizes: dims=16, npoints=8000000, nclusters=32
! least bytes: (8*dims + 4)*npoints
! flops: 3*dims*npoints*nclusters
subroutine lloyd(dims, npoints, nclusters, points, centres, label)
  implicit none
  integer, intent(in) :: dims, npoints, nclusters
  real(8), intent(in) :: points(dims, npoints)
  real(8), intent(inout) :: centres(dims, nclusters)
  integer, intent(out) :: label(npoints)
  real(8) :: totals(dims, nclusters), distance, least
  integer :: members(nclusters), point, cluster, nearest

  totals = 0
  members = 0
  do point = 1, npoints
    least = huge(least)
    nearest = 1
    do cluster = 1, nclusters
      distance = sum((points(:, point) - centres(:, cluster))**2)
      if (distance < least) then
        least = distance
        nearest = cluster
      end if
    end do
    label(point) = nearest
    totals(:, nearest) = totals(:, nearest) + points(:, point)
    members(nearest) = members(nearest) + 1
  end do
  do cluster = 1, nclusters
    if (members(cluster) > 0) centres(:, cluster) = totals(:, cluster) / members(cluster)
  end do
end subroutine lloyd
