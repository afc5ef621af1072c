//! Tells whether another member's core is far from this one, by timing a line that it has written.
//!
//! The machine's topology would not do: a virtual one hides it, and moves its cores.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The limit of a saturating counter of slow samples. It takes about half as many to change the answer, since a single
/// one may have met an interrupt.
const SURE: u8 = 5;

#[derive(Clone, Copy, Default)]
pub struct DistanceProbe {
    far: Duration,
    last_seen: u32,
    evidence: u8,
}

impl DistanceProbe {
    pub fn new(far: Duration) -> Self {
        Self { far, ..Self::default() }
    }

    /// Whether loads from `probe_line`, which the other member changes now and then, take at least `far`.
    pub fn is_far(&mut self, probe_line: &AtomicU32) -> bool {
        let (earlier, before) = (Instant::now(), Instant::now());
        let seen = probe_line.load(Relaxed);
        let taken = before.elapsed().saturating_sub(before - earlier);
        self.weigh(seen, taken >= self.far)
    }

    fn weigh(&mut self, seen: u32, slow: bool) -> bool {
        // A line that has not changed came from this core's own cache.
        if std::mem::replace(&mut self.last_seen, seen) != seen {
            self.evidence = if slow { SURE.min(self.evidence + 1) } else { self.evidence.saturating_sub(1) };
        }
        self.evidence > SURE / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_a_run_of_new_samples_and_ignores_strays_and_repeats() {
        let mut distance = DistanceProbe::default();
        let mut weigh = |samples: &[(u32, bool)]| Vec::from_iter(samples.iter().map(|s| distance.weigh(s.0, s.1)));
        assert_eq!(weigh(&[(1, true), (2, true), (3, true), (4, true), (5, true)]), [false, false, true, true, true]);
        assert_eq!(weigh(&[(5, false), (5, false), (5, false), (6, false), (7, true), (8, true)]), [true; 6]);
        assert_eq!(weigh(&[(9, false), (10, false), (11, false)]), [true, true, false]);
    }
}
