//! The sending side of a rank: its connections, the loan between `reserve` and `commit`, and the peers that are full.

use std::ptr::NonNull;

use weft_backend::machine::{FEW, copy_few, prefetch_to_write};
use weft_backend::table::HEAD;
use weft_backend::{Error, Peer, PeerMap, Result};

use crate::connection::Connection;
use crate::ring::{BounceBuffers, Loan, MAX_MESSAGE, Slot};
use crate::sleep_flags::SleepFlags;

pub struct Outbox {
    /// The slot that is lent, and the flags of its reader.
    loan: (Loan, NonNull<SleepFlags>),
    /// The slot that was written last. The next message will probably go to the one after it.
    last: *const Slot,
    pub connections: PeerMap<Connection>,
    own: Peer,
    /// Peers for which `reserve` has answered "busy".
    blocked: Vec<Peer>,
    /// Also for peers that send to this rank, and that it has not connected to.
    pub bounce_buffers: PeerMap<BounceBuffers>,
    /// Where messages to peers that have ended are written, and never read.
    discard: Option<Box<Discard>>,
}

#[repr(C)]
struct Discard {
    slot: Slot,
    sleep_flags: SleepFlags,
    bytes: [u8; MAX_MESSAGE],
}

#[cold]
pub fn unconnected(peer: Peer) -> Error {
    format!("{peer} is not connected").into()
}

impl Outbox {
    pub fn new(own: Peer, job_size: u32) -> Self {
        Self {
            loan: (Loan::of(NonNull::dangling()), NonNull::dangling()),
            last: std::ptr::null(),
            connections: PeerMap::new(own, job_size),
            own,
            blocked: Vec::new(),
            bounce_buffers: PeerMap::new(own, job_size),
            discard: None,
        }
    }

    /// The fast path: a few words, to a peer of this job whose private ring is known to have room. Returns the
    /// connection, which has its inbox.
    #[inline(always)]
    pub fn send_short(&mut self, peer: Peer, head: &[u8; HEAD], body: &[u8]) -> Option<NonNull<Connection>> {
        let length = Some(body.len()).filter(|length| *length <= FEW)?;
        let connection = self.connections.get_in_job(peer)?;
        let (loan, room) = connection.writer.reserve_short(HEAD + length)?;
        self.last = loan.slot();
        // SAFETY: the loan has room for both.
        unsafe {
            room.cast::<[u8; HEAD]>().write(*head);
            copy_few(body.as_ptr(), room.add(HEAD), length);
            loan.commit(HEAD + length);
        }
        Some(connection.into())
    }

    #[inline(always)]
    pub fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<*mut u8>> {
        if let Some(connection) = self.connections.get_in_job(peer)
            && let (Some((loan, room)), Some(inbox)) = (connection.writer.reserve_short(length), &connection.inbox)
        {
            self.loan = (loan, NonNull::from(&inbox.sleep_flags));
            return Ok(Some(room));
        }
        if length > MAX_MESSAGE {
            return Err(format!("a message of {length} bytes is over the limit of {MAX_MESSAGE}").into());
        }
        let connection = self.connections.get_mut(peer).ok_or_else(|| unconnected(peer))?;
        let bounce_buffers = self.bounce_buffers.get_or_insert_with(peer, BounceBuffers::default);
        if let (Some((loan, room)), Some(inbox)) =
            (connection.reserve(self.own, length, bounce_buffers), &connection.inbox)
        {
            self.loan = (loan, NonNull::from(&inbox.sleep_flags));
            return Ok(Some(room));
        }
        if connection.is_gone() {
            return Ok(Some(self.lend_discard()));
        }
        if connection.refused.replace(length).is_none() {
            self.blocked.push(peer);
        }
        Ok(None)
    }

    /// Prefetches the next outgoing slot, since a receive is usually followed by a send.
    #[inline(always)]
    pub fn expect_send(&self) {
        prefetch_to_write::<{ size_of::<Slot>() }>(self.last.cast());
    }

    #[cold]
    fn lend_discard(&mut self) -> *mut u8 {
        // SAFETY: all of it is integers.
        let discard = self.discard.get_or_insert_with(|| Box::new(unsafe { std::mem::zeroed() }));
        self.loan = (Loan::of(NonNull::from(&discard.slot)), NonNull::from(&discard.sleep_flags));
        discard.bytes.as_mut_ptr()
    }

    /// Returns the flags of the message's reader, who may need waking.
    ///
    /// # Safety
    /// It is the next call after one that lent at least `length` bytes.
    #[inline(always)]
    pub unsafe fn commit(&mut self, length: usize) -> &SleepFlags {
        // SAFETY: the caller's promise; so the inbox that lent the slot is still mapped.
        unsafe {
            self.loan.0.commit(length);
            self.last = self.loan.0.slot();
            self.loan.1.as_ref()
        }
    }

    /// Asks every peer that is full to ring `doorbell` when it makes room. Returns whether one has room already, and
    /// whether all the others are sure to ring.
    pub fn await_room(&mut self, doorbell: u64) -> (bool, bool) {
        let (mut any_cleared, mut certain) = (false, true);
        self.blocked.retain(|peer| {
            let Some(connection) = self.connections.get_mut(*peer) else { return false };
            let cleared = !connection.is_full() || {
                certain &= connection.inbox.as_ref().is_some_and(|inbox| inbox.sleep_flags.await_room(doorbell));
                !connection.is_full()
            };
            connection.refused.take_if(|_| cleared);
            any_cleared |= cleared;
            !cleared
        });
        (any_cleared, certain)
    }

    /// The peers that have closed while full. They will never make room, though their processes may live on.
    pub fn stuck(&mut self) -> impl Iterator<Item = Peer> {
        let is_stuck = |connection: &mut Connection| {
            connection.inbox.as_ref().is_some_and(|inbox| inbox.is_closed()) && connection.is_full()
        };
        let connections = &mut self.connections;
        self.blocked.iter().copied().filter(move |peer| connections.get_mut(*peer).is_some_and(is_stuck))
    }
}
