//! Waiting for and testing several requests at once.

use std::ops::Range;

use smallvec::SmallVec;
use weft_core::{Completion, Process, Request as Id};

use super::Request;
use crate::{Error, Handles, Numbers, Out, Place, Result, Scope, Status, Statuses, abi, rank::process};

/// What a call does with a request that is done.
#[derive(Clone, Copy)]
enum Then {
    Retire,
    /// The request stays, as in `MPI_Request_get_status`.
    Show,
}

impl Then {
    #[inline]
    fn apply(self, process: &Process, request: Place<Request>, status: Status) -> Result {
        let handle = request.handle();
        // Only a request that was listed twice can be gone by now, and that is the core's error.
        match self {
            Self::Retire => request.finish(process, status),
            Self::Show => handle.show(process.peek(handle.id()?)?.unwrap_or(Completion::EMPTY), status),
        }
    }
}

/// The errors of a call that has a status for each. Programs read `MPI_ERROR` even if the call succeeded.
struct Failures {
    call: &'static str,
    /// The place of each failed status, and its code.
    codes: Vec<(usize, i32)>,
    first: Option<(Scope, i32, String)>,
}

impl Failures {
    #[inline]
    fn new(call: &'static str) -> Self {
        Self { call, codes: Vec::new(), first: None }
    }

    #[cold]
    fn add(&mut self, status: usize, request: usize, error: Error) {
        let code = error.code(self.call);
        self.codes.push((status, code));
        self.first.get_or_insert_with(|| (error.scope(), code, format!("request {request}: {error}")));
    }

    #[inline(always)]
    fn conclude(self, statuses: Statuses, count: usize) -> Result {
        statuses.clear_errors(count);
        if self.first.is_none() { Ok(()) } else { self.report(statuses) }
    }

    #[cold]
    fn report(self, statuses: Statuses) -> Result {
        let Some((scope, code, cause)) = self.first else { return Ok(()) };
        self.codes.iter().for_each(|(index, code)| statuses.at(*index).set_error(*code));
        Err(Error::in_status(code, cause).within(scope))
    }
}

/// Lends the core's ids of a list to `use_them`.
#[inline(always)]
fn with_ids<T>(
    requests: &Handles<Request>,
    count: usize,
    use_them: impl FnOnce(&[Id]) -> weft_core::Result<T>,
) -> Result<T> {
    let (places, mut ids) = (requests.places(count)?, SmallVec::<[Id; 64]>::new());
    if count > ids.inline_size() {
        ids.reserve_exact(count);
    }
    let first = ids.as_mut_ptr();
    // SAFETY: there is room for `count` ids, and each is written. Pushing them would take twice as long.
    unsafe {
        for (place, request) in places.enumerate() {
            first.add(place).write(request.handle().id()?);
        }
        ids.set_len(count);
    }
    Ok(use_them(&ids)?)
}

/// Ends the requests of these statuses, for as long as they simply succeed. Returns the first status that is left.
#[inline(always)]
fn collect(
    process: &Process,
    indices: Range<usize>,
    request: impl Fn(usize) -> Place<Request>,
    statuses: Statuses,
) -> usize {
    process.collect(
        indices,
        #[inline(always)]
        |index| request(index).listed_id(),
        #[inline(always)]
        |index, success, persistent| {
            request(index).retire_success(success, persistent, statuses.at(index));
            statuses.at(index).set_error(0);
        },
    )
}

/// Deals with `count` requests that are done. `place_of` gives the one that each status is for.
#[inline]
fn finish(
    call: &'static str,
    requests: &Handles<Request>,
    (count, place_of): (usize, impl Fn(usize) -> usize),
    statuses: Statuses,
    then: Then,
) -> Result {
    let (process, mut failures) = (process()?, Failures::new(call));
    let first = match then {
        Then::Retire => collect(process, 0..count, |index| requests.at(place_of(index)), statuses),
        Then::Show => 0,
    };
    for (index, place) in (first..count).map(|index| (index, place_of(index))) {
        if let Err(error) = then.apply(process, requests.at(place), statuses.at(index)) {
            failures.add(index, place, error);
        }
    }
    failures.conclude(statuses, count)
}

#[inline]
fn test_all(
    call: &'static str,
    count: usize,
    requests: Handles<Request>,
    flag: Out,
    statuses: Statuses,
    then: Then,
) -> Result {
    let process = process()?;
    let done = with_ids(&requests, count, |ids| process.test_all(ids))?;
    flag.set(done);
    let finished = if done { finish(call, &requests, (count, |index| index), statuses, then) } else { Ok(()) };
    // A receive from any source that a death has interrupted is still there.
    let is_interrupted = |id| matches!(process.peek(id), Ok(Some(completion)) if !completion.is_final());
    finished
        .inspect_err(|_| flag.set(!(0..count).any(|place| requests.at(place).handle().id().is_ok_and(is_interrupted))))
}

/// `done` is empty if no request is active.
#[inline]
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

#[inline]
fn test_any(count: usize, requests: Handles<Request>, index: Out, flag: Out, status: Status, then: Then) -> Result {
    let process = process()?;
    let done = with_ids(&requests, count, |ids| process.test_some(ids, 1))?;
    flag.set(done.is_some());
    index.set(abi::UNDEFINED);
    done.map_or(Ok(()), |done| finish_any(&done, requests, index, status, then))
}

