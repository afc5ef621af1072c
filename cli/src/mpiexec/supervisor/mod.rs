//! Runs a job from start to end. One thread takes every [`Event`] from one queue, and never waits on a rank, a host or
//! the output. It only routes: PMI to the [`Server`], snapshots to the [`Probe`], and endings to the [`JobState`].

mod inspection;
mod start;
mod survival;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use weft_core::deadlock::{Finding, QUESTION};
use weft_core::launch::name_ranks;
use weft_core::launch::wire::field;

use self::inspection::Inspection;
use self::survival::Obituary;
use super::deadlock::{Duty, Probe};
use super::event::Event;
use super::failure::Failure;
use super::input::{self, Input};
use super::options::Options;
use super::output::{self, Text};
use super::plan::{Plan, Request};
use super::pmi::{Answer, Server};
use super::protocol::{Channel, FromProxy, ToProxy};
use super::proxies::{CLOSING_TIME, Proxies};
use super::state::{JobState, Step};
use super::{foreign, mpir, signals};
use crate::topology::Topology;

struct Supervisor<'a> {
    options: &'a Options,
    request: Request<'a>,
    /// This, and all that has a part for each rank, is made again once the hosts have reported their parts.
    plan: Plan,
    machines: Vec<Topology>,
    /// How many hosts have yet to start their ranks; `None` until they have been told to.
    starting: Option<usize>,
    proxies: Proxies,
    server: Server,
    probe: Probe,
    state: JobState,
    processes: mpir::Table,
    inspection: Inspection,
    obituary: Obituary,
    input: Option<Input>,
    failure_is_shown: bool,
    inbox: &'a Receiver<Event>,
    events: Sender<Event>,
    printer: Sender<Text>,
}

/// Returns the job's exit status.
pub fn run(options: &Options) -> Result<u8> {
    let (request, time_limit) = (Request::new(options)?, options.job.time_limit()?);
    let plan = request.plan(&[])?;
    let (events, inbox) = mpsc::channel();
    let sender = events.clone();
    signals::listen(move |signal| drop(sender.send(Event::Signal(signal))))?;
    let printer = output::start(options.layout.clone(), events.clone())?;
    if options.job.spawned {
        input::watch_parent(events.clone())?;
    }
    let mut supervisor = Supervisor {
        options,
        request,
        machines: vec![Topology::default(); plan.hosts.len()],
        starting: None,
        proxies: Proxies::open(&plan.hosts, &options.job, &events, &printer)?,
        server: Server::new(String::new(), &[], 0),
        probe: Probe::new(0),
        state: JobState::new(time_limit, options.job.on_death(), Instant::now()),
        processes: mpir::Table::new([].into_iter()),
        inspection: Inspection::default(),
        obituary: Obituary::default(),
        input: None,
        failure_is_shown: false,
        plan,
        inbox: &inbox,
        events,
        printer,
    };
    if let Some(name) = options.job.mca.first() {
        supervisor.note(&format!("ignoring --mca {name}, a setting of Open MPI; `weft info` lists Weft's"));
    }
    supervisor.proxies.send_all(|| ToProxy::Survey(options.placement.levels()));
    Ok(supervisor.supervise())
}

