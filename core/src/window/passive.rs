//! Passive-target epochs: locks and flushes. On a node they are atomics on the target's control block.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use super::offload::Domain;
use super::{LockKind, Window, epoch};
use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::rma::unconfirmed::{MESSAGES, PUTS};
use crate::rma::{ControlPointer, Ticket, Waiters, opcode};
use crate::vci::PROGRESS_EVERY;
use crate::{Error, Rank, Request, Result, error};

/// How long `MPI_Win_lock_all` at first holds some locks while it waits for others.
const FIRST_PATIENCE: Duration = Duration::from_millis(20);

/// A place in the queue for a lock.
#[derive(Clone, Copy)]
enum Claim {
    Ticket(Ticket),
    /// The target has drawn the ticket, and ends this operation when it holds.
    Asked(Request),
}

impl LockKind {
    fn bit(self) -> u8 {
        if self == Self::Shared { epoch::SHARED } else { epoch::EXCLUSIVE }
    }

    fn of(epoch: u8) -> Option<Self> {
        [Self::Shared, Self::Exclusive].into_iter().find(|kind| epoch & kind.bit() != 0)
    }
}

impl Window {
    /// `MPI_Win_lock`. The lock is held on return. `unchecked` is `MPI_MODE_NOCHECK`.
    pub fn lock(&self, rank: Rank, kind: LockKind, unchecked: bool) -> Result<()> {
        let target = self.target(rank)?;
        self.begin_passive()?;
        let state = kind.bit() | if unchecked { epoch::UNCHECKED } else { 0 };
        if target.epoch.compare_exchange(0, state, Relaxed, Relaxed).is_err() {
            return Err(error!(RmaSync, "this rank already holds a lock on rank {rank}"));
        }
        self.locks.fetch_add(1, Relaxed);
        let acquired = if unchecked { Ok(()) } else { self.acquire("MPI_Win_lock", rank, kind) };
        acquired.inspect_err(|_| {
            target.epoch.store(0, Relaxed);
            self.locks.fetch_sub(1, Relaxed);
        })
    }

