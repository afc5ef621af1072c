//! A send and a receive in one call.

use super::{destination, sent_tag, source, wanted_tag};
use crate::{Address, Communicator, Place, Request, Result, Status, Type};

pub fn MPI_Sendrecv(
    sendbuf: Address,
    sendcount: usize,
    sendtype: &Type,
    dest: i32,
    sendtag: i32,
    recvbuf: Address,
    recvcount: usize,
    recvtype: &Type,
    from: i32,
    recvtag: i32,
    comm: &Communicator,
    status: Status,
) -> Result {
    let outbound = (&sendbuf.buffer(sendcount, sendtype)?, destination(dest)?, sent_tag(sendtag)?);
    let inbound = (&recvbuf.buffer(recvcount, recvtype)?, source(from)?, wanted_tag(recvtag)?);
    status.conclude(comm.comm.exchange(outbound, inbound, false))
}

pub fn MPI_Sendrecv_replace(
    buf: Address,
    count: usize,
    datatype: &Type,
    dest: i32,
    sendtag: i32,
    from: i32,
    recvtag: i32,
    comm: &Communicator,
    status: Status,
) -> Result {
    let buffer = buf.buffer(count, datatype)?;
    let outbound = (&buffer, destination(dest)?, sent_tag(sendtag)?);
    status.conclude(comm.comm.exchange(outbound, (&buffer, source(from)?, wanted_tag(recvtag)?), true))
}

pub fn MPI_Isendrecv(
    sendbuf: Address,
    sendcount: usize,
    sendtype: &Type,
    dest: i32,
    sendtag: i32,
    recvbuf: Address,
    recvcount: usize,
    recvtype: &Type,
    from: i32,
    recvtag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    let outbound = (&sendbuf.buffer(sendcount, sendtype)?, destination(dest)?, sent_tag(sendtag)?);
    let inbound = (&recvbuf.buffer(recvcount, recvtype)?, source(from)?, wanted_tag(recvtag)?);
    request.start(comm.comm.start_exchange(outbound, inbound, false))
}

pub fn MPI_Isendrecv_replace(
    buf: Address,
    count: usize,
    datatype: &Type,
    dest: i32,
    sendtag: i32,
    from: i32,
    recvtag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    let buffer = buf.buffer(count, datatype)?;
    let outbound = (&buffer, destination(dest)?, sent_tag(sendtag)?);
    request.start(comm.comm.start_exchange(outbound, (&buffer, source(from)?, wanted_tag(recvtag)?), true))
}
