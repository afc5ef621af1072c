/* Every form of point-to-point call and of completion, through the C API. Valid in both ABIs. */
#include "check.h"

static void expect_status(const MPI_Status *status, int source, int tag, int count) {
    expect(status->MPI_SOURCE, source);
    expect(status->MPI_TAG, tag);
    expect(count_of(status, MPI_INT), count);
}

typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Start(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void every_send_mode_delivers_every_size(void) {
    Send *blocking[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    Start *started[] = {MPI_Isend,     MPI_Issend,     MPI_Ibsend,     MPI_Irsend,
                        MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
    int sizes[] = {0, 1, 300, 5000, 300000}, *out = fill(blank(300000), rank, 300000), room = 3 * MiB;
    void *space = malloc(room), *detached;
    MPI_Buffer_attach(space, room);
    for (int form = 0; form < 12; form++) {
        for (int s = 0; s < LENGTH(sizes); s++) {
            int count = sizes[s], *in = blank(count + 1);
            MPI_Request receive, send = MPI_REQUEST_NULL;
            MPI_Status status;
            MPI_Irecv(in, count + 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &receive);
            MPI_Barrier(WORLD);
            if (form < 4) blocking[form](out, count, MPI_INT, right, form, WORLD);
            else started[form - 4](out, count, MPI_INT, right, form, WORLD, &send);
            if (form >= 8) MPI_Start(&send);
            MPI_Wait(&receive, &status);
            MPI_Wait(&send, MPI_STATUS_IGNORE);
            expect(send != MPI_REQUEST_NULL, form >= 8);
            if (form >= 8) MPI_Request_free(&send);
            expect_status(&status, left, form, count);
            expect_pattern(in, left, count);
            expect(in[count], UNTOUCHED);
            free(in);
        }
    }
    MPI_Buffer_detach(&detached, &room);
    expect(detached == space && room == 3 * MiB, true);
}

static void buffered_sends_return_at_once_or_say_why_not(void) {
    int count = 100000, *data = fill(blank(count), rank, count), room = count * sizeof(int) + MPI_BSEND_OVERHEAD, class;
    void *space = malloc(room);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Bsend(data, count, MPI_INT, right, 0, WORLD), &class);
    expect(class, MPI_ERR_BUFFER);
    MPI_Buffer_attach(space, room);
    MPI_Comm own;
    MPI_Comm_dup(WORLD, &own);
    MPI_Comm_attach_buffer(own, MPI_BUFFER_AUTOMATIC, 0);
    expect(MPI_Bsend(data, count, MPI_INT, right, 0, WORLD), MPI_SUCCESS);
    for (int i = 0; i < 3; i++) expect(MPI_Bsend(data, count, MPI_INT, right, 0, own), MPI_SUCCESS);
    for (int i = 0; i < 4; i++) {
        MPI_Recv(memset(data, 0, count * sizeof(int)), count, MPI_INT, left, 0, i ? own : WORLD, MPI_STATUS_IGNORE);
        expect_pattern(data, left, count);
    }
    MPI_Request flushed;
    MPI_Buffer_iflush(&flushed);
    MPI_Wait(&flushed, MPI_STATUS_IGNORE);
    MPI_Comm_detach_buffer(own, &space, &room);
    expect(space == MPI_BUFFER_AUTOMATIC, true);
}

static void exchanges_shift_data_round_a_ring(void) {
    int count = 50000, *data = fill(blank(count), rank, count), *other = blank(count);
    MPI_Status status;
    MPI_Request request;
    MPI_Sendrecv_replace(data, count, MPI_INT, right, 1, left, 1, WORLD, &status);
    expect_status(&status, left, 1, count);
    expect_pattern(data, left, count);
    MPI_Isendrecv_replace(data, count, MPI_INT, left, 2, right, 2, WORLD, &request);
    MPI_Wait(&request, &status);
    expect_status(&status, right, 2, count);
    MPI_Isendrecv(data, count, MPI_INT, left, 3, other, count, MPI_INT, MPI_ANY_SOURCE, 3, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_pattern(other, right, count);
}

static void the_null_process_answers_at_once(void) {
    int data = 5, found;
    MPI_Status status;
    MPI_Message message;
    MPI_Request request;
    MPI_Sendrecv(&data, 1, MPI_INT, MPI_PROC_NULL, 0, &found, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    expect_status(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    MPI_Improbe(MPI_PROC_NULL, 0, WORLD, &found, &message, &status);
    expect(found && message == MPI_MESSAGE_NO_PROC, true);
    MPI_Imrecv(&data, 1, MPI_INT, &message, &request);
    MPI_Wait(&request, memset(&status, 1, sizeof status));
    expect_status(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    expect(data == 5 && message == MPI_MESSAGE_NULL, true);
}

static void probes_see_and_take_messages(void) {
    int first = 1, second[2] = {2, 3}, in[2], found;
    MPI_Status status;
    MPI_Message message;
    MPI_Send(&first, 1, MPI_INT, right, 4, WORLD);
    MPI_Send(second, 2, MPI_INT, right, 5, WORLD);
    MPI_Probe(left, 5, WORLD, &status);
    expect_status(&status, left, 5, 2);
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
    MPI_Iprobe(left, 4, WORLD, &found, &status);
    expect(found, false);
    MPI_Recv(in, 2, MPI_INT, left, MPI_ANY_TAG, WORLD, &status);
    expect_status(&status, left, 5, 2);
    MPI_Mrecv(in, 2, MPI_INT, &message, &status);
    expect_status(&status, left, 4, 1);
}

static void lists_skip_null_and_inactive_requests(void) {
    int in[4], done, index, count, indices[4];
    MPI_Request list[4] = {MPI_REQUEST_NULL};
    MPI_Status status, statuses[4];
    MPI_Recv_init(&in[1], 1, MPI_INT, 0, 1, WORLD, &list[1]);
    MPI_Waitany(2, list, &index, &status);
    expect(index, MPI_UNDEFINED);
    expect_status(&status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    MPI_Waitsome(2, list, &count, indices, statuses);
    expect(count, MPI_UNDEFINED);

    for (int i = 2; i < 4; i++) MPI_Irecv(&in[i], 1, MPI_INT, 0, i, WORLD, &list[i]);
    MPI_Testany(4, list, &index, &done, &status);
    expect(!done && index == MPI_UNDEFINED, true);
    MPI_Testsome(4, list, &count, indices, statuses);
    expect(count, 0);
    MPI_Ssend(&rank, 1, MPI_INT, 0, 3, WORLD);
    MPI_Testall(4, list, &done, statuses);
    expect(!done && list[3] != MPI_REQUEST_NULL, true);
    MPI_Request_get_status_any(4, list, &index, &done, &status);
    expect(done && index == 3 && status.MPI_TAG == 3, true);
    MPI_Waitsome(4, list, &count, indices, statuses);
    expect(count == 1 && indices[0] == 3 && statuses[0].MPI_TAG == 3 && list[3] == MPI_REQUEST_NULL, true);

    MPI_Startall(1, &list[1]);
    MPI_Send(&rank, 1, MPI_INT, 0, 1, WORLD);
    MPI_Cancel(&list[2]);
    MPI_Waitall(4, list, statuses);
    MPI_Test_cancelled(&statuses[2], &done);
    expect(done && statuses[1].MPI_TAG == 1 && list[1] != MPI_REQUEST_NULL && list[2] == MPI_REQUEST_NULL, true);
    expect_status(&statuses[3], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    MPI_Request_free(&list[1]);
}

static void a_send_to_oneself_is_cancelled_at_once(void) {
    int done, cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Issend(&rank, 1, MPI_INT, 0, 0, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Test(&request, &done, &status);
    MPI_Test_cancelled(&status, &cancelled);
    expect(done && cancelled, true);
}

static void split_orders_ranks_by_key(void) {
    MPI_Comm half;
    int mine, members;
    MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : 0, -rank, &half);
    expect(half == MPI_COMM_NULL, rank == 1);
    if (rank == 1) return;
    MPI_Comm_rank(half, &mine), MPI_Comm_size(half, &members);
    expect(members == 2 && mine == (rank == 0), true);
    MPI_Comm_free(&half);
}

static const Case CASES[] = {
    CASE(every_send_mode_delivers_every_size, .ranks = 2),
    CASE(buffered_sends_return_at_once_or_say_why_not, .ranks = 2),
    CASE(exchanges_shift_data_round_a_ring, .ranks = 3),
    CASE(the_null_process_answers_at_once, .ranks = 1),
    CASE(probes_see_and_take_messages, .ranks = 2),
    CASE(lists_skip_null_and_inactive_requests, .ranks = 1),
    CASE(a_send_to_oneself_is_cancelled_at_once, .ranks = 1),
    CASE(split_orders_ranks_by_key, .ranks = 3),
};

int main(int argc, char **argv) { return check_main(argc, argv, CASES, LENGTH(CASES)); }
