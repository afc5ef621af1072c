/* The one-sided chapter and Weft's extensions, as C programs use them. */
#include "require.h"

#include <pthread.h>
#include <unistd.h>

static MPI_Info info_with(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static MPI_Win allocated(int count, int **cells) {
    MPI_Win window;
    MPI_Win_allocate(count * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, cells, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    return window;
}

static void shared_memory(void) {
    MPI_Comm node;
    int members, own, unit, found, *mine, *theirs, *first, *flavor;
    MPI_Aint bytes;
    MPI_Win window;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &members), MPI_Comm_rank(node, &own);
    MPI_Win_allocate_shared(3 * own * sizeof(int), sizeof(int), MPI_INFO_NULL, node, &mine, &window);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
    expect(*flavor, MPI_WIN_FLAVOR_SHARED);
    fill(mine, own, 3 * own);
    MPI_Win_fence(0, window);
    MPI_Win_shared_query(window, MPI_PROC_NULL, &bytes, &unit, &first);
    expect(bytes, members > 1 ? 12 : 0);
    for (int r = 1; r < members; first += 3 * r++) {
        MPI_Win_shared_query(window, r, &bytes, &unit, &theirs);
        require(theirs == first && bytes == 12 * r && unit == 4);
        expect_pattern(theirs, r, 3 * r);
    }
    MPI_Win_free(&window);

    return_errors();
    int made = MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, WORLD, &mine, &window);
    expect(class_of(made), members == size ? MPI_SUCCESS : MPI_ERR_RMA_SHARED);
    if (made == MPI_SUCCESS) MPI_Win_free(&window);
    MPI_Win_allocate(100 + rank, 1, info_with("mpi_minimum_memory_alignment", "1048576"), WORLD, &mine, &window);
    expect((uintptr_t)mine % MiB, 0);
    MPI_Win_free(&window);
    expect(class_of(MPI_Win_allocate(rank == 1 ? 1L << 60 : 8, 1, MPI_INFO_NULL, WORLD, &mine, &window)), MPI_ERR_NO_MEM);
}

/* On a node, rank 1 sleeps outside MPI until rank 0 has finished whole epochs on it. */
static void passive_target(void) {
    MPI_Comm node;
    int members, one = 1, before;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &members);
    for (int created = 0; created < 2; created++) {
        int *cells;
        MPI_Win window;
        if (created) {
            MPI_Alloc_mem(2 * sizeof(int), MPI_INFO_NULL, &cells);
            MPI_Win_create(memset(cells, 0, 2 * sizeof(int)), 2 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &window);
        } else {
            window = allocated(2, &cells);
        }
        for (int round = 0; rank == 0 && round <= 100; round++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
            if (round < 100) MPI_Fetch_and_op(&one, &before, MPI_INT, 1, 0, MPI_SUM, window);
            else MPI_Put(&one, 1, MPI_INT, 1, 1, 1, MPI_INT, window);
            MPI_Win_unlock(1, window);
        }
        while (rank == 1 && !((volatile int *)cells)[1]) members == size ? nap(1) : (void)MPI_Win_sync(window);
        expect(rank ? cells[0] : before + 1, 100);
        MPI_Win_free(&window);
        if (created) MPI_Free_mem(cells);
    }
}

