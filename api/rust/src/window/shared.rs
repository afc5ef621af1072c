//! Atomic accesses and notifications, under a shared lock.

use bytemuck::Pod;
use weft_core::Tag;
use weft_core::datatype::{Basic, Buffer};
use weft_core::reduction::{Builtin, Op};
use weft_core::window::{Action, Form};

use super::{Invariant, Window, place};
use crate::data::{reading, writing};
use crate::reduction::sealed::Operand;
use crate::{Integer, Result, Source, Status, Sum, Tags, Update};

/// Access to every rank's part of a [`Window`], along with other ranks. Each access is atomic: for
/// [`Number`](crate::Number)s element by element, and for other types word by word.
///
/// ```
/// weft::threads(3, |world| {
///     let mut window = world.window::<usize>(3)?;
///     window.shared(|all| (0..3).try_for_each(|target| all.put(&[world.rank()], target, world.rank())))?;
///     world.barrier()?;
///     assert_eq!(window.lend(|own| own.to_vec())?, [0, 1, 2]);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct Shared<'epoch, T: Pod> {
    pub(super) window: &'epoch Window<'epoch, T>,
}

/// Starts accesses that overlap, and whose slices stay borrowed until [`Shared::scope`] returns. Those to one element take
/// effect in the order in which they were started.
///
/// ```
/// weft::threads(1, |world| {
///     let mut seen = [0u32];
///     world.window(1)?.shared(|all| all.scope(|scope| scope.put(&[7], 0, 0).and(scope.get(&mut seen, 0, 0))))?;
///     assert_eq!(seen, [7]);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct SharedScope<'scope, 'env: 'scope, T: Pod> {
    window: &'env Window<'env, T>,
    lifetimes: Invariant<'scope, 'env>,
}

/// One atomic access: what it does, to which basic type, and where.
#[derive(Clone, Copy)]
struct Atomic {
    op: Builtin,
    basic: Basic,
    target: usize,
    at: usize,
}

impl Atomic {
    /// A put or a get, by the widest word that divides `T`. Every number is one such word, so it is read and written whole.
    fn copy<T>(op: Builtin, target: usize, at: usize) -> Self {
        let basic = match size_of::<T>().trailing_zeros() {
            0 => Basic::Uint8,
            1 => Basic::Uint16,
            2 => Basic::Uint32,
            _ => Basic::Uint64,
        };
        Self { op, basic, target, at }
    }

    fn update<T, U: Update<T>>(_: U, target: usize, at: usize) -> Self {
        Self { op: U::BUILTIN, basic: U::BASIC, target, at }
    }

    /// # Safety
    /// The slices stay borrowed, and `before` unused, until the target is flushed.
    #[inline]
    unsafe fn start<T: Pod>(self, window: &Window<'_, T>, operand: &[T], before: &mut [T]) -> weft_core::Result<()> {
        // SAFETY: the caller's promise; any bytes are a valid `T`.
        let (operand, before) = unsafe { (reading(operand), writing(before).buffer) };
        let place = place(self.target, self.at, operand.len().max(before.len()), self.basic);
        window.core.accumulate(&operand, &Op::builtin(self.op), (!before.is_empty()).then_some(&before), place)
    }
}

