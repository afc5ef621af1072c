//! How a peer is reached, which is settled when it is first used.

use weft_backend::Peer;
use weft_backend::table::Capabilities;

use super::Connection;
use crate::Result;
use crate::job::Card;
use crate::net::frame::HEADER;
use crate::net::{Net, Transport};
use crate::op::Link;

/// Among the woken tasks, it has [`Net::take_wanted`] called. No task has this number.
const CONNECTOR: u32 = u32::MAX;

/// How a peer is reached. Sizes are of payload; [`Capabilities`] explains them.
#[derive(Clone, Copy, Default)]
pub struct Route {
    pub link: Link,
    /// Messages shorter than this go in one eager frame. 0 until the peer is connected.
    pub short: usize,
    pub eager_limit: usize,
    pub stream_limit: usize,
    pub remote_from: usize,
    pub split_from: usize,
    pub pack_limit: usize,
    pub piece: usize,
    pub largest_piece: usize,
    /// From this size on, the backend reads an injected body where it lies, until `drained`.
    pub(super) in_place_from: usize,
}

impl Net {
    /// Whether connecting a peer would take the launcher. A job that has failed asks that under the lock, since it runs
    /// no tasks any more.
    #[inline(always)]
    pub fn lacks_card(&mut self, peer: Peer) -> bool {
        #[cold]
        #[inline(never)]
        fn is_at_launcher(net: &Net, peer: Peer) -> bool {
            let own = net.job.own();
            peer != own && peer.is_sibling_of(own) && !net.is_lost(peer) && !net.has_failed()
        }
        self.connections.get_in_job(peer).is_none_or(|connection| connection.route.short == 0)
            && is_at_launcher(self, peer)
    }

    /// Whether work for a peer must wait for its card, which is then read soon, outside the lock.
    #[inline(always)]
    pub fn awaits_card(&mut self, peer: Peer) -> bool {
        #[cold]
        fn want(net: &mut Net, peer: Peer) {
            net.ops.woken.extend(net.wanted.is_empty().then_some(CONNECTOR));
            if !net.wanted.contains(&peer) {
                net.wanted.push(peer);
                // The call may return without running tasks, so a thread that sleeps here must wake to do that.
                net.traffic.events += 1;
            }
        }
        self.lacks_card(peer).then(|| want(self, peer)).is_some()
    }

    #[inline(always)]
    pub fn wants_cards(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub fn take_wanted(&mut self) -> Vec<Peer> {
        std::mem::take(&mut self.wanted)
    }

    /// The connection to a peer, which is made on first use. The caller has seen to it that the peer lacks no card.
    #[inline]
    pub fn connected(&mut self, peer: Peer, transport: &mut Transport) -> Result<&mut Connection> {
        if self.connection(peer).route.short == 0 {
            self.connect(peer, transport)?;
        }
        Ok(self.connection(peer))
    }

    #[cold]
    pub(super) fn connect(&mut self, peer: Peer, transport: &mut Transport) -> Result<()> {
        let card = if self.is_lost(peer) { Ok(Card::default()) } else { transport.card(peer) };
        self.connect_with(peer, transport, card)
    }

    pub fn connect_with(&mut self, peer: Peer, transport: &mut Transport, card: Result<Card>) -> Result<()> {
        self.traffic.events += 1;
        // A peer that is lost gets any route, and no credit. Nothing that is queued for it reaches a backend.
        let nowhere = (Link::default(), 0);
        let connected = if self.is_lost(peer) { Ok(nowhere) } else { transport.connect(peer, card) };
        let (link, window) = connected.or_else(|error| self.blame(peer, error).map(|()| nowhere))?;
        let (in_process, eager_limit) = (self.job.launcher().is_in_process(), transport.eager_limit(link));
        let backend = transport.backend(link);
        let Capabilities {
            max_message, piece, stream_limit, remote_from, split_from, pack_limit, in_place_from, ..
        } = *backend.capabilities();
        let largest_piece = max_message.min(u32::MAX as usize) - HEADER;
        let piece = piece.min(largest_piece);
        // Between threads, remote memory costs nothing to start.
        let (short, remote_from) = (piece.min(eager_limit) + 1, if in_process { 0 } else { remote_from });
        let in_place_from = if in_place_from == 0 { usize::MAX } else { in_place_from };
        // A job that survives ends the sends to a dead rank without its backend's word.
        let inject_when_idle = if self.job.survives() { short.min(in_place_from) } else { short };
        let connection = self.connection(peer);
        connection.inject_when_idle = inject_when_idle;
        connection.route = Route {
            link,
            short,
            eager_limit,
            stream_limit,
            remote_from,
            split_from,
            pack_limit,
            piece,
            largest_piece,
            in_place_from,
        };
        connection.sender = backend.sender();
        connection.credit += window;
        connection.set_backlogged(connection.backlogged);
        Ok(())
    }
}
