! Array sections with gaps, as the buffers of calls that use them after they return. On 2 ranks.
program sections
  use mpi_f08
  implicit none
  type point
    integer :: id
    real(8) :: x
  end type
  integer, asynchronous :: a(4, 6), b(4, 6), want(4, 6), cube(3, 3, 3), long(2, 100000)
  type(point), asynchronous :: points(6)
  type(MPI_Request) :: requests(2)
  type(MPI_Datatype) :: every_other
  type(MPI_Win) :: win
  type(MPI_File) :: file
  integer :: rank, other, i, error, position
  integer, asynchronous :: exposed(6)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  other = 1 - rank
  call check(MPI_SUBARRAYS_SUPPORTED, 'the constant')
  a = filled(rank)
  want = filled(other)

  b = 0
  call MPI_Irecv(b(2, 6:1:-1), 6, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(1))
  call MPI_Isend(a(1:3:2, 2:4), 6_MPI_COUNT_KIND, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  call check(all(b(2, 6:1:-1) == [want(1:3:2, 2:4)]) .and. count(b /= 0) == 6, 'rows and blocks')

  long = rank
  call MPI_Recv_init(long(1, :), 100000, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(1))
  call MPI_Send_init(long(2, :), 100000, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(2))
  long(2, :) = rank + 5
  call MPI_Startall(2, requests)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  call check(all(long(1, :) == other + 5), 'persistent requests')

  points = point(-1, 0)
  call MPI_Type_vector(3, 1, 2, MPI_INTEGER, every_other)
  call MPI_Type_commit(every_other)
  call MPI_Irecv(points%id, 1, every_other, other, 0, MPI_COMM_WORLD, requests(1))
  call MPI_Send(a(3, :), 3, MPI_INTEGER, other, 0, MPI_COMM_WORLD)
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  call check(all(points(1::2)%id == want(3, :3)) .and. all(points(2::2)%id == -1), 'components and derived types')

  b = 0
  call MPI_Iallreduce(a(1, :), b(1:2, 1:5:2), 6, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  call check(all([b(1:2, 1:5:2)] == a(1, :) + want(1, :)) .and. count(b /= 0) == 6, 'a reduction')

  ! The second rank's block starts in the middle of a column.
  b = 0
  call MPI_Iallgather(a(4, :), 3, MPI_INTEGER, b(1:2, 1:3), 3, MPI_INTEGER, MPI_COMM_WORLD, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  call check(all([b(1:2, 1:3)] == [(4 * i, i = 1, 3), (100 + 4 * i, i = 1, 3)]) .and. count(b /= 0) == 6, 'even blocks')

  cube = 0
  call MPI_Iallgatherv(a(4, :), 2, MPI_INTEGER, cube(1:3:2, 2:3, 1:3:2), [2, 2], [5, 1], MPI_INTEGER, MPI_COMM_WORLD, &
                       requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  call check(all([cube(1:3:2, 2:3, 1:3:2)] == [0, 104, 108, 0, 0, 4, 8, 0]) .and. count(cube /= 0) == 4, 'listed blocks')

  b = 0
  exposed = a(1, :)
  call MPI_Win_create(exposed, 24_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
  call MPI_Win_fence(0, win)
  call MPI_Get(b(3, :), 6, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, 6, MPI_INTEGER, win)
  call MPI_Win_fence(0, win)
  call MPI_Accumulate(a(2, :), 6, MPI_INTEGER, other, 0_MPI_ADDRESS_KIND, 6, MPI_INTEGER, MPI_SUM, win)
  call MPI_Win_fence(0, win)
  call check(all(b(3, :) == want(1, :)) .and. all(exposed == a(1, :) + want(2, :)), 'one-sided calls')
  call MPI_Win_free(win)

  b = 0
  call MPI_File_open(MPI_COMM_WORLD, 'rows', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
  call MPI_File_write_at_all(file, 24_MPI_OFFSET_KIND * rank, a(2, :), 6, MPI_INTEGER, MPI_STATUS_IGNORE)
  call MPI_File_iread_at_all(file, 24_MPI_OFFSET_KIND * rank, b(4, :), 6, MPI_INTEGER, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  call MPI_File_close(file)
  call check(all(b(4, :) == a(2, :)) .and. count(b /= 0) == 6, 'files')

  b = 0
  position = 4
  call MPI_Pack(a(1, :), 5, MPI_INTEGER, b(2, :), 24, position, MPI_COMM_WORLD)
  call check(all(b(2, 2:) == a(1, :5)) .and. count(b /= 0) == 5, 'packing')

  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  call MPI_Irecv(b(1, :), 7, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(1), error)
  call MPI_Error_class(error, i)
  call check(i == MPI_ERR_BUFFER, 'a count beyond the section')
  call MPI_Win_create(b(1, :), 24_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, error)
  call MPI_Error_class(error, i)
  call check(i == MPI_ERR_BUFFER, 'a window with gaps')

  call as_gfortran_15_passes_a_class()
  call with_the_older_module(rank)
  call MPI_Finalize()
  print '(a)', 'check: finished'

contains
  function filled(owner)
    integer :: owner, filled(4, 6), k
    filled = reshape([(100 * owner + k, k = 1, 24)], [4, 6])
  end function

  subroutine check(right, what)
    logical, intent(in) :: right
    character(len=*), intent(in) :: what
    if (.not. right) error stop 'WRONG: ' // what
  end subroutine
end program

! The descriptor is written out, since gfortran 12 cannot compile such a call.
subroutine as_gfortran_15_passes_a_class()
  use mpi
  use iso_c_binding
  implicit none
  type, bind(c) :: scalar
    type(c_ptr) :: base
    integer(c_size_t) :: bytes = 16
    integer(c_int) :: version = 1
    integer(c_int8_t) :: rank = 0, attribute = 2
    integer(c_int16_t) :: type = -1
  end type
  interface
    subroutine receive(buffer, count, datatype, source, tag, comm, request, error) bind(c, name='MPI_Irecv_f08ts')
      import
      type(scalar) :: buffer
      integer(c_int) :: count, datatype, source, tag, comm, request, error
    end subroutine
  end interface
  type(c_ptr), target :: pointers(2)
  integer :: request, error, class, ignored
  call receive(scalar(c_loc(pointers)), 1, MPI_INTEGER, 0, 9, MPI_COMM_WORLD, request, error)
  call MPI_Error_class(error, class, ignored)
  if (class /= MPI_ERR_BUFFER) error stop 'WRONG: a scalar of CLASS(t)'
end subroutine

subroutine with_the_older_module(rank)
  use mpi
  implicit none
  integer :: rank, field(3, 1000), requests(2), error
  field = rank
  call MPI_Irecv(field(1, :), 1000, MPI_INTEGER, 1 - rank, 1, MPI_COMM_WORLD, requests(1), error)
  call MPI_Isend(field(3, :), 1000, MPI_INTEGER, 1 - rank, 1, MPI_COMM_WORLD, requests(2), error)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  if (any(field(1, :) /= 1 - rank) .or. any(field(2:, :) /= rank)) error stop 'WRONG: use mpi'
end subroutine
