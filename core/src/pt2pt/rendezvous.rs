//! Moves the data of a message whose `RTS` has been matched.
//!
//! Where both buffers are contiguous and the backend has remote memory, the receiver gets the data. Where the CPU does
//! that copy, it asks the sender to put one half meanwhile; where puts are faster, all of it. Whatever part cannot go
//! that way, because of a layout or a refusal, is streamed in `DATA` frames. Both operations count the message's
//! bytes down, in whichever parts they come.

use std::ops::Range;

use bytemuck::bytes_of;
use weft_backend::Peer;
use weft_backend::table::FEATURE_FAST_PUT;

use super::wire::{Cts, ON_DEVICE, Rts};
use super::{Pt2pt, device};
use crate::net::frame::{self, Header, kind};
use crate::net::{Access, MemoryKey, Net, Outgoing, Route, Transfer, Transfers, Transport};
use crate::op::Stage;
use crate::{Envelope, Request, Result};

const PAGE: usize = 4096;

/// One side's share of a message.
#[derive(Clone, Copy)]
pub struct Part {
    peer: Peer,
    local: Request,
    remote: Request,
    /// Where the share begins.
    start: usize,
    /// The bytes that a short buffer has cut off, which the sender has not been told of.
    skipped: usize,
}

#[derive(Default)]
pub struct Rendezvous {
    /// The receives that have yet to choose a method: with the sender's address and key, and the bytes that fit.
    matched: Vec<(Part, u64, MemoryKey, usize)>,
    transfers: Transfers<Part, 1>,
}

impl Rendezvous {
    /// Has the first `wanted` bytes of an announced message brought to `receive`.
    pub fn fetch(&mut self, net: &mut Net, receive: Request, peer: Peer, rts: Rts, key: MemoryKey, wanted: usize) {
        let (remote, skipped) = (Request::from_bits(rts.send), rts.length as usize - wanted);
        let part = Part { peer, local: receive, remote, start: 0, skipped };
        if rts.address == 0 {
            part.end_get(net, 0..wanted);
        } else if rts.flags & ON_DEVICE != 0 {
            let buffer = net.ops.alive(receive).buffer.clone();
            let moved = if device::get(net, peer, &rts, &key, (&buffer, wanted)) { wanted } else { 0 };
            part.end_get(net, moved..wanted);
        } else {
            self.matched.push((part, rts.address, key, wanted));
            net.note_work();
        }
    }

    pub fn forget(&mut self, dead: Peer) {
        self.matched.retain(|(part, ..)| part.peer != dead);
        self.transfers.forget(dead);
    }

    /// Handles a `CTS`.
    pub fn cleared(&mut self, net: &mut Net, from: Peer, send: Request, body: &[u8]) -> Option<()> {
        let (Cts { start, end, address, receive }, key) = frame::split::<Cts>(body)?;
        let op = net.ops.get(send).filter(|op| op.peer == from && start < end && end <= op.buffer.len() as u64)?;
        let Stage::Sending { revocable, lacks_credit, .. } = &mut op.stage else { return None };
        (*revocable, *lacks_credit) = (false, false);
        let (rest, remote) = (start as usize..end as usize, Request::from_bits(receive as u32));
        let part = Part { peer: from, local: send, remote, start: rest.start, skipped: 0 };
        match op.region().filter(|_| address != 0) {
            Some(region) => {
                let (access, local, key) = (Access::PutAndFlush, op.buffer.clone(), key.into());
                self.transfers.add(
                    net,
                    Transfer { peer: from, access, local, region, remote: address, key, rest },
                    part,
                );
            }
            None => part.end_put(net, rest),
        }
        Some(())
    }

