/* A netmod for Weft in C, over UDP, with remote memory and atomics. It shows a transport that loses packets.
 *
 *     cc -shared -fPIC -O2 -I PREFIX/include -o libweft_udp.so udp.c
 *     weft conform ./libweft_udp.so
 *
 * Each pair has a stream of numbered packets each way. The receiver takes only the next one, and acknowledges what it
 * has. The sender keeps a packet until then, and sends all that it keeps again when a timer runs out. A put, a get and an
 * atomic are packets that the target's `poll` serves. Replies come in the order of their requests, so a flush is a get of
 * no bytes. Whoever does not show the key is dropped unheard, but nothing is encrypted.
 *
 * A job on one machine uses loopback. Any other needs WEFT_X_UDP_NETWORK, any IPv4 address in the network to use.
 * The names in brackets are rules of backend-contract.md. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>
#include <weft_backend.h>

enum {
    MAX_DATA = 16384,
    /* With this many packets unacknowledged, or requests unanswered, a peer is busy [back-pressure]. */
    WINDOW = 32,
    BURST = 64,
    SOCKET_BYTES = 1 << 20,
    /* The time until packets are sent again doubles, between these nanoseconds. */
    FIRST_WAIT = 5000000,
    LAST_WAIT = 320000000,
};

enum { ACKNOWLEDGEMENT, MESSAGE, PUT, GET, ATOMIC, REPLY };

typedef struct {
    WeftKey receiver_key, sender_key; /* the second lets a rank answer a peer that it has not connected to [peers] */
    WeftPeer sender;
    uint32_t number; /* in an acknowledgement, of the first packet that has not come */
    uint32_t kind;
    uint32_t region, length, op, width;
    uint64_t address, operand, expected;
} Header;

typedef struct Packet {
    struct Packet *next;
    size_t length;
    Header header;
    uint8_t data[];
} Packet;

/* A get, an atomic or a flush that awaits its reply. */
typedef struct {
    uint64_t token;
    void *result;
    size_t length;
} Request;

/* `peer` comes first, as the key in the tree. */
typedef struct Link {
    WeftPeer peer;
    struct sockaddr_in address;
    WeftKey key;
    uint32_t sent, received;
    Packet *kept, *last_kept;
    unsigned kept_count;
    Request requests[WINDOW];
    uint32_t asked, answered;
    int64_t wait, resend_at;
    bool owes_drained, owes_acknowledgement, is_timed;
    struct Link *next_timed;
} Link;

typedef struct {
    uint8_t *base; /* null while the place is free, and `length` is then the next free place */
    size_t length;
    bool writable;
} Region;

typedef struct {
    const WeftHost *host;
    int socket, timer, epoll;
    void *links;
    Link *timed; /* those that may have packets to send again */
    Region *regions;
    size_t region_count, region_room, free_region;
    uint8_t loan[MAX_DATA];
    struct {
        Header header;
        uint8_t data[MAX_DATA];
    } arrived;
} Rank;

