//! Who is writing in a shared ring, so that its reader can pass over the slot of a writer that has died.
//!
//! Each writer has a line in the reader's memory. Before it tries to take a slot, it notes there the position that
//! follows. So whoever holds a slot is among those whose claims name it, and if all of those are dead, nobody will
//! commit it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::doorbell;

/// The writers that one ring can account for. With more, its reader passes over nothing.
const WRITERS: usize = 2048;

#[repr(C, align(64))]
struct Claim {
    doorbell: AtomicU64,
    /// The position after the slot that the writer last tried to take.
    end: AtomicU64,
}

/// All zeroes are a ring without writers.
#[repr(C)]
pub struct Claims {
    taken: AtomicUsize,
    claims: [Claim; WRITERS],
}

impl Claims {
    /// Gives a writer its number.
    pub fn enrol(&self, doorbell: u64) -> usize {
        let writer = self.taken.fetch_add(1, Relaxed);
        self.claims.get(writer).inspect(|claim| claim.doorbell.store(doorbell, Relaxed));
        writer
    }

    #[inline]
    pub fn note(&self, writer: usize, end: u64) {
        self.claims.get(writer).inspect(|claim| claim.end.store(end, Release));
    }

    /// The claims that `is_on_slot` picks, if none of them is a living writer's.
    pub fn of_the_dead(&self, is_on_slot: impl Fn(u64) -> bool) -> Option<Vec<u64>> {
        let claims = self.claims.get(..self.taken.load(Relaxed))?.iter();
        let on_slot = claims.map(|claim| (claim.end.load(Acquire), claim)).filter(|(end, _)| is_on_slot(*end));
        on_slot.map(|(end, claim)| doorbell::is_gone(claim.doorbell.load(Relaxed)).then_some(end)).collect()
    }
}
