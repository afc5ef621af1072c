//! The trait that a backend's author implements.

use std::ffi::{CStr, CString, c_void};
use std::os::fd::RawFd;
use std::ptr::NonNull;

use crate::table::{self, Sink};
use crate::{Atomic, Capabilities, Collective, DeviceMemory, Key, Peer, Services, Transfer};

/// Why a call failed. Its text reaches the user, after the rank and the backend's name.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a backend's call.
pub type Result<T> = std::result::Result<T, Error>;

/// How a call that may take time has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Outcome {
    /// It is complete, and no event follows.
    Done = table::DONE,
    /// It has begun, and an event will report its end.
    Started = table::STARTED,
    /// Nothing happened; try again after `poll`.
    Busy = table::BUSY,
    /// Nothing happened, and nothing will: the core does it another way.
    Refused = table::REFUSED,
}

/// How the core may wait for a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// Until this descriptor is readable.
    On(RawFd),
    /// Not now: `poll` has work.
    Pending,
    /// Only with a time limit: this backend cannot wake a sleeper.
    Unsupported,
}

/// A transport. One thread at a time calls it, and no call blocks.
///
/// Messages from one process to another arrive once, whole and in order. The eight calls without a default are all
/// that MPI needs; claim each further group in [`Capabilities::features`].
#[allow(unused_variables)]
pub trait Backend: Sized + Send + 'static {
    /// What logs and errors call it. `WEFT_NETMOD=NAME` selects a plugin by its file, `libweft_NAME.so`, so use NAME.
    const NAME: &'static CStr;
    /// The backend's own version.
    const RELEASE: &'static CStr = c"unversioned";
    /// `WEFT_NETMOD=auto` tries the highest first. `ofi` has 20, and `ucx` 10.
    const PRIORITY: i32 = 0;

    /// Starts one instance. A process may hold many, of one rank or of several, and call them at once from different
    /// threads.
    fn open(services: Services) -> Result<(Self, Capabilities)>;

    /// What a peer needs to reach this rank.
    fn address(&mut self) -> Result<Vec<u8>>;

    /// Called once for a peer, before any other call that names it, with the key of the peer's job. Messages also
    /// arrive from peers that this rank has not connected to.
    fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()>;

    /// Lends exactly `length` bytes for the next message to `peer`, or answers `None` for "busy". After a loan, the
    /// next call is `commit`.
    fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>>;

    /// Sends the first `length` bytes of the loan, at least one. `Done` promises that they arrive even if this rank
    /// makes no further call. Otherwise answer `Started`, and report [`Events::drained`] when that has become true.
    /// A blocking send then waits for that.
    fn commit(&mut self, peer: Peer, length: usize) -> Result<Outcome>;

    /// Sends a head and a body of at least [`Capabilities::in_place_from`] bytes as one message. It answers as `commit`
    /// does, or `Busy`. After `Started` it may read the body until it reports `drained` or `lost`.
    ///
    /// # Safety
    /// The body stays valid and unchanged for that long.
    unsafe fn send_in_place(&mut self, peer: Peer, head: &[u8; table::HEAD], body: &[u8]) -> Result<Outcome> {
        Err("it sets `in_place_from`, and has no `send_in_place`".into())
    }

    /// A fast path of `reserve` and `commit` that neither fails nor panics. False has done nothing.
    #[doc(hidden)]
    #[inline(always)]
    fn send_at_once(&mut self, peer: Peer, head: &[u8; table::HEAD], body: &[u8]) -> bool {
        false
    }

    /// A fast path of `poll` that neither fails nor panics. False goes on to `poll`.
    #[doc(hidden)]
    #[inline(always)]
    fn poll_at_once(&mut self, events: &mut Events<'_>) -> bool {
        false
    }

    /// Makes progress, and reports a bounded number of events.
    fn poll(&mut self, events: &mut Events<'_>) -> Result<()>;

    /// Prepares for sleep, until the next call other than `team_test`. The descriptor must become readable when `poll`
    /// has work, when a "busy" has cleared, and when a peer calls `wake`.
    fn arm(&mut self) -> Result<Sleep>;

    /// Ends this rank's use of the transport, without waiting for any peer. Segments that are still mapped stay so.
    fn close(self);

    /// The table's `register_memory`. Opens memory to peers and to this rank's own transfers. Returns the region's
    /// number, and writes the key that peers need. Only `writable` memory is ever written. `None` refuses.
    ///
    /// # Safety
    /// The memory stays valid until `deregister`.
    unsafe fn register(
        &mut self,
        base: *mut u8,
        length: usize,
        writable: bool,
        key: &mut Vec<u8>,
    ) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Like `register` of writable memory, for a region that atomics may reach too.
    ///
    /// # Safety
    /// As for `register`.
    unsafe fn register_for_atomics(&mut self, base: *mut u8, length: usize, key: &mut Vec<u8>) -> Result<Option<u64>> {
        // SAFETY: the same contract.
        unsafe { self.register(base, length, true, key) }
    }

    /// Like `register` of writable memory, for a device's. The host never touches it: a transfer for which it would
    /// have to is refused.
    fn register_device(&mut self, memory: &DeviceMemory, key: &mut Vec<u8>) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The table's `deregister_memory`. Closes a region on which no transfer is in flight.
    fn deregister(&mut self, region: u64) -> Result<()> {
        Ok(())
    }

    /// Writes to a peer. It is complete when the local bytes may change again; it is visible only after a `flush`.
    ///
    /// # Safety
    /// Both ranges lie in the regions named, which stay registered until the transfer has ended.
    unsafe fn put(&mut self, transfer: &Transfer) -> Result<Outcome> {
        Ok(Outcome::Refused)
    }

    /// Reads from a peer. It is complete when the local bytes hold the data.
    ///
    /// # Safety
    /// As for `put`.
    unsafe fn get(&mut self, transfer: &Transfer) -> Result<Outcome> {
        Ok(Outcome::Refused)
    }

    /// Completes when every earlier put to `peer` is visible there.
    fn flush(&mut self, peer: Peer, token: u64) -> Result<Outcome> {
        Ok(Outcome::Refused)
    }

    /// Combines a peer's word with an operand. It is complete when `before` holds the former value.
    ///
    /// # Safety
    /// The word lies in the region named, and `before` stays valid until the operation has ended.
    unsafe fn fetch_and_op(&mut self, atomic: &Atomic) -> Result<Outcome> {
        Ok(Outcome::Refused)
    }

    /// Replaces a peer's word if it holds the expected value. It is complete when `before` holds the former value.
    ///
    /// # Safety
    /// As for `fetch_and_op`.
    unsafe fn compare_and_swap(&mut self, atomic: &Atomic) -> Result<Outcome> {
        Ok(Outcome::Refused)
    }

    /// Makes zeroed, page-aligned memory that peers can map while this rank has it mapped, and writes its name.
    fn create_segment(&mut self, length: usize, name: &mut Vec<u8>) -> Result<Option<NonNull<u8>>> {
        Ok(None)
    }

    /// Maps the first `length` bytes of a peer's segment. `None` refuses.
    fn map_segment(&mut self, peer: Peer, name: &[u8], length: usize) -> Result<Option<NonNull<u8>>> {
        Ok(None)
    }

    /// Undoes `create_segment` or `map_segment`. Other ranks' mappings stay valid.
    ///
    /// # Safety
    /// One of them returned `base` for this `length`, and the memory is no longer used here.
    unsafe fn unmap_segment(&mut self, base: NonNull<u8>, length: usize) -> Result<()> {
        Ok(())
    }

    /// Follows a store that `peer` may await. Either the peer sees the store after its `arm`, or its descriptor fires.
    fn wake(&mut self, peer: Peer) -> Result<()> {
        Ok(())
    }

    /// Offers to replace the collectives of a communicator whose members this backend reaches, all of them. Returns
    /// the team's number and writes set-up data, of one length on every member. `None` keeps the defaults.
    fn team_create(&mut self, members: &[Peer], setup: &mut Vec<u8>) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Hands over all members' set-up data, end to end. Unless all answer `Done`, the team is destroyed unused.
    fn team_join(&mut self, team: u64, setups: &[u8]) -> Result<Outcome> {
        Ok(Outcome::Refused)
    }

    /// Starts a collective; a team runs one at a time. `Refused` may depend only on what all members see alike.
    ///
    /// # Safety
    /// The buffers have the sizes that the operation implies, and stay valid until it has ended.
    unsafe fn team_start(&mut self, team: u64, collective: &Collective) -> Result<Outcome> {
        Ok(Outcome::Refused)
    }

    /// Advances the team's collective as far as it can go: `Done`, or `Started` while it waits for another member.
    /// It may be called between `arm` and the sleep; whoever ends that wait must wake this rank.
    fn team_test(&mut self, team: u64) -> Result<Outcome> {
        Ok(Outcome::Refused)
    }

    /// Releases this member's part of a team. Others may still be finishing the last collective.
    fn team_destroy(&mut self, team: u64) -> Result<()> {
        Ok(())
    }
}

