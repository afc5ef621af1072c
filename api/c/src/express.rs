//! The fast paths of the calls that programs make most, tried before the bodies and with the arguments unchecked.
//!
//! Each takes only predefined types and valid arguments. It returns the call's code, or `None` before it has called or
//! changed anything: the export then jumps to the body, which also reports any error. A recorded rank declines, since its
//! lock has no bias.

#![allow(clippy::missing_safety_doc, reason = "each is safe for the arguments that the standard asks of its C function")]

use std::ffi::c_void;
use std::ptr::slice_from_raw_parts_mut;

use weft_core::reduction::Builtin;
use weft_core::{Begun, Comm, Express, Rank, Source, Tag};

use crate::argument::{Address, RawStatus};
use crate::datatype::PLAIN_SIZES;
use crate::error::raise;
use crate::handle::RawHandles;
use crate::observed::is_recorded;
use crate::{Communicator, Handle, Object, Operation, Request, Scope, Status, Type, Window, abi, rank, request};

const SUCCESS: Option<i32> = Some(0);

#[inline(always)]
fn communicator<'call>(comm: Handle<Communicator>) -> Option<&'call Comm> {
    Some(&if comm == abi::COMM_WORLD { &rank::sole()?.world } else { comm.made()? }.comm)
}

#[inline(always)]
fn window<'call>(win: Handle<Window>) -> Option<&'call weft_core::window::Window> {
    Some(&win.made().filter(|_| !is_recorded())?.window)
}

/// The bytes of a buffer. A negative rank needs no check here: as a `Rank` it exists nowhere.
#[inline(always)]
fn bytes(buf: *mut c_void, count: i32, datatype: Handle<Type>) -> Option<*mut [u8]> {
    let length = usize::try_from(count).ok()? * usize::from(PLAIN_SIZES.find(datatype.value())?);
    Address::is_ordinary(buf.cast()).then_some(slice_from_raw_parts_mut(buf.cast(), length))
}

/// Waits for an operation that the core has only begun.
#[inline(never)]
fn finish(begun: Begun, status: Status, call: &str) -> i32 {
    let ended = rank::process().and_then(|process| request::report(process.finish(Express::Begun(begun)), status));
    ended.map_or_else(|error| raise(error, call, Scope::None), |()| 0)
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
    let (bytes, comm) = (bytes(buf, count, datatype)?, communicator(comm)?);
    // SAFETY: the program lends this memory until the send is complete.
    match unsafe { comm.try_send(&*bytes, Rank(dest as u32), Tag(tag), false) }? {
        Express::Done(()) => SUCCESS,
        Express::Begun(begun) => Some(finish(begun, Status::IGNORED, "MPI_Send")),
    }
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
    // SAFETY: the program passed a request's variable, and lends the memory until the send is complete.
    let (request, sent) = unsafe {
        let (bytes, request) = (bytes(buf, count, datatype)?, request.place()?);
        (request, communicator(comm)?.try_send(&*bytes, Rank(dest as u32), Tag(tag), true)?)
    };
    match sent {
        Express::Done(()) => request.hold(weft_core::Request::DONE),
        Express::Begun(Begun { request: Ok(send), .. }) => request.hold(send),
        Express::Begun(Begun { request: Err(error), context }) => {
            return Some(raise(error.into(), "MPI_Isend", Scope::of(context)));
        }
    }
    SUCCESS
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
    // SAFETY: the program passed a status, and lends the memory until the receive is complete.
    let (status, received) = unsafe {
        let (room, status) = (bytes(buf, count, datatype)?, Status::checked(status)?);
        (status, communicator(comm)?.try_receive(room, Source::Rank(Rank(source as u32)), Some(Tag(tag)))?)
    };
    match received {
        Express::Done(received) => status.report(&received),
        Express::Begun(begun) => return Some(finish(begun, status, "MPI_Recv")),
    }
    SUCCESS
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
    // SAFETY: the program passed a request's variable, and lends the memory until the receive is complete.
    unsafe {
        let (room, request) = (bytes(buf, count, datatype)?, request.place()?);
        request.hold(communicator(comm)?.try_start_receive(room, Source::Rank(Rank(source as u32)), Some(Tag(tag)))?);
    }
    SUCCESS
}

#[inline(always)]
pub unsafe fn try_MPI_Put(
    origin: *mut c_void,
    count: i32,
    datatype: Handle<Type>,
    rank: i32,
    disp: i64,
    target_count: i32,
    target_type: Handle<Type>,
    win: Handle<Window>,
) -> Option<i32> {
    let origin = bytes(origin, count, datatype).filter(|_| count == target_count && datatype.value() == target_type.value())?;
    // SAFETY: this is the memory that the program described.
    window(win)?.try_put(unsafe { &*origin }, Rank(rank as u32), disp as isize).then_some(0)
}

#[inline(always)]
pub unsafe fn try_MPI_Get(
    origin: *mut c_void,
    count: i32,
    datatype: Handle<Type>,
    rank: i32,
    disp: i64,
    target_count: i32,
    target_type: Handle<Type>,
    win: Handle<Window>,
) -> Option<i32> {
    let origin = bytes(origin, count, datatype).filter(|_| count == target_count && datatype.value() == target_type.value())?;
    // SAFETY: this is the memory that the program described.
    window(win)?.try_get(unsafe { &mut *origin }, Rank(rank as u32), disp as isize).then_some(0)
}

#[inline(always)]
pub unsafe fn try_MPI_Fetch_and_op(
    origin: *mut c_void,
    result: *mut c_void,
    datatype: Handle<Type>,
    rank: i32,
    disp: i64,
    op: Handle<Operation>,
    win: Handle<Window>,
) -> Option<i32> {
    let op = Operation::predefined(op.value())?.op.as_builtin().filter(|op| *op != Builtin::NoOp)?;
    let (element, rank) = (Type::predefined(datatype.value())?, Rank(rank as u32));
    let window = window(win).filter(|_| Address::is_ordinary(origin.cast()) && Address::is_ordinary(result.cast()))?;
    // SAFETY: the program passed one element at each.
    unsafe {
        match element.plain_size {
            8 => *result.cast() = window.try_fetch::<8>(*origin.cast(), op, &element.datatype, rank, disp as isize)?,
            4 => *result.cast() = window.try_fetch::<4>(*origin.cast(), op, &element.datatype, rank, disp as isize)?,
            _ => return None,
        }
    }
    SUCCESS
}

#[inline(always)]
pub unsafe fn try_MPI_Win_flush(rank: i32, win: Handle<Window>) -> Option<i32> {
    window(win)?.try_flush(Rank(rank as u32)).then_some(0)
}
