//! The end of a job that cannot go on.
//!
//! A failed VCI starts nothing and writes to no buffer. But a peer that was given a buffer's address may still read or
//! write it, so the failure is not *settled* until each such peer has died or has sent `ABORT`. A rank sends `ABORT` to
//! those peers, and in answer to theirs, once its own transfers with them have ended. Nor is it settled while a backend
//! still sends from a buffer.

use weft_backend::Peer;
use weft_backend::table::MIN_MESSAGE;

use super::frame::{HEADER, Header, kind};
use super::{Net, Outgoing, Transport};
use crate::{Error, Request, Result, error};

pub struct Failure {
    error: Error,
    /// The peers that may still touch this rank's buffers.
    awaited: Vec<Peer>,
    /// The peers that are to be sent `ABORT`, and those that have been or are gone.
    owed: Vec<Peer>,
    told: Vec<Peer>,
    /// Peers that have died, whose transfers will never end.
    dead: Vec<Peer>,
    /// No backend is called any more.
    halted: bool,
}

impl Net {
    /// The error that broke the job, if one has.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        #[cold]
        fn cause(failure: &Failure) -> Error {
            failure.error.clone()
        }
        self.failure.as_deref().map_or(Ok(()), |failure| Err(cause(failure)))
    }

    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Breaks the job. The first cause is kept.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.traffic.events += 1;
        self.ops.has_work = true;
        if self.failure.is_none() {
            self.stop_sending();
            let exposed = self.ops.pending().filter(|op| op.is_exposed()).map(|op| op.peer);
            let mut awaited: Vec<Peer> = exposed.chain(self.members_with_access()).collect();
            awaited.retain(|peer| *peer != self.job.own());
            awaited.sort_unstable();
            awaited.dedup();
            let (owed, told, dead) = (awaited.clone(), Vec::new(), Vec::new());
            self.failure = Some(Box::new(Failure { error, awaited, owed, told, dead, halted: false }));
        }
    }

    /// Like `fail`, where there is nobody to wait for or no way to hear from them.
    #[cold]
    pub fn halt(&mut self, error: Error) {
        self.fail(error);
        self.failure.iter_mut().for_each(|failure| failure.halted = true);
    }

    pub fn is_halted(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.halted)
    }

    /// A backend reports that a peer is dead, or its link broken.
    pub fn lost(&mut self, peer: Peer, cause: &str) {
        if self.job.survives() && !self.has_failed() {
            return self.suspect(peer, cause);
        }
        self.part_from(peer, cause);
        self.forget(peer);
        if let Some(Failure { awaited, owed, told, dead, .. }) = self.failure.as_deref_mut() {
            [awaited, owed].into_iter().for_each(|peers| peers.retain(|other| *other != peer));
            [told, dead].into_iter().for_each(|peers| peers.push(peer));
        }
    }

    pub(super) fn aborted(&mut self, from: Peer, cause: &[u8]) {
        let cause = format!("it has failed: {}", String::from_utf8_lossy(cause));
        if self.job.survives() && !self.has_failed() {
            return self.report_death(from, &cause);
        }
        self.part_from(from, &cause);
        match self.failure.as_deref_mut() {
            Some(Failure { awaited, owed, told, .. }) => {
                awaited.retain(|other| *other != from);
                owed.extend((!told.contains(&from) && !owed.contains(&from)).then_some(from));
            }
            // Only the backend can say when it has done with a buffer.
            None if self.connections.get(from).is_some_and(|connection| connection.lends) => {}
            None => self.forget(from),
        }
    }

    /// The end of a peer breaks the job, unless the job is ending or that peer's job is none of its concern.
    fn part_from(&mut self, peer: Peer, cause: &str) {
        let (watched, foreign) = (self.leaders.remove(peer), !peer.is_sibling_of(self.job.own()));
        if !self.finalizing && (watched || !foreign) {
            let job = if foreign { " of a connected job" } else { "" };
            self.fail(error!(ProcAborted, "lost {peer}{job}: {cause}"));
        }
    }

    /// Sends each `ABORT` that is due. `in_flight` are the peers of this rank's unfinished puts and gets. Returns a peer
    /// that the failure still waits for.
    pub fn settle(&mut self, transport: &mut Transport, in_flight: &[Peer]) -> Result<Option<Peer>> {
        let Some(failure) = self.failure.as_deref_mut().filter(|failure| !failure.halted) else { return Ok(None) };
        let due: Vec<Peer> = failure.owed.extract_if(.., |peer| !in_flight.contains(peer)).collect();
        failure.told.extend(&due);
        let (cause, mut live) = (failure.error.to_string(), in_flight.iter().filter(|it| !failure.dead.contains(it)));
        let awaited = failure.awaited.first().or(live.next()).copied();
        for peer in due {
            let room = self.connection(peer).route.largest_piece.max(MIN_MESSAGE - HEADER);
            let text = &cause.as_bytes()[..cause.len().min(room)];
            self.push(peer, Outgoing::control(Header::about(kind::ABORT, Request::NULL, 0), &[text]));
        }
        self.flush(transport)?;
        Ok(awaited.or(self.backlogged.first().copied()).or_else(|| self.borrowers().next()))
    }

    /// Before a failed rank closes, it tells the rest of its peers, who could not otherwise tell that from a good end.
    pub(super) fn take_leave(&mut self, transport: &mut Transport) {
        let own = self.job.own();
        let peers: Vec<Peer> = self.connected_peers().map(|(peer, ..)| peer).collect();
        if let Some(Failure { owed, told, .. }) = self.failure.as_deref_mut() {
            owed.extend(
                peers.into_iter().filter(|peer| *peer != own && peer.is_sibling_of(own) && !told.contains(peer)),
            );
            // Whoever is not reached learns of the end from its launcher.
            let _ = self.settle(transport, &[]);
        }
    }
}
