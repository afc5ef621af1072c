/* What matters on a network: bursts, full sockets, silent peers, and what the libraries do to a process. */
#include "check.h"
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

/* Every size around the limits of the protocols, in bursts, in both directions at once. */
static void bursts(void) {
    const int counts[] = {0, 1, 2, 250, 4000, 4096, 16000, 16384, 16385, 65536, 70000, 3, 300000, 1};
    enum { ALL = 3 * LENGTH(counts) };
    MPI_Request requests[2 * ALL];
    MPI_Status statuses[2 * ALL];
    int *in[ALL];
    for (int i = 0; i < ALL; i++) {
        int count = counts[i % LENGTH(counts)];
        MPI_Isend(fill(blank(count), rank + i, count), count, MPI_INT, right, 0, WORLD, &requests[ALL + i]);
    }
    for (int i = 0; i < ALL; i++) MPI_Irecv(in[i] = blank(300000), 300000, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &requests[i]);
    MPI_Waitall(2 * ALL, requests, statuses);
    for (int i = 0; i < ALL; i++) {
        expect(count_of(&statuses[i], MPI_INT), counts[i % LENGTH(counts)]);
        expect_pattern(in[i], left + i, counts[i % LENGTH(counts)]);
    }
}

/* Rank 0 fills the connection and then stays out of MPI, until rank 1 has all that was sent. */
static void sends_need_no_further_call(void) {
    enum { COUNT = 1000, MESSAGES = 3000 };
    int data[COUNT];
    MPI_Barrier(WORLD);
    if (rank == 1) nap(200);
    for (int i = 0; i < MESSAGES; i++) {
        if (rank == 0) MPI_Send(fill(data, i, COUNT), COUNT, MPI_INT, 1, 0, WORLD);
        else MPI_Recv(data, COUNT, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        expect(data[COUNT - 1], pattern(i, COUNT - 1));
    }
    if (rank == 1) fclose(fopen("received", "w"));
    for (int tries = 0; access("received", F_OK); tries++) expect(tries < 2000, true), nap(10);
}

/* One peer computes before it is first contacted, and again later, for longer than WEFT_NET_TIMEOUT=1. */
static void busy_peer(void) {
    int word = 0;
    for (int round = 0; round < 2; round++) {
        if (rank == 0) MPI_Ssend(&word, 1, MPI_INT, 1, 0, WORLD);
        else nap(1300), MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

/* Rank 0 waits for a rank that dies, and prints what it is told. */
static void dead_peer(void) {
    char text[MPI_MAX_ERROR_STRING];
    int word;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE), raise(SIGKILL);
    MPI_Send(&rank, 1, MPI_INT, 1, 0, WORLD);
    MPI_Error_string(MPI_Recv(&word, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE), text, &word);
    fprintf(stderr, "%s\n", text);
    exit(3);
}

/* Exchanges messages until something ends the job. */
static void endless(void) {
    for (long round = 0;; round++) {
        MPI_Barrier(WORLD);
        if (round == 1) printf("running\n");
        nap(10);
    }
}

static void signals_stay_the_programs(void) {
    const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTERM};
    struct sigaction action;
    for (int i = 0; i < LENGTH(signals); i++) {
        Dl_info owner;
        sigaction(signals[i], NULL, &action);
        /* Weft's own handler only shows where a rank crashed, and then lets the signal kill it. */
        expect(action.sa_handler == SIG_DFL || (dladdr(action.sa_handler, &owner) && strstr(owner.dli_fname, "/libmpi")), true);
    }
}

static void no_network_library(void) {
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) expect(strstr(line, "libfabric") || strstr(line, "libucp"), false);
}

int main(int argc, char **argv) {
    const Case cases[] = {
        CASE(bursts, .ranks = 3),
        CASE(sends_need_no_further_call, .ranks = 2),
        CASE(busy_peer, .ranks = 2),
        CASE(dead_peer, .ranks = 2),
        CASE(endless, .ranks = 2),
        CASE(signals_stay_the_programs, .ranks = 2),
        CASE(no_network_library, .ranks = 2),
    };
    return check_main(argc, argv, cases, LENGTH(cases));
}
