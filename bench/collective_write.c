/* A collective write of 256 MiB, in which the ranks' 1 KiB blocks alternate through the file.
 *
 *     mpiexec -n 2 collective_write FILE [MiB]
 *
 * Each repetition writes a new file. The time is the slowest rank's, from MPI_File_open to the end of MPI_File_close,
 * so it measures the way into the page cache and not the disk. Rank 0 checks every word of the last file without
 * MPI-IO, then prints the median as "collective_write SECONDS". The program runs on any MPI library. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCK_WORDS = 1024 / sizeof(uint64_t), REPETITIONS = 7 };

static void require(int condition, const char *complaint) {
    if (condition) return;
    fprintf(stderr, "collective_write: %s\n", complaint);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double write_once(const char *path, const uint64_t *data, int blocks, int rank, int size) {
    MPI_Datatype mine;
    MPI_Type_vector(blocks, BLOCK_WORDS, BLOCK_WORDS * size, MPI_UINT64_T, &mine);
    MPI_Type_commit(&mine);
    if (rank == 0) remove(path);
    MPI_Barrier(MPI_COMM_WORLD);

    double began = MPI_Wtime();
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, (MPI_Offset)rank * 1024, MPI_UINT64_T, mine, "native", MPI_INFO_NULL);
    MPI_File_write_all(file, data, blocks * BLOCK_WORDS, MPI_UINT64_T, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    double seconds = MPI_Wtime() - began;

    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    MPI_Type_free(&mine);
    return seconds;
}

/* Every word of the file holds its own position. */
static void check(const char *path, uint64_t words) {
    FILE *file = fopen(path, "rb");
    require(file != NULL, "the file is missing");
    uint64_t block[BLOCK_WORDS], position = 0;
    for (size_t got; (got = fread(block, sizeof *block, BLOCK_WORDS, file)) > 0;)
        for (size_t i = 0; i < got; i++) require(block[i] == position++, "the file holds a wrong word");
    require(position == words, "the file has the wrong length");
    fclose(file);
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    int mebibytes = argc == 3 ? atoi(argv[2]) : 256;
    require((argc == 2 || argc == 3) && mebibytes > 0 && mebibytes <= 8192, "usage: collective_write FILE [MiB, up to 8192]");
    if (rank == 0) {
        FILE *fresh = fopen(argv[1], "wx");
        require(fresh != NULL, "FILE must be a new file in a writable folder");
        fclose(fresh);
    }

    int blocks = mebibytes * 1024 / size;
    uint64_t *data = malloc((size_t)blocks * 1024);
    require(data != NULL, "out of memory");
    for (uint64_t i = 0; i < (uint64_t)blocks * BLOCK_WORDS; i++)
        data[i] = (i / BLOCK_WORDS * size + rank) * BLOCK_WORDS + i % BLOCK_WORDS;

    double seconds[REPETITIONS];
    for (int i = 0; i < REPETITIONS; i++) seconds[i] = write_once(argv[1], data, blocks, rank, size);
    if (rank == 0) {
        check(argv[1], (uint64_t)blocks * BLOCK_WORDS * size);
        remove(argv[1]);
        qsort(seconds, REPETITIONS, sizeof *seconds, ascending);
        printf("collective_write %.6f\n", seconds[REPETITIONS / 2]);
    }
    free(data);
    MPI_Finalize();
    return 0;
}
