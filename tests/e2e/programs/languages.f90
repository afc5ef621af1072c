! What Fortran shares with C, and `use mpi` with `use mpi_f08`. With languages.c, under -fdefault-real-8, on 2 ranks.
program languages
  use mpi
  implicit none
  integer(MPI_ADDRESS_KIND), parameter :: large = -2_MPI_ADDRESS_KIND**40
  integer(MPI_ADDRESS_KIND) :: value
  integer(MPI_ADDRESS_KIND), external :: read_in_c
  integer :: key, old_key, comm, copy, handler, error, small, bytes, old(MPI_STATUS_SIZE), again(MPI_STATUS_SIZE)
  type(MPI_Comm) :: typed
  type(MPI_Status) :: status
  character(len=7) :: words(2)
  logical :: found
  integer :: seen(2)
  common /seen/ seen
  external :: add_extra, note_error

  call MPI_Init(error)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  call MPI_Comm_create_keyval(add_extra, MPI_COMM_NULL_DELETE_FN, key, 5_MPI_ADDRESS_KIND, error)
  call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, old_key, 0, error)
  call MPI_Comm_set_attr(comm, key, large, error)
  call MPI_Attr_put(comm, old_key, -3, error)
  call MPI_Comm_dup(comm, copy, error)
  if (read_in_c(comm, key, 8) /= large .or. read_in_c(copy, key, 8) /= large + 5) error stop 'WRONG: a pointer for C'
  call MPI_Comm_get_attr(copy, old_key, value, found, error)
  if (value /= -3 .or. read_in_c(copy, old_key, 4) /= -3) error stop 'WRONG: an INTEGER attribute'
  call set_in_c(MPI_COMM_SELF, old_key, 17)
  call MPI_Attr_get(MPI_COMM_SELF, old_key, small, found, error)
  if (.not. found .or. small /= 17) error stop 'WRONG: an address from C'

  call MPI_Comm_create_errhandler(note_error, handler, error)
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler, error)
  call MPI_Comm_call_errhandler(MPI_COMM_SELF, MPI_ERR_OTHER, error)
  if (any(seen /= [MPI_COMM_SELF, MPI_ERR_OTHER])) error stop 'WRONG: an error handler'

  typed = MPI_Comm(MPI_COMM_SELF)
  call MPI_Sendrecv_replace(small, 1, MPI_INTEGER, 0, 7, 0, 7, typed%MPI_VAL, old, error)
  call MPI_Status_f2f08(old, status, error)
  call MPI_Status_f082f(status, again, error)
  call MPI_Get_count(again, MPI_INTEGER, small, error)
  if (status%MPI_TAG /= 7 .or. small /= 1 .or. typed /= MPI_Comm(MPI_COMM_SELF)) error stop 'WRONG: types'
  call MPI_Sizeof(words, bytes, error)
  if (bytes /= 7) error stop 'WRONG: the size of characters'

  call with_large_counts()
  call with_the_include_file()
  call MPI_Finalize(error)
  print '(a)', 'check: finished'
end program

subroutine add_extra(comm, key, extra, old, new, keep, error)
  use mpi
  integer :: comm, key, error
  integer(MPI_ADDRESS_KIND) :: extra, old, new
  logical :: keep
  new = old + extra
  keep = comm /= MPI_COMM_NULL
  error = MPI_SUCCESS
end subroutine

subroutine note_error(comm, code)
  integer :: comm, code, seen(2)
  common /seen/ seen
  seen = [comm, code]
end subroutine

subroutine with_large_counts()
  use mpi_f08
  implicit none
  integer(MPI_COUNT_KIND), parameter :: many = 3000000000_MPI_COUNT_KIND
  integer(MPI_COUNT_KIND) :: bytes
  integer :: values(4)
  type(MPI_Datatype) :: huge_type
  call MPI_Type_contiguous(many, MPI_INTEGER, huge_type)
  call MPI_Type_size(huge_type, bytes)
  values = 1
  call MPI_Allreduce(MPI_IN_PLACE, values, size(values, kind=MPI_COUNT_KIND), MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  if (bytes /= 4 * many .or. any(values /= 2)) error stop 'WRONG: large counts'
end subroutine

subroutine with_the_include_file()
  implicit none
  include 'mpif.h'
  if (.not. (MPI_Wtick() > 0 .and. MPI_Wtick() < 1 .and. MPI_Wtime() > 0)) error stop 'WRONG: the clock'
end subroutine
