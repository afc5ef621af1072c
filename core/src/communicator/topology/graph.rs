//! Graph topologies: one that every member knows whole, and one of which each knows its own edges.

use crate::{Rank, Result, error};

/// In the standard's form: node `i` has the edges from `ends[i - 1]` up to `ends[i]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    ends: Vec<i32>,
    edges: Vec<i32>,
}

/// A neighbour, and the weight of the edge.
pub type Edge = (Rank, i32);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DistributedGraph {
    pub sources: Vec<Edge>,
    pub destinations: Vec<Edge>,
    pub weighted: bool,
}

impl Graph {
    pub fn new(ends: &[i32], edges: &[i32]) -> Result<Self> {
        if !ends.is_sorted()
            || ends.first().is_some_and(|end| *end < 0)
            || ends.last().map_or(0, |end| *end as usize) != edges.len()
        {
            return Err(error!(Arg, "the index of the graph must rise from 0 to its {} edges", edges.len()));
        }
        if let Some(node) = edges.iter().find(|node| !(0..ends.len() as i32).contains(node)) {
            return Err(error!(Arg, "an edge leads to node {node}, and the graph has {} nodes", ends.len()));
        }
        Ok(Self { ends: ends.into(), edges: edges.into() })
    }

    pub fn ends(&self) -> &[i32] {
        &self.ends
    }

    pub fn edges(&self) -> &[i32] {
        &self.edges
    }

    pub fn neighbours_of(&self, rank: Rank) -> Result<&[i32]> {
        let node = rank.0 as usize;
        let end = self
            .ends
            .get(node)
            .ok_or_else(|| error!(Rank, "rank {rank} is not among the graph's {}", self.ends.len()))?;
        Ok(&self.edges[node.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..*end as usize])
    }
}
