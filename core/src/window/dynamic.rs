//! Dynamic windows: attaching memory, and each origin's copy of a target's list of regions.
//!
//! The list has a version. On a node an origin reads it in the control block at each access, so its copy is exact.
//! Further away it asks only when its copy does not hold the access, or before it would use a key. An order that rests
//! on an outdated copy is refused by the target, and the next flush reports that.

use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering::Acquire;

use hashbrown::HashMap;

use super::access::{Action, Checked, Reach};
use super::exposure::{Exposure, LIST_HEAD, unattached};
use super::region::{Card, Coverage, Opened, Regions, take_word};
use super::{Flavor, Window};
use crate::datatype::Buffer;
use crate::process::lock;
use crate::protocol::verb;
use crate::{Rank, Result, error};

#[derive(Default)]
pub(super) struct Catalogues {
    of: HashMap<Rank, Catalogue>,
    /// The addresses at which this rank has attached no bytes, once for each time.
    empty: Vec<u64>,
}

/// A target's regions, as of one version. Version 0 has none.
#[derive(Default)]
struct Catalogue {
    version: u64,
    regions: Regions<Known>,
}

struct Known {
    card: Card,
    /// The region's address here, if it is mapped.
    mapped: Option<usize>,
}

impl AsRef<Card> for Known {
    fn as_ref(&self) -> &Card {
        &self.card
    }
}

impl Window {
    /// `MPI_Win_attach`.
    ///
    /// # Safety
    /// The memory stays valid, and open to other ranks' accesses, until it is detached or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        self.check_dynamic()?;
        let start = base.addr() as u64;
        if size == 0 {
            lock(&self.catalogues).empty.push(start);
            return Ok(());
        }
        let end = start.checked_add(size as u64).filter(|_| start != 0);
        let end = end.ok_or_else(|| error!(RmaAttach, "there is no memory of {size} bytes at {start:#x}"))?;
        // SAFETY: the caller's promise.
        let mut region = Some(unsafe { Opened::new(self.process(), base, size) });
        let attached = self.with_exposure(|exposure| {
            if let Some(Card { base, size: other, .. }) = exposure.regions.overlapping(start..end) {
                return Err(error!(
                    RmaAttach,
                    "{size} bytes at {start:#x} overlap the {other} that are attached at {base:#x}"
                ));
            }
            exposure.regions.0.extend(region.take().map(|region| (start, region)));
            exposure.changed();
            Ok(())
        });
        region.map(|region| region.close(self.process())).transpose()?;
        attached?
    }

    /// `MPI_Win_detach`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.check_dynamic()?;
        let start = base.addr() as u64;
        if let Some(region) =
            self.with_exposure(|exposure| exposure.regions.0.remove(&start).inspect(|_| exposure.changed()))?
        {
            return region.close(self.process());
        }
        let empty = &mut lock(&self.catalogues).empty;
        let place = empty.iter().position(|address| *address == start);
        empty.swap_remove(place.ok_or_else(|| error!(Base, "no attached memory begins at {start:#x}"))?);
        Ok(())
    }

    fn check_dynamic(&self) -> Result<()> {
        match self.flavor {
            Flavor::Dynamic => Ok(()),
            _ => Err(error!(RmaFlavor, "the window was not made by MPI_Win_create_dynamic")),
        }
    }

    pub(super) fn with_exposure<T>(&self, use_it: impl FnOnce(&mut Exposure) -> T) -> Result<T> {
        let mut engine = self.process().engine();
        engine
            .mail
            .windows
            .open
            .get_mut(&self.comm.context())
            .map(use_it)
            .ok_or_else(|| error!(Win, "the window is freed"))
    }

    /// Checks that an access lies in attached memory, and says how that is reached.
    pub(super) fn find_attached(&self, access: &Checked<'_>, action: Action<'_>) -> Result<Reach> {
        let Checked { rank, datatype, bytes, address, .. } = *access;
        let target = &self.targets[rank.0 as usize];
        let outside = || unattached(rank, address, bytes);
        if rank == self.comm.rank() {
            let held =
                |own: &mut Exposure| !matches!(own.regions.coverage(address, datatype, bytes), Coverage::Outside);
            let reach = Reach { mapped: Some(with_exposed_provenance_mut(address as usize)), ..Reach::default() };
            return self.with_exposure(held)?.then_some(reach).ok_or_else(outside);
        }
        let moves = matches!(action, Action::Put(_) | Action::Get(_));
        let look = |current: Option<u64>| {
            let catalogues = lock(&self.catalogues);
            let catalogue =
                catalogues.of.get(&rank).filter(|known| current.is_none_or(|version| known.version >= version))?;
            match catalogue.regions.coverage(address, datatype, bytes) {
                Coverage::Outside => None,
                Coverage::Spread => Some(Reach::default()),
                Coverage::Within(Known { card, mapped }) => {
                    let offset = address.wrapping_sub(card.base) as usize;
                    let mapped = mapped.map(|base| with_exposed_provenance_mut(base.wrapping_add(offset)));
                    Some(Reach { mapped, keys: card.keys.clone() })
                }
            }
        };
        let current = target.control.map(|control| control.version.0.load(Acquire));
        let uses_key =
            current.is_none() && moves && self.suits_transfer(&mut self.process().engine(), target, bytes)?;
        let mut reach = match look(current).filter(|_| !uses_key) {
            Some(reach) => reach,
            None => self.refresh(rank, current).and_then(|()| look(None).ok_or_else(outside))?,
        };
        if !moves && reach.mapped.is_some() && self.may_be_accumulating(rank) {
            reach.mapped = None;
        }
        Ok(reach)
    }

    /// Fetches a target's list, unless its version is the one that is known.
    fn refresh(&self, rank: Rank, current: Option<u64>) -> Result<()> {
        let known = lock(&self.catalogues).of.get(&rank).map_or(0, |catalogue| catalogue.version);
        if current == Some(known) {
            return Ok(());
        }
        let malformed = || error!(Intern, "rank {rank} sent a malformed list of regions");
        let mut list = vec![0; LIST_HEAD];
        let (version, mut cards) = loop {
            // SAFETY: the answer is awaited at once, and a broken job writes to no buffer.
            let answer = unsafe { Buffer::from_raw(list.as_mut_ptr(), list.len()) };
            self.ask(&mut self.process().engine(), rank, self.order(verb::REGIONS), answer)?;
            self.await_answers("a one-sided access", rank)?;
            let mut rest = &list[..];
            let (version, length) = take_word(&mut rest).zip(take_word(&mut rest)).ok_or_else(malformed)?;
            if version == known {
                return Ok(());
            } else if length as usize <= rest.len() {
                break (version, &list[LIST_HEAD..][..length as usize]);
            }
            list.try_reserve(length as usize).map_err(|_| malformed())?;
            list.resize(LIST_HEAD + length as usize, 0);
        };
        let mut regions = Regions::default();
        while !cards.is_empty() {
            let card = Card::decode(&mut cards).ok_or_else(malformed)?;
            let mapped = self.targets[rank.0 as usize].control.and_then(|_| {
                lock(&self.holdings).map(self.process(), self.targets[rank.0 as usize].peer, card.shareable.as_ref()?)
            });
            regions.0.insert(card.base, Known { card, mapped: mapped.map(<*mut u8>::expose_provenance) });
        }
        let mut catalogues = lock(&self.catalogues);
        let catalogue = catalogues.of.entry(rank).or_default();
        // Another thread may have fetched a later one meanwhile.
        if catalogue.version < version {
            *catalogue = Catalogue { version, regions };
        }
        Ok(())
    }
}
