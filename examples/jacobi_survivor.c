/* Jacobi's method, as in jacobi.c, in a job that loses ranks and still ends with the right answer.
 *
 *     mpicc -O2 -o jacobi_survivor jacobi_survivor.c
 *     mpiexec --with-ft ulfm -n 4 ./jacobi_survivor [POINTS_PER_SIDE [SWEEPS [VICTIM]]]
 *
 * Every few sweeps, each rank saves its band of rows and gives a copy to the next rank. After a death the survivors
 * share the rows out anew, and go on from the last save. Rank VICTIM (by default 1; -1 for none) kills itself half way.
 * Any rank may also be killed from outside, at any moment.
 */
#include <mpi.h>

#include <mpi-ext.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SWEEPS_PER_SAVE = 50, LARGEST_SIDE = 40000 };

typedef struct {
    int first, rows;
    double *values; /* rows + 2 lines of side + 2 points: the band, within a frame of halos and fixed edges */
} Band;

typedef struct {
    int sweep;
    Band own, ward; /* the ward is the rank before this one */
} Save;

static int side = 128, width;

/* A function that returns false has met a death or a revocation. */
#define TRY(call) \
    if ((call) != MPI_SUCCESS) return false

static int rank_in(MPI_Comm comm) {
    int rank;
    return MPI_Comm_rank(comm, &rank), rank;
}

static int size_of(MPI_Comm comm) {
    int size;
    return MPI_Comm_size(comm, &size), size;
}

static int first_row(int rank, int ranks) { return (int)((long long)side * rank / ranks); }

/* A rank's band, as it is before the first sweep. */
static Band new_band(int rank, int ranks) {
    Band band = {.first = first_row(rank, ranks), .rows = first_row(rank + 1, ranks) - first_row(rank, ranks)};
    band.values = calloc((size_t)(band.rows + 2) * width, sizeof(double));
    if (!band.values) perror("jacobi_survivor"), MPI_Abort(MPI_COMM_WORLD, 1);
    for (int x = 1; rank == 0 && x <= side; x++) band.values[x] = 100;
    return band;
}

static void replace(Band *band, Band new) { free(band->values), *band = new; }

static bool sweep(MPI_Comm comm, Band *now, Band *next) {
    int rank = rank_in(comm), rows = now->rows;
    int above = rank > 0 ? rank - 1 : MPI_PROC_NULL, below = rank < size_of(comm) - 1 ? rank + 1 : MPI_PROC_NULL;
    double *old = now->values;
    TRY(MPI_Sendrecv(&old[width], width, MPI_DOUBLE, above, 0, &old[(rows + 1) * width], width, MPI_DOUBLE, below, 0,
                     comm, MPI_STATUS_IGNORE));
    TRY(MPI_Sendrecv(&old[rows * width], width, MPI_DOUBLE, below, 0, old, width, MPI_DOUBLE, above, 0, comm,
                     MPI_STATUS_IGNORE));
    for (int y = 1; y <= rows; y++)
        for (int at = y * width + 1; at <= y * width + side; at++)
            next->values[at] = (old[at - width] + old[at + width] + old[at - 1] + old[at + 1]) / 4;
    now->values = next->values, next->values = old;
    return true;
}

static bool advance(MPI_Comm comm, Band *band, int sweeps) {
    Band spare = new_band(rank_in(comm), size_of(comm));
    while (sweeps > 0 && sweep(comm, band, &spare)) sweeps--;
    free(spare.values);
    return sweeps == 0;
}

/* Fills a save, which counts only once all ranks have agreed that theirs is whole. */
static bool save(MPI_Comm comm, const Band *band, Save *into) {
    int rank = rank_in(comm), ranks = size_of(comm), ward = (rank + ranks - 1) % ranks;
    replace(&into->own, new_band(rank, ranks));
    replace(&into->ward, new_band(ward, ranks));
    memcpy(&into->own.values[width], &band->values[width], sizeof(double) * band->rows * width);
    TRY(MPI_Sendrecv(&band->values[width], band->rows * width, MPI_DOUBLE, (rank + 1) % ranks, 1,
                     &into->ward.values[width], into->ward.rows * width, MPI_DOUBLE, ward, 1, comm, MPI_STATUS_IGNORE));
    return true;
}

static const double *saved_row(const Save *last, int row) {
    for (const Band *band = &last->own; band; band = band == &last->own ? &last->ward : NULL)
        if (row >= band->first && row < band->first + band->rows) return &band->values[(row - band->first + 1) * width];
    return NULL;
}

