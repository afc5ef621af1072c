//! Takes the frames that backends deliver. Nothing in them is trusted: one that makes no sense breaks the job.

use smallvec::SmallVec;
use weft_backend::Peer;
use weft_backend::instance::Listener;
use weft_backend::machine::{FEW, copy_few};

use super::Mail;
use super::outbox::Outgoing;
use super::receive::{Contents, Message};
use super::wire::{self, Accept, CONFIRM, FOLLOWS, Header, Offer, kind};
use crate::request::table::Work;
use crate::{Context, Envelope, Request, Status, error};

/// The eager message whose pieces are coming from one peer. No other envelope from that peer comes between them.
#[derive(Default)]
pub enum Assembly {
    #[default]
    None,
    /// It had a receive, and goes straight there.
    Direct { receive: Request, filled: usize, length: usize },
    /// It had none, and takes part in matching once it is whole.
    Gathered { envelope: Envelope, confirm: Option<Request>, data: Vec<u8>, length: usize },
}

impl Listener for Mail {
    #[inline(always)]
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        self.delivered += 1;
        if self.deliver_few(from, bytes).is_none() {
            return self.take_in(from, bytes);
        }
        self.transfers.is_idle()
    }

    fn drained(&mut self, peer: Peer) {
        self.events += 1;
        self.outbox.drained(peer, &mut self.requests);
    }

    fn completed(&mut self, token: u64) {
        self.transfers_ended += 1;
        self.events += 1;
        if !self.transfers.completed(token) {
            self.requests.settle(Request::from_bits(token as u32), 1);
        }
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        let (watched, foreign) = (self.neighbours.remove(peer), !peer.is_sibling_of(self.own));
        if self.finalizing || (foreign && !watched) {
            self.events += 1;
            self.outbox.forget(peer, &mut self.requests);
        } else {
            let job = if foreign { " of a connected job" } else { "" };
            self.fail(error!(ProcAborted, "lost {peer}{job}: {cause}"));
        }
    }
}

impl Mail {
    /// The fast path: a few bytes for the oldest posted receive. `None` has changed nothing.
    #[inline(always)]
    fn deliver_few(&mut self, from: Peer, bytes: &[u8]) -> Option<()> {
        let (header, body) = wire::lone_eager(bytes, FEW)?;
        let Self { matching, requests, outbox, broken: None, recorder: None, .. } = self else { return None };
        let envelope = header.envelope();
        matching.take_oldest_receive(
            &envelope,
            #[inline(always)]
            |receive| {
                let Some(slot) = requests.plain_receive(*receive, body.len()) else { return false };
                if !outbox.release_quietly(from, body.len()) {
                    return false;
                }
                slot.finish(Status::of(&envelope, body.len()));
                // SAFETY: the buffer is contiguous, and has room.
                unsafe { copy_few(body.as_ptr(), slot.buffer.base(), body.len()) };
                true
            },
        )?;
        requests.completions += 1;
        Some(())
    }

    /// Ends the poll where reading on would hold up an answer, or a wait that a control frame may have ended. It cannot
    /// unwind, so its caller needs no frame.
    #[inline(never)]
    #[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
    extern "C" fn take_in(&mut self, from: Peer, bytes: &[u8]) -> bool {
        match wire::lone_eager(bytes, usize::MAX) {
            Some((header, body)) if self.broken.is_none() => self.eager(from, header.envelope(), body),
            _ => {
                let before = (self.outbox.has_frames(), self.requests.completions);
                self.frames(from, bytes);
                if before != (self.outbox.has_frames(), self.requests.completions) {
                    return false;
                }
            }
        }
        self.transfers.is_idle()
    }

    #[inline(always)]
    fn frames(&mut self, from: Peer, mut bytes: &[u8]) {
        while !bytes.is_empty() && self.broken.is_none() {
            match wire::first_frame(bytes) {
                Some((header, body, rest)) if self.frame(from, &header, body).is_some() => bytes = rest,
                _ => self.fail(error!(Intern, "{from} sent a malformed frame; do all ranks run the same Weft?")),
            }
        }
    }

    #[inline(always)]
    fn eager(&mut self, from: Peer, envelope: Envelope, body: &[u8]) {
        // Passing copies lets the fast path keep the envelope in registers.
        let Some(receive) = self.matching.take_receive(&envelope) else {
            return self.keep_eager(from, Envelope { ..envelope }, body);
        };
        if self.recorder.is_some() || !self.requests.deliver(receive, Status::of(&envelope, body.len()), body) {
            self.eager_in_general(from, Envelope { ..envelope }, body, receive);
        }
        self.outbox.release(from, body.len());
    }

    #[inline(never)]
    fn keep_eager(&mut self, from: Peer, envelope: Envelope, body: &[u8]) {
        let contents = Contents::Here { data: SmallVec::from_slice(body), confirm: None };
        self.keep(envelope, Message { from, contents });
    }

