//! Moves bytes between this VCI and the same VCI of other ranks. It knows no tag and no window.
//!
//! [`Transport`] holds the backends, and [`Net`] all that is in flight through them. They are apart because a backend
//! may not be called while it delivers: whatever handles a frame gets only the `Net`, and queues its replies there.

mod burst;
mod connection;
mod deaths;
mod device_regions;
mod failure;
pub mod frame;
mod inbound;
mod loopback;
mod nic;
mod other_jobs;
mod outgoing;
mod selection;
mod team;
mod transfer;
mod transport;

use std::sync::Arc;

use slab::Slab;
use weft_backend::{Peer, PeerMap};

pub use burst::Forecast;
pub use connection::{Connection, Injected, Route, cost};
pub use other_jobs::Leaders;
pub use outgoing::Outgoing;
pub use selection::{Backends, Opened};
pub use team::{Offloaded, TeamId};
pub use transfer::{Access, Transfer, Transfers};
pub use transport::{MemoryKey, Transport, Watch};

use crate::job::Job;
use crate::op::{Ops, Stage};
use crate::recording::Recorder;
use crate::{Request, Result};
use frame::{Header, kind};
use inbound::Inbound;

/// Counts of what has happened. The deadlock detector compares them across ranks.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// Messages given to backends, and delivered by them.
    pub sent: u64,
    pub delivered: u64,
    /// Puts, gets and flushes that backends have completed.
    pub completed: u64,
    /// Anything else that a waiter may care about.
    pub events: u64,
}

pub struct Net {
    pub ops: Ops,
    pub traffic: Traffic,
    pub leaders: Leaders,
    pub recorder: Option<Arc<Recorder>>,
    job: Arc<Job>,
    connections: PeerMap<Connection>,
    /// The peers whose queues may hold frames.
    backlogged: Vec<Peer>,
    /// The peers whose cards are to be read, because work waits for their routes.
    wanted: Vec<Peer>,
    /// How many connections wait for `drained`.
    undrained: usize,
    inbound: Inbound,
    /// The credit that this VCI gives each peer at first.
    first_window: usize,
    teams: Slab<team::Team>,
    /// The teams that have a collective under way.
    running: Vec<TeamId>,
    failure: Option<Box<failure::Failure>>,
    casualties: deaths::Casualties,
    /// Peers may close from now on.
    finalizing: bool,
}

impl Net {
    pub fn new(job: &Arc<Job>, vci: usize) -> Self {
        Self {
            ops: Ops::new(vci),
            traffic: Traffic::default(),
            leaders: Leaders::default(),
            recorder: None,
            job: job.clone(),
            connections: PeerMap::new(job.own(), job.size()),
            backlogged: Vec::new(),
            wanted: Vec::new(),
            undrained: 0,
            inbound: Inbound::default(),
            first_window: transport::share_of(job.eager_pool().first_window(), vci),
            teams: Slab::new(),
            running: Vec::new(),
            failure: None,
            casualties: deaths::Casualties::default(),
            finalizing: false,
        }
    }

    pub fn shared_job(&self) -> Arc<Job> {
        self.job.clone()
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Changes whenever something happens that could end a wait, or that calls a backend.
    #[inline(always)]
    pub fn activity(&self) -> u64 {
        self.ops.completions + self.traffic.sent + self.traffic.delivered + self.traffic.events
    }

    /// Whether anything waits for this rank to call a backend, or the job has failed.
    #[inline(always)]
    pub fn has_work(&self) -> bool {
        self.ops.has_work
    }

    /// For a protocol that has something to do once backends may be called.
    #[inline]
    pub fn note_work(&mut self) {
        self.ops.has_work = true;
    }

    /// Sends what is queued and closes spent regions. `more` says whether a protocol has work left.
    pub fn finish_work(&mut self, transport: &mut Transport, more: bool) -> Result<()> {
        self.flush(transport)?;
        while let Some(region) = self.ops.spent_regions.pop() {
            transport.deregister(region)?;
        }
        self.ops.has_work = more || !self.backlogged.is_empty() || self.has_faults_due();
        Ok(())
    }

    /// Handles a frame of this layer's own. `None` if it makes no sense.
    pub fn handle(&mut self, from: Peer, header: &Header, body: &[u8]) -> Option<()> {
        let (request, word) = (header.request(), header.word as usize);
        match header.kind {
            kind::DATA => self.fill(request, word, body).then(|| self.inbound.count_off(body.len())),
            kind::FIN => self.ops.count_down(request, word).then_some(()),
            kind::CREDIT => self.credited(from, word),
            kind::FAREWELL => {
                self.leaders.remove(from);
                Some(())
            }
            kind::ABORT => {
                self.aborted(from, body);
                Some(())
            }
            _ => None,
        }
    }

    /// Writes data to an operation's buffer, as far as it fits, and counts it. False if the operation does not await it.
    #[inline]
    pub fn fill(&mut self, request: Request, offset: usize, data: &[u8]) -> bool {
        let Some(op) = self.ops.get(request) else { return false };
        match op.stage {
            Stage::Receiving if offset < op.buffer.len() => {
                let data = &data[..data.len().min(op.buffer.len() - offset)];
                match self.inbound.outgrows_caches {
                    true => op.buffer.unpack_past_caches(offset, data),
                    false => op.buffer.unpack(offset, data),
                }
            }
            Stage::Receiving => {}
            Stage::Forwarding(receive) => _ = self.fill(receive, offset, data),
            _ => return false,
        }
        self.ops.count_down(request, data.len())
    }

    /// Notes that so many bytes of a long message have been asked for in frames.
    pub fn expect_stream(&mut self, bytes: usize) {
        self.inbound.add(bytes);
    }

    /// Counts a peer's operation down.
    pub fn acknowledge(&mut self, peer: Peer, remote: Request, amount: usize) {
        self.push_control(peer, Header::about(kind::FIN, remote, amount as u64), &[]);
    }

    pub fn is_finalizing(&self) -> bool {
        self.finalizing
    }

    /// From now on, the loss of a peer is its orderly end.
    pub fn begin_finalizing(&mut self) {
        self.finalizing = true;
        for leader in self.leaders.take_all() {
            self.push(leader, Outgoing::control(Header::about(kind::FAREWELL, Request::NULL, 0), &[]));
        }
    }

    /// Ends all traffic. A later send finds no route, and fails.
    pub fn close(&mut self, transport: &mut Transport) {
        self.take_leave(transport);
        (self.connections, self.backlogged, self.undrained) = (PeerMap::new(self.job.own(), 0), Vec::new(), 0);
        transport.close();
    }
}
