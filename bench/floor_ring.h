/* Messages between two ranks, as two copies through shared memory, with no matching.
 *
 * A receiver keeps each buffer for its own next message, and fetches the next slot while it polls. No other order of
 * buffers, prefetches or kinds of store was quicker for exchanges on Zen.
 */
#include "floor.h"

enum { PIECE = 32 * KiB, SLOTS = 512, BUFFERS = 8 };

typedef struct { _Alignas(2 * LINE) atomic_uint number; char *buffer; } Slot;

static struct { Slot inbox[2][SLOTS]; _Alignas(4096) char buffers[2][BUFFERS][PIECE]; } *rings;
static unsigned sent, received;
static char *held[2 * BUFFERS];
static int holding;

static void start_with_rings(void) {
    rings = shared(sizeof *rings);
    start(2);
    while (holding < BUFFERS) held[holding] = rings->buffers[rank][holding], holding++;
}

static void send_piece(const void *from, int bytes) {
    Slot *slot = &rings->inbox[!rank][sent % SLOTS];
    char *buffer = memcpy(held[--holding], from, bytes);
    slot->buffer = buffer;
    atomic_store_explicit(&slot->number, ++sent, memory_order_release);
}

static void receive_piece(void *to, int bytes) {
    Slot *slot = &rings->inbox[rank][received++ % SLOTS], *next = &rings->inbox[rank][received % SLOTS];
    do __builtin_prefetch(next);
    while (atomic_load_explicit(&slot->number, memory_order_acquire) != received);
    for (int j = 0; j < bytes && j < 8 * KiB; j += LINE) __builtin_prefetch(slot->buffer + j, 0, 2);
    memcpy(to, held[holding++] = slot->buffer, bytes);
}

/* Both ranks send and receive `bytes` in so many equal pieces, and stay one piece ahead of what they have received. */
static void exchange(const void *from, void *to, int bytes, int pieces) {
    int piece = (bytes / pieces + LINE - 1) / LINE * LINE, last = bytes - (pieces - 1) * piece;
    for (int s = 0, r = -1; r < pieces; s++, r++) {
        if (s < pieces) send_piece((const char *)from + s * piece, s == pieces - 1 ? last : piece);
        if (r >= 0) receive_piece((char *)to + r * piece, r == pieces - 1 ? last : piece);
    }
}
