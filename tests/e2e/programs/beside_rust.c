/* The C half of jobs that are partly Rust: a library for a Rust program, and with -DPROGRAM a user of a Rust library. */

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

/* A handle is an int in one ABI and a pointer in the others, so it crosses to Rust as a word. */
int digits_in_c(uintptr_t handle, int digit) {
    MPI_Comm comm = (MPI_Comm)handle;
    int rank, all = 0;
    MPI_Comm_rank(comm, &rank);
    while (rank--) digit *= 10;
    MPI_Allreduce(&digit, &all, 1, MPI_INT, MPI_SUM, comm);
    return all;
}

#ifdef PROGRAM
int digits_in_rust(uintptr_t handle, int digit);

int main(int argc, char **argv) {
    if (digits_in_rust((uintptr_t)MPI_COMM_WORLD, 0) != -1) return 1;
    MPI_Init(&argc, &argv);
    int rank;
    MPI_Comm half;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    int all = digits_in_rust((uintptr_t)MPI_COMM_WORLD, rank + 1);
    int some = digits_in_rust((uintptr_t)half, rank + 1);
    printf("%d %d %d\n", all, some, digits_in_c((uintptr_t)half, rank + 1));
    MPI_Finalize();
}
#endif
