//! The receiver's side: posting, probing, and joining a receive with its message.

use smallvec::SmallVec;
use weft_backend::Peer;

use super::outbox::Outgoing;
use super::wire::{Header, Offer, kind};
use super::{Engine, Mail};
use crate::datatype::Buffer;
use crate::matching::Stage;
use crate::request::table::Work;
use crate::transport::MemoryKey;
use crate::{Context, Envelope, Error, Group, Pattern, Request, Result, Status, error};

/// A message that has arrived before its receive.
pub struct Message {
    pub from: Peer,
    pub(super) contents: Contents,
}

pub(super) enum Contents {
    /// The data is here. A synchronous send awaits word of the match.
    Here { data: SmallVec<[u8; 32]>, confirm: Option<Request> },
    /// The sender still has the data.
    Offered { offer: Offer, key: MemoryKey },
}

impl Message {
    pub fn length(&self) -> usize {
        match &self.contents {
            Contents::Here { data, .. } => data.len(),
            Contents::Offered { offer, .. } => offer.length as usize,
        }
    }

    /// The data, if it is here and the sender awaits no word.
    pub(super) fn whole(&self) -> Option<&[u8]> {
        if let Contents::Here { data, confirm: None } = &self.contents { Some(data) } else { None }
    }

    /// The sender's request, if it waits for this message to be matched.
    pub(super) fn waiting_send(&self) -> Option<Request> {
        match &self.contents {
            Contents::Here { confirm, .. } => *confirm,
            Contents::Offered { offer, .. } => Some(Request::from_bits(offer.send)),
        }
    }
}

impl Engine {
    #[inline]
    pub fn receive(&mut self, pattern: &Pattern, buffer: &Buffer) -> Result<Request> {
        let receive = self.mail.receive(pattern, buffer)?;
        self.answer().map(|()| receive)
    }

    /// Posts a receive, unless a message may be waiting for it or there is anything else to do.
    ///
    /// # Safety
    /// The room is valid, and the receive's alone, until that is complete.
    #[inline(always)]
    pub unsafe fn post_express(&mut self, pattern: Pattern, room: *mut [u8]) -> Option<Request> {
        let Mail { matching, requests, .. } = Some(&mut self.mail).filter(|mail| mail.is_in_order())?;
        let receive = requests.next_id()?;
        let place = matching.post_unless_awaited(&pattern, receive)?;
        // SAFETY: the caller's promise.
        let buffer = unsafe { Buffer::from_raw(room.cast(), room.len()) };
        requests.occupy(pattern.context, buffer, 0, || Work::Posted { pattern, place });
        Some(receive)
    }

    pub fn probe(&mut self, pattern: &Pattern) -> Option<Status> {
        self.mail.matching.peek_message(pattern).map(|(envelope, message)| Status::of(envelope, message.length()))
    }

    /// Takes a message out of matching, for [`Engine::receive_probed`].
    pub fn probe_matched(&mut self, pattern: &Pattern) -> Result<Option<(Request, Status)>> {
        let Some(status) = self.probe(pattern) else { return Ok(None) };
        let slot = self.mail.requests.insert(pattern.context, Work::Other, Buffer::empty(), 0)?;
        if let Some(message) = self.mail.matching.take_message(pattern) {
            slot.work = Work::Probed(Box::new(message));
        }
        Ok(Some((slot.id(), status)))
    }

    /// Turns a probed message into the receive of it.
    pub fn receive_probed(&mut self, message: Request, buffer: &Buffer) -> Result<Request> {
        let requests = &mut self.mail.requests;
        let probed = requests.get(message).is_some_and(|slot| matches!(slot.work, Work::Probed(_)));
        let Some(Work::Probed(probed)) = probed.then(|| requests.remove(message)) else {
            return Err(error!(Request, "the message is not valid: it has been received, or never existed"));
        };
        let (envelope, message) = *probed;
        let receive = requests.insert(envelope.context, Work::Receiving, buffer.clone(), 0)?.id();
        self.mail.recorder.iter().for_each(|recorder| recorder.receiving(receive));
        self.mail.join(receive, &envelope, message);
        self.answer().map(|()| receive)
    }

    /// Makes a communicator visible, with the messages that came for it early.
    pub fn open(&mut self, context: Context, targets: Group) {
        let Mail { counts, matching, recorder, .. } = &mut self.mail;
        counts.migrated += matching.open(context, targets) as u64;
        if let Some(recorder) = recorder {
            matching.messages_in(context).for_each(|(envelope, message)| recorder.migrated(envelope, message.length()));
        }
    }

    /// Ends a communicator. Receives that are posted on it still match.
    pub fn close(&mut self, context: Context) {
        for (envelope, message) in self.mail.matching.free(context) {
            self.mail.keep(envelope, message);
        }
    }
}

