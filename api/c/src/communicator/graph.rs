//! Graph topologies, whole and distributed. Ranks keep their order, whatever `reorder` says.

use std::iter::repeat_n;

use weft_core::communicator::{DistributedGraph, Edge, Graph, Shape, Topology};

use super::member;
use crate::{Communicator, Info, Numbers, Out, Place, Result, abi};

pub fn MPI_Topo_test(comm: &Communicator, status: Out) -> Result {
    status.set(match comm.comm.topology().map(Topology::shape) {
        Some(Shape::Grid(_)) => abi::CART,
        Some(Shape::Graph(_)) => abi::GRAPH,
        Some(Shape::DistributedGraph(_)) => abi::DIST_GRAPH,
        None => abi::UNDEFINED,
    });
    Ok(())
}

fn graph(nnodes: usize, index: Numbers, edges: Numbers) -> Result<Graph> {
    let ends = index.ints(nnodes)?;
    Ok(Graph::new(&ends, &edges.ints(ends.last().map_or(0, |end| *end.max(&0) as usize))?)?)
}

pub fn MPI_Graph_create(
    comm: &Communicator,
    nnodes: usize,
    index: Numbers,
    edges: Numbers,
    _reorder: bool,
    comm_graph: Place<Communicator>,
) -> Result {
    comm_graph.descend(comm, comm.comm.create_graph(graph(nnodes, index, edges)?)?)
}

pub fn MPI_Graph_map(comm: &Communicator, nnodes: usize, index: Numbers, edges: Numbers, newrank: Out) -> Result {
    newrank.set_or_undefined(comm.comm.place_in(graph(nnodes, index, edges)?.ends().len() as u32)?.map(|rank| rank.0));
    Ok(())
}

pub fn MPI_Graphdims_get(comm: &Communicator, nnodes: Out, nedges: Out) -> Result {
    let graph = comm.comm.graph()?;
    nnodes.set(graph.ends().len());
    nedges.set(graph.edges().len());
    Ok(())
}

pub fn MPI_Graph_get(comm: &Communicator, maxindex: usize, maxedges: usize, index: Numbers, edges: Numbers) -> Result {
    let graph = comm.comm.graph()?;
    index.write(graph.ends().iter().copied().take(maxindex))?;
    edges.write(graph.edges().iter().copied().take(maxedges))
}

pub fn MPI_Graph_neighbors_count(comm: &Communicator, rank: i32, nneighbors: Out) -> Result {
    nneighbors.set(comm.comm.graph()?.neighbours_of(member(rank)?)?.len());
    Ok(())
}

pub fn MPI_Graph_neighbors(comm: &Communicator, rank: i32, maxneighbors: usize, neighbors: Numbers) -> Result {
    neighbors.write(comm.comm.graph()?.neighbours_of(member(rank)?)?.iter().copied().take(maxneighbors))
}

fn edges(count: usize, ranks: Numbers, weights: Numbers) -> Result<Vec<Edge>> {
    let weights = if has_weights(weights) { weights.ints(count)? } else { vec![1; count] };
    ranks.ints(count)?.into_iter().zip(weights).map(|(rank, weight)| Ok((member(rank)?, weight))).collect()
}

fn has_weights(weights: Numbers) -> bool {
    !weights.is(abi::UNWEIGHTED) && !weights.is(abi::WEIGHTS_EMPTY)
}

pub fn MPI_Dist_graph_create_adjacent(
    comm: &Communicator,
    indegree: usize,
    sources: Numbers,
    sourceweights: Numbers,
    outdegree: usize,
    destinations: Numbers,
    destweights: Numbers,
    _info: Option<&Info>,
    _reorder: bool,
    comm_dist_graph: Place<Communicator>,
) -> Result {
    let graph = DistributedGraph {
        sources: edges(indegree, sources, sourceweights)?,
        destinations: edges(outdegree, destinations, destweights)?,
        weighted: !sourceweights.is(abi::UNWEIGHTED) && !destweights.is(abi::UNWEIGHTED),
    };
    comm_dist_graph.descend(comm, Some(comm.comm.create_adjacent_graph(graph)?))
}

pub fn MPI_Dist_graph_create(
    comm: &Communicator,
    n: usize,
    sources: Numbers,
    degrees: Numbers,
    destinations: Numbers,
    weights: Numbers,
    _info: Option<&Info>,
    _reorder: bool,
    comm_dist_graph: Place<Communicator>,
) -> Result {
    let (sources, degrees) = (sources.ints(n)?.into_iter().map(member).collect::<Result<Vec<_>>>()?, degrees.sizes(n)?);
    let ends = edges(degrees.iter().sum(), destinations, weights)?;
    let edges: Vec<_> =
        sources.into_iter().zip(degrees).flat_map(|(source, degree)| repeat_n(source, degree)).zip(ends).collect();
    comm_dist_graph.descend(comm, Some(comm.comm.create_distributed_graph(&edges, !weights.is(abi::UNWEIGHTED))?))
}

pub fn MPI_Dist_graph_neighbors_count(comm: &Communicator, indegree: Out, outdegree: Out, weighted: Out) -> Result {
    let graph = comm.comm.distributed_graph()?;
    indegree.set(graph.sources.len());
    outdegree.set(graph.destinations.len());
    weighted.set(graph.weighted);
    Ok(())
}

pub fn MPI_Dist_graph_neighbors(
    comm: &Communicator,
    maxindegree: usize,
    sources: Numbers,
    sourceweights: Numbers,
    maxoutdegree: usize,
    destinations: Numbers,
    destweights: Numbers,
) -> Result {
    let graph = comm.comm.distributed_graph()?;
    let write = |edges: &[Edge], most: usize, ranks: Numbers, weights: Numbers| {
        let edges = &edges[..edges.len().min(most)];
        if graph.weighted && has_weights(weights) {
            weights.write(edges.iter().map(|(_, weight)| *weight))?;
        }
        ranks.write(edges.iter().map(|(rank, _)| rank.0))
    };
    write(&graph.sources, maxindegree, sources, sourceweights)?;
    write(&graph.destinations, maxoutdegree, destinations, destweights)
}