impl Supervisor<'_> {
    fn supervise(mut self) -> u8 {
        let all_printed = loop {
            let (now, probe_time) = (Instant::now(), self.probe.due().filter(|_| self.is_under_way()));
            match self.state.next_step(now, self.proxies.is_idle()) {
                Some(Step::TimeLimit) => {
                    self.end_spawned_jobs();
                    if self.is_under_way() { self.take_picture() } else { self.state.end() }
                }
                Some(Step::Sweep(patience)) => {
                    self.inspect_before_sweep();
                    self.proxies.send_all(|| ToProxy::Finish { patience });
                }
                Some(Step::Flush) => {
                    self.salvage_records();
                    self.proxies.close(CLOSING_TIME);
                    self.show_ending();
                    let _ = self.printer.send(Text::End);
                }
                Some(Step::Leave) => {
                    self.proxies.close(Duration::ZERO);
                    break false;
                }
                None if probe_time.is_some_and(|time| time <= now) => {
                    let duty = self.probe.duty();
                    self.perform(duty);
                }
                None if self.obituary.due().is_some_and(|time| time <= now) => self.end_the_accused(now),
                None => {
                    let due = self.state.due().into_iter().chain(probe_time).chain(self.obituary.due()).min();
                    match self.inbox.recv_timeout(due.map_or(Duration::MAX, |time| time.duration_since(now))) {
                        Ok(Event::AllPrinted) => break true,
                        Ok(event) => self.handle(event),
                        Err(_) => {}
                    }
                }
            }
        };
        let Some(failure) = self.state.failure() else { return 0 };
        // It came while the last output was being written, or that output is stuck.
        if !all_printed || !self.failure_is_shown {
            output::try_note(&failure.message);
        }
        failure.status
    }

    /// Whether the ranks have been started, and not yet told to stop.
    fn is_under_way(&self) -> bool {
        self.state.is_running() && self.starting.is_some()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Proxy(host, message) => self.handle_proxy(host, message),
            Event::Lost(host, cause) => self.lose(host, &cause),
            Event::Signal(signal) => self.handle_signal(signal),
            Event::Input(bytes) => {
                for rank in self.input.iter_mut().flat_map(Input::pass_on) {
                    self.proxies
                        .send(self.plan.places[rank as usize].host, ToProxy::Input { rank, bytes: bytes.clone() });
                }
            }
            Event::Unreadable(cause) => {
                self.state.fail(Failure::new(1, format!("cannot read standard input: {cause}")))
            }
            Event::Printed(host) => self.proxies.send(host, ToProxy::Printed),
            Event::Unprintable(file, cause) => {
                self.end_spawned_jobs();
                self.state.fail(Failure::of_output(&file, &cause));
            }
            Event::Orphaned if self.state.survives() => {}
            Event::Orphaned => {
                self.state.fail(Failure::new(1, "the job that spawned this one has ended, and had not disconnected"))
            }
            Event::AllPrinted => {}
        }
    }

    fn handle_proxy(&mut self, host: u32, message: FromProxy) {
        let is_own = |rank: &u32| {
            self.starting.is_some() && self.plan.places.get(*rank as usize).is_some_and(|place| place.host == host)
        };
        if let Some(rank) = message.rank().filter(|rank| !is_own(rank)) {
            return self.lose(host, &io::Error::other(format!("it spoke for rank {rank}, which is not its own")));
        }
        match message {
            // No rank starts until every host has answered, so an unreachable one leaves no half-run job.
            FromProxy::Surveyed(machine) => {
                self.machines[host as usize] = machine;
                if self.state.is_running() && self.proxies.welcome(host) {
                    self.start().unwrap_or_else(|error| self.state.fail(Failure::new(1, format!("{error:#}"))));
                }
            }
            FromProxy::Process { rank, pid } => self.processes.set_pid(rank, pid),
            FromProxy::Started => self.count_started(),
            FromProxy::Said { rank, channel: Channel::Pmi, line } => self.serve(rank, &line),
            FromProxy::Said { rank, channel: Channel::Watch, line } => match self.probe.hear(rank, &line) {
                Some(Finding::Deadlock(report)) if self.state.is_running() => {
                    self.inspection.is_deadlocked = true;
                    self.state.fail(Failure::new(1, report));
                }
                Some(Finding::Standstill(report)) => self.note(&report),
                _ => {}
            },
            FromProxy::Said { rank, channel: Channel::Deaths, line } => self.hear_of_death(rank, &line),
            FromProxy::Output { rank, stream, bytes } => {
                _ = self.printer.send(Text::Output { host, rank, stream, bytes })
            }
            FromProxy::InputTaken { rank, is_open } => {
                self.input.iter_mut().for_each(|input| input.taken(rank, is_open))
            }
            FromProxy::Exited { rank, status } => {
                let (status, stage) = (ExitStatus::from_raw(status), self.server.stage(rank));
                let death = self.state.rank_exited(rank, &self.who(rank), status, stage);
                if self.state.survives() {
                    self.announce_ends(&[rank]);
                }
                death.inspect(|death| self.note(&format!("{death}; the job goes on")));
                self.check_barrier();
            }
            FromProxy::Failed { cause, status } => {
                let host = if self.proxies.is_linked() {
                    format!("{}: ", self.plan.hosts[host as usize].name)
                } else {
                    String::new()
                };
                self.state.fail(Failure::new(status, host + &cause));
            }
            FromProxy::AwaitingSpawned => self.show_failure(),
            FromProxy::Finished { recorded } => {
                self.inspection.recorded.extend(recorded.into_iter().filter(is_own));
                self.proxies.mark_finished(host);
            }
            // The one who asked has stopped waiting.
            FromProxy::Stacks(_) | FromProxy::Debugged(_) | FromProxy::Record(_) => {}
        }
    }

    fn handle_signal(&mut self, signal: i32) {
        match signal {
            libc::SIGCHLD => self.proxies.reap(),
            libc::SIGQUIT if self.is_under_way() => self.take_picture(),
            libc::SIGINT | libc::SIGTERM | libc::SIGHUP => {
                let grace = self.is_under_way().then_some(self.options.job.kill_after);
                if grace.is_some() {
                    self.proxies.send_all(|| ToProxy::Signal(signal));
                }
                self.end_spawned_jobs();
                self.state.stop(signal, grace, Instant::now());
            }
            libc::SIGTSTP => {
                self.proxies.send_all(|| ToProxy::Signal(libc::SIGTSTP));
                thread::sleep(Duration::from_millis(100)); // Lets the links carry that.
                signals::send(std::process::id() as i32, libc::SIGSTOP);
            }
            libc::SIGCONT | libc::SIGUSR1 | libc::SIGUSR2 => self.proxies.send_all(|| ToProxy::Signal(signal)),
            _ => {}
        }
    }

    /// The end comes from outside the job, so it is also that of the jobs which have disconnected from it.
    fn end_spawned_jobs(&mut self) {
        self.inspection.interruptions += 1;
        self.proxies.send_all(|| ToProxy::EndSpawned);
    }

    fn serve(&mut self, rank: u32, request: &str) {
        if let Some(complaint) = foreign::complaint(request) {
            return self.state.fail(Failure::new(1, format!("{} {complaint}", self.who(rank))));
        }
        if field(request, "cmd") == Some("weft_stack") {
            return self.note_failing_stack(rank, request);
        }
        match self.server.answer(rank, request) {
            Answer::Reply(line) => self.say(rank, Channel::Pmi, line),
            Answer::Release(line) => self.release_barrier(line),
            Answer::Wait => self.check_barrier(),
            Answer::Abort(code) => {
                // Spawned jobs would survive this one.
                if self.state.survives() {
                    self.proxies.send_all(|| ToProxy::EndSpawned);
                }
                self.state.abort(rank, &self.who(rank), code, Instant::now())
            }
            Answer::Nonsense => {
                let (who, request) = (self.who(rank), request.escape_debug().to_string());
                self.state.fail(Failure::new(1, format!("{who} sent `{request:.80}`, which is no PMI request")));
            }
        }
    }

    fn release_barrier(&mut self, line: &str) {
        (0..self.plan.places.len() as u32).for_each(|rank| self.say(rank, Channel::Pmi, line.into()))
    }

    /// Fails the barrier if it waits for a rank that has ended.
    fn check_barrier(&mut self) {
        let Some(exited) = self.state.departed() else { return };
        let (waiting, reply) = self.server.fail_barrier(exited);
        for rank in waiting {
            let message =
                format!("{} exited without calling MPI_Init, where other ranks wait for it", self.who(exited));
            self.state.excuse(rank, Failure::new(1, message));
            self.say(rank, Channel::Pmi, reply.clone());
        }
    }

    fn lose(&mut self, host: u32, cause: &io::Error) {
        if let Some((verb, cause)) = self.proxies.give_up(host, cause) {
            let ranks = &self.plan.ranks_by_host()[host as usize];
            let named =
                if ranks.is_empty() { String::new() } else { format!(" ({})", name_ranks(ranks.iter().copied())) };
            let message = format!("{verb} host {}{named}: {cause}", self.plan.hosts[host as usize].name);
            if self.state.survives() && self.starting.is_some() {
                self.note(&format!("{message}; the job goes on"));
                self.state.ranks_lost(ranks, Failure::new(1, message));
                return self.announce_ends(ranks);
            }
            self.end_spawned_jobs();
            self.state.fail(Failure::new(1, message));
        }
    }

    fn take_picture(&mut self) {
        let duty = self.probe.want_picture();
        self.perform(duty);
    }

    fn perform(&mut self, duty: Duty) {
        match duty {
            Duty::Ask(ranks) => ranks.into_iter().for_each(|rank| self.say(rank, Channel::Watch, QUESTION.into())),
            Duty::Show(picture) => {
                self.note(&format!("the job at this moment:\n{picture}"));
                self.show_live_stacks();
                if self.state.is_overdue() {
                    self.state.end();
                }
            }
        }
    }

    fn show_ending(&mut self) {
        if self.options.job.print_all_exitcodes {
            self.state.endings().iter().for_each(|ending| self.note(ending));
        }
        self.show_failure();
    }

    fn show_failure(&mut self) {
        self.show_failing_stacks();
        if let Some(failure) = self.state.failure().filter(|_| !self.failure_is_shown) {
            self.note(&failure.message);
            self.failure_is_shown = true;
        }
    }

    /// Sends a rank a line.
    fn say(&mut self, rank: u32, channel: Channel, line: String) {
        self.proxies.send(self.plan.places[rank as usize].host, ToProxy::Say { rank, channel, line });
    }

    /// Names a rank, and its host if that is not plain.
    fn who(&self, rank: u32) -> String {
        if self.proxies.is_linked() {
            format!("rank {rank} on {}", self.plan.host_of(rank).name)
        } else {
            format!("rank {rank}")
        }
    }

    fn note(&self, note: &str) {
        let _ = self.printer.send(Text::note(note));
    }
}
