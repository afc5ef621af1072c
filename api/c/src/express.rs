//! The fast paths of the calls that programs make most, tried before the bodies and with the arguments unchecked.
//!
//! Each takes only predefined types and valid handles. It returns the call's code, or `None` before it has called or
//! changed anything: the export then jumps to the body, which also reports any error. Whatever else a call may need
//! lies in a function of its own, so that the common case keeps few values alive.

#![allow(
    clippy::missing_safety_doc,
    reason = "each is safe for the arguments that the standard asks of its C function"
)]

use std::ffi::c_void;
use std::ptr::slice_from_raw_parts_mut;

use weft_core::datatype::{Basic, Buffer, Datatype};
use weft_core::reduction::Builtin;
use weft_core::{Begun, Comm, Express, Mode, Rank, Source, Tag, window};

use crate::argument::{Address, RawStatus};
use crate::datatype::PLAIN_SIZES;
use crate::error::raise;
use crate::handle::RawHandles;
use crate::observed::{is_recorded, observe};
use crate::point::{destination, sent_tag, source, wanted_tag};
use crate::{
    Communicator, Handle, Object, Operation, Place, Request, Result, Scope, Status, Type, Window, abi, rank, request,
};

const SUCCESS: Option<i32> = Some(0);

#[inline(always)]
fn communicator<'call>(comm: Handle<Communicator>) -> Option<&'call Comm> {
    Some(&if comm == abi::COMM_WORLD { &rank::sole()?.world } else { comm.made()? }.comm)
}

#[inline(always)]
fn window<'call>(win: Handle<Window>) -> Option<&'call window::Window> {
    Some(&win.made().filter(|_| !is_recorded())?.window)
}

/// The bytes of a buffer. A negative rank needs no check here: as a `Rank` it exists nowhere.
#[inline(always)]
fn bytes(buf: *mut c_void, count: i32, datatype: Handle<Type>) -> Option<*mut [u8]> {
    if !Address::is_ordinary(buf.cast()) {
        return None;
    }
    let size = usize::from(PLAIN_SIZES.find(datatype.value())?);
    // A negative count gives a negative length.
    let length = usize::try_from(count as isize * size as isize).ok()?;
    Some(slice_from_raw_parts_mut(buf.cast(), length))
}

/// The rest of a call that the core's fast path has declined, as it does all calls of a recorded rank.
#[inline(always)]
fn in_general(call: &'static str, comm: &Comm, bytes: *mut [u8], body: impl FnOnce(&Buffer) -> Result) -> i32 {
    let _span = is_recorded().then(|| observe(call, None));
    // SAFETY: this is the memory that the program lends to the call.
    let done = body(&unsafe { Buffer::from_raw(bytes.cast(), bytes.len()) });
    done.map_or_else(|error| raise(error, call, Scope::of(comm.context())), |()| 0)
}

#[cold]
#[inline(never)]
fn send(buf: *mut u8, length: usize, dest: i32, tag: i32, comm: &Comm) -> i32 {
    in_general("MPI_Send", comm, slice_from_raw_parts_mut(buf, length), |buffer| {
        Ok(comm.send(buffer, destination(dest)?, sent_tag(tag)?, Mode::Standard)?)
    })
}

#[cold]
#[inline(never)]
fn start_send(buf: *mut u8, length: usize, dest: i32, tag: i32, comm: &Comm, request: Place<Request>) -> i32 {
    in_general("MPI_Isend", comm, slice_from_raw_parts_mut(buf, length), |buffer| {
        request.start(comm.start_send(buffer, destination(dest)?, sent_tag(tag)?, Mode::Standard))
    })
}

#[cold]
#[inline(never)]
fn receive(buf: *mut u8, length: usize, from: i32, tag: i32, comm: &Comm, status: Status) -> i32 {
    in_general("MPI_Recv", comm, slice_from_raw_parts_mut(buf, length), |buffer| {
        status.conclude(comm.receive(buffer, source(from)?, wanted_tag(tag)?))
    })
}

