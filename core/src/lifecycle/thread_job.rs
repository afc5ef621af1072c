//! A job whose ranks are threads of this process.

use std::sync::{Arc, Mutex};
use std::thread;

use weft_backend::settings::Settings;

use super::Config;
use crate::progress::Progress;
use crate::sync::lock;
use crate::{Error, Process, Result, error, launch};

/// The most ranks that are threads of one job.
const MOST: usize = 4096;
/// What a process's main thread usually has.
const STACK: usize = 8 << 20;

/// The ranks of a job of threads. They read and write each other's buffers, so they can only fail together.
#[derive(Clone, Default)]
pub struct ThreadJob(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    members: Vec<Process>,
    failure: Option<Error>,
}

impl ThreadJob {
    /// Runs `body` on `ranks` new threads, or on one for each core if that is 0, with what each needs to start its rank.
    /// A panic is the body's to catch.
    pub fn run<T: Send>(ranks: usize, body: impl Fn(&Self, Config) -> T + Sync) -> Result<Vec<T>> {
        let ranks = if ranks == 0 { thread::available_parallelism().map_or(1, usize::from) } else { ranks };
        if ranks > MOST {
            return Err(error!(Arg, "{ranks} ranks as threads are too many: the limit is {MOST}"));
        }
        let settings = Settings::from_environment().map_err(|cause| error!(Arg, "{cause}"))?;
        let (thread_job, body) = (&Self::default(), &body);
        let results = thread::scope(|scope| {
            let start = |(rank, launcher)| {
                let config = Config { launcher, settings: settings.clone(), backends: None };
                let builder = thread::Builder::new().name(format!("rank {rank}")).stack_size(STACK);
                let started = builder.spawn_scoped(scope, move || body(thread_job, config));
                started.map_err(|cause| error!(NoMem, "cannot start the thread of rank {rank}: {cause}"))
            };
            let threads: Vec<_> =
                launch::in_process(&vec![0; ranks]).into_iter().enumerate().map(start).collect::<Result<_>>()?;
            Ok(threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect())
        });
        drop(std::mem::take(&mut lock(&thread_job.0).members));
        results
    }

    /// Starts a rank as one of this job.
    pub fn start(&self, config: Config) -> Result<Process> {
        let process = Process::start(config)?;
        let mut state = lock(&self.0);
        match &state.failure {
            Some(failure) => Progress::halt_together(std::iter::once(process.vcis()), failure),
            None => state.members.push(process.clone()),
        }
        Ok(process)
    }

    /// Fails every rank's calls, those under way too. When this returns, no rank touches another's buffers any more.
    /// Returns the first cause that the job was given.
    pub fn fail(&self, cause: Error) -> Error {
        let mut state = lock(&self.0);
        let (first, members) = (state.failure.get_or_insert(cause).clone(), std::mem::take(&mut state.members));
        Progress::halt_together(members.iter().map(Process::vcis), &first);
        first
    }
}
