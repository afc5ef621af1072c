//! Sends and receives as futures: what collectives and other schedules are made of.

use std::pin::Pin;
use std::task::{self, Poll};

use weft_backend::Peer;

use super::{Completion, Request};
use crate::datatype::Buffer;
use crate::{Envelope, Mode, Pattern, Process, Result};

/// An operation that has started. Dropping it unfinished cancels it and waits, so its memory may then be freed.
#[must_use]
pub struct Pending<'a> {
    process: &'a Process,
    request: Result<Request>,
}

impl Process {
    /// Starts a standard or synchronous send to any process.
    #[inline]
    pub fn post_send(&self, peer: Peer, envelope: Envelope, buffer: &Buffer, mode: Mode) -> Pending<'_> {
        let request = self.engine().send(peer, &envelope, buffer, mode == Mode::Synchronous, false);
        self.pending(request)
    }

    #[inline]
    pub fn post_receive(&self, pattern: Pattern, buffer: &Buffer) -> Pending<'_> {
        let request = self.engine().receive(&pattern, buffer);
        self.pending(request)
    }

    /// Takes charge of any request.
    #[inline]
    pub fn pending(&self, request: Result<Request>) -> Pending<'_> {
        Pending { process: self, request }
    }
}

impl Pending<'_> {
    /// For a caller that has nothing else to do: the result, if it comes soon.
    #[inline]
    pub(crate) fn hurry(&mut self) -> Option<Completion> {
        let taken = self.process.take_soon(*self.request.as_ref().ok()?);
        taken.unwrap_or_else(|error| Some(error.into())).inspect(|_| self.request = Ok(Request::DONE))
    }
}

impl Future for Pending<'_> {
    type Output = Completion;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<Completion> {
        let taken = match &self.request {
            Ok(Request::DONE) => Ok(Some(Completion::EMPTY)),
            Ok(request) => self.process.take(*request),
            Err(error) => Err(error.clone()),
        };
        let Some(completion) = taken.unwrap_or_else(|error| Some(error.into())) else { return Poll::Pending };
        self.request = Ok(Request::DONE);
        Poll::Ready(completion)
    }
}

impl Drop for Pending<'_> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn give_up(process: &Process, request: Request) {
            // Either call fails only in a broken job, which touches no buffer again.
            let _ = process.cancel(request).and_then(|()| process.wait(request));
        }
        match self.request {
            Ok(Request::DONE) | Err(_) => {}
            Ok(request) => give_up(self.process, request),
        }
    }
}
