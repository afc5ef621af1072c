//! The receiver's side: posting, probing, and joining a receive with its message.

use weft_backend::Peer;

use super::{Contents, Message, Pt2pt, Unreceived, wire};
use crate::datatype::{Buffer, copy};
use crate::matching;
use crate::net::frame::{Header, kind};
use crate::net::{Net, Outgoing, cost};
use crate::op::{Stage, Waiter};
use crate::{Context, Envelope, Error, Group, Pattern, Rank, Request, Result, Status, Tag, error};

/// How far a blocking receive has come.
pub enum Received {
    Done(Status),
    Pending(Request),
}

impl Received {
    #[inline(always)]
    pub fn conclude(self, done: impl FnOnce(Status)) -> Request {
        match self {
            Self::Done(status) => done(status),
            Self::Pending(receive) => return receive,
        }
        Request::DONE
    }
}

/// The receive of a thread that holds the lock and polls. It is younger than any posted one, so it is matched after
/// them; and if its message is short, it never needs an operation or a place in a queue.
#[derive(Default)]
pub struct Expected {
    /// 0 unless it is still open.
    context: u64,
    /// The label that is wanted, and then that of the message.
    label: u64,
    /// The bits of the label that are no wildcard.
    mask: u64,
    buffer: Buffer,
    /// Once it is closed: its operation, or `NULL` if it has its message, with this length and immediate data. At any other
    /// time it is `NULL`.
    request: u32,
    length: usize,
    immediate: u64,
}

impl Expected {
    #[inline(always)]
    pub fn accepts(&self, header: &Header) -> bool {
        (header.subject ^ self.context) | (header.label ^ self.label) & self.mask == 0 && self.context != 0
    }

    #[inline(always)]
    fn close(&mut self, header: &Header, length: usize) {
        (self.context, self.label, self.length, self.immediate) = (0, header.label, length, header.word);
    }
}

impl Pt2pt {
    /// Posts a receive, or joins it with a message that waits.
    #[inline(always)]
    pub fn post(&mut self, net: &mut Net, pattern: Pattern, buffer: &Buffer) -> Result<Request> {
        net.check()?;
        let op = net.ops.insert(pattern.context, Stage::Receiving, buffer, 0)?;
        let receive = op.id();
        if net.recorder.is_some() || self.matching.has_messages_or_faults() {
            self.post_or_join(net, Pattern { ..pattern }, receive);
        } else {
            op.stage = Stage::Posted { pattern, place: self.matching.post(&pattern, receive) };
        }
        Ok(receive)
    }

    #[inline(never)]
    fn post_or_join(&mut self, net: &mut Net, pattern: Pattern, receive: Request) {
        record_receive(net, pattern.context, receive);
        match self.matching.take_message(&pattern) {
            Some((envelope, message)) => self.join(net, receive, &envelope, message),
            None => {
                net.ops.alive(receive).stage = Stage::Posted { pattern, place: self.matching.post(&pattern, receive) };
                if self.has_seen_faults() {
                    self.review(net, receive);
                }
            }
        }
    }

    /// Posts one receive for `count` empty messages. It ends with the status of the last.
    pub fn post_counting(&mut self, net: &mut Net, pattern: Pattern, count: usize) -> Result<Request> {
        net.check()?;
        let receive = net.ops.insert(pattern.context, Stage::Counting { pattern }, &Buffer::empty(), count)?.id();
        for _ in 0..count {
            match self.matching.take_message(&pattern) {
                Some((envelope, message)) => self.join(net, receive, &envelope, message),
                None => _ = self.matching.post(&pattern, receive),
            }
        }
        if self.has_seen_faults() {
            self.review(net, receive);
        }
        Ok(receive)
    }

