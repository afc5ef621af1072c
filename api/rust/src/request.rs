//! Nonblocking operations that own their buffers. A leaked request leaks its buffer, which is therefore never freed.

use bytemuck::Pod;
use weft_core::{Mode, Request as Id, State, Tag};

use crate::buffer::{reading, writing};
use crate::comm::rank;
use crate::job::Job;
use crate::{Comm, Result, Source, Status, Tags};

/// An operation under way, whatever holds its buffers.
pub(crate) struct Flight {
    pub id: Id,
    pub call: &'static str,
    /// The size of a received element.
    pub element: usize,
}

impl Flight {
    pub fn is_done(&self, job: &Job) -> Result<bool> {
        let _span = job.process.observe("is_done", Some(0));
        let state =
            job.process.test_for(|| Ok(Some(job.process.state(self.id)?).filter(|state| *state != State::Pending)));
        Ok(state.map_err(|error| job.failed(self.call, error))?.is_some())
    }

    /// Afterwards the operation is over or the job has ended, whatever the result.
    pub fn wait(&mut self, job: &Job) -> Result<Status> {
        let _span = job.process.observe("wait", Some(0));
        let completion = job.process.wait(std::mem::replace(&mut self.id, Id::NULL));
        let status = completion.and_then(|completion| Status::new(completion.into_result()?, self.element));
        status.map_err(|error| job.failed(self.call, error))
    }

    pub fn cancel(&self, job: &Job) -> Result<()> {
        job.process.cancel(self.id).map_err(|error| job.failed(self.call, error))
    }
}

/// A send or a receive that is under way, and owns its buffer meanwhile.
///
/// Dropping it never waits. A dropped send goes on, and the rank does not end before it has. A dropped receive is
/// cancelled, unless it already has its message.
///
/// ```compile_fail,E0382
/// weft::threads(1, |world| {
///     let mut room = vec![0u8; 8];
///     std::mem::forget(world.start_receive(room, 0, 0)?);
///     room[0] = 1; // the request took the buffer with it
///     Ok(())
/// });
/// ```
#[must_use = "dropping a request cancels a receive, and hides the error of a send"]
pub struct Request<T: Pod> {
    job: Job,
    flight: Flight,
    receives: bool,
    buffer: Vec<T>,
}

/// # Nonblocking messages
impl Comm {
    /// Starts to send `data`, which [`Request::wait`] gives back.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let other = 1 - world.rank();
    ///     let receive = world.start_receive(vec![0; 1000], other, 0)?;
    ///     let send = world.start_send(vec![world.rank(); 3], other, 0)?;
    ///     assert_eq!(receive.wait()?.0, [other; 3]);
    ///     send.wait().map(drop)
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn start_send<T: Pod>(&self, data: Vec<T>, to: impl Into<Option<usize>>, tag: i32) -> Result<Request<T>> {
        self.job.reap("start_send")?;
        // SAFETY: the request owns the vector, whose elements do not move, until the send is over.
        let buffer = unsafe { reading(&data) };
        let id =
            self.call("start_send", || self.core.start_send(&buffer, to.into().map(rank), Tag(tag), Mode::Standard))?;
        Ok(self.request(Flight { id, call: "start_send", element: 1 }, false, data))
    }

    /// Starts to receive into `room`, which [`Request::wait`] gives back, cut to the message's length.
    pub fn start_receive<T: Pod>(
        &self,
        mut room: Vec<T>,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Request<T>> {
        self.job.reap("start_receive")?;
        // SAFETY: the request owns the vector, whose elements do not move, until the receive is over.
        let buffer = unsafe { writing(&mut room) };
        let id = self.call("start_receive", || self.core.start_receive(&buffer, from.into().0, tag.into().0))?;
        Ok(self.request(Flight { id, call: "start_receive", element: size_of::<T>() }, true, room))
    }

    fn request<T: Pod>(&self, flight: Flight, receives: bool, buffer: Vec<T>) -> Request<T> {
        Request { job: self.job.clone(), flight, receives, buffer }
    }
}

impl<T: Pod> Request<T> {
    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> Result<bool> {
        self.flight.is_done(&self.job)
    }

    /// Waits for the operation, and gives the buffer back.
    pub fn wait(mut self) -> Result<(Vec<T>, Status)> {
        let status = self.flight.wait(&self.job)?;
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.truncate(if self.receives { status.len } else { buffer.len() });
        Ok((buffer, status))
    }

    /// Waits until one of the requests is done, and takes it out. `None` if there are none.
    pub fn wait_any(requests: &mut Vec<Self>) -> Result<Option<(Vec<T>, Status)>> {
        let Some(Self { job, .. }) = requests.first() else { return Ok(None) };
        // An id means something only to the rank that made it.
        if requests.iter().any(|request| request.job.process.own() != job.process.own()) {
            return Err(job.failed("wait_any", weft_core::error!(Arg, "the requests belong to different ranks")));
        }
        let process = job.process.clone();
        let _span = process.observe("wait_any", Some(0));
        let ids: Vec<Id> = requests.iter().map(|request| request.flight.id).collect();
        let done = job.process.wait_some(&ids, 1).map_err(|error| job.failed("wait_any", error))?;
        done.first().map(|place| requests.remove(*place).wait()).transpose()
    }
}

impl<T: Pod> Drop for Request<T> {
    fn drop(&mut self) {
        if self.flight.id == Id::NULL {
            return;
        }
        if self.receives {
            // This fails only in a job that has ended.
            drop(self.flight.cancel(&self.job));
        }
        self.job.adopt(self.flight.id, std::mem::take(&mut self.buffer).into());
    }
}
