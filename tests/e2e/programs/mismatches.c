/* Ranks that disagree about a collective. Every case must fail. */
#include "check.h"

static int out[8], in[8];

/* Both ranks first agree on a barrier, in which teams are set up if they are to be. */
static void agree(MPI_Comm comm) { MPI_Barrier(comm); }

/* Each rank has then taken in all that the other sent before. */
static void meet(void) { MPI_Sendrecv(NULL, 0, MPI_INT, right, 0, NULL, 0, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE); }

/* Ends the job, with no word of a mismatch, if neither rank has failed by now. */
static void too_late(void) {
    meet();
    MPI_Abort(WORLD, 1);
}

static void operations(void) {
    agree(WORLD);
    if (rank == 0) MPI_Barrier(WORLD);
    else MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, WORLD);
}

/* With a team, one rank waits in shared memory while the other's message goes unreceived. */
static void team_and_messages(void) {
    agree(WORLD);
    if (rank == 0) MPI_Scan(out, in, 1, MPI_INT, MPI_SUM, WORLD);
    else MPI_Barrier(WORLD);
}

static void reductions(void) {
    agree(WORLD);
    MPI_Allreduce(out, in, 2, MPI_INT, rank ? MPI_MAX : MPI_SUM, WORLD);
}

/* The sizes lead to different algorithms. */
static void sizes(void) {
    agree(WORLD);
    MPI_Allreduce(MPI_IN_PLACE, blank(MiB), rank ? MiB : 1, MPI_INT, MPI_SUM, WORLD);
}

static void nonblocking(void) {
    MPI_Request request;
    agree(WORLD);
    MPI_Iallgather(out, 1 + rank, MPI_INT, in, 1 + rank, MPI_INT, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void roots_then_barrier(void) {
    agree(WORLD);
    MPI_Bcast(out, 4, MPI_INT, rank, WORLD);
    MPI_Barrier(WORLD);
    too_late();
}

static void roots_then_finalize(void) {
    agree(WORLD);
    MPI_Bcast(out, 4, MPI_INT, rank, WORLD);
}

static void roots_then_free(void) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    agree(copy);
    MPI_Bcast(out, 4, MPI_INT, rank, copy);
    meet();
    MPI_Comm_free(&copy);
    too_late();
}

/* Neither send can complete. */
static void roots_of_long_data(void) {
    agree(WORLD);
    MPI_Bcast(blank(MiB), MiB, MPI_INT, rank, WORLD);
}

/* Nobody sends, so only the deadlock detector can tell. */
static void no_root(void) { MPI_Bcast(in, 4, MPI_INT, 1 - rank, WORLD); }

static void listed_count(void) {
    MPI_Gatherv(out, 1 + rank, MPI_INT, in, (int[]){1, 3}, (int[]){0, 1}, MPI_INT, 0, WORLD);
}

/* Rank 1 expects nothing of rank 0, which sends an int. */
static void unexpected_block(void) {
    MPI_Alltoallv(out, (int[]){0, !rank}, (int[]){0, 0}, MPI_INT, in, (int[]){0, 0}, (int[]){0, 0}, MPI_INT, WORLD);
    meet();
    MPI_Barrier(WORLD);
    too_late();
}

static void constructor(void) {
    MPI_Comm copy;
    if (rank == 0) MPI_Comm_dup(WORLD, &copy);
    MPI_Barrier(WORLD);
}

static void finalize_early(void) {
    if (rank == 1) MPI_Barrier(WORLD);
}

static void overlap(void) { MPI_Allgather(in + rank, 1, MPI_INT, in, 1, MPI_INT, WORLD); }

int main(int argc, char **argv) {
    const Case cases[] = {
        CASE(operations, 2),       CASE(team_and_messages, 2),  CASE(reductions, 2),          CASE(sizes, 2),
        CASE(nonblocking, 2),      CASE(roots_then_barrier, 2), CASE(roots_then_finalize, 2), CASE(roots_then_free, 2),
        CASE(listed_count, 2),     CASE(roots_of_long_data, 2), CASE(unexpected_block, 2),    CASE(constructor, 2),
        CASE(finalize_early, 2),   CASE(overlap, 2),            CASE(no_root, 2),
    };
    return check_main(argc, argv, cases, LENGTH(cases));
}
