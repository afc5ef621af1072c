//! The open backends of one VCI, and which of them serves which peer.

use std::os::fd::RawFd;
use std::sync::Arc;

use smallvec::SmallVec;
use weft_backend::instance::{Failure, Identity, Instance, Listener};
use weft_backend::registry::Plugin;
use weft_backend::settings::EAGER_LIMIT;
use weft_backend::table::{FEATURE_MAPPED_MEMORY, FEATURE_REMOTE_MEMORY};
use weft_backend::{Key, Peer, Sleep};

use super::device_regions::DeviceRegions;
use super::loopback::Loopback;
use super::{Opened, nic};
use crate::datatype::Buffer;
use crate::job::{Addresses, Card, Job};
use crate::op::{Link, Region};
use crate::{Error, Result, error};

pub type MemoryKey = SmallVec<[u8; 24]>;

/// What a sleeper must watch for one VCI.
#[derive(Clone, Default)]
pub struct Watch {
    pub descriptors: SmallVec<[RawFd; 4]>,
    /// Some backend cannot wake a sleeper.
    pub needs_polling: bool,
    /// Some descriptor is a network library's, and those have been known to stay silent.
    pub has_netmod: bool,
}

pub struct Transport {
    pub(super) backends: Vec<Instance>,
    intranode: Option<Link>,
    internode: Option<Link>,
    pub(super) endpoints: Vec<nic::Endpoint>,
    pub(super) job: Arc<Job>,
    vci: usize,
    addresses: Addresses,
    device_regions: DeviceRegions,
    closed: bool,
    met_other_jobs: bool,
}

/// A further VCI starts with a narrower window than the first, so that all together keep within the rank's memory.
pub(super) fn share_of(window: usize, vci: usize) -> usize {
    if vci == 0 { window } else { window / 8 }
}

impl Transport {
    /// It reaches only its own rank until it is given backends.
    pub fn new(job: &Arc<Job>, vci: usize) -> Self {
        let (backends, endpoints, addresses, device_regions, closed, met_other_jobs) = Default::default();
        let (job, intranode, internode) = (job.clone(), None, None);
        Self { backends, intranode, internode, endpoints, job, vci, addresses, device_regions, closed, met_other_jobs }
    }

    pub fn install(&mut self, Opened { intranode, internode, addresses }: Opened) {
        let [intranode, internode] = [intranode, internode].map(|backend| Some(self.add(backend?)));
        (self.intranode, self.internode, self.addresses) = (intranode, internode, addresses);
    }

    pub(super) fn add(&mut self, backend: Instance) -> Link {
        self.backends.push(backend);
        Link(self.backends.len() as u8 - 1)
    }

    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    /// Opens once more, for a further VCI, those of its backends that serve ranks of this job.
    pub fn open_again(&self) -> Result<Opened> {
        let Some(identity @ Identity { job_size, node_size, .. }) = self.job.membership().map(|it| &it.identity) else {
            return Opened::new(None, None);
        };
        let reached = if self.intranode.is_some() { *node_size } else { 1 };
        let again = |link: Option<Link>, needed: bool| {
            link.filter(|_| needed).map(|link| self.backends[usize::from(link.0)].open_another(identity.clone()))
        };
        let intranode = again(self.intranode, *node_size > 1).transpose()?;
        Opened::new(intranode, again(self.internode, reached < *job_size).transpose()?)
    }

    #[inline(always)]
    pub fn backend(&mut self, link: Link) -> &mut Instance {
        &mut self.backends[usize::from(link.0)]
    }

    /// The longest message that leaves through a backend before its receive is posted.
    pub fn eager_limit(&self, link: Link) -> usize {
        let own = self.backends[usize::from(link.0)].capabilities().eager_limit;
        self.job.settings().number(&EAGER_LIMIT).unwrap_or(own)
    }

