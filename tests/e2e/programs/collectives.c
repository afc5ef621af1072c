/* Each collective's C functions take their arguments as the standard says. The algorithms have a model test. */
#include "require.h"

enum { RANKS = 3, ROOT = 1, ROOM = 32, FORMS = 3 };
static const MPI_Datatype NO_TYPE = MPI_DATATYPE_NULL;
static int form, out[ROOM], in[ROOM];

static void finish(MPI_Request request) {
    if (form == 2) MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (form == 2) MPI_Request_free(&request);
}

/* Resets both buffers, and calls the blocking, nonblocking or persistent function; `c` is empty or `_c`. */
#define CALL(Name, name, c, ...)                                                   \
    do {                                                                           \
        MPI_Request request = MPI_REQUEST_NULL;                                    \
        fill(out, rank, ROOM);                                                     \
        memset(in, 0xff, sizeof in);                                               \
        if (form == 0) MPI_##Name##c(__VA_ARGS__);                                 \
        if (form == 1) MPI_I##name##c(__VA_ARGS__, &request);                      \
        if (form == 2) MPI_##Name##_init##c(__VA_ARGS__, MPI_INFO_NULL, &request); \
        finish(request);                                                           \
    } while (0)

static int summed(int first, int end, int i) { return first == end ? 0 : pattern(first, i) + summed(first + 1, end, i); }

/* Rank r has r ints, and the blocks lie in reverse order with gaps. */
static const int COUNTS[] = {0, 1, 2}, PLACES[] = {8, 4, 0};
static const MPI_Count WIDE_COUNTS[] = {0, 1, 2};
static const MPI_Aint WIDE_PLACES[] = {8, 4, 0};

static void expect_listed(void) {
    for (int i = 0; i < 12; i++) expect(in[i], i % 4 < 2 - i / 4 ? pattern(2 - i / 4, i % 4) : UNTOUCHED);
}

static void rooted(void) {
    bool root = rank == ROOT;
    MPI_Datatype at_root = root ? MPI_INT : NO_TYPE;
    for (form = 0; form < FORMS; form++) {
        CALL(Barrier, barrier, , WORLD);
        CALL(Bcast, bcast, _c, root ? out : in, 3, MPI_INT, ROOT, WORLD);
        expect_pattern(root ? out : in, ROOT, 3);
        CALL(Gather, gather, , out, 2, MPI_INT, root ? in : NULL, root ? 2 : -1, at_root, ROOT, WORLD);
        for (int i = 0; i < 7; i++) expect(in[i], root && i < 6 ? pattern(i / 2, i % 2) : UNTOUCHED);
        CALL(Gatherv, gatherv, , out, rank, MPI_INT, in, root ? COUNTS : NULL, root ? PLACES : NULL, at_root, ROOT, WORLD);
        if (root) expect_listed();
        CALL(Scatter, scatter, , root ? out : NULL, root ? 2 : -1, at_root, in, 1, MPI_2INT, ROOT, WORLD);
        for (int i = 0; i < 3; i++) expect(in[i], i < 2 ? pattern(ROOT, 2 * rank + i) : UNTOUCHED);
        CALL(Scatterv, scatterv, _c, out, WIDE_COUNTS, WIDE_PLACES, at_root, in, rank, MPI_INT, ROOT, WORLD);
        for (int i = 0; i < 3; i++) expect(in[i], i < rank ? pattern(ROOT, PLACES[rank] + i) : UNTOUCHED);
    }
}

static void exchanges(void) {
    int own[] = {rank, rank, rank}, zeros[RANKS] = {0};
    MPI_Datatype types[] = {NO_TYPE, MPI_INT, MPI_2INT}, own_types[] = {types[rank], types[rank], types[rank]};
    for (form = 0; form < FORMS; form++) {
        CALL(Allgather, allgather, , out, 1, MPI_2INT, in, 2, MPI_INT, WORLD);
        for (int i = 0; i < 6; i++) expect(in[i], pattern(i / 2, i % 2));
        CALL(Allgatherv, allgatherv, _c, out, rank, MPI_INT, in, WIDE_COUNTS, WIDE_PLACES, MPI_INT, WORLD);
        expect_listed();
        CALL(Alltoall, alltoall, , out, 2, MPI_INT, in, 1, MPI_2INT, WORLD);
        for (int i = 0; i < 6; i++) expect(in[i], pattern(i / 2, 2 * rank + i % 2));
        CALL(Alltoallv, alltoallv, , out, own, zeros, MPI_INT, in, COUNTS, PLACES, MPI_INT, WORLD);
        expect_listed();
        int sent[] = {rank > 0, rank > 0, rank > 0}, received[] = {0, 1, 1}, bytes[] = {32, 16, 0};
        CALL(Alltoallw, alltoallw, , out, sent, zeros, own_types, in, received, bytes, types, WORLD);
        expect_listed();
    }
}

