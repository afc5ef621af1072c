//! The handshake that lets a rank sleep without missing a message, and without a fence in every send.
//!
//! Going to sleep is "raise a flag, then look for work"; sending is "publish work, then look at the flag". Each side
//! needs a fence between its two steps. While a rank's word is zero, senders leave theirs out. The rank that then wants
//! to sleep sets `FENCED` and makes the kernel fence all of them at once. `FENCED` stays until the rank has been awake
//! for a while, so one that sleeps often does not interrupt the whole machine each time.
//!
//! A sender that sleeps until its receiver makes room uses the same word the other way round.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use super::machine::{AtomicU32, AtomicU64, WAITERS, fence, heavy_fence, light_fence};
use super::ring::CachePadded;

/// Whoever publishes anything, the owner included, must fence before trusting the other bits.
const FENCED: u32 = 1;
/// The owner's doorbell must be rung. Whoever clears this bit does so. It is set only together with `FENCED`.
const ASLEEP: u32 = 2;
/// `waiters` may hold a doorbell.
const WANTED: u32 = 4;

/// One rank's flags, in memory that all its senders map.
#[repr(C)]
pub struct SleepFlags {
    pub word: CachePadded<AtomicU32>,
    /// The doorbells of senders that sleep until the owner makes room, and zeroes. Only the owner empties a place.
    pub waiters: [AtomicU64; WAITERS],
}

impl SleepFlags {
    /// For the owner, before any sender knows of it: senders start out using fences.
    pub fn start(&self) {
        self.word.0.store(FENCED, Relaxed);
    }

    /// For a sender that has just published: true if it needs neither a fence nor a wake-up. That requires all flags to
    /// be clear, and the sender's process to be registered for `membarrier`, in which case `unregistered` is zero.
    #[inline(always)]
    pub fn can_skip_wake(&self, unregistered: u32) -> bool {
        light_fence();
        self.word.0.load(Relaxed) | unregistered == 0
    }

    /// For a sender, after publishing and a full fence: true for the one sender that must ring the owner's doorbell.
    #[inline]
    pub fn claim_wake(&self) -> bool {
        self.word.0.load(Relaxed) & ASLEEP != 0 && self.word.0.fetch_and(!ASLEEP, Relaxed) & ASLEEP != 0
    }

    /// For the owner: from now on, either it sees what a sender publishes, or that sender rings. False if the kernel
    /// refused the fence that this needs.
    pub fn fall_asleep(&self) -> bool {
        let before = self.word.0.fetch_or(FENCED | ASLEEP, SeqCst);
        fence(SeqCst);
        before & FENCED != 0 || heavy_fence()
    }

    /// For the owner: ends a sleep. True if a sender had already done so.
    pub fn wake_up(&self) -> bool {
        self.word.0.load(Relaxed) & ASLEEP == 0 || self.word.0.fetch_and(!ASLEEP, Relaxed) & ASLEEP == 0
    }

    /// Lets senders skip their fences. The owner must be awake, registered for `membarrier`, and allowed to call it.
    pub fn relax(&self) {
        if self.word.0.load(Relaxed) & FENCED != 0 {
            self.word.0.fetch_and(!FENCED, SeqCst);
        }
    }

    /// For a sender: from now on, either it sees the room that the owner makes, or the owner rings `doorbell`. False if
    /// that cannot be promised.
    pub fn await_room(&self, doorbell: u64) -> bool {
        let from = (doorbell % WAITERS as u64) as usize;
        let listed = self.waiters[from..].iter().chain(&self.waiters[..from]).any(|place| {
            // An exchange even where the doorbell is listed already, so that the owner's emptying is ordered against
            // it.
            let held = if place.load(Relaxed) == doorbell { doorbell } else { 0 };
            place.compare_exchange(held, doorbell, AcqRel, Relaxed).is_ok()
        });
        let before = self.word.0.fetch_or(WANTED, SeqCst);
        fence(SeqCst);
        listed && (before & FENCED != 0 || heavy_fence())
    }

    /// For the owner, after making room, if any flag is set: calls `ring` for each sender that waits for room.
    pub fn release_waiters(&self, mut ring: impl FnMut(u64)) {
        fence(SeqCst);
        if self.word.0.load(Relaxed) & WANTED != 0 {
            self.word.0.fetch_and(!WANTED, Acquire);
            self.waiters.iter().filter(|place| place.load(Relaxed) != 0).for_each(|place| ring(place.swap(0, AcqRel)));
        }
    }
}
