//! The fast paths of short contiguous messages. Each declines before it has changed anything, or else sees its message
//! through, so that a caller need not keep its arguments for a second attempt.
//!
//! A blocking receive that is first in line needs no request and no queue: it takes its message straight from `poll`.
//! Anything else that arrives turns it into an ordinary posted receive first, so the order of matching is the same.

use weft_backend::Peer;
use weft_backend::instance::{Failure, Listener};
use weft_backend::machine::{FEW, copy_few};
use weft_backend::table::{self, DONE};

use super::outbox::cost;
use super::wire::{self, HEADER, Header, Offer, kind};
use super::{Engine, Mail};
use crate::datatype::Buffer;
use crate::request::table::Work;
use crate::transport::{Link, MemoryKey, Transport};
use crate::{Context, Envelope, Pattern, Rank, Request, Result, Status, Tag};

/// How far a fast path has come. With a tag of its own, the compiler sees that no call can turn it into `None`.
#[repr(u8)]
pub enum Express<T> {
    Done(T),
    Begun(Begun),
}

/// An operation that a fast path has handed to the general one.
pub struct Begun {
    pub context: Context,
    pub request: Result<Request>,
}

impl Express<()> {
    #[inline(always)]
    pub fn into_request(self) -> Result<Request> {
        match self {
            Self::Done(()) => Ok(Request::DONE),
            Self::Begun(begun) => begun.request,
        }
    }
}

/// A message on its way to a backend. All that is needed if it does not simply leave waits here, and not in registers.
#[repr(C)]
struct Parcel {
    header: Header,
    body: *const u8,
    peer: Peer,
}

const _: () = assert!(HEADER == table::HEAD);

impl Engine {
    /// Charges for a message in one frame, if it is short and nothing stands in its way.
    #[inline(always)]
    fn admit(&mut self, peer: Peer, length: usize, may_wait: bool) -> Option<Link> {
        let account = self.mail.outbox.sibling(peer)?;
        if length >= account.route.short || !account.is_clear() {
            return None;
        }
        let credit = account.credit.checked_sub(cost(length))?;
        if may_wait && account.route.pack_limit != 0 && std::mem::replace(&mut account.burst.0, self.turns) == self.turns
        {
            return None;
        }
        account.credit = credit;
        let link = account.route.link;
        self.mail.outbox.sent += 1;
        Some(link)
    }

    /// Sends a short message now.
    ///
    /// # Safety
    /// The body stays as it is until the send is complete.
    #[inline(always)]
    pub unsafe fn send_express(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        body: &[u8],
        may_wait: bool,
    ) -> Option<Express<()>> {
        let link = self.admit(peer, body.len(), may_wait)?;
        let header = Header { length: body.len() as u32, ..Header::addressed(kind::EAGER, &envelope) };
        let mut parcel = Parcel { header, body: body.as_ptr(), peer };
        // SAFETY: the parcel begins with a head, and the body is a slice.
        match unsafe { self.transport.backend(link).send(peer, (&raw mut parcel).cast(), body.as_ptr(), body.len()) } {
            DONE => Some(Express::Done(())),
            status => Some(Express::Begun(self.follow_parcel(&parcel, status))),
        }
    }

    #[cold]
    #[inline(never)]
    fn follow_parcel(&mut self, &Parcel { header, body, peer }: &Parcel, status: table::Status) -> Begun {
        let sent = self.transport.backend(self.mail.outbox.account(peer).route.link).sent(status);
        // SAFETY: the promise that `send_express` was given.
        let (envelope, buffer) = (header.envelope(), unsafe { Buffer::from_raw(body.cast_mut(), header.length as usize) });
        Begun { context: envelope.context, request: self.follow_up(sent, peer, &envelope, &buffer) }
    }

    /// Like `send_express`, for data that is packed straight into the backend's buffer.
    pub(super) fn send_packed(
        &mut self,
        peer: Peer,
        envelope: &Envelope,
        buffer: &Buffer,
        may_wait: bool,
    ) -> Option<Result<Request>> {
        let (link, length) = (self.admit(peer, buffer.len(), may_wait)?, HEADER + buffer.len());
        let backend = self.transport.backend(link);
        let sent = match backend.reserve(peer, length) {
            Ok(Some(frame)) => {
                buffer.pack(0, &mut frame[HEADER..]);
                Header::addressed(kind::EAGER, envelope).write(frame);
                backend.commit(peer, length).map(Some)
            }
            refused => refused.map(|_| None),
        };
        Some(self.follow_up(sent, peer, envelope, buffer))
    }

