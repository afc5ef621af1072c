/* The rows of patterns.c over one TCP connection on loopback, with no library in the way: each rank writes all that it
 * has in one call, and reads straight into its buffer. Like libfabric and UCX, it asks epoll before it reads. */
#include "floor.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

static int connection, events;

static void exchange(const void *from, int to_send, void *to, int to_receive) {
    for (int sent = 0, received = 0, moved; sent < to_send || received < to_receive;) {
        struct epoll_event event;
        if (sent < to_send && (moved = send(connection, (const char *)from + sent, to_send - sent, MSG_DONTWAIT)) > 0)
            sent += moved;
        if (received == to_receive || epoll_wait(events, &event, 1, 0) < 1) continue;
        if ((moved = recv(connection, (char *)to + received, to_receive - received, 0)) < 1) abort();
        received += moved;
    }
}

static void swap(long i, int bytes) {
    double *mine = in + (bytes + 7) / 8;
    compute(mine, bytes, i);
    exchange(mine, bytes, in, bytes);
    consume(in, bytes, i);
}

static void halo(long i, int bytes) { swap(i, 2 * bytes); }

static void there_and_back(long i, int bytes) {
    (void)i;
    exchange(out, rank ? 0 : bytes, in, bytes);
    exchange(in, rank ? bytes : 0, in, 0);
}

int main(void) {
    static const Row rows[] = {
        {"halo_256B", halo, 256, 1},          {"halo_48K", halo, 48 * KiB, 1},
        {"halo_600K", halo, 600 * KiB, 1},    {"scatter_gather_64B", there_and_back, 64, 1},
        {"alltoallv_12K", swap, 12 * KiB, 1}, {"iallreduce_8B", swap, 8, 1},
    };
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (bind(listener, name, length) || listen(listener, 1) || getsockname(listener, name, &length)) abort();
    start(2);
    connection = rank ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
    if (rank && connect(connection, name, length)) abort();
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    events = epoll_create1(0);
    epoll_ctl(events, EPOLL_CTL_ADD, connection, &(struct epoll_event){.events = EPOLLIN});
    return run_rows(rows, sizeof rows / sizeof *rows);
}
