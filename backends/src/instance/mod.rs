//! An open backend, as the core and the conformance suite call it: the other side of the C table.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::fmt;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};
use std::slice;
use std::sync::Arc;

pub(crate) use host::Backstage;
use sender::Lender;
pub use sender::Sender;
pub use sink::Listener;
use sink::sink_calls;

use crate::check::{self, Call, Checker, Entry};
use crate::registry::Plugin;
use crate::settings::Settings;
use crate::table::*;
use crate::tuning::Tuning;
use crate::{Outcome, Peer, Sleep};

/// A backend's name and its cause, in words.
#[derive(Clone, Debug)]
pub struct Failure(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    backend: String,
    cause: String,
    /// The rule of the contract that the checking layer saw broken.
    rule: Option<&'static str>,
}

impl Failure {
    pub fn cause(&self) -> &str {
        &self.0.cause
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Details { backend, cause, rule: None } => write!(formatter, "backend {backend}: {cause}"),
            Details { backend, cause, rule: Some(rule) } => {
                write!(formatter, "backend {backend} broke the rule `{rule}`: {cause}")
            }
        }
    }
}

impl std::error::Error for Failure {}

type Result<T> = std::result::Result<T, Failure>;

/// Who is opening a backend. The fields are those of [`Host`].
#[derive(Clone)]
pub struct Identity {
    pub own: Peer,
    pub job_size: u32,
    pub node_size: u32,
    pub key: Key,
    pub crowded: bool,
    pub settings: Arc<Settings>,
}

/// An open backend. Dropping it closes the backend.
pub struct Instance {
    /// The backend's own, or those of the checking layer in front of it.
    state: *mut c_void,
    table: Table,
    plugin: Plugin,
    /// The table's `send` and the state; or, where it has none, `send_by_loan` and the lender.
    sender: Sender,
    _lender: Arc<Lender>,
    capabilities: Capabilities,
    backstage: Arc<Backstage>,
    _host: Arc<Host>,
    transfers_started: u64,
    /// The length of each segment that it has made, by address.
    segments: BTreeMap<usize, usize>,
}

// SAFETY: the contract lets any one thread at a time call a backend, which `&mut self` ensures.
unsafe impl Send for Instance {}

/// Calls an entry of the table, which answers `REFUSED` if it is absent.
macro_rules! call {
    ($self:ident.$entry:ident($($argument:expr),*)) => {{
        let status = match $self.table.$entry {
            // SAFETY: the state came from this table's `open`, `&mut self` excludes other threads, and each caller
            // passes pointers that are valid for what the table says of them.
            Some(entry) => unsafe { entry($self.state, $($argument),*) },
            None => REFUSED,
        };
        $self.outcome(status)
    }};
}

/// Calls an entry that the loader has checked to be present.
macro_rules! call_required {
    ($self:ident.$entry:ident($($argument:expr),*)) => {
        // SAFETY: as in `call`; a `Plugin` has every required entry.
        unsafe { $self.table.$entry.unwrap_unchecked()($self.state, $($argument),*) }
    };
}

mod host;
mod sender;
mod sink;

