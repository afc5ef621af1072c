/* Legal programs in hostile conditions. See check.h for usage. */
#include "check.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* A small, a middle and a large message around the ring, and a collective on a new communicator. */
static void exchange(void) {
    for (int count = 1; count <= MiB; count *= 1024) {
        int *out = fill(blank(count), rank, count), *in = blank(count);
        MPI_Sendrecv(out, count, MPI_INT, right, 0, in, count, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
        expect_pattern(in, left, count);
        free(in), free(out);
    }
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int round = 0, sum; round < 20; round++) {
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
        expect(sum, size * (size - 1) / 2);
    }
    MPI_Comm_free(&comm);
}

static void ignore(int signal) { (void)signal; }

/* Without SA_RESTART, so that every system call that waits is cut short. */
static void start_interrupting(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
}

static void interrupted(void) {
    if (rank == 0) nap(100);
    exchange();
}

static void forks(void) {
    exchange();
    int status;
    pid_t child = fork();
    if (child == 0) exit(0);
    waitpid(child, &status, 0);
    expect(status, 0);
    expect(system("true"), 0);
    exchange();
}

static void use_up_descriptors(void) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64});
    while (open("/dev/null", O_RDONLY) >= 0) {}
}

static void no_descriptors_at_start(void) { exchange(); }

static void no_descriptors_later(void) { use_up_descriptors(), exchange(); }

static void no_address_space(void) {
    int *out = blank(16 * KiB);
    long pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    expect(fscanf(statm, "%ld", &pages), 1);
    rlim_t used = pages * sysconf(_SC_PAGESIZE);
    setrlimit(RLIMIT_AS, &(struct rlimit){used, used});
    for (int i = 0; i < 200; i++) MPI_Send(out, KiB, MPI_INT, right, 0, WORLD);
    MPI_Barrier(WORLD);
    for (int i = 0; i < 200; i++) MPI_Recv(out, KiB, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
}

static void plain(void) { exchange(); }

static void fails_after_finalize(void) {}
static void one_fails_and_the_rest_go_on(void) {
    if (rank == 0) exit(3);
    nap(300);
}

static const Case CASES[] = {
    CASE(plain, .ranks = 3),
    CASE(interrupted, .ranks = 3, .before_init = start_interrupting),
    CASE(forks, .ranks = 3),
    CASE(no_descriptors_at_start, .ranks = 3, .before_init = use_up_descriptors),
    CASE(no_descriptors_later, .ranks = 3),
    CASE(no_address_space, .ranks = 3),
    CASE(fails_after_finalize, .ranks = 3, .after_finalize = one_fails_and_the_rest_go_on),
};

int main(int argc, char **argv) { return check_main(argc, argv, CASES, LENGTH(CASES)); }
