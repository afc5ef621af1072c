//! Sends. A ready send is a standard one.

use weft_core::Mode;

use super::{destination, sent_tag};
use crate::{Address, Communicator, Place, Request, Result, Type};

/// A send's buffer, count, datatype, destination, tag and communicator.
type Send<'call> = (Address, usize, &'call Type, i32, i32, &'call Communicator);

#[inline(always)]
fn send((buf, count, datatype, dest, tag, comm): Send, mode: Mode) -> Result {
    Ok(comm.comm.send(&buf.buffer(count, datatype)?, destination(dest)?, sent_tag(tag)?, mode)?)
}

#[inline(always)]
fn start((buf, count, datatype, dest, tag, comm): Send, mode: Mode, request: Place<Request>) -> Result {
    request.start(comm.comm.start_send(&buf.buffer(count, datatype)?, destination(dest)?, sent_tag(tag)?, mode))
}

fn prepare((buf, count, datatype, dest, tag, comm): Send, mode: Mode, request: Place<Request>) -> Result {
    request.start(comm.comm.persistent_send(&buf.buffer(count, datatype)?, destination(dest)?, sent_tag(tag)?, mode))
}

#[inline(always)]
pub fn MPI_Send(buf: Address, count: usize, datatype: &Type, dest: i32, tag: i32, comm: &Communicator) -> Result {
    send((buf, count, datatype, dest, tag, comm), Mode::Standard)
}

#[inline(always)]
pub fn MPI_Isend(
    buf: Address,
    count: usize,
    datatype: &Type,
    dest: i32,
    tag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    start((buf, count, datatype, dest, tag, comm), Mode::Standard, request)
}

pub fn MPI_Send_init(
    buf: Address,
    count: usize,
    datatype: &Type,
    dest: i32,
    tag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    prepare((buf, count, datatype, dest, tag, comm), Mode::Standard, request)
}

pub fn MPI_Ssend(buf: Address, count: usize, datatype: &Type, dest: i32, tag: i32, comm: &Communicator) -> Result {
    send((buf, count, datatype, dest, tag, comm), Mode::Synchronous)
}

pub fn MPI_Issend(
    buf: Address,
    count: usize,
    datatype: &Type,
    dest: i32,
    tag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    start((buf, count, datatype, dest, tag, comm), Mode::Synchronous, request)
}

pub fn MPI_Ssend_init(
    buf: Address,
    count: usize,
    datatype: &Type,
    dest: i32,
    tag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    prepare((buf, count, datatype, dest, tag, comm), Mode::Synchronous, request)
}

pub fn MPI_Bsend(buf: Address, count: usize, datatype: &Type, dest: i32, tag: i32, comm: &Communicator) -> Result {
    send((buf, count, datatype, dest, tag, comm), Mode::Buffered)
}

pub fn MPI_Ibsend(
    buf: Address,
    count: usize,
    datatype: &Type,
    dest: i32,
    tag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    start((buf, count, datatype, dest, tag, comm), Mode::Buffered, request)
}

pub fn MPI_Bsend_init(
    buf: Address,
    count: usize,
    datatype: &Type,
    dest: i32,
    tag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    prepare((buf, count, datatype, dest, tag, comm), Mode::Buffered, request)
}

pub fn MPI_Rsend(buf: Address, count: usize, datatype: &Type, dest: i32, tag: i32, comm: &Communicator) -> Result {
    send((buf, count, datatype, dest, tag, comm), Mode::Standard)
}

pub fn MPI_Irsend(
    buf: Address,
    count: usize,
    datatype: &Type,
    dest: i32,
    tag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    start((buf, count, datatype, dest, tag, comm), Mode::Standard, request)
}

pub fn MPI_Rsend_init(
    buf: Address,
    count: usize,
    datatype: &Type,
    dest: i32,
    tag: i32,
    comm: &Communicator,
    request: Place<Request>,
) -> Result {
    prepare((buf, count, datatype, dest, tag, comm), Mode::Standard, request)
}
