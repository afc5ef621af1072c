//! Chooses the provider and the network card. libfabric's own variables, such as `FI_PROVIDER`, narrow the choice.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::ptr::{NonNull, null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libfabric_sys::*;
use weft_backend::network::{Port, active_ports, has_cards, nearest, preset, rails, unset};
use weft_backend::table::{QUALITY_LAST_RESORT, QUALITY_LAYERED, QUALITY_NATIVE, QUALITY_SOCKETS};
use weft_backend::{Level, Result, Services};

use crate::library::{Library, library, text};

/// The API that is asked for, where the library has it. Under 1.17, `efa` turns RDMA off on its first two generations.
const VERSION: u32 = 1 << 16 | 18;
const DMA_BUFS_SINCE: u32 = 1 << 16 | 20;
/// Every demand that this netmod meets. A provider keeps those that it makes.
const MODES: u64 = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
const MEMORY_MODES: i32 = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
const SHARED_QUEUE: &str = "FI_OFI_RXM_USE_SRX";
/// The providers for networks that UCX does not drive, or not as well.
const NATIVE: [&str; 4] = ["efa", "cxi", "opx", "psm2"];
/// The providers that use the kernel's sockets, best first.
const ON_SOCKETS: [&str; 6] = ["tcp", "net", "tcp;ofi_rxm", "net;ofi_rxm", "sockets", "udp;ofi_rxd"];
/// The providers and layers whose descriptor is known to become readable when a message comes. Others, such as `psm2`
/// and `psm3`, give one that only their own progress signals.
const WAKING: [&str; 6] = ["tcp", "net", "sockets", "cxi", "ofi_rxm", "ofi_rxd"];
/// The peers for which `rxm` sizes its queue by default. `verbs` cannot tell when that overflows.
const DEFAULT_UNIVERSE: u32 = 1024;
/// Where launchers give a rank's number on its node.
const LOCAL_RANK: [&str; 3] = ["MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"];

/// One way to open an endpoint. All its attribute structures exist.
pub struct Info {
    pub raw: *mut fi_info,
    library: &'static Library,
}

/// What a rank opens.
pub struct Choice {
    pub main: Info,
    /// Further cards of the same network that are as near, to stripe long transfers over.
    pub rails: Vec<Info>,
}

/// Gives libfabric's providers the defaults that they read as they are loaded.
fn preset_providers(services: &Services) {
    // Over TCP, `ofi_rxm` would post 4,096 buffers of 16 KiB, and allocate 1,024 more when the first is in use.
    // Where all peers surely share one queue, it takes most of that first chunk, since a sender that finds it empty stalls.
    let ports = active_ports();
    let is_shared =
        !ports.is_empty() && ports.iter().all(Port::is_mellanox) && std::env::var_os(SHARED_QUEUE).is_none();
    preset(&[("FI_OFI_RXM_MSG_RX_SIZE", if is_shared { "896" } else { "128" })]);
    if services.job_size() > DEFAULT_UNIVERSE {
        preset(&[("FI_UNIVERSE_SIZE", &services.job_size().to_string())]);
    }
    // Which provider serves TCP depends on libfabric's version, and each reads its own variable.
    if let Ok(interface) = std::env::var("FI_TCP_IFACE") {
        preset(&["FI_NET_IFACE", "FI_SOCKETS_IFACE", "FI_UDP_IFACE"].map(|name| (name, interface.as_str())));
    }
}

/// Whether `FI_PROVIDER` names providers to take, and not only some to leave out.
pub fn is_named_by_user() -> bool {
    std::env::var("FI_PROVIDER").is_ok_and(|names| !names.is_empty() && !names.starts_with('^'))
}

