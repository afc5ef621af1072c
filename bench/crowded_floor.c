/* The halo exchanges of patterns.c among 8 processes, however few the cores, with no library in the way. A rank that
 * waits yields. Short faces are copied in and out of shared memory, and the kernel copies long ones once. */
#include "floor.h"

#include <sys/prctl.h>
#include <sys/uio.h>

enum { RANKS = 8, LONGEST_COPIED = 128 * KiB };

/* A rank is at most one step ahead of its neighbours, so two sets of buffers are enough. */
static struct {
    _Alignas(2 * LINE) atomic_long written, read;
    pid_t process;
    char *faces;
    _Alignas(4096) char copies[2][2][LONGEST_COPIED];
} *posts;
static long steps;

static void await(atomic_long *count) {
    while (atomic_load_explicit(count, memory_order_acquire) < steps) sched_yield();
}

static void halo(long i, int bytes) {
    int neighbours[] = {(rank + RANKS - 1) % RANKS, (rank + 1) % RANKS}, set = ++steps % 2;
    char *faces = posts[rank].faces = (char *)in + 2 * bytes;
    compute((double *)faces, 2 * bytes, i);
    for (int s = 0; s < 2 && bytes <= LONGEST_COPIED; s++) memcpy(posts[rank].copies[set][s], faces + s * bytes, bytes);
    atomic_store_explicit(&posts[rank].written, steps, memory_order_release);
    for (int s = 0; s < 2; s++) {
        await(&posts[neighbours[s]].written);
        struct iovec here = {(char *)in + s * bytes, bytes}, there = {posts[neighbours[s]].faces + !s * bytes, bytes};
        if (bytes <= LONGEST_COPIED) memcpy(here.iov_base, posts[neighbours[s]].copies[set][!s], bytes);
        else if (process_vm_readv(posts[neighbours[s]].process, &here, 1, &there, 1, 0) != bytes) abort();
    }
    atomic_store_explicit(&posts[rank].read, steps, memory_order_release);
    for (int s = 0; s < 2 && bytes > LONGEST_COPIED; s++) await(&posts[neighbours[s]].read);
    consume(in, 2 * bytes, i);
}

int main(void) {
    static const Row rows[] = {{"halo_256B", halo, 256, 1}, {"halo_48K", halo, 48 * KiB, 1}, {"halo_600K", halo, 600 * KiB, 1}};
    pid_t first = getpid();
    posts = shared(RANKS * sizeof *posts);
    start(RANKS);
    prctl(PR_SET_PTRACER, first);
    posts[rank].process = getpid();
    return run_rows(rows, sizeof rows / sizeof *rows);
}
