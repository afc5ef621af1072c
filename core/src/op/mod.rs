//! Operations in flight: their ids, their results, and each VCI's table of them.

mod table;

pub use table::{Counter, Op, Ops, Region, Stage, Waiter};

use crate::{Class, Context, Envelope, Error, Result, Source, Tag};

/// The most VCIs of one rank.
pub const MAX_VCIS: usize = 9;

/// One of a VCI's open backends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Link(pub(crate) u8);

/// An operation under way, or a matched message. Its 28 bits name a VCI, a slot of that VCI's table, and the slot's
/// generation:
///
/// | VCI | Bit 27 | Bits 26 to 0 |
/// |---|---|---|
/// | the first | 0 | a generation of 5 bits, which is never 0, and a slot of 22 |
/// | any other | 1 | its number less one in 3 bits, a generation of 4, and a slot of 20 |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request(u32);

impl Request {
    /// `MPI_REQUEST_NULL`.
    pub const NULL: Self = Self(0);
    /// Any operation that was complete when it started, and has no status to give.
    pub const DONE: Self = Self(1);
    /// A receive from `MPI_PROC_NULL`, or `MPI_MESSAGE_NO_PROC`.
    pub const FROM_NOBODY: Self = Self(2);
    pub const BITS: u32 = 28;
    const FURTHER_VCI: u32 = 1 << 27;

    #[inline]
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// Any bits are safe: an id that was never given out is an error where it is used.
    #[inline]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// The number of the VCI that has it.
    #[inline(always)]
    pub(crate) fn vci(self) -> usize {
        if self.0 < Self::FURTHER_VCI { 0 } else { (self.0 >> 24) as usize % 8 + 1 }
    }

    /// Whether it is one of the three ids that no table has.
    #[inline(always)]
    pub(crate) fn is_constant(self) -> bool {
        self.0 <= Self::FROM_NOBODY.0
    }

    #[inline]
    pub(crate) fn constant_completion(self) -> Completion {
        if self == Self::FROM_NOBODY { Status::FROM_NOBODY.into() } else { Completion::EMPTY }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The null request, or a persistent one that is not started.
    Inactive,
    Pending,
    Done,
}

/// What `MPI_Status` tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub source: Source,
    pub tag: Option<Tag>,
    /// The bytes received; for a probe, those that were sent.
    pub bytes: usize,
    pub cancelled: bool,
    /// The envelope's immediate data.
    pub check: u64,
}

impl Status {
    pub const EMPTY: Self = Self { source: Source::Any, tag: None, bytes: 0, cancelled: false, check: 0 };
    pub const FROM_NOBODY: Self = Self { source: Source::Nobody, ..Self::EMPTY };

    #[inline]
    pub(crate) fn of(envelope: &Envelope, bytes: usize) -> Self {
        let (source, tag) = (Source::Rank(envelope.source), Some(envelope.tag));
        Self { source, tag, bytes, cancelled: false, check: envelope.check }
    }
}

/// How an operation ended. A truncated receive has both a status and an error.
#[derive(Clone, Debug)]
pub struct Completion {
    pub status: Status,
    pub error: Option<Error>,
    /// With an error: the communicator whose handler applies.
    pub context: Context,
    /// The request lives on, inactive.
    pub persistent: bool,
}

impl Completion {
    pub const EMPTY: Self = Self { status: Status::EMPTY, error: None, context: Context(0), persistent: false };

    /// False for a receive from any source that a death has only interrupted.
    #[inline]
    pub fn is_final(&self) -> bool {
        self.error.as_ref().is_none_or(|error| error.class() != Class::ProcFailedPending)
    }

    #[inline]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }
}

impl From<Status> for Completion {
    #[inline]
    fn from(status: Status) -> Self {
        Self { status, error: None, context: Context(0), persistent: false }
    }
}

impl From<Error> for Completion {
    #[inline]
    fn from(error: Error) -> Self {
        Self { status: Status::EMPTY, error: Some(error), context: Context(0), persistent: false }
    }
}

impl From<Result<Status>> for Completion {
    fn from(result: Result<Status>) -> Self {
        result.map_or_else(Self::from, Self::from)
    }
}

impl From<Result<()>> for Completion {
    fn from(result: Result<()>) -> Self {
        result.map(|()| Status::EMPTY).into()
    }
}