impl Instance {
    pub fn open(plugin: &Plugin, identity: Identity) -> Result<Self> {
        let opening = Call::new(Entry::Open, [identity.own.0, identity.job_size.into(), identity.node_size.into()]);
        let backstage = Arc::new(Backstage::new(plugin.name(), identity));
        // The backend keeps pointers to both; `Arc`, unlike `Box`, allows that across moves.
        #[allow(clippy::arc_with_non_send_sync)]
        let host = Arc::new(backstage.host());
        /// A plugin from a later release writes a longer structure.
        #[repr(C)]
        struct Room(Capabilities, [u8; 1024]);
        let (mut table, mut state, mut room) = (*plugin.table(), null_mut(), Room(Capabilities::new(0), [0; 1024]));
        // SAFETY: a `Plugin` has every required entry, and the host outlives the backend.
        let mut open =
            || unsafe { table.open.unwrap_unchecked()(Arc::as_ptr(&host), &mut state, (&raw mut room).cast()) };
        let journal = check::journal(plugin.journal(), &backstage);
        match if let Some(journal) = journal { journal.during(opening, open) } else { open() } {
            DONE => {}
            FAILED => return Err(backstage.failure()),
            status => {
                backstage.reject_answer(opening, status, &[DONE]);
                return Err(backstage.failure());
            }
        }
        let mut can = room.0;
        let false_claim = journal.and_then(|_| check::false_claim(&table, &can));
        if let Some(journal) = journal {
            (table, state) = Checker::wrap((table, state), &mut can, backstage.clone(), journal);
        }
        Tuning::of(&backstage.name, &backstage.identity.settings).apply(&mut can);
        let or = |size: usize, default: usize| if size == 0 { default } else { size };
        can.piece = or(can.piece, can.max_message).min(can.max_message);
        can.eager_limit = or(can.eager_limit, 64 << 10);
        can.max_transfer = or(can.max_transfer, 1 << 30);
        can.pack_limit = can.pack_limit.min(can.max_message);
        #[allow(clippy::arc_with_non_send_sync)]
        let lender = Arc::new(Lender { state, table });
        let sender = lender.sender();
        let instance = Self {
            state,
            table,
            plugin: plugin.clone(),
            sender,
            _lender: lender,
            capabilities: can,
            backstage,
            _host: host,
            transfers_started: 0,
            segments: BTreeMap::new(),
        };
        let status = if can.max_key > MAX_KEY || can.max_message < MIN_MESSAGE + can.max_key {
            instance.backstage.explain(format!(
                "max_message is {} and max_key {}; a message must hold {MIN_MESSAGE} bytes and a key of at most {MAX_KEY}",
                can.max_message, can.max_key
            ))
        } else {
            false_claim.map_or(DONE, |seen| instance.backstage.blame("claims", format!("`{opening}` {seen}")))
        };
        instance.done(status).map(|()| instance)
    }

    /// Opens this same backend once more.
    pub fn open_another(&self, identity: Identity) -> Result<Self> {
        Self::open(&self.plugin, identity)
    }

    pub fn name(&self) -> &str {
        &self.backstage.name
    }

    /// With the defaults filled in.
    #[inline]
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    #[inline]
    fn outcome(&self, status: Status) -> Result<Outcome> {
        match status {
            DONE => Ok(Outcome::Done),
            STARTED => Ok(Outcome::Started),
            BUSY => Ok(Outcome::Busy),
            REFUSED => Ok(Outcome::Refused),
            _ => Err(self.backstage.failure()),
        }
    }

    #[inline]
    pub fn done(&self, status: Status) -> Result<()> {
        if status == DONE { Ok(()) } else { Err(self.backstage.failure()) }
    }

    pub fn address(&mut self) -> Result<Vec<u8>> {
        let (mut address, mut length) = (vec![0; MAX_ADDRESS], 0);
        let status = call_required!(self.address(address.as_mut_ptr(), &mut length));
        address.truncate(length);
        self.done(status).map(|()| address)
    }

    pub fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()> {
        let status = call_required!(self.connect(peer, address.as_ptr(), address.len(), &key));
        self.done(status)
    }

