/* Derived datatypes, packing and user operations through the C API. */
#include "require.h"

#include <complex.h>
#include <stddef.h>

static MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

static void a_matrix_arrives_transposed(void) {
    enum { N = 300 };
    static double out[N][N], in[N][N];
    for (int i = 0; i < N * N; i++) out[i / N][i % N] = rank * N * N + i;
    MPI_Datatype column, next_column;
    MPI_Type_vector(N, 1, N, MPI_DOUBLE, &column);
    MPI_Type_create_resized(column, 0, sizeof(double), &next_column);
    MPI_Type_free(&column);
    MPI_Request request;
    int from = (rank + size - 1) % size;
    MPI_Irecv(in, N, committed(next_column), from, 0, WORLD, &request);
    MPI_Type_free(&next_column); /* the receive keeps it alive */
    MPI_Send(out, N * N, MPI_DOUBLE, (rank + 1) % size, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < N * N; i++) require(in[i % N][i / N] == from * N * N + i);
}

static void absolute_addresses_and_a_negative_extent_work(void) {
    int numbers[3] = {1, 2, 3}, got[4] = {0};
    static int apart = 4;
    MPI_Datatype backwards, both;
    MPI_Aint at[2];
    MPI_Type_create_resized(MPI_INT, 0, -(MPI_Aint)sizeof(int), &backwards);
    MPI_Get_address(&numbers[2], &at[0]);
    MPI_Get_address(&apart, &at[1]);
    MPI_Type_create_struct(2, (int[]){3, 1}, at, (MPI_Datatype[]){backwards, MPI_INT}, &both);
    MPI_Sendrecv(MPI_BOTTOM, 1, committed(both), 0, 0, got, 4, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    require(got[0] == 3 && got[1] == 2 && got[2] == 1 && got[3] == 4);
    MPI_Type_free(&backwards);
    MPI_Type_free(&both);
}

static void contents_come_back_in_the_form_of_the_constructor(void) {
    return_errors();
    MPI_Datatype small, large, old;
    MPI_Type_create_hvector(3, 2, 40, MPI_INT, &small);
    MPI_Type_create_subarray_c(2, (MPI_Count[]){1LL << 32, 6}, (MPI_Count[]){2, 3}, (MPI_Count[]){1, 0}, MPI_ORDER_C,
                               small, &large);
    int ints[2], combiner, n[3];
    MPI_Aint address;
    MPI_Count counts[6], wide[4];
    MPI_Type_get_envelope_c(large, &wide[0], &wide[1], &wide[2], &wide[3], &combiner);
    require(combiner == MPI_COMBINER_SUBARRAY && wide[0] == 2 && wide[1] == 0 && wide[2] == 6 && wide[3] == 1);
    require(class_of(MPI_Type_get_envelope(large, &n[0], &n[1], &n[2], &combiner)) == MPI_ERR_TYPE);
    MPI_Type_get_contents_c(large, 2, 0, 6, 1, ints, NULL, counts, &old);
    require(ints[0] == 2 && ints[1] == MPI_ORDER_C && counts[0] == 1LL << 32 && counts[3] == 3 && counts[4] == 1);
    MPI_Type_free(&small);
    MPI_Type_get_contents(old, 2, 1, 1, ints, &address, &small);
    require(ints[0] == 3 && ints[1] == 2 && address == 40 && small == MPI_INT);
    MPI_Type_free(&old);
    MPI_Type_free(&large);
}

static void fortran_kinds_are_predefined(void) {
    return_errors();
    MPI_Datatype kind, again;
    MPI_Type_create_f90_real(15, MPI_UNDEFINED, &kind);
    MPI_Type_create_f90_real(15, MPI_UNDEFINED, &again);
    require(kind == again && class_of(MPI_Type_free(&again)) == MPI_ERR_TYPE);
    double one = 1, total;
    MPI_Allreduce(&one, &total, 1, kind, MPI_SUM, WORLD);
    require(total == size);
    MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 2, &kind);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &again);
    require(kind == MPI_INTEGER2 && again == MPI_DOUBLE_INT);
}

static void packing_checks_its_room_and_external32_is_big_endian(void) {
    return_errors();
    unsigned char packed[20];
    int position = 4, numbers[5] = {0};
    require(class_of(MPI_Pack(numbers, 5, MPI_INT, packed, 20, &position, WORLD)) == MPI_ERR_TRUNCATE);
    require(position == 4);

    long whole = -2;
    long double real = -1.5L;
    MPI_Aint at = 0;
    MPI_Pack_external("external32", &whole, 1, MPI_LONG, packed, 20, &at);
    MPI_Pack_external("external32", &real, 1, MPI_LONG_DOUBLE, packed, 20, &at);
    require(at == 20 && !memcmp(packed, (unsigned char[20]){0xff, 0xff, 0xff, 0xfe, 0xbf, 0xff, 0x80}, 20));
    at = whole = real = 0;
    MPI_Unpack_external("external32", packed, 20, &at, &whole, 1, MPI_LONG);
    MPI_Unpack_external("external32", packed, 20, &at, &real, 1, MPI_LONG_DOUBLE);
    require(whole == -2 && real == -1.5L);
}

typedef struct {
    char digits;
    int64_t value;
} Numeral;