static void reductions(void) {
    for (form = 0; form < FORMS; form++) {
        CALL(Reduce, reduce, , out, rank == ROOT ? in : out, 2, MPI_INT, MPI_SUM, ROOT, WORLD);
        expect(in[1], rank == ROOT ? summed(0, size, 1) : UNTOUCHED);
        CALL(Allreduce, allreduce, _c, out, in, 2, MPI_INT, MPI_MAX, WORLD);
        expect_pattern(in, size - 1, 2);
        CALL(Scan, scan, , out, in, 2, MPI_INT, MPI_SUM, WORLD);
        expect(in[1], summed(0, rank + 1, 1));
        CALL(Exscan, exscan, , out, rank ? in : NULL, 2, MPI_INT, MPI_SUM, WORLD);
        expect(in[1], rank ? summed(0, rank, 1) : UNTOUCHED);
        CALL(Reduce_scatter_block, reduce_scatter_block, , out, in, 2, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < 3; i++) expect(in[i], i < 2 ? summed(0, size, 2 * rank + i) : UNTOUCHED);
        CALL(Reduce_scatter, reduce_scatter, _c, out, in, WIDE_COUNTS, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < 3; i++) expect(in[i], i < rank ? summed(0, size, rank / 2 + i) : UNTOUCHED);
    }
}

/* Each rank has two edges to its right and one to itself. */
static void neighbours(void) {
    int sources[] = {left, rank, left}, destinations[] = {right, right, rank}, sent_as[] = {0, 2, 1};
    int ones[] = {1, 1, 1}, forwards[] = {0, 1, 2}, backwards[] = {2, 1, 0}, unit = sizeof(int);
    MPI_Datatype types[] = {MPI_INT, MPI_INT, MPI_INT};
    MPI_Aint from[] = {0, unit, 2 * unit}, to[RANKS];
    MPI_Comm graph;
    MPI_Dist_graph_create_adjacent(WORLD, 3, sources, ones, 3, destinations, ones, MPI_INFO_NULL, false, &graph);
    for (int i = 0; i < 3; i++) MPI_Get_address(&in[i], &to[i]);
    for (form = 0; form < FORMS; form++) {
        CALL(Neighbor_allgather, neighbor_allgather, , out, 1, MPI_INT, in, 1, MPI_INT, graph);
        for (int i = 0; i < 3; i++) expect(in[i], pattern(sources[i], 0));
        CALL(Neighbor_allgatherv, neighbor_allgatherv, , out, 1, MPI_INT, in, ones, PLACES, MPI_INT, graph);
        for (int i = 0; i < 3; i++) expect(in[PLACES[i]], pattern(sources[i], 0));
        CALL(Neighbor_alltoall, neighbor_alltoall, _c, out, 1, MPI_INT, in, 1, MPI_INT, graph);
        for (int i = 0; i < 3; i++) expect(in[i], pattern(sources[i], sent_as[i]));
        CALL(Neighbor_alltoallv, neighbor_alltoallv, , out, ones, forwards, MPI_INT, in, ones, backwards, MPI_INT, graph);
        for (int i = 0; i < 3; i++) expect(in[2 - i], pattern(sources[i], sent_as[i]));
        CALL(Neighbor_alltoallw, neighbor_alltoallw, , out, ones, from, types, MPI_BOTTOM, ones, to, types, graph);
        for (int i = 0; i < 3; i++) expect(in[i], pattern(sources[i], sent_as[i]));
    }
    MPI_Comm_free(&graph);
}

/* Rank 0 is one group, and ranks 1 and 2 the other; rank 2 is the root, and rank 1 passes nothing valid. */
static void intercommunicator(void) {
    MPI_Comm local, inter;
    MPI_Comm_split(WORLD, rank > 0, 0, &local);
    MPI_Intercomm_create(local, 0, WORLD, rank == 0, 0, &inter);
    int root = (int[]){1, MPI_PROC_NULL, MPI_ROOT}[rank];
    MPI_Datatype sent = rank == 0 ? MPI_INT : NO_TYPE, received = rank == 2 ? MPI_INT : NO_TYPE;
    for (form = 0; form < FORMS; form++) {
        CALL(Gather, gather, , out, 2, sent, in, 2, received, root, inter);
        expect(in[1], rank == 2 ? pattern(0, 1) : UNTOUCHED);
        CALL(Scatterv, scatterv, , out, &COUNTS[2], PLACES, received, in, 2, sent, root, inter);
        expect(in[1], rank == 0 ? pattern(2, 9) : UNTOUCHED);
        CALL(Reduce, reduce, , rank ? NULL : out, in, 2, rank == 1 ? NO_TYPE : MPI_INT, MPI_SUM, root, inter);
        expect(in[1], rank == 2 ? pattern(0, 1) : UNTOUCHED);
    }
}

