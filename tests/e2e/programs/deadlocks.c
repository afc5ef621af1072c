/* Jobs that can never finish, and jobs that only look like it. See check.h for usage. */
#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

enum { LONG_ENOUGH = 2500 }; /* milliseconds: more than the detector needs for a verdict */

static void receive(int source, int tag) { MPI_Recv(NULL, 0, MPI_INT, source, tag, WORLD, MPI_STATUS_IGNORE); }
static void send_to(int destination, int tag) { MPI_Send(NULL, 0, MPI_INT, destination, tag, WORLD); }

/* ---- Deadlocks ---- */

static void ring(void) { puts("waiting"), receive(left, 3); }

static void all_connected(void) {
    nap(rank * 80);
    for (int peer = 0; peer < size; peer++) send_to(peer, 0);
    receive(left, 3);
}

static void large_sends(void) { MPI_Send(blank(4 * MiB), 4 * MiB, MPI_INT, right, 5, WORLD); }

static void too_many_short_sends(void) {
    for (int *data = blank(250);;) MPI_Send(data, 250, MPI_INT, right, 6, WORLD);
}

static void wrong_tag(void) {
    if (rank == 0) send_to(1, 7), receive(1, 0);
    if (rank == 1) receive(0, 8);
}

static void wrong_communicator(void) {
    MPI_Comm other;
    MPI_Comm_dup(WORLD, &other);
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 7, other), receive(1, 0);
    if (rank == 1) receive(0, 7);
}

static void missed_barrier(void) {
    if (rank == 0) receive(MPI_ANY_SOURCE, MPI_ANY_TAG);
    MPI_Barrier(WORLD);
}

static void sender_finalizes(void) {
    if (rank == 1) MPI_Probe(0, 4, WORLD, MPI_STATUS_IGNORE);
}

static void *receive_too(void *unused) { return receive(left, 2), unused; }

static void every_thread_waits(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, receive_too, NULL);
    receive(left, 1);
}

static void *idle(void *unused) { return pause(), unused; }

/* As with OpenMP: at this thread level, the idle thread may not call MPI. */
static void beside_an_idle_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    receive(left, 1);
}

static void *receive_in_vain(void *unused) { return receive(left, 1), unused; }

/* At this thread level the first thread may call MPI, but it waits for one that never returns. */
static void joining_a_thread_that_waits(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, receive_in_vain, NULL);
    pthread_join(thread, NULL);
}

/* ---- No deadlocks ---- */

static void one_sleeps(void) {
    if (rank == 0) puts("asleep"), nap(LONG_ENOUGH), send_to(1, 0);
    if (rank == 1) receive(0, 0);
    MPI_Barrier(WORLD);
}

static void one_polls(void) {
    MPI_Request request;
    if (rank == 1) receive(0, 0), send_to(0, 0);
    if (rank == 1) return;
    MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &request);
    int done;
    for (double began = MPI_Wtime(); MPI_Wtime() - began < LONG_ENOUGH / 1e3; nap(1))
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    send_to(1, 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void *send_later(void *unused) { return nap(LONG_ENOUGH), send_to(1, 0), unused; }

static void a_thread_sends_later(void) {
    pthread_t thread;
    if (rank == 0) pthread_create(&thread, NULL, send_later, NULL), receive(1, 0), pthread_join(thread, NULL);
    if (rank == 1) receive(0, 0), send_to(0, 0);
}

/* Rank 1 is stopped within its receive, and the message for it stays in flight. */
static void one_is_stopped(void) {
    int pid = getpid();
    MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD);
    if (rank == 1) receive(0, 0), send_to(0, 0);
    if (rank == 1) return;
    nap(1200);
    kill(pid, SIGSTOP);
    if (fork() == 0) nap(LONG_ENOUGH), kill(pid, SIGCONT), _exit(0);
    send_to(1, 0), receive(1, 0);
}

/* Each rank is nearly always blocked, and always in the same receive. */
static void slow_rally(void) {
    for (int turn = 0; turn < LONG_ENOUGH / 100; turn++)
        if (turn % 2 == rank) nap(100), send_to(right, 0);
        else receive(left, 0);
}

/* The same in shared memory, where a barrier may send no message at all. */
static void slow_barriers(void) {
    for (int turn = 0; turn < LONG_ENOUGH / 100; turn++) {
        if (turn % 2 == rank) nap(100);
        MPI_Barrier(WORLD);
    }
}

static void long_message(void) {
    if (rank == 0) MPI_Send(blank(4 * MiB), 4 * MiB, MPI_INT, 1, 0, WORLD), receive(1, 0);
    if (rank == 1) MPI_Recv(blank(4 * MiB), 4 * MiB, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE), send_to(0, 0);
}

/* One wait of many steps, none of which is a message. */
static void long_reductions(void) {
    int *data = blank(4 * MiB);
    puts("reducing");
    for (double began = MPI_Wtime(); data[0];) {
        data[0] = MPI_Wtime() - began < 1.2;
        MPI_Allreduce(MPI_IN_PLACE, data, 4 * MiB, MPI_INT, MPI_MIN, WORLD);
    }
}

static const Case CASES[] = {
    CASE(ring, .ranks = 6),
    CASE(all_connected, .ranks = 12),
    CASE(large_sends, .ranks = 2),
    CASE(too_many_short_sends, .ranks = 2),
        CASE(wrong_tag, .ranks = 2),
    CASE(wrong_communicator, .ranks = 2),
    CASE(missed_barrier, .ranks = 5),
    CASE(sender_finalizes, .ranks = 2),
    CASE(every_thread_waits, .ranks = 2, .threads = true),
    CASE(beside_an_idle_thread, .ranks = 2),
    CASE(joining_a_thread_that_waits, .ranks = 2, .threads = true),
    CASE(one_sleeps, .ranks = 3),
    CASE(one_polls, .ranks = 2),
    CASE(a_thread_sends_later, .ranks = 2, .threads = true),
    CASE(one_is_stopped, .ranks = 2),
    CASE(long_reductions, .ranks = 2),
    CASE(long_message, .ranks = 2),
    CASE(slow_rally, .ranks = 2),
    CASE(slow_barriers, .ranks = 2),
};

int main(int argc, char **argv) { return check_main(argc, argv, CASES, LENGTH(CASES)); }
