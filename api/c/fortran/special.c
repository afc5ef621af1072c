/* Recognises MPI_IN_PLACE and its like, which Fortran passes as the addresses of variables in common blocks.
 *
 * Every Fortran library defines those blocks for itself, and the loader makes all use the first definition in sight.
 * Libraries that are loaded with RTLD_LOCAL, as Python loads its modules, do not see each other's. So unless the program
 * has the blocks, a library with nothing else in it is loaded in sight of all. A variable then has two addresses: the one
 * that this library was bound to as it was loaded, and the one that later libraries get. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "blocks.h"

#ifdef ABI_MPICH
/* MPICH's own mpi_f08 has a third set, in its modules. */
#define LINKED(name) __mpi_f08_link_constants_MOD_mpi_##name
int MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE, LINKED(buffer_automatic), LINKED(errcodes_ignore);
int LINKED(unweighted), LINKED(weights_empty);
MPI_Status MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
char LINKED(argv_null), LINKED(argvs_null);

static const void *const in_modules[SPECIALS] = {
    [BOTTOM] = &MPIR_F08_MPI_BOTTOM,
    [IN_PLACE] = &MPIR_F08_MPI_IN_PLACE,
    [BUFFER_AUTOMATIC] = &LINKED(buffer_automatic),
    [STATUS_IGNORE] = &MPIR_F08_MPI_STATUS_IGNORE_OBJ,
    [STATUSES_IGNORE] = &MPIR_F08_MPI_STATUSES_IGNORE_OBJ,
    [ERRCODES_IGNORE] = &LINKED(errcodes_ignore),
    [ARGV_NULL] = &LINKED(argv_null),
    [ARGVS_NULL] = &LINKED(argvs_null),
    [UNWEIGHTED] = &LINKED(unweighted),
    [WEIGHTS_EMPTY] = &LINKED(weights_empty),
};
#endif

static const void *bound[SPECIALS], *global[SPECIALS];

static inline bool is(const void *address, Special special) {
#ifdef ABI_MPICH
    if (address == in_modules[special]) return true;
#endif
    return address == bound[special] || address == global[special];
}

static void load_blocks(void) {
    Dl_info own;
    char path[4096];
    const char *slash = dladdr(bound, &own) ? strrchr(own.dli_fname, '/') : NULL;
    if (!slash) return;
    snprintf(path, sizeof path, "%.*s/weft/blocks-" ABI_NAME ".so", (int)(slash - own.dli_fname), own.dli_fname);
    if (!dlopen(path, RTLD_NOW | RTLD_GLOBAL)) fprintf(stderr, "weft: warning: %s\n", dlerror());
}

static void find(void *program, Special special, const char *name, const void *block, size_t offset) {
    if (!dlsym(program, name)) load_blocks();
    const char *in_sight = dlsym(program, name);
    bound[special] = (const char *)block + offset;
    global[special] = in_sight ? in_sight + offset : bound[special];
}

__attribute__((constructor)) static void find_all(void) {
    void *program = dlopen(NULL, RTLD_LAZY);
#define FIND(special, block, offset) find(program, special, #block, &block, offset);
    COMMON_VARIABLES(FIND)
    dlclose(program);
#ifndef ABI_STANDARD
    MPI_F_STATUS_IGNORE = (int *)bound[STATUS_IGNORE];
    MPI_F_STATUSES_IGNORE = (int *)bound[STATUSES_IGNORE];
    MPI_F08_STATUS_IGNORE = (MPI_F08_status *)bound[STATUS_IGNORE];
    MPI_F08_STATUSES_IGNORE = (MPI_F08_status *)bound[STATUSES_IGNORE];
#endif
}

bool is_special(const void *address, Special special) { return is(address, special); }

void *choice(const void *buffer) {
    if (is(buffer, BOTTOM)) return MPI_BOTTOM;
    if (is(buffer, IN_PLACE)) return MPI_IN_PLACE;
    return is(buffer, BUFFER_AUTOMATIC) ? MPI_BUFFER_AUTOMATIC : (void *)buffer;
}

MPI_Status *status_or_ignore(const MPI_Status *status) {
    return is(status, STATUS_IGNORE) || is(status, STATUSES_IGNORE) ? MPI_STATUS_IGNORE : (MPI_Status *)status;
}

int *weights_or_special(const int *weights) {
    return is(weights, UNWEIGHTED) ? MPI_UNWEIGHTED : is(weights, WEIGHTS_EMPTY) ? MPI_WEIGHTS_EMPTY : (int *)weights;
}
