/* Messages between two ranks' buffers on one GPU, against a plain copy within that GPU.
 *
 * Usage: mpiexec -n 2 device [ROUNDS]
 * Each figure is the median of the rounds, in microseconds. A message is timed from before its send until that ends. */
#include "../tests/gpu/gpu.h"

static int compare(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static double median(double *times, int count) {
    qsort(times, count, sizeof *times, compare);
    return 1e6 * times[count / 2];
}

int main(int argc, char **argv) {
    enum { MOST = 64 * MiB / sizeof(int) };
    int rounds = argc > 1 ? atoi(argv[1]) : 101;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    require(size == 2 && rounds > 0);
    use_device(0);
    int *data = blank(MOST), *out = allocate(DEVICE, UNTOUCHED, MOST), *in = allocate(DEVICE, UNTOUCHED, MOST);
    double *copies = malloc(rounds * sizeof(double)), *messages = malloc(rounds * sizeof(double));
    if (rank == 0) printf("%10s %12s %12s %8s\n", "bytes", "message", "copy", "ratio");
    for (int count = 4; count <= MOST; count *= 4) {
        for (int i = 0; i < count; i++) data[i] = i + count + rank;
        copy(out, data, count);
        cu(cuCtxSynchronize());
        MPI_Barrier(WORLD);
        for (int round = 0; rank == 0 && round < rounds; round++) {
            double start = MPI_Wtime();
            copy(in, out, count);
            cu(cuCtxSynchronize());
            copies[round] = MPI_Wtime() - start;
        }
        for (int round = 0; round < rounds; round++) {
            MPI_Barrier(WORLD);
            double start = MPI_Wtime();
            if (rank == 0) MPI_Ssend(out, count, MPI_INT, 1, 0, WORLD);
            else MPI_Recv(in, count, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
            messages[round] = MPI_Wtime() - start;
        }
        int *got = fetch(in, count);
        for (int i = 0; i < count; i++) expect(got[i], i + count);
        if (rank == 1) continue;
        double message = median(messages, rounds), plain = median(copies, rounds);
        printf("%10zu %12.1f %12.1f %8.2f\n", count * sizeof(int), message, plain, message / plain);
    }
    return MPI_Finalize();
}
