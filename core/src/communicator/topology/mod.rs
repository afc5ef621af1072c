//! Process topologies.

mod cartesian;
mod graph;

pub use cartesian::{Grid, balanced_dimensions};
pub use graph::{DistributedGraph, Edge, Graph};

use crate::Rank;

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
    pub(crate) shape: Shape,
    pub(crate) neighbours: Neighbours,
}

impl Topology {
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn neighbours(&self) -> &Neighbours {
        &self.neighbours
    }
}