/* Pairs have 12 bytes of data in 16, so pieces of a message end within an element. */
static void located_maxima(void) {
    enum { COUNT = 20000 };
    struct { double value; int index; } *cells = calloc(COUNT, 16), *out = calloc(COUNT, 16), *before = calloc(COUNT, 16);
    MPI_Win window;
    for (int i = 0; i < COUNT; i++) out[i].value = 1 + (i + rank) % size, out[i].index = rank;
    MPI_Win_create(cells, COUNT * 16, 16, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    MPI_Accumulate(out, COUNT, MPI_DOUBLE_INT, 0, 0, COUNT, MPI_DOUBLE_INT, MPI_MAXLOC, window);
    MPI_Win_fence(0, window);
    MPI_Get_accumulate(NULL, -1, MPI_DATATYPE_NULL, before, COUNT, MPI_DOUBLE_INT, 0, 0, COUNT, MPI_DOUBLE_INT, MPI_NO_OP, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int i = 0; i < COUNT; i++) require(before[i].value == size && before[i].index == size - 1 - i % size);
    MPI_Win_free(&window);
}

static void misuse(void) {
    int *cells, value = 0, flag;
    double real = 0;
    MPI_Group world, nobody = MPI_GROUP_EMPTY;
    MPI_Win window = allocated(4, &cells), dynamic;
    MPI_Comm_group(WORLD, &world);
    expect(class_of(MPI_Win_unlock(0, window)), MPI_ERR_RMA_SYNC);
    expect(class_of(MPI_Win_unlock_all(window)), MPI_ERR_RMA_SYNC);
    expect(class_of(MPI_Win_flush(0, window)), MPI_ERR_RMA_SYNC);
    expect(class_of(MPI_Win_complete(window)), MPI_ERR_RMA_SYNC);
    expect(class_of(MPI_Win_test(window, &flag)), MPI_ERR_RMA_SYNC);
    expect(class_of(MPI_Win_lock(-7, 0, 0, window)), MPI_ERR_LOCKTYPE);
    expect(class_of(MPI_Win_lock(MPI_LOCK_SHARED, size, 0, window)), MPI_ERR_RANK);
    expect(class_of(MPI_Win_fence(3, window)), MPI_ERR_ASSERT);
    expect(class_of(MPI_Win_attach(window, &value, 4)), MPI_ERR_RMA_FLAVOR);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    require(says(MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window), "MPI_Put: no epoch is open on rank 0"));
    MPI_Win_start(nobody, 0, window);
    expect(class_of(MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window)), MPI_ERR_RMA_SYNC);
    expect(class_of(MPI_Win_lock_all(0, window)), MPI_ERR_RMA_SYNC);
    MPI_Win_complete(window);

    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
    expect(class_of(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window)), MPI_ERR_RMA_SYNC);
    expect(class_of(MPI_Win_start(world, 0, window)), MPI_ERR_RMA_SYNC);
    expect(class_of(MPI_Win_fence(0, window)), MPI_ERR_RMA_SYNC);
    expect(class_of(MPI_Win_free(&window)), MPI_ERR_RMA_SYNC);
    require(says(MPI_Put(&value, 1, MPI_INT, right, 4, 1, MPI_INT, window), "covers bytes 16 to 19"));
    expect(class_of(MPI_Put(&value, 1, MPI_INT, right, -1, 1, MPI_INT, window)), MPI_ERR_DISP);
    expect(class_of(MPI_Accumulate(&value, 1, MPI_FLOAT, right, 0, 1, MPI_INT, MPI_SUM, window)), MPI_ERR_TYPE);
    expect(class_of(MPI_Accumulate(&real, 1, MPI_DOUBLE, right, 0, 1, MPI_DOUBLE, MPI_BXOR, window)), MPI_ERR_OP);
    expect(class_of(MPI_Compare_and_swap(&real, &real, &real, MPI_DOUBLE, right, 0, window)), MPI_ERR_TYPE);
    expect(class_of(MPIX_Put_notify(&value, 1, MPI_INT, right, 0, 1, MPI_INT, window, MPI_ANY_TAG)), MPI_ERR_TAG);
    expect(MPI_Put(&value, 1, MPI_INT, MPI_PROC_NULL, 99, 1, MPI_INT, window), MPI_SUCCESS);
    MPI_Win_unlock(right, window);
    expect(MPI_Win_free(&window), MPI_SUCCESS);

    int memory[4];
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &dynamic);
    MPI_Win_set_errhandler(dynamic, MPI_ERRORS_RETURN);
    MPI_Win_attach(dynamic, memory, 8);
    expect(class_of(MPI_Win_attach(dynamic, memory + 1, 8)), MPI_ERR_RMA_ATTACH);
    expect(class_of(MPI_Win_detach(dynamic, memory + 1)), MPI_ERR_BASE);
    expect(MPI_Win_free(&dynamic), MPI_SUCCESS);
}

enum { THREADS = 3, DRAWS = 300 };
static MPI_Win counters;

/* Each thread draws tickets from rank 0, and raises a cell of the next rank. */
static void *draw_tickets(void *drawn) {
    for (int i = 0, one = 1, ticket; i < DRAWS; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, 0, MPI_SUM, counters);
        MPI_Accumulate(&one, 1, MPI_INT, right, 1, 1, MPI_INT, MPI_SUM, counters);
        i % 2 ? MPI_Win_flush(0, counters) : MPI_Win_flush_all(counters);
        __atomic_fetch_add((int *)drawn + ticket, 1, __ATOMIC_RELAXED);
    }
    return NULL;
}

