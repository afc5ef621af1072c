/* The time from a rank's SIGKILL until every survivor has a communicator without it. bench/recovery runs this.
 *
 *     mpiexec --with-ft ulfm -n RANKS ./recovery allreduce|receive FILE
 *
 * The survivors are in a loop of allreduces, or each waits in a receive from the rank before it. The victim leaves the
 * time of its end in FILE.
 */
#include <mpi.h>

#include <fcntl.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { VICTIM = 1 };
static const double LIFETIME = 0.2;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    int rank, size, left, one = 1, sum;
    MPI_Comm comm, survivors;
    MPI_Init(&argc, &argv);
    int file = argc == 3 ? open(argv[2], O_RDWR | O_CREAT, 0600) : -1;
    if (file < 0) return fputs("usage: recovery allreduce|receive FILE\n", stderr), 2;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);

    int reduces = !strcmp(argv[1], "allreduce");
    for (double began = now(); reduces && (rank != VICTIM || now() - began < LIFETIME);)
        if (MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm) != MPI_SUCCESS) break;
    if (rank == VICTIM) {
        if (!reduces) usleep(LIFETIME * 1e6);
        double killed = now();
        if (pwrite(file, &killed, sizeof killed, 0) == sizeof killed) raise(SIGKILL);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (!reduces) MPI_Recv(&sum, 1, MPI_INT, (rank + size - 1) % size, 0, comm, MPI_STATUS_IGNORE);
    MPIX_Comm_revoke(comm);
    MPIX_Comm_shrink(comm, &survivors);
    double shrunken = now(), killed;

    MPI_Allreduce(MPI_IN_PLACE, &shrunken, 1, MPI_DOUBLE, MPI_MAX, survivors);
    MPI_Comm_size(survivors, &left);
    if (left != size - 1 || pread(file, &killed, sizeof killed, 0) != sizeof killed) MPI_Abort(MPI_COMM_WORLD, 1);
    if (rank == 0) printf("recovery %.0f\n", (shrunken - killed) * 1e6), fflush(stdout);
    MPI_Finalize();
    return 0;
}
