//! The members of a communicator in one order that all of them see, and the two shapes in which notices travel among
//! them. Both shapes close up around members that are gone.

use std::iter::successors;

use weft_backend::Peer;

use crate::{Group, Rank};

pub struct Members {
    pub local: Group,
    pub remote: Option<Group>,
}

impl Members {
    /// Whom the communicator's ranks name.
    pub fn targets(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.local)
    }

    /// 1 if the local group comes second, and otherwise 0.
    pub fn side(&self) -> usize {
        self.remote.as_ref().is_some_and(|remote| remote.peer(Rank(0)) < self.local.peer(Rank(0))).into()
    }

    pub fn contains(&self, peer: Peer) -> bool {
        self.local.contains(peer) || self.remote.as_ref().is_some_and(|remote| remote.contains(peer))
    }

    pub fn are_of_one_job(&self) -> bool {
        let targets = self.targets();
        self.local.is_of_one_job()
            && targets.is_of_one_job()
            && targets.peer(Rank(0)).is_sibling_of(self.local.peer(Rank(0)))
    }

    /// The shapes as `own` sees them.
    pub fn seen_by<F: Fn(Peer) -> bool>(&self, own: Peer, is_gone: F) -> Overlay<'_, F> {
        let groups = if self.side() == 0 { [&self.local, self.targets()] } else { [self.targets(), &self.local] };
        let size = self.local.size() + self.remote.as_ref().map_or(0, Group::size);
        let rank = self.local.rank_of(own).expect("a communicator holds its own process").0;
        Overlay { groups, size, own: rank + self.side() as u32 * groups[0].size(), is_gone }
    }
}

pub struct Overlay<'a, F> {
    groups: [&'a Group; 2],
    size: u32,
    own: u32,
    is_gone: F,
}

impl<F: Fn(Peer) -> bool> Overlay<'_, F> {
    fn peer(&self, place: u32) -> Peer {
        let [first, second] = self.groups;
        place.checked_sub(first.size()).map_or_else(|| first.peer(Rank(place)), |rank| second.peer(Rank(rank)))
    }

    fn present(&self, place: u32) -> Option<Peer> {
        Some(self.peer(place)).filter(|peer| !(self.is_gone)(*peer))
    }

    /// The next member round the ring.
    pub fn successor(&self) -> Option<Peer> {
        (1..self.size).find_map(|distance| self.present((self.own + distance) % self.size))
    }

    /// Whom a notice is passed on to. The powers of two make it quick, and the successor makes it certain.
    pub fn neighbours(&self) -> Vec<Peer> {
        let distances = successors(Some(2), |distance| Some(2 * distance)).take_while(|distance| *distance < self.size);
        let further = distances.filter_map(|distance| self.present((self.own + distance) % self.size));
        let successor = self.successor();
        successor.into_iter().chain(further.filter(|peer| Some(*peer) != successor)).collect()
    }

    /// The topmost members that are present, in the subtrees of a binary tree at these places.
    fn tops(&self, mut places: Vec<u32>) -> Vec<u32> {
        let mut tops = Vec::new();
        while let Some(place) = places.pop() {
            match place < self.size {
                true if self.present(place).is_some() => tops.push(place),
                true => places.extend([2 * place + 1, 2 * place + 2]),
                false => {}
            }
        }
        tops
    }

    /// The nearest ancestor that is present, or else the root, which is the first member that is. `None` at the root.
    pub fn parent(&self) -> Option<Peer> {
        let mut ancestors = successors(Some(self.own), |place| Some(place.checked_sub(1)? / 2)).skip(1);
        ancestors.find_map(|place| self.present(place)).or_else(|| (0..self.own).find_map(|place| self.present(place)))
    }

    /// The members whose nearest ancestor is this one.
    pub fn children(&self) -> Vec<Peer> {
        self.tops(vec![2 * self.own + 1, 2 * self.own + 2]).into_iter().map(|place| self.peer(place)).collect()
    }

    /// For the root: the other members that have no ancestor left.
    pub fn orphans(&self) -> Vec<Peer> {
        self.tops(vec![0]).into_iter().filter(|place| *place != self.own).map(|place| self.peer(place)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_is_gone_the_rest_form_one_tree_and_one_ring() {
        let (first, second) = (Group::from_iter((0..4).map(Peer)), Group::from_iter((4..9).map(Peer)));
        for gone in 0..(1u32 << 9) - 1 {
            let is_gone = |peer: Peer| gone & 1 << peer.0 != 0;
            let living: Vec<Peer> = (0..9).map(Peer).filter(|peer| !is_gone(*peer)).collect();
            let members = |own: Peer| match first.contains(own) {
                true => Members { local: first.clone(), remote: Some(second.clone()) },
                false => Members { local: second.clone(), remote: Some(first.clone()) },
            };
            for (place, &own) in living.iter().enumerate() {
                let (view, next) = (members(own), living[(place + 1) % living.len()]);
                let overlay = view.seen_by(own, is_gone);
                assert_eq!(overlay.successor(), Some(next).filter(|next| *next != own));
                assert_eq!(overlay.parent().is_none(), place == 0);
                let mut below = [overlay.children(), if place == 0 { overlay.orphans() } else { Vec::new() }].concat();
                below.sort_unstable();
                let is_below = |other: &Peer| members(*other).seen_by(*other, is_gone).parent() == Some(own);
                assert_eq!(below, living.iter().copied().filter(is_below).collect::<Vec<_>>());
            }
        }
    }
}
