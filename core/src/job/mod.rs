//! What all of a rank's VCIs share: who the rank is, its launcher, its peers' addresses, and its memory for early messages.
//! Nothing here is written on a fast path.

mod deaths;
mod directory;
mod eager;
mod home;
mod startup;

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use weft_backend::instance::Identity;
use weft_backend::settings::{self, Settings};
use weft_backend::{Key, Level, Peer};

pub use deaths::Deaths;
pub use directory::{Addresses, Card, Directory, encode};
pub use eager::EagerPool;

use crate::launch::{Launcher, NodeMap};
use crate::recording::Recorder;
use crate::system::System;
use crate::{Context, Result, error};

pub struct Job {
    launcher: Arc<dyn Launcher>,
    system: Arc<dyn System>,
    settings: Arc<Settings>,
    own: Peer,
    size: u32,
    membership: OnceLock<Membership>,
    directory: Directory,
    eager: EagerPool,
    contexts_made: AtomicU64,
    survives: bool,
    deaths: Deaths,
}

/// What a rank learns by meeting the others. Until then it can talk only to itself.
pub struct Membership {
    pub identity: Identity,
    /// The launcher's number for the machine of each rank.
    nodes: NodeMap,
    home: Option<home::Home>,
    pub recorder: Option<Arc<Recorder>>,
}

impl Job {
    /// It waits for no other rank.
    pub fn new(launcher: Arc<dyn Launcher>, settings: Settings) -> Result<Self> {
        let (rank, size, most) = (launcher.rank(), launcher.size(), Peer::MAX_RANKS);
        if size > most || rank >= size {
            return Err(error!(Other, "the launcher says rank {rank} of {size}; the limit is {most}"));
        }
        let mut number = DefaultHasher::new();
        launcher.job_name().hash(&mut number);
        Ok(Self {
            own: Peer(number.finish()).sibling(rank),
            size,
            system: launcher.system(),
            membership: OnceLock::new(),
            directory: Directory::default(),
            eager: EagerPool::new(settings.number(&settings::EAGER_MEMORY).unwrap_or(0), size),
            contexts_made: AtomicU64::new(0),
            survives: !launcher.is_in_process() && (settings.is(&settings::FT, "on") || launcher.spares_survivors()),
            deaths: Deaths::default(),
            settings: Arc::new(settings),
            launcher,
        })
    }

    #[inline]
    pub fn own(&self) -> Peer {
        self.own
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn launcher(&self) -> &Arc<dyn Launcher> {
        &self.launcher
    }

    pub fn system(&self) -> &dyn System {
        &*self.system
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether the job goes on when a rank dies.
    #[inline]
    pub fn survives(&self) -> bool {
        self.survives
    }

    #[inline]
    pub fn deaths(&self) -> &Deaths {
        &self.deaths
    }

    /// For what another rank was to publish at the start. In a job that survives, it may have died first.
    pub fn unless_dead<T>(&self, published: Result<T>) -> Result<Option<T>> {
        if self.survives { Ok(published.ok()) } else { published.map(Some) }
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub fn eager_pool(&self) -> &EagerPool {
        &self.eager
    }

    #[inline]
    pub fn membership(&self) -> Option<&Membership> {
        self.membership.get()
    }

    /// What a backend is told that serves this rank alone.
    pub fn identity_alone(&self) -> Identity {
        let (own, job_size, settings) = (self.own, self.size, self.settings.clone());
        Identity { own, job_size, node_size: 1, key: Key { bytes: [0; 16] }, crowded: false, settings }
    }

    /// Whether this machine's ranks outnumber its cores.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.membership().is_some_and(|membership| membership.identity.crowded)
    }

    pub fn log(&self, level: Level, text: fmt::Arguments<'_>) {
        self.settings.log(level, self.own, text);
    }

    /// A number that is the same for the processes of one machine. Every member of a group sees the same partition of
    /// it, provided that all its members are of one job; processes of other jobs each count as alone.
    pub fn node_of(&self, peer: Peer) -> u64 {
        match self.membership().filter(|_| peer.is_sibling_of(self.own)) {
            Some(membership) => self.own.sibling(membership.nodes.node_of(peer.index()) % Peer::MAX_RANKS).0,
            None => peer.0,
        }
    }

    /// A context that no other call, here or on any other process, returns.
    ///
    /// Each process counts through its own 2^36 contexts. Those of one job lie end to end from a random start, so two
    /// jobs collide only if their starts are closer than the number of contexts that one process makes.
    pub fn new_context(&self) -> Context {
        let first = (self.own.sibling(0).0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24 | 1 << 35)
            + (u64::from(self.own.index()) << 36);
        Context((first + self.contexts_made.fetch_add(1, Relaxed)).wrapping_mul(Context::OFFSETS))
    }
}
