/* Calls whose Fortran form differs from the C one in a way of its own. */
#include "convert.h"

#include <stdlib.h>
#include <string.h>

/* ---- No command line ---- */

void pmpi_init_(int *ierror) { answer(ierror, MPI_Init(NULL, NULL)); }

void pmpi_init_thread_(int *required, int *provided, int *ierror) {
    answer(ierror, MPI_Init_thread(NULL, NULL, *required, provided));
}

void pmpi_info_create_env_(int *info, int *ierror) {
    MPI_Info c_info = MPI_INFO_NULL;
    answer(ierror, MPI_Info_create_env(0, NULL, &c_info));
    *info = TO_FORTRAN(c_info);
}

/* Being called is all it does: the compiler must then assume that the buffer changed. */
void pmpi_f_sync_reg_(void *buffer) { (void)buffer; }

/* ---- Both kinds of status have C's layout ---- */

void pmpi_status_f2f08_(const void *from, void *to, int *ierror) {
    memmove(to, from, sizeof(MPI_Status));
    answer(ierror, MPI_SUCCESS);
}

void pmpi_status_f082f_(const void *from, void *to, int *ierror) { pmpi_status_f2f08_(from, to, ierror); }

/* ---- The bodies of MPI_SIZEOF, and of the other libraries' operators on handles. The linker gives them their names. ---- */

void weft_sizeof_string(void *x, int *size, int *ierror, unsigned length) {
    (void)x, *size = length;
    answer(ierror, MPI_SUCCESS);
}

#define SIZEOF(bytes) \
    void weft_sizeof_##bytes(void *x, int *size, int *ierror) { weft_sizeof_string(x, size, ierror, bytes); }
SIZEOF(1) SIZEOF(2) SIZEOF(4) SIZEOF(8) SIZEOF(16) SIZEOF(32)

int weft_same(const int *a, const int *b) { return *a == *b; }
int weft_other(const int *a, const int *b) { return *a != *b; }

/* ---- Lengths that count a terminator in C ---- */

static void measured_out(char *text, size_t length, const char *c_text, int *room) {
    if (*room > 0) string_out(text, (size_t)*room < length ? (size_t)*room : length, c_text);
    if (*room > 0 && (size_t)*room < length) memset(text + *room, ' ', length - *room);
    *room = strlen(c_text);
}

void pmpi_info_get_string_(int *info, char *key, int *buflen, char *value, int *flag, int *ierror, unsigned key_length,
                           unsigned value_length) {
    FREED char *c_key = string_in(key, key_length, false);
    char c_value[LONGEST_STRING];
    int error = answer(ierror, MPI_Info_get_string(TO_C(MPI_Info, *info), c_key, &(int){sizeof c_value}, c_value, flag));
    if (!error && *flag) measured_out(value, value_length, c_value, buflen);
}

void pmpi_session_get_nth_pset_(int *session, int *info, int *n, int *pset_len, char *name, int *ierror,
                                unsigned name_length) {
    char c_name[LONGEST_STRING];
    int room = sizeof c_name;
    int error = answer(ierror, MPI_Session_get_nth_pset(TO_C(MPI_Session, *session), TO_C(MPI_Info, *info), *n, &room, c_name));
    if (!error) measured_out(name, name_length, c_name, pset_len);
}

/* ---- Spawning: arrays of strings, which only the root has ---- */

static bool is_root(int comm, int root) {
    int rank;
    return PMPI_Comm_rank(TO_C(MPI_Comm, comm), &rank) == MPI_SUCCESS && rank == root;
}

/* The strings, `stride` bytes apart, that come before a blank one. */
static char **words_in(const char *first, size_t length, size_t stride) {
    size_t count = 0;
    for (;; count++) {
        FREED char *word = string_in(first + count * stride, length, false);
        if (!*word) break;
    }
    char **words = allocate(count + 1, sizeof *words);
    for (size_t i = 0; i < count; i++) words[i] = string_in(first + i * stride, length, false);
    return words;
}

static void free_words(char **words) {
    for (char **word = words; word && *word; word++) free(*word);
    free(words);
}

static int *errcodes_or_ignore(int *errcodes) {
    return is_special(errcodes, ERRCODES_IGNORE) ? MPI_ERRCODES_IGNORE : errcodes;
}

void pmpi_comm_spawn_(char *command, char *argv, int *maxprocs, int *info, int *root, int *comm, int *intercomm,
                      int *errcodes, int *ierror, unsigned command_length, unsigned argv_length) {
    FREED char *c_command = string_in(command, command_length, false);
    char **c_argv = is_root(*comm, *root) && !is_special(argv, ARGV_NULL) ? words_in(argv, argv_length, argv_length) : NULL;
    MPI_Comm children = MPI_COMM_NULL;
    answer(ierror, MPI_Comm_spawn(c_command, c_argv, *maxprocs, TO_C(MPI_Info, *info), *root, TO_C(MPI_Comm, *comm),
                             &children, errcodes_or_ignore(errcodes)));
    *intercomm = TO_FORTRAN(children);
    free_words(c_argv);
}

