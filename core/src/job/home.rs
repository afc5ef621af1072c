//! Spreads ranks evenly over the cores that they outnumber, without binding them.
//!
//! The kernel takes five ranks on one core and three on another for balanced, and a job that runs in step then goes at
//! the pace of the five. So a rank that waits returns to its home core now and then. The kernel stays free to move one
//! that computes while others sleep.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::Job;

/// A move takes about as long as a few dozen yields.
const YIELDS_PER_LOOK: u32 = 512;

pub struct Home {
    core: u16,
    yields: AtomicU32,
}

impl Home {
    /// For the rank at `place` among so many that share `cores`. `None` unless they divide evenly: otherwise the
    /// kernel does better, by letting them take turns.
    pub fn new(place: usize, ranks: usize, cores: &[u16]) -> Option<Self> {
        let is_even = cores.len() > 1 && ranks.is_multiple_of(cores.len());
        is_even.then(|| Self { core: cores[place * cores.len() / ranks], yields: AtomicU32::new(0) })
    }
}

impl Job {
    /// Offers the core of a thread that waits to others.
    #[inline(never)]
    pub fn yield_now(&self) {
        if let Some(Home { core, yields }) = self.membership().and_then(|membership| membership.home.as_ref()) {
            // Threads may lose a count, which does no harm.
            let count = yields.load(Relaxed);
            yields.store(count.wrapping_add(1), Relaxed);
            if count.is_multiple_of(YIELDS_PER_LOOK) {
                self.system.move_to(*core);
            }
        }
        self.system.yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::{Linux, System};

    #[test]
    fn ranks_that_divide_evenly_share_each_core_with_their_neighbours() {
        let homes = |ranks, cores: &[u16]| -> Option<Vec<u16>> {
            (0..ranks).map(|place| Home::new(place, ranks, cores).map(|home| home.core)).collect()
        };
        assert_eq!(homes(6, &[2, 3, 8]), Some(vec![2, 2, 3, 3, 8, 8]));
        assert_eq!((homes(5, &[0, 1]), homes(4, &[7])), (None, None));
    }

    #[test]
    fn a_move_leaves_the_thread_its_mask() {
        let before = Linux.allowed_cores();
        for core in before.iter().copied().chain([1000]) {
            Linux.move_to(core);
            assert_eq!(Linux.allowed_cores(), before);
        }
    }
}
