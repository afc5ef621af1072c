//! Spawning. The root runs Weft's own `mpiexec` as its child, whatever started the root itself, and the new job
//! connects to a port whose name it finds in its environment.
//!
//! That `mpiexec` ends its job if the root ends first, unless the root has released it in `MPI_Comm_disconnect`.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Mutex, Once};
use std::time::Duration;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use weft_backend::registry::installed_program;

use super::Relations;
use super::port::Port;
use crate::launch::wire::{LAUNCHER_PID, PARENT, SPAWNED_FLAG, send_line};
use crate::sync::lock;
use crate::{Class, Comm, Peer, Process, Rank, Result, error};

/// One program of a job to spawn.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub command: OsString,
    pub arguments: Vec<OsString>,
    pub ranks: usize,
    /// The standard's keys `wdir`, `path`, `host` and `mpi_initial_errhandler`, and `hostfile` and `env`. Any other is ignored.
    pub hints: Vec<(OsString, OsString)>,
}

/// What a spawn gives each of its callers.
pub struct Spawn {
    /// How many ranks the root asked for.
    pub ranks: usize,
    pub children: Result<Comm>,
}

/// A job that this rank has spawned.
pub(super) struct Spawned {
    launcher: Child,
    /// Its rank 0, and the socket to its launcher, until the jobs have disconnected.
    connection: Option<(Peer, UnixStream)>,
}

impl Comm {
    /// `MPI_Comm_spawn_multiple`. Only the root calls `programs`.
    pub fn spawn(&self, root: Rank, programs: impl FnOnce() -> Result<Vec<Program>>) -> Result<Spawn> {
        self.check_intra()?;
        self.group().checked_peer(root)?;
        let (process, mut at_root) = (self.process(), Vec::new());
        let total = (self.rank() == root).then(|| {
            at_root = programs()?;
            if at_root.is_empty() || at_root.iter().any(|program| program.ranks == 0) {
                return Err(error!(Arg, "a spawn needs at least one program, and one rank for each"));
            }
            Ok(at_root.iter().map(|program| program.ranks).sum::<usize>().to_ne_bytes().into())
        });
        let ranks = bytemuck::pod_read_unaligned(&self.announce(root, Class::Spawn, total)?);
        let mut started = None;
        let children = self.bridge(root, Class::Spawn, || {
            let (port, first) = (Port::open(process)?, at_root[0].command.display());
            let (launcher, _) = started.insert(launch(process, &at_root, port.name())?);
            let line = port.accept(process, || match launcher.try_wait() {
                Ok(None) => Ok(()),
                Ok(Some(status)) => Err(error!(Spawn, "{first} ended before MPI_Init, with {status}")),
                Err(cause) => Err(error!(Spawn, "the launcher of {first} is gone: {cause}")),
            })?;
            Ok(line.into_talk(process))
        });
        if let Some((launcher, socket)) = started {
            // After a failure the socket closes here, which ends whatever did start.
            let connection = children.as_ref().ok().map(|children| (children.targets().peer(Rank(0)), socket));
            let relations = process.relations();
            let mut spawned = lock(&relations.spawned);
            spawned.retain_mut(|earlier| !earlier.is_over());
            spawned.push(Spawned { launcher, connection });
        }
        Ok(Spawn { ranks, children })
    }
}

impl Relations {
    /// Lets those of `jobs` that this rank spawned outlive it.
    pub(super) fn release_spawned(&self, jobs: &[Peer]) {
        for spawned in lock(&self.spawned).iter_mut() {
            if let Some((_, socket)) = spawned.connection.take_if(|(job, _)| jobs.contains(job)) {
                // It fails only if that job has ended.
                let _ = send_line(&socket, "");
            }
        }
    }
}

impl Spawned {
    /// Whether the job has ended, and leaves `MPI_Finalize` nothing to report.
    fn is_over(&mut self) -> bool {
        let status = self.launcher.try_wait();
        status.is_ok_and(|status| status.is_some_and(|status| status.success() || self.connection.is_none()))
    }

    /// Waits for a job that is still connected, and fails if that did.
    pub(super) fn await_end(mut self, process: &Process) -> Result<()> {
        if self.connection.is_none() {
            // Weft's `mpiexec` waits for the job. Other launchers would kill it once their own ranks had ended.
            if !self.is_over() && !process.launcher().is_in_process() && std::env::var_os(LAUNCHER_PID).is_none() {
                await_at_exit(self.launcher);
            }
            return Ok(());
        }
        match self.launcher.wait() {
            Ok(status) if !status.success() && !process.survives() => {
                Err(error!(Spawn, "a job that this rank spawned ended with {status}"))
            }
            // A program that reaps all its children has taken the status.
            _ => Ok(()),
        }
    }
}