/* Gives each survivor its new band from the last save. If both copies of a row are lost, all start again. */
static bool restore(MPI_Comm comm, const Save *last, Band *band, int *sweep) {
    static int holders[LARGEST_SIDE];
    int rank = rank_in(comm), ranks = size_of(comm);
    replace(band, new_band(rank, ranks));
    for (int row = 0; row < side; row++) holders[row] = saved_row(last, row) ? rank : -1;
    TRY(MPI_Allreduce(MPI_IN_PLACE, holders, side, MPI_INT, MPI_MAX, comm));
    *sweep = 0;
    for (int row = 0; row < side; row++)
        if (holders[row] < 0) return true;
    for (int row = 0, owner = 0; row < side; row++) {
        while (row >= first_row(owner + 1, ranks)) owner++;
        int to = holders[row] == rank ? owner : MPI_PROC_NULL, from = owner == rank ? holders[row] : MPI_PROC_NULL;
        double *place = owner == rank ? &band->values[(row - band->first + 1) * width] : NULL;
        TRY(MPI_Sendrecv(saved_row(last, row), holders[row] == rank ? width : 0, MPI_DOUBLE, to, 2, place,
                         place ? width : 0, MPI_DOUBLE, from, 2, comm, MPI_STATUS_IGNORE));
    }
    *sweep = last->sweep;
    return true;
}

/* A sum over the bits and the places of a band's values. */
static uint64_t digest(const Band *band) {
    uint64_t sum = 0, bits;
    for (int at = 0; at < band->rows * width; at++) {
        memcpy(&bits, &band->values[width + at], sizeof bits);
        sum += bits * (2 * ((uint64_t)band->first * width + at) + 1);
    }
    return sum;
}

/* The first survivor solves the whole plate alone, with the same arithmetic, and compares. */
static bool report(MPI_Comm comm, const Band *band, int sweeps) {
    uint64_t own = digest(band), all;
    TRY(MPI_Allreduce(&own, &all, 1, MPI_UINT64_T, MPI_SUM, comm));
    if (rank_in(comm) > 0) return true;
    Band whole = new_band(0, 1);
    advance(MPI_COMM_SELF, &whole, sweeps);
    printf("%d x %d points, %d sweeps; %d of %d ranks are left\n", side, side, sweeps, size_of(comm),
           size_of(MPI_COMM_WORLD));
    puts(digest(&whole) == all ? "The answer equals one rank's." : "WRONG: the answer differs from one rank's");
    fflush(stdout);
    if (digest(&whole) != all) MPI_Abort(MPI_COMM_WORLD, 1);
    free(whole.values);
    return true;
}

/* True on all survivors if the step has worked on all ranks. Otherwise they get a communicator of their own. */
static bool all_went_well(MPI_Comm *comm, int worked) {
    if (!worked) MPIX_Comm_revoke(*comm); /* frees the ranks that wait for this one */
    if (MPIX_Comm_agree(*comm, &worked) == MPI_SUCCESS && worked) return true;
    MPI_Comm old = *comm;
    MPIX_Comm_shrink(old, comm);
    if (old != MPI_COMM_WORLD) MPI_Comm_free(&old);
    return false;
}

/* The number that `text` is, or -2 if it is none from -1 to `most`. */
static int number(const char *text, int most) {
    char *end;
    long value = strtol(text, &end, 10);
    return end != text && *end == '\0' && value >= -1 && value <= most ? (int)value : -2;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    int ranks = size_of(comm), sweeps = argc > 2 ? number(argv[2], 1 << 30) : 500;
    int victim = argc > 3 ? number(argv[3], ranks - 1) : 1;
    side = argc > 1 ? number(argv[1], LARGEST_SIDE) : side, width = side + 2;
    if (argc > 4 || side < ranks || sweeps < 1 || victim < -1) {
        if (rank_in(comm) == 0)
            fprintf(stderr, "usage: jacobi_survivor [POINTS_PER_SIDE (%d to %d) [SWEEPS [VICTIM]]]\n", ranks, LARGEST_SIDE);
        MPI_Finalize();
        return 2;
    }

    Save last = {0}, next = {0};
    Band band = new_band(rank_in(comm), ranks);
    for (int done = 0, is_intact = true;;) {
        bool worked = is_intact || restore(comm, &last, &band, &done);
        int more = sweeps - done < SWEEPS_PER_SAVE ? sweeps - done : SWEEPS_PER_SAVE;
        worked = worked && advance(comm, &band, more);
        next.sweep = done += more;
        if (rank_in(MPI_COMM_WORLD) == victim && done >= sweeps / 2) raise(SIGKILL);
        worked = worked && (done < sweeps ? save(comm, &band, &next) : report(comm, &band, sweeps));
        if (!(is_intact = all_went_well(&comm, worked))) continue;
        if (done == sweeps) break;
        Save older = last;
        last = next, next = older;
    }
    Band *bands[] = {&band, &last.own, &last.ward, &next.own, &next.ward};
    for (size_t at = 0; at < sizeof bands / sizeof *bands; at++) free(bands[at]->values);
    MPI_Finalize();
    return 0;
}
