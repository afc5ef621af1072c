//! The identity of a process, and a map keyed by it.

use std::fmt;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::compiler_fence;

use hashbrown::HashMap;

use crate::machine::rarely;

/// A process, in this job or another. The low 24 bits are its rank in its job; the rest is the job's random number.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u64);

impl Peer {
    /// The most ranks that one job can have.
    pub const MAX_RANKS: u32 = 1 << 24;

    /// The process's rank in its own job.
    #[inline]
    pub const fn index(self) -> u32 {
        self.0 as u32 % Self::MAX_RANKS
    }

    /// The process of rank `index` in the same job as this one.
    #[inline]
    pub const fn sibling(self, index: u32) -> Self {
        Self(self.0 - self.index() as u64 + index as u64)
    }

    /// Whether both processes were started as one job.
    #[inline]
    pub const fn is_sibling_of(self, other: Self) -> bool {
        self.sibling(0).0 == other.sibling(0).0
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "rank {}", self.index())
    }
}

/// A job of up to this many ranks has a slot for each from the start.
const FLAT: u32 = 4096;
/// A larger one gets its slots in pages of this many, as peers appear.
const PAGE: usize = 128;

type Slot<T> = Option<Box<T>>;

/// State per peer: an array lookup within the job, a hash lookup beyond it. In a large job, silent peers cost one word
/// for every 128.
pub struct PeerMap<T> {
    first: Peer,
    /// One of these two is empty.
    flat: Box<[Slot<T>]>,
    pages: Box<[Slot<[Slot<T>; PAGE]>]>,
    others: HashMap<Peer, Box<T>>,
}

impl<T> PeerMap<T> {
    /// An empty map for the process `own` of a job of `job_size` ranks.
    pub fn new(own: Peer, job_size: u32) -> Self {
        let (flat, pages) = if job_size <= FLAT { (job_size, 0) } else { (0, job_size.div_ceil(PAGE as u32)) };
        let (flat, pages) = ((0..flat).map(|_| None).collect(), (0..pages).map(|_| None).collect());
        Self { first: own.sibling(0), flat, pages, others: HashMap::new() }
    }

    #[inline]
    fn place(&self, peer: Peer) -> usize {
        peer.0.wrapping_sub(self.first.0) as usize
    }

    /// The state of `peer`, if it has any.
    #[inline]
    pub fn get(&self, peer: Peer) -> Option<&T> {
        let place = self.place(peer);
        match (self.flat.get(place), self.pages.get(place / PAGE)) {
            (Some(slot), _) => slot.as_deref(),
            (None, Some(page)) => page.as_ref()?[place % PAGE].as_deref(),
            (None, None) => self.others.get(&peer).map(Box::as_ref),
        }
    }

    /// The state of `peer`, if it has any.
    #[inline]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut T> {
        #[cold]
        fn look_further<T>(map: &mut PeerMap<T>, peer: Peer) -> Option<&mut T> {
            let place = map.place(peer);
            match map.pages.get_mut(place / PAGE) {
                Some(page) => page.as_mut()?[place % PAGE].as_deref_mut(),
                None => map.others.get_mut(&peer).map(Box::as_mut),
            }
        }
        let place = self.place(peer);
        if place < self.flat.len() { self.flat[place].as_deref_mut() } else { look_further(self, peer) }
    }

    /// Like `get_mut`, but finds only peers of the own job, and so makes no call.
    #[inline(always)]
    pub fn get_in_job(&mut self, peer: Peer) -> Option<&mut T> {
        let place = self.place(peer);
        match self.flat.get_mut(place) {
            Some(slot) => slot.as_deref_mut(),
            None => {
                rarely();
                let found = self.pages.get_mut(place / PAGE)?.as_mut()?[place % PAGE].as_deref_mut();
                // Otherwise the compiler shares this last load with the other arm, which costs that an instruction.
                compiler_fence(Acquire);
                found
            }
        }
    }

    /// The state of `peer`, which `make` supplies the first time.
    #[inline(always)]
    pub fn get_or_insert_with(&mut self, peer: Peer, make: impl FnOnce() -> T) -> &mut T {
        let place = self.place(peer);
        if !matches!(self.flat.get(place), Some(Some(_))) {
            return self.find_or_insert(peer, make);
        }
        self.flat[place].as_mut().expect("it was there just now")
    }

    #[cold]
    #[inline(never)]
    fn find_or_insert(&mut self, peer: Peer, make: impl FnOnce() -> T) -> &mut T {
        let place = self.place(peer);
        let slot = match (self.flat.get_mut(place), self.pages.get_mut(place / PAGE)) {
            (Some(slot), _) => slot,
            (None, Some(page)) => &mut page.get_or_insert_with(|| Box::new([const { None }; PAGE]))[place % PAGE],
            (None, None) => return self.others.entry(peer).or_insert_with(|| Box::new(make())),
        };
        slot.get_or_insert_with(|| Box::new(make()))
    }

    /// Takes the state of `peer` out.
    pub fn remove(&mut self, peer: Peer) -> Option<T> {
        let place = self.place(peer);
        match (self.flat.get_mut(place), self.pages.get_mut(place / PAGE)) {
            (Some(slot), _) => slot.take(),
            (None, Some(page)) => page.as_mut()?[place % PAGE].take(),
            (None, None) => self.others.remove(&peer),
        }
        .map(|state| *state)
    }

    /// Every peer that has state. This walks every slot, so keep it out of `poll`.
    pub fn iter(&self) -> impl Iterator<Item = (Peer, &T)> {
        let pages = self.pages.iter().zip((0..).step_by(PAGE));
        let paged = pages.filter_map(|(page, start)| Some(page.as_ref()?.iter().zip(start..))).flatten();
        let job = self.flat.iter().zip(0..).chain(paged);
        let job = job.filter_map(|(slot, index)| Some((self.first.sibling(index), slot.as_deref()?)));
        job.chain(self.others.iter().map(|(peer, state)| (*peer, state.as_ref())))
    }

    /// Every peer that has state. This walks every slot, so keep it out of `poll`.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Peer, &mut T)> {
        let (first, pages) = (self.first, self.pages.iter_mut().zip((0..).step_by(PAGE)));
        let paged = pages.filter_map(|(page, start)| Some(page.as_mut()?.iter_mut().zip(start..))).flatten();
        let job = self.flat.iter_mut().zip(0..).chain(paged);
        let job = job.filter_map(move |(slot, index)| Some((first.sibling(index), slot.as_deref_mut()?)));
        job.chain(self.others.iter_mut().map(|(peer, state)| (*peer, state.as_mut())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_finds_its_peers_in_a_small_job_in_a_large_one_and_beyond() {
        for size in [3, FLAT, 100_000] {
            let (own, stranger) = (Peer(1 << 24), Peer(1));
            let (peers, mut map) = ([own, own.sibling(size - 1), stranger], PeerMap::new(own, size));
            peers.into_iter().for_each(|peer| _ = map.get_or_insert_with(peer, || peer.0));
            assert!(map.iter().map(|(peer, state)| (peer, *state)).eq(peers.map(|peer| (peer, peer.0))));
            assert!(map.iter_mut().map(|(peer, _)| peer).eq(peers));
            for peer in peers {
                assert_eq!((map.get(peer).copied(), map.get_mut(peer).copied()), (Some(peer.0), Some(peer.0)));
                assert_eq!(map.get_in_job(peer).is_some(), peer != stranger);
                assert_eq!(
                    (map.remove(peer), map.get(peer), map.get(own.sibling(size / 2))),
                    (Some(peer.0), None, None)
                );
            }
        }
    }
}
