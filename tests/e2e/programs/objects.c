/* What the C API itself owns: handles, errors, attributes, info objects, names and sessions. Valid in every ABI. */
#include "require.h"

#include <sched.h>

#define refused(call, class, words)         \
    do {                                    \
        int got = (call);                   \
        expect(class_of(got), class);       \
        expect(says(got, words), true);     \
    } while (0)

static void bad_arguments_are_named(void) {
    int x = 0;
    MPI_Datatype loose;
    return_errors();
    refused(MPI_Publish_name("caf\xe9", MPI_INFO_NULL, "port"), MPI_ERR_ARG, "which is not UTF-8");
    refused(MPI_Send(&x, -1, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT, "rank 0: MPI_Send: `count` is -1");
    refused(MPI_Send_c(&x, INT64_MAX, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT, "MPI_Send_c");
    refused(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "`buf` is a null pointer");
    refused(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    refused(MPI_Send(&x, 1, MPI_DATATYPE_NULL, 0, 0, WORLD), MPI_ERR_TYPE, "MPI_DATATYPE_NULL");
    refused(MPI_Send(&x, 1, MPI_INT, 1, 0, WORLD), MPI_ERR_RANK, "1");
    refused(MPI_Send(&x, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK, "MPI_ANY_SOURCE");
    refused(MPI_Send(&x, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG, "MPI_ANY_TAG");
    refused(MPI_Recv(&x, 1, MPI_INT, -77, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK, "-77");
    refused(MPI_Recv(&x, 1, MPI_INT, 0, -77, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TAG, "-77");
    refused(MPI_Isend(&x, 1, MPI_INT, 0, 0, WORLD, NULL), MPI_ERR_ARG, "`request` is a null pointer");
    refused(MPI_Comm_rank(WORLD, NULL), MPI_ERR_ARG, "`rank` is a null pointer");
    refused(MPI_Bcast(&x, 1, MPI_INT, 3, WORLD), MPI_ERR_ROOT, "3");
    refused(MPI_Allreduce(MPI_IN_PLACE, &x, 1, MPI_INT, MPI_OP_NULL, WORLD), MPI_ERR_OP, "MPI_OP_NULL");
    refused(MPI_Init(NULL, NULL), MPI_ERR_OTHER, "already");
    refused(MPI_Op_create(NULL, true, &(MPI_Op){MPI_OP_NULL}), MPI_ERR_ARG, "`user_fn` is a null pointer");
    MPI_Type_contiguous(1, MPI_INT, &loose);
    refused(MPI_Send(&x, 1, loose, 0, 0, WORLD), MPI_ERR_TYPE, "MPI_Type_commit");
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &x, MPI_STATUS_IGNORE);
    expect(x, false);
}

static void bad_handles_are_errors(void) {
    int x = 0;
    MPI_Comm comm, world = WORLD;
    MPI_Info info;
    MPI_Request request, pair[2];
    return_errors();
    MPI_Info_create(&info);
    refused(MPI_Comm_size(MPI_Comm_fromint(MPI_Info_toint(info)), &x), MPI_ERR_COMM, "another kind");
    refused(MPI_Comm_size(MPI_Comm_fromint(9999), &x), MPI_ERR_COMM, "initialised");
    refused(MPI_Comm_size(MPI_COMM_NULL, &x), MPI_ERR_COMM, "MPI_COMM_NULL");
    refused(MPI_Comm_free(&world), MPI_ERR_COMM, "predefined");
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm copy = comm;
    expect(MPI_Comm_fromint(MPI_Comm_toint(comm)) == comm, true);
    MPI_Comm_free(&comm);
    refused(MPI_Comm_free(&copy), MPI_ERR_COMM, "freed");

    MPI_Isend(&x, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Irecv(&x, 1, MPI_INT, 0, 0, WORLD, &request);
    pair[0] = MPI_REQUEST_NULL, pair[1] = request;
    MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(class_of(MPI_Wait(&pair[1], MPI_STATUS_IGNORE)), MPI_ERR_REQUEST);
    expect(class_of(MPI_Waitall(2, pair, MPI_STATUSES_IGNORE)), MPI_ERR_REQUEST);
    memset(&request, 0x5a, sizeof request);
    expect(class_of(MPI_Test(&request, &x, MPI_STATUS_IGNORE)), MPI_ERR_REQUEST);
}

static int handled, handled_class;
static MPI_Comm handled_comm;

static void note_error(MPI_Comm *comm, int *code, ...) { handled++, handled_comm = *comm, handled_class = class_of(*code); }

/* The world's handler stays fatal throughout. */
static void errors_reach_the_handler_of_their_communicator(void) {
    int two[2] = {0}, one;
    MPI_Errhandler handler, got;
    MPI_Comm parent, child;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Comm_dup(parent, &child);
    MPI_Comm_get_errhandler(child, &got);
    expect(got == handler, true);
    MPI_Errhandler_free(&got), MPI_Errhandler_free(&handler), MPI_Comm_free(&parent);

    MPI_Irecv(&one, 1, MPI_INT, 0, 0, child, &requests[0]);
    MPI_Send(two, 2, MPI_INT, 0, 0, child);
    expect(class_of(MPI_Wait(&requests[0], MPI_STATUS_IGNORE)), MPI_ERR_TRUNCATE);
    expect(handled == 1 && handled_comm == child && handled_class == MPI_ERR_TRUNCATE, true);

    MPI_Isend(two, 2, MPI_INT, 0, 0, child, &requests[0]);
    MPI_Irecv(&one, 1, MPI_INT, 0, 0, child, &requests[1]);
    expect(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    expect(statuses[0].MPI_ERROR, MPI_SUCCESS);
    refused(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE, "MPI_Waitall");
    expect(handled == 2 && requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL, true);

    MPI_Request list[3];
    MPI_Status each[3];
    MPI_Irecv(&one, 1, MPI_INT, 0, 0, child, &list[0]);
    MPI_Send(two, 2, MPI_INT, 0, 0, child);
    MPI_Irecv(&one, 1, MPI_INT, 0, 1, child, &list[2]);
    list[1] = list[0];
    expect(MPI_Waitall(3, list, each), MPI_ERR_IN_STATUS);
    expect(class_of(each[0].MPI_ERROR), MPI_ERR_TRUNCATE);
    expect(class_of(each[1].MPI_ERROR), MPI_ERR_REQUEST);
    expect(each[2].MPI_ERROR, MPI_ERR_PENDING);
    MPI_Send(two, 1, MPI_INT, 0, 1, child);
    expect(MPI_Wait(&list[2], MPI_STATUS_IGNORE), MPI_SUCCESS);
}

static void programs_add_and_remove_error_classes(void) {
    int class, code, *last, found;
    return_errors();
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of cheese");
    refused(code, class, "out of cheese");
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &found);
    expect(found && *last == class && class > MPI_ERR_LASTCODE, true);
    refused(MPI_Remove_error_class(class), MPI_ERR_ARG, "still has codes");
    expect(MPI_Remove_error_string(code) || MPI_Remove_error_code(code) || MPI_Remove_error_class(class), false);
    refused(MPI_Error_class(code, &class), MPI_ERR_ARG, "not an error code");
}

static intptr_t deleted[8];
static int deletions, refuse_with;

static int add_one(MPI_Comm comm, int key, void *extra, void *in, void *out, int *keep) {
    (void)comm, (void)key, (void)extra;
    *(intptr_t *)out = (intptr_t)in + 1, *keep = true;
    return refuse_with;
}

static int note_deletion(MPI_Comm comm, int key, void *value, void *extra) {
    (void)key, (void)extra;
    deleted[deletions++] = (intptr_t)value;
    return MPI_Barrier(comm);
}

static intptr_t attribute(MPI_Comm comm, int key) {
    intptr_t value;
    int found;
    expect(MPI_Comm_get_attr(comm, key, &value, &found), MPI_SUCCESS);
    return found ? value : UNTOUCHED;
}

static void attributes_are_copied_and_deleted_by_their_keys(void) {
    int counting, same, private;
    MPI_Comm comm, copy;
    return_errors();
    MPI_Comm_create_keyval(add_one, note_deletion, &counting, NULL);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, &same, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &private, NULL);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_attr(comm, same, (void *)20);
    MPI_Comm_set_attr(comm, counting, (void *)10);
    MPI_Comm_set_attr(comm, private, (void *)30);
    MPI_Comm_dup(comm, &copy);
    expect(attribute(copy, counting) == 11 && attribute(copy, same) == 20 && attribute(copy, private) == UNTOUCHED, true);
    MPI_Comm_free_keyval(&counting);
    MPI_Comm_free(&copy);
    expect(deletions == 2 && deleted[0] == 11 && deleted[1] == 20, true);

    refuse_with = MPI_ERR_QUOTA;
    expect(class_of(MPI_Comm_dup(comm, &copy)), MPI_ERR_QUOTA);
    expect(deletions == 3 && copy == MPI_COMM_NULL, true);
    refused(MPI_Type_set_attr(MPI_INT, same, NULL), MPI_ERR_KEYVAL, "for a communicator");
    refused(MPI_Comm_set_attr(comm, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL, "predefined");
    expect(*(int *)attribute(WORLD, MPI_TAG_UB) >= 32767, true);
    MPI_Comm_set_attr(MPI_COMM_SELF, same, (void *)40);
}

static void self_lost_its_attribute(void) { expect(deletions == 4 && deleted[3] == 40, true); }

static void info_objects_work(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_KEY];
    int count, room = 3, found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "first", "old"), MPI_Info_set(info, "second", "2"), MPI_Info_set(info, "first", "replaced");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "first");
    MPI_Info_get_nkeys(info, &count);
    MPI_Info_get_nthkey(copy, 0, text);
    expect(count == 1 && !strcmp(text, "first"), true);
    MPI_Info_get_string(copy, "first", &room, text, &found);
    expect(found && room == sizeof "replaced" && !strcmp(text, "re"), true);
    /* Latin-1, which comes back as it is, and is cut at any byte. */
    MPI_Info_set(info, "cl\xe9", "\xe0 10\xb0");
    room = sizeof text, MPI_Info_get_string(info, "cl\xe9", &room, text, &found);
    expect(found && !strcmp(text, "\xe0 10\xb0"), true);
    room = 5, MPI_Info_get_string(info, "cl\xe9", &room, text, &found);
    expect(strcmp(text, "\xe0 10"), 0);
    MPI_Info_free(&info), MPI_Info_free(&copy);
    expect(info == MPI_INFO_NULL, true);
}

static void names_are_kept_and_cut_to_fit(void) {
    char name[2 * MPI_MAX_OBJECT_NAME] = "";
    int length;
    MPI_Type_get_name(MPI_DOUBLE_INT, name, &length);
    expect(strcmp(name, "MPI_DOUBLE_INT"), 0);
    MPI_Comm_set_name(WORLD, "caf\xe9\xa9  "), MPI_Comm_get_name(WORLD, name, &length);
    expect(strcmp(name, "caf\xe9\xa9"), 0);
    MPI_Comm_set_name(WORLD, memset(name, 'x', sizeof name - 1));
    MPI_Comm_get_name(WORLD, name, &length);
    expect(length, MPI_MAX_OBJECT_NAME - 1);
}

static void use_a_session(void) {
    MPI_Session session;
    MPI_Info info;
    char text[32];
    int room = sizeof text, found;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Session_get_pset_info(session, "mpi://WORLD", &info);
    MPI_Info_get_string(info, "mpi_size", &room, text, &found);
    expect(found && atoi(text) == 2, true);
    refused(MPI_Session_get_pset_info(session, "mpi://moon", &info), MPI_ERR_ARG, "mpi://moon");
    expect(MPI_Session_finalize(&session), MPI_SUCCESS);
}

static int queries, frees, cancels;

static int query(void *state, MPI_Status *status) {
    queries++, status->MPI_TAG = *(int *)state;
    MPI_Status_set_cancelled(status, false);
    return MPI_Status_set_elements_c(status, MPI_INT, 3000000000);
}

static int release(void *state) { return (void)state, frees++, MPI_SUCCESS; }

static int cancel(void *state, int complete) { return (void)state, cancels += 1 + complete, MPI_SUCCESS; }

static void generalized_requests_run_their_callbacks(void) {
    int tag = 9, done, index;
    MPI_Count count;
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Status status;
    MPI_Grequest_start(query, release, cancel, &tag, &requests[1]);
    MPI_Test(&requests[1], &done, &status);
    MPI_Cancel(&requests[1]);
    expect(!done && !queries && cancels == 1, true);
    MPI_Grequest_complete(requests[1]);
    MPI_Waitany(2, requests, &index, &status);
    MPI_Get_count_c(&status, MPI_INT, &count);
    expect(index == 1 && status.MPI_TAG == 9 && count == 3000000000 && frees == 1, true);
    expect(count_of(&status, MPI_INT), MPI_UNDEFINED);

    MPI_Grequest_start(query, release, cancel, &tag, &requests[0]);
    requests[1] = requests[0];
    MPI_Request_free(&requests[0]);
    expect(frees, 1);
    MPI_Grequest_complete(requests[1]);
    expect(frees, 2);
}

static void tools_read_the_settings(void) {
    int index, count, length = 0;
    MPI_T_cvar_handle handle;
    expect(MPI_T_cvar_get_num(&count), MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &count);
    expect(MPI_T_cvar_get_index("WEFT_NONSENSE", &index), MPI_T_ERR_INVALID_NAME);
    expect(MPI_T_cvar_get_index("WEFT_LOG", &index), MPI_SUCCESS);
    MPI_T_cvar_get_info(index, NULL, &length, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    expect(length, sizeof "WEFT_LOG");
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    char value[count];
    MPI_T_cvar_read(handle, value);
    expect(strcmp(value, "warn"), 0);
    expect(MPI_T_cvar_write(handle, "debug"), MPI_T_ERR_CVAR_SET_NEVER);
    expect(MPI_T_cvar_handle_free(&handle) || MPI_T_finalize(), false);
}

static void a_group_lasts_until_each_reference_is_freed(void) {
    MPI_Group first, second, stale;
    int members;
    return_errors();
    MPI_Comm_group(WORLD, &first), MPI_Comm_group(WORLD, &second);
    /* So a program that never frees them does not run out of handles. */
    require(first == second);
    stale = second;
    MPI_Group_free(&first);
    require(!MPI_Group_size(second, &members) && members == size);
    MPI_Group_free(&second);
    refused(MPI_Group_size(stale, &members), MPI_ERR_GROUP, "freed");
    MPI_Comm_group(WORLD, &first);
    require(!MPI_Group_size(first, &members) && members == size);
}

static void half_precision_numbers_are_reduced(void) {
    /* 1.5 and 3 in each format. */
    uint16_t half = 0x3e00, brain = 0x3fc0;
    MPI_Allreduce(MPI_IN_PLACE, &half, 1, MPIX_C_FLOAT16, MPI_SUM, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &brain, 1, MPIX_BFLOAT16, MPI_SUM, WORLD);
    require(half == 0x4200 && brain == 0x4040);
}

static int members_of_split(int type, MPI_Info info) {
    MPI_Comm part;
    int members = 0;
    MPI_Comm_split_type(WORLD, type, 0, info, &part);
    if (part != MPI_COMM_NULL) MPI_Comm_size(part, &members), MPI_Comm_free(&part);
    return members;
}

static void splits_follow_the_processors_that_ranks_may_use(void) {
    MPI_Info info, hardware;
    cpu_set_t one;
    char text[32];
    int processors[2], found;
    processors[rank] = sched_getcpu();
    CPU_ZERO(&one);
    CPU_SET(processors[rank], &one);
    sched_setaffinity(0, sizeof one, &one);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, processors, 1, MPI_INT, WORLD);
    bool apart = processors[0] != processors[1];

    MPI_Get_hw_resource_info(&hardware);
    MPI_Info_get(hardware, "hwloc://PU", sizeof text - 1, text, &found);
    require(found && !strcmp(text, "true"));
    MPI_Info_create(&info);
    expect(members_of_split(MPI_COMM_TYPE_HW_UNGUIDED, info), apart);
    expect(members_of_split(MPI_COMM_TYPE_HW_GUIDED, info), apart);
    MPI_Info_set(info, "mpi_hw_resource_type", "hwloc://PU");
    expect(members_of_split(MPI_COMM_TYPE_HW_GUIDED, info), 2 - apart);
    MPI_Info_set(info, "mpi_hw_resource_type", "abacus");
    expect(members_of_split(MPI_COMM_TYPE_HW_GUIDED, info), 0);
}

/* In the other ABIs these are errors, as they are in MPICH. */
static void what_open_mpi_allows_works_in_its_abi(void) {
#ifdef OMPI_COMM_TYPE_CORE
    int all[2] = {UNTOUCHED, UNTOUCHED}, sum = 1;
    MPI_Datatype spaced;
    all[rank] = rank + 5;
    MPI_Allgather(&all[rank], 1, MPI_INT, all, 1, MPI_INT, WORLD);
    MPI_Allreduce(&sum, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    require(all[0] == 5 && all[1] == 6 && sum == 2);
    all[1 - rank] = 10 + rank;
    MPI_Gatherv(&all[1 - rank], 1, MPI_INT, all, (int[]){1, 1}, (int[]){1, 0}, MPI_INT, 1, WORLD);
    require(rank == 0 || (all[0] == 11 && all[1] == 10));
    MPI_Type_create_resized(MPI_INT, 0, 8, &spaced);
    MPI_Bcast(all, 1, spaced, 1, WORLD);
    expect(all[0], 11);
    expect(members_of_split(OMPI_COMM_TYPE_HOST, MPI_INFO_NULL), 2);
#else
    int both = 1;
    return_errors();
    refused(MPI_Allreduce(&both, &both, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF), MPI_ERR_BUFFER, "MPI_IN_PLACE");
#endif
}

static int sends;

int MPI_Send(const void *buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm) {
    return sends++, PMPI_Send(buf, count, type, dest, tag, comm);
}

static void a_profiler_sees_only_the_programs_calls(void) {
    int in;
    MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &in, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    expect(sends, 1);
}

static const Case CASES[] = {
    CASE(bad_arguments_are_named, .ranks = 1),
    CASE(bad_handles_are_errors, .ranks = 1),
    CASE(errors_reach_the_handler_of_their_communicator, .ranks = 1),
    CASE(programs_add_and_remove_error_classes, .ranks = 1),
    CASE(attributes_are_copied_and_deleted_by_their_keys, .ranks = 2, .after_finalize = self_lost_its_attribute),
    CASE(info_objects_work, .ranks = 1, .before_init = info_objects_work, .after_finalize = info_objects_work),
    CASE(names_are_kept_and_cut_to_fit, .ranks = 1),
    CASE(use_a_session, .ranks = 2, .before_init = use_a_session),
    CASE(generalized_requests_run_their_callbacks, .ranks = 1),
    CASE(tools_read_the_settings, .ranks = 1, .before_init = tools_read_the_settings),
    CASE(a_group_lasts_until_each_reference_is_freed, .ranks = 2),
    CASE(half_precision_numbers_are_reduced, .ranks = 2),
    CASE(splits_follow_the_processors_that_ranks_may_use, .ranks = 2),
    CASE(what_open_mpi_allows_works_in_its_abi, .ranks = 2),
    CASE(a_profiler_sees_only_the_programs_calls, .ranks = 1),
};

int main(int argc, char **argv) { return check_main(argc, argv, CASES, LENGTH(CASES)); }
