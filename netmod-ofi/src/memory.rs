//! Puts, gets and atomics.
//!
//! Every put asks for a completion on delivery, so a flush sends nothing: it only waits for the puts to end. But
//! `verbs` completes a put once the peer's card has it, which may be before it is in memory. There a flush reads back a
//! byte of the last put, which the card answers only after all earlier writes.

use std::ffi::c_void;

use libfabric_sys::*;
use slab::Slab;
use weft_backend::table::*;
use weft_backend::{Outcome, Peer, Result};

use crate::card_atomics::CardAtomics;
use crate::endpoint::{Endpoint, Region, Span};
use crate::library::{Object, posted};
use crate::operation::{Buffer, Work};
use crate::port::Port;
use crate::rails::{LEAST_STRIPE, Step, Stripe};

/// The longest key of a region on so many cards, without the part for a card's atomics.
pub const fn key_bytes(cards: usize) -> usize {
    1 + cards * size_of::<CardKey>()
}
/// The most transfers in flight, which keeps the completion queue from overflowing.
const MOST: usize = 256;
const PAGE: usize = 4096;
/// Where an atomic's words lie in its buffer.
const OPERAND: usize = 0;
const EXPECTED: usize = 8;
const RESULT: usize = 16;
/// In the order of the `ATOMIC_` numbers.
const OPERATIONS: [fi_op; 7] = [FI_ATOMIC_READ, FI_ATOMIC_WRITE, FI_SUM, FI_BAND, FI_BOR, FI_BXOR, FI_CSWAP];

/// The provider's key, and the origin of the region's addresses.
type CardKey = [u8; 16];

/// A region's key: the number of its cards, a part for each, and what [`CardAtomics`] adds.
pub struct RegionKey<'a> {
    cards: &'a [CardKey],
    pub atomics: &'a [u8],
}

impl<'a> RegionKey<'a> {
    pub fn parse(key: &'a [u8]) -> Result<Self> {
        let split = |(count, rest): (&u8, &'a [u8])| rest.split_at_checked(usize::from(*count) * size_of::<CardKey>());
        let parts = key.split_first().filter(|(count, _)| **count > 0).and_then(split);
        let (cards, atomics) = parts.ok_or("a peer's memory key is malformed")?;
        Ok(Self { cards: cards.as_chunks().0, atomics })
    }

    /// The key and the address that a card wants for an address in the peer's process.
    fn on(&self, card: usize, address: u64) -> (u64, u64) {
        let word = |place: usize| u64::from_ne_bytes(self.cards[card].as_chunks().0[place]);
        (word(0), address.wrapping_sub(word(1)))
    }
}

/// One region, with all its registrations.
struct Registered {
    main: Region,
    /// With the first few rails, if it is long enough to be striped.
    rails: Vec<Region>,
    is_on_device: bool,
    _atomics: Option<Object<fid_mr>>,
}

#[derive(Default)]
pub struct Memory {
    regions: Slab<Registered>,
    /// A call has answered "busy", and no descriptor will announce the end of that.
    pub was_busy: bool,
}

/// The operations that the endpoint really has, which may be fewer than the provider claims.
pub fn atomics(endpoint: &Endpoint) -> u32 {
    let works = |op: fi_op, datatype: fi_datatype| {
        let (valid, mut count) = (if op == FI_CSWAP { fi_compare_atomicvalid } else { fi_fetch_atomicvalid }, 0);
        // SAFETY: an endpoint with this capability has a table of atomic calls, or none.
        unsafe {
            !(*endpoint.ep.0).atomic.is_null() && valid(endpoint.ep.0, datatype, op, &mut count) == 0 && count > 0
        }
    };
    // Those of `rxd` crash their target.
    let claimed = endpoint.info.get().caps & FI_ATOMIC != 0 && !endpoint.info.provider().ends_with("ofi_rxd");
    let working = (0..).zip(OPERATIONS).filter(|(_, op)| claimed && works(*op, FI_UINT32) && works(*op, FI_UINT64));
    working.map(|(number, _)| 1 << number).sum()
}

/// What an atomic has fetched into its buffer.
pub fn former_value(buffer: &Buffer, width: u32) -> u64 {
    let word = &buffer.bytes[RESULT..];
    let narrow = || word.first_chunk().map(|word| u32::from_ne_bytes(*word).into());
    if width == 4 { narrow() } else { word.first_chunk().map(|word| u64::from_ne_bytes(*word)) }.unwrap_or(0)
}

impl Memory {
    /// # Safety
    /// The memory stays valid until `deregister`.
    pub unsafe fn register(
        &mut self,
        port: &mut Port,
        span: Span,
        writable: bool,
        atomics: Option<&mut CardAtomics>,
        key: &mut Vec<u8>,
    ) -> Result<u64> {
        let (base, length) = span.bounds();
        let access = FI_WRITE | FI_REMOTE_READ | if writable { FI_READ | FI_REMOTE_WRITE } else { 0 };
        // SAFETY: the caller's promise; regions are dropped before the port.
        let register = |endpoint: &mut Endpoint| unsafe { endpoint.register(span, access) };
        let main = register(&mut port.endpoint)?;
        let rails = port.rails.all.iter_mut().take((length / LEAST_STRIPE).saturating_sub(1));
        let rails: Vec<_> = rails.map_while(|rail| register(&mut rail.endpoint).ok()).collect();
        key.push(1 + rails.len() as u8);
        for region in std::iter::once(&main).chain(&rails) {
            key.extend([region.key, region.origin].map(u64::to_ne_bytes).as_flattened());
        }
        // SAFETY: the caller's promise; regions are dropped before the atomics.
        let _atomics = atomics.map(|atomics| unsafe { atomics.register(base, length, key) }).transpose()?;
        let is_on_device = matches!(span, Span::Device(_));
        Ok(self.regions.insert(Registered { main, rails, is_on_device, _atomics }) as u64)
    }

