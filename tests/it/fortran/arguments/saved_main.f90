use filters
real(8) :: x(6) = [1, 2, 3, 4, 5, 6], y(1) = 1
do step = 1, 3
  call add_two_tickets(x)
  call halve_and_add_ticket(x, y)
  ! The original code runs: in a procedure that is not built, and for overlapping arguments.
  call add_ticket(x)
  call halve_and_add_ticket(x(1:3), x(2:))
  call add_offset(x)
  call set_offset(x)
  call add_history(x)
  call scale_by_first_element(x)
  call accumulate_implicitly(x, 6)
  print '(6es16.7)', x
end do
end
