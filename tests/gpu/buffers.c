/* Device buffers, in all that is particular to them. See check.h for usage. */
#include "gpu.h"

#include <pthread.h>
#include <unistd.h>

/* One frame; several; and a message that waits for its receiver and takes several stages. */
enum { LONG = 300001 };
static const int COUNTS[] = {1, 9001, LONG};

static void swap(const void *out, int sent, MPI_Datatype out_type, void *in, int received, MPI_Datatype in_type) {
    MPI_Sendrecv(out, sent, out_type, right, 0, in, received, in_type, left, 0, WORLD, MPI_STATUS_IGNORE);
}

static void swap_ints(const int *out, int *in, int count) { swap(out, count, MPI_INT, in, count, MPI_INT); }

/* Whether long messages may go from device to device. */
static bool shares(void) { return !getenv("WEFT_SHM"); }

/* Whether they go through the card that tests/e2e/fabric/strict.c stands in for. */
static bool has_card(void) { return getenv("STRICT_VERBS"); }

/* How many mappings the process has of files with this in their name. */
static int mappings_of(const char *name) {
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    while (fgets(line, sizeof line, maps)) count += strstr(line, name) != NULL;
    fclose(maps);
    return count;
}

static bool is_loaded(const char *name) { return mappings_of(name) > 0; }

/* The stand-ins for the driver and for each of the two cards map every dma-buf that they hold. */
#define expect_dma_bufs(count) require(!has_card() || mappings_of("memfd:dma-buf") == (count))

