//! What an origin has under way at each target of a window.

use hashbrown::HashMap;
use smallvec::SmallVec;
use weft_backend::Peer;

use crate::Rank;
use crate::op::{Counter, Link, Ops};

/// So many targets are kept even while they are idle, since a program that has few uses them again and again.
const KEPT: usize = 8;

/// What has gone to a target, and is not known to have taken effect there.
pub mod unconfirmed {
    pub const MESSAGES: u8 = 1;
    pub const PUTS: u8 = 2;
    /// An accumulate is among the messages, so one that was applied directly could overtake it.
    pub const ACCUMULATES: u8 = 4;
}

pub struct Outstanding {
    rank: Rank,
    pub peer: Peer,
    pub pending: Counter,
    pub unconfirmed: u8,
    /// The backend that has taken puts.
    pub put_link: Link,
    /// The puts in messages since the last flush, and whether that flush followed just one.
    pub puts: u8,
    pub flushes_each_put: bool,
}

/// The targets that this rank has sent anything to lately.
#[derive(Default)]
pub struct UsedTargets {
    all: Vec<Outstanding>,
    places: HashMap<Rank, usize>,
    /// The place that was looked up last. One access looks its target up many times.
    recent: usize,
}

impl UsedTargets {
    #[inline(always)]
    pub fn find(&mut self, rank: Rank) -> Option<&mut Outstanding> {
        #[inline(never)]
        fn look_up(places: &HashMap<Rank, usize>, rank: Rank) -> Option<usize> {
            places.get(&rank).copied()
        }
        if self.all.get(self.recent).is_none_or(|target| target.rank != rank) {
            self.recent = look_up(&self.places, rank)?;
        }
        self.all.get_mut(self.recent)
    }

    #[inline(always)]
    pub fn find_or_add(&mut self, rank: Rank, ops: &mut Ops, peer: impl FnOnce() -> Peer) -> &mut Outstanding {
        if self.find(rank).is_none() {
            self.add(rank, peer(), ops);
        }
        &mut self.all[self.recent]
    }

    #[cold]
    fn add(&mut self, rank: Rank, peer: Peer, ops: &mut Ops) {
        self.recent = self.all.len();
        self.places.insert(rank, self.recent);
        self.all.push(Outstanding {
            rank,
            peer,
            pending: ops.new_counter(),
            unconfirmed: 0,
            put_link: Link::default(),
            puts: 0,
            flushes_each_put: false,
        });
    }

    /// The ranks at which anything is pending or unconfirmed. The others are forgotten unless they are few, so that the
    /// next call visits little more than these and those that have been used since.
    pub fn busy(&mut self, ops: &mut Ops) -> SmallVec<[Rank; 8]> {
        let is_busy = |target: &Outstanding, ops: &Ops| target.unconfirmed != 0 || ops.counted(target.pending) > 0;
        if self.all.len() > KEPT {
            self.all.retain(|target| {
                is_busy(target, ops) || {
                    ops.free_counter(target.pending);
                    false
                }
            });
            self.all.shrink_to(4 * self.all.len() + 2 * KEPT);
            self.places = self.all.iter().enumerate().map(|(place, target)| (target.rank, place)).collect();
        }
        let mut ranks = SmallVec::new();
        self.all.iter().filter(|target| is_busy(target, ops)).for_each(|target| ranks.push(target.rank));
        ranks
    }

    /// Accesses may have been lost with a dead target, so the next flush must try to confirm them, and fail.
    pub fn note_death(&mut self, dead: Peer) {
        let targets = self.all.iter_mut().filter(|target| target.peer == dead);
        targets.for_each(|target| target.unconfirmed |= unconfirmed::MESSAGES);
    }

    pub fn close(self, ops: &mut Ops) {
        self.all.into_iter().for_each(|target| ops.free_counter(target.pending));
    }
}
