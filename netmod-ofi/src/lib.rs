//! The netmod on libfabric: one reliable, unconnected endpoint for each rank.
//!
//! Loading this plugin loads nothing else; libfabric is loaded by `open`. The core does the matching, so only plain
//! messages are needed of a provider. Remote memory and atomics are used where it has them.

mod card_atomics;
mod endpoint;
mod library;
mod memory;
mod operation;
mod port;
mod provider;
mod rails;
mod sleep;
mod soft_roce;

use std::ffi::CStr;
use std::sync::{Mutex, PoisonError};

use libfabric_sys::{FI_MR_LOCAL, FI_RMA};
use weft_backend::network::{Fate, RELEASE, STAMP, Watch, reserve_descriptors};
use weft_backend::table::*;
use weft_backend::{Backend, Events, Outcome, Peer, Result, Services, Sleep};

use card_atomics::CardAtomics;
use endpoint::{Endpoint, Span};
use memory::{Memory, RegionKey};
use port::Port;
use provider::{Choice, Info, is_named_by_user};
use rails::Rails;
use sleep::Descriptors;

weft_backend::export_backend!(Ofi);

/// The longest message, with room for the core's headers. Over sockets each send is a system call, so long ones pay,
/// unless a layer cuts them up again. A card needs its buffers pinned, and is better at transfers.
const MESSAGE_ON_STREAMS: usize = 257 << 10;
const MESSAGE_ON_SOCKETS: usize = 65 << 10;
const MESSAGE_ON_CARDS: usize = (16 << 10) - STAMP;
/// A socket takes a longer body straight from the program's buffer. A shorter one is copied, and so is gone at once.
const IN_PLACE_FROM: usize = 16 << 10;

/// The fields close in this order.
struct Ofi {
    memory: Memory,
    /// Opened with the first region for atomics, where the provider would only emulate what the card has.
    card_atomics: Option<std::result::Result<CardAtomics, String>>,
    port: Port,
    watch: Watch,
    services: Services,
    provider: String,
    /// Those of the main endpoint and of each rail.
    names: Vec<Vec<u8>>,
    can: Capabilities,
    descriptors: Descriptors,
}

/// Claims what the card does without the target's processor.
fn claim_offload(info: &Info, cards: usize, can: &mut Capabilities) {
    if info.is_rxm_on_verbs() || info.is_cxi() {
        can.features |= FEATURE_OFFLOADED_MEMORY;
    }
    if info.takes_dma_bufs() {
        can.features |= FEATURE_DEVICE_MEMORY;
    }
    if info.has_queue_pairs() {
        (can.atomics, can.wide_atomics) = (0, card_atomics::OPERATIONS);
        can.max_key += card_atomics::KEY_BYTES;
        // A message follows a put on their one connection, but not the put's stripes on other cards.
        can.ordered_put = if cards > 1 { 2 * rails::LEAST_STRIPE - 1 } else { can.max_transfer };
    }
    let can_lock = (can.atomics | can.wide_atomics) & card_atomics::OPERATIONS == card_atomics::OPERATIONS;
    if can_lock && (info.has_queue_pairs() || info.is_cxi()) {
        can.features |= FEATURE_OFFLOADED_ATOMICS;
    }
}

impl Ofi {
    /// `None` where atomics go through the main endpoint.
    fn card_atomics(&mut self) -> Result<Option<&mut CardAtomics>> {
        if self.can.wide_atomics == 0 {
            return Ok(None);
        }
        let open = || {
            let atomics = CardAtomics::open(&self.port.endpoint.info, self.services.own())?;
            self.descriptors.add(atomics.descriptor()).map(|()| atomics)
        };
        let opened = self.card_atomics.get_or_insert_with(|| { open }().map_err(|cause| cause.to_string()));
        opened.as_mut().map(Some).map_err(|cause| format!("the card's atomics cannot be used: {cause}").into())
    }

    /// A card cannot pin every kind of memory, or any amount of it.
    fn refuse_on_failure(&self, region: Result<u64>, length: usize) -> Result<Option<u64>> {
        let log = |cause| self.services.log(Level::Debug, &format!("{length} bytes are not registered: {cause}"));
        Ok(region.map_err(log).ok())
    }
}

