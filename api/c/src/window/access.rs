//! Puts, gets and accumulates, in their plain, request and notified forms.

use std::ptr;

use weft_core::datatype::Buffer;
use weft_core::reduction::Builtin;
use weft_core::window::{self, Action, Form, check_operand};

use super::Window;
use crate::point::{destination, sent_tag};
use crate::{Address, Handle, Operation, Place, Request, Result, Type};

const WITH_REQUEST: Form = Form { request: true, notification: None };

#[inline(always)]
fn place(rank: i32, displacement: i64, count: usize, datatype: &Type) -> Result<window::Place<'_>> {
    Ok(window::Place {
        rank: destination(rank)?,
        displacement: displacement as isize,
        count,
        datatype: datatype.committed()?,
    })
}

/// An accumulate's origin or result.
#[inline(always)]
fn alike(address: Address, count: usize, datatype: &Type, target: &Type) -> Result<Buffer> {
    if count > 0 && !ptr::eq(datatype, target) {
        check_operand(&datatype.datatype, &target.datatype)?;
    }
    address.buffer(count, datatype)
}

/// With `MPI_NO_OP` the origin's three arguments are ignored, and may be anything.
#[inline(always)]
fn operand(origin: Address, count: i64, datatype: Handle<Type>, op: &Operation, target: &Type) -> Result<Buffer> {
    if op.op.as_builtin() == Some(Builtin::NoOp) {
        return Ok(Buffer::empty());
    }
    let count =
        count.try_into().map_err(|_| crate::error!(Count, "the origin's count is {count}, and may not be negative"))?;
    alike(origin, count, datatype.get()?, target)
}

pub fn MPI_Put(
    origin: Address,
    count: usize,
    datatype: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    win: &Window,
) -> Result {
    Ok(win.window.put(&origin.buffer(count, datatype)?, place(rank, disp, target_count, target_type)?)?)
}

pub fn MPI_Rput(
    origin: Address,
    count: usize,
    datatype: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    win: &Window,
    request: Place<Request>,
) -> Result {
    request.start(win.window.access(
        Action::Put(&origin.buffer(count, datatype)?),
        place(rank, disp, target_count, target_type)?,
        WITH_REQUEST,
    ))
}

#[inline(always)]
pub fn MPIX_Put_notify(
    origin: Address,
    count: usize,
    datatype: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    win: &Window,
    tag: i32,
) -> Result {
    Ok(win.window.put_notify(
        &origin.buffer(count, datatype)?,
        place(rank, disp, target_count, target_type)?,
        sent_tag(tag)?,
    )?)
}

pub fn MPIX_Rput_notify(
    origin: Address,
    count: usize,
    datatype: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    win: &Window,
    tag: i32,
    request: Place<Request>,
) -> Result {
    let form = Form { request: true, notification: Some(sent_tag(tag)?) };
    request.start(win.window.access(
        Action::Put(&origin.buffer(count, datatype)?),
        place(rank, disp, target_count, target_type)?,
        form,
    ))
}

pub fn MPI_Get(
    origin: Address,
    count: usize,
    datatype: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    win: &Window,
) -> Result {
    Ok(win.window.get(&origin.buffer(count, datatype)?, place(rank, disp, target_count, target_type)?)?)
}

pub fn MPI_Rget(
    origin: Address,
    count: usize,
    datatype: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    win: &Window,
    request: Place<Request>,
) -> Result {
    request.start(win.window.access(
        Action::Get(&origin.buffer(count, datatype)?),
        place(rank, disp, target_count, target_type)?,
        WITH_REQUEST,
    ))
}

pub fn MPIX_Get_notify(
    origin: Address,
    count: usize,
    datatype: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    win: &Window,
    tag: i32,
) -> Result {
    let form = Form { request: false, notification: Some(sent_tag(tag)?) };
    Ok(win
        .window
        .access(Action::Get(&origin.buffer(count, datatype)?), place(rank, disp, target_count, target_type)?, form)
        .map(drop)?)
}

pub fn MPIX_Rget_notify(
    origin: Address,
    count: usize,
    datatype: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    win: &Window,
    tag: i32,
    request: Place<Request>,
) -> Result {
    let form = Form { request: true, notification: Some(sent_tag(tag)?) };
    request.start(win.window.access(
        Action::Get(&origin.buffer(count, datatype)?),
        place(rank, disp, target_count, target_type)?,
        form,
    ))
}

#[inline(always)]
pub fn MPI_Accumulate(
    origin: Address,
    count: usize,
    datatype: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    op: &Operation,
    win: &Window,
) -> Result {
    let operand = &alike(origin, count, datatype, target_type)?;
    Ok(win.window.accumulate(operand, &op.op, None, place(rank, disp, target_count, target_type)?)?)
}

pub fn MPI_Raccumulate(
    origin: Address,
    count: usize,
    datatype: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    op: &Operation,
    win: &Window,
    request: Place<Request>,
) -> Result {
    let operand = &alike(origin, count, datatype, target_type)?;
    let action = Action::Accumulate { operand, op: &op.op, result: None };
    request.start(win.window.access(action, place(rank, disp, target_count, target_type)?, WITH_REQUEST))
}

pub fn MPI_Get_accumulate(
    origin: Address,
    count: i64,
    datatype: Handle<Type>,
    result: Address,
    result_count: usize,
    result_type: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    op: &Operation,
    win: &Window,
) -> Result {
    let operand = &operand(origin, count, datatype, op, target_type)?;
    let result = &alike(result, result_count, result_type, target_type)?;
    Ok(win.window.accumulate(operand, &op.op, Some(result), place(rank, disp, target_count, target_type)?)?)
}

pub fn MPI_Rget_accumulate(
    origin: Address,
    count: i64,
    datatype: Handle<Type>,
    result: Address,
    result_count: usize,
    result_type: &Type,
    rank: i32,
    disp: i64,
    target_count: usize,
    target_type: &Type,
    op: &Operation,
    win: &Window,
    request: Place<Request>,
) -> Result {
    let operand = &operand(origin, count, datatype, op, target_type)?;
    let result = &alike(result, result_count, result_type, target_type)?;
    let action = Action::Accumulate { operand, op: &op.op, result: Some(result) };
    request.start(win.window.access(action, place(rank, disp, target_count, target_type)?, WITH_REQUEST))
}

pub fn MPI_Fetch_and_op(
    origin: Address,
    result: Address,
    datatype: &Type,
    rank: i32,
    disp: i64,
    op: &Operation,
    win: &Window,
) -> Result {
    let operand =
        if op.op.as_builtin() == Some(Builtin::NoOp) { Buffer::empty() } else { origin.buffer(1, datatype)? };
    Ok(win.window.accumulate(&operand, &op.op, Some(&result.buffer(1, datatype)?), place(rank, disp, 1, datatype)?)?)
}

pub fn MPI_Compare_and_swap(
    origin: Address,
    compare: Address,
    result: Address,
    datatype: &Type,
    rank: i32,
    disp: i64,
    win: &Window,
) -> Result {
    let (new, expected) = (&origin.buffer(1, datatype)?, &compare.buffer(1, datatype)?);
    let action = Action::CompareAndSwap { new, expected, result: &result.buffer(1, datatype)? };
    Ok(win.window.access(action, place(rank, disp, 1, datatype)?, Form::default()).map(drop)?)
}

pub fn MPIX_Notify_init(win: &Window, source: i32, tag: i32, count: usize, request: Place<Request>) -> Result {
    request.start(win.window.notifications(crate::point::source(source)?, crate::point::wanted_tag(tag)?, count))
}
