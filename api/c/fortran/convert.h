/* From Fortran's arguments to C's, and back. Compiled once for each ABI. */
#ifndef WEFT_FORTRAN_CONVERT_H
#define WEFT_FORTRAN_CONVERT_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#define HIDDEN __attribute__((visibility("hidden")))
/* Marks a pointer that is freed when it goes out of scope. */
#define FREED __attribute__((cleanup(free_pointee)))
#define LONGEST_STRING MPI_MAX_LIBRARY_VERSION_STRING

/* Every handle of Weft's fits 32 bits, and Fortran's handle is those bits. */
#define TO_C(type, handle) ((type)(uintptr_t)(unsigned)(handle))
#define TO_FORTRAN(handle) ((int)(uintptr_t)(handle))

/* Declares c_NAME, a copy of Fortran's array of handles. */
#define HANDLES(type, name, length)                                 \
    int name##_count = (length);                                    \
    FREED type *c_##name = allocate(name##_count, sizeof(type));    \
    for (int i = 0; i < name##_count; i++) c_##name[i] = TO_C(type, name[i])
#define HANDLES_BACK(name) \
    for (int i = 0; i < name##_count; i++) name[i] = TO_FORTRAN(c_##name[i])

/* The common blocks of mpif.h, laid out as MPICH's are. Only their addresses matter. */
extern struct ignored { int bottom, in_place; MPI_Status status; } mpipriv1_;
extern struct ignored_arrays { MPI_Status statuses; int errcodes; } mpipriv2_;
extern struct no_arguments { char argvs, argv; } mpiprivc_;
extern int mpifcmb5_, mpifcmb9_, mpifcmba_;

static inline void *choice(const void *buffer) {
    if (buffer == &mpipriv1_.bottom) return MPI_BOTTOM;
    if (buffer == &mpipriv1_.in_place) return MPI_IN_PLACE;
    return buffer == &mpifcmba_ ? MPI_BUFFER_AUTOMATIC : (void *)buffer;
}

static inline MPI_Status *status_or_ignore(const MPI_Status *status) {
    return status == &mpipriv1_.status || status == &mpipriv2_.statuses ? MPI_STATUS_IGNORE : (MPI_Status *)status;
}

static inline int *weights_or_special(const int *weights) {
    return weights == &mpifcmb5_ ? MPI_UNWEIGHTED : weights == &mpifcmb9_ ? MPI_WEIGHTS_EMPTY : (int *)weights;
}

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
