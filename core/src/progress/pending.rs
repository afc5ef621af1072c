//! Operations as futures: what collectives and other schedules are made of.

use std::pin::Pin;
use std::task::{self, Poll};

use super::Progress;
use crate::deadlock::Purpose;
use crate::vci::waking_task;
use crate::{Completion, Request, Result};

/// An operation that has started. Dropping it unfinished cancels it and waits, so its memory may then be freed.
#[must_use]
pub struct Pending<'a> {
    progress: &'a Progress,
    request: Result<Request>,
}

impl Progress {
    /// Takes charge of any request.
    #[inline]
    pub fn pending(&self, request: Result<Request>) -> Pending<'_> {
        Pending { progress: self, request }
    }

    /// Awaits a request without taking charge of it.
    pub fn completion_of(&self, request: Request) -> impl Future<Output = Completion> + use<'_> {
        std::future::poll_fn(move |context| self.poll_request(request, context))
    }

    fn poll_request(&self, request: Request, context: &task::Context<'_>) -> Poll<Completion> {
        if request.is_constant() {
            return Poll::Ready(request.constant_completion());
        }
        let vci = self.vci_of(request);
        let mut locked = vci.lock();
        if locked.view().0.has_seen_faults() {
            locked.end_if_interrupted(request);
        }
        let taken = locked.net().ops.take(request).unwrap_or_else(|error| Some(error.into()));
        if let (None, Some(task)) = (&taken, waking_task(vci, context.waker())) {
            locked.park(task, request);
        }
        taken.map_or(Poll::Pending, Poll::Ready)
    }

    /// The rest of a wait whose first spin has not seen its end.
    #[inline(never)]
    pub fn wait_for_request(&self, request: Request) -> Result<Completion> {
        let vci = self.vci_of(request);
        self.wait(vci, &Purpose::Requests, || vci.lock().net().ops.take(request))
    }
}

impl Future for Pending<'_> {
    type Output = Completion;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Completion> {
        let completion = match self.request {
            Ok(request) => std::task::ready!(self.progress.poll_request(request, context)),
            Err(ref error) => error.clone().into(),
        };
        self.request = Ok(Request::DONE);
        Poll::Ready(completion)
    }
}

impl Drop for Pending<'_> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn give_up(progress: &Progress, request: Request) {
            // Either call fails only in a broken job, and the wait sees to it that no buffer is touched again.
            drop(progress.vci_of(request).lock().cancel(request));
            drop(progress.wait_for_request(request));
        }
        match self.request {
            Ok(Request::DONE) | Err(_) => {}
            Ok(request) => give_up(self.progress, request),
        }
    }
}