    fn choose(&mut self, net: &mut Net, transport: &mut Transport) -> Result<()> {
        // The order of receives does not matter here, so those whose sender has no route yet wait aside.
        let waiting: Vec<_> = self.matched.extract_if(.., |(part, ..)| net.awaits_card(part.peer)).collect();
        for (mut part, remote, key, length) in self.matched.drain(..) {
            let (peer, mut own_key) = (part.peer, MemoryKey::new());
            let Route { link, remote_from, .. } = net.connected(peer, transport)?.route;
            let (own, is_oversubscribed) = (net.job().own(), net.job().is_oversubscribed());
            let op = net.ops.alive(part.local);
            let Some(region) = transport.register_message(link, &op.buffer, true, &mut own_key)? else {
                part.end_get(net, 0..length);
                continue;
            };
            op.set_region(region);
            let backend = &*transport.backend(link);
            let (can, middle) = (backend.capabilities(), length / 2 / PAGE * PAGE);
            // Each rank of a pair takes the same half in both directions, so data that goes back and forth stays in a cache.
            let (rest, theirs) = match () {
                () if can.has(FEATURE_FAST_PUT) => (0..0, 0..length),
                // The sender would first have to get a core.
                () if is_oversubscribed => (0..length, 0..0),
                // It was offered for lying in a segment, and this buffer does not.
                () if length < remote_from && !backend.has_made(op.buffer.base()) => (0..length, 0..0),
                () if can.split_from == 0 || length < can.split_from.max(2 * PAGE) => (0..length, 0..0),
                () if own < peer => (0..middle, middle..length),
                () => (middle..length, 0..middle),
            };
            let local = op.buffer.clone();
            if !theirs.is_empty() {
                op.expose();
                part.clear_to_send(net, theirs, local.base() as u64, &own_key);
            }
            if rest.is_empty() && part.skipped == 0 && length > 0 {
                part.record_one_copy(net);
            } else {
                part.start = rest.start;
                self.transfers.add(net, Transfer { peer, access: Access::Get, local, region, remote, key, rest }, part);
            }
        }
        self.matched.extend(waiting);
        Ok(())
    }
}

impl Part {
    fn clear_to_send(&self, net: &mut Net, range: Range<usize>, address: u64, key: &[u8]) {
        let cts = Cts { start: range.start as u64, end: range.end as u64, address, receive: self.local.bits().into() };
        net.push(self.peer, Outgoing::control(Header::about(kind::CTS, self.remote, 0), &[bytes_of(&cts), key]));
    }

    /// Tells the peer what has moved, up to `rest`. The local operation counts those bytes only when the word has left,
    /// so the peer never depends on a later call.
    fn report(&self, net: &mut Net, rest: &Range<usize>) {
        let moved = rest.start - self.start + self.skipped;
        if moved > 0 || rest.is_empty() {
            let fin = Outgoing::control(Header::about(kind::FIN, self.remote, moved as u64), &[]);
            net.push(self.peer, fin.counting_down(self.local, moved));
        }
    }

    fn record_one_copy(&self, net: &mut Net) {
        if let (Some(recorder), Some(op)) = (&net.recorder, net.ops.get(self.local)) {
            let envelope = Envelope { context: op.context, check: op.status.check, ..Envelope::default() };
            recorder.copied_once(&envelope, op.status.bytes);
        }
    }

    /// The receiver asks for the rest of its share in frames.
    fn end_get(&self, net: &mut Net, rest: Range<usize>) {
        self.report(net, &rest);
        if !rest.is_empty() {
            net.ops.alive(self.local).buffer.write_behind(rest.len());
            net.expect_stream(rest.len());
            self.clear_to_send(net, rest, 0, &[]);
        }
    }

    /// The sender streams the rest of its share.
    fn end_put(&self, net: &mut Net, rest: Range<usize>) {
        self.report(net, &rest);
        if let Some(op) = net.ops.get(self.local).filter(|_| !rest.is_empty()) {
            let data = Outgoing::pieces(Header::about(kind::DATA, self.remote, 0), &op.buffer, rest.clone());
            net.push(self.peer, data.counting_down(self.local, rest.len()));
        }
    }
}

impl Pt2pt {
    /// Whether a message waits for this rank to move its data.
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.rendezvous.matched.is_empty() || self.rendezvous.transfers.has_work()
    }

    pub fn work(&mut self, net: &mut Net, transport: &mut Transport) -> Result<()> {
        // All methods are chosen first, so that senders work on their halves while this rank gets its own.
        self.rendezvous.choose(net, transport)?;
        self.rendezvous.transfers.advance(net, transport, |net, _, Transfer { access, rest, .. }, part| {
            if access != Access::Get {
                part.end_put(net, rest);
                return Ok(());
            }
            if rest.is_empty() {
                part.record_one_copy(net);
            }
            part.end_get(net, rest);
            Ok(())
        })
    }

    /// False if the token is not that of a message's transfer.
    pub fn completed(&mut self, net: &mut Net, token: u64) -> bool {
        self.rendezvous.transfers.completed(net, token)
    }

    pub fn peers_in_flight(&self) -> impl Iterator<Item = Peer> {
        self.rendezvous.transfers.peers_in_flight()
    }
}
