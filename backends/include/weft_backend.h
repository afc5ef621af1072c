/* The C table between Weft's core and a backend; backend-contract.md has its rules.
 * Written by cbindgen from backends/src/table.rs. To renew it: UPDATE_HEADER=1 cargo test -p weft-conformance header */
#ifndef WEFT_BACKEND_H
#define WEFT_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The version of the table that the symbol `weft_backend_v1` gives.
#define WEFT_TABLE_VERSION 1

// `register_memory`, `deregister_memory`, `put`, `get` and `flush` work. The core uses them for contiguous data above
// `eager_limit` and from `remote_from` on, and for long puts and gets on windows.
#define WEFT_FEATURE_REMOTE_MEMORY 1

// `fetch_and_op` and `compare_and_swap` work, on memory from `register_for_atomics`. The core calls them only with
// `FEATURE_OFFLOADED_ATOMICS`.
#define WEFT_FEATURE_ATOMICS 2

// `create_segment`, `map_segment`, `unmap_segment` and `wake` work. The core asks only the backend for its own
// machine, for windows and `MPI_Alloc_mem`.
#define WEFT_FEATURE_MAPPED_MEMORY 4

// The `team_` calls work. The core makes a team once a communicator has run enough collectives to repay it.
#define WEFT_FEATURE_COLLECTIVES 8

// `poll` reports a connected peer that has died. The core acts on `lost` whether or not this is claimed.
#define WEFT_FEATURE_DEATH_NOTICE 16

// `put` is faster than `get`, so long messages are put by their senders.
#define WEFT_FEATURE_FAST_PUT 32

// The card serves puts, gets and flushes while the target makes no call, once the target has been reached. The core then
// uses them for short accesses to windows too.
#define WEFT_FEATURE_OFFLOADED_MEMORY 64

// The same for atomics, which include read, add and compare-and-swap of 64 bits, and are never refused. A rank may
// connect to itself for them. The core uses them for the locks and the integer accumulates of windows.
#define WEFT_FEATURE_OFFLOADED_ATOMICS 128

// The user has named the transport in its library's own settings, so `WEFT_NETMOD=auto` looks for no better one.
#define WEFT_FEATURE_NAMED_BY_USER 256

// `register_device` works. The core uses it for long, contiguous messages from and to a GPU.
#define WEFT_FEATURE_DEVICE_MEMORY 512

// A transport that is taken only where there is no other.
#define WEFT_QUALITY_LAST_RESORT 10

// The kernel's TCP or UDP.
#define WEFT_QUALITY_SOCKETS 20

// A card, through a layer that emulates part of the interface.
#define WEFT_QUALITY_LAYERED 30

// A card of InfiniBand or RoCE, driven directly.
#define WEFT_QUALITY_DIRECT 40

// A network that only this library drives well. `WEFT_NETMOD=auto` looks no further.
#define WEFT_QUALITY_NATIVE 50

// The least `max_message`, beyond `max_key`.
#define WEFT_MIN_MESSAGE 128

// The bytes that `send` puts before a message's body.
#define WEFT_HEAD 32

// The most bytes of an address.
#define WEFT_MAX_ADDRESS 16384

// The most bytes of a memory key, a segment's name or a team's set-up data.
#define WEFT_MAX_KEY 1024

// The bytes of `Capabilities::provider`.
#define WEFT_PROVIDER_BYTES 128

// Reads the word.
#define WEFT_ATOMIC_READ 0

// Replaces the word.
#define WEFT_ATOMIC_SWAP 1

// Adds, wrapping around.
#define WEFT_ATOMIC_ADD 2

// Bitwise and.
#define WEFT_ATOMIC_AND 3

// Bitwise or.
#define WEFT_ATOMIC_OR 4

// Bitwise exclusive or.
#define WEFT_ATOMIC_XOR 5

// `compare_and_swap`.
#define WEFT_ATOMIC_COMPARE_AND_SWAP 6

// No member leaves before all have come.
#define WEFT_COLLECTIVE_BARRIER 0

// The root's `receive` is copied to everyone's.
#define WEFT_COLLECTIVE_BROADCAST 1