impl<T: Pod> Shared<'_, T> {
    #[inline]
    fn atomically(&self, name: &'static str, access: Atomic, operand: &[T], before: &mut [T]) -> Result<()> {
        let bytes = size_of_val(operand).max(size_of_val(before));
        // SAFETY: the access is complete when this returns.
        self.window.complete(name, access.target, bytes, || unsafe { access.start(self.window, operand, before) })
    }

    /// Writes `data` to the elements of `target` from `at` on.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut window = world.window::<u8>(3)?;
    ///     window.shared(|all| all.put(&[1, 2], 0, 1))?;
    ///     assert_eq!(window.lend(|own| own.to_vec())?, [0, 1, 2]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn put(&self, data: &[T], target: usize, at: usize) -> Result<()> {
        self.atomically("put", Atomic::copy::<T>(Builtin::Replace, target, at), data, &mut [])
    }

    /// Fills `room` from the elements of `target` from `at` on.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let (mut window, mut theirs) = (world.window::<usize>(1)?, [0]);
    ///     window.lend(|own| own[0] = 10 + world.rank())?;
    ///     world.barrier()?;
    ///     window.shared(|all| all.get(&mut theirs, 1 - world.rank(), 0))?;
    ///     assert_eq!(theirs, [11 - world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn get(&self, room: &mut [T], target: usize, at: usize) -> Result<()> {
        self.atomically("get", Atomic::copy::<T>(Builtin::NoOp, target, at), &[], room)
    }

    /// Combines `data` into the elements of `target` from `at` on.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let mut window = world.window::<f64>(2)?;
    ///     window.shared(|all| all.update(&[1.0, 0.5], 0, 0, weft::Sum))?;
    ///     world.barrier()?;
    ///     assert_eq!(window.lend(|own| own[1])?, [1.5, 0.0, 0.0][world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn update<U: Update<T>>(&self, data: &[T], target: usize, at: usize, how: U) -> Result<()> {
        self.atomically("update", Atomic::update(how, target, at), data, &mut [])
    }

    /// Combines `value` into one element, and returns what that was before.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut counter = world.window::<u64>(1)?;
    ///     let mut next = || counter.shared(|all| all.fetch_and_update(1, 0, 0, weft::Sum));
    ///     assert_eq!([next()?, next()?], [0, 1]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn fetch_and_update<U: Update<T>>(&self, value: T, target: usize, at: usize, how: U) -> Result<T> {
        let mut before = [T::zeroed()];
        self.atomically("fetch_and_update", Atomic::update(how, target, at), &[value], &mut before).map(|()| before[0])
    }

    /// Runs `body`, and then completes all the accesses that it started, whose round trips overlap. If `body` panics, the
    /// job ends.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let (mut window, mut everyone) = (world.window::<usize>(1)?, [9; 3]);
    ///     window.lend(|own| own[0] = world.rank())?;
    ///     world.barrier()?;
    ///     let mut rooms = everyone.chunks_mut(1).enumerate();
    ///     window.shared(|all| all.scope(|scope| rooms.try_for_each(|(target, room)| scope.get(room, target, 0))))?;
    ///     assert_eq!(everyone, [0, 1, 2]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope SharedScope<'scope, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let scope = SharedScope { window: self.window, lifetimes: Invariant::default() };
        self.window.overlap(|| body(&scope), |core| core.flush_all())
    }

    /// Like [`put`](Self::put), and then tells the target that the data is there.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     world.window::<f64>(2)?.shared(|all| {
    ///         if world.rank() == 0 {
    ///             return all.put_notify(&[1.5, 2.5], 1, 0, 7);
    ///         }
    ///         let mut arrived = [0.0; 2];
    ///         assert_eq!(all.await_notifications(1, weft::Any, weft::Any)?.tag, 7);
    ///         all.get(&mut arrived, 1, 0)?;
    ///         assert_eq!(arrived, [1.5, 2.5]);
    ///         Ok(())
    ///     })
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn put_notify(&self, data: &[T], target: usize, at: usize, tag: i32) -> Result<()> {
        let _span = self.window.comm.job.process.observe("put_notify", Some(size_of_val(data)));
        self.atomically("put_notify", Atomic::copy::<T>(Builtin::Replace, target, at), data, &mut [])?;
        self.notify("put_notify", target, tag)
    }

    /// Like [`get`](Self::get), and then tells the target that its elements were read.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     world.window::<u8>(1)?.shared(|all| match world.rank() {
    ///         0 => all.get_notify(&mut [0], 1, 0, 7),
    ///         _ => all.await_notifications(1, 0, 7).and_then(|_| all.put(&[1], 1, 0)),
    ///     })
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn get_notify(&self, room: &mut [T], target: usize, at: usize, tag: i32) -> Result<()> {
        let _span = self.window.comm.job.process.observe("get_notify", Some(size_of_val(room)));
        self.atomically("get_notify", Atomic::copy::<T>(Builtin::NoOp, target, at), &[], room)?;
        self.notify("get_notify", target, tag)
    }

    fn notify(&self, name: &'static str, target: usize, tag: i32) -> Result<()> {
        let (form, place) =
            (Form { notification: Some(Tag(tag)), ..Form::default() }, place(target, 0, 0, Basic::Byte));
        self.window
            .complete(name, target, 0, || self.window.core.access(Action::Put(&Buffer::empty()), place, form).map(drop))
    }

    /// Waits for `count` notifications, oldest first, and returns the last one's source and tag.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     world.window::<usize>(3)?.shared(|all| match world.rank() {
    ///         0 => all.await_notifications(2, weft::Any, 7).map(|last| assert_ne!(last.source, Some(0))),
    ///         own => all.put_notify(&[own], 0, own, 7),
    ///     })
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn await_notifications(&self, count: usize, from: impl Into<Source>, tag: impl Into<Tags>) -> Result<Status> {
        let process = &self.window.comm.job.process;
        self.window.comm.call("await_notifications", || {
            let request = self.window.core.notifications(from.into().0, tag.into().0, count)?;
            let completion = process.start_persistent(request).and_then(|()| process.wait(request));
            process.free(request)?;
            Status::new(weft_core::Status { bytes: 0, ..completion?.into_result()? }, 1)
        })
    }
}

