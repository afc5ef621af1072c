/* Calls at the edges of MPI's life. The argument says which. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    const char *which = argc > 1 ? argv[1] : "";
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int value = 0;
    if (!strcmp(which, "sessions")) {
        for (int round = 0; round < 2; round++) {
            MPI_Session session;
            MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
            MPI_Session_finalize(&session);
        }
        return 0;
    }
    if (!strcmp(which, "before")) MPI_Send(&value, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Init(&argc, &argv);
    if (!strcmp(which, "fatal")) MPI_Send(&value, 1, MPI_INT, 0, -5, MPI_COMM_WORLD);
    MPI_Get_library_version(version, &value);
    MPI_Comm_size(MPI_COMM_WORLD, &value);
    printf("%d ranks on %s\n", value, version);
    MPI_Finalize();
    if (!strcmp(which, "after")) MPI_Type_size(MPI_INT, &value);
    return 0;
}
