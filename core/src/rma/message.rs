//! An active message is one `ACTIVE_MESSAGE` frame and, if its layout and data do not fit there, `ACTIVE_FRAGMENT`
//! frames that follow it with no other active message between. Replies are `DATA` and `FIN` frames.

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::net::Outgoing;
use crate::net::frame::{self, Header, kind};
use crate::{Context, Rank, Request};

/// What an active message asks for.
pub mod opcode {
    /// With a request to reply to, it is acknowledged, and so is a flush too.
    pub const PUT: u8 = 1;
    /// The data is read as the reply leaves.
    pub const GET: u8 = 2;
    /// With a request to reply to, it fetches too.
    pub const ACCUMULATE: u8 = 3;
    /// The data is the new value and then the expected one.
    pub const COMPARE_AND_SWAP: u8 = 4;
    /// Stores the 8 bytes of data atomically, after all that came before.
    pub const SIGNAL: u8 = 5;
    /// Is only acknowledged.
    pub const FLUSH: u8 = 6;
    /// Is acknowledged once the lock is held. `op` is 1 for an exclusive lock.
    pub const LOCK: u8 = 7;
    pub const UNLOCK: u8 = 8;
    /// A lock that the receiver waits for has been released.
    pub const LOCK_RELEASED: u8 = 9;
    /// Fetches, into up to `bytes` bytes, the attached regions from the address on.
    pub const FIND_REGIONS: u8 = 10;
    /// Goes back to the origin: its access lies in no attached region.
    pub const REFUSAL: u8 = 11;
    /// Fetches, into up to `bytes` bytes, what the target has published of its part of the window.
    pub const FETCH_CARD: u8 = 12;
    /// Like `LOCK`, for a ticket that the origin's card has drawn. The address holds its count.
    pub const AWAIT_TICKET: u8 = 13;
}

/// What follows the frame's header.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Operands {
    /// How many bytes of the target are accessed.
    pub bytes: u64,
    /// The length of the serialised datatype that comes before the data; 0 for contiguous bytes.
    pub layout: u32,
    pub opcode: u8,
    /// An accumulate's operation and basic type, by their numbers.
    pub op: u8,
    pub element: u8,
    pub unused: u8,
}

#[derive(Clone, Copy)]
pub struct ActiveMessage {
    pub window: Context,
    /// The sender's rank in the window.
    pub origin: Rank,
    /// In the target's address space.
    pub address: u64,
    /// The origin's operation that takes the reply, or `NULL`.
    pub reply_to: Request,
    pub operands: Operands,
}

impl ActiveMessage {
    pub fn new(window: Context, origin: Rank, opcode: u8) -> Self {
        Self {
            window,
            origin,
            address: 0,
            reply_to: Request::NULL,
            operands: Operands { opcode, ..Operands::default() },
        }
    }

    /// The same, for so many bytes at an address.
    pub fn at(self, address: u64, bytes: usize) -> Self {
        Self { address, operands: Operands { bytes: bytes as u64, ..self.operands }, ..self }
    }

    pub fn header(&self) -> Header {
        let label = u64::from(self.origin.0) | u64::from(self.reply_to.bits()) << 32;
        Header { subject: self.window.0, label, word: self.address, kind: kind::ACTIVE_MESSAGE, length: 0 }
    }

    /// Its first frame, which ends with `rest`.
    #[inline]
    pub fn frame(&self, rest: &[u8]) -> Outgoing {
        Outgoing::control(self.header(), &[bytes_of(&self.operands), rest])
    }

    /// Undoes `frame`.
    pub fn parse<'a>(header: &Header, body: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (operands, rest) = frame::split(body).filter(|_| header.kind == kind::ACTIVE_MESSAGE)?;
        let (origin, reply_to) = (Rank(header.label as u32), Request::from_bits((header.label >> 32) as u32));
        Some((Self { window: Context(header.subject), origin, address: header.word, reply_to, operands }, rest))
    }
}
