//! The mapped store: a put, a get or an atomic update of a window whose memory this rank has mapped, and the flush after.
//!
//! Each is tried before the call's body, with the arguments unchecked, and takes only predefined types and valid handles.
//! It returns the call's code, or `None` before it has changed anything: the export then jumps to the body, which also
//! reports any error.

#![allow(
    clippy::missing_safety_doc,
    reason = "each is safe for the arguments that the standard asks of its C function"
)]

use std::ffi::c_void;

use weft_core::reduction::Builtin;
use weft_core::{Rank, window};

use crate::argument::{Address, plain_bytes};
use crate::observed::is_recorded;
use crate::{Handle, Object, Operation, Type, Window};

const SUCCESS: Option<i32> = Some(0);

#[inline(always)]
fn window<'call>(win: Handle<Window>) -> Option<&'call window::Window> {
    Some(&win.made().filter(|_| !is_recorded())?.window)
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
    let origin = plain_bytes(origin, count, datatype)
        .filter(|_| count == target_count && datatype.value() == target_type.value())?;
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
    let origin = plain_bytes(origin, count, datatype)
        .filter(|_| count == target_count && datatype.value() == target_type.value())?;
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
        match element.plain_size() {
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
