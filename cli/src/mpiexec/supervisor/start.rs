//! The start of a job, once every host has reported its parts.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};

use super::Supervisor;
use crate::mpiexec::deadlock::Probe;
use crate::mpiexec::input::Input;
use crate::mpiexec::options::{Display, Readers};
use crate::mpiexec::output::{Routes, Text};
use crate::mpiexec::pmi::Server;
use crate::mpiexec::protocol::{Batch, Launch, Stdin, Stream, ToProxy};
use crate::mpiexec::{environment, mpir};

impl Supervisor<'_> {
    pub(super) fn start(&mut self) -> Result<()> {
        let machines: Vec<_> = self.plan.hosts.iter().map(|host| host.name.as_str()).zip(&self.machines).collect();
        self.plan = self.request.plan(&machines)?;
        let (job, size) = (&self.options.job, self.plan.places.len());
        let readers = match &job.stdin {
            _ if job.spawned => Vec::new(),
            Readers::All => (0..size as u32).collect(),
            Readers::Ranks(ranks) => ranks.clone(),
        };
        ensure!(
            readers.iter().all(|rank| (*rank as usize) < size),
            "--stdin names a rank that a job of {size} does not have"
        );
        self.show_plan();
        if job.do_not_launch {
            self.state.end();
            return Ok(());
        }
        let _ = self.printer.send(Text::Ranks(Routes::open(&self.options.layout, &self.plan)?));
        let is_relayed = readers.len() > 1 || self.proxies.is_linked() || io::stdin().is_terminal();
        if is_relayed && !readers.is_empty() {
            self.input = Some(Input::relay(&readers, self.events.clone()).context("cannot read standard input")?);
        }

        let paths: Vec<_> =
            self.request.programs.iter().map(|program| program.locate(&[]).unwrap_or_default()).collect();
        let describe = |place: &crate::mpiexec::plan::Place| {
            (self.plan.hosts[place.host as usize].shown_name(), paths[place.program as usize].as_os_str().as_bytes())
        };
        self.processes = mpir::Table::new(self.plan.places.iter().map(describe));
        self.server = Server::new(weft_core::launch::random_job_name(), &self.plan.places, self.plan.universe_size);
        self.probe = Probe::new(size);
        self.state.start(size);
        self.starting = Some(self.plan.hosts.len());

        let mut stdin = vec![Stdin::Nothing; size];
        readers
            .iter()
            .for_each(|rank| stdin[*rank as usize] = if is_relayed { Stdin::Relayed } else { Stdin::Inherited });
        for (host, ranks) in (0..).zip(self.plan.ranks_by_host()) {
            let batch = self.batch(host, ranks, &stdin);
            self.proxies.send(host, ToProxy::Start(batch));
        }
        Ok(())
    }

    fn batch(&self, host: u32, ranks: Vec<u32>, stdin: &[Stdin]) -> Batch {
        let is_real = !self.machines[host as usize].is_described;
        let launch = |rank: u32| {
            let place = &self.plan.places[rank as usize];
            Launch {
                rank,
                program: place.program,
                processors: place.processors.clone().filter(|_| is_real),
                stdin: stdin[rank as usize],
            }
        };
        let mut programs = self.request.programs.clone();
        programs.iter_mut().for_each(|program| program.environment.extend(self.plan.spawn_variables.iter().cloned()));
        Batch {
            size: self.plan.places.len() as u32,
            universe_size: self.plan.universe_size,
            ranks: ranks.into_iter().map(launch).collect(),
            programs,
            environment: if self.proxies.is_linked() { environment::portable() } else { Vec::new() },
            interface: self.plan.hosts[host as usize].interface.clone(),
            prefix: self.options.job.prefix.clone(),
        }
    }

    fn show_plan(&self) {
        let job = &self.options.job;
        if job.display.contains(&Display::Allocation) {
            let _ = self.printer.send(Text::Lines(Stream::Out, self.plan.show_allocation()));
        }
        if job.display.contains(&Display::Map) || job.do_not_launch {
            let _ = self.printer.send(Text::Lines(Stream::Out, self.plan.show_map(&self.request.programs)));
        }
        for (rank, place) in (0..).zip(&self.plan.places).filter(|_| job.report_bindings) {
            let host =
                if self.proxies.is_linked() { format!("{}: ", self.plan.host_of(rank).name) } else { String::new() };
            self.note(&format!("{host}rank {rank} {}", place.binding()));
        }
    }

    /// A host has started its ranks, and relays none of their requests before it has said so.
    pub(super) fn count_started(&mut self) {
        self.starting = self.starting.map(|hosts| hosts.saturating_sub(1));
        if self.starting == Some(0) && self.state.is_running() {
            if mpir::is_being_debugged() {
                self.proxies.send_all(|| ToProxy::AwaitWithoutLimit);
                std::thread::sleep(std::time::Duration::from_millis(100)); // Lets the links carry that.
            }
            self.processes.publish();
        }
    }
}
