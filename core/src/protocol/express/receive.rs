//! A blocking receive that is first in line needs no request and no queue: it takes its message straight from `poll`.
//! Anything else that arrives turns it into an ordinary posted receive first, so the order of matching is the same.

use std::mem::MaybeUninit;

use weft_backend::Peer;
use weft_backend::instance::Listener;
use weft_backend::machine::{FEW, copy_few};
use weft_backend::table::{self, DONE};

use super::{Begun, Express};
use crate::datatype::Buffer;
use crate::protocol::wire::{self, Header, Label, Offer, kind};
use crate::protocol::{Engine, Mail};
use crate::request::table::Work;
use crate::transport::{MemoryKey, Transport};
use crate::{Context, Envelope, Pattern, Rank, Request, Status, Tag};

impl Engine {
    /// Receives a user's message, if nothing at all waits in any queue. It polls for a while, and then posts the receive.
    /// `report` gets the status of one that is done, under the lock.
    ///
    /// # Safety
    /// The room is valid, and the receive's alone, until that is complete.
    #[inline(always)]
    pub unsafe fn receive_express<T>(
        &mut self,
        pattern: Pattern,
        room: *mut [u8],
        report: impl FnOnce(Status) -> T,
    ) -> Option<Express<T>> {
        if !self.mail.matching.is_empty() | !self.mail.is_in_order() {
            return None;
        }
        let has_wildcard = pattern.source.is_none() || pattern.tag.is_none();
        // SAFETY: the caller's promise.
        Some(unsafe {
            if has_wildcard {
                self.catch::<true, T>(pattern, room, report)
            } else {
                self.catch::<false, T>(pattern, room, report)
            }
        })
    }

    /// Like `receive_express`, wherever a receive can do without a request: it is first in line in its communicator, or
    /// its message is here.
    pub fn receive_directly(&mut self, pattern: Pattern, buffer: &Buffer) -> Option<Express<Status>> {
        let room = buffer.as_bytes()?;
        let mail = Some(&mut self.mail).filter(|mail| !mail.has_work())?;
        let is_quiet = mail.matching.is_empty();
        let Some((envelope, message)) = (if is_quiet { None } else { mail.matching.peek_message(&pattern) }) else {
            // SAFETY: these are the bytes of the buffer.
            return (is_quiet || !mail.matching.has_receives(pattern.context))
                .then(|| unsafe { self.catch::<true, _>(pattern, room, |status| status) });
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
    unsafe fn catch<const GENERAL: bool, T>(
        &mut self,
        pattern: Pattern,
        room: *mut [u8],
        report: impl FnOnce(Status) -> T,
    ) -> Express<T> {
        self.turns += 1;
        let mut waiting = Waiting::<GENERAL>::new(&mut self.mail, pattern, room);
        let polled = self.transport.poll_sole(&mut waiting);
        if (polled != DONE || !matches!(waiting.stage, Stage::Caught))
            && !waiting.linger(&mut self.transport, polled, self.spins)
        {
            return Express::Begun(waiting.hand_over());
        }
        Express::Done(report(waiting.status()))
    }
}

/// A receive without a request. Only a `GENERAL` one has wildcards, and keeps the message's check word.
struct Waiting<'a, const GENERAL: bool> {
    mail: &'a mut Mail,
    context: Context,
    /// The label that is wanted, and then that of the message.
    label: Label,
    /// The receive's buffer, and then the part that holds the message.
    room: *mut [u8],
    stage: Stage,
    /// Only if it is `GENERAL`: the bits of the label that are no wildcard, and then the message's check word.
    extra: MaybeUninit<u64>,
}

#[derive(Clone, Copy)]
enum Stage {
    Open,
    Caught,
    /// The general path has the receive. `NULL` in a broken job.
    Posted(Request),
}

impl<'a, const GENERAL: bool> Waiting<'a, GENERAL> {
    #[inline(always)]
    fn new(mail: &'a mut Mail, Pattern { context, source, tag }: Pattern, room: *mut [u8]) -> Self {
        let compared = Label::new(Rank(source.map_or(0, |_| !0)), Tag(tag.map_or(0, |_| !0)));
        let label = Label::new(source.unwrap_or_default(), tag.unwrap_or_default());
        let extra = if GENERAL { MaybeUninit::new(compared.0) } else { MaybeUninit::uninit() };
        Self { mail, context, label, room, stage: Stage::Open, extra }
    }

    #[inline(always)]
    fn extra_or(&self, otherwise: u64) -> u64 {
        // SAFETY: `new` has written it.
        if GENERAL { unsafe { self.extra.assume_init() } } else { otherwise }
    }

    #[inline(always)]
    fn wants(&self, header: &Header) -> bool {
        matches!(self.stage, Stage::Open)
            && header.subject == self.context.0
            && (header.label.0 ^ self.label.0) & self.extra_or(!0) == 0
    }

    #[inline(always)]
    fn buffer(&self) -> Buffer {
        // SAFETY: these are the bytes of the receive's own buffer.
        unsafe { Buffer::from_raw(self.room.cast(), self.room.len()) }
    }

    /// Of a message that has been caught.
    #[inline(always)]
    fn status(&self) -> Status {
        let ((source, tag), check) = (self.label.parts(), self.extra_or(0));
        Status::of(&Envelope { context: self.context, source, tag, check }, self.room.len())
    }

    /// Goes on from a first poll that ended with `polled`. True once the message is caught.
    #[cold]
    #[inline(never)]
    fn linger(&mut self, transport: &mut Transport, polled: table::Status, mut spins: u32) -> bool {
        let mut polled = transport.finish_poll(polled, self);
        while let (Ok(()), Stage::Open, 1.., false) = (&polled, self.stage, spins, self.mail.has_work()) {
            std::hint::spin_loop();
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
                let ((source, tag), (has_source, has_tag)) = (self.label.parts(), Label(self.extra_or(!0)).parts());
                let (source, tag) = ((has_source.0 != 0).then_some(source), (has_tag.0 != 0).then_some(tag));
                self.mail.receive(&Pattern { context: self.context, source, tag }, &self.buffer())
            }
            Stage::Caught => {
                let status = self.status();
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
        let (header, body) = wire::lone_eager(bytes, most)?;
        if body.len() > self.room.len() || !self.wants(&header) || !self.mail.outbox.release_quietly(from, body.len()) {
            return None;
        }
        self.room = std::ptr::slice_from_raw_parts_mut(self.room.cast(), body.len());
        if GENERAL {
            (self.label, self.extra) = (header.label, MaybeUninit::new(header.word));
        }
        self.stage = Stage::Caught;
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
            && self.wants(&header)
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

impl<const GENERAL: bool> Listener for Waiting<'_, GENERAL> {
    #[inline(always)]
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        let Some(body) = self.claim(from, bytes, FEW) else { return self.pass_on(from, bytes) };
        // SAFETY: the room has just been cut to this length.
        unsafe { copy_few(body.as_ptr(), self.room.cast(), body.len()) };
        false
    }

    fn drained(&mut self, peer: Peer) {
        // That only completes sends, so the receive need not step aside.
        self.mail.drained(peer);
    }

    fn completed(&mut self, token: u64) {
        self.mail().completed(token);
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.mail().lost(peer, cause);
    }
}
