/* What the model of MPI-IO leaves out: shared pointers, atomic mode, representations and errors.
 * The files are made in the current folder. */
#include "require.h"

#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SCRATCH = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE };

static MPI_File opened(const char *path, int mode, MPI_Info info) {
    MPI_File file;
    require(MPI_File_open(WORLD, path, mode, info, &file) == MPI_SUCCESS);
    return file;
}

static int open_class(const char *path, int mode) {
    MPI_File file;
    return class_of(MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file));
}

/* Each rank sees every size-th int. */
static void interleave(MPI_File file) {
    MPI_Datatype tile;
    MPI_Type_create_resized(MPI_INT, 0, size * 4, &tile);
    MPI_Type_commit(&tile);
    require(MPI_File_set_view(file, rank * 4, MPI_INT, tile, "native", MPI_INFO_NULL) == MPI_SUCCESS);
    MPI_Type_free(&tile);
}

static size_t pointer_files(void) {
    glob_t found = {0};
    glob(".weft-pointer-*", 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void share_a_pointer(const char *where) {
    enum { EACH = 200 };
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "weft_shared_pointer", where);
    MPI_File file = opened("shared", SCRATCH, info);
    MPI_Info_free(&info);
    MPI_File_set_view(file, 3, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    for (int i = 0; i < EACH; i++) MPI_File_write_shared(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    int ranks[64], seen[64] = {0}, value;
    for (int i = 0; i < rank; i++) ranks[i] = rank;
    MPI_File_write_ordered(file, ranks, rank, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    require(pointer_files() == 0);

    MPI_Offset position;
    MPI_File_get_position_shared(file, &position);
    require(position == EACH * size + size * (size - 1) / 2);
    for (int i = 0; i < EACH * size; i++) MPI_File_read(file, &value, 1, MPI_INT, MPI_STATUS_IGNORE), seen[value]++;
    for (int r = 0; r < size; r++) require(seen[r] == EACH);
    MPI_File_seek_shared(file, -size * (size - 1) / 2, MPI_SEEK_END);
    memset(ranks, 0, sizeof ranks);
    MPI_File_read_ordered_begin(file, ranks, rank, MPI_INT);
    MPI_File_read_ordered_end(file, ranks, MPI_STATUS_IGNORE);
    for (int i = 0; i < rank; i++) require(ranks[i] == rank);
    MPI_File_close(&file);
}

static void a_shared_pointer_in_memory_gives_each_write_its_own_place(void) { share_a_pointer("memory"); }
static void a_shared_pointer_in_a_file_gives_each_write_its_own_place(void) { share_a_pointer("file"); }

static void appending_and_sequential_files_start_at_the_end(void) {
    MPI_File file = opened("ufs:log", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL);
    MPI_File_write_ordered(file, "a", 1, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    file = opened("log", MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL, MPI_INFO_NULL);
    require(class_of(MPI_File_write_at(file, 0, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE)) == MPI_ERR_UNSUPPORTED_OPERATION);
    MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    file = opened("log", MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL);
    int value = -1;
    MPI_File_read_at(file, size + 4 * rank, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
    require(value == rank);
    MPI_File_close(&file);
}

static void an_atomic_access_is_never_seen_in_part(void) {
    enum { BLOCKS = 32 };
    MPI_File file = opened("atomic", SCRATCH, MPI_INFO_NULL);
    MPI_Datatype far_apart;
    MPI_Type_vector(BLOCKS, 1, 4096, MPI_INT, &far_apart);
    MPI_Type_commit(&far_apart);
    MPI_File_set_view(file, 0, MPI_INT, far_apart, "native", MPI_INFO_NULL);
    MPI_File_set_atomicity(file, 1);
    for (int round = 0; round < 200; round++) {
        int values[BLOCKS];
        for (int i = 0; i < BLOCKS; i++) values[i] = round * size + rank;
        MPI_File_write_at(file, 0, values, BLOCKS, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_read_at(file, 0, values, BLOCKS, MPI_INT, MPI_STATUS_IGNORE);
        for (int i = 0; i < BLOCKS; i++) require(values[i] == values[0]);
    }
    MPI_Type_free(&far_apart);
    MPI_File_close(&file);
}

/* Rank 0 starts both writes before the others start any, and they lie a tebibyte apart. */
static void nonblocking_collectives_overlap_and_do_not_wait(void) {
    MPI_File file = opened("overlap", SCRATCH, MPI_INFO_NULL);
    interleave(file);
    int out[2][3] = {{rank, 1, 2}, {3, 4, rank}}, in[2][3];
    MPI_Offset far = (1LL << 38) / size;
    MPI_Request requests[2];
    if (rank != 0) MPI_Barrier(WORLD);
    for (int i = 0; i < 2; i++) MPI_File_iwrite_at_all(file, i * far, out[i], 3, MPI_INT, &requests[i]);
    if (rank == 0) MPI_Barrier(WORLD);
    for (int i = 0; i < 2; i++) MPI_Wait(&requests[1 - i], MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) MPI_File_read_at_all(file, i * far, in[i], 3, MPI_INT, MPI_STATUS_IGNORE);
    require(!memcmp(in, out, sizeof in));
    MPI_File_close(&file);
}

/* Rank 0 writes every other int one by one, while rank 1 keeps writing those between through another handle and a view. */
static void a_write_in_the_gaps_of_another_handle_is_kept(void) {
    enum { INTS = 20000 };
    static int values[2 * INTS];
    MPI_File plain = opened("gaps", SCRATCH, MPI_INFO_NULL), gapped = opened("gaps", MPI_MODE_RDWR, MPI_INFO_NULL);
    MPI_Request done;
    interleave(gapped);
    for (int i = 1; rank == 0 && i <= INTS; i++) MPI_File_write_at(plain, 8 * (i - 1), &i, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Ibarrier(WORLD, &done);
    for (int over = 0; !over; MPI_Test(&done, &over, MPI_STATUS_IGNORE))
        if (rank == 1) MPI_File_write_at(gapped, 0, values, INTS, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_read_at(plain, 0, values, 2 * INTS, MPI_INT, MPI_STATUS_IGNORE);
    for (int i = 0; i < INTS; i++) require(values[2 * i] == i + 1);
    MPI_File_close(&gapped), MPI_File_close(&plain);
}

static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *state) {
    *extent = 1;
    return type == MPI_INT && state == &rank ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int to_byte(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset position, void *state) {
    for (int i = 0; i < count; i++) ((char *)file)[i] = (char)((int *)memory)[position + i];
    return one_byte(type, &(MPI_Aint){0}, state);
}

static int from_byte(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset position, void *state) {
    for (int i = 0; i < count; i++) ((int *)memory)[position + i] = ((char *)file)[i];
    return one_byte(type, &(MPI_Aint){0}, state);
}

static void a_registered_representation_converts_and_scales(void) {
    require(MPI_Register_datarep("tiny", from_byte, to_byte, one_byte, &rank) == MPI_SUCCESS);
    require(class_of(MPI_Register_datarep("tiny", from_byte, to_byte, one_byte, &rank)) == MPI_ERR_DUP_DATAREP);
    MPI_File file = opened("tiny", SCRATCH, MPI_INFO_NULL);
    require(class_of(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "huge", MPI_INFO_NULL)) == MPI_ERR_UNSUPPORTED_DATAREP);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "tiny", MPI_INFO_NULL);
    int values[3] = {rank, 9, -1}, count;
    MPI_Status status;
    MPI_Offset bytes;
    MPI_Aint extent;
    MPI_File_write_at_all(file, 2 * rank, values, 2, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_get_size(file, &bytes);
    MPI_File_get_type_extent(file, MPI_INT, &extent);
    MPI_File_read_at(file, 2 * size - 2, values, 3, MPI_INT, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    require(bytes == 2 * size && extent == 1 && count == 2 && values[0] == size - 1 && values[1] == 9 && values[2] == -1);
    require(class_of(MPI_File_write(file, &bytes, 1, MPI_OFFSET, &status)) == MPI_ERR_CONVERSION);
    MPI_File_close(&file);
}

static void each_failure_has_its_class_on_every_rank(void) {
    require(open_class("absent/file", SCRATCH) == MPI_ERR_NO_SUCH_FILE);
    require(open_class(".", MPI_MODE_RDONLY) == MPI_ERR_BAD_FILE);
    require(open_class("file", MPI_MODE_RDONLY | MPI_MODE_CREATE) == MPI_ERR_AMODE);
    require(class_of(MPI_File_delete("absent", MPI_INFO_NULL)) == MPI_ERR_NO_SUCH_FILE);
    require(open_class("file", MPI_MODE_CREATE | (rank ? MPI_MODE_RDWR : MPI_MODE_WRONLY)) == MPI_ERR_NOT_SAME);

    MPI_File file = opened("file", SCRATCH, MPI_INFO_NULL), reader = opened("file", MPI_MODE_RDONLY, MPI_INFO_NULL);
    require(open_class("file", SCRATCH | MPI_MODE_EXCL) == MPI_ERR_FILE_EXISTS);
    require(open_class(rank ? "absent" : "file", MPI_MODE_RDONLY) == MPI_ERR_NO_SUCH_FILE);
    require(class_of(MPI_File_write_all(reader, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE)) == MPI_ERR_READ_ONLY);
    require(class_of(MPI_File_set_size(file, rank)) == MPI_ERR_NOT_SAME);
    require(class_of(MPI_File_seek(file, -1, MPI_SEEK_CUR)) == MPI_ERR_ARG);
    require(class_of(rank ? MPI_File_set_size(file, 0) : MPI_File_set_atomicity(file, 1)) == MPI_ERR_NOT_SAME);
    MPI_File_close(&reader);

    /* Permissions do not bind root, so the last rank becomes nobody for a moment. */
    int is_root = geteuid() == 0;
    require(chmod("file", 0) == 0 && (!is_root || rank != size - 1 || seteuid(65534) == 0));
    MPI_Barrier(WORLD);
    require(open_class("file", MPI_MODE_RDONLY) == MPI_ERR_ACCESS);
    require(!is_root || seteuid(0) == 0);

    /* The file may not grow past 1000 bytes, which stands in for a full disk. Only aggregators meet that limit. */
    static int values[1000];
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    interleave(file);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max});
    int collective = MPI_File_write_all(file, values, 1000, MPI_INT, MPI_STATUS_IGNORE);
    int independent = MPI_File_write_at(file, 0, values, 1000, MPI_INT, MPI_STATUS_IGNORE);
    setrlimit(RLIMIT_FSIZE, &usual);
    require(class_of(collective) == MPI_ERR_NO_SPACE && class_of(independent) == MPI_ERR_NO_SPACE);
    MPI_File_close(&file);

    file = opened("/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL);
    require(class_of(MPI_File_write(file, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE)) == MPI_ERR_NO_SPACE);
    MPI_File_close(&file);
}

static void sync_and_die(void) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "weft_shared_pointer", "file");
    MPI_File file = opened("survivor", MPI_MODE_CREATE | MPI_MODE_WRONLY, info);
    if (rank == 1) require(MPI_File_write_shared(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    interleave(file);
    MPI_File_write_all(file, (int[]){rank, size + rank}, 2, MPI_INT, MPI_STATUS_IGNORE);
    require(MPI_File_sync(file) == MPI_SUCCESS);
    MPI_Barrier(WORLD);
    raise(SIGKILL);
}

int main(int argc, char **argv) {
    static const Case cases[] = {
        CASE(a_shared_pointer_in_memory_gives_each_write_its_own_place, .ranks = 3),
        CASE(a_shared_pointer_in_a_file_gives_each_write_its_own_place, .ranks = 3),
        CASE(appending_and_sequential_files_start_at_the_end, .ranks = 3),
        CASE(an_atomic_access_is_never_seen_in_part, .ranks = 3),
        CASE(nonblocking_collectives_overlap_and_do_not_wait, .ranks = 3),
        CASE(a_write_in_the_gaps_of_another_handle_is_kept, .ranks = 2),
        CASE(a_registered_representation_converts_and_scales, .ranks = 3),
        CASE(each_failure_has_its_class_on_every_rank, .ranks = 3),
    };
    if (argc == 2 && !strcmp(argv[1], "killed")) return run_case(&(Case)CASE(sync_and_die, .ranks = 3));
    return check_main(argc, argv, cases, LENGTH(cases));
}
