//! Waiting for and testing several requests at once.

use smallvec::SmallVec;
use weft_core::{Completion, Process, Request as Id};

use super::Request;
use crate::{Error, Handles, Numbers, Out, Place, Result, Scope, Status, Statuses, abi, error, rank::process};

/// What a call does with a request that is done.
#[derive(Clone, Copy)]
enum Then {
    Retire,
    /// The request stays, as in `MPI_Request_get_status`.
    Show,
}

impl Then {
    fn apply(self, process: &Process, request: Place<Request>, status: Status) -> Result {
        let handle = request.handle();
        // Only a request that was listed twice can be gone by now, and that is the core's error.
        match self {
            Self::Retire => request.retire(process.wait(handle.id()?)?, status),
            Self::Show => handle.show(process.peek(handle.id()?)?.unwrap_or(Completion::EMPTY), status),
        }
    }
}

/// The errors of a call that has a status for each. Programs read `MPI_ERROR` even if the call succeeded.
struct Failures {
    call: &'static str,
    /// The place of each failed status, and its code.
    codes: Vec<(usize, i32)>,
    first: Option<(Scope, String)>,
}

impl Failures {
    #[inline]
    fn new(call: &'static str) -> Self {
        Self { call, codes: Vec::new(), first: None }
    }

    #[cold]
    fn add(&mut self, status: usize, request: usize, error: Error) {
        self.codes.push((status, error.code(self.call)));
        self.first.get_or_insert_with(|| (error.scope(), format!("request {request}: {error}")));
    }

    #[inline]
    fn conclude(self, statuses: Statuses, count: usize) -> Result {
        statuses.clear_errors(count);
        let Some((scope, cause)) = self.first else { return Ok(()) };
        self.codes.iter().for_each(|(index, code)| statuses.at(*index).set_error(*code));
        Err(error!(InStatus, "{cause}").within(scope))
    }
}

fn ids(requests: &Handles<Request>, count: usize) -> Result<SmallVec<[Id; 32]>> {
    requests.places(count)?.map(|request| request.handle().id()).collect()
}

/// Deals with the requests at `places`, which are done; the first gets the first status.
fn finish(
    call: &'static str,
    requests: &Handles<Request>,
    places: impl ExactSizeIterator<Item = usize>,
    statuses: Statuses,
    then: Then,
) -> Result {
    let (process, mut failures, count) = (process()?, Failures::new(call), places.len());
    for (index, place) in places.enumerate() {
        if let Err(error) = then.apply(process, requests.at(place), statuses.at(index)) {
            failures.add(index, place, error);
        }
    }
    failures.conclude(statuses, count)
}

fn test_all(
    call: &'static str,
    count: usize,
    requests: Handles<Request>,
    flag: Out,
    statuses: Statuses,
    then: Then,
) -> Result {
    let done = process()?.test_all(&ids(&requests, count)?)?;
    flag.set(done);
    if done { finish(call, &requests, 0..count, statuses, then) } else { Ok(()) }
}

/// `done` is empty if no request is active.
fn finish_any(done: &[usize], requests: Handles<Request>, index: Out, status: Status, then: Then) -> Result {
    index.set_or_undefined(done.first().copied());
    match done.first() {
        Some(place) => then.apply(process()?, requests.at(*place), status),
        None => {
            status.fill_empty();
            Ok(())
        }
    }
}

fn test_any(count: usize, requests: Handles<Request>, index: Out, flag: Out, status: Status, then: Then) -> Result {
    let done = process()?.test_some(&ids(&requests, count)?, 1)?;
    flag.set(done.is_some());
    index.set(abi::UNDEFINED);
    done.map_or(Ok(()), |done| finish_any(&done, requests, index, status, then))
}

/// Where a call on some requests puts its results: their number, their places, and their statuses.
type Results = (Out, Numbers, Statuses);

