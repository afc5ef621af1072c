//! Where a rank's messages arrive: one ring that all senders share, and a fixed number of private ones.
//!
//! All of it lies in the receiver's memory. So a message outlives its sender, a receiver that does not poll holds up
//! only its own senders, and neither memory nor the cost of a poll grows with silent peers.

use std::io;
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use weft_backend::{Events, Key, Peer, PeerMap};

use crate::arena::{Arena, Mapping};
use crate::claims::Claims;
use crate::machine::{Cores, SLOTS};
use crate::ring::{BounceBuffers, Entry, Reader, Ring};
use crate::sleep_flags::SleepFlags;
use crate::tuning::Tuning;

/// The most messages that one poll takes from one ring.
const BATCH: usize = 64;

/// The start of an arena. The private rings follow it.
#[repr(C)]
pub struct Header {
    pub sleep_flags: SleepFlags,
    /// How many private rings have been given out.
    taken: AtomicUsize,
    /// The owner has ended in good order.
    closed: AtomicBool,
    /// The key of the owner's job, stored before anyone has its address.
    key: [AtomicU8; 16],
    pub shared: Ring,
    pub claims: Claims,
}

/// A mapping of a rank's inbox, its own or a peer's.
pub struct Inbox {
    mapping: Mapping,
    rings: usize,
}

impl Deref for Inbox {
    type Target = Header;

    #[inline(always)]
    fn deref(&self) -> &Header {
        // SAFETY: the mapping begins with a header, all of which is atomic or in cells, and valid when zeroed.
        unsafe { self.mapping.base().cast().as_ref() }
    }
}

impl Inbox {
    fn bytes(rings: usize) -> usize {
        size_of::<Header>() + rings * size_of::<Ring>()
    }

    pub fn map(arena: BorrowedFd<'_>, rings: usize) -> io::Result<Self> {
        Ok(Self { mapping: Mapping::new(arena, 0, Self::bytes(rings))?, rings })
    }

    pub fn ring(&self, number: usize) -> &Ring {
        assert!(number < self.rings, "a private ring that does not exist");
        // SAFETY: that many rings follow the header.
        unsafe { self.mapping.base().add(Self::bytes(number)).cast().as_ref() }
    }

    /// The number of a private ring that is now the caller's, if one is left.
    pub fn take_ring(&self) -> Option<usize> {
        self.taken.fetch_update(Relaxed, Relaxed, |taken| (taken < self.rings).then_some(taken + 1)).ok()
    }

    pub fn has_key(&self, key: Key) -> bool {
        self.key.iter().map(|byte| byte.load(Relaxed)).eq(key.bytes)
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }
}

/// The private rings in use and their writers, in the order in which they are polled. The first is kept inline, for the
/// fast path.
#[derive(Default)]
struct RingList {
    first: Option<(Reader, Peer)>,
    rest: Vec<(Reader, Peer)>,
}

impl RingList {
    fn push(&mut self, ring: (Reader, Peer)) {
        if self.first.is_none() { self.first = Some(ring) } else { self.rest.push(ring) }
    }

    fn rotate(&mut self) {
        if let (Some(first), Some(second)) = (&mut self.first, self.rest.first_mut()) {
            std::mem::swap(first, second);
            self.rest.rotate_left(1);
        }
    }

    fn remove(&mut self, writer: Peer) -> Option<Reader> {
        let (reader, _) = match self.rest.iter().position(|(_, from)| *from == writer) {
            Some(place) => self.rest.remove(place),
            None => self.first.take_if(|(_, from)| *from == writer)?,
        };
        self.first = self.first.take().or_else(|| self.rest.pop());
        Some(reader)
    }
}

/// The reading side of this rank's inbox.
pub struct Receiver {
    private: RingList,
    shared: Reader,
    cores: Cores,
    pub inbox: Inbox,
}

impl Receiver {
    /// Puts an inbox at the start of a new arena.
    pub fn new(arena: &mut Arena, tuning: &Tuning, key: Key) -> io::Result<Self> {
        let Tuning { rings, cores, .. } = *tuning;
        arena.allocate(Inbox::bytes(rings))?;
        let inbox = Inbox::map(arena.file(), rings)?;
        inbox.sleep_flags.start();
        inbox.key.iter().zip(key.bytes).for_each(|(place, byte)| place.store(byte, Relaxed));
        // SAFETY: the ring is new, and its mapping is dropped with the reader.
        Ok(Self { private: RingList::default(), shared: unsafe { Reader::new(&inbox.shared, cores) }, cores, inbox })
    }

