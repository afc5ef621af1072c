/* More of what applications do, at other sizes than patterns.c has: stencils of several neighbours, loops that
 * complete requests one by one, records with padding, every kind of collective, and active-target epochs.
 * harness.h has the command line. Data is written just before it is sent, and read when it has come. */
#include "harness.h"
#include <stddef.h>
#include <unistd.h>

enum { MOST_FACES = 26 };

static int left(void) { return (rank + size - 1) % size; }
static int right(void) { return (rank + 1) % size; }
static int towards(int face) { return face % 2 ? right() : left(); }

/* Writes one value in each cache line. */
static void compute(double *data, int count, double value) {
    for (int j = 0; j < count; j += 8) data[j] = value;
}

static void consume(const double *data, int count, double value) {
    double sum = 0;
    for (int j = 0; j < count; j += 8) sum += data[j];
    expect(sum, value * ((count + 7) / 8));
}

typedef enum { WAIT_ALL, SEND_FIRST, WAIT_ANY, TEST_ANY, WAIT_SOME, PERSISTENT, BLOCKING_SEND } Style;

static void complete_receives(Style style, int faces, MPI_Request *receives, int count, double value) {
    int places[MOST_FACES];
    MPI_Status statuses[MOST_FACES];
    for (int ended, rest = faces; rest > 0; rest -= ended) {
        ended = 1;
        if (style == WAIT_ANY) MPI_Waitany(faces, receives, places, statuses);
        if (style == TEST_ANY) MPI_Testany(faces, receives, places, &ended, statuses);
        if (style == WAIT_SOME) MPI_Waitsome(faces, receives, &ended, places, statuses);
        for (int e = 0; e < ended; e++) consume(in + places[e] * count, count, value);
    }
}

static double stencil(long n, int bytes, int faces, Style style) {
    int count = bytes / 8, one_by_one = style == WAIT_ANY || style == TEST_ANY || style == WAIT_SOME;
    double *source = in + faces * count;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request receives[2 * MOST_FACES], *sends = receives + faces;
    MPI_Status statuses[2 * MOST_FACES];
    for (int f = 0; style == PERSISTENT && f < faces; f++) {
        MPI_Recv_init(in + f * count, count, MPI_DOUBLE, towards(f), f, world, &receives[f]);
        MPI_Send_init(source + f * count, count, MPI_DOUBLE, towards(f), f ^ 1, world, &sends[f]);
    }
    double t = start();
    for (long i = 0; i < n; i++) {
        for (int f = 0; f < faces; f++) compute(source + f * count, count, i);
        if (style == PERSISTENT) MPI_Startall(2 * faces, receives);
        for (int pass = 0; style != PERSISTENT && pass < 2; pass++)
            for (int f = 0; f < faces; f++) {
                double *face = source + f * count;
                if (pass == (style == SEND_FIRST)) MPI_Irecv(in + f * count, count, MPI_DOUBLE, towards(f), f, world, &receives[f]);
                else if (style == BLOCKING_SEND) MPI_Send(face, count, MPI_DOUBLE, towards(f), f ^ 1, world);
                else MPI_Isend(face, count, MPI_DOUBLE, towards(f), f ^ 1, world, &sends[f]);
            }
        if (one_by_one) complete_receives(style, faces, receives, count, i);
        MPI_Waitall(style == BLOCKING_SEND ? faces : 2 * faces, receives, statuses);
        for (int f = 0; !one_by_one && f < faces; f++) consume(in + f * count, count, i);
    }
    t = now() - t;
    for (int r = 0; style == PERSISTENT && r < 2 * faces; r++) MPI_Request_free(&receives[r]);
    return t;
}

static double faces_6(long n, int bytes) { return stencil(n, bytes, 6, WAIT_ALL); }
static double faces_26(long n, int bytes) { return stencil(n, bytes, 26, WAIT_ALL); }
static double send_first(long n, int bytes) { return stencil(n, bytes, 4, SEND_FIRST); }
static double wait_any(long n, int bytes) { return stencil(n, bytes, 6, WAIT_ANY); }
static double test_any(long n, int bytes) { return stencil(n, bytes, 6, TEST_ANY); }
static double wait_some(long n, int bytes) { return stencil(n, bytes, 26, WAIT_SOME); }
static double persistent_6(long n, int bytes) { return stencil(n, bytes, 6, PERSISTENT); }
static double blocking_send(long n, int bytes) { return stencil(n, bytes, 2, BLOCKING_SEND); }

