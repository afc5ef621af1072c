//! The job's agents, wherever they run: reaching them, and naming their hosts and ranks.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::agent::Agent;
use super::link::Link;
use super::plan::{self, Plan};
use super::printer::Text;
use super::protocol::{Event, Order};
use super::supervisor::News;

/// How long a link's process gets to end by itself.
pub const CLOSING_TIME: Duration = Duration::from_millis(500);

pub enum Fleet {
    /// The whole job is on this machine.
    Here(Box<Agent>),
    /// One link for each host of the plan.
    Linked(Vec<Link>),
}

impl Fleet {
    /// Each agent sends `Event::Ready` when it can take orders.
    pub fn open(plan: &Plan, patience: Duration, news: &Sender<News>, printer: &Sender<Text>) -> Result<Self> {
        if let ([host], None) = (&plan.hosts[..], &plan.launcher)
            && plan::is_this_machine(host)
        {
            let news = news.clone();
            let report = move |event| drop(news.send(News::Event(0, event)));
            report(Event::Ready);
            return Ok(Self::Here(Box::new(Agent::new(Arc::new(report)))));
        }
        let open = |host| Link::open(host, plan.launcher.as_deref(), patience, news.clone(), printer.clone());
        (0..).zip(plan.hosts.iter().map(String::as_str)).map(open).collect::<Result<_>>().map(Self::Linked)
    }

    pub fn is_linked(&self) -> bool {
        matches!(self, Self::Linked(_))
    }

    pub fn order(&mut self, host: u32, order: Order) {
        match self {
            Self::Here(agent) => agent.obey(order),
            Self::Linked(links) => links[host as usize].send(order),
        }
    }

    pub fn order_all(&mut self, order: impl Fn() -> Order) {
        match self {
            Self::Here(agent) => agent.obey(order()),
            Self::Linked(links) => links.iter().for_each(|link| link.send(order())),
        }
    }

    /// Call it on SIGCHLD.
    pub fn reap(&mut self) {
        if let Self::Here(agent) = self {
            agent.reap();
        }
    }

    /// Closes a link that has failed, and says what happened to it.
    pub fn give_up(&mut self, host: u32, cause: &io::Error, patience: Duration) -> String {
        let Self::Linked(links) = self else { return cause.to_string() };
        let link = &mut links[host as usize];
        match (cause.kind(), link.close(Instant::now() + CLOSING_TIME)) {
            (io::ErrorKind::TimedOut, _) => format!("no word from it for {patience:?} (--host-timeout)"),
            (io::ErrorKind::UnexpectedEof, Some(status)) => format!("`{}` ended with {status}", link.launcher),
            (io::ErrorKind::UnexpectedEof, None) => "the connection closed".into(),
            _ => cause.to_string(),
        }
    }

    pub fn close(&mut self, patience: Duration) {
        if let Self::Linked(links) = self {
            let deadline = Instant::now() + patience;
            links.iter_mut().for_each(|link| _ = link.close(deadline));
        }
    }
}