/// Where [`Backend::poll`] reports.
pub struct Events<'a> {
    pub(crate) sink: &'a Sink,
    pub(crate) context: *mut c_void,
}

impl Events<'_> {
    /// Lends a message to the core. False says that the caller's wait is over, so `poll` should return soon.
    #[inline]
    pub fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        // SAFETY: the sink is valid throughout `poll`, and reads the bytes only during this call.
        unsafe { (self.sink.message)(self.context, from, bytes.as_ptr(), bytes.len()) }
    }

    /// After a `commit` that answered `Started`: all that was committed to `peer` will arrive without further calls.
    pub fn drained(&mut self, peer: Peer) {
        // SAFETY: the sink is valid throughout `poll`.
        unsafe { (self.sink.drained)(self.context, peer) }
    }

    /// A put, get, atomic or flush that answered `Started` has ended.
    pub fn completed(&mut self, token: u64) {
        // SAFETY: the sink is valid throughout `poll`.
        unsafe { (self.sink.completed)(self.context, token) }
    }

    /// A peer has died, or its link is broken. An orderly `close` of the peer may be reported too.
    pub fn lost(&mut self, peer: Peer, cause: &str) {
        // SAFETY: the sink is valid throughout `poll`, and reads the text only during this call.
        unsafe { (self.sink.lost)(self.context, peer, c_text(cause).as_ptr()) }
    }
}

