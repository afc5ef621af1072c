//! Puts, gets and atomics. Unpacking a peer's key is costly, so each peer's latest keys are kept.
//!
//! No put or get goes over TCP. UCX would emulate it with active messages that the target's UCX answers, and that aborts
//! the target if the origin has died and the socket takes no answer. The core's own messages copy no more than that.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;

use slab::Slab;
use ucx_sys::*;
use weft_backend::table::*;
use weft_backend::{Outcome, Peer, Result};

use crate::library::Worker;
use crate::port::{Port, Work};

/// How many keys are kept for each peer.
const KEYS: usize = 32;
/// A key begins with a number that is never reused, so that a kept key cannot be taken for a later region's.
const SERIAL: usize = size_of::<u64>();
/// In the order of the `ATOMIC_` numbers. A read adds 0.
const OPERATIONS: [ucp_atomic_op_t; 7] = [
    UCP_ATOMIC_OP_ADD,
    UCP_ATOMIC_OP_SWAP,
    UCP_ATOMIC_OP_ADD,
    UCP_ATOMIC_OP_AND,
    UCP_ATOMIC_OP_OR,
    UCP_ATOMIC_OP_XOR,
    UCP_ATOMIC_OP_CSWAP,
];
pub const ATOMICS: u32 = (1 << OPERATIONS.len()) - 1;

struct Region {
    ucp: &'static Ucp,
    context: ucp_context_h,
    handle: ucp_mem_h,
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: regions are dropped before their context.
        unsafe { self.ucp.ucp_mem_unmap(self.context, self.handle) };
    }
}

pub struct RemoteKey {
    ucp: &'static Ucp,
    serial: [u8; SERIAL],
    handle: ucp_rkey_h,
}

impl Drop for RemoteKey {
    fn drop(&mut self) {
        // SAFETY: whatever uses the key holds it, and keys are dropped before their worker.
        unsafe { self.ucp.ucp_rkey_destroy(self.handle) };
    }
}

#[derive(Clone, Copy)]
union Word {
    narrow: u32,
    wide: u64,
}

/// An atomic's operand and its reply, where UCX may use them until it ends.
pub struct Words {
    both: NonNull<[Word; 2]>,
    width: u32,
    before: *mut u64,
}

impl Words {
    fn new(values: [u64; 2], atomic: &Atomic) -> Self {
        let both = values.map(|wide| if atomic.width == 4 { Word { narrow: wide as u32 } } else { Word { wide } });
        Self { both: Box::leak(Box::new(both)).into(), width: atomic.width, before: atomic.before }
    }

    fn word(&self, place: usize) -> *mut c_void {
        self.both.as_ptr().cast::<Word>().wrapping_add(place).cast()
    }

    /// Gives the core the reply, once the operation has ended.
    pub fn hand_over(&self) {
        // SAFETY: the width selects the field, and the core keeps `before` valid until it hears of the end.
        unsafe {
            let reply = self.both.as_ref()[1];
            self.before.write(if self.width == 4 { reply.narrow.into() } else { reply.wide });
        }
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        // SAFETY: `new` leaked it, and the operation has ended.
        drop(unsafe { Box::from_raw(self.both.as_ptr()) });
    }
}

#[derive(Default)]
pub struct Regions {
    all: Slab<Region>,
    serial: u64,
}

impl Regions {
    /// # Safety
    /// The memory stays valid until `deregister`.
    pub unsafe fn register(
        &mut self,
        worker: &Worker,
        base: *mut u8,
        length: usize,
        writable: bool,
        key: &mut Vec<u8>,
    ) -> Result<u64> {
        let writing = if writable { UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE } else { 0 };
        let wishes = ucp_mem_map_params_t {
            field_mask: (UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | UCP_MEM_MAP_PARAM_FIELD_LENGTH
                | UCP_MEM_MAP_PARAM_FIELD_PROT)
                .into(),
            address: base.cast(),
            length,
            prot: UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ | writing,
            ..Default::default()
        };
        let (&Worker { ucp, context, .. }, mut handle, mut packed, mut bytes) = (worker, null_mut(), null_mut(), 0);
        self.serial += 1;
        // SAFETY: the caller's promise; the packed key has that many bytes until it is released.
        let region = unsafe {
            worker.check("ucp_mem_map", ucp.ucp_mem_map(context, &wishes, &mut handle))?;
            let region = Region { ucp, context, handle };
            worker.check("ucp_rkey_pack", ucp.ucp_rkey_pack(context, handle, &mut packed, &mut bytes))?;
            key.extend(self.serial.to_ne_bytes().iter().chain(std::slice::from_raw_parts(packed.cast::<u8>(), bytes)));
            ucp.ucp_rkey_buffer_release(packed);
            region
        };
        if key.len() > MAX_KEY {
            return Err(format!("its key has {} bytes", key.len()).into());
        }
        Ok(self.all.insert(region) as u64)
    }