/// `done` is `None` while all active requests are pending, and empty if none is active.
fn finish_some(
    call: &'static str,
    done: Option<Vec<usize>>,
    requests: Handles<Request>,
    results: Results,
    then: Then,
) -> Result {
    let (outcount, indices, statuses) = results;
    outcount.set_or_undefined(done.as_ref().map_or(Some(0), |done| Some(done.len()).filter(|count| *count > 0)));
    let done = done.unwrap_or_default();
    indices.write(done.iter().copied())?;
    finish(call, &requests, done.into_iter(), statuses, then)
}

pub fn MPI_Waitall(count: usize, requests: Handles<Request>, statuses: Statuses) -> Result {
    let (process, mut failures) = (process()?, Failures::new("MPI_Waitall"));
    // Waiting for one makes progress on all, so one pass in order is enough.
    let (count, mut index) = (requests.places(count)?.len(), 0);
    while index < count {
        if let Some(first) = requests.at(index).handle().plain_id() {
            let (mut take, before) = (process.successes(first), index);
            while index < count && requests.at(index).retire_success(&mut take, statuses.at(index)) {
                index += 1;
            }
            if index > before {
                continue;
            }
        }
        let request = requests.at(index);
        let completion = match request.handle().id().and_then(|id| Ok(process.wait(id)?)) {
            Ok(completion) => completion,
            Err(error) if failures.first.is_none() => return Err(error),
            // Requests that have failed are gone, so only their statuses can still say why.
            Err(error) => {
                failures.add(index, index, error);
                failures.codes.extend((index + 1..count).map(|later| (later, abi::ERR_PENDING.get())));
                return failures.conclude(statuses, count);
            }
        };
        if let Err(error) = request.retire(completion, statuses.at(index)) {
            failures.add(index, index, error);
        }
        index += 1;
    }
    failures.conclude(statuses, count)
}

pub fn MPI_Testall(count: usize, requests: Handles<Request>, flag: Out, statuses: Statuses) -> Result {
    test_all("MPI_Testall", count, requests, flag, statuses, Then::Retire)
}

pub fn MPI_Request_get_status_all(count: usize, requests: Handles<Request>, flag: Out, statuses: Statuses) -> Result {
    test_all("MPI_Request_get_status_all", count, requests, flag, statuses, Then::Show)
}

pub fn MPI_Waitany(count: usize, requests: Handles<Request>, index: Out, status: Status) -> Result {
    finish_any(&process()?.wait_some(&ids(&requests, count)?, 1)?, requests, index, status, Then::Retire)
}

pub fn MPI_Testany(count: usize, requests: Handles<Request>, index: Out, flag: Out, status: Status) -> Result {
    test_any(count, requests, index, flag, status, Then::Retire)
}

pub fn MPI_Request_get_status_any(
    count: usize,
    requests: Handles<Request>,
    index: Out,
    flag: Out,
    status: Status,
) -> Result {
    test_any(count, requests, index, flag, status, Then::Show)
}

pub fn MPI_Waitsome(
    count: usize,
    requests: Handles<Request>,
    outcount: Out,
    indices: Numbers,
    statuses: Statuses,
) -> Result {
    let done = process()?.wait_some(&ids(&requests, count)?, usize::MAX)?;
    finish_some("MPI_Waitsome", Some(done), requests, (outcount, indices, statuses), Then::Retire)
}

pub fn MPI_Testsome(
    count: usize,
    requests: Handles<Request>,
    outcount: Out,
    indices: Numbers,
    statuses: Statuses,
) -> Result {
    let done = process()?.test_some(&ids(&requests, count)?, usize::MAX)?;
    finish_some("MPI_Testsome", done, requests, (outcount, indices, statuses), Then::Retire)
}

pub fn MPI_Request_get_status_some(
    count: usize,
    requests: Handles<Request>,
    outcount: Out,
    indices: Numbers,
    statuses: Statuses,
) -> Result {
    let done = process()?.test_some(&ids(&requests, count)?, usize::MAX)?;
    finish_some("MPI_Request_get_status_some", done, requests, (outcount, indices, statuses), Then::Show)
}
