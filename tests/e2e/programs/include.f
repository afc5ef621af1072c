C     Fixed form with mpif.h, as old programs are written: buffers of
C     different types go to one subroutine.
      PROGRAM OLD
      IMPLICIT NONE
      INCLUDE 'mpif.h'
      INTEGER IERR, N
      DOUBLE PRECISION X
      CALL MPI_INIT(IERR)
      N = 1
      X = 1.5D0
      CALL MPI_ALLREDUCE(MPI_IN_PLACE, N, 1, MPI_INTEGER, MPI_SUM,
     &                   MPI_COMM_WORLD, IERR)
      CALL MPI_ALLREDUCE(MPI_IN_PLACE, X, 1, MPI_DOUBLE_PRECISION,
     &                   MPI_SUM, MPI_COMM_WORLD, IERR)
      IF (N .NE. 2 .OR. NINT(X) .NE. 3) STOP 1
      CALL MPI_TYPE_EXTENT(MPI_DOUBLE_COMPLEX, N, IERR)
      IF (N .NE. 16) STOP 2
      CALL MPI_FINALIZE(IERR)
      PRINT '(A)', 'check: finished'
      END
