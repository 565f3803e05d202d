! One sparse matrix, in the format that layout.rs describes. A program instantiates this module once per matrix, with
! prefixed names. All arrays have lower bound 0.
module storage
  implicit none
  SCALAR, allocatable :: values(:, :), partials(:, :), totals(:, :)
  integer(COLUMN_KIND), allocatable :: columns(:, :)
  integer(2), allocatable :: patterns(:)
  integer, allocatable :: offsets(:)
  integer(1), allocatable :: lengths(:), counts(:)
  integer, allocatable :: starts(:), firsts(:), heavy_firsts(:), heavy_counts(:)
  integer :: segments, heavy_rows

contains

  ! The product of one segment with x. A batch repeats the last entry instead of branching, so its loads overlap.
  SCALAR function segment_product(piece, x) result(total)
    integer, intent(in) :: piece
    SCALAR, intent(in) :: x(0:)
    SCALAR :: term
    integer :: length, start, pattern, batch, member, depth, column

#if PATTERNS
    pattern = patterns(piece)
    length = offsets(pattern)
#else
    length = lengths(piece)
#endif
    start = starts(piece / 32)
    total = 0
    do batch = 0, (length + BATCH - 1) / BATCH - 1
      do member = 0, BATCH - 1
#if BATCH == 1
        depth = batch
#else
        depth = min(batch * BATCH + member, length - 1)
#endif
#if SPLIT_ROWS
        column = columns(mod(piece, 32), start + depth)
#elif PATTERNS
        column = piece + offsets(pattern + 1 + depth)
#else
        column = piece + columns(mod(piece, 32), start + depth)
#endif
        term = values(mod(piece, 32), start + depth) * x(column)
        if (BATCH == 1 .or. batch * BATCH + member < length) total = total + term
      end do
    end do
  end function

  ! Computes the partial sums of split rows. Must run before row_product is called for any row.
  subroutine prepare(x, width, vectors, is_active)
    integer, intent(in) :: width, vectors
    SCALAR, intent(in) :: x(0:width - 1, 0:vectors - 1)
    logical, intent(in) :: is_active
    SCALAR :: total
    integer :: piece, heavy, share, turn, vector

#if SPLIT_ROWS
    do piece = 0, segments - 1
      if (is_active) then
        do vector = 0, vectors - 1
          partials(piece, vector) = segment_product(piece, x(:, vector))
        end do
      end if
    end do
#endif
#if HEAVY
    do heavy = 0, heavy_rows - 1
      do vector = 0, vectors - 1
        total = 0
        do share = 0, WORK_GROUP_SIZE - 1
          do turn = share, heavy_counts(heavy) - 1, WORK_GROUP_SIZE
            if (is_active) total = total + partials(heavy_firsts(heavy) + turn, vector)
          end do
        end do
        totals(heavy, vector) = total
      end do
    end do
#endif
  end subroutine

  ! The product of one row with x, which is column `vector` of the argument of `prepare`.
  SCALAR function row_product(row, x, vector) result(total)
    integer, intent(in) :: row, vector
    SCALAR, intent(in) :: x(0:)
    integer :: part

#if SPLIT_ROWS
    total = 0
    do part = 0, counts(row) - 1
      total = total + partials(firsts(row) + part, vector)
    end do
#if HEAVY
    if (counts(row) < 0) total = totals(firsts(row), vector)
#endif
#else
    total = segment_product(row, x)
#endif
  end function
end module
