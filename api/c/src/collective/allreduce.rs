//! Barriers and allreduces. A short one takes little longer than its call, so the blocking forms are inlined.

use super::prelude::*;
use super::reduce::reduction;
use crate::Operation;

#[inline(always)]
pub fn MPI_Barrier(comm: &Communicator) -> Result {
    Ok(comm.comm.barrier()?)
}

pub fn MPI_Ibarrier(comm: &Communicator, request: Place<Request>) -> Result {
    request.start(comm.comm.start(Collective::Barrier))
}

pub fn MPI_Barrier_init(comm: &Communicator, _: Option<&Info>, request: Place<Request>) -> Result {
    request.start(comm.comm.persistent(Collective::Barrier))
}

#[inline(always)]
pub fn MPI_Allreduce(
    send: Address,
    receive: Address,
    count: usize,
    datatype: &Type,
    op: &Operation,
    comm: &Communicator,
) -> Result {
    Ok(comm.comm.run(&Collective::Allreduce(reduction((send, count), (receive, count), datatype, op)?))?)
}

pub fn MPI_Iallreduce(
    send: Address,
    receive: Address,
    count: usize,
    datatype: &Type,
    op: &Operation,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    request.start(comm.comm.start(Collective::Allreduce(reduction((send, count), (receive, count), datatype, op)?)))
}

pub fn MPI_Allreduce_init(
    send: Address,
    receive: Address,
    count: usize,
    datatype: &Type,
    op: &Operation,
    comm: &Communicator,
    _: Option<&Info>,
    request: Place<Request>,
) -> Result {
    let reduction = reduction((send, count), (receive, count), datatype, op)?;
    request.start(comm.comm.persistent(Collective::Allreduce(reduction)))
}
