//! Blocking sends, receives and probes.

use std::slice;

use bytemuck::Pod;
use weft_core::{Mode, Tag, error};

use crate::buffer::{reading, writing};
use crate::comm::rank;
use crate::{Comm, Result};

/// The wildcard, for a source or a tag.
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// Whom a receive accepts: a rank, [`Any`], or an `Option` of a rank, where `None` is nobody and receives nothing.
#[derive(Clone, Copy, Debug)]
pub struct Source(pub(crate) weft_core::Source);

/// Which tags a receive accepts: one, or [`Any`]. Tags are not negative.
#[derive(Clone, Copy, Debug)]
pub struct Tags(pub(crate) Option<Tag>);

impl From<usize> for Source {
    #[inline]
    fn from(source: usize) -> Self {
        Self(weft_core::Source::Rank(rank(source)))
    }
}

impl From<Option<usize>> for Source {
    #[inline]
    fn from(source: Option<usize>) -> Self {
        source.map_or(Self(weft_core::Source::Nobody), Self::from)
    }
}

impl From<Any> for Source {
    #[inline]
    fn from(_: Any) -> Self {
        Self(weft_core::Source::Any)
    }
}

impl From<i32> for Tags {
    #[inline]
    fn from(tag: i32) -> Self {
        Self(Some(Tag(tag)))
    }
}

impl From<Any> for Tags {
    #[inline]
    fn from(_: Any) -> Self {
        Self(None)
    }
}

/// What was received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender; `None` if the source was nobody, or the operation was no receive.
    pub source: Option<usize>,
    /// The message's tag, or 0.
    pub tag: i32,
    /// How many elements the message has.
    pub len: usize,
}

impl Status {
    #[inline(always)]
    pub(crate) fn new(status: weft_core::Status, element: usize) -> weft_core::Result<Self> {
        #[cold]
        fn ragged(bytes: usize, element: usize) -> weft_core::Error {
            error!(Type, "the message has {bytes} bytes, which is no whole number of {element}-byte elements")
        }
        let source = if let weft_core::Source::Rank(rank) = status.source { Some(rank.0 as usize) } else { None };
        let len = status.bytes.checked_div(element).unwrap_or(0);
        if len * element != status.bytes {
            return Err(ragged(status.bytes, element));
        }
        Ok(Self { source, tag: status.tag.map_or(0, |tag| tag.0), len })
    }
}

/// # Messages
///
/// A destination is a rank, or an `Option` of one, where `None` sends nothing. Two messages from one rank that fit the
/// same receive arrive in the order in which they were sent.
impl Comm {
    /// Sends `data`. A long message waits for its receive.
    #[inline(always)]
    pub fn send<T: Pod>(&self, data: &[T], to: impl Into<Option<usize>>, tag: i32) -> Result<()> {
        // SAFETY: the send is over when this returns.
        self.call("send", || self.core.send(&unsafe { reading(data) }, to.into().map(rank), Tag(tag), Mode::Standard))
    }

    /// Sends `data`, and returns only once its receive has started.
    pub fn send_synchronously<T: Pod>(&self, data: &[T], to: impl Into<Option<usize>>, tag: i32) -> Result<()> {
        // SAFETY: the send is over when this returns.
        let data = unsafe { reading(data) };
        self.call("send_synchronously", || self.core.send(&data, to.into().map(rank), Tag(tag), Mode::Synchronous))
    }

    /// Sends one value.
    #[inline(always)]
    pub fn send_value<T: Pod>(&self, value: T, to: impl Into<Option<usize>>, tag: i32) -> Result<()> {
        // SAFETY: the send is over when this returns.
        let data = unsafe { reading(slice::from_ref(&value)) };
        self.call("send_value", || self.core.send(&data, to.into().map(rank), Tag(tag), Mode::Standard))
    }

    /// Receives a message into the start of `room`. A longer one is an error.
    #[inline(always)]
    pub fn receive<T: Pod>(&self, room: &mut [T], from: impl Into<Source>, tag: impl Into<Tags>) -> Result<Status> {
        // SAFETY: the receive is over when this returns.
        let room = unsafe { writing(room) };
        self.call("receive", || {
            Status::new(self.core.receive(&room, from.into().0, tag.into().0).into_result()?, size_of::<T>())
        })
    }

    /// Receives a message of exactly one value.
    #[inline]
    pub fn receive_value<T: Pod>(&self, from: impl Into<Source>, tag: impl Into<Tags>) -> Result<T> {
        let mut value = T::zeroed();
        // SAFETY: the receive is over when this returns.
        let room = unsafe { writing(slice::from_mut(&mut value)) };
        self.call("receive_value", || {
            let status = self.core.receive(&room, from.into().0, tag.into().0).into_result()?;
            let whole = Status::new(status, size_of::<T>())?.len == 1 || size_of::<T>() == 0;
            if whole { Ok(()) } else { Err(error!(Count, "the message holds no value")) }
        })?;
        Ok(value)
    }

    /// Receives a message of any length.
    pub fn receive_vec<T: Pod>(&self, from: impl Into<Source>, tag: impl Into<Tags>) -> Result<(Vec<T>, Status)> {
        let (process, mut data) = (self.core.process(), Vec::new());
        let status = self.call("receive_vec", || {
            let (message, status) = self.core.probe_matched(from.into().0, tag.into().0)?;
            data = bytemuck::zeroed_vec(status.bytes.div_ceil(size_of::<T>().max(1)));
            // SAFETY: the receive is over, or the job has ended, before the vector is returned or dropped.
            let receive = process.start_receive_matched(message, &unsafe { writing(&mut data) })?;
            Status::new(process.wait(receive)?.into_result()?, size_of::<T>())
        })?;
        Ok((data, status))
    }

    /// Sends and receives at once, so that a ring of ranks cannot deadlock.
    ///
    /// ```
    /// let received = weft::threads(3, |world| {
    ///     let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
    ///     let mut room = [0];
    ///     world.exchange(&[world.rank()], next, &mut room, previous, 0)?;
    ///     Ok(room[0])
    /// })?;
    /// assert_eq!(received, [2, 0, 1]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn exchange<T: Pod>(
        &self,
        data: &[T],
        to: impl Into<Option<usize>>,
        room: &mut [T],
        from: impl Into<Source>,
        tag: i32,
    ) -> Result<Status> {
        // SAFETY: both are over when this returns.
        let (data, room) = unsafe { (reading(data), writing(room)) };
        let (out, inbound) = ((&data, to.into().map(rank), Tag(tag)), (&room, from.into().0, Some(Tag(tag))));
        self.call("exchange", || Status::new(self.core.exchange(out, inbound, false).into_result()?, size_of::<T>()))
    }

    /// Waits until a message could be received, and describes it as one of `T`s.
    pub fn probe<T: Pod>(&self, from: impl Into<Source>, tag: impl Into<Tags>) -> Result<Status> {
        self.call("probe", || Status::new(self.core.probe(from.into().0, tag.into().0)?, size_of::<T>()))
    }

    /// Like [`probe`](Self::probe), but does not wait.
    pub fn try_probe<T: Pod>(&self, from: impl Into<Source>, tag: impl Into<Tags>) -> Result<Option<Status>> {
        let describe = |status| Status::new(status, size_of::<T>());
        self.call("try_probe", || self.core.try_probe(from.into().0, tag.into().0)?.map(describe).transpose())
    }
}
