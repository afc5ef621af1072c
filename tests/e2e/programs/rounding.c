/* A floating-point reduction has the same bits whether or not a team has taken it over.
 *
 * Usage: rounding node      on any number of ranks of one node: each result is that of combining the ranks in order
 *        rounding merged    on a communicator of two jobs: each result is that of the first call */
#include "check.h"
#include <math.h>

static uint64_t mix(uint64_t seed) {
    seed = (seed ^ seed >> 30) * 0xbf58476d1ce4e5b9, seed = (seed ^ seed >> 27) * 0x94d049bb133111eb;
    return seed ^ seed >> 31;
}

/* Terms that round differently in every order. A minimum or maximum gets NaNs and zeroes of both signs instead. */
static double *terms_of(int owner, MPI_Op op, double *terms, int doubles) {
    for (int i = 0; i < doubles; i++) {
        uint64_t bits = mix(1 + owner + 1009ull * i);
        terms[i] = op == MPI_SUM || op == MPI_PROD ? 0.5 + 1.0 / (1 + bits % 997) : (double[]){NAN, 0.0, -0.0, 0.0, -0.0, 1, -1}[bits % 7];
    }
    return terms;
}

static void matches_rank_order(MPI_Op op, MPI_Datatype type, int count) {
    int bytes;
    MPI_Type_size(type, &bytes);
    int doubles = (bytes *= count) / sizeof(double);
    double *own = terms_of(rank, op, malloc(bytes), doubles), *model = malloc(bytes), *result = malloc(bytes);
    terms_of(0, op, model, doubles);
    for (int next = 1; next < size; next++) {
        MPI_Reduce_local(model, terms_of(next, op, result, doubles), count, type, op);
        memcpy(model, result, bytes);
    }
    MPI_Request request;
    MPI_Allreduce(own, result, count, type, op, WORLD);
    expect(memcmp(result, model, bytes) ? count : 0, 0);
    MPI_Iallreduce(MPI_IN_PLACE, memcpy(result, own, bytes), count, type, op, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(memcmp(result, model, bytes) ? count : 0, 0);
    MPI_Reduce(own, memset(result, 0, bytes), count, type, op, size - 1, WORLD);
    expect(rank == size - 1 && memcmp(result, model, bytes) ? count : 0, 0);
    free(own), free(model), free(result);
}

static void node(void) {
    /* One count for each method of the teams and of the default table. */
    const int counts[] = {1, 6, 40, 700, size > 4 ? 1100 * size : 70000};
    for (int c = 0; c < LENGTH(counts); c++) {
        matches_rank_order(MPI_SUM, MPI_DOUBLE, counts[c]);
        matches_rank_order(MPI_MIN, MPI_DOUBLE, counts[c]);
        if (c == LENGTH(counts) - 1 && size > 4) break;
        matches_rank_order(MPI_PROD, MPI_C_DOUBLE_COMPLEX, counts[c]);
        matches_rank_order(MPI_MAXLOC, MPI_2DOUBLE_PRECISION, counts[c]);
    }
}

static void merged(char **argv) {
    MPI_Comm other, all;
    MPI_Comm_get_parent(&other);
    bool is_child = other != MPI_COMM_NULL;
    if (!is_child) MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(other, is_child, &all);
    double own[40], first[LENGTH(own)], sum[LENGTH(own)];
    terms_of(rank + 100 * is_child, MPI_SUM, own, LENGTH(own));
    for (int call = 0; call < 40; call++) {
        MPI_Allreduce(own, call ? sum : first, LENGTH(own), MPI_DOUBLE, MPI_SUM, all);
        expect(call && memcmp(sum, first, sizeof sum) ? call : 0, 0);
    }
    MPI_Comm_free(&all), MPI_Comm_disconnect(&other);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    if (!strcmp(argv[1], "node")) node();
    else merged(argv);
    MPI_Finalize();
    printf("check: finished %d\n", rank);
}
