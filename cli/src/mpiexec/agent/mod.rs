//! The part of `mpiexec` on each host: it starts that host's ranks, relays what they say, and outlives them all.
//!
//! A batch of ranks is one process group, which the kernel kills if the agent dies. The agent adopts whatever leaves
//! the group, and kills that too when the job ends.

mod binding;
mod relay;
mod remote;
mod spawn;

use std::collections::HashMap;
use std::io::{PipeWriter, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};

use self::relay::Relay;
pub use self::remote::serve;
use self::spawn::Group;
use super::protocol::{Batch, Channel, Event, Order};
use super::signals;

/// How many pieces of output may be on their way to the printer. Beyond that the ranks' pipes fill, and they wait.
const OUTPUT_WINDOW: usize = 16;

/// Where an agent's events go.
pub type Report = Arc<dyn Fn(Event) + Send + Sync>;

pub struct Agent {
    report: Report,
    /// The ranks that have not been reaped.
    ranks: HashMap<Pid, u32>,
    groups: Vec<Group>,
    sockets: HashMap<(u32, Channel), Arc<UnixStream>>,
    relays: Vec<Relay>,
    /// Holds a token for each piece of output that is not yet printed.
    window: (SyncSender<()>, Receiver<()>),
    input: Option<Sender<Vec<u8>>>,
    /// Children from before `exec`, such as the `tee` of `mpiexec > >(tee log)`. They are not the job's.
    strangers: Vec<Pid>,
    finishing: bool,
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

impl Agent {
    pub fn new(report: Report) -> Self {
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        Self {
            report,
            ranks: HashMap::new(),
            groups: Vec::new(),
            sockets: HashMap::new(),
            relays: Vec::new(),
            window: mpsc::sync_channel(OUTPUT_WINDOW),
            input: None,
            strangers: children(),
            finishing: false,
        }
    }

    /// Call it from the main thread only: a rank is killed when the thread that started it ends.
    pub fn obey(&mut self, order: Order) {
        match order {
            Order::Printed => drop(self.window.1.try_recv()),
            _ if self.finishing => {}
            Order::Start(batch) => {
                if let Err(error) = self.start(&batch) {
                    let status = error.downcast_ref::<spawn::Unrunnable>().map_or(1, spawn::Unrunnable::status);
                    (self.report)(Event::Failed { cause: format!("{error:#}"), status });
                }
            }
            Order::Say { rank, channel, line } => {
                // A rank that has died, or does not read, loses the socket; its end is reported in due course.
                if let Some(socket) = self.sockets.get(&(rank, channel))
                    && (&**socket).write_all((line + "\n").as_bytes()).is_err()
                {
                    let _ = socket.shutdown(std::net::Shutdown::Write);
                }
            }
            Order::Input(bytes) if bytes.is_empty() => self.input = None,
            Order::Input(bytes) => self.input.iter().for_each(|input| _ = input.send(bytes.clone())),
            Order::Signal(signal) => self.signal(signal),
            Order::Finish { patience } => self.finish(patience),
        }
    }

    /// Reports the ranks that have ended. Call it on SIGCHLD.
    pub fn reap(&mut self) {
        while !self.finishing
            && let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG)
        {
            self.strangers.retain(|&stranger| stranger != pid);
            if let Some(rank) = self.ranks.remove(&pid) {
                (self.report)(Event::Exited { rank, status: status.as_raw() });
            }
        }
    }

    fn start(&mut self, batch: &Batch) -> Result<()> {
        let processors = binding::choose(batch)?;
        let mut group = Group::new().context("cannot start the ranks")?;
        let (mut pipes, mut sockets) = (Vec::new(), Vec::new());
        // Ranks that did start are looked after even if a later one does not.
        let started = batch.ranks.iter().enumerate().try_for_each(|(index, &(rank, _))| -> Result<()> {
            let processors = processors.as_ref().map(|sets| &sets[index][..]);
            let child = group.spawn(batch, index, processors).with_context(|| format!("cannot start rank {rank}"))?;
            self.ranks.insert(child.pid, rank);
            for (channel, socket) in child.sockets {
                let socket = Arc::new(socket);
                self.sockets.insert((rank, channel), socket.clone());
                sockets.push((rank, channel, socket));
            }
            pipes.extend(child.pipes.map(|(stream, pipe)| (rank, stream, pipe)));
            if batch.report_bindings {
                (self.report)(Event::Note(format!("rank {rank} {}", binding::describe(processors))));
            }
            child.input.map_or(Ok(()), |pipe| self.feed(pipe))
        });
        self.groups.push(group);
        let relays = relay::sockets(sockets, self.report.clone())
            .and_then(|()| relay::output(pipes, batch.prompts, self.window.0.clone(), self.report.clone()));
        let relays = relays.map(|relay| self.relays.push(relay)).context("cannot listen to the ranks");
        started.and(relays)
    }

    fn feed(&mut self, mut pipe: PipeWriter) -> Result<()> {
        let (sender, pieces) = mpsc::channel::<Vec<u8>>();
        let report = self.report.clone();
        self.input = Some(sender);
        let feeder = move || {
            pieces.iter().map_while(|piece| pipe.write_all(&piece).ok()).for_each(|()| report(Event::InputTaken))
        };
        thread::Builder::new().spawn(feeder)?;
        Ok(())
    }

    /// Signals each rank, and what it has started, once.
    fn signal(&self, signal: i32) {
        let mut signalled = Vec::new();
        for &pid in self.ranks.keys() {
            // A rank under `timeout` or `setsid` leads a group of its own.
            match rustix::process::getpgid(Some(pid)) {
                Ok(group) if signalled.contains(&group) => {}
                Ok(group) if group == pid || self.groups.iter().any(|ours| ours.leader == Some(group)) => {
                    signalled.push(group);
                    signals::send(-group.as_raw_pid(), signal);
                }
                _ => signals::send(pid.as_raw_pid(), signal),
            }
        }
    }

    fn finish(&mut self, patience: Duration) {
        // Stopped first, no rank lives to see another die and complain of it.
        self.signal(libc::SIGSTOP);
        self.signal(libc::SIGKILL);
        self.finishing = true;
        let (strangers, groups) = (self.strangers.clone(), std::mem::take(&mut self.groups));
        let (relays, report) = (std::mem::take(&mut self.relays), self.report.clone());
        let finisher = move || {
            sweep(&strangers, patience);
            drop(groups);
            relays.into_iter().for_each(Relay::drain);
            report(Event::Finished);
        };
        if thread::Builder::new().spawn(finisher).is_err() {
            (self.report)(Event::Finished);
        }
    }
}

/// Waits `patience` for this process's children to end, then kills them and each generation that it adopts.
fn sweep(strangers: &[Pid], patience: Duration) {
    // One that is stuck in the kernel, or runs as another user, cannot be waited for without end.
    const KILLING_TIME: Duration = Duration::from_secs(3);
    let began = Instant::now();
    while began.elapsed() < patience + KILLING_TIME {
        let mut left = children();
        left.retain(|pid| !strangers.contains(pid));
        if left.is_empty() {
            return;
        }
        for pid in left {
            if began.elapsed() >= patience {
                signals::send(pid.as_raw_pid(), libc::SIGKILL);
            }
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::NOHANG);
        }
        thread::sleep(Duration::from_millis(1));
    }
}

fn children() -> Vec<Pid> {
    let list = fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id())).unwrap_or_default();
    list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
