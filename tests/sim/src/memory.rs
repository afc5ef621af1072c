//! Remote memory, atomics and segments. Each access happens as late as it may, and is checked when it does.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr::NonNull;

use weft_backend::table::*;
use weft_backend::{Outcome, Result};

use crate::messages::Work;
use crate::world::{Place, World};

const PAGE: usize = 4096;

struct Region {
    owner: Place,
    bytes: Range<u64>,
    writable: bool,
}

struct Segment {
    base: NonNull<u8>,
    layout: Layout,
    mappings: usize,
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: `create_segment` allocated it so, and no rank has it mapped or is left to use it.
        unsafe { dealloc(self.base.as_ptr(), self.layout) }
    }
}

/// Regions and segments by their numbers, which are never reused, and serve as keys and names.
#[derive(Default)]
pub struct Memory {
    regions: BTreeMap<u64, Region>,
    segments: BTreeMap<u64, Segment>,
    made: u64,
    /// The words that a card has read for an atomic, and not yet written.
    held: BTreeSet<u64>,
}

impl Memory {
    pub fn forget(&mut self, closed: Place) {
        self.regions.retain(|_, region| region.owner != closed);
    }
}

/// One side of an access.
#[derive(Clone, Copy)]
struct Span {
    owner: Place,
    region: u64,
    address: u64,
    length: usize,
    written: bool,
}

fn number_in(key: &[u8]) -> Result<u64> {
    Ok(u64::from_le_bytes(*key.first_chunk().ok_or("a key or a name was cut short")?))
}

impl World {
    pub fn register(&mut self, own: Place, bytes: Range<u64>, writable: bool, key: &mut Vec<u8>) -> Option<u64> {
        if self.chance(self.fabric(own).refused) {
            return None;
        }
        self.memory.made += 1;
        self.memory.regions.insert(self.memory.made, Region { owner: own, bytes, writable });
        key.extend(self.memory.made.to_le_bytes());
        key.resize(self.fabric(own).can.max_key, 0);
        Some(self.memory.made)
    }

    pub fn deregister(&mut self, region: u64) -> Result<()> {
        self.memory.regions.remove(&region).map(drop).ok_or_else(|| format!("there is no region {region}").into())
    }

    /// The span's memory, if it may be touched now. A span outside its region ends the job.
    fn reach(&mut self, span: Span) -> Option<*mut u8> {
        let Span { owner, region, address, length, written } = span;
        if self.seat(owner.rank).dead || !self.port(owner).open {
            return None;
        }
        let holds = |it: &&Region| it.bytes.start <= address && address + length as u64 <= it.bytes.end;
        let region = self.memory.regions.get(&region).filter(holds);
        if region.is_some_and(|region| region.owner == owner && (region.writable || !written)) {
            return Some(std::ptr::with_exposed_provenance_mut(address as usize));
        }
        let how = if written { "written" } else { "read" };
        self.fail(format!("{length} bytes of rank {} were {how} while no region allowed that", owner.rank));
        None
    }

    /// What a call that names a peer's memory answers, if it does not go ahead.
    fn obstacle(&mut self, own: Place, peer: u32, feature: u32) -> Result<Option<Outcome>> {
        let may_refuse = feature != FEATURE_ATOMICS || !self.fabric(own).can.has(FEATURE_OFFLOADED_ATOMICS);
        if !self.fabric(own).can.has(feature) || self.channel(own, peer)?.refuses && may_refuse {
            return Ok(Some(Outcome::Refused));
        }
        Ok(self.is_busy(own).then_some(Outcome::Busy))
    }

    /// Does `access` now or later. It never completes if a rank has died.
    fn perform(&mut self, own: Place, token: u64, access: impl Fn(&mut Self) -> Option<()> + 'static) -> Outcome {
        if !self.chance(self.fabric(own).started) && access(self).is_some() {
            return Outcome::Done;
        }
        self.soon(own, move |world| {
            if access(world).is_some() {
                world.give(own, Work::Completed(token));
            }
        });
        Outcome::Started
    }

