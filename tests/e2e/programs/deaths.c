/* Every kind of call, in a job that loses rank 2. Run it with `mpiexec --with-ft ulfm`. */
#include "require.h"

#include <mpi-ext.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

enum { VICTIM = 2, LONG = 512 * KiB };
#define FAILED MPIX_ERR_PROC_FAILED
#define REVOKED MPIX_ERR_REVOKED
#define expect_class(call, class) expect(class_of(call), class)
#define succeeds(call) expect_class(call, MPI_SUCCESS)

static void die(int number) { (void)number, raise(SIGKILL); }

static void die_in(int milliseconds) {
    signal(SIGALRM, die);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000 * milliseconds}, NULL);
}

/* No rank leaves before all have come, and none fails because another has left and died. */
static void meet(void) { MPIX_Comm_agree(WORLD, &(int){1}); }

static MPI_Comm tolerant_copy(void) {
    MPI_Comm comm;
    return_errors();
    MPI_Comm_dup(WORLD, &comm);
    meet();
    return comm;
}

static int failures(MPI_Comm comm) {
    MPI_Group group;
    int count;
    succeeds(MPIX_Comm_get_failed(comm, &group));
    MPI_Group_size(group, &count);
    MPI_Group_free(&group);
    return count;
}

/* The victim dies here, and the others go on once they know. */
static void lose_the_victim(void) {
    meet();
    if (rank == VICTIM) die(0);
    while (failures(WORLD) == 0) nap(1);
}

static void messages_with_the_dead(void) {
    MPI_Comm comm = tolerant_copy();
    int *data = blank(LONG), word = UNTOUCHED, flag;
    MPI_Request requests[4], persistent;
    MPI_Status statuses[4];
    if (rank == VICTIM) {
        MPI_Send(&rank, 1, MPI_INT, 0, 1, comm);
        MPI_Isend(data, LONG, MPI_INT, 0, 2, comm, requests);
    } else {
        MPI_Issend(&rank, 1, MPI_INT, VICTIM, 0, comm, &requests[0]);
        MPI_Isend(data, LONG, MPI_INT, VICTIM, 0, comm, &requests[1]);
        MPI_Irecv(&word, 1, MPI_INT, VICTIM, 0, comm, &requests[2]);
    }
    lose_the_victim();
    succeeds(MPI_Isend(&rank, 1, MPI_INT, VICTIM, 0, comm, &requests[3]));
    expect(MPI_Waitall(4, requests, statuses), MPI_ERR_IN_STATUS);
    for (int at = 0; at < 4; at++) expect_class(statuses[at].MPI_ERROR, FAILED), require(requests[at] == MPI_REQUEST_NULL);
    if (rank == 0) {
        succeeds(MPI_Recv(&word, 1, MPI_INT, VICTIM, 1, comm, MPI_STATUS_IGNORE));
        expect(word, VICTIM);
        expect_class(MPI_Recv(data, LONG, MPI_INT, VICTIM, 2, comm, MPI_STATUS_IGNORE), FAILED);
    }
    int code = MPI_Send(&rank, 1, MPI_INT, VICTIM, 0, comm);
    require(class_of(code) == FAILED && says(code, "rank 2"));
    expect_class(MPI_Probe(VICTIM, 0, comm, MPI_STATUS_IGNORE), FAILED);
    expect_class(MPI_Iprobe(MPI_ANY_SOURCE, 0, comm, &flag, MPI_STATUS_IGNORE), FAILED);
    expect_class(MPI_Sendrecv_replace(&word, 1, MPI_INT, VICTIM, 0, VICTIM, 0, comm, MPI_STATUS_IGNORE), FAILED);
    MPI_Send_init(&rank, 1, MPI_INT, VICTIM, 0, comm, &persistent);
    for (int round = 0; round < 2; round++) {
        succeeds(MPI_Start(&persistent));
        expect_class(MPI_Wait(&persistent, MPI_STATUS_IGNORE), FAILED);
    }
    MPI_Precv_init(data, 2, 8, MPI_INT, VICTIM, 0, comm, MPI_INFO_NULL, &persistent);
    succeeds(MPI_Start(&persistent));
    expect_class(MPI_Wait(&persistent, MPI_STATUS_IGNORE), FAILED);
    succeeds(MPI_Comm_free(&comm));
}

