//! The credit that bounds what a peer may send eagerly, and its return.

use weft_backend::Peer;

use super::Connection;
use crate::Request;
use crate::net::frame::{Header, kind};
use crate::net::{Net, Outgoing};

/// What an unexpected message costs its receiver beyond its bytes, so that empty ones need credit too.
const OVERHEAD: usize = 160;

/// The credit that an eager message uses.
#[inline(always)]
pub fn cost(length: usize) -> usize {
    length + OVERHEAD
}

impl Connection {
    /// Takes the credit for an eager message, if there is enough.
    #[inline(always)]
    pub fn charge(&mut self, length: usize) -> bool {
        self.credit.checked_sub(cost(length)).map(|rest| self.credit = rest).is_some()
    }
}

impl Net {
    /// Notes that an eager message from `peer` takes no memory any more.
    #[inline(always)]
    pub fn release(&mut self, peer: Peer, length: usize) {
        if !self.release_quietly(peer, length) {
            self.return_credit(peer, cost(length));
        }
    }

    /// The same, unless it is time to return credit. False has done nothing.
    #[inline(always)]
    pub fn release_quietly(&mut self, peer: Peer, length: usize) -> bool {
        let Some(connection) = self.connections.get_in_job(peer) else { return false };
        connection.until_return.checked_sub(cost(length)).map(|rest| connection.until_return = rest).is_some()
    }

    #[cold]
    #[inline(never)]
    fn return_credit(&mut self, peer: Peer, freed: usize) {
        let (first_window, connection) = (self.first_window, self.connection(peer));
        let owed = connection.return_after - connection.until_return + freed;
        connection.return_after = (first_window + connection.widened) / 4;
        connection.until_return = connection.return_after.checked_sub(owed).unwrap_or(connection.return_after);
        if owed > connection.return_after {
            self.give_credit(peer, owed);
        }
    }

    /// Lends more credit to a peer that has run out, if the pool can spare it.
    pub fn widen_window(&mut self, peer: Peer) {
        let window = self.first_window + self.connection(peer).widened;
        let more = self.job.eager_pool().widen(window);
        if more > 0 {
            self.connection(peer).widened += more;
            self.give_credit(peer, more);
        }
    }

    fn give_credit(&mut self, peer: Peer, bytes: usize) {
        self.push(peer, Outgoing::control(Header::about(kind::CREDIT, Request::NULL, bytes as u64), &[]));
    }

    pub(in crate::net) fn credited(&mut self, from: Peer, bytes: usize) -> Option<()> {
        let connection = self.connections.get_mut(from)?;
        connection.credit.checked_add(bytes).map(|credit| connection.credit = credit)
    }
}
