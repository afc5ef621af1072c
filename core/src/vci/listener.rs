//! The one listener: it hands each frame that a backend delivers to the layer that it is for.

use weft_backend::Peer;
use weft_backend::instance::Listener;

use crate::error;
use crate::net::Net;
use crate::net::frame::{self, Header, kind};
use crate::pt2pt::Pt2pt;
use crate::rma::Rma;
use crate::survival::Survival;

/// All of a VCI's traffic, without the backends.
pub struct Protocols {
    pub net: Net,
    pub pt2pt: Pt2pt,
    pub rma: Rma,
    pub survival: Survival,
}

impl Listener for Protocols {
    #[inline(always)]
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        self.net.traffic.delivered += 1;
        match frame::lone_eager(bytes) {
            Some((header, data)) if self.pt2pt.deliver_at_once(&mut self.net, from, &header, data) => false,
            _ => self.dispatch(from, bytes),
        }
    }

    fn drained(&mut self, peer: Peer) {
        self.net.drained(peer);
    }

    fn completed(&mut self, token: u64) {
        let Self { net, pt2pt, rma, .. } = self;
        net.traffic.completed += 1;
        net.traffic.events += 1;
        if !pt2pt.completed(net, token) && !rma.completed(net, token) {
            net.fail(error!(Intern, "a backend completed a transfer that was not in flight"));
        }
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.net.lost(peer, cause);
    }
}

impl Protocols {
    /// It is out of line so that the listener itself saves no registers.
    #[inline(never)]
    fn dispatch(&mut self, from: Peer, bytes: &[u8]) -> bool {
        match frame::lone_eager(bytes) {
            Some((header, data)) if !self.net.has_failed() => self.pt2pt.eager(&mut self.net, from, &header, data),
            _ => self.frames(from, bytes),
        }
    }

    /// Ends the poll where reading on would hold up a reply, or a wait that a frame may have ended.
    #[inline(never)]
    fn frames(&mut self, from: Peer, mut bytes: &[u8]) -> bool {
        let state = |Self { net, pt2pt, .. }: &Self| {
            (net.has_work(), net.ops.completions, pt2pt.is_expecting(), pt2pt.early_mark())
        };
        let before = state(self);
        while !bytes.is_empty() {
            match frame::first(bytes) {
                Some((header, body, rest)) if self.frame(from, &header, body).is_some() => bytes = rest,
                _ => {
                    self.net.fail(error!(Intern, "{from} sent a malformed frame; do all ranks run the same Weft?"));
                    break;
                }
            }
        }
        before == state(self)
    }

    #[inline(always)]
    fn frame(&mut self, from: Peer, header: &Header, body: &[u8]) -> Option<()> {
        let Self { net, pt2pt, rma, survival } = self;
        match header.kind {
            other if net.has_failed() && other != kind::ABORT => Some(()),
            _ if net.is_dead(from) => Some(()),
            ..kind::ACTIVE_MESSAGE => pt2pt.handle(net, from, header, body),
            kind::ACTIVE_MESSAGE | kind::ACTIVE_FRAGMENT => rma.handle(net, from, header, body),
            kind::NOTICE => survival.mailbox.handle(net, from, header, body),
            _ => net.handle(from, header, body),
        }
    }
}