void pmpi_comm_spawn_multiple_(int *count, char *commands, char *argvs, int *maxprocs, int *infos, int *root, int *comm,
                               int *intercomm, int *errcodes, int *ierror, unsigned command_length, unsigned argv_length) {
    int known = is_root(*comm, *root) && *count > 0 ? *count : 0;
    bool has_arguments = !is_special(argvs, ARGVS_NULL);
    char **c_commands = allocate(known + 1, sizeof *c_commands);
    FREED char ***c_argvs = allocate(known, sizeof *c_argvs);
    HANDLES(MPI_Info, infos, known);
    for (int i = 0; i < known; i++) {
        c_commands[i] = string_in(commands + i * command_length, command_length, false);
        if (has_arguments) c_argvs[i] = words_in(argvs + i * argv_length, argv_length, known * argv_length);
    }
    MPI_Comm children = MPI_COMM_NULL;
    answer(ierror, MPI_Comm_spawn_multiple(*count, c_commands, has_arguments ? c_argvs : MPI_ARGVS_NULL, maxprocs, c_infos,
                                      *root, TO_C(MPI_Comm, *comm), &children, errcodes_or_ignore(errcodes)));
    *intercomm = TO_FORTRAN(children);
    for (int i = 0; i < known; i++) free_words(c_argvs[i]);
    free_words(c_commands);
}

/* ---- Removed in MPI 3.0, and still called by older programs. Their addresses are INTEGERs. ---- */

void pmpi_errhandler_create_(MPI_Comm_errhandler_function *function, int *errhandler, int *ierror) {
    MPI_Errhandler made = MPI_ERRHANDLER_NULL;
    *ierror = MPIX_Comm_create_errhandler_fortran(function, &made);
    *errhandler = TO_FORTRAN(made);
}

void pmpi_errhandler_get_(int *comm, int *errhandler, int *ierror) {
    MPI_Errhandler found = MPI_ERRHANDLER_NULL;
    *ierror = MPI_Comm_get_errhandler(TO_C(MPI_Comm, *comm), &found);
    *errhandler = TO_FORTRAN(found);
}

void pmpi_errhandler_set_(int *comm, int *errhandler, int *ierror) {
    *ierror = MPI_Comm_set_errhandler(TO_C(MPI_Comm, *comm), TO_C(MPI_Errhandler, *errhandler));
}

/* The low 32 bits, so differences between nearby addresses are right. */
void pmpi_address_(void *location, int *address, int *ierror) {
    *address = (int)(uintptr_t)choice(location);
    *ierror = MPI_SUCCESS;
}

static int bounds(int type, int *lower, int *extent) {
    MPI_Aint wide_lower = 0, wide_extent = 0;
    int error = MPI_Type_get_extent(TO_C(MPI_Datatype, type), &wide_lower, &wide_extent);
    *lower = (int)wide_lower, *extent = (int)wide_extent;
    return error;
}

void pmpi_type_extent_(int *type, int *extent, int *ierror) { *ierror = bounds(*type, &(int){0}, extent); }

void pmpi_type_lb_(int *type, int *lower, int *ierror) { *ierror = bounds(*type, lower, &(int){0}); }

void pmpi_type_ub_(int *type, int *upper, int *ierror) {
    int extent;
    *ierror = bounds(*type, upper, &extent);
    *upper += extent;
}

static MPI_Aint *widened(const int *displacements, int count) {
    MPI_Aint *wide = allocate(count, sizeof *wide);
    for (int i = 0; i < count; i++) wide[i] = displacements[i];
    return wide;
}

void pmpi_type_hvector_(int *count, int *length, int *stride, int *oldtype, int *newtype, int *ierror) {
    MPI_Datatype made = MPI_DATATYPE_NULL;
    *ierror = MPI_Type_create_hvector(*count, *length, *stride, TO_C(MPI_Datatype, *oldtype), &made);
    *newtype = TO_FORTRAN(made);
}

void pmpi_type_hindexed_(int *count, int *lengths, int *displacements, int *oldtype, int *newtype, int *ierror) {
    FREED MPI_Aint *wide = widened(displacements, *count);
    MPI_Datatype made = MPI_DATATYPE_NULL;
    *ierror = MPI_Type_create_hindexed(*count, lengths, wide, TO_C(MPI_Datatype, *oldtype), &made);
    *newtype = TO_FORTRAN(made);
}

void pmpi_type_struct_(int *count, int *lengths, int *displacements, int *types, int *newtype, int *ierror) {
    FREED MPI_Aint *wide = widened(displacements, *count);
    HANDLES(MPI_Datatype, types, *count);
    MPI_Datatype made = MPI_DATATYPE_NULL;
    *ierror = MPI_Type_create_struct(*count, lengths, wide, c_types, &made);
    *newtype = TO_FORTRAN(made);
}
