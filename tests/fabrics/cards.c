/* What only a real RDMA stack can show. tests/fabrics/run starts these in the guest. */
#include "check.h"
#include <signal.h>
#include <unistd.h>

enum { WORDS = 64 * KiB };

/* The number after `label` in a file of /proc or /sys. */
static long long number_in(const char *path, const char *label) {
    char text[4096] = {0};
    FILE *file = fopen(path, "r");
    expect(file && fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, label), true);
    fclose(file);
    return atoll(strstr(text, label) + strlen(label));
}

static bool is_stopped(int pid) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    expect(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1, true);
    fclose(file);
    return state == 'T';
}

static long *open_window(MPI_Win *window) {
    long *words;
    MPI_Win_allocate(WORDS * sizeof *words, sizeof *words, MPI_INFO_NULL, WORLD, &words, window);
    memset(words, 0, WORDS * sizeof *words);
    MPI_Barrier(WORLD);
    return words;
}

/* One epoch of rank 0 on rank 1. Word 0 counts the epochs that had atomics. */
static void visit(MPI_Win window, long round, bool with_atomics) {
    static long out[WORDS], in[WORDS];
    const int counts[] = {1, 100, WORDS - 1};
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, with_atomics ? 0 : MPI_MODE_NOCHECK, window);
    for (int c = 0; c < LENGTH(counts); c++) {
        for (int i = 0; i < counts[c]; i++) out[i] = round * WORDS + c + i;
        MPI_Put(out, counts[c], MPI_LONG, 1, 1, counts[c], MPI_LONG, window);
        MPI_Win_flush(1, window);
        MPI_Get(in, counts[c], MPI_LONG, 1, 1, counts[c], MPI_LONG, window);
        MPI_Win_flush(1, window);
        expect(memcmp(in, out, counts[c] * sizeof *in), 0);
    }
    if (with_atomics) {
        long ten = 10, added = round + 10, next = round + 1, fetched, swapped;
        MPI_Fetch_and_op(&ten, &fetched, MPI_LONG, 1, 0, MPI_SUM, window);
        MPI_Compare_and_swap(&next, &added, &swapped, MPI_LONG, 1, 0, window);
        MPI_Win_flush(1, window);
        expect(fetched, round);
        expect(swapped, added);
    }
    MPI_Win_unlock(1, window);
}

/* The first visit makes the connections, which the target must accept. During the second it is stopped. No message is sent
 * between the two, since UCX's flush waits for earlier messages too, and those may need the target's processor. */
static void visit_stopped_peer(bool with_atomics) {
    MPI_Win window;
    long *words = open_window(&window);
    int pid = getpid();
    MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        visit(window, 0, with_atomics);
        kill(pid, SIGSTOP);
        while (!is_stopped(pid)) nap(10);
        visit(window, 1, with_atomics);
        expect(is_stopped(pid), true);
        kill(pid, SIGCONT);
    }
    MPI_Barrier(WORLD);
    if (rank == 1) expect(words[0], with_atomics ? 2 : 0), expect(words[1], WORDS + 2);
    MPI_Win_free(&window);
}

static void stopped_peer_transfers(void) { visit_stopped_peer(false); }
static void stopped_peer_atomics(void) { visit_stopped_peer(true); }

/* All ranks, the owner too, update the same words. A holder naps, so that those who wait for its lock park. */
static void contention(void) {
    enum { TURNS = 10, RUN = 100 };
    MPI_Win window;
    long *words = open_window(&window), ones[RUN], value;
    for (int i = 0; i < RUN; i++) ones[i] = 1;
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
        MPI_Win_flush(0, window);
        if (turn == 1 && rank == 1) nap(2000);
        value++;
        MPI_Put(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window);
        MPI_Win_unlock(0, window);

        value = turn * size + rank;
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Accumulate(&value, 1, MPI_LONG, 0, 1, 1, MPI_LONG, MPI_MAX, window);
        MPI_Accumulate(ones, turn ? 1 : RUN, MPI_LONG, 0, 2, turn ? 1 : RUN, MPI_LONG, MPI_SUM, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) {
        expect(words[0], TURNS * size), expect(words[1], TURNS * size - 1);
        expect(words[2], TURNS * size), expect(words[1 + RUN], size);
    }
    MPI_Win_free(&window);
}

