//! One connection for each peer: its route, its credit, its queue of frames, and what the backend still holds for it.

mod credit;
mod inject;
mod queue;
mod route;

use std::collections::VecDeque;

use weft_backend::Peer;
use weft_backend::instance::Sender;

pub use self::credit::cost;
pub use self::inject::Injected;
pub use self::route::Route;
use super::burst::Bursts;
use super::{Net, Outgoing};
use crate::Request;
use crate::op::Link;

#[derive(Default)]
pub struct Connection {
    /// Messages shorter than this may be injected: `inject_when_idle`, or 0 while frames are queued.
    inject_below: usize,
    inject_when_idle: usize,
    /// Of the route's backend, which outlives every connection.
    sender: Sender,
    /// What this rank may still send eagerly.
    credit: usize,
    /// Credit is returned to the peer once this many more of its bytes have been received. `return_after` is where
    /// that count began. Both are 0 until the first message.
    until_return: usize,
    return_after: usize,
    /// What the pool has added to the peer's first window.
    widened: usize,
    /// The payload of all messages that have left.
    bytes_sent: u64,
    pub route: Route,
    queue: VecDeque<Outgoing>,
    backlogged: bool,
    /// The backend holds bytes for the peer that still need polling.
    undrained: bool,
    /// Some of them still lie in the program's buffer.
    pub(super) lends: bool,
    /// What is counted down when they have left.
    held: Vec<(Request, usize)>,
    bursts: Bursts,
}

impl Connection {
    fn set_backlogged(&mut self, backlogged: bool) {
        (self.backlogged, self.inject_below) = (backlogged, if backlogged { 0 } else { self.inject_when_idle });
    }
}

impl Net {
    #[inline(always)]
    pub fn connection(&mut self, peer: Peer) -> &mut Connection {
        self.connections.get_or_insert_with(peer, Connection::default)
    }

    /// Counts an operation down by one when the backend has let go of all that it holds for `peer`.
    pub fn await_drained(&mut self, peer: Peer, request: Request) {
        self.connection(peer).held.push((request, 1));
    }

    /// Whether nothing that was sent needs this rank any more.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.backlogged.is_empty() && self.undrained == 0
    }

    pub fn drained(&mut self, peer: Peer) {
        self.traffic.events += 1;
        let Some(connection) = self.connections.get_mut(peer) else { return };
        connection.lends = false;
        connection.held.drain(..).for_each(|(request, amount)| _ = self.ops.count_down(request, amount));
        self.undrained -= usize::from(std::mem::take(&mut connection.undrained));
    }

    /// Drops all that was meant for a peer that has gone.
    pub(super) fn forget(&mut self, peer: Peer) {
        let Connection { queue, held, .. } = self.connection(peer);
        held.extend(queue.drain(..).filter_map(|outgoing| outgoing.counts_down));
        self.drained(peer);
    }

    /// The same for good: without credit, nothing is injected.
    pub(super) fn disconnect(&mut self, peer: Peer) {
        (self.connection(peer).credit, self.inbound) = Default::default();
        self.forget(peer);
    }

    /// Drops every queued frame, and sends no more but those that are pushed later.
    pub(super) fn stop_sending(&mut self) {
        (self.backlogged, self.undrained) = (Vec::new(), 0);
        for (_, connection) in self.connections.iter_mut() {
            (connection.queue, connection.held, connection.undrained) = Default::default();
            (connection.credit, connection.backlogged) = (0, false);
        }
    }

    /// The peers for which a backend may still read the program's buffers.
    pub fn borrowers(&self) -> impl Iterator<Item = Peer> {
        self.connections.iter().filter(|(_, connection)| connection.lends).map(|(peer, _)| peer)
    }

    /// The peers that this VCI has sent to.
    pub fn connected_peers(&self) -> impl Iterator<Item = (Peer, Link, u64)> {
        let connected = self.connections.iter().filter(|(_, connection)| connection.route.short > 0);
        connected.map(|(peer, connection)| (peer, connection.route.link, connection.bytes_sent))
    }
}
