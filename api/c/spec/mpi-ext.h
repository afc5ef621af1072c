/* Programs that were written for Open MPI look here for its extensions. mpi.h declares the functions. */
#ifndef WEFT_MPI_EXT_H
#define WEFT_MPI_EXT_H

#include "mpi.h"

/* MPIX_Query_cuda_support says whether this machine has a driver and a device. */
#define MPIX_CUDA_AWARE_SUPPORT 1

/* User Level Failure Mitigation. Open MPI has its constants under both prefixes. */
#define OMPI_HAVE_MPI_EXT_FTMPI 1
#define OMPI_HAVE_MPIX_COMM_GET_FAILED 1
#define OMPI_HAVE_MPIX_COMM_ACK_FAILED 1
#define OMPI_HAVE_MPIX_COMM_ISHRINK 1
#define MPI_ERR_PROC_FAILED MPIX_ERR_PROC_FAILED
#define MPI_ERR_PROC_FAILED_PENDING MPIX_ERR_PROC_FAILED_PENDING
#define MPI_ERR_REVOKED MPIX_ERR_REVOKED
#define MPI_FT MPIX_FT

#endif
