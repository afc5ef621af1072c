//! The C table: all that crosses between the core and a backend. [`Backend`](crate::Backend) documents each call.
//!
//! Every structure here only ever grows at its end. The core allocates those that a backend fills in, zeroed, and a
//! zero always means "absent" or "the default".

use std::ffi::{c_char, c_int, c_void};

use crate::Peer;

/// The version of the table that the symbol `weft_backend_v1` gives.
pub const TABLE_VERSION: u32 = 1;

/// How a call ended.
pub type Status = i32;
/// The call did its work.
pub const DONE: Status = 0;
/// The work has begun, and `poll` will report its end.
pub const STARTED: Status = 1;
/// Nothing happened; try again after `poll`.
pub const BUSY: Status = 2;
/// Nothing happened, and nothing will: the core does it another way.
pub const REFUSED: Status = 3;
/// The call failed, and gave the cause to `Host::explain`.
pub const FAILED: Status = -1;

/// `register_memory`, `deregister_memory`, `put`, `get` and `flush` work. The core uses them for contiguous data above
/// `eager_limit` and from `remote_from` on, and for long puts and gets on windows.
pub const FEATURE_REMOTE_MEMORY: u32 = 1;
/// `fetch_and_op` and `compare_and_swap` work, on memory from `register_for_atomics`. The core calls them only with
/// `FEATURE_OFFLOADED_ATOMICS`.
pub const FEATURE_ATOMICS: u32 = 2;
/// `create_segment`, `map_segment`, `unmap_segment` and `wake` work. The core asks only the backend for its own
/// machine, for windows and `MPI_Alloc_mem`.
pub const FEATURE_MAPPED_MEMORY: u32 = 4;
/// The `team_` calls work. The core makes a team once a communicator has run enough collectives to repay it.
pub const FEATURE_COLLECTIVES: u32 = 8;
/// `poll` reports a connected peer that has died. The core acts on `lost` whether or not this is claimed.
pub const FEATURE_DEATH_NOTICE: u32 = 16;
/// `put` is faster than `get`, so long messages are put by their senders.
pub const FEATURE_FAST_PUT: u32 = 32;
/// The card serves puts, gets and flushes while the target makes no call, once the target has been reached. The core then
/// uses them for short accesses to windows too.
pub const FEATURE_OFFLOADED_MEMORY: u32 = 64;
/// The same for atomics, which include read, add and compare-and-swap of 64 bits, and are never refused. A rank may
/// connect to itself for them. The core uses them for the locks and the integer accumulates of windows.
pub const FEATURE_OFFLOADED_ATOMICS: u32 = 128;
/// The user has named the transport in its library's own settings, so `WEFT_NETMOD=auto` looks for no better one.
pub const FEATURE_NAMED_BY_USER: u32 = 256;
/// `register_device` works. The core uses it for long, contiguous messages from and to a GPU.
pub const FEATURE_DEVICE_MEMORY: u32 = 512;

/// A transport that is taken only where there is no other.
pub const QUALITY_LAST_RESORT: u32 = 10;
/// The kernel's TCP or UDP.
pub const QUALITY_SOCKETS: u32 = 20;
/// A card, through a layer that emulates part of the interface.
pub const QUALITY_LAYERED: u32 = 30;
/// A card of InfiniBand or RoCE, driven directly.
pub const QUALITY_DIRECT: u32 = 40;
/// A network that only this library drives well. `WEFT_NETMOD=auto` looks no further.
pub const QUALITY_NATIVE: u32 = 50;

/// The least `max_message`, beyond `max_key`.
pub const MIN_MESSAGE: usize = 128;
/// The bytes that `send` puts before a message's body.
pub const HEAD: usize = 32;
/// The most bytes of an address.
pub const MAX_ADDRESS: usize = 16384;
/// The most bytes of a memory key, a segment's name or a team's set-up data.
pub const MAX_KEY: usize = 1024;
/// The bytes of `Capabilities::provider`.
pub const PROVIDER_BYTES: usize = 128;

/// A job's secret. A backend drops messages from whoever has not shown it.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    /// Random bytes.
    pub bytes: [u8; 16],
}

/// How much a line of the log matters.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Shown unless `WEFT_LOG=off`.
    Warn = 1,
    /// Shown with `WEFT_LOG=info`.
    Info = 2,
    /// Shown with `WEFT_LOG=debug`.
    Debug = 3,
}

