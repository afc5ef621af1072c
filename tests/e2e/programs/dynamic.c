/* Spawning, ports and published names. The program spawns itself, with a role as its first argument. */
#include "require.h"

#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

static char *self;

static MPI_Comm spawn(char *role, int ranks, MPI_Comm comm) {
    MPI_Comm children;
    char *arguments[] = {role, ":", "-n", "a \xe9", "", NULL};
    expect(MPI_Comm_spawn(self, arguments, ranks, MPI_INFO_NULL, 0, comm, &children, MPI_ERRCODES_IGNORE), MPI_SUCCESS);
    return children;
}

/* Merges, and passes a long message round the ring of all. */
static void work_together(MPI_Comm inter, bool high, int total) {
    enum { COUNT = 100000 };
    MPI_Comm all;
    int place, sum, *data = blank(COUNT);
    MPI_Intercomm_merge(inter, high, &all);
    MPI_Comm_rank(all, &place);
    for (int round = 0; round < 40; round++) MPI_Allreduce(&place, &sum, 1, MPI_INT, MPI_SUM, all);
    expect(sum, total * (total - 1) / 2);
    int before = (place + total - 1) % total;
    fill(data, place, COUNT);
    MPI_Sendrecv_replace(data, COUNT, MPI_INT, (place + 1) % total, 0, before, 0, all, MPI_STATUS_IGNORE);
    expect_pattern(data, before, COUNT);
    MPI_Comm_free(&all);
}

static int child(int argc, char **argv) {
    MPI_Comm parent, server;
    int parents;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    MPI_Comm_get_parent(&parent);
    MPI_Comm_remote_size(parent, &parents);
    require(argc == 6 && !strcmp(argv[2], ":") && !strcmp(argv[4], "a \xe9") && !strcmp(argv[5], ""));
    if (!strcmp(argv[1], "dies")) nap(100), raise(SIGKILL);
    if (!strcmp(argv[1], "says where")) printf("child %d on %s\n", rank, getenv("HOST"));
    if (!strcmp(argv[1], "computes")) for (;;) pause();
    if (!strcmp(argv[1], "lingers")) nap(200), puts("check: lingered");
    if (!strcmp(argv[1], "works")) work_together(parent, true, parents + size);
    if (!strcmp(argv[1], "calls")) {
        char port[MPI_MAX_PORT_NAME];
        MPI_Lookup_name("the/service", MPI_INFO_NULL, port);
        MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &server);
        work_together(server, true, 2 + size);
        MPI_Comm_disconnect(&server);
    }
    if (strcmp(argv[1], "lingers")) {
        MPI_Comm_disconnect(&parent);
        MPI_Comm_get_parent(&parent);
        require(parent == MPI_COMM_NULL);
    }
    if (!strcmp(argv[1], "crashes afterwards") && rank == size - 1) raise(SIGKILL);
    if (!strcmp(argv[1], "outlives")) {
        while (access("parent ended", F_OK)) nap(10);
        /* Longer than mpiexec lets a rank's other children live. */
        nap(2300);
        MPI_Barrier(WORLD);
        puts("check: outlived");
    }
    return MPI_Finalize();
}

static void spawned_jobs_work_with_their_parent(void) {
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    require(parent == MPI_COMM_NULL);
    for (int ranks = 1; ranks <= 3; ranks += 2) {
        MPI_Comm children = spawn("works", ranks, WORLD);
        work_together(children, false, size + ranks);
        MPI_Comm_disconnect(&children);
    }
}

static void a_client_finds_a_port_by_its_name(void) {
    char port[MPI_MAX_PORT_NAME], found[MPI_MAX_PORT_NAME];
    MPI_Comm children = MPI_COMM_NULL, client;
    return_errors();
    if (rank == 1) {
        MPI_Open_port(MPI_INFO_NULL, port);
        expect(MPI_Publish_name("the/service", MPI_INFO_NULL, port), MPI_SUCCESS);
        expect(class_of(MPI_Publish_name("the/service", MPI_INFO_NULL, port)), MPI_ERR_SERVICE);
        children = spawn("calls", 2, MPI_COMM_SELF);
    }
    expect(MPI_Comm_accept(rank == 1 ? port : NULL, MPI_INFO_NULL, 1, WORLD, &client), MPI_SUCCESS);
    work_together(client, false, 4);
    MPI_Comm_disconnect(&client);
    if (rank == 1) {
        MPI_Comm_disconnect(&children);
        MPI_Unpublish_name("the/service", MPI_INFO_NULL, port);
        expect(class_of(MPI_Lookup_name("the/service", MPI_INFO_NULL, found)), MPI_ERR_NAME);
        MPI_Close_port(port);
    }
}

static void a_bad_program_or_port_fails_on_every_rank(void) {
    MPI_Comm none;
    return_errors();
    int codes[3] = {MPI_SUCCESS, MPI_SUCCESS, UNTOUCHED};
    int code = MPI_Comm_spawn("./absent", MPI_ARGV_NULL, rank == 0 ? 2 : 0, MPI_INFO_NULL, 0, WORLD, &none, codes);
    expect(class_of(code), MPI_ERR_SPAWN);
    require(codes[0] == MPI_ERR_SPAWN && codes[1] == MPI_ERR_SPAWN && codes[2] == UNTOUCHED);
    expect(class_of(MPI_Comm_connect("no port", MPI_INFO_NULL, 0, WORLD, &none)), MPI_ERR_PORT);
    expect(class_of(MPI_Comm_accept("no port", MPI_INFO_NULL, 0, WORLD, &none)), MPI_ERR_PORT);
}

