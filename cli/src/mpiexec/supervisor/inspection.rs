//! What is learnt of a job that fails, or that the user asks about: its stacks, its debuggers, and its profile and trace.
//!
//! Each of these asks the proxies and waits for their answers, within a limit. Other events are handled meanwhile, and
//! the time does not count against that which a stopped job has for its last output.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use weft_core::launch::name_ranks;
use weft_core::launch::stack;
use weft_core::launch::wire::field;
use weft_core::recording::{Record, Report, Summary};

use super::Supervisor;
use crate::mpiexec::event::Event;
use crate::mpiexec::output::Text;
use crate::mpiexec::protocol::{FromProxy, Stream, ToProxy};
use crate::mpiexec::stacks::{self, Cause, RankStack, Symbols};

/// How long a proxy has for an answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a rank that runs under a debugger has to reach a stop, after another has failed.
const TIME_TO_STOP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Inspection {
    symbols: Symbols,
    /// The stacks that ranks have sent as they crashed or aborted.
    failing: Vec<RankStack>,
    /// The ranks whose record `MPI_Finalize` has not published.
    pub recorded: BTreeSet<u32>,
    pub is_deadlocked: bool,
    /// How often the job has been told to end from outside. Each time cuts short what is being waited for.
    pub interruptions: u32,
}