/// Where a call on some requests puts its results: their number, their places, and their statuses.
type Results = (Out, Numbers, Statuses);

/// `done` is `None` while all active requests are pending, and empty if none is active.
#[inline]
fn finish_some(
    call: &'static str,
    done: Option<&[usize]>,
    requests: Handles<Request>,
    results: Results,
    then: Then,
) -> Result {
    let (outcount, indices, statuses) = results;
    outcount.set_or_undefined(done.map_or(Some(0), |done| Some(done.len()).filter(|count| *count > 0)));
    let done = done.unwrap_or_default();
    indices.write(done.iter().copied())?;
    finish(call, &requests, (done.len(), |index| done[index]), statuses, then)
}

#[inline]
pub fn MPI_Waitall(count: usize, requests: Handles<Request>, statuses: Statuses) -> Result {
    let (process, count) = (process()?, requests.places(count)?.len());
    match collect(process, 0..count, |place| requests.at(place), statuses) {
        all if all == count => Ok(()),
        first => wait_for_rest(process, first..count, requests, statuses),
    }
}

/// The rest of `MPI_Waitall`. Waiting for one makes progress on all, so one pass in order is enough.
#[inline(never)]
fn wait_for_rest(process: &Process, rest: Range<usize>, requests: Handles<Request>, statuses: Statuses) -> Result {
    let (mut failures, count) = (Failures::new("MPI_Waitall"), rest.end);
    let (mut seen, mut has_met_fault) = (0, false);
    for index in rest {
        let request = requests.at(index);
        // After a fault the other requests may never end, so those that have not are left pending.
        let mut wait = |id| loop {
            if !has_met_fault && process.interruptions() != seen {
                seen = process.interruptions();
                let mut later = (index..count).filter_map(|place| requests.at(place).handle().id().ok());
                has_met_fault = later.any(|id| process.has_met_fault(id));
            }
            match if has_met_fault { process.test(id) } else { process.wait_unless_interrupted(id, seen) } {
                Ok(None) if !has_met_fault => {}
                waited => return waited,
            }
        };
        let completion = match request.handle().id().and_then(|id| Ok(wait(id)?)) {
            Ok(Some(completion)) => completion,
            Ok(None) => {
                failures.codes.push((index, abi::ERR_PENDING.get()));
                continue;
            }
            Err(error) if failures.first.is_none() => return Err(error),
            // Requests that have failed are gone, so only their statuses can still say why.
            Err(error) => {
                failures.add(index, index, error);
                failures.codes.extend((index + 1..count).map(|later| (later, abi::ERR_PENDING.get())));
                return failures.conclude(statuses, count);
            }
        };
        has_met_fault |= completion.error.as_ref().is_some_and(|error| error.class().is_fault());
        if let Err(error) = request.retire(completion, statuses.at(index)) {
            failures.add(index, index, error);
        }
    }
    failures.conclude(statuses, count)
}

#[inline]
pub fn MPI_Testall(count: usize, requests: Handles<Request>, flag: Out, statuses: Statuses) -> Result {
    test_all("MPI_Testall", count, requests, flag, statuses, Then::Retire)
}

pub fn MPI_Request_get_status_all(count: usize, requests: Handles<Request>, flag: Out, statuses: Statuses) -> Result {
    test_all("MPI_Request_get_status_all", count, requests, flag, statuses, Then::Show)
}

#[inline]
pub fn MPI_Waitany(count: usize, requests: Handles<Request>, index: Out, status: Status) -> Result {
    let process = process()?;
    finish_any(&with_ids(&requests, count, |ids| process.wait_some(ids, 1))?, requests, index, status, Then::Retire)
}

#[inline]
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

#[inline]
pub fn MPI_Waitsome(
    count: usize,
    requests: Handles<Request>,
    outcount: Out,
    indices: Numbers,
    statuses: Statuses,
) -> Result {
    let process = process()?;
    let done = with_ids(&requests, count, |ids| process.wait_some(ids, usize::MAX))?;
    finish_some("MPI_Waitsome", Some(&done), requests, (outcount, indices, statuses), Then::Retire)
}

#[inline]
pub fn MPI_Testsome(
    count: usize,
    requests: Handles<Request>,
    outcount: Out,
    indices: Numbers,
    statuses: Statuses,
) -> Result {
    let process = process()?;
    let done = with_ids(&requests, count, |ids| process.test_some(ids, usize::MAX))?;
    finish_some("MPI_Testsome", done.as_deref(), requests, (outcount, indices, statuses), Then::Retire)
}

pub fn MPI_Request_get_status_some(
    count: usize,
    requests: Handles<Request>,
    outcount: Out,
    indices: Numbers,
    statuses: Statuses,
) -> Result {
    let process = process()?;
    let done = with_ids(&requests, count, |ids| process.test_some(ids, usize::MAX))?;
    finish_some("MPI_Request_get_status_some", done.as_deref(), requests, (outcount, indices, statuses), Then::Show)
}