// Everyone's `send` is combined, in member order, into the root's `receive`.
#define WEFT_COLLECTIVE_REDUCE 2

// Everyone's `send` is combined, in member order, into everyone's `receive`, with the same bits everywhere.
#define WEFT_COLLECTIVE_ALLREDUCE 3

// Member i's `send` becomes block i of everyone's `receive`.
#define WEFT_COLLECTIVE_ALLGATHER 4

// Block j of member i's `send` becomes block i of member j's `receive`.
#define WEFT_COLLECTIVE_ALLTOALL 5

// Block j of everyone's `send` is combined, in member order, into member j's `receive`.
#define WEFT_COLLECTIVE_REDUCE_SCATTER 6

// The `send` of members 0 to j is combined, in member order, into member j's `receive`.
#define WEFT_COLLECTIVE_SCAN 7

// The same for members 0 to j - 1. The first member's `receive` is left alone.
#define WEFT_COLLECTIVE_EXSCAN 8

// How much a line of the log matters.
enum WeftLevel
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // Shown unless `WEFT_LOG=off`.
    WEFT_LEVEL_WARN = 1,
    // Shown with `WEFT_LOG=info`.
    WEFT_LEVEL_INFO = 2,
    // Shown with `WEFT_LOG=debug`.
    WEFT_LEVEL_DEBUG = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum WeftLevel WeftLevel;
#else
typedef uint32_t WeftLevel;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How a call ended.
typedef int32_t WeftStatus;

// Combines `bytes` bytes of whole elements. `out` may be either input; none need be aligned.
typedef void (*WeftCombine)(const void *context,
                            const uint8_t *earlier,
                            const uint8_t *later,
                            uint8_t *out,
                            size_t bytes);

// A process, in this job or another. The low 24 bits are its rank in its job; the rest is the job's random number.
typedef uint64_t WeftPeer;
// The most ranks that one job can have.
#define WeftPeer_MAX_RANKS (1 << 24)

// A job's secret. A backend drops messages from whoever has not shown it.
typedef struct {
    // Random bytes.
    uint8_t bytes[16];
} WeftKey;

// What the core offers a backend. It stays valid until `close` returns. Text is UTF-8, with a final zero byte.
typedef struct {
    // The bytes of this structure.
    uint32_t size;
    // `TABLE_VERSION`.
    uint32_t version;
    // The first argument of the three calls below.
    void *context;
    // Writes a line to the log.
    void (*log)(void *context, WeftLevel level, const char *text);
    // Gives the cause, before a call returns `FAILED`.
    void (*explain)(void *context, const char *cause);
    // The value of a `WEFT_` setting, or null.
    const char *(*setting)(void *context, const char *name);
    // This process.
    WeftPeer own;
    // The ranks in this process's job.
    uint32_t job_size;
    // How many of them are on this machine, this one included.
    uint32_t node_size;
    // This job's secret.
    WeftKey key;
    // Whether the ranks on this machine outnumber its cores.
    bool crowded;
} WeftHost;

// What an open backend can do, and the sizes at which the core should change method. Sizes are in bytes.
typedef struct {
    // The longest message. At least `MIN_MESSAGE + max_key`; the only field that must be set.
    size_t max_message;
    // Data longer than this is cut into equal pieces, so both sides copy at once. 0: `max_message`.
    size_t piece;
    // Data up to this size leaves before the receiver has asked for it. 0: 64 KiB.
    size_t eager_limit;
    // Where a send is costly: small messages are packed into one of up to this size. 0: never.
    size_t pack_limit;
    // The longest key that `register` writes.
    size_t max_key;
    // The longest put or get. 0: 1 GiB.
    size_t max_transfer;
    // Where the CPU does the copying: from this size on, each side moves half. 0: never.
    size_t split_from;
    // Where the CPU does the copying: up to this size, data that the program rewrites between sends goes in messages
    // and not by remote memory, so that its buffer stays in the sender's cache. 0: never.
    size_t stream_limit;
    // Between processes, data below this size always goes in messages, because remote memory is slower for it;
    // unless it lies in a segment from `create_segment`.
    size_t remote_from;
    // `FEATURE_` bits.
    uint32_t features;
    // Bit `1 << op` is set for each `ATOMIC_` operation that works on 32 and on 64 bits.
    uint32_t atomics;
    // Bit `1 << operation` is set for each `COLLECTIVE_` operation that a team replaces.
    uint32_t collectives;
    // The device or provider in use, for people, ending with a zero byte.
    uint8_t provider[WEFT_PROVIDER_BYTES];
    // A put of up to this size is in the peer's memory before any message that is committed after the put was taken.
    // The core then notifies the target without a flush. 0: none is.
    size_t ordered_put;
    // Like `atomics`, for operations that work only on 64 bits.
    uint32_t wide_atomics;
    // A `QUALITY_` number, by which `WEFT_NETMOD=auto` compares netmods. 0: its `priority` alone decides.
    uint32_t quality;
    // A body of this size or more that `send` answers with `STARTED` stays valid and unchanged until `drained` or
    // `lost`, so the backend need not copy it. 0: none does.
    size_t in_place_from;
} WeftCapabilities;

