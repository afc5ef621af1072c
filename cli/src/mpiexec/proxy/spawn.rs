//! Starts one rank: its program, environment, descriptors and processors.

use std::fmt;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Resource, Signal};
use rustix::thread::CpuSet;
use weft_core::launch::fuse;
use weft_core::launch::wire::{LAUNCHER_PID, REJOIN, WATCH_FD};

use super::sockets::Door;
use crate::mpiexec::environment::UNIVERSE_SIZE;
use crate::mpiexec::program::Program;
use crate::mpiexec::protocol::{Batch, Channel, Launch, Stdin, Stream};
use crate::mpiexec::signals;

/// The proxy's side of a running rank.
pub struct Child {
    pub pid: Pid,
    pub sockets: [(Channel, UnixStream); 2],
    pub pipes: [(Stream, PipeReader); 2],
    pub input: Option<PipeWriter>,
}

/// The process group of a batch. It is killed when this value goes, even with the proxy by SIGKILL: the ranks inherit
/// the reading end of a `fuse`.
pub struct Group {
    pub leader: Option<Pid>,
    _held: PipeWriter,
    fuse: PipeReader,
}

/// A program that `exec` refused.
#[derive(Debug)]
pub struct Unrunnable(PathBuf, io::Error);

impl Unrunnable {
    /// As a shell has it.
    pub fn status(&self) -> u8 {
        if self.1.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for Unrunnable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.0.display(), self.1)
    }
}

impl std::error::Error for Unrunnable {}

impl Group {
    pub fn new() -> io::Result<Self> {
        io::pipe().map(|(fuse, held)| Self { leader: None, _held: held, fuse })
    }

    /// Starts the batch's `index`th rank.
    pub fn spawn(&mut self, batch: &Batch, index: usize, door: Option<&Door>) -> Result<Child> {
        let Launch { rank, program, ref processors, stdin } = batch.ranks[index];
        let program = batch.programs.get(program as usize).context("it has no program")?;
        let (name, arguments) = program.command.split_first().context("it has no program")?;
        ensure!(program.folder.is_dir(), "there is no folder {}", program.folder.display());
        // A rank that is given no PATH is still looked for on the proxy's.
        let on_own_path = || Program { environment: Vec::new(), ..program.clone() }.locate(&batch.environment);
        let path = program.locate(&batch.environment).or_else(on_own_path).unwrap_or_else(|| name.into());
        let mut command = Command::new(&path);
        command.arg0(name).args(arguments).current_dir(&program.folder);
        for (name, value) in batch.environment.iter().chain(&program.environment) {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if program.folder != program.origin {
            command.env("PWD", &program.folder);
        }

        let crowded = "this host has too few descriptors for so many ranks (see `ulimit -Hn`)";
        let [(pmi, far_pmi), (watch, far_watch)] = [socket_pair().context(crowded)?, socket_pair().context(crowded)?];
        let [(out, far_out), (err, far_err)] = [io::pipe().context(crowded)?, io::pipe().context(crowded)?];
        let (far_input, input) = (stdin == Stdin::Relayed).then(io::pipe).transpose()?.unzip();
        let unrelayed = if stdin == Stdin::Inherited { Stdio::inherit } else { Stdio::null };
        command.stdin(far_input.map_or_else(unrelayed, Stdio::from)).stdout(far_out).stderr(far_err);
        for (name, value) in [
            ("PMI_FD", far_pmi.as_raw_fd() as u32),
            ("PMI_RANK", rank),
            ("PMI_SIZE", batch.size),
            ("MPI_LOCALRANKID", index as u32),
            ("MPI_LOCALNRANKS", batch.ranks.len() as u32),
            ("OMPI_COMM_WORLD_RANK", rank),
            ("OMPI_COMM_WORLD_SIZE", batch.size),
            ("OMPI_COMM_WORLD_LOCAL_RANK", index as u32),
            ("OMPI_COMM_WORLD_NODE_RANK", index as u32),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", batch.ranks.len() as u32),
            (UNIVERSE_SIZE, batch.universe_size),
            (LAUNCHER_PID, std::process::id()),
            (WATCH_FD, far_watch.as_raw_fd() as u32),
        ] {
            command.env(name, value.to_string());
        }
        command.env(
            REJOIN,
            door.map(|door| door.directions(rank, [&far_pmi, &far_watch], &self.fuse)).transpose()?.unwrap_or_default(),
        );

        let inherited = [far_pmi.as_raw_fd(), far_watch.as_raw_fd(), self.fuse.as_raw_fd()];
        let affinity = processors.as_ref().map(|processors| {
            let mut set = CpuSet::new();
            processors.iter().for_each(|&processor| set.set(processor));
            set
        });
        let files = super::raise_file_limit();
        let prepare = move || {
            signals::prepare_child(Signal::KILL)?;
            for descriptor in inherited {
                // SAFETY: the parent keeps these open until the child has started.
                rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, rustix::io::FdFlags::empty())?;
            }
            affinity.iter().try_for_each(|set| rustix::thread::sched_setaffinity(None, set))?;
            Ok(rustix::process::setrlimit(Resource::Nofile, files)?)
        };
        // SAFETY: `prepare` only makes system calls, which is safe after `fork`.
        unsafe { command.process_group(Pid::as_raw(self.leader)).pre_exec(prepare) };
        let pid = Pid::from_child(&command.spawn().map_err(|cause| Unrunnable(path, cause))?);
        if self.leader.is_none() {
            self.leader = Some(pid);
            fuse::arm(self.fuse.as_fd(), -pid.as_raw_pid());
        }
        let (sockets, pipes) =
            ([(Channel::Pmi, pmi), (Channel::Watch, watch)], [(Stream::Out, out), (Stream::Err, err)]);
        Ok(Child { pid, sockets, pipes, input })
    }
}

fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (near, far) = UnixStream::pair()?;
    super::sockets::prepare(&near)?;
    Ok((near, far))
}
