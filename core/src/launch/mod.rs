//! What a rank needs from whatever started it: its place in the job, and a way to exchange addresses.

mod crash;
mod deaths;
pub mod fuse;
mod in_process;
mod node_map;
mod pmi;
mod pmix;
mod process_mapping;
mod sockets;
pub mod stack;
mod threads;
mod watcher;
pub mod wire;

use std::collections::HashMap;
use std::env;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub use crate::group::name_ranks;
pub use crash::show_failing_call;
pub use deaths::DeathNotices;
pub use in_process::in_process;
pub use node_map::NodeMap;
pub use watcher::{Heard, Watcher};

use crate::system::{Linux, System};
use crate::{Result, error};

/// Connects to the launcher that started this process. Without one, the process is a job of one rank.
///
/// After [`Launcher::finalize`] it may be called again, and the process then joins its job anew.
pub fn from_environment() -> Result<Box<dyn Launcher>> {
    if let Some(descriptor) = number("PMI_FD")? {
        return Ok(Box::new(pmi::Client::connect(descriptor)?));
    }
    if env::var_os("PMIX_NAMESPACE").is_some() {
        let client = pmix::Client::connect()?;
        crash::watch(client.rank(), None);
        return Ok(Box::new(client));
    }
    refuse_to_split_a_job()?;
    crash::watch(0, None);
    Ok(in_process::alone())
}

/// Fails if a launcher started several processes but gave them no way to find each other.
fn refuse_to_split_a_job() -> Result<()> {
    // Weft's `mpiexec` may itself run within another launcher, and sets Open MPI's variables for scripts to read.
    let foreign = env::var_os(wire::LAUNCHER_PID).is_none();
    // A batch script has SLURM_NTASKS as well, but only the tasks of `srun` have the step's count.
    if foreign && let Some(tasks @ 2..) = number::<u32>("SLURM_STEP_NUM_TASKS")? {
        return Err(error!(
            Other,
            "srun started {tasks} tasks but offers neither PMI nor PMIx, so each would run as a job of its own: \
             add --mpi=pmi2 or --mpi=pmix to srun"
        ));
    }
    if env::var_os("PMI_PORT").is_some() {
        return Err(error!(Other, "the launcher offers PMI on a port, and Weft needs PMI_FD: leave out -pmi-port"));
    }
    let signs = SIGNS_OF_A_JOB.iter().filter(|(name, _)| foreign || name.starts_with("PMI_"));
    for &(name, alone) in signs {
        if let Some(value) = number::<i64>(name)?.filter(|value| *value > alone) {
            return Err(error!(
                Other,
                "{name} is {value}, so a launcher started several processes, but it offers neither PMI_FD nor PMIx and \
                 each would run as a job of its own: use Weft's mpiexec, or that launcher's option for PMIx. To run as a \
                 job of one rank, unset {name}"
            ));
        }
    }
    Ok(())
}

/// The sizes and ranks that launchers leave in the environment, each with its value in a job of one process.
const SIGNS_OF_A_JOB: [(&str, i64); 10] = [
    ("PMI_SIZE", 1),
    ("PMI_RANK", 0),
    ("PMIX_RANK", 0),
    ("OMPI_COMM_WORLD_SIZE", 1),
    ("MV2_COMM_WORLD_SIZE", 1),
    ("FLUX_JOB_SIZE", 1),
    ("JSM_NAMESPACE_SIZE", 1),
    ("PALS_LOCAL_SIZE", 1),
    ("PALS_RANKID", 0),
    ("ALPS_APP_PE", 0),
];

/// Whether the launcher was asked to start the rank with `MPI_ERRORS_RETURN`.
pub fn errors_return_initially() -> bool {
    env::var_os(wire::INITIAL_ERRHANDLER).is_some_and(|name| name == "mpi_errors_return")
}

/// Counts one more time that this process joins its job, and returns how often it has before.
fn next_life() -> u32 {
    static LIVES: AtomicU32 = AtomicU32::new(0);
    LIVES.fetch_add(1, Relaxed)
}

/// A name for a new job.
pub fn random_job_name() -> String {
    format!("weft{:016x}", RandomState::new().hash_one(std::process::id()))
}

