//! The names that address a message: ranks, tags and contexts.

use std::fmt;

/// A process's place in a group or communicator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u32);

/// A message's tag. Users' tags are not negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub i32);

impl Tag {
    /// `MPI_TAG_UB`.
    pub const MAX: Self = Self(i32::MAX);
}

/// Whom a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Rank(Rank),
    /// `MPI_ANY_SOURCE`.
    Any,
    /// `MPI_PROC_NULL`.
    Nobody,
}

/// Names a communicator on all its members, and is never reused. The low bits name an offset within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context(pub u64);

impl Context {
    pub const OFFSETS: u64 = 16;
    pub const WORLD: Self = Self(Self::OFFSETS);
    pub const ALONE: Self = Self(2 * Self::OFFSETS);
    /// Carries what belongs to no communicator: creation from a group, and the end of the job.
    pub const RESERVED: Self = Self(3 * Self::OFFSETS);
    /// The offset of it that carries the last barrier.
    pub const FAREWELL: Self = Self::RESERVED.with_offset(15);

    /// Offset 0 carries users' messages, offsets 1 to 7 collectives, and the rest the making of communicators and windows.
    #[inline]
    pub const fn with_offset(self, offset: u8) -> Self {
        Self(self.communicator().0 + offset as u64)
    }

    #[inline]
    pub const fn offset(self) -> u8 {
        (self.0 % Self::OFFSETS) as u8
    }

    /// The context of the whole communicator.
    #[inline]
    pub const fn communicator(self) -> Self {
        Self(self.0 - self.0 % Self::OFFSETS)
    }
}

/// What a message says of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub context: Context,
    pub source: Rank,
    pub tag: Tag,
    /// Immediate data, which rides along without taking part in matching. Each offset has its own use for it.
    pub check: u64,
}

/// The envelopes that a receive accepts. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub context: Context,
    pub source: Option<Rank>,
    pub tag: Option<Tag>,
}

impl Pattern {
    #[inline]
    pub fn accepts(&self, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && self.source.is_none_or(|source| source == envelope.source)
            && self.tag.is_none_or(|tag| tag == envelope.tag)
    }
}

/// When a send may complete. A ready send is a standard one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standard,
    Synchronous,
    /// At once, from a copy that counts against the attached buffer.
    Buffered,
}

impl fmt::Display for Rank {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
