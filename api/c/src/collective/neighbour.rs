//! The collectives among the neighbours of a topology.

use super::prelude::*;
use crate::error;

/// How many neighbours this rank receives from, and how many it sends to.
fn degrees(comm: &Comm) -> Result<(usize, usize)> {
    let neighbours = comm.neighbours().ok_or_else(|| error!(Topology, "the communicator has no topology"))?;
    Ok((neighbours.sources.len(), neighbours.destinations.len()))
}

forms! {
pub fn MPI_Neighbor_allgather();
pub fn MPI_Ineighbor_allgather();
pub fn MPI_Neighbor_allgather_init();
    fn allgather(
        send: Address, send_count: i64, send_type: Handle<Type>,
        receive: Address, count: i64, datatype: Handle<Type>; comm
    ) {
        let send = one(send, send_count, send_type)?;
        let receive = even(receive, count, datatype, degrees(comm)?.0)?;
        Ok(Collective::NeighbourAllgather { send, receive })
    }
}

forms! {
pub fn MPI_Neighbor_allgatherv();
pub fn MPI_Ineighbor_allgatherv();
pub fn MPI_Neighbor_allgatherv_init();
    fn allgather_listed(
        send: Address, send_count: i64, send_type: Handle<Type>,
        receive: Address, counts: Numbers, places: Numbers, datatype: Handle<Type>; comm
    ) {
        let send = one(send, send_count, send_type)?;
        let receive = listed(receive, counts, places, datatype, degrees(comm)?.0)?;
        Ok(Collective::NeighbourAllgather { send, receive })
    }
}

forms! {
pub fn MPI_Neighbor_alltoall();
pub fn MPI_Ineighbor_alltoall();
pub fn MPI_Neighbor_alltoall_init();
    fn alltoall(
        send: Address, send_count: i64, send_type: Handle<Type>,
        receive: Address, count: i64, datatype: Handle<Type>; comm
    ) {
        let send = even(send, send_count, send_type, degrees(comm)?.1)?;
        let receive = even(receive, count, datatype, degrees(comm)?.0)?;
        Ok(Collective::NeighbourAlltoall { send, receive })
    }
}

forms! {
pub fn MPI_Neighbor_alltoallv();
pub fn MPI_Ineighbor_alltoallv();
pub fn MPI_Neighbor_alltoallv_init();
    fn alltoall_listed(
        send: Address, send_counts: Numbers, send_places: Numbers, send_type: Handle<Type>,
        receive: Address, counts: Numbers, places: Numbers, datatype: Handle<Type>; comm
    ) {
        let send = listed(send, send_counts, send_places, send_type, degrees(comm)?.1)?;
        let receive = listed(receive, counts, places, datatype, degrees(comm)?.0)?;
        Ok(Collective::NeighbourAlltoall { send, receive })
    }
}

forms! {
pub fn MPI_Neighbor_alltoallw();
pub fn MPI_Ineighbor_alltoallw();
pub fn MPI_Neighbor_alltoallw_init();
    fn alltoall_typed(
        send: Address, send_counts: Numbers, send_places: Numbers, send_types: Handles<Type>,
        receive: Address, counts: Numbers, places: Numbers, types: Handles<Type>; comm
    ) {
        let send = typed(send, send_counts, send_places, send_types, degrees(comm)?.1)?;
        let receive = typed(receive, counts, places, types, degrees(comm)?.0)?;
        Ok(Collective::NeighbourAlltoall { send, receive })
    }
}
