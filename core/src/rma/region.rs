//! A stretch of one rank's memory that is open to others: how they learn of it, and whether an access lies within it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::Level;
use crate::datatype::{Buffer, Datatype};
use crate::net::{MemoryKey, Net, Transport};
use crate::op::{Link, Region};

/// A region's keys for the backend of this node and for the netmod, where they have one.
pub type Keys = [Option<MemoryKey>; 2];

/// How a neighbour finds memory of this rank's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shareable {
    pub segment: Box<[u8]>,
    pub segment_length: usize,
    pub offset: usize,
}

/// What an origin knows of a region.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RegionCard {
    pub base: u64,
    pub size: u64,
    pub keys: Keys,
    /// Present if neighbours can map it.
    pub shareable: Option<Shareable>,
}

impl RegionCard {
    /// For a card from a peer: whether its numbers make sense.
    pub fn is_sound(&self) -> bool {
        let fits = |it: &Shareable| it.segment_length.checked_sub(it.offset) >= Some(self.size as usize);
        self.base.checked_add(self.size).is_some() && self.shareable.as_ref().is_none_or(fits)
    }
}

/// What the owner keeps of a region.
pub struct Registered {
    pub card: RegionCard,
    registrations: SmallVec<[Region; 2]>,
}

impl Registered {
    /// Registers contiguous memory with every backend that will have it. Active messages reach it in any case. The
    /// buffer is in use until the region is closed.
    pub fn new(net: &Net, transport: &mut Transport, memory: &Buffer, shareable: Option<Shareable>) -> Self {
        let (base, size) = (memory.base().expose_provenance() as u64, memory.len() as u64);
        let (mut card, mut registrations) =
            (RegionCard { base, size, keys: Keys::default(), shareable }, SmallVec::new());
        for (link, place) in transport.links().into_iter().zip(&mut card.keys) {
            let mut key = MemoryKey::new();
            match link.map_or(Ok(None), |link| transport.register(link, memory, true, &mut key)) {
                Ok(None) => {}
                Ok(Some(registration)) => {
                    registrations.push(registration);
                    *place = Some(key);
                }
                Err(error) => net.job().log(Level::Info, format_args!("a window is served by messages alone: {error}")),
            }
        }
        Self { card, registrations }
    }

    /// The region as a backend knows it.
    pub fn with(&self, link: Link) -> Option<Region> {
        self.registrations.iter().copied().find(|registration| registration.link == link)
    }

    pub(super) fn close(self, net: &mut Net) {
        net.traffic.events += 1;
        net.ops.spent_regions.extend(self.registrations);
    }
}

impl AsRef<RegionCard> for Registered {
    fn as_ref(&self) -> &RegionCard {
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
    /// No region has the byte at this address.
    Outside(u64),
}

impl<T: AsRef<RegionCard>> Regions<T> {
    /// The region that holds this byte, and where that region ends.
    fn around(&self, address: u64) -> Option<(&T, u64)> {
        let (base, region) = self.0.range(..=address).next_back()?;
        Some((region, base + region.as_ref().size)).filter(|(_, end)| address < *end)
    }

    /// Whether one region has all of these bytes, of which there is at least one.
    #[inline]
    pub fn holds(&self, address: u64, length: usize) -> bool {
        self.around(address).is_some_and(|(_, end)| (1..=end - address).contains(&(length as u64)))
    }

    pub fn overlapping(&self, range: Range<u64>) -> Option<&RegionCard> {
        let last = self.0.range(..range.end).next_back()?.1.as_ref();
        (last.base + last.size > range.start).then_some(last)
    }

    /// The regions that end after this address, in order.
    pub fn from(&self, address: u64) -> impl Iterator<Item = &RegionCard> {
        let first = self.around(address).map_or(address, |(region, _)| region.as_ref().base);
        self.0.range(first..).map(|(_, region)| region.as_ref())
    }

    /// For the first `bytes` bytes, at least one, of elements of `datatype` at `address`.
    pub fn coverage(&self, address: u64, datatype: &Datatype, bytes: usize) -> Coverage<'_, T> {
        let Ok(span) = datatype.span(bytes.div_ceil(datatype.size().max(1))) else { return Coverage::Outside(0) };
        let start = address.wrapping_add(span.start as u64);
        match self.around(start) {
            Some((region, end)) if span.len() as u64 <= end - start => Coverage::Within(region),
            _ => datatype
                .blocks(0..bytes)
                .find_map(|(at, length)| self.first_gap(address.wrapping_add(at as u64), length))
                .map_or(Coverage::Spread, Coverage::Outside),
        }
    }

    /// The first of these bytes that no region has.
    pub fn first_gap(&self, start: u64, length: usize) -> Option<u64> {
        let mut reached = start;
        while reached - start < length as u64 {
            let Some((_, end)) = self.around(reached) else { return Some(reached) };
            reached = end;
        }
        None
    }
}
