/* Rank 0 sends 8 bytes to rank 1 and receives 8 that are already there, so that no waiting is counted.
 * The function `counted` runs ROUNDS times; docs/performance.md has the callgrind command.
 */
#include <mpi.h>
#include <stdlib.h>
#include <time.h>

__attribute__((noinline)) void counted(double *value) {
    MPI_Recv(value, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(value, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    enum { WARM_UP = 1000 };
    int rank, rounds = argc > 1 ? atoi(argv[1]) : 0;
    double value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = -WARM_UP; round < rounds; round++) {
        if (rank == 0 && round >= 0) {
            nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
            counted(&value);
            continue;
        }
        if (rank == 1) MPI_Send(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        MPI_Recv(&value, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 0) MPI_Send(&value, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
