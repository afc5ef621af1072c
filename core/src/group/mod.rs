//! Groups: ordered sets of processes. One whose members are evenly spaced takes no memory per member, and a large
//! one that has a few evenly spaced runs, such as the world less some ranks, takes a few words for each run.

mod runs;

use std::sync::{Arc, OnceLock};

use weft_backend::Peer;
use weft_backend::machine::rarely;

pub(crate) use runs::Runs;

use crate::{Rank, Result, error};

/// A group of up to this size lists each member, which is quicker to read than runs.
const SHORT: u32 = 1024;
/// The most runs among which a member is sought one by one.
const FEW_RUNS: usize = 32;

#[derive(Clone, Debug)]
pub struct Group {
    size: u32,
    /// The size, or 0 if there is a list.
    spaced: u32,
    /// Member `i` is `first + i * step`, unless there is a list.
    first: u64,
    step: u64,
    list: Option<Arc<List>>,
    /// The session that it was derived from, or 0.
    session: u32,
}

/// The members are in `peers` or in `runs`, and the other is empty.
#[derive(Debug)]
struct List {
    peers: Box<[Peer]>,
    runs: Runs,
    /// The ranks in the order of their `peers`.
    sorted: OnceLock<Box<[u32]>>,
    is_of_one_job: bool,
}

impl List {
    #[inline(never)]
    fn peer_in_runs(&self, rank: Rank) -> Option<Peer> {
        (rank.0 < self.runs.len()).then(|| Peer(self.runs.get(rank.0)))
    }

    fn rank_of(&self, peer: Peer) -> Option<u32> {
        if self.peers.is_empty() {
            return self.runs.place_of(peer.0);
        }
        let peer_of = |rank: &u32| self.peers[*rank as usize];
        let sorted = self.sorted.get_or_init(|| {
            let mut ranks: Box<[u32]> = (0..self.peers.len() as u32).collect();
            ranks.sort_unstable_by_key(peer_of);
            ranks
        });
        sorted.binary_search_by_key(&peer, peer_of).ok().map(|place| sorted[place])
    }
}

/// The result of `MPI_Group_compare` and `MPI_Comm_compare`, from most alike to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Identical,
    /// Two communicators with identical groups.
    Congruent,
    /// The same members in another order.
    Similar,
    Unequal,
}

impl Group {
    pub const EMPTY: Self = Self { size: 0, spaced: 0, first: 0, step: 1, list: None, session: 0 };

    pub(crate) fn of_job(member: Peer, size: u32) -> Self {
        Self { size, spaced: size, first: member.sibling(0).0, step: 1, list: None, session: 0 }
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn session(&self) -> u32 {
        self.session
    }

    /// The same members, as a group of this session.
    pub fn in_session(self, session: u32) -> Self {
        Self { session, ..self }
    }

    fn derive(&self, peers: impl Iterator<Item = Peer>) -> Self {
        Self::from_iter(peers).in_session(self.session)
    }

    /// The process of a rank that is known to exist.
    #[inline]
    pub fn peer(&self, rank: Rank) -> Peer {
        self.find_peer(rank).expect("the rank exists")
    }

    #[inline(always)]
    pub(crate) fn find_peer(&self, rank: Rank) -> Option<Peer> {
        self.direct_peer(rank).or_else(|| self.list.as_ref()?.peer_in_runs(rank))
    }

    /// For the shortest paths: finds a process only if that takes no search.
    #[inline(always)]
    pub(crate) fn direct_peer(&self, rank: Rank) -> Option<Peer> {
        if rank.0 < self.spaced {
            return Some(Peer(self.first.wrapping_add(self.step.wrapping_mul(rank.0.into()))));
        }
        rarely();
        self.list.as_ref()?.peers.get(rank.0 as usize).copied()
    }

    /// The process of a rank that a program passed in.
    #[inline]
    pub fn checked_peer(&self, rank: Rank) -> Result<Peer> {
        #[cold]
        fn missing(rank: Rank, size: u32) -> crate::Error {
            error!(Rank, "rank {rank} does not exist: there are {size} ranks")
        }
        self.find_peer(rank).ok_or_else(|| missing(rank, self.size))
    }

    pub fn peers(&self) -> impl ExactSizeIterator<Item = Peer> + Clone {
        (0..self.size).map(|rank| self.peer(Rank(rank)))
    }

    pub fn rank_of(&self, peer: Peer) -> Option<Rank> {
        match &self.list {
            Some(list) => list.rank_of(peer).map(Rank),
            None => {
                let distance = peer.0.wrapping_sub(self.first) as i64;
                let rank = if self.step == 1 { distance } else { distance.checked_div(self.step as i64)? };
                u32::try_from(rank).ok().map(Rank).filter(|rank| rank.0 < self.size && self.peer(*rank) == peer)
            }
        }
    }

    pub fn contains(&self, peer: Peer) -> bool {
        self.rank_of(peer).is_some()
    }

    /// Whether all members were started together.
    pub fn is_of_one_job(&self) -> bool {
        self.list.as_ref().is_none_or(|list| list.is_of_one_job)
    }

    /// Whether both are known to be identical without reading their members, as a group and its clone are.
    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        let essence = |group: &Self| (group.size, group.first, group.step, group.list.as_ref().map(Arc::as_ptr));
        essence(self) == essence(other)
    }

