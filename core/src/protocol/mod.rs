//! The protocols that move a message, and the state that the rank's one lock guards.
//!
//! | Message | Frames |
//! |---|---|
//! | short, with credit | `EAGER` |
//! | up to the eager limit, with credit | `OFFER`, then `MORE` pieces; `SETTLE` back if synchronous |
//! | somewhat longer, with credit, where messages beat remote memory | the same, as if synchronous |
//! | any other | `OFFER`; the receiver gets the data, or has it put or sent with `ACCEPT`, or half and half |
//!
//! [`Mail`] takes what backends deliver and never calls them: it queues its replies, and [`Engine::progress`] sends them.

mod express;
#[cfg(test)]
mod fuzz;
mod inbox;
mod neighbours;
mod notice;
mod orders;
mod outbox;
mod receive;
mod rendezvous;
mod reuse;
mod send;
mod wire;

use std::sync::Arc;

use weft_backend::{Peer, PeerMap};

pub use express::{Begun, Express};
use inbox::Assembly;
use neighbours::Neighbours;
pub use orders::{Answers, Order, Terms, verb};
use outbox::Outbox;
pub use receive::Message;
use rendezvous::Transfers;
use reuse::Reuse;

use crate::deadlock::Witness;
use crate::matching::Matching;
use crate::progress::Sleepers;
use crate::recording::Recorder;
use crate::request::table::Requests;
use crate::transport::{Link, Transport};
use crate::window::Exposures;
use crate::{Error, Request, Result};

/// How often a wait polls before it takes the ordinary way, where no other thread needs the lock.
const SPINS: u32 = 512;

/// How many messages went each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Received before their receive was posted.
    pub unexpected: u64,
    /// Received before their communicator existed.
    pub migrated: u64,
}

/// Everything but the backends.
pub struct Mail {
    own: Peer,
    pub matching: Matching<Request, Message>,
    pub requests: Requests,
    pub outbox: Outbox,
    assemblies: PeerMap<Assembly>,
    transfers: Transfers,
    pub neighbours: Neighbours,
    reuse: Reuse,
    pub windows: Exposures,
    /// Why the job cannot go on. Once it is set, no backend is polled and no buffer is touched.
    pub broken: Option<Error>,
    /// Set when peers may close.
    pub finalizing: bool,
    /// How many messages backends have delivered.
    pub delivered: u64,
    /// How many puts, gets, atomics and flushes backends have completed.
    pub transfers_ended: u64,
    /// How many other things have happened that a waiter may care about.
    pub events: u64,
    /// Warnings for the log.
    pub warnings: Vec<String>,
    pub counts: Counts,
    pub recorder: Option<Arc<Recorder>>,
}

pub struct Engine {
    pub transport: Transport,
    pub mail: Mail,
    pub sleepers: Sleepers,
    pub witness: Witness,
    /// How many times the backends were polled.
    pub turns: u64,
    /// How often a wait may poll without leaving the lock.
    spins: u32,
}

impl Engine {
    pub fn new(transport: Transport, sleepers: Sleepers) -> Self {
        let (own, job_size) = (transport.identity.own, transport.identity.job_size);
        let mail = Mail {
            own,
            matching: Matching::default(),
            requests: Requests::default(),
            outbox: Outbox::new(own, job_size, transport.directory.own_card().window),
            assemblies: PeerMap::new(own, job_size),
            transfers: Transfers::default(),
            neighbours: Neighbours::default(),
            reuse: Reuse::default(),
            windows: Exposures::default(),
            broken: None,
            finalizing: false,
            delivered: 0,
            transfers_ended: 0,
            events: 0,
            warnings: Vec::new(),
            counts: Counts::default(),
            recorder: None,
        };
        let spins = if transport.identity.crowded { 0 } else { SPINS };
        Self { transport, mail, sleepers, witness: Witness::default(), turns: 1, spins }
    }

    /// Changes whenever something happens that could end a wait, or that calls a backend.
    #[inline]
    pub fn activity(&self) -> u64 {
        let Mail { requests, outbox, delivered, events, .. } = &self.mail;
        requests.completions + outbox.sent + delivered + events
    }

    /// Sends what is queued, polls every backend once, and answers what came.
    #[inline(always)]
    pub fn progress(&mut self) -> Result<()> {
        self.answer()?;
        self.turns += 1;
        if let Err(failure) = self.transport.poll(&mut self.mail) {
            self.mail.fail(failure);
        }
        self.answer()
    }

    /// Makes progress for a while, until `ready` has an answer. Nothing outside the engine moves meanwhile.
    #[inline(always)]
    pub fn spin_for<T>(&mut self, mut ready: impl FnMut(&mut Self) -> Result<Option<T>>) -> Result<Option<T>> {
        for _ in 0..self.spins {
            if let Some(found) = ready(self)? {
                return Ok(Some(found));
            }
            let before = self.mail.delivered;
            self.progress()?;
            if self.mail.delivered == before {
                std::hint::spin_loop();
            }
        }
        Ok(None)
    }

    /// Does all that waits only for this rank to call a backend.
    #[inline(always)]
    pub fn answer(&mut self) -> Result<()> {
        if self.mail.has_work() { self.work() } else { Ok(()) }
    }

    #[inline(never)]
    fn work(&mut self) -> Result<()> {
        if self.mail.broken.is_none()
            && let Err(error) = self.call_backends()
        {
            self.mail.fail(error);
        }
        if !self.mail.warnings.is_empty() {
            self.mail.warnings.drain(..).for_each(|warning| self.transport.warn(&warning));
        }
        self.mail.broken.clone().map_or(Ok(()), Err)
    }

    fn call_backends(&mut self) -> Result<()> {
        let Self { transport, mail, .. } = self;
        mail.outbox.flush(transport, &mut mail.requests)?;
        if !mail.transfers.is_idle() {
            rendezvous::advance(mail, transport)?;
        }
        while let Some(region) = mail.requests.spent_regions.pop() {
            transport.deregister(region)?;
        }
        Ok(())
    }

    /// Ends all traffic. A later send finds no route, and fails.
    pub fn close_backends(&mut self) {
        self.mail.outbox = Outbox::new(self.transport.identity.own, 0, 0);
        self.transport.close();
    }

    /// The backend that serves a peer, connected.
    pub fn link_to(&mut self, peer: Peer) -> Result<Link> {
        self.mail.events += 1;
        Ok(self.mail.outbox.connected(peer, &mut self.transport)?.route.link)
    }
}

impl Mail {
    #[inline]
    pub fn has_work(&self) -> bool {
        self.outbox.has_frames()
            | !self.transfers.is_idle()
            | !self.requests.spent_regions.is_empty()
            | !self.warnings.is_empty()
            | self.broken.is_some()
    }

    /// Whether a call that does not wait may leave all work for later: no frame is held back, and the job is whole.
    #[inline(always)]
    fn is_in_order(&self) -> bool {
        !self.outbox.has_frames() & self.broken.is_none()
    }

    /// Breaks the job. The first cause is kept.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.events += 1;
        self.broken.get_or_insert(error);
    }
}
