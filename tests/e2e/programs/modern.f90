! What `use mpi_f08` adds: types for handles and statuses, optional error codes, and C pointers. On 2 ranks.
program modern
  use mpi_f08
  use, intrinsic :: iso_c_binding
  implicit none
  procedure(MPI_User_function) :: subtract
  type(MPI_Comm) :: comm
  type(MPI_Op) :: op
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: statuses(2)
  type(MPI_Win) :: win
  type(c_ptr) :: address
  integer, pointer :: cell
  integer, target :: space(999)
  integer, volatile :: got
  integer :: rank, total, length, error
  character(len=MPI_MAX_OBJECT_NAME) :: name

  call MPI_Init()
  call MPI_Comm_dup(MPI_COMM_WORLD, newcomm=comm)
  call MPI_Comm_rank(comm, rank)
  call MPI_Irecv(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, requests(1))
  call MPI_Isend(rank, 1, MPI_INTEGER, 1 - rank, 7, comm, requests(2))
  call MPI_Waitall(2, requests, statuses)
  call MPI_Get_count(statuses(1), MPI_INTEGER, length)
  if (any(requests /= MPI_REQUEST_NULL) .or. comm == MPI_COMM_WORLD) error stop 'WRONG: handles'
  if (got /= 1 - rank .or. statuses(1)%MPI_TAG /= 7 .or. length /= 1) error stop 'WRONG: statuses'

  call MPI_Buffer_attach(space, 4 * size(space))
  call MPI_Bsend(rank, 1, MPI_INTEGER, rank, 5, comm)
  call MPI_Recv(got, 1, MPI_INTEGER, rank, 5, comm, MPI_STATUS_IGNORE)
  call MPI_Buffer_detach(address, length)
  if (.not. c_associated(address, c_loc(space)) .or. MPI_STATUS_IGNORE%MPI_TAG /= 0) error stop 'WRONG: buffers'

  total = 10 - 7 * rank
  call MPI_Op_create(subtract, .false., op)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, op, comm)
  call MPI_Win_allocate(4_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, comm, address, win)
  call c_f_pointer(address, cell)
  call MPI_Win_fence(0, win)
  call MPI_Put(total, 1, MPI_INTEGER, 1 - rank, 0_MPI_ADDRESS_KIND, 1, MPI_INTEGER, win)
  call MPI_Win_fence(0, win)
  if (cell /= 7) error stop 'WRONG: a reduction and a put'
  call MPI_Win_free(win)

  call MPI_Comm_get_name(MPI_COMM_SELF, name, length)
  call MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN)
  call MPI_Bcast(total, 1, MPI_INTEGER, 2, comm, error)
  if (name /= 'MPI_COMM_SELF' .or. error == MPI_SUCCESS) error stop 'WRONG: strings and errors'
  call MPI_Finalize()
  print '(a)', 'check: finished'
end program

subroutine subtract(invec, inoutvec, len, datatype)
  use mpi_f08
  use, intrinsic :: iso_c_binding
  type(c_ptr), value :: invec, inoutvec
  integer :: len
  type(MPI_Datatype) :: datatype
  integer, pointer :: earlier(:), later(:)
  call c_f_pointer(invec, earlier, [len])
  call c_f_pointer(inoutvec, later, [len])
  if (datatype == MPI_INTEGER) later = earlier - later
end subroutine