    pub fn compare(&self, other: &Self) -> Likeness {
        if self.is_copy_of(other) || self.peers().eq(other.peers()) {
            Likeness::Identical
        } else if self.size == other.size && self.peers().all(|peer| other.contains(peer)) {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        let peers = self.peers().chain(other.peers().filter(|peer| !self.contains(*peer)));
        self.derive(peers).in_session(self.session.max(other.session))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.derive(self.peers().filter(|peer| other.contains(*peer)))
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.derive(self.peers().filter(|peer| !other.contains(*peer)))
    }

    /// The given ranks, in the given order.
    pub fn include(&self, ranks: impl IntoIterator<Item = i64>) -> Result<Self> {
        let mut named = Named::among(self);
        let member = |rank: i64| named.add(rank).map(|rank| self.peer(rank));
        Ok(ranks.into_iter().map(member).collect::<Result<Self>>()?.in_session(self.session))
    }

    pub fn exclude(&self, ranks: impl IntoIterator<Item = i64>) -> Result<Self> {
        let mut named = Named::among(self);
        ranks.into_iter().try_for_each(|rank| named.add(rank).map(drop))?;
        Ok(self.derive((0..self.size).map(Rank).filter(|rank| !named.has(*rank)).map(|rank| self.peer(rank))))
    }

    /// The ranks that triples of first, last and stride name, for `include` and `exclude`.
    pub fn ranges(triples: &[[i32; 3]]) -> Result<impl Iterator<Item = i64>> {
        let triples = triples.iter().map(|triple| triple.map(i64::from));
        if let Some([first, last, stride]) =
            triples.clone().find(|[first, last, stride]| *stride == 0 || (last - first) * stride < 0)
        {
            return Err(error!(Arg, "a stride of {stride} does not lead from rank {first} to rank {last}"));
        }
        Ok(triples
            .flat_map(|[first, last, stride]| (0..=(last - first) / stride).map(move |step| first + step * stride)))
    }
}

/// A bit for each rank of a group that a call has named.
struct Named {
    words: Vec<u64>,
    size: u32,
}

impl Named {
    fn among(group: &Group) -> Self {
        Self { words: vec![0; group.size.div_ceil(64) as usize], size: group.size }
    }

    fn has(&self, rank: Rank) -> bool {
        self.words[rank.0 as usize / 64] & 1 << (rank.0 % 64) != 0
    }

