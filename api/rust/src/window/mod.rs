//! Windows. Safe code cannot race on their memory: it is lent, or copied plainly, only under an exclusive lock, and under
//! a shared lock every access is an atomic one. Each access is complete at its target when its call or its scope returns.

mod exclusive;
mod shared;

use std::marker::PhantomData;
use std::slice;

use bytemuck::Pod;
use weft_core::datatype::{Basic, Datatype};
use weft_core::window::{self, LockKind, Place, Placement};

use crate::comm::rank;
use crate::data::bytes_of;
use crate::{Comm, Result};
pub use exclusive::{Exclusive, ExclusiveScope};
pub use shared::{Shared, SharedScope};

/// Keeps a scope's two lifetimes from being shortened to fit a buffer.
type Invariant<'scope, 'env> = PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>;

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

/// # Windows
impl Comm {
    /// Makes a window with `len` zeroed elements on this rank. Ranks may give different lengths. Collective.
    ///
    /// Other ranks write to it at any time, so its elements are [`Pod`], for which any bytes are valid.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     assert_eq!(world.window::<f64>(world.rank())?.lend(|own| own.len())?, world.rank());
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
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
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     world.window::<u8>(1 << 20)?.free()
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn free(self) -> Result<()> {
        // SAFETY: the window is not used again, and no slice of it outlives `lend`.
        self.comm.call("free", || unsafe { self.core.free() })
    }

    /// Lends this rank's memory, under an exclusive lock on it.
    ///
    /// The slice cannot leave the closure.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut window = world.window::<u8>(8)?;
    ///     window.lend(|own| own.fill(1))?;
    ///     assert_eq!(window.lend(|own| own.iter().sum::<u8>())?, 8);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn lend<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (base, len) = (self.core.own_part().base.cast::<T>(), self.len);
        let base = if len == 0 || size_of::<T>() == 0 { std::ptr::dangling_mut() } else { base };
        // SAFETY: the memory is aligned and initialised, every access of another rank needs a lock that excludes this
        // one, and `&mut self` excludes this rank's own.
        self.locked("lend", self.comm.rank(), |_| Ok(body(unsafe { slice::from_raw_parts_mut(base, len) })))
    }

    /// Runs `body` under an exclusive lock on the memory of `target`.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let mut window = world.window::<usize>(1)?;
    ///     window.exclusive(1 - world.rank(), |other| other.put(&[world.rank()], 0))?;
    ///     world.barrier()?;
    ///     assert_eq!(window.lend(|own| own[0])?, 1 - world.rank());
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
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
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let ticket = world.window::<u64>(1)?.shared(|all| all.fetch_and_update(1, 0, 0, weft::Sum))?;
    ///     assert_eq!(world.allreduce_value(ticket, weft::Sum)?, 0 + 1);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn shared<R>(&mut self, body: impl FnOnce(&Shared<'_, T>) -> Result<R>) -> Result<R> {
        self.comm.call("shared", || self.core.lock_all(false))?;
        let result = self.comm.job.guard(|| body(&Shared { window: self }));
        let unlocked = self.comm.call("shared", || self.core.unlock_all());
        result.and_then(|value| unlocked.map(|()| value))
    }

    /// Starts an access to so many bytes.
    #[inline]
    fn start(&self, name: &'static str, bytes: usize, access: impl FnOnce() -> weft_core::Result<()>) -> Result<()> {
        let _span = self.comm.job.process.observe(name, Some(bytes));
        self.comm.call(name, access)
    }

    /// Makes an access, and completes it.
    #[inline]
    fn complete(
        &self,
        name: &'static str,
        target: usize,
        bytes: usize,
        access: impl FnOnce() -> weft_core::Result<()>,
    ) -> Result<()> {
        // The flush also follows a failure, since part of the access may be under way.
        self.start(name, bytes, || access().and(self.core.flush(rank(target))))
    }

    /// Runs the body of a scope, and then completes its accesses, whatever it returned.
    fn overlap<R>(
        &self,
        body: impl FnOnce() -> Result<R>,
        flush: impl FnOnce(&window::Window) -> weft_core::Result<()>,
    ) -> Result<R> {
        let result = self.comm.job.guard(body);
        let flushed = self.comm.call("scope", || flush(&self.core));
        result.and_then(|value| flushed.map(|()| value))
    }
}

/// So many bytes of `target`, from element `at` on.
#[inline]
fn place(target: usize, at: usize, bytes: usize, basic: Basic) -> Place<'static> {
    let (datatype, displacement) = (Datatype::basic(basic), at.try_into().unwrap_or(isize::MAX));
    Place { rank: Some(rank(target)), displacement, count: bytes / datatype.size(), datatype }
}

impl<T: Pod> Drop for Window<'_, T> {
    fn drop(&mut self) {
        // SAFETY: no slice of the window outlives `lend`.
        unsafe { self.core.abandon() }
    }
}
