//! The ways to start a job: this process as one rank, or all ranks as its threads.

use std::fmt::Display;
use std::panic::resume_unwind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use weft_core::{Class, Config, Process, ThreadJob};

use super::{Blame, Job, Shared, lock};
use crate::{Comm, Error, Result};

/// Runs this process as one rank of the job that started it, and returns what `program` does.
///
/// Without a launcher the job has one rank. If `program` panics or returns an error, or a peer is lost, the message is
/// printed and the whole job ends with status 1; under `mpiexec --with-ft ulfm`, a lost peer is only
/// [an error](crate::ErrorKind::RankFailed) of the calls that need it. A process can call this once.
///
/// ```
/// fn main() -> weft::Result<()> {
///     weft::run(|world| {
///         let steps: u32 = "3".parse()?;
///         println!("rank {} of {} makes {steps} steps", world.rank(), world.size());
///         Ok(())
///     })
/// }
/// ```
pub fn run<T>(program: impl FnOnce(&Comm) -> Result<T>) -> Result<T> {
    try_run(program)
}

/// Like [`run`], for a program with an error type of its own, such as `anyhow::Error`.
///
/// ```
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
///     weft::try_run(|world| {
///         let address: std::net::IpAddr = "127.0.0.1".parse()?;
///         assert!(world.allreduce_value(address.is_loopback(), weft::And)?);
///         Ok(())
///     })
/// }
/// ```
pub fn try_run<T, E: From<Error> + Display>(program: impl FnOnce(&Comm) -> Result<T, E>) -> Result<T, E> {
    claim_process("run")?;
    let process = Config::from_environment().and_then(Process::start).map_err(|error| unstarted("run", &error))?;
    let parent = process.meet_parent().map_err(|error| unstarted("run", &error))?.into();
    Job::new(process, Shared { parent, ..Shared::default() }).live(program).unwrap_or_else(|panic| resume_unwind(panic))
}

/// Fails if this process has joined its launcher's job before.
pub(crate) fn claim_process(call: &str) -> Result<()> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    let refusal = || format!("weft::{call}: a process joins its job only once; weft::threads can run any number");
    if CLAIMED.swap(true, Relaxed) { Err(Error::other(refusal())) } else { Ok(()) }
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
    try_threads(ranks, program)
}

/// Like [`threads`], for a program with an error type of its own.
///
/// ```
/// #[derive(Debug, thiserror::Error)]
/// enum Failure {
///     #[error("the solver diverged in step {0}")]
///     Diverged(u32),
///     #[error(transparent)]
///     Mpi(#[from] weft::Error),
/// }
///
/// let ended = weft::try_threads(2, |world| match world.rank() {
///     0 => Ok(world.barrier()?),
///     _ => Err(Failure::Diverged(7)),
/// });
/// assert!(matches!(ended, Err(Failure::Diverged(7))));
/// ```
pub fn try_threads<T: Send, E: From<Error> + Display + Send>(
    ranks: usize,
    program: impl Fn(&Comm) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let failures = Mutex::new(Vec::new());
    let results = ThreadJob::run(ranks, |thread_job, config| {
        let (blame, failure) = match thread_job.start(config) {
            Ok(process) => {
                let job = Job::new(process, Shared { thread_job: Some(thread_job.clone()), ..Shared::default() });
                let failure = match job.live(&program) {
                    Ok(Ok(result)) => return Some(result),
                    Ok(Err(error)) => Ok(error),
                    Err(panic) => Err(panic),
                };
                (job.shared.blame.get().copied().unwrap_or(Blame::Own), failure)
            }
            Err(error) => {
                let blame = if error.class() == Class::ProcAborted { Blame::Echo } else { Blame::Own };
                (blame, Ok(unstarted("threads", &error).into()))
            }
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

pub(crate) fn unstarted(call: &str, error: &weft_core::Error) -> Error {
    Error::new(format_args!("weft::{call}: "), error)
}