    /// `MPI_Win_unlock`. The epoch ends even if an access of it is reported to have failed.
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        let (call, target) = ("MPI_Win_unlock", self.target(rank)?);
        let state = target.epoch.load(Relaxed);
        let kind = LockKind::of(state).ok_or_else(|| error!(RmaSync, "this rank has not locked rank {rank}"))?;
        let ended = self.end_passive(call, [rank].into_iter(), (state & epoch::UNCHECKED == 0).then_some(kind));
        target.epoch.store(0, Relaxed);
        self.locks.fetch_sub(1, Relaxed);
        ended
    }

    /// The lock that this rank really holds on a target, if any.
    pub fn held(&self, rank: Rank) -> Option<LockKind> {
        let state = self.epoch.load(Relaxed) | self.targets.find(rank).map_or(0, |it| it.epoch.load(Relaxed));
        LockKind::of(state).filter(|_| state & epoch::UNCHECKED == 0 && rank.0 < self.comm.size())
    }

    /// `MPI_Win_lock_all`.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        self.begin_passive()?;
        if self.locks.load(Relaxed) != 0 {
            return Err(error!(RmaSync, "this rank already holds a lock on the window"));
        }
        if !unchecked {
            self.acquire_all()?;
        }
        self.epoch.store(epoch::SHARED | if unchecked { epoch::UNCHECKED } else { 0 }, Relaxed);
        Ok(())
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result<()> {
        let state = self.epoch.load(Relaxed);
        let kind = LockKind::of(state).ok_or_else(|| error!(RmaSync, "this rank has not called MPI_Win_lock_all"))?;
        let ended = match state & epoch::UNCHECKED {
            0 => self.end_passive("MPI_Win_unlock_all", self.ranks(), Some(kind)),
            _ => self.end_passive("MPI_Win_unlock_all", self.used_targets().into_iter(), None),
        };
        self.epoch.store(0, Relaxed);
        ended
    }

    /// The shortest path of a flush, where a fence is all that it takes. False leaves it to [`Window::flush`].
    #[inline(always)]
    pub fn try_flush(&self, rank: Rank) -> bool {
        let (Some(target), calls) = (self.targets.direct(rank), self.idle_calls.load(Relaxed).wrapping_add(1)) else {
            return false;
        };
        if !self.has_lock(target.epoch.load(Relaxed))
            || target.has_traffic.load(Relaxed)
            || calls.is_multiple_of(PROGRESS_EVERY)
        {
            return false;
        }
        fence(SeqCst);
        self.idle_calls.store(calls, Relaxed);
        true
    }

    /// `MPI_Win_flush`.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        let has_traffic = self.check_locked(rank)?;
        fence(SeqCst);
        if has_traffic {
            self.finish("MPI_Win_flush", &[rank], MESSAGES | PUTS)?;
        }
        self.keep_moving().and_then(|()| self.comm.check_living(rank))
    }

    /// `MPI_Win_flush_local`.
    #[inline]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        if self.check_locked(rank)? {
            self.finish("MPI_Win_flush_local", &[rank], 0)?;
        }
        self.keep_moving()
    }

    /// `MPI_Win_flush_all`.
    pub fn flush_all(&self) -> Result<()> {
        self.check_passive()?;
        self.finish_all("MPI_Win_flush_all")?;
        self.keep_moving()
    }

    /// `MPI_Win_flush_local_all`.
    pub fn flush_local_all(&self) -> Result<()> {
        self.check_passive()?;
        self.finish("MPI_Win_flush_local_all", &self.used_targets(), 0)?;
        self.keep_moving()
    }

    /// `MPI_Win_sync`. Windows have one copy of their memory, so a fence is all that it takes.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        fence(SeqCst);
        self.keep_moving()
    }

    /// Completes every access of this origin at its target.
    pub(super) fn finish_all(&self, call: &'static str) -> Result<()> {
        fence(SeqCst);
        self.finish(call, &self.used_targets(), MESSAGES | PUTS)
    }

    #[inline]
    pub(super) fn used_targets(&self) -> smallvec::SmallVec<[Rank; 8]> {
        if self.has_traffic.load(Relaxed) {
            self.with_origin(|origin| origin.busy_targets())
        } else {
            Default::default()
        }
    }

    #[inline(always)]
    fn keep_moving(&self) -> Result<()> {
        #[cold]
        #[inline(never)]
        fn progress(window: &Window) -> Result<()> {
            window.comm.test_for(|| Ok(None::<()>)).map(drop)
        }
        let calls = self.idle_calls.load(Relaxed).wrapping_add(1);
        self.idle_calls.store(calls, Relaxed);
        if calls.is_multiple_of(PROGRESS_EVERY) { progress(self) } else { Ok(()) }
    }

    /// Returns whether the target has had traffic.
    #[inline(always)]
    fn check_locked(&self, rank: Rank) -> Result<bool> {
        #[cold]
        #[inline(never)]
        fn unlocked(rank: Rank) -> Error {
            error!(RmaSync, "this rank holds no lock on rank {rank}; a flush belongs in a passive-target epoch")
        }
        let (epoch, has_traffic) = match self.targets.find(rank) {
            Some(target) => (target.epoch.load(Relaxed), target.has_traffic.load(Relaxed)),
            None => self.check_rank(rank).map(|()| (0, false))?,
        };
        if self.has_lock(epoch) { Ok(has_traffic) } else { Err(unlocked(rank)) }
    }

    #[inline(always)]
    fn has_lock(&self, targets_epoch: u8) -> bool {
        (self.epoch.load(Relaxed) | targets_epoch) & epoch::LOCKED != 0
    }

    pub(super) fn is_passive(&self) -> bool {
        self.epoch.load(Relaxed) & epoch::LOCKED != 0 || self.locks.load(Relaxed) != 0
    }

    fn check_passive(&self) -> Result<()> {
        match self.is_passive() {
            true => Ok(()),
            false => Err(error!(RmaSync, "this rank holds no lock; a flush belongs in a passive-target epoch")),
        }
    }

    /// A fence that no access has followed opened no epoch after all.
    fn begin_passive(&self) -> Result<()> {
        if self.epoch.load(Relaxed) & epoch::LOCKED != 0 {
            return Err(error!(RmaSync, "this rank has locked every rank with MPI_Win_lock_all"));
        }
        self.check_not_started()?;
        self.epoch.store(0, Relaxed);
        Ok(())
    }

    /// A target that is dead needs no asking. The caller reports its death, if that matters.
    fn ask_for(&self, opcode: u8, rank: Rank, kind: LockKind) -> Result<Request> {
        if self.domain != Domain::Processor {
            return self.lock_by_card(rank, kind, opcode == opcode::LOCK);
        }
        let asked = self.send_to(rank, |origin| {
            let mut message = origin.message(opcode);
            message.operands.op = (kind == LockKind::Exclusive).into();
            origin.ask(rank, message, &Buffer::empty())
        });
        asked.or_else(|error| if error.class().is_fault() { Ok(Request::DONE) } else { Err(error) })
    }

    /// The target's control block, if this processor may take its lock.
    fn mapped_lock(&self, rank: Rank) -> Option<ControlPointer> {
        self.targets.at(rank).control.filter(|_| self.domain == Domain::Processor)
    }

    fn claim(&self, rank: Rank, kind: LockKind) -> Result<Claim> {
        match self.mapped_lock(rank) {
            Some(control) => Ok(Claim::Ticket(control.draw(kind))),
            None => self.ask_for(opcode::LOCK, rank, kind).map(Claim::Asked),
        }
    }

    /// It is not asked again once it has said yes.
    fn is_granted(&self, rank: Rank, claim: Claim) -> bool {
        match (claim, self.targets.at(rank).control) {
            (Claim::Ticket(ticket), Some(control)) => control.admits_or_wakes(ticket, self.comm.rank()),
            (Claim::Asked(request), _) => matches!(self.process().take(request), Ok(Some(_))),
            (Claim::Ticket(_), None) => unreachable!("a ticket comes from a control block"),
        }
    }

    fn acquire(&self, call: &'static str, rank: Rank, kind: LockKind) -> Result<()> {
        let claim = self.claim(rank, kind)?;
        self.wait_until(call, || self.is_granted(rank, claim))?;
        self.comm.check_living(rank)
    }

    /// Queues for every rank's shared lock at once, so that no later exclusive lock can overtake it. Holding some while
    /// it waits for others could be part of a cycle, so after a while it gives all back, and then tries for twice as long.
    fn acquire_all(&self) -> Result<()> {
        let (call, system) = ("MPI_Win_lock_all", self.process().vcis().job().system());
        let mut patience = FIRST_PATIENCE;
        self.connect_to_all(call)?;
        loop {
            let claim = |rank| Ok((rank, self.claim(rank, LockKind::Shared)?));
            let (mut claims, mut held): (Vec<_>, _) = (self.ranks().map(claim).collect::<Result<_>>()?, Vec::new());
            let collect = |claims: &mut Vec<(Rank, Claim)>, held: &mut Vec<Rank>| {
                held.extend(
                    claims.extract_if(.., |(rank, claim)| self.is_granted(*rank, *claim)).map(|(rank, _)| rank),
                );
            };
            let mut deadline = None;
            self.comm.wait_in(&Purpose::Outside("the locks of MPI_Win_lock_all"), || {
                collect(&mut claims, &mut held);
                let is_over =
                    claims.is_empty() || system.now() > *deadline.get_or_insert_with(|| system.now() + patience);
                Ok(is_over.then_some(()))
            })?;
            if claims.is_empty() {
                return Ok(());
            }
            while !(held.is_empty() && claims.is_empty()) {
                let released = self.end_passive(call, std::mem::take(&mut held).into_iter(), Some(LockKind::Shared));
                released.or_else(|error| if error.class().is_fault() { Ok(()) } else { Err(error) })?;
                self.wait_until(call, || {
                    collect(&mut claims, &mut held);
                    !held.is_empty() || claims.is_empty()
                })?;
            }
            patience *= 2;
        }
    }

    /// Completes the accesses to `ranks`, and releases the locks on them if they are really held.
    fn end_passive(
        &self,
        call: &'static str,
        ranks: impl Iterator<Item = Rank> + Clone,
        held: Option<LockKind>,
    ) -> Result<()> {
        let control = |rank: Rank| self.mapped_lock(rank);
        let finish = |is_mapped: bool, confirm: u8| match self.has_traffic.load(Relaxed) {
            true => self.finish(
                call,
                &self.with_traffic(ranks.clone().filter(|it| control(*it).is_some() == is_mapped)),
                confirm,
            ),
            false => Ok(()),
        };
        let Some(kind) = held else {
            fence(SeqCst);
            return self.finish(call, &self.with_traffic(ranks), MESSAGES | PUTS).and(self.keep_moving());
        };
        // A message to unlock follows the messages before it, so its acknowledgement confirms them too.
        let unmapped = if self.domain == Domain::Processor { PUTS } else { MESSAGES | PUTS };
        let finished = finish(true, MESSAGES | PUTS).and(finish(false, unmapped));
        for rank in ranks.clone() {
            match control(rank).map(|control| control.release(kind)) {
                Some(waiters) if waiters.any() => self.wake_waiters(call, waiters)?,
                Some(_) => {}
                None => self.process().free(self.ask_for(opcode::UNLOCK, rank, kind)?)?,
            }
        }
        finished.and(finish(false, 0)).and(self.keep_moving())
    }

    /// Returns once the word has left, so that no waiter depends on this rank's next call.
    #[cold]
    fn wake_waiters(&self, call: &'static str, waiters: Waiters) -> Result<()> {
        let mut vci = self.comm.vci().lock();
        vci.window(self.id).wake_lock_waiters(waiters);
        vci.flush();
        drop(vci);
        let all = self.neighbours();
        let neighbours = all.iter().copied().filter(|rank| waiters.may_include(*rank));
        self.wait_until(call, || self.with_origin(|origin| neighbours.clone().all(|rank| origin.backlog(rank) == 0)))
    }
}
