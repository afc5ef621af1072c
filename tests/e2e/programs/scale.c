/* 100 allreduces on any number of ranks. Prints the mean memory of a rank. */
#include "check.h"
#include "resident.h"

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    for (int round = 0; round < 100; round++) {
        int own = rank + round, sum;
        MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD);
        expect(sum, size * (size - 1) / 2 + size * round);
    }
    long own = resident_kib(), total;
    MPI_Allreduce(&own, &total, 1, MPI_LONG, MPI_SUM, WORLD);
    if (rank == 0) printf("%ld KiB a rank on %d ranks\n", total / size, size);
    return MPI_Finalize();
}
