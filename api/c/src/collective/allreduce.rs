//! Barriers and allreduces. A short one takes little longer than its call, so the blocking forms are inlined.

use std::mem::ManuallyDrop;

use weft_core::collective::Reduction;

use super::prelude::*;
use super::reduce::{bind, reduction};
use crate::{Operation, abi};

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
    #[inline(never)]
    fn any(send: Address, receive: Address, count: usize, datatype: &Type, op: &Operation, comm: &Comm) -> Result {
        Ok(comm.run(&Collective::Allreduce(reduction((send, count), (receive, count), datatype, op)?))?)
    }
    let in_place = send.is(abi::IN_PLACE);
    // None of these owns anything, and destructors would keep them out of registers.
    if let Some(input) = if in_place { receive } else { send }.plain(count, datatype)
        && let Some(output) = receive.plain(count, datatype)
        && op.op.as_builtin().is_some()
    {
        let reduction = Reduction { send: (!in_place).then_some(input), receive: output, reducer: bind(op, datatype)? };
        let reduction = ManuallyDrop::new(reduction);
        return Ok(comm.comm.run_described(
            #[inline(always)]
            // SAFETY: as it owns nothing, it may be copied bit by bit.
            || ManuallyDrop::new(Collective::Allreduce(unsafe { std::ptr::read(&*reduction) })),
        )?);
    }
    any(send, receive, count, datatype, op, &comm.comm)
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
