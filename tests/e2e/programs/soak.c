/* soak SECONDS: a mix of messages, collectives and short-lived objects. Fails if a rank's memory keeps growing. */
#include "check.h"
#include "resident.h"

enum { MOST = 256 * KiB, BURST = 16, REPORTS = 10, WARM_UP = 3, SLACK_KIB = 1024 };
static int out[MOST], in[MOST];

static void messages(MPI_Comm comm, int count, int tag) {
    MPI_Request requests[BURST];
    int own, members;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &members);
    fill(out, own, count);
    for (int i = 0; i < BURST; i++)
        (i % 4 ? MPI_Isend : MPI_Issend)(out, count, MPI_INT, (own + 1) % members, tag + i, comm, &requests[i]);
    for (int i = BURST - 1; i >= 0; i--) {
        int source = (own + members - 1) % members;
        MPI_Recv(in, count, MPI_INT, i % 2 ? source : MPI_ANY_SOURCE, tag + i, comm, MPI_STATUS_IGNORE);
        expect_pattern(in, source, count);
    }
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
}

static void collectives(int count, int root) {
    MPI_Request request;
    MPI_Datatype strided;
    MPI_Bcast(fill(in, rank, count), count, MPI_INT, root, WORLD);
    expect_pattern(in, root, count);
    MPI_Iallreduce(fill(out, rank, count), in, count, MPI_INT, MPI_MAX, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_pattern(in, size - 1, count);
    MPI_Alltoall(out, count / size, MPI_INT, in, count / size, MPI_INT, WORLD);
    MPI_Type_vector(count / 2, 1, 2, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    MPI_Bcast(in, 1, strided, root, WORLD);
    MPI_Type_free(&strided);
}

static void requests(int tag) {
    MPI_Request pair[2], cancelled;
    MPI_Recv_init(in, 1, MPI_INT, left, tag, WORLD, &pair[0]);
    MPI_Send_init(&rank, 1, MPI_INT, right, tag, WORLD, &pair[1]);
    MPI_Startall(2, pair);
    MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    expect(in[0], left);
    MPI_Request_free(&pair[0]), MPI_Request_free(&pair[1]);
    MPI_Irecv(in, 1, MPI_INT, rank, tag, MPI_COMM_WORLD, &cancelled);
    MPI_Cancel(&cancelled);
    MPI_Wait(&cancelled, MPI_STATUS_IGNORE);
}

static void window(void) {
    MPI_Win window;
    int *cell;
    MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, WORLD, &cell, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, right, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    expect(*cell, left);
    MPI_Win_free(&window);
}

static void one_round(int round) {
    int count = 1 + rand() % (MOST >> rand() % 19), tag = round % 1000000 * BURST; /* the same on every rank */
    MPI_Comm comm;
    if (round % 2) MPI_Comm_dup(WORLD, &comm);
    else MPI_Comm_split(WORLD, rank % 2, -rank, &comm);
    messages(comm, count, tag);
    MPI_Comm_free(&comm);
    collectives(count, round % size);
    requests(tag);
    window();
}

int main(int argc, char **argv) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    double began = MPI_Wtime(), seconds = argc > 1 ? atof(argv[1]) : 600;
    long warm = 0, most = 0;
    for (int report = 1, round = 0; report <= REPORTS; report++) {
        for (int more = 1; more; MPI_Bcast(&more, 1, MPI_INT, 0, WORLD)) {
            one_round(round++);
            more = MPI_Wtime() - began < seconds * report / REPORTS;
        }
        long own = resident_kib();
        MPI_Allreduce(&own, &most, 1, MPI_LONG, MPI_MAX, WORLD);
        if (report <= WARM_UP && most > warm) warm = most;
        if (rank == 0) printf("%6.0f s, %9d rounds: at most %ld KiB a rank\n", MPI_Wtime() - began, round, most);
    }
    MPI_Finalize();
    bool flat = most <= warm + warm / 10 + SLACK_KIB;
    if (rank == 0) puts(flat ? "Memory stayed flat." : "WRONG: memory grew.");
    return !flat;
}
