/* From Fortran's arguments to C's, and back. Compiled once for each ABI. */
#ifndef WEFT_FORTRAN_CONVERT_H
#define WEFT_FORTRAN_CONVERT_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#include "bindings.h"

#define HIDDEN __attribute__((visibility("hidden")))
/* Marks a pointer that is freed when it goes out of scope. */
#define FREED __attribute__((cleanup(free_pointee)))
#define LONGEST_STRING 8192

#ifdef ABI_OPENMPI
#define PMPI_Datatype_fromint PMPI_Type_fromint
#define TO_C(type, handle) P##type##_fromint(handle)
#define TO_FORTRAN(handle)                                                                                       \
    _Generic(handle, MPI_Comm: PMPI_Comm_toint, MPI_Datatype: PMPI_Type_toint, MPI_File: PMPI_File_toint,        \
             MPI_Errhandler: PMPI_Errhandler_toint, MPI_Group: PMPI_Group_toint, MPI_Info: PMPI_Info_toint,      \
             MPI_Message: PMPI_Message_toint, MPI_Op: PMPI_Op_toint, MPI_Request: PMPI_Request_toint,            \
             MPI_Session: PMPI_Session_toint, MPI_Win: PMPI_Win_toint)(handle)
#else
/* Every handle fits 32 bits, and Fortran's handle is those bits. */
#define TO_C(type, handle) ((type)(uintptr_t)(unsigned)(handle))
#define TO_FORTRAN(handle) ((int)(uintptr_t)(handle))
#endif

/* Declares c_NAME, a copy of Fortran's array of handles. */
#define HANDLES(type, name, length)                                 \
    ptrdiff_t name##_count = (length);                                \
    FREED type *c_##name = allocate(name##_count, sizeof(type));    \
    for (ptrdiff_t i = 0; i < name##_count; i++) c_##name[i] = TO_C(type, name[i])
#define HANDLES_BACK(name) \
    for (ptrdiff_t i = 0; i < name##_count; i++) name[i] = TO_FORTRAN(c_##name[i])

/* In mpi_f08 the error code is optional. */
static inline int answer(int *ierror, int error) {
    if (ierror) *ierror = error;
    return error;
}

/* Fortran's special variables, of which only the addresses matter. */
typedef enum {
    BOTTOM, IN_PLACE, BUFFER_AUTOMATIC, STATUS_IGNORE, STATUSES_IGNORE, ERRCODES_IGNORE, ARGV_NULL, ARGVS_NULL,
    UNWEIGHTED, WEIGHTS_EMPTY, SPECIALS
} Special;

HIDDEN bool is_special(const void *address, Special special);
/* Each gives C's constant for such a variable, and any other address as it is. */
HIDDEN void *choice(const void *buffer);
HIDDEN MPI_Status *status_or_ignore(const MPI_Status *status);
HIDDEN int *weights_or_special(const int *weights);

/* Zeroed memory, never null: without memory the job ends. A negative count gives none, and C then reports it. */
HIDDEN void *allocate(ptrdiff_t count, size_t size);
HIDDEN void free_pointee(void *pointer);
HIDDEN char *string_in(const char *text, size_t length, bool keep_leading_blanks);
HIDDEN void string_out(char *text, size_t length, const char *c_text);
HIDDEN void count_from_one(int *indices, int count, int error);
/* How many ranks a collective on `comm` exchanges with: all of them, or its neighbours one way. */
HIDDEN int peers(int comm);
HIDDEN int degree(int comm, bool outgoing);

#endif