    pub fn is_ready(&self) -> bool {
        self.shared.is_ready()
            || self.private.first.iter().chain(&self.private.rest).any(|(reader, _)| reader.is_ready())
    }

    /// Delivers one message of the first private ring, if it is short, after calling `first`. Returns whether the core
    /// wants more.
    #[inline(always)]
    pub fn deliver_short(&mut self, events: &mut Events<'_>, first: impl FnOnce()) -> Option<bool> {
        let (reader, from) = self.private.first.as_mut()?;
        reader.read_short(|bytes| {
            first();
            events.message(*from, bytes)
        })
    }

    /// Delivers what has come, until the core has what it waits for. Returns whether it made any room.
    #[inline(always)]
    pub fn deliver(&mut self, bounce_buffers: &mut PeerMap<BounceBuffers>, events: &mut Events<'_>) -> bool {
        let mut any = false;
        for rings in [self.private.first.as_mut_slice(), &mut self.private.rest] {
            for (reader, from) in rings.iter_mut().filter(|(reader, _)| reader.is_ready()) {
                any = true;
                if !Self::deliver_burst(reader, *from, bounce_buffers, events) {
                    return true;
                }
            }
        }
        if self.shared.is_ready() {
            self.deliver_shared(bounce_buffers, events);
            return true;
        }
        any
    }

    /// Returns whether the core wants more.
    #[inline(never)]
    fn deliver_burst(
        reader: &mut Reader,
        from: Peer,
        bounce_buffers: &mut PeerMap<BounceBuffers>,
        events: &mut Events<'_>,
    ) -> bool {
        let bounce_buffers = bounce_buffers.get_or_insert_with(from, BounceBuffers::default);
        for _ in 0..BATCH {
            reader.look_ahead();
            match reader.read(bounce_buffers, |bytes| events.message(from, bytes)) {
                None => break,
                Some(true) => {}
                Some(false) => return false,
            }
        }
        true
    }

    #[inline(never)]
    fn deliver_shared(&mut self, bounce_buffers: &mut PeerMap<BounceBuffers>, events: &mut Events<'_>) {
        for _ in 0..BATCH {
            if self.take_shared(bounce_buffers, events) != Some(true) {
                break;
            }
        }
    }

    fn take_shared(&mut self, bounce_buffers: &mut PeerMap<BounceBuffers>, events: &mut Events<'_>) -> Option<bool> {
        self.shared.read_shared(|writer, entry| match entry {
            Entry::Message(bytes) => events.message(Peer(writer), bytes),
            Entry::Moved(number) => {
                let bounce_buffers = bounce_buffers.get_or_insert_with(Peer(writer), BounceBuffers::default);
                // SAFETY: a ring is given out, and so announced, once; its mapping is dropped with the reader.
                self.private.push((
                    unsafe { Reader::private(self.inbox.ring(number), self.cores, bounce_buffers) },
                    Peer(writer),
                ));
                true
            }
        })
    }

    /// A poll stops early, so a ring that is never empty would starve those after it. This gives the others a turn.
    /// Returns whether it made any room.
    pub fn be_fair(&mut self, bounce_buffers: &mut PeerMap<BounceBuffers>, events: &mut Events<'_>) -> bool {
        self.private.first.is_some() && {
            self.private.rotate();
            self.take_shared(bounce_buffers, events).is_some()
        }
    }

    /// Whether messages in the shared ring wait behind one that is still being written.
    pub fn is_held_up(&self) -> bool {
        self.shared.is_held_up()
    }

    /// Passes over the next message of the shared ring, if its writer has died before committing it.
    pub fn pass_over_the_dead(&mut self) -> bool {
        let claims = self.is_held_up().then(|| self.inbox.claims.of_the_dead(|end| self.shared.is_claimed_by(end)));
        claims.flatten().is_some_and(|ends| self.shared.pass_over(ends))
    }

    /// Delivers all that a peer sent before it ended.
    pub fn drain(&mut self, peer: Peer, bounce_buffers: &mut PeerMap<BounceBuffers>, events: &mut Events<'_>) {
        let takes = |_: &usize| self.take_shared(bounce_buffers, events).is_some() || self.pass_over_the_dead();
        (0..SLOTS).take_while(takes).for_each(drop);
        if let Some(mut reader) = self.private.remove(peer) {
            let bounce_buffers = bounce_buffers.get_or_insert_with(peer, BounceBuffers::default);
            while reader.read(bounce_buffers, |bytes| events.message(peer, bytes)).is_some() {}
        }
    }

    pub fn close(&self) {
        self.inbox.closed.store(true, Release);
    }
}