/// What the core offers a backend. It stays valid until `close` returns. Text is UTF-8, with a final zero byte.
#[repr(C)]
pub struct Host {
    /// The bytes of this structure.
    pub size: u32,
    /// `TABLE_VERSION`.
    pub version: u32,
    /// The first argument of the three calls below.
    pub context: *mut c_void,
    /// Writes a line to the log.
    pub log: unsafe extern "C" fn(context: *mut c_void, level: Level, text: *const c_char),
    /// Gives the cause, before a call returns `FAILED`.
    pub explain: unsafe extern "C" fn(context: *mut c_void, cause: *const c_char),
    /// The value of a `WEFT_` setting, or null.
    pub setting: unsafe extern "C" fn(context: *mut c_void, name: *const c_char) -> *const c_char,
    /// This process.
    pub own: Peer,
    /// The ranks in this process's job.
    pub job_size: u32,
    /// How many of them are on this machine, this one included.
    pub node_size: u32,
    /// This job's secret.
    pub key: Key,
    /// Whether the ranks on this machine outnumber its cores.
    pub crowded: bool,
}

/// What an open backend can do, and the sizes at which the core should change method. Sizes are in bytes.
#[repr(C)]
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Capabilities {
    /// The longest message. At least `MIN_MESSAGE + max_key`; the only field that must be set.
    pub max_message: usize,
    /// Data longer than this is cut into equal pieces, so both sides copy at once. 0: `max_message`.
    pub piece: usize,
    /// Data up to this size leaves before the receiver has asked for it. 0: 64 KiB.
    pub eager_limit: usize,
    /// Where a send is costly: small messages are packed into one of up to this size. 0: never.
    pub pack_limit: usize,
    /// The longest key that `register` writes.
    pub max_key: usize,
    /// The longest put or get. 0: 1 GiB.
    pub max_transfer: usize,
    /// Where the CPU does the copying: from this size on, each side moves half. 0: never.
    pub split_from: usize,
    /// Where the CPU does the copying: up to this size, data that the program rewrites between sends goes in messages
    /// and not by remote memory, so that its buffer stays in the sender's cache. 0: never.
    pub stream_limit: usize,
    /// Between processes, data below this size always goes in messages, because remote memory is slower for it;
    /// unless it lies in a segment from `create_segment`.
    pub remote_from: usize,
    /// `FEATURE_` bits.
    pub features: u32,
    /// Bit `1 << op` is set for each `ATOMIC_` operation that works on 32 and on 64 bits.
    pub atomics: u32,
    /// Bit `1 << operation` is set for each `COLLECTIVE_` operation that a team replaces.
    pub collectives: u32,
    /// The device or provider in use, for people, ending with a zero byte.
    pub provider: [u8; PROVIDER_BYTES],
    /// A put of up to this size is in the peer's memory before any message that is committed after the put was taken.
    /// The core then notifies the target without a flush. 0: none is.
    pub ordered_put: usize,
    /// Like `atomics`, for operations that work only on 64 bits.
    pub wide_atomics: u32,
    /// A `QUALITY_` number, by which `WEFT_NETMOD=auto` compares netmods. 0: its `priority` alone decides.
    pub quality: u32,
    /// A body of this size or more that `send` answers with `STARTED` stays valid and unchanged until `drained` or
    /// `lost`, so the backend need not copy it. 0: none does.
    pub in_place_from: usize,
}

/// Where `poll` reports, with the context that it was given. These calls never call back into a backend.
#[repr(C)]
pub struct Sink {
    /// Lends a message. False asks `poll` to return soon, which it may ignore.
    pub message: unsafe extern "C" fn(context: *mut c_void, from: Peer, bytes: *const u8, length: usize) -> bool,
    /// After a `commit` that answered `STARTED`: all that was committed to the peer will arrive without further calls.
    pub drained: unsafe extern "C" fn(context: *mut c_void, peer: Peer),
    /// A put, get, atomic or flush that answered `STARTED` has ended.
    pub completed: unsafe extern "C" fn(context: *mut c_void, token: u64),
    /// A peer is dead, or its link broken.
    pub lost: unsafe extern "C" fn(context: *mut c_void, peer: Peer, cause: *const c_char),
}

/// Memory of a GPU's, which a card can reach and the host must not touch.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceMemory {
    /// Its first address, by which transfers name it.
    pub base: *mut u8,
    /// Its bytes.
    pub length: usize,
    /// A dma-buf that holds it. Valid only during the call.
    pub descriptor: c_int,
    /// Where it begins in that.
    pub offset: usize,
}

