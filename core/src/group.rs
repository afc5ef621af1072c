//! Groups: ordered sets of processes. One whose members are evenly spaced takes no memory per member.

use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use weft_backend::Peer;

use crate::{Rank, Result, error};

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

#[derive(Debug)]
struct List {
    peers: Box<[Peer]>,
    ranks: OnceLock<HashMap<Peer, Rank>>,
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
        if rank.0 < self.spaced {
            return Some(Peer(self.first.wrapping_add(self.step.wrapping_mul(rank.0.into()))));
        }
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
            Some(list) => list.ranks.get_or_init(|| self.peers().zip((0..).map(Rank)).collect()).get(&peer).copied(),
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
        self.list.is_none() || self.peers().all(|peer| peer.is_sibling_of(self.peer(Rank(0))))
    }

    pub fn compare(&self, other: &Self) -> Likeness {
        if self.peers().eq(other.peers()) {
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
        let mut taken = vec![false; self.size as usize];
        let member = |rank: i64| match usize::try_from(rank).ok().and_then(|rank| taken.get_mut(rank)) {
            None => Err(error!(Rank, "rank {rank} does not exist: the group has {} ranks", self.size)),
            Some(true) => Err(error!(Rank, "rank {rank} is named twice")),
            Some(taken) => {
                *taken = true;
                Ok(self.peer(Rank(rank as u32)))
            }
        };
        Ok(ranks.into_iter().map(member).collect::<Result<Self>>()?.in_session(self.session))
    }

    pub fn exclude(&self, ranks: impl IntoIterator<Item = i64>) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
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

/// The processes must be distinct.
impl FromIterator<Peer> for Group {
    fn from_iter<I: IntoIterator<Item = Peer>>(peers: I) -> Self {
        let peers: Box<[Peer]> = peers.into_iter().collect();
        let (first, step) = match *peers {
            [] => return Self::EMPTY,
            [only] => (only, 1),
            [first, second, ..] => (first, second.0.wrapping_sub(first.0)),
        };
        let spaced =
            Self { size: peers.len() as u32, spaced: peers.len() as u32, first: first.0, step, list: None, session: 0 };
        if spaced.peers().eq(peers.iter().copied()) && peers.iter().all(|peer| peer.is_sibling_of(first)) {
            return spaced;
        }
        Self { spaced: 0, list: Some(Arc::new(List { peers, ranks: OnceLock::new() })), ..spaced }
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
    }

    #[test]
    fn ranges_step_both_ways_and_refuse_a_rank_twice() {
        let group = Group::of_job(Peer(0), 8);
        let picked = group.include(Group::ranges(&[[7, 2, -2], [0, 0, 5]]).unwrap()).unwrap();
        assert!(picked.peers().eq([7, 5, 3, 0].map(Peer)));
        assert!(group.include([1, 1]).is_err() && group.exclude([8]).is_err() && Group::ranges(&[[0, 3, -1]]).is_err());
    }
}
