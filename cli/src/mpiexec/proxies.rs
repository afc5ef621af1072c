//! The job's proxies, wherever they run: how far each has come, and how to reach it.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::event::Event;
use super::link::{Launcher, LauncherProcess, Link};
use super::options::JobOptions;
use super::output::Text;
use super::plan::Host;
use super::protocol::ToProxy;
use super::proxy::Proxy;
use super::{hosts, step};

/// How long a link's process gets to end by itself.
pub const CLOSING_TIME: Duration = Duration::from_millis(500);

pub struct Proxies {
    ends: Ends,
    /// The `srun` of those links that have no launcher of their own.
    step: Option<LauncherProcess>,
    /// One for each host of the plan.
    stages: Vec<Stage>,
    /// How long a host may be silent.
    patience: Duration,
}

enum Ends {
    /// The whole job is on this machine.
    Here(Box<Proxy>),
    /// One link for each host of the plan.
    Linked(Vec<Link>),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Awaited,
    AtWork,
    /// Its ranks are gone, and it still answers.
    Finished,
    Lost,
}

impl Proxies {
    pub fn open(hosts: &[Host], options: &JobOptions, events: &Sender<Event>, printer: &Sender<Text>) -> Result<Self> {
        let mut step = None;
        let ends = if let [Host { name, launcher: Launcher::Ssh | Launcher::Scheduler(_), .. }] = hosts
            && hosts::is_this_machine(name)
        {
            let events = events.clone();
            Ends::Here(Box::new(Proxy::new(Arc::new(move |message| drop(events.send(Event::Proxy(0, message)))))))
        } else {
            let is_in_step = |host: &Host| host.launcher == Launcher::Srun;
            let members =
                (0..).zip(hosts).filter(|(_, host)| is_in_step(host)).map(|(number, host)| (number, &*host.name));
            let (members, mut of_step): (Vec<_>, _) = (members.collect(), Vec::new().into_iter());
            if !members.is_empty() {
                let (srun, links) = step::open(&members, options, events, printer)?;
                (step, of_step) = (Some(srun), links.into_iter());
            }
            let open = |(number, host)| match is_in_step(host).then(|| of_step.next()).flatten() {
                Some(link) => Ok(link),
                None => Link::launch(number, host, options, events.clone(), printer.clone()),
            };
            Ends::Linked((0..).zip(hosts).map(open).collect::<Result<_>>()?)
        };
        Ok(Self { ends, step, stages: vec![Stage::Awaited; hosts.len()], patience: options.host_timeout })
    }

    pub fn is_linked(&self) -> bool {
        matches!(self.ends, Ends::Linked(_))
    }

    pub fn is_idle(&self) -> bool {
        !self.stages.contains(&Stage::AtWork)
    }

    /// Whether this proxy has answered, and can be asked more.
    pub fn is_reachable(&self, host: u32) -> bool {
        matches!(self.stages[host as usize], Stage::AtWork | Stage::Finished)
    }

    /// A proxy has answered for the first time. True if it is the last.
    pub fn welcome(&mut self, host: u32) -> bool {
        std::mem::replace(&mut self.stages[host as usize], Stage::AtWork) == Stage::Awaited
            && !self.stages.contains(&Stage::Awaited)
    }

    pub fn mark_finished(&mut self, host: u32) {
        self.stages[host as usize] = Stage::Finished;
    }

    pub fn send(&mut self, host: u32, message: ToProxy) {
        match &mut self.ends {
            Ends::Here(proxy) => proxy.handle(message),
            Ends::Linked(links) => links[host as usize].send(message),
        }
    }

    pub fn send_all(&mut self, message: impl Fn() -> ToProxy) {
        (0..self.stages.len() as u32).for_each(|host| self.send(host, message()));
    }

    /// Call it on SIGCHLD.
    pub fn reap(&mut self) {
        if let Ends::Here(proxy) = &mut self.ends {
            proxy.reap();
        }
    }

    /// Closes a link that has ended or failed. Unless its host had finished, says what happened to that, and why.
    pub fn give_up(&mut self, host: u32, cause: &io::Error) -> Option<(&'static str, String)> {
        let verb = match std::mem::replace(&mut self.stages[host as usize], Stage::Lost) {
            Stage::Awaited => "cannot reach",
            Stage::AtWork => "lost",
            Stage::Finished | Stage::Lost => return None,
        };
        let Ends::Linked(links) = &mut self.ends else { return Some((verb, cause.to_string())) };
        let link = &mut links[host as usize];
        let cause = match (cause.kind(), link.close(Instant::now() + CLOSING_TIME)) {
            (io::ErrorKind::TimedOut, _) => format!("no word from it for {:?} (--host-timeout)", self.patience),
            (io::ErrorKind::UnexpectedEof, Some((program, status))) => format!("`{program}` ended with {status}"),
            (io::ErrorKind::UnexpectedEof, None) => "the connection closed".into(),
            _ => cause.to_string(),
        };
        Some((verb, cause))
    }

    pub fn close(&mut self, patience: Duration) {
        if let Ends::Linked(links) = &mut self.ends {
            let deadline = Instant::now() + patience;
            links.iter_mut().for_each(Link::hang_up);
            links.iter_mut().for_each(|link| _ = link.close(deadline));
            self.step.iter_mut().for_each(|srun| _ = srun.close(deadline));
        }
    }
}
