/* Smooths a field on a 4-D lattice, as lattice QCD codes do, with its halos sent over channels.
 *
 *     mpicc -O2 -o stencil4d stencil4d.c
 *     mpiexec -n 4 ./stencil4d [SITES_PER_SIDE [STEPS]]
 *
 * Each rank owns SITES_PER_SIDE^4 sites, and has a channel for each of its eight faces. Space is periodic and time is
 * not, so a face may go to another rank, to this one, or to MPI_PROC_NULL. The same steps are then taken with
 * MPI_Sendrecv. Both do the same arithmetic on each site, so the answers must be equal.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { DIMENSIONS = 4, FACES = 2 * DIMENSIONS, LARGEST_SIDE = 64 };

static int side, sites, face_sites, stride[DIMENSIONS];
/* Face 2d is the low end of dimension d, and face 2d + 1 the high end. */
static int neighbour[FACES];
static MPI_Comm grid;

static int opposite(int face) { return face ^ 1; }

/* The site that is number `i` on a face. */
static int site_of(int face, int i) {
    int step = stride[face / 2];
    return i % step + i / step * step * side + face % 2 * (side - 1) * step;
}

static void pack(const double *field, int face, double *out) {
    for (int i = 0; i < face_sites; i++) out[i] = field[site_of(face, i)];
}

/* The part of the step that needs no halo. */
static void smooth_within(const double *field, double *next) {
    for (int site = 0; site < sites; site++) {
        double sum = field[site];
        for (int d = 0; d < DIMENSIONS; d++) {
            int x = site / stride[d] % side;
            if (x > 0) sum += field[site - stride[d]];
            if (x < side - 1) sum += field[site + stride[d]];
        }
        next[site] = sum / (FACES + 1);
    }
}

static void add_halo(double *next, int face, const double *halo) {
    if (neighbour[face] == MPI_PROC_NULL) return;
    for (int i = 0; i < face_sites; i++) next[site_of(face, i)] += halo[i] / (FACES + 1);
}

static MPIX_Channel channels[FACES];

static void step_with_channels(const double *field, double *next) {
    for (int face = 0; face < FACES; face++) {
        double *out;
        MPIX_Channel_send_buffer(channels[face], &out);
        pack(field, face, out);
        MPIX_Channel_start(channels[face]);
    }
    smooth_within(field, next);
    for (int face = 0; face < FACES; face++) {
        double *halo;
        MPIX_Channel_wait(channels[face], &halo);
        add_halo(next, opposite(face), halo);
    }
}

static double *outgoing, *incoming;

static void step_with_sendrecv(const double *field, double *next) {
    smooth_within(field, next);
    for (int face = 0; face < FACES; face++) {
        pack(field, face, outgoing);
        MPI_Sendrecv(outgoing, face_sites, MPI_DOUBLE, neighbour[face], face, incoming, face_sites, MPI_DOUBLE,
                     neighbour[opposite(face)], face, grid, MPI_STATUS_IGNORE);
        add_halo(next, opposite(face), incoming);
    }
}

static double *doubles(int count) {
    double *values;
    MPI_Alloc_mem((MPI_Aint)count * sizeof *values, MPI_INFO_NULL, &values);
    return values;
}

static double *solve(int rank, int steps, void (*step)(const double *, double *), const char *name) {
    double *field = doubles(sites), *next = doubles(sites);
    for (int site = 0; site < sites; site++) field[site] = (site * 31 + rank * 17) % 101;
    MPI_Barrier(grid);
    double began = MPI_Wtime();
    for (int s = 0; s < steps; s++) {
        step(field, next);
        double *last = field;
        field = next, next = last;
    }
    if (rank == 0) printf("%-12s %8.1f microseconds a step\n", name, (MPI_Wtime() - began) / steps * 1e6);
    MPI_Free_mem(next);
    return field;
}

static bool read_number(const char *text, int most, int *number) {
    char *end;
    long value = strtol(text, &end, 10);
    *number = (int)value;
    return *end == '\0' && value >= 1 && value <= most;
}

int main(int argc, char **argv) {
    int ranks, rank, steps = 50, shape[DIMENSIONS] = {0}, periodic[DIMENSIONS] = {0, 1, 1, 1};
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, DIMENSIONS, shape);
    MPI_Cart_create(MPI_COMM_WORLD, DIMENSIONS, shape, periodic, 0, &grid);
    MPI_Comm_rank(grid, &rank);
    side = 8;
    if (argc > 3 || (argc > 1 && !read_number(argv[1], LARGEST_SIDE, &side)) ||
        (argc > 2 && !read_number(argv[2], 1 << 30, &steps))) {
        if (rank == 0)
            fprintf(stderr, "usage: stencil4d [SITES_PER_SIDE, from 1 to %d [STEPS, at least 1]]\n", LARGEST_SIDE);
        MPI_Finalize();
        return 2;
    }
    sites = 1;
    for (int d = 0; d < DIMENSIONS; d++) {
        stride[d] = sites, sites *= side;
        MPI_Cart_shift(grid, d, 1, &neighbour[2 * d], &neighbour[2 * d + 1]);
    }
    face_sites = sites / side;
    outgoing = doubles(face_sites), incoming = doubles(face_sites);
    for (int face = 0; face < FACES; face++)
        MPIX_Channel_create(grid, neighbour[face], neighbour[opposite(face)], face_sites * sizeof(double),
                            MPI_INFO_NULL, &channels[face]);

    double *ours = solve(rank, steps, step_with_channels, "channels");
    double *theirs = solve(rank, steps, step_with_sendrecv, "MPI_Sendrecv");
    double totals[2] = {0}; /* the sites that differ, and the sum of the field */
    for (int site = 0; site < sites; site++) totals[0] += ours[site] != theirs[site], totals[1] += ours[site];
    MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_DOUBLE, MPI_SUM, grid);
    if (rank == 0)
        printf("%d x %d x %d x %d ranks, sum %.12g: %s\n", shape[0], shape[1], shape[2], shape[3], totals[1],
               totals[0] ? "THE ANSWERS DIFFER" : "both give the same answer");

    for (int face = 0; face < FACES; face++) MPIX_Channel_free(&channels[face]);
    MPI_Free_mem(ours), MPI_Free_mem(theirs), MPI_Free_mem(outgoing), MPI_Free_mem(incoming);
    MPI_Comm_free(&grid);
    MPI_Finalize();
    return totals[0] != 0;
}
