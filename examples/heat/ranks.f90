! The plate of main.f90, cut into strips among MPI ranks. Each keeps its strip on its own device, and only the columns
! that neighbours exchange pass through the host. Rank 0 writes the field to field.bin. Usage: ranks [CELLS [STEPS]]
program ranks
  use mpi
  use fortile
  use heat
  implicit none
  real(8), allocatable :: u(:, :), v(:, :), field(:, :)
  integer, allocatable :: firsts(:)
  integer :: n = 200, steps = 100, step, rank, count, ny, below, above, error, r
  character(20) :: word

  call mpi_init(error)
  call mpi_comm_rank(mpi_comm_world, rank, error)
  call mpi_comm_size(mpi_comm_world, count, error)
  call get_command_argument(1, word)
  if (word /= '') read (word, *) n
  call get_command_argument(2, word)
  if (word /= '') read (word, *) steps
  if (n < count) error stop 'there are more ranks than columns'

  ! Rank r has the columns after firsts(r + 1), up to firsts(r + 2).
  firsts = [(n * r / count, r = 0, count)]
  ny = firsts(rank + 2) - firsts(rank + 1)
  below = merge(rank - 1, mpi_proc_null, rank > 0)
  above = merge(rank + 1, mpi_proc_null, rank < count - 1)
  allocate (u(0:n+1, 0:ny+1), source=0d0)
  u(0, :) = 100
  v = u
  call fortile_keep(u)
  call fortile_keep(v)

  do step = 0, steps / 2
    call diffuse(n, ny, 0.2d0, u, v)
    call exchange(v)
    call diffuse(n, ny, 0.2d0, v, u)
    call exchange(u)
  end do

  call fortile_release(u)
  call fortile_release(v)
  allocate (field(0:n+1, merge(n, 0, rank == 0)))
  call mpi_gatherv(u(:, 1:ny), (n + 2) * ny, mpi_double_precision, field, (n + 2) * (firsts(2:) - firsts(:count)), &
                   (n + 2) * firsts, mpi_double_precision, 0, mpi_comm_world, error)
  if (rank == 0) then
    print '(a, es14.7, a, f10.6)', 'total heat', sum(field(1:n, :)), ', near the edge', field(1, (n + 1) / 2)
    open (10, file='field.bin', access='stream', status='replace')
    write (10) field(1:n, :)
    close (10)
  end if
  call mpi_finalize(error)

contains

  subroutine exchange(w)
    real(8), intent(inout) :: w(0:, 0:)

    call shift(w, ny, above, 0, below)
    call shift(w, 1, below, ny + 1, above)
  end subroutine

  ! Sends one column to a neighbour, and receives one from the other side.
  subroutine shift(w, sent, receiver, received, sender)
    real(8), intent(inout) :: w(0:, 0:)
    integer, intent(in) :: sent, receiver, received, sender

    if (receiver /= mpi_proc_null) call fortile_update_host(w(1:n, sent))
    call mpi_sendrecv(w(1:n, sent), n, mpi_double_precision, receiver, 0, w(1:n, received), n, mpi_double_precision, &
                      sender, 0, mpi_comm_world, mpi_status_ignore, error)
    if (sender /= mpi_proc_null) call fortile_update_device(w(1:n, received))
  end subroutine
end program
