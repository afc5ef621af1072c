/* What a rank does for its peers while it computes, what that costs, and what threads may not do. See check.h for usage. */
#include "check.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

enum { COUNT = MiB };

static void tell(const char *name) { close(creat(name, 0600)); }

/* Stays outside MPI until another rank has told `name`. */
static void compute_until(const char *name) {
    for (int waited = 0; access(name, F_OK); waited++) expect(waited < 30000, true), nap(1);
}

/* A number from the status of the progress thread, or -1 if there is no such thread. */
static long long of_progress_thread(const char *format) {
    long long found = -1;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], line[200];
        sprintf(path, "/proc/self/task/%s/status", task->d_name);
        FILE *status = fopen(path, "r");
        if (!status) continue;
        if (fgets(line, sizeof line, status) && strstr(line, "weft-progress"))
            while (fgets(line, sizeof line, status)) sscanf(line, format, &found);
        fclose(status);
    }
    closedir(tasks);
    return found;
}

/* Every other int, so that neither side can finish the transfer alone. */
static MPI_Datatype spaced(void) {
    MPI_Datatype type;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &type), MPI_Type_commit(&type);
    return type;
}

static void long_message(int computes) {
    int *data = rank == 0 ? fill(blank(2 * COUNT), 0, 2 * COUNT) : blank(2 * COUNT);
    MPI_Request request;
    if (rank == 0) MPI_Isend(data, 1, spaced(), 1, 0, WORLD, &request);
    else MPI_Irecv(data, 1, spaced(), 0, 0, WORLD, &request);
    if (rank == computes) compute_until("done");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    tell("done");
    for (int at = 0; at < 2 * COUNT; at += 2) expect(data[at], pattern(0, at));
}
static void sender_computes(void) { long_message(0); }
static void receiver_computes(void) { long_message(1); }

static void target_computes(void) {
    static int cells[1000], got[1000], ones[1000];
    MPI_Win window;
    MPI_Win_create(fill(cells, rank, 1000), sizeof cells, sizeof(int), MPI_INFO_NULL, WORLD, &window);
    if (rank == 0) {
        for (int at = 0; at < 1000; at++) ones[at] = 1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Accumulate(ones, 1000, MPI_INT, 1, 0, 1000, MPI_INT, MPI_SUM, window), MPI_Win_flush(1, window);
        MPI_Get(got, 1000, MPI_INT, 1, 0, 1000, MPI_INT, window);
        MPI_Win_unlock(1, window);
        for (int at = 0; at < 1000; at++) expect(got[at], pattern(1, at) + 1);
        tell("done");
    }
    compute_until("done");
    MPI_Win_free(&window);
}

static void never_needed(void) {
    for (int round = 0, in, sum; round < 1000; round++) {
        MPI_Request request;
        MPI_Irecv(&in, 1, MPI_INT, left, 0, WORLD, &request), MPI_Send(&round, 1, MPI_INT, right, 0, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Allreduce(&in, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    }
    MPI_Sendrecv(blank(COUNT), COUNT, MPI_INT, right, 0, blank(COUNT), COUNT, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    expect(of_progress_thread("Pid: %lld"), -1);
}

static void asleep_and_deaf_to_signals(void) {
    const char *sleeps = "voluntary_ctxt_switches: %lld";
    sender_computes();
    if (rank == 1) return;
    long long blocked = of_progress_thread("SigBlk: %llx"), before = -1, after = of_progress_thread(sleeps);
    expect(after >= 0, true);
    for (int *number = (int[]){SIGINT, SIGTERM, SIGALRM, SIGUSR1, SIGCHLD, 0}; *number; number++) expect(blocked >> (*number - 1) & 1, 1);
    for (int looks = 0; before != after; looks++) {
        expect(looks < 50, true);
        before = after, nap(200), after = of_progress_thread(sleeps);
    }
}

static void *barrier(void *code) {
    *(int *)code = MPI_Barrier(WORLD);
    tell("returned");
    return NULL;
}

/* Rank 1 comes only once one of rank 0's two calls has returned, which it can only do with an error. */
static void two_threads_in_one_collective(void) {
    int codes[2];
    pthread_t other;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 1) {
        compute_until("returned");
        expect(MPI_Barrier(WORLD), MPI_SUCCESS);
        return;
    }
    pthread_create(&other, NULL, barrier, &codes[0]), barrier(&codes[1]), pthread_join(other, NULL);
    expect((codes[0] == MPI_SUCCESS) + (codes[1] == MPI_SUCCESS), 1);
}

int main(int argc, char **argv) {
    const Case cases[] = {
        CASE(sender_computes, .ranks = 2),
        CASE(receiver_computes, .ranks = 2),
        CASE(target_computes, .ranks = 2),
        CASE(never_needed, .ranks = 2),
        CASE(asleep_and_deaf_to_signals, .ranks = 2),
        CASE(two_threads_in_one_collective, .ranks = 2, .threads = true),
    };
    return check_main(argc, argv, cases, LENGTH(cases));
}
