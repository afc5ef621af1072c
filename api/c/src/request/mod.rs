//! Requests. A handle holds the core's id, so starting and finishing an operation touches no table here.

pub mod generalized;
pub mod lists;

pub use generalized::Request;
use weft_core::{Completion, Request as Id, State};

use crate::{Error, Handle, Handles, Out, Place, Result, Scope, Status, error, rank::process};

const MARK: usize = 0x7 << Id::BITS;

impl Handle<Request> {
    #[inline(always)]
    fn is_plain(self) -> bool {
        (self.value() ^ MARK) >> Id::BITS == 0
    }

    #[inline(always)]
    fn plain_id(self) -> Option<Id> {
        self.is_plain().then_some(Id::from_bits((self.value() ^ MARK) as u32))
    }

    /// The core's request. The core checks that it is still alive.
    #[inline(always)]
    pub fn id(self) -> Result<Id> {
        if let Some(id) = self.plain_id() {
            Ok(id)
        } else if self.is_null() {
            Ok(Id::NULL)
        } else {
            generalized::id(self)
        }
    }

    /// Like [`id`](Self::id), where `MPI_REQUEST_NULL` is an error.
    pub fn live_id(self) -> Result<Id> {
        if self.is_null() { Err(error!(Request, "the request is MPI_REQUEST_NULL")) } else { self.id() }
    }

    /// An error that the core found in the use of this request, for the handler of the request's communicator.
    #[cold]
    pub fn misused(self, error: weft_core::Error) -> Error {
        let context = self.id().ok().zip(process().ok()).and_then(|(id, process)| process.context_of(id));
        Error::from(error).within(context.map_or(Scope::None, Scope::of))
    }

    /// Reports how the operation ended, and leaves the request as it is.
    fn show(self, completion: Completion, status: Status) -> Result {
        if self.is_plain() || self.is_null() { report(completion, status) } else { self.get()?.query(status) }
    }
}

impl Place<Request> {
    /// Stores the handle of an operation that the core has started, or of a persistent one.
    #[inline(always)]
    pub fn start(self, started: weft_core::Result<Id>) -> Result {
        Ok(started.map(|id| self.hold(id))?)
    }

    #[inline(always)]
    pub(crate) fn hold(self, id: Id) {
        self.set(Handle::new(MARK | id.bits() as usize));
    }

    /// Ends a request with what `Process::successes` returns. False if it has not simply succeeded, and stays as it is.
    #[inline(always)]
    fn retire_success(self, take: &mut impl FnMut(Id) -> Option<weft_core::Status>, status: Status) -> bool {
        let Some(success) = self.handle().plain_id().and_then(take) else { return false };
        self.set_null();
        status.report(&success);
        true
    }

    /// Reports the completion that the core has given up, and frees the handle unless it is persistent.
    #[inline(always)]
    fn retire(self, completion: Completion, status: Status) -> Result {
        let handle = self.handle();
        if !handle.is_plain() && !handle.is_null() {
            return generalized::retire(self, status);
        }
        if !completion.persistent {
            self.set_null();
        }
        report(completion, status)
    }
}

/// Fills the status, and gives any error to the handler of the operation's communicator.
#[inline(always)]
pub(crate) fn report(completion: Completion, status: Status) -> Result {
    #[cold]
    #[inline(never)]
    fn failure(error: weft_core::Error, context: weft_core::Context) -> Error {
        Error::from(error).within(Scope::of(context))
    }
    status.report(&completion.status);
    completion.error.map_or(Ok(()), |error| Err(failure(error, completion.context)))
}

#[inline]
pub fn MPI_Wait(request: Place<Request>, status: Status) -> Result {
    let (process, id) = (process()?, request.handle().id()?);
    if request.retire_success(&mut process.successes(id), status) {
        return Ok(());
    }
    request.retire(process.wait(id)?, status)
}

pub fn MPI_Test(request: Place<Request>, flag: Out, status: Status) -> Result {
    let completion = process()?.test(request.handle().id()?)?;
    flag.set(completion.is_some());
    completion.map_or(Ok(()), |completion| request.retire(completion, status))
}

pub fn MPI_Request_get_status(request: Handle<Request>, flag: Out, status: Status) -> Result {
    let completion = process()?.peek(request.id()?)?;
    flag.set(completion.is_some());
    completion.map_or(Ok(()), |completion| request.show(completion, status))
}

pub fn MPI_Cancel(request: Place<Request>) -> Result {
    let (process, handle) = (process()?, request.handle());
    let id = handle.live_id()?;
    if handle.is_plain() {
        process.cancel(id).map_err(|error| handle.misused(error))
    } else {
        handle.get()?.cancel(process.state(id)? == State::Done)
    }
}

pub fn MPI_Request_free(request: Place<Request>) -> Result {
    let (process, handle) = (process()?, request.handle());
    let id = handle.live_id()?;
    if !handle.is_plain() {
        return generalized::abandon(request);
    }
    process.free(id)?;
    request.set_null();
    Ok(())
}

pub fn MPI_Start(request: Place<Request>) -> Result {
    let handle = request.handle();
    process()?.start_persistent(handle.live_id()?).map_err(|error| handle.misused(error))
}

pub fn MPI_Startall(count: usize, requests: Handles<Request>) -> Result {
    requests.places(count)?.try_for_each(MPI_Start)
}
