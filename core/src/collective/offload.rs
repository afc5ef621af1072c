//! A communicator's offload context: when a backend is asked for teams, and whose turn it is to use them.
//!
//! Teams are set up within the collective that brings the communicator's use to a threshold, which is the same call on
//! every rank. From then on the calls that suit a team take turns, in the order in which they were made.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::task::Poll;

use super::check::Check;
use super::subgroup::Subgroup;
use super::team::Team;
use super::{by_node, table};
use crate::{Comm, Result};

/// The bytes that count as much towards the threshold as one more call.
const BYTES_PER_USE: usize = 64 << 10;

#[derive(Default)]
pub struct OffloadContext {
    uses: AtomicU32,
    /// How many turns were taken, and how many of them have ended.
    taken: AtomicU32,
    served: AtomicU32,
    teams: OnceLock<Box<Teams>>,
}

/// A parent has the last two, and any other communicator the first.
#[derive(Default)]
pub struct Teams {
    pub whole: Option<Team>,
    pub node: Option<Team>,
    pub roots: Option<Team>,
}

pub static NO_TEAMS: Teams = Teams { whole: None, node: None, roots: None };

pub struct QueuePosition(u32);

/// A turn that has come. Dropping it lets the next call in.
pub struct Held<'a> {
    offload: &'a OffloadContext,
    comm: &'a Comm,
}

impl Teams {
    fn iter(&self) -> impl Iterator<Item = &Team> {
        [&self.whole, &self.node, &self.roots].into_iter().flatten()
    }

    async fn set_up(subgroup: &Subgroup<'_>) -> Result<Self> {
        let mut teams = Self::default();
        match by_node::Levels::of(subgroup, &NO_TEAMS) {
            None => teams.whole = Team::set_up(subgroup, subgroup.layout.table).await?,
            Some(levels) => {
                teams.node = Team::set_up(&levels.node, &table::NODE).await?;
                if let Some(roots) = &levels.roots {
                    teams.roots = Team::set_up(roots, &table::NODE_ROOTS).await?;
                }
            }
        }
        Ok(teams)
    }
}

impl OffloadContext {
    /// The team of the whole communicator, if no call is using it or waiting for it.
    #[inline(always)]
    pub fn idle_team(&self) -> Option<&Team> {
        self.teams.get()?.whole.as_ref().filter(|_| self.is_idle())
    }

    /// For a call that `idle_team` has given one.
    pub fn whole_team(&self) -> &Team {
        self.teams.get().and_then(|teams| teams.whole.as_ref()).expect("the call was offloaded to it")
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.taken.load(Relaxed) == self.served.load(Acquire)
    }

    /// Whether backends have been asked, and have offered none.
    #[inline]
    fn has_no_teams(&self) -> bool {
        self.teams.get().is_some_and(|teams| teams.iter().next().is_none())
    }

    /// Counts a call that suits a team, as it is made. It may use teams if it gets a turn, which it must then wait for.
    pub fn enter(&self, comm: &Comm, check: Check) -> Option<QueuePosition> {
        if self.has_no_teams() {
            return None;
        }
        let weight = u32::try_from(1 + check.bytes() / BYTES_PER_USE).unwrap_or(u32::MAX);
        let uses = self.uses.load(Relaxed).saturating_add(weight);
        self.uses.store(uses, Relaxed);
        (uses >= comm.layout().teams_from?).then(|| QueuePosition(self.taken.fetch_add(1, SeqCst)))
    }

    pub async fn wait_for<'a>(&'a self, QueuePosition(turn): QueuePosition, comm: &'a Comm) -> Held<'a> {
        std::future::poll_fn(|_| if self.served.load(SeqCst) == turn { Poll::Ready(()) } else { Poll::Pending }).await;
        Held { offload: self, comm }
    }

    /// Releases the teams now, unless a nonblocking call still needs them.
    pub fn release(&self) -> Result<()> {
        let teams = self.teams.get().filter(|_| self.is_idle());
        teams.map_or(Ok(()), |teams| teams.iter().try_for_each(Team::release_if_idle))
    }

    /// What has replaced the table, as the end of a sentence that names it.
    pub fn replacements(&self) -> String {
        let teams = self.teams.get().map_or(&NO_TEAMS, |teams| teams);
        let levels = [(&teams.whole, ""), (&teams.node, " within the node"), (&teams.roots, " across nodes")];
        let clause =
            |(team, level): (&Option<Team>, &str)| Some(format!(", replaced by {}{level}", team.as_ref()?.backend));
        levels.into_iter().filter_map(clause).collect()
    }
}

impl<'a> Held<'a> {
    /// The teams, which the first turn sets up.
    pub async fn teams(&self, subgroup: &Subgroup<'_>) -> Result<&'a Teams> {
        if let Some(teams) = self.offload.teams.get() {
            return Ok(teams);
        }
        let teams = Box::pin(Teams::set_up(subgroup)).await?;
        Ok(self.offload.teams.get_or_init(|| Box::new(teams)))
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if self.offload.served.fetch_add(1, SeqCst).wrapping_add(1) != self.offload.taken.load(SeqCst) {
            self.comm.vci().lock().notify();
        }
    }
}
