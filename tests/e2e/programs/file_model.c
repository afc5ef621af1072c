/* MPI-IO against a model: random views, pointers and forms of access, compared with an array that every rank keeps.
 * All ranks draw the same random numbers. The file is made in the current folder. */
#include "require.h"

#include <fcntl.h>
#include <unistd.h>

enum { TRIALS = 150, MOST_RANKS = 5, MOST_TILE = 6000, TILES = 3, WORDS = 100 + (TILES + 1) * MOST_TILE };
enum Form { AT, POINTER, AT_ALL, ALL, SPLIT, NONBLOCKING, NONBLOCKING_ALL, FORMS };

static const char *const PATH = "model.data";
static uint32_t model[WORDS], memory[2 * TILES * MOST_TILE];
static int model_words;

static int draw(int bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % (uint64_t)bound);
}

/* The ranks share out a tile, leaving holes. */
typedef struct {
    int start, tile, external;
    int owned[MOST_RANKS], places[MOST_RANKS][MOST_TILE];
} Layout;

static void draw_layout(Layout *layout) {
    int longest = (int[]){1, 4, 40, 1500}[draw(4)], holes = draw(2), regular = draw(2), block = 1 + draw(longest);
    layout->start = draw(100);
    layout->tile = 1 + draw(MOST_TILE);
    layout->external = draw(4) == 0;
    memset(layout->owned, 0, sizeof layout->owned);
    for (int word = 0, turn = 0; word < layout->tile; turn++) {
        int owner = regular ? turn % (size + holes) : draw(size + holes);
        for (int rest = regular ? block : 1 + draw(longest); rest > 0 && word < layout->tile; rest--, word++)
            if (owner < size) layout->places[owner][layout->owned[owner]++] = word;
    }
}

static int place(const Layout *layout, int owner, int offset) {
    int owned = layout->owned[owner];
    return layout->start + offset / owned * layout->tile + layout->places[owner][offset % owned];
}

static void set_view(MPI_File file, const Layout *layout) {
    MPI_Datatype words, tile;
    MPI_Info info;
    MPI_Type_create_indexed_block(layout->owned[rank], 1, layout->places[rank], MPI_UINT32_T, &words);
    MPI_Type_create_resized(words, 0, 4 * layout->tile, &tile);
    MPI_Type_commit(&tile);
    MPI_Info_create(&info);
    MPI_Info_set(info, "cb_buffer_size", (const char *[]){"1001", "4096", "1048576"}[draw(3)]);
    MPI_Info_set(info, "cb_nodes", (const char *[]){"1", "2", "64"}[draw(3)]);
    MPI_File_set_view(file, 4 * layout->start, MPI_UINT32_T, tile, layout->external ? "external32" : "native", info);
    MPI_Info_free(&info);
    MPI_Type_free(&words);
    MPI_Type_free(&tile);
}

/* Returns how many words were moved. */
static int transfer(MPI_File file, int write, int offset, int count, int spacing) {
    MPI_Datatype type;
    MPI_Status status;
    MPI_Request request;
    MPI_Type_create_resized(MPI_UINT32_T, 0, 4 * spacing, &type);
    MPI_Type_commit(&type);
    MPI_File_seek(file, offset, MPI_SEEK_SET);
#define EITHER(reader, writer, ...) (write ? MPI_File_##writer(__VA_ARGS__) : MPI_File_##reader(__VA_ARGS__))
    switch (draw(FORMS)) {
    case AT: EITHER(read_at, write_at, file, offset, memory, count, type, &status); break;
    case POINTER: EITHER(read, write, file, memory, count, type, &status); break;
    case AT_ALL: EITHER(read_at_all, write_at_all, file, offset, memory, count, type, &status); break;
    case ALL: EITHER(read_all, write_all, file, memory, count, type, &status); break;
    case SPLIT:
        EITHER(read_all_begin, write_all_begin, file, memory, count, type);
        EITHER(read_all_end, write_all_end, file, memory, &status);
        break;
    case NONBLOCKING:
        EITHER(iread_at, iwrite_at, file, offset, memory, count, type, &request);
        MPI_Wait(&request, &status);
        break;
    default: EITHER(iread_all, iwrite_all, file, memory, count, type, &request); MPI_Wait(&request, &status);
    }
    MPI_Get_count(&status, type, &count);
    MPI_Type_free(&type);
    return count;
}

static void compare_with_the_model(void) {
    static uint32_t actual[WORDS + 1];
    int descriptor = open(PATH, O_RDONLY);
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED); /* on NFS, what was read last time may still be cached */
    require(read(descriptor, actual, sizeof actual) == 4 * model_words);
    require(!memcmp(actual, model, 4 * (size_t)model_words));
    close(descriptor);
}

static uint32_t stored(const Layout *layout, uint32_t word) {
    return layout->external ? __builtin_bswap32(word) : word;
}

static void trial(MPI_File file, uint32_t number) {
    static Layout layout;
    draw_layout(&layout);
    set_view(file, &layout);
    MPI_File_set_atomicity(file, draw(6) == 0);
    int write = draw(2), spacing = 1 + draw(2), offset = 0, count = 0;
    for (int r = 0; r < size; r++) {
        int from = draw(layout.owned[r] + 1), len = draw(5) ? draw(TILES * layout.owned[r] + 1) : 0;
        if (r == rank) offset = from, count = len;
        for (int i = 0; write && i < len; i++) {
            int at = place(&layout, r, from + i);
            model[at] = stored(&layout, number << 20 | (uint32_t)at);
            if (at >= model_words) model_words = at + 1;
        }
    }
    for (int i = 0; i < count * spacing; i++)
        memory[i] = write && i % spacing == 0 ? number << 20 | (uint32_t)place(&layout, rank, offset + i / spacing) : ~0u;

    int moved = transfer(file, write, offset, count, spacing), present = 0;
    while (present < count && place(&layout, rank, offset + present) < model_words) present++;
    require(moved == present);
    for (int i = 0; i < count * spacing; i++) {
        int is_data = i % spacing == 0 && i / spacing < present;
        require(memory[i] == (is_data ? stored(&layout, model[place(&layout, rank, offset + i / spacing)]) : ~0u));
    }

    MPI_Barrier(WORLD);
    compare_with_the_model();
    if (layout.owned[rank]) {
        MPI_Offset end, byte;
        MPI_File_seek(file, 0, MPI_SEEK_END);
        MPI_File_get_position(file, &end);
        MPI_File_get_byte_offset(file, end, &byte);
        require(byte == 4 * place(&layout, rank, (int)end) && byte >= 4 * model_words);
        require(end == 0 || place(&layout, rank, (int)end - 1) < model_words);
    }
    MPI_Barrier(WORLD);
    if (draw(4) == 0) {
        model_words = draw(WORDS / 2);
        memset(model + model_words, 0, sizeof model - 4 * (size_t)model_words);
        MPI_File_set_size(file, 4 * model_words);
    }
}

static void random_accesses(void) {
    MPI_File file;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, PATH, MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    for (uint32_t number = 1; number <= TRIALS; number++) trial(file, number);
    MPI_File_close(&file);
    require(access(PATH, F_OK) != 0);
}

int main(int argc, char **argv) {
    static const Case cases[] = {
        {.name = "one_rank", .run = random_accesses, .ranks = 1},
        {.name = "two_ranks", .run = random_accesses, .ranks = 2},
        {.name = "five_ranks", .run = random_accesses, .ranks = MOST_RANKS},
    };
    return check_main(argc, argv, cases, LENGTH(cases));
}
