//! The atomics of InfiniBand and RoCE cards, over connected endpoints of `verbs`.
//!
//! `ofi_rxm` has the target's processor emulate every atomic, whatever the card can do. So a region for atomics is also
//! registered in a domain of this module's, and its key names a listener there. An origin connects with its first atomic.
//! A rank that makes no window opens none of this.

use std::collections::HashMap;
use std::ffi::c_void;
use std::os::fd::RawFd;
use std::ptr::{NonNull, null, null_mut};
use std::time::{Duration, Instant};

use libfabric_sys::*;
use rustix::time::{ClockId, Timespec, clock_gettime};
use slab::Slab;
use weft_backend::network::active_ports;
use weft_backend::table::{ATOMIC_ADD, ATOMIC_COMPARE_AND_SWAP, ATOMIC_READ};
use weft_backend::{Atomic, Events, Outcome, Peer, Result};

use crate::library::{Object, check, describe, library, posted};
use crate::provider::Info;
use crate::soft_roce;

/// All that such a card has, and only for 64 bits.
pub const OPERATIONS: u32 = 1 << ATOMIC_READ | 1 << ATOMIC_ADD | 1 << ATOMIC_COMPARE_AND_SWAP;
/// What this adds to a region's key: the provider's key, and the listener's socket address.
pub const KEY_BYTES: usize = size_of::<u64>() + LONGEST_NAME;
const LONGEST_NAME: usize = 56;
/// The most atomics in flight, in all.
const MOST: usize = 64;
/// How long the card may take to connect to itself and add once.
const PATIENCE: Duration = Duration::from_secs(10);

/// The registered words of one atomic.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Words {
    operand: u64,
    expected: u64,
    former: u64,
}

struct Pending {
    peer: Peer,
    token: u64,
    before: *mut u64,
}

enum State {
    Connecting,
    Open,
    /// The peer has closed it, which is a loss only to a rank that needs it again.
    Closed,
}

/// A connection that this rank has asked for.
struct Line {
    ep: Object<fid_ep>,
    state: State,
}

/// The fields close in this order.
pub struct CardAtomics {
    lines: HashMap<Peer, Line>,
    accepted: HashMap<*mut fid, Object<fid_ep>>,
    _listener: Object<fid_pep>,
    words_region: Object<fid_mr>,
    words: WordsBlock,
    cq: Object<fid_cq>,
    eq: Object<fid_eq>,
    domain: Object<fid_domain>,
    _fabric: Object<fid_fabric>,
    info: Info,
    name: Vec<u8>,
    /// Each has the words of its own number.
    pending: Slab<Pending>,
    connecting: usize,
    was_busy: bool,
    failures: Vec<(Peer, String)>,
    /// When requests for connections were last read, which takes a system call.
    looked: Timespec,
    /// `verbs` hands the card the operands' addresses in place of their values, so each value is passed as an address.
    takes_addresses: bool,
}

/// The card writes to these words at any time, so no reference to them is held.
struct WordsBlock(NonNull<[Words; MOST]>);

impl WordsBlock {
    fn at(&self, slot: usize) -> *mut Words {
        self.0.as_ptr().cast::<Words>().wrapping_add(slot)
    }
}

