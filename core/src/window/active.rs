//! Active-target epochs: fences, and post, start, complete and wait.
//!
//! "Posted" and "completed" are empty messages at an offset of the window's context. They follow this origin's active
//! messages in the same queue, so the end of an access epoch waits for no answer to those.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use smallvec::SmallVec;

use super::{Window, epoch, offset};
use crate::collective::Operation;
use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::rma::unconfirmed::{MESSAGES, PUTS};
use crate::sync::lock;
use crate::vci::Urgency;
use crate::{Envelope, Group, Pattern, Rank, Request, Result, Tag, error};

/// In a wider window, a word to every rank costs more than the answers of those that were accessed.
pub(super) const WIDEST_IN_BAND: u32 = 4;

const POSTED: Tag = Tag(0);
const COMPLETED: Tag = Tag(1);

type Ranks = SmallVec<[Rank; 8]>;
type Requests = SmallVec<[Request; 8]>;

/// The assertions that Weft makes use of.
#[derive(Clone, Copy, Default)]
pub struct Assertions {
    /// `MPI_MODE_NOCHECK`.
    pub no_check: bool,
    /// `MPI_MODE_NOSUCCEED`.
    pub no_succeed: bool,
}

#[derive(Default)]
pub(super) struct Epochs {
    /// The targets of `MPI_Win_start`.
    started: Option<Ranks>,
    /// After `MPI_Win_post`: the sends and receives that must end before the exposure does.
    posted: Option<Requests>,
}

