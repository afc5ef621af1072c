//! Nonblocking operations that own their buffers. A leaked request leaks its buffers, which are therefore never freed.

mod driver;
mod flight;
mod probing;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use weft_core::{Mode, Request as Id, Tag};

use crate::comm::rank;
use crate::data::{Check, Data, Room, packed, reading, writing};
use crate::job::{Job, lock};
use crate::kind::{KindOf, With};
use crate::{Comm, Result, Source, Status, Tags};
pub(crate) use driver::Driver;
pub(crate) use flight::Flight;
pub(crate) use probing::Probes;
use probing::Probing;

/// An operation that is under way, and owns its buffers meanwhile.
///
/// It is a future, with the output of [`wait`](Self::wait), and works under any executor. While tasks wait, a thread of the
/// rank's makes progress, and sleeps when there is none to make.
///
/// ```
/// weft::threads(2, |world| {
///     let other = 1 - world.rank();
///     let (received, _) = futures::executor::block_on(async {
///         let receive = world.start_receive_vec::<usize>(other, 0)?;
///         world.start_send(vec![world.rank(); 3], other, 0)?.await?;
///         receive.await
///     })?;
///     assert_eq!(received, [other; 3]);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
///
/// Dropping it never waits. A dropped send or collective goes on, and the rank does not end before it has. A dropped receive
/// is cancelled, unless it already has its message, which is then lost.
#[must_use = "dropping a request cancels a receive, and hides any other operation's result"]
pub struct Request<T: Copy> {
    job: Job,
    flight: Flight,
    /// What a wait gives back.
    buffer: Vec<T>,
    /// What a collective reads besides.
    input: Vec<T>,
    /// A receive of unknown length finds its buffer here.
    probing: Option<Arc<Probing>>,
}

/// # Nonblocking messages
impl Comm {
    /// Starts to send `data`, which [`Request::wait`] gives back.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let send = world.start_send(vec![7u8; 1 << 20], 0, 0)?;
    ///     assert_eq!(world.receive_vec::<u8>(0, 0)?.0, send.wait()?.0);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn start_send<T: Copy>(
        self: &With<Self, T, impl KindOf<T>>,
        data: Vec<T>,
        to: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<Request<T>> {
        self.start_send_as("start_send", data, to.into(), tag)
    }

    /// Starts to receive into `room`, which [`Request::wait`] gives back, cut to the message's length.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let other = 1 - world.rank();
    ///     let receive = world.start_receive(vec![0; 1000], other, 0)?;
    ///     world.send(&[world.rank(); 3], other, 0)?;
    ///     assert_eq!(receive.wait()?.0, [other; 3]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn start_receive<T: Copy>(
        self: &With<Self, T, impl KindOf<T>>,
        mut room: Vec<T>,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Request<T>> {
        let call = "start_receive";
        // SAFETY: the request owns the vector, whose elements do not move, until the receive is over.
        let Room { buffer, check, element } = unsafe { writing(&mut room) };
        let id = self.start(call, || self.core.start_receive(&buffer, from.into().0, tag.into().0))?;
        Ok(self.request(Flight { id, call, receives: Some(element), check }, room, Vec::new()))
    }

    /// Starts to receive a message of any length.
    ///
    /// Such receives get their messages in the order in which they were started. But a waiting receive of known length that
    /// accepts the same message comes first.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let other = 1 - world.rank();
    ///     let receive = world.start_receive_vec::<f64>(other, 0)?;
    ///     world.send(&vec![0.5; 100_000 + world.rank()], other, 0)?;
    ///     assert_eq!(receive.wait()?.0.len(), 100_000 + other);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn start_receive_vec<T: Copy>(
        self: &With<Self, T, impl KindOf<T>>,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Request<T>> {
        self.start_receive_vec_as("start_receive_vec", from.into(), tag.into())
    }

    pub(crate) fn start_send_as<T: Data<K>, K>(
        &self,
        call: &'static str,
        data: Vec<T>,
        to: Option<usize>,
        tag: i32,
    ) -> Result<Request<T>> {
        // SAFETY: the request owns the vector, whose elements do not move, until the send is over.
        let buffer = unsafe { reading(&data) };
        let id = self.start(call, || self.core.start_send(&buffer, to.map(rank), Tag(tag), Mode::Standard))?;
        Ok(self.request(Flight { id, call, receives: None, check: Check::default() }, data, Vec::new()))
    }

    pub(crate) fn start_receive_vec_as<T: Data<K>, K>(
        &self,
        call: &'static str,
        from: Source,
        tag: Tags,
    ) -> Result<Request<T>> {
        let (id, probing) = self.start(call, || self.job.shared.probes.start::<T, K>(&self.core, from.0, tag.0))?;
        let flight = Flight { id, call, receives: Some(packed::<T, K>()), check: Check::default() };
        let mut request = self.request(flight, Vec::new(), Vec::new());
        request.probing = Some(probing);
        Ok(request)
    }

