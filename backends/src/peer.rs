//! The identity of a process, and a map keyed by it.

use std::fmt;

use hashbrown::HashMap;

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

/// State per peer: an array lookup within the job, a hash lookup beyond it. A silent peer costs one word.
pub struct PeerMap<T> {
    first: Peer,
    job: Box<[Option<Box<T>>]>,
    others: HashMap<Peer, Box<T>>,
}

impl<T> PeerMap<T> {
    /// An empty map for the process `own` of a job of `job_size` ranks.
    pub fn new(own: Peer, job_size: u32) -> Self {
        Self { first: own.sibling(0), job: (0..job_size).map(|_| None).collect(), others: HashMap::new() }
    }

    #[inline]
    fn place(&self, peer: Peer) -> usize {
        peer.0.wrapping_sub(self.first.0) as usize
    }

    /// The state of `peer`, if it has any.
    #[inline]
    pub fn get(&self, peer: Peer) -> Option<&T> {
        match self.job.get(self.place(peer)) {
            Some(slot) => slot.as_deref(),
            None => self.others.get(&peer).map(Box::as_ref),
        }
    }

    /// The state of `peer`, if it has any.
    #[inline]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut T> {
        #[cold]
        fn beyond_the_job<T>(others: &mut HashMap<Peer, Box<T>>, peer: Peer) -> Option<&mut T> {
            others.get_mut(&peer).map(Box::as_mut)
        }
        match self.job.get_mut(self.place(peer)) {
            Some(slot) => slot.as_deref_mut(),
            None => beyond_the_job(&mut self.others, peer),
        }
    }

    /// Like `get_mut`, but finds only peers of the own job, and so makes no call.
    #[inline]
    pub fn get_in_job(&mut self, peer: Peer) -> Option<&mut T> {
        self.job.get_mut(self.place(peer))?.as_deref_mut()
    }

    /// The state of `peer`, which `make` supplies the first time.
    #[inline(always)]
    pub fn get_or_insert_with(&mut self, peer: Peer, make: impl FnOnce() -> T) -> &mut T {
        let place = self.place(peer);
        if !matches!(self.job.get(place), Some(Some(_))) {
            return self.find_or_insert(peer, make);
        }
        self.job[place].as_mut().expect("it was there just now")
    }

    #[cold]
    #[inline(never)]
    fn find_or_insert(&mut self, peer: Peer, make: impl FnOnce() -> T) -> &mut T {
        match self.job.get_mut(self.place(peer)) {
            Some(slot) => slot.get_or_insert_with(|| Box::new(make())),
            None => self.others.entry(peer).or_insert_with(|| Box::new(make())),
        }
    }

    /// Takes the state of `peer` out.
    pub fn remove(&mut self, peer: Peer) -> Option<T> {
        match self.job.get_mut(self.place(peer)) {
            Some(slot) => slot.take(),
            None => self.others.remove(&peer),
        }
        .map(|state| *state)
    }

    /// Every peer that has state. This walks the whole job, so keep it out of `poll`.
    pub fn iter(&self) -> impl Iterator<Item = (Peer, &T)> {
        let job =
            self.job.iter().zip(0..).filter_map(|(slot, index)| Some((self.first.sibling(index), slot.as_deref()?)));
        job.chain(self.others.iter().map(|(peer, state)| (*peer, state.as_ref())))
    }

    /// Every peer that has state. This walks the whole job, so keep it out of `poll`.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Peer, &mut T)> {
        let first = self.first;
        let job = self.job.iter_mut().zip(0..);
        let job = job.filter_map(move |(slot, index)| Some((first.sibling(index), slot.as_deref_mut()?)));
        job.chain(self.others.iter_mut().map(|(peer, state)| (*peer, state.as_mut())))
    }
}
