//! The end of a rank in a job that survives, where no barrier and no fence of the launcher's can be counted on.
//!
//! A first agreement shows that every survivor has come. A rank may still need another's copy of that decision, so a
//! second shows that all have it. Nothing can show the same for the second, so after a death the wait for it has a limit.
//! Between the two, connected jobs are told of the end.

use std::pin::pin;
use std::task::{self, Waker};
use std::time::Duration;

use crate::deadlock::Purpose;
use crate::{Peer, Process, Result};

/// It is reached only if a rank dies during the second agreement, and the launcher does not tell who has left; or if a
/// connected job makes no progress.
const LINGER: Duration = Duration::from_secs(3);

impl Process {
    /// `report` makes the reports of a job that has met no fault.
    pub(super) fn leave_survivors(&self, report: impl FnOnce() -> Result<()>) -> Result<()> {
        let (world, vcis) = (self.world(), || self.vcis().vcis());
        let is_unharmed = vcis().all(|vci| !vci.lock().view().0.has_seen_faults());
        let first = world.vote(is_unharmed.into())?;
        let (are_unharmed, decision) = world.block_in(&Purpose::Call("MPI_Finalize", world.context()), first)?;
        let reported = if are_unharmed == 1 && decision.failed().next().is_none() { report() } else { Ok(()) };
        vcis().for_each(|vci| vci.lock().net().begin_finalizing());
        let is_drained = || vcis().all(|vci| vci.lock().net().is_drained());
        self.wait_for(|| Ok(is_drained().then_some(())))?;

        let (system, dead) = (self.vcis().job().system(), decision.failed().collect::<Vec<Peer>>());
        self.first_vci().survival(|survival, net| survival.endings.announce(net, &dead));
        let until = system.now() + LINGER;
        let is_answered = self.wait_in(&Purpose::Outside("connected jobs to note the end of this one"), || {
            let is_answered = self.first_vci().survival(|survival, net| survival.endings.is_answered(net));
            Ok((is_answered || system.now() > until).then_some(is_answered))
        })?;

        let (mut second, mut is_decided) = (pin!(world.vote(0)?), false);
        let mut deadline = (!is_answered).then(|| system.now() + LINGER);
        self.wait_in(&Purpose::Outside("the other ranks to end MPI"), || {
            is_decided = is_decided || second.as_mut().poll(&mut task::Context::from_waker(Waker::noop())).is_ready();
            let has_seen_death = !self.first_vci().net().dead().is_empty();
            deadline = deadline.or(has_seen_death.then(|| system.now() + LINGER));
            let is_overdue = deadline.is_some_and(|deadline| system.now() > deadline);
            Ok((is_decided && is_drained() || is_overdue).then_some(()))
        })?;
        reported.or_else(|error| if error.class().is_fault() { Ok(()) } else { Err(error) })
    }
}
