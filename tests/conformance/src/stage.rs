//! What a rank has in a case of the contract besides the backend: other ways to reach its peers, and a clock.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use weft_backend::instance::Identity;
use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_backend::{Key, Peer};
use weft_core::launch::Launcher;

use crate::case::{Verdict, Violation};

/// Where ranks run: as processes, or in a simulation.
pub trait Venue {
    /// The time since the rank began.
    fn now(&self) -> Duration;

    /// How long a rank waits for something that must happen.
    fn patience(&self) -> Duration;

    /// Lets other ranks run. `idle` says that this one expects nothing soon.
    fn pause(&self, idle: bool);

    /// Waits for at most `limit`. True if the descriptor is readable.
    fn sleep_on(&self, descriptor: RawFd, limit: Duration) -> bool;

    /// The two halves of the launcher's fence.
    fn enter_fence(&self);
    fn has_passed_fence(&self) -> bool;

    /// Runs `work` on another thread, where there can be one.
    fn on_another_thread(&self, work: &mut (dyn FnMut() + Send));

    /// The backend has refused a peer, as it may, so the case is skipped unless it has already failed. This rank leaves
    /// next, and what the others make of that does not count.
    fn skip(&self, why: &str);

    /// Ends this rank as `SIGKILL` does. If it returns, nothing that the rank does has any effect.
    fn die(&self);
}

pub struct Stage<'a> {
    pub rank: u32,
    pub size: u32,
    pub plugin: Plugin,
    pub identity: Identity,
    pub venue: &'a dyn Venue,
    launcher: &'a dyn Launcher,
    seed: u64,
    notes: Cell<u32>,
}

impl<'a> Stage<'a> {
    pub fn new(
        plugin: Plugin,
        launcher: &'a dyn Launcher,
        settings: Settings,
        venue: &'a dyn Venue,
        seed: u64,
    ) -> Verdict<Self> {
        let (rank, size) = (launcher.rank(), launcher.size());
        // Not from the seed: two runs at once must not share a job's number, nor anyone know its key.
        let mut secret = [0; 24];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
        launcher.put("job", &secret)?;
        launcher.fence()?;
        let secret = launcher.get(0, "job")?;
        let identity = Identity {
            own: Peer(u64::from_le_bytes(secret[..8].try_into()?)).sibling(rank),
            job_size: size,
            node_size: size,
            key: Key { bytes: secret[8..].try_into()? },
            crowded: true,
            settings: Arc::new(settings),
        };
        Ok(Self { rank, size, plugin, identity, venue, launcher, seed, notes: Cell::new(0) })
    }

    /// The same numbers on every rank.
    pub fn rng(&self) -> Rng {
        Rng::with_seed(self.seed)
    }

    pub fn others(&self) -> impl Iterator<Item = u32> + use<> {
        let rank = self.rank;
        (0..self.size).filter(move |other| *other != rank)
    }

    /// Ends a case that cannot go on, because the backend refused `what` for a peer.
    pub fn refused(&self, what: &str) -> Violation {
        let why = format!("the backend refused {what} between two ranks of this machine");
        self.venue.skip(&why);
        why.into()
    }

    /// Waits for all ranks, and calls no backend meanwhile.
    pub fn meet_idly(&self) -> Verdict {
        Ok(self.launcher.fence()?)
    }

    /// Gives each rank every rank's note, with `meet` as the wait.
    pub fn exchange(&self, note: &[u8], meet: impl FnOnce() -> Verdict) -> Verdict<Vec<Vec<u8>>> {
        let key = format!("note{}", self.notes.replace(self.notes.get() + 1));
        self.launcher.put(&key, note)?;
        meet()?;
        (0..self.size).map(|rank| Ok(self.launcher.get(rank, &key)?)).collect()
    }
}
