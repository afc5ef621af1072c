/* Rank 0 under a mock launcher that claims argv[1] ranks, 128 on each node. Prints the KiB that MPI_Init adds. */
#include "require.h"
#include "resident.h"

#include <sys/socket.h>
#include <sys/wait.h>

/* Speaks PMI-1. A key reads NAME-RANK-PIECE, and every rank is said to have published what this one has. */
static void serve(int line, int ranks) {
    static char request[2048], key[64], keys[64][64], values[64][1024];
    FILE *requests = fdopen(line, "r");
    for (int count = 0; fgets(request, sizeof request, requests);) {
        char name[32];
        int piece, found = 0;
        if (sscanf(request, "cmd=put %*s key=%63s value=%1023s", keys[count], values[count]) == 2) {
            require(++count < 64);
            dprintf(line, "cmd=put_result rc=0\n");
        } else if (strstr(request, "key=PMI_process_mapping")) {
            dprintf(line, "cmd=get_result rc=0 value=(vector,(0,%d,128))\n", (ranks + 127) / 128);
        } else if (sscanf(request, "cmd=get %*s key=%31[^-]-%*d-%d", name, &piece) == 2) {
            snprintf(key, sizeof key, "%s-0-%d", name, piece);
            while (found < count && strcmp(keys[found], key)) found++;
            dprintf(line, "cmd=get_result rc=%d value=%s\n", found == count, values[found]);
        } else {
            dprintf(line, "cmd=reply rc=0 kvsname=claimed appnum=0 size=%d\n", ranks);
        }
    }
}

int main(int count, char **words) {
    int pair[2];
    char number[16];
    require(count == 2 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    if (fork()) {
        int status;
        close(pair[1]);
        serve(pair[0], atoi(words[1]));
        return wait(&status) < 0 || status != 0;
    }
    snprintf(number, sizeof number, "%d", pair[1]);
    setenv("PMI_FD", number, 1), setenv("PMI_RANK", "0", 1), setenv("PMI_SIZE", words[1], 1);
    long before = resident_kib();
    MPI_Init(NULL, NULL);
    long after = resident_kib();
    MPI_Comm_size(WORLD, &size);
    expect(size, atoi(words[1]));
    printf("%ld\n", after - before);
    fflush(stdout);
    /* MPI_Finalize would wait for the others. */
    _exit(0);
}