impl Supervisor<'_> {
    /// Handles events until `take` has returned true for a message of each of `hosts`. It gives back what it does not want.
    fn collect(&mut self, mut hosts: Vec<u32>, mut take: impl FnMut(FromProxy) -> Result<bool, FromProxy>) {
        let (mut deadline, interruptions) = (Instant::now() + PATIENCE, self.inspection.interruptions);
        loop {
            hosts.retain(|host| self.proxies.is_reachable(*host));
            if hosts.is_empty() || self.inspection.interruptions > interruptions {
                return;
            }
            match self.inbox.recv_timeout(deadline.duration_since(Instant::now())) {
                Ok(Event::Proxy(host, message)) if hosts.contains(&host) => match take(message) {
                    Ok(true) => hosts.retain(|other| *other != host),
                    Ok(false) => deadline = Instant::now() + PATIENCE,
                    Err(message) => self.handle_proxy(host, message),
                },
                Ok(event) => self.handle(event),
                Err(_) => return,
            }
            if deadline <= Instant::now() {
                return;
            }
        }
    }

    fn ask_all(&mut self, question: impl Fn() -> ToProxy, take: impl FnMut(FromProxy) -> Result<bool, FromProxy>) {
        self.proxies.send_all(question);
        self.collect((0..self.plan.hosts.len() as u32).collect(), take);
    }

    fn unhurried(&mut self, work: impl FnOnce(&mut Self)) {
        let began = Instant::now();
        work(self);
        self.state.extend(began.elapsed());
    }

    fn stack_of(&self, rank: u32, cause: Cause, frames: Vec<stack::Frame>) -> RankStack {
        RankStack {
            rank,
            host: self.plan.host_of(rank).shown_name().into(),
            pid: self.processes.pid(rank),
            cause,
            frames,
        }
    }

    pub(super) fn note_failing_stack(&mut self, rank: u32, line: &str) {
        let frames = stack::parse(field(line, "frames").unwrap_or_default());
        // A script may run one crashing program after another.
        self.inspection.failing.retain(|earlier| earlier.rank != rank);
        self.inspection.failing.push(self.stack_of(rank, Cause::of_report(line), frames));
    }

    pub(super) fn show_failing_stacks(&mut self) {
        self.unhurried(|this| {
            let failing = std::mem::take(&mut this.inspection.failing);
            this.show(failing);
        });
    }

    pub(super) fn show_live_stacks(&mut self) {
        self.unhurried(|this| {
            let mut answers = Vec::new();
            this.ask_all(
                || ToProxy::TakeStacks,
                |message| match message {
                    FromProxy::Stacks(stacks) => {
                        answers.extend(stacks);
                        Ok(true)
                    }
                    other => Err(other),
                },
            );
            let mut all = Vec::new();
            for (rank, threads) in answers.into_iter().filter(|(rank, _)| (*rank as usize) < this.plan.places.len()) {
                match threads {
                    Ok(threads) => all.extend(threads.into_iter().enumerate().map(|(thread, frames)| {
                        this.stack_of(rank, if thread == 0 { Cause::Live } else { Cause::OtherThread }, frames)
                    })),
                    Err(why) => all.push(this.stack_of(rank, Cause::Unknown(why), Vec::new())),
                }
            }
            this.show(all);
        });
    }

    fn show(&mut self, all: Vec<RankStack>) {
        stacks::group(all, &mut self.inspection.symbols).iter().for_each(|note| self.note(note));
    }

    /// The ranks are about to be killed.
    pub(super) fn inspect_before_sweep(&mut self) {
        if self.inspection.is_deadlocked {
            self.show_live_stacks();
        }
        if self.state.failure().is_some() && self.state.has_live_ranks() {
            self.await_debuggers();
        }
    }

    /// Waits for as long as a debugger holds a rank. In a deadlock, those that have one are stopped in it first.
    fn await_debuggers(&mut self) {
        let (began, mut stop, mut is_told) = (Instant::now(), self.inspection.is_deadlocked, false);
        while self.inspection.interruptions == 0 {
            let mut debugged = Vec::new();
            self.ask_all(
                || ToProxy::FindDebuggers { stop },
                |message| match message {
                    FromProxy::Debugged(ranks) => {
                        debugged.extend(ranks);
                        Ok(true)
                    }
                    other => Err(other),
                },
            );
            stop = false;
            let held: BTreeSet<u32> =
                debugged.iter().filter(|(_, is_stopped)| *is_stopped).map(|(rank, _)| *rank).collect();
            if debugged.is_empty() || held.is_empty() && began.elapsed() > TIME_TO_STOP {
                return;
            }
            if !held.is_empty() && !std::mem::replace(&mut is_told, true) {
                self.show_failure();
                self.note(&format!(
                    "a debugger holds {}; the job ends when it lets go, or at Ctrl-C",
                    name_ranks(held)
                ));
            }
        }
    }

    /// Makes the profile and the trace that the ranks did not live to make.
    pub(super) fn salvage_records(&mut self) {
        self.unhurried(|this| {
            let interruptions = this.inspection.interruptions;
            // With the host and the wall clock of the first record.
            let mut begun: Option<(Report, u32, u64)> = None;
            for rank in std::mem::take(&mut this.inspection.recorded) {
                let host = this.plan.places[rank as usize].host;
                let Some(record) =
                    (this.inspection.interruptions == interruptions).then(|| this.fetch_record(rank)).flatten()
                else {
                    continue;
                };
                let (report, first_host, clock) =
                    begun.get_or_insert_with(|| (Report::new(&record), host, record.to_wall_clock()));
                report.add(
                    rank,
                    &record,
                    if host == *first_host { 0 } else { clock.wrapping_sub(record.to_wall_clock()) },
                );
            }
            let Some((report, ..)) = begun else { return };
            let symbols = &mut this.inspection.symbols;
            let Summary { profile, warning } =
                report.finish(|sites| sites.iter().map(|site| stacks::call_site(site, symbols)).collect());
            let _ = profile.map(|profile| this.printer.send(Text::Lines(Stream::Err, profile)));
            warning.inspect(|warning| this.note(&format!("warning: {warning}")));
        });
    }

    fn fetch_record(&mut self, rank: u32) -> Option<Record> {
        let (host, mut bytes) = (self.plan.places[rank as usize].host, Vec::new());
        self.proxies.send(host, ToProxy::SendRecord(rank));
        self.collect(vec![host], |message| match message {
            FromProxy::Record(piece) => {
                bytes.extend(&piece);
                Ok(piece.is_empty())
            }
            other => Err(other),
        });
        Record::from_bytes(&bytes)
    }
}
