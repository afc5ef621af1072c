//! Nonblocking operations on borrowed buffers. The scope, not any handle, waits for them, so leaking a handle is harmless.

use std::cell::RefCell;
use std::fmt::Display;
use std::marker::PhantomData;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use weft_core::datatype::Buffer;
use weft_core::deadlock::Purpose;
use weft_core::{Mode, Request as Id, State, Tag};

use crate::comm::rank;
use crate::data::{Check, Room, reading, writing};
use crate::job::Job;
use crate::kind::{KindOf, With};
use crate::request::Flight;
use crate::{Comm, Result, Source, Status, Tags};

/// Starts operations whose buffers stay borrowed until [`Comm::scope`] returns.
///
/// A buffer cannot be touched or freed meanwhile, even if its handle is forgotten.
///
/// ```
/// weft::threads(2, |world| {
///     let mut sum = [0];
///     world.scope(|scope| scope.allreduce(&[1], &mut sum, weft::Sum).map(drop))?;
///     assert_eq!(sum, [2]);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct Scope<'scope, 'env: 'scope> {
    pub(crate) comm: &'env Comm,
    flights: RefCell<Vec<Flight>>,
    /// Both lifetimes are invariant, so neither can be shortened to fit a buffer.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// An operation that a [`Scope`] has started. It may simply be dropped; the scope then waits for it.
///
/// It is a future too, with the output of [`wait`](Self::wait).
///
/// ```
/// weft::threads(1, |world| {
///     let mut room = [0u8; 4];
///     world.scope(|scope| {
///         let receive = scope.receive(&mut room, 0, 0)?;
///         scope.send(&[7u8], 0, 0)?;
///         assert_eq!(futures::executor::block_on(receive)?.0, [7]);
///         Ok(())
///     })
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct Scoped<'scope, T> {
    comm: &'scope Comm,
    flights: &'scope RefCell<Vec<Flight>>,
    place: usize,
    /// What the operation writes, until that has been lent back.
    output: Option<NonNull<[T]>>,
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
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let data = vec![7u8; 1 << 20];
    ///     let (received, _) = world.scope(|scope| {
    ///         scope.send(&data, 0, 0)?;
    ///         world.receive_vec::<u8>(0, 0)
    ///     })?;
    ///     assert_eq!(received, data);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn send<T>(
        self: &'scope With<Self, T, impl KindOf<T>>,
        data: &'scope [T],
        to: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<Scoped<'scope, T>> {
        // SAFETY: the slice is borrowed for the scope, which waits for the send.
        self.send_as("send", &unsafe { reading(data) }, to.into(), tag)
    }

    /// Starts a receive.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut room = [0u8; 2];
    ///     world.scope(|scope| {
    ///         scope.receive(&mut room, 0, 0)?;
    ///         world.send(&[1u8, 2], 0, 0)
    ///     })?;
    ///     assert_eq!(room, [1, 2]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn receive<T>(
        self: &'scope With<Self, T, impl KindOf<T>>,
        room: &'scope mut [T],
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Scoped<'scope, T>> {
        let mut output = NonNull::from(room);
        // SAFETY: the slice is borrowed for the scope, which waits for the receive and checks it.
        self.receive_as("receive", unsafe { writing(output.as_mut()) }, Some(output), from.into(), tag.into())
    }

    pub(crate) fn send_as<T>(
        &'scope self,
        call: &'static str,
        data: &Buffer,
        to: Option<usize>,
        tag: i32,
    ) -> Result<Scoped<'scope, T>> {
        let id = self.comm.call(call, || self.comm.core.start_send(data, to.map(rank), Tag(tag), Mode::Standard))?;
        Ok(self.track(Flight { id, call, receives: None, check: Check::default() }, None))
    }

    pub(crate) fn receive_as<T>(
        &'scope self,
        call: &'static str,
        room: Room,
        output: Option<NonNull<[T]>>,
        from: Source,
        tag: Tags,
    ) -> Result<Scoped<'scope, T>> {
        let id = self.comm.call(call, || self.comm.core.start_receive(&room.buffer, from.0, tag.0))?;
        Ok(self.track(Flight { id, call, receives: Some(room.element), check: room.check }, output))
    }

    /// Takes charge of an operation. Its `output` is borrowed uniquely for the scope.
    pub(crate) fn track<T>(&'scope self, flight: Flight, output: Option<NonNull<[T]>>) -> Scoped<'scope, T> {
        let mut flights = self.flights.borrow_mut();
        flights.push(flight);
        Scoped { comm: self.comm, flights: &self.flights, place: flights.len() - 1, output, lends: PhantomData }
    }
}

impl<'scope, T> Scoped<'scope, T> {
    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     world.scope(|scope| {
    ///         let barrier = scope.barrier()?;
    ///         while !barrier.is_done()? {}
    ///         Ok(())
    ///     })
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn is_done(&self) -> Result<bool> {
        self.flights.borrow()[self.place].is_done(&self.comm.job)
    }

    /// Waits for the operation, and lends back the slice that it wrote: a receive's message, a collective's result, or
    /// nothing.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let mut sum = [0];
    ///     world.scope(|scope| {
    ///         assert_eq!(scope.allreduce(&[1], &mut sum, weft::Sum)?.wait()?.0, [2]);
    ///         Ok(())
    ///     })
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn wait(mut self) -> Result<(&'scope mut [T], Status)> {
        let status = self.flights.borrow_mut()[self.place].wait(&self.comm.job)?;
        Ok(self.lend_back(status))
    }

    /// For an operation that is over.
    fn lend_back(&mut self, status: Status) -> (&'scope mut [T], Status) {
        // SAFETY: the operation is over, and the only way to its buffer is taken here.
        let output = self.output.take().map_or(&mut [][..], |mut output| unsafe { output.as_mut() });
        let is_receive = self.flights.borrow()[self.place].receives.is_some();
        let written = if is_receive { status.len.min(output.len()) } else { output.len() };
        (&mut output[..written], status)
    }
}

impl<'scope, T> Future for Scoped<'scope, T> {
    type Output = Result<(&'scope mut [T], Status)>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let polled = this.flights.borrow_mut()[this.place].poll(&this.comm.job, context);
        polled.map_ok(|status| this.lend_back(status))
    }
}
