//! The sender's side: choosing a protocol, and cancelling.

use bytemuck::bytes_of;
use weft_backend::Peer;

use super::outbox::{Outgoing, cost};
use super::reuse::History;
use super::wire::{CONFIRM, FOLLOWS, HEADER, Header, Offer, kind};
use super::{Engine, Express};
use crate::datatype::Buffer;
use crate::request::table::Work;
use crate::transport::MemoryKey;
use crate::{Envelope, Request, Result};

/// Up to this size, data that is to be streamed anyway does not wait to be asked for.
const UNASKED: usize = 128 << 10;

impl Engine {
    /// Starts a send. If it `may_wait`, it may be held back to leave with others, until the next progress.
    pub fn send(
        &mut self,
        peer: Peer,
        envelope: &Envelope,
        buffer: &Buffer,
        synchronous: bool,
        may_wait: bool,
    ) -> Result<Request> {
        let sent = match buffer.as_bytes() {
            _ if synchronous || self.mail.recorder.is_some() => None,
            // SAFETY: a buffer stays as it is while an operation uses it.
            Some(body) => unsafe { self.send_express(peer, || *envelope, &*body, may_wait) }.map(Express::into_request),
            None => self.send_packed(peer, envelope, buffer, may_wait),
        };
        sent.unwrap_or_else(|| self.queue_send(peer, envelope, buffer, synchronous, may_wait))
    }

    #[inline(never)]
    pub(super) fn queue_send(
        &mut self,
        peer: Peer,
        envelope: &Envelope,
        buffer: &Buffer,
        synchronous: bool,
        may_wait: bool,
    ) -> Result<Request> {
        let Self { transport, mail, turns, .. } = self;
        mail.broken.clone().map_or(Ok(()), Err)?;
        let length = buffer.len();
        let account = match mail.outbox.connected(peer, transport) {
            Ok(account) => account,
            // A schedule that awaits its receive before this send would otherwise wait for ever, and say nothing.
            Err(error) => {
                mail.fail(error.clone());
                return Err(error);
            }
        };
        let route = account.route;
        let long = length > route.eager_limit;
        let mut is_better_streamed = || {
            let made_up = [History::Unknown, History::Unchanged, History::Rewritten][length % 3];
            match if transport.simulated { made_up } else { mail.reuse.history(buffer) } {
                // Two cores that stream it beat one that gets it from memory.
                History::Unknown => length < route.split_from,
                History::Unchanged => false,
                History::Rewritten => true,
            }
        };
        let streamed = long && (length < route.remote_from || length <= route.stream_limit && is_better_streamed());
        let eager = (!long || streamed && length <= UNASKED) && account.credit >= cost(length);
        let recorded = mail.recorder.as_ref().map(|recorder| {
            recorder.sending(peer, envelope, length, eager && !long, transport.backend(route.link).name())
        });
        let envelope = recorded.as_ref().unwrap_or(envelope);
        // Whether a send waits for its receive must not depend on what its buffer holds.
        let synchronous = synchronous || long;
        let work = Work::Sending { peer, envelope: *envelope, revocable: synchronous || !eager };
        // An eager send counts its departure and its confirmation; any other counts bytes.
        let remaining = if eager { 1 + usize::from(synchronous) } else { length };
        let slot = mail.requests.insert(envelope.context, work, buffer.clone(), remaining)?;
        let send = slot.id();
        let mut offer = Offer { length: length as u64, address: 0, send: send.bits(), flags: 0 };
        let offered = Header::addressed(kind::OFFER, envelope);
        mail.events += 1;
        if !eager {
            let mut key = MemoryKey::new();
            if long && !streamed {
                slot.region = transport.register(route.link, buffer, false, &mut key)?;
                offer.address = slot.region.map_or(0, |_| buffer.base() as u64);
            }
            let frame = (offered, bytes_of(&offer), &key[..]);
            let sent = mail.outbox.send_control(peer, frame, None, transport, &mut mail.requests);
            sent.unwrap_or_else(|error| mail.fail(error));
        } else if length < route.short && !synchronous {
            account.credit -= cost(length);
            let in_burst = std::mem::replace(&mut account.burst.0, *turns) == *turns;
            account.burst.1 += HEADER + length;
            let waits = may_wait && in_burst && account.burst.1 < route.pack_limit;
            let header = Header::addressed(kind::EAGER, envelope);
            mail.outbox.push(peer, Outgoing::data(header, buffer, 0..length, &route).settling(send, 1));
            if waits {
                return Ok(send);
            }
        } else {
            account.credit -= cost(length);
            offer.flags = if synchronous { FOLLOWS | CONFIRM } else { FOLLOWS };
            mail.outbox.push(peer, Outgoing::control(offered, &[bytes_of(&offer)]));
            let header = Header::about(kind::MORE, Request::NULL, 0);
            mail.outbox.push(peer, Outgoing::data(header, buffer, 0..length, &route).settling(send, 1));
        }
        self.answer().map(|()| send)
    }

    /// Cancels a posted receive at once, or asks the peer to withdraw a send. What is already matched goes on.
    pub fn cancel(&mut self, request: Request) -> Result<()> {
        let mail = &mut self.mail;
        let Some(slot) = mail.requests.get(request) else { return Ok(()) };
        match slot.work {
            Work::Posted { pattern, place } => {
                slot.completion.status.cancelled = true;
                mail.matching.unpost(pattern.context, place);
                mail.recorder.iter().for_each(|recorder| recorder.cancelled(request));
                mail.requests.complete(request);
                if pattern.context.lane_number() == crate::window::lane::NOTICES {
                    self.cancel_earlier_notices(request)?;
                }
            }
            Work::Sending { peer, envelope, revocable: true } => {
                slot.work = Work::Sending { peer, envelope, revocable: false };
                mail.outbox
                    .push(peer, Outgoing::control(Header::about(kind::CANCEL, request, envelope.context.0), &[]));
            }
            _ => {}
        }
        self.answer()
    }
}
