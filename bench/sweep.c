/* Times operations over a range of sizes, so that no cliff hides between the benchmark's rows.
 *
 * Usage: sweep [LEAST MOST] [KIND...]     (default: 0 B to 64 MiB, every kind)
 * Prints "KIND BYTES NANOSECONDS DISTANCE" for 0, each power of two and each size halfway between. A time is the
 * lower quartile of short batches, which other work on the machine seldom reaches. Every batch's data is checked.
 * DISTANCE is that between the cores (see distance.h).
 * Point-to-point kinds use ranks 0 and 1; collective kinds use every rank.
 */
#include <ctype.h>
#include <string.h>

#include "distance.h"

enum { MiB = 1 << 20, POOL = 256 * MiB, WINDOW = 16, LINE = 64, BATCHES = 21, FEW_BATCHES = 5 };
static const double BATCH_SECONDS = 0.0003;

static unsigned char *out, *in;

/* A kind runs `n` rounds on `bytes` bytes, and returns the seconds that they took for each operation in a round. */
typedef double Kind(long n, long bytes);

/* Checks that both ends of the data hold `value`, and clears them for the next batch. */
static void expect(unsigned char *data, long bytes, int value) {
    if (bytes == 0) return;
    if (data[0] != (unsigned char)value || data[bytes - 1] != (unsigned char)value) {
        fprintf(stderr, "rank %d: %ld bytes hold %d and %d, not %d\n", rank, bytes, data[0], data[bytes - 1], value);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    data[0] = data[bytes - 1] = 0;
}

static void round_trip(const void *from, void *to, long count, MPI_Datatype type) {
    if (rank == 0) MPI_Send(from, count, type, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(to, count, type, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(from, count, type, 0, 0, MPI_COMM_WORLD);
}

static double shifted(long n, long bytes, int from, int to) {
    double t = now();
    for (long i = 0; i < n; i++) round_trip(out + from, in + to, bytes, MPI_BYTE);
    t = now() - t;
    expect(in + to, bytes, 2 - rank);
    return t / 2;
}

/* The same untouched buffers every time, as most benchmarks have it. */
static double latency(long n, long bytes) { return shifted(n, bytes, 0, 0); }

static double unaligned(long n, long bytes) { return shifted(n, bytes, 3, 21); }

/* Where malloc puts a large block: 16 bytes into a page. */
static double heap(long n, long bytes) { return shifted(n, bytes, 16, 16); }

/* Buffers that have long left the caches. */
static double fresh(long n, long bytes) {
    static long at;
    double t = now();
    for (long i = 0; i < n; i++) {
        at = (at + bytes + 8191) / 4096 * 4096;
        if (at + bytes > POOL) at = 0;
        round_trip(out + at, in + at, bytes, MPI_BYTE);
    }
    t = now() - t;
    expect(in + at, bytes, 2 - rank);
    return t / 2;
}

/* Gives every line of the message a value that depends on the round. */
static void produce(long round, long bytes) {
    for (long j = 0; j < bytes; j += LINE) out[j] = rank + 1 + round;
}

/* Reads every line of the message, and returns how many are not the other rank's of this round. */
static long consume(long round, long bytes) {
    long wrong = 0;
    for (long j = 0; j < bytes; j += LINE) wrong += in[j] != (unsigned char)(2 - rank + round);
    return wrong;
}

/* The sender has just written every line, and the receiver then reads every line, as in a solver. */
static double written(long n, long bytes) {
    long wrong = 0;
    double t = now();
    for (long round = n - 1; round >= 0; round--)
        for (int sender = 0; sender < 2; sender++) {
            if (sender == rank) {
                produce(round, bytes);
                MPI_Send(out, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
            } else {
                MPI_Recv(in, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                wrong += consume(round, bytes);
            }
        }
    t = now() - t;
    expect(in, bytes, wrong ? 0xff : 2 - rank);
    return t / 2;
}

/* Both ranks write, send, receive and read at once, as in a halo exchange. */
static double halo(long n, long bytes) {
    long wrong = 0;
    double t = now();
    for (long round = n - 1; round >= 0; round--) {
        produce(round, bytes);
        MPI_Sendrecv(out, bytes, MPI_BYTE, 1 - rank, 0, in, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        wrong += consume(round, bytes);
    }
    t = now() - t;
    expect(in, bytes, wrong ? 0xff : 2 - rank);
    return t;
}

/* One rank only writes and sends, and the other only receives and reads. */
static double pipeline(long n, long bytes) {
    long wrong = 0;
    double t = now();
    for (long round = n - 1; round >= 0; round--) {
        if (rank == 0) {
            produce(round, bytes);
            MPI_Send(out, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            wrong += consume(round, bytes);
        }
    }
    round_trip(NULL, NULL, 0, MPI_BYTE);
    t = now() - t;
    if (rank == 1) expect(in, bytes, wrong ? 0xff : 1);
    return t;
}

/* The same, but each message gets a short reply, as from a server. */
static double request(long n, long bytes) {
    enum { REPLY = 256 };
    long wrong = 0;
    double t = now();
    for (long round = n - 1; round >= 0; round--) {
        if (rank == 0) {
            produce(round, bytes);
            MPI_Send(out, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(in, REPLY, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Recv(in, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            wrong += consume(round, bytes);
            MPI_Send(out, REPLY, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        }
    }
    t = now() - t;
    expect(in, rank == 0 ? REPLY : bytes, wrong ? 0xff : 2 - rank);
    return t;
}

static double stream(long n, long bytes) {
    int window = bytes * WINDOW <= POOL ? WINDOW : POOL / bytes;
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];
    double t = now();
    for (long i = 0; i < n; i++) {
        for (int w = 0; w < window; w++) {
            if (rank == 0) MPI_Isend(out + w * bytes, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[w]);
            else MPI_Irecv(in + w * bytes, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[w]);
        }
        MPI_Waitall(window, requests, statuses);
        if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
    }
    t = now() - t;
    if (rank == 1) expect(in, window * bytes, 1);
    return t / window;
}

/* Blocks of 32 bytes, 64 apart, on both sides. */
static double strided(long n, long bytes) {
    MPI_Datatype type;
    MPI_Type_vector(bytes / 32, 32, 64, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    double t = now();
    for (long i = 0; i < n; i++) round_trip(out, in, 1, type);
    t = now() - t;
    MPI_Type_free(&type);
    expect(in, bytes < 32 ? 0 : bytes / 32 * 64 - 32, 2 - rank);
    return t / 2;
}

static double bcast(long n, long bytes) {
    double t = now();
    for (long i = 0; i < n * size; i++) MPI_Bcast(i % size == rank ? out : in, bytes, MPI_BYTE, i % size, MPI_COMM_WORLD);
    t = now() - t;
    expect(in, bytes, rank == size - 1 ? size - 1 : size);
    return t / size;
}

static double reduce(long n, long bytes) {
    double t = now();
    for (long i = 0; i < n * size; i++) MPI_Reduce(out, in, bytes, MPI_UINT8_T, MPI_SUM, i % size, MPI_COMM_WORLD);
    t = now() - t;
    expect(in, bytes, size * (size + 1) / 2);
    return t / size;
}

static double allreduce(long n, long bytes) {
    double t = now();
    for (long i = 0; i < n; i++) MPI_Allreduce(out, in, bytes, MPI_UINT8_T, MPI_SUM, MPI_COMM_WORLD);
    t = now() - t;
    expect(in, bytes, size * (size + 1) / 2);
    return t;
}

static double allgather(long n, long bytes) {
    double t = now();
    for (long i = 0; i < n; i++) MPI_Allgather(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, MPI_COMM_WORLD);
    t = now() - t;
    for (int from = 0; from < size; from++) expect(in + from * bytes, bytes, from + 1);
    return t;
}

static double alltoall(long n, long bytes) {
    double t = now();
    for (long i = 0; i < n; i++) MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, MPI_COMM_WORLD);
    t = now() - t;
    for (int from = 0; from < size; from++) expect(in + from * bytes, bytes, from + 1);
    return t;
}

static double gather(long n, long bytes) {
    double t = now();
    for (long i = 0; i < n * size; i++) MPI_Gather(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, i % size, MPI_COMM_WORLD);
    t = now() - t;
    for (int from = 0; from < size; from++) expect(in + from * bytes, bytes, from + 1);
    return t / size;
}

static double scatter(long n, long bytes) {
    double t = now();
    for (long i = 0; i < n * size; i++) MPI_Scatter(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, i % size, MPI_COMM_WORLD);
    t = now() - t;
    expect(in, bytes, size);
    return t / size;
}

static double scan(long n, long bytes) {
    double t = now();
    for (long i = 0; i < n; i++) MPI_Scan(out, in, bytes, MPI_UINT8_T, MPI_SUM, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    t = now() - t;
    expect(in, bytes, (rank + 1) * (rank + 2) / 2);
    return t;
}

static const struct { const char *name; Kind *run; int collective; } KINDS[] = {
    {"latency", latency, 0},     {"unaligned", unaligned, 0}, {"heap", heap, 0},         {"fresh", fresh, 0},
    {"written", written, 0},     {"halo", halo, 0},           {"pipeline", pipeline, 0}, {"request", request, 0},
    {"stream", stream, 0},       {"strided", strided, 0},     {"bcast", bcast, 1},       {"reduce", reduce, 1},
    {"allreduce", allreduce, 1}, {"allgather", allgather, 1}, {"alltoall", alltoall, 1}, {"gather", gather, 1},
    {"scatter", scatter, 1},     {"scan", scan, 1},
};

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(int kind, long bytes) {
    double times[BATCHES], distances[BATCHES], least = 1e9;
    int batches = bytes >= 4 * MiB ? FEW_BATCHES : BATCHES;
    for (int b = -3; b < batches; b++) {
        long n = 2 + BATCH_SECONDS / 2 / (least + 1e-7);
        await_distance();
        MPI_Barrier(MPI_COMM_WORLD);
        double time = rank < 2 || KINDS[kind].collective ? KINDS[kind].run(n, bytes) / n : 0;
        MPI_Bcast(&time, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        if (time < least) least = time;
        if (b >= 0) times[b] = time, distances[b] = core_distance(100);
    }
    qsort(times, batches, sizeof *times, ascending);
    qsort(distances, batches, sizeof *distances, ascending);
    if (rank > 0) return;
    printf("%s %ld %.1f %.1f\n", KINDS[kind].name, bytes, times[batches / 4] * 1e9, distances[batches / 4] * 1e9);
    fflush(stdout);
}

static long next_size(long bytes) { return bytes < 2 ? bytes + 1 : bytes & (bytes - 1) ? bytes / 3 * 4 : bytes / 2 * 3; }

int main(int argc, char **argv) {
    enum { COUNT = sizeof KINDS / sizeof *KINDS };
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int ranged = argc > 2 && isdigit(*argv[1]), first = ranged ? 3 : 1, chosen[COUNT] = {0}, known = 0;
    long least = ranged ? atol(argv[1]) : 0, most = ranged ? atol(argv[2]) : 64 * MiB;
    for (int k = 0; k < COUNT; k++)
        for (int a = first; a < argc; a++)
            if (strcmp(argv[a], KINDS[k].name) == 0) chosen[k] = ++known;
    if (size < 2 || most > POOL / 4 || known != argc - first) {
        if (rank == 0) fprintf(stderr, "usage: sweep [LEAST MOST] [KIND...], on 2 or more ranks, up to 64 MiB\n");
        MPI_Finalize();
        return 2;
    }
    share_page();
    out = aligned_alloc(4096, POOL);
    in = aligned_alloc(4096, POOL);
    for (int k = 0; k < COUNT; k++) {
        if (known && !chosen[k]) continue;
        long used = KINDS[k].run == fresh ? POOL : (most + LINE) * (size > WINDOW ? size : WINDOW);
        memset(out, rank + 1, used < POOL ? used : POOL);
        memset(in, 0, used < POOL ? used : POOL);
        for (long bytes = 0; bytes <= most && bytes * size <= POOL; bytes = next_size(bytes))
            if (bytes >= least) measure(k, bytes);
    }
    return MPI_Finalize();
}
