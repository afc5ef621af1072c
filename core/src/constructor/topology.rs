//! Communicators with topologies. Ranks are never reordered.

use bytemuck::{cast_slice, pod_collect_to_vec};

use crate::collective::{Blocks, Collective, Operation};
use crate::communicator::{DistributedGraph, Edge, Graph, Grid, Neighbours, Shape, Topology};
use crate::datatype::Buffer;
use crate::{Comm, Group, Rank, Result, error};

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

    /// `MPI_Cart_create`. Members beyond the grid get no communicator.
    pub fn create_grid(&self, grid: Grid) -> Result<Option<Self>> {
        let (place, members) = (self.place_in(grid.size())?, self.first_members(grid.size()));
        self.subset(Operation::TopologyCreate, members, place.map(|rank| grid.seen_from(rank)).transpose()?)
    }

    pub fn grid(&self) -> Result<&Grid> {
        match self.topology().map(Topology::shape) {
            Some(Shape::Grid(grid)) => Ok(grid),
            _ => Err(error!(Topology, "the communicator has no Cartesian topology")),
        }
    }

    /// `MPI_Cart_sub`: this member's slice of the grid, along the dimensions that are kept.
    pub fn slice_grid(&self, keep: &[bool]) -> Result<Self> {
        let grid = self.grid()?;
        if keep.len() != grid.lengths().len() {
            return Err(error!(Dims, "{} choices for a grid of {} dimensions", keep.len(), grid.lengths().len()));
        }
        let own = grid.coordinates(self.rank())?;
        let (kept, dropped): (Vec<usize>, Vec<usize>) = (0..keep.len()).partition(|dimension| keep[*dimension]);
        let slice =
            Grid::new(kept.iter().map(|&dimension| (grid.lengths()[dimension] as i32, grid.periodic()[dimension])))?;
        let corner: u32 = dropped.iter().map(|&dimension| own[dimension] * grid.stride(dimension)).sum();
        let mut members = Vec::new();
        for rank in 0..slice.size() {
            let within = slice.coordinates(Rank(rank))?.into_iter().zip(&kept);
            members.push(Rank(
                corner + within.map(|(coordinate, &dimension)| coordinate * grid.stride(dimension)).sum::<u32>(),
            ));
        }
        let place = members.iter().position(|rank| *rank == self.rank()).expect("a member lies in its own slice");
        let group = members.into_iter().map(|rank| self.group().peer(rank)).collect();
        let sliced = self.subset(Operation::TopologyCreate, group, Some(slice.seen_from(Rank(place as u32))?))?;
        Ok(sliced.expect("a member lies in its own slice"))
    }

    /// `MPI_Graph_create`. Members beyond the graph get no communicator.
    pub fn create_graph(&self, graph: Graph) -> Result<Option<Self>> {
        let size = graph.ends().len() as u32;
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