    /// Begins a blocking receive. Unless its message was waiting, the caller polls while [`Pt2pt::is_expecting`], and
    /// calls [`Pt2pt::stop_expecting`] before it lets go of the lock.
    #[inline(always)]
    pub fn expect(&mut self, net: &mut Net, pattern: Pattern, buffer: &Buffer) -> Result<Option<Received>> {
        if self.matching.has_messages_or_faults()
            && let found @ Some(_) = self.receive_waiting(net, Pattern { ..pattern }, buffer.clone())?
        {
            return Ok(found);
        }
        let Pattern { context, source, tag } = pattern;
        let expected = &mut self.expected;
        expected.label = wire::label(source.unwrap_or_default(), tag.unwrap_or_default());
        expected.mask = wire::label(Rank(source.map_or(0, |_| !0)), Tag(tag.map_or(0, |_| !0)));
        expected.context = context.0;
        // The old one owns nothing, since `stop_expecting` takes any other away.
        std::mem::forget(std::mem::replace(&mut expected.buffer, buffer.clone()));
        Ok(None)
    }

    #[inline(never)]
    fn receive_waiting(&mut self, net: &mut Net, pattern: Pattern, buffer: Buffer) -> Result<Option<Received>> {
        net.check()?;
        let may_wait = self.check_receive(net, &pattern).is_ok();
        Ok(Some(match self.matching.peek_message(&pattern) {
            None if may_wait => return Ok(None),
            Some((envelope, Message { from, contents: Contents::Eager { data, confirm: None } }))
                if data.len() <= buffer.len() =>
            {
                let status = Status::of(envelope, data.len());
                buffer.unpack(0, data);
                net.release(*from, data.len());
                record_at_once(net, *from, envelope, data.len());
                if let Some((_, Message { contents: Contents::Eager { data, .. }, .. })) =
                    self.matching.take_message(&pattern)
                {
                    self.spares.keep(data);
                }
                Received::Done(status)
            }
            _ => Received::Pending(self.post(net, pattern, &buffer)?),
        }))
    }

    #[inline(always)]
    pub fn is_expecting(&self) -> bool {
        self.expected.context != 0
    }

    /// Returns the receive's operation, or else gives `done` its status and returns `DONE`.
    #[inline(always)]
    pub fn stop_expecting(&mut self, net: &mut Net, buffer: &Buffer, done: impl FnOnce(Status)) -> Result<Request> {
        let Expected { context, label, request, length, immediate, .. } = self.expected;
        if context != 0 {
            return self.post_expected(net);
        } else if buffer.contiguous().is_none() {
            self.expected.buffer = Buffer::empty();
        }
        if request != Request::NULL.bits() {
            self.expected.request = Request::NULL.bits();
            return Ok(Request::from_bits(request));
        }
        done(Status::of(
            &wire::envelope(&Header { subject: 0, label, word: immediate, kind: kind::EAGER, length: 0 }),
            length,
        ));
        Ok(Request::DONE)
    }

    #[cold]
    #[inline(never)]
    fn post_expected(&mut self, net: &mut Net) -> Result<Request> {
        let Expected { context, label, mask, buffer, .. } = std::mem::take(&mut self.expected);
        let source = (mask as u32 != 0).then_some(Rank(label as u32));
        let tag = (mask >> 32 != 0).then_some(Tag((label >> 32) as i32));
        self.post(net, Pattern { context: Context(context), source, tag }, &buffer)
    }

    /// Gives a whole message to the expected receive, if that takes no call: no receive is posted, no credit is due back,
    /// and the buffer is contiguous.
    #[inline(always)]
    pub fn deliver_at_once(&mut self, net: &mut Net, from: Peer, header: &Header, data: &[u8]) -> bool {
        let expected = &mut self.expected;
        if self.matching.holds_receives() || !expected.accepts(header) || data.len() > expected.buffer.len() {
            return false;
        }
        let Some(first) = expected.buffer.contiguous() else { return false };
        if net.recorder.is_some() || !net.release_quietly(from, data.len()) {
            return false;
        }
        expected.close(header, data.len());
        // SAFETY: the buffer is contiguous, and has room.
        unsafe { copy::block(data.as_ptr(), first, data.len()) };
        true
    }

    /// Gives the expected receive a whole message that it accepts. False if that does not fit.
    #[inline(always)]
    pub(super) fn deliver_expected(&mut self, net: &mut Net, from: Peer, header: &Header, data: &[u8]) -> bool {
        if data.len() > self.expected.buffer.len() {
            return false;
        }
        self.expected.close(header, data.len());
        self.expected.buffer.unpack(0, data);
        if net.recorder.is_some() {
            record_at_once(net, from, &wire::envelope(header), data.len());
        }
        true
    }

