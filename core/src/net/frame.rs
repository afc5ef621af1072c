//! The frames that cores exchange. A backend's message holds one or more, end to end, in the sender's byte order.

use bytemuck::{Pod, Zeroable};

use crate::Request;

pub const HEADER: usize = size_of::<Header>();

/// What a frame is. Each layer has a range of kinds, and says what the header's fields mean in them.
pub mod kind {
    /// A whole message. As it is zero, the kind and the length of such a frame are written and checked in one step.
    pub const EAGER: u32 = 0;
    /// Request to send: the envelope of a message, and how its data comes.
    pub const RTS: u32 = 1;
    /// The next piece of the message that the last `RTS` said would follow.
    pub const FRAGMENT: u32 = 2;
    /// Clear to send: asks for part of send `request`.
    pub const CTS: u32 = 3;
    /// Asks to withdraw the `RTS` of send `request`, in the communicator `word`.
    pub const CANCEL: u32 = 4;
    /// The `RTS` of send `request` is withdrawn; if `word` is not 0, because of a fault.
    pub const CANCELLED: u32 = 5;

    /// A one-sided access or its synchronisation.
    pub const ACTIVE_MESSAGE: u32 = 8;
    /// The next piece of the last active message.
    pub const ACTIVE_FRAGMENT: u32 = 9;

    /// The bytes from offset `word` on, for operation `request`.
    pub const DATA: u32 = 12;
    /// Counts `request` down by `word`: those bytes were put or fetched, or what it asked for is done.
    pub const FIN: u32 = 13;
    /// Gives `word` bytes of credit.
    pub const CREDIT: u32 = 14;
    /// The sender, who leads another job, is about to close in good order.
    pub const FAREWELL: u32 = 15;
    /// The sender has failed for the reason in the body, and will never touch the receiver's memory again.
    pub const ABORT: u32 = 16;
    /// A piece of a notice about faults.
    pub const NOTICE: u32 = 17;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    /// A context, or a request.
    pub subject: u64,
    /// What else selects the frame's destination.
    pub label: u64,
    /// The bytes of the body.
    pub length: u32,
    pub kind: u32,
    pub word: u64,
}

impl Header {
    #[inline]
    pub fn about(kind: u32, request: Request, word: u64) -> Self {
        Self { subject: request.bits().into(), label: 0, word, kind, length: 0 }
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

/// Takes a `T` off the front.
#[inline]
pub fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (front, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(front), rest))
}

/// The first frame's header and body, and the frames after it.
#[inline]
pub fn first(bytes: &[u8]) -> Option<(Header, &[u8], &[u8])> {
    let (header, rest) = split::<Header>(bytes)?;
    let (body, rest) = rest.split_at_checked(header.length as usize)?;
    Some((header, body, rest))
}

/// The header and the body of a backend's message that is just one eager frame.
#[inline(always)]
pub fn lone_eager(bytes: &[u8]) -> Option<(Header, &[u8])> {
    let (header, body) = split::<Header>(bytes)?;
    (u64::from(header.length) | u64::from(header.kind) << 32 == u64::from(body.len() as u32)).then_some((header, body))
}