/* A call that is refused takes no place in the order, so only one rank makes them. */
static void bad_arguments(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        expect(class_of(MPI_Bcast(out, 1, MPI_INT, size, WORLD)), MPI_ERR_ROOT);
        expect(class_of(MPI_Bcast(out, 1, MPI_INT, -77, WORLD)), MPI_ERR_ROOT);
        expect(class_of(MPI_Bcast(out, 1, MPI_INT, MPI_ROOT, WORLD)), MPI_ERR_ROOT);
        expect(class_of(MPI_Bcast(out, 1, MPI_INT, MPI_PROC_NULL, WORLD)), MPI_ERR_ROOT);
        expect(class_of(MPI_Bcast(out, -1, MPI_INT, 0, WORLD)), MPI_ERR_COUNT);
        expect(class_of(MPI_Bcast(NULL, 1, MPI_INT, 0, WORLD)), MPI_ERR_BUFFER);
        expect(class_of(MPI_Bcast(out, 1, NO_TYPE, 0, WORLD)), MPI_ERR_TYPE);
        expect(class_of(MPI_Allreduce(out, in, 1, MPI_FLOAT, MPI_BAND, WORLD)), MPI_ERR_OP);
        expect(class_of(MPI_Allreduce(out, in, 1, MPI_INT, MPI_REPLACE, WORLD)), MPI_ERR_OP);
        expect(class_of(MPI_Allreduce(out, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD)), MPI_ERR_BUFFER);
        expect(class_of(MPI_Allreduce(out, out + 1, 2, MPI_INT, MPI_SUM, WORLD)), MPI_ERR_BUFFER);
        expect(class_of(MPI_Reduce(MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM, 1, WORLD)), MPI_ERR_BUFFER);
        expect(class_of(MPI_Gather(MPI_IN_PLACE, 1, MPI_INT, in, 1, MPI_INT, 1, WORLD)), MPI_ERR_BUFFER);
        expect(class_of(MPI_Gather(out, 2, MPI_INT, in, 1, MPI_INT, 0, WORLD)), MPI_ERR_TRUNCATE);
        expect(class_of(MPI_Allgatherv(in + 1, 0, MPI_INT, in, (int[]){0, -1, 0}, PLACES, MPI_INT, WORLD)), MPI_ERR_COUNT);
        expect(class_of(MPI_Alltoallv(in + 1, COUNTS, PLACES, MPI_INT, in, COUNTS, PLACES, MPI_INT, WORLD)), MPI_ERR_BUFFER);
        expect(class_of(MPI_Neighbor_allgather(out, 1, MPI_INT, in, 1, MPI_INT, WORLD)), MPI_ERR_TOPOLOGY);
    }
    in[0] = rank;
    expect(MPI_Allreduce(MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    expect(in[0], 3);
}

/* Interleaved buffers share no byte, and unlike types may have one signature. */
static void legal_differences(void) {
    MPI_Datatype every_other, pair;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_other);
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&every_other);
    MPI_Type_commit(&pair);
    for (int round = 0; round < 30; round++) {
        fill(out, rank, ROOM);
        MPI_Alltoall(out, 1, every_other, out + 1, 1, every_other, WORLD);
        for (int r = 0; r < size; r++) expect(out[2 * r + 1], pattern(r, 2 * rank));
        fill(out, rank, ROOM);
        MPI_Bcast(out, rank == 1 ? 2 : 4, (MPI_Datatype[]){MPI_INT, pair, every_other}[rank], 0, WORLD);
        for (int i = 0; i < 4; i++) expect(out[rank == 2 ? 2 * i : i], pattern(0, i));
    }
}

/* Sums that round differently in every order keep their bits: on each rank, and before and after a team is set up. */
static void same_bits(void) {
    for (int count = 7; count < 100000; count *= 5000) {
        MPI_Comm fresh;
        MPI_Comm_dup(WORLD, &fresh);
        size_t bytes = count * sizeof(double);
        double *terms = malloc(bytes), *first = malloc(bytes), *sum = malloc(bytes);
        srand48(rank);
        for (int i = 0; i < count; i++) terms[i] = drand48() / (1 + lrand48() % 1000);
        MPI_Reduce(terms, first, count, MPI_DOUBLE, MPI_SUM, ROOT, fresh);
        MPI_Bcast(first, count, MPI_DOUBLE, ROOT, fresh);
        for (int round = 0; round < (count == 7 ? 30 : 8); round++) {
            MPI_Allreduce(terms, sum, count, MPI_DOUBLE, MPI_SUM, fresh);
            expect(memcmp(sum, first, bytes), 0);
        }
        MPI_Comm_free(&fresh);
    }
}

int main(int argc, char **argv) {
    const Case cases[] = {
        CASE(rooted, RANKS),     CASE(exchanges, RANKS),         CASE(reductions, RANKS),
        CASE(neighbours, RANKS), CASE(intercommunicator, RANKS), CASE(bad_arguments, RANKS),
        CASE(legal_differences, RANKS), CASE(same_bits, 5),
    };
    return check_main(argc, argv, cases, LENGTH(cases));
}