    /// The local and the remote span.
    fn spans(&mut self, own: Place, transfer: &Transfer, key: &[u8], put: bool) -> Result<[Span; 2]> {
        let Transfer { peer, local, local_region, remote, length, .. } = *transfer;
        let longest = self.fabric(own).can.max_transfer;
        if length == 0 || (longest != 0 && length > longest) {
            return Err(format!("a transfer of {length} bytes was asked for, and max_transfer is {longest}").into());
        }
        Ok([
            Span { owner: own, region: local_region, address: local.expose_provenance() as u64, length, written: !put },
            Span {
                owner: self.far_end(own, peer.index())?,
                region: number_in(key)?,
                address: remote,
                length,
                written: put,
            },
        ])
    }

    pub fn put(&mut self, own: Place, transfer: &Transfer, key: &[u8]) -> Result<Outcome> {
        let ([local, remote], peer) = (self.spans(own, transfer, key, true)?, transfer.peer.index());
        if let Some(outcome) = self.obstacle(own, peer, FEATURE_REMOTE_MEMORY)? {
            return Ok(outcome);
        }
        // The local bytes are read within one delay, and so by this time.
        let visible = self.arrival(own) + self.fabric(own).delay;
        let is_ordered = transfer.length <= self.fabric(own).can.ordered_put;
        let channel = self.channel(own, peer)?;
        channel.last_put = channel.last_put.max(visible);
        channel.last_ordered_put = channel.last_ordered_put.max(if is_ordered { visible + 1 } else { 0 });
        Ok(self.perform(own, transfer.token, move |world| {
            (!world.seat(peer).dead).then_some(())?;
            // SAFETY: the span lies in a registered region.
            let bytes = unsafe { std::slice::from_raw_parts(world.reach(local)?, local.length) }.to_vec();
            world.at(visible, move |world| {
                // The target may have given up on a dead origin, and closed the region.
                if world.seat(own.rank).dead && !world.memory.regions.contains_key(&remote.region) {
                    return;
                }
                // SAFETY: as above.
                world.reach(remote).inspect(|to| unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) });
            });
            Some(())
        }))
    }

    pub fn get(&mut self, own: Place, transfer: &Transfer, key: &[u8]) -> Result<Outcome> {
        let [local, remote] = self.spans(own, transfer, key, false)?;
        if let Some(outcome) = self.obstacle(own, remote.owner.rank, FEATURE_REMOTE_MEMORY)? {
            return Ok(outcome);
        }
        Ok(self.perform(own, transfer.token, move |world| {
            (!world.seat(remote.owner.rank).dead).then_some(())?;
            // SAFETY: both spans lie in registered regions.
            unsafe { world.reach(local)?.copy_from(world.reach(remote)?, local.length) };
            Some(())
        }))
    }

    pub fn flush(&mut self, own: Place, peer: u32, token: u64) -> Result<Outcome> {
        if self.is_busy(own) {
            return Ok(Outcome::Busy);
        }
        let visible = self.channel(own, peer)?.last_put;
        if visible < self.now && !self.chance(self.fabric(own).started) {
            return Ok(Outcome::Done);
        }
        let time = self.arrival(own).max(visible + 1);
        self.at(time, move |world| world.give(own, Work::Completed(token)));
        Ok(Outcome::Started)
    }

    pub fn atomic(&mut self, own: Place, atomic: &Atomic, key: &[u8]) -> Result<Outcome> {
        let atomic @ Atomic { peer, remote, width, op, token, .. } = *atomic;
        if !matches!(width, 4 | 8) || !remote.is_multiple_of(width.into()) {
            return Err(format!("an atomic of {width} bytes at {remote:#x} was asked for").into());
        } else if !self.fabric(own).can.has_atomic(op, width) {
            return Ok(Outcome::Refused);
        } else if let Some(outcome) = self.obstacle(own, peer.index(), FEATURE_ATOMICS)? {
            return Ok(outcome);
        }
        let (owner, length) = (self.far_end(own, peer.index())?, width as usize);
        let word = Span { owner, region: number_in(key)?, address: remote, length, written: op != ATOMIC_READ };
        if self.fabric(own).can.has(FEATURE_OFFLOADED_ATOMICS) {
            self.soon(own, move |world| world.apply_slowly(own, word, atomic));
            return Ok(Outcome::Started);
        }
        Ok(self.perform(own, token, move |world| {
            world.read_word(word).and_then(|old| world.apply(own, word, &atomic, old))
        }))
    }

    /// As on a real card, time passes between the read and the write, and only other atomics wait for that. What a
    /// processor stores meanwhile is lost.
    fn apply_slowly(&mut self, own: Place, word: Span, atomic: Atomic) {
        if !self.memory.held.insert(word.address) {
            return self.at(self.now + 1, move |world| world.apply_slowly(own, word, atomic));
        }
        let old = self.read_word(word);
        self.at(self.now + 3, move |world| {
            world.memory.held.remove(&word.address);
            if old.and_then(|old| world.apply(own, word, &atomic, old)).is_some() {
                world.give(own, Work::Completed(atomic.token));
            }
        });
    }

    fn read_word(&mut self, word: Span) -> Option<u64> {
        let cell = self.reach(word)?;
        // SAFETY: the word is aligned and lies in a registered region.
        Some(unsafe { if word.length == 4 { cell.cast::<u32>().read().into() } else { cell.cast::<u64>().read() } })
    }

    /// Ends an atomic that has found `old` in its word.
    fn apply(&mut self, own: Place, word: Span, atomic: &Atomic, old: u64) -> Option<()> {
        let &Atomic { width, op, operand, expected, before, .. } = atomic;
        let cell = self.reach(word).filter(|_| !self.seat(own.rank).dead && self.port(own).open)?;
        let new = match op {
            ATOMIC_SWAP => operand,
            ATOMIC_ADD => old.wrapping_add(operand),
            ATOMIC_AND => old & operand,
            ATOMIC_OR => old | operand,
            ATOMIC_XOR => old ^ operand,
            ATOMIC_COMPARE_AND_SWAP if (old ^ expected) << (64 - 8 * width) == 0 => operand,
            _ => old,
        };
        // SAFETY: the word is aligned and lies in a registered region, and `before` is valid while its rank lives.
        unsafe {
            match width {
                _ if new == old => {}
                4 => cell.cast::<u32>().write(new as u32),
                _ => cell.cast::<u64>().write(new),
            }
            before.write(old);
        }
        Some(())
    }

    pub fn create_segment(&mut self, own: Place, length: usize, name: &mut Vec<u8>) -> Result<Option<NonNull<u8>>> {
        if !self.fabric(own).can.has(FEATURE_MAPPED_MEMORY) || self.chance(self.fabric(own).refused / 4) {
            return Ok(None);
        }
        let layout = Layout::from_size_align(length.max(1), PAGE)?;
        // SAFETY: the layout is not empty.
        let base = NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or("no memory for a segment")?;
        self.memory.made += 1;
        self.memory.segments.insert(self.memory.made, Segment { base, layout, mappings: 1 });
        name.extend(self.memory.made.to_le_bytes());
        Ok(Some(base))
    }

    pub fn map_segment(&mut self, own: Place, peer: u32, name: &[u8], length: usize) -> Result<Option<NonNull<u8>>> {
        if peer != own.rank {
            self.channel(own, peer)?;
        }
        if self.chance(self.fabric(own).refused / 8) {
            return Ok(None);
        }
        let segment = self.memory.segments.get_mut(&number_in(name)?).filter(|segment| length <= segment.layout.size());
        let segment = segment.ok_or_else(|| format!("rank {peer} has no such segment of {length} bytes"))?;
        segment.mappings += 1;
        Ok(Some(segment.base))
    }

    pub fn unmap_segment(&mut self, base: NonNull<u8>) -> Result<()> {
        let found = self.memory.segments.iter_mut().find(|(_, segment)| segment.base == base);
        let (&number, segment) = found.ok_or("no segment is mapped there")?;
        segment.mappings -= 1;
        if segment.mappings == 0 {
            self.memory.segments.remove(&number);
        }
        Ok(())
    }
}
