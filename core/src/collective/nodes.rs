//! How a group's ranks lie on nodes. Every rank works this out alone, so the subsets of one node and of the nodes' roots
//! need no messages and no contexts of their own. A regular group on a regular job takes a few words at any size.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use hashbrown::HashMap;

use crate::group::Runs;
use crate::launch::NodeMap;
use crate::sync::lock;
use crate::{Comm, Group, Process, Rank};

/// Working it out reads every rank, so the answer is kept for this many of the latest groups that have more ranks than
/// `SMALL`. Duplicates and windows of a communicator then share it.
const KEPT: usize = 4;
const SMALL: u32 = 256;

#[derive(Default)]
pub struct Nodes {
    /// The ranks of this rank's node, in order.
    pub neighbours: Runs,
    /// The first rank of each node, in order.
    pub roots: Runs,
    /// For each rank, its node's place among the roots.
    pub places: NodeMap,
    /// Whether each node's ranks are consecutive.
    pub in_order: bool,
}

#[derive(Default)]
struct Latest(Mutex<VecDeque<(Group, Arc<Nodes>)>>);

impl Nodes {
    pub fn of(comm: &Comm) -> Arc<Self> {
        let (process, group) = (comm.process(), comm.group());
        if group.size() <= SMALL {
            return Arc::new(Self::survey(process, group));
        }
        let latest = process.extension::<Latest>();
        let mut latest = lock(&latest.0);
        let known = latest.iter().position(|(other, _)| other.is_copy_of(group)).and_then(|at| latest.remove(at));
        latest.truncate(KEPT - 1);
        latest.push_front(known.unwrap_or_else(|| (group.clone(), Arc::new(Self::survey(process, group)))));
        latest[0].1.clone()
    }

    fn survey(process: &Process, group: &Group) -> Self {
        let (own, mut nodes) = (process.node_of(process.own()), Self { in_order: true, ..Self::default() });
        // The nodes by their places: for as long as their numbers ascend, which is usual, they need no hash table.
        let (mut ascending, mut others, mut before) = (Runs::default(), HashMap::new(), None);
        for (peer, rank) in group.peers().zip(0..) {
            let node = process.node_of(peer);
            let known = match before {
                Some((same, place)) if same == node => Some(place),
                _ => {
                    ascending.place_of(node).or_else(|| others.get(&node).copied()).inspect(|_| nodes.in_order = false)
                }
            };
            let place = known.unwrap_or_else(|| {
                match others.is_empty() && ascending.last() < Some(node) {
                    true => ascending.push(node),
                    false => _ = others.insert(node, nodes.roots.len()),
                }
                nodes.roots.push(rank);
                nodes.roots.len() - 1
            });
            nodes.places.push(place);
            before = Some((node, place));
            if node == own {
                nodes.neighbours.push(rank);
            }
        }
        nodes
    }
}

impl Comm {
    /// The ranks of the local group that are of this rank's job and on its node, in order.
    pub(crate) fn ranks_on_this_node(&self) -> Vec<Rank> {
        Nodes::of(self).neighbours.iter().map(|rank| Rank(rank as u32)).collect()
    }
}