impl Info {
    pub fn choose(services: &Services) -> Result<Choice> {
        preset_providers(services);
        // With a receive queue for each connection, `ofi_rxm` posts to one that it has just freed if a message is still
        // there when either side closes. A shared queue outlives the connections, and takes less memory too.
        // Only the first instance decides, since libfabric reads that once.
        static IS_DECIDED: AtomicBool = AtomicBool::new(false);
        let shares_queue = !IS_DECIDED.swap(true, Relaxed) && has_cards() && std::env::var_os(SHARED_QUEUE).is_none();
        if shares_queue {
            preset(&[(SHARED_QUEUE, "1")]);
        }
        let library = library()?;
        // Whoever names the loopback has all hosts on one machine. libfabric 2 would not offer it for reaching others.
        let is_on_loopback = std::env::var_os("FI_TCP_IFACE").is_some_and(|interface| interface == "lo");
        let reach = if services.node_size() < services.job_size() && !is_on_loopback { FI_REMOTE_COMM } else { 0 };
        let mut caps = FI_MSG | FI_RMA | reach;
        let query = |caps| Self::query(library, FI_EP_RDM, caps, None);
        let mut all = query(caps);
        // Some cards have no shared receive queue.
        if shares_queue && !all.iter().any(Self::is_rxm_on_verbs) {
            unset(SHARED_QUEUE);
            all = query(caps);
        }
        if all.is_empty() {
            caps &= !FI_RMA;
            all = query(caps);
        }
        if let Some(nic) = services.setting("WEFT_NIC").filter(|_| !all.is_empty()) {
            let names: BTreeSet<_> = all.iter().map(Self::device).collect();
            all.retain(|info| info.device() == nic);
            if all.is_empty() {
                return Err(format!(
                    "there is no card named {nic:?}; libfabric has: {}",
                    Vec::from_iter(names).join(", ")
                )
                .into());
            }
        }
        let rank = |info: &&Self| (Reverse(info.quality()), ON_SOCKETS.iter().position(|it| *it == info.provider()));
        let best = all.iter().min_by_key(rank).map(Self::provider).ok_or_else(|| {
            let narrowing = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"FI_"));
            let narrowing: String =
                narrowing.map(|(name, value)| format!(" {}={}", name.display(), value.display())).collect();
            let (reach, with) =
                (if reach == 0 { "" } else { " to other hosts" }, if narrowing.is_empty() { "" } else { ", with" });
            format!("libfabric has no provider for reliable messages{reach}{with}{narrowing}")
        })?;
        all.retain(|info| info.provider() == best);
        let local_rank = LOCAL_RANK.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
        let mut cards = Self::nearest(all, local_rank.unwrap_or(services.own().index() as usize)).into_iter();
        let chosen = cards.next().ok_or("libfabric has no card")?;
        services.log(Level::Debug, &format!("chose {best} on {}", chosen.device()));
        // Asking for atomics at once would trade the best provider for a layer that emulates them.
        let with_atomics =
            (!chosen.has_queue_pairs()).then(|| Self::query(library, FI_EP_RDM, caps | FI_ATOMIC, Some(&best)));
        let main = with_atomics.into_iter().flatten().find(|info| info.is_like(&chosen)).unwrap_or(chosen);
        Ok(Choice { main, rails: cards.take(if caps & FI_RMA == 0 { 0 } else { rails(services) - 1 }).collect() })
    }

    /// One entry for each of the nearest cards, beginning with this rank's own: a node's ranks share out those that are
    /// PCI devices. Only cards on the best card's network count, since a rank on another could not be reached. Without
    /// cards, the provider's own first choice stands.
    fn nearest(mut all: Vec<Self>, rank: usize) -> Vec<Self> {
        let is_card = |info: &Self| !info.is_on_sockets() && (info.card().is_some() || info.is_on_verbs());
        let Some(best) = all.iter().filter(|info| is_card(info)).min_by_key(|info| Reverse(info.link())) else {
            all.truncate(1);
            return all;
        };
        let ((network, format), mut seen) = ((best.network(), best.get().addr_format), BTreeSet::new());
        all.retain(|info| {
            let fits = is_card(info) && info.network() == network && info.get().addr_format == format;
            fits && seen.insert(info.card().unwrap_or_else(|| info.device().into()))
        });
        let near = nearest(&all.iter().map(|info| info.card().unwrap_or_default()).collect::<Vec<_>>());
        let is_near = |(place, info)| near.contains(&place).then_some(info);
        let mut cards: Vec<Self> = all.into_iter().enumerate().filter_map(is_near).collect();
        if cards.iter().all(|info| info.card().is_some()) {
            cards.rotate_left(rank % near.len());
        }
        cards
    }

    fn query(library: &'static Library, kind: fi_ep_type, caps: u64, provider: Option<&str>) -> Vec<Self> {
        let (mut list, mut all) = (null_mut(), Vec::new());
        // SAFETY: a copy of nothing has every attribute structure, zeroed. It owns the names that are put into it.
        unsafe {
            let hints = Self { raw: (library.dupinfo)(null()), library };
            let Some(raw) = hints.raw.as_mut() else { return all };
            (raw.caps, raw.mode, (*raw.ep_attr).type_) = (caps, MODES, kind);
            (*raw.tx_attr).op_flags = if caps & FI_RMA == 0 || kind != FI_EP_RDM { 0 } else { FI_DELIVERY_COMPLETE };
            let domain = &mut *raw.domain_attr;
            (domain.mr_mode, domain.threading, domain.resource_mgmt) = (MEMORY_MODES, FI_THREAD_DOMAIN, FI_RM_ENABLED);
            domain.data_progress = FI_PROGRESS_MANUAL;
            if let Some(name) = provider {
                (*raw.fabric_attr).prov_name = libc::strndup(name.as_ptr().cast(), name.len());
            }
            if (library.getinfo)(VERSION.min((library.version)()), null(), null(), 0, raw, &mut list) != 0 {
                return all;
            }
            while let Some(info) = list.as_mut() {
                list = std::mem::take(&mut info.next);
                // Only puts ask for delivery; as the default it would make every message wait for an answer.
                (*info.tx_attr).op_flags = 0;
                all.push(Self { raw: info, library });
            }
            // It has the same names as `efa`, but sends only about 8 KiB and has no injected writes.
            all.retain(|info| info.fabric() != "efa-direct");
            // Where no interface fits, `tcp` offers an entry without an address, which cannot be opened.
            all.retain(|info| !(info.is_stream() && info.get().src_addr.is_null()));
            all.retain(|info| {
                info.nic().and_then(|nic| nic.link_attr.as_ref()).is_none_or(|link| link.state != FI_LINK_DOWN)
            });
        }
        all
    }

    pub fn get(&self) -> &fi_info {
        // SAFETY: this value owns the structure.
        unsafe { &*self.raw }
    }

    pub fn domain(&self) -> &fi_domain_attr {
        // SAFETY: the attribute structures exist.
        unsafe { &*self.get().domain_attr }
    }

    pub fn max_message(&self) -> usize {
        // SAFETY: as in `domain`.
        unsafe { (*self.get().ep_attr).max_msg_size }
    }

    pub fn inject_size(&self) -> usize {
        // SAFETY: as in `domain`.
        unsafe { (*self.get().tx_attr).inject_size }
    }

    pub fn receive_depth(&self) -> usize {
        // SAFETY: as in `domain`.
        unsafe { (*self.get().rx_attr).size }
    }

    pub fn provider(&self) -> String {
        // SAFETY: as in `domain`; a name is null or text.
        unsafe { text((*self.get().fabric_attr).prov_name) }
    }

    fn fabric(&self) -> String {
        // SAFETY: as in `provider`.
        unsafe { text((*self.get().fabric_attr).name) }
    }

    /// Whether the card's link is InfiniBand, and its speed. The greater is the better.
    fn link(&self) -> (bool, usize) {
        // SAFETY: the attributes are null or part of the structure, and the type is null or text.
        unsafe {
            let link = self.nic().and_then(|nic| nic.link_attr.as_ref());
            link.map_or((false, 0), |link| (text(link.network_type) == "InfiniBand", link.speed))
        }
    }

    /// Cards that differ in this may be unable to reach each other. Only `verbs` names its fabrics by their subnets.
    fn network(&self) -> ((bool, usize), Option<String>) {
        (self.link(), self.is_on_verbs().then(|| self.fabric()))
    }

    pub fn is_on_verbs(&self) -> bool {
        self.provider().split(';').next() == Some("verbs")
    }

    pub fn is_rxm_on_verbs(&self) -> bool {
        self.provider() == "verbs;ofi_rxm"
    }

    /// Whether it is on InfiniBand or RoCE, whose connections have atomics and keep a send behind an earlier write.
    pub fn has_queue_pairs(&self) -> bool {
        let is_iwarp = || {
            let kind = std::fs::read_to_string(format!("/sys/class/infiniband/{}/node_type", self.device()));
            kind.is_ok_and(|kind| kind.contains("RNIC"))
        };
        self.is_rxm_on_verbs() && !is_iwarp()
    }

    /// `verbs` hands one to the card as it is, with or without `FI_HMEM`.
    /// Other providers may copy with the host, unless they are told whose GPU it is and were built for that.
    pub fn takes_dma_bufs(&self) -> bool {
        // SAFETY: the call has no conditions.
        self.is_rxm_on_verbs() && unsafe { (self.library.version)() } >= DMA_BUFS_SINCE
    }

    /// Slingshot's cards serve all remote accesses themselves.
    pub fn is_cxi(&self) -> bool {
        self.provider() == "cxi"
    }

    pub fn quality(&self) -> u32 {
        match self.provider().as_str() {
            _ if self.is_on_sockets() => QUALITY_SOCKETS,
            name if NATIVE.contains(&name) => QUALITY_NATIVE,
            // `shm` cannot reach processes that join later. `psm3` also offers itself on plain Ethernet, and wakes no sleeper.
            "shm" | "sm2" => QUALITY_LAST_RESORT - 1,
            name if name == "psm3" || name.ends_with("ofi_rxd") => QUALITY_LAST_RESORT,
            _ => QUALITY_LAYERED,
        }
    }

    /// The connected endpoints of `verbs` on the same card and address.
    pub fn connected_twin(&self) -> Option<Self> {
        let all = Self::query(self.library, FI_EP_MSG, FI_MSG | FI_RMA | FI_ATOMIC, Some("verbs"));
        all.into_iter().find(|twin| twin.device() == self.device() && twin.get().addr_format == self.get().addr_format)
    }

    /// # Safety
    /// The structure is libfabric's, whole, and no part of a list. It is freed with the value.
    pub unsafe fn adopt(raw: *mut fi_info) -> Result<Self> {
        Ok(Self { raw, library: library()? })
    }

    /// A copy that leads to this address.
    pub fn towards(&self, address: &[u8]) -> Result<Self> {
        // SAFETY: the copy is new, has no destination yet, and frees the one that it is given with `free`.
        unsafe {
            let copy = (self.library.dupinfo)(self.raw).as_mut().ok_or("no memory")?;
            copy.dest_addr = libc::calloc(1, address.len().max(size_of::<libc::sockaddr_storage>()));
            let copy = Self::adopt(copy)?;
            let room = NonNull::new(copy.get().dest_addr.cast::<u8>()).ok_or("no memory")?;
            room.as_ptr().copy_from(address.as_ptr(), address.len());
            (*copy.raw).dest_addrlen = address.len();
            Ok(copy)
        }
    }

    pub fn wakes_sleepers(&self) -> bool {
        self.provider().rsplit(';').next().is_some_and(|top| WAKING.contains(&top))
    }

    pub fn device(&self) -> String {
        // SAFETY: a name is null or text.
        unsafe { text(self.domain().name) }
    }

    /// For people.
    pub fn version(&self) -> String {
        // SAFETY: the call has no conditions.
        let version = unsafe { (self.library.version)() };
        format!("libfabric {}.{}", version >> 16, version & 0xffff)
    }

    pub fn is_on_sockets(&self) -> bool {
        ON_SOCKETS.contains(&self.provider().as_str())
    }

    /// Whether a message without a receive simply waits in its socket.
    pub fn is_stream(&self) -> bool {
        matches!(self.provider().as_str(), "tcp" | "net")
    }

    /// Whether a send is a plain write to its socket, if no other is before it. With `io_uring` it is only submitted.
    pub fn writes_at_once(&self) -> bool {
        self.is_stream() && ["FI_TCP_IO_URING", "FI_NET_IO_URING"].iter().all(|name| std::env::var_os(name).is_none())
    }

    fn is_like(&self, other: &Self) -> bool {
        let names = |info: &Self| (info.provider(), info.fabric(), info.device(), info.get().addr_format);
        names(self) == names(other)
    }

    fn nic(&self) -> Option<&fid_nic> {
        // SAFETY: it is null, or part of the structure.
        unsafe { self.get().nic.as_ref() }
    }

    /// The card's folder in sysfs.
    fn card(&self) -> Option<PathBuf> {
        // SAFETY: the attributes are null or part of the structure, and the bus's type selects the union's field.
        let pci = unsafe { self.nic()?.bus_attr.as_ref().filter(|bus| bus.bus_type == FI_BUS_PCI)?.attr.pci };
        let fi_pci_attr { domain_id, bus_id, device_id, function_id } = pci;
        Some(format!("/sys/bus/pci/devices/{domain_id:04x}:{bus_id:02x}:{device_id:02x}.{function_id:x}").into())
    }

    /// The IP address in an endpoint's name, if the provider uses the kernel's sockets.
    pub fn ip(&self, name: &[u8]) -> Option<IpAddr> {
        match i32::from(u16::from_ne_bytes(*name.first_chunk().filter(|_| self.is_on_sockets())?)) {
            libc::AF_INET => Some((*name.get(4..)?.first_chunk::<4>()?).into()),
            libc::AF_INET6 => {
                let ip = std::net::Ipv6Addr::from(*name.get(8..)?.first_chunk::<16>()?);
                (!ip.is_unicast_link_local()).then_some(ip.into())
            }
            _ => None,
        }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: this value owns the structure, which is no part of a list.
        unsafe { (self.library.freeinfo)(self.raw) }
    }
}
