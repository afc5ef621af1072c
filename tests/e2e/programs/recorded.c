/* A program whose profile and trace are known exactly. See check.h for usage. */
#include "check.h"

#include <signal.h>

enum { LARGE = MiB };

static void known(void) {
    int *data = blank(LARGE), *more = blank(LARGE), flag;
    MPI_Request request;
    if (rank == 0) {
        /* Five that come before their receives, and three that find theirs posted. */
        for (int i = 0; i < 5; i++) MPI_Send(data, 10, MPI_INT, 1, 1, WORLD);
        MPI_Irecv(more, 100, MPI_INT, 1, 2, WORLD, &request);
        MPI_Barrier(WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < 3; i++) MPI_Send(data, LARGE, MPI_INT, 1, 3, WORLD);
    } else {
        MPI_Request large[3];
        MPI_Barrier(WORLD);
        if (rank == 1) {
            for (int i = 0; i < 5; i++) {
                MPI_Probe(0, 1, WORLD, MPI_STATUS_IGNORE);
                MPI_Recv(data, 1000, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE);
            }
            for (int i = 0; i < 3; i++) MPI_Irecv(blank(LARGE), LARGE, MPI_INT, 0, 3, WORLD, &large[i]);
            MPI_Send(data, 2, MPI_INT, 0, 2, WORLD);
            MPI_Waitall(3, large, MPI_STATUSES_IGNORE);
        }
    }
    for (int i = 0; i < 40; i++) MPI_Allreduce(data, more, 2, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < 1000; i++) MPI_Iprobe(MPI_ANY_SOURCE, 9, WORLD, &flag, MPI_STATUS_IGNORE);

    MPI_Win window;
    MPI_Win_allocate(40, 4, MPI_INFO_NULL, WORLD, &more, &window);
    MPI_Win_fence(0, window);
    MPI_Put(data, 3, MPI_INT, right, 0, 3, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);

    MPI_File file;
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank * 100, data, 25, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

/* Rank 1 makes the communicator only after a message on it has come. In Weft, the leader waits for no one. */
static void early(void) {
    MPI_Comm comm;
    MPI_Request request;
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_idup(WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Send(&rank, 1, MPI_INT, 1, 0, comm), MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(blank(1), 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
}

/* Rank 2 is late for everything. Only the calls between the two MPI_Pcontrol count. */
static void uneven(void) {
    MPI_Pcontrol(0);
    MPI_Barrier(WORLD);
    MPI_Pcontrol(1);
    for (int i = 0; i < 3; i++) {
        if (rank == 2) nap(100);
        MPI_Sendrecv(blank(8), rank + 1, MPI_INT, right, 0, blank(8), 8, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, blank(1), 1, MPI_INT, MPI_MAX, WORLD); /* @first */
    }
    MPI_Allreduce(MPI_IN_PLACE, blank(1), 1, MPI_INT, MPI_MAX, WORLD); /* @second */
    MPI_Pcontrol(0);
    MPI_Bcast(blank(1), 1, MPI_INT, 0, WORLD);
}

/* Rank 0 waits for good, and rank 1 ends as ENDING says. */
static void cut_short(void) {
    for (int i = 0; i < 7; i++) MPI_Allreduce(MPI_IN_PLACE, blank(1), 1, MPI_INT, MPI_MAX, WORLD);
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    MPI_Recv(NULL, 0, MPI_INT, right, 0, WORLD, MPI_STATUS_IGNORE);
    nap(200);
    puts("ending");
    if (!strcmp(getenv("ENDING"), "abort")) MPI_Abort(WORLD, 5);
    if (!strcmp(getenv("ENDING"), "kill")) raise(SIGKILL);
    for (;;) nap(1000);
}

static const Case CASES[] = {
    CASE(known, .ranks = 3),
    CASE(early, .ranks = 2),
    CASE(uneven, .ranks = 3),
    CASE(cut_short, .ranks = 2),
};

int main(int argc, char **argv) { return check_main(argc, argv, CASES, LENGTH(CASES)); }
