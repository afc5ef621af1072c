//! How envelopes, `RTS` and `CTS` lie in frames.

use bytemuck::{Pod, Zeroable};

use crate::net::frame::Header;
use crate::{Context, Envelope, Rank, Tag};

/// A source and a tag in one word, so that both are compared at once.
#[inline(always)]
pub fn label(source: Rank, tag: Tag) -> u64 {
    u64::from(source.0) | u64::from(tag.0 as u32) << 32
}

#[inline(always)]
pub fn header(kind: u32, &Envelope { context, source, tag, check }: &Envelope) -> Header {
    Header { subject: context.0, label: label(source, tag), word: check, kind, length: 0 }
}

#[inline(always)]
pub fn envelope(&Header { subject, label, word, .. }: &Header) -> Envelope {
    Envelope { context: Context(subject), source: Rank(label as u32), tag: Tag((label >> 32) as i32), check: word }
}

/// The data follows at once, under credit: whole in the same frame, or else in `FRAGMENT` frames.
pub const FOLLOWS: u32 = 1;
/// With `FOLLOWS`: the sender awaits a `FIN` of 1 when the message is matched.
pub const CONFIRM: u32 = 2;
/// The message would be eager if its sender had the credit.
pub const LACKS_CREDIT: u32 = 4;
/// The address is in a device's memory, and an offer to map that stands in place of the key.
pub const ON_DEVICE: u32 = 8;

/// The body of an `RTS`. A memory key follows it if it has an address.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Rts {
    pub length: u64,
    /// Where the receiver may get the data, or 0.
    pub address: u64,
    pub send: u32,
    pub flags: u32,
}

/// The body of a `CTS`. A memory key follows it if it has an address.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Cts {
    pub start: u64,
    pub end: u64,
    /// Where byte 0 would be put, or 0 to have the part sent in `DATA` frames.
    pub address: u64,
    pub receive: u64,
}
