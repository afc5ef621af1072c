//! Requests: the ids of operations under way, and their results.

mod completion;
mod pending;
pub(crate) mod table;

pub use pending::Pending;

use crate::{Context, Envelope, Error, Result, Source, Tag};

/// An operation under way, or a matched message. The id has 28 bits: a slot, and a generation that is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request(u32);

impl Request {
    /// `MPI_REQUEST_NULL`.
    pub const NULL: Self = Self(0);
    /// Any operation that was complete when it started, and has no status to give.
    pub const DONE: Self = Self(1);
    /// A receive from `MPI_PROC_NULL`, or `MPI_MESSAGE_NO_PROC`.
    pub const FROM_NOBODY: Self = Self(2);
    /// The most requests that one rank can have at once.
    pub const MAX_ALIVE: usize = 1 << 22;
    pub const BITS: u32 = 28;

    #[inline]
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// Any bits are safe: an id that was never given out is an error where it is used.
    #[inline]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    #[inline]
    fn is_constant(self) -> bool {
        self.0 <= Self::FROM_NOBODY.0
    }

    #[inline]
    fn constant_completion(self) -> Completion {
        if self == Self::FROM_NOBODY { Status::FROM_NOBODY.into() } else { Completion::EMPTY }
    }

    fn first_of(index: usize) -> Self {
        Self((Self::MAX_ALIVE + index) as u32)
    }

    #[inline]
    fn index(self) -> usize {
        self.0 as usize % Self::MAX_ALIVE
    }

    /// The next id of the same slot.
    #[inline]
    fn successor(self) -> Self {
        let next = self.0 + Self::MAX_ALIVE as u32;
        if next >> Self::BITS == 0 { Self(next) } else { Self::first_of(self.index()) }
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
    /// The envelope's check word.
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
