//! Runs a job from start to end. One thread takes all [`News`] from one queue, and never waits on a rank, a host or the
//! output. It only routes: PMI to the [`Server`], snapshots to the [`Watch`], and endings to the [`Course`].

use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use weft_core::deadlock::{Finding, QUESTION};

use super::course::{Course, Step};
use super::failure::Failure;
use super::fleet::{CLOSING_TIME, Fleet};
use super::news::News;
use super::options::JobOptions;
use super::plan::Plan;
use super::pmi::{Answer, Server};
use super::printer::{self, Text};
use super::protocol::{Channel, Event, Order};
use super::watch::{Duty, Watch};
use super::{foreign, input, signals};

struct Supervisor<'a> {
    options: &'a JobOptions,
    plan: &'a Plan,
    fleet: Fleet<'a>,
    server: Server,
    watch: Watch,
    course: Course,
    /// The time limit has passed, and the job ends once its picture is shown.
    overdue: bool,
    news: Sender<News>,
    printer: Sender<Text>,
    input_taken: Option<Sender<()>>,
}

/// Returns the job's exit status.
pub fn run(options: &JobOptions, plan: &Plan) -> Result<u8> {
    let (size, time_limit) = (plan.places.len(), options.time_limit()?);
    let (news, inbox) = mpsc::channel();
    let sender = news.clone();
    signals::listen(move |signal| drop(sender.send(News::Signal(signal))))?;
    let printer = printer::start(options.label, news.clone())?;
    let supervisor = Supervisor {
        options,
        plan,
        fleet: Fleet::open(plan, options.host_timeout, &news, &printer)?,
        server: Server::new(weft_core::launch::random_job_name(), &plan.places),
        watch: Watch::new(size),
        course: Course::new(size, time_limit, Instant::now()),
        overdue: false,
        news,
        printer,
        input_taken: None,
    };
    if let Some(name) = options.mca.first() {
        supervisor.note(format!("ignoring --mca {name}, a setting of Open MPI; `weft info` lists Weft's"));
    }
    Ok(supervisor.supervise(&inbox))
}

