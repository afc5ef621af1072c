//! The open backends of one rank, and which of them serves which peer. Peers are connected on first use.

mod directory;
mod loopback;
mod rail;
mod selection;

use std::os::fd::RawFd;
use std::sync::Arc;

use smallvec::SmallVec;
use weft_backend::instance::{Failure, Identity, Instance, Listener};
use weft_backend::machine::rarely;
use weft_backend::registry::Plugin;
use weft_backend::settings::{EAGER_LIMIT, EAGER_MEMORY};
use weft_backend::table::{self, FEATURE_MAPPED_MEMORY, FEATURE_REMOTE_MEMORY};
use weft_backend::{Level, Peer, Sleep};

use directory::{Card, Directory};
use loopback::Loopback;
pub use selection::Backends;

use crate::datatype::Buffer;
use crate::launch::Launcher;
use crate::{Error, Result, error};

/// The least credit that a peer gets, however many peers there are.
const LEAST_WINDOW: usize = 128 << 10;

/// One of a rank's open backends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Link(u8);

/// Memory that is registered with one backend.
#[derive(Clone, Copy)]
pub struct Region {
    pub link: Link,
    pub number: u64,
}

pub type MemoryKey = SmallVec<[u8; 24]>;

/// What one `poll(2)` must watch.
#[derive(Clone, Default)]
pub struct Watch {
    pub descriptors: SmallVec<[RawFd; 4]>,
    /// Some backend cannot wake a sleeper.
    pub timed: bool,
}

pub struct Transport {
    backends: Vec<Instance>,
    near: Option<Link>,
    far: Option<Link>,
    rails: Vec<rail::Rail>,
    closed: bool,
    met_other_jobs: bool,
    /// No choice may depend on where a buffer lies, since that differs from run to run.
    pub simulated: bool,
    /// The ranks are threads of one process, so remote memory costs nothing to start.
    pub in_process: bool,
    pub identity: Identity,
    pub directory: Directory,
    /// Overrides every backend's own.
    pub eager_limit: Option<usize>,
}

impl Transport {
    /// Opens the backends and exchanges their addresses. Every rank of the job calls this.
    pub fn open(
        identity: Identity,
        given: Option<&Backends>,
        launcher: Arc<dyn Launcher>,
        nodes: Arc<[u32]>,
    ) -> Result<Self> {
        let mut backends = Vec::new();
        let [near, far] = selection::open(&identity, given)?.map(|opened| {
            backends.push(opened?);
            Some(Link(backends.len() as u8 - 1))
        });
        let mut listing = |link: Option<Link>| {
            let backend = link.map(|link| &mut backends[usize::from(link.0)]);
            backend.map(|backend| Ok::<_, Error>((backend.name().to_owned(), backend.address()?))).transpose()
        };
        let settings = &identity.settings;
        let window = (settings.number(&EAGER_MEMORY).unwrap_or(0) / nodes.len().max(2)).max(LEAST_WINDOW);
        let card = Card { key: identity.key, machine: machine(), window, near: listing(near)?, far: listing(far)? };
        let (simulated, in_process) = (launcher.scheduler().is_some(), launcher.is_in_process());
        let directory = Directory::exchange(identity.own, card, launcher, nodes)?;
        let transport = Self {
            backends,
            near,
            far,
            rails: Vec::new(),
            closed: false,
            met_other_jobs: false,
            eager_limit: settings.number(&EAGER_LIMIT),
            simulated,
            in_process,
            identity,
            directory,
        };
        transport.announce();
        // Each rank checks its successor, so a job whose ranks chose differently fails before it runs.
        let next = transport.identity.own.sibling((transport.identity.own.index() + 1) % transport.identity.job_size);
        if next != transport.identity.own {
            transport.route(next, &transport.directory.card(next)?)?;
        }
        Ok(transport)
    }

    fn announce(&self) {
        let Identity { own, job_size, node_size, settings, .. } = &self.identity;
        let neighbours = if self.near.is_some() { node_size - 1 } else { 0 };
        for (link, peers, which) in
            [(self.near, neighbours, "on this machine"), (self.far, job_size - 1 - neighbours, "by network")]
        {
            if let Some(backend) = link.map(|link| &self.backends[usize::from(link.0)]) {
                let (name, provider) = (backend.name(), backend.capabilities().provider());
                settings.log(Level::Info, *own, format_args!("{name} ({provider}) serves {peers} peers {which}"));
            }
        }
    }

    #[inline(always)]
    pub fn backend(&mut self, link: Link) -> &mut Instance {
        match &mut self.backends[..] {
            [sole] => sole,
            all => {
                rarely();
                &mut all[usize::from(link.0)]
            }
        }
    }

