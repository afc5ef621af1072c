//! User Level Failure Mitigation on a communicator: revoking it, learning who has died, and agreeing in spite of that.

use super::Comm;
use crate::deadlock::Purpose;
use crate::net::Net;
use crate::survival::{Ballot, Survival};
use crate::vci::{Runner, Urgency};
use crate::{Context, Group, Peer, Rank, Request, Result, error};

/// The end of [`Comm::agree_on_flag`], which is the same on all survivors.
pub struct Agreed {
    /// The bitwise and of the flags of those who took part; on an intercommunicator, of the other group's.
    pub flag: u32,
    /// An error if a member is dead whose death some rank had not acknowledged.
    pub outcome: Result<()>,
}

impl Comm {
    /// Whether it is not revoked, and no member is known to be dead.
    #[inline(always)]
    pub(crate) fn is_sound(&self) -> bool {
        self.0.health.is_sound()
    }

    /// Fails if it is revoked, or a member is dead.
    #[inline(always)]
    pub(crate) fn check_collectives(&self) -> Result<()> {
        if self.is_sound() { Ok(()) } else { self.check_offset(1) }
    }

    /// Fails if it carries none of the program's messages any more, or this rank of it is dead.
    #[inline(always)]
    pub(crate) fn check_rank(&self, rank: Option<Rank>) -> Result<()> {
        #[cold]
        fn check(comm: &Comm, rank: Option<Rank>) -> Result<()> {
            comm.check_offset(0).and_then(|()| rank.map_or(Ok(()), |rank| comm.check_living(rank)))
        }
        if self.is_sound() { Ok(()) } else { check(self, rank) }
    }

    /// Fails if this rank of it is dead.
    #[inline(always)]
    pub(crate) fn check_living(&self, rank: Rank) -> Result<()> {
        #[cold]
        fn check(comm: &Comm, rank: Rank) -> Result<()> {
            comm.vci().lock().net().check_alive(comm.targets().peer(rank))
        }
        if self.is_sound() { Ok(()) } else { check(self, rank) }
    }

    #[cold]
    fn check_offset(&self, offset: u8) -> Result<()> {
        self.vci().lock().view().0.check_open(self.context().with_offset(offset))
    }

    /// A request on it that has failed, if `fault` is one.
    #[cold]
    pub(crate) fn failed_request(&self, fault: crate::Error) -> Result<Request> {
        self.vci().lock().net().failed_request(self.context(), fault)
    }

    fn survival<T>(&self, visit: impl FnOnce(&mut Survival, &mut Net, Context) -> T) -> Result<T> {
        self.call(|vci| {
            vci.net().check()?;
            let result = vci.survival(|survival, net| visit(survival, net, self.context()));
            if !vci.net().is_drained() {
                vci.want_progress_thread(Urgency::Soon);
            }
            Ok(result)
        })
    }

    /// The same after a turn of progress, since programs ask in a loop.
    fn ask<T>(&self, question: impl FnOnce(&mut Survival, Context) -> T) -> Result<T> {
        self.test_for(|| Ok(None::<()>))?;
        self.survival(|survival, _, context| question(survival, context))
    }

    /// `MPIX_Comm_revoke`. It waits for no other rank.
    pub fn revoke(&self) -> Result<()> {
        self.survival(|survival, net, context| survival.revoke(net, context))
    }

    pub fn is_revoked(&self) -> Result<bool> {
        self.ask(Survival::is_revoked)
    }

    /// `MPIX_Comm_get_failed`: the members that are known to be dead, of both groups. Later deaths go to its end.
    pub fn failed(&self) -> Result<Group> {
        Ok(self.ask(Survival::failed)?.0.in_session(self.group().session()))
    }

    /// `MPIX_Comm_ack_failed`: acknowledges the first `count` of those, and returns how many are acknowledged.
    pub fn acknowledge_failed(&self, count: usize) -> Result<usize> {
        self.test_for(|| Ok(None::<()>))?;
        self.survival(|survival, net, context| survival.acknowledge(net, context, count))
    }