    /// Takes the receive that a message goes to. If that is the expected one, it becomes an operation.
    pub(super) fn take_receive(&mut self, net: &mut Net, envelope: &Envelope) -> Option<Request> {
        self.matching.take_receive(envelope).or_else(|| {
            self.expected.accepts(&wire::header(kind::EAGER, envelope)).then_some(())?;
            let inserted =
                net.ops.insert(envelope.context, Stage::Receiving, &self.expected.buffer, 0).map(|op| op.id());
            // Leaving the receive open would let a later message overtake this one.
            let receive = inserted.map_err(|error| net.fail(error)).ok()?;
            (self.expected.context, self.expected.request) = (0, receive.bits());
            record_receive(net, envelope.context, receive);
            Some(receive)
        })
    }

    #[inline]
    pub fn probe(&mut self, pattern: &Pattern) -> Option<Status> {
        let early = self.holds_messages().then(|| self.matching.peek_message(pattern)).flatten();
        let found = early.map(|(envelope, message)| Status::of(envelope, message.length()));
        self.sought = found.is_none().then_some(*pattern);
        found
    }

    /// Takes a message out of matching, for [`Pt2pt::receive_probed`].
    pub fn probe_matched(&mut self, net: &mut Net, pattern: &Pattern) -> Result<Option<(Request, Status)>> {
        let Some(status) = self.probe(pattern) else { return self.check_receive(net, pattern).map(|()| None) };
        let id = net.ops.insert(pattern.context, Stage::Probed, &Buffer::empty(), 0)?.id();
        self.probed.extend(self.matching.take_message(pattern).map(|message| (id, message)));
        Ok(Some((id, status)))
    }

    /// Turns a probed message into the receive of it.
    pub fn receive_probed(&mut self, net: &mut Net, message: Request, buffer: &Buffer) -> Result<Request> {
        net.check()?;
        let stale = || error!(Request, "the message is not valid: it has been received, or never existed");
        let Some((envelope, probed)) = self.probed.remove(&message) else {
            return self.receive_refused(net, message).ok_or_else(stale);
        };
        net.ops.remove(message);
        let receive = net.ops.insert(envelope.context, Stage::Receiving, buffer, 0)?.id();
        record_receive(net, envelope.context, receive);
        self.join(net, receive, &envelope, probed);
        Ok(receive)
    }

    /// Makes a communicator visible, with the messages that came for it early.
    pub fn open(&mut self, net: &Net, context: Context, targets: Group) {
        self.migrated += self.matching.open(context, targets) as u64;
        if let Some(recorder) = &net.recorder {
            self.messages_in(context).for_each(|(envelope, length)| recorder.migrated(&envelope, length));
        }
    }

    /// Ends a communicator. Receives that are posted on it still match; true if there are any.
    pub fn close(&mut self, net: &mut Net, context: Context) -> bool {
        for (envelope, message) in self.matching.free(context) {
            self.keep(net, envelope, message);
        }
        self.matching.has_receives_in(context)
    }

    /// Queues an unexpected message. One that nothing can receive any more is dropped, unless its sender waits and may
    /// yet cancel it, or it is evidence of mismatched collectives.
    pub(super) fn keep(&mut self, net: &mut Net, envelope: Envelope, message: Message) {
        // A message that comes after its sender's death could go to a receive that was meant for a later one.
        if self.has_seen_faults() && self.check_send(net, message.from, envelope.context).is_err() {
            return self.refuse(net, &envelope, message);
        }
        let length = message.length();
        if envelope.context.offset() == 0
            && message.waiting_send().is_none()
            && self.matching.stage(envelope.context) == matching::Stage::Freed
        {
            self.dropped.add(Unreceived { count: 1, example: Some((envelope, length)) });
            return self.discard(net, &envelope, message);
        }
        self.unexpected += 1;
        self.sought.take_if(|pattern| pattern.accepts(&envelope));
        net.recorder.iter().for_each(|recorder| recorder.unexpected(&envelope, length));
        self.matching.keep(envelope, message);
    }

