use fields
real(8) :: x(4) = [1, 2, 3, 4]
real(8), target :: halves(8) = 0.5
real(8), pointer :: factors(:) => null()
logical, allocatable :: mask(:)
type(forcing) terms
do step = 1, 3
  call apply_forcing(x, terms)
  call scale_optionally(x, factors, mask)
  call scale_by_locals(x)
  call reverse(x)
  print *, x
  if (step == 1) then
    terms%source = x
    terms%sink => halves(::2)
    factors => halves(::2)
    damping = [1]
  else
    nullify (terms%sink, factors)
    mask = [.true., .false., .true., .false.]
  end if
end do
call increment_and_copy(x, .false.)
print *, x, allocated(copy)
call increment_and_copy(x(:0), .true.)
print *, allocated(copy), size(copy)
do step = 1, 2
  call increment_and_copy(x(:2), .true.)
  print *, x, copy
end do
do step = 1, 2
  call increment_and_copy_prefix(x, [3, 0])
  print *, x, copy
end do
end
