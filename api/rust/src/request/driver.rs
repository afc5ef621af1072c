//! The thread that makes progress while a rank's executor sleeps, and wakes the tasks whose requests are over.
//!
//! It starts when a future is first found pending. It waits as any call does, so it ends up asleep and the deadlock
//! detector sees it; while no future is pending it is parked.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::thread::{self, JoinHandle};

use weft_core::{Request as Id, State, error};

use crate::job::{Job, lock};

#[derive(Default)]
pub(crate) struct Driver {
    watched: Mutex<Watched>,
    changed: Condvar,
}

#[derive(Default)]
struct Watched {
    wakers: HashMap<Id, Waker>,
    thread: Option<JoinHandle<()>>,
    stopped: bool,
}

impl Driver {
    /// Has `waker` woken once the request is over or the job has ended.
    pub fn watch(&self, job: &Job, id: Id, waker: &Waker) -> weft_core::Result<()> {
        let waker = waker.clone();
        let mut watched = lock(&self.watched);
        if watched.stopped {
            return Err(error!(Other, "the rank has ended"));
        }
        if watched.thread.is_none() {
            let job = job.clone();
            let started = thread::Builder::new().name("weft-driver".into()).spawn(move || job.shared.driver.run(&job));
            watched.thread = Some(started.map_err(|cause| error!(NoMem, "cannot start a thread to wait in: {cause}"))?);
        }
        // Dropping a waker may drop a task, so that is done outside the lock.
        let earlier = watched.wakers.insert(id, waker);
        drop(watched);
        if earlier.is_none() {
            self.changed.notify_one();
            // The request may have ended since the thread last looked.
            job.process.notify();
        }
        Ok(())
    }

    /// Whether the thread is making progress.
    pub fn is_busy(&self) -> bool {
        !lock(&self.watched).wakers.is_empty()
    }

    /// Ends the thread. The rank is finalized, so any wait of the thread's has failed.
    pub fn stop(&self) {
        let mut watched = lock(&self.watched);
        watched.stopped = true;
        let thread = watched.thread.take();
        drop(watched);
        self.changed.notify_one();
        // A panic there has already been printed.
        drop(thread.map(JoinHandle::join));
    }

    fn run(&self, job: &Job) {
        while self.await_work() {
            let look = || {
                let is_over = |id: &Id, _: &mut Waker| !matches!(job.process.state(*id), Ok(State::Pending));
                let over: Vec<Waker> = lock(&self.watched).wakers.extract_if(is_over).map(|(_, waker)| waker).collect();
                Ok(Some(over).filter(|over| !over.is_empty()))
            };
            // Progress runs the program's reductions, and a panic in one ends the job.
            let over = match catch_unwind(AssertUnwindSafe(|| job.process.wait_in(&job.shared.probes.purpose(), look)))
            {
                Ok(Ok(over)) => over,
                // Each task finds the job's error for itself.
                _ => lock(&self.watched).wakers.drain().map(|(_, waker)| waker).collect(),
            };
            over.into_iter().for_each(Waker::wake);
        }
    }

    /// False once there will be none.
    fn await_work(&self) -> bool {
        let is_idle = |watched: &mut Watched| watched.wakers.is_empty() && !watched.stopped;
        let watched = self.changed.wait_while(lock(&self.watched), is_idle).unwrap_or_else(PoisonError::into_inner);
        !watched.wakers.is_empty()
    }
}