#[cold]
#[inline(never)]
fn start_receive(buf: *mut u8, length: usize, from: i32, tag: i32, comm: &Comm, request: Place<Request>) -> i32 {
    in_general("MPI_Irecv", comm, slice_from_raw_parts_mut(buf, length), |buffer| {
        request.start(comm.start_receive(buffer, source(from)?, wanted_tag(tag)?))
    })
}

#[cold]
#[inline(never)]
fn put(origin: &[u8], rank: i32, disp: i64, window: &window::Window, win: Handle<Window>) -> i32 {
    if window.put_briefly(origin, Rank(rank as u32), disp as isize).is_some() {
        return 0;
    }
    let put = destination(rank).and_then(|rank| {
        let (count, datatype) = (origin.len(), Datatype::basic(Basic::Byte));
        // SAFETY: this is the memory that the program lends to the put, which only reads it.
        let origin = unsafe { Buffer::from_raw(origin.as_ptr().cast_mut(), count) };
        Ok(window.put(&origin, window::Place { rank, displacement: disp as isize, count, datatype })?)
    });
    put.map_or_else(|error| raise(error, "MPI_Put", Scope::Win(win)), |()| 0)
}

/// Waits for an operation that the core has only begun.
#[cold]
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
    match unsafe { comm.try_send(&*bytes, Rank(dest as u32), Tag(tag), false) } {
        Some(Express::Done(())) => SUCCESS,
        Some(Express::Begun(begun)) => Some(finish(begun, Status::IGNORED, "MPI_Send")),
        None => Some(send(bytes.cast(), bytes.len(), dest, tag, comm)),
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
    // SAFETY: the program passed a request's variable.
    let (bytes, comm, request) = (bytes(buf, count, datatype)?, communicator(comm)?, unsafe { request.place() }?);
    // SAFETY: the program lends this memory until the send is complete.
    match unsafe { comm.try_send(&*bytes, Rank(dest as u32), Tag(tag), true) } {
        Some(Express::Done(())) => request.hold(weft_core::Request::DONE),
        Some(Express::Begun(Begun { request: Ok(send), .. })) => request.hold(send),
        Some(Express::Begun(failed)) => return Some(finish(failed, Status::IGNORED, "MPI_Isend")),
        None => return Some(start_send(bytes.cast(), bytes.len(), dest, tag, comm, request)),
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
    // SAFETY: the program passed a status.
    let (room, comm, status) = (bytes(buf, count, datatype)?, communicator(comm)?, unsafe { Status::checked(status) }?);
    let report = |received| status.report(&received);
    // SAFETY: the program lends this memory until the receive is complete.
    match unsafe { comm.try_receive(room, Source::Rank(Rank(source as u32)), Some(Tag(tag)), report) } {
        Some(Express::Done(())) => {}
        Some(Express::Begun(begun)) => return Some(finish(begun, status, "MPI_Recv")),
        None => return Some(receive(room.cast(), room.len(), source, tag, comm, status)),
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
    // SAFETY: the program passed a request's variable.
    let (room, comm, request) = (bytes(buf, count, datatype)?, communicator(comm)?, unsafe { request.place() }?);
    // SAFETY: the program lends this memory until the receive is complete.
    match unsafe { comm.try_start_receive(room, Source::Rank(Rank(source as u32)), Some(Tag(tag))) } {
        Some(receive) => request.hold(receive),
        None => return Some(start_receive(room.cast(), room.len(), source, tag, comm, request)),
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
    let origin =
        bytes(origin, count, datatype).filter(|_| count == target_count && datatype.value() == target_type.value())?;
    // SAFETY: this is the memory that the program described.
    let (window, origin) = (window(win)?, unsafe { &*origin });
    if window.try_put(origin, Rank(rank as u32), disp as isize) {
        SUCCESS
    } else {
        Some(put(origin, rank, disp, window, win))
    }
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
    let origin =
        bytes(origin, count, datatype).filter(|_| count == target_count && datatype.value() == target_type.value())?;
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