/// One put or get.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Transfer {
    /// Whose memory is accessed.
    pub peer: Peer,
    /// This side's bytes.
    pub local: *mut u8,
    /// The registered region that holds them.
    pub local_region: u64,
    /// The other side's bytes, as that process addresses them.
    pub remote: u64,
    /// The key of the peer's region that holds them. Valid only during the call.
    pub key: *const u8,
    /// The bytes of that key.
    pub key_length: usize,
    /// The bytes to move; never 0.
    pub length: usize,
    /// What `Sink::completed` will be given.
    pub token: u64,
}

/// Reads the word.
pub const ATOMIC_READ: u32 = 0;
/// Replaces the word.
pub const ATOMIC_SWAP: u32 = 1;
/// Adds, wrapping around.
pub const ATOMIC_ADD: u32 = 2;
/// Bitwise and.
pub const ATOMIC_AND: u32 = 3;
/// Bitwise or.
pub const ATOMIC_OR: u32 = 4;
/// Bitwise exclusive or.
pub const ATOMIC_XOR: u32 = 5;
/// `compare_and_swap`.
pub const ATOMIC_COMPARE_AND_SWAP: u32 = 6;

/// The names of the `ATOMIC_` operations, by number.
#[doc(hidden)]
pub const ATOMIC_NAMES: [&str; 7] = ["read", "swap", "add", "and", "or", "xor", "compare_and_swap"];

/// One atomic operation on an aligned unsigned integer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Atomic {
    /// Whose memory is accessed.
    pub peer: Peer,
    /// The word, as that process addresses it.
    pub remote: u64,
    /// The key of the peer's region that holds it. Valid only during the call.
    pub key: *const u8,
    /// The bytes of that key.
    pub key_length: usize,
    /// 4 or 8.
    pub width: u32,
    /// An `ATOMIC_` operation.
    pub op: u32,
    /// The value to combine or to store.
    pub operand: u64,
    /// For `compare_and_swap`, the value that the word must hold.
    pub expected: u64,
    /// Receives the word's former value, widened. It is not registered.
    pub before: *mut u64,
    /// What `Sink::completed` will be given.
    pub token: u64,
}

/// No member leaves before all have come.
pub const COLLECTIVE_BARRIER: u32 = 0;
/// The root's `receive` is copied to everyone's.
pub const COLLECTIVE_BROADCAST: u32 = 1;
/// Everyone's `send` is combined, in member order, into the root's `receive`.
pub const COLLECTIVE_REDUCE: u32 = 2;
/// Everyone's `send` is combined, in member order, into everyone's `receive`, with the same bits everywhere.
pub const COLLECTIVE_ALLREDUCE: u32 = 3;
/// Member i's `send` becomes block i of everyone's `receive`.
pub const COLLECTIVE_ALLGATHER: u32 = 4;
/// Block j of member i's `send` becomes block i of member j's `receive`.
pub const COLLECTIVE_ALLTOALL: u32 = 5;
/// Block j of everyone's `send` is combined, in member order, into member j's `receive`.
pub const COLLECTIVE_REDUCE_SCATTER: u32 = 6;
/// The `send` of members 0 to j is combined, in member order, into member j's `receive`.
pub const COLLECTIVE_SCAN: u32 = 7;
/// The same for members 0 to j - 1. The first member's `receive` is left alone.
pub const COLLECTIVE_EXSCAN: u32 = 8;

/// The names of the `COLLECTIVE_` operations, by number.
#[doc(hidden)]
pub const COLLECTIVE_NAMES: [&str; 9] =
    ["barrier", "broadcast", "reduce", "allreduce", "allgather", "alltoall", "reduce_scatter", "scan", "exscan"];

/// Combines `bytes` bytes of whole elements. `out` may be either input; none need be aligned.
pub type Combine =
    unsafe extern "C" fn(context: *const c_void, earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize);

/// One collective operation on contiguous bytes. What it points to stays valid until the operation ends.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Collective {
    /// A `COLLECTIVE_` operation.
    pub operation: u32,
    /// The root's place in the team, where there is one.
    pub root: u32,
    /// This member's input. In a reduction it may equal `receive`; in an allgather, this member's block of it.
    pub send: *const u8,
    /// This member's output.
    pub receive: *mut u8,
    /// The bytes of the vector, or of one block.
    pub bytes: usize,
    /// A reduction may be cut only at multiples of this.
    pub element: usize,
    /// The reduction, or null.
    pub combine: Option<Combine>,
    /// The first argument of `combine`.
    pub combine_context: *const c_void,
    /// Equal on all members of a correct program. Pass it along with data that is sent anyway, and compare.
    pub check: u64,
    /// On meeting another check word, store the member's place and its word here, and end with `DONE`.
    pub mismatch: *mut [u64; 2],
}

