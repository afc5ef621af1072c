/* Jacobi's method for the temperature of a square plate with one hot edge.
 *
 *     mpicc -O2 -o jacobi jacobi.c -lm
 *     mpiexec -n 4 ./jacobi [POINTS_PER_SIDE [SWEEPS]]
 *
 * Each rank owns a band of rows, and trades its outer rows (the halos) with its neighbours in every sweep. Rank 0 then
 * solves the whole plate alone. Both do the same arithmetic on each point, so the answers must be equal.
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { HALO, RESULT }; /* message tags */
enum { LARGEST_SIDE = 40000 }; /* an int can still number the points */

typedef struct {
    int first, rows;
    double *values; /* rows + 2 lines of side + 2 points: the band, within a frame of halos and fixed edges */
    double change;  /* the largest change of any point on the plate in the last sweep */
} Band;

static int first_row(int rank, int ranks, int side) { return (int)((long long)side * rank / ranks); }

static double *new_band(int first, int rows, int side) {
    double *values = calloc((size_t)(rows + 2) * (side + 2), sizeof *values);
    if (!values) {
        perror("jacobi");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (int x = 1; first == 0 && x <= side; x++) values[x] = 100;
    return values;
}

static Band solve(MPI_Comm comm, int side, int sweeps) {
    int rank, ranks;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    int above = rank > 0 ? rank - 1 : MPI_PROC_NULL, below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
    int first = first_row(rank, ranks, side), rows = first_row(rank + 1, ranks, side) - first, width = side + 2;
    double *now = new_band(first, rows, side), *next = new_band(first, rows, side), change = 0;

    for (int sweep = 0; sweep < sweeps; sweep++) {
        MPI_Request requests[4];
        MPI_Irecv(&now[0], width, MPI_DOUBLE, above, HALO, comm, &requests[0]);
        MPI_Irecv(&now[(rows + 1) * width], width, MPI_DOUBLE, below, HALO, comm, &requests[1]);
        MPI_Isend(&now[width], width, MPI_DOUBLE, above, HALO, comm, &requests[2]);
        MPI_Isend(&now[rows * width], width, MPI_DOUBLE, below, HALO, comm, &requests[3]);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);

        change = 0;
        for (int y = 1; y <= rows; y++)
            for (int at = y * width + 1; at <= y * width + side; at++) {
                next[at] = (now[at - width] + now[at + width] + now[at - 1] + now[at + 1]) / 4;
                change = fmax(change, fabs(next[at] - now[at]));
            }
        double *old = now;
        now = next, next = old;
    }
    free(next);
    MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_MAX, comm);
    return (Band){first, rows, now, change};
}

/* On rank 0: how many points of the ranks' bands differ from one rank's answer. */
static long count_differences(const Band *own, int ranks, int side, int sweeps) {
    int width = side + 2;
    Band whole = solve(MPI_COMM_SELF, side, sweeps);
    double *received = new_band(1, side, side);
    long differences = own->change != whole.change;
    for (int rank = 0; rank < ranks; rank++) {
        int first = first_row(rank, ranks, side), count = (first_row(rank + 1, ranks, side) - first) * width;
        if (rank > 0) MPI_Recv(received, count, MPI_DOUBLE, rank, RESULT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        const double *band = rank > 0 ? received : &own->values[width];
        for (int at = 0; at < count; at++) differences += band[at] != whole.values[(first + 1) * width + at];
    }
    free(received);
    free(whole.values);
    return differences;
}

/* The number that `text` is, or 0 if it is none from 1 to `most`. */
static int number(const char *text, int most) {
    char *end;
    long value = strtol(text, &end, 10);
    return *end == '\0' && value >= 1 && value <= most ? (int)value : 0;
}

int main(int argc, char **argv) {
    int rank, ranks;
    int side = argc > 1 ? number(argv[1], LARGEST_SIDE) : 128, sweeps = argc > 2 ? number(argv[2], 1 << 30) : 500;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc > 3 || side < ranks || sweeps < 1) {
        if (rank == 0) fprintf(stderr, "usage: jacobi [POINTS_PER_SIDE (%d to %d) [SWEEPS]]\n", ranks, LARGEST_SIDE);
        MPI_Finalize();
        return 2;
    }

    double began = MPI_Wtime();
    Band band = solve(MPI_COMM_WORLD, side, sweeps);
    double seconds = MPI_Wtime() - began;

    long differences = 0;
    if (rank > 0) {
        MPI_Send(&band.values[side + 2], band.rows * (side + 2), MPI_DOUBLE, 0, RESULT, MPI_COMM_WORLD);
    } else {
        differences = count_differences(&band, ranks, side, sweeps);
        printf("%d x %d points, %d sweeps on %d ranks in %.3f s; last change %.6f\n", side, side, sweeps, ranks,
               seconds, band.change);
        if (differences) printf("WRONG: %ld values differ from one rank's\n", differences);
        else printf("The answer equals one rank's.\n");
    }
    free(band.values);
    MPI_Finalize();
    return differences != 0;
}
