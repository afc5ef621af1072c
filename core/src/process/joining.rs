//! How a rank joins its job: it meets the other ranks at the launcher, opens its backends and exchanges addresses.
//!
//! That takes every rank. A session must begin without waiting for any, so it leaves the joining to a thread; until that
//! is done, the rank can talk only to itself.

use std::sync::Mutex;

use super::Process;
use crate::deadlock::Purpose;
use crate::net::{Backends, Opened};
use crate::sync::lock;
use crate::system::Join;
use crate::{Result, error};

#[derive(Default)]
struct Joining {
    thread: Mutex<Option<Join>>,
    outcome: Mutex<Option<Result<()>>>,
}

impl Process {
    pub(crate) fn join_job(&self, backends: Option<&Backends>) -> Result<()> {
        let outcome = self.meet_and_connect(backends);
        *lock(&self.extension::<Joining>().outcome) = Some(outcome.clone());
        self.notify();
        outcome
    }

    pub(crate) fn join_job_in_background(&self, backends: Option<Backends>) -> Result<()> {
        let process = self.clone();
        let thread =
            self.vcis().job().system().spawn("weft-start", Box::new(move || drop(process.join_job(backends.as_ref()))));
        let thread = thread.map_err(|cause| error!(NoMem, "cannot start the thread that joins the job: {cause}"))?;
        *lock(&self.extension::<Joining>().thread) = Some(thread);
        Ok(())
    }

    /// Returns once the rank can reach all the others.
    pub fn await_job(&self) -> Result<()> {
        let joining = self.extension::<Joining>();
        let outcome = || Ok(lock(&joining.outcome).clone());
        let outcome = self.vcis().wait(self.vcis().first(), &Purpose::Outside("the other ranks to start MPI"), outcome);
        let thread = lock(&joining.thread).take_if(|_| outcome.is_ok());
        thread.into_iter().for_each(|join| join());
        outcome?
    }

    fn meet_and_connect(&self, backends: Option<&Backends>) -> Result<()> {
        let (progress, job) = (self.vcis(), self.vcis().job());
        let (identity, system) = (&job.meet()?.identity, job.system());
        // Threads that appear meanwhile are surely the backends' only if no other thread could have started them.
        let is_alone = job.launcher().watcher().is_some() && system.threads().is_some_and(|all| all.len() == 1);
        let opened = Opened::select(identity, backends)?;
        if is_alone {
            let all = system.threads().unwrap_or_default();
            progress.set_library_threads(all.into_iter().filter(|thread| *thread != system.thread()).collect());
        }
        job.exchange_cards(identity.key.bytes, opened.addresses.clone())?;
        progress.install(opened);
        progress.start_death_thread()?;
        // Each rank checks its successor, so a job whose ranks chose differently fails before it runs.
        let next = job.own().sibling((job.own().index() + 1) % job.size());
        if next != job.own()
            && let Some(card) = job.unless_dead(job.card(next, 0))?
        {
            self.first_vci().view().2.route(next, &card)?;
        }
        progress.check_thread()
    }
}
