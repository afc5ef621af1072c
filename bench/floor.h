/* What the benchmarks with no library share: their processes, and the timing of rows. They print what harness.h prints. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { KiB = 1024, MiB = 1024 * KiB, CAPACITY = 16 * MiB, LINE = 64, BATCHES = 7, TRIPS = 300 };
static const double BATCH_NANOSECONDS = 8e6;

/* A row's step is one operation on `bytes` bytes; `i` counts them. The time is divided by `parts`. */
typedef struct { const char *name; void (*step)(long i, int bytes); int bytes, parts; } Row;

static int rank, size;
static double *out, *in;
static struct { _Alignas(2 * LINE) atomic_long turn, arrivals; double verdict; } *meeting;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return 1e9 * t.tv_sec + t.tv_nsec;
}

static void *shared(size_t bytes) {
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

/* Forks the other ranks, and deals all out to the allowed cores in turn. */
static void start(int ranks) {
    cpu_set_t allowed, one;
    meeting = shared(sizeof *meeting), size = ranks;
    for (int other = 1; other < ranks && !rank; other++)
        if (fork() == 0) rank = other;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&one);
    for (int cpu = 0, nth = rank % CPU_COUNT(&allowed); cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
    out = memset(aligned_alloc(4096, CAPACITY), 0, CAPACITY);
    in = memset(aligned_alloc(4096, CAPACITY), 0, CAPACITY);
}

static void barrier(void) {
    static long due;
    meeting->arrivals++;
    for (due += size; meeting->arrivals < due;) sched_yield();
}

/* One cache line goes from one of two ranks to the other, and back. */
static void round_trip(void) {
    static long taken;
    long mine = 2 * taken++ + rank;
    while (atomic_load_explicit(&meeting->turn, memory_order_acquire) != mine) {}
    atomic_store_explicit(&meeting->turn, mine + 1, memory_order_release);
}

static double distance(void) {
    if (size != 2) return 0;
    round_trip(), round_trip();
    double t = now();
    for (int i = 0; i < TRIPS; i++) round_trip();
    return (now() - t) / (2 * TRIPS);
}

/* Writes one value in each cache line, as a solver does before it sends; and checks for one. */
static inline void compute(double *data, int bytes, double value) {
    for (int j = 0; j < bytes / 8; j += 8) data[j] = value;
}

static inline void consume(const double *data, int bytes, double value) {
    double sum = 0;
    for (int j = 0; j < bytes / 8; j += 8) sum += data[j];
    if (sum != value * ((bytes + LINE - 1) / LINE)) abort();
}

/* Rank 0's time for `n` steps. */
static double batch(const Row *row, long n) {
    barrier();
    double t = now();
    for (long i = 0; i < n; i++) row->step(i, row->bytes);
    if (!rank) meeting->verdict = now() - t;
    barrier();
    return meeting->verdict;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int run_rows(const Row *rows, size_t count) {
    for (const Row *row = rows; row < rows + count; row++) {
        double batches[BATCHES][2];
        long n = 2;
        for (batch(row, n); batch(row, n) < BATCH_NANOSECONDS;) n *= 2;
        for (int b = 0; b < BATCHES; b++) batches[b][0] = batch(row, n) / n / row->parts, batches[b][1] = distance();
        qsort(batches, BATCHES, sizeof *batches, ascending);
        if (!rank) printf("%s %.1f %.1f\n", row->name, batches[BATCHES / 2][0], batches[BATCHES / 2][1]);
    }
    int failed = 0;
    for (int status; !rank && wait(&status) > 0;) failed |= status != 0;
    return failed;
}