static void waitall_leaves_the_rest_pending(void) {
    MPI_Comm comm = tolerant_copy();
    int words[2];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    if (rank == VICTIM) nap(50), die(0);
    MPI_Irecv(&words[0], 1, MPI_INT, 1 - rank, 0, comm, &requests[0]);
    MPI_Irecv(&words[1], 1, MPI_INT, VICTIM, 0, comm, &requests[1]);
    expect(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    expect(statuses[0].MPI_ERROR, MPI_ERR_PENDING);
    expect_class(statuses[1].MPI_ERROR, FAILED);
    meet();
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, comm);
    succeeds(MPI_Waitall(2, requests, statuses));
    expect(words[0], 1 - rank);
}

static void wildcards(void) {
    MPI_Comm comm = tolerant_copy();
    int word = UNTOUCHED, flag, index, acknowledged;
    MPI_Request request;
    MPI_Group group;
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &request);
    lose_the_victim();
    expect_class(MPI_Test(&request, &flag, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED_PENDING);
    expect(flag, false);
    expect_class(MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED_PENDING);
    expect(MPI_Testall(1, &request, &flag, MPI_STATUSES_IGNORE), MPI_ERR_IN_STATUS);
    require(index == 0 && !flag && request != MPI_REQUEST_NULL);
    expect_class(MPI_Recv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, MPI_STATUS_IGNORE), FAILED);
    succeeds(MPIX_Comm_ack_failed(comm, 0, &acknowledged));
    expect(acknowledged, 0);
    expect_class(MPIX_Comm_agree(comm, &flag), FAILED);
    succeeds(MPIX_Comm_failure_ack(comm));
    succeeds(MPIX_Comm_agree(comm, &flag));
    MPIX_Comm_failure_get_acked(comm, &group);
    MPI_Group_size(group, &acknowledged);
    expect(acknowledged, 1);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, comm);
    succeeds(MPI_Wait(&request, MPI_STATUS_IGNORE));
    expect(word, 1 - rank);
}

/* No rank dies. Long sends, matched probes and collectives that wait for the living all end. */
static void revoking_ends_everything(void) {
    MPI_Comm comm = tolerant_copy(), copy;
    int *data = blank(LONG), *more = blank(LONG), flag = 1;
    MPI_Request requests[3];
    MPI_Message message;
    for (int round = 0; round < 40; round++) MPI_Barrier(comm);
    MPI_Isend(data, LONG, MPI_INT, right, 0, comm, &requests[0]);
    MPI_Issend(&rank, 1, MPI_INT, right, 1, comm, &requests[1]);
    MPI_Mprobe(left, 0, comm, &message, MPI_STATUS_IGNORE);
    meet();
    if (rank == 0) nap(50), MPIX_Comm_revoke(comm);
    expect_class(MPI_Allreduce(MPI_IN_PLACE, more, LONG, MPI_INT, MPI_SUM, comm), REVOKED);
    succeeds(MPI_Ibarrier(comm, &requests[2]));
    for (int at = 0; at < 3; at++) expect_class(MPI_Wait(&requests[at], MPI_STATUS_IGNORE), REVOKED);
    expect_class(MPI_Mrecv(more, LONG, MPI_INT, &message, MPI_STATUS_IGNORE), REVOKED);
    expect_class(MPI_Send(&rank, 1, MPI_INT, right, 0, comm), REVOKED);
    expect_class(MPI_Recv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm, MPI_STATUS_IGNORE), REVOKED);
    expect_class(MPI_Bcast(&flag, 1, MPI_INT, rank, comm), REVOKED);
    expect_class(MPI_Comm_dup(comm, &copy), REVOKED);
    succeeds(MPIX_Comm_ishrink(comm, &copy, &requests[0]));
    succeeds(MPIX_Comm_iagree(comm, &flag, &requests[1]));
    succeeds(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    succeeds(MPI_Comm_free(&comm));
    succeeds(MPI_Barrier(copy));
    lose_the_victim();
}

/* No rank revokes, so each must learn of the death by itself. The buffers are then unmapped. */
static void long_collectives(void) {
    MPI_Comm comm = tolerant_copy();
    int *out = blank(LONG), *in = blank(LONG), code = MPI_SUCCESS;
    if (rank == VICTIM) die_in(150);
    for (int round = 0; code == MPI_SUCCESS; round++)
        code = round % 3 == 0   ? MPI_Bcast(in, LONG, MPI_INT, round % size, comm)
               : round % 3 == 1 ? MPI_Alltoall(out, LONG / size, MPI_INT, in, LONG / size, MPI_INT, comm)
                                : MPI_Allreduce(out, in, LONG, MPI_INT, MPI_MAX, comm);
    expect_class(code, FAILED);
    fill(in, rank, LONG);
    meet();
    expect_pattern(in, rank, LONG);
}