/* The short ways in have been taken many times when the driver comes, and the very next calls have device buffers. */
static void late_driver(void) {
    int word = rank, sum, *cells;
    MPI_Win window;
    MPI_Win_allocate(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &cells, &window);
    cells[1] = 0;
    for (int round = 0; round < 100; round++) {
        MPI_Send(&word, 1, MPI_INT, right, 0, WORLD);
        MPI_Recv(&sum, 1, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(&word, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    }
    MPI_Win_lock_all(0, window);
    require(!is_loaded("libcuda") && !is_loaded("libweft_cuda"));
    use_device(0);
    int *out = allocate(DEVICE, rank, 1), *in = allocate(DEVICE, UNTOUCHED, 3);
    MPI_Send(out, 1, MPI_INT, right, 0, WORLD);
    MPI_Recv(in, 1, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(out, in + 1, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Put(out, 1, MPI_INT, right, 0, 1, MPI_INT, window);
    MPI_Fetch_and_op(out, in + 2, MPI_INT, right, 1, MPI_SUM, window);
    MPI_Win_unlock_all(window);
    MPI_Barrier(WORLD);
    int *got = fetch(in, 3);
    require(got[0] == pattern(left, 0) && got[1] == 3 && got[2] == 0 && cells[0] == got[0] && cells[1] == got[0]);
    MPI_Win_free(&window);
}

/* A program chooses its devices after MPI_Init, so Weft must not have started the driver. */
static void driver_that_is_not_started(void) {
    int in, devices;
    swap_ints(&rank, &in, 1);
    expect(in, left);
    expect(cuDeviceGetCount(&devices), CUDA_ERROR_NOT_INITIALIZED);
}

/* Each kind of memory sends to each, from and to the middle of an allocation, to a peer and to its own rank. */
static void every_pair_of_kinds(void) {
    int *out[KINDS], *in[KINDS];
    use_device(0);
    for (Kind kind = 0; kind < KINDS; kind++) out[kind] = allocate(kind, rank, LONG + 3), in[kind] = allocate(kind, UNTOUCHED, LONG + 2);
    for (int pair = 0; pair < KINDS * KINDS; pair++)
        for (int c = 0; c < 2 * LENGTH(COUNTS); c++) {
            int count = COUNTS[c / 2], peer = c % 2 ? rank : right, *to = set(in[pair % KINDS], UNTOUCHED, count + 2);
            MPI_Sendrecv(out[pair / KINDS] + 3, count, MPI_INT, peer, 0, to + 1, count, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
            int *got = fetch(to, count + 2);
            for (int i = 0; i < count + 2; i++) expect(got[i], i == 0 || i > count ? UNTOUCHED : pattern(peer, i + 2));
        }
}

/* Its data never visits the host, and the sender's allocation is mapped or exported once. Over TCP, it goes in few copies. */
static void long_messages_take_the_short_way(void) {
    enum { ROUNDS = 5 };
    use_device(0);
    int *out = allocate(DEVICE, rank, LONG), *in = allocate(DEVICE, UNTOUCHED, LONG);
    for (int round = 0; round < ROUNDS; round++) {
        swap_ints(set(out, rank + round, LONG), in, LONG);
        expect_fetched(in, left + round, LONG);
    }
    /* For a card, one byte of each buffer is fetched, to wait for the default stream. */
    expect_count(BYTES_TO_HOST, == (shares() ? 0 : has_card() ? ROUNDS * 2 : ROUNDS * LONG * sizeof(int)));
    expect_count(EXPORTS, == (has_card() ? 2 : 0));
    expect_count(MAPS, == shares());
    expect_count(COPIES, <= ROUNDS * 6);
    expect_count(UNPINNED_BYTES, == 0);
}

/* A kept mapping is never taken for a later allocation at the same address, and does not outlast its allocation long. */
static void address_used_again(void) {
    use_device(0);
    int *in = allocate(DEVICE, UNTOUCHED, 2 * LONG), *before = NULL, reuses = 0;
    for (int round = 0; round < 8; round++) {
        int count = round < 5 ? LONG : LONG + round * 10000, *out = allocate(DEVICE, rank + round, count);
        reuses += out == before;
        swap_ints(before = out, in, count);
        expect_fetched(in, left + round, count);
        expect_count(MAPPED_NOW, == shares());
        expect_dma_bufs(2 * 3);
        cu(cuMemFree_v2((CUdeviceptr)out));
    }
    require(reuses > 0);
    expect_count(MAPS, == (shares() ? 8 : 0));
}

/* Freed memory is let go although no new allocation follows it. */
static void freed_memory_is_let_go(void) {
    use_device(0);
    int *out = allocate(DEVICE, rank, LONG), *in = allocate(DEVICE, UNTOUCHED, LONG), *brief = allocate(DEVICE, rank + 1, LONG);
    swap_ints(out, in, LONG);
    swap_ints(brief, in, LONG);
    expect_fetched(in, left + 1, LONG);
    expect_count(MAPPED_NOW, == 2 * shares());
    expect_dma_bufs(3 * 3);
    cu(cuMemFree_v2((CUdeviceptr)brief));
    for (int round = 0; round < 3; round++) swap_ints(out, in, LONG);
    expect_fetched(in, left, LONG);
    expect_count(MAPPED_NOW, == shares());
    expect_dma_bufs(2 * 3);
}

static void keep_no_mapping(void) { setenv("WEFT_ACCELERATOR_MAPPINGS", "0", true); }

static void mappings_that_are_not_kept(void) {
    use_device(0);
    int *out = allocate(DEVICE, rank, LONG), *in = allocate(DEVICE, UNTOUCHED, LONG);
    swap_ints(out, in, LONG);
    expect_fetched(in, left, LONG);
    expect_count(MAPS, == shares());
    expect_count(MAPPED_NOW, == 0);
    MPI_Barrier(WORLD);
    expect_dma_bufs(2);
}

/* What fits arrives, however little, and nothing else is written. */
static void truncated_message(void) {
    use_device(0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int *out = allocate(DEVICE, rank, LONG), *in = allocate(DEVICE, UNTOUCHED, LONG), kind;
    for (int room = 1; room < LONG; room *= 400) {
        MPI_Error_class(MPI_Sendrecv(out, LONG, MPI_INT, right, 0, in, room, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE), &kind);
        expect(kind, MPI_ERR_TRUNCATE);
        expect_fetched(in, left, room);
        expect(fetch(in, room + 1)[room], UNTOUCHED);
    }
}

/* The stand-in's devices cannot map each other's memory. Each rank also copies between two of its own. */
static void different_devices(void) {
    int position = 0;
    use_device(rank + 1);
    int *other = allocate(DEVICE, UNTOUCHED, LONG);
    use_device(rank);
    int *out = allocate(DEVICE, rank, LONG), *in = allocate(DEVICE, UNTOUCHED, LONG);
    swap_ints(out, in, LONG);
    expect_fetched(in, left, LONG);
    MPI_Pack(in, LONG, MPI_INT, other, LONG * sizeof(int), &position, WORLD);
    use_device(rank + 1);
    expect_fetched(other, left, LONG);
}

static void only_one_rank_has_a_driver(void) {
    if (rank == 0) use_device(0);
    int *out = rank ? fill(blank(LONG), rank, LONG) : allocate(DEVICE, rank, LONG);
    int *in = rank ? blank(LONG) : allocate(DEVICE, UNTOUCHED, LONG);
    swap_ints(out, in, LONG);
    for (int round = 0; round < 40; round++) MPI_Bcast(out, LONG / 8, MPI_INT, 0, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, in, LONG, MPI_INT, MPI_MAX, WORLD);
    int *got = rank ? in : fetch(in, LONG);
    expect_pattern(got, 1, LONG);
    got = rank ? out : fetch(out, LONG);
    expect_pattern(got, 0, LONG / 8);
    require(rank == 0 || !is_loaded("cuda"));
}

static void *without_a_context(void *buffers) {
    CUcontext context;
    int **both = buffers, capture_mode = 0;
    for (int c = 0; c < LENGTH(COUNTS); c++) swap_ints(both[0], both[1], COUNTS[c]);
    cu(cuCtxGetCurrent(&context));
    cu(cuThreadExchangeStreamCaptureMode(&capture_mode));
    require(context == NULL && capture_mode == 0);
    return NULL;
}

/* The memory is of a context that the program made, and neither its thread nor the progress thread has one. */
static void threads_without_a_context(void) {
    CUcontext own, after;
    pthread_t thread;
    MPI_Request requests[2];
    load_driver();
    cu(cuInit(0));
    cu(cuCtxCreate_v2(&own, 0, 0));
    for (Kind kind = DEVICE; kind <= POOLED; kind += POOLED) {
        int *both[] = {allocate(kind, rank, LONG), allocate(kind, UNTOUCHED, LONG)};
        cu(cuCtxSynchronize());
        expect(pthread_create(&thread, NULL, without_a_context, both), 0);
        pthread_join(thread, NULL);
        expect_fetched(both[1], left, LONG);
        MPI_Irecv(both[0], LONG, MPI_INT, left, 0, WORLD, &requests[0]);
        MPI_Isend(both[1], LONG, MPI_INT, right, 0, WORLD, &requests[1]);
        nap(50);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        expect_fetched(both[0], rank, LONG);
    }
    cu(cuCtxGetCurrent(&after));
    require(after == own);
}

/* A reset ends the streams, the pinning and the mappings that Weft had. The last one comes before MPI_Finalize. */
static void device_reset(void) {
    for (int round = 0; round < 3; round++) {
        use_device(0);
        for (Kind kind = DEVICE; kind <= POOLED; kind += POOLED) {
            int *out = allocate(kind, rank + round, LONG), *in = allocate(kind, UNTOUCHED, LONG);
            for (int c = 0; c < LENGTH(COUNTS); c++) swap_ints(out, in, COUNTS[c]);
            expect_fetched(in, left + round, LONG);
        }
        MPI_Barrier(WORLD);
        cu(cuDevicePrimaryCtxReset_v2(0));
    }
}

static int below(int bound) { return random() % bound; }

/* A random type of ints whose blocks do not overlap, in any order. */
static MPI_Datatype random_type(int depth) {
    MPI_Datatype old = depth ? random_type(depth - 1) : MPI_INT, type;
    int count = 1 + below(depth ? 6 : 40), length = 1 + below(3), stride = length + below(3), lengths[40], places[40];
    for (int i = 0; i < count; i++) lengths[i] = below(4), places[i] = (i * 7 % 41) * 4;
    if (below(3) == 0) MPI_Type_indexed(count, lengths, places, old, &type);
    else MPI_Type_vector(count, length, below(3) ? stride : -stride, old, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Whatever a datatype does on the host, it does on a device, and leaves the same gaps. */
static void datatypes_as_on_the_host(void) {
    enum { ROOM = 2 * LONG };
    use_device(0);
    int *out[] = {allocate(HOST, rank, ROOM), allocate(DEVICE, rank, ROOM)};
    int *in[] = {allocate(HOST, UNTOUCHED, ROOM), allocate(DEVICE, UNTOUCHED, ROOM)};
    srandom(1);
    for (int round = 0; round < 40; round++) {
        MPI_Datatype type = random_type(round % 3);
        MPI_Aint lower, extent;
        int bytes;
        MPI_Type_get_extent(type, &lower, &extent);
        MPI_Type_size(type, &bytes);
        int room = round % 5 ? ROOM / 50 : ROOM, first = lower < 0 ? -lower / 4 : 0, way = below(4);
        int count = extent ? (room - labs(lower) / 4) / (extent / 4) : 1, ints = count * bytes / 4;
        if (count <= 0) continue;
        for (int side = 0; side < 2; side++) {
            int position = 0;
            set(in[side], UNTOUCHED, room);
            if (way == 0) swap(out[side] + first, count, type, in[side] + first, count, type);
            if (way == 1) swap(out[side], ints, MPI_INT, in[side] + first, count, type);
            if (way == 2) MPI_Pack(out[side] + first, count, type, in[side], room * 4, &position, WORLD);
            if (way == 3) MPI_Sendrecv(out[side] + first, count, type, 0, 0, in[side] + first, count, type, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        }
        int *got = fetch(in[1], room);
        for (int i = 0; i < room; i++) expect(got[i], in[0][i]);
    }
}

/* A column of a matrix is one copy for each stage, and not one for each row. */
static void columns_take_few_copies(void) {
    enum { ROWS = 40000, COLUMNS = 8 };
    MPI_Datatype column;
    use_device(0);
    int *matrix = allocate(DEVICE, rank, ROWS * COLUMNS);
    MPI_Type_vector(ROWS, 1, COLUMNS, MPI_INT, &column);
    MPI_Type_commit(&column);
    swap(matrix + 1, 1, column, matrix, 1, column);
    int *got = fetch(matrix, ROWS * COLUMNS);
    for (int i = 0; i < ROWS * COLUMNS; i++) expect(got[i], i % COLUMNS ? pattern(rank, i) : pattern(left, i + 1));
    expect_count(COPIES, == 2);
}

/* So are small blocks at uneven distances, when they are read. */
static void scattered_blocks_take_few_copies(void) {
    enum { BLOCKS = 20000, ROOM = 50 * BLOCKS };
    int *places = blank(BLOCKS), *packed = blank(BLOCKS), position = 0;
    MPI_Datatype scattered;
    use_device(0);
    for (int b = 0; b < BLOCKS; b++) places[b] = below(ROOM);
    MPI_Type_create_indexed_block(BLOCKS, 1, places, MPI_INT, &scattered);
    MPI_Type_commit(&scattered);
    int *data = allocate(DEVICE, UNTOUCHED, ROOM), *numbers = blank(ROOM);
    for (int i = 0; i < ROOM; i++) numbers[i] = i;
    copy(data, numbers, ROOM);
    MPI_Pack(data, 1, scattered, packed, BLOCKS * sizeof(int), &position, WORLD);
    for (int b = 0; b < BLOCKS; b++) expect(packed[b], places[b]);
    expect_count(COPIES, <= 20);
}

static MPI_Datatype absolute(int **parts, int count, int each) {
    MPI_Aint addresses[64];
    MPI_Datatype type;
    for (int p = 0; p < count; p++) MPI_Get_address(parts[p], &addresses[p]);
    MPI_Type_create_hindexed_block(count, each, addresses, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

/* One datatype joins many allocations, of every kind. Its lowest and highest addresses are the host's. */
static void bottom(void) {
    enum { PARTS = 30, EACH = 3000 };
    static int lowest[2][EACH];
    int highest[2][EACH], *out[PARTS] = {lowest[0], highest[0]}, *in[PARTS] = {lowest[1], highest[1]};
    use_device(0);
    for (int p = 0; p < PARTS; p++) {
        if (p >= 2) out[p] = allocate(p < 20 ? HOST : p % KINDS, 0, EACH), in[p] = allocate((p + 1) % KINDS, 0, EACH);
        set(out[p], rank + p, EACH), set(in[p], UNTOUCHED, EACH);
    }
    swap(MPI_BOTTOM, 1, absolute(out, PARTS, EACH), MPI_BOTTOM, 1, absolute(in, PARTS, EACH));
    for (int p = 0; p < PARTS; p++) expect_fetched(in[p], left + p, EACH);
    MPI_Bcast(MPI_BOTTOM, 1, absolute(&out[20], 1, EACH), 0, WORLD);
    expect_fetched(out[20], 20, EACH);
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void local_calls(void) {
    MPI_Op own;
    use_device(0);
    MPI_Op_create(add, true, &own);
    for (int pair = 0; pair < 3; pair++) {
        int *one = allocate(pair % 2 ? HOST : DEVICE, 1, LONG), *other = allocate(pair / 2 ? HOST : DEVICE, 2, LONG);
        MPI_Reduce_local(one, other, LONG, MPI_INT, MPI_SUM);
        MPI_Reduce_local(one, other, LONG, MPI_INT, own);
        int *got = fetch(other, LONG), packed = 0, unpacked = 0;
        for (int i = 0; i < LONG; i++) expect(got[i], 2 * pattern(1, i) + pattern(2, i));
        MPI_Pack(one, LONG, MPI_INT, other, LONG * sizeof(int), &packed, WORLD);
        MPI_Unpack(other, packed, &unpacked, set(one, UNTOUCHED, LONG), LONG, MPI_INT, WORLD);
        expect_fetched(one, 1, LONG);
        MPI_Aint written = 0, read = 0;
        MPI_Pack_external("external32", one, LONG, MPI_INT, other, LONG * sizeof(int), &written);
        expect(fetch(other, 1)[0], __builtin_bswap32(pattern(1, 0)));
        MPI_Unpack_external("external32", other, written, &read, set(one, UNTOUCHED, LONG), LONG, MPI_INT);
        expect_fetched(one, 1, LONG);
    }
}

static void other_forms_of_message(void) {
    enum { PARTS = 3, ROOM = LONG + KiB };
    use_device(0);
    int *out = allocate(DEVICE, rank, PARTS * LONG), *in = allocate(DEVICE, UNTOUCHED, PARTS * LONG);
    MPI_Buffer_attach(allocate(DEVICE, UNTOUCHED, 2 * ROOM), 2 * ROOM * sizeof(int));
    return_errors();
    for (int c = 0; c < LENGTH(COUNTS); c++) {
        int count = COUNTS[c];
        MPI_Request requests[4];
        expect(MPI_Bsend(set(out, rank, count), count, MPI_INT, right, 0, WORLD), MPI_SUCCESS);
        set(out, rank + 5, count);
        MPI_Recv(in, count, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
        expect_fetched(in, left, count);
        MPI_Sendrecv_replace(out, count, MPI_INT, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
        expect_fetched(out, left + 5, count);

        MPI_Recv_init(in, count, MPI_INT, left, 0, WORLD, &requests[0]);
        MPI_Ssend_init(out, count, MPI_INT, right, 0, WORLD, &requests[1]);
        MPI_Precv_init(in, PARTS, count, MPI_INT, left, 0, WORLD, MPI_INFO_NULL, &requests[2]);
        MPI_Psend_init(out, PARTS, count, MPI_INT, right, 0, WORLD, MPI_INFO_NULL, &requests[3]);
        for (int round = 0; round < 4; round++) {
            int partitioned = round / 2, all = partitioned ? PARTS * count : count;
            set(out, rank + round, all);
            MPI_Startall(2, requests + 2 * partitioned);
            for (int p = PARTS - 1; partitioned && p >= 0; p--) MPI_Pready(p, requests[3]);
            MPI_Waitall(2, requests + 2 * partitioned, MPI_STATUSES_IGNORE);
            expect_fetched(in, left + round, all);
        }
        for (int r = 0; r < 4; r++) MPI_Request_free(&requests[r]);

        /* A receive that is too short gets what fits, and one that is too long keeps its rest. */
        for (int room = count - 1; room <= count + 1; room += 2) {
            set(in, UNTOUCHED, count + 1);
            int code = MPI_Sendrecv(out, count, MPI_INT, right, 0, in, room, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
            expect(class_of(code), room < count ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
            int *got = fetch(in, count + 1);
            for (int i = 0; i <= count; i++) expect(got[i], i < room && i < count ? pattern(left + 3, i) : UNTOUCHED);
        }
    }
}

static void collectives(void) {
    use_device(0);
    int *out = allocate(DEVICE, rank, size * LONG), *in = allocate(DEVICE, UNTOUCHED, size * LONG), *got;
    for (int c = 0; c < LENGTH(COUNTS); c++) {
        int count = COUNTS[c];
        MPI_Request request;
        MPI_Allreduce_init(out, in, count, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, &request);
        for (int round = 2; round >= 0; round--) {
            set(out, rank + round, size * count);
            MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            expect_fetched(in, size - 1 + round, count);
        }
        MPI_Request_free(&request);
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD);
        got = fetch(in, size * count);
        for (int i = 0; i < size * count; i++) expect(got[i], pattern(i / count, rank * count + i % count));
        MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, WORLD);
        got = fetch(in, size * count);
        for (int i = 0; i < size * count; i++) expect(got[i], pattern(i / count, i % count));
        MPI_Bcast(out, count, MPI_INT, 1, WORLD);
        expect_fetched(out, 1, count);
    }
}

/* Often enough for a team, which would take the data through the host. */
static void long_collectives_take_the_short_way(void) {
    use_device(0);
    int *out = allocate(DEVICE, rank, size * LONG), *in = allocate(DEVICE, UNTOUCHED, size * LONG);
    for (int round = 0; round < 3; round++) {
        MPI_Alltoall(out, LONG, MPI_INT, in, LONG, MPI_INT, WORLD);
        MPI_Allgather(out, LONG, MPI_INT, in, LONG, MPI_INT, WORLD);
        MPI_Bcast(in, size * LONG, MPI_INT, round % size, WORLD);
    }
    for (int r = 0; r < size; r++) expect_fetched(in + r * LONG, r, LONG);
    if (shares()) expect_count(BYTES_TO_HOST, == 0);
}

/* The team is made while all buffers are the host's. */
static void collectives_with_an_earlier_team(void) {
    for (int round = 0; round < 40; round++) MPI_Barrier(WORLD);
    collectives();
}

/* A window on a device, created or dynamic, takes every access from either kind of memory, its own rank's too. */
static void windows(void) {
    use_device(0);
    for (int form = 0; form < 8; form++) {
        bool dynamic = form & 1;
        int target = form & 2 ? rank : right, origin = form & 2 ? rank : left, *cells = allocate(DEVICE, UNTOUCHED, LONG);
        int *out = allocate(form & 4 ? HOST : DEVICE, rank, LONG), *in = allocate(form & 4 ? HOST : DEVICE, UNTOUCHED, LONG);
        MPI_Aint own = dynamic ? (MPI_Aint)cells : 0, at;
        MPI_Win window;
        if (dynamic) MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window), MPI_Win_attach(window, cells, LONG * sizeof(int));
        else MPI_Win_create(cells, LONG * sizeof(int), 1, MPI_INFO_NULL, WORLD, &window);
        MPI_Sendrecv(&own, 1, MPI_AINT, origin, 0, &at, 1, MPI_AINT, target, 0, WORLD, MPI_STATUS_IGNORE);
        for (int c = 0; c < LENGTH(COUNTS); c++) {
            int count = COUNTS[c], *got;
            MPI_Win_fence(0, window);
            MPI_Put(out, count, MPI_INT, target, at, count, MPI_INT, window);
            MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
            expect_fetched(cells, origin, count);
            MPI_Barrier(WORLD);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
            MPI_Get_accumulate(out, count, MPI_INT, in, count, MPI_INT, target, at, count, MPI_INT, MPI_SUM, window);
            MPI_Win_flush(target, window);
            expect_fetched(in, rank, count);
            MPI_Get(in, count, MPI_INT, target, at, count, MPI_INT, window);
            MPI_Win_flush(target, window);
            got = fetch(in, count);
            for (int i = 0; i < count; i++) expect(got[i], 2 * pattern(rank, i));
            MPI_Compare_and_swap(out, in, in + 1, MPI_INT, target, at, window);
            MPI_Win_unlock(target, window);
            expect(fetch(in, 2)[1], 2 * pattern(rank, 0));
            MPI_Barrier(WORLD);
            expect_fetched(cells, origin, 1);
        }
        MPI_Win_free(&window);
    }
}

static void files(void) {
    MPI_Datatype alternate;
    use_device(0);
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &alternate);
    MPI_Type_commit(&alternate);
    int *out = allocate(DEVICE, rank, LONG), *in = allocate(DEVICE, UNTOUCHED, LONG);
    for (int form = 0; form < 4; form++) {
        MPI_File file;
        MPI_Request request;
        MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
        MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
        MPI_Offset start = rank * sizeof(int) * (form & 1 ? 1 : LONG);
        MPI_File_set_view(file, start, MPI_INT, form & 1 ? alternate : MPI_INT, form & 2 ? "external32" : "native", MPI_INFO_NULL);
        MPI_File_write_at_all(file, 0, out, LONG, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_sync(file);
        MPI_File_iread_at(file, 0, set(in, UNTOUCHED, LONG), LONG, MPI_INT, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_fetched(in, rank, LONG);
        MPI_File_read_at_all(file, 0, set(in, UNTOUCHED, LONG), LONG, MPI_INT, MPI_STATUS_IGNORE);
        expect_fetched(in, rank, LONG);
        MPI_File_close(&file);
    }
}

static void expect_kinds(MPI_Info info, const char *wanted) {
    char kinds[200];
    int length = sizeof kinds, found;
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &length, kinds, &found);
    if (found && strcmp(kinds, wanted)) fprintf(stderr, "the kinds are %s\n", kinds);
    require(found && !strcmp(kinds, wanted));
}

static void expect_answers(bool has_device) {
    MPI_Info info;
    MPI_Session session;
    int is_supported;
    MPI_Comm_get_info(WORLD, &info);
    expect_kinds(info, "mpi,system");
    require(!is_loaded("cuda"));
    MPI_Info_set(info, "mpi_memory_alloc_kinds", "system, cuda:device,rocm,cuda:other");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_info(session, &info);
    expect_kinds(info, has_device ? "mpi,system,cuda:device,cuda" : "mpi,system");
    MPI_Session_finalize(&session);
    expect(MPIX_Query_cuda_support(), has_device);
    MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &is_supported);
    expect(is_supported, has_device);
    MPIX_GPU_query_support(MPIX_GPU_SUPPORT_HIP, &is_supported);
    require(!is_supported && !MPIX_Query_ze_support() && !MPIX_Query_rocm_support());
}

static void queries(void) { expect_answers(true); }
static void hide_devices(void) { setenv("CUDA_VISIBLE_DEVICES", "", true); }
static void queries_without_a_device(void) { expect_answers(false); }
static void ask_early(void) { expect(MPIX_Query_cuda_support(), true); }

static void query_before_init(void) {
    use_device(0);
    int *in = allocate(DEVICE, UNTOUCHED, 1);
    MPI_Send(allocate(DEVICE, rank, 1), 1, MPI_INT, right, 0, WORLD);
    MPI_Recv(in, 1, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    expect_fetched(in, left, 1);
}

int main(int argc, char **argv) {
    static const Case cases[] = {
        CASE(late_driver, .ranks = 2),
        CASE(driver_that_is_not_started, .ranks = 2, .before_init = load_driver),
        CASE(every_pair_of_kinds, .ranks = 2),
        CASE(long_messages_take_the_short_way, .ranks = 2),
        CASE(address_used_again, .ranks = 2),
        CASE(freed_memory_is_let_go, .ranks = 2),
        CASE(mappings_that_are_not_kept, .ranks = 2, .before_init = keep_no_mapping),
        CASE(truncated_message, .ranks = 2),
        CASE(different_devices, .ranks = 2),
        CASE(only_one_rank_has_a_driver, .ranks = 2),
        CASE(threads_without_a_context, .ranks = 2, .threads = true),
        CASE(device_reset, .ranks = 2),
        CASE(datatypes_as_on_the_host, .ranks = 2),
        CASE(columns_take_few_copies, .ranks = 2),
        CASE(scattered_blocks_take_few_copies, .ranks = 1),
        CASE(bottom, .ranks = 2),
        CASE(local_calls, .ranks = 1),
        CASE(other_forms_of_message, .ranks = 2),
        CASE(collectives, .ranks = 3),
        CASE(long_collectives_take_the_short_way, .ranks = 3),
        CASE(collectives_with_an_earlier_team, .ranks = 3),
        CASE(windows, .ranks = 2),
        CASE(files, .ranks = 2),
        CASE(queries, .ranks = 1),
        CASE(queries_without_a_device, .ranks = 1, .before_init = hide_devices),
        CASE(query_before_init, .ranks = 2, .before_init = ask_early),
    };
    return check_main(argc, argv, cases, LENGTH(cases));
}
