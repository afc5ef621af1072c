/* Ranks as threads. Usage: threads [inside | leaves | deadlock]; "inside" runs them within a rank that is a process. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define require(condition) ((condition) ? (void)0 : (fprintf(stderr, "WRONG at line %d\n", __LINE__), _Exit(1)))

enum { COUNT = 200000 };

static _Thread_local MPI_Win blamed;

static void blame(MPI_Win *win, int *code, ...) { (void)code, blamed = *win; }

/* All ranks' handles are in one table, and the error of a request must still find this rank's window. */
static void misuse_a_request(void) {
    void *base;
    MPI_Win win;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    MPI_Win_create_errhandler(blame, &handler);
    MPI_Win_set_errhandler(win, handler);
    MPIX_Notify_init(win, 0, 0, 1, &request);
    MPI_Start(&request);
    MPI_Barrier(MPI_COMM_WORLD);
    require(MPI_Start(&request) != MPI_SUCCESS && blamed == win);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request), MPI_Errhandler_free(&handler), MPI_Win_free(&win);
}

static void require_a_funneled_session(void) {
    MPI_Session session;
    MPI_Info info;
    char level[32];
    int found;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_info(session, &info);
    MPI_Info_get_string(info, "thread_level", &(int){sizeof level}, level, &found);
    require(found && !strcmp(level, "MPI_THREAD_FUNNELED"));
    MPI_Info_free(&info), MPI_Session_finalize(&session);
}

static int rank_main(void *failing) {
    int flag, provided, rank, size, sum, *data = malloc(COUNT * sizeof(int));
    MPI_Comm half;
    MPI_Initialized(&flag);
    require(!flag);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    require(provided == MPI_THREAD_FUNNELED);
    require_a_funneled_session();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < COUNT; i++) data[i] = rank + i;
    int before = (rank + size - 1) % size;
    MPI_Sendrecv_replace(data, COUNT, MPI_INT, (rank + 1) % size, 0, before, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int round = 0; round < 30; round++) MPI_Allreduce(MPI_IN_PLACE, data, COUNT, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    require(data[0] == size - 1 && data[COUNT - 1] == size + COUNT - 2);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, half);
    require(sum == (size + 1 - rank % 2) / 2);
    misuse_a_request();
    MPI_Finalize();
    free(data);
    return failing && rank == *(int *)failing ? 42 : 0;
}

static int leaves_early(void *unused) {
    int rank;
    (void)unused;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1) return 3;
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}

static int receives_first(void *unused) {
    int rank;
    (void)unused;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Recv(NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}

int main(int argc, char **argv) {
    const char *how = argc > 1 ? argv[1] : "";
    if (!strcmp(how, "leaves")) return MPIX_Run_threads(3, leaves_early, NULL);
    if (!strcmp(how, "deadlock")) return MPIX_Run_threads(2, receives_first, NULL);
    if (!strcmp(how, "inside")) MPI_Init(NULL, NULL);
    require(MPIX_Run_threads(3, rank_main, NULL) == 0);
    require(MPIX_Run_threads(4, rank_main, &(int){2}) == 42);
    require(MPIX_Run_threads(0, rank_main, NULL) == 0);
    require(MPIX_Run_threads(-1, rank_main, NULL) != 0);
    if (!strcmp(how, "inside")) MPI_Barrier(MPI_COMM_WORLD), MPI_Finalize();
    return puts("all jobs ended well") < 0;
}