    /// Acts on a backend's answer to an admitted message: gone, started, or busy.
    fn follow_up(
        &mut self,
        sent: Result<Option<bool>, Failure>,
        peer: Peer,
        envelope: &Envelope,
        buffer: &Buffer,
    ) -> Result<Request> {
        let mail = &mut self.mail;
        let send = match sent {
            Ok(Some(true)) => return Ok(Request::DONE),
            Ok(Some(false)) => mail.requests.insert(envelope.context, Work::Other, Buffer::empty(), 1).map(|slot| slot.id()),
            Ok(None) => {
                mail.outbox.account(peer).credit += cost(buffer.len());
                mail.outbox.sent -= 1;
                return self.queue_send(peer, envelope, buffer, false, false);
            }
            Err(failure) => Err(failure.into()),
        };
        send.inspect(|send| mail.outbox.hold(peer, Some((*send, 1)))).inspect_err(|error| mail.fail(error.clone()))
    }

    /// Receives into `room`, if nothing at all waits in any queue. It polls for a while, and then posts the receive.
    ///
    /// # Safety
    /// The room is valid, and the receive's alone, until that is complete.
    #[inline(always)]
    pub unsafe fn receive_express(&mut self, pattern: Pattern, room: *mut [u8]) -> Option<Express<Status>> {
        if self.mail.has_work() || !self.mail.matching.is_empty() {
            return None;
        }
        // SAFETY: the caller's promise.
        Some(unsafe { self.catch(pattern, room) })
    }

    /// Like `receive_express`, wherever a receive can do without a request: it is first in line in its communicator, or
    /// its message is here.
    pub fn receive_directly(&mut self, pattern: Pattern, buffer: &Buffer) -> Option<Express<Status>> {
        let room = buffer.as_bytes()?;
        let mail = Some(&mut self.mail).filter(|mail| !mail.has_work())?;
        let Some((envelope, message)) = mail.matching.peek_message(&pattern) else {
            // SAFETY: these are the bytes of the buffer.
            return (!mail.matching.has_receives(pattern.context)).then(|| unsafe { self.catch(pattern, room) });
        };
        let data = message.whole().filter(|data| data.len() <= room.len())?;
        mail.outbox.release_quietly(message.from, data.len()).then_some(())?;
        buffer.unpack(0, data);
        let status = Status::of(envelope, data.len());
        mail.matching.take_message(&pattern);
        Some(Express::Done(status))
    }

    /// # Safety
    /// As for `receive_express`.
    #[inline(always)]
    unsafe fn catch(&mut self, pattern: Pattern, room: *mut [u8]) -> Express<Status> {
        self.turns += 1;
        let mut waiting = Waiting::new(&mut self.mail, pattern, room);
        let polled = self.transport.poll_sole(&mut waiting);
        if (polled != DONE || !matches!(waiting.stage, Stage::Caught))
            && !waiting.linger(&mut self.transport, polled, self.spins)
        {
            return Express::Begun(waiting.hand_over());
        }
        // SAFETY: the message has been caught.
        Express::Done(unsafe { waiting.status() })
    }
}

/// A source in the low half and a tag in the high one, as they lie in a header.
#[inline(always)]
fn label(source: u32, tag: u32) -> u64 {
    u64::from(source) | u64::from(tag) << 32
}

struct Waiting<'a> {
    mail: &'a mut Mail,
    context: Context,
    /// The label that is wanted, and then that of the message.
    label: u64,
    /// The bits of the label that are no wildcard.
    compared: u64,
    /// The receive's buffer, and then the part that holds the message.
    room: *mut [u8],
    stage: Stage,
    check: std::mem::MaybeUninit<u64>,
}

#[derive(Clone, Copy)]
enum Stage {
    Open,
    /// `check` is the message's.
    Caught,
    /// The general path has the receive. `NULL` in a broken job.
    Posted(Request),
}

impl<'a> Waiting<'a> {
    #[inline(always)]
    fn new(mail: &'a mut Mail, Pattern { context, source, tag }: Pattern, room: *mut [u8]) -> Self {
        let compared = label(source.map_or(0, |_| u32::MAX), tag.map_or(0, |_| u32::MAX));
        let label = label(source.map_or(0, |source| source.0), tag.map_or(0, |tag| tag.0 as u32));
        Self { mail, context, label, compared, room, stage: Stage::Open, check: std::mem::MaybeUninit::uninit() }
    }

    #[inline(always)]
    fn source_and_tag(&self) -> (Rank, Tag) {
        (Rank(self.label as u32), Tag((self.label >> 32) as i32))
    }

    #[inline(always)]
    fn wants(&self, envelope: &Envelope) -> bool {
        matches!(self.stage, Stage::Open)
            && envelope.context == self.context
            && (label(envelope.source.0, envelope.tag.0 as u32) ^ self.label) & self.compared == 0
    }

    #[inline(always)]
    fn buffer(&self) -> Buffer {
        // SAFETY: these are the bytes of the receive's own buffer.
        unsafe { Buffer::from_raw(self.room.cast(), self.room.len()) }
    }

