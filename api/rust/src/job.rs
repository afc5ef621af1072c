//! A rank's life: how it starts, and how its failure ends the whole job.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use weft_core::{Class, Config, Crew, Process, Request as Id};

use crate::orphans::{Allocation, Orphans};
use crate::{Comm, Error, Result};

/// Runs this process as one rank of the job that started it, and returns what `program` does.
///
/// Without a launcher the job has one rank. If `program` panics or returns an error, or a peer is lost, the message is
/// printed and the whole job ends with status 1. A process can call this once.
///
/// ```
/// fn main() -> weft::Result<()> {
///     weft::run(|world| {
///         println!("rank {} of {}", world.rank(), world.size());
///         Ok(())
///     })
/// }
/// ```
pub fn run<T>(program: impl FnOnce(&Comm) -> Result<T>) -> Result<T> {
    static CALLED: AtomicBool = AtomicBool::new(false);
    if CALLED.swap(true, Relaxed) {
        return Err(Error::other("weft::run: a process joins its job only once; weft::threads can run any number"));
    }
    let process = Config::from_environment().and_then(Process::start).map_err(|error| unstarted("run", &error))?;
    live(&Job::new(process, None), program).unwrap_or_else(|panic| resume_unwind(panic))
}

/// Runs a job of `ranks` threads, or of one for each core if that is 0, and returns each rank's result.
///
/// It needs no launcher, and any number of jobs may run at once. If a rank returns an error, the others' calls fail and
/// that first error is returned; if it panics, the panic continues here. A deadlock is an error that says who waits for
/// whom.
///
/// ```
/// let error = weft::threads(2, |world| match world.rank() {
///     0 => world.receive_value::<u8>(1, 0),
///     _ => Err(weft::Error::other("no input file")),
/// });
/// assert_eq!(error.unwrap_err().to_string(), "no input file");
/// ```
pub fn threads<T: Send>(ranks: usize, program: impl Fn(&Comm) -> Result<T> + Sync) -> Result<Vec<T>> {
    let failures = Mutex::new(Vec::new());
    let results = Crew::run(ranks, |crew, config| {
        let (blame, failure) = match crew.start(config) {
            Ok(process) => {
                let job = Job::new(process, Some(crew.clone()));
                match live(&job, &program) {
                    Ok(Ok(result)) => return Some(result),
                    Ok(Err(error)) => (job.blame(), Ok(error)),
                    Err(panic) => (job.blame(), Err(panic)),
                }
            }
            Err(error) if error.class() == Class::ProcAborted => (Blame::Echo, Ok(unstarted("threads", &error))),
            Err(error) => (Blame::Own, Ok(unstarted("threads", &error))),
        };
        lock(&failures).push((blame, failure));
        None
    });
    let results = results.map_err(|error| unstarted("threads", &error))?;
    let failures = failures.into_inner().unwrap_or_else(PoisonError::into_inner);
    match failures.into_iter().min_by_key(|(blame, failure)| (*blame, failure.is_ok())) {
        Some((_, Ok(error))) => Err(error),
        Some((_, Err(panic))) => resume_unwind(panic),
        None => Ok(results.into_iter().flatten().collect()),
    }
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

/// Locks a mutex whose contents no panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unstarted(call: &str, error: &weft_core::Error) -> Error {
    Error::new(format_args!("weft::{call}: "), error)
}

fn live<T>(job: &Job, program: impl FnOnce(&Comm) -> Result<T>) -> std::thread::Result<Result<T>> {
    let ended = catch_unwind(AssertUnwindSafe(|| program(&Comm::new(job.process.world(), job.clone()))));
    let ended = ended.map(|result| {
        let value = result?;
        job.reap_some("finishing a dropped request", true)?;
        job.shared.deferred.get().map_or(Ok(value), |error| Err(job.failed("dropping a communicator", error.clone())))
    });
    match &ended {
        Ok(Ok(_)) => {}
        Ok(Err(error)) => job.end(&error.to_string()),
        Err(panic) => job.end(&format!("panicked: {}", message_of(&**panic))),
    }
    let finalized = job.process.finalize().map_err(|error| job.failed("at its end", error));
    if let Err(error) = &finalized {
        job.end(&error.to_string());
    }
    ended.map(|result| result.and_then(|value| finalized.map(|()| value)))
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// A rank, and the way to stop all who may be copying to or from its buffers.
#[derive(Clone)]
pub(crate) struct Job {
    pub process: Process,
    crew: Option<Crew>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    deferred: OnceLock<weft_core::Error>,
    /// Set by the first failure that the rank cannot recover from.
    blame: OnceLock<Blame>,
    /// How many scopes have failed, and still wait for their operations.
    failing: AtomicUsize,
    has_orphans: AtomicBool,
    orphans: Mutex<Orphans>,
}

impl Job {
    fn new(process: Process, crew: Option<Crew>) -> Self {
        Self { process, crew, shared: Arc::default() }
    }

    fn blame(&self) -> Blame {
        self.shared.blame.get().copied().unwrap_or(Blame::Own)
    }

    /// Keeps an error that a drop has found until the rank ends. The drop may come from a failure with a better cause.
    pub fn defer(&self, error: weft_core::Error) {
        self.shared.deferred.get_or_init(|| error);
    }

    /// Keeps the buffer of a dropped request until its operation is over.
    pub fn adopt(&self, id: Id, buffer: Allocation) {
        let mut orphans = lock(&self.shared.orphans);
        orphans.push(id, buffer);
        self.shared.has_orphans.store(true, Relaxed);
    }

    /// Frees the buffers of dropped requests that are over, and waits if there are too many others.
    #[inline]
    pub fn reap(&self, call: &str) -> Result<()> {
        if self.shared.has_orphans.load(Relaxed) { self.reap_some(call, false) } else { Ok(()) }
    }

    #[cold]
    fn reap_some(&self, call: &str, all: bool) -> Result<()> {
        loop {
            let mut orphans = lock(&self.shared.orphans);
            let Some((id, _buffer)) = orphans.next_due(&self.process, all) else {
                self.shared.has_orphans.store(!orphans.is_empty(), Relaxed);
                return Ok(());
            };
            drop(orphans);
            // Nobody is left to hear of the operation's own error.
            self.process.wait(id).map_err(|error| self.failed(call, error))?;
        }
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
        match &self.crew {
            Some(crew) => drop(crew.fail(weft_core::error!(ProcAborted, "the job has ended: {message}"))),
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