/// Numbers the ranks' machines, given a name for the machine of each.
fn number_machines(names: impl Iterator<Item = Result<Vec<u8>>>) -> Result<NodeMap> {
    let mut numbers = HashMap::new();
    let number = |name: Result<Vec<u8>>| {
        let next = numbers.len() as u32;
        Ok(*numbers.entry(name?).or_insert(next))
    };
    names.map(number).collect()
}

/// A number that the launcher left in the environment.
fn number<T: std::str::FromStr>(name: &str) -> Result<Option<T>> {
    let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else { return Ok(None) };
    let parsed = text.to_str().and_then(|text| text.trim().parse().ok());
    parsed.map(Some).ok_or_else(|| error!(Other, "the launcher set {name} to {text:?}, which is not a valid number"))
}

/// The exit status for an abort with `code`. Only eight bits survive, and a failure must not read as success.
pub fn exit_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

/// Ends this process without exit handlers, which might call MPI, but with what it has printed.
fn exit_now(code: i32, linger: impl FnOnce()) -> ! {
    // SAFETY: `alarm` has no precondition; it bounds the wait for a stream that another thread has locked. A null
    // stream asks `fflush` for all of them.
    unsafe {
        libc::alarm(4);
        libc::fflush(std::ptr::null_mut());
    }
    linger();
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(exit_status(code).into()) }
}

/// One rank's connection to its launcher.
pub trait Launcher: Send + Sync {
    /// This process's rank in the job.
    fn rank(&self) -> u32;

    /// The number of ranks in the job.
    fn size(&self) -> u32;

    /// The same on all ranks, and known without a fence. No other job has it, nor this one when it joins again.
    fn job_name(&self) -> String;

    /// Which of the job's programs this rank runs (`MPI_APPNUM`).
    fn program(&self) -> u32 {
        0
    }

    /// How many ranks there is room for, this job's included (`MPI_UNIVERSE_SIZE`).
    fn universe_size(&self) -> u32 {
        self.size()
    }

    /// The machine of each rank. Every rank calls it, as it may fence.
    fn node_map(&self) -> Result<NodeMap>;

    /// The same as a list, for tools.
    fn nodes(&self) -> Result<Vec<u32>> {
        Ok(self.node_map()?.iter().collect())
    }

    /// Publishes a value of any length under this rank and a short alphabetic `key`.
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits for every rank. What they put before is then visible. Weft's `mpiexec` fails it if a rank has exited.
    fn fence(&self) -> Result<()>;

    /// What `rank` put under `key` before the last fence.
    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>>;

    /// A descriptor that hangs up when the launcher is gone.
    fn lifeline(&self) -> Option<RawFd> {
        None
    }

    /// The line on which the launcher asks what this rank waits for, if it does.
    fn watcher(&self) -> Option<&dyn Watcher> {
        None
    }

    /// Whether it is another library's launcher, and has been told to let the ranks outlive each other.
    fn spares_survivors(&self) -> bool {
        deaths::foreign_launcher_spares_survivors()
    }

    /// For a job that survives: the line on which the launcher tells of deaths, if it does.
    fn death_notices(&self) -> Option<Box<dyn DeathNotices + '_>> {
        None
    }

    /// Whether the launcher makes the profile and the trace of a job that fails, from the files of [`Self::entrust_record`].
    fn salvages_records(&self) -> bool {
        false
    }

    /// Gives such a launcher the file in which this rank keeps its record.
    fn entrust_record(&self, _file: BorrowedFd<'_>) -> Result<()> {
        Err(error!(Intern, "this launcher takes no records"))
    }

    /// Whether all ranks of the job are threads of this process.
    fn is_in_process(&self) -> bool {
        false
    }

    /// The operating system that the rank runs on.
    fn system(&self) -> Arc<dyn System> {
        Arc::new(Linux)
    }

    /// Tells the launcher that this rank has finished with MPI.
    fn finalize(&self) -> Result<()>;

    /// Ends the whole job with this exit status. The caller has already printed why.
    fn abort(&self, status: i32) -> !;
}
