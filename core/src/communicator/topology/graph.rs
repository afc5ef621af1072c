//! Graph topologies: one that every member knows whole, and one of which each knows its own edges.

use bytemuck::{cast_slice, pod_collect_to_vec};

use super::{Neighbours, Shape, Topology};
use crate::collective::{Blocks, Collective, Operation};
use crate::datatype::Buffer;
use crate::{Comm, Rank, Result, error};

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

impl Comm {
    /// `MPI_Graph_create`. Members beyond the graph get no communicator.
    pub fn create_graph(&self, graph: Graph) -> Result<Option<Self>> {
        let size = graph.ends.len() as u32;
        let own = self.place_in(size)?.map(|rank| graph.neighbours_of(rank)).transpose()?.unwrap_or_default();
        let own: Vec<_> = own.iter().map(|node| Some(Rank(*node as u32))).collect();
        let neighbours = Neighbours { sources: own.clone(), destinations: own, cartesian: false };
        self.subset(
            Operation::TopologyCreate,
            self.first_members(size),
            Some(Topology { shape: Shape::Graph(graph), neighbours }),
        )
    }

    pub fn graph(&self) -> Result<&Graph> {
        match self.topology().map(Topology::shape) {
            Some(Shape::Graph(graph)) => Ok(graph),
            _ => Err(error!(Topology, "the communicator has no graph topology")),
        }
    }

    /// `MPI_Dist_graph_create_adjacent`.
    pub fn create_adjacent_graph(&self, graph: DistributedGraph) -> Result<Self> {
        self.check_intra()?;
        graph.sources.iter().chain(&graph.destinations).try_for_each(|edge| self.check_edge(edge))?;
        let ranks = |edges: &[Edge]| edges.iter().map(|(rank, _)| Some(*rank)).collect();
        let neighbours =
            Neighbours { sources: ranks(&graph.sources), destinations: ranks(&graph.destinations), cartesian: false };
        let topology = Topology { shape: Shape::DistributedGraph(graph), neighbours };
        Ok(self
            .subset(Operation::TopologyCreate, self.group().clone(), Some(topology))?
            .expect("every member is in the group"))
    }

    /// `MPI_Dist_graph_create`: each member names any edges, by source and by destination with weight.
    pub fn create_distributed_graph(&self, edges: &[(Rank, Edge)], weighted: bool) -> Result<Self> {
        self.check_intra()?;
        let mut outgoing = vec![Vec::new(); self.size() as usize];
        for &(source, (destination, weight)) in edges {
            self.check_edge(&(source, weight)).and(self.check_edge(&(destination, weight)))?;
            outgoing[source.0 as usize].extend_from_slice(cast_slice(&[1, destination.0, weight as u32]));
            outgoing[destination.0 as usize].extend_from_slice(cast_slice(&[0, source.0, weight as u32]));
        }
        let mut graph = DistributedGraph { weighted, ..DistributedGraph::default() };
        let incoming = self.deliver(outgoing)?;
        for [leaves, rank, weight] in pod_collect_to_vec::<u8, [u32; 3]>(&incoming) {
            let edges = if leaves != 0 { &mut graph.destinations } else { &mut graph.sources };
            edges.push((Rank(rank), weight as i32));
        }
        self.create_adjacent_graph(graph)
    }

    pub fn distributed_graph(&self) -> Result<&DistributedGraph> {
        match self.topology().map(Topology::shape) {
            Some(Shape::DistributedGraph(graph)) => Ok(graph),
            _ => Err(error!(Topology, "the communicator has no distributed graph topology")),
        }
    }

    /// Sends each member its bytes, and returns all that came, in the order of their senders.
    fn deliver(&self, mut outgoing: Vec<Vec<u8>>) -> Result<Vec<u8>> {
        let mut lengths: Vec<usize> = outgoing.iter().map(Vec::len).collect();
        // SAFETY: only this blocking collective uses the buffer.
        let receive = Blocks::Even(unsafe { Buffer::over(&mut lengths) });
        self.run(&Collective::Alltoall { send: None, receive })?;
        let mut incoming: Vec<Vec<u8>> = lengths.into_iter().map(|length| vec![0; length]).collect();
        let [send, receive] = [&mut outgoing, &mut incoming].map(|blocks| {
            // SAFETY: as above.
            Blocks::Listed(blocks.iter_mut().map(|block| unsafe { Buffer::over(block) }).collect())
        });
        self.run(&Collective::Alltoall { send: Some(send), receive })?;
        Ok(incoming.concat())
    }

    fn check_edge(&self, &(rank, weight): &Edge) -> Result<()> {
        self.group().checked_peer(rank)?;
        if weight < 0 { Err(error!(Arg, "an edge of rank {rank} has the negative weight {weight}")) } else { Ok(()) }
    }
}
