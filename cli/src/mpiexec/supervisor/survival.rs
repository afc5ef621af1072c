//! In a job that survives: tells the ranks who has ended, and ends a rank that the others have given up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Supervisor;
use crate::mpiexec::pmi::Stage;
use crate::mpiexec::protocol::{Channel, ToProxy};

/// How long a rank that others take for dead gets to end by itself. Its sockets may close well before its process does.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Obituary {
    ended: BTreeSet<u32>,
    /// The ranks that have opened the line for this.
    readers: BTreeSet<u32>,
    /// Ranks that another has lost, each with that one and the end of its grace.
    accused: BTreeMap<u32, (u32, Instant)>,
}

impl Obituary {
    pub fn due(&self) -> Option<Instant> {
        self.accused.values().map(|(_, time)| *time).min()
    }
}

impl Supervisor<'_> {
    /// The job goes on without these ranks.
    pub(super) fn announce_ends(&mut self, ranks: &[u32]) {
        for rank in ranks {
            self.probe.go_on_without(*rank);
            self.obituary.ended.insert(*rank);
            self.obituary.readers.remove(rank);
            self.obituary.accused.remove(rank);
            if let Some(release) = self.server.go_on_without(*rank) {
                self.release_barrier(release);
            }
        }
        self.obituary.readers.retain(|reader| self.server.stage(*reader) != Stage::Finalized);
        for reader in self.obituary.readers.clone() {
            self.say(reader, Channel::Deaths, list(ranks));
        }
    }

    /// An empty line opens the channel. Any other names a rank that `rank` has lost.
    pub(super) fn hear_of_death(&mut self, rank: u32, line: &str) {
        let Obituary { ended, readers, accused } = &mut self.obituary;
        match line.parse::<u32>() {
            Err(_) => {
                readers.insert(rank);
                let line = list(&*ended);
                self.say(rank, Channel::Deaths, line);
            }
            // Where two ranks have lost each other, the first to say so lives.
            Ok(_) if accused.contains_key(&rank) || ended.contains(&rank) => {}
            Ok(lost) if ended.contains(&lost) || lost as usize >= self.plan.places.len() => {}
            Ok(lost) => _ = accused.entry(lost).or_insert((rank, Instant::now() + GRACE)),
        }
    }

    /// Their accusers wait for this, so that only one side of a cut goes on.
    pub(super) fn end_the_accused(&mut self, now: Instant) {
        let overdue: BTreeMap<_, _>;
        (overdue, self.obituary.accused) =
            std::mem::take(&mut self.obituary.accused).into_iter().partition(|(_, (_, time))| *time <= now);
        for (rank, (accuser, _)) in overdue {
            if self.server.stage(rank) == Stage::Finalized {
                self.announce_ends(&[rank]);
            } else if self.state.is_running() {
                self.note(&format!("killing {}, which rank {accuser} cannot reach", self.who(rank)));
                self.proxies.send(self.plan.places[rank as usize].host, ToProxy::Kill(rank));
            }
        }
    }
}

fn list<'a>(ranks: impl IntoIterator<Item = &'a u32>) -> String {
    ranks.into_iter().map(u32::to_string).collect::<Vec<_>>().join(" ")
}