    /// `MPIX_Comm_failure_get_acked`.
    pub fn acknowledged(&self) -> Result<Group> {
        let (failed, count) = self.ask(Survival::failed)?;
        failed.in_session(self.group().session()).include(0..count as i64)
    }

    /// Enters the next agreement: the call does, not its first poll. Dropping the future leaves it to go on unobserved.
    pub(crate) fn vote(&self, flag: u32) -> Result<impl Future<Output = Result<(u32, Ballot)>> + Send + use<>> {
        struct Unobserved(Comm, Request);
        impl Drop for Unobserved {
            fn drop(&mut self) {
                drop(self.0.process().free(self.1));
            }
        }
        let (request, verdict) = self.survival(|survival, net, context| survival.vote(net, context, flag))??;
        let vote = Unobserved(self.clone(), request);
        Ok(async move {
            let mut vote = vote;
            let completion = vote.0.process().vcis().completion_of(request).await;
            vote.1 = Request::DONE;
            completion.into_result()?;
            Ok(verdict.get().expect("an agreement ends with its decision").clone())
        })
    }

    /// `MPIX_Comm_agree`.
    pub fn agree_on_flag(&self, flag: u32) -> Result<Agreed> {
        self.block_in(&Purpose::Call("MPIX_Comm_agree", self.context()), self.vote(flag)?).map(Agreed::from)
    }

    /// `MPIX_Comm_iagree`. The flag is handed to `agreed` before the request completes.
    pub fn start_agree(&self, flag: u32, agreed: impl FnOnce(u32) + Send + 'static) -> Result<Request> {
        let vote = self.vote(flag)?;
        self.spawn_on(Runner::Program, false, async move {
            let Agreed { flag, outcome } = vote.await?.into();
            agreed(flag);
            outcome
        })
    }

    /// Runs the steps of a call on `parent` that go through this new communicator of the library's own. They end if
    /// `parent`, which is on the same VCI, is revoked.
    pub(crate) fn as_part_of<T>(&self, parent: &Self, steps: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.context() == parent.context() {
            return steps();
        }
        self.vci().lock().survival(|survival, net| survival.begin_making(net, self.context(), parent.context()));
        let result = steps();
        self.vci().lock().survival(|survival, _| survival.finish_making(self.context()));
        result
    }

    /// In a job that survives, gives all members one outcome of a call that has made this communicator. A member for which
    /// it has failed does not wait, since others may have given up before they had the communicator.
    pub(crate) fn settle_outcome(&self, call: &'static str, own: Result<()>) -> Result<()> {
        if !self.process().survives() {
            return own;
        }
        let own = own.and_then(|()| self.check_collectives());
        let vote = self.vote(own.is_ok().into())?;
        own?;
        match self.block_in(&Purpose::Call(call, self.context()), vote)? {
            (1, _) => Ok(()),
            _ => self.check_collectives().and(Err(error!(ProcFailed, "it has failed on another rank"))),
        }
    }

    /// Returns once every living member has called it.
    pub(crate) fn await_survivors(&self, call: &'static str) -> Result<()> {
        self.block_in(&Purpose::Call(call, self.context()), self.vote(0)?).map(drop)
    }

    /// Fails if any of these processes is dead, which need not be members.
    pub(crate) fn check_alive(&self, is_needed: impl Fn(Peer) -> bool) -> Result<()> {
        let mut vci = self.vci().lock();
        let net = vci.net();
        net.dead().iter().filter(|peer| is_needed(**peer)).try_for_each(|peer| net.check_alive(*peer))
    }
}

impl From<(u32, Ballot)> for Agreed {
    fn from((flag, decision): (u32, Ballot)) -> Self {
        let unacknowledged =
            |peer| Err(error!(ProcFailed, "{peer} has died, and not every rank had acknowledged that"));
        Self { flag, outcome: decision.unacknowledged().map_or(Ok(()), unacknowledged) }
    }
}
