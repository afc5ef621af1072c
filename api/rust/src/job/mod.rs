//! A rank's life, and how its failure ends the whole job.

mod orphans;
mod start;

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use weft_core::{Class, Process, ThreadJob};

use crate::ffi::Bridge;
use crate::request::{Driver, Probes};
use crate::{Comm, Error, Result};
use orphans::Orphans;
pub(crate) use start::{claim_process, unstarted};
pub use start::{run, threads, try_run, try_threads};

/// A rank, and the way to stop all who may be copying to or from its buffers.
#[derive(Clone)]
pub(crate) struct Job {
    pub process: Process,
    pub shared: Arc<Shared>,
}

#[derive(Default)]
pub(crate) struct Shared {
    /// Present where ranks are threads.
    thread_job: Option<ThreadJob>,
    /// Present where the job was started over a C library's communicator.
    pub bridge: Option<Arc<Bridge>>,
    /// The intercommunicator with the job that spawned this one.
    pub parent: Mutex<Option<weft_core::Comm>>,
    pub driver: Driver,
    pub probes: Arc<Probes>,
    orphans: Orphans,
    deferred: OnceLock<weft_core::Error>,
    /// Set by the first failure that the rank cannot recover from.
    blame: OnceLock<Blame>,
    /// How many scopes have failed, and still wait for their operations.
    failing: AtomicUsize,
}

/// Where a rank's failure comes from. The user is told of the first in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Blame {
    Own,
    /// The whole job failed, as in a deadlock.
    Job,
    /// Another rank failed.
    Echo,
}

impl Job {
    fn new(process: Process, shared: Shared) -> Self {
        Self { process, shared: Arc::new(shared) }
    }

    pub fn bridged(process: Process, bridge: Arc<Bridge>) -> Self {
        Self::new(process, Shared { bridge: Some(bridge), ..Shared::default() })
    }

    pub fn world(&self) -> Comm {
        Comm::predefined(self.process.world(), self.clone())
    }

    /// Runs the rank's program, and then ends the rank; or the whole job, if the program fails.
    pub fn live<T, E: From<Error> + Display>(
        &self,
        program: impl FnOnce(&Comm) -> Result<T, E>,
    ) -> std::thread::Result<Result<T, E>> {
        let ended = catch_unwind(AssertUnwindSafe(|| program(&self.world())));
        match &ended {
            Ok(Ok(_)) => {}
            // The alternate form is where `anyhow` and its kin show an error's causes.
            Ok(Err(error)) => self.end(&format!("{error:#}")),
            Err(panic) => self.end(&format!("panicked: {}", message_of(&**panic))),
        }
        let left = self.leave();
        ended.map(|result| result.and_then(|value| Ok(left.map(|()| value)?)))
    }

    /// Ends the rank. Collective.
    pub fn leave(&self) -> Result<()> {
        let end_job = |error: &Error| self.end(&error.to_string());
        let deferred = || self.shared.deferred.get().map(|error| self.failed("dropping a communicator", error.clone()));
        let settled = self.reap_down_to("finishing a dropped request", 0).and_then(|()| deferred().map_or(Ok(()), Err));
        let settled = settled.inspect_err(end_job);
        drop(lock(&self.shared.parent).take());
        let finalized = self.process.finalize().map_err(|error| self.failed("at its end", error));
        self.shared.driver.stop();
        settled.and(finalized.inspect_err(end_job))
    }

    /// Keeps an error that a drop has found until the rank ends. The drop may come from a failure with a better cause.
    pub fn defer(&self, error: weft_core::Error) {
        self.shared.deferred.get_or_init(|| error);
    }

    /// Runs `wait` on behalf of an error that cannot be returned before it. If the job breaks meanwhile, that error is why.
    pub fn while_failing<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.shared.failing.fetch_add(1, Relaxed);
        let result = wait();
        self.shared.failing.fetch_sub(1, Relaxed);
        result
    }

    /// The message, with this rank before it.
    pub fn signed(&self, message: &str) -> String {
        let rank = format!("rank {}: ", self.process.own().index());
        format!("{rank}{}", message.strip_prefix(&rank).unwrap_or(message))
    }

    /// Ends the job. If this returns, no buffer is in flight any more.
    #[cold]
    pub fn end(&self, message: &str) {
        self.shared.blame.get_or_init(|| Blame::Own);
        let message = self.signed(message);
        match &self.shared.thread_job {
            Some(thread_job) => drop(thread_job.fail(weft_core::error!(ProcAborted, "the job has ended: {message}"))),
            None => {
                eprintln!("{message}");
                self.process.abort(1)
            }
        }
    }

    /// Names the rank and the call. A broken rank has abandoned its operations, so the job must end before any of their
    /// buffers is handed back.
    #[cold]
    #[inline(never)]
    pub fn failed(&self, call: &str, error: weft_core::Error) -> Error {
        let is_echo = error.class() == Class::ProcAborted;
        let error = Error::new(format_args!("rank {}: {call}: ", self.process.own().index()), &error);
        if self.process.is_broken() {
            if self.shared.failing.load(Relaxed) == 0 {
                self.shared.blame.get_or_init(|| if is_echo { Blame::Echo } else { Blame::Job });
            }
            self.end(&error.to_string());
        }
        error
    }

    /// Runs `body`. If that panics, the job ends before the panic goes on to free anything.
    pub fn guard<T>(&self, body: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
            self.end(&format!("panicked: {}", message_of(&*panic)));
            resume_unwind(panic)
        })
    }
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Locks a mutex whose contents no panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
