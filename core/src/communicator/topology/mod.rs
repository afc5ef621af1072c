//! Process topologies. Ranks are never reordered.

mod cartesian;
mod graph;

pub use cartesian::{Grid, balanced_dimensions};
pub use graph::{DistributedGraph, Edge, Graph};

use super::Comm;
use crate::{Group, Rank, Result, error};

/// Whom neighbourhood collectives receive from and send to, in order. `None` is `MPI_PROC_NULL`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbours {
    pub sources: Vec<Option<Rank>>,
    pub destinations: Vec<Option<Rank>>,
    /// The neighbours come in pairs, below and above, and what is sent downwards arrives as the block from above.
    pub cartesian: bool,
}

pub enum Shape {
    Grid(Grid),
    Graph(Graph),
    DistributedGraph(DistributedGraph),
}

/// A shape, as one member sees it.
pub struct Topology {
    shape: Shape,
    neighbours: Neighbours,
}

impl Topology {
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn neighbours(&self) -> &Neighbours {
        &self.neighbours
    }
}

impl Comm {
    /// This member's rank in a topology of `size` processes (`MPI_Cart_map`, `MPI_Graph_map`).
    pub fn place_in(&self, size: u32) -> Result<Option<Rank>> {
        self.check_intra()?;
        if size > self.size() {
            return Err(error!(Arg, "the topology has {size} processes, and the communicator only {}", self.size()));
        }
        Ok(Some(self.rank()).filter(|rank| rank.0 < size))
    }

    fn first_members(&self, size: u32) -> Group {
        self.group().peers().take(size as usize).collect()
    }
}