// Where `poll` reports, with the context that it was given. These calls never call back into a backend.
typedef struct {
    // Lends a message. False asks `poll` to return soon, which it may ignore.
    bool (*message)(void *context, WeftPeer from, const uint8_t *bytes, size_t length);
    // After a `commit` that answered `STARTED`: all that was committed to the peer will arrive without further calls.
    void (*drained)(void *context, WeftPeer peer);
    // A put, get, atomic or flush that answered `STARTED` has ended.
    void (*completed)(void *context, uint64_t token);
    // A peer is dead, or its link broken.
    void (*lost)(void *context, WeftPeer peer, const char *cause);
} WeftSink;

// One put or get.
typedef struct {
    // Whose memory is accessed.
    WeftPeer peer;
    // This side's bytes.
    uint8_t *local;
    // The registered region that holds them.
    uint64_t local_region;
    // The other side's bytes, as that process addresses them.
    uint64_t remote;
    // The key of the peer's region that holds them. Valid only during the call.
    const uint8_t *key;
    // The bytes of that key.
    size_t key_length;
    // The bytes to move; never 0.
    size_t length;
    // What `Sink::completed` will be given.
    uint64_t token;
} WeftTransfer;

// One atomic operation on an aligned unsigned integer.
typedef struct {
    // Whose memory is accessed.
    WeftPeer peer;
    // The word, as that process addresses it.
    uint64_t remote;
    // The key of the peer's region that holds it. Valid only during the call.
    const uint8_t *key;
    // The bytes of that key.
    size_t key_length;
    // 4 or 8.
    uint32_t width;
    // An `ATOMIC_` operation.
    uint32_t op;
    // The value to combine or to store.
    uint64_t operand;
    // For `compare_and_swap`, the value that the word must hold.
    uint64_t expected;
    // Receives the word's former value, widened. It is not registered.
    uint64_t *before;
    // What `Sink::completed` will be given.
    uint64_t token;
} WeftAtomic;

// One collective operation on contiguous bytes. What it points to stays valid until the operation ends.
typedef struct {
    // A `COLLECTIVE_` operation.
    uint32_t operation;
    // The root's place in the team, where there is one.
    uint32_t root;
    // This member's input. In a reduction it may equal `receive`; in an allgather, this member's block of it.
    const uint8_t *send;
    // This member's output.
    uint8_t *receive;
    // The bytes of the vector, or of one block.
    size_t bytes;
    // A reduction may be cut only at multiples of this.
    size_t element;
    // The reduction, or null.
    WeftCombine combine;
    // The first argument of `combine`.
    const void *combine_context;
    // Equal on all members of a correct program. Pass it along with data that is sent anyway, and compare.
    uint64_t check;
    // On meeting another check word, store the member's place and its word here, and end with `DONE`.
    uint64_t (*mismatch)[2];
} WeftCollective;

// Memory of a GPU's, which a card can reach and the host must not touch.
typedef struct {
    // Its first address, by which transfers name it.
    uint8_t *base;
    // Its bytes.
    size_t length;
    // A dma-buf that holds it. Valid only during the call.
    int descriptor;
    // Where it begins in that.
    size_t offset;
} WeftDeviceMemory;

