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
    buf.lend(
        count,
        datatype,
        #[inline(always)]
        move |buffer| {
            comm.comm.receive_then(
                buffer,
                source(from)?,
                wanted_tag(tag)?,
                #[inline(always)]
                move |end| status.conclude(end),
            )
        },
    )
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
    buf.lend(
        count,
        datatype,
        #[inline(always)]
        move |buffer| request.start(comm.comm.start_receive(buffer, source(from)?, wanted_tag(tag)?)),
    )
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
