//! How a communicator's ranks lie on nodes, and so which table it gets. Every rank works this out alone, at the first
//! collective, so the node and node-roots subsets need no messages and no contexts of their own.

use hashbrown::HashMap;
use weft_backend::{Level, settings};

use super::table::{self, Algorithm, Family, SETTINGS, Table};
use crate::{Comm, Rank};

pub struct Layout {
    pub table: &'static Table,
    /// Present with the parent table.
    pub nodes: Option<Nodes>,
    /// How much use makes teams worth their set-up. `None`: there are to be none.
    pub teams_from: Option<u32>,
    forced: [Option<Algorithm>; SETTINGS.len()],
}

/// For the library's own small exchanges, which choose nothing.
pub static PLAIN: Layout =
    Layout { table: &table::FLAT, nodes: None, teams_from: None, forced: [None; SETTINGS.len()] };

pub struct Nodes {
    /// The ranks of this rank's node, in order.
    pub neighbours: Vec<Rank>,
    /// The first rank of each node, in order.
    pub roots: Vec<Rank>,
    /// For each rank, its node's place among the roots.
    pub node_of: Vec<u32>,
    /// Whether each node's ranks are consecutive.
    pub in_order: bool,
}

impl Layout {
    pub fn of(comm: &Comm) -> Self {
        let (process, size) = (comm.process(), comm.size());
        let settings = process.settings();
        let (table, nodes) = match comm.remote_group() {
            Some(_) => (&table::INTER, None),
            None if !comm.group().is_of_one_job() => (&table::FLAT, None),
            None => match Nodes::of(comm) {
                nodes if nodes.roots.len() == 1 => (&table::NODE, None),
                nodes if nodes.roots.len() == size as usize => (&table::FLAT, None),
                nodes => (&table::PARENT, Some(nodes)),
            },
        };
        if comm.rank() == Rank(0) {
            let (context, name) = (comm.context().0, table.name);
            let text = format_args!("communicator {context:#x}, of {size} ranks, has the {name} table of collectives");
            process.log(Level::Info, text);
        }
        // Set-up connects each member to all the others, so a larger team has more to earn back.
        let teams_from = match settings.text(&settings::TEAMS) {
            _ if size == 1 || comm.remote_group().is_some() => None,
            Some("off") => None,
            Some("always") => Some(1),
            _ => Some(12 + 2 * nodes.as_ref().map_or(size, Nodes::largest)),
        };
        let forced = SETTINGS.map(|setting| settings.text(setting).and_then(Algorithm::named));
        Self { table, nodes, teams_from, forced }
    }

    #[inline]
    pub fn forced(&self, family: Family) -> Option<Algorithm> {
        self.forced[family as usize]
    }

    /// A bit for each `COLLECTIVE_` operation whose algorithm is not forced.
    pub fn free_operations(&self) -> u32 {
        let replaceable = &self.forced[..=Family::Alltoall as usize];
        replaceable.iter().enumerate().map(|(operation, forced)| u32::from(forced.is_none()) << operation).sum()
    }
}

impl Nodes {
    fn of(comm: &Comm) -> Self {
        let process = comm.process();
        let own = process.node_of(process.own());
        let mut nodes = Self { neighbours: Vec::new(), roots: Vec::new(), node_of: Vec::new(), in_order: true };
        let mut places = HashMap::new();
        for (rank, peer) in comm.group().peers().enumerate() {
            let (rank, node) = (Rank(rank as u32), process.node_of(peer));
            nodes.node_of.push(*places.entry(node).or_insert_with(|| {
                nodes.roots.push(rank);
                nodes.roots.len() as u32 - 1
            }));
            if node == own {
                nodes.neighbours.push(rank);
            }
        }
        nodes.in_order = nodes.node_of.is_sorted();
        nodes
    }

    /// The most ranks on one node.
    fn largest(&self) -> u32 {
        let mut sizes = vec![0; self.roots.len()];
        self.node_of.iter().for_each(|node| sizes[*node as usize] += 1);
        sizes.into_iter().max().unwrap_or(0)
    }
}
