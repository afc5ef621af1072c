//! Plain copies, under an exclusive lock.

use bytemuck::Pod;
use weft_core::datatype::Basic;

use super::{Invariant, Window};
use crate::Result;
use crate::comm::rank;
use crate::data::{reading, writing};

/// Access to one rank's part of a [`Window`], which nobody else has meanwhile.
///
/// ```
/// weft::threads(3, |world| {
///     let mut window = world.window::<u32>(1)?;
///     window.exclusive(0, |first| {
///         let mut count = [0];
///         first.get(&mut count, 0)?;
///         first.put(&[count[0] + 1], 0)
///     })?;
///     world.barrier()?;
///     assert_eq!(window.lend(|own| own[0])?, [3, 0, 0][world.rank()]);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct Exclusive<'epoch, T: Pod> {
    pub(super) window: &'epoch Window<'epoch, T>,
    pub(super) target: usize,
}

/// Starts copies that overlap, and whose slices stay borrowed until [`Exclusive::scope`] returns.
///
/// They take effect in no particular order, so two that touch the same element should not be in one scope.
///
/// ```
/// weft::threads(1, |world| {
///     let mut window = world.window::<u8>(3)?;
///     window.exclusive(0, |own| own.scope(|scope| scope.put(&[1], 0).and(scope.put(&[3], 2))))?;
///     assert_eq!(window.lend(|own| own.to_vec())?, [1, 0, 3]);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct ExclusiveScope<'scope, 'env: 'scope, T: Pod> {
    epoch: &'env Exclusive<'env, T>,
    lifetimes: Invariant<'scope, 'env>,
}

impl<T: Pod> Exclusive<'_, T> {
    /// Writes `data` to the elements from `at` on.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut window = world.window::<u8>(3)?;
    ///     window.exclusive(0, |own| own.put(&[1, 2], 1))?;
    ///     assert_eq!(window.lend(|own| own.to_vec())?, [0, 1, 2]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn put(&mut self, data: &[T], at: usize) -> Result<()> {
        // SAFETY: the access is complete when this returns.
        self.window.complete("put", self.target, size_of_val(data), || unsafe { self.start_put(data, at) })
    }

    /// Fills `room` from the elements from `at` on.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let (mut window, mut room) = (world.window::<u8>(3)?, [0; 2]);
    ///     window.lend(|own| own.copy_from_slice(&[1, 2, 3]))?;
    ///     window.exclusive(0, |own| own.get(&mut room, 1))?;
    ///     assert_eq!(room, [2, 3]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn get(&mut self, room: &mut [T], at: usize) -> Result<()> {
        // SAFETY: the access is complete when this returns.
        self.window.complete("get", self.target, size_of_val(room), || unsafe { self.start_get(room, at) })
    }

    /// Runs `body`, and then completes all the copies that it started, in one round trip. If `body` panics, the job ends.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let (mut window, mut ends) = (world.window::<u64>(100)?, [[9], [9]]);
    ///     let [first, last] = &mut ends;
    ///     window.exclusive(0, |target| target.scope(|scope| scope.get(first, 0).and(scope.get(last, 99))))?;
    ///     assert_eq!(ends, [[0], [0]]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn scope<'env, R>(
        &'env mut self,
        body: impl for<'scope> FnOnce(&'scope ExclusiveScope<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let scope = ExclusiveScope { epoch: self, lifetimes: Invariant::default() };
        self.window.overlap(|| body(&scope), |core| core.flush(rank(self.target)))
    }

    /// # Safety
    /// The slice stays borrowed until the target is flushed.
    #[inline]
    unsafe fn start_put(&self, data: &[T], at: usize) -> weft_core::Result<()> {
        // SAFETY: the caller's promise.
        let data = unsafe { reading(data) };
        self.window.core.put(&data, super::place(self.target, at, data.len(), Basic::Byte))
    }

    /// # Safety
    /// The slice stays borrowed, and unused, until the target is flushed.
    #[inline]
    unsafe fn start_get(&self, room: &mut [T], at: usize) -> weft_core::Result<()> {
        // SAFETY: the caller's promise; any bytes are a valid `T`.
        let room = unsafe { writing(room) }.buffer;
        self.window.core.get(&room, super::place(self.target, at, room.len(), Basic::Byte))
    }
}

impl<'scope, T: Pod> ExclusiveScope<'scope, '_, T> {
    /// Starts [`Exclusive::put`].
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut window = world.window::<u8>(1)?;
    ///     window.exclusive(0, |own| own.scope(|scope| scope.put(&[7], 0)))?;
    ///     assert_eq!(window.lend(|own| own[0])?, 7);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn put(&'scope self, data: &'scope [T], at: usize) -> Result<()> {
        // SAFETY: the slice is borrowed for the scope, which flushes.
        self.epoch.window.start("put", size_of_val(data), || unsafe { self.epoch.start_put(data, at) })
    }

    /// Starts [`Exclusive::get`].
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut room = [9u8];
    ///     world.window(1)?.exclusive(0, |own| own.scope(|scope| scope.get(&mut room, 0)))?;
    ///     assert_eq!(room, [0]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn get(&'scope self, room: &'scope mut [T], at: usize) -> Result<()> {
        // SAFETY: the slice is borrowed for the scope, which flushes.
        self.epoch.window.start("get", size_of_val(room), || unsafe { self.epoch.start_get(room, at) })
    }
}
