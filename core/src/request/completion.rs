//! The wait and test family, and the rest of what a program does with requests.
//!
//! An `Err` means that a request is not valid or that the job is broken; an operation's own error is in its
//! [`Completion`]. Calls on several requests only say which are ready, and [`Process::take`] collects each.

use super::table::{Starter, Work};
use super::{Completion, Request, State, Status};
use crate::datatype::Buffer;
use crate::{Context, Process, Result, error};

impl Process {
    #[inline]
    pub fn state(&self, request: Request) -> Result<State> {
        self.engine().mail.requests.state(request)
    }

    /// The result of a request that is not pending, without making progress. A persistent request becomes inactive;
    /// any other is gone.
    #[inline]
    pub fn take(&self, request: Request) -> Result<Option<Completion>> {
        self.engine().mail.requests.take(request)
    }

    /// `MPI_Request_get_status`: like `test`, but the request stays as it is.
    pub fn peek(&self, request: Request) -> Result<Option<Completion>> {
        self.test_for(|| self.engine().mail.requests.peek(request))
    }

    #[inline]
    pub fn test(&self, request: Request) -> Result<Option<Completion>> {
        self.test_for(|| self.take(request))
    }

    /// The fast path of `wait`, for any number of requests. It holds the rank's lock, so it must be dropped before any
    /// other call. It gives the status of a request that has succeeded, and is then gone; `None` changes nothing.
    #[inline(always)]
    pub fn successes(&self) -> Option<impl FnMut(Request) -> Option<Status>> {
        let mut engine = self.own_engine()?;
        Some(
            #[inline(always)]
            move |request| match request {
                Request::DONE => Some(Status::EMPTY),
                _ => engine.mail.requests.take_success(request),
            },
        )
    }

    pub fn wait(&self, request: Request) -> Result<Completion> {
        match self.take_soon(request)? {
            Some(completion) => Ok(completion),
            None => self.wait_for(|| self.take(request)),
        }
    }

    /// The start of a wait: like `take`, after as much progress as is cheap.
    #[inline(always)]
    pub(crate) fn take_soon(&self, request: Request) -> Result<Option<Completion>> {
        let Some(mut engine) = self.idle_engine() else { return Ok(None) };
        if !self.is_crowded()
            && let Some(status) = engine.await_notice(request)
        {
            return Ok(Some(Completion { persistent: true, ..status.into() }));
        }
        let round = engine.mail.requests.current(request)?;
        match engine.spin_for(|engine| Ok((!engine.mail.requests.is_pending(round)).then_some(())))? {
            Some(()) => engine.mail.requests.take(request),
            None => Ok(None),
        }
    }

    /// Whether none is pending.
    pub fn test_all(&self, requests: &[Request]) -> Result<bool> {
        let mut rest = requests;
        Ok(self.test_for(|| self.skip_finished(&mut rest))?.is_some())
    }

    /// Returns once none is pending.
    pub fn wait_all(&self, requests: &[Request]) -> Result<()> {
        let mut rest = requests;
        self.wait_for(|| self.skip_finished(&mut rest))
    }

    fn skip_finished(&self, rest: &mut &[Request]) -> Result<Option<()>> {
        let table = &mut self.engine().mail.requests;
        while let [first, others @ ..] = rest {
            if table.state(*first)? == State::Pending {
                return Ok(None);
            }
            *rest = others;
        }
        Ok(Some(()))
    }

    /// The places of up to `most` requests that are done; none if all are inactive. `None` while there are only
    /// pending ones.
    pub fn test_some(&self, requests: &[Request], most: usize) -> Result<Option<Vec<usize>>> {
        self.test_for(|| self.finished(requests, most))
    }

    /// The places of up to `most` requests that are done; none only if all are inactive.
    pub fn wait_some(&self, requests: &[Request], most: usize) -> Result<Vec<usize>> {
        self.wait_for(|| self.finished(requests, most))
    }

    fn finished(&self, requests: &[Request], most: usize) -> Result<Option<Vec<usize>>> {
        let table = &mut self.engine().mail.requests;
        let (mut done, mut any_pending) = (Vec::new(), false);
        for (place, request) in requests.iter().enumerate() {
            match table.state(*request)? {
                State::Done => done.push(place),
                State::Pending => any_pending = true,
                State::Inactive => {}
            }
            if done.len() == most {
                break;
            }
        }
        Ok((!done.is_empty() || !any_pending).then_some(done))
    }

    /// Tries to cancel a send or a receive, which must still be completed. Any other request is left alone.
    pub fn cancel(&self, request: Request) -> Result<()> {
        let mut engine = self.engine();
        let round = engine.mail.requests.current(request)?;
        let to_itself = |work: &Work| matches!(work, Work::Sending { peer, .. } if *peer == self.own());
        let is_local = engine.mail.requests.get(round).is_some_and(|slot| to_itself(&slot.work));
        engine.cancel(round)?;
        // Programs count on knowing the fate of a send to their own rank at once: pass the question, then the answer.
        (0..2 * u8::from(is_local)).try_for_each(|_| engine.progress().map(drop))
    }

    /// `MPI_Request_free`: the operation goes on to its end, unobserved.
    pub fn free(&self, request: Request) -> Result<()> {
        let starter = self.engine().mail.requests.abandon(request)?;
        drop(starter);
        Ok(())
    }

    /// The communicator whose error handler applies to a request, if it has one.
    pub fn context_of(&self, request: Request) -> Option<Context> {
        self.engine().mail.requests.get(request).map(|slot| slot.completion.context.communicator())
    }

    /// A request that stays pending until [`Process::complete`] is called for it.
    pub fn open_request(&self, context: Context) -> Result<Request> {
        Ok(self.engine().mail.requests.insert(context, Work::Other, Buffer::empty(), 1)?.id())
    }

    /// Completes a request from [`Process::open_request`].
    pub fn complete(&self, request: Request, completion: Completion) -> Result<()> {
        let table = &mut self.engine().mail.requests;
        let slot = table.find(request)?;
        if !matches!(slot.work, Work::Other) {
            return Err(error!(Request, "the request is not a generalized request that is still pending"));
        }
        (slot.completion.status, slot.completion.error) = (completion.status, completion.error);
        table.complete(request);
        Ok(())
    }

    /// An inactive persistent request. Each [`Process::start_persistent`] calls `starter`, outside the lock.
    pub fn persistent(&self, context: Context, starter: Starter) -> Result<Request> {
        let mut engine = self.engine();
        let slot = engine.mail.requests.insert(context, Work::Other, Buffer::empty(), 0)?;
        slot.work = Work::Persistent { starter: Some(starter), round: None };
        Ok(slot.id())
    }

    /// `MPI_Start`.
    pub fn start_persistent(&self, request: Request) -> Result<()> {
        let taken = match &mut self.engine().mail.requests.find(request)?.work {
            Work::Persistent { starter, round: None } => starter.take(),
            Work::Persistent { .. } => None,
            _ => return Err(error!(Request, "the request is not persistent")),
        };
        let mut start = taken.ok_or_else(|| error!(Request, "the request is already active"))?;
        let started = start();
        if let Work::Persistent { starter, round } = &mut self.engine().mail.requests.find(request)?.work {
            (*starter, *round) = (Some(start), started.as_ref().ok().copied());
        }
        started.map(drop)
    }
}
