/* MPICH has functions for these, which programs that were built for it import. In Intel MPI they are only macros. */
#define BOTH_WAYS(kind)                                 \
    int MPI_##kind##_f2c(int handle) { return handle; } \
    int MPI_##kind##_c2f(int handle) { return handle; }

BOTH_WAYS(Comm)
BOTH_WAYS(Errhandler)
BOTH_WAYS(Group)
BOTH_WAYS(Info)
BOTH_WAYS(Message)
BOTH_WAYS(Op)
BOTH_WAYS(Request)
BOTH_WAYS(Type)
BOTH_WAYS(Win)
