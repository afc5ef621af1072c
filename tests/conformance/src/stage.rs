//! What a rank has in a case of the contract besides the backend: other ways to reach its peers, and a clock.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_backend::instance::Identity;
use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_backend::{Key, Peer};
use weft_core::launch::Launcher;

use crate::case::{Verdict, Violation};

/// How far the cases go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effort {
    /// Every case, but with small counts and sizes.
    Quick,
    Full,
}

/// Where ranks run: as processes, or in a simulation.
pub trait Venue: Sync {
    /// The time since the rank began.
    fn now(&self) -> Duration;

    /// How long a rank waits for something that must happen, while no rank makes progress.
    fn patience(&self) -> Duration;

    /// Says that this rank has made progress.
    fn advance(&self);

    /// A number that changes whenever any rank makes progress.
    fn progress(&self) -> u64;

    /// Tells the runner what this rank has long been waiting for, or that it no longer is.
    fn confide(&self, _wait: Option<&str>) {}

    /// Lets other ranks run, for about this long.
    fn pause(&self, time: Duration);

    /// Waits for at most `limit`, and says of each descriptor whether it is readable.
    fn sleep_on(&self, descriptors: &[RawFd], limit: Duration) -> Vec<bool>;

    /// The two halves of the launcher's fence.
    fn enter_fence(&self);
    fn has_passed_fence(&self) -> bool;

    /// Runs `work` on another thread, where there can be one.
    fn on_another_thread(&self, work: &mut (dyn FnMut() + Send));

    /// Ends the case with this failure at once, for a rank that cannot return yet.
    fn testify(&self, _violation: &Violation) {}

    /// The backend has refused a peer, as it may, so the case is skipped unless it has already failed.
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
    effort: Effort,
    notes: AtomicU32,
}

impl<'a> Stage<'a> {
    pub fn new(
        plugin: Plugin,
        launcher: &'a dyn Launcher,
        settings: Settings,
        venue: &'a dyn Venue,
        (seed, effort): (u64, Effort),
    ) -> Verdict<Self> {
        let (rank, size, nodes) = (launcher.rank(), launcher.size(), launcher.nodes()?);
        // Not from the seed: two runs at once must not share a job's number, nor anyone know its key.
        let mut secret = [0; 24];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
        launcher.put("job", &secret)?;
        launcher.fence()?;
        let secret = launcher.get(0, "job")?;
        let node_size = nodes.iter().filter(|node| **node == nodes[rank as usize]).count() as u32;
        let identity = Identity {
            own: Peer(u64::from_le_bytes(secret[..8].try_into()?)).sibling(rank),
            job_size: size,
            node_size,
            key: Key { bytes: secret[8..].try_into()? },
            // It is only a hint, and a backend may take other paths for each value.
            crowded: node_size > 2,
            settings: Arc::new(settings),
        };
        Ok(Self { rank, size, plugin, identity, venue, launcher, seed, effort, notes: AtomicU32::new(0) })
    }

    /// The same numbers on every rank.
    pub fn rng(&self) -> Rng {
        Rng::with_seed(self.seed)
    }

    /// The value for this run's effort.
    pub fn scaled<T>(&self, quick: T, full: T) -> T {
        if self.effort == Effort::Quick { quick } else { full }
    }

    pub fn others(&self) -> impl Iterator<Item = u32> + use<> {
        let rank = self.rank;
        (0..self.size).filter(move |other| *other != rank)
    }

    /// The identity of that rank in a job of that size, which has this job's number, key and machines.
    pub fn identity_of(&self, rank: u32, job_size: u32) -> Identity {
        let node_size = (u64::from(job_size) * u64::from(self.identity.node_size) / u64::from(self.size)).max(1) as u32;
        Identity { own: self.identity.own.sibling(rank), job_size, node_size, crowded: true, ..self.identity.clone() }
    }

    /// Ends a case that cannot go on, because the backend refused `what` for a peer.
    pub fn refused(&self, what: &str) -> Violation {
        self.skip(format!("the backend refused {what} between two ranks"))
    }

    pub fn skip(&self, why: String) -> Violation {
        self.venue.skip(&why);
        why.into()
    }

    /// Says where a full run had to stop short. The runner shows it with the case's result.
    pub fn remark(&self, text: std::fmt::Arguments<'_>) {
        if self.effort == Effort::Full {
            eprintln!("{text}");
        }
    }

    /// Lets this much time pass, and calls no backend.
    pub fn idle_for(&self, time: Duration) {
        let end = self.venue.now() + time;
        while let Some(left) = end.checked_sub(self.venue.now()).filter(|left| !left.is_zero()) {
            self.venue.pause(left);
        }
    }

    /// Waits for all ranks, and calls no backend meanwhile.
    pub fn meet_idly(&self) -> Verdict {
        Ok(self.launcher.fence()?)
    }

    /// Gives each rank every rank's note, with `meet` as the wait.
    pub fn exchange<T>(&self, note: &T, meet: impl FnOnce() -> Verdict) -> Verdict<Vec<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let key = format!("note{}", self.notes.fetch_add(1, Relaxed));
        self.launcher.put(&key, &postcard::to_stdvec(note)?)?;
        meet()?;
        (0..self.size).map(|rank| Ok(postcard::from_bytes(&self.launcher.get(rank, &key)?)?)).collect()
    }

    pub fn exchange_idly<T: Serialize + DeserializeOwned>(&self, note: &T) -> Verdict<Vec<T>> {
        self.exchange(note, || self.meet_idly())
    }
}
