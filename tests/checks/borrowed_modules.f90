! What a binary takes from the Fortran modules of the library that it was built with. Valid in MPI 3.1, on 2 ranks.
module callbacks
  use mpi_f08
  use, intrinsic :: iso_c_binding
  implicit none
  integer :: errors = 0
contains
  subroutine subtract(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: earlier(:), later(:)
    call c_f_pointer(invec, earlier, [len])
    call c_f_pointer(inoutvec, later, [len])
    if (datatype == MPI_INTEGER) later = earlier - later
  end subroutine

  subroutine note_error(comm, code)
    type(MPI_Comm) :: comm
    integer :: code
    if (comm == MPI_COMM_SELF .and. code /= MPI_SUCCESS) errors = errors + 1
  end subroutine

  subroutine check(right, what)
    logical, intent(in) :: right
    character(len=*), intent(in) :: what
    if (.not. right) error stop 'WRONG: ' // what
  end subroutine
end module

program borrowed_modules
  use callbacks
  implicit none
  integer :: rank, total, key, bytes, in, out
  integer(MPI_ADDRESS_KIND) :: value
  real(8), asynchronous :: grid(4, 4)
  logical :: found, weighted
  class(*), allocatable :: anything
  type(MPI_Comm) :: comm
  type(MPI_Errhandler) :: handler
  type(MPI_Op) :: op
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: status
  character(MPI_MAX_OBJECT_NAME) :: name

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  total = 10 - 7 * rank
  call MPI_Op_create(subtract, .false., op)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, op, MPI_COMM_WORLD)
  call check(total == 7 .and. MPI_Wtime() > 0, 'a reduction in place')

  grid = rank
  call MPI_Sendrecv(grid(2, :), 4, MPI_REAL8, 1 - rank, 3, grid(1, :), 4, MPI_REAL8, 1 - rank, 3, MPI_COMM_WORLD, status)
  call MPI_Get_count(status, MPI_REAL8, total)
  call check(all(grid(1, :) == 1 - rank) .and. status%MPI_TAG == 3 .and. total == 4, 'a blocking call on rows')
  if (MPI_SUBARRAYS_SUPPORTED) then
    call MPI_Irecv(grid(3, :), 4, MPI_REAL8, 1 - rank, 0, MPI_COMM_WORLD, requests(1))
    call MPI_Isend(grid(2, :), 4, MPI_REAL8, 1 - rank, 0, MPI_COMM_WORLD, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call check(all(grid(3, :) == 1 - rank) .and. all(grid(4, :) == rank), 'a nonblocking call on rows')
  end if

  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found)
  call check(found .and. value >= 32767 .and. value <= huge(0), 'a predefined attribute')
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, value)
  call MPI_Comm_set_attr(MPI_COMM_SELF, key, -5_MPI_ADDRESS_KIND)
  call MPI_Comm_dup(MPI_COMM_SELF, comm)
  call MPI_Comm_get_attr(comm, key, value, found)
  call check(found .and. value == -5 .and. comm /= MPI_COMM_SELF, 'predefined callbacks')
  allocate (anything, source=comm)

  call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, 1, [0], MPI_UNWEIGHTED, 1, [0], MPI_UNWEIGHTED, MPI_INFO_NULL, .false., comm)
  call MPI_Dist_graph_neighbors_count(comm, in, out, weighted)
  call MPI_Comm_get_name(MPI_COMM_SELF, name, total)
  call MPI_Sizeof(grid, bytes)
  call check(.not. weighted .and. name == 'MPI_COMM_SELF' .and. bytes == 8, 'weights, strings and sizes')

  call MPI_Comm_create_errhandler(note_error, handler)
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler)
  call MPI_Bcast(total, 1, MPI_INTEGER, 5, MPI_COMM_SELF, key)
  call check(errors == 1, 'an error handler')
  call with_the_older_module()
  call MPI_Finalize()
  print '(a)', 'check: finished'
end program

subroutine with_the_older_module()
  use mpi
  implicit none
  integer :: bytes(3), error
  integer(MPI_ADDRESS_KIND) :: value
  logical :: found
  call MPI_Sizeof(1d0, bytes(1), error)
  call MPI_Sizeof([1_2, 2_2], bytes(2), error)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_IO, value, found, error)
  bytes(3) = int(value)
  call MPI_Allreduce(MPI_IN_PLACE, bytes, 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (any(bytes /= 2 * [8, 2, MPI_ANY_SOURCE])) error stop 'WRONG: use mpi'
end subroutine
