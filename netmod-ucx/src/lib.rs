//! The netmod on UCX: one worker for each rank, and active messages between them.
//!
//! Loading this plugin loads nothing else; UCX is loaded by `open`.

mod cards;
mod inbound;
mod library;
mod memory;
mod port;

use std::ffi::CStr;
use std::os::fd::RawFd;

use ucx_sys::{UCS_ERR_BUSY, UCS_OK};
use weft_backend::network::{Fate, RELEASE, Watch, active_ports, rails, reserve_descriptors};
use weft_backend::table::*;
use weft_backend::{Backend, Events, Outcome, Peer, Result, Services, Sleep};

use library::{Worker, ip_of};
use memory::Regions;
use port::Port;

weft_backend::export_backend!(Ucx);

/// The longest message. Over sockets each send is a system call, so long ones pay; a card is better at transfers.
const MESSAGE_ON_SOCKETS: usize = 257 << 10;
const MESSAGE_ON_CARDS: usize = 16 << 10;
/// How the names of the transports that leave the machine begin. The rest are for shared memory and for GPUs.
const NETWORKS: [&str; 7] = ["tcp", "rc_", "dc_", "ud_", "srd", "gga_", "ugni_"];
/// UCX leaves atomics to a card only if it has all of them. `rc_verbs` has just add and compare-and-swap of 64 bits.
const WITH_ATOMICS: [&str; 2] = ["rc_mlx5", "dc_mlx5"];

/// The fields close in this order.
struct Ucx {
    regions: Regions,
    port: Port,
    watch: Watch,
    services: Services,
    descriptor: Option<RawFd>,
    has_card: bool,
}

// SAFETY: the worker is made for one thread at a time, and every `Rc` is shared only within this value.
unsafe impl Send for Ucx {}

impl Backend for Ucx {
    const NAME: &'static CStr = c"ucx";
    const RELEASE: &'static CStr = RELEASE;
    const PRIORITY: i32 = 10;

    fn open(services: Services) -> Result<(Self, Capabilities)> {
        reserve_descriptors(1, services.job_size());
        let worker = Worker::open(services.job_size() as usize, services.setting("WEFT_NIC"), rails(&services))?;
        let resources = worker.resources();
        let all = resources.iter().filter_map(|resource| resource.split_once('/'));
        let mut network: Vec<_> =
            all.filter(|(transport, _)| NETWORKS.iter().any(|kind| transport.starts_with(kind))).collect();
        if let Some(nic) = services.setting("WEFT_NIC").filter(|_| network.is_empty()) {
            return Err(format!("there is no card named {nic:?}; `ucx_info -d` lists them").into());
        }
        if network.len() > 1 {
            network.retain(|(_, device)| *device != "lo");
        }
        let is_oldest = worker.version().starts_with("1.13.");
        let is_used = |port: &str| network.iter().any(|(_, device)| *device == port);
        if is_oldest && let Some(port) = active_ports().iter().find(|it| it.is_soft_roce() && is_used(&it.name)) {
            let name = &port.name;
            return Err(format!("UCX 1.13 hangs on the Soft-RoCE card {name}; use a later one, or UCX_TLS=tcp").into());
        }
        // With a choice of interfaces, only UCX knows which one leads to a peer.
        let watch =
            Watch::new(&services, if let [("tcp", interface)] = network[..] { ip_of(interface) } else { None })?;
        let on_sockets = network.iter().all(|(transport, _)| *transport == "tcp");

        let mut can = Capabilities::new(if on_sockets { MESSAGE_ON_SOCKETS } else { MESSAGE_ON_CARDS });
        can.set_provider(&format!("UCX {}: {}", worker.version(), resources.join(" ")));
        (can.pack_limit, can.max_key) = (can.max_message, MAX_KEY);
        can.eager_limit = can.max_message - (1 << 10);
        can.features = if watch.is_on() { FEATURE_DEATH_NOTICE } else { 0 };
        // See `memory` for why TCP gets none.
        can.features |= if on_sockets && !network.is_empty() { 0 } else { FEATURE_REMOTE_MEMORY };
        let has = |kinds: &[&str]| network.iter().any(|(name, _)| kinds.iter().any(|kind| name.starts_with(kind)));
        let (has_rdma, has_card_atomics) = (has(&["rc_", "dc_"]), has(&WITH_ATOMICS));
        can.features |= if has_rdma { FEATURE_OFFLOADED_MEMORY } else { 0 };
        can.features |= if has_card_atomics { FEATURE_OFFLOADED_ATOMICS } else { 0 };
        can.quality = match () {
            () if has_rdma => QUALITY_DIRECT,
            () if !on_sockets => QUALITY_LAYERED,
            () if network.is_empty() => QUALITY_LAST_RESORT,
            () => QUALITY_SOCKETS,
        };
        // After 1.13, UCX emulates no atomics on an endpoint that reports failures, and cancels them instead.
        if has_card_atomics || network.is_empty() {
            (can.features, can.atomics) = (can.features | FEATURE_ATOMICS, memory::ATOMICS);
        }

        // `srd` raises no events, and UCX uses it for active messages all the same.
        let wakes = network.iter().all(|(transport, _)| *transport != "srd");
        let (descriptor, has_network) = (worker.descriptor().filter(|_| wakes), !network.is_empty());
        let port = Port::new(worker, &services, can.max_message, on_sockets, has_network)?;
        Ok((Self { regions: Regions::default(), port, watch, services, descriptor, has_card: !on_sockets }, can))
    }