impl<T: Integer> Shared<'_, T> {
    /// Makes one element `new` if it is `expected`, and returns what it was before.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let before = world.window::<usize>(1)?.shared(|all| all.compare_and_swap(0, 1 + world.rank(), 0, 0))?;
    ///     assert_eq!(world.allreduce_value(u8::from(before == 0), weft::Sum)?, 1);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn compare_and_swap(&self, expected: T, new: T, target: usize, at: usize) -> Result<T> {
        let (given, mut before) = ([new, expected], [T::zeroed()]);
        // SAFETY: the access is complete when this returns.
        let (new, expected, result) =
            unsafe { (&reading(&given[..1]), &reading(&given[1..]), &writing(&mut before).buffer) };
        let place = place(target, at, size_of::<T>(), <T as Operand<Sum>>::BASIC);
        self.window.complete("compare_and_swap", target, size_of::<T>(), || {
            self.window.core.access(Action::CompareAndSwap { new, expected, result }, place, Form::default()).map(drop)
        })?;
        Ok(before[0])
    }
}

impl<'scope, T: Pod> SharedScope<'scope, '_, T> {
    #[inline]
    fn atomically(
        &'scope self,
        name: &'static str,
        access: Atomic,
        operand: &'scope [T],
        before: &'scope mut [T],
    ) -> Result<()> {
        let bytes = size_of_val(operand).max(size_of_val(before));
        // SAFETY: the slices are borrowed for the scope, which flushes.
        self.window.start(name, bytes, || unsafe { access.start(self.window, operand, before) })
    }

    /// Starts [`Shared::put`].
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut window = world.window::<u8>(1)?;
    ///     window.shared(|all| all.scope(|scope| scope.put(&[7], 0, 0)))?;
    ///     assert_eq!(window.lend(|own| own[0])?, 7);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn put(&'scope self, data: &'scope [T], target: usize, at: usize) -> Result<()> {
        self.atomically("put", Atomic::copy::<T>(Builtin::Replace, target, at), data, &mut [])
    }

    /// Starts [`Shared::get`].
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut room = [9u8];
    ///     world.window(1)?.shared(|all| all.scope(|scope| scope.get(&mut room, 0, 0)))?;
    ///     assert_eq!(room, [0]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn get(&'scope self, room: &'scope mut [T], target: usize, at: usize) -> Result<()> {
        self.atomically("get", Atomic::copy::<T>(Builtin::NoOp, target, at), &[], room)
    }

    /// Starts [`Shared::update`].
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut window = world.window::<u32>(1)?;
    ///     window.shared(|all| all.scope(|scope| (0..5).try_for_each(|_| scope.update(&[2], 0, 0, weft::Sum))))?;
    ///     assert_eq!(window.lend(|own| own[0])?, 10);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn update<U: Update<T>>(&'scope self, data: &'scope [T], target: usize, at: usize, how: U) -> Result<()> {
        self.atomically("update", Atomic::update(how, target, at), data, &mut [])
    }

    /// Starts [`Shared::fetch_and_update`], which leaves what the element was in `before`.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut ticket = 9u64;
    ///     world.window(1)?.shared(|all| all.scope(|scope| scope.fetch_and_update(&1, &mut ticket, 0, 0, weft::Sum)))?;
    ///     assert_eq!(ticket, 0);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn fetch_and_update<U: Update<T>>(
        &'scope self,
        value: &'scope T,
        before: &'scope mut T,
        target: usize,
        at: usize,
        how: U,
    ) -> Result<()> {
        let (value, before) = (std::slice::from_ref(value), std::slice::from_mut(before));
        self.atomically("fetch_and_update", Atomic::update(how, target, at), value, before)
    }
}