    fn add(&mut self, rank: i64) -> Result<Rank> {
        match u32::try_from(rank).ok().filter(|rank| *rank < self.size).map(Rank) {
            None => Err(error!(Rank, "rank {rank} does not exist: the group has {} ranks", self.size)),
            Some(rank) if self.has(rank) => Err(error!(Rank, "rank {rank} is named twice")),
            Some(rank) => {
                self.words[rank.0 as usize / 64] |= 1 << (rank.0 % 64);
                Ok(rank)
            }
        }
    }
}

/// The processes must be distinct.
impl FromIterator<Peer> for Group {
    fn from_iter<I: IntoIterator<Item = Peer>>(peers: I) -> Self {
        let (mut first, mut is_of_one_job) = (None, true);
        let note = |peer: &Peer| is_of_one_job &= first.get_or_insert(*peer).is_sibling_of(*peer);
        let runs: Runs = peers.into_iter().inspect(note).map(|peer| peer.0).collect();
        let (Some(Peer(first)), size) = (first, runs.len()) else { return Self::EMPTY };
        let step = if size == 1 { 1 } else { runs.get(1).wrapping_sub(first) };
        let spaced = Self { size, spaced: size, first, step, list: None, session: 0 };
        if runs.count() == 1 && is_of_one_job {
            return spaced;
        }
        let is_regular = runs.count() <= if runs.is_ascending() { size as usize / 8 } else { FEW_RUNS };
        let (peers, runs) = match size > SHORT && is_regular {
            true => (Box::default(), runs),
            false => (runs.iter().map(Peer).collect(), Runs::default()),
        };
        Self { spaced: 0, list: Some(Arc::new(List { peers, runs, sorted: OnceLock::new(), is_of_one_job })), ..spaced }
    }
}

/// Names ascending ranks in few words: `rank 3`, or `ranks 0-2, 5`.
pub fn name_ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    let ranks: Vec<u32> = ranks.into_iter().collect();
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn members() -> impl Strategy<Value = Vec<Peer>> {
        let of_two_jobs: Vec<Peer> = (0..6).chain([u64::MAX - 1, u64::MAX]).map(Peer).collect();
        subsequence(of_two_jobs, 0..6).prop_shuffle()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn groups_behave_like_plain_lists(first in members(), second in members()) {
            let (a, b) = (Group::from_iter(first.clone()), Group::from_iter(second.clone()));
            prop_assert!(a.peers().eq(first.iter().copied()));
            for peer in first.iter().chain(&second) {
                prop_assert_eq!(a.rank_of(*peer), first.iter().position(|p| p == peer).map(|at| Rank(at as u32)));
            }
            let (shared, only_first): (Vec<Peer>, Vec<Peer>) = first.iter().partition(|peer| second.contains(peer));
            prop_assert!(a.intersection(&b).peers().eq(shared));
            prop_assert!(a.difference(&b).peers().eq(only_first.clone()));
            prop_assert!(b.union(&a).peers().eq([second, only_first].concat()));
        }

        #[test]
        fn runs_behave_like_plain_lists(members in members()) {
            let runs: Runs = members.iter().map(|peer| peer.0).collect();
            prop_assert!(runs.iter().map(Peer).eq(members.iter().copied()));
            for number in (0..8).chain(u64::MAX - 3..=u64::MAX) {
                let place = members.iter().position(|peer| peer.0 == number);
                prop_assert_eq!(runs.place_of(number), place.map(|place| place as u32));
            }
        }
    }

    #[test]
    fn a_large_group_with_gaps_is_kept_as_runs_in_either_order() {
        let world = Group::of_job(Peer(0), 3000);
        let gaps = [0, 7, 8, 1500, 2998];
        let forwards = world.exclude(gaps).unwrap();
        let backwards = forwards.include((0..2995).rev()).unwrap();
        let members: Vec<Peer> = world.peers().filter(|peer| !gaps.contains(&(peer.0 as i64))).collect();
        assert!(forwards.peers().eq(members.iter().copied()) && backwards.peers().eq(members.iter().rev().copied()));
        for group in [forwards, backwards] {
            assert!(group.list.as_ref().unwrap().peers.is_empty() && group.find_peer(Rank(2995)).is_none());
            assert!(group.peers().zip(0..).all(|(peer, rank)| group.rank_of(peer) == Some(Rank(rank))));
            assert!(gaps.into_iter().chain([3000]).all(|gap| !group.contains(Peer(gap as u64))));
        }
    }

    #[test]
    fn ranges_step_both_ways_and_refuse_a_rank_twice() {
        let group = Group::of_job(Peer(0), 8);
        let picked = group.include(Group::ranges(&[[7, 2, -2], [0, 0, 5]]).unwrap()).unwrap();
        assert!(picked.peers().eq([7, 5, 3, 0].map(Peer)));
        assert!(group.include([1, 1]).is_err() && group.exclude([8]).is_err() && Group::ranges(&[[0, 3, -1]]).is_err());
    }
}
