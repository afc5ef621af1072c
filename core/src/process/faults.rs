//! Waits that a death or a revocation may cut short.

use super::Process;
use crate::deadlock::Purpose;
use crate::{Completion, Request, Result};

impl Process {
    /// Whether the job goes on when a rank dies.
    #[inline]
    pub fn survives(&self) -> bool {
        self.progress.job().survives()
    }

    /// Takes the outcome of a wait, for a caller that cannot leave a receive from any source posted after a death. Such
    /// a receive fails, unless its message has come meanwhile.
    #[inline(always)]
    pub fn see_through(&self, request: Request, mut waited: Result<Completion>) -> Result<Completion> {
        while waited.as_ref().is_ok_and(|completion| !completion.is_final()) {
            waited = self.wait_again(request);
        }
        waited
    }

    #[cold]
    fn wait_again(&self, request: Request) -> Result<Completion> {
        self.lock_for(request).end_if_interrupted(request);
        self.wait(request)
    }

    /// A number that is 0 until a fault has ended or interrupted a request, and changes whenever one does.
    #[inline]
    pub fn interruptions(&self) -> u64 {
        self.progress.job().deaths().interruptions()
    }

    pub fn has_met_fault(&self, request: Request) -> bool {
        !request.is_constant() && self.lock_for(request).net().ops.has_met_fault(request)
    }

    /// Like [`Process::wait`], but it gives `None` once [`Process::interruptions`] is no longer `seen`.
    #[inline]
    pub fn wait_unless_interrupted(&self, request: Request, seen: u64) -> Result<Option<Completion>> {
        if request.is_constant() {
            return Ok(Some(request.constant_completion()));
        }
        let vci = self.progress.vci_of(request);
        match self.progress.call(vci, |vci| vci.wait(request))? {
            None => self.progress.wait(vci, &Purpose::Requests, || {
                let taken = self.take(request)?;
                Ok((taken.is_some() || self.interruptions() != seen).then_some(taken))
            }),
            taken => Ok(taken),
        }
    }
}