/// Text for the C table, which cannot carry a zero byte.
pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

impl Capabilities {
    /// A backend with only the required calls, whose messages hold up to `max_message` bytes.
    pub const fn new(max_message: usize) -> Self {
        Self {
            max_message,
            piece: 0,
            eager_limit: 0,
            pack_limit: 0,
            max_key: 0,
            max_transfer: 0,
            split_from: 0,
            stream_limit: 0,
            remote_from: 0,
            features: 0,
            atomics: 0,
            collectives: 0,
            provider: [0; table::PROVIDER_BYTES],
            ordered_put: 0,
            wide_atomics: 0,
            quality: 0,
            in_place_from: 0,
        }
    }

    /// Whether `send` may go on reading a body of this size after it has returned.
    #[inline]
    pub const fn sends_in_place(&self, length: usize) -> bool {
        self.in_place_from != 0 && length >= self.in_place_from
    }

    /// Whether a `FEATURE_` is claimed.
    #[inline]
    pub const fn has(&self, feature: u32) -> bool {
        self.features & feature != 0
    }

    /// Whether an `ATOMIC_` operation is claimed for words of `width` bytes.
    pub const fn has_atomic(&self, op: u32, width: u32) -> bool {
        let claimed = match width {
            4 => self.atomics,
            8 => self.atomics | self.wide_atomics,
            _ => 0,
        };
        self.has(table::FEATURE_ATOMICS) && claimed & 1 << op != 0
    }

    /// Names the device or provider in use. A long name is cut.
    pub fn set_provider(&mut self, name: &str) {
        let length = name.len().min(table::PROVIDER_BYTES - 1);
        self.provider = [0; table::PROVIDER_BYTES];
        self.provider[..length].copy_from_slice(&name.as_bytes()[..length]);
    }

    /// The device or provider in use.
    pub fn provider(&self) -> String {
        CStr::from_bytes_until_nul(&self.provider).unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Transfer {
    /// The key of the peer's region.
    ///
    /// # Safety
    /// Only during the call that was given this transfer.
    #[inline]
    pub unsafe fn key(&self) -> &[u8] {
        // SAFETY: the core keeps the key valid during the call.
        unsafe { std::slice::from_raw_parts(self.key, self.key_length) }
    }
}

impl Atomic {
    /// The key of the peer's region.
    ///
    /// # Safety
    /// Only during the call that was given this operation.
    #[inline]
    pub unsafe fn key(&self) -> &[u8] {
        // SAFETY: the core keeps the key valid during the call.
        unsafe { std::slice::from_raw_parts(self.key, self.key_length) }
    }
}
