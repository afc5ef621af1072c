//! One reliable endpoint with its queue, its table of addresses and its registrations, as the mode bits want them.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::null_mut;

use libfabric_sys::*;
use weft_backend::{DeviceMemory, Result};

use crate::library::{Object, check, describe, library, text};
use crate::provider::Info;

/// The fields close in this order.
pub struct Endpoint {
    pub ep: Object<fid_ep>,
    av: Object<fid_av>,
    cq: Object<fid_cq>,
    domain: Object<fid_domain>,
    fabric: Object<fid_fabric>,
    pub info: Info,
    /// What to sleep on, if the provider offers it.
    pub descriptor: Option<RawFd>,
    last_key: u64,
}

/// Registered memory.
pub struct Region {
    _mr: Object<fid_mr>,
    pub descriptor: *mut c_void,
    pub key: u64,
    /// What a peer subtracts from an address in this process.
    pub origin: u64,
}

/// What is registered.
#[derive(Clone, Copy)]
pub enum Span {
    Host(*mut u8, usize),
    Device(DeviceMemory),
}

impl Span {
    pub fn bounds(self) -> (*mut u8, usize) {
        let (Self::Host(base, length) | Self::Device(DeviceMemory { base, length, .. })) = self;
        (base, length)
    }
}

/// `FI_MR_DMABUF` and `struct fi_mr_dmabuf`, which the headers have only from 1.20 on.
const MR_DMABUF: u64 = 1 << 40;
#[repr(C)]
struct DmaBuf {
    descriptor: RawFd,
    offset: u64,
    length: usize,
    /// The address of the dma-buf's first byte.
    origin: *mut u8,
}

pub enum Completions<'a> {
    Ended(&'a [fi_cq_msg_entry]),
    Failed { context: *mut c_void, cause: String },
}

impl Endpoint {
    pub fn open(info: Info, peers: usize) -> Result<Self> {
        let library = library()?;
        // SAFETY: each call gets objects that are open, and attributes that outlive it.
        unsafe {
            let fabric = Object::open("fi_fabric", |out| (library.fabric)(info.get().fabric_attr, out, null_mut()))?;
            let domain = Object::open("fi_domain", |out| fi_domain(fabric.0, info.raw, out, null_mut()))?;
            let queue = |wait_obj| {
                let mut attributes = fi_cq_attr { format: FI_CQ_FORMAT_MSG, wait_obj, ..Default::default() };
                Object::open("fi_cq_open", |out| fi_cq_open(domain.0, &mut attributes, out, null_mut()))
            };
            let waking = info.wakes_sleepers().then(|| queue(FI_WAIT_FD).ok()).flatten();
            let (wakes, cq) = (waking.is_some(), waking.map_or_else(|| queue(FI_WAIT_NONE), Ok)?);
            let mut attributes = fi_av_attr { type_: info.domain().av_type, count: peers, ..Default::default() };
            let av = Object::open("fi_av_open", |out| fi_av_open(domain.0, &mut attributes, out, null_mut()))?;
            let ep = Object::open("fi_endpoint", |out| fi_endpoint(domain.0, info.raw, out, null_mut()))?;
            check("fi_ep_bind", fi_ep_bind(ep.0, av.fid(), 0))?;
            check("fi_ep_bind", fi_ep_bind(ep.0, cq.fid(), FI_SEND | FI_RECV))?;
            check("fi_enable", fi_enable(ep.0))?;
            let mut descriptor: RawFd = -1;
            let offered =
                wakes && fi_control(cq.fid(), FI_GETWAIT as i32, (&raw mut descriptor).cast()) == 0 && descriptor >= 0;
            Ok(Self { ep, av, cq, domain, fabric, info, descriptor: offered.then_some(descriptor), last_key: 0 })
        }
    }

    pub fn name(&self) -> Result<Vec<u8>> {
        let (mut name, mut length) = (vec![0; 1024], 1024);
        // SAFETY: the buffer has that length.
        check("fi_getname", unsafe { fi_getname(self.ep.fid(), name.as_mut_ptr().cast(), &mut length) })?;
        name.truncate(length);
        Ok(name)
    }

    pub fn insert(&mut self, name: &[u8]) -> Result<fi_addr_t> {
        // The provider reads as many bytes as its own format has, whatever the peer sent.
        let (padded, mut address) = ([name, &[0; 1024]].concat(), FI_ADDR_UNSPEC);
        // SAFETY: there is one name, and room for one address.
        let inserted = unsafe { fi_av_insert(self.av.0, padded.as_ptr().cast(), 1, &mut address, 0, null_mut()) };
        check("fi_av_insert", inserted)?;
        if inserted == 1 { Ok(address) } else { Err("libfabric does not accept its address".into()) }
    }

