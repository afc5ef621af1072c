/* The clock, and the distance between two ranks' cores: the time that a cache line takes from one to the other.
 *
 * It is 0 unless there are 2 ranks and $MPIBENCH_PAGE names a file of 4096 zero bytes for them to share.
 * With $MPIBENCH_DISTANCE, in nanoseconds, a benchmark waits for a while until the cores are about that far apart.
 */
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int rank, size;
static atomic_long *turn; /* shared by the two ranks, outside MPI */

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

static void share_page(void) {
    if (size != 2 || !getenv("MPIBENCH_PAGE")) return;
    turn = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("MPIBENCH_PAGE"), O_RDWR), 0);
    if (turn == MAP_FAILED) perror("MPIBENCH_PAGE"), MPI_Abort(MPI_COMM_WORLD, 1);
}

static void take_turns(int count) {
    static long taken;
    while (count--) {
        long mine = 2 * taken++ + rank;
        for (long spins = 1; atomic_load_explicit(turn, memory_order_acquire) != mine; spins++)
            if (spins % 50000 == 0) sched_yield();
        atomic_store_explicit(turn, mine + 1, memory_order_release);
    }
}

static double core_distance(int turns) {
    if (!turn) return 0;
    take_turns(2);
    double t = now();
    take_turns(turns);
    return (now() - t) / (2 * turns);
}

/* The host of a virtual machine may move a core whenever that wakes, so the ranks nap until it suits. */
static inline void await_distance(void) {
    enum { TURNS = 500, NAPS = 2000, NAP_MICROSECONDS = 1500 };
    const char *wanted = getenv("MPIBENCH_DISTANCE");
    for (int nap = 0; turn && wanted && nap < NAPS; nap++) {
        double ratio = core_distance(TURNS) * 1e9 / atof(wanted);
        MPI_Bcast(&ratio, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        if (1 / 1.8 < ratio && ratio < 1.8) return;
        usleep(NAP_MICROSECONDS);
    }
}
