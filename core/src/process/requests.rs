//! The wait and test family, and the rest of what a program does with requests.
//!
//! An `Err` means that a request is not valid or that the job is broken; an operation's own error is in its
//! [`Completion`]. Calls on several requests only say which are ready, and [`Process::wait`] collects each.

use super::Process;
use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::vci::{Locked, Slack, Vci};
use crate::{Completion, Context, Request, Result, State, Status};

impl Process {
    #[inline(always)]
    fn lock_for(&self, request: Request) -> Locked<'_> {
        self.progress.vci_of(request).lock()
    }

    #[inline]
    pub fn state(&self, request: Request) -> Result<State> {
        self.lock_for(request).net().ops.state(request)
    }

    /// The result of a request that is not pending, without making progress. A persistent request becomes inactive;
    /// any other is gone.
    #[inline]
    pub fn take(&self, request: Request) -> Result<Option<Completion>> {
        self.lock_for(request).net().ops.take(request)
    }

    /// `MPI_Request_get_status`: like `test`, but the request stays as it is.
    pub fn peek(&self, request: Request) -> Result<Option<Completion>> {
        self.progress.test(self.progress.vci_of(request), || self.lock_for(request).net().ops.peek(request))
    }

    #[inline]
    pub fn test(&self, request: Request) -> Result<Option<Completion>> {
        match request {
            // The call that made it has counted towards progress, on a VCI that is not known here.
            Request::DONE => Ok(Some(Completion::EMPTY)),
            _ => self.progress.test(self.progress.vci_of(request), || self.take(request)),
        }
    }

    #[inline(always)]
    pub fn wait(&self, request: Request) -> Result<Completion> {
        if request.is_constant() {
            return Ok(request.constant_completion());
        }
        let taken = self.progress.call(
            self.progress.vci_of(request),
            #[inline(always)]
            |vci| vci.wait(request),
        );
        taken?.map_or_else(|| self.progress.wait_for_request(request), Ok)
    }

    /// Takes the statuses of requests that have simply succeeded, all under one lock, for as long as the function lives.
    /// It answers `None` for any other request, and for one of another VCI than `first`. The caller must not use the rank
    /// meanwhile.
    #[inline(always)]
    pub fn successes(&self, first: Request) -> impl FnMut(Request) -> Option<Status> {
        let mut vci = if first == Request::DONE { None } else { self.progress.vci_of(first).try_enter(Slack::None) };
        #[inline(always)]
        move |request| match request {
            Request::DONE => Some(Status::EMPTY),
            _ => vci.as_mut()?.net().ops.take_success(request),
        }
    }

    /// Whether none is pending.
    pub fn test_all(&self, requests: &[Request]) -> Result<bool> {
        let mut rest = requests;
        Ok(self.progress.test(self.home_of(requests), || self.skip_finished(&mut rest))?.is_some())
    }

    /// Returns once none is pending.
    pub fn wait_all(&self, requests: &[Request]) -> Result<()> {
        let mut rest = requests;
        self.progress.wait(self.home_of(requests), &Purpose::Requests, || self.skip_finished(&mut rest))
    }

    fn skip_finished(&self, rest: &mut &[Request]) -> Result<Option<()>> {
        let pending = self.search(rest, |_, state| state == State::Pending)?;
        *rest = &rest[pending.unwrap_or(rest.len())..];
        Ok(pending.is_none().then_some(()))
    }

    /// The places of up to `most` requests that are done; none if all are inactive. `None` while there are only
    /// pending ones.
    pub fn test_some(&self, requests: &[Request], most: usize) -> Result<Option<Vec<usize>>> {
        let home = self.take_in_for(requests, most)?;
        self.progress.test(home, || self.finished(requests, most))
    }

    /// The places of up to `most` requests that are done; none only if all are inactive.
    pub fn wait_some(&self, requests: &[Request], most: usize) -> Result<Vec<usize>> {
        let home = self.take_in_for(requests, most)?;
        self.progress.wait(home, &Purpose::Requests, || self.finished(requests, most))
    }

    /// Takes in what has arrived, before a call that reads a whole list to return several. Reading it once for each
    /// message would take quadratic time.
    fn take_in_for(&self, requests: &[Request], most: usize) -> Result<&Vci> {
        let home = self.home_of(requests);
        self.progress.call(home, |_| ());
        for _ in 1..most.min(requests.len()) {
            if !self.progress.progress(home)? {
                break;
            }
        }
        Ok(home)
    }

    fn finished(&self, requests: &[Request], most: usize) -> Result<Option<Vec<usize>>> {
        let (mut done, mut any_pending) = (Vec::new(), false);
        self.search(requests, |place, state| {
            any_pending |= state == State::Pending;
            done.extend((state == State::Done).then_some(place));
            done.len() == most
        })?;
        Ok((!done.is_empty() || !any_pending).then_some(done))
    }

    /// The VCI that a wait for a list spins in. It serves the others too, having been the last to lock them.
    fn home_of(&self, requests: &[Request]) -> &Vci {
        self.progress.vci_of(requests.iter().copied().find(|request| !request.is_constant()).unwrap_or(Request::NULL))
    }

    /// Shows `is_last` the state of each request, and returns the place at which it says to stop.
    fn search(&self, requests: &[Request], mut is_last: impl FnMut(usize, State) -> bool) -> Result<Option<usize>> {
        let mut held: Option<(usize, Locked<'_>)> = None;
        for (place, &request) in requests.iter().enumerate() {
            let state = match &mut held {
                _ if request == Request::NULL => State::Inactive,
                _ if request.is_constant() => State::Done,
                Some((number, vci)) if *number == request.vci() => vci.net().ops.state(request)?,
                _ => {
                    drop(held.take());
                    held.insert((request.vci(), self.lock_for(request))).1.net().ops.state(request)?
                }
            };
            if is_last(place, state) {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    /// Tries to cancel a send or a receive, which must still be completed. Any other request is left alone.
    pub fn cancel(&self, request: Request) -> Result<()> {
        self.progress.call(self.progress.vci_of(request), |vci| vci.cancel(request))
    }

    /// `MPI_Request_free`: the operation goes on to its end, unobserved.
    pub fn free(&self, request: Request) -> Result<()> {
        if request.is_constant() {
            return Ok(());
        }
        let plan = self.lock_for(request).free(request);
        plan.map(drop)
    }

    /// The communicator whose error handler applies to a request, if it has one.
    pub fn context_of(&self, request: Request) -> Option<Context> {
        self.lock_for(request).net().ops.get(request).map(|op| op.context.communicator())
    }

    /// A request that stays pending until [`Process::complete`] is called for it.
    pub fn open_request(&self, context: Context) -> Result<Request> {
        self.first_vci().open_request(context)
    }

    /// Completes a request from [`Process::open_request`].
    pub fn complete(&self, request: Request, completion: Completion) -> Result<()> {
        self.lock_for(request).complete(request, completion)
    }

    /// `MPI_Start`.
    #[inline]
    pub fn start_persistent(&self, request: Request) -> Result<()> {
        let vci = self.progress.vci_of(request);
        let Some(mut starter) = self.progress.call_with(Slack::Burst, vci, |vci| vci.start(request))? else {
            return Ok(());
        };
        let round = starter();
        let unwanted = vci.lock().started(request, starter, *round.as_ref().unwrap_or(&Request::NULL));
        drop(unwanted);
        round.map(drop)
    }

    /// `MPI_Imrecv`.
    pub fn start_receive_matched(&self, message: Request, buffer: &Buffer) -> Result<Request> {
        if message == Request::FROM_NOBODY {
            return Ok(message);
        }
        self.progress.call(self.progress.vci_of(message), |vci| vci.start_receive_probed(message, buffer))
    }
}
