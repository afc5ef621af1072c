//! The orderly end of a connected job, which a backend may report as the loss of its ranks.
//!
//! A job whose ranks have all come to `MPI_Finalize` says so to each process that has shared a communicator with it, and
//! closes when those have answered. A rank of it that is lost after that has *left*: no failure comes of that.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use weft_backend::Peer;

use super::Members;
use super::notice::Notice;
use crate::net::Net;

#[derive(Default)]
pub struct Endings {
    /// The sorted members of each communicator of several jobs. Freeing one does not part them, so it stays.
    joined: BTreeSet<Vec<Peer>>,
    /// The jobs that have come to their end, by their first ranks, each with those of its ranks that had died before.
    ended: HashMap<Peer, Vec<Peer>>,
    /// Those that this rank has told, and that have not answered.
    awaited: HashSet<Peer>,
}

impl Endings {
    pub fn join(&mut self, net: &Net, members: &Members) {
        self.forget(net, |peer| net.is_dead(peer));
        let mut peers: Vec<Peer> = members.local.union(members.targets()).peers().collect();
        peers.sort_unstable();
        self.joined.insert(peers);
    }

    /// Forgets the communicators whose members in other jobs are all gone.
    pub fn forget(&mut self, net: &Net, is_gone: impl Fn(Peer) -> bool) {
        let own = net.job().own();
        self.joined.retain(|members| members.iter().any(|peer| !peer.is_sibling_of(own) && !is_gone(*peer)));
    }

    /// Tells this rank's share of the other jobs' processes. `dead` is the same on all of this job's survivors.
    pub fn announce(&mut self, net: &mut Net, dead: &[Peer]) {
        let own = net.job().own();
        for members in std::mem::take(&mut self.joined) {
            let (mut tellers, others): (Vec<Peer>, Vec<Peer>) = members.iter().partition(|it| it.is_sibling_of(own));
            tellers.retain(|teller| !dead.contains(teller));
            let share = others.iter().zip(tellers.iter().cycle()).filter(|(_, teller)| **teller == own);
            for (&peer, _) in share {
                if !net.is_dead(peer) && !self.ended.contains_key(&peer.sibling(0)) && self.awaited.insert(peer) {
                    Notice::Ending(dead.iter().map(|peer| peer.0).collect()).send(net, peer);
                }
            }
        }
    }

    pub fn hear_ending(&mut self, net: &mut Net, from: Peer, dead: Vec<Peer>) {
        self.ended.insert(from.sibling(0), dead);
        Notice::EndingNoted.send(net, from);
    }

    pub fn hear_answer(&mut self, from: Peer) {
        self.awaited.remove(&from);
    }

    pub fn is_answered(&self, net: &Net) -> bool {
        self.awaited.iter().all(|peer| net.is_dead(*peer))
    }

    /// Whether a peer that is lost had come to its job's end.
    pub fn has_left(&self, peer: Peer) -> bool {
        self.ended.get(&peer.sibling(0)).is_some_and(|dead| !dead.contains(&peer))
    }
}