static MPI_Datatype numeral;

static void append(void *in, void *inout, int *count, MPI_Datatype *type) {
    require(*type == numeral);
    for (Numeral *a = in, *b = inout; a < (Numeral *)in + *count; a++, b++)
        *b = (Numeral){a->digits + b->digits, a->value << 4 * b->digits | b->value};
}

static void a_users_operation_gets_structs_in_rank_order(void) {
    enum { N = 9000 };
    static Numeral mine[N], all[N];
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(Numeral, value)},
                           (MPI_Datatype[]){MPI_CHAR, MPI_INT64_T}, &numeral);
    MPI_Op op;
    MPI_Op_create(append, 0, &op);
    for (int i = 0; i < N; i++) mine[i] = (Numeral){1, (rank + i) % 16};
    MPI_Allreduce(mine, all, N, committed(numeral), op, WORLD);
    MPI_Reduce_local(mine, all, N, numeral, op);
    for (int i = 0; i < N; i++) {
        int64_t expected = mine[i].value;
        for (int r = 0; r < size; r++) expected = expected << 4 | (r + i) % 16;
        require(all[i].digits == size + 1 && all[i].value == expected);
    }
    MPI_Op_free(&op);
    MPI_Type_free(&numeral);
}

static void long_doubles_round_as_the_compiler_does(void) {
    return_errors();
    long double third = 1.0L / 3, sum = 1.0L / 7;
    long double complex turn = 0.1L + 0.3L * I, product = 0.7L - 0.9L * I;
    MPI_Reduce_local(&third, &sum, 1, MPI_LONG_DOUBLE, MPI_SUM);
    MPI_Reduce_local(&turn, &product, 1, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD);
    require(sum == third + 1.0L / 7 && creall(product) == 0.1L * 0.7L + 0.3L * 0.9L);
    require(class_of(MPI_Reduce_local(&third, &sum, 1, MPI_LONG_DOUBLE, MPI_BAND)) == MPI_ERR_OP);
}

/* Both sides use one block over and over, so this needs little memory. The last repetition is different. */
static void a_message_may_pass_two_gibibytes(void) {
    enum { BLOCK = 1 << 16, REPEATS = 33000 };
    static char blocks[2][BLOCK];
    MPI_Datatype repeated, whole;
    MPI_Type_vector_c(REPEATS, BLOCK, 0, MPI_BYTE, &repeated);
    MPI_Type_create_struct(2, (int[]){1, BLOCK}, (MPI_Aint[]){0, BLOCK}, (MPI_Datatype[]){repeated, MPI_BYTE}, &whole);
    if (rank == 0) {
        memset(blocks[0], 1, BLOCK);
        memset(blocks[1], 2, BLOCK);
        MPI_Send(blocks, 1, committed(whole), 1, 0, WORLD);
    } else {
        MPI_Status status;
        MPI_Count bytes;
        int narrow;
        MPI_Recv(blocks, 1, committed(whole), 0, 0, WORLD, &status);
        MPI_Get_count_c(&status, MPI_BYTE, &bytes);
        MPI_Type_size(whole, &narrow);
        require(bytes == (REPEATS + 1LL) * BLOCK && narrow == MPI_UNDEFINED);
        for (int i = 0; i < BLOCK; i++) require(blocks[0][i] == 1 && blocks[1][i] == 2);
    }
    MPI_Type_free(&repeated);
    MPI_Type_free(&whole);
}

static void bad_arguments_are_refused(void) {
    return_errors();
    MPI_Datatype type;
    require(class_of(MPI_Type_contiguous(-1, MPI_INT, &type)) == MPI_ERR_COUNT);
    require(class_of(MPI_Type_contiguous(1, MPI_DATATYPE_NULL, &type)) == MPI_ERR_TYPE);
    require(class_of(MPI_Type_contiguous_c(INT64_MAX, MPI_INT, &type)) == MPI_ERR_ARG);
    require(class_of(MPI_Type_create_subarray(1, (int[]){4}, (int[]){3}, (int[]){2}, MPI_ORDER_C, MPI_INT, &type)) ==
          MPI_ERR_ARG);
    MPI_Type_contiguous(1, MPI_INT, &type);
    require(class_of(MPI_Send(&rank, 1, type, MPI_PROC_NULL, 0, WORLD)) == MPI_ERR_TYPE);
    MPI_Type_free(&type);
}

int main(int argc, char **argv) {
    static const Case cases[] = {
        CASE(a_matrix_arrives_transposed, .ranks = 2),
        CASE(absolute_addresses_and_a_negative_extent_work, .ranks = 1),
        CASE(contents_come_back_in_the_form_of_the_constructor, .ranks = 1),
        CASE(fortran_kinds_are_predefined, .ranks = 2),
        CASE(packing_checks_its_room_and_external32_is_big_endian, .ranks = 1),
        CASE(a_users_operation_gets_structs_in_rank_order, .ranks = 3),
        CASE(long_doubles_round_as_the_compiler_does, .ranks = 1),
        CASE(a_message_may_pass_two_gibibytes, .ranks = 2),
        CASE(bad_arguments_are_refused, .ranks = 1),
    };
    return check_main(argc, argv, cases, LENGTH(cases));
}
