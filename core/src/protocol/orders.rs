//! Orders: what an origin asks of a window's owner when it cannot reach the memory itself.
//!
//! An order is one `ORDER` frame and, if its layout and data do not fit there, `ORDER_MORE` frames that follow it with
//! no other order between. Orders share the peer's one queue with messages, so all take effect in the order of issue.
//! Answers are the `DATA` and `SETTLE` frames of a receive. The owner carries an order out as it is delivered, and keeps
//! nothing but what it has fetched for an answer, so orders need no credit.

use bytemuck::{Pod, Zeroable, bytes_of};
use smallvec::SmallVec;
use weft_backend::Peer;
use weft_backend::table::MIN_MESSAGE;

use super::outbox::{Outbox, Outgoing};
use super::wire::{self, HEADER, Header, kind};
use super::{Engine, Mail};
use crate::datatype::Buffer;
use crate::request::table::{Requests, Work};
use crate::{Context, Envelope, Rank, Request, Result, Tag};

/// Up to this many bytes of layout and data are copied into an order's own frame.
const INLINE: usize = 512;

/// What an order asks for.
pub mod verb {
    pub const PUT: u8 = 1;
    /// The data is read as the answer leaves.
    pub const GET: u8 = 2;
    /// With a request to answer, it fetches too.
    pub const ACCUMULATE: u8 = 3;
    /// The data is the new value and then the expected one.
    pub const COMPARE_AND_SWAP: u8 = 4;
    /// Stores the 8 bytes of data atomically, after all that came before.
    pub const SIGNAL: u8 = 5;
    /// Is only answered.
    pub const FLUSH: u8 = 6;
    /// Is answered once the lock is held. `op` is 1 for an exclusive lock.
    pub const LOCK: u8 = 7;
    /// Is answered at once with one byte: 1 if a shared lock is now held.
    pub const TRY_LOCK: u8 = 8;
    pub const UNLOCK: u8 = 9;
    /// A lock that the receiver waits for has been released.
    pub const NUDGE: u8 = 10;
    /// Is answered with the first `bytes` bytes of the list of attached regions.
    pub const REGIONS: u8 = 11;
    /// Goes back to the origin: its access lies in no attached region.
    pub const REFUSAL: u8 = 12;
    /// A `PUT` that is whole in its frame, and a `FLUSH`.
    pub const PUT_AND_FLUSH: u8 = 13;
}

/// The part of an order that follows the header.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Terms {
    /// How many bytes of the target are accessed.
    pub bytes: u64,
    /// The length of the serialised datatype that comes before the data; 0 for contiguous bytes.
    pub layout: u32,
    pub verb: u8,
    /// An accumulate's operation and basic type, by their numbers.
    pub op: u8,
    pub element: u8,
    pub unused: u8,
}

#[derive(Clone, Copy)]
pub struct Order {
    pub window: Context,
    /// The sender's rank in the window.
    pub origin: Rank,
    /// In the target's address space.
    pub address: u64,
    /// The origin's request that takes the answer, or `NULL`.
    pub answer: Request,
    pub terms: Terms,
}

impl Order {
    pub fn new(window: Context, origin: Rank, verb: u8) -> Self {
        Self { window, origin, address: 0, answer: Request::NULL, terms: Terms { verb, ..Terms::default() } }
    }

    #[inline(always)]
    fn frame(&self, rest: &[u8]) -> Outgoing {
        let tag = Tag(self.answer.bits() as i32);
        let envelope = Envelope { context: self.window, source: self.origin, tag, check: self.address };
        Outgoing::control(Header::addressed(kind::ORDER, &envelope), &[bytes_of(&self.terms), rest])
    }
}

impl Engine {
    /// Queues an order. If its data could not be copied at once, `lender` is asked for a request, which is counted down
    /// by one when the data has left.
    pub fn order(
        &mut self,
        peer: Peer,
        order: &Order,
        layout: &[u8],
        data: &Buffer,
        lender: impl FnOnce(&mut Requests) -> Result<Request>,
    ) -> Result<()> {
        let Self { transport, mail, .. } = self;
        mail.broken.clone().map_or(Ok(()), Err)?;
        let route = mail.outbox.connected(peer, transport)?.route;
        let (room, length) = (route.largest_piece - size_of::<Terms>(), layout.len() + data.len());
        mail.events += 1;
        if length <= room.min(INLINE) {
            let mut rest = SmallVec::<[u8; INLINE]>::from_slice(layout);
            rest.resize(length, 0);
            data.pack(0, &mut rest[layout.len()..]);
            mail.outbox.push(peer, order.frame(&rest));
            return Ok(());
        }
        let loan = (!data.is_empty()).then(|| lender(&mut mail.requests)).transpose()?;
        let (first, others) = layout.split_at(layout.len().min(room));
        mail.outbox.push(peer, order.frame(first));
        let more = Header::about(kind::ORDER_MORE, Request::NULL, 0);
        others.chunks(route.largest_piece).for_each(|part| mail.outbox.push(peer, Outgoing::control(more, &[part])));
        if let Some(loan) = loan {
            mail.outbox.push(peer, Outgoing::data(more, data, 0..data.len(), &route).settling(loan, 1));
        }
        Ok(())
    }

