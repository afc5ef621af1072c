//! Deals ranks to the hosts' slots.

use std::collections::{HashMap, VecDeque};

use super::{Numbering, Placement};
use crate::mpiexec::hosts::{self, Entry};

/// The slots of a list of hosts. None is dealt twice before all have been dealt.
pub struct Deck {
    entries: Vec<Entry>,
    /// The indices of those that have slots left, with how many, in the order of their turns.
    left: VecDeque<(usize, u32)>,
    by_host: bool,
    numbering: Numbering,
}

impl Deck {
    /// There is at least one entry. `slots` may replace a host's count.
    pub fn new(mut entries: Vec<Entry>, placement: &Placement, slots: impl Fn(&Entry) -> Option<u32>) -> Self {
        if placement.by_host || slots(&entries[0]).is_some() {
            entries = hosts::merged(entries);
        }
        entries.iter_mut().for_each(|entry| entry.slots = slots(entry).unwrap_or(entry.slots).max(1));
        let mut deck =
            Self { entries, left: VecDeque::new(), by_host: placement.by_host, numbering: placement.numbering };
        deck.start_over();
        deck
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn slots(&self) -> u64 {
        self.entries.iter().map(|entry| u64::from(entry.slots)).sum()
    }

    /// The slots that this round has not dealt.
    pub fn free(&self) -> Vec<Entry> {
        self.left.iter().map(|&(entry, slots)| Entry { slots, ..self.entries[entry].clone() }).collect()
    }

    /// The entries of the next ranks, by index and in the order of the ranks' numbers.
    pub fn deal(&mut self, ranks: usize) -> Vec<usize> {
        let mut dealt: Vec<usize> = (0..ranks).map(|_| self.next_slot()).collect();
        if self.numbering != Numbering::AsDealt {
            // For each host, its place among the hosts, and how many ranks it has so far.
            let mut seen: HashMap<String, (usize, usize)> = HashMap::new();
            let key = |entry: usize| {
                let next = seen.len();
                let (host, ranks) = seen.entry(hosts::identity(&self.entries[entry].name)).or_insert((next, 0));
                *ranks += 1;
                (if self.numbering == Numbering::HostsInTurn { *ranks } else { 0 }, *host, entry)
            };
            let mut keyed: Vec<_> = dealt.into_iter().map(key).collect();
            keyed.sort_unstable();
            dealt = keyed.into_iter().map(|(.., entry)| entry).collect();
        }
        dealt
    }

    fn start_over(&mut self) {
        self.left = self.entries.iter().map(|entry| entry.slots).enumerate().collect();
    }

    fn next_slot(&mut self) -> usize {
        if self.left.is_empty() {
            self.start_over();
        }
        self.left[0].1 -= 1;
        let (entry, slots) = self.left[0];
        if slots == 0 {
            self.left.pop_front();
        } else if self.by_host {
            self.left.rotate_left(1);
        }
        entry
    }
}
