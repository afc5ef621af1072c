//! The part of `mpiexec` on each host: it starts that host's ranks, relays what they say, and outlives them all.
//!
//! A batch of ranks is one process group, which the kernel kills if the proxy dies. The proxy adopts whatever leaves
//! the group, and kills that too when the job ends; only a spawned job that has disconnected is waited for instead.

mod debuggers;
mod lines;
mod relay;
mod remote;
mod sockets;
mod spawn;
mod sweep;
mod unwind;
mod variables;

use std::collections::HashMap;
use std::io::{PipeWriter, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};
use weft_core::recording::{self, Record};

use self::lines::Relay;
pub use self::remote::serve;
use self::sockets::{Door, Sockets};
use self::spawn::Group;
use super::protocol::{Batch, FromProxy, ToProxy};
use super::signals;
use crate::topology::Topology;

/// How many pieces of output may be on their way to the printer. Beyond that the ranks' pipes fill, and they wait.
const OUTPUT_WINDOW: usize = 16;
const RECORD_PIECE: usize = 1 << 20;

/// Where a proxy's messages go.
pub type Report = Arc<dyn Fn(FromProxy) + Send + Sync>;

pub struct Proxy {
    report: Report,
    /// The ranks that have not been reaped.
    ranks: HashMap<Pid, u32>,
    group: Option<Group>,
    sockets: Sockets,
    output: Option<Relay>,
    /// Holds a token for each piece of output that is not yet printed.
    window: (SyncSender<()>, Receiver<()>),
    inputs: HashMap<u32, Sender<Vec<u8>>>,
    /// Children from before `exec`, such as the `tee` of `mpiexec > >(tee log)`. They are not the job's.
    strangers: Vec<Pid>,
    ends_spawned: Arc<AtomicBool>,
    /// When the ranks were killed, on their records' clock.
    finished_at: Option<u64>,
}

/// Lifts the limit on open files, since each rank takes four. Returns the old one, which the ranks get back.
///
/// Call it before any thread starts: it also grows the table of descriptors, which with threads costs the kernel
/// some milliseconds at each doubling.
pub fn raise_file_limit() -> Rlimit {
    static OLD: std::sync::OnceLock<Rlimit> = std::sync::OnceLock::new();
    *OLD.get_or_init(|| {
        let old = rustix::process::getrlimit(Resource::Nofile);
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: old.maximum, ..old });
        let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), old.maximum.unwrap_or(u64::MAX).min(4096) as i32 - 1);
        old
    })
}

impl Proxy {
    pub fn new(report: Report) -> Self {
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        Self {
            sockets: Sockets::new(report.clone()),
            report,
            ranks: HashMap::new(),
            group: None,
            output: None,
            window: mpsc::sync_channel(OUTPUT_WINDOW),
            inputs: HashMap::new(),
            strangers: sweep::own_children(&[]),
            ends_spawned: Arc::default(),
            finished_at: None,
        }
    }

    /// Call it from the main thread only: a rank is killed when the thread that started it ends.
    pub fn handle(&mut self, message: ToProxy) {
        match message {
            ToProxy::Printed => drop(self.window.1.try_recv()),
            ToProxy::EndSpawned => self.ends_spawned.store(true, Relaxed),
            ToProxy::SendRecord(rank) => self.send_record(rank),
            ToProxy::Signal(signal) => {
                // A rank may ignore Ctrl-Z. The launcher of a spawned job has to pass it on.
                self.signal_ranks(if signal == libc::SIGTSTP { libc::SIGSTOP } else { signal });
                sweep::spawned_launchers(&self.strangers)
                    .iter()
                    .for_each(|pid| signals::send(pid.as_raw_pid(), signal));
            }
            _ if self.finished_at.is_some() => {}
            ToProxy::Survey(levels) => {
                (self.report)(Topology::of_this_machine(&levels).map_or_else(failed, FromProxy::Surveyed))
            }
            ToProxy::Start(batch) => self.start(batch).unwrap_or_else(|error| (self.report)(failed(error))),
            ToProxy::Say { rank, channel, line } => self.sockets.say(rank, channel, line),
            ToProxy::Input { rank, bytes } if bytes.is_empty() => drop(self.inputs.remove(&rank)),
            ToProxy::Input { rank, bytes } => drop(self.inputs.get(&rank).map(|input| input.send(bytes))),
            ToProxy::Kill(victim) => {
                let processes = self.processes().into_iter().filter(|(rank, _)| *rank == victim);
                processes.for_each(|(_, pid)| signals::send(pid.as_raw_pid(), libc::SIGKILL));
            }
            ToProxy::AwaitWithoutLimit => {}
            ToProxy::TakeStacks => self.look_at_ranks(|ranks| FromProxy::Stacks(unwind::take_stacks(&ranks))),
            // At once, since the ranks that are left would soon complain of the one that has failed.
            ToProxy::FindDebuggers { .. } if !self.processes().iter().any(|(_, pid)| debuggers::is_traced(*pid)) => {
                (self.report)(FromProxy::Debugged(Vec::new()))
            }
            ToProxy::FindDebuggers { stop } => {
                self.look_at_ranks(move |ranks| FromProxy::Debugged(debuggers::find(&ranks, stop)))
            }
            ToProxy::Finish { patience } => self.finish(patience),
        }
    }

