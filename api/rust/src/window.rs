//! Windows. Safe code cannot race on their memory: it is lent, or copied plainly, only under an exclusive lock, and under
//! a shared lock every access is an atomic one. Each access is complete at its target when the call returns.

use std::marker::PhantomData;
use std::slice;

use bytemuck::Pod;
use weft_core::Tag;
use weft_core::datatype::{Basic, Buffer, Datatype};
use weft_core::reduction::{Builtin, Op};
use weft_core::window::{self, Action, Form, LockKind, Place, Placement};

use crate::buffer::{bytes_of, reading, writing};
use crate::comm::rank;
use crate::{Comm, Integer, Number, Result, Source, Status, Tags, Update};

/// Memory on every rank of a communicator, which the others reach without that rank's help.
///
/// [`free`](Self::free) is collective. A window that is merely dropped keeps its memory until the job ends, so that a rank
/// that fails never waits for the others.
///
/// ```
/// let tickets = weft::threads(4, |world| {
///     let mut counter = world.window::<u64>(1)?;
///     let ticket = counter.shared(|all| all.fetch_and_update(1, 0, 0, weft::Sum))?;
///     world.barrier()?;
///     if world.rank() == 0 {
///         assert_eq!(counter.lend(|own| own[0])?, 4);
///     }
///     Ok(ticket)
/// })?;
/// assert_eq!(tickets.iter().sum::<u64>(), 0 + 1 + 2 + 3);
/// # Ok::<(), weft::Error>(())
/// ```
pub struct Window<'comm, T: Pod> {
    comm: &'comm Comm,
    core: window::Window,
    len: usize,
    elements: PhantomData<fn(T) -> T>,
}

/// Access to one rank's part of a [`Window`], which nobody else has meanwhile.
pub struct Exclusive<'epoch, T: Pod> {
    window: &'epoch Window<'epoch, T>,
    target: usize,
}

/// Access to every rank's part of a [`Window`], along with other ranks. Each access is atomic: for [`Number`]s element
/// by element, and for other types word by word.
pub struct Shared<'epoch, T: Pod> {
    window: &'epoch Window<'epoch, T>,
}

/// # Windows
impl Comm {
    /// Makes a window with `len` zeroed elements on this rank. Ranks may give different lengths. Collective.
    pub fn window<T: Pod>(&self, len: usize) -> Result<Window<'_, T>> {
        self.call("window", || {
            let placement = Placement { alignment: align_of::<T>(), ..Placement::default() };
            let core = window::Window::allocate(&self.core, bytes_of::<T>(len)?, size_of::<T>().max(1), placement)?;
            Ok(Window { comm: self, core, len, elements: PhantomData })
        })
    }
}

