//! The fast paths of short contiguous messages. Each either does its work whole, or leaves it to the general path.
//!
//! A blocking receive that is first in line needs no request and no queue: it takes its message straight from `poll`.
//! Anything else that arrives turns it into an ordinary posted receive first, so the order of matching is the same.

use weft_backend::Peer;
use weft_backend::instance::{Failure, Listener};

use super::outbox::cost;
use super::wire::{self, HEADER, Header, Offer, kind};
use super::{Engine, Mail};
use crate::datatype::Buffer;
use crate::request::table::Work;
use crate::transport::MemoryKey;
use crate::{Context, Envelope, Pattern, Request, Status};

/// How far a blocking receive has come.
pub enum Express {
    Received(Status),
    /// `NULL` in a broken job.
    Posted(Request),
}

/// No message has this context.
const NO_CONTEXT: Context = Context(0);

struct Waiting<'a> {
    mail: &'a mut Mail,
    /// Its context is `NO_CONTEXT` once the receive has its message, or is posted.
    pattern: Pattern,
    base: *mut u8,
    /// The room at `base`, and then the length of the message.
    length: usize,
    /// The check word is not kept: only users' messages come this way.
    envelope: (crate::Rank, crate::Tag),
    posted: Option<Request>,
}

impl Engine {
    /// Sends a message in one frame now, if it is short and nothing stands in its way.
    #[inline(always)]
    pub fn send_express(
        &mut self,
        peer: Peer,
        envelope: impl FnOnce() -> Envelope,
        buffer: &Buffer,
        may_wait: bool,
    ) -> Option<Request> {
        let (account, length) = (self.mail.outbox.sibling(peer)?, buffer.len());
        let credit = account.credit.checked_sub(cost(length))?;
        let held_back = may_wait && account.route.pack_limit != 0 && account.burst.0 == self.turns;
        if length >= account.route.short || !account.is_clear() || held_back {
            return None;
        }
        // All that can be is done before the calls, so that little has to be kept across them.
        (account.credit, account.burst.0) = (credit, self.turns);
        let backend = self.transport.backend(account.route.link);
        let frame = match backend.reserve(peer, HEADER + length) {
            Ok(Some(frame)) => frame,
            Ok(None) => return self.mail.refund(peer, length),
            Err(failure) => return self.mail.failed_to_send(failure),
        };
        // The header goes last: it shares a cache line with the flag that the receiver is reading.
        buffer.pack(0, &mut frame[HEADER..]);
        let envelope = envelope();
        Header::addressed(kind::EAGER, &envelope).write(frame);
        self.mail.outbox.sent += 1;
        match backend.commit(peer, HEADER + length) {
            Ok(true) => Some(Request::DONE),
            Ok(false) => self.mail.await_drain(peer, envelope.context),
            Err(failure) => self.mail.failed_to_send(failure),
        }
    }

    /// Starts a receive that is first in line, and polls up to `spins` times for its message.
    #[inline(always)]
    pub fn receive_express(&mut self, pattern: Pattern, buffer: &Buffer, mut spins: u32) -> Option<Express> {
        let (base, length) = (buffer.contiguous()?, buffer.len());
        if self.mail.has_work() || !self.mail.matching.is_idle(pattern.context) {
            return None;
        }
        self.turns += 1;
        let mut waiting =
            Waiting { mail: &mut self.mail, pattern, base, length, envelope: Default::default(), posted: None };
        loop {
            if let Err(error) = self.transport.poll(&mut waiting) {
                waiting.step_aside().fail(error);
            }
            if waiting.pattern.context == NO_CONTEXT {
                break;
            }
            spins -= 1;
            if spins == 0 {
                waiting.step_aside();
                break;
            }
        }
        let Waiting { envelope: (source, tag), length, posted, .. } = waiting;
        match posted {
            None => Some(Express::Received(Status::of(&Envelope { source, tag, ..Envelope::default() }, length))),
            Some(request) => Some(Express::Posted(request)),
        }
    }
}

