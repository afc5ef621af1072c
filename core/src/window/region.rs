//! A stretch of one rank's memory that is open to others: how they learn of it, and whether an access lies within it.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use crate::datatype::{Buffer, Datatype};
use crate::memory::Shareable;
use crate::transport::{self, MemoryKey};
use crate::{Level, Process};

/// A region's keys for the backend of this node and for the netmod, where they have one.
pub type Keys = [Option<MemoryKey>; 2];

/// What an origin knows of a region.
#[derive(Clone, Default)]
pub struct Card {
    pub base: u64,
    pub size: u64,
    pub keys: Keys,
    /// Present if neighbours can map it.
    pub shareable: Option<Shareable>,
}

/// What the owner keeps of a region.
pub struct Opened {
    pub card: Card,
    registrations: SmallVec<[transport::Region; 2]>,
}

impl Opened {
    /// Registers the memory with every backend that will have it. Orders reach it in any case.
    ///
    /// # Safety
    /// The memory stays valid until [`Opened::close`].
    pub unsafe fn new(process: &Process, base: *mut u8, size: usize) -> Self {
        let (address, shareable) = (base.expose_provenance() as u64, process.heap().shareable(base, size));
        let mut card = Card { base: address, size: size as u64, keys: Keys::default(), shareable };
        let mut registrations = SmallVec::new();
        // SAFETY: the caller's promise.
        let memory = unsafe { Buffer::from_raw(base, size) };
        let transport = &mut process.engine().transport;
        for (link, place) in transport.links().into_iter().zip(&mut card.keys) {
            let mut key = MemoryKey::new();
            match link.map_or(Ok(None), |link| transport.register(link, &memory, true, &mut key)) {
                Ok(None) => {}
                Ok(Some(registration)) => {
                    registrations.push(registration);
                    *place = Some(key);
                }
                Err(error) => process.log(Level::Info, format_args!("a window is served by messages alone: {error}")),
            }
        }
        Self { card, registrations }
    }

    /// The region's number with a backend.
    pub fn number_with(&self, link: crate::Link) -> Option<u64> {
        self.registrations.iter().find(|registration| registration.link == link).map(|registration| registration.number)
    }

    pub fn close(self, process: &Process) -> crate::Result<()> {
        let mut engine = process.engine();
        engine.mail.requests.spent_regions.extend(self.registrations);
        engine.answer()
    }
}

const ABSENT: u64 = u64::MAX;

pub fn take_word(bytes: &mut &[u8]) -> Option<u64> {
    bytes.split_off(..size_of::<u64>()).map(bytemuck::pod_read_unaligned)
}

fn put_optional(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    out.extend(bytes.map_or(ABSENT, |bytes| bytes.len() as u64).to_ne_bytes());
    out.extend(bytes.unwrap_or_default());
}

fn take_optional<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_word(bytes)? {
        ABSENT => Some(None),
        length => bytes.split_off(..length as usize).map(Some),
    }
}

impl Card {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend([self.base, self.size].iter().flat_map(|word| word.to_ne_bytes()));
        self.keys.iter().for_each(|key| put_optional(out, key.as_deref()));
        put_optional(out, self.shareable.as_ref().map(|shareable| &*shareable.segment));
        if let Some(Shareable { segment_length, offset, .. }) = self.shareable {
            out.extend([segment_length, offset].iter().flat_map(|word| (*word as u64).to_ne_bytes()));
        }
    }

    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let (base, size) = (take_word(bytes)?, take_word(bytes)?);
        base.checked_add(size)?;
        let keys = [take_optional(bytes)?, take_optional(bytes)?].map(|key| key.map(MemoryKey::from_slice));
        let mut card = Self { base, size, keys, shareable: None };
        if let Some(name) = take_optional(bytes)? {
            let (length, offset) = (take_word(bytes)?, take_word(bytes)?);
            length.checked_sub(offset)?.checked_sub(size)?;
            let (segment_length, offset) = (length as usize, offset as usize);
            card.shareable = Some(Shareable { segment: name.into(), segment_length, offset });
        }
        Some(card)
    }
}

impl AsRef<Card> for Opened {
    fn as_ref(&self) -> &Card {
        &self.card
    }
}

/// Regions that are not empty and do not overlap, by their first address.
pub struct Regions<T>(pub BTreeMap<u64, T>);

impl<T> Default for Regions<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

/// How an access lies among regions.
pub enum Coverage<'a, T> {
    Within(&'a T),
    /// Every byte is in some region.
    Spread,
    Outside,
}

impl<T: AsRef<Card>> Regions<T> {
    /// The region that holds this byte, and where that region ends.
    fn around(&self, address: u64) -> Option<(&T, u64)> {
        let (base, region) = self.0.range(..=address).next_back()?;
        Some((region, base + region.as_ref().size)).filter(|(_, end)| address < *end)
    }

    pub fn overlapping(&self, range: Range<u64>) -> Option<&Card> {
        let last = self.0.range(..range.end).next_back()?.1.as_ref();
        (last.base + last.size > range.start).then_some(last)
    }

    /// For the first `bytes` bytes, at least one, of elements of `datatype` at `address`.
    pub fn coverage(&self, address: u64, datatype: &Datatype, bytes: usize) -> Coverage<'_, T> {
        let Ok(span) = datatype.span(bytes.div_ceil(datatype.size().max(1))) else { return Coverage::Outside };
        let start = address.wrapping_add(span.start as u64);
        match self.around(start) {
            Some((region, end)) if span.len() as u64 <= end - start => Coverage::Within(region),
            _ if datatype.blocks(0..bytes).all(|(at, length)| self.hold(address.wrapping_add(at as u64), length)) => {
                Coverage::Spread
            }
            _ => Coverage::Outside,
        }
    }

    pub fn hold(&self, start: u64, length: usize) -> bool {
        let mut reached = start;
        while reached - start < length as u64 {
            let Some((_, end)) = self.around(reached) else { return false };
            reached = end;
        }
        true
    }
}