    pub fn deregister(&mut self, region: u64) -> Result<()> {
        self.all.try_remove(region as usize).map(drop).ok_or_else(|| "no such region".into())
    }
}

/// The peer's endpoint, and its key unpacked. `None` if no transport can use the key.
fn unpack(port: &mut Port, peer: Peer, key: &[u8]) -> Result<Option<(ucp_ep_h, Rc<RemoteKey>)>> {
    let (&serial, packed) = key.split_first_chunk().ok_or("a peer's memory key is malformed")?;
    let ucp = port.worker.ucp;
    let link = port.link(peer)?;
    let key = match link.keys.iter().rposition(|kept| kept.serial == serial) {
        Some(place) => link.keys.remove(place),
        None => {
            let mut handle = null_mut();
            // SAFETY: the peer's UCX wrote the key.
            if unsafe { ucp.ucp_ep_rkey_unpack(link.ep, packed.as_ptr().cast(), &mut handle) } != UCS_OK {
                return Ok(None);
            }
            link.keys.drain(..usize::from(link.keys.len() == KEYS));
            Rc::new(RemoteKey { ucp, serial, handle })
        }
    };
    link.keys.push(key.clone());
    Ok(Some((link.ep, key)))
}

/// # Safety
/// As for `Backend::put`.
pub unsafe fn transfer(port: &mut Port, transfer: &Transfer, is_put: bool) -> Result<Outcome> {
    let &Transfer { peer, local, length, remote, token, .. } = transfer;
    if port.is_on_tcp(peer) {
        return Ok(Outcome::Refused);
    }
    if port.is_full() {
        return Ok(Outcome::Busy);
    }
    // SAFETY: this is the call that was given the transfer.
    let Some((ep, key)) = unpack(port, peer, unsafe { transfer.key() })? else { return Ok(Outcome::Refused) };
    let (ucp, wishes) = (port.worker.ucp, ucp_request_param_t::default());
    // SAFETY: the caller keeps both ranges registered, and the request holds the key.
    let result = unsafe {
        match is_put {
            true => ucp.ucp_put_nbx(ep, local.cast(), length, remote, key.handle, &wishes),
            false => ucp.ucp_get_nbx(ep, local.cast(), length, remote, key.handle, &wishes),
        }
    };
    Ok(port.access(result, peer, Work::Access { token, _key: Some(key), words: None }))
}

pub fn flush(port: &mut Port, peer: Peer, token: u64) -> Result<Outcome> {
    let ep = port.link(peer)?.ep;
    // SAFETY: the endpoint is open.
    let result = unsafe { port.worker.ucp.ucp_ep_flush_nbx(ep, &ucp_request_param_t::default()) };
    Ok(port.access(result, peer, Work::Access { token, _key: None, words: None }))
}

/// # Safety
/// As for `Backend::fetch_and_op`.
pub unsafe fn atomic(port: &mut Port, atomic: &Atomic) -> Result<Outcome> {
    let &Atomic { peer, remote, token, operand, .. } = atomic;
    if port.is_full() {
        return Ok(Outcome::Busy);
    }
    let Some(&op) = OPERATIONS.get(atomic.op as usize) else { return Ok(Outcome::Refused) };
    // SAFETY: this is the call that was given the operation.
    let Some((ep, key)) = unpack(port, peer, unsafe { atomic.key() })? else { return Ok(Outcome::Refused) };
    let values = match atomic.op {
        ATOMIC_READ => [0, 0],
        // UCX takes the value to store from the buffer for the reply.
        ATOMIC_COMPARE_AND_SWAP => [atomic.expected, operand],
        _ => [operand, 0],
    };
    let words = Words::new(values, atomic);
    let wishes = ucp_request_param_t {
        op_attr_mask: UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
        datatype: u64::from(atomic.width << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG),
        reply_buffer: words.word(1),
        ..Default::default()
    };
    // SAFETY: the request holds the words and the key, and the caller vouches for the target.
    let result = unsafe { port.worker.ucp.ucp_atomic_op_nbx(ep, op, words.word(0), 1, remote, key.handle, &wishes) };
    Ok(port.access(result, peer, Work::Access { token, _key: Some(key), words: Some(words) }))
}
