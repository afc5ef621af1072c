/* Defines the common blocks of mpif.h, and lists the variables in them as X(SPECIAL, BLOCK, OFFSET). Compiled alone, it is
 * the library that special.c loads. */
#include "convert.h"

#define BLOCK __attribute__((aligned(64)))

#ifdef ABI_OPENMPI
#define COMMON_VARIABLES(X)                                 \
    X(BOTTOM, mpi_fortran_bottom_, 0)                       \
    X(IN_PLACE, mpi_fortran_in_place_, 0)                   \
    X(BUFFER_AUTOMATIC, mpi_fortran_buffer_automatic_, 0)   \
    X(STATUS_IGNORE, mpi_fortran_status_ignore_, 0)         \
    X(STATUSES_IGNORE, mpi_fortran_statuses_ignore_, 0)     \
    X(ERRCODES_IGNORE, mpi_fortran_errcodes_ignore_, 0)     \
    X(ARGV_NULL, mpi_fortran_argv_null_, 0)                 \
    X(ARGVS_NULL, mpi_fortran_argvs_null_, 0)               \
    X(UNWEIGHTED, mpi_fortran_unweighted_, 0)               \
    X(WEIGHTS_EMPTY, mpi_fortran_weights_empty_, 0)

BLOCK int mpi_fortran_bottom_, mpi_fortran_in_place_, mpi_fortran_buffer_automatic_, mpi_fortran_errcodes_ignore_;
BLOCK int mpi_fortran_unweighted_, mpi_fortran_weights_empty_;
BLOCK MPI_Status mpi_fortran_status_ignore_, mpi_fortran_statuses_ignore_;
BLOCK char mpi_fortran_argv_null_, mpi_fortran_argvs_null_;
#else
#define COMMON_VARIABLES(X)                           \
    X(BOTTOM, mpipriv1_, 0)                           \
    X(IN_PLACE, mpipriv1_, sizeof(int))               \
    X(STATUS_IGNORE, mpipriv1_, 2 * sizeof(int))      \
    X(STATUSES_IGNORE, mpipriv2_, 0)                  \
    X(ERRCODES_IGNORE, mpipriv2_, sizeof(MPI_Status)) \
    X(ARGVS_NULL, mpiprivc_, 0)                       \
    X(ARGV_NULL, mpiprivc_, 1)                        \
    X(UNWEIGHTED, mpifcmb5_, 0)                       \
    X(WEIGHTS_EMPTY, mpifcmb9_, 0)                    \
    X(BUFFER_AUTOMATIC, mpifcmba_, 0)

BLOCK int mpipriv1_[2 + MPI_F_STATUS_SIZE], mpipriv2_[MPI_F_STATUS_SIZE + 1], mpifcmb5_, mpifcmb9_, mpifcmba_;
BLOCK char mpiprivc_[2];
#endif