impl Window {
    /// `MPI_Win_fence`. In band, a word to every other rank follows this origin's active messages, so each target knows
    /// when it has applied them all, and acknowledges none.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        self.check_no_epoch()?;
        // A failed access must not leave the other ranks waiting.
        let (finished, needs_barrier) = if self.fences_in_band {
            let used = self.used_targets();
            fence(SeqCst);
            let is_any_busy = self.comm.ask_everyone_in(Operation::WinFence, !used.is_empty())?;
            // A rank sends itself no such word, though it does send accesses to its own memory on a device.
            let others = used.iter().filter(|rank| **rank != self.comm.rank());
            self.with_origin(|origin| others.for_each(|rank| origin.take_messages_for_confirmed(*rank)));
            (self.finish("MPI_Win_fence", &used, MESSAGES | PUTS), is_any_busy)
        } else {
            (self.finish_all("MPI_Win_fence"), true)
        };
        if needs_barrier {
            self.comm.barrier_in(Operation::WinFence)?;
        }
        self.epoch.store(if assertions.no_succeed { 0 } else { epoch::FENCE }, Relaxed);
        finished
    }

    /// `MPI_Win_post`.
    pub fn post(&self, origins: &Group, assertions: Assertions) -> Result<()> {
        let (origins, mut epochs) = (self.ranks_of(origins)?, lock(&self.active));
        if epochs.posted.is_some() {
            return Err(error!(RmaSync, "the window is already posted: call MPI_Win_wait first"));
        }
        let requests = epochs.posted.insert(Requests::new());
        for origin in origins {
            if !assertions.no_check {
                self.announce(origin, POSTED, requests)?;
            }
            requests.push(self.expect(origin, COMPLETED)?);
        }
        drop(epochs);
        self.comm.call(|vci| (!vci.net().is_drained()).then(|| vci.want_progress_thread(Urgency::Soon)));
        Ok(())
    }

    /// `MPI_Win_start`. It returns once every target has posted.
    pub fn start(&self, targets: &Group, assertions: Assertions) -> Result<()> {
        let targets = self.ranks_of(targets)?;
        self.check_not_started()?;
        if self.is_passive() {
            return Err(error!(RmaSync, "this rank still holds a lock on the window"));
        }
        if !assertions.no_check {
            let mut posts = Requests::new();
            targets.iter().try_for_each(|rank| self.expect(*rank, POSTED).map(|post| posts.push(post)))?;
            self.await_all("MPI_Win_start", posts)?;
        }
        self.epoch.store(0, Relaxed);
        targets.iter().for_each(|rank| self.targets.at(*rank).epoch.store(epoch::STARTED, Relaxed));
        lock(&self.active).started = Some(targets);
        Ok(())
    }

    /// `MPI_Win_complete`.
    pub fn complete(&self) -> Result<()> {
        let call = "MPI_Win_complete";
        let targets = lock(&self.active).started.take();
        let targets = targets.ok_or_else(|| error!(RmaSync, "no epoch of MPI_Win_start is open"))?;
        targets.iter().for_each(|rank| self.targets.at(*rank).epoch.store(0, Relaxed));
        // Only on a dynamic window can a target have refused a message, and that must be known before this returns.
        let confirm = if self.flavor == super::Flavor::Dynamic { PUTS | MESSAGES } else { PUTS };
        let finished = self.finish(call, &self.with_traffic(targets.iter().copied()), confirm);
        let mut sends = Requests::new();
        targets.iter().try_for_each(|rank| self.announce(*rank, COMPLETED, &mut sends))?;
        finished.and(self.await_all(call, sends))
    }

    /// `MPI_Win_wait`.
    pub fn wait(&self) -> Result<()> {
        lock(&self.active).posted.as_mut().into_iter().for_each(|requests| self.collect_briefly(requests));
        self.comm.wait_in(&Purpose::Call("MPI_Win_wait", self.comm.context()), || self.end_exposure())
    }

    /// `MPI_Win_test`.
    pub fn test(&self) -> Result<bool> {
        Ok(self.comm.test_for(|| self.end_exposure())?.is_some())
    }

    fn end_exposure(&self) -> Result<Option<()>> {
        let posted = &mut lock(&self.active).posted;
        let requests =
            posted.as_mut().ok_or_else(|| error!(RmaSync, "the window is not posted: call MPI_Win_post first"))?;
        let collected = self.collect(requests);
        posted.take_if(|_| !matches!(collected, Ok(None)));
        collected
    }

    pub(super) fn check_not_started(&self) -> Result<()> {
        match lock(&self.active).started {
            Some(_) => Err(error!(RmaSync, "an epoch of MPI_Win_start is open: call MPI_Win_complete first")),
            None => Ok(()),
        }
    }

    /// Fails if any epoch is open but a fence's.
    pub fn check_no_epoch(&self) -> Result<()> {
        self.check_not_started()?;
        if self.is_passive() {
            Err(error!(RmaSync, "this rank still holds a lock on the window"))
        } else if lock(&self.active).posted.is_some() {
            Err(error!(RmaSync, "the window is still posted: call MPI_Win_wait first"))
        } else {
            Ok(())
        }
    }

    fn ranks_of(&self, group: &Group) -> Result<Ranks> {
        let stranger = |place: usize| error!(Group, "rank {place} of the group is not in the window's group");
        let mut ranks = Ranks::new();
        for (place, peer) in group.peers().enumerate() {
            ranks.push(self.comm.group().rank_of(peer).ok_or_else(|| stranger(place))?);
        }
        Ok(ranks)
    }

    /// Adds the send to `pending`, unless it is done.
    fn announce(&self, to: Rank, tag: Tag, pending: &mut Requests) -> Result<()> {
        let envelope = Envelope {
            context: self.comm.context().with_offset(offset::EPOCHS),
            source: self.comm.rank(),
            tag,
            check: 0,
        };
        match self.comm.vci().lock().send(self.comm.group().peer(to), envelope, &Buffer::empty(), false)? {
            Request::DONE => {}
            send => pending.push(send),
        }
        Ok(())
    }

    fn expect(&self, from: Rank, tag: Tag) -> Result<Request> {
        let pattern =
            Pattern { context: self.comm.context().with_offset(offset::EPOCHS), source: Some(from), tag: Some(tag) };
        self.comm.vci().lock().post(pattern, &Buffer::empty())
    }

    /// Takes out the requests that have ended, and answers once all have. After an error none is left.
    fn collect(&self, requests: &mut Requests) -> Result<Option<()>> {
        while let Some(last) = requests.last() {
            let Some(completion) = self.process().take(*last)? else { return Ok(None) };
            requests.pop();
            if let Some(error) = completion.error {
                requests.drain(..).for_each(|request| drop(self.process().free(request)));
                return Err(error);
            }
        }
        Ok(Some(()))
    }

    /// Takes out those that succeed within a spin.
    fn collect_briefly(&self, requests: &mut Requests) {
        let ended = self.process().collect(0..requests.len(), |place| Some(requests[place]), |_, _, _| {});
        requests.drain(..ended);
    }

    fn await_all(&self, call: &'static str, mut requests: Requests) -> Result<()> {
        self.collect_briefly(&mut requests);
        if requests.is_empty() {
            return Ok(());
        }
        self.comm.wait_in(&Purpose::Call(call, self.comm.context()), || self.collect(&mut requests))
    }
}
