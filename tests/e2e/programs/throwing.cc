// An exception from each kind of callback reaches the program, and MPI still works afterwards. On 2 ranks.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>

struct Thrown {};
static bool armed = true;

template <class... Arguments> static int fail(Arguments...) { return armed ? throw Thrown() : MPI_SUCCESS; }
static void handle_error(MPI_Comm *, int *, ...) { fail(); }
static void reduce(void *, void *, int *, MPI_Datatype *) { fail(); }

#define THROWS(call)                                       \
    try {                                                  \
        call;                                              \
        std::printf("WRONG: %s did not throw\n", #call);   \
        std::exit(1);                                      \
    } catch (Thrown) {                                     \
    }

int main() {
    MPI_Errhandler handler;
    MPI_Comm comm, copy;
    MPI_Request request;
    MPI_Op op;
    int value = 1, other = 1, key;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm_create_errhandler(handle_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    THROWS(MPI_Send(&value, 1, MPI_INT, 1000, 0, comm));
    THROWS(MPI_Allreduce(&value, &other, 1, MPI_INT, MPI_OP_NULL, comm));
    THROWS(MPI_Comm_call_errhandler(comm, MPI_ERR_OTHER));
    MPI_Irecv(&value, 0, MPI_INT, 0, 0, comm, &request);
    MPI_Send(&value, 1, MPI_INT, 0, 0, comm);
    THROWS(MPI_Wait(&request, MPI_STATUS_IGNORE));

    MPI_Comm_create_keyval(fail, fail, &key, nullptr);
    MPI_Comm_set_attr(comm, key, nullptr);
    THROWS(MPI_Comm_dup(comm, &copy));
    THROWS(MPI_Comm_delete_attr(comm, key));

    MPI_Grequest_start(fail, nullptr, fail, nullptr, &request);
    THROWS(MPI_Cancel(&request));
    MPI_Grequest_complete(request);
    THROWS(MPI_Request_get_status(request, &other, MPI_STATUS_IGNORE));

    MPI_Op_create(reduce, true, &op);
    THROWS(MPI_Reduce_local(&value, &other, 1, MPI_INT, op));

    armed = false;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    std::puts(value == 2 ? "check: finished" : "WRONG");
}
