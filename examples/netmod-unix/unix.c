/* A netmod for Weft in C, over Unix sockets, with only the required calls. It reaches the ranks of one machine.
 *
 *     cc -shared -fPIC -O2 -I PREFIX/include -o libweft_unix.so unix.c
 *     weft conform ./libweft_unix.so
 *
 * Each direction of a pair has its own connection, which the sender makes, and which keeps the bounds of messages. The
 * first is a greeting: the receiver's key and the sender's identity. Whoever does not show the key is dropped unheard.
 * The names in brackets are rules of backend-contract.md. */
#define _GNU_SOURCE
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <weft_backend.h>

enum { MAX_MESSAGE = 32768, EVENTS = 64, BURST = 16 };

typedef struct {
    WeftKey key;
    WeftPeer sender;
} Greeting;

/* One connection. `peer` comes first, as the key in the tree of outgoing ones. */
typedef struct Link {
    WeftPeer peer;
    int socket; /* -1 once it has ended */
    bool outgoing, admitted;
    uint8_t *held; /* a message that the socket has not taken yet */
    size_t held_length;
    struct Link *next;
} Link;

typedef struct {
    const WeftHost *host;
    int epoll, listener;
    Link *links;
    void *outgoing;
    uint8_t loan[MAX_MESSAGE], arrived[MAX_MESSAGE];
} Rank;

static WeftStatus fail(const WeftHost *host, const char *what) {
    char cause[200];
    snprintf(cause, sizeof cause, "cannot %s: %m", what);
    host->explain(host->context, cause);
    return WEFT_FAILED;
}

static bool is_passing(void) { return errno == EAGAIN || errno == EINTR; }

static int compare(const void *a, const void *b) {
    WeftPeer left = *(const WeftPeer *)a, right = *(const WeftPeer *)b;
    return (left > right) - (left < right);
}

/* The core connects a peer before it names it in any other call. */
static Link *link_to(Rank *rank, WeftPeer peer) { return *(Link **)tfind(&peer, &rank->outgoing, compare); }

static int watch(Rank *rank, int change, int socket, uint32_t events, Link *link) {
    return epoll_ctl(rank->epoll, change, socket, &(struct epoll_event){.events = events, .data.ptr = link});
}

/* Takes the socket over, also if it fails. */
static Link *add_link(Rank *rank, int socket) {
    Link *link = socket < 0 ? NULL : malloc(sizeof *link);
    if (!link || watch(rank, EPOLL_CTL_ADD, socket, EPOLLIN, link) != 0) {
        int cause = errno;
        if (socket >= 0) close(socket);
        free(link);
        errno = cause;
        return NULL;
    }
    *link = (Link){.socket = socket, .next = rank->links};
    return rank->links = link;
}

static void end_link(Rank *rank, Link *link) {
    watch(rank, EPOLL_CTL_DEL, link->socket, 0, NULL);
    close(link->socket);
    free(link->held);
    link->socket = -1;
    link->held = NULL;
}

static void keep(void *link) { (void)link; }

/* What a socket has taken stays readable after its sender has closed [close]. */
static void unix_close(void *state) {
    Rank *rank = state;
    tdestroy(rank->outgoing, keep);
    for (Link *link = rank->links, *next; link; link = next) {
        next = link->next;
        if (link->socket >= 0) end_link(rank, link);
        free(link);
    }
    close(rank->listener);
    close(rank->epoll);
    free(rank);
}

static WeftStatus unix_open(const WeftHost *host, void **state, WeftCapabilities *can) {
    if (host->node_size < host->job_size) {
        host->explain(host->context, "Unix sockets do not reach other machines");
        return WEFT_FAILED;
    }
    Rank *rank = calloc(1, sizeof *rank);
    if (!rank) return fail(host, "allocate");
    rank->host = host;
    rank->epoll = epoll_create1(EPOLL_CLOEXEC);
    rank->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* Binding to no name has the kernel choose one, which leaves no file behind. */
    if (bind(rank->listener, &(struct sockaddr){.sa_family = AF_UNIX}, sizeof(sa_family_t)) != 0 ||
        listen(rank->listener, SOMAXCONN) != 0 || watch(rank, EPOLL_CTL_ADD, rank->listener, EPOLLIN, NULL) != 0) {
        fail(host, "listen");
        unix_close(rank);
        return WEFT_FAILED;
    }
    can->max_message = MAX_MESSAGE;
    can->pack_limit = 8192;
    can->features = WEFT_FEATURE_DEATH_NOTICE;
    *state = rank;
    return WEFT_DONE;
}

static WeftStatus unix_address(void *state, uint8_t *address, size_t *length) {
    Rank *rank = state;
    struct sockaddr_un name;
    socklen_t size = sizeof name;
    if (getsockname(rank->listener, (struct sockaddr *)&name, &size) != 0) return fail(rank->host, "name the socket");
    memcpy(address, &name, *length = size);
    return WEFT_DONE;
}

