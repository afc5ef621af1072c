//! Generalized requests: operations that the program itself carries out. Only these have an object behind their handle.

use std::sync::atomic::{AtomicU8, Ordering::AcqRel};

use weft_core::{Completion, Context, Request as Id};

use crate::{Address, Error, Handle, Kind, Object, Place, Result, Status, argument::RawStatus, error, rank::process};

type Query = unsafe extern "C-unwind" fn(usize, *mut RawStatus) -> i32;
type Free = unsafe extern "C-unwind" fn(usize) -> i32;
type Cancel = unsafe extern "C-unwind" fn(usize, i32) -> i32;

// The request ends with whichever of `MPI_Grequest_complete` and `MPI_Request_free` comes second, if not in a wait.
const COMPLETED: u8 = 1;
const ABANDONED: u8 = 2;

/// What an `MPI_Request` names, if it is a generalized one.
pub struct Request {
    id: Id,
    query: Option<Query>,
    free: Option<Free>,
    cancel: Option<Cancel>,
    extra_state: usize,
    events: AtomicU8,
}

impl Object for Request {
    const KIND: Kind = Kind::Request;
}

impl Request {
    pub(super) fn query(&self, status: Status) -> Result {
        status.fill_bytes(0);
        // SAFETY: the program gave this function for this request.
        let ask = |query: Query| status.or_scratch(|status| unsafe { query(self.extra_state, status.pointer()) });
        Error::from_callback(self.query.map_or(0, ask), "request's query function")
    }

    pub(super) fn cancel(&self, complete: bool) -> Result {
        // SAFETY: as in `query`.
        let code = self.cancel.map_or(0, |cancel| unsafe { cancel(self.extra_state, complete.into()) });
        Error::from_callback(code, "request's cancel function")
    }
}

#[cold]
pub(super) fn id(handle: Handle<Request>) -> Result<Id> {
    Ok(handle.get()?.id)
}

fn end(handle: Handle<Request>) -> Result {
    let request = handle.release()?;
    // SAFETY: the program gave this function for this request.
    let code = request.free.map_or(0, |free| unsafe { free(request.extra_state) });
    Error::from_callback(code, "request's free function")
}

#[cold]
pub(super) fn retire(place: Place<Request>, status: Status) -> Result {
    let handle = place.handle();
    let queried = handle.get()?.query(status);
    place.set_null();
    queried.and(end(handle))
}

pub(super) fn abandon(place: Place<Request>) -> Result {
    let handle = place.handle();
    let request = handle.retain()?;
    place.set_null();
    if request.events.fetch_or(ABANDONED, AcqRel) != COMPLETED {
        return Ok(());
    }
    process()?.free(request.id)?;
    end(handle)
}

pub fn MPI_Grequest_start(
    query_fn: Address,
    free_fn: Address,
    cancel_fn: Address,
    extra_state: Address,
    request: Place<Request>,
) -> Result {
    // SAFETY: `Request` has the standard's types for the three.
    let (query, free, cancel) = unsafe { (query_fn.function(), free_fn.function(), cancel_fn.function()) };
    let id = process()?.open_request(Context::ALONE)?;
    request.create(Request { id, query, free, cancel, extra_state: extra_state.word(), events: AtomicU8::new(0) })
}

pub fn MPI_Grequest_complete(handle: Handle<Request>) -> Result {
    if handle.is_plain() {
        return Err(error!(Request, "the request is not a generalized one"));
    }
    // Retained, because another thread's wait may end the request as soon as the core knows.
    let (process, request) = (process()?, handle.retain()?);
    process.complete(request.id, Completion::EMPTY)?;
    if request.events.fetch_or(COMPLETED, AcqRel) != ABANDONED {
        return Ok(());
    }
    process.free(request.id)?;
    end(handle)
}