    /// Reports the ranks that have ended. Call it on SIGCHLD.
    pub fn reap(&mut self) {
        while self.finished_at.is_none()
            && let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG)
        {
            // A rank stops while its stack is taken.
            if status.stopped() {
                continue;
            }
            self.strangers.retain(|&stranger| stranger != pid);
            if let Some(rank) = self.ranks.remove(&pid) {
                (self.report)(FromProxy::Exited { rank, status: status.as_raw() });
            }
        }
    }

    fn start(&mut self, mut batch: Batch) -> Result<()> {
        variables::add_those_of_this_host(&mut batch)?;
        let mut group = Group::new().context("cannot start the ranks")?;
        // Without a door, only a rank whose sockets were closed on the way fails to start.
        let door = Door::open().ok();
        let (mut pipes, mut sockets) = (Vec::new(), Vec::new());
        // Ranks that did start are looked after even if a later one does not.
        let started =
            batch.ranks.iter().map(|launch| launch.rank).enumerate().try_for_each(|(index, rank)| -> Result<()> {
                let child =
                    group.spawn(&batch, index, door.as_ref()).with_context(|| format!("cannot start rank {rank}"))?;
                self.ranks.insert(child.pid, rank);
                self.sockets.set_process(rank, child.pid);
                sockets.extend(child.sockets.map(|(channel, socket)| (rank, channel, socket)));
                pipes.extend(child.pipes.map(|(stream, pipe)| (rank, stream, pipe)));
                child.input.map_or(Ok(()), |pipe| self.feed(rank, pipe))
            });
        self.group = Some(group);
        if started.is_ok() {
            (self.report)(FromProxy::Started);
        }
        let output = relay::output(pipes, batch.size == 1, self.window.0.clone(), self.report.clone());
        let listening = output.map(|relay| self.output = Some(relay)).and_then(|()| self.sockets.listen(sockets, door));
        started.and(listening.context("cannot listen to the ranks"))
    }

    fn feed(&mut self, rank: u32, mut pipe: PipeWriter) -> Result<()> {
        let (sender, pieces) = mpsc::channel::<Vec<u8>>();
        let report = self.report.clone();
        self.inputs.insert(rank, sender);
        let feeder = move || {
            let written = pieces.iter().map_while(|piece| pipe.write_all(&piece).ok());
            written.for_each(|()| report(FromProxy::InputTaken { rank, is_open: true }));
            report(FromProxy::InputTaken { rank, is_open: false });
        };
        thread::Builder::new().spawn(feeder)?;
        Ok(())
    }

    /// Each running rank, and its process that calls MPI.
    fn processes(&self) -> Vec<(u32, Pid)> {
        let process = |child: Pid, rank| {
            self.sockets.process(rank).filter(|pid| *pid == child || sweep::is_ours(*pid)).unwrap_or(child)
        };
        self.ranks.iter().map(|(child, rank)| (*rank, process(*child, *rank))).collect()
    }

    /// Reports what `look` finds of those. It gets a thread, whose end lets go of all that it traces.
    fn look_at_ranks(&self, look: impl FnOnce(Vec<(u32, Pid)>) -> FromProxy + Send + 'static) {
        let (ranks, report) = (self.processes(), self.report.clone());
        // Without a thread there is no answer, and the supervisor goes on after a while.
        let _ = thread::Builder::new().spawn(move || report(look(ranks)));
    }

    /// Signals each rank, and what it has started, once.
    fn signal_ranks(&self, signal: i32) {
        let (mut signalled, ours) = (Vec::new(), self.group.as_ref().and_then(|group| group.leader));
        for &pid in self.ranks.keys() {
            // A rank under `timeout` or `setsid` leads a group of its own.
            match rustix::process::getpgid(Some(pid)) {
                Ok(group) if signalled.contains(&group) => {}
                Ok(group) if group == pid || Some(group) == ours => {
                    signalled.push(group);
                    signals::send(-group.as_raw_pid(), signal);
                }
                _ => signals::send(pid.as_raw_pid(), signal),
            }
        }
    }

    fn finish(&mut self, patience: Duration) {
        // Stopped first, no rank lives to see another die and complain of it.
        self.signal_ranks(libc::SIGSTOP);
        self.signal_ranks(libc::SIGKILL);
        self.ranks.clear();
        self.finished_at = Some(recording::now());
        let (strangers, group, output) = (self.strangers.clone(), self.group.take(), self.output.take());
        let (sockets, ends_spawned, report) = (self.sockets.clone(), self.ends_spawned.clone(), self.report.clone());
        let finisher = move || {
            sweep::kill_all_but_spawned(&strangers, patience);
            drop(group);
            sockets.drain();
            sweep::await_spawned(&strangers, &ends_spawned, || report(FromProxy::AwaitingSpawned));
            output.into_iter().for_each(Relay::drain);
            report(FromProxy::Finished { recorded: sockets.recorded_ranks() });
        };
        if thread::Builder::new().spawn(finisher).is_err() {
            (self.report)(FromProxy::Finished { recorded: Vec::new() });
        }
    }

    fn send_record(&self, rank: u32) {
        let record =
            self.sockets.take_record(rank).zip(self.finished_at).and_then(|(file, ended)| Record::salvage(file, ended));
        let bytes = record.map(|record| record.to_bytes()).unwrap_or_default();
        bytes.chunks(RECORD_PIECE).chain([&[][..]]).for_each(|piece| (self.report)(FromProxy::Record(piece.into())));
    }
}

fn failed(error: anyhow::Error) -> FromProxy {
    let status = error.downcast_ref::<spawn::Unrunnable>().map_or(1, spawn::Unrunnable::status);
    FromProxy::Failed { cause: format!("{error:#}"), status }
}
