//! Halo channels. A step begins and ends within one call, so the buffers are lent only between steps.

use std::ptr::{NonNull, slice_from_raw_parts, slice_from_raw_parts_mut};

use bytemuck::Pod;
use weft_core::window;

use crate::comm::rank;
use crate::data::bytes_of;
use crate::{Comm, Result};

/// A fixed route on which each rank sends one buffer in every step, with no matching and no round trip.
///
/// [`free`](Self::free) is collective. A channel that is merely dropped keeps its memory until the job ends, so that a rank
/// that fails never waits for the others.
///
/// ```
/// weft::threads(3, |world| {
///     let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
///     let mut ring = world.channel::<usize>(next, previous, 16)?;
///     for step in 0..5 {
///         ring.outgoing().fill(10 * step + world.rank());
///         ring.step()?;
///         assert_eq!(ring.received(), [10 * step + previous; 16]);
///     }
///     ring.free()
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct Channel<'comm, T: Pod> {
    comm: &'comm Comm,
    core: window::Channel,
    /// Both are empty while a step is under way, and so for good once one has failed.
    outgoing: *mut [T],
    received: *const [T],
}

// SAFETY: the pointers lead to the channel's own memory, which holds plain data.
unsafe impl<T: Pod + Send> Send for Channel<'_, T> {}

/// # Channels
impl Comm {
    /// Makes a channel of `len` elements, to one rank and from another. `None` is nobody. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let (to, from) = if world.rank() == 0 { (Some(1), None) } else { (None, Some(0)) };
    ///     world.channel::<f64>(to, from, 512)?.step()
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn channel<T: Pod>(
        &self,
        to: impl Into<Option<usize>>,
        from: impl Into<Option<usize>>,
        len: usize,
    ) -> Result<Channel<'_, T>> {
        const { assert!(align_of::<T>() <= window::Channel::ALIGNMENT) };
        self.call("channel", || {
            let bytes = bytes_of::<T>(len)?;
            let core = window::Channel::create(&self.core, to.into().map(rank), from.into().map(rank), bytes, None)?;
            Ok(Channel {
                comm: self,
                outgoing: slice_from_raw_parts_mut(core.send_buffer().cast(), len),
                received: nothing(),
                core,
            })
        })
    }
}

fn nothing<T>() -> *mut [T] {
    slice_from_raw_parts_mut(NonNull::dangling().as_ptr(), 0)
}

impl<T: Pod> Channel<'_, T> {
    /// Gives the memory back, once every rank has called this.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     world.channel::<u8>(1 - world.rank(), 1 - world.rank(), 64)?.free()
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn free(self) -> Result<()> {
        // SAFETY: the channel is not used again, and no slice of it outlives a borrow of it.
        self.comm.call("free", || unsafe { self.core.free() })
    }

    /// What the next step sends. It starts as zeroes, and keeps what was written to it.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut line = world.channel::<u8>(0, 0, 2)?;
    ///     assert_eq!(line.outgoing(), [0, 0]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn outgoing(&mut self) -> &mut [T] {
        self.buffers().0
    }

    /// What the last step brought; nothing before the first.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut line = world.channel::<u8>(0, 0, 2)?;
    ///     assert!(line.received().is_empty());
    ///     line.step()?;
    ///     assert_eq!(line.received(), [0, 0]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn received(&self) -> &[T] {
        // SAFETY: no peer writes this buffer until the next step starts, which takes `&mut self`.
        unsafe { &*self.received }
    }

    /// [`outgoing`](Self::outgoing) and [`received`](Self::received) at once.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut line = world.channel::<u8>(0, 0, 2)?;
    ///     line.step()?;
    ///     let (outgoing, received) = line.buffers();
    ///     outgoing.copy_from_slice(received);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn buffers(&mut self) -> (&mut [T], &[T]) {
        // SAFETY: they are two buffers, and neither is in flight until the next step starts, which takes `&mut self`.
        unsafe { (&mut *self.outgoing, &*self.received) }
    }

    /// Sends this step's buffer, and waits for the source's.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut line = world.channel::<u8>(0, 0, 2)?;
    ///     line.outgoing().fill(7);
    ///     line.step()?;
    ///     assert_eq!(line.received(), [7, 7]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn step(&mut self) -> Result<()> {
        self.step_while(|| ())
    }

    /// Like [`step`](Self::step), and runs `work` while the data travels.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut line = world.channel::<u8>(0, 0, 2)?;
    ///     assert_eq!(line.step_while(|| (1..=4).sum::<u32>())?, 10);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn step_while<R>(&mut self, work: impl FnOnce() -> R) -> Result<R> {
        let outgoing = std::mem::replace(&mut self.outgoing, nothing());
        self.received = nothing();
        self.comm.call("step", || self.core.start())?;
        let result = self.comm.job.guard(work);
        let arrived = self.comm.call("step", || self.core.wait())?;
        (self.outgoing, self.received) = (outgoing, slice_from_raw_parts(arrived.cast(), outgoing.len()));
        Ok(result)
    }
}

impl<T: Pod> Drop for Channel<'_, T> {
    fn drop(&mut self) {
        // SAFETY: no slice of the channel outlives a borrow of it.
        unsafe { self.core.abandon() }
    }
}
