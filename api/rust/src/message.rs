//! Blocking sends, receives and probes.

use std::slice;

use weft_core::datatype::Buffer;
use weft_core::{Mode, Tag, error};

use crate::comm::rank;
use crate::data::{Data, Room, blank, blank_vec, packed, reading, writing};
use crate::kind::{KindOf, With};
use crate::{Comm, Result};

/// The wildcard, for a source or a tag.
///
/// ```
/// weft::threads(1, |world| {
///     world.send_value(7u8, 0, 3)?;
///     assert_eq!(world.receive_value::<u8>(weft::Any, weft::Any)?, 7);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// Whom a receive accepts: a rank, [`Any`], or an `Option` of a rank, where `None` is nobody and receives nothing.
///
/// ```
/// weft::threads(1, |world| {
///     let left = world.rank().checked_sub(1);
///     assert_eq!(world.receive(&mut [0u8], left, 0)?.source, None);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Source(pub(crate) weft_core::Source);

/// Which tags a receive accepts: one, or [`Any`]. Tags are not negative.
///
/// ```
/// weft::threads(1, |world| {
///     world.send_value(7u8, 0, 3)?;
///     assert!(world.try_probe::<u8>(0, 4)?.is_none());
///     assert_eq!(world.receive(&mut [0u8], 0, weft::Any)?.tag, 3);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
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
///
/// ```
/// weft::threads(1, |world| {
///     world.send(&[0.5; 2], 0, 3)?;
///     let status = world.receive(&mut [0.0; 8], weft::Any, weft::Any)?;
///     assert_eq!((status.source, status.tag, status.len), (Some(0), 3, 2));
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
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
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     match world.rank() {
    ///         0 => world.send(&[1.5, 2.5], 1, 0)?,
    ///         _ => assert_eq!(world.receive_vec::<f64>(0, 0)?.0, [1.5, 2.5]),
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[inline(always)]
    pub fn send<T>(
        self: &With<Self, T, impl KindOf<T>>,
        data: &[T],
        to: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<()> {
        self.send_as("send", data, to.into(), tag, Mode::Standard)
    }

    /// Sends `data`, and returns only once its receive has started.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     match world.rank() {
    ///         0 => world.send_synchronously(&[true], 1, 0)?,
    ///         _ => assert!(world.receive_value::<bool>(0, 0)?),
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn send_synchronously<T>(
        self: &With<Self, T, impl KindOf<T>>,
        data: &[T],
        to: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<()> {
        self.send_as("send_synchronously", data, to.into(), tag, Mode::Synchronous)
    }

    /// Sends one value.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     match world.rank() {
    ///         0 => world.send_value((3u32, 0.5), 1, 0)?,
    ///         _ => assert_eq!(world.receive_value::<(u32, f64)>(0, 0)?, (3, 0.5)),
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[inline(always)]
    pub fn send_value<T>(
        self: &With<Self, T, impl KindOf<T>>,
        value: T,
        to: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<()> {
        self.send_as("send_value", slice::from_ref(&value), to.into(), tag, Mode::Standard)
    }

    /// Receives a message into the start of `room`. A longer one is an error.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut room = [0u8; 4];
    ///     world.send(&[1u8, 2], 0, 0)?;
    ///     assert_eq!((world.receive(&mut room, 0, 0)?.len, room), (2, [1, 2, 0, 0]));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[inline(always)]
    pub fn receive<T>(
        self: &With<Self, T, impl KindOf<T>>,
        room: &mut [T],
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Status> {
        // SAFETY: the receive and its check are over when this returns.
        let room = unsafe { writing(room) };
        self.receive_into("receive", room, |room| self.core.receive(room, from.into().0, tag.into().0).into_result())
    }

    /// Receives a message of exactly one value.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     world.send_value('x', 0, 0)?;
    ///     assert_eq!(world.receive_value::<char>(0, 0)?, 'x');
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[inline]
    pub fn receive_value<T>(
        self: &With<Self, T, impl KindOf<T>>,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<T> {
        let mut value: T = blank();
        // SAFETY: the receive and its check are over before the value is returned.
        let room = unsafe { writing(slice::from_mut(&mut value)) };
        self.receive_into("receive_value", room, |room| {
            let status = self.core.receive(room, from.into().0, tag.into().0).into_result()?;
            if status.bytes != 0 || room.is_empty() {
                Ok(status)
            } else {
                Err(error!(Count, "the message holds no value"))
            }
        })?;
        Ok(value)
    }

    /// Receives a message of any length.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     world.send(&[1u16, 2, 3], 0, 0)?;
    ///     assert_eq!(world.receive_vec::<u16>(0, 0)?.0, [1, 2, 3]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn receive_vec<T>(
        self: &With<Self, T, impl KindOf<T>>,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<(Vec<T>, Status)> {
        self.receive_vec_as("receive_vec", from.into(), tag.into())
    }

    /// Sends and receives at once, so that a ring of ranks cannot deadlock.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
    ///     let mut room = [0];
    ///     world.exchange(&[world.rank()], next, &mut room, previous, 0)?;
    ///     assert_eq!(room, [previous]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn exchange<T>(
        self: &With<Self, T, impl KindOf<T>>,
        data: &[T],
        to: impl Into<Option<usize>>,
        room: &mut [T],
        from: impl Into<Source>,
        tag: i32,
    ) -> Result<Status> {
        // SAFETY: both, and the check, are over when this returns.
        let (data, room) = unsafe { (reading(data), writing(room)) };
        self.exchange_as("exchange", (&data, to.into()), (room, from.into()), tag)
    }

    /// Waits until a message could be received, and describes it as one of `T`s.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     world.send(&[0u32; 3], 0, 0)?;
    ///     let mut room = vec![1u32; world.probe::<u32>(0, 0)?.len];
    ///     assert_eq!(world.receive(&mut room, 0, 0)?.len, 3);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn probe<T>(
        self: &With<Self, T, impl KindOf<T>>,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Status> {
        self.call("probe", || Status::new(self.core.probe(from.into().0, tag.into().0)?, packed::<T, _>()))
    }

    /// Like [`probe`](Self::probe), but does not wait.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     assert_eq!(world.try_probe::<u8>(weft::Any, weft::Any)?, None);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn try_probe<T>(
        self: &With<Self, T, impl KindOf<T>>,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Option<Status>> {
        let describe = |status| Status::new(status, packed::<T, _>());
        self.call("try_probe", || self.core.try_probe(from.into().0, tag.into().0)?.map(describe).transpose())
    }

    #[inline(always)]
    pub(crate) fn send_as<T: Data<K>, K>(
        &self,
        call: &'static str,
        data: &[T],
        to: Option<usize>,
        tag: i32,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the send is over when this returns.
        self.call(call, || self.core.send(&unsafe { reading(data) }, to.map(rank), Tag(tag), mode))
    }

    /// A receive that is over when `receive` returns.
    #[inline(always)]
    pub(crate) fn receive_into(
        &self,
        call: &'static str,
        room: Room,
        receive: impl FnOnce(&Buffer) -> weft_core::Result<weft_core::Status>,
    ) -> Result<Status> {
        // Taken apart, so that the compiler sees through the check although the buffer's address goes to the core.
        let Room { buffer, mut check, element } = room;
        let status = self.call(call, || Status::new(receive(&buffer)?, element))?;
        check.limit(status.len);
        check.finish().map(|()| status).map_err(|error| self.job.failed(call, error))
    }

    pub(crate) fn receive_vec_as<T: Data<K>, K>(
        &self,
        call: &'static str,
        from: Source,
        tag: Tags,
    ) -> Result<(Vec<T>, Status)> {
        let process = &self.job.process;
        let _span = process.observe(call, None);
        let (message, status) = self.call(call, || self.core.probe_matched(from.0, tag.0))?;
        let mut data = blank_vec(status.bytes.div_ceil(packed::<T, K>().max(1)));
        // SAFETY: the receive is over, or the job has ended, before the vector is returned or dropped.
        let room = unsafe { writing(&mut data) };
        let status = self.receive_into(call, room, |room| {
            process.wait(process.start_receive_matched(message, room)?)?.into_result()
        })?;
        Ok((data, status))
    }

    pub(crate) fn exchange_as(
        &self,
        call: &'static str,
        (data, to): (&Buffer, Option<usize>),
        (room, from): (Room, Source),
        tag: i32,
    ) -> Result<Status> {
        let out = (data, to.map(rank), Tag(tag));
        self.receive_into(call, room, |room| {
            self.core.exchange(out, (room, from.0, Some(Tag(tag))), false).into_result()
        })
    }
}
