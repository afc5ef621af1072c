//! A rank's life: how it starts, and how its failure ends the whole job.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use weft_core::{Config, Crew, Process};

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
    let (first_error, first_panic) = (Mutex::new(None), Mutex::new(None));
    let results = Crew::run(ranks, |crew, config| {
        let started = crew.start(config).map_err(|error| unstarted("threads", &error));
        let lived = started.map(|process| live(&Job::new(process, Some(crew.clone())), &program));
        match lived.unwrap_or_else(|error| Ok(Err(error))) {
            Ok(Ok(result)) => return Some(result),
            Ok(Err(error)) => keep(&first_error, error.kind() != crate::ErrorKind::Aborted, error),
            Err(panic) => keep(&first_panic, !message_of(&*panic).contains(ECHO), panic),
        }
        None
    });
    let results = results.map_err(|error| unstarted("threads", &error))?;
    match (first_panic.into_inner().ok().flatten(), first_error.into_inner().ok().flatten()) {
        (Some((true, panic)), _) | (Some((false, panic)), None) => resume_unwind(panic),
        (_, Some((_, error))) => Err(error),
        (None, None) => Ok(results.into_iter().flatten().collect()),
    }
}

/// In the errors that ranks get because another has failed.
const ECHO: &str = "the job has ended";

/// Keeps the first failure that is a cause, or else the first that only follows from one.
fn keep<F>(first: &Mutex<Option<(bool, F)>>, is_cause: bool, failure: F) {
    if let Ok(mut first) = first.lock()
        && first.as_ref().is_none_or(|(was_cause, _)| is_cause && !was_cause)
    {
        *first = Some((is_cause, failure));
    }
}

fn unstarted(call: &str, error: &weft_core::Error) -> Error {
    Error::new(format_args!("weft::{call}: "), error)
}

fn live<T>(job: &Job, program: impl FnOnce(&Comm) -> Result<T>) -> std::thread::Result<Result<T>> {
    let ended = catch_unwind(AssertUnwindSafe(|| program(&Comm::new(job.process.world(), job.clone()))));
    let ended = match (ended, job.deferred.get()) {
        (Ok(Ok(_)), Some(error)) => Ok(Err(job.failed("dropping a communicator", error.clone()))),
        (ended, _) => ended,
    };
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
    deferred: Arc<OnceLock<weft_core::Error>>,
}

impl Job {
    fn new(process: Process, crew: Option<Crew>) -> Self {
        Self { process, crew, deferred: Arc::default() }
    }

    /// Keeps an error that a drop has found until the rank ends. The drop may come from a failure with a better cause.
    pub fn defer(&self, error: weft_core::Error) {
        self.deferred.get_or_init(|| error);
    }

    /// Ends the job. If this returns, no buffer is in flight any more.
    #[cold]
    pub fn end(&self, message: &str) {
        let rank = format!("rank {}: ", self.process.own().index());
        let message = format!("{rank}{}", message.strip_prefix(&rank).unwrap_or(message));
        match &self.crew {
            Some(crew) => drop(crew.fail(weft_core::error!(ProcAborted, "{ECHO}: {message}"))),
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
        let error = Error::new(format_args!("rank {}: {call}: ", self.process.own().index()), &error);
        if self.process.is_broken() {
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
