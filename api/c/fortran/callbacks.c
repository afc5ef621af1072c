/* Calls that take Fortran procedures which C cannot call directly, since Fortran takes every argument by address.
 *
 * Those that take error handlers, reductions and the callbacks of attributes have twins in the C library instead. */
#include "convert.h"

#include <stdlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low half of an address-sized integer must come first");

/* ---- The predefined callbacks of attributes ---- */

#define UNUSED __attribute__((unused))
#define COPY(Value) \
    int *object UNUSED, int *key UNUSED, Value *extra UNUSED, Value *in UNUSED, Value *out UNUSED, int *flag, int *error
#define DELETE int *object UNUSED, int *key UNUSED, void *value UNUSED, void *extra UNUSED, int *error

void pmpi_dup_fn_(COPY(int)) { *out = *in, *flag = 1, *error = MPI_SUCCESS; }
void pmpi_comm_dup_fn_(COPY(MPI_Aint)) { *out = *in, *flag = 1, *error = MPI_SUCCESS; }
void pmpi_type_dup_fn_(COPY(MPI_Aint)) { *out = *in, *flag = 1, *error = MPI_SUCCESS; }
void pmpi_win_dup_fn_(COPY(MPI_Aint)) { *out = *in, *flag = 1, *error = MPI_SUCCESS; }
void pmpi_null_copy_fn_(COPY(int)) { *flag = 0, *error = MPI_SUCCESS; }
void pmpi_comm_null_copy_fn_(COPY(MPI_Aint)) { *flag = 0, *error = MPI_SUCCESS; }
void pmpi_type_null_copy_fn_(COPY(MPI_Aint)) { *flag = 0, *error = MPI_SUCCESS; }
void pmpi_win_null_copy_fn_(COPY(MPI_Aint)) { *flag = 0, *error = MPI_SUCCESS; }
void pmpi_null_delete_fn_(DELETE) { *error = MPI_SUCCESS; }
void pmpi_comm_null_delete_fn_(DELETE) { *error = MPI_SUCCESS; }
void pmpi_type_null_delete_fn_(DELETE) { *error = MPI_SUCCESS; }
void pmpi_win_null_delete_fn_(DELETE) { *error = MPI_SUCCESS; }

/* ---- Generalized requests ---- */

typedef void Query(MPI_Aint *extra, MPI_Status *status, int *error);
typedef void Free(MPI_Aint *extra, int *error);
typedef void Cancel(MPI_Aint *extra, int *complete, int *error);

/* `extra` is the program's own variable, as in other libraries: programs watch their callbacks change it. */
typedef struct {
    Query *query;
    Free *free;
    Cancel *cancel;
    MPI_Aint *extra;
} Generalized;

static int query_request(void *state, MPI_Status *status) {
    Generalized *request = state;
    int error = MPI_SUCCESS;
    request->query(request->extra, status, &error);
    return error;
}

static int free_request(void *state) {
    FREED Generalized *request = state;
    int error = MPI_SUCCESS;
    request->free(request->extra, &error);
    return error;
}

static int cancel_request(void *state, int complete) {
    Generalized *request = state;
    int error = MPI_SUCCESS;
    request->cancel(request->extra, &complete, &error);
    return error;
}

void pmpi_grequest_start_(Query *query, Free *finish, Cancel *cancel, MPI_Aint *extra, int *request, int *ierror) {
    Generalized *state = allocate(1, sizeof *state);
    MPI_Request c_request = MPI_REQUEST_NULL;
    *state = (Generalized){query, finish, cancel, extra};
    if (answer(ierror, MPI_Grequest_start(query_request, free_request, cancel_request, state, &c_request))) free(state);
    *request = TO_FORTRAN(c_request);
}

/* ---- Data representations, which last as long as the program ---- */

/* An INTEGER count is the low half of this one. */
typedef void Convert(void *user, int *type, MPI_Count *count, void *file, MPI_Offset *position, MPI_Aint *extra,
                     int *error);
typedef void Extent(int *type, MPI_Aint *extent, MPI_Aint *extra, int *error);

typedef struct {
    Convert *read, *write;
    Extent *extent;
    MPI_Aint extra;
} Representation;

/* Only their addresses are used. A program that is not position-independent has its own for each name. */
void pmpi_conversion_fn_null_(void) {}
void pmpi_conversion_fn_null_c_(void) {}

static bool is_null(Convert *convert) {
    extern Convert mpi_conversion_fn_null_, mpi_conversion_fn_null_c_;
    extern Convert __mpi_f08_callbacks_MOD_mpi_conversion_fn_null __attribute__((weak));
    extern Convert __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c __attribute__((weak));
    return convert == mpi_conversion_fn_null_ || convert == mpi_conversion_fn_null_c_ ||
           convert == __mpi_f08_callbacks_MOD_mpi_conversion_fn_null ||
           convert == __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c;
}

#define CONVERSION(name, way, Count)                                                                     \
    static int name(void *user, MPI_Datatype c_type, Count count, void *file, MPI_Offset at, void *state) { \
        Representation *it = state;                                                                      \
        int type = TO_FORTRAN(c_type), error = MPI_SUCCESS;                                              \
        it->way(user, &type, &(MPI_Count){count}, file, &at, &it->extra, &error);                        \
        return error;                                                                                    \
    }
CONVERSION(read_data, read, int)
CONVERSION(write_data, write, int)
CONVERSION(read_data_c, read, MPI_Count)
CONVERSION(write_data_c, write, MPI_Count)

static int file_extent(MPI_Datatype c_type, MPI_Aint *extent, void *state) {
    Representation *representation = state;
    int type = TO_FORTRAN(c_type), error = MPI_SUCCESS;
    representation->extent(&type, extent, &representation->extra, &error);
    return error;
}

static Representation *represent(Convert *read, Convert *write, Extent *extent, MPI_Aint extra) {
    Representation *state = allocate(1, sizeof *state);
    *state = (Representation){read, write, extent, extra};
    return state;
}

void pmpi_register_datarep_(char *name, Convert *read, Convert *write, Extent *extent, MPI_Aint *extra, int *ierror,
                            unsigned name_length) {
    FREED char *c_name = string_in(name, name_length, false);
    answer(ierror, MPI_Register_datarep(c_name, is_null(read) ? NULL : read_data, is_null(write) ? NULL : write_data,
                                        file_extent, represent(read, write, extent, *extra)));
}

void pmpi_register_datarep_c_(char *name, Convert *read, Convert *write, Extent *extent, MPI_Aint *extra, int *ierror,
                              unsigned name_length) {
    FREED char *c_name = string_in(name, name_length, false);
    answer(ierror, MPI_Register_datarep_c(c_name, is_null(read) ? NULL : read_data_c, is_null(write) ? NULL : write_data_c,
                                          file_extent, represent(read, write, extent, *extra)));
}