fn await_at_exit(launcher: Child) {
    static LAUNCHERS: Mutex<Vec<Child>> = Mutex::new(Vec::new());
    static REGISTER: Once = Once::new();
    extern "C" fn await_all() {
        // SAFETY: a null stream asks for all of them.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        lock(&LAUNCHERS).iter_mut().for_each(|launcher| drop(launcher.wait()));
    }
    lock(&LAUNCHERS).push(launcher);
    // SAFETY: the library is linked so that it is never unloaded.
    REGISTER.call_once(|| _ = unsafe { libc::atexit(await_all) });
}

impl Process {
    /// Connects to the job that spawned this one, if one did. Every rank calls it once, right after it has started.
    pub fn meet_parent(&self) -> Result<Option<Comm>> {
        let meet =
            |port| self.await_job().and_then(|()| self.world().connect(Rank(0), || Ok((port, Some(Duration::MAX)))));
        std::env::var(PARENT).ok().map(meet).transpose()
    }
}

/// Returns the new job's launcher, and the socket that is its standard input.
fn launch(process: &Process, programs: &[Program], port: &str) -> Result<(Child, UnixStream)> {
    let mpiexec = installed_program("mpiexec");
    let mpiexec = mpiexec.ok_or_else(|| error!(Spawn, "Weft's mpiexec is not beside its library, nor on the PATH"))?;
    let mut command = Command::new(&mpiexec);
    let (socket, far) = UnixStream::pair().map_err(|cause| error!(Spawn, "cannot make a socket: {cause}"))?;
    command.args([SPAWNED_FLAG, "--bind-to=none"]).env(PARENT, port).stdin(OwnedFd::from(far));
    command.args(process.survives().then_some("--with-ft=ulfm"));
    // A launcher kills a rank's whole process group. Without one, that group is the terminal's, and Ctrl-C should reach it.
    if !process.launcher().is_in_process() {
        command.process_group(0);
    }
    // The new job has another launcher.
    let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in inherited.filter(|name| ["PMI_", "PMIX_"].iter().any(|prefix| name.starts_with(prefix))) {
        command.env_remove(name);
    }
    for (place, program) in programs.iter().enumerate() {
        command.args((place > 0).then_some(":")).arg(format!("-n={}", program.ranks));
        let mut file = program.command.clone();
        for (key, value) in &program.hints {
            let option =
                |name: &str, bytes| OsString::from_iter([format!("--{name}=").as_ref(), OsStr::from_bytes(bytes)]);
            let (trimmed, lines) = (value.as_bytes().trim_ascii(), value.as_bytes().split(|byte| *byte == b'\n'));
            let lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).filter(|line| !line.is_empty());
            match key.to_str().unwrap_or_default() {
                name @ ("wdir" | "host" | "hostfile") => drop(command.arg(option(name, trimmed))),
                "mpi_initial_errhandler" => drop(command.arg(option("initial-errhandler", trimmed))),
                "env" => drop(command.args(lines.map(|variable| option("env", variable)))),
                "path" if !file.as_encoded_bytes().contains(&b'/') => {
                    let found = std::env::split_paths(value).map(|folder| folder.join(&file)).find(|it| it.is_file());
                    file = found.map_or(file, Into::into);
                }
                _ => {}
            }
        }
        command.args(
            [&file].into_iter().chain(&program.arguments).map(|word| OsString::from_iter([OsStr::new("\\"), word])),
        );
    }
    let cores = unbound();
    // SAFETY: the closure makes one system call, which is safe after `fork`.
    unsafe { command.pre_exec(move || Ok(sched_setaffinity(None, &cores)?)) };
    let launcher = crate::memory::without_copies(|| command.spawn())
        .map_err(|cause| error!(Spawn, "cannot run {}: {cause}", mpiexec.display()))?;
    Ok((launcher, socket))
}

/// The cores of the launcher, since this rank may be bound to one of them.
fn unbound() -> CpuSet {
    let launcher = std::env::var(LAUNCHER_PID).ok().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
    sched_getaffinity(launcher).or_else(|_| sched_getaffinity(None)).unwrap_or_default()
}
