subroutine strides(x, after, n)
  real(8) x(n)
  integer after(4)
  do i = n, 2, -3
    x(i) = x(i - 1) + i
  end do
  do j = 5, 4
    x(j) = 0
  end do
  step = 1 + mod(n, 3)
  do k = 1, n, int(step)
    x(k) = 2*x(k)
  end do
  do l = 1, n
    if (x(l) > 1.5) exit
  end do
  after = [i, j, k, l]
end

subroutine inductions(x, y, last, m, n)
  real(8) x(m*n + 2), y(m, n)
  k = 2
  do j = 1, n
    do i = 1, m
      k = k + 1
      x(k) = y(i, j)
    end do
  end do
  last = k
  k = 0
  do j = 1, n
    if (y(1, j) > 0) k = k + 1
    last = last + k*j
  end do
end

subroutine swapped_counters(x, n)
  real(8) x(n)
  i = 1
  j = 2
  do k = 1, n
    x(k) = x(k) + i
    l = i
    i = j
    j = mod(l + j, 17)
  end do
end

subroutine changed_size(x, n)
  real(8) x(-n:n), copy(n)
  copy = x(1:n)
  n = n/2
  x(-n:n) = size(copy) + size(x) + sum(copy)
end

subroutine leaving(x, found, m, n)
  real(8) x(m, n)
  integer found
  found = 0
  outer: do j = 1, n
    do i = 1, m
      if (x(i, j) < -0.9) cycle outer
      if (x(i, j) < 0) cycle
      check: if (x(i, j) > 0.5) then
        if (j < 3) exit check
        if (x(i, j) > 0.99) exit outer
        if (x(i, j) > 0.97 .and. j > 9) return
        x(i, j) = -1
      end if check
      found = found + i
    end do
    x(1, j) = 7
  end do outer
  found = found + 1000*j
end

subroutine jumps(x, n)
  real(8) x(n)
  i = 0
10 i = i + 1
  if (i > n) goto 60
  if (x(i)) 20, 10, 30
20 x(i) = 2*x(i) - 0.1d0
  if (x(i) > -3) go to 20
  goto 10
30 go to (40, 50), mod(i, 3)
  x(i) = x(i) + 100
40 x(i) = x(i) + 10
50 x(i) = x(i) + 1
  goto 10
60 end

subroutine entered_in_the_middle(x, n)
  real(8) x(n)
  do i = 1, n
    if (x(i) > 0) goto 2
1   x(i) = x(i) + 1
2   x(i) = 2*x(i)
    if (x(i) < 5) goto 1
  end do
end

subroutine cases(x, option, n)
  real(8) x(n)
  character option
  do i = 1, n
    select case (int(6*x(i)))
    case default
      x(i) = 0
    case (:-3, 5)
      x(i) = 1
    case (0:2)
      select case (option)
      case ('a':'m', 'T')
        x(i) = 2
      case ('N')
        cycle
      end select
    end select
    select case (x(i) > 0.5)
    case (.true.)
      x(i) = x(i) + i
    end select
  end do
end

subroutine scopes(x, y, n)
  real(8) x(n), y(0:n)
  t = 3
  do concurrent (i = 1:n:2, x(i) > 0)
    block
      real(8) t, pair(i)
      pair = x(i)
      t = sum(pair)
      x(i) = t
    end block
  end do
  k = 1
  associate (head => y(k:), scaled => t*x, one => x(k))
    k = n
    x = 0
    head = scaled
    one = lbound(head, 1) + k
  end associate
end

subroutine checked(x, n)
  real(8) x(n)
  logical, parameter :: debug = .false.
  if (n < 0) then
    print *, 'negative size', n
    stop 1
  end if
  if (debug) write (*, *) x
  x = -x
end
