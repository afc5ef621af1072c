//! An operation under way, whatever holds its buffers.

use std::task::{Context, Poll};

use weft_core::{Completion, Request as Id, State};

use crate::data::Check;
use crate::job::Job;
use crate::{Result, Status};

pub(crate) struct Flight {
    /// Null once the operation is over and its result has been given.
    pub id: Id,
    pub call: &'static str,
    /// For a receive, the bytes of an element in its message.
    pub receives: Option<usize>,
    pub check: Check,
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
        self.land(job, job.process.wait(self.id))
    }

    /// Like [`wait`](Self::wait), for a task.
    pub fn poll(&mut self, job: &Job, context: &Context<'_>) -> Poll<Result<Status>> {
        let _span = job.process.observe("poll", Some(0));
        // Progress may cost time for each operation under way, so of many tasks only the first to wait makes any itself.
        let is_driven = job.shared.driver.is_busy() && !job.process.is_broken();
        let tested = if is_driven { job.process.take(self.id) } else { job.process.test(self.id) };
        let tested = match tested.transpose() {
            Some(tested) => tested,
            None if job.shared.driver.watch(job, self.id, context.waker()).is_ok() => return Poll::Pending,
            // With no thread to wait in, the executor has to ask again.
            None => return (context.waker().wake_by_ref(), Poll::Pending).1,
        };
        Poll::Ready(self.land(job, tested))
    }

    /// Takes the outcome of a wait for this operation.
    pub fn land(&mut self, job: &Job, waited: weft_core::Result<Completion>) -> Result<Status> {
        let waited = job.process.see_through(std::mem::replace(&mut self.id, Id::NULL), waited);
        let mut check = std::mem::take(&mut self.check);
        let status = waited.and_then(|completion| Status::new(completion.into_result()?, self.receives.unwrap_or(1)));
        let status = status.map_err(|error| job.failed(self.call, error))?;
        if self.receives.is_some() {
            check.limit(status.len);
        }
        check.finish().map(|()| status).map_err(|error| job.failed(self.call, error))
    }

    pub fn cancel(&self, job: &Job) -> Result<()> {
        job.process.cancel(self.id).map_err(|error| job.failed(self.call, error))
    }
}
