//! Runs a job from start to end. One thread makes every decision, from one queue of news, and never waits on a rank,
//! a host or the output.

use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, anyhow};
use weft_core::deadlock::{Finding, QUESTION};
use weft_core::launch::{exit_status, name_ranks};

use super::failure::Failure;
use super::fleet::{CLOSING_TIME, Fleet};
use super::foreign;
use super::options::{self, JobOptions};
use super::plan::{self, Plan};
use super::pmi::{Answer, Server, Stage};
use super::printer::{self, Text};
use super::protocol::{Batch, Channel, Event, Order, Stream};
use super::watch::{Duty, Watch};
use super::{input, signals};

/// After an abort: time for its message to arrive, and for the death of a rank that may have caused it.
const ABORT_GRACE: Duration = Duration::from_millis(50);
/// The same after an abort over a lost peer, whose network library may close its sockets well before the process ends.
const LOSS_GRACE: Duration = Duration::from_secs(1);
/// `MPI_ERR_PROC_ABORTED`, in the standard ABI and in MPICH's.
const LOSS_CODES: [i32; 2] = [58, 76];
/// How long the ranks' own children may outlive a job that went well.
const STRAGGLER_GRACE: Duration = Duration::from_secs(2);
/// How long a job that was told to stop may take over its last output.
const LAST_WORDS: Duration = Duration::from_secs(2);
const TIMED_OUT: u8 = 124;

pub enum News {
    Event(u32, Event),
    /// The link to this host has ended.
    Lost(u32, io::Error),
    Signal(i32),
    Input(Vec<u8>),
    Unreadable(io::Error),
    Printed {
        host: u32,
    },
    Unprintable(Stream, io::Error),
    AllPrinted,
}

#[derive(Clone, Copy, PartialEq)]
enum Host {
    Awaited,
    Ready,
    Done,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// This rank has aborted; the rest are killed at the given time.
    Aborting(u32, Instant),
    /// The ranks have been passed a signal, and are killed at the given time.
    Stopping(Instant),
    /// The agents are cleaning up.
    Finishing,
    /// Only the output is left.
    Flushing,
}

struct Supervisor<'a> {
    options: &'a JobOptions,
    plan: Plan,
    fleet: Fleet,
    watch: Watch,
    hosts: Vec<Host>,
    server: Server,
    phase: Phase,
    /// The first failure.
    failure: Option<Failure>,
    exited: Vec<bool>,
    running: usize,
    /// The first rank that ended well, which no later barrier can include.
    departed: Option<u32>,
    warned_of_library: bool,
    time_limit: Option<(Duration, Instant)>,
    /// The time limit has passed, and the job ends once its picture is shown.
    overdue: bool,
    /// When to leave even if output or a host is stuck.
    last_moment: Option<Instant>,
    news: Sender<News>,
    printer: Sender<Text>,
    input_taken: Option<Sender<()>>,
}

/// Returns the job's exit status.
pub fn run(options: &JobOptions, plan: Plan) -> Result<u8> {
    let inherited = env::var("MPIEXEC_TIMEOUT").ok().filter(|text| !text.trim().is_empty());
    let inherited = inherited.map(|text| options::seconds(&text).map_err(|cause| anyhow!("MPIEXEC_TIMEOUT: {cause}")));
    let time_limit = options.timeout.map(Ok).or(inherited).transpose()?;

    let (news, inbox) = mpsc::channel();
    let sender = news.clone();
    signals::listen(move |signal| drop(sender.send(News::Signal(signal))))?;
    let printer = printer::start(options.label, news.clone())?;
    let supervisor = Supervisor {
        options,
        fleet: Fleet::open(&plan, options.host_timeout, &news, &printer)?,
        watch: Watch::new(plan.places.len()),
        hosts: vec![Host::Awaited; plan.hosts.len()],
        server: Server::new(format!("weft{}", std::process::id()), &plan.places),
        phase: Phase::Running,
        failure: None,
        exited: vec![false; plan.places.len()],
        running: plan.places.len(),
        departed: None,
        warned_of_library: false,
        time_limit: time_limit.map(|limit| (limit, Instant::now() + limit)),
        overdue: false,
        last_moment: None,
        plan,
        news,
        printer,
        input_taken: None,
    };
    if let Some(name) = options.mca.first() {
        supervisor.note(format!("ignoring --mca {name}, a setting of Open MPI; `weft info` lists Weft's"));
    }
    supervisor.plan.programs.iter().filter_map(foreign::warning_for_program).for_each(|note| supervisor.note(note));
    Ok(supervisor.supervise(&inbox))
}

