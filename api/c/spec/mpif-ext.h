! The constants of Open MPI's extensions are in mpif.h.