static WeftStatus unix_connect(void *state, WeftPeer peer, const uint8_t *address, size_t length, const WeftKey *key) {
    Rank *rank = state;
    struct sockaddr_un name;
    errno = EINVAL;
    if (length <= sizeof(sa_family_t) || length > sizeof name) return fail(rank->host, "read the address");
    memcpy(&name, address, length);
    int made = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    Link *link = add_link(rank, made);
    if (!link) return fail(rank->host, "make a socket");
    link->peer = peer;
    link->outgoing = true;
    Greeting greeting = {*key, rank->host->own};
    if (connect(made, (struct sockaddr *)&name, length) != 0 ||
        send(made, &greeting, sizeof greeting, MSG_NOSIGNAL) < 0 || !tsearch(link, &rank->outgoing, compare)) {
        fail(rank->host, "connect");
        end_link(rank, link);
        return WEFT_FAILED;
    }
    return WEFT_DONE;
}

static WeftStatus unix_reserve(void *state, WeftPeer peer, size_t length, uint8_t **room) {
    Rank *rank = state;
    (void)length;
    *room = rank->loan;
    return link_to(rank, peer)->held ? WEFT_BUSY : WEFT_DONE; /* [back-pressure] */
}

static WeftStatus unix_commit(void *state, WeftPeer peer, size_t length) {
    Rank *rank = state;
    Link *link = link_to(rank, peer);
    if (link->socket < 0 || send(link->socket, rank->loan, length, MSG_NOSIGNAL) >= 0) return WEFT_DONE;
    /* Room in the socket is now work for poll, and so ends a sleep [wake-on-room]. So does a hang-up. */
    if (watch(rank, EPOLL_CTL_MOD, link->socket, EPOLLIN | EPOLLOUT, link) != 0 || !(link->held = malloc(length)))
        return fail(rank->host, "hold a message");
    memcpy(link->held, rank->loan, link->held_length = length);
    return WEFT_STARTED;
}

/* An outgoing socket has room again, or has ended: no peer ever writes to it. */
static void serve(Rank *rank, Link *link, uint32_t events, const WeftSink *sink, void *context) {
    if (events == EPOLLOUT && send(link->socket, link->held, link->held_length, MSG_NOSIGNAL) >= 0) {
        free(link->held);
        link->held = NULL;
        watch(rank, EPOLL_CTL_MOD, link->socket, EPOLLIN, link);
        sink->drained(context, link->peer);
    } else if (events != EPOLLOUT || !is_passing()) {
        end_link(rank, link);
        sink->lost(context, link->peer, "its socket has closed");
    }
}

/* Checks the greeting [key], in a time that does not tell how much of the key was right. */
static bool admit(Rank *rank, Link *link, size_t length) {
    Greeting greeting;
    uint8_t differences = length != sizeof greeting;
    memcpy(&greeting, rank->arrived, sizeof greeting);
    for (size_t i = 0; i < sizeof greeting.key.bytes; i++) differences |= greeting.key.bytes[i] ^ rank->host->key.bytes[i];
    link->peer = greeting.sender;
    return link->admitted = differences == 0;
}

static void receive(Rank *rank, Link *link, const WeftSink *sink, void *context) {
    for (int i = 0; i < BURST; i++) {
        ssize_t length = recv(link->socket, rank->arrived, MAX_MESSAGE, 0);
        if (length < 0 && is_passing()) return;
        if (length > 0 && link->admitted) {
            if (!sink->message(context, link->peer, rank->arrived, length)) return;
        } else if (length <= 0 || !admit(rank, link, length)) {
            end_link(rank, link);
            Link **place = &rank->links;
            while (*place != link) place = &(*place)->next;
            *place = link->next;
            free(link);
            return;
        }
    }
}

static WeftStatus unix_poll(void *state, const WeftSink *sink, void *context) {
    Rank *rank = state;
    struct epoll_event ready[EVENTS];
    int count = epoll_wait(rank->epoll, ready, EVENTS, 0);
    if (count < 0 && !is_passing()) return fail(rank->host, "poll");
    for (int i = 0; i < count; i++) {
        Link *link = ready[i].data.ptr;
        if (!link) {
            int accepted = accept4(rank->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
            if (!add_link(rank, accepted) && !is_passing()) return fail(rank->host, "accept");
        } else if (link->outgoing) {
            serve(rank, link, ready[i].events, sink, context);
        } else {
            receive(rank, link, sink, context);
        }
    }
    return WEFT_DONE;
}

/* poll keeps nothing back, so it has work exactly while a socket is ready [wake-on-message]. */
static WeftStatus unix_arm(void *state, int *descriptor) {
    *descriptor = ((Rank *)state)->epoll;
    return WEFT_DONE;
}

const WeftTable *weft_backend_v1(void) {
    static const WeftTable table = {
        .size = sizeof table,
        .version = WEFT_TABLE_VERSION,
        .name = "unix",
        .release = "0.1.0",
        .open = unix_open,
        .address = unix_address,
        .connect = unix_connect,
        .reserve = unix_reserve,
        .commit = unix_commit,
        .poll = unix_poll,
        .arm = unix_arm,
        .close = unix_close,
    };
    return &table;
}