impl Supervisor<'_> {
    fn supervise(mut self, inbox: &Receiver<News>) -> u8 {
        loop {
            let kill_time = match self.phase {
                Phase::Aborting(_, time) | Phase::Stopping(time) => Some(time),
                _ => None,
            };
            let started = self.is_under_way();
            let watch_time = self.watch.due().filter(|_| started);
            let times = [kill_time, watch_time, self.time_limit.map(|(_, time)| time), self.last_moment];
            let now = Instant::now();
            let wait = times.into_iter().flatten().min().map_or(Duration::MAX, |time| time.duration_since(now));
            if self.last_moment.is_some_and(|time| time <= now) {
                self.fleet.close(Duration::ZERO);
                self.failure.iter().for_each(|failure| printer::try_note(&failure.message));
                break;
            } else if kill_time.is_some_and(|time| time <= now) {
                self.finish(Duration::ZERO);
            } else if let Some((limit, _)) = self.time_limit.take_if(|(_, time)| *time <= now) {
                self.last_moment = Some(now + LAST_WORDS);
                self.failure
                    .get_or_insert(Failure::new(TIMED_OUT, format!("the job ran past its time limit of {limit:?}")));
                self.overdue = true;
                if started { self.take_picture() } else { self.finish(Duration::ZERO) }
            } else if watch_time.is_some_and(|time| time <= now) {
                let duty = self.watch.duty();
                self.perform(duty);
            } else if let Ok(news) = inbox.recv_timeout(wait) {
                if matches!(news, News::AllPrinted) {
                    break;
                }
                self.hear(news);
            }
            if self.phase == Phase::Finishing && !self.hosts.contains(&Host::Ready) {
                self.phase = Phase::Flushing;
                self.fleet.close(CLOSING_TIME);
                self.failure.iter().for_each(|failure| self.note(failure.message.clone()));
                let _ = self.printer.send(Text::End);
            }
        }
        self.failure.map_or(0, |failure| failure.status)
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Event(host, event) => self.hear_agent(host, event),
            News::Lost(host, cause) => self.lose(host, &cause),
            News::Signal(signal) => self.hear_signal(signal),
            News::Input(bytes) => self.fleet.order(self.plan.places[0].host, Order::Input(bytes)),
            News::Unreadable(cause) => self.fail(Failure::new(1, format!("cannot read standard input: {cause}"))),
            News::Printed { host } => self.fleet.order(host, Order::Printed),
            News::Unprintable(stream, cause) => {
                let failure = Failure::of_output(stream, &cause);
                if self.phase == Phase::Flushing && self.failure.is_none() {
                    printer::try_note(&failure.message);
                }
                self.fail(failure);
            }
            News::AllPrinted => {}
        }
    }

    fn hear_agent(&mut self, host: u32, event: Event) {
        match event {
            Event::Said { rank, .. } | Event::Output { rank, .. } | Event::Exited { rank, .. }
                if self.plan.places.get(rank as usize).is_none_or(|place| place.host != host) =>
            {
                self.lose(host, &io::Error::other(format!("it spoke for rank {rank}, which is not its own")));
            }
            Event::Ready if self.phase == Phase::Running => {
                self.hosts[host as usize] = Host::Ready;
                // No rank starts until every host has answered, so an unreachable one leaves no half-run job.
                if !self.hosts.contains(&Host::Awaited) {
                    self.start();
                }
            }
            Event::Ready => {}
            Event::Said { rank, channel: Channel::Pmi, line } => self.serve(rank, &line),
            Event::Said { rank, channel: Channel::Watch, line } => {
                match self.watch.detector.hear(rank, &line, Instant::now()) {
                    Some(Finding::Deadlock(report)) => self.fail(Failure::new(1, report)),
                    Some(Finding::Standstill(report)) => self.note(report),
                    None => {}
                }
            }
            Event::Output { rank, stream, bytes } => {
                drop(self.printer.send(Text::Output { host, rank, stream, bytes }))
            }
            Event::InputTaken => self.input_taken.iter().for_each(|taken| _ = taken.send(())),
            Event::Exited { rank, status } => self.bury(rank, ExitStatus::from_raw(status)),
            Event::Note(note) => self.note(format!("{}{note}", self.prefix(host))),
            Event::Failed { cause, status } => self.fail(Failure::new(status, format!("{}{cause}", self.prefix(host)))),
            Event::Finished => self.hosts[host as usize] = Host::Done,
        }
    }

    fn start(&mut self) {
        let linked = self.fleet.is_linked();
        let relay_input = linked || io::stdin().is_terminal();
        for host in 0..self.hosts.len() as u32 {
            let batch = Batch {
                size: self.plan.places.len() as u32,
                ranks: self.plan.ranks_on(host).map(|rank| (rank, self.plan.places[rank as usize].program)).collect(),
                programs: self.plan.programs.clone(),
                environment: if linked { plan::portable_environment() } else { Vec::new() },
                binding: self.options.bind_to,
                cpus_per_rank: self.options.cpus_per_rank,
                spread: self.options.map_by.spread,
                report_bindings: self.options.report_bindings,
                relay_input,
                prompts: self.plan.places.len() == 1 || io::stdout().is_terminal(),
            };
            self.fleet.order(host, Order::Start(batch));
        }
        match relay_input.then(|| input::relay(self.news.clone())).transpose() {
            Ok(taken) => self.input_taken = taken,
            Err(cause) => self.hear(News::Unreadable(cause)),
        }
    }

    fn serve(&mut self, rank: u32, request: &str) {
        if let Some(warning) = foreign::warning_for_request(request).filter(|_| !self.warned_of_library) {
            self.warned_of_library = true;
            self.note(format!("warning: {} {warning}", self.who(rank)));
        }
        match self.server.answer(rank, request) {
            Answer::Reply(line) => self.say(rank, Channel::Pmi, line),
            Answer::Release(line) => {
                (0..self.exited.len() as u32).for_each(|rank| self.say(rank, Channel::Pmi, line.into()))
            }
            Answer::Wait => self.check_barrier(),
            Answer::Abort(code) if self.phase == Phase::Running => {
                let message = format!("{} aborted the job with code {code}", self.who(rank));
                self.failure.get_or_insert(Failure::new(exit_status(code), message));
                let grace = if LOSS_CODES.contains(&code) { LOSS_GRACE } else { ABORT_GRACE };
                self.phase = Phase::Aborting(rank, Instant::now() + grace);
            }
            Answer::Abort(_) => {}
            Answer::Nonsense => {
                let request = request.escape_debug().to_string();
                self.fail(Failure::new(1, format!("{} sent `{request:.80}`, which is no PMI request", self.who(rank))));
            }
        }
    }

    /// Whether the ranks have been started, and not yet told to stop.
    fn is_under_way(&self) -> bool {
        self.phase == Phase::Running && !self.hosts.contains(&Host::Awaited)
    }

    fn take_picture(&mut self) {
        let duty = self.watch.want_picture();
        self.perform(duty);
    }

    fn perform(&mut self, duty: Duty) {
        match duty {
            Duty::Ask(ranks) => ranks.into_iter().for_each(|rank| self.say(rank, Channel::Watch, QUESTION.into())),
            Duty::Show(picture) => {
                self.note(format!("the job at this moment:\n{picture}"));
                if self.overdue {
                    self.finish(Duration::ZERO);
                }
            }
        }
    }

    /// Deals with a rank that has ended.
    fn bury(&mut self, rank: u32, status: ExitStatus) {
        if std::mem::replace(&mut self.exited[rank as usize], true) {
            return;
        }
        self.running -= 1;
        let stage = self.server.stage(rank);
        match (self.phase, Failure::of_exit(&self.who(rank), status, stage)) {
            (Phase::Running, None) => {
                self.departed.get_or_insert(rank);
                self.check_barrier();
            }
            // No one waits for it any more, so the others may finish their work.
            (Phase::Running, Some(failure)) if stage == Stage::Finalized && status.signal().is_none() => {
                self.failure.get_or_insert(failure);
                self.departed.get_or_insert(rank);
            }
            (Phase::Running, Some(failure)) => self.fail(failure),
            // A rank that sees its peer die aborts, and that news can come first.
            (Phase::Aborting(aborter, _), Some(failure)) if aborter != rank && stage != Stage::Finalized => {
                self.failure = Some(failure);
                self.finish(Duration::ZERO);
            }
            _ => {}
        }
        if self.running == 0 {
            self.finish(if self.phase == Phase::Running { STRAGGLER_GRACE } else { Duration::ZERO });
        }
    }

    /// Fails the job if ranks wait for one that has ended.
    fn check_barrier(&mut self) {
        if let Some(rank) = self.departed.filter(|_| self.server.has_waiters()) {
            let who = self.who(rank);
            self.fail(Failure::new(1, format!("{who} exited without calling MPI_Init, where other ranks wait for it")));
        }
    }

    fn lose(&mut self, host: u32, cause: &io::Error) {
        let state = std::mem::replace(&mut self.hosts[host as usize], Host::Done);
        if state == Host::Done {
            return;
        }
        let cause = self.fleet.give_up(host, cause, self.options.host_timeout);
        let (name, ranks) = (&self.plan.hosts[host as usize], name_ranks(self.plan.ranks_on(host)));
        let verb = if state == Host::Awaited { "cannot reach" } else { "lost" };
        self.fail(Failure::new(1, format!("{verb} host {name} ({ranks}): {cause}")));
    }

    fn hear_signal(&mut self, signal: i32) {
        match signal {
            libc::SIGCHLD => self.fleet.reap(),
            libc::SIGQUIT if self.is_under_way() => self.take_picture(),
            libc::SIGINT | libc::SIGTERM | libc::SIGHUP => {
                self.failure
                    .get_or_insert(Failure::of_signal(signal, format!("stopped by {}", signals::describe(signal))));
                let patience = if self.is_under_way() {
                    self.fleet.order_all(|| Order::Signal(signal));
                    self.phase = Phase::Stopping(Instant::now() + self.options.kill_after);
                    self.options.kill_after
                } else {
                    self.finish(Duration::ZERO);
                    Duration::ZERO
                };
                self.last_moment = Some(Instant::now() + patience + LAST_WORDS);
            }
            libc::SIGTSTP => {
                self.fleet.order_all(|| Order::Signal(libc::SIGSTOP));
                thread::sleep(Duration::from_millis(100)); // Lets the links carry that.
                signals::send(std::process::id() as i32, libc::SIGSTOP);
            }
            libc::SIGCONT | libc::SIGUSR1 | libc::SIGUSR2 => self.fleet.order_all(|| Order::Signal(signal)),
            _ => {}
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
        self.finish(Duration::ZERO);
    }

    fn finish(&mut self, patience: Duration) {
        if !matches!(self.phase, Phase::Finishing | Phase::Flushing) {
            self.phase = Phase::Finishing;
            self.fleet.order_all(|| Order::Finish { patience });
        }
    }

    fn say(&mut self, rank: u32, channel: Channel, line: String) {
        self.fleet.order(self.plan.places[rank as usize].host, Order::Say { rank, channel, line });
    }

    fn note(&self, note: String) {
        let _ = self.printer.send(Text::Note(note));
    }

    /// Names a rank, and its host if that is not plain.
    fn who(&self, rank: u32) -> String {
        let host = &self.plan.hosts[self.plan.places[rank as usize].host as usize];
        if self.fleet.is_linked() { format!("rank {rank} on {host}") } else { format!("rank {rank}") }
    }

    /// What goes before an agent's message.
    fn prefix(&self, host: u32) -> String {
        if self.fleet.is_linked() { format!("{}: ", self.plan.hosts[host as usize]) } else { String::new() }
    }
}