/* Rank 1 first shows a secret with one digit changed. */
static void a_port_admits_only_who_knows_its_name(void) {
    char port[MPI_MAX_PORT_NAME] = "", wrong[MPI_MAX_PORT_NAME];
    MPI_Comm other;
    return_errors();
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    strchr(strcpy(wrong, port) + strlen("weft:"), ':')[1] = 'x';
    if (rank == 0) expect(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), MPI_SUCCESS);
    if (rank == 1) expect(class_of(MPI_Comm_connect(wrong, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other)), MPI_ERR_PORT);
    if (rank == 1) expect(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), MPI_SUCCESS);
    work_together(other, rank, 2);
}

static void a_caller_gives_up_and_costs_the_server_no_accept(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm other;
    MPI_Info hints;
    return_errors();
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "timeout", "0.2");
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    expect(class_of(MPI_Comm_connect(port, hints, 1, WORLD, &other)), MPI_ERR_PORT);
    if (rank == 0) expect(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), MPI_SUCCESS);
    if (rank == 1) expect(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), MPI_SUCCESS);
    work_together(other, rank, 2);
    MPI_Info_free(&hints);
}

static void a_crash_right_after_the_disconnect_spares_the_parent(void) {
    for (int ranks = 1; ranks <= 2; ranks++) {
        MPI_Comm children = spawn("crashes afterwards", ranks, WORLD);
        MPI_Comm_disconnect(&children);
    }
    for (int turn = 0; turn < 20; turn++) nap(10), MPI_Barrier(WORLD);
}

static void two_ranks_join_over_their_own_socket(void) {
    struct { sa_family_t family; char path[16]; } address = {AF_UNIX, "joint"};
    int joint = socket(AF_UNIX, SOCK_STREAM, 0);
    char after = 'a' + rank;
    MPI_Comm other;
    if (rank == 0) require(!bind(joint, (struct sockaddr *)&address, sizeof address) && !listen(joint, 1));
    MPI_Barrier(WORLD);
    if (rank == 0) joint = accept(joint, NULL, NULL);
    else require(!connect(joint, (struct sockaddr *)&address, sizeof address));
    MPI_Comm_join(joint, &other);
    require(write(joint, &after, 1) == 1 && read(joint, &after, 1) == 1 && after == 'b' - rank);
    work_together(other, rank, 2);
}

static void a_job_outlasts_its_child_without_disconnecting(void) { spawn("lingers", 1, WORLD); }

static void wait_for_a_child_that_dies(void) {
    MPI_Comm children = spawn("dies", 1, WORLD);
    MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, children, MPI_STATUS_IGNORE);
}

static void connect_in_vain(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm other;
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &other);
}

static void say_that_the_parent_ended(void) { fclose(fopen("parent ended", "w")); }

static void leave_a_child(void) {
    MPI_Comm children = spawn("outlives", 2, WORLD);
    MPI_Comm_disconnect(&children);
}

static void leave_a_child_and_abort(void) {
    leave_a_child();
    say_that_the_parent_ended();
    MPI_Abort(WORLD, 7);
}

static void abort_while_a_child_computes(void) {
    spawn("computes", 2, WORLD);
    MPI_Abort(WORLD, 7);
}

static void fill_the_universe(void) {
    int *universe, found;
    MPI_Comm_get_attr(WORLD, MPI_UNIVERSE_SIZE, &universe, &found);
    MPI_Comm children = spawn("says where", *universe - size, WORLD);
    MPI_Comm_disconnect(&children);
}

/* Each is run by a test of its own. */
static const Case SINGLE_CASES[] = {
    {"alone", spawned_jobs_work_with_their_parent, .ranks = 1},
    CASE(wait_for_a_child_that_dies, .ranks = 2),
    CASE(connect_in_vain, .ranks = 1),
    CASE(leave_a_child, .ranks = 2, .after_finalize = say_that_the_parent_ended),
    {"leave_a_child_for_good", leave_a_child, .ranks = 1},
    CASE(fill_the_universe, .ranks = 1),
    CASE(leave_a_child_and_abort, .ranks = 1),
    CASE(abort_while_a_child_computes, .ranks = 1),
};

static const Case CASES[] = {
    CASE(spawned_jobs_work_with_their_parent, .ranks = 2),
    CASE(a_client_finds_a_port_by_its_name, .ranks = 2),
    CASE(a_bad_program_or_port_fails_on_every_rank, .ranks = 2),
    CASE(a_port_admits_only_who_knows_its_name, .ranks = 2),
    CASE(a_caller_gives_up_and_costs_the_server_no_accept, .ranks = 2),
    CASE(a_crash_right_after_the_disconnect_spares_the_parent, .ranks = 2),
    CASE(two_ranks_join_over_their_own_socket, .ranks = 2),
    CASE(a_job_outlasts_its_child_without_disconnecting, .ranks = 2),
};

int main(int argc, char **argv) {
    self = argv[0];
    setenv("WEFT_NAME_FOLDER", "names", true);
    if (argc > 2) return child(argc, argv);
    for (int c = 0; argc == 2 && c < LENGTH(SINGLE_CASES); c++)
        if (!strcmp(argv[1], SINGLE_CASES[c].name)) return run_case(&SINGLE_CASES[c]);
    return check_main(argc, argv, CASES, LENGTH(CASES));
}