    pub fn has_regions(&self) -> bool {
        !self.regions.is_empty()
    }

    pub fn deregister(&mut self, region: u64) -> Result<()> {
        self.regions.try_remove(region as usize).map(drop).ok_or_else(|| "no such region".into())
    }

    /// # Safety
    /// As for `Backend::put`.
    pub unsafe fn transfer(&mut self, port: &mut Port, transfer: &Transfer, is_put: bool) -> Result<Outcome> {
        let &Transfer { peer, token, length, .. } = transfer;
        // SAFETY: this is the call that was given the transfer.
        let keys = RegionKey::parse(unsafe { transfer.key() })?;
        let region = self.regions.get(transfer.local_region as usize).ok_or("no such region")?;
        // The host copies a short put into its request, and the answer to a short get out of its completion.
        if region.is_on_device && length < PAGE {
            return Ok(Outcome::Refused);
        }
        let cards = keys.cards.len().min(1 + region.rails.len()).min(length / LEAST_STRIPE).max(1);
        let cards = if cards > 1 { cards.min(1 + port.link(peer)?.rail_addresses.len()) } else { 1 };
        // The rails take equal stripes from the end, and the main card takes the rest.
        let stripe = length / cards / PAGE * PAGE;
        let (length, (key, addr)) = (length - (cards - 1) * stripe, keys.on(0, transfer.remote));
        let stripes = region.rails[..cards - 1].iter().enumerate().map(|(rail, region)| {
            let start = length + rail * stripe;
            let (key, remote) = keys.on(1 + rail, transfer.remote + start as u64);
            let (local, descriptor) = (transfer.local.wrapping_add(start), region.descriptor);
            let step = if is_put { Step::Write } else { Step::Read };
            Stripe { peer, token, rail, step, local, descriptor, remote: fi_rma_iov { addr: remote, len: stripe, key } }
        });
        let (stripes, mut descriptor): (Vec<_>, _) = (stripes.collect(), region.main.descriptor);
        let injected = is_put && !region.is_on_device && length <= port.endpoint.info.inject_size();
        let work = if is_put { Work::Put(peer, (!injected).then_some(token)) } else { Work::Get(peer, token) };
        let (local, remote) =
            (iovec { iov_base: transfer.local.cast(), iov_len: length }, fi_rma_iov { addr, len: length, key });
        let posted = self.post(port, peer, work, |ep, addr, context| {
            let (msg_iov, desc, rma_iov) = (&raw const local, &raw mut descriptor, &raw const remote);
            let message = fi_msg_rma { msg_iov, desc, iov_count: 1, addr, rma_iov, rma_iov_count: 1, context, data: 0 };
            let put_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE | if injected { FI_INJECT } else { 0 };
            // SAFETY: the caller keeps both ranges registered until the transfer has ended.
            unsafe {
                match is_put {
                    true => posted("fi_writemsg", fi_writemsg(ep, &message, put_flags)),
                    false => posted("fi_readmsg", fi_readmsg(ep, &message, FI_COMPLETION)),
                }
            }
        })?;
        if posted == Outcome::Started {
            if port.flushes_by_reading && is_put {
                port.link(peer)?.last_put = Some((key, addr));
            }
            stripes.into_iter().try_for_each(|stripe| port.add_stripe(stripe))?;
        }
        Ok(if posted == Outcome::Started && injected { Outcome::Done } else { posted })
    }

