/* The tools interface, MPI_T. Valid in every ABI. */
#include "require.h"

static int number(int (*get)(int *)) {
    int count = UNTOUCHED;
    expect(get(&count), MPI_SUCCESS);
    return count;
}

static void start(void) { expect(MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0}), MPI_SUCCESS); }

static void every_item_is_in_one_category(void) {
    enum { MOST = 200 };
    int (*lists[])(int, int, int *) = {MPI_T_category_get_cvars, MPI_T_category_get_pvars, MPI_T_category_get_categories,
                                       MPI_T_category_get_events};
    int seen[4][MOST] = {[2] = {1}}, counts[4], indices[MOST], index;
    char name[99];
    start();
    int categories = number(MPI_T_category_get_num);
    for (int c = 0; c < categories; c++) {
        MPI_T_category_get_info(c, name, &(int){sizeof name}, NULL, NULL, &counts[0], &counts[1], &counts[2]);
        MPI_T_category_get_num_events(c, &counts[3]);
        require(!MPI_T_category_get_index(name, &index) && index == c);
        for (int kind = 0; kind < 4; kind++) {
            expect(lists[kind](c, MOST, indices), MPI_SUCCESS);
            for (int i = 0; i < counts[kind]; i++) seen[kind][indices[i]]++;
        }
    }
    int totals[] = {number(MPI_T_cvar_get_num), number(MPI_T_pvar_get_num), categories, number(MPI_T_event_get_num)};
    for (int kind = 0; kind < 4; kind++)
        for (int i = 0; i < MOST; i++) expect(seen[kind][i], i < totals[kind]);
    expect(MPI_T_category_get_cvars(categories, MOST, indices), MPI_T_ERR_INVALID_INDEX);
    MPI_T_finalize();
}

static MPI_T_pvar_session session;

static MPI_T_pvar_handle watch(const char *name, int class) {
    MPI_T_pvar_handle handle;
    int index, count;
    expect(MPI_T_pvar_get_index(name, class, &index), MPI_SUCCESS);
    require(!MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count) && count == 1);
    return handle;
}

static long long value(MPI_T_pvar_handle handle) {
    unsigned long long read;
    expect(MPI_T_pvar_read(session, handle, &read), MPI_SUCCESS);
    return read;
}

