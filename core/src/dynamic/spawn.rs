//! Spawning. The root runs Weft's own `mpiexec` as its child, whatever started the root itself, and the new job
//! connects to a port whose name it finds in its environment.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use weft_backend::registry::installed_program;

use super::port::Port;
use crate::launch::wire::{LAUNCHER_PID, PARENT};
use crate::process::lock;
use crate::{Class, Comm, Process, Rank, Result, error};

/// Whether another job spawned this one.
pub fn is_spawned() -> bool {
    std::env::var_os(PARENT).is_some()
}

/// One program of a job to spawn.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub command: OsString,
    pub arguments: Vec<OsString>,
    pub ranks: usize,
    /// The standard's keys `wdir`, `path` and `host`, and `hostfile` and `env`. Any other is ignored.
    pub hints: Vec<(String, String)>,
}

impl Comm {
    /// `MPI_Comm_spawn_multiple`. Only the root calls `programs`.
    pub fn spawn(&self, root: Rank, programs: impl FnOnce() -> Result<Vec<Program>>) -> Result<Self> {
        let process = self.process();
        self.bridge(root, Class::Spawn, || {
            let (programs, port) = (programs()?, Port::open(process)?);
            let mut launcher = launch(&programs, port.name())?;
            let first = programs[0].command.display();
            let line = port.accept(process, || match launcher.try_wait() {
                Ok(None) => Ok(()),
                Ok(Some(status)) => Err(error!(Spawn, "{first} ended before MPI_Init, with {status}")),
                Err(cause) => Err(error!(Spawn, "the launcher of {first} is gone: {cause}")),
            })?;
            let mut spawned = lock(&process.relations().spawned);
            spawned.retain_mut(|earlier| !earlier.try_wait().is_ok_and(|status| status.is_some_and(|it| it.success())));
            spawned.push(launcher);
            Ok(line.into_talk(process))
        })
    }
}

impl Process {
    /// Connects to the job that spawned this one, if one did. Every rank calls it once, right after it has started.
    pub fn meet_parent(&self) -> Result<Option<Comm>> {
        std::env::var(PARENT).ok().map(|port| self.world().connect(Rank(0), || Ok(port))).transpose()
    }
}

fn launch(programs: &[Program], port: &str) -> Result<Child> {
    if programs.is_empty() || programs.iter().any(|program| program.ranks == 0) {
        return Err(error!(Arg, "a spawn needs at least one program, and one rank for each"));
    }
    let mpiexec = installed_program("mpiexec");
    let mpiexec = mpiexec.ok_or_else(|| error!(Spawn, "Weft's mpiexec is not beside its library, nor on the PATH"))?;
    let mut command = Command::new(&mpiexec);
    command.args(["--spawned", "--bind-to=none"]).env(PARENT, port).stdin(Stdio::null());
    // The new job is not part of this one's allocation, and has another launcher.
    let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in inherited.filter(|name| ["PMI_", "PMIX_", "SLURM_"].iter().any(|prefix| name.starts_with(prefix))) {
        command.env_remove(name);
    }
    for (place, program) in programs.iter().enumerate() {
        command.args((place > 0).then_some(":")).arg(format!("-n={}", program.ranks));
        let mut file = program.command.clone();
        for (key, value) in &program.hints {
            match key.as_str() {
                "wdir" | "host" | "hostfile" => drop(command.arg(format!("--{key}={}", value.trim()))),
                "env" => drop(command.args(value.lines().map(|variable| format!("--env={variable}")))),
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
    crate::memory::without_copies(|| command.spawn())
        .map_err(|cause| error!(Spawn, "cannot run {}: {cause}", mpiexec.display()))
}

/// The cores of the launcher, since this rank may be bound to one of them.
fn unbound() -> CpuSet {
    let launcher = std::env::var(LAUNCHER_PID).ok().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
    sched_getaffinity(launcher).or_else(|_| sched_getaffinity(None)).unwrap_or_default()
}

pub fn await_end(mut launcher: Child) -> Result<()> {
    match launcher.wait() {
        Ok(status) if !status.success() => Err(error!(Spawn, "a job that this rank spawned ended with {status}")),
        // A program that reaps all its children has taken the status.
        _ => Ok(()),
    }
}
