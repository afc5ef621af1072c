/* Memory that Weft allocates: what a forked child sees of it, and that it goes back to the system. */
#include "check.h"
#include "resident.h"
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 5000 };

/* After the fork each side overwrites the data, and must not see the other's. */
static void expect_copy_in_child(int *data) {
    int written[2], status;
    fill(data, rank, COUNT);
    expect(pipe(written), 0);
    pid_t child = fork();
    if (!child) {
        expect(read(written[0], &status, 1), 1);
        expect_pattern(data, rank, COUNT);
        fill(data, 50, COUNT), _exit(0);
    }
    fill(data, 60, COUNT);
    expect(write(written[1], "", 1), 1);
    expect(waitpid(child, &status, 0) == child && status == 0, true);
    expect_pattern(data, 60, COUNT);
}

static int *survivor;

static void child_has_its_own_memory(void) {
    int *sparse, *base, got;
    MPI_Win window;
    MPI_Alloc_mem(100, MPI_INFO_NULL, &base);
    MPI_Alloc_mem(COUNT * sizeof(int), MPI_INFO_NULL, &survivor);
    MPI_Alloc_mem(64 * MiB, MPI_INFO_NULL, &sparse);
    expect_copy_in_child(survivor);
    expect_copy_in_child(sparse + 10 * MiB);
    MPI_Free_mem(sparse), MPI_Free_mem(base);

    MPI_Win_allocate(COUNT * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &base, &window);
    expect_copy_in_child(base);
    /* The parent's memory is still the window's. */
    *base = rank;
    MPI_Win_fence(0, window);
    MPI_Get(&got, 1, MPI_INT, right, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    expect(got, right);
    MPI_Win_free(&window);
}

static void fork_after_finalize(void) { expect_copy_in_child(survivor); }

/* Blocks that stay keep their contents while those between them, of less than a page and of more, are given back. */
static void freed_blocks_return(void) {
    enum { BLOCKS = 40000, KEPT = 100 };
    static int *blocks[BLOCKS];
    long before = resident_kib();
    for (int i = 0; i < BLOCKS; i++) {
        int count = 1 + i * 37 % 2000;
        MPI_Alloc_mem(count * sizeof(int), MPI_INFO_NULL, &blocks[i]);
        fill(memset(blocks[i], 1, count * sizeof(int)), i, 1)[count - 1] = pattern(i, 0);
    }
    for (int i = 0; i < BLOCKS; i++)
        if (i % KEPT) MPI_Free_mem(blocks[i]);
    expect((resident_kib() - before) / KiB > 40, false);
    for (int i = 0; i < BLOCKS; i += KEPT) {
        expect(blocks[i][0], pattern(i, 0));
        expect(blocks[i][i * 37 % 2000], pattern(i, 0));
    }
}

static void limit_files(void) { setrlimit(RLIMIT_FSIZE, &(struct rlimit){100 * MiB, 100 * MiB}); }

/* Ten times the limit on file size passes through windows of growing sizes. Each is zeroed, and harms no older one. */
static void windows_reuse_their_space(void) {
    MPI_Win windows[2] = {MPI_WIN_NULL, MPI_WIN_NULL};
    int *bases[2];
    for (int round = 0; round < 200; round++) {
        int slot = round % 2, count = (round + 1) * 4000;
        if (round >= 2) {
            expect(bases[slot][0], round - 2);
            MPI_Win_free(&windows[slot]);
        }
        MPI_Win_allocate_shared(count * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &bases[slot], &windows[slot]);
        expect(bases[slot][0] | bases[slot][count - 1], 0);
        bases[slot][0] = bases[slot][count - 1] = round;
    }
    MPI_Win_free(&windows[0]), MPI_Win_free(&windows[1]);
}

/* A rank comes late to broadcasts whose root has long gone on to other communicators, and given up its share of their
 * buffers. Then all are used again. */
static void idle_teams_lose_no_data(void) {
    enum { COMMS = 40, INTS = 24 * KiB };
    MPI_Comm comms[COMMS];
    int *data = blank(INTS);
    for (int c = 0; c < COMMS; c++) {
        MPI_Comm_dup(WORLD, &comms[c]);
        for (int call = 0; call < 20; call++) MPI_Barrier(comms[c]);
    }
    for (int round = 0; round < 2 * size; round++) {
        int root = round % size;
        if (left == root) nap(50);
        for (int c = 0; c < COMMS; c++) {
            if (rank == root) fill(data, round + c, INTS);
            MPI_Bcast(data, INTS, MPI_INT, root, comms[c]);
            expect_pattern(data, round + c, INTS);
        }
    }
}

/* A window on MPI_Alloc_mem's memory is mapped by every neighbour, also by those that have never talked to its owner. */
static void neighbours_map_allocated_memory(void) {
    int *own, *theirs, unit;
    MPI_Aint bytes;
    MPI_Win window;
    MPI_Alloc_mem(sizeof *own, MPI_INFO_NULL, &own);
    *own = rank;
    MPI_Win_create(own, sizeof *own, sizeof *own, MPI_INFO_NULL, WORLD, &window);
    for (int other = 0; other < size; other++) {
        MPI_Win_shared_query(window, other, &bytes, &unit, &theirs);
        expect(bytes, sizeof *own);
        expect(*theirs, other);
    }
    MPI_Win_free(&window), MPI_Free_mem(own);
}

/* A peer reads an unchanged buffer where it lies. That holds as its arena grows, and when the program does change it. */
static void messages_from_allocated_memory(void) {
    for (int count = 40 * KiB + 1; count < 2 * MiB; count *= 7) {
        int *spacer, *out, *in[2] = {blank(count + 1)};
        MPI_Alloc_mem(16 * MiB, MPI_INFO_NULL, &spacer);
        MPI_Alloc_mem((count + 1) * sizeof(int), MPI_INFO_NULL, &out), MPI_Alloc_mem((count + 1) * sizeof(int), MPI_INFO_NULL, &in[1]);
        fill(out + 1, rank, count);
        for (int round = 0; round < 6; round++) {
            int *to = in[round % 2];
            out[1] = round, to[count] = UNTOUCHED;
            memset(to, 0, count * sizeof(int));
            MPI_Sendrecv(out + 1, count, MPI_INT, right, 0, to, count, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
            expect(to[0], round), expect(to[count], UNTOUCHED);
            to[0] = pattern(left, 0);
            expect_pattern(to, left, count);
        }
        MPI_Free_mem(out), MPI_Free_mem(in[1]), free(in[0]);
    }
}

int main(int argc, char **argv) {
    const Case cases[] = {
        CASE(child_has_its_own_memory, .ranks = 2, .after_finalize = fork_after_finalize),
        CASE(freed_blocks_return, .ranks = 1),
        CASE(windows_reuse_their_space, .ranks = 3, .before_init = limit_files),
        CASE(idle_teams_lose_no_data, .ranks = 3),
        CASE(messages_from_allocated_memory, .ranks = 2),
        CASE(neighbours_map_allocated_memory, .ranks = 8),
    };
    return check_main(argc, argv, cases, LENGTH(cases));
}
