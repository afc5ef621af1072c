//! The netmod on libfabric: one reliable, unconnected endpoint for each rank.
//!
//! Loading this plugin loads nothing else; libfabric is loaded by `open`. The core does the matching, so only plain
//! messages are needed of a provider. Remote memory and atomics are used where it has them.

mod endpoint;
mod library;
mod memory;
mod operation;
mod port;
mod provider;

use std::ffi::CStr;
use std::os::fd::RawFd;

use libfabric_sys::FI_RMA;
use weft_backend::network::{Fate, RELEASE, STAMP, Watch, reserve_descriptors};
use weft_backend::table::*;
use weft_backend::{Backend, Events, Outcome, Peer, Result, Services, Sleep};

use endpoint::Endpoint;
use memory::Memory;
use port::Port;
use provider::Info;

weft_backend::export_backend!(Ofi);

/// The longest message, with room for the core's headers. Over sockets each send is a system call, so long ones pay,
/// unless a layer cuts them up again. A card needs its buffers pinned, and is better at transfers.
const MESSAGE_ON_STREAMS: usize = 257 << 10;
const MESSAGE_ON_SOCKETS: usize = 65 << 10;
const MESSAGE_ON_CARDS: usize = (16 << 10) - STAMP;

/// The fields close in this order.
struct Ofi {
    memory: Memory,
    port: Port,
    watch: Watch,
    services: Services,
    provider: String,
    name: Vec<u8>,
    atomics: u32,
    /// How many times in a row the descriptor was readable though the provider said that it had no work.
    false_alarms: u8,
}

fn is_readable(descriptor: RawFd) -> bool {
    // SAFETY: the list has one entry.
    unsafe { libc::poll(&mut libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 }, 1, 0) == 1 }
}

// SAFETY: the endpoint belongs to no thread, and one thread at a time calls a backend, as `FI_THREAD_DOMAIN` asks.
unsafe impl Send for Ofi {}

impl Backend for Ofi {
    const NAME: &'static CStr = c"ofi";
    const RELEASE: &'static CStr = RELEASE;
    const PRIORITY: i32 = 20;

    fn open(services: Services) -> Result<(Self, Capabilities)> {
        reserve_descriptors(1, services.job_size());
        let info = Info::choose(&services)?;
        let provider = info.provider();
        let endpoint =
            Endpoint::open(info, services.job_size() as usize).map_err(|cause| format!("{provider}: {cause}"))?;
        let (info, name) = (&endpoint.info, endpoint.name()?);
        let watch = Watch::new(&services, info.ip(&name))?;

        let wanted = if info.is_on_sockets() { MESSAGE_ON_SOCKETS } else { MESSAGE_ON_CARDS };
        let wanted = if info.is_stream() { MESSAGE_ON_STREAMS } else { wanted };
        let mut can = Capabilities::new(wanted.min(info.max_message().saturating_sub(STAMP)));
        can.set_provider(&info.title());
        (can.pack_limit, can.eager_limit) = (can.max_message, can.max_message.next_multiple_of(1 << 10) - (1 << 10));
        if info.get().caps & FI_RMA != 0 {
            (can.features, can.max_key) = (FEATURE_REMOTE_MEMORY, memory::KEY_BYTES);
            (can.max_transfer, can.atomics) = (info.max_message().min(1 << 30), memory::atomics(&endpoint));
        }
        can.features |= if can.atomics != 0 { FEATURE_ATOMICS } else { 0 };
        can.features |= if watch.is_on() { FEATURE_DEATH_NOTICE } else { 0 };

        let port = Port::new(endpoint, &services, can.max_message)?;
        Ok((
            Self {
                memory: Memory::new(&port),
                port,
                watch,
                services,
                provider,
                name,
                atomics: can.atomics,
                false_alarms: 0,
            },
            can,
        ))
    }

    fn address(&mut self) -> Result<Vec<u8>> {
        Ok([self.provider.as_bytes(), self.watch.address().as_bytes(), &self.name].join(&0))
    }

    fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()> {
        let parts: Vec<_> = address.splitn(3, |byte| *byte == 0).collect();
        let [provider, watched, name] = parts[..] else { return Err("its address is malformed".into()) };
        if provider != self.provider.as_bytes() {
            let (ours, theirs) = (&self.provider, String::from_utf8_lossy(provider));
            let advice = "give every rank the same FI_PROVIDER and the same libfabric";
            return Err(format!("this rank chose the provider {ours} and {peer} chose {theirs}; {advice}").into());
        }
        if !peer.is_sibling_of(self.services.own()) {
            reserve_descriptors(0, 1);
        }
        self.watch.follow(peer, str::from_utf8(watched)?)?;
        self.port.connect(peer, name, key)
    }

    fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        self.port.reserve(peer, length)
    }

    fn commit(&mut self, peer: Peer, length: usize) -> Result<Outcome> {
        self.port.commit(peer, length).map(|()| Outcome::Started)
    }

    fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        self.port.poll(events)?;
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
        let timed = std::mem::take(&mut self.memory.was_busy) || self.port.is_stalled() || resends;
        let Some(descriptor) = self.port.endpoint.descriptor.filter(|_| !timed) else { return Ok(Sleep::Unsupported) };
        match self.port.endpoint.may_sleep() {
            Some(true) if !is_readable(descriptor) => {
                self.false_alarms = 0;
                self.watch.arm(descriptor)
            }
            // `net` of libfabric 1.17 leaves its descriptor readable for good.
            Some(true) => {
                self.false_alarms = self.false_alarms.saturating_add(1);
                Ok(if self.false_alarms > 4 { Sleep::Unsupported } else { Sleep::Pending })
            }
            Some(false) => Ok(Sleep::Pending),
            None => Ok(Sleep::Unsupported),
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
        let region = unsafe { self.memory.register(&mut self.port, base, length, writable, key) };
        // A card cannot pin every kind of memory, or any amount of it.
        Ok(region
            .map_err(|cause| self.services.log(Level::Debug, &format!("{length} bytes go as messages: {cause}")))
            .ok())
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
        if self.atomics.checked_shr(atomic.op).is_none_or(|bits| bits & 1 == 0) {
            return Ok(Outcome::Refused);
        }
        // SAFETY: the same contract.
        unsafe { self.memory.atomic(&mut self.port, atomic) }
    }

    unsafe fn compare_and_swap(&mut self, atomic: &Atomic) -> Result<Outcome> {
        // SAFETY: the same contract.
        unsafe { self.fetch_and_op(&Atomic { op: ATOMIC_COMPARE_AND_SWAP, ..*atomic }) }
    }
}
