use options
character(12) :: words(9) = [character(12) :: 'l', 'lef', 'left', 'lefts', 'right', 'up', 'two words', 'upwind x', 'y']
real :: x(2)
words(2)(4:4) = achar(9)
do i = 1, size(words)
  x = [1, 2]
  call apply_boundary(words(i), x)
  call apply_boundary(trim(words(i)) // '  ', x)
  call apply_scheme('upwind', x)
  scheme = words(i)
  print *, x
end do
end