// A backend. The first eight calls are required; any of the rest may be null. Each call's comment ends with the
// answers that it may give. Any may also answer `FAILED`, after giving its cause to `explain`, which ends the job.
// What a call's pointers lead to is valid only during that call, unless its comment says otherwise.
typedef struct {
    // The bytes of this structure, as the backend was compiled.
    uint32_t size;
    // `TABLE_VERSION`.
    uint32_t version;
    // What logs and errors call it. `WEFT_NETMOD=NAME` selects a plugin by its file, `libweft_NAME.so`, so use NAME.
    const char *name;
    // The backend's own version.
    const char *release;
    // `WEFT_NETMOD=auto` tries the highest first. `ofi` has 20, and `ucx` 10.
    int32_t priority;
    // Starts one instance: stores its state, which every other call is given, and fills in `can`, which comes zeroed.
    // A process may hold many instances, of one rank or of several, and call them at once from different threads.
    // `DONE`.
    WeftStatus (*open)(const WeftHost *host, void **state, WeftCapabilities *can);
    // Writes what a peer needs to reach this instance, in at most `MAX_ADDRESS` bytes, and its length. `DONE`.
    WeftStatus (*address)(void *state, uint8_t *address, size_t *length);
    // Remembers a peer's address and the key of its job, without waiting for it. It is called once for a peer, before
    // any other call that names it. `DONE`.
    WeftStatus (*connect)(void *state, WeftPeer peer, const uint8_t *address, size_t length, const WeftKey *key);
    // Lends `length` bytes for the next message to `peer`, until the `commit` that is the next call. `DONE`, or
    // `BUSY`.
    WeftStatus (*reserve)(void *state, WeftPeer peer, size_t length, uint8_t **room);
    // Sends the first `length` bytes of the loan. `DONE` if they will arrive even though this rank never calls again.
    // Otherwise `STARTED`, and `drained` when that has become true. A blocking send then waits for `drained`.
    WeftStatus (*commit)(void *state, WeftPeer peer, size_t length);
    // Makes progress, and reports a bounded number of events to `sink`, with `context` as their first argument.
    // `DONE`.
    WeftStatus (*poll)(void *state, const WeftSink *sink, void *context);
    // Prepares for a sleep, until the next call other than `team_test`. `DONE` with a descriptor that becomes readable
    // when `poll` has work; `BUSY` if it has work already; `REFUSED` if the backend cannot wake a sleeper.
    WeftStatus (*arm)(void *state, int *descriptor);
    // Frees the instance, without waiting for any peer. Regions, transfers and teams may be left; segments stay
    // mapped.
    void (*close)(void *state);
    // Opens memory to peers and to this rank's own transfers, until `deregister_memory`. Stores the region's number,
    // and writes the key that peers need, in at most `max_key` bytes. `DONE`, or `REFUSED`.
    WeftStatus (*register_memory)(void *state,
                                  uint8_t *base,
                                  size_t length,
                                  bool writable,
                                  uint64_t *region,
                                  uint8_t *key,
                                  size_t *key_length);
    // Closes a region on which no transfer is in flight. `DONE`.
    WeftStatus (*deregister_memory)(void *state, uint64_t region);
    // Writes to a peer. It is complete when the local bytes may change, and visible only after a `flush`. `DONE`;
    // `STARTED`, and `completed` with its token; `BUSY`; or `REFUSED`.
    WeftStatus (*put)(void *state, const WeftTransfer *transfer);
    // Reads from a peer. It is complete when the local bytes hold the data. Answers as `put` does.
    WeftStatus (*get)(void *state, const WeftTransfer *transfer);
    // Completes when every earlier put to `peer` is in its memory. Answers as `put` does, but never `REFUSED` for a
    // peer to which a put was taken.
    WeftStatus (*flush)(void *state, WeftPeer peer, uint64_t token);
    // Combines a peer's word with an operand. It is complete when `before` holds the former value. Answers as `put`
    // does.
    WeftStatus (*fetch_and_op)(void *state, const WeftAtomic *atomic);
    // Replaces a peer's word if it holds `expected`. It is complete as `fetch_and_op` is. Answers as `put` does.
    WeftStatus (*compare_and_swap)(void *state, const WeftAtomic *atomic);
    // Makes zeroed, page-aligned memory that peers can map, and writes its name, in at most `MAX_KEY` bytes. `DONE`,
    // or `REFUSED`.
    WeftStatus (*create_segment)(void *state, size_t length, uint8_t **base, uint8_t *name, size_t *name_length);
    // Maps the first `length` bytes of a peer's segment. `DONE`, or `REFUSED`.
    WeftStatus (*map_segment)(void *state,
                              WeftPeer peer,
                              const uint8_t *name,
                              size_t name_length,
                              size_t length,
                              uint8_t **base);
    // Undoes `create_segment` or `map_segment`. Other ranks' mappings stay valid. `DONE`.
    WeftStatus (*unmap_segment)(void *state, uint8_t *base, size_t length);
    // Follows a store that `peer` may await: it sees the store after its `arm`, or its descriptor becomes readable.
    // `DONE`.
    WeftStatus (*wake)(void *state, WeftPeer peer);
    // Offers to run the collectives of these members. Stores the team's number, and writes set-up data, of one length
    // on all members and at most `MAX_KEY` bytes. `DONE`, or `REFUSED`.
    WeftStatus (*team_create)(void *state,
                              const WeftPeer *members,
                              size_t count,
                              uint64_t *team,
                              uint8_t *setup,
                              size_t *setup_length);
    // Hands over all members' set-up data, end to end. `DONE`; or `REFUSED`, and the team is destroyed unused.
    WeftStatus (*team_join)(void *state, uint64_t team, const uint8_t *setups, size_t length);
    // Starts the team's one collective, whose buffers stay valid until it ends. `DONE`; `STARTED`, and `team_test`
    // follows; `BUSY`; or `REFUSED`, which may depend only on the operation and the sizes.
    WeftStatus (*team_start)(void *state, uint64_t team, const WeftCollective *collective);
    // Advances the team's collective as far as it can go. `DONE`, or `STARTED` while it waits for another member.
    WeftStatus (*team_test)(void *state, uint64_t team);
    // Releases this member's part of a team, while others may still be finishing its last collective. `DONE`.
    WeftStatus (*team_destroy)(void *state, uint64_t team);
    // A shortcut that saves a call: `reserve`, a copy of the `HEAD` bytes at `head` and then of the `length` bytes at
    // `body`, which may be 0, and `commit`. `BUSY` as `reserve`, or `DONE` or `STARTED` as `commit`. From `in_place_from` on, the
    // body may be read later, where it lies.
    WeftStatus (*send)(void *state, WeftPeer peer, const uint8_t *head, const uint8_t *body, size_t length);
    // Like `register_memory` of writable memory, for a region that atomics may reach too. If it is null, they may reach
    // any writable region. `DONE`, or `REFUSED`.
    WeftStatus (*register_for_atomics)(void *state,
                                       uint8_t *base,
                                       size_t length,
                                       uint64_t *region,
                                       uint8_t *key,
                                       size_t *key_length);
    // Like `register_memory` of writable memory, for a device's. The host never touches it: a transfer for which it
    // would have to is refused. `DONE`, or `REFUSED`.
    WeftStatus (*register_device)(void *state,
                                  const WeftDeviceMemory *memory,
                                  uint64_t *region,
                                  uint8_t *key,
                                  size_t *key_length);
} WeftTable;

// The call did its work.
#define WEFT_DONE 0

// The work has begun, and `poll` will report its end.
#define WEFT_STARTED 1

// Nothing happened; try again after `poll`.
#define WEFT_BUSY 2

// Nothing happened, and nothing will: the core does it another way.
#define WEFT_REFUSED 3

// The call failed, and gave the cause to `Host::explain`.
#define WEFT_FAILED -1


#ifdef __cplusplus
extern "C"
#endif
/* The one symbol that a plugin exports. The table must last for ever. */
__attribute__((visibility("default"))) const WeftTable *weft_backend_v1(void);

#endif
