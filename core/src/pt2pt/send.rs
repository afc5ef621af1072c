//! The sender's side: choosing a protocol, and cancelling.

use bytemuck::bytes_of;
use weft_backend::Peer;

use super::reuse::History;
use super::wire::{self, CONFIRM, FOLLOWS, LACKS_CREDIT, ON_DEVICE, Rts};
use super::{Pt2pt, device};
use crate::datatype::Buffer;
use crate::net::frame::{Header, kind};
use crate::net::{Injected, MemoryKey, Net, Outgoing, Route, Transport};
use crate::op::Stage;
use crate::{Envelope, Request, Result};

/// Up to this size, data that is to be streamed anyway does not wait to be asked for.
const UNASKED: usize = 128 << 10;

/// How a short message is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    AtOnce,
    /// It is queued, for the next to join it.
    Held,
    Synchronous,
}

impl Pt2pt {
    /// Starts a send. Unless it is done, frames may be left for the next flush.
    #[inline(always)]
    pub fn send(
        &mut self,
        net: &mut Net,
        transport: &mut Transport,
        peer: Peer,
        mut envelope: Envelope,
        buffer: &Buffer,
        manner: Manner,
    ) -> Result<Request> {
        let synchronous = manner == Manner::Synchronous;
        if net.recorder.is_some() {
            envelope.check = record(net, transport, peer, Envelope { ..envelope }, buffer.len())?;
        }
        let injected = match buffer.as_bytes().filter(|_| manner == Manner::AtOnce) {
            Some(data) => net.inject(transport, peer, wire::header(kind::EAGER, &envelope), data),
            None => Injected::Declined,
        };
        match injected {
            Injected::Gone => Ok(Request::DONE),
            // Passing copies lets the fast path keep both in registers.
            _ => self.queue(net, transport, (peer, Envelope { ..envelope }), &buffer.clone(), synchronous, injected),
        }
    }

    /// Starts a send that was not injected, or that the backend still holds.
    #[inline(never)]
    pub fn queue(
        &mut self,
        net: &mut Net,
        transport: &mut Transport,
        (peer, envelope): (Peer, Envelope),
        buffer: &Buffer,
        synchronous: bool,
        injected: Injected,
    ) -> Result<Request> {
        net.check()?;
        if self.has_seen_faults()
            && matches!(injected, Injected::Declined)
            && let Err(fault) = self.check_send(net, peer, envelope.context)
        {
            return net.failed_request(envelope.context, fault);
        }
        let length = buffer.len();
        // A schedule that awaits its receive before this send would otherwise wait for ever, and say nothing.
        let mut begin = || {
            let started =
                matches!(injected, Injected::Answered(it) if net.follow_injection(transport, peer, length, it)?);
            Ok::<_, crate::Error>((started, net.connected(peer, transport)?.route))
        };
        let (started, route) = begin().inspect_err(|error| net.fail(error.clone()))?;
        let op = net.ops.insert(envelope.context, Stage::Receiving, buffer, 1)?;
        let (send, sending) = (op.id(), |revocable, lacks_credit| Stage::Sending { envelope, revocable, lacks_credit });
        (op.peer, op.stage) = (peer, sending(false, false));
        if started {
            net.await_drained(peer, send);
            return Ok(send);
        }
        let long = length > route.eager_limit;
        let offer =
            (long && buffer.is_on_device()).then(|| device::offer(net, transport, (peer, &route), buffer)).flatten();
        let streamed = long && offer.is_none() && self.is_better_streamed(transport, &route, buffer);
        // Whether a send waits for its receive must not depend on what its buffer holds.
        let synchronous = synchronous || long;
        let mut rts = Rts { length: length as u64, address: 0, send: send.bits(), flags: 0 };
        let announcement = wire::header(kind::RTS, &envelope);
        if (long && !(streamed && length <= UNASKED)) || !net.connection(peer).charge(length) {
            let (op, mut key) = (net.ops.alive(send), MemoryKey::new());
            (op.stage, op.remaining) = (sending(true, !synchronous), length);
            rts.flags = if long { 0 } else { LACKS_CREDIT | if synchronous { CONFIRM } else { 0 } };
            let registered =
                (long && !streamed).then(|| transport.register_message(route.link, buffer, false, &mut key));
            match registered.transpose().map(Option::flatten) {
                Ok(None) => {}
                Ok(Some(region)) => {
                    op.set_region(region);
                    op.expose();
                    rts.address = buffer.base() as u64;
                }
                Err(error) => {
                    net.ops.remove(send);
                    return Err(error);
                }
            }
            if let Some(offer) = offer {
                op.expose();
                (rts.address, rts.flags, key) = (buffer.base() as u64, ON_DEVICE, offer);
            }
            net.push(peer, Outgoing::control(announcement, &[bytes_of(&rts), &key]));
            return Ok(send);
        }
        // It counts its departure and, if it is synchronous, its confirmation.
        let op = net.ops.alive(send);
        (op.stage, op.remaining) = (sending(synchronous, false), 1 + usize::from(synchronous));
        rts.flags = if synchronous { FOLLOWS | CONFIRM } else { FOLLOWS };
        if synchronous && net.inject_control(transport, peer, announcement, (rts, buffer))? {
            // The confirmation shows that it has left, too.
            net.ops.alive(send).remaining = 1;
            return Ok(send);
        }
        let data = if length < route.short && !synchronous {
            Outgoing::control(wire::header(kind::EAGER, &envelope), &[]).followed_by(buffer)
        } else if length == 0 || size_of::<Rts>() + length <= route.piece {
            Outgoing::control(announcement, &[bytes_of(&rts)]).followed_by(buffer)
        } else {
            net.push(peer, Outgoing::control(announcement, &[bytes_of(&rts)]));
            Outgoing::pieces(Header::about(kind::FRAGMENT, Request::NULL, 0), buffer, 0..length)
        };
        net.push(peer, data.counting_down(send, 1));
        Ok(send)
    }