/// A backend. The first eight calls are required; any of the rest may be null. Each call's comment ends with the
/// answers that it may give. Any may also answer `FAILED`, after giving its cause to `explain`, which ends the job.
/// What a call's pointers lead to is valid only during that call, unless its comment says otherwise.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Table {
    /// The bytes of this structure, as the backend was compiled.
    pub size: u32,
    /// `TABLE_VERSION`.
    pub version: u32,
    /// What logs and errors call it. `WEFT_NETMOD=NAME` selects a plugin by its file, `libweft_NAME.so`, so use NAME.
    pub name: *const c_char,
    /// The backend's own version.
    pub release: *const c_char,
    /// `WEFT_NETMOD=auto` tries the highest first. `ofi` has 20, and `ucx` 10.
    pub priority: i32,

    /// Starts one instance: stores its state, which every other call is given, and fills in `can`, which comes zeroed.
    /// A process may hold many instances, of one rank or of several, and call them at once from different threads.
    /// `DONE`.
    pub open:
        Option<unsafe extern "C" fn(host: *const Host, state: *mut *mut c_void, can: *mut Capabilities) -> Status>,
    /// Writes what a peer needs to reach this instance, in at most `MAX_ADDRESS` bytes, and its length. `DONE`.
    pub address: Option<unsafe extern "C" fn(state: *mut c_void, address: *mut u8, length: *mut usize) -> Status>,
    /// Remembers a peer's address and the key of its job, without waiting for it. It is called once for a peer, before
    /// any other call that names it. `DONE`.
    pub connect: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            peer: Peer,
            address: *const u8,
            length: usize,
            key: *const Key,
        ) -> Status,
    >,
    /// Lends `length` bytes for the next message to `peer`, until the `commit` that is the next call. `DONE`, or
    /// `BUSY`.
    pub reserve:
        Option<unsafe extern "C" fn(state: *mut c_void, peer: Peer, length: usize, room: *mut *mut u8) -> Status>,
    /// Sends the first `length` bytes of the loan. `DONE` if they will arrive even though this rank never calls again.
    /// Otherwise `STARTED`, and `drained` when that has become true. A blocking send then waits for `drained`.
    pub commit: Option<unsafe extern "C" fn(state: *mut c_void, peer: Peer, length: usize) -> Status>,
    /// Makes progress, and reports a bounded number of events to `sink`, with `context` as their first argument.
    /// `DONE`.
    pub poll: Option<unsafe extern "C" fn(state: *mut c_void, sink: *const Sink, context: *mut c_void) -> Status>,
    /// Prepares for a sleep, until the next call other than `team_test`. `DONE` with a descriptor that becomes readable
    /// when `poll` has work; `BUSY` if it has work already; `REFUSED` if the backend cannot wake a sleeper.
    pub arm: Option<unsafe extern "C" fn(state: *mut c_void, descriptor: *mut c_int) -> Status>,
    /// Frees the instance, without waiting for any peer. Regions, transfers and teams may be left; segments stay
    /// mapped.
    pub close: Option<unsafe extern "C" fn(state: *mut c_void)>,

    /// Opens memory to peers and to this rank's own transfers, until `deregister_memory`. Stores the region's number,
    /// and writes the key that peers need, in at most `max_key` bytes. `DONE`, or `REFUSED`.
    pub register_memory: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            base: *mut u8,
            length: usize,
            writable: bool,
            region: *mut u64,
            key: *mut u8,
            key_length: *mut usize,
        ) -> Status,
    >,
    /// Closes a region on which no transfer is in flight. `DONE`.
    pub deregister_memory: Option<unsafe extern "C" fn(state: *mut c_void, region: u64) -> Status>,
    /// Writes to a peer. It is complete when the local bytes may change, and visible only after a `flush`. `DONE`;
    /// `STARTED`, and `completed` with its token; `BUSY`; or `REFUSED`.
    pub put: Option<unsafe extern "C" fn(state: *mut c_void, transfer: *const Transfer) -> Status>,
    /// Reads from a peer. It is complete when the local bytes hold the data. Answers as `put` does.
    pub get: Option<unsafe extern "C" fn(state: *mut c_void, transfer: *const Transfer) -> Status>,
    /// Completes when every earlier put to `peer` is in its memory. Answers as `put` does, but never `REFUSED` for a
    /// peer to which a put was taken.
    pub flush: Option<unsafe extern "C" fn(state: *mut c_void, peer: Peer, token: u64) -> Status>,

    /// Combines a peer's word with an operand. It is complete when `before` holds the former value. Answers as `put`
    /// does.
    pub fetch_and_op: Option<unsafe extern "C" fn(state: *mut c_void, atomic: *const Atomic) -> Status>,
    /// Replaces a peer's word if it holds `expected`. It is complete as `fetch_and_op` is. Answers as `put` does.
    pub compare_and_swap: Option<unsafe extern "C" fn(state: *mut c_void, atomic: *const Atomic) -> Status>,

    /// Makes zeroed, page-aligned memory that peers can map, and writes its name, in at most `MAX_KEY` bytes. `DONE`,
    /// or `REFUSED`.
    pub create_segment: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            length: usize,
            base: *mut *mut u8,
            name: *mut u8,
            name_length: *mut usize,
        ) -> Status,
    >,
    /// Maps the first `length` bytes of a peer's segment. `DONE`, or `REFUSED`.
    pub map_segment: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            peer: Peer,
            name: *const u8,
            name_length: usize,
            length: usize,
            base: *mut *mut u8,
        ) -> Status,
    >,
    /// Undoes `create_segment` or `map_segment`. Other ranks' mappings stay valid. `DONE`.
    pub unmap_segment: Option<unsafe extern "C" fn(state: *mut c_void, base: *mut u8, length: usize) -> Status>,
    /// Follows a store that `peer` may await: it sees the store after its `arm`, or its descriptor becomes readable.
    /// `DONE`.
    pub wake: Option<unsafe extern "C" fn(state: *mut c_void, peer: Peer) -> Status>,

    /// Offers to run the collectives of these members. Stores the team's number, and writes set-up data, of one length
    /// on all members and at most `MAX_KEY` bytes. `DONE`, or `REFUSED`.
    pub team_create: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            members: *const Peer,
            count: usize,
            team: *mut u64,
            setup: *mut u8,
            setup_length: *mut usize,
        ) -> Status,
    >,
    /// Hands over all members' set-up data, end to end. `DONE`; or `REFUSED`, and the team is destroyed unused.
    pub team_join:
        Option<unsafe extern "C" fn(state: *mut c_void, team: u64, setups: *const u8, length: usize) -> Status>,
    /// Starts the team's one collective, whose buffers stay valid until it ends. `DONE`; `STARTED`, and `team_test`
    /// follows; `BUSY`; or `REFUSED`, which may depend only on the operation and the sizes.
    pub team_start:
        Option<unsafe extern "C" fn(state: *mut c_void, team: u64, collective: *const Collective) -> Status>,
    /// Advances the team's collective as far as it can go. `DONE`, or `STARTED` while it waits for another member.
    pub team_test: Option<unsafe extern "C" fn(state: *mut c_void, team: u64) -> Status>,
    /// Releases this member's part of a team, while others may still be finishing its last collective. `DONE`.
    pub team_destroy: Option<unsafe extern "C" fn(state: *mut c_void, team: u64) -> Status>,

    /// A shortcut that saves a call: `reserve`, a copy of the `HEAD` bytes at `head` and then of the `length` bytes at
    /// `body`, which may be 0, and `commit`. `BUSY` as `reserve`, or `DONE` or `STARTED` as `commit`. From `in_place_from` on, the
    /// body may be read later, where it lies.
    pub send: Option<
        unsafe extern "C" fn(state: *mut c_void, peer: Peer, head: *const u8, body: *const u8, length: usize) -> Status,
    >,

    /// Like `register_memory` of writable memory, for a region that atomics may reach too. If it is null, they may reach
    /// any writable region. `DONE`, or `REFUSED`.
    pub register_for_atomics: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            base: *mut u8,
            length: usize,
            region: *mut u64,
            key: *mut u8,
            key_length: *mut usize,
        ) -> Status,
    >,

    /// Like `register_memory` of writable memory, for a device's. The host never touches it: a transfer for which it
    /// would have to is refused. `DONE`, or `REFUSED`.
    pub register_device: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            memory: *const DeviceMemory,
            region: *mut u64,
            key: *mut u8,
            key_length: *mut usize,
        ) -> Status,
    >,
}

// SAFETY: a table is immutable, and its two pointers lead to immutable text that is never unloaded.
unsafe impl Sync for Table {}
// SAFETY: as above.
unsafe impl Send for Table {}
