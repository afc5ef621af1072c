//! The tools interface, `MPI_T`. It has error codes of its own, calls no error handler, and works before `MPI_Init`.

pub mod category;
pub mod control;
pub mod enumeration;
pub mod event;
pub mod performance;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::{Error, Handles, Numbers, Out, Result, Text, Type, abi, abi::Constant};

/// How many more calls `MPI_T_init_thread` has had than `MPI_T_finalize`.
static USERS: AtomicUsize = AtomicUsize::new(0);
/// Whether a tool asked for `MPI_THREAD_MULTIPLE`.
static THREADED: AtomicBool = AtomicBool::new(false);

/// No error handler sees it, so a code is all that it needs.
fn failure(code: Constant) -> Error {
    Error::with_code(code.get(), String::new())
}

fn started() -> Result {
    if USERS.load(SeqCst) > 0 { Ok(()) } else { Err(failure(abi::T_ERR_NOT_INITIALIZED)) }
}

fn count(number: Out, value: usize) -> Result {
    started().map(|()| number.set(value))
}

/// The item of a list that a tool names by its index.
fn item<T>(list: impl IntoIterator<Item = T>, index: i32) -> Result<T> {
    started()?;
    list.into_iter().nth(index as usize).ok_or_else(|| failure(abi::T_ERR_INVALID_INDEX))
}

/// Stores the index of the item that a tool has named.
fn found(position: Option<usize>, index: Out) -> Result {
    started()?;
    position.map(|position| index.set(position)).ok_or_else(|| failure(abi::T_ERR_INVALID_NAME))
}

/// A handle for a session or a registration. None is used twice, or equals a predefined one.
fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(16);
    NEXT.fetch_add(1, SeqCst)
}

/// A tool passes a null pointer for what it does not want to know.
fn offer(place: Numbers, value: impl TryInto<i64>) -> Result {
    place.write((!place.is_null()).then_some(value))
}

fn offer_type(place: Handles<Type>, datatype: Constant) {
    place.places(1).into_iter().flatten().for_each(|place| place.set(datatype.into()));
}

fn offer_text(place: Text, length: Numbers, text: &str) -> Result {
    let Some(length) = length.elements(usize::from(!length.is_null()))?.next() else { return Ok(()) };
    if place.is_null() {
        length.set(0);
    }
    place.write_measured(text, length)
}

pub fn MPI_T_init_thread(required: i32, provided: Out) -> Result {
    if USERS.fetch_add(1, SeqCst) == 0 || required == abi::THREAD_MULTIPLE {
        THREADED.store(required == abi::THREAD_MULTIPLE, SeqCst);
    }
    provided.set(required);
    Ok(())
}

pub fn MPI_T_finalize() -> Result {
    let users = USERS.fetch_update(SeqCst, SeqCst, |users| users.checked_sub(1));
    if users.map_err(|_| failure(abi::T_ERR_NOT_INITIALIZED))? == 1 {
        performance::forget_sessions();
        event::forget_registrations();
    }
    Ok(())
}
