//! The way in for the commonest sends and receives: a predefined type, a valid handle, and no wildcard.
//!
//! Each is tried before the call's body, with the arguments unchecked. It returns the call's code, or `None` before it
//! has changed anything: the export then jumps to the body, which also reports any error.

#![allow(
    clippy::missing_safety_doc,
    reason = "each is safe for the arguments that the standard asks of its C function"
)]

use std::ffi::c_void;
use std::mem::ManuallyDrop;

use weft_core::datatype::Buffer;
use weft_core::{Comm, Rank, Request as Id, Tag};

use crate::argument::{RawStatus, plain_bytes};
use crate::error::raise;
use crate::handle::RawHandles;
use crate::{Communicator, Error, Handle, Place, Request, Scope, Status, Type, abi, rank};

#[inline(always)]
pub(crate) fn communicator<'call>(comm: Handle<Communicator>) -> Option<&'call Comm> {
    Some(&if comm == abi::COMM_WORLD { &rank::sole()?.world } else { comm.made()? }.comm)
}

/// A destructor would keep it out of registers, and it owns nothing.
#[inline(always)]
pub(crate) fn buffer(bytes: *mut [u8]) -> ManuallyDrop<Buffer> {
    // SAFETY: this is the memory that the program lends to the operation.
    ManuallyDrop::new(unsafe { Buffer::from_raw(bytes.cast(), bytes.len()) })
}

#[cold]
#[inline(never)]
pub(crate) fn failed(error: Error, call: &str, comm: &Comm) -> i32 {
    raise(error, call, Scope::of(comm.context()))
}

#[cold]
#[inline(never)]
fn wait(started: weft_core::Result<Id>, comm: &Comm, status: Status, call: &str) -> i32 {
    let completion = started.and_then(|request| comm.process().wait(request));
    status.conclude(completion.unwrap_or_else(Into::into)).map_or_else(|error| failed(error, call, comm), |()| 0)
}

#[inline(always)]
fn hand_over(started: weft_core::Result<Id>, comm: &Comm, request: Place<Request>, call: &str) -> i32 {
    match request.start(started) {
        Ok(()) => 0,
        Err(error) => failed(error, call, comm),
    }
}

#[inline(always)]
pub unsafe fn try_MPI_Send(
    buf: *mut c_void,
    count: i32,
    datatype: Handle<Type>,
    dest: i32,
    tag: i32,
    comm: Handle<Communicator>,
) -> Option<i32> {
    let (bytes, comm) = (plain_bytes(buf, count, datatype)?, communicator(comm)?);
    // A negative rank needs no check: as a `Rank` it exists nowhere.
    Some(match comm.try_inject::<true>(&buffer(bytes), Rank(dest as u32), Tag(tag))? {
        Ok(Id::DONE) => 0,
        started => wait(started, comm, Status::IGNORED, "MPI_Send"),
    })
}

#[inline(always)]
pub unsafe fn try_MPI_Isend(
    buf: *mut c_void,
    count: i32,
    datatype: Handle<Type>,
    dest: i32,
    tag: i32,
    comm: Handle<Communicator>,
    request: RawHandles<Request>,
) -> Option<i32> {
    // SAFETY: the program passed a request's variable.
    let (bytes, comm, request) = (plain_bytes(buf, count, datatype)?, communicator(comm)?, unsafe { request.place() }?);
    Some(hand_over(comm.try_inject::<false>(&buffer(bytes), Rank(dest as u32), Tag(tag))?, comm, request, "MPI_Isend"))
}

#[inline(always)]
pub unsafe fn try_MPI_Recv(
    buf: *mut c_void,
    count: i32,
    datatype: Handle<Type>,
    source: i32,
    tag: i32,
    comm: Handle<Communicator>,
    status: *mut RawStatus,
) -> Option<i32> {
    // SAFETY: the program passed a status.
    let (bytes, comm, status) =
        (plain_bytes(buf, count, datatype)?, communicator(comm)?, unsafe { Status::checked(status) }?);
    let started = comm.try_receive(
        &buffer(bytes),
        Rank(source as u32),
        Tag(tag),
        #[inline(always)]
        |received| status.report(&received),
    );
    Some(match started? {
        Ok(Id::DONE) => 0,
        started => wait(started, comm, status, "MPI_Recv"),
    })
}

#[inline(always)]
pub unsafe fn try_MPI_Irecv(
    buf: *mut c_void,
    count: i32,
    datatype: Handle<Type>,
    source: i32,
    tag: i32,
    comm: Handle<Communicator>,
    request: RawHandles<Request>,
) -> Option<i32> {
    // SAFETY: the program passed a request's variable.
    let (bytes, comm, request) = (plain_bytes(buf, count, datatype)?, communicator(comm)?, unsafe { request.place() }?);
    Some(hand_over(comm.try_start_receive(&buffer(bytes), Rank(source as u32), Tag(tag))?, comm, request, "MPI_Irecv"))
}
