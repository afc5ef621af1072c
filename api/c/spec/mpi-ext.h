/* Programs that were written for Open MPI look here for its extensions. mpi.h declares the functions. */
#ifndef WEFT_MPI_EXT_H
#define WEFT_MPI_EXT_H

#include "mpi.h"

/* MPIX_Query_cuda_support says whether this machine has a driver and a device. */
#define MPIX_CUDA_AWARE_SUPPORT 1

#endif
