//! The frames that cores exchange. A backend's message holds one or more, end to end, in the sender's byte order.

use bytemuck::{Pod, Zeroable};

use crate::{Context, Envelope, Rank, Request, Tag};

pub const HEADER: usize = size_of::<Header>();

/// What a frame is, and what its header's fields mean where they are not an envelope.
pub mod kind {
    /// A whole message. As it is zero, the kind and the length of such a frame are written and checked in one step.
    pub const EAGER: u32 = 0;
    /// The envelope of a message whose data comes apart from it; the body is an `Offer` and a memory key.
    pub const OFFER: u32 = 2;
    /// The next piece of the message that the sender offered with `FOLLOWS`.
    pub const MORE: u32 = 3;
    /// Asks for part of send `request`; the body is an `Accept` and, for a put, a memory key.
    pub const ACCEPT: u32 = 4;
    /// The bytes from offset `word` on, for receive `request`.
    pub const DATA: u32 = 5;
    /// Counts `request` down by `word`: those bytes were put or fetched, or a synchronous send has its match.
    pub const SETTLE: u32 = 6;
    /// Asks to withdraw the offer of send `request`, in the communicator `word`.
    pub const CANCEL: u32 = 7;
    /// The offer of send `request` is withdrawn.
    pub const CANCELLED: u32 = 8;
    /// Returns `word` bytes of credit.
    pub const CREDIT: u32 = 9;
    /// A one-sided access or its synchronisation; `orders` describes it.
    pub const ORDER: u32 = 16;
    /// The next piece of the last order.
    pub const ORDER_MORE: u32 = 17;
    /// The sender, who leads another job, is about to close in good order.
    pub const FAREWELL: u32 = 20;
}

/// A source and a tag in one word, so that both are compared at once.
#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Label(pub u64);

impl Label {
    #[inline(always)]
    pub fn new(source: Rank, tag: Tag) -> Self {
        Self(u64::from(source.0) | u64::from(tag.0 as u32) << 32)
    }

    #[inline(always)]
    pub fn parts(self) -> (Rank, Tag) {
        (Rank(self.0 as u32), Tag((self.0 >> 32) as i32))
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    /// An envelope's context, or a request.
    pub subject: u64,
    pub label: Label,
    /// The bytes of the body.
    pub length: u32,
    pub kind: u32,
    /// An envelope's check word, or what the kind says.
    pub word: u64,
}

impl Header {
    #[inline]
    pub fn addressed(kind: u32, envelope: &Envelope) -> Self {
        let Envelope { context, source, tag, check } = *envelope;
        Self { subject: context.0, label: Label::new(source, tag), word: check, kind, length: 0 }
    }

    #[inline]
    pub fn about(kind: u32, request: Request, word: u64) -> Self {
        Self { subject: request.bits().into(), label: Label(0), word, kind, length: 0 }
    }

    #[inline]
    pub fn envelope(&self) -> Envelope {
        let (source, tag) = self.label.parts();
        Envelope { context: Context(self.subject), source, tag, check: self.word }
    }

    #[inline]
    pub fn request(&self) -> Request {
        Request::from_bits(self.subject as u32)
    }

    /// Writes this header before the body that fills the rest of `frame`.
    #[inline]
    pub fn write(self, frame: &mut [u8]) {
        let header = Self { length: (frame.len() - HEADER) as u32, ..self };
        frame[..HEADER].copy_from_slice(bytemuck::bytes_of(&header));
    }
}

/// The data follows at once, in `MORE` frames, under credit.
pub const FOLLOWS: u32 = 1;
/// With `FOLLOWS`: the sender awaits a `SETTLE` of 1 when the message is matched.
pub const CONFIRM: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Offer {
    pub length: u64,
    /// Where the receiver may get the data, or 0.
    pub address: u64,
    pub send: u32,
    pub flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Accept {
    pub start: u64,
    pub end: u64,
    /// Where byte 0 would be put, or 0 to have the part sent in `DATA` frames.
    pub address: u64,
    pub receive: u64,
}

/// Takes a `T` off the front.
#[inline]
pub fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (front, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(front), rest))
}

/// The first frame's header and body, and the frames after it.
#[inline]
pub fn first_frame(bytes: &[u8]) -> Option<(Header, &[u8], &[u8])> {
    let (header, rest) = split::<Header>(bytes)?;
    let (body, rest) = rest.split_at_checked(header.length as usize)?;
    Some((header, body, rest))
}

/// The header and the body of a backend's message that is just one eager frame, of up to `most` bytes.
#[inline(always)]
pub fn lone_eager(bytes: &[u8], most: usize) -> Option<(Header, &[u8])> {
    let length = Some(bytes.len().wrapping_sub(HEADER)).filter(|length| *length <= most)?;
    let (header, body) = split::<Header>(bytes)?;
    let both = |length: u32, kind: u32| u64::from(length) | u64::from(kind) << 32;
    (both(header.length, header.kind) == (length as u64 | both(0, kind::EAGER))).then_some((header, body))
}