// SAFETY: the endpoint belongs to no thread, and one thread at a time calls a backend, as `FI_THREAD_DOMAIN` asks.
unsafe impl Send for Ofi {}

impl Backend for Ofi {
    const NAME: &'static CStr = c"ofi";
    const RELEASE: &'static CStr = RELEASE;
    const PRIORITY: i32 = 20;

    fn open(services: Services) -> Result<(Self, Capabilities)> {
        // `psm3` finds no card for a thread that asks while another does.
        static OPENING: Mutex<()> = Mutex::new(());
        let _alone = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
        reserve_descriptors(1, services.job_size());
        let Choice { main: info, rails } = Info::choose(&services)?;
        let provider = info.provider();
        let endpoint =
            Endpoint::open(info, services.job_size() as usize).map_err(|cause| format!("{provider}: {cause}"))?;
        let (info, rails) = (&endpoint.info, Rails::open(rails, &services));
        let endpoints = || std::iter::once(&endpoint).chain(rails.all.iter().map(|rail| &rail.endpoint));
        let names = endpoints().map(Endpoint::name).collect::<Result<Vec<_>>>()?;
        let watch = Watch::new(&services, info.ip(&names[0]))?;

        let wanted = if info.is_on_sockets() { MESSAGE_ON_SOCKETS } else { MESSAGE_ON_CARDS };
        let wanted = if info.is_stream() { MESSAGE_ON_STREAMS } else { wanted };
        let mut can = Capabilities::new(wanted.min(info.max_message().saturating_sub(STAMP)));
        let further: String = endpoints().skip(1).map(|rail| format!(" and {}", rail.info.device())).collect();
        can.set_provider(&format!("{provider} on {}{further}, {}", info.device(), info.version()));
        can.quality = info.quality();
        can.in_place_from = if info.is_stream() && !endpoint.demands(FI_MR_LOCAL) { IN_PLACE_FROM } else { 0 };
        (can.pack_limit, can.eager_limit) = (can.max_message, can.max_message.next_multiple_of(1 << 10) - (1 << 10));
        if info.get().caps & FI_RMA != 0 {
            (can.features, can.max_key) = (FEATURE_REMOTE_MEMORY, memory::key_bytes(names.len()));
            (can.max_transfer, can.atomics) = (info.max_message().min(1 << 30), memory::atomics(&endpoint));
        }
        if can.has(FEATURE_REMOTE_MEMORY) {
            claim_offload(info, names.len(), &mut can);
        }
        can.features |= if can.atomics | can.wide_atomics != 0 { FEATURE_ATOMICS } else { 0 };
        can.features |= if is_named_by_user() { FEATURE_NAMED_BY_USER } else { 0 };
        can.features |= if watch.is_on() { FEATURE_DEATH_NOTICE } else { 0 };

        let mut descriptors = Descriptors::new(endpoint.descriptor);
        endpoints().skip(1).try_for_each(|rail| descriptors.add(rail.descriptor))?;
        let (port, memory) = (Port::new(endpoint, rails, &services, can.max_message)?, Memory::default());
        Ok((Self { memory, card_atomics: None, port, watch, services, provider, names, can, descriptors }, can))
    }

    fn address(&mut self) -> Result<Vec<u8>> {
        Ok(postcard::to_stdvec(&(&self.provider, self.watch.address(), &self.names))?)
    }

    fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()> {
        let (theirs, watched, names): (&str, &str, Vec<Vec<u8>>) =
            postcard::from_bytes(address).map_err(|_| "its address is malformed")?;
        if theirs != self.provider {
            let ours = &self.provider;
            let advice = "give every rank the same FI_PROVIDER and the same libfabric";
            return Err(format!("this rank chose the provider {ours} and {peer} chose {theirs}; {advice}").into());
        }
        if !peer.is_sibling_of(self.services.own()) {
            reserve_descriptors(0, 1);
        }
        self.watch.follow(peer, watched)?;
        self.port.connect(peer, &names, key)
    }

    fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        self.port.reserve(peer, length)
    }

    fn commit(&mut self, peer: Peer, length: usize) -> Result<Outcome> {
        self.port.commit(peer, length, self.memory.has_regions())
    }

    unsafe fn send_in_place(&mut self, peer: Peer, head: &[u8; HEAD], body: &[u8]) -> Result<Outcome> {
        // SAFETY: the same contract.
        unsafe { self.port.send_in_place(peer, head, body) }
    }

    fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        self.port.poll(events)?;
        if let Some(Ok(atomics)) = &mut self.card_atomics {
            for (peer, cause) in atomics.poll(events)? {
                self.port.lose(peer, &cause, events);
            }
        }
        match self.watch.poll() {
            Some((peer, Fate::Lost(cause))) => self.port.lose(peer, &cause, events),
            Some((peer, Fate::Closed)) => self.port.part_from(peer, events)?,
            None => {}
        }
        Ok(())
    }

    fn arm(&mut self) -> Result<Sleep> {
        // `rxd` sends lost datagrams again only while it is polled.
        let resends = self.provider.ends_with("ofi_rxd") && self.port.is_sending();
        let mut timed = std::mem::take(&mut self.memory.was_busy) || self.port.is_stalled() || resends;
        timed |= self.port.rails.prepare_for_sleep();
        if let Some(Ok(atomics)) = &mut self.card_atomics {
            timed |= atomics.prepare_for_sleep();
        }
        let rails = self.port.rails.all.iter().map(|rail| &rail.endpoint);
        match if timed { Sleep::Unsupported } else { self.descriptors.arm(rails.chain([&self.port.endpoint])) } {
            Sleep::On(descriptor) => self.watch.arm(descriptor),
            other => Ok(other),
        }
    }

    fn close(self) {}

    unsafe fn register(
        &mut self,
        base: *mut u8,
        length: usize,
        writable: bool,
        key: &mut Vec<u8>,
    ) -> Result<Option<u64>> {
        // SAFETY: the same contract.
        let region = unsafe { self.memory.register(&mut self.port, Span::Host(base, length), writable, None, key) };
        self.refuse_on_failure(region, length)
    }

    unsafe fn register_for_atomics(&mut self, base: *mut u8, length: usize, key: &mut Vec<u8>) -> Result<Option<u64>> {
        let region = self.card_atomics().map(drop).and_then(|()| {
            let atomics = self.card_atomics.as_mut().and_then(|opened| opened.as_mut().ok());
            // SAFETY: the same contract.
            unsafe { self.memory.register(&mut self.port, Span::Host(base, length), true, atomics, key) }
        });
        self.refuse_on_failure(region, length)
    }

    fn register_device(&mut self, memory: &DeviceMemory, key: &mut Vec<u8>) -> Result<Option<u64>> {
        // SAFETY: the card's hold on a dma-buf keeps its memory.
        let region = unsafe { self.memory.register(&mut self.port, Span::Device(*memory), true, None, key) };
        self.refuse_on_failure(region, memory.length)
    }

    fn deregister(&mut self, region: u64) -> Result<()> {
        self.memory.deregister(region)
    }

    unsafe fn put(&mut self, transfer: &Transfer) -> Result<Outcome> {
        // SAFETY: the same contract.
        unsafe { self.memory.transfer(&mut self.port, transfer, true) }
    }

    unsafe fn get(&mut self, transfer: &Transfer) -> Result<Outcome> {
        // SAFETY: the same contract.
        unsafe { self.memory.transfer(&mut self.port, transfer, false) }
    }

    fn flush(&mut self, peer: Peer, token: u64) -> Result<Outcome> {
        self.memory.flush(&mut self.port, peer, token)
    }

    unsafe fn fetch_and_op(&mut self, atomic: &Atomic) -> Result<Outcome> {
        if atomic.op > ATOMIC_COMPARE_AND_SWAP || !self.can.has_atomic(atomic.op, atomic.width) {
            return Ok(Outcome::Refused);
        }
        // SAFETY: the same contract.
        unsafe {
            match self.card_atomics()? {
                Some(atomics) => atomics.start(atomic, RegionKey::parse(atomic.key())?.atomics),
                None => self.memory.atomic(&mut self.port, atomic),
            }
        }
    }

    unsafe fn compare_and_swap(&mut self, atomic: &Atomic) -> Result<Outcome> {
        // SAFETY: the same contract.
        unsafe { self.fetch_and_op(&Atomic { op: ATOMIC_COMPARE_AND_SWAP, ..*atomic }) }
    }
}
