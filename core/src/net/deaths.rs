//! The deaths of peers, in a job that survives them.
//!
//! A peer that is reported is *dying*: nothing more is sent to it, but what it sent is still read. Once that is done it
//! is *dead*: every operation with it has failed, and its frames are dropped.
//!
//! A peer on another node may only be cut off. Where the launcher can settle that, by killing one of the two, the peer is
//! first a *suspect*: nothing is sent to it, and it is dying only once the launcher says so.

use hashbrown::HashMap;
use weft_backend::Peer;

use super::Net;
use crate::op::Stage;
use crate::{Context, Error, Request, Result, error};

#[derive(Default)]
pub struct Casualties {
    /// Each with the cause.
    suspects: HashMap<Peer, String>,
    /// Those that are yet to be passed on, outside the backend's call.
    new_suspects: Vec<Peer>,
    dying: Vec<(Peer, String)>,
    /// Each with the error for whatever needs it.
    dead: HashMap<Peer, Error>,
    /// The same peers, in the order of their deaths.
    order: Vec<Peer>,
    /// How many of the rank's deaths this VCI has read.
    seen: usize,
    /// Some peer is a suspect, dying or dead.
    any: bool,
    /// A death, or a frame about faults, waits to be dealt with.
    is_due: bool,
}

impl Net {
    /// For a peer that this rank cannot reach.
    #[cold]
    pub(super) fn suspect(&mut self, peer: Peer, cause: &str) {
        let own = self.job.own();
        let is_far = peer.is_sibling_of(own) && self.job.node_of(peer) != self.job.node_of(own);
        if self.finalizing || !is_far || !self.job.deaths().has_arbiter() {
            self.report_death(peer, cause);
        } else if !self.is_lost(peer) {
            self.casualties.suspects.insert(peer, cause.into());
            self.casualties.any = true;
            self.casualties.new_suspects.push(peer);
            self.note_fault();
        }
    }

    #[cold]
    pub fn report_death(&mut self, peer: Peer, cause: &str) {
        let cause = self.casualties.suspects.remove(&peer).unwrap_or_else(|| cause.into());
        if peer == self.job.own() {
            self.fail(error!(ProcAborted, "the other ranks take this one for dead, and go on without it"));
        } else if !self.is_lost(peer) {
            self.casualties.dying.push((peer, cause));
            self.casualties.any = true;
            self.note_fault();
        }
    }

    /// For a backend's call that has failed for one peer. In a job that survives, that is the peer's end and no error.
    #[cold]
    pub(super) fn blame(&mut self, peer: Peer, error: Error) -> Result<()> {
        if !self.job.survives() || peer == self.job.own() || self.has_failed() {
            return Err(error);
        }
        self.suspect(peer, &error.to_string());
        Ok(())
    }

    /// Reports the deaths that the rank has learnt of elsewhere.
    pub fn catch_up(&mut self) {
        for (peer, cause) in self.job.deaths().since(self.casualties.seen) {
            self.casualties.seen += 1;
            self.report_death(peer, &cause);
        }
    }

    /// Has faults dealt with once backends may be called.
    pub fn note_fault(&mut self) {
        (self.casualties.is_due, self.ops.has_work) = (true, true);
        self.traffic.events += 1;
    }

    #[inline(always)]
    pub fn has_faults_due(&self) -> bool {
        self.casualties.is_due
    }

    pub fn dying(&self) -> usize {
        self.casualties.dying.len()
    }

    /// Whether a peer is a suspect, dying or dead.
    #[inline(always)]
    pub(super) fn is_lost(&self, peer: Peer) -> bool {
        #[cold]
        fn search(Casualties { suspects, dying, dead, .. }: &Casualties, peer: Peer) -> bool {
            dead.contains_key(&peer) || suspects.contains_key(&peer) || dying.iter().any(|(other, _)| *other == peer)
        }
        self.casualties.any && search(&self.casualties, peer)
    }

    #[inline(always)]
    pub fn is_dead(&self, peer: Peer) -> bool {
        self.check_alive(peer).is_err()
    }

    #[inline(always)]
    pub fn check_alive(&self, peer: Peer) -> Result<()> {
        #[cold]
        fn search(casualties: &Casualties, peer: Peer) -> Result<()> {
            casualties.dead.get(&peer).cloned().map_or(Ok(()), Err)
        }
        if self.casualties.any { search(&self.casualties, peer) } else { Ok(()) }
    }

    /// In the order of their deaths.
    pub fn dead(&self) -> &[Peer] {
        &self.casualties.order
    }

    /// Takes the dying for dead, and returns them. The protocols must then forget what they hold for each.
    pub fn bury_the_dying(&mut self) -> Vec<Peer> {
        self.casualties.is_due = false;
        self.casualties.new_suspects.drain(..).for_each(|peer| self.job.deaths().suspect(peer));
        let dying = std::mem::take(&mut self.casualties.dying);
        for (peer, cause) in &dying {
            let job = if peer.is_sibling_of(self.job.own()) { "" } else { " of a connected job" };
            self.casualties.dead.insert(*peer, error!(ProcFailed, "lost {peer}{job}: {cause}"));
            self.casualties.order.push(*peer);
            self.leaders.remove(*peer);
            // At the end of a job, peers close in good order.
            if !self.finalizing {
                self.job.deaths().record(*peer, cause);
            }
        }
        if !dying.is_empty() {
            let has_peer = |stage| matches!(stage, Stage::Receiving | Stage::Sending { .. } | Stage::Forwarding(_));
            let with_peers = self.ops.pending().filter(|op| has_peer(op.stage));
            let doomed: Vec<_> =
                with_peers.filter_map(|op| Some((op.id(), self.check_alive(op.peer).err()?))).collect();
            doomed.into_iter().for_each(|(request, error)| self.interrupt(request, error));
        }
        dying.into_iter().map(|(peer, _)| peer).inspect(|peer| self.disconnect(*peer)).collect()
    }

    /// Ends a pending operation with a fault. Nothing may touch its buffer any more.
    #[cold]
    pub fn interrupt(&mut self, request: Request, fault: Error) {
        self.job.deaths().count_interruption();
        self.ops.alive(request).set_error(fault);
        self.ops.complete(request);
    }

    /// An operation that has ended with a fault as it started. A fault is reported by a completion, never by a start.
    #[cold]
    pub fn failed_request(&mut self, context: Context, fault: Error) -> Result<Request> {
        let request = self.ops.insert_waiting(context, 1)?.id();
        self.interrupt(request, fault);
        Ok(request)
    }
}
