//! The sending side of a rank: its links, the loan between `reserve` and `commit`, and the peers that are full.

use std::ptr::NonNull;

use weft_backend::machine::{FEW, copy_few, prefetch_to_write};
use weft_backend::table::HEAD;
use weft_backend::{Error, Peer, PeerMap, Result};

use crate::attention::Attention;
use crate::link::Link;
use crate::ring::{Loan, MAX_MESSAGE, Slot, Trays};

pub struct Outbox {
    /// The slot that is lent, and the flags of its reader.
    loan: (Loan, NonNull<Attention>),
    /// The slot that was written last. The next message will probably go to the one after it.
    last: *const Slot,
    pub links: PeerMap<Link>,
    own: Peer,
    /// Peers for which `reserve` has answered "busy".
    blocked: Vec<Peer>,
    /// Also for peers that send to this rank, and that it has not connected to.
    pub trays: PeerMap<Trays>,
    /// Takes the messages to peers that are gone.
    void: Option<Box<Void>>,
}

#[repr(C)]
struct Void {
    slot: Slot,
    attention: Attention,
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
            links: PeerMap::new(own, job_size),
            own,
            blocked: Vec::new(),
            trays: PeerMap::new(own, job_size),
            void: None,
        }
    }

    /// The fast path: a few words, to a peer of this job whose private ring is known to have room. Returns the link,
    /// which has its inbox.
    #[inline(always)]
    pub fn send_short(&mut self, peer: Peer, head: &[u8; HEAD], body: &[u8]) -> Option<NonNull<Link>> {
        let length = Some(body.len()).filter(|length| *length <= FEW)?;
        let link = self.links.get_in_job(peer)?;
        let (loan, room) = link.writer.reserve_short(HEAD + length)?;
        self.last = loan.slot();
        // SAFETY: the loan has room for both.
        unsafe {
            room.cast::<[u8; HEAD]>().write(*head);
            copy_few(body.as_ptr(), room.add(HEAD), length);
            loan.commit(HEAD + length);
        }
        Some(link.into())
    }

    #[inline(always)]
    pub fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<*mut u8>> {
        if let Some(link) = self.links.get_in_job(peer)
            && let (Some((loan, room)), Some(inbox)) = (link.writer.reserve_short(length), &link.inbox)
        {
            self.loan = (loan, NonNull::from(&inbox.attention));
            return Ok(Some(room));
        }
        if length > MAX_MESSAGE {
            return Err(format!("a message of {length} bytes is over the limit of {MAX_MESSAGE}").into());
        }
        let link = self.links.get_mut(peer).ok_or_else(|| unconnected(peer))?;
        let trays = self.trays.get_or_insert_with(peer, Trays::default);
        if let (Some((loan, room)), Some(inbox)) = (link.reserve(self.own, length, trays), &link.inbox) {
            self.loan = (loan, NonNull::from(&inbox.attention));
            return Ok(Some(room));
        }
        if link.is_gone() {
            return Ok(Some(self.lend_void()));
        }
        if link.refused.replace(length).is_none() {
            self.blocked.push(peer);
        }
        Ok(None)
    }

    /// A message that ends a wait is usually followed by a send. The line for that then comes while the core works.
    #[inline(always)]
    pub fn expect_send(&self) {
        prefetch_to_write::<{ size_of::<Slot>() }>(self.last.cast());
    }

    #[cold]
    fn lend_void(&mut self) -> *mut u8 {
        // SAFETY: all of it is integers.
        let void = self.void.get_or_insert_with(|| Box::new(unsafe { std::mem::zeroed() }));
        self.loan = (Loan::of(NonNull::from(&void.slot)), NonNull::from(&void.attention));
        void.bytes.as_mut_ptr()
    }

    /// Returns the flags of the message's reader, who may need waking.
    ///
    /// # Safety
    /// It is the next call after one that lent at least `length` bytes.
    #[inline(always)]
    pub unsafe fn commit(&mut self, length: usize) -> &Attention {
        // SAFETY: the caller's promise; so the inbox that lent the slot is still mapped.
        unsafe {
            self.loan.0.commit(length);
            self.last = self.loan.0.slot();
            self.loan.1.as_ref()
        }
    }

    /// Asks every peer that is full to ring `bell` when it makes room. Returns whether one has room already, and
    /// whether all the others are sure to ring.
    pub fn await_room(&mut self, bell: u64) -> (bool, bool) {
        let (mut any_cleared, mut certain) = (false, true);
        self.blocked.retain(|peer| {
            let Some(link) = self.links.get_mut(*peer) else { return false };
            let cleared = !link.is_full() || {
                certain &= link.inbox.as_ref().is_some_and(|inbox| inbox.attention.await_room(bell));
                !link.is_full()
            };
            link.refused.take_if(|_| cleared);
            any_cleared |= cleared;
            !cleared
        });
        (any_cleared, certain)
    }

    /// The peers that have closed while full. They will never make room, though their processes may live on.
    pub fn stuck(&mut self) -> impl Iterator<Item = Peer> {
        let is_stuck = |link: &mut Link| link.inbox.as_ref().is_some_and(|inbox| inbox.is_closed()) && link.is_full();
        let links = &mut self.links;
        self.blocked.iter().copied().filter(move |peer| links.get_mut(*peer).is_some_and(is_stuck))
    }
}