static void constructors(void) {
    MPI_Comm comm = tolerant_copy(), half, made;
    MPI_Group all, living;
    MPI_Request request;
    MPI_Win win;
    MPI_File file;
    MPI_Comm_split(comm, rank % 2, 0, &half);
    MPI_Comm_group(comm, &all);
    meet();
    if (rank == VICTIM) nap(50), die(0);
    /* The odd half has lost nobody, and its leader's partner is alive. */
    expect_class(MPI_Intercomm_create(half, 0, comm, 1 - rank % 2, 0, &made), FAILED);
    expect_class(MPI_Comm_create_group(comm, all, 0, &made), FAILED);
    expect_class(MPI_Comm_split(comm, 0, 0, &made), FAILED);
    succeeds(MPI_Comm_idup(comm, &made, &request));
    expect_class(MPI_Wait(&request, MPI_STATUS_IGNORE), FAILED);
    expect_class(MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win), FAILED);
    expect_class(MPI_File_open(comm, "never", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file), FAILED);
    MPI_Group_excl(all, 1, (int[]){VICTIM}, &living);
    succeeds(MPI_Comm_create_group(comm, living, 0, &made));
    succeeds(MPI_Barrier(made));
    expect_class(MPI_Barrier(half), rank % 2 ? MPI_SUCCESS : FAILED);
}

static void intercommunicator(void) {
    MPI_Comm comm = tolerant_copy(), half, inter, shrunken;
    int flag = ~(1 << rank), remote;
    MPI_Comm_split(comm, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, comm, 1 - rank % 2, 0, &inter);
    lose_the_victim();
    expect_class(MPI_Barrier(inter), FAILED);
    expect_class(MPIX_Comm_agree(inter, &flag), FAILED);
    expect(flag, rank % 2 ? ~0x11 : ~0x0a);
    succeeds(MPIX_Comm_shrink(inter, &shrunken));
    MPI_Comm_remote_size(shrunken, &remote);
    expect(remote, 2);
    succeeds(MPI_Barrier(shrunken));
}