/* Soft-RoCE sends again whatever is in flight each time that a timer of two seconds ends. Each atomic still counts once. */
static void repeated_atomics(void) {
    MPI_Win window;
    long *words = open_window(&window), one = 1, before, done = 0;
    MPI_Win_lock_all(0, window);
    for (double end = MPI_Wtime() + 9; MPI_Wtime() < end; done++) {
        MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, rank, MPI_SUM, window);
        MPI_Win_flush(0, window);
        expect(before, done);
    }
    MPI_Win_unlock_all(window);
    MPI_Bcast(&done, 1, MPI_LONG, 1, WORLD);
    if (rank == 0) expect(words[1], done);
    MPI_Win_free(&window);
}

static void notified_puts(void) {
    static long out[WORDS];
    const int counts[] = {1, 8 * KiB, WORDS};
    MPI_Win window;
    MPI_Request arrival;
    long *words = open_window(&window);
    MPIX_Notify_init(window, 0, 7, 1, &arrival);
    MPI_Win_lock_all(0, window);
    for (int c = 0; c < LENGTH(counts); c++) {
        for (int i = 0; i < counts[c]; i++) out[i] = c + i + 1;
        if (rank == 0) MPIX_Put_notify(out, counts[c], MPI_LONG, 1, 0, counts[c], MPI_LONG, window, 7), MPI_Win_flush(1, window);
        if (rank == 1) MPI_Start(&arrival), MPI_Wait(&arrival, MPI_STATUS_IGNORE);
        if (rank == 1) expect(memcmp(words, out, counts[c] * sizeof *out), 0);
        MPI_Barrier(WORLD);
    }
    MPI_Win_unlock_all(window);
    MPI_Request_free(&arrival);
    MPI_Win_free(&window);
}

enum { LONG_MESSAGE = MiB };

static void send_long_message(int *data) {
    rank ? MPI_Recv(data, LONG_MESSAGE, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE) : MPI_Send(data, LONG_MESSAGE, MPI_INT, 1, 0, WORLD);
    expect_pattern(data, 0, LONG_MESSAGE);
    MPI_Barrier(WORLD);
}

/* The buffer stays pinned after its first message, and later ones pin nothing more. */
static void registered_once(void) {
    const long long kib = LONG_MESSAGE * sizeof(int) / KiB;
    int *data = rank ? blank(LONG_MESSAGE) : fill(blank(LONG_MESSAGE), 0, LONG_MESSAGE);
    MPI_Barrier(WORLD);
    long long before = number_in("/proc/self/status", "VmPin:");
    send_long_message(data);
    long long after_first = number_in("/proc/self/status", "VmPin:");
    for (int again = 0; again < 3; again++) send_long_message(data);
    expect(after_first - before >= kib, true);
    expect(number_in("/proc/self/status", "VmPin:") - after_first < kib, true);
}

static void two_cards(void) {
    const char *counters[] = {"/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts",
                              "/sys/class/infiniband/rxe1/ports/1/hw_counters/sent_pkts"};
    int *data = rank ? blank(LONG_MESSAGE) : fill(blank(LONG_MESSAGE), 0, LONG_MESSAGE);
    long long packets[2];
    for (int card = 0; card < 2; card++) packets[card] = -number_in(counters[card], "");
    MPI_Barrier(WORLD);
    send_long_message(data);
    nap(100); /* The kernel keeps a counter's value for a while. */
    for (int card = 0; card < 2; card++) packets[card] += number_in(counters[card], "");
    if (rank == 0) printf("rxe0 sent %lld packets, and rxe1 %lld\n", packets[0], packets[1]);
    expect(3 * packets[0] > packets[0] + packets[1] && 3 * packets[1] > packets[0] + packets[1], true);
}

int main(int argc, char **argv) {
    const Case cases[] = {
        CASE(stopped_peer_transfers, .ranks = 2), CASE(stopped_peer_atomics, .ranks = 2), CASE(contention, .ranks = 3),
        CASE(notified_puts, .ranks = 2),          CASE(registered_once, .ranks = 2),      CASE(two_cards, .ranks = 2),
        CASE(repeated_atomics, .ranks = 3),
    };
    return check_main(argc, argv, cases, LENGTH(cases));
}