    pub fn flush(&mut self, port: &mut Port, peer: Peer, token: u64) -> Result<Outcome> {
        if let Some((key, address)) = port.link(peer)?.last_put {
            let mut buffer = port.take_buffer()?;
            let (byte, desc) = (buffer.bytes.as_mut_ptr().cast(), buffer.descriptor());
            let read = |ep, from, context| {
                // SAFETY: the operation keeps the buffer, and the peer's region is open until its puts are flushed.
                posted("fi_read", unsafe { fi_read(ep, byte, 1, desc, from, address, key, context) })
            };
            if self.post(port, peer, Work::ReadBack(peer, buffer), read)? == Outcome::Busy {
                return Ok(Outcome::Busy);
            }
            port.link(peer)?.last_put = None;
        }
        let link = port.link(peer)?;
        if link.puts == 0 {
            return Ok(Outcome::Done);
        }
        link.flushes.push(token);
        Ok(Outcome::Started)
    }

    /// # Safety
    /// As for `Backend::fetch_and_op`.
    pub unsafe fn atomic(&mut self, port: &mut Port, atomic: &Atomic) -> Result<Outcome> {
        let &Atomic { peer, token, width, before, .. } = atomic;
        // SAFETY: this is the call that was given the operation.
        let (key, address) = RegionKey::parse(unsafe { atomic.key() })?.on(0, atomic.remote);
        let (op, datatype) = (OPERATIONS[atomic.op as usize], if width == 4 { FI_UINT32 } else { FI_UINT64 });
        let mut buffer = port.take_buffer()?;
        for (place, value) in [(OPERAND, atomic.operand), (EXPECTED, atomic.expected)] {
            let (narrow, wide) = ((value as u32).to_ne_bytes(), value.to_ne_bytes());
            let word = if width == 4 { &narrow[..] } else { &wide };
            buffer.bytes[place..][..word.len()].copy_from_slice(word);
        }
        let (base, desc) = (buffer.bytes.as_mut_ptr(), buffer.descriptor());
        let [operand, expected, result] =
            [OPERAND, EXPECTED, RESULT].map(|place| base.wrapping_add(place).cast::<c_void>());
        self.post(port, peer, Work::Atomic { peer, token, buffer, width, before }, |ep, to, context| {
            // SAFETY: the operation keeps the buffer until its completion, and the caller vouches for the target.
            let result = unsafe {
                match op {
                    FI_CSWAP => fi_compare_atomic(
                        ep, operand, 1, desc, expected, desc, result, desc, to, address, key, datatype, op, context,
                    ),
                    _ => fi_fetch_atomic(ep, operand, 1, desc, result, desc, to, address, key, datatype, op, context),
                }
            };
            posted("an atomic operation", result)
        })
    }

    fn post(
        &mut self,
        port: &mut Port,
        peer: Peer,
        work: Work,
        call: impl FnOnce(*mut fid_ep, fi_addr_t, *mut c_void) -> Result<bool>,
    ) -> Result<Outcome> {
        let (address, is_put) = (port.link(peer)?.address, matches!(work, Work::Put(..) | Work::ReadBack(..)));
        let context = port.operations.begin(work);
        if port.operations.in_flight() <= MOST && call(port.endpoint.ep.0, address, context)? {
            let link = port.link(peer)?;
            *(if is_put { &mut link.puts } else { &mut link.reads }) += 1;
            return Ok(Outcome::Started);
        }
        // SAFETY: the provider did not take the context.
        if let Some(Work::Atomic { buffer, .. } | Work::ReadBack(_, buffer)) = unsafe { port.operations.end(context) } {
            port.spare.push(buffer);
        }
        self.was_busy = true;
        Ok(Outcome::Busy)
    }
}