    /// Whether long data should go in frames, and not through remote memory.
    fn is_better_streamed(&mut self, transport: &mut Transport, route: &Route, buffer: &Buffer) -> bool {
        let length = buffer.len();
        // A peer can map a segment, and then read it without the kernel.
        length < route.remote_from && !transport.backend(route.link).has_made(buffer.base())
            || length <= route.stream_limit
                && match self.reuse.history(buffer) {
                    // Two cores that stream it beat one that gets it from memory.
                    History::Unknown => length < route.split_from.max(route.remote_from),
                    History::Unchanged => false,
                    History::Rewritten => true,
                }
    }

    /// Cancels a posted receive at once, or asks the peer to withdraw a send. What is already matched goes on.
    pub fn cancel(&mut self, net: &mut Net, request: Request) {
        let Some(op) = net.ops.get(request) else { return };
        match op.stage {
            Stage::Posted { pattern, place } | Stage::Interrupted { pattern, place } => {
                _ = self.matching.unpost(pattern.context, place)
            }
            Stage::Counting { pattern } => self.matching.unpost_all(pattern.context, |receive| *receive == request),
            Stage::Sending { envelope, revocable: true, lacks_credit } => {
                op.stage = Stage::Sending { envelope, revocable: false, lacks_credit };
                let peer = op.peer;
                return net
                    .push(peer, Outgoing::control(Header::about(kind::CANCEL, request, envelope.context.0), &[]));
            }
            _ => return,
        }
        op.status.cancelled = true;
        net.recorder.iter().for_each(|recorder| recorder.cancelled(request));
        net.ops.complete(request);
    }
}

/// Tells the recorder of a send. Returns the immediate data that the message is to carry.
#[cold]
fn record(net: &mut Net, transport: &mut Transport, peer: Peer, envelope: Envelope, length: usize) -> Result<u64> {
    net.check()?;
    let route = net.connected(peer, transport).map(|it| it.route).inspect_err(|error| net.fail(error.clone()))?;
    let (eager, backend) = (length <= route.eager_limit, transport.backend(route.link).name());
    Ok(net.recorder.as_ref().map_or(envelope, |it| it.sending(peer, &envelope, length, eager, backend)).check)
}
