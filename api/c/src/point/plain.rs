//! The way in for the commonest sends and receives: a predefined type, a valid handle, and no wildcard.
//!
//! Each is tried before the call's body, with the arguments unchecked. It returns the call's code, or `None` before it
//! has changed anything: the export then jumps to the body, which also reports any error.

#![allow(
    clippy::missing_safety_doc,
    reason = "each is safe for the arguments that the standard asks of its C function"
)]

use std::ffi::c_void;
use std::hint::assert_unchecked;
use std::mem::ManuallyDrop;

use weft_backend::machine::rarely;
use weft_core::communicator::Attempt;
use weft_core::datatype::Buffer;
use weft_core::{Comm, Rank, Request as Id, Tag};

use crate::argument::{RawStatus, plain_bytes};
use crate::error::{not_a_tail_call, raise};
use crate::handle::RawHandles;
use crate::{Communicator, Error, Handle, Place, Request, Scope, Status, Type, abi, rank};

#[inline(always)]
pub(crate) fn communicator<'call>(comm: Handle<Communicator>) -> Option<&'call Comm> {
    if comm == abi::COMM_WORLD {
        return Some(&rank::sole()?.world.comm);
    }
    // One of the two takes a jump, and this one is the longer anyway.
    rarely();
    Some(&comm.made()?.comm)
}

/// A destructor would keep it out of registers, and it owns nothing.
#[inline(always)]
pub(crate) fn buffer(bytes: *mut [u8]) -> ManuallyDrop<Buffer> {
    // SAFETY: this is the memory that the program lends to the operation, and `plain_bytes` gives no null pointer.
    unsafe {
        assert_unchecked(!bytes.is_null());
        ManuallyDrop::new(Buffer::from_raw(bytes.cast(), bytes.len()))
    }
}

#[cold]
#[inline(never)]
pub(crate) fn failed(error: Error, call: &str, comm: &Comm) -> i32 {
    raise(error, call, Scope::of(comm.context()))
}

#[inline(always)]
fn finish(attempt: Attempt, comm: &Comm, status: Status, call: &str) -> Option<i32> {
    #[cold]
    #[inline(never)]
    fn wait(request: Id, comm: &Comm, status: Status, call: &str) -> i32 {
        let completion = comm.process().wait(request).unwrap_or_else(Into::into);
        status.conclude(completion).map_or_else(|error| failed(error, call, comm), |()| 0)
    }
    Some(match attempt {
        Attempt::Declined => return None,
        Attempt::Done => 0,
        Attempt::Started(request) => not_a_tail_call(wait(request, comm, status, call)),
        Attempt::Failed(error) => not_a_tail_call(failed(error.into(), call, comm)),
    })
}

#[inline(always)]
fn hand_over(attempt: Attempt, comm: &Comm, request: Place<Request>, call: &str) -> Option<i32> {
    match attempt {
        Attempt::Declined => return None,
        Attempt::Done => request.hold(Id::DONE),
        Attempt::Started(started) => request.hold(started),
        Attempt::Failed(error) => return Some(not_a_tail_call(failed(error.into(), call, comm))),
    }
    Some(0)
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
    finish(comm.try_send::<true>(&buffer(bytes), Rank(dest as u32), Tag(tag)), comm, Status::IGNORED, "MPI_Send")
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
    hand_over(comm.try_send::<false>(&buffer(bytes), Rank(dest as u32), Tag(tag)), comm, request, "MPI_Isend")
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
    finish(started, comm, status, "MPI_Recv")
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
    hand_over(comm.try_start_receive(&buffer(bytes), Rank(source as u32), Tag(tag)), comm, request, "MPI_Irecv")
}

#[inline(always)]
pub unsafe fn try_MPI_Sendrecv(
    sendbuf: *mut c_void,
    sendcount: i32,
    sendtype: Handle<Type>,
    dest: i32,
    sendtag: i32,
    recvbuf: *mut c_void,
    recvcount: i32,
    recvtype: Handle<Type>,
    source: i32,
    recvtag: i32,
    comm: Handle<Communicator>,
    status: *mut RawStatus,
) -> Option<i32> {
    let (sent, received) = (plain_bytes(sendbuf, sendcount, sendtype)?, plain_bytes(recvbuf, recvcount, recvtype)?);
    // SAFETY: the program passed a status.
    let (comm, status) = (communicator(comm)?, unsafe { Status::checked(status) }?);
    let exchanged = comm.try_exchange(
        (&buffer(sent), Rank(dest as u32), Tag(sendtag)),
        (&buffer(received), Rank(source as u32), Tag(recvtag)),
        #[inline(always)]
        |received| status.report(&received),
    );
    finish(exchanged, comm, status, "MPI_Sendrecv")
}