static MPI_Win tolerant_window(long **cell) {
    MPI_Win win;
    MPI_Win_allocate(64 * KiB, sizeof(long), MPI_INFO_NULL, tolerant_copy(), cell, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    return win;
}

/* The victim dies amid accumulates, with rank 0's lock. */
static void lock_of_the_dead(void) {
    static long ones[8 * KiB];
    long *cell, one = 1, before;
    MPI_Win win = tolerant_window(&cell);
    if (rank == VICTIM) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    meet();
    if (rank == VICTIM)
        for (die_in(100);; MPI_Win_flush(0, win)) MPI_Accumulate(ones, LENGTH(ones), MPI_LONG, 0, 0, LENGTH(ones), MPI_LONG, MPI_SUM, win);
    succeeds(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
    succeeds(MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 0, MPI_SUM, win));
    succeeds(MPI_Win_unlock(0, win));
    meet();
    if (rank == 0) expect(*cell, size - 1);
    expect_class(MPI_Win_lock(MPI_LOCK_SHARED, VICTIM, 0, win), FAILED);
    succeeds(MPI_Win_lock_all(0, win));
    MPI_Put(&one, 1, MPI_LONG, VICTIM, 0, 1, MPI_LONG, win);
    expect_class(MPI_Win_flush(VICTIM, win), FAILED);
    succeeds(MPI_Get(&before, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win));
    succeeds(MPI_Win_flush(0, win));
    expect(before, size - 1);
    MPI_Win_unlock_all(win);
    expect_class(MPI_Win_fence(0, win), FAILED);
    succeeds(MPI_Win_free(&win));
}

static void epochs_with_the_dead(void) {
    long *cell;
    void *received;
    MPI_Win win = tolerant_window(&cell);
    MPI_Group all;
    MPIX_Channel channel;
    MPIX_Channel_create(WORLD, right, left, 8, MPI_INFO_NULL, &channel);
    MPI_Win_get_group(win, &all);
    meet();
    if (rank == VICTIM) nap(50), die(0);
    int code = MPI_SUCCESS;
    while (code == MPI_SUCCESS) MPIX_Channel_start(channel), code = MPIX_Channel_wait(channel, &received);
    expect_class(code, FAILED);
    succeeds(MPIX_Channel_free(&channel));
    succeeds(MPI_Win_post(all, 0, win));
    expect_class(MPI_Win_start(all, 0, win), FAILED);
    expect_class(MPI_Win_wait(win), FAILED);
    succeeds(MPI_Win_free(&win));
}

static void files(void) {
    MPI_Comm comm = tolerant_copy();
    MPI_File file;
    int *data = fill(blank(KiB), rank, KiB), code = MPI_SUCCESS;
    MPI_File_open(comm, "shared", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_set_atomicity(file, true);
    meet();
    if (rank == VICTIM) die_in(100);
    while (code == MPI_SUCCESS) {
        succeeds(MPI_File_write_shared(file, data, 1, MPI_INT, MPI_STATUS_IGNORE));
        code = MPI_File_write_at_all(file, MiB + rank * 4 * KiB, data, KiB, MPI_INT, MPI_STATUS_IGNORE);
    }
    expect_class(code, FAILED);
    succeeds(MPI_File_write_shared(file, data, 1, MPI_INT, MPI_STATUS_IGNORE));
    expect_class(MPI_File_close(&file), FAILED);
    require(file == MPI_FILE_NULL && access("shared", F_OK) != 0);
}

static void *reduce_until_a_death(void *given) {
    MPI_Comm comm = *(MPI_Comm *)given, living;
    int one = 1, sum;
    while (MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS) {}
    succeeds(MPIX_Comm_shrink(comm, &living));
    succeeds(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, living));
    expect(sum, size - 1);
    return NULL;
}

static void threads(void) {
    MPI_Comm comms[3];
    pthread_t all[3];
    for (int at = 0; at < 3; at++) comms[at] = tolerant_copy();
    if (rank == VICTIM) die_in(100);
    for (int at = 0; at < 3; at++) pthread_create(&all[at], NULL, reduce_until_a_death, &comms[at]);
    for (int at = 0; at < 3; at++) pthread_join(all[at], NULL);
}

static MPI_Comm spawn_self(MPI_Comm parents, int children, char *role, char *argument) {
    char self[4096] = "";
    MPI_Comm inter;
    require(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    succeeds(MPI_Comm_spawn(self, (char *[]){role, argument, NULL}, children, MPI_INFO_NULL, 0, parents, &inter, MPI_ERRCODES_IGNORE));
    return inter;
}

/* Each replacement takes the place of the rank that has died, and the first one dies too. */
static void go_on_with_replacements(MPI_Comm whole, int deaths) {
    for (; deaths < 2; deaths++) {
        MPI_Comm living;
        int place;
        MPI_Comm_rank(whole, &place);
        MPIX_Comm_agree(whole, &(int){1});
        if (place == VICTIM) die(0);
        expect_class(MPI_Recv(NULL, 0, MPI_INT, VICTIM, 0, whole, MPI_STATUS_IGNORE), FAILED);
        succeeds(MPIX_Comm_shrink(whole, &living));
        succeeds(MPI_Intercomm_merge(spawn_self(living, 1, "--replacement", deaths ? "2" : "1"), false, &whole));
    }
    int one = 1, sum;
    succeeds(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, whole));
    expect(sum, 3);
}

static void replacements(void) { go_on_with_replacements(tolerant_copy(), 0); }

static int replace(int deaths) {
    MPI_Comm parent, whole;
    MPI_Init(NULL, NULL);
    MPI_Comm_get_parent(&parent);
    MPI_Comm_set_errhandler(parent, MPI_ERRORS_RETURN);
    succeeds(MPI_Intercomm_merge(parent, true, &whole));
    go_on_with_replacements(whole, deaths);
    return MPI_Finalize();
}

enum { WORKERS = 3 };

/* A worker does its part of a reduction, and ends without disconnecting. The first may die instead, when it is told to. */
static int work(bool has_a_death) {
    MPI_Comm parent, whole;
    int word = WORKERS;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_get_parent(&parent);
    MPI_Intercomm_merge(parent, true, &whole);
    MPI_Comm_set_errhandler(whole, MPI_ERRORS_RETURN);
    MPI_Comm_free(&parent);
    if (has_a_death && rank == 0) MPI_Recv(NULL, 0, MPI_INT, 0, 0, whole, MPI_STATUS_IGNORE), die(0);
    if (!has_a_death) succeeds(MPI_Reduce(&word, NULL, 1, MPI_INT, MPI_SUM, 0, whole));
    MPI_Comm_free(&whole);
    return MPI_Finalize();
}

/* Returns once this rank has lost all workers, which takes a backend that reports a close. */
static void outlive_workers(MPI_Comm whole) {
    for (int worker = size; worker < size + WORKERS; worker++)
        expect_class(MPI_Recv(NULL, 0, MPI_INT, worker, 1, whole, MPI_STATUS_IGNORE), FAILED);
}

static void pass_on_to_any_source(MPI_Comm whole) {
    int word;
    succeeds(MPI_Sendrecv(&rank, 1, MPI_INT, right, 2, &word, 1, MPI_INT, MPI_ANY_SOURCE, 2, whole, MPI_STATUS_IGNORE));
    expect(word, left);
}

static void an_orderly_end_is_no_death(void) {
    MPI_Comm whole;
    int zero = 0, sum;
    succeeds(MPI_Intercomm_merge(spawn_self(tolerant_copy(), WORKERS, "--worker", "0"), false, &whole));
    outlive_workers(whole);
    expect(failures(whole), 0);
    pass_on_to_any_source(whole);
    succeeds(MPI_Reduce(&zero, &sum, 1, MPI_INT, MPI_SUM, 0, whole));
    if (rank == 0) expect(sum, WORKERS * WORKERS);
    lose_the_victim();
}

static void a_death_before_an_orderly_end(void) {
    MPI_Comm whole, living;
    int count;
    succeeds(MPI_Intercomm_merge(spawn_self(tolerant_copy(), WORKERS, "--worker", "1"), false, &whole));
    meet();
    if (rank == 0) MPI_Send(NULL, 0, MPI_INT, size, 0, whole);
    outlive_workers(whole);
    expect(failures(whole), 1);
    expect_class(MPI_Barrier(whole), FAILED);
    succeeds(MPIX_Comm_ack_failed(whole, 1, &count));
    pass_on_to_any_source(whole);
    succeeds(MPIX_Comm_agree(whole, &(int){1}));
    succeeds(MPIX_Comm_shrink(whole, &living));
    MPI_Comm_size(living, &count);
    expect(count, size);
    lose_the_victim();
}

static void never_starts(void) {
    if (atoi(getenv("PMI_RANK")) == VICTIM) die(0);
}

static void death_before_init(void) {
    int *survives, found;
    return_errors();
    MPI_Comm_get_attr(WORLD, MPIX_FT, &survives, &found);
    require(found && *survives);
    expect_class(MPI_Barrier(WORLD), FAILED);
}

static void death_in_finalize(void) {
    meet();
    if (rank == VICTIM) die_in(20);
    if (rank == 0) nap(200);
}

static void aborts_itself(void) {
    MPI_Comm comm = tolerant_copy();
    if (rank == VICTIM) MPI_Abort(MPI_COMM_SELF, 3);
    expect_class(MPI_Barrier(comm), FAILED);
}

static const Case CASES[] = {
    CASE(messages_with_the_dead, .ranks = 3),
    CASE(waitall_leaves_the_rest_pending, .ranks = 3),
    CASE(wildcards, .ranks = 3),
    CASE(revoking_ends_everything, .ranks = 3),
    CASE(long_collectives, .ranks = 4),
    CASE(constructors, .ranks = 4),
    CASE(intercommunicator, .ranks = 5),
    CASE(lock_of_the_dead, .ranks = 4),
    CASE(epochs_with_the_dead, .ranks = 4),
    CASE(files, .ranks = 3),
    CASE(threads, .ranks = 3, .threads = true),
    CASE(replacements, .ranks = 3),
    CASE(an_orderly_end_is_no_death, .ranks = 3),
    CASE(a_death_before_an_orderly_end, .ranks = 3),
    CASE(death_before_init, .ranks = 3, .before_init = never_starts),
    CASE(death_in_finalize, .ranks = 4),
    CASE(aborts_itself, .ranks = 3),
};

int main(int argc, char **argv) {
    if (argc == 3 && !strcmp(argv[1], "--replacement")) return replace(atoi(argv[2]));
    if (argc == 3 && !strcmp(argv[1], "--worker")) return work(atoi(argv[2]));
    return check_main(argc, argv, CASES, LENGTH(CASES));
}