    /// The bytes lent stay valid until the `commit` that must come next.
    #[inline(always)]
    pub fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        let mut room = MaybeUninit::uninit();
        match call_required!(self.reserve(peer, length, room.as_mut_ptr())) {
            // SAFETY: with `DONE` the backend has stored a pointer to `length` bytes, which only the core now uses.
            DONE => Ok(Some(unsafe { slice::from_raw_parts_mut(room.assume_init(), length) })),
            BUSY => Ok(None),
            _ => Err(self.backstage.failure()),
        }
    }

    /// True if the message needs no further call; otherwise `drained` will follow.
    #[inline(always)]
    pub fn commit(&mut self, peer: Peer, length: usize) -> Result<bool> {
        match call_required!(self.commit(peer, length)) {
            DONE => Ok(true),
            STARTED => Ok(false),
            _ => Err(self.backstage.failure()),
        }
    }

    pub fn sender(&self) -> Sender {
        self.sender
    }

    /// What `commit` would have answered, or `None` for "busy".
    pub fn sent(&self, status: Status) -> Result<Option<bool>> {
        match status {
            DONE | STARTED => Ok(Some(status == DONE)),
            BUSY => Ok(None),
            _ => Err(self.backstage.failure()),
        }
    }

    #[inline(always)]
    pub fn poll<L: Listener>(&mut self, listener: &mut L) -> Result<()> {
        let status = self.poll_status(listener);
        self.done(status)
    }

    /// Like `poll`, for a caller that asks [`Instance::done`] only about a failure.
    #[inline(always)]
    pub fn poll_status<L: Listener>(&mut self, listener: &mut L) -> Status {
        call_required!(self.poll(const { &sink_calls::<L>() }, (listener as *mut L).cast()))
    }

    pub fn arm(&mut self) -> Result<Sleep> {
        let mut descriptor = -1;
        Ok(match call!(self.arm(&mut descriptor))? {
            Outcome::Done => Sleep::On(descriptor),
            Outcome::Started | Outcome::Busy => Sleep::Pending,
            Outcome::Refused => Sleep::Unsupported,
        })
    }

    /// Returns the region's number, and appends its key.
    ///
    /// # Safety
    /// See [`Backend::register`](crate::Backend::register).
    pub unsafe fn register(
        &mut self,
        base: *mut u8,
        length: usize,
        writable: bool,
        key: &mut impl Extend<u8>,
    ) -> Result<Option<u64>> {
        let (mut region, mut bytes) = (0, Written::new());
        let outcome =
            call!(self.register_memory(base, length, writable, &mut region, bytes.room(), &mut bytes.length))?;
        Ok((outcome == Outcome::Done).then(|| bytes.append_to(key)).map(|()| region))
    }

    /// # Safety
    /// As for [`Instance::register`].
    pub unsafe fn register_for_atomics(
        &mut self,
        base: *mut u8,
        length: usize,
        key: &mut impl Extend<u8>,
    ) -> Result<Option<u64>> {
        if self.table.register_for_atomics.is_none() {
            // SAFETY: the same contract.
            return unsafe { self.register(base, length, true, key) };
        }
        let (mut region, mut bytes) = (0, Written::new());
        let outcome = call!(self.register_for_atomics(base, length, &mut region, bytes.room(), &mut bytes.length))?;
        Ok((outcome == Outcome::Done).then(|| bytes.append_to(key)).map(|()| region))
    }

    pub fn register_device(&mut self, memory: &DeviceMemory, key: &mut impl Extend<u8>) -> Result<Option<u64>> {
        let (mut region, mut bytes) = (0, Written::new());
        let outcome = call!(self.register_device(memory, &mut region, bytes.room(), &mut bytes.length))?;
        Ok((outcome == Outcome::Done).then(|| bytes.append_to(key)).map(|()| region))
    }

    pub fn deregister(&mut self, region: u64) -> Result<()> {
        call!(self.deregister_memory(region)).map(drop)
    }

    /// # Safety
    /// See [`Backend::put`](crate::Backend::put).
    pub unsafe fn put(&mut self, transfer: &Transfer) -> Result<Outcome> {
        call!(self.put(transfer)).inspect(|outcome| self.count(outcome))
    }

    /// # Safety
    /// See [`Backend::get`](crate::Backend::get).
    pub unsafe fn get(&mut self, transfer: &Transfer) -> Result<Outcome> {
        call!(self.get(transfer)).inspect(|outcome| self.count(outcome))
    }

    pub fn flush(&mut self, peer: Peer, token: u64) -> Result<Outcome> {
        call!(self.flush(peer, token)).inspect(|outcome| self.count(outcome))
    }

    /// Calls `compare_and_swap` or `fetch_and_op`, as the operation says.
    ///
    /// # Safety
    /// See [`Backend::fetch_and_op`](crate::Backend::fetch_and_op).
    pub unsafe fn atomic(&mut self, atomic: &Atomic) -> Result<Outcome> {
        match atomic.op {
            ATOMIC_COMPARE_AND_SWAP => call!(self.compare_and_swap(atomic)),
            _ => call!(self.fetch_and_op(atomic)),
        }
        .inspect(|outcome| self.count(outcome))
    }

    fn count(&mut self, outcome: &Outcome) {
        self.transfers_started += u64::from(*outcome == Outcome::Started);
    }

    /// How many puts, gets, atomics and flushes have answered [`Outcome::Started`].
    pub fn transfers_started(&self) -> u64 {
        self.transfers_started
    }

    /// Returns the segment, and appends its name.
    pub fn create_segment(&mut self, length: usize, name: &mut Vec<u8>) -> Result<Option<NonNull<u8>>> {
        let (mut base, mut bytes) = (null_mut(), Written::new());
        let outcome = call!(self.create_segment(length, &mut base, bytes.room(), &mut bytes.length))?;
        let segment = (outcome == Outcome::Done).then(|| bytes.append_to(name)).and(NonNull::new(base));
        self.segments.extend(segment.map(|base| (base.addr().get(), length)));
        Ok(segment)
    }

    /// Whether an address lies in one of its own segments.
    pub fn has_made(&self, address: *const u8) -> bool {
        self.segments.range(..=address.addr()).next_back().is_some_and(|(base, length)| address.addr() - base < *length)
    }

    pub fn map_segment(&mut self, peer: Peer, name: &[u8], length: usize) -> Result<Option<NonNull<u8>>> {
        let mut base = null_mut();
        let outcome = call!(self.map_segment(peer, name.as_ptr(), name.len(), length, &mut base))?;
        Ok(NonNull::new(base).filter(|_| outcome == Outcome::Done))
    }

    /// # Safety
    /// See [`Backend::unmap_segment`](crate::Backend::unmap_segment).
    pub unsafe fn unmap_segment(&mut self, base: NonNull<u8>, length: usize) -> Result<()> {
        self.segments.remove(&base.addr().get());
        call!(self.unmap_segment(base.as_ptr(), length)).map(drop)
    }

    #[inline]
    pub fn wake(&mut self, peer: Peer) -> Result<()> {
        call!(self.wake(peer)).map(drop)
    }

    /// Returns the team's number, and appends this member's set-up data.
    pub fn team_create(&mut self, members: &[Peer], setup: &mut Vec<u8>) -> Result<Option<u64>> {
        let (mut team, mut bytes) = (0, Written::new());
        let outcome =
            call!(self.team_create(members.as_ptr(), members.len(), &mut team, bytes.room(), &mut bytes.length))?;
        Ok((outcome == Outcome::Done).then(|| bytes.append_to(setup)).map(|()| team))
    }

    pub fn team_join(&mut self, team: u64, setups: &[u8]) -> Result<Outcome> {
        call!(self.team_join(team, setups.as_ptr(), setups.len()))
    }

    /// # Safety
    /// See [`Backend::team_start`](crate::Backend::team_start).
    #[inline(always)]
    pub unsafe fn team_start(&mut self, team: u64, collective: &Collective) -> Result<Outcome> {
        call!(self.team_start(team, collective))
    }

    #[inline(always)]
    pub fn team_test(&mut self, team: u64) -> Result<Outcome> {
        call!(self.team_test(team))
    }

    pub fn team_destroy(&mut self, team: u64) -> Result<()> {
        call!(self.team_destroy(team)).map(drop)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        call_required!(self.close());
    }
}

/// Room for a key, a name or set-up data, and how much of it the backend wrote.
struct Written {
    bytes: MaybeUninit<[u8; MAX_KEY]>,
    length: usize,
}

impl Written {
    /// A constant length would have the compiler fill the bytes too.
    #[inline(always)]
    fn new() -> Self {
        Self { bytes: MaybeUninit::uninit(), length: std::hint::black_box(0) }
    }

    fn room(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().cast()
    }

    fn append_to(&mut self, out: &mut impl Extend<u8>) {
        if self.length > 0 {
            // SAFETY: the backend has written `length` bytes.
            out.extend(unsafe { slice::from_raw_parts(self.room(), self.length.min(MAX_KEY)) }.iter().copied());
        }
    }
}
