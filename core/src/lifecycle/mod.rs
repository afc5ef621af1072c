//! The start and the end of a rank.

mod shutdown;
mod survivors;
mod thread_job;

use std::sync::Arc;

use weft_backend::settings::Settings;

pub use thread_job::ThreadJob;

use crate::job::Job;
use crate::launch::{self, Launcher};
use crate::net::Backends;
use crate::{Process, Result, error};

/// How a rank is to start.
pub struct Config {
    pub launcher: Box<dyn Launcher>,
    pub settings: Settings,
    /// `None`: those that the settings name.
    pub backends: Option<Backends>,
}

impl Config {
    pub fn from_environment() -> Result<Self> {
        let settings = Settings::from_environment().map_err(|cause| error!(Arg, "{cause}"))?;
        Ok(Self { launcher: launch::from_environment()?, settings, backends: None })
    }
}

impl Process {
    /// `MPI_Init`. Every rank of the job calls it, or [`Process::start_locally`].
    pub fn start(Config { launcher, settings, backends }: Config) -> Result<Self> {
        let process = Self::new(Job::new(Arc::from(launcher), settings)?)?;
        process.join_job(backends.as_ref()).inspect_err(|_| process.vcis().stop_thread())?;
        process.open_predefined();
        Ok(process)
    }

    /// `MPI_Session_init`: like [`Process::start`], but it waits for no other rank. [`Process::await_job`] must come
    /// before [`Process::world`] is used.
    pub fn start_locally(Config { launcher, settings, backends }: Config) -> Result<Self> {
        let process = Self::new(Job::new(Arc::from(launcher), settings)?)?;
        process.join_job_in_background(backends)?;
        process.open_predefined();
        Ok(process)
    }

    /// Ends the whole job with this exit status. The caller has said why.
    pub fn abort(&self, status: i32) -> ! {
        self.launcher().abort(status)
    }
}