impl Mail {
    /// Gives back the credit of a message that the backend had no room for. The general path then queues it.
    #[cold]
    fn refund(&mut self, peer: Peer, length: usize) -> Option<Request> {
        self.outbox.account(peer).credit += cost(length);
        None
    }

    /// The general path then reports the broken job.
    #[cold]
    fn failed_to_send(&mut self, failure: Failure) -> Option<Request> {
        self.fail(failure.into());
        None
    }

    #[cold]
    fn await_drain(&mut self, peer: Peer, context: Context) -> Option<Request> {
        let send = self.requests.insert(context, Work::Other, Buffer::empty(), 1).map(|slot| slot.id());
        let send = send.map_err(|error| self.fail(error)).ok();
        self.outbox.hold(peer, send.map(|send| (send, 1)));
        send
    }
}

impl Waiting<'_> {
    #[inline(always)]
    fn buffer(&self) -> Buffer {
        // SAFETY: these are the bytes of the receive's own buffer.
        unsafe { Buffer::from_raw(self.base, self.length) }
    }

    /// Hands the receive to the general path, even one that has its message, so that what comes now gets answered.
    #[inline(never)]
    fn step_aside(&mut self) -> &mut Mail {
        if self.posted.is_none() {
            let pattern = self.pattern;
            let receive = match std::mem::replace(&mut self.pattern.context, NO_CONTEXT) {
                NO_CONTEXT => self.completed_receive(),
                _ => self.mail.receive(&pattern, &self.buffer()),
            };
            self.posted = Some(receive.map_err(|error| self.mail.fail(error)).unwrap_or(Request::NULL));
        }
        self.mail
    }

    fn completed_receive(&mut self) -> crate::Result<Request> {
        let (source, tag) = self.envelope;
        let slot = self.mail.requests.insert(NO_CONTEXT, Work::Done, Buffer::empty(), 0)?;
        slot.completion.status = Status::of(&Envelope { source, tag, ..Envelope::default() }, self.length);
        Ok(slot.id())
    }

    #[inline(never)]
    fn pass_on(&mut self, from: Peer, bytes: &[u8]) -> bool {
        // The offer of a long message needs a request, but that need not pass through a queue.
        if let Some((header, body, [])) = wire::first_frame(bytes)
            && header.kind == kind::OFFER
            && self.pattern.accepts(&header.envelope())
            && self.pattern.context != NO_CONTEXT
            && let Some((offer, [])) = wire::split::<Offer>(body)
            && offer.flags == 0
            && offer.length <= self.length as u64
            && let buffer = self.buffer()
            && let Ok(slot) = self.mail.requests.insert(self.pattern.context, Work::Receiving, buffer, 0)
        {
            let receive = slot.id();
            (self.pattern.context, self.posted) = (NO_CONTEXT, Some(receive));
            self.mail.delivered += 1;
            let wanted = self.mail.begin(receive, &header.envelope(), offer.length as usize, from, None);
            self.mail.transfers.fetch(receive, from, offer, MemoryKey::new(), wanted);
            return false;
        }
        self.step_aside().message(from, bytes)
    }
}

impl Listener for Waiting<'_> {
    #[inline(always)]
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        if let Some((header, body)) = wire::split::<Header>(bytes)
            && header.kind == kind::EAGER
            && header.length as usize == body.len()
            && body.len() <= self.length
            && self.pattern.accepts(&header.envelope())
            && self.mail.outbox.release_quietly(from, body.len())
        {
            let (envelope, buffer) = (header.envelope(), self.buffer());
            (self.pattern.context, self.envelope, self.length) =
                (NO_CONTEXT, (envelope.source, envelope.tag), body.len());
            self.mail.delivered += 1;
            buffer.unpack(0, body);
            return false;
        }
        self.pass_on(from, bytes)
    }

    fn drained(&mut self, peer: Peer) {
        self.step_aside().drained(peer);
    }

    fn completed(&mut self, token: u64) {
        self.step_aside().completed(token);
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.step_aside().lost(peer, cause);
    }
}
