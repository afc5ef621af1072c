/* libmpi_cxx.so.40. Open MPI 4's mpi.h has the inline half of the C++ classes that MPI 3.0 removed, so every C++ program
 * that includes it imports these few functions of the other half. Weft has no more of those classes. */
#include <mpi.h>

/* Each class is a table of virtual functions, and then the handle. */
#define CLASS(Handle) struct { const void *table; Handle handle; }
typedef CLASS(MPI_Comm) Comm;
typedef CLASS(MPI_Datatype) Datatype;
typedef CLASS(MPI_Win) Win;

/* MPI::Comm::Comm(). The class is abstract, so the constructor that called this one sets the table. */
void _ZN3MPI4CommC2Ev(Comm *self) { self->handle = MPI_COMM_NULL; }

/* MPI::Datatype::Free() */
void _ZN3MPI8Datatype4FreeEv(Datatype *self) { MPI_Type_free(&self->handle); }

/* MPI::Win::Free() */
void _ZN3MPI3Win4FreeEv(Win *self) { MPI_Win_free(&self->handle); }

/* The function of every operation that MPI::Op::Init makes. `function` is the program's own. */
void ompi_mpi_cxx_op_intercept(void *in, void *inout, int *count, MPI_Datatype *datatype,
                               void (*function)(void *, void *, int, const Datatype *)) {
    /* The program's table of MPI::Datatype. An object points past its first two words. */
    extern const void *const _ZTVN3MPI8DatatypeE[] __attribute__((weak));
    function(in, inout, *count, &(Datatype){&_ZTVN3MPI8DatatypeE[2], *datatype});
}
