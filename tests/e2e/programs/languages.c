/* C's half of languages.f90. */
#include <mpi.h>

MPI_Aint read_in_c_(MPI_Fint *comm, int *key, int *bytes) {
    void *address;
    int found;
    MPI_Comm_get_attr(MPI_Comm_f2c(*comm), *key, &address, &found);
    return *bytes == 4 ? *(int *)address : *(MPI_Aint *)address;
}

void set_in_c_(MPI_Fint *comm, int *key, int *value) {
    MPI_Comm_set_attr(MPI_Comm_f2c(*comm), *key, (void *)(MPI_Aint)*value);
}
