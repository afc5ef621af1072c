//! The words that guard one rank's part of a window. They lie in memory that the ranks of its node share.
//!
//! The epoch lock is a ticket lock for readers and writers. Taking it costs one atomic, and it is granted in the order
//! of asking, so nobody starves. The owner draws the tickets of origins that cannot map these words.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

// The model check puts its own atomics in the place of these.
use super::{AtomicBool, AtomicU64, LockKind, Rank};

/// Both counters hold exclusive locks in their middle bits and shared ones above those. They wrap alike. The low bits of
/// `released` count the origins that have parked, which only those that use a card's atomics do.
pub const PARKED: u64 = 1;
const EXCLUSIVE: u64 = 1 << 21;
const SHARED: u64 = 1 << 42;
/// Where a card finds the counters.
pub const ASKED: usize = std::mem::offset_of!(Control, asked);
pub const RELEASED: usize = std::mem::offset_of!(Control, released);

/// All zeroes is its initial state. Each part has its own pair of cache lines.
#[repr(C, align(128))]
#[derive(Default)]
pub struct Control {
    /// How many locks have been asked for.
    asked: AtomicU64,
    /// How many have been released. It never passes `asked`.
    released: AtomicU64,
    /// Bit `rank % 64` asks whoever releases next to wake that rank. The releaser clears it.
    waiting: AtomicU64,
    /// How many regions have been detached.
    detaches: Apart<AtomicU64>,
    /// Held for each piece of an accumulate, whoever applies it, and never across a call to anything that may wait.
    updating: Apart<AtomicBool>,
}

#[repr(C, align(128))]
#[derive(Default)]
struct Apart<T>(T);

/// A place in line for the epoch lock.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub kind: LockKind,
    /// The count of the locks that were asked for earlier.
    pub before: u64,
}

impl Ticket {
    /// Whether it holds the lock at this count of releases.
    #[inline]
    pub fn is_served_at(self, released: u64) -> bool {
        let awaited = if self.kind == LockKind::Shared { SHARED - EXCLUSIVE } else { !(EXCLUSIVE - 1) };
        (released ^ self.before) & awaited == 0
    }

    /// Whether it is served no later than another that waits. Shared tickets between two exclusive ones are served at once.
    pub fn precedes(self, other: Self) -> bool {
        let exclusive_between = (other.before.wrapping_sub(self.before) << (64 - SHARED.ilog2())) as i64;
        exclusive_between > 0 || exclusive_between == 0 && self.kind == LockKind::Shared
    }
}

pub fn parked_in(released: u64) -> u64 {
    released % EXCLUSIVE
}

/// The ranks that asked to be woken.
#[derive(Clone, Copy)]
pub struct Waiters(u64);

impl Waiters {
    #[inline]
    pub fn any(self) -> bool {
        self.0 != 0
    }

    pub fn may_include(self, rank: Rank) -> bool {
        self.0 & bit(rank) != 0
    }
}

fn bit(rank: Rank) -> u64 {
    1 << (rank.0 % 64)
}

#[inline]
pub fn weight(kind: LockKind) -> u64 {
    if kind == LockKind::Shared { SHARED } else { EXCLUSIVE }
}

impl Control {
    #[inline]
    pub fn draw(&self, kind: LockKind) -> Ticket {
        Ticket { kind, before: self.asked.fetch_add(weight(kind), SeqCst) }
    }

    /// Whether the ticket now holds the lock.
    #[inline]
    pub fn admits(&self, ticket: Ticket) -> bool {
        ticket.is_served_at(self.released.load(SeqCst))
    }

    /// Like `admits`, but after a "no" the next release wakes `rank`.
    pub fn admits_or_wakes(&self, ticket: Ticket, rank: Rank) -> bool {
        if self.waiting.load(SeqCst) & bit(rank) == 0 && !self.admits(ticket) {
            self.waiting.fetch_or(bit(rank), SeqCst);
        }
        self.admits(ticket)
    }

    #[inline]
    #[must_use]
    pub fn release(&self, kind: LockKind) -> Waiters {
        self.released.fetch_add(weight(kind), SeqCst);
        Waiters(if self.waiting.load(SeqCst) == 0 { 0 } else { self.waiting.swap(0, SeqCst) })
    }

    /// What an origin knows of this rank's regions holds until this number changes.
    pub fn detaches(&self) -> u64 {
        self.detaches.0.load(Acquire)
    }

    pub fn note_detach(&self) {
        self.detaches.0.fetch_add(1, Release);
    }

    /// Runs `update` while no other accumulate touches this rank's memory.
    #[inline(always)]
    pub fn exclusively(&self, update: impl FnOnce()) {
        if self.updating.0.swap(true, Acquire) {
            self.contend();
        }
        update();
        self.updating.0.store(false, Release);
    }

    /// The holder is busy with a bounded piece of work, or has lost its core.
    #[cold]
    #[inline(never)]
    fn contend(&self) {
        const SPINS: u32 = 200;
        let mut turns = 0u32;
        while self.updating.0.load(Relaxed) || self.updating.0.swap(true, Acquire) {
            turns = turns.saturating_add(1);
            if turns < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }
}