    /// # Safety
    /// The message has been caught.
    #[inline(always)]
    unsafe fn status(&self) -> Status {
        // SAFETY: the check word is written before that stage begins.
        let ((source, tag), check) = (self.source_and_tag(), unsafe { self.check.assume_init() });
        Status::of(&Envelope { context: self.context, source, tag, check }, self.room.len())
    }

    /// Goes on from a first poll that ended with `polled`. True once the message is caught.
    #[cold]
    #[inline(never)]
    fn linger(&mut self, transport: &mut Transport, polled: table::Status, mut spins: u32) -> bool {
        let mut polled = transport.finish_poll(polled, self);
        while let (Ok(()), Stage::Open, 1..) = (&polled, self.stage, spins) {
            (polled, spins) = (transport.poll(self), spins - 1);
        }
        polled.map_err(|error| self.mail.fail(error)).is_ok() && matches!(self.stage, Stage::Caught)
    }

    #[inline(never)]
    fn hand_over(&mut self) -> Begun {
        let request = self.step_aside();
        Begun { context: self.context, request: self.mail.broken.clone().map_or(Ok(request), Err) }
    }

    /// Hands the receive to the general path, even one that has its message, so that what comes now gets answered.
    #[inline(never)]
    fn step_aside(&mut self) -> Request {
        let receive = match self.stage {
            Stage::Posted(receive) => return receive,
            Stage::Open => {
                let (source, tag) = self.source_and_tag();
                let (source, tag) = (Some(source).filter(|_| self.compared & 1 != 0), Some(tag).filter(|_| self.compared >> 32 != 0));
                self.mail.receive(&Pattern { context: self.context, source, tag }, &self.buffer())
            }
            Stage::Caught => {
                // SAFETY: this is that stage.
                let status = unsafe { self.status() };
                self.mail.requests.insert(self.context, Work::Done, Buffer::empty(), 0).map(|slot| {
                    slot.completion.status = status;
                    slot.id()
                })
            }
        };
        let receive = receive.map_err(|error| self.mail.fail(error)).unwrap_or(Request::NULL);
        self.stage = Stage::Posted(receive);
        receive
    }

    fn mail(&mut self) -> &mut Mail {
        self.step_aside();
        self.mail
    }

    /// The data of the awaited message, if this is it and has at most `most` bytes. The caller copies them to the room.
    #[inline(always)]
    fn claim<'m>(&mut self, from: Peer, bytes: &'m [u8], most: usize) -> Option<&'m [u8]> {
        let (envelope, body) = wire::lone_eager(bytes, most)?;
        if body.len() > self.room.len() || !self.wants(&envelope) || !self.mail.outbox.release_quietly(from, body.len()) {
            return None;
        }
        self.room = std::ptr::slice_from_raw_parts_mut(self.room.cast(), body.len());
        self.check.write(envelope.check);
        (self.label, self.stage) = (label(envelope.source.0, envelope.tag.0 as u32), Stage::Caught);
        self.mail.delivered += 1;
        Some(body)
    }

    /// It cannot unwind, so its caller needs no frame.
    #[inline(never)]
    #[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
    extern "C" fn pass_on(&mut self, from: Peer, bytes: &[u8]) -> bool {
        if let Some(body) = self.claim(from, bytes, usize::MAX) {
            self.buffer().unpack(0, body);
            return false;
        }
        // The offer of a long message needs a request, but that need not pass through a queue.
        if let Some((header, body, [])) = wire::first_frame(bytes)
            && header.kind == kind::OFFER
            && self.wants(&header.envelope())
            && let Some((offer, [])) = wire::split::<Offer>(body)
            && offer.flags == 0
            && offer.length <= self.room.len() as u64
            && let buffer = self.buffer()
            && let Ok(slot) = self.mail.requests.insert(self.context, Work::Receiving, buffer, 0)
        {
            let receive = slot.id();
            self.stage = Stage::Posted(receive);
            self.mail.delivered += 1;
            let wanted = self.mail.begin(receive, &header.envelope(), offer.length as usize, from, None);
            self.mail.transfers.fetch(receive, from, offer, MemoryKey::new(), wanted);
            return false;
        }
        self.mail().message(from, bytes)
    }
}

impl Listener for Waiting<'_> {
    #[inline(always)]
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        let Some(body) = self.claim(from, bytes, FEW) else { return self.pass_on(from, bytes) };
        // SAFETY: the room has just been cut to this length.
        unsafe { copy_few(body.as_ptr(), self.room.cast(), body.len()) };
        false
    }

    fn drained(&mut self, peer: Peer) {
        self.mail().drained(peer);
    }

    fn completed(&mut self, token: u64) {
        self.mail().completed(token);
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.mail().lost(peer, cause);
    }
}