impl Drop for WordsBlock {
    fn drop(&mut self) {
        // SAFETY: it was a box, and its region is closed.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// # Safety
/// The memory outlives the region, and the region is dropped before the domain.
unsafe fn register(domain: &Object<fid_domain>, base: *mut u8, length: usize) -> Result<Object<fid_mr>> {
    let access = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
    // SAFETY: the caller's promise.
    Object::open("fi_mr_reg", |out| unsafe {
        fi_mr_reg(domain.0, base.cast(), length, access, 0, 0, 0, out, null_mut())
    })
}

impl CardAtomics {
    pub fn open(main: &Info, own: Peer) -> Result<Self> {
        let (info, library) = (main.connected_twin().ok_or("`verbs` offers none")?, library()?);
        let words = WordsBlock(Box::leak(Box::new([Words::default(); MOST])).into());
        // SAFETY: each call gets objects that are open, and attributes that outlive it.
        let mut atomics = unsafe {
            let fabric = Object::open("fi_fabric", |out| (library.fabric)(info.get().fabric_attr, out, null_mut()))?;
            let domain = Object::open("fi_domain", |out| fi_domain(fabric.0, info.raw, out, null_mut()))?;
            let mut attributes = fi_eq_attr { wait_obj: FI_WAIT_FD, ..Default::default() };
            let eq = Object::open("fi_eq_open", |out| fi_eq_open(fabric.0, &mut attributes, out, null_mut()))?;
            let mut attributes = fi_cq_attr { size: 2 * MOST, format: FI_CQ_FORMAT_CONTEXT, ..Default::default() };
            let cq = Object::open("fi_cq_open", |out| fi_cq_open(domain.0, &mut attributes, out, null_mut()))?;
            let words_region = register(&domain, words.at(0).cast(), size_of::<[Words; MOST]>())?;
            let listener = Object::open("fi_passive_ep", |out| fi_passive_ep(fabric.0, info.raw, out, null_mut()))?;
            check("fi_pep_bind", fi_pep_bind(listener.0, eq.fid(), 0))?;
            check("fi_listen", fi_listen(listener.0))?;
            let (mut name, mut length) = (vec![0; LONGEST_NAME], LONGEST_NAME);
            check("fi_getname", fi_getname(listener.fid(), name.as_mut_ptr().cast(), &mut length))?;
            name.truncate(length);
            Self {
                lines: HashMap::new(),
                accepted: HashMap::new(),
                _listener: listener,
                words_region,
                words,
                cq,
                eq,
                domain,
                _fabric: fabric,
                info,
                name,
                pending: Slab::new(),
                connecting: 0,
                was_busy: false,
                failures: Vec::new(),
                looked: Timespec::default(),
                takes_addresses: false,
            }
        };
        let card = atomics.info.device();
        if active_ports().iter().any(|port| port.is_soft_roce() && port.name.starts_with(&format!("{card}:"))) {
            soft_roce::unfence_atomics(&card)?;
        }
        atomics.try_out(own).map(|()| atomics)
    }

    /// Adds 1 to a word of this rank's. `verbs` offers atomics on cards that have none, and the sum shows how it takes an
    /// operand.
    fn try_out(&mut self, own: Peer) -> Result<()> {
        let (cell, mut before, deadline) = (self.words.at(1).cast::<u64>(), 0, Instant::now() + PATIENCE);
        let (key, before) = (self.key_of(&self.words_region), &raw mut before);
        let (remote, width, op) = (cell as u64, 8, ATOMIC_ADD);
        let add = Atomic {
            peer: own,
            remote,
            key: null(),
            key_length: 0,
            width,
            op,
            operand: 1,
            expected: 0,
            before,
            token: 0,
        };
        let mut is_started = false;
        while !is_started || !self.pending.is_empty() {
            // SAFETY: the word is registered. Nothing is read into `before` after this function, since a failure ends `self`.
            is_started = is_started || unsafe { self.start(&add, &key) }? == Outcome::Started;
            self.advance(|_| {})?;
            if let Some((_, cause)) = self.failures.pop() {
                return Err(cause.into());
            } else if Instant::now() > deadline {
                return Err("it does not answer an atomic of its own".into());
            }
            std::thread::yield_now();
        }
        // SAFETY: the atomic has ended.
        let sum = unsafe { cell.read_volatile() };
        self.takes_addresses = sum == self.words.at(0) as u64;
        if sum == 1 || self.takes_addresses { Ok(()) } else { Err(format!("adding 1 to 0 gives {sum}").into()) }
    }

    fn key_of(&self, region: &Object<fid_mr>) -> Vec<u8> {
        // SAFETY: the region is open.
        [&unsafe { fi_mr_key(region.0) }.to_ne_bytes()[..], &self.name].concat()
    }

    /// Appends to `key` what [`CardAtomics::start`] needs.
    ///
    /// # Safety
    /// The memory outlives the region, and the region is dropped before this value.
    pub unsafe fn register(&mut self, base: *mut u8, length: usize, key: &mut Vec<u8>) -> Result<Object<fid_mr>> {
        // SAFETY: the caller's promise.
        unsafe { register(&self.domain, base, length) }.inspect(|region| key.extend(self.key_of(region)))
    }

    /// It is readable when a peer wants to connect.
    pub fn descriptor(&self) -> Option<RawFd> {
        let mut descriptor: RawFd = -1;
        // SAFETY: the queue is open, and was asked for a descriptor.
        (unsafe { fi_control(self.eq.fid(), FI_GETWAIT as i32, (&raw mut descriptor).cast()) } == 0)
            .then_some(descriptor)
    }

    /// Has the next poll read the requests for connections. True if something is awaited that no descriptor announces.
    pub fn prepare_for_sleep(&mut self) -> bool {
        self.looked = Timespec::default();
        std::mem::take(&mut self.was_busy) || !self.pending.is_empty() || !self.failures.is_empty()
    }

    /// # Safety
    /// As for `Backend::fetch_and_op`.
    pub unsafe fn start(&mut self, atomic: &Atomic, key: &[u8]) -> Result<Outcome> {
        let &Atomic { peer, remote, token, before, .. } = atomic;
        let Some((key, listener)) = key.split_first_chunk() else { return Ok(Outcome::Refused) };
        let ep = match self.lines.get(&peer) {
            Some(Line { ep, state: State::Open }) if self.pending.len() < MOST => Some(ep.0),
            Some(Line { state: State::Closed, .. }) => {
                self.failures.push((peer, "its connection for atomics is closed".into()));
                None
            }
            Some(_) => None,
            None => {
                let failure = self.connect(peer, listener).err();
                self.failures.extend(failure.map(|cause| (peer, format!("no connection for atomics: {cause}"))));
                None
            }
        };
        let (slot, key) = (self.pending.vacant_key(), u64::from_ne_bytes(*key));
        let (words, context) = (self.words.at(slot), (slot + 1) as *mut c_void);
        // A read adds 0, since the card need not order a plain read with its atomics.
        let (operand, expected) = (if atomic.op == ATOMIC_READ { 0 } else { atomic.operand }, atomic.expected);
        // SAFETY: the slot's words are registered, and free until the completion. The caller vouches for the target.
        let post = |ep| unsafe {
            words.write(Words { operand, expected, former: 0 });
            let [operand, expected]: [*const c_void; 2] = match self.takes_addresses {
                true => [operand as _, expected as _],
                false => [(&raw const (*words).operand).cast(), (&raw const (*words).expected).cast()],
            };
            let (former, desc) = ((&raw mut (*words).former).cast(), fi_mr_desc(self.words_region.0));
            match atomic.op {
                ATOMIC_COMPARE_AND_SWAP => fi_compare_atomic(
                    ep, operand, 1, desc, expected, desc, former, desc, 0, remote, key, FI_UINT64, FI_CSWAP, context,
                ),
                _ => fi_fetch_atomic(ep, operand, 1, desc, former, desc, 0, remote, key, FI_UINT64, FI_SUM, context),
            }
        };
        if !ep.map_or(Ok(false), |ep| posted("an atomic operation", post(ep)))? {
            self.was_busy = true;
            return Ok(Outcome::Busy);
        }
        self.pending.insert(Pending { peer, token, before });
        Ok(Outcome::Started)
    }

    fn endpoint(&self, info: &Info) -> Result<Object<fid_ep>> {
        // SAFETY: the objects are open, and the information has all its attributes.
        unsafe {
            ((*info.get().tx_attr).size, (*info.get().rx_attr).size) = (MOST, 1);
            let ep = Object::open("fi_endpoint", |out| fi_endpoint(self.domain.0, info.raw, out, null_mut()))?;
            check("fi_ep_bind", fi_ep_bind(ep.0, self.eq.fid(), 0))?;
            check("fi_ep_bind", fi_ep_bind(ep.0, self.cq.fid(), FI_SEND | FI_RECV))?;
            check("fi_enable", fi_enable(ep.0)).map(|()| ep)
        }
    }

    #[cold]
    fn connect(&mut self, peer: Peer, listener: &[u8]) -> Result<()> {
        let info = self.info.towards(listener)?;
        let ep = self.endpoint(&info)?;
        // SAFETY: the endpoint is open, and the address is the one that it was made for.
        check("fi_connect", unsafe { fi_connect(ep.0, info.get().dest_addr, null(), 0) })?;
        self.lines.insert(peer, Line { ep, state: State::Connecting });
        self.connecting += 1;
        Ok(())
    }

    /// Reports the atomics that have ended, and returns the peers that are lost.
    pub fn poll(&mut self, events: &mut Events<'_>) -> Result<Vec<(Peer, String)>> {
        self.advance(|token| events.completed(token)).map(|()| std::mem::take(&mut self.failures))
    }

    fn advance(&mut self, mut completed: impl FnMut(u64)) -> Result<()> {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        if self.connecting > 0 || now != self.looked {
            self.looked = now;
            while self.take_event()? {}
        }
        while !self.pending.is_empty() {
            // Later versions have a longer entry for a failure.
            let (mut entry, mut failure) = (fi_cq_entry::default(), [fi_cq_err_entry::default(); 2]);
            // SAFETY: there is room for one entry of each kind.
            let (context, code) = unsafe {
                match fi_cq_read(self.cq.0, (&raw mut entry).cast(), 1) {
                    1 => (entry.op_context, 0),
                    code if code == -(FI_EAVAIL as isize) && fi_cq_readerr(self.cq.0, failure.as_mut_ptr(), 0) == 1 => {
                        (failure[0].op_context, failure[0].err)
                    }
                    code => return posted("fi_cq_read", code).map(drop),
                }
            };
            let slot = (context as usize).wrapping_sub(1);
            match self.pending.try_remove(slot) {
                Some(Pending { token, before, .. }) if code == 0 => {
                    // SAFETY: the card has written the word, and the core keeps `before` valid until it hears of that.
                    unsafe { before.write((&raw const (*self.words.at(slot)).former).read_volatile()) };
                    completed(token);
                }
                Some(Pending { peer, .. }) => {
                    self.failures.push((peer, format!("an atomic failed: {}", describe(code))))
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Handles one event of the connections. False if there is none.
    #[cold]
    fn take_event(&mut self) -> Result<bool> {
        /// The peer's private data follows the entry.
        #[repr(C)]
        struct Room(fi_eq_cm_entry, [u8; 256]);
        let (mut kind, mut room) = (0, Room(fi_eq_cm_entry::default(), [0; 256]));
        // SAFETY: there is that much room.
        let result = unsafe { fi_eq_read(self.eq.0, &mut kind, (&raw mut room).cast(), size_of::<Room>(), 0) };
        if result == -(FI_EAVAIL as isize) {
            let mut failure = [fi_eq_err_entry::default(); 2];
            // SAFETY: there is room for an entry of any version.
            check("fi_eq_readerr", unsafe { fi_eq_readerr(self.eq.0, failure.as_mut_ptr(), 0) } as i32)?;
            self.change_state(failure[0].fid, State::Closed);
        } else if !posted("fi_eq_read", result)? {
            return Ok(false);
        } else if kind == FI_CONNREQ {
            // SAFETY: the request's information is the reader's to free.
            let ep = self.endpoint(&unsafe { Info::adopt(room.0.info) }?)?;
            // SAFETY: the endpoint was made for that request. If the peer has gone meanwhile, it is dropped.
            if unsafe { fi_accept(ep.0, null(), 0) } == 0 {
                self.accepted.insert(ep.fid(), ep);
            }
        } else if kind == FI_CONNECTED || kind == FI_SHUTDOWN {
            self.change_state(room.0.fid, if kind == FI_CONNECTED { State::Open } else { State::Closed });
        }
        Ok(true)
    }

    fn change_state(&mut self, ep: *mut fid, state: State) {
        if self.accepted.contains_key(&ep) {
            matches!(state, State::Closed).then(|| self.accepted.remove(&ep));
        } else if let Some(line) = self.lines.values_mut().find(|line| line.ep.fid() == ep) {
            self.connecting -= usize::from(matches!(line.state, State::Connecting));
            line.state = state;
        }
    }
}