impl<T: Pod> Window<'_, T> {
    /// Gives the memory back, once every rank has called this.
    pub fn free(self) -> Result<()> {
        // SAFETY: the window is not used again, and no slice of it outlives `lend`.
        self.comm.call("free", || unsafe { self.core.free() })
    }

    /// Lends this rank's memory, under an exclusive lock on it.
    ///
    /// The slice cannot leave the closure:
    ///
    /// ```compile_fail
    /// weft::threads(1, |world| {
    ///     let mut window = world.window::<u8>(8)?;
    ///     let kept = window.lend(|own| own)?;
    ///     Ok(kept[0])
    /// });
    /// ```
    pub fn lend<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (base, len) = (self.core.own_part().base.cast::<T>(), self.len);
        let base = if len == 0 || size_of::<T>() == 0 { std::ptr::dangling_mut() } else { base };
        // SAFETY: the memory is aligned and initialised, every access of another rank needs a lock that excludes this
        // one, and `&mut self` excludes this rank's own.
        self.locked("lend", self.comm.rank(), |_| Ok(body(unsafe { slice::from_raw_parts_mut(base, len) })))
    }

    /// Runs `body` under an exclusive lock on the memory of `target`.
    pub fn exclusive<R>(&mut self, target: usize, body: impl FnOnce(&mut Exclusive<'_, T>) -> Result<R>) -> Result<R> {
        self.locked("exclusive", target, body)
    }

    fn locked<R>(
        &mut self,
        name: &'static str,
        target: usize,
        body: impl FnOnce(&mut Exclusive<'_, T>) -> Result<R>,
    ) -> Result<R> {
        self.comm.call(name, || self.core.lock(rank(target), LockKind::Exclusive, false))?;
        let result = self.comm.job.guard(|| body(&mut Exclusive { window: self, target }));
        let unlocked = self.comm.call(name, || self.core.unlock(rank(target)));
        result.and_then(|value| unlocked.map(|()| value))
    }

    /// Runs `body` under a shared lock on every rank's memory.
    pub fn shared<R>(&mut self, body: impl FnOnce(&Shared<'_, T>) -> Result<R>) -> Result<R> {
        self.comm.call("shared", || self.core.lock_all(false))?;
        let result = self.comm.job.guard(|| body(&Shared { window: self }));
        let unlocked = self.comm.call("shared", || self.core.unlock_all());
        result.and_then(|value| unlocked.map(|()| value))
    }

    /// Makes one access to `bytes` bytes from element `at` on, and completes it.
    #[inline]
    fn access(
        &self,
        name: &'static str,
        (target, at, bytes, basic): (usize, usize, usize, Basic),
        access: impl FnOnce(Place<'_>) -> weft_core::Result<()>,
    ) -> Result<()> {
        let (datatype, displacement) = (Datatype::basic(basic), at.try_into().unwrap_or(isize::MAX));
        let place = Place { rank: Some(rank(target)), displacement, count: bytes / datatype.size(), datatype };
        let _span = self.comm.job.process.observe(name, Some(bytes));
        // The flush also follows a failure, since part of the access may be under way.
        self.comm.call(name, || access(place).and(self.core.flush(rank(target))))
    }
}

impl<T: Pod> Drop for Window<'_, T> {
    fn drop(&mut self) {
        // SAFETY: no slice of the window outlives `lend`.
        unsafe { self.core.abandon() }
    }
}

impl<T: Pod> Exclusive<'_, T> {
    /// Writes `data` to the elements from `at` on.
    pub fn put(&mut self, data: &[T], at: usize) -> Result<()> {
        // SAFETY: the access is complete when this returns.
        let (Self { window, target }, data) = (self, unsafe { reading(data) });
        window.access("put", (*target, at, data.len(), Basic::Byte), |place| window.core.put(&data, place))
    }

    /// Fills `room` from the elements from `at` on.
    pub fn get(&mut self, room: &mut [T], at: usize) -> Result<()> {
        // SAFETY: the access is complete when this returns.
        let (Self { window, target }, room) = (self, unsafe { writing(room) });
        window.access("get", (*target, at, room.len(), Basic::Byte), |place| window.core.get(&room, place))
    }
}

impl<T: Pod> Shared<'_, T> {
    #[inline]
    fn atomically(
        &self,
        name: &'static str,
        place: (usize, usize, Basic),
        op: Builtin,
        operand: &[T],
        before: &mut [T],
    ) -> Result<()> {
        // SAFETY: the access is complete when this returns.
        let (operand, before) = unsafe { (reading(operand), writing(before)) };
        let ((target, at, basic), fetches) = (place, !before.is_empty());
        self.window.access(name, (target, at, operand.len().max(before.len()), basic), |place| {
            self.window.core.accumulate(&operand, &Op::builtin(op), fetches.then_some(&before), place)
        })
    }

    /// The widest word that divides `T`. Every number is one such word, so it is read and written whole.
    const WORD: Basic = match size_of::<T>().trailing_zeros() {
        0 => Basic::Uint8,
        1 => Basic::Uint16,
        2 => Basic::Uint32,
        _ => Basic::Uint64,
    };

    /// Writes `data` to the elements of `target` from `at` on.
    pub fn put(&self, data: &[T], target: usize, at: usize) -> Result<()> {
        self.atomically("put", (target, at, Self::WORD), Builtin::Replace, data, &mut [])
    }

    /// Fills `room` from the elements of `target` from `at` on.
    pub fn get(&self, room: &mut [T], target: usize, at: usize) -> Result<()> {
        self.atomically("get", (target, at, Self::WORD), Builtin::NoOp, &[], room)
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
        self.atomically("put_notify", (target, at, Self::WORD), Builtin::Replace, data, &mut [])?;
        self.notify("put_notify", target, tag)
    }

    /// Like [`get`](Self::get), and then tells the target that its elements were read.
    pub fn get_notify(&self, room: &mut [T], target: usize, at: usize, tag: i32) -> Result<()> {
        let _span = self.window.comm.job.process.observe("get_notify", Some(size_of_val(room)));
        self.atomically("get_notify", (target, at, Self::WORD), Builtin::NoOp, &[], room)?;
        self.notify("get_notify", target, tag)
    }

    fn notify(&self, name: &'static str, target: usize, tag: i32) -> Result<()> {
        let form = Form { notice: Some(Tag(tag)), ..Form::default() };
        let notify = |place: Place<'_>| self.window.core.access(Action::Put(&Buffer::empty()), place, form).map(drop);
        self.window.access(name, (target, 0, 0, Basic::Byte), notify)
    }

    /// Waits for `count` notifications, oldest first, and returns the last one's source and tag.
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

impl<T: Number> Shared<'_, T> {
    /// Combines `data` into the elements of `target` from `at` on.
    pub fn update<U: Update<T>>(&self, data: &[T], target: usize, at: usize, _how: U) -> Result<()> {
        self.atomically("update", (target, at, T::BASIC), U::BUILTIN, data, &mut [])
    }

    /// Combines `value` into one element, and returns what that was before.
    pub fn fetch_and_update<U: Update<T>>(&self, value: T, target: usize, at: usize, _how: U) -> Result<T> {
        let mut before = [T::zeroed()];
        self.atomically("fetch_and_update", (target, at, T::BASIC), U::BUILTIN, &[value], &mut before)
            .map(|()| before[0])
    }
}

impl<T: Integer> Shared<'_, T> {
    /// Makes one element `new` if it is `expected`, and returns what it was before.
    pub fn compare_and_swap(&self, expected: T, new: T, target: usize, at: usize) -> Result<T> {
        let (given, mut before) = ([new, expected], [T::zeroed()]);
        // SAFETY: the access is complete when this returns.
        let (new, expected, result) = unsafe { (&reading(&given[..1]), &reading(&given[1..]), &writing(&mut before)) };
        self.window.access("compare_and_swap", (target, at, size_of::<T>(), T::BASIC), |place| {
            self.window.core.access(Action::CompareAndSwap { new, expected, result }, place, Form::default()).map(drop)
        })?;
        Ok(before[0])
    }
}