/* Rank 0 only writes and sends. Rank 1 only receives and reads, and may first ask what comes. */
static double one_way(long n, int bytes, int probes) {
    int count = bytes / 8;
    double t = start();
    for (long i = 0; rank == 0 && i < n; i++) compute(in, count, i), MPI_Send(in, count, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    for (long i = 0; rank == 1 && i < n; i++) {
        if (probes) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(in, count, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        consume(in, count, i);
    }
    return start() - t;
}

static double pipeline(long n, int bytes) { return one_way(n, bytes, 0); }
static double probed_pipeline(long n, int bytes) { return one_way(n, bytes, 1); }

/* Particles move to the next rank, which polls to learn how many come. */
static double particles(long n, int bytes) {
    typedef struct { double position[3]; float mass; char kind; long id; } Particle;
    int lengths[] = {3, 1, 1, 1}, count = bytes / sizeof(Particle), came;
    MPI_Aint places[] = {0, offsetof(Particle, mass), offsetof(Particle, kind), offsetof(Particle, id)};
    MPI_Datatype type, fields[] = {MPI_DOUBLE, MPI_FLOAT, MPI_CHAR, MPI_LONG};
    MPI_Type_create_struct(4, lengths, places, fields, &type);
    MPI_Type_commit(&type);
    Particle *arriving = (Particle *)in, *leaving = arriving + count;
    double t = start();
    for (long i = 0; i < n; i++) {
        MPI_Request request;
        MPI_Status status;
        for (int p = 0; p < count; p++) leaving[p].id = i;
        MPI_Isend(leaving, count, type, right(), 0, MPI_COMM_WORLD, &request);
        for (int found = 0; !found;) MPI_Iprobe(left(), 0, MPI_COMM_WORLD, &found, &status);
        MPI_Get_count(&status, type, &came);
        MPI_Recv(arriving, came, type, left(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect(arriving[count - 1].id, i);
    }
    t = now() - t;
    MPI_Type_free(&type);
    return t;
}

typedef enum { BY_TEST, BY_TEST_ANY, BY_PROBE } Polling;

/* A rank looks for messages after each small piece of work, and seldom finds one. The time is one look's. */
static double polling(long n, int bytes, Polling how) {
    enum { LOOKS = 2000, POSTED = 16 };
    int count = bytes / 8, posted = how == BY_TEST_ANY ? POSTED : 1;
    long rounds = n / LOOKS + 1;
    MPI_Request receives[POSTED];
    MPI_Status statuses[POSTED];
    double t = start();
    for (long i = 0; i < rounds; i++) {
        int found = 0, place;
        for (int r = 0; r < posted; r++) MPI_Irecv(in + r * count, count, MPI_DOUBLE, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &receives[r]);
        for (long look = 0; look < n / rounds; look++) {
            if (how == BY_TEST) MPI_Test(receives, &found, statuses);
            if (how == BY_TEST_ANY) MPI_Testany(posted, receives, &place, &found, statuses);
            if (how == BY_PROBE) MPI_Iprobe(MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &found, statuses);
            expect(found, 0);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        for (int r = 0; r < posted; r++) MPI_Send(out, count, MPI_DOUBLE, right(), 1, MPI_COMM_WORLD);
        MPI_Waitall(posted, receives, statuses);
    }
    t = now() - t;
    expect_pattern(in, left(), count);
    return t;
}

static double idle_test(long n, int bytes) { return polling(n, bytes, BY_TEST); }
static double idle_test_any(long n, int bytes) { return polling(n, bytes, BY_TEST_ANY); }
static double idle_probe(long n, int bytes) { return polling(n, bytes, BY_PROBE); }

/* Cannon's algorithm passes a block on in place. */
static double shift(long n, int bytes) {
    double t = start();
    for (long i = 0; i < n; i++) {
        compute(in, bytes / 8, i + rank);
        MPI_Sendrecv_replace(in, bytes / 8, MPI_DOUBLE, right(), 0, left(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        consume(in, bytes / 8, i + left());
    }
    return now() - t;
}

static void larger(void *from, void *to, int *count, MPI_Datatype *type) {
    (void)type;
    for (int j = 0; j < *count; j++)
        if (((double *)from)[j] > ((double *)to)[j]) ((double *)to)[j] = ((double *)from)[j];
}

typedef enum {
    IN_PLACE, OWN_OPERATION, REDUCE_BCAST, SCAN, EXSCAN, BLOCK_SUMS, UNEVEN_ALLGATHER, GATHERV_SCATTERV,
    TRANSPOSE, TRANSPOSE_IN_PLACE, IBCAST, IALLTOALL, IGATHER, PLANNED_ALLREDUCE
} Kind;

/* Every rank's data is the step's number, so every result is too. Blocks are of whole cache lines, or of one value. */
static double collective(long n, int bytes, Kind kind) {
    int count = bytes / 8, counts[size], places[size];
    for (int r = 0; r < size; r++) counts[r] = count - (r % 2) * (count / 2), places[r] = r * count;
    int is_wide = kind == BLOCK_SUMS || kind == TRANSPOSE || kind == TRANSPOSE_IN_PLACE || kind == IALLTOALL;
    double *source = kind == IN_PLACE || kind == TRANSPOSE_IN_PLACE ? in : in + size * count;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype real = MPI_DOUBLE;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Op op;
    MPI_Op_create(larger, 1, &op);
    if (kind == PLANNED_ALLREDUCE) MPI_Allreduce_init(source, in, count, real, MPI_MAX, world, MPI_INFO_NULL, &request);
    double t = start();
    for (long i = 0; i < n; i++) {
        for (int r = 0; r < (is_wide ? size : 1); r++) compute(source + r * count, count, i);
        int root = i % size, read = count;
        double *result = in;
        switch (kind) {
        case IN_PLACE: MPI_Allreduce(MPI_IN_PLACE, in, count, real, MPI_MAX, world); break;
        case OWN_OPERATION: MPI_Allreduce(source, in, count, real, op, world); break;
        case REDUCE_BCAST:
            MPI_Reduce(source, in, count, real, MPI_MAX, 0, world);
            MPI_Bcast(in, count, real, 0, world);
            break;
        case SCAN:
            MPI_Scan(source, in, count, real, MPI_MAX, world);
            MPI_Barrier(world);
            break;
        case EXSCAN:
            MPI_Exscan(source, in, count, real, MPI_MAX, world);
            MPI_Allreduce(source, in, count, real, MPI_MAX, world);
            break;
        case BLOCK_SUMS: MPI_Reduce_scatter_block(source, in, count, real, MPI_MAX, world); break;
        case UNEVEN_ALLGATHER:
            MPI_Allgatherv(source, counts[rank], real, in, counts, places, real, world);
            result += places[left()], read = counts[left()];
            break;
        case GATHERV_SCATTERV:
            MPI_Gatherv(source, counts[rank], real, in, counts, places, real, 0, world);
            MPI_Scatterv(in, counts, places, real, result = source + count, read = counts[rank], real, 0, world);
            break;
        case TRANSPOSE:
            MPI_Alltoall(source, count, real, in, count, real, world);
            result += places[left()];
            break;
        case TRANSPOSE_IN_PLACE:
            MPI_Alltoall(MPI_IN_PLACE, 0, real, in, count, real, world);
            result += places[left()];
            break;
        case IBCAST: MPI_Ibcast(result = rank == root ? source : in, count, real, root, world, &request); break;
        case IALLTOALL:
            MPI_Ialltoall(source, count, real, in, count, real, world, &request);
            result += places[left()];
            break;
        case IGATHER:
            MPI_Igather(source, count, real, in, count, real, root, world, &request);
            result = rank == root ? in + places[left()] : source;
            break;
        case PLANNED_ALLREDUCE: MPI_Start(&request); break;
        }
        if (request != MPI_REQUEST_NULL) MPI_Wait(&request, MPI_STATUS_IGNORE);
        consume(result, read, i);
    }
    t = now() - t;
    if (kind == PLANNED_ALLREDUCE) MPI_Request_free(&request);
    MPI_Op_free(&op);
    return t;
}

static double in_place(long n, int bytes) { return collective(n, bytes, IN_PLACE); }
static double own_operation(long n, int bytes) { return collective(n, bytes, OWN_OPERATION); }
static double reduce_bcast(long n, int bytes) { return collective(n, bytes, REDUCE_BCAST); }
static double scan(long n, int bytes) { return collective(n, bytes, SCAN); }
static double exscan(long n, int bytes) { return collective(n, bytes, EXSCAN); }
static double block_sums(long n, int bytes) { return collective(n, bytes, BLOCK_SUMS); }
static double uneven_allgather(long n, int bytes) { return collective(n, bytes, UNEVEN_ALLGATHER); }
static double gatherv_scatterv(long n, int bytes) { return collective(n, bytes, GATHERV_SCATTERV); }
static double transpose(long n, int bytes) { return collective(n, bytes, TRANSPOSE); }
static double transpose_in_place(long n, int bytes) { return collective(n, bytes, TRANSPOSE_IN_PLACE); }
static double ibcast(long n, int bytes) { return collective(n, bytes, IBCAST); }
static double ialltoall(long n, int bytes) { return collective(n, bytes, IALLTOALL); }
static double igather(long n, int bytes) { return collective(n, bytes, IGATHER); }
static double planned_allreduce(long n, int bytes) { return collective(n, bytes, PLANNED_ALLREDUCE); }

typedef enum { FENCE_PUT, FENCE_GET, FENCE_ACCUMULATE, POST_START } Epoch;

/* Each rank writes its right neighbour's window, or reads its left one's. The two halves of a window take turns. */
static double epochs(long n, int bytes, Epoch kind, int allocated) {
    int count = bytes / 8, neighbours[] = {left(), right()};
    double *exposed = in, *own = in + 2 * count;
    MPI_Group all, origin, target;
    MPI_Win win;
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Group_incl(all, 1, &neighbours[0], &origin);
    MPI_Group_incl(all, 1, &neighbours[1], &target);
    if (allocated) MPI_Win_allocate(2 * bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &win);
    else MPI_Win_create(in, 2 * bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    memset(exposed, 0, 2 * bytes);
    if (kind != POST_START) MPI_Win_fence(0, win);
    double t = start();
    for (long i = 0; i < n; i++) {
        int half = i % 2 * count;
        compute(kind == FENCE_GET ? exposed + half : own, count, i);
        if (kind == FENCE_GET) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
        if (kind == POST_START) MPI_Win_post(origin, 0, win), MPI_Win_start(target, 0, win);
        if (kind == FENCE_GET) MPI_Get(own, count, MPI_DOUBLE, left(), half, count, MPI_DOUBLE, win);
        else if (kind == FENCE_ACCUMULATE) MPI_Accumulate(own, count, MPI_DOUBLE, right(), half, count, MPI_DOUBLE, MPI_MAX, win);
        else MPI_Put(own, count, MPI_DOUBLE, right(), half, count, MPI_DOUBLE, win);
        if (kind == POST_START) MPI_Win_complete(win), MPI_Win_wait(win);
        else MPI_Win_fence(0, win);
        consume(kind == FENCE_GET ? own : exposed + half, count, i);
    }
    t = now() - t;
    MPI_Win_free(&win);
    MPI_Group_free(&all), MPI_Group_free(&origin), MPI_Group_free(&target);
    return t;
}

static double fence_put(long n, int bytes) { return epochs(n, bytes, FENCE_PUT, 0); }
static double fence_get(long n, int bytes) { return epochs(n, bytes, FENCE_GET, 0); }
static double fence_accumulate(long n, int bytes) { return epochs(n, bytes, FENCE_ACCUMULATE, 0); }
static double fence_allocated(long n, int bytes) { return epochs(n, bytes, FENCE_PUT, 1); }
static double post_start(long n, int bytes) { return epochs(n, bytes, POST_START, 0); }
static double post_start_allocated(long n, int bytes) { return epochs(n, bytes, POST_START, 1); }

/* Each rank writes short records to its own megabyte of one file. */
static double records(long n, int bytes) {
    char path[64] = "/tmp/loops-XXXXXX";
    MPI_File file;
    if (rank == 0) close(mkstemp(path));
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    int opened = MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    expect(opened, MPI_SUCCESS);
    double t = start();
    for (long i = 0; i < n; i++)
        MPI_File_write_at(file, (MPI_Offset)rank * MiB + i * bytes % MiB, out, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    t = now() - t;
    MPI_File_read_at(file, (MPI_Offset)rank * MiB, in, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    expect_pattern(in, rank, bytes / 8);
    MPI_File_close(&file);
    return t;
}

static const NamedRow ROWS[] = {
    {"faces_6_24B", faces_6, 24},
    {"faces_6_800B", faces_6, 800},
    {"faces_6_10K", faces_6, 10 * KiB},
    {"faces_6_130K", faces_6, 130 * KiB},
    {"faces_26_160B", faces_26, 160},
    {"faces_26_3K", faces_26, 3 * KiB},
    {"send_first_1K", send_first, KiB},
    {"send_first_36K", send_first, 36 * KiB},
    {"wait_any_512B", wait_any, 512},
    {"test_any_512B", test_any, 512},
    {"wait_some_96B", wait_some, 96},
    {"persistent_6_64B", persistent_6, 64},
    {"persistent_6_5K", persistent_6, 5 * KiB},
    {"blocking_send_1500B", blocking_send, 1504},
    {"blocking_send_2M", blocking_send, 2 * MiB},
    {"pipeline_3K", pipeline, 3 * KiB},
    {"probed_pipeline_3K", probed_pipeline, 3 * KiB},
    {"particles_400B", particles, 400},
    {"particles_40K", particles, 40 * KiB},
    {"idle_test", idle_test, 8},
    {"idle_test_any", idle_test_any, 8},
    {"idle_probe", idle_probe, 8},
    {"shift_64B", shift, 64},
    {"shift_72K", shift, 72 * KiB},
    {"in_place_800B", in_place, 800},
    {"own_operation_16B", own_operation, 16},
    {"own_operation_16K", own_operation, 16 * KiB},
    {"reduce_bcast_8B", reduce_bcast, 8},
    {"reduce_bcast_8K", reduce_bcast, 8 * KiB},
    {"scan_4K", scan, 4 * KiB},
    {"exscan_8B", exscan, 8},
    {"block_sums_8B", block_sums, 8},
    {"block_sums_128K", block_sums, 128 * KiB},
    {"uneven_allgather_256B", uneven_allgather, 256},
    {"uneven_allgather_24K", uneven_allgather, 24 * KiB},
    {"gatherv_scatterv_256B", gatherv_scatterv, 256},
    {"gatherv_scatterv_16K", gatherv_scatterv, 16 * KiB},
    {"transpose_1K", transpose, KiB},
    {"transpose_in_place_8K", transpose_in_place, 8 * KiB},
    {"ibcast_128B", ibcast, 128},
    {"ialltoall_256B", ialltoall, 256},
    {"igather_1K", igather, KiB},
    {"planned_allreduce_512B", planned_allreduce, 512},
    {"fence_put_64B", fence_put, 64},
    {"fence_put_100K", fence_put, 100 * KiB},
    {"fence_get_2K", fence_get, 2 * KiB},
    {"fence_accumulate_1K", fence_accumulate, KiB},
    {"fence_allocated_1K", fence_allocated, KiB},
    {"post_start_1K", post_start, KiB},
    {"post_start_allocated_64B", post_start_allocated, 64},
    {"records_64B", records, 64},
};

int main(int argc, char **argv) { return run_rows(ROWS, sizeof ROWS / sizeof *ROWS, argc, argv); }
