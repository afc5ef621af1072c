/* Times notified access and channels beside what standard MPI offers for the same work, and checks the data.
 *
 * Usage: mpiexec -n 2 notified [ROW...]     (no ROW: every row)
 * Prints "ROW NANOSECONDS DISTANCE" per row, as mpibench does. The batches of all chosen rows take turns, so that rows of
 * one run can be compared. Another MPI builds only the standard rows.
 */
#include <string.h>

#include "distance.h"

enum { KiB = 1024, LINE = 8 /* longs */, BATCHES = 9 };
static const double BATCH_SECONDS = 0.015;

static int other;
static const char *current_row;

/* A row runs `n` steps of `bytes` bytes, checks them, and returns the seconds they took. */
typedef double Row(long n, int bytes);

static double start(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Wtime();
}

/* Each step writes, and its receiver reads, every cache line of the data, as a solver does. */
static void produce(long *data, int bytes, long step) {
    for (int i = 0; i < bytes / 8; i += LINE) data[i] = step + i + rank;
}

static void consume(const long *data, int bytes, long step) {
    long wrong = 0;
    for (int i = 0; i < bytes / 8; i += LINE) wrong |= data[i] ^ (step + i + other);
    if (!wrong) return;
    fprintf(stderr, "%s: rank %d got wrong data in step %ld\n", current_row, rank, step);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static MPI_Win open_window(int bytes, long **cells) {
    MPI_Win window;
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, cells, &window);
    MPI_Win_lock_all(0, window);
    return window;
}

static void close_window(MPI_Win window) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

/* One way of a ping-pong: a put, a flush, and an empty message to say so. */
static double put_flush_send(long n, int bytes) {
    long *in, *out = calloc(1, bytes);
    MPI_Win window = open_window(bytes, &in);
    double t = start();
    for (long step = 0; step < 2 * n; step++) {
        if (step % 2 == rank) {
            produce(out, bytes, step);
            MPI_Put(out, bytes, MPI_BYTE, other, 0, bytes, MPI_BYTE, window);
            MPI_Win_flush(other, window);
            MPI_Send(NULL, 0, MPI_BYTE, other, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(NULL, 0, MPI_BYTE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            consume(in, bytes, step);
        }
    }
    t = MPI_Wtime() - t;
    close_window(window);
    free(out);
    return t / 2;
}

/* One step of an exchange in both directions. */
static double persistent(long n, int bytes) {
    long *out = aligned_alloc(4 * KiB, bytes + 4 * KiB), *in = aligned_alloc(4 * KiB, bytes + 4 * KiB);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Recv_init(in, bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Send_init(out, bytes, MPI_BYTE, other, 0, MPI_COMM_WORLD, &requests[1]);
    double t = start();
    for (long step = 0; step < n; step++) {
        produce(out, bytes, step);
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, statuses);
        consume(in, bytes, step);
    }
    t = MPI_Wtime() - t;
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    free(out), free(in);
    return t;
}

#ifdef WEFT_VERSION
/* The local flush frees `out` for the next step. */
static double notified(long n, int bytes) {
    long *in, *out = calloc(1, bytes);
    MPI_Win window = open_window(bytes, &in);
    MPI_Request arrival;
    MPIX_Notify_init(window, other, 0, 1, &arrival);
    double t = start();
    for (long step = 0; step < 2 * n; step++) {
        if (step % 2 == rank) {
            produce(out, bytes, step);
            MPIX_Put_notify(out, bytes, MPI_BYTE, other, 0, bytes, MPI_BYTE, window, 0);
            MPI_Win_flush_local(other, window);
        } else {
            MPI_Start(&arrival);
            MPI_Wait(&arrival, MPI_STATUS_IGNORE);
            consume(in, bytes, step);
        }
    }
    t = MPI_Wtime() - t;
    MPI_Request_free(&arrival);
    close_window(window);
    free(out);
    return t / 2;
}

static double channel(long n, int bytes) {
    long *out, *in;
    MPIX_Channel halo;
    MPIX_Channel_create(MPI_COMM_WORLD, other, other, bytes, MPI_INFO_NULL, &halo);
    MPIX_Channel_send_buffer(halo, &out);
    double t = start();
    for (long step = 0; step < n; step++) {
        produce(out, bytes, step);
        MPIX_Channel_start(halo);
        MPIX_Channel_wait(halo, &in);
        consume(in, bytes, step);
    }
    t = MPI_Wtime() - t;
    MPIX_Channel_free(&halo);
    return t;
}
#endif

static struct { const char *name; Row *run; int bytes; long steps; double times[BATCHES], distances[BATCHES]; } rows[] = {
#define ROW(title, function, size) {.name = title, .run = function, .bytes = size}
    ROW("put_flush_send_8B", put_flush_send, 8),
    ROW("put_flush_send_4K", put_flush_send, 4 * KiB),
    ROW("persistent_4K", persistent, 4 * KiB),
    ROW("persistent_256K", persistent, 256 * KiB),
#ifdef WEFT_VERSION
    ROW("notified_8B", notified, 8),
    ROW("notified_4K", notified, 4 * KiB),
    ROW("channel_4K", channel, 4 * KiB),
    ROW("channel_256K", channel, 256 * KiB),
#endif
};
enum { ROWS = sizeof rows / sizeof *rows };

/* Rank 0's time for one batch of a row. */
static double batch(int r) {
    current_row = rows[r].name;
    double seconds = rows[r].run(rows[r].steps, rows[r].bytes);
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    other = 1 - rank;
    for (int r = 0; r < ROWS; r++) rows[r].steps = argc == 1;
    for (int a = 1, r; a < argc; a++) {
        for (r = 0; r < ROWS && strcmp(argv[a], rows[r].name); r++) {}
        if (r < ROWS) rows[r].steps = 1;
        else size = 0;
    }
    if (size != 2) {
        for (int r = 0; rank == 0 && r < ROWS; r++)
            fprintf(stderr, "%s %s%s", r ? "" : "it takes 2 ranks, and the rows:", rows[r].name, r == ROWS - 1 ? "\n" : "");
        MPI_Finalize();
        return 2;
    }
    share_page();
    for (int r = 0; r < ROWS; r++)
        while (rows[r].steps && (batch(r) < BATCH_SECONDS || batch(r) < BATCH_SECONDS)) rows[r].steps *= 2;
    for (int b = 0; b < BATCHES; b++)
        for (int r = 0; r < ROWS; r++) {
            if (!rows[r].steps) continue;
            await_distance();
            rows[r].times[b] = batch(r) / rows[r].steps;
            rows[r].distances[b] = core_distance(2000);
        }
    for (int r = 0; rank == 0 && r < ROWS; r++) {
        qsort(rows[r].times, BATCHES, sizeof(double), ascending);
        qsort(rows[r].distances, BATCHES, sizeof(double), ascending);
        if (rows[r].steps)
            printf("%s %.1f %.1f\n", rows[r].name, rows[r].times[BATCHES / 2] * 1e9, rows[r].distances[BATCHES / 2] * 1e9);
    }
    return MPI_Finalize();
}
