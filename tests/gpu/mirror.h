/* For a library that is preloaded into a test program, and hands MPI each of the program's buffers as the stand-in's device
 * memory. The program goes on using the addresses that it has. tests/e2e/tests/it/gpu.rs writes the wrappers. */
#include <mpi.h>
#include <stdint.h>

uintptr_t stand_in_mirror(uintptr_t address);

/* MPI_BOTTOM, MPI_IN_PLACE and their like stay as they are. */
static void *mirrored(const void *buffer) {
    return (intptr_t)buffer < 4096 ? (void *)buffer : (void *)stand_in_mirror((uintptr_t)buffer);
}

/* In a dynamic window, a displacement is an address. */
static MPI_Aint displaced(MPI_Aint displacement, MPI_Win window) {
    int *flavor, found = 0;
    if (window != MPI_WIN_NULL) PMPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
    return found && *flavor == MPI_WIN_FLAVOR_DYNAMIC ? (MPI_Aint)mirrored((void *)displacement) : displacement;
}

int MPI_Win_get_attr(MPI_Win window, int key, void *value, int *found) {
    int code = PMPI_Win_get_attr(window, key, value, found);
    uintptr_t *base = value;
    if (code == MPI_SUCCESS && key == MPI_WIN_BASE && *base >= stand_in_mirror(0)) *base -= stand_in_mirror(0);
    return code;
}
