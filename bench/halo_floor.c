/* The exchanges of patterns.c with no library in the way. */
#include "floor_ring.h"

/* Writes two faces, exchanges them and reads them. */
static void halo(long i, int bytes) {
    double *faces = in + 2 * bytes / 8;
    compute(faces, 2 * bytes, i);
    exchange(faces, in, 2 * bytes, 2 * ((bytes + PIECE - 1) / PIECE));
    consume(in, 2 * bytes, i);
}

/* One face, and then the word that tells each rank that the other has its data. */
static void fence(long i, int bytes) {
    double *face = in + 2 * bytes / 8;
    compute(face, bytes, i);
    exchange(face, in, bytes, 1);
    exchange(face, in, 0, 1);
    consume(in, bytes, i);
}

int main(void) {
    static const Row rows[] = {
        {"halo_256B", halo, 256, 1},        {"halo_4K", halo, 4 * KiB, 1},         {"halo_48K", halo, 48 * KiB, 1},
        {"halo_600K", halo, 600 * KiB, 1},  {"persistent_20K", halo, 20 * KiB, 1}, {"fence_4K", fence, 4 * KiB, 1},
    };
    start_with_rings();
    return run_rows(rows, sizeof rows / sizeof *rows);
}