    /// Queues an order that has no data, and whose answer the caller awaits.
    #[inline]
    pub fn order_answered(&mut self, peer: Peer, order: &Order) -> Result<()> {
        if order.terms.verb == verb::FLUSH && self.flush_with_last_put(peer, order) {
            return Ok(());
        }
        // The answer may go to the caller's stack: no failure may leave its request able to write there.
        self.order(peer, order, &[], &Buffer::empty(), |_| Ok(Request::DONE))
            .inspect_err(|error| self.mail.fail(error.clone()))
    }

    /// Has the last order that is queued for `peer` do a flush's work too, if it is a whole put to the same window.
    #[inline]
    fn flush_with_last_put(&mut self, peer: Peer, flush: &Order) -> bool {
        let Some((header, body)) = self.mail.outbox.last_control(peer) else { return false };
        let envelope = header.envelope();
        let is_whole_put = |(terms, data): &(Terms, &[u8])| {
            terms.verb == verb::PUT && terms.layout == 0 && terms.bytes == data.len() as u64
        };
        let ours = header.kind == kind::ORDER && envelope.context == flush.window;
        let Some((terms, _)) = wire::split::<Terms>(body).filter(|put| ours && is_whole_put(put)) else { return false };
        body[..size_of::<Terms>()].copy_from_slice(bytes_of(&Terms { verb: verb::PUT_AND_FLUSH, ..terms }));
        *header = Header::addressed(kind::ORDER, &Envelope { tag: Tag(flush.answer.bits() as i32), ..envelope });
        true
    }

    /// Queues a put of a few contiguous bytes.
    #[inline]
    pub fn order_put(&mut self, peer: Peer, order: &Order, data: &[u8]) {
        self.mail.events += 1;
        self.mail.outbox.push(peer, order.frame(data));
    }

    /// Queues an order whose data is one word. `request` is counted down by one when it has left, with all before it.
    pub fn order_word(&mut self, peer: Peer, order: &Order, word: u64, request: Request) {
        self.mail.events += 1;
        self.mail.outbox.push(peer, order.frame(&word.to_ne_bytes()).settling(request, 1));
    }
}

/// What a window may do while it carries out an order. Nothing here calls a backend.
pub struct Answers<'a> {
    outbox: &'a mut Outbox,
    pub requests: &'a mut Requests,
}

impl Answers<'_> {
    pub fn done(&mut self, to: Peer, request: Request) {
        self.outbox.push(to, Outgoing::control(Header::about(kind::SETTLE, request, 1), &[]));
    }

    /// Answers with bytes that are read only as they leave.
    pub fn lend(&mut self, to: Peer, request: Request, buffer: &Buffer, length: usize) {
        let data = self.data(to, request, buffer, length);
        self.outbox.push(to, data);
    }

    pub fn give(&mut self, to: Peer, request: Request, bytes: SmallVec<[u8; 32]>) -> Option<()> {
        if bytes.len() <= MIN_MESSAGE - HEADER {
            self.outbox.push(to, Outgoing::control(Header::about(kind::DATA, request, 0), &[&bytes]));
            return Some(());
        }
        let mut bytes = bytes.into_vec();
        // SAFETY: the keeper owns the bytes until the last of them has left.
        let buffer = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), bytes.len()) };
        let keeper = self.requests.insert(Context::RESERVED, Work::Other, Buffer::empty(), 1).ok()?.id();
        self.requests.keep_until_done(keeper, Box::new(bytes));
        self.requests.abandon(keeper).ok()?;
        let data = self.data(to, request, &buffer, buffer.len());
        self.outbox.push(to, data.settling(keeper, 1));
        Some(())
    }

    /// Sends an order that has no data.
    pub fn tell(&mut self, to: Peer, order: &Order) {
        self.outbox.push(to, order.frame(&[]));
    }

    fn data(&mut self, to: Peer, request: Request, buffer: &Buffer, length: usize) -> Outgoing {
        Outgoing::data(Header::about(kind::DATA, request, 0), buffer, 0..length, &self.outbox.account(to).route)
    }
}

impl Mail {
    /// The windows of this rank, and their means to answer.
    pub fn windows_and_answers(&mut self) -> (&mut crate::window::Exposures, Answers<'_>) {
        (&mut self.windows, Answers { outbox: &mut self.outbox, requests: &mut self.requests })
    }

    #[inline(never)]
    pub(super) fn ordered(&mut self, from: Peer, header: &Header, body: &[u8]) -> Option<()> {
        let (windows, mut answers) = self.windows_and_answers();
        if header.kind == kind::ORDER_MORE {
            return windows.resume(from, body, &mut answers);
        }
        let Envelope { context, source, tag, check } = header.envelope();
        let (terms, rest) = wire::split::<Terms>(body)?;
        let answer = Request::from_bits(tag.0 as u32);
        windows.obey(
            from,
            &Order { window: context, origin: source, address: check, answer, terms },
            rest,
            &mut answers,
        )
    }
}
