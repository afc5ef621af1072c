//! Barriers and allreduces. A short one takes little longer than its call, so the blocking forms are inlined.

use std::ffi::c_void;
use std::mem::ManuallyDrop;

use super::prelude::*;
use super::reduce::reduction;
use crate::argument::plain_bytes;
use crate::error::not_a_tail_call;
use crate::observed::is_recorded;
use crate::point::plain::{buffer, communicator, failed};
use crate::{Object, Operation, abi};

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

/// The way in for a predefined type and operation, like those of `point::plain`.
///
/// # Safety
/// The arguments are what the standard asks of the C function's.
#[inline(always)]
pub unsafe fn try_MPI_Allreduce(
    send: *mut c_void,
    receive: *mut c_void,
    count: i32,
    datatype: Handle<Type>,
    op: Handle<Operation>,
    comm: Handle<Communicator>,
) -> Option<i32> {
    let in_place = send.addr() == abi::IN_PLACE.word();
    let input = plain_bytes(if in_place { receive } else { send }, count, datatype)?;
    let (output, comm) = (plain_bytes(receive, count, datatype)?, communicator(comm).filter(|_| !is_recorded())?);
    let op = Operation::predefined(op.value())?.op.as_builtin()?;
    let reducer = ManuallyDrop::new(op.bind_collective(&Type::predefined(datatype.value())?.datatype)?);
    Some(match comm.try_allreduce(&buffer(input), &buffer(output), in_place, &reducer)? {
        Ok(()) => 0,
        Err(error) => not_a_tail_call(failed(error.into(), "MPI_Allreduce", comm)),
    })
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
