//! What a program does with one request: waits, tests, starts and the rest.
//!
//! An `Err` means that a request is not valid or that the job is broken; an operation's own error is in its
//! [`Completion`].

use super::Process;
use crate::datatype::Buffer;
use crate::vci::{Locked, Slack};
use crate::{Completion, Context, Request, Result, State};

impl Process {
    #[inline(always)]
    pub(super) fn lock_for(&self, request: Request) -> Locked<'_> {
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