    /// Both sides of a pair come to the same choice.
    fn route<'a>(&self, peer: Peer, card: &'a Card) -> Result<(Link, &'a [u8])> {
        let own = self.directory.own_card();
        let near = self.directory.is_near(peer, card) && own.near.is_some() && card.near.is_some();
        let (link, ours, theirs) =
            if near { (self.near, &own.near, &card.near) } else { (self.far, &own.far, &card.far) };
        match (link, ours, theirs) {
            (Some(link), Some((name, _)), Some((their_name, address))) if name == their_name => Ok((link, address)),
            _ => {
                let [ours, theirs] = [ours, theirs].map(|chosen| chosen.as_ref().map_or("none", |(name, _)| name));
                Err(error!(
                    Other,
                    "cannot reach {peer}: this rank chose the netmod {ours} and {peer} chose {theirs}; \
                     give every rank the same WEFT_NETMOD and WEFT_SHM"
                ))
            }
        }
    }

    /// Returns the peer's link, and the credit that the peer gives.
    pub fn connect(&mut self, peer: Peer) -> Result<(Link, usize)> {
        if self.closed {
            return Err(error!(Other, "MPI has been finalized"));
        }
        self.met_other_jobs |= !peer.is_sibling_of(self.identity.own);
        let card = self.directory.card(peer)?;
        let (link, address) = if peer == self.identity.own {
            self.backends.push(Instance::open(&Plugin::of::<Loopback>(), self.identity.clone())?);
            (Link(self.backends.len() as u8 - 1), &[][..])
        } else {
            self.route(peer, &card)?
        };
        let connected = self.backend(link).connect(peer, address, card.key);
        connected.map_err(|failure| error!(Other, "cannot reach {peer}: {failure}"))?;
        Ok((link, card.window))
    }

    #[inline(always)]
    pub fn poll(&mut self, listener: &mut impl Listener) -> Result<()> {
        for backend in &mut self.backends {
            backend.poll(listener)?;
        }
        Ok(())
    }

    /// The fast path of `poll`, where there is one backend. [`Transport::finish_poll`] follows any answer but `DONE`.
    #[inline(always)]
    pub fn poll_sole(&mut self, listener: &mut impl Listener) -> table::Status {
        if let [sole] = &mut self.backends[..] { sole.poll_status(listener) } else { table::REFUSED }
    }

    #[inline(always)]
    pub fn finish_poll(&mut self, polled: table::Status, listener: &mut impl Listener) -> Result<()> {
        if let [sole] = &self.backends[..] { Ok(sole.done(polled)?) } else { self.poll(listener) }
    }

    /// Prepares every backend for sleep. `None` if one has work.
    pub fn arm(&mut self) -> Result<Option<Watch>> {
        let mut watch = Watch::default();
        for backend in &mut self.backends {
            match backend.arm()? {
                Sleep::On(descriptor) => watch.descriptors.push(descriptor),
                Sleep::Unsupported => watch.timed = true,
                Sleep::Pending => return Ok(None),
            }
        }
        Ok(Some(watch))
    }

    /// Opens a buffer to remote access, if it is contiguous and the backend can. Its maker must keep it valid until
    /// [`Transport::deregister`].
    pub fn register(
        &mut self,
        link: Link,
        buffer: &Buffer,
        writable: bool,
        key: &mut MemoryKey,
    ) -> Result<Option<Region>> {
        let backend = self.backend(link);
        let able = backend.capabilities().has(FEATURE_REMOTE_MEMORY) && !buffer.is_empty();
        let Some(base) = buffer.contiguous().filter(|_| able) else { return Ok(None) };
        // SAFETY: a buffer stays valid while an operation uses it, and the region is closed before that ends.
        Ok(unsafe { backend.register(base, buffer.len(), writable, key) }?.map(|number| Region { link, number }))
    }

    pub fn deregister(&mut self, region: Region) -> Result<()> {
        Ok(self.backend(region.link).deregister(region.number)?)
    }

    pub fn has_met_other_jobs(&self) -> bool {
        self.met_other_jobs
    }

    /// How many puts, gets, atomics and flushes were left to complete through `poll`.
    pub fn transfers_started(&self) -> u64 {
        self.backends.iter().map(Instance::transfers_started).sum()
    }

    /// The backend for this machine and the netmod, where they are open.
    pub fn links(&self) -> [Option<Link>; 2] {
        [self.near, self.far].map(|link| link.filter(|_| !self.closed))
    }

    /// The backend that serves this machine's ranks, if it lets them map each other's memory.
    pub fn mapping_link(&self) -> Option<Link> {
        let [near, far] = self.links();
        near.or(far).filter(|link| self.backends[usize::from(link.0)].capabilities().has(FEATURE_MAPPED_MEMORY))
    }

    pub fn shares_memory(&self) -> bool {
        self.near.is_some()
    }

    /// Learns how to reach processes of other jobs, from what [`Directory::cards_of`] wrote, and checks that it can.
    pub fn introduce(&mut self, peers: impl Iterator<Item = Peer>, mut cards: &[u8]) -> Result<()> {
        for peer in peers {
            let card =
                Card::decode(&mut cards).ok_or_else(|| error!(Other, "the other group sent a malformed address"))?;
            if !peer.is_sibling_of(self.identity.own) {
                self.route(peer, &card)?;
                self.directory.add(peer, card);
            }
        }
        Ok(())
    }

    pub fn has_netmod(&self) -> bool {
        self.far.is_some()
    }

    pub fn warn(&self, text: &str) {
        self.identity.settings.log(Level::Warn, self.identity.own, format_args!("{text}"));
    }

    /// Closes every backend. Nothing may be sent afterwards.
    pub fn close(&mut self) {
        self.closed = true;
        self.backends.clear();
    }
}

/// Processes with the same kernel and network namespace can reach each other's sockets, and so share memory.
fn machine() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
    format!("{} {}", boot.trim(), network.display())
}

impl From<Failure> for Error {
    #[cold]
    fn from(failure: Failure) -> Self {
        error!(Other, "{failure}")
    }
}