static void threads(void) {
    for (int created = 0; created < 2; created++) {
        int total = size * THREADS * DRAWS, *drawn = calloc(total, sizeof(int)), *cells = calloc(2, sizeof(int));
        pthread_t team[THREADS];
        if (created) MPI_Win_create(cells, 2 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &counters);
        else counters = allocated(2, &cells);
        MPI_Win_lock_all(0, counters);
        for (int t = 0; t < THREADS; t++) pthread_create(&team[t], NULL, draw_tickets, drawn);
        for (int t = 0; t < THREADS; t++) pthread_join(team[t], NULL);
        MPI_Win_unlock_all(counters);
        MPI_Allreduce(MPI_IN_PLACE, drawn, total, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < total; i++) expect(drawn[i], 1);
        expect(cells[1], THREADS * DRAWS);
        MPI_Win_free(&counters);
    }
}

static void notified_access(void) {
    enum { COUNT = 50000 };
    int *cells, *out = fill(blank(COUNT), rank, COUNT), *in = blank(COUNT);
    MPI_Win window = allocated(COUNT, &cells);
    MPI_Request arrivals, reads, own;
    MPI_Status status;
    MPIX_Notify_init(window, MPI_ANY_SOURCE, MPI_ANY_TAG, 3, &arrivals);
    MPIX_Notify_init(window, left, 9, 2, &reads);
    MPI_Win_lock_all(0, window);
    MPIX_Put_notify(out, 1, MPI_INT, right, 0, 1, MPI_INT, window, 1);
    MPIX_Rput_notify(out + 1, COUNT - 1, MPI_INT, right, 1, COUNT - 1, MPI_INT, window, 2, &own);
    MPIX_Put_notify(NULL, 0, MPI_INT, right, 0, 0, MPI_INT, window, 3);
    MPI_Start(&arrivals);
    MPI_Wait(&arrivals, &status);
    require(status.MPI_SOURCE == left && status.MPI_TAG == 3);
    expect_pattern(cells, left, COUNT);
    MPI_Wait(&own, MPI_STATUS_IGNORE);
    MPI_Start(&reads);
    MPI_Barrier(WORLD);
    MPIX_Get_notify(in, 1, MPI_INT, right, 0, 1, MPI_INT, window, 9);
    MPIX_Rget_notify(in + 1, COUNT - 1, MPI_INT, right, 1, COUNT - 1, MPI_INT, window, 9, &own);
    MPI_Wait(&reads, MPI_STATUS_IGNORE);
    memset(cells, 0, COUNT * sizeof(int));
    MPI_Wait(&own, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(window);
    expect_pattern(in, rank, COUNT);
    MPI_Request_free(&arrivals), MPI_Request_free(&reads);
    expect(MPI_Win_free(&window), MPI_SUCCESS);
}

/* A wait that spins takes its own notice at once, and must leave any other in its place. */
static void ping_pong(void) {
    int *cells;
    MPI_Win window = allocated(3, &cells);
    MPI_Request ball, extras;
    MPI_Status status;
    MPIX_Notify_init(window, left, 1, 1, &ball);
    MPIX_Notify_init(window, MPI_ANY_SOURCE, MPI_ANY_TAG, 1, &extras);
    MPI_Win_lock_all(0, window);
    for (int step = 0; step < 300; step++) {
        if (step % 2 == rank) {
            if (step % 5 == 0) MPIX_Put_notify(NULL, 0, MPI_INT, right, 0, 0, MPI_INT, window, 2 + step);
            MPIX_Put_notify(&step, 1, MPI_INT, right, step % 3, 1, MPI_INT, window, 1);
            MPI_Win_flush_local(right, window);
            continue;
        }
        MPI_Start(&ball);
        MPI_Wait(&ball, &status);
        require(status.MPI_SOURCE == left && status.MPI_TAG == 1 && cells[step % 3] == step);
        if (step % 5) continue;
        MPI_Start(&extras);
        MPI_Wait(&extras, &status);
        expect(status.MPI_TAG, 2 + step);
    }
    MPI_Request_free(&ball), MPI_Request_free(&extras);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

/* Nothing flows back, and the receiver dawdles, so both sides fall asleep in turn. */
static void one_way(int count, MPI_Info info) {
    int *out, *in, done = 0;
    MPIX_Channel channel;
    expect(MPIX_Channel_create(WORLD, rank ? MPI_PROC_NULL : 1, rank ? 0 : MPI_PROC_NULL, count * sizeof(int), info, &channel), MPI_SUCCESS);
    MPIX_Channel_send_buffer(channel, &out);
    expect((uintptr_t)out % 4096, 0);
    expect(class_of(MPIX_Channel_wait(channel, &in)), MPI_ERR_REQUEST);
    for (int step = 0; step < 8; step++) {
        fill(out, step, count);
        MPIX_Channel_start(channel);
        expect(class_of(MPIX_Channel_start(channel)), MPI_ERR_REQUEST);
        expect(class_of(MPIX_Channel_free(&channel)), MPI_ERR_REQUEST);
        if (step % 2) MPIX_Channel_wait(channel, &in);
        for (done = step % 2; !done;) MPIX_Channel_test(channel, &done, &in);
        nap(step / 4 == !rank ? 5 : 0);
        expect_pattern(in, step, rank ? count : 0);
    }
    expect(MPIX_Channel_free(&channel), MPI_SUCCESS);
    require(channel == MPIX_CHANNEL_NULL);
    require(says(MPIX_Channel_start(channel), "the channel is MPIX_CHANNEL_NULL"));
}

static void channels(void) {
    return_errors();
    one_way(100, MPI_INFO_NULL);
    one_way(100000, MPI_INFO_NULL);
}

static int *kept;

static void read_what_was_never_freed(void) { expect_pattern(kept, 3, 1000); }

static void allocations(void) {
    enum { COUNT = 3000 };
    int *blocks[COUNT], *other, local;
    return_errors();
    for (int i = 0; i < COUNT; i++) MPI_Alloc_mem(i * 40L, MPI_INFO_NULL, &blocks[i]), fill(blocks[i], i, i ? 10 : 0);
    for (int i = 0; i < COUNT; i++) expect_pattern(blocks[i], i, i ? 10 : 0);
    expect(class_of(MPI_Free_mem(&local)), MPI_ERR_BASE);
    expect(class_of(MPI_Free_mem(blocks[9] + 1)), MPI_ERR_BASE);
    for (int i = 0; i < COUNT; i++) expect(MPI_Free_mem(blocks[i]), MPI_SUCCESS);
    require(says(MPI_Free_mem(blocks[9]), "did not come from MPI_Alloc_mem, or has been freed"));
    expect(class_of(MPI_Alloc_mem(1L << 60, MPI_INFO_NULL, &other)), MPI_ERR_NO_MEM);
    for (const char **kind = (const char *[]){" DDR ", "unheard of", NULL}; *kind; kind++) {
        expect(MPI_Alloc_mem(4000, info_with("bind_memory", *kind), &other), MPI_SUCCESS);
        expect(MPI_Free_mem(fill(other, 0, 1000)), MPI_SUCCESS);
    }
    MPI_Alloc_mem(4000, MPI_INFO_NULL, &kept);
    fill(kept, 3, 1000);
}

static const Case CASES[] = {
    CASE(shared_memory, .ranks = 3),
    CASE(passive_target, .ranks = 2),
    CASE(located_maxima, .ranks = 3),
    CASE(misuse, .ranks = 2),
    CASE(threads, .ranks = 2, .threads = true),
    CASE(notified_access, .ranks = 3),
    CASE(ping_pong, .ranks = 2),
    CASE(channels, .ranks = 2),
    CASE(allocations, .ranks = 1, .after_finalize = read_what_was_never_freed),
};

static const char *argument;

static void on_a_card(void) {
    MPIX_Channel channel;
    MPIX_Channel_create(WORLD, right, left, 8, info_with("nic", argument), &channel);
    MPIX_Channel_free(&channel);
    return_errors();
    one_way(100, info_with("nic", argument));
}

/* Prints the kernel's policy for the pages. */
static void of_a_kind(void) {
    int *memory;
    char line[512], start[32];
    MPI_Alloc_mem(8 * MiB, info_with("bind_memory", argument), &memory);
    fill(memory, 0, 2 * MiB);
    FILE *maps = fopen("/proc/self/numa_maps", "r");
    while (maps && fgets(line, sizeof line, maps))
        if ((uintptr_t)memory - strtoul(line, NULL, 16) <= (uintptr_t)getpagesize() && sscanf(line, "%*s %31s", start) == 1)
            printf("policy %s\n", start);
    MPI_Free_mem(memory);
}

/* `nic NAME` and `kind KIND` are cases that take an argument. */
int main(int argc, char **argv) {
    argument = argv[argc - 1];
    if (argc == 3 && !strcmp(argv[1], "nic")) return run_case(&(Case)CASE(on_a_card, .ranks = 2));
    if (argc == 3 && !strcmp(argv[1], "kind")) return run_case(&(Case)CASE(of_a_kind, .ranks = 1));
    return check_main(argc, argv, CASES, LENGTH(CASES));
}
