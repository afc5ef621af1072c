//! Passive-target epochs: locks and flushes. On a node they are atomics on the target's control block.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::remote::{ORDERS, PUTS};
use super::{LockKind, Target, Window, epoch};
use crate::datatype::Buffer;
use crate::protocol::{Order, verb};
use crate::{Error, Rank, Result, error};

/// A program may spin on calls that need no progress themselves. One in this many makes some all the same.
const PROGRESS_EVERY: u8 = 64;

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
        if unchecked { Ok(()) } else { self.acquire("MPI_Win_lock", rank, kind) }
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
        let state = self.epoch.load(Relaxed) | self.targets.get(rank.0 as usize)?.epoch.load(Relaxed);
        LockKind::of(state).filter(|_| state & epoch::UNCHECKED == 0)
    }

    /// `MPI_Win_lock_all`. It never waits for one lock while it holds another, so it cannot be part of a cycle.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        let call = "MPI_Win_lock_all";
        self.begin_passive()?;
        if self.locks.load(Relaxed) != 0 {
            return Err(error!(RmaSync, "this rank already holds a lock on the window"));
        }
        let mut held = vec![u8::from(unchecked); self.targets.len()];
        while held.contains(&0) {
            self.try_shared(call, &mut held)?;
            let Some(refused) = held.iter().position(|held| *held == 0) else { break };
            self.end_passive(call, self.ranks().filter(|rank| held[rank.0 as usize] != 0), Some(LockKind::Shared))?;
            self.acquire(call, Rank(refused as u32), LockKind::Shared)?;
            held.fill(0);
            held[refused] = 1;
        }
        self.epoch.store(epoch::SHARED | if unchecked { epoch::UNCHECKED } else { 0 }, Relaxed);
        Ok(())
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result<()> {
        let state = self.epoch.load(Relaxed);
        let kind = LockKind::of(state).ok_or_else(|| error!(RmaSync, "this rank has not called MPI_Win_lock_all"))?;
        let ended =
            self.end_passive("MPI_Win_unlock_all", self.ranks(), (state & epoch::UNCHECKED == 0).then_some(kind));
        self.epoch.store(0, Relaxed);
        ended
    }

    /// The shortest path of a flush, where a fence is all that it takes. False leaves it to [`Window::flush`].
    #[inline(always)]
    pub fn try_flush(&self, rank: Rank) -> bool {
        let (Some(target), calls) = (self.targets.get(rank.0 as usize), self.idle_calls.load(Relaxed).wrapping_add(1))
        else {
            return false;
        };
        if !self.has_lock_on(target) || target.has_traffic.load(Relaxed) || calls.is_multiple_of(PROGRESS_EVERY) {
            return false;
        }
        fence(SeqCst);
        self.idle_calls.store(calls, Relaxed);
        true
    }

    /// `MPI_Win_flush`.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        let target = self.locked(rank)?;
        fence(SeqCst);
        if target.has_traffic.load(Relaxed) && !self.flush_orders(rank, target)? {
            self.finish("MPI_Win_flush", [rank].into_iter(), ORDERS | PUTS)?;
        }
        self.keep_moving()
    }

    /// `MPI_Win_flush_local`.
    #[inline]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        if self.locked(rank)?.has_traffic.load(Relaxed) {
            self.finish("MPI_Win_flush_local", [rank].into_iter(), 0)?;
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
        if self.has_traffic.load(Relaxed) {
            self.finish("MPI_Win_flush_local_all", self.ranks(), 0)?;
        }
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
        if self.has_traffic.load(Relaxed) { self.finish(call, self.ranks(), ORDERS | PUTS) } else { Ok(()) }
    }

    #[inline(always)]
    fn keep_moving(&self) -> Result<()> {
        #[cold]
        #[inline(never)]
        fn progress(window: &Window) -> Result<()> {
            window.process().test_for(|| Ok(None::<()>)).map(drop)
        }
        let calls = self.idle_calls.load(Relaxed).wrapping_add(1);
        self.idle_calls.store(calls, Relaxed);
        if calls.is_multiple_of(PROGRESS_EVERY) { progress(self) } else { Ok(()) }
    }

    #[inline(always)]
    fn locked(&self, rank: Rank) -> Result<&Target> {
        #[cold]
        #[inline(never)]
        fn unlocked(rank: Rank) -> Error {
            error!(RmaSync, "this rank holds no lock on rank {rank}; a flush belongs in a passive-target epoch")
        }
        Some(self.target(rank)?).filter(|target| self.has_lock_on(target)).ok_or_else(|| unlocked(rank))
    }

    #[inline(always)]
    fn has_lock_on(&self, target: &Target) -> bool {
        (self.epoch.load(Relaxed) | target.epoch.load(Relaxed)) & epoch::LOCKED != 0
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

    fn lock_order(&self, verb: u8, kind: LockKind) -> Order {
        let mut order = self.order(verb);
        order.terms.op = (kind == LockKind::Exclusive).into();
        order
    }

    fn acquire(&self, call: &'static str, rank: Rank, kind: LockKind) -> Result<()> {
        let Some(control) = self.targets[rank.0 as usize].control else {
            self.ask(&mut self.process().engine(), rank, self.lock_order(verb::LOCK, kind), Buffer::empty())?;
            return self.await_answers(call, rank);
        };
        let ticket = control.draw(kind);
        self.wait_until(call, || control.admits_or_nudges(ticket, self.comm.rank()))
    }

    /// Sets `held` to 1 for each further target whose shared lock is free.
    fn try_shared(&self, call: &'static str, held: &mut [u8]) -> Result<()> {
        for ((rank, target), held) in self.ranks().zip(&self.targets).zip(held).filter(|(_, held)| **held == 0) {
            match target.control {
                Some(control) => *held = control.try_shared().into(),
                None => {
                    // SAFETY: the answer is awaited below, and a broken job writes to no buffer.
                    let answer = unsafe { Buffer::from_raw(held, 1) };
                    self.ask(&mut self.process().engine(), rank, self.order(verb::TRY_LOCK), answer)?;
                }
            }
        }
        self.ranks().try_for_each(|rank| self.await_answers(call, rank))
    }

    /// Completes the accesses to `ranks`, and releases the locks on them if they are really held.
    fn end_passive(
        &self,
        call: &'static str,
        ranks: impl Iterator<Item = Rank> + Clone,
        held: Option<LockKind>,
    ) -> Result<()> {
        let target = |rank: Rank| &self.targets[rank.0 as usize];
        let finish = |ranks: &mut dyn Iterator<Item = Rank>, confirm: u8| match self.has_traffic.load(Relaxed) {
            true => self.finish(call, ranks.collect::<smallvec::SmallVec<[Rank; 4]>>().iter().copied(), confirm),
            false => Ok(()),
        };
        let Some(kind) = held else {
            fence(SeqCst);
            return finish(&mut ranks.clone(), ORDERS | PUTS).and(self.keep_moving());
        };
        // An order to unlock follows the orders before it, so its answer confirms them too.
        let (near, far) =
            (|rank: &Rank| target(*rank).control.is_some(), |rank: &Rank| target(*rank).control.is_none());
        let finished =
            finish(&mut ranks.clone().filter(near), ORDERS | PUTS).and(finish(&mut ranks.clone().filter(far), PUTS));
        for rank in ranks.clone() {
            let Some(control) = target(rank).control else {
                let mut engine = self.process().engine();
                target(rank).unconfirmed.store(0, Relaxed);
                self.ask(&mut engine, rank, self.lock_order(verb::UNLOCK, kind), Buffer::empty())?;
                continue;
            };
            let waiters = control.release(kind);
            if waiters.any() {
                self.nudge(call, waiters)?;
            }
        }
        finished.and(finish(&mut ranks.filter(far), 0)).and(self.keep_moving())
    }

    /// Returns once the nudges have left, so that no waiter depends on this rank's next call.
    #[cold]
    fn nudge(&self, call: &'static str, waiters: super::control::Waiters) -> Result<()> {
        let mut engine = self.process().engine();
        engine.mail.events += 1;
        let (windows, mut answers) = engine.mail.windows_and_answers();
        if let Some(exposure) = windows.open.get_mut(&self.comm.context()) {
            exposure.nudge(waiters, &mut answers);
        }
        engine.answer()?;
        drop(engine);
        let is_clear = |(rank, target): (Rank, &Target)| {
            !waiters.may_include(rank)
                || target.control.is_none()
                || self.process().engine().mail.outbox.existing(target.peer).is_none_or(|account| account.is_clear())
        };
        self.wait_until(call, || self.ranks().zip(&self.targets).all(is_clear))
    }
}
