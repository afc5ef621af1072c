! Each kind of conversion in the Fortran bindings, through `use mpi`, on 2 ranks.
program module_test
  use mpi
  implicit none
  integer :: ierr, rank, other, comm, copy, info, key, op, pair, found_at, length, got, total
  integer :: requests(2), status(MPI_STATUS_SIZE), types(2), swapped(2)
  integer(MPI_ADDRESS_KIND) :: value, places(2)
  integer, volatile :: first
  double precision, volatile :: second
  logical :: flag
  character(len=MPI_MAX_ERROR_STRING) :: text
  external :: subtract

  call MPI_Init(ierr)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, ierr)
  call MPI_Comm_rank(comm, rank, ierr)
  other = 1 - rank

  requests(1) = MPI_REQUEST_NULL
  call MPI_Irecv(got, 1, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, requests(2), ierr)
  call MPI_Send(rank + 10, 1, MPI_INTEGER, other, 7, comm, ierr)
  call MPI_Waitany(2, requests, found_at, status, ierr)
  call MPI_F_sync_reg(got)
  call check(found_at == 2 .and. requests(2) == MPI_REQUEST_NULL .and. got == other + 10, 'requests')
  call check(status(MPI_SOURCE) == other .and. status(MPI_TAG) == 7, 'status')
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
  call check(all(MPI_STATUSES_IGNORE == 0), 'ignored statuses')

  total = 10 - 7 * rank
  call MPI_Op_create(subtract, .false., op, ierr)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, op, comm, ierr)
  call check(total == 7, 'a reduction in place')

  types = MPI_INTEGER
  call MPI_Alltoallw([rank, rank], [1, 1], [0, 4], types, swapped, [1, 1], [0, 4], types, comm, ierr)
  call check(all(swapped == [0, 1]), 'arrays of datatypes')

  first = rank + 1
  second = rank + 0.5d0
  call MPI_Get_address(first, places(1), ierr)
  call MPI_Get_address(second, places(2), ierr)
  call MPI_Type_create_struct(2, [1, 1], places, [MPI_INTEGER, MPI_DOUBLE_PRECISION], pair, ierr)
  call MPI_Type_commit(pair, ierr)
  call MPI_Bcast(MPI_BOTTOM, 1, pair, 1, comm, ierr)
  call check(first == 2 .and. second > 1, 'MPI_BOTTOM')

  call MPI_Info_create(info, ierr)
  call MPI_Info_set(info, '  key ', ' two words  ', ierr)
  length = len(text)
  call MPI_Info_get_string(info, 'key', length, text, flag, ierr)
  call check(flag .and. length == 9 .and. text == 'two words', 'strings')
  call MPI_Info_set(info, repeat('k', MPI_MAX_INFO_KEY), repeat('v', MPI_MAX_INFO_VAL), ierr)
  call MPI_Info_get_valuelen(info, repeat('k', MPI_MAX_INFO_KEY), length, flag, ierr)
  call check(flag .and. length == MPI_MAX_INFO_VAL, 'the longest key and value')

  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND, ierr)
  call MPI_Comm_set_attr(comm, key, 2_MPI_ADDRESS_KIND**40, ierr)
  call MPI_Comm_dup(comm, copy, ierr)
  call MPI_Comm_get_attr(copy, key, value, flag, ierr)
  call check(flag .and. value == 2_MPI_ADDRESS_KIND**40, 'attributes')
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_IO, value, flag, ierr)
  call check(flag .and. value == MPI_ANY_SOURCE, 'predefined attributes')

  call MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN, ierr)
  call MPI_Send(rank, -1, MPI_INTEGER, other, 0, comm, got)
  call MPI_Error_string(got, text, length, ierr)
  call check(index(text, 'MPI_Send') > 0 .and. length == len_trim(text), 'errors')

  call MPI_Sizeof(places, length, ierr)
  call check(length == 8, 'MPI_Sizeof')
  call check(MPI_Wtime() > 0, 'MPI_Wtime')
  call MPI_Finalize(ierr)
  print '(a)', 'check: finished'

contains
  subroutine check(right, what)
    logical, intent(in) :: right
    character(len=*), intent(in) :: what
    if (.not. right) error stop 'WRONG: ' // what
  end subroutine
end program

subroutine subtract(earlier, later, count, datatype)
  use mpi
  integer :: count, datatype, earlier(count), later(count)
  if (datatype == MPI_INTEGER) later = earlier - later
end subroutine