    #[cold]
    fn eager_in_general(&mut self, from: Peer, envelope: Envelope, body: &[u8], receive: Request) {
        self.begin(receive, &envelope, body.len(), from, None);
        self.fill(receive, 0, body);
    }

    fn frame(&mut self, from: Peer, header: &Header, body: &[u8]) -> Option<()> {
        let (request, word) = (header.request(), header.word as usize);
        match header.kind {
            kind::EAGER => self.eager(from, header.envelope(), body),
            kind::OFFER => self.offered(from, header.envelope(), body)?,
            kind::MORE => self.more(from, body)?,
            kind::ACCEPT => self.accepted(from, request, body)?,
            kind::DATA => self.fill(request, word, body).then_some(())?,
            kind::SETTLE => self.requests.settle(request, word).then_some(())?,
            kind::CANCEL => self.withdraw(from, Context(header.word), request),
            kind::CANCELLED => {
                let slot = self.requests.get(request).filter(|slot| matches!(slot.work, Work::Sending { .. }))?;
                slot.completion.status.cancelled = true;
                self.requests.complete(request);
            }
            kind::FAREWELL => _ = self.neighbours.remove(from),
            kind::CREDIT => {
                let account = self.outbox.existing(from)?;
                account.credit = account.credit.checked_add(word)?;
            }
            kind::ORDER | kind::ORDER_MORE => self.ordered(from, header, body)?,
            _ => return None,
        }
        Some(())
    }

    fn offered(&mut self, from: Peer, envelope: Envelope, body: &[u8]) -> Option<()> {
        let (offer, key) = wire::split::<Offer>(body)?;
        let length = isize::try_from(offer.length).ok()? as usize;
        if offer.flags & FOLLOWS == 0 {
            self.arrive(envelope, Message { from, contents: Contents::Offered { offer, key: key.into() } });
            return Some(());
        }
        let confirm = (offer.flags & CONFIRM != 0).then_some(Request::from_bits(offer.send));
        let assembly = match self.matching.take_receive(&envelope) {
            Some(receive) => {
                self.begin(receive, &envelope, length, from, confirm);
                // An empty message has one empty piece, which the receive must outlast.
                self.requests.get(receive)?.remaining += 1;
                Assembly::Direct { receive, filled: 0, length }
            }
            None => {
                let mut data = Vec::new();
                data.try_reserve_exact(length).ok()?;
                Assembly::Gathered { envelope, confirm, data, length }
            }
        };
        let before = std::mem::replace(self.assemblies.get_or_insert_with(from, Assembly::default), assembly);
        matches!(before, Assembly::None).then_some(())
    }

    fn more(&mut self, from: Peer, piece: &[u8]) -> Option<()> {
        let assembly = self.assemblies.get_mut(from)?;
        match assembly {
            Assembly::None => return None,
            Assembly::Direct { receive, filled, length } => {
                let (receive, offset, length) = (*receive, *filled, *length);
                *filled += piece.len();
                let whole = length.checked_sub(*filled)? == 0;
                if whole {
                    *assembly = Assembly::None;
                }
                self.fill(receive, offset, piece);
                if whole {
                    self.requests.settle(receive, 1);
                    self.outbox.release(from, length);
                }
            }
            Assembly::Gathered { envelope, confirm, data, length } => {
                data.extend_from_slice(piece);
                if length.checked_sub(data.len())? == 0 {
                    let contents = Contents::Here { data: std::mem::take(data).into(), confirm: *confirm };
                    let envelope = *envelope;
                    *assembly = Assembly::None;
                    self.arrive(envelope, Message { from, contents });
                }
            }
        }
        Some(())
    }

    fn accepted(&mut self, from: Peer, send: Request, body: &[u8]) -> Option<()> {
        let (accept, key) = wire::split::<Accept>(body)?;
        let slot = self.requests.get(send)?;
        let Work::Sending { peer, revocable, .. } = &mut slot.work else { return None };
        *revocable = false;
        let sensible = *peer == from && accept.start < accept.end && accept.end <= slot.buffer.len() as u64;
        sensible.then(|| self.transfers.deliver(send, from, accept, key.into()))
    }

    /// If the message has been matched, the sender hears of that instead.
    fn withdraw(&mut self, from: Peer, context: Context, send: Request) {
        let is_it = |message: &Message| message.from == from && message.waiting_send() == Some(send);
        if let Some((_, message)) = self.matching.withdraw(context, is_it) {
            if let Contents::Here { data, .. } = message.contents {
                self.outbox.release(from, data.len());
            }
            self.outbox.push(from, Outgoing::control(Header::about(kind::CANCELLED, send, 0), &[]));
        }
    }
}
