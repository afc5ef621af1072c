//! Nonblocking operations on borrowed buffers. The scope, not any handle, waits for them, so leaking a handle is harmless.

use std::cell::RefCell;
use std::fmt::Display;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use weft_core::collective::Collective;
use weft_core::deadlock::Purpose;
use weft_core::{Mode, Request as Id, State, Tag};

use crate::buffer::{reading, writing};
use crate::comm::rank;
use crate::job::Job;
use crate::request::Flight;
use crate::{Comm, Result, Source, Status, Tags};

/// Starts operations whose buffers stay borrowed until [`Comm::scope`] returns.
///
/// A buffer cannot be touched meanwhile, even if its handle is forgotten:
///
/// ```compile_fail,E0506
/// weft::threads(1, |world| {
///     let mut room = [0u8; 8];
///     world.scope(|scope| {
///         std::mem::forget(scope.receive(&mut room, 0, 0)?);
///         room[0] = 1;
///         Ok(())
///     })
/// });
/// ```
///
/// Nor can it end before the scope does:
///
/// ```compile_fail,E0597
/// weft::threads(1, |world| {
///     world.scope(|scope| {
///         let data = vec![0u8; 8];
///         scope.send(&data, 0, 0).map(drop)
///     })
/// });
/// ```
pub struct Scope<'scope, 'env: 'scope> {
    pub(crate) comm: &'env Comm,
    flights: RefCell<Vec<Flight>>,
    /// Both lifetimes are invariant, so neither can be shortened to fit a buffer.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// An operation that a [`Scope`] has started. It may simply be dropped; the scope then waits for it.
pub struct Scoped<'scope, T> {
    comm: &'scope Comm,
    flights: &'scope RefCell<Vec<Flight>>,
    place: usize,
    /// What the operation writes.
    output: NonNull<[T]>,
    receives: bool,
    lends: PhantomData<&'scope mut [T]>,
}

impl Comm {
    /// Runs `body`, and then waits for every operation that it started.
    ///
    /// If `body` returns an error, its operations are cancelled where they still can be. A collective cannot be, and
    /// if the wait for it lasts a second, the error is printed. If `body` panics, the job ends.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let (other, edge, mut halo) = (1 - world.rank(), [world.rank(); 4], [9; 4]);
    ///     world.scope(|scope| {
    ///         scope.receive(&mut halo, other, 0)?;
    ///         scope.send(&edge, other, 0)?;
    ///         // Work that needs neither buffer goes here.
    ///         Ok(())
    ///     })?;
    ///     assert_eq!(halo, [other; 4]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        let scope = Scope { comm: self, flights: RefCell::default(), lifetimes: PhantomData };
        self.job.guard(|| {
            let (mut result, mut flights) = (body(&scope), scope.flights.take());
            if let Err(error) = &result {
                self.job.while_failing(|| abandon(&self.job, &mut flights, error));
            }
            for mut flight in flights {
                let waited = flight.wait(&self.job);
                result = result.and_then(|value| waited.map(|_| value));
            }
            result
        })
    }
}

/// Ends the operations of a scope that has failed. Their buffers are borrowed, and a collective cannot be cancelled, so
/// this may wait for other ranks. If that takes long the error is printed, since the wait may never end.
#[cold]
fn abandon(job: &Job, flights: &mut [Flight], error: &dyn Display) {
    /// When the error is printed; and when it ends a job that has no deadlock detector.
    const LIMITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
    let (process, began) = (&job.process, Instant::now());
    // These calls fail only in a job that has ended, and the body's error is the one to report.
    flights.iter().filter(|flight| flight.id != Id::NULL).for_each(|flight| drop(flight.cancel(job)));
    let pending_after = |limit: Duration| {
        let look = || {
            let pending = flights.iter().find(|flight| matches!(process.state(flight.id), Ok(State::Pending)));
            Ok((pending.is_none() || began.elapsed() >= limit).then(|| pending.map(|flight| flight.call)))
        };
        process.wait_in(&Purpose::Outside("the operations of a scope that has failed"), look).ok().flatten()
    };
    if let Some(call) = pending_after(LIMITS[0]) {
        let message = job.signed(&error.to_string());
        eprintln!("{message}\n  The scope that returned this error still waits for its {call}.");
        if process.launcher().watcher().is_none() && pending_after(LIMITS[1]).is_some() {
            job.end(&message);
        }
    } else if process.is_broken() {
        job.end(&error.to_string());
    }
    flights.iter_mut().for_each(|flight| drop(flight.wait(job)));
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a send.
    pub fn send<T: Pod>(
        &'scope self,
        data: &'scope [T],
        to: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<Scoped<'scope, T>> {
        // SAFETY: the slice is borrowed for the scope, which waits for the send.
        let data = unsafe { reading(data) };
        self.start("send", &mut [], |_| self.comm.core.start_send(&data, to.into().map(rank), Tag(tag), Mode::Standard))
    }

    /// Starts a receive.
    pub fn receive<T: Pod>(
        &'scope self,
        room: &'scope mut [T],
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Scoped<'scope, T>> {
        // SAFETY: the slice is borrowed for the scope, which waits for the receive.
        let start =
            |room: &mut [T]| self.comm.core.start_receive(&unsafe { writing(room) }, from.into().0, tag.into().0);
        self.start("receive", room, start).map(|scoped| Scoped { receives: true, ..scoped })
    }

    pub(crate) fn collective<T: Pod>(
        &'scope self,
        call: &'static str,
        output: &'scope mut [T],
        describe: impl FnOnce(&mut [T]) -> weft_core::Result<Collective>,
    ) -> Result<Scoped<'scope, T>> {
        self.start(call, output, |output| self.comm.core.start(describe(output)?))
    }

    fn start<T: Pod>(
        &'scope self,
        call: &'static str,
        output: &'scope mut [T],
        start: impl FnOnce(&mut [T]) -> weft_core::Result<Id>,
    ) -> Result<Scoped<'scope, T>> {
        let mut output = NonNull::from(output);
        // SAFETY: the pointer was just made from a unique borrow. It is used again only once the operation is over.
        let id = self.comm.call(call, || start(unsafe { output.as_mut() }))?;
        let mut flights = self.flights.borrow_mut();
        flights.push(Flight { id, call, element: size_of::<T>() });
        let place = flights.len() - 1;
        Ok(Scoped { comm: self.comm, flights: &self.flights, place, output, receives: false, lends: PhantomData })
    }
}

impl<'scope, T> Scoped<'scope, T> {
    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> Result<bool> {
        self.flights.borrow()[self.place].is_done(&self.comm.job)
    }

    /// Waits for the operation, and lends back what it wrote: a receive's message, a collective's result, or nothing.
    pub fn wait(mut self) -> Result<(&'scope mut [T], Status)> {
        let status = self.flights.borrow_mut()[self.place].wait(&self.comm.job)?;
        // SAFETY: the operation is over, and this handle, the only way to its buffer, is consumed.
        let output = unsafe { self.output.as_mut() };
        let written = if self.receives { status.len } else { output.len() };
        Ok((&mut output[..written], status))
    }
}
