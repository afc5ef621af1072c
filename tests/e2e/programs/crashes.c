/* Jobs that fail, hang or are debugged. The tests look for the lines that end in a marker. See check.h for usage. */
#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static int *volatile nowhere;
static void (*volatile no_function)(void);
static volatile int forever = 1;

APART static void store(void) { *nowhere = 1; } /* @store */

static void rank_2_crashes(void) {
    if (rank == 2) store(); /* @rank_2_crashes */
    MPI_Barrier(WORLD);
}

static void all_crash(void) {
    MPI_Barrier(WORLD);
    store();
}

static void calls_nothing(void) { no_function(); } /* @calls_nothing */

APART static int recurse(int depth) {
    volatile char room[256] = {0};
    return forever ? recurse(depth + 1) + room[0] : 0; /* @recurse */
}
static void overflows(void) { recurse(0); }

APART static void smash(void) {
    ((void *volatile *)__builtin_frame_address(0))[1] = (void *)0x123456;
    abort(); /* @smash */
}

static void sends_from_nowhere(void) {
    MPI_Sendrecv((void *)64, 1000, MPI_INT, 0, 0, blank(1000), 1000, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE); /* @bad_buffer */
}

static void own_handler(int signal) { _exit(write(1, "handled\n", 8) == 8 ? signal : 1); }
static void install_handler(void) { signal(SIGSEGV, own_handler); }

static void sends_to_no_rank(void) {
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, size, 0, WORLD); /* @sends_to_no_rank */
}

static void rank_1_aborts(void) {
    if (rank == 1) MPI_Abort(WORLD, 3); /* @rank_1_aborts */
    MPI_Barrier(WORLD);
}

static void nothing(void) {}
static void call_too_late(void) { MPI_Barrier(WORLD); } /* @call_too_late */

APART static void receive(void) { MPI_Recv(NULL, 0, MPI_INT, right, 0, WORLD, MPI_STATUS_IGNORE); } /* @receive */

static void deadlock(void) {
    if (rank == 0) MPI_Barrier(WORLD); /* @deadlock_barrier */
    receive();
}

APART static void compute(void) { while (forever) {} } /* @compute */

static void *compute_in_thread(void *unused) { return compute(), unused; }

/* Each rank is busy in its own way, and blocks every signal. */
static void never_ends(void) {
    sigset_t all;
    pthread_t thread;
    int found = 0;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    puts("running");
    if (rank == 0) pthread_create(&thread, NULL, compute_in_thread, NULL), pthread_join(thread, NULL);
    while (rank == 1 && !found) MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE); /* @polls */
    receive();
}

static void sleeps_undisturbed(void) {
    puts("asleep");
    expect(sleep(3), 0); /* @sleeps */
}

static void print_universe(void) {
    int *universe, found;
    char kinds[32] = "";
    MPI_Comm_get_attr(WORLD, MPI_UNIVERSE_SIZE, &universe, &found);
    expect(found, true);
    MPI_Info_get(MPI_INFO_ENV, "mpi_memory_alloc_kinds", sizeof kinds - 1, kinds, &found);
    printf("universe %d, kinds %s\n", *universe, kinds);
}

static void runs_itself(void) { expect(system("\"$SELF\" print_universe") != 0, true); }

static const Case CASES[] = {
    CASE(rank_2_crashes, .ranks = 4),
    CASE(all_crash, .ranks = 3),
    CASE(calls_nothing, .ranks = 1),
    CASE(overflows, .ranks = 1),
    CASE(smash, .ranks = 1),
    CASE(sends_from_nowhere, .ranks = 1),
    {"has_own_handler", store, .ranks = 1, .before_init = install_handler},
    CASE(sends_to_no_rank, .ranks = 2),
    CASE(rank_1_aborts, .ranks = 2),
    {"calls_too_late", nothing, .ranks = 1, .after_finalize = call_too_late},
    CASE(deadlock, .ranks = 4),
    CASE(never_ends, .ranks = 4),
    CASE(sleeps_undisturbed, .ranks = 1),
    CASE(print_universe, .ranks = 1),
    CASE(runs_itself, .ranks = 1),
};

int main(int argc, char **argv) { return check_main(argc, argv, CASES, LENGTH(CASES)); }