    /// Every call that makes a [`Request`] goes through here.
    #[inline(always)]
    pub(crate) fn start<T>(&self, call: &'static str, body: impl FnOnce() -> weft_core::Result<T>) -> Result<T> {
        self.job.reap(call)?;
        self.call(call, body)
    }

    pub(crate) fn request<T: Copy>(&self, flight: Flight, buffer: Vec<T>, input: Vec<T>) -> Request<T> {
        Request { job: self.job.clone(), flight, buffer, input, probing: None }
    }
}

impl<T: Copy> Request<T> {
    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let receive = world.start_receive(vec![0u8], 0, 0)?;
    ///     assert!(!receive.is_done()?);
    ///     world.send_value(7u8, 0, 0)?;
    ///     while !receive.is_done()? {}
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn is_done(&self) -> Result<bool> {
        self.flight.is_done(&self.job)
    }

    /// Waits for the operation, and gives back what was sent, what was received, or a collective's result.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     world.send(&[1u8, 2], 0, 5)?;
    ///     let (data, status) = world.start_receive(vec![0u8; 8], 0, weft::Any)?.wait()?;
    ///     assert_eq!((data, status.tag), (vec![1, 2], 5));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn wait(mut self) -> Result<(Vec<T>, Status)> {
        let (job, id) = (&self.job, self.flight.id);
        let status = match self.probing {
            None => self.flight.wait(job),
            Some(_) => {
                let _span = job.process.observe("wait", Some(0));
                self.flight.land(job, job.process.wait_in(&job.shared.probes.purpose(), || job.process.take(id)))
            }
        };
        status.map(|status| self.output(status))
    }

    /// Waits until one of the requests is done, and takes it out. `None` if there are none.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut receives = vec![world.start_receive(vec![0u8], 0, 1)?, world.start_receive(vec![0u8], 0, 2)?];
    ///     world.send_value(7u8, 0, 2)?;
    ///     assert_eq!(weft::Request::wait_any(&mut receives)?.unwrap().1.tag, 2);
    ///     assert_eq!(receives.len(), 1);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn wait_any(requests: &mut Vec<Self>) -> Result<Option<(Vec<T>, Status)>> {
        Self::first_done(requests.iter())?.map(|place| requests.remove(place).wait()).transpose()
    }

    /// Waits until one of the requests is done, and returns its place.
    pub(crate) fn first_done<'a>(requests: impl Iterator<Item = &'a Self> + Clone) -> Result<Option<usize>>
    where
        T: 'a,
    {
        let Some(Self { job, .. }) = requests.clone().next() else { return Ok(None) };
        // An id means something only to the rank that made it.
        if requests.clone().any(|request| !Arc::ptr_eq(&request.job.shared, &job.shared)) {
            return Err(job.failed("wait_any", weft_core::error!(Arg, "the requests belong to different ranks")));
        }
        let _span = job.process.observe("wait_any", Some(0));
        let ids: Vec<Id> = requests.map(|request| request.flight.id).collect();
        let done = job.process.wait_some(&ids, 1).map_err(|error| job.failed("wait_any", error))?;
        Ok(done.first().copied())
    }

    #[cfg(feature = "serde")]
    pub(crate) fn job(&self) -> &Job {
        &self.job
    }

    /// For an operation that has succeeded.
    fn output(&mut self, status: Status) -> (Vec<T>, Status) {
        let mut buffer = match self.probing.take().and_then(|probing| lock(&probing.arrived).take()) {
            // SAFETY: the receive was started for `T`s, and has checked them.
            Some(arrived) => unsafe { arrived.into_vec() },
            None => std::mem::take(&mut self.buffer),
        };
        if self.flight.receives.is_some() {
            buffer.truncate(status.len);
        }
        (buffer, status)
    }
}

/// The buffers are on the heap, so the request may move.
impl<T: Copy> Unpin for Request<T> {}

impl<T: Copy> Future for Request<T> {
    type Output = Result<(Vec<T>, Status)>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        this.flight.poll(&this.job, context).map_ok(|status| this.output(status))
    }
}

impl<T: Copy> std::fmt::Debug for Request<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Request").field(&self.flight.call).finish()
    }
}

impl<T: Copy> Drop for Request<T> {
    fn drop(&mut self) {
        if self.flight.id == Id::NULL {
            return;
        }
        match &self.probing {
            Some(probing) => (probing.cancel(), self.job.process.notify()).0,
            // This fails only in a job that has ended, which the rank's next call will say.
            None if self.flight.receives.is_some() => drop(self.job.process.cancel(self.flight.id)),
            None => {}
        }
        std::mem::take(&mut self.flight.check).waive();
        self.job.adopt(self.flight.id, [&mut self.buffer, &mut self.input].map(|it| std::mem::take(it).into()).into());
    }
}
