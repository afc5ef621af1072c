//! Receives.

use super::{source, wanted_tag};
use crate::{Address, Communicator, Place, Request, Result, Status, Type};

#[inline(always)]
pub fn MPI_Recv(
    buf: Address,
    count: usize,
    datatype: &Type,
    from: i32,
    tag: i32,
    comm: &Communicator,
    status: Status,
) -> Result {
    status.conclude(comm.comm.receive(&buf.buffer(count, datatype)?, source(from)?, wanted_tag(tag)?))
}

#[inline(always)]
pub fn MPI_Irecv(
    buf: Address,
    count: usize,
    datatype: &Type,
    from: i32,
    tag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    request.start(comm.comm.start_receive(&buf.buffer(count, datatype)?, source(from)?, wanted_tag(tag)?))
}

pub fn MPI_Recv_init(
    buf: Address,
    count: usize,
    datatype: &Type,
    from: i32,
    tag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    request.start(comm.comm.persistent_receive(&buf.buffer(count, datatype)?, source(from)?, wanted_tag(tag)?))
}