impl Mail {
    #[inline]
    pub(super) fn receive(&mut self, pattern: &Pattern, buffer: &Buffer) -> Result<Request> {
        let slot = self.requests.insert(pattern.context, Work::Receiving, buffer.clone(), 0)?;
        let receive = slot.id();
        if let Some(recorder) = self.recorder.as_ref().filter(|_| pattern.context.lane_number() == 0) {
            recorder.receiving(receive);
        }
        match self.matching.take_message(pattern) {
            None => slot.work = Work::Posted { pattern: *pattern, place: self.matching.post(pattern, receive) },
            Some((envelope, message)) => self.join(receive, &envelope, message),
        }
        Ok(receive)
    }

    /// Gives a message to its receive, or keeps it for a later one.
    pub(super) fn arrive(&mut self, envelope: Envelope, message: Message) {
        match self.matching.take_receive(&envelope) {
            Some(receive) => self.join(receive, &envelope, message),
            None => self.keep(envelope, message),
        }
    }

    /// Queues an unexpected message. One that nothing can receive any more is dropped with a warning, unless its sender
    /// waits and may yet cancel it, or it is evidence of mismatched collectives.
    pub(super) fn keep(&mut self, envelope: Envelope, message: Message) {
        let Envelope { context, source, tag, .. } = envelope;
        if self.matching.stage(context) == Stage::Freed
            && message.waiting_send().is_none()
            && context.lane_number() == 0
        {
            let length = message.length();
            self.outbox.release(message.from, length);
            return self.warnings.push(format!(
                "a message of {length} bytes from rank {source}, tag {tag}, is dropped: its communicator was freed"
            ));
        }
        self.counts.unexpected += 1;
        self.recorder.iter().for_each(|recorder| recorder.unexpected(&envelope, message.length()));
        self.matching.keep(envelope, message);
    }

    #[inline(never)]
    fn join(&mut self, receive: Request, envelope: &Envelope, Message { from, contents }: Message) {
        match contents {
            Contents::Here { data, confirm } => {
                self.begin(receive, envelope, data.len(), from, confirm);
                self.fill(receive, 0, &data);
                self.outbox.release(from, data.len());
            }
            Contents::Offered { offer, key } => {
                let wanted = self.begin(receive, envelope, offer.length as usize, from, None);
                self.transfers.fetch(receive, from, offer, key, wanted);
            }
        }
    }

    /// Tells a receive which message it has. Returns how many of its bytes fit.
    #[inline]
    pub(super) fn begin(
        &mut self,
        receive: Request,
        envelope: &Envelope,
        length: usize,
        from: Peer,
        confirm: Option<Request>,
    ) -> usize {
        let slot = self.requests.get(receive).expect("a matched receive is alive");
        let wanted = length.min(slot.buffer.len());
        self.recorder.iter().for_each(|recorder| recorder.matched(receive, from, envelope, wanted));
        // What a posted receive was doing owns nothing.
        std::mem::forget(std::mem::replace(&mut slot.work, Work::Receiving));
        slot.remaining = length;
        slot.completion.status = Status::of(envelope, wanted);
        if wanted < length {
            slot.completion.error = Some(truncation(envelope, length, wanted));
        }
        if let Some(send) = confirm {
            self.settle_remote(from, send, 1, receive);
        }
        wanted
    }

    /// Writes data to a receive, as far as it fits, and counts it. False if the receive does not await it.
    #[inline]
    pub(super) fn fill(&mut self, receive: Request, offset: usize, data: &[u8]) -> bool {
        let Some(slot) = self.requests.get(receive).filter(|slot| matches!(slot.work, Work::Receiving)) else {
            return false;
        };
        if offset < slot.buffer.len() {
            slot.buffer.unpack(offset, &data[..data.len().min(slot.buffer.len() - offset)]);
        }
        self.requests.settle(receive, data.len())
    }

    /// Counts a peer's request down. The local one stays pending until that word has left, so that the peer never
    /// depends on a call that this rank may not make.
    #[inline(never)]
    pub(super) fn settle_remote(&mut self, peer: Peer, remote: Request, amount: usize, local: Request) {
        if let Some(slot) = self.requests.get(local) {
            slot.remaining += 1;
        }
        let header = Header::about(kind::SETTLE, remote, amount as u64);
        self.outbox.push(peer, Outgoing::control(header, &[]).settling(local, 1));
    }
}

#[cold]
fn truncation(Envelope { source, tag, .. }: &Envelope, length: usize, room: usize) -> Error {
    error!(Truncate, "message of {length} bytes from rank {source}, tag {tag}, does not fit the {room}-byte buffer")
}
