//! Process topologies.

use crate::Rank;

/// Whom neighbourhood collectives receive from and send to, in order. `None` is `MPI_PROC_NULL`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbours {
    pub sources: Vec<Option<Rank>>,
    pub destinations: Vec<Option<Rank>>,
    /// The neighbours come in pairs, below and above, and what is sent downwards arrives as the block from above.
    pub cartesian: bool,
}

pub struct Topology {
    neighbours: Neighbours,
}

impl Topology {
    pub fn neighbours(&self) -> &Neighbours {
        &self.neighbours
    }
}
