//! Other jobs, and whether their end is this one's too.
//!
//! A backend cannot always tell a death from an orderly close. So the leaders who joined two jobs watch each other, and
//! each says farewell before it closes. The loss of any other process of another job is left to its leader to notice.

use weft_backend::Peer;

/// The leaders of other jobs who have not said farewell, and whether the loss of each breaks this job.
#[derive(Default)]
pub struct Leaders(Vec<(Peer, bool)>);

impl Leaders {
    pub fn watch(&mut self, leader: Peer) {
        self.remove(leader);
        self.0.push((leader, true));
    }

    pub fn watched(&self) -> impl Iterator<Item = &Peer> {
        self.0.iter().filter(|(_, watched)| *watched).map(|(leader, _)| leader)
    }

    pub fn ignore(&mut self, leader: Peer) {
        self.0.iter_mut().filter(|(peer, _)| *peer == leader).for_each(|(_, watched)| *watched = false);
    }

    /// Whether this leader has neither said farewell nor been lost.
    pub fn contains(&self, leader: Peer) -> bool {
        self.0.iter().any(|(peer, _)| *peer == leader)
    }

    /// Returns whether the process was watched.
    pub fn remove(&mut self, gone: Peer) -> bool {
        let watched = self.watched().any(|leader| *leader == gone);
        self.0.retain(|(leader, _)| *leader != gone);
        watched
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Peer> + use<> {
        std::mem::take(&mut self.0).into_iter().map(|(leader, _)| leader)
    }
}