static WeftStatus fail(const WeftHost *host, const char *what) {
    char cause[200];
    snprintf(cause, sizeof cause, "cannot %s: %m", what);
    host->explain(host->context, cause);
    return WEFT_FAILED;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* ---- Streams of packets ---- */

static int compare(const void *a, const void *b) {
    WeftPeer left = *(const WeftPeer *)a, right = *(const WeftPeer *)b;
    return (left > right) - (left < right);
}

static Link *link_to(Rank *rank, WeftPeer peer) {
    Link **found = tfind(&peer, &rank->links, compare);
    return found ? *found : NULL;
}

/* A link begins with `connect` or with the peer's first packet, whichever is first. */
static Link *find_or_add_link(Rank *rank, WeftPeer peer, struct sockaddr_in address, WeftKey key) {
    Link *link = link_to(rank, peer);
    if (link || !(link = malloc(sizeof *link))) return link;
    *link = (Link){.peer = peer, .address = address, .key = key};
    if (tsearch(link, &rank->links, compare)) return link;
    free(link);
    return NULL;
}

/* A packet that the socket does not take is as good as lost, and is sent again like one. */
static void transmit(Rank *rank, Link *link, Header *header, size_t length) {
    header->receiver_key = link->key;
    header->sender_key = rank->host->key;
    header->sender = rank->host->own;
    sendto(rank->socket, header, sizeof *header + length, 0, (struct sockaddr *)&link->address, sizeof link->address);
}

/* Sends a packet, and keeps a copy until it is acknowledged. */
static WeftStatus post(Rank *rank, Link *link, Header header, const void *data, size_t length) {
    Packet *packet = malloc(sizeof *packet + length);
    if (!packet) return fail(rank->host, "keep a packet");
    header.number = link->sent++;
    *packet = (Packet){.length = length, .header = header};
    if (length > 0) memcpy(packet->data, data, length);
    if (link->kept_count++ == 0) link->resend_at = now() + (link->wait = FIRST_WAIT);
    *(link->kept ? &link->last_kept->next : &link->kept) = packet;
    link->last_kept = packet;
    if (!link->is_timed) {
        link->is_timed = true;
        link->next_timed = rank->timed;
        rank->timed = link;
    }
    transmit(rank, link, &packet->header, length);
    return WEFT_DONE;
}

static void drop_oldest(Link *link) {
    Packet *packet = link->kept;
    link->kept = packet->next;
    link->kept_count--;
    free(packet);
}

static void take_acknowledgement(Link *link, uint32_t missing, const WeftSink *sink, void *context) {
    /* The numbers wrap around, so only their difference tells which is earlier [order]. */
    while (link->kept && (int32_t)(missing - link->kept->header.number) > 0) {
        drop_oldest(link);
        link->resend_at = now() + (link->wait = FIRST_WAIT);
    }
    if (link->owes_drained && !link->kept) {
        link->owes_drained = false;
        sink->drained(context, link->peer);
    }
}

/* It never gives up, for a peer may compute for hours [death]. */
static void resend(Rank *rank) {
    int64_t time = rank->timed ? now() : 0;
    for (Link **place = &rank->timed, *link; (link = *place);) {
        if (!link->kept) {
            link->is_timed = false;
            *place = link->next_timed;
            continue;
        }
        if (time >= link->resend_at) {
            for (Packet *packet = link->kept; packet; packet = packet->next)
                transmit(rank, link, &packet->header, packet->length);
            if (link->wait < LAST_WAIT) link->wait *= 2;
            link->resend_at = time + link->wait;
        }
        place = &link->next_timed;
    }
}

/* ---- The target's side of remote memory ---- */

/* The bytes that a request names, if a region allows that. */
static uint8_t *reach(Rank *rank, const Header *request, size_t length, bool writes) {
    Region *region = request->region < rank->region_count ? &rank->regions[request->region] : NULL;
    errno = EFAULT;
    if (!region || !region->base || (writes && !region->writable)) return NULL;
    uint64_t offset = request->address - (uintptr_t)region->base;
    return offset <= region->length && length <= region->length - offset ? region->base + offset : NULL;
}

/* Only this rank's `poll` applies atomics, so plain loads and stores keep them apart [atomicity]. */
static uint64_t apply(const Header *atomic, void *word) {
    uint64_t old = atomic->width == 4 ? *(uint32_t *)word : *(uint64_t *)word, operand = atomic->operand, new;
    switch (atomic->op) {
    case WEFT_ATOMIC_SWAP: new = operand; break;
    case WEFT_ATOMIC_ADD: new = old + operand; break;
    case WEFT_ATOMIC_AND: new = old & operand; break;
    case WEFT_ATOMIC_OR: new = old | operand; break;
    case WEFT_ATOMIC_XOR: new = old ^ operand; break;
    case WEFT_ATOMIC_COMPARE_AND_SWAP: new = old == atomic->expected ? operand : old; break;
    default: return old;
    }
    if (atomic->width == 4) *(uint32_t *)word = (uint32_t)new;
    else *(uint64_t *)word = new;
    return old;
}

/* Acts on a packet whose turn has come. One that comes twice never gets here, so no atomic is applied twice [overflow]. */
static WeftStatus serve(Rank *rank, Link *link, size_t length, const WeftSink *sink, void *context) {
    const Header *header = &rank->arrived.header, reply = {.kind = REPLY};
    uint8_t *data = rank->arrived.data, *bytes = NULL;
    switch (header->kind) {
    case MESSAGE: sink->message(context, link->peer, data, length); return WEFT_DONE;
    case PUT:
        if (!(bytes = reach(rank, header, length, true))) return fail(rank->host, "serve a put");
        memcpy(bytes, data, length);
        return WEFT_DONE;
    case GET:
        if (header->length > 0 && !(bytes = reach(rank, header, header->length, false)))
            return fail(rank->host, "serve a get");
        return post(rank, link, reply, bytes, header->length);
    case ATOMIC: {
        bytes = reach(rank, header, header->width == 4 ? 4 : 8, header->op != WEFT_ATOMIC_READ);
        if (!bytes) return fail(rank->host, "serve an atomic");
        uint64_t old = apply(header, bytes);
        return post(rank, link, reply, &old, sizeof old);
    }
    default: {
        Request *request = &link->requests[link->answered % WINDOW];
        errno = EPROTO;
        if (link->answered == link->asked || length != request->length) return fail(rank->host, "match a reply");
        link->answered++;
        if (length > 0) memcpy(request->result, data, length);
        sink->completed(context, request->token);
        return WEFT_DONE;
    }
    }
}

/* ---- The required calls ---- */

static void free_link(void *item) {
    Link *link = item;
    while (link->kept) drop_oldest(link);
    free(link);
}

/* What has drained was acknowledged, so nothing that the core counts on is dropped here [close]. */
static void udp_close(void *state) {
    Rank *rank = state;
    tdestroy(rank->links, free_link);
    close(rank->socket);
    close(rank->timer);
    close(rank->epoll);
    free(rank->regions);
    free(rank);
}

/* Connecting a datagram socket sends nothing, and makes the kernel choose the interface. */
static bool find_own_address(const char *network, struct sockaddr_in *own) {
    struct sockaddr_in other = {.sin_family = AF_INET, .sin_port = htons(1)};
    int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool found = inet_pton(AF_INET, network, &other.sin_addr) == 1 &&
                 connect(probe, (struct sockaddr *)&other, sizeof other) == 0 &&
                 getsockname(probe, (struct sockaddr *)own, &(socklen_t){sizeof *own}) == 0;
    close(probe);
    own->sin_port = 0;
    return found;
}

static WeftStatus udp_open(const WeftHost *host, void **state, WeftCapabilities *can) {
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const char *network = host->setting(host->context, "WEFT_X_UDP_NETWORK");
    if (network ? !find_own_address(network, &own) : host->node_size < host->job_size) {
        host->explain(host->context, "set WEFT_X_UDP_NETWORK to an IPv4 address in a network that joins the machines");
        return WEFT_FAILED;
    }
    Rank *rank = calloc(1, sizeof *rank);
    if (!rank) return fail(host, "allocate");
    rank->host = host;
    rank->socket = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    rank->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    rank->epoll = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event readable = {.events = EPOLLIN};
    if (setsockopt(rank->socket, SOL_SOCKET, SO_RCVBUF, &(int){SOCKET_BYTES}, sizeof(int)) != 0 ||
        bind(rank->socket, (struct sockaddr *)&own, sizeof own) != 0 ||
        epoll_ctl(rank->epoll, EPOLL_CTL_ADD, rank->socket, &readable) != 0 ||
        epoll_ctl(rank->epoll, EPOLL_CTL_ADD, rank->timer, &readable) != 0) {
        fail(host, "make a socket");
        udp_close(rank);
        return WEFT_FAILED;
    }
    can->max_message = can->pack_limit = can->max_transfer = MAX_DATA;
    can->max_key = sizeof(uint32_t);
    can->features = WEFT_FEATURE_REMOTE_MEMORY | WEFT_FEATURE_ATOMICS;
    can->atomics = (2 << WEFT_ATOMIC_COMPARE_AND_SWAP) - 1;
    inet_ntop(AF_INET, &own.sin_addr, (char *)can->provider, sizeof can->provider);
    *state = rank;
    return WEFT_DONE;
}

static WeftStatus udp_address(void *state, uint8_t *address, size_t *length) {
    Rank *rank = state;
    struct sockaddr_in own;
    if (getsockname(rank->socket, (struct sockaddr *)&own, &(socklen_t){sizeof own}) != 0)
        return fail(rank->host, "name the socket");
    memcpy(address, &own, *length = sizeof own);
    return WEFT_DONE;
}

static WeftStatus udp_connect(void *state, WeftPeer peer, const uint8_t *address, size_t length, const WeftKey *key) {
    Rank *rank = state;
    struct sockaddr_in theirs;
    errno = EINVAL;
    if (length != sizeof theirs) return fail(rank->host, "read the address");
    memcpy(&theirs, address, length);
    return find_or_add_link(rank, peer, theirs, *key) ? WEFT_DONE : fail(rank->host, "add a peer");
}

static WeftStatus udp_reserve(void *state, WeftPeer peer, size_t length, uint8_t **room) {
    Rank *rank = state;
    (void)length;
    *room = rank->loan;
    return link_to(rank, peer)->kept_count >= WINDOW ? WEFT_BUSY : WEFT_DONE;
}

/* The packet may be lost, and only a later `poll` would send it again. So this is never DONE [done-arrives]. */
static WeftStatus udp_commit(void *state, WeftPeer peer, size_t length) {
    Rank *rank = state;
    Link *link = link_to(rank, peer);
    link->owes_drained = true;
    return post(rank, link, (Header){.kind = MESSAGE}, rank->loan, length) == WEFT_DONE ? WEFT_STARTED : WEFT_FAILED;
}

/* Checks the key [key], in a time that does not tell how much of it was right. */
static bool is_own_key(Rank *rank, const WeftKey *shown) {
    uint8_t differences = 0;
    for (size_t i = 0; i < sizeof shown->bytes; i++) differences |= shown->bytes[i] ^ rank->host->key.bytes[i];
    return differences == 0;
}

static WeftStatus udp_poll(void *state, const WeftSink *sink, void *context) {
    Rank *rank = state;
    const Header *header = &rank->arrived.header;
    Link *heard[BURST];
    int count = 0;
    for (int i = 0; i < BURST; i++) {
        struct sockaddr_in from;
        ssize_t length = recvfrom(rank->socket, &rank->arrived, sizeof rank->arrived, 0, (struct sockaddr *)&from,
                                  &(socklen_t){sizeof from});
        if (length < 0 && errno != EAGAIN && errno != EINTR) return fail(rank->host, "receive");
        if (length < 0) break;
        if ((size_t)length < sizeof *header || !is_own_key(rank, &header->receiver_key)) continue;
        Link *link = find_or_add_link(rank, header->sender, from, header->sender_key);
        if (!link) return fail(rank->host, "add a peer");
        if (header->kind == ACKNOWLEDGEMENT) {
            take_acknowledgement(link, header->number, sink, context);
            continue;
        }
        /* A packet that has come before is acknowledged too, since the first acknowledgement may have been lost. */
        if (!link->owes_acknowledgement) heard[count++] = link;
        link->owes_acknowledgement = true;
        if (header->number != link->received) continue;
        link->received++;
        if (serve(rank, link, length - sizeof *header, sink, context) != WEFT_DONE) return WEFT_FAILED;
    }
    for (int i = 0; i < count; i++) {
        heard[i]->owes_acknowledgement = false;
        transmit(rank, heard[i], &(Header){.kind = ACKNOWLEDGEMENT, .number = heard[i]->received}, 0);
    }
    resend(rank);
    return WEFT_DONE;
}

/* A sleeper must wake to send a lost packet again [overflow]. Setting the timer also makes it unreadable [quiet]. */
static WeftStatus udp_arm(void *state, int *descriptor) {
    Rank *rank = state;
    int64_t first = 0;
    for (Link *link = rank->timed; link; link = link->next_timed)
        if (link->kept && (first == 0 || link->resend_at < first)) first = link->resend_at;
    struct itimerspec when = {.it_value = {first / 1000000000, first % 1000000000}};
    if (timerfd_settime(rank->timer, TFD_TIMER_ABSTIME, &when, NULL) != 0) return fail(rank->host, "set the timer");
    *descriptor = rank->epoll;
    return WEFT_DONE;
}

/* ---- The origin's side of remote memory and atomics ---- */

/* A region's number is its place in the table, and also its key. */
static WeftStatus udp_register_memory(void *state, uint8_t *base, size_t length, bool writable, uint64_t *region,
                                      uint8_t *key, size_t *key_length) {
    Rank *rank = state;
    if (rank->free_region == rank->region_room) {
        Region *more = reallocarray(rank->regions, 2 * rank->region_room + 16, sizeof *more);
        if (!more) return WEFT_REFUSED; /* the data then goes in messages */
        rank->regions = more;
        rank->region_room = 2 * rank->region_room + 16;
    }
    uint32_t place = *region = rank->free_region;
    rank->free_region = place == rank->region_count ? ++rank->region_count : rank->regions[place].length;
    rank->regions[place] = (Region){base, length, writable};
    memcpy(key, &place, *key_length = sizeof place);
    return WEFT_DONE;
}

static WeftStatus udp_deregister_memory(void *state, uint64_t region) {
    Rank *rank = state;
    rank->regions[region] = (Region){.length = rank->free_region};
    rank->free_region = region;
    return WEFT_DONE;
}

/* The key is valid only during the call. */
static Header aimed_at(uint32_t kind, const uint8_t *key, uint64_t address) {
    Header header = {.kind = kind, .address = address};
    memcpy(&header.region, key, sizeof header.region);
    return header;
}

/* The packet is a copy, so the local bytes may change at once [put]. */
static WeftStatus udp_put(void *state, const WeftTransfer *put) {
    Link *link = link_to(state, put->peer);
    if (link->kept_count >= WINDOW) return WEFT_BUSY;
    return post(state, link, aimed_at(PUT, put->key, put->remote), put->local, put->length);
}

/* Sends a request, whose reply completes its token [tokens]. */
static WeftStatus ask(Rank *rank, WeftPeer peer, Header header, Request request) {
    Link *link = link_to(rank, peer);
    if (link->kept_count >= WINDOW || link->asked - link->answered == WINDOW) return WEFT_BUSY;
    link->requests[link->asked++ % WINDOW] = request;
    return post(rank, link, header, NULL, 0) == WEFT_DONE ? WEFT_STARTED : WEFT_FAILED;
}

static WeftStatus udp_get(void *state, const WeftTransfer *get) {
    Header header = aimed_at(GET, get->key, get->remote);
    header.length = get->length;
    return ask(state, get->peer, header, (Request){get->token, get->local, get->length});
}

/* The target replies only when it has applied every earlier put [flush]. */
static WeftStatus udp_flush(void *state, WeftPeer peer, uint64_t token) {
    return ask(state, peer, (Header){.kind = GET}, (Request){.token = token});
}

static WeftStatus udp_atomic(void *state, const WeftAtomic *atomic) {
    Header header = aimed_at(ATOMIC, atomic->key, atomic->remote);
    header.op = atomic->op;
    header.width = atomic->width;
    header.operand = atomic->operand;
    header.expected = atomic->expected;
    return ask(state, atomic->peer, header, (Request){atomic->token, atomic->before, sizeof *atomic->before});
}

const WeftTable *weft_backend_v1(void) {
    static const WeftTable table = {
        .size = sizeof table,
        .version = WEFT_TABLE_VERSION,
        .name = "udp",
        .release = "0.1.0",
        .open = udp_open,
        .address = udp_address,
        .connect = udp_connect,
        .reserve = udp_reserve,
        .commit = udp_commit,
        .poll = udp_poll,
        .arm = udp_arm,
        .close = udp_close,
        .register_memory = udp_register_memory,
        .deregister_memory = udp_deregister_memory,
        .put = udp_put,
        .get = udp_get,
        .flush = udp_flush,
        .fetch_and_op = udp_atomic,
        .compare_and_swap = udp_atomic,
    };
    return &table;
}