    /// Receives a message into nothing, which frees its memory and lets its sender go on.
    pub(super) fn discard(&mut self, net: &mut Net, envelope: &Envelope, message: Message) {
        match net.ops.insert_waiting(envelope.context, 0) {
            Ok(op) => {
                op.set_waiter(Waiter::Nobody);
                let receive = op.id();
                self.join(net, receive, envelope, message);
            }
            Err(error) => net.fail(error),
        }
    }

    #[inline(never)]
    pub(super) fn join(&mut self, net: &mut Net, receive: Request, envelope: &Envelope, message: Message) {
        let op = net.ops.alive(receive);
        if let Stage::Counting { .. } = op.stage {
            (op.status, op.remaining) = (Status::of(envelope, 0), op.remaining - 1);
            if op.remaining == 0 {
                net.ops.complete(receive);
            }
            return self.discard(net, envelope, message);
        }
        let (length, Message { from, contents }) = (message.length(), message);
        let wanted = begin(net, receive, envelope, length, from);
        match contents {
            Contents::Eager { data, confirm } => {
                confirm.inspect(|send| confirm_match(net, from, *send, receive));
                net.fill(receive, 0, &data);
                net.release(from, length);
                self.spares.keep(data);
            }
            Contents::Announced { rts, key } => match net.check_alive(from) {
                Ok(()) => self.rendezvous.fetch(net, receive, from, rts, key, wanted),
                Err(death) => net.interrupt(receive, death),
            },
            Contents::Buffered { data, fetch } => {
                let op = net.ops.alive(fetch);
                let (missing, death) = (if op.is_done() { 0 } else { op.remaining }, op.error().cloned());
                if op.is_done() {
                    net.ops.remove(fetch);
                } else {
                    (op.stage, op.buffer) = (Stage::Forwarding(receive), Buffer::empty());
                    op.set_waiter(Waiter::Nobody);
                }
                match death {
                    None => _ = net.fill(receive, 0, &data[..length - missing]),
                    Some(death) => net.interrupt(receive, death),
                }
                net.job().eager_pool().repay(cost(length));
            }
        }
    }
}

/// Tells a receive which message it has. Returns how many of its bytes fit.
#[inline]
pub fn begin(net: &mut Net, receive: Request, envelope: &Envelope, length: usize, from: Peer) -> usize {
    let op = net.ops.alive(receive);
    let wanted = length.min(op.buffer.len());
    (op.stage, op.remaining, op.peer, op.status) = (Stage::Receiving, length, from, Status::of(envelope, wanted));
    if wanted < length {
        op.set_error(truncation(envelope, length, wanted));
    }
    net.recorder.iter().for_each(|recorder| recorder.matched(receive, from, envelope, wanted));
    wanted
}

/// Tells a synchronous send of its match. The receive stays pending until that word has left, so that the peer never
/// depends on a call that this rank may not make.
pub fn confirm_match(net: &mut Net, peer: Peer, send: Request, receive: Request) {
    net.ops.alive(receive).remaining += 1;
    net.push(peer, Outgoing::control(Header::about(kind::FIN, send, 1), &[]).counting_down(receive, 1));
}

fn record_receive(net: &Net, context: Context, receive: Request) {
    net.recorder.iter().filter(|_| context.offset() == 0).for_each(|recorder| recorder.receiving(receive));
}

/// For a receive that has ended without becoming an operation.
#[inline(never)]
fn record_at_once(net: &Net, from: Peer, envelope: &Envelope, length: usize) {
    if let Some(recorder) = &net.recorder {
        record_receive(net, envelope.context, net.ops.unused_id());
        recorder.matched(net.ops.unused_id(), from, envelope, length);
    }
}

#[cold]
fn truncation(Envelope { source, tag, .. }: &Envelope, length: usize, room: usize) -> Error {
    error!(Truncate, "message of {length} bytes from rank {source}, tag {tag}, does not fit the {room}-byte buffer")
}
