//! The job's agents, wherever they run: how far each has come, how to reach it, and how to name its host and ranks.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::Result;
use weft_core::launch::name_ranks;

use super::agent::Agent;
use super::hosts;
use super::link::Link;
use super::news::News;
use super::options::JobOptions;
use super::plan::{self, Plan};
use super::printer::Text;
use super::protocol::{Batch, Channel, Event, Order};

/// How long a link's process gets to end by itself.
pub const CLOSING_TIME: Duration = Duration::from_millis(500);

pub struct Fleet<'a> {
    plan: &'a Plan,
    agents: Agents,
    /// One for each host of the plan.
    states: Vec<State>,
    /// How long a host may be silent.
    patience: Duration,
}

enum Agents {
    /// The whole job is on this machine.
    Here(Box<Agent>),
    /// One link for each host of the plan.
    Linked(Vec<Link>),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Awaited,
    AtWork,
    Done,
}

impl<'a> Fleet<'a> {
    /// Each agent sends `Event::Ready` when it can take orders.
    pub fn open(plan: &'a Plan, patience: Duration, news: &Sender<News>, printer: &Sender<Text>) -> Result<Self> {
        let agents = if let ([host], None) = (&plan.hosts[..], &plan.launcher)
            && hosts::is_this_machine(host)
        {
            let news = news.clone();
            let report = move |event| drop(news.send(News::Event(0, event)));
            report(Event::Ready);
            Agents::Here(Box::new(Agent::new(Arc::new(report))))
        } else {
            let open = |host| Link::open(host, plan.launcher.as_deref(), patience, news.clone(), printer.clone());
            Agents::Linked((0..).zip(plan.hosts.iter().map(String::as_str)).map(open).collect::<Result<_>>()?)
        };
        Ok(Self { plan, agents, states: vec![State::Awaited; plan.hosts.len()], patience })
    }

    pub fn is_linked(&self) -> bool {
        matches!(self.agents, Agents::Linked(_))
    }

    /// Whether no agent is awaited any more.
    pub fn is_gathered(&self) -> bool {
        !self.states.contains(&State::Awaited)
    }

    pub fn is_idle(&self) -> bool {
        !self.states.contains(&State::AtWork)
    }

    /// An agent is ready. True if it is the last.
    pub fn welcome(&mut self, host: u32) -> bool {
        std::mem::replace(&mut self.states[host as usize], State::AtWork) == State::Awaited && self.is_gathered()
    }

    /// An agent has finished.
    pub fn dismiss(&mut self, host: u32) {
        self.states[host as usize] = State::Done;
    }

    /// Has each agent start its ranks.
    pub fn start(&mut self, options: &JobOptions, relay_input: bool) {
        let Plan { programs, places, hosts, .. } = self.plan;
        for host in 0..hosts.len() as u32 {
            let batch = Batch {
                size: places.len() as u32,
                ranks: self.plan.ranks_on(host).map(|rank| (rank, places[rank as usize].program)).collect(),
                programs: programs.clone(),
                environment: if self.is_linked() { plan::portable_environment() } else { Vec::new() },
                binding: options.bind_to,
                cpus_per_rank: options.cpus_per_rank,
                spread: options.map_by.spread,
                report_bindings: options.report_bindings,
                relay_input,
                prompts: places.len() == 1 || io::stdout().is_terminal(),
            };
            self.order(host, Order::Start(batch));
        }
    }

    pub fn order(&mut self, host: u32, order: Order) {
        match &mut self.agents {
            Agents::Here(agent) => agent.obey(order),
            Agents::Linked(links) => links[host as usize].send(order),
        }
    }

    pub fn order_all(&mut self, order: impl Fn() -> Order) {
        (0..self.states.len() as u32).for_each(|host| self.order(host, order()));
    }

    /// Sends a rank a line.
    pub fn say(&mut self, rank: u32, channel: Channel, line: String) {
        self.order(self.plan.places[rank as usize].host, Order::Say { rank, channel, line });
    }

    /// Call it on SIGCHLD.
    pub fn reap(&mut self) {
        if let Agents::Here(agent) = &mut self.agents {
            agent.reap();
        }
    }

    /// Closes a link that has ended or failed. Says what happened to its host, unless that had finished.
    pub fn give_up(&mut self, host: u32, cause: &io::Error) -> Option<String> {
        let verb = match std::mem::replace(&mut self.states[host as usize], State::Done) {
            State::Awaited => "cannot reach",
            State::AtWork => "lost",
            State::Done => return None,
        };
        let cause = match &mut self.agents {
            Agents::Here(_) => cause.to_string(),
            Agents::Linked(links) => {
                let link = &mut links[host as usize];
                match (cause.kind(), link.close(Instant::now() + CLOSING_TIME)) {
                    (io::ErrorKind::TimedOut, _) => format!("no word from it for {:?} (--host-timeout)", self.patience),
                    (io::ErrorKind::UnexpectedEof, Some(status)) => format!("`{}` ended with {status}", link.launcher),
                    (io::ErrorKind::UnexpectedEof, None) => "the connection closed".into(),
                    _ => cause.to_string(),
                }
            }
        };
        Some(format!(
            "{verb} host {} ({}): {cause}",
            self.plan.hosts[host as usize],
            name_ranks(self.plan.ranks_on(host))
        ))
    }

    pub fn close(&mut self, patience: Duration) {
        if let Agents::Linked(links) = &mut self.agents {
            let deadline = Instant::now() + patience;
            links.iter_mut().for_each(|link| _ = link.close(deadline));
        }
    }

    /// Names a rank, and its host if that is not plain.
    pub fn who(&self, rank: u32) -> String {
        let host = &self.plan.hosts[self.plan.places[rank as usize].host as usize];
        if self.is_linked() { format!("rank {rank} on {host}") } else { format!("rank {rank}") }
    }

    /// An agent's message, behind its host if that is not plain.
    pub fn quote(&self, host: u32, message: String) -> String {
        if self.is_linked() { format!("{}: {message}", self.plan.hosts[host as usize]) } else { message }
    }
}
