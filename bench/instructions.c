/* Rank 0 receives 8 bytes that are already there and sends 8 back, so that no waiting is counted. Rank 1 is outside
 * MPI meanwhile, and needs no waking. The function `counted` runs ROUNDS times; `bench/instructions` counts it.
 */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) void counted(double *value) {
    MPI_Recv(value, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(value, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    int rank, found, rounds = argc > 1 ? atoi(argv[1]) : 0;
    double value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* Connects the two, and keeps them awake for as long as it takes to drop their fences. */
    for (int round = 0; round < 10; round++) {
        for (double until = MPI_Wtime() + 0.02; MPI_Wtime() < until;)
            MPI_Iprobe(1 - rank, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        if (rank == 0) MPI_Send(&value, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(&value, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    }
    usleep(100000);
    if (rank == 0) {
        usleep(100000);
        for (int round = 0; round < rounds; round++) counted(&value);
    } else {
        for (int round = 0; round < rounds; round++) MPI_Send(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        sleep(1);
        for (int round = 0; round < rounds; round++) MPI_Recv(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