    pub fn demands(&self, memory_mode: i32) -> bool {
        self.info.domain().mr_mode & memory_mode != 0
    }

    /// # Safety
    /// The memory outlives the region, and the region is dropped before the endpoint.
    pub unsafe fn register(&mut self, span: Span, access: u64) -> Result<Region> {
        let (base, length) = span.bounds();
        let key_bits = 8 * self.info.domain().mr_key_size.clamp(1, 8) as u32;
        // SAFETY: the caller's promise; the objects are open.
        unsafe {
            let mut mr = null_mut();
            // Keys are reused only when the count wraps around, and then one may still be taken.
            let result = (0..1 << 16).map(|_| {
                self.last_key = self.last_key.wrapping_add(1) & (u64::MAX >> (64 - key_bits));
                let (domain, key) = (self.domain.0, self.last_key);
                let Span::Device(DeviceMemory { descriptor, offset, .. }) = span else {
                    return fi_mr_reg(domain, base.cast(), length, access, 0, key, 0, &mut mr, null_mut());
                };
                let dma_buf = DmaBuf { descriptor, offset: offset as u64, length, origin: base.wrapping_sub(offset) };
                // Later versions have a longer structure.
                let mut attributes = [fi_mr_attr::default(); 2];
                (attributes[0].mr_iov, attributes[0].iov_count) = ((&raw const dma_buf).cast(), 1);
                (attributes[0].access, attributes[0].requested_key) = (access, key);
                fi_mr_regattr(domain, attributes.as_ptr(), MR_DMABUF, &mut mr)
            });
            check(
                "fi_mr_reg",
                { result }.find(|result| *result != -(FI_ENOKEY as i32)).unwrap_or(-(FI_ENOKEY as i32)),
            )?;
            let mr = Object(mr);
            if self.demands(FI_MR_ENDPOINT) {
                check("fi_mr_bind", fi_mr_bind(mr.0, self.ep.fid(), 0))?;
                check("fi_mr_enable", fi_mr_enable(mr.0))?;
            }
            let origin = if self.demands(FI_MR_VIRT_ADDR) { 0 } else { base as u64 };
            Ok(Region { descriptor: fi_mr_desc(mr.0), key: fi_mr_key(mr.0), origin, _mr: mr })
        }
    }

    /// Makes progress, and takes some completions or one failure.
    #[inline]
    pub fn read<'a>(&self, entries: &'a mut [MaybeUninit<fi_cq_msg_entry>]) -> Result<Completions<'a>> {
        // SAFETY: the queue has this format, and there is room for that many.
        let count = unsafe { fi_cq_read(self.cq.0, entries.as_mut_ptr().cast(), entries.len()) };
        match -count as i32 {
            FI_EAGAIN | FI_EINTR => Ok(Completions::Ended(&[])),
            code if code == FI_EAVAIL as i32 => self.read_failure(),
            _ => {
                check("fi_cq_read", count as i32)?;
                // SAFETY: the provider has written that many.
                Ok(Completions::Ended(unsafe { std::slice::from_raw_parts(entries.as_ptr().cast(), count as usize) }))
            }
        }
    }

    #[cold]
    fn read_failure(&self) -> Result<Completions<'static>> {
        // Later versions have a longer entry.
        let mut entries = [fi_cq_err_entry::default(); 2];
        // SAFETY: there is room for an entry, whose details are valid until the next read.
        unsafe {
            if !crate::library::posted("fi_cq_readerr", fi_cq_readerr(self.cq.0, entries.as_mut_ptr(), 0))? {
                return Ok(Completions::Ended(&[]));
            }
            let (entry, mut room) = (&entries[0], [0; 256]);
            let mut cause = describe(entry.err);
            if entry.prov_errno != 0 && !self.info.is_on_sockets() {
                let detail =
                    fi_cq_strerror(self.cq.0, entry.prov_errno, entry.err_data, room.as_mut_ptr(), room.len() - 1);
                cause = format!("{cause} ({})", text(detail));
            }
            Ok(Completions::Failed { context: entry.op_context, cause })
        }
    }

    /// `Some(true)` if the descriptor will fire for all further work, `None` if the provider cannot say.
    pub fn may_sleep(&self) -> Option<bool> {
        // SAFETY: the list has one open queue.
        match unsafe { fi_trywait(self.fabric.0, &mut self.cq.fid(), 1) } {
            0 => Some(true),
            result => (result == -FI_EAGAIN).then_some(false),
        }
    }
}
