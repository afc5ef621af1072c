! Under each of the three interfaces in turn, the last rank dies and the others go on without it.
program survivors
  use mpi_f08
  implicit none
  type(MPI_Comm) :: comm

  call MPI_Init()
  comm = MPI_COMM_WORLD
  call MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN)
  call with_mpi_f08(comm)
  call with_mpi(comm%MPI_VAL)
  call with_mpif(comm%MPI_VAL)
  call MPI_Finalize()
  print '(a)', 'check: finished'
end program

! Returns the class of the error of a receive from the rank that has died.
integer function lose_a_rank(comm) result(class)
  use mpi
  use mpi_ext
  implicit none
  integer :: comm, rank, size, code, flag, ierror

  call MPI_Comm_rank(comm, rank, ierror)
  call MPI_Comm_size(comm, size, ierror)
  flag = 1
  call MPIX_Comm_agree(comm, flag, ierror)
  if (rank == size - 1) call kill(getpid(), 9)
  call MPI_Recv(flag, 1, MPI_INTEGER, size - 1, 0, comm, MPI_STATUS_IGNORE, code)
  call MPI_Error_class(code, class, ierror)
end function

subroutine with_mpi_f08(comm)
  use mpi_f08
  use mpi_f08_ext
  implicit none
  type(MPI_Comm) :: comm, old
  type(MPI_Group) :: failed
  type(MPI_Request) :: request
  integer, external :: lose_a_rank
  integer, asynchronous :: flag
  integer :: count, ierror
  logical :: is_revoked

  if (lose_a_rank(comm%MPI_VAL) /= MPIX_ERR_PROC_FAILED) error stop 'WRONG: the class'
  call MPIX_Comm_get_failed(comm, failed)
  call MPI_Group_size(failed, count)
  if (count /= 1) error stop 'WRONG: the dead'
  call MPIX_Comm_ack_failed(comm, 4, count)
  flag = 6
  call MPIX_Comm_iagree(comm, flag, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE, ierror)
  if (count /= 1 .or. flag /= 6 .or. ierror /= MPI_SUCCESS) error stop 'WRONG: the agreement'
  call MPIX_Comm_revoke(comm)
  call MPIX_Comm_is_revoked(comm, is_revoked)
  if (.not. is_revoked) error stop 'WRONG: it is not revoked'
  old = comm
  call MPIX_Comm_ishrink(old, comm, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
end subroutine

subroutine with_mpi(comm)
  use mpi
  use mpi_ext
  implicit none
  integer, external :: lose_a_rank
  integer :: comm, old, failed, count, ierror

  if (lose_a_rank(comm) /= MPIX_ERR_PROC_FAILED) error stop 'WRONG: the class'
  call MPIX_Comm_failure_ack(comm, ierror)
  call MPIX_Comm_failure_get_acked(comm, failed, ierror)
  call MPI_Group_size(failed, count, ierror)
  if (count /= 1) error stop 'WRONG: the dead'
  old = comm
  call MPIX_Comm_shrink(old, comm, ierror)
end subroutine

subroutine with_mpif(comm)
  implicit none
  include 'mpif.h'
  include 'mpif-ext.h'
  integer, external :: lose_a_rank
  integer :: comm, old, size, ierror

  if (lose_a_rank(comm) /= MPIX_ERR_PROC_FAILED) error stop 'WRONG: the class'
  old = comm
  call MPIX_Comm_shrink(old, comm, ierror)
  call MPI_Comm_size(comm, size, ierror)
  if (size /= 1) error stop 'WRONG: the survivors'
end subroutine