    fn address(&mut self) -> Result<Vec<u8>> {
        Ok([self.watch.address().into_bytes(), self.port.worker.address()?].join(&0))
    }

    fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()> {
        if !peer.is_sibling_of(self.services.own()) {
            reserve_descriptors(0, 1);
        }
        let watched = CStr::from_bytes_until_nul(address)?.to_str()?;
        self.watch.follow(peer, watched)?;
        self.port.connect(peer, &address[watched.len() + 1..], key)
    }

    fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        self.port.reserve(peer, length)
    }

    fn commit(&mut self, peer: Peer, length: usize) -> Result<Outcome> {
        self.port.commit(peer, length)
    }

    fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        // UCX itself reports a peer that has closed.
        if let Some((peer, Fate::Lost(cause))) = self.watch.poll() {
            self.port.lose(peer, &cause, events);
        }
        self.port.poll(events)
    }

    fn arm(&mut self) -> Result<Sleep> {
        if self.port.has_news() {
            return Ok(Sleep::Pending);
        }
        // A full queue in shared memory wakes nobody when it has room again.
        let timed = self.port.is_sending_through_memory();
        let Some(descriptor) = self.descriptor.filter(|_| !timed) else { return Ok(Sleep::Unsupported) };
        // SAFETY: the worker is open.
        match unsafe { self.port.worker.ucp.ucp_worker_arm(self.port.worker.handle) } {
            UCS_OK if self.has_card && self.port.has_late_news() => Ok(Sleep::Pending),
            UCS_OK => self.watch.arm(descriptor),
            UCS_ERR_BUSY => Ok(Sleep::Pending),
            _ => Ok(Sleep::Unsupported),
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
        let region = unsafe { self.regions.register(&self.port.worker, base, length, writable, key) };
        // A card cannot pin every kind of memory, or any amount of it.
        Ok(region
            .map_err(|cause| self.services.log(Level::Debug, &format!("{length} bytes go as messages: {cause}")))
            .ok())
    }

    fn deregister(&mut self, region: u64) -> Result<()> {
        self.regions.deregister(region)
    }

    unsafe fn put(&mut self, transfer: &Transfer) -> Result<Outcome> {
        // SAFETY: the same contract.
        unsafe { memory::transfer(&mut self.port, transfer, true) }
    }

    unsafe fn get(&mut self, transfer: &Transfer) -> Result<Outcome> {
        // SAFETY: the same contract.
        unsafe { memory::transfer(&mut self.port, transfer, false) }
    }

    fn flush(&mut self, peer: Peer, token: u64) -> Result<Outcome> {
        memory::flush(&mut self.port, peer, token)
    }

    unsafe fn fetch_and_op(&mut self, atomic: &Atomic) -> Result<Outcome> {
        // SAFETY: the same contract.
        unsafe { memory::atomic(&mut self.port, atomic) }
    }

    unsafe fn compare_and_swap(&mut self, atomic: &Atomic) -> Result<Outcome> {
        // SAFETY: the same contract.
        unsafe { memory::atomic(&mut self.port, &Atomic { op: ATOMIC_COMPARE_AND_SWAP, ..*atomic }) }
    }
}
