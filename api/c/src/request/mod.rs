//! Requests. A handle holds the core's id, so starting and finishing an operation touches no table here.

pub mod generalized;
pub mod lists;

pub use generalized::Request;
use weft_core::{Completion, Process, Request as Id, State};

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

    /// What the core's calls on lists take: `None` for a generalized request, or a handle that is none.
    #[inline(always)]
    fn listed_id(self) -> Option<Id> {
        let handle = self.handle();
        handle.plain_id().or_else(|| handle.is_null().then_some(Id::NULL))
    }

    /// Ends a request that `Process::collect` has taken.
    #[inline(always)]
    fn retire_success(self, success: &weft_core::Status, persistent: bool, status: Status) {
        if !persistent {
            self.set_null();
        }
        status.report(success);
    }

    /// Waits for a request, and ends it.
    #[inline(always)]
    fn finish(self, process: &Process, status: Status) -> Result {
        #[inline(never)]
        fn in_general(request: Place<Request>, process: &Process, status: Status) -> Result {
            request.retire(process.wait(request.handle().id()?)?, status)
        }
        if process.collect(
            0..1,
            |_| self.listed_id(),
            #[inline(always)]
            |_, success, persistent| self.retire_success(success, persistent, status),
        ) == 1
        {
            Ok(())
        } else {
            in_general(self, process, status)
        }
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
    request.finish(process()?, status)
}

#[inline]
pub fn MPI_Test(request: Place<Request>, flag: Out, status: Status) -> Result {
    let completion = process()?.test(request.handle().id()?)?;
    flag.set(completion.as_ref().is_some_and(Completion::is_final));
    completion.map_or(Ok(()), |completion| request.retire(completion, status))
}

pub fn MPI_Request_get_status(request: Handle<Request>, flag: Out, status: Status) -> Result {
    let completion = process()?.peek(request.id()?)?;
    flag.set(completion.as_ref().is_some_and(Completion::is_final));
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

#[inline]
pub fn MPI_Startall(count: usize, requests: Handles<Request>) -> Result {
    let (count, mut next) = (requests.places(count)?.len(), 0);
    while next < count {
        let started = process()?.start_together(next..count, |place| requests.at(place).handle().plain_id());
        next = match started.map_err(|(place, error)| requests.at(place).handle().misused(error))? {
            place if place == next => MPI_Start(requests.at(place)).map(|()| place + 1)?,
            place => place,
        };
    }
    Ok(())
}