impl Supervisor<'_> {
    fn supervise(mut self, inbox: &Receiver<News>) -> u8 {
        let mut failure_queued = false;
        let failure_printed = loop {
            let (now, watch_time) = (Instant::now(), self.watch.due().filter(|_| self.is_under_way()));
            match self.course.next_step(now, self.fleet.is_idle()) {
                Some(Step::ShowOverdue) if self.is_under_way() => {
                    self.overdue = true;
                    self.take_picture();
                }
                Some(Step::ShowOverdue) => self.course.end(),
                Some(Step::Sweep(patience)) => self.fleet.order_all(|| Order::Finish { patience }),
                Some(Step::Flush) => {
                    self.fleet.close(CLOSING_TIME);
                    if let Some(failure) = self.course.failure() {
                        self.note(failure.message.clone());
                        failure_queued = true;
                    }
                    let _ = self.printer.send(Text::End);
                }
                Some(Step::Leave) => {
                    self.fleet.close(Duration::ZERO);
                    break false;
                }
                None if watch_time.is_some_and(|time| time <= now) => {
                    let duty = self.watch.duty();
                    self.perform(duty);
                }
                None => {
                    let due = self.course.due().into_iter().chain(watch_time).min();
                    match inbox.recv_timeout(due.map_or(Duration::MAX, |time| time.duration_since(now))) {
                        Ok(News::AllPrinted) => break failure_queued,
                        Ok(news) => self.hear(news),
                        Err(_) => {}
                    }
                }
            }
        };
        let Some(failure) = self.course.failure() else { return 0 };
        // It came while the last output was being written, or that output is stuck.
        if !failure_printed {
            printer::try_note(&failure.message);
        }
        failure.status
    }

    /// Whether the ranks have been started, and not yet told to stop.
    fn is_under_way(&self) -> bool {
        self.course.is_running() && self.fleet.is_gathered()
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Event(host, event) => self.hear_agent(host, event),
            News::Lost(host, cause) => self.lose(host, &cause),
            News::Signal(signal) => self.hear_signal(signal),
            News::Input(bytes) => self.fleet.order(self.plan.places[0].host, Order::Input(bytes)),
            News::Unreadable(cause) => {
                self.course.fail(Failure::new(1, format!("cannot read standard input: {cause}")))
            }
            News::Printed(host) => self.fleet.order(host, Order::Printed),
            News::Unprintable(stream, cause) => self.course.fail(Failure::of_output(stream, &cause)),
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
            // No rank starts until every host has answered, so an unreachable one leaves no half-run job.
            Event::Ready => {
                if self.course.is_running() && self.fleet.welcome(host) {
                    self.start();
                }
            }
            Event::Said { rank, channel: Channel::Pmi, line } => self.serve(rank, &line),
            Event::Said { rank, channel: Channel::Watch, line } => match self.watch.hear(rank, &line) {
                Some(Finding::Deadlock(report)) => self.course.fail(Failure::new(1, report)),
                Some(Finding::Standstill(report)) => self.note(report),
                None => {}
            },
            Event::Output { rank, stream, bytes } => _ = self.printer.send(Text::Output { host, rank, stream, bytes }),
            Event::InputTaken => self.input_taken.iter().for_each(|taken| _ = taken.send(())),
            Event::Exited { rank, status } => {
                self.course.bury(rank, &self.fleet.who(rank), ExitStatus::from_raw(status), self.server.stage(rank));
                self.check_barrier();
            }
            Event::Note(note) => self.note(self.fleet.quote(host, note)),
            Event::Failed { cause, status } => self.course.fail(Failure::new(status, self.fleet.quote(host, cause))),
            Event::Finished => self.fleet.dismiss(host),
        }
    }

    fn hear_signal(&mut self, signal: i32) {
        match signal {
            libc::SIGCHLD => self.fleet.reap(),
            libc::SIGQUIT if self.is_under_way() => self.take_picture(),
            libc::SIGINT | libc::SIGTERM | libc::SIGHUP => {
                let grace = self.is_under_way().then_some(self.options.kill_after);
                if grace.is_some() {
                    self.fleet.order_all(|| Order::Signal(signal));
                }
                self.course.stop(signal, grace, Instant::now());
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

    fn start(&mut self) {
        let relay_input = self.fleet.is_linked() || io::stdin().is_terminal();
        self.fleet.start(self.options, relay_input);
        match relay_input.then(|| input::relay(self.news.clone())).transpose() {
            Ok(taken) => self.input_taken = taken,
            Err(cause) => self.hear(News::Unreadable(cause)),
        }
    }

    fn serve(&mut self, rank: u32, request: &str) {
        if let Some(complaint) = foreign::complaint(request) {
            return self.course.fail(Failure::new(1, format!("{} {complaint}", self.fleet.who(rank))));
        }
        match self.server.answer(rank, request) {
            Answer::Reply(line) => self.fleet.say(rank, Channel::Pmi, line),
            Answer::Release(line) => {
                (0..self.plan.places.len() as u32).for_each(|rank| self.fleet.say(rank, Channel::Pmi, line.into()))
            }
            Answer::Wait => self.check_barrier(),
            Answer::Abort(code) => self.course.abort(rank, &self.fleet.who(rank), code, Instant::now()),
            Answer::Nonsense => {
                let (who, request) = (self.fleet.who(rank), request.escape_debug().to_string());
                self.course.fail(Failure::new(1, format!("{who} sent `{request:.80}`, which is no PMI request")));
            }
        }
    }

    /// Fails the barrier if it waits for a rank that has ended.
    fn check_barrier(&mut self) {
        let Some(exited) = self.course.departed() else { return };
        let (waiting, reply) = self.server.fail_barrier(exited);
        for rank in waiting {
            let message =
                format!("{} exited without calling MPI_Init, where other ranks wait for it", self.fleet.who(exited));
            self.course.excuse(rank, Failure::new(1, message));
            self.fleet.say(rank, Channel::Pmi, reply.clone());
        }
    }

    fn lose(&mut self, host: u32, cause: &io::Error) {
        if let Some(message) = self.fleet.give_up(host, cause) {
            self.course.fail(Failure::new(1, message));
        }
    }

    fn take_picture(&mut self) {
        let duty = self.watch.want_picture();
        self.perform(duty);
    }

    fn perform(&mut self, duty: Duty) {
        match duty {
            Duty::Ask(ranks) => {
                ranks.into_iter().for_each(|rank| self.fleet.say(rank, Channel::Watch, QUESTION.into()))
            }
            Duty::Show(picture) => {
                self.note(format!("the job at this moment:\n{picture}"));
                if self.overdue {
                    self.course.end();
                }
            }
        }
    }

    fn note(&self, note: String) {
        let _ = self.printer.send(Text::Note(note));
    }
}
