//! Other jobs, and whether their end is this one's too.
//!
//! A backend cannot always tell a death from an orderly close. So the leaders who joined two jobs watch each other, and
//! each says farewell before it closes. The loss of any other process of another job is left to its leader to notice.

use weft_backend::Peer;

use super::outbox::Outgoing;
use super::wire::{Header, kind};
use super::{Engine, Mail};
use crate::{Request, Result};

#[derive(Default)]
pub struct Neighbours {
    /// The leaders who have not said farewell, and whether the loss of each breaks this job.
    leaders: Vec<(Peer, bool)>,
}

impl Neighbours {
    pub fn watched(&self) -> impl Iterator<Item = &Peer> {
        self.leaders.iter().filter(|(_, watched)| *watched).map(|(leader, _)| leader)
    }

    pub fn ignore(&mut self, leader: Peer) {
        self.leaders.iter_mut().filter(|(peer, _)| *peer == leader).for_each(|(_, watched)| *watched = false);
    }

    /// Whether this leader has neither said farewell nor been lost.
    pub fn contains(&self, leader: Peer) -> bool {
        self.leaders.iter().any(|(peer, _)| *peer == leader)
    }

    /// Returns whether the process was watched.
    pub fn remove(&mut self, gone: Peer) -> bool {
        let watched = self.watched().any(|leader| *leader == gone);
        self.leaders.retain(|(leader, _)| *leader != gone);
        watched
    }
}

impl Engine {
    pub fn watch(&mut self, leader: Peer) -> Result<()> {
        self.link_to(leader)?;
        self.mail.neighbours.remove(leader);
        self.mail.neighbours.leaders.push((leader, true));
        Ok(())
    }
}

impl Mail {
    pub fn say_farewell(&mut self) {
        for (leader, _) in std::mem::take(&mut self.neighbours.leaders) {
            self.outbox.push(leader, Outgoing::control(Header::about(kind::FAREWELL, Request::NULL, 0), &[]));
        }
    }
}
