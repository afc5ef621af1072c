/* The exchanges of patterns.c with no library in the way: two copies through shared memory, and no matching.
 * Prints what patterns.c prints.
 *
 * A receiver keeps each buffer for its own next message, and fetches the next slot while it polls. No other order of
 * buffers, prefetches or kinds of store was quicker on Zen.
 */
#include "floor.h"

enum { KiB = 1024, LINE = 64, PIECE = 32 * KiB, SLOTS = 512, BUFFERS = 8, AHEAD = 2, BATCHES = 7, TRIPS = 300 };

typedef struct { _Alignas(2 * LINE) atomic_uint number; char *buffer; } Slot;
typedef struct {
    Slot inbox[2][SLOTS];
    _Alignas(4096) char buffers[2][BUFFERS][PIECE];
    atomic_long turn;
} Shared;

static Shared *both;
static int side, holding;
static unsigned sent, received;
static char *held[2 * BUFFERS];

/* Nanoseconds for one cache line to cross. */
static double distance(int trips) {
    static long taken;
    double t = now();
    for (int i = 0; i < trips; i++) {
        long mine = 2 * taken++ + side;
        while (atomic_load_explicit(&both->turn, memory_order_acquire) != mine) {}
        atomic_store_explicit(&both->turn, mine + 1, memory_order_release);
    }
    return (now() - t) / (2 * trips);
}

static void send_piece(const char *from, int bytes) {
    Slot *slot = &both->inbox[!side][sent % SLOTS];
    char *buffer = memcpy(held[--holding], from, bytes);
    slot->buffer = buffer;
    atomic_store_explicit(&slot->number, ++sent, memory_order_release);
}

static void receive_piece(char *to, int bytes) {
    Slot *slot = &both->inbox[side][received++ % SLOTS], *next = &both->inbox[side][received % SLOTS];
    do __builtin_prefetch(next);
    while (atomic_load_explicit(&slot->number, memory_order_acquire) != received);
    for (int j = 0; j < bytes && j < 8 * KiB; j += LINE) __builtin_prefetch(slot->buffer + j, 0, 2);
    memcpy(to, held[holding++] = slot->buffer, bytes);
}

/* Nanoseconds to write two faces, exchange them and read them. */
static double exchange(double *in, int bytes) {
    int count = 2 * bytes / 8, repeats = 4000000 / (bytes + 1500) + 20;
    int pieces = 2 * ((bytes + PIECE - 1) / PIECE), piece = (2 * bytes / pieces + LINE - 1) / LINE * LINE;
    int last = 2 * bytes - (pieces - 1) * piece;
    double *faces = in + count, t = now();
    for (int i = 0; i < repeats; i++) {
        for (int j = 0; j < count; j += 8) faces[j] = i;
        for (int s = 0, r = -AHEAD + 1; r < pieces; s++, r++) {
            if (s < pieces) send_piece((char *)faces + s * piece, s == pieces - 1 ? last : piece);
            if (r >= 0) receive_piece((char *)in + r * piece, r == pieces - 1 ? last : piece);
        }
        double sum = 0;
        for (int j = 0; j < count; j += 8) sum += in[j];
        if (sum != (double)i * count / 8) abort();
    }
    return (now() - t) / repeats;
}

int main(void) {
    static const struct { const char *name; int bytes; } rows[] = {
        {"halo_256B", 256}, {"halo_4K", 4 * KiB}, {"halo_48K", 48 * KiB}, {"halo_600K", 600 * KiB}, {"persistent_20K", 20 * KiB},
    };
    both = shared(sizeof *both);
    side = fork() == 0;
    bind_to_nth_allowed_core(side);
    while (holding < BUFFERS) held[holding] = both->buffers[side][holding], holding++;
    double *in = aligned_alloc(4096, 4 * 600 * KiB);
    for (size_t r = 0; r < sizeof rows / sizeof *rows; r++) {
        double batches[BATCHES][2];
        for (int b = 0; b < BATCHES; b++) {
            distance(2);
            batches[b][1] = distance(TRIPS);
            batches[b][0] = exchange(in, rows[r].bytes);
        }
        qsort(batches, BATCHES, sizeof *batches, ascending);
        if (!side) printf("%s %.1f %.1f\n", rows[r].name, batches[BATCHES / 2][0], batches[BATCHES / 2][1]);
    }
    return !side && wait(NULL) < 0;
}
