/* Calls that take Fortran procedures which C cannot call directly, since Fortran takes every argument by address.
 *
 * Error handlers and reductions need nothing: C passes them addresses, and the first four bytes of a C handle are
 * Fortran's handle. */
#include "convert.h"

#include <stdlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low half of an address-sized integer must come first");

/* ---- Attributes. The deprecated forms have INTEGER values, which are the low halves of these. ---- */

typedef void Copy(int *object, int *key, MPI_Aint *extra, MPI_Aint *in, MPI_Aint *out, int *flag, int *error);
typedef void Delete(int *object, int *key, MPI_Aint *value, MPI_Aint *extra, int *error);

/* Never freed: MPI does not say when a key's last attribute has gone. */
typedef struct {
    Copy *copy;
    Delete *delete;
    MPI_Aint extra;
} Key;

static Key *new_key(Copy *copy, Delete *delete, MPI_Aint extra) {
    Key *key = allocate(1, sizeof *key);
    *key = (Key){copy, delete, extra};
    return key;
}

#define KEY_CALLBACKS(name, Handle)                                                                 \
    static int copy_##name(Handle handle, int number, void *key, void *in, void *out, int *flag) {  \
        int object = TO_FORTRAN(handle), error = MPI_SUCCESS;                                       \
        MPI_Aint value = (MPI_Aint)in;                                                              \
        ((Key *)key)->copy(&object, &number, &((Key *)key)->extra, &value, out, flag, &error);      \
        return error;                                                                               \
    }                                                                                               \
    static int delete_##name(Handle handle, int number, void *in, void *key) {                      \
        int object = TO_FORTRAN(handle), error = MPI_SUCCESS;                                       \
        MPI_Aint value = (MPI_Aint)in;                                                              \
        ((Key *)key)->delete(&object, &number, &value, &((Key *)key)->extra, &error);               \
        return error;                                                                               \
    }
KEY_CALLBACKS(comm, MPI_Comm)
KEY_CALLBACKS(type, MPI_Datatype)
KEY_CALLBACKS(win, MPI_Win)

void pmpi_comm_create_keyval_(Copy *copy, Delete *delete, int *keyval, MPI_Aint *extra, int *ierror) {
    *ierror = MPI_Comm_create_keyval(copy_comm, delete_comm, keyval, new_key(copy, delete, *extra));
}

void pmpi_type_create_keyval_(Copy *copy, Delete *delete, int *keyval, MPI_Aint *extra, int *ierror) {
    *ierror = MPI_Type_create_keyval(copy_type, delete_type, keyval, new_key(copy, delete, *extra));
}

void pmpi_win_create_keyval_(Copy *copy, Delete *delete, int *keyval, MPI_Aint *extra, int *ierror) {
    *ierror = MPI_Win_create_keyval(copy_win, delete_win, keyval, new_key(copy, delete, *extra));
}

void pmpi_keyval_create_(Copy *copy, Delete *delete, int *keyval, int *extra, int *ierror) {
    *ierror = MPI_Keyval_create(copy_comm, delete_comm, keyval, new_key(copy, delete, *extra));
}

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

void pmpi_grequest_start_(Query *query, Free *free, Cancel *cancel, MPI_Aint *extra, int *request, int *ierror) {
    Generalized *state = allocate(1, sizeof *state);
    MPI_Request c_request = MPI_REQUEST_NULL;
    *state = (Generalized){query, free, cancel, extra};
    *ierror = MPI_Grequest_start(query_request, free_request, cancel_request, state, &c_request);
    *request = TO_FORTRAN(c_request);
}

/* ---- Data representations, which last as long as the program ---- */

typedef void Convert(void *user, int *type, int *count, void *file, MPI_Offset *position, MPI_Aint *extra, int *error);
typedef void Extent(int *type, MPI_Aint *extent, MPI_Aint *extra, int *error);

typedef struct {
    Convert *read, *write;
    Extent *extent;
    MPI_Aint extra;
} Representation;

/* Only its address is used. */
void pmpi_conversion_fn_null_(void) {}

#define CONVERSION(way)                                                                                          \
    static int way##_data(void *user, MPI_Datatype c_type, int count, void *file, MPI_Offset at, void *state) {  \
        Representation *representation = state;                                                                  \
        int type = TO_FORTRAN(c_type), error = MPI_SUCCESS;                                                      \
        representation->way(user, &type, &count, file, &at, &representation->extra, &error);                     \
        return error;                                                                                            \
    }
CONVERSION(read)
CONVERSION(write)

static int file_extent(MPI_Datatype c_type, MPI_Aint *extent, void *state) {
    Representation *representation = state;
    int type = TO_FORTRAN(c_type), error = MPI_SUCCESS;
    representation->extent(&type, extent, &representation->extra, &error);
    return error;
}

void pmpi_register_datarep_(char *name, Convert *read, Convert *write, Extent *extent, MPI_Aint *extra, int *ierror,
                            size_t name_length) {
    extern Convert mpi_conversion_fn_null_;
    FREED char *c_name = string_in(name, name_length, false);
    Representation *state = allocate(1, sizeof *state);
    *state = (Representation){read, write, extent, *extra};
    *ierror = MPI_Register_datarep(c_name, read == mpi_conversion_fn_null_ ? NULL : read_data,
                                   write == mpi_conversion_fn_null_ ? NULL : write_data, file_extent, state);
}