    /// The link and the address that reach a process. Both sides of a pair come to the same choice.
    pub fn route<'a>(&self, peer: Peer, card: &'a Card) -> Result<(Link, &'a [u8])> {
        let (ours, theirs) = (&self.addresses, &card.addresses);
        let (link, ours, theirs) =
            if self.job.is_on_this_node(peer, card) && ours.intranode.is_some() && theirs.intranode.is_some() {
                (self.intranode, &ours.intranode, &theirs.intranode)
            } else {
                (self.internode, &ours.internode, &theirs.internode)
            };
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

    pub(super) fn card(&self, peer: Peer) -> Result<Card> {
        if self.closed { Ok(Card::default()) } else { self.job.card(peer, self.vci) }
    }

    /// Returns the peer's link, and the credit that the peer gives.
    pub(super) fn connect(&mut self, peer: Peer, card: Result<Card>) -> Result<(Link, usize)> {
        if self.closed {
            return Err(error!(Other, "MPI has been finalized"));
        } else if peer == self.job.own() {
            let loopback = Instance::open(&Plugin::of::<Loopback>(), self.job.identity_alone())?;
            return Ok((self.add(loopback), share_of(self.job.eager_pool().first_window(), self.vci)));
        }
        self.met_other_jobs |= !peer.is_sibling_of(self.job.own());
        let card = card?;
        let (link, address) = self.route(peer, &card)?;
        let connected = self.backend(link).connect(peer, address, Key { bytes: card.key });
        connected.map_err(|failure| error!(Other, "cannot reach {peer}: {failure}"))?;
        Ok((link, share_of(card.window, self.vci)))
    }

    /// Polls each backend, until the listener has `enough`.
    #[inline(always)]
    pub fn poll<L: Listener>(&mut self, listener: &mut L, enough: impl Fn(&L) -> bool) -> Result<()> {
        for backend in &mut self.backends {
            backend.poll(listener)?;
            if enough(listener) {
                break;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn poll_first(&mut self, listener: &mut impl Listener) -> Result<()> {
        match self.backends.first_mut() {
            Some(backend) => Ok(backend.poll(listener)?),
            None => Ok(()),
        }
    }

    /// Prepares every backend for sleep. `None` if one has work.
    pub fn arm(&mut self) -> Result<Option<Watch>> {
        let mut watch = Watch { has_netmod: self.internode.is_some(), ..Watch::default() };
        for backend in &mut self.backends {
            match backend.arm()? {
                Sleep::On(descriptor) => watch.descriptors.push(descriptor),
                Sleep::Unsupported => watch.needs_polling = true,
                Sleep::Pending => return Ok(None),
            }
        }
        Ok(Some(watch))
    }

    /// Opens a buffer to remote access, if it is contiguous and the backend can. Its maker must keep it valid until
    /// the region is closed.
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

    /// The same for a message, which may also be one block of a device's memory. A window may not: between its
    /// accesses, nothing would wait for the device.
    pub fn register_message(
        &mut self,
        link: Link,
        buffer: &Buffer,
        writable: bool,
        key: &mut MemoryKey,
    ) -> Result<Option<Region>> {
        match buffer.is_device_block() {
            true => self.device_regions.lend(&mut self.backends, link, buffer, key),
            false => self.register(link, buffer, writable, key),
        }
    }

    pub(super) fn deregister(&mut self, region: Region) -> Result<()> {
        if self.device_regions.take_back(&mut self.backends, region)? {
            return Ok(());
        }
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
        [self.intranode, self.internode]
    }

    /// The backend that serves this machine's ranks, if it lets them map each other's memory.
    pub fn mapping_link(&self) -> Option<Link> {
        let maps = |link: &Link| self.backends[usize::from(link.0)].capabilities().has(FEATURE_MAPPED_MEMORY);
        self.intranode.or(self.internode).filter(maps)
    }

    pub(super) fn close(&mut self) {
        (self.closed, self.intranode, self.internode) = (true, None, None);
        self.device_regions = DeviceRegions::default();
        self.backends.clear();
    }
}

impl From<Failure> for Error {
    #[cold]
    fn from(failure: Failure) -> Self {
        error!(Other, "{failure}")
    }
}