/* Leaves a message of 40 bytes waiting at this rank. */
static void send_early(int tag) {
    static int data[10];
    MPI_Send(data, 10, MPI_INT, 0, tag, MPI_COMM_SELF);
    MPI_Probe(0, tag, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

static void variables_follow_the_queue(void) {
    unsigned long long read;
    int data[10];
    start();
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle length = watch("unexpected_recvq_length", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle bytes = watch("unexpected_recvq_bytes", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle total = watch("unexpected_messages", MPI_T_PVAR_CLASS_COUNTER);
    send_early(0);
    expect(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES), MPI_SUCCESS);
    send_early(1), send_early(2);
    expect(MPI_T_pvar_stop(session, total), MPI_SUCCESS);
    send_early(3);
    require(value(length) == 4 && value(bytes) == 160);
    require(!MPI_T_pvar_readreset(session, total, &read) && read == 2 && value(total) == 0);
    require(!MPI_T_pvar_write(session, total, &read) && value(total) == 2);
    for (int tag = 0; tag < 4; tag++) MPI_Recv(data, 10, MPI_INT, 0, tag, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    expect(value(length), 0);
    expect(MPI_T_pvar_start(session, length), MPI_T_ERR_PVAR_NO_STARTSTOP);
    expect(MPI_T_pvar_reset(session, length), MPI_T_ERR_PVAR_NO_WRITE);
    MPI_T_pvar_handle freed = total;
    require(!MPI_T_pvar_handle_free(session, &total) && total == MPI_T_PVAR_HANDLE_NULL);
    expect(MPI_T_pvar_read(session, freed, &read), MPI_T_ERR_INVALID_HANDLE);
    require(!MPI_T_pvar_session_free(&session) && session == MPI_T_PVAR_SESSION_NULL);
    expect(MPI_T_pvar_read(session, length, &read), MPI_T_ERR_INVALID_SESSION);
    MPI_T_finalize();
}

static void variables_count_bytes_and_sleep(void) {
    static char data[1000];
    MPI_Request request;
    start();
    MPI_Barrier(WORLD);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle posted = watch("posted_recvq_length", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle all = watch("bytes_sent", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_pvar_handle shared = watch("bytes_sent_shm", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_pvar_handle asleep = watch("sleep_time", MPI_T_PVAR_CLASS_TIMER);
    MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
    if (rank == 0) {
        MPI_Irecv(NULL, 0, MPI_CHAR, 1, 0, WORLD, &request);
        expect(value(posted), 1);
        MPI_Send(data, sizeof data, MPI_CHAR, 1, 0, WORLD);
        require(value(all) >= 1000 && value(all) < 2000 && value(shared) == value(all));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        require(value(posted) == 0 && value(asleep) > 0);
    } else {
        MPI_Recv(data, sizeof data, MPI_CHAR, 0, 0, WORLD, MPI_STATUS_IGNORE);
        nap(500);
        MPI_Send(NULL, 0, MPI_CHAR, 0, 0, WORLD);
    }
    MPI_T_finalize();
}

static long long elements[3], events, dropped, freed;
static MPI_Count happened;

static void note(MPI_T_event_instance event, MPI_T_event_registration registration, MPI_T_cb_safety safety, void *data) {
    long long last;
    (void)registration, (void)safety, ++*(long long *)data;
    require(!MPI_T_event_copy(event, elements) && !MPI_T_event_read(event, 2, &last) && last == elements[2]);
    MPI_T_event_get_timestamp(event, &happened);
}

static void note_dropped(MPI_Count count, MPI_T_event_registration it, int source, MPI_T_cb_safety safety, void *data) {
    (void)it, (void)source, (void)safety, (void)data, dropped += count;
}

static void note_freed(MPI_T_event_registration it, MPI_T_cb_safety safety, void *data) { (void)it, (void)safety, ++*(long long *)data; }

static void events_reach_a_callback_that_is_safe_enough(void) {
    MPI_T_event_registration registration;
    MPI_T_enum names;
    MPI_Datatype types[4];
    MPI_Aint places[4];
    MPI_Count before, after;
    MPI_Comm comm;
    char name[9];
    int index, count = 4;
    start();
    expect(MPI_T_event_get_index("communicator_created", &index), MPI_SUCCESS);
    MPI_T_event_get_info(index, NULL, NULL, NULL, types, places, &count, &names, NULL, NULL, NULL, NULL);
    require(count == 3 && types[2] == MPI_LONG_LONG && places[2] == 16);
    require(!MPI_T_enum_get_info(names, &count, NULL, NULL) && count == 3);
    require(!MPI_T_enum_get_item(names, 2, &count, name, &(int){sizeof name}) && count == 2 && !strcmp(name, "size"));

    MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &registration);
    MPI_T_event_set_dropped_handler(registration, note_dropped);
    MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_NONE, MPI_INFO_NULL, &events, note);
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_free(&comm);
    MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_THREAD_SAFE, MPI_INFO_NULL, &events, note);
    MPI_T_source_get_timestamp(0, &before);
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_free(&comm);
    MPI_T_source_get_timestamp(0, &after);
    require(events == 1 && dropped == 1 && elements[1] == rank && elements[2] == size);
    require(before <= happened && happened <= after);
    MPI_T_event_handle_free(registration, &freed, note_freed);
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_free(&comm);
    require(events == 1 && freed == 1);
    MPI_T_finalize();
}

static const Case CASES[] = {
    CASE(every_item_is_in_one_category, .ranks = 1, .before_init = every_item_is_in_one_category),
    CASE(variables_follow_the_queue, .ranks = 1),
    CASE(variables_count_bytes_and_sleep, .ranks = 2),
    CASE(events_reach_a_callback_that_is_safe_enough, .ranks = 2),
};

int main(int argc, char **argv) { return check_main(argc, argv, CASES, LENGTH(CASES)); }
