/* Ranks that are threads of one process, which cannot map each other's device memory and need not. */
#include "gpu.h"

enum { LONG = 300001 };

static int rank_main(void *unused) {
    int own;
    (void)unused;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &own);
    use_device(0);
    int *out = allocate(DEVICE, own, LONG), *in = allocate(DEVICE, UNTOUCHED, LONG);
    MPI_Sendrecv(out, LONG, MPI_INT, 1 - own, 0, in, LONG, MPI_INT, 1 - own, 0, WORLD, MPI_STATUS_IGNORE);
    expect_fetched(in, 1 - own, LONG);
    expect_count(BYTES_TO_HOST, == 0);
    return MPI_Finalize();
}

int main(void) { return MPIX_Run_threads(2, rank_main, NULL); }
