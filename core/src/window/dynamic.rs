//! Dynamic windows: attaching memory, and what each origin has learnt of a target's regions.
//!
//! An origin asks for the regions around an address that it does not know, and keeps them until the target detaches any.
//! On a node it reads the count of detaches in the control block at each access, so what it knows is exact. Further
//! away it asks again before it would use a key; an active message that rests on outdated knowledge is refused by the
//! target, and the next flush reports that.

use std::ptr::with_exposed_provenance_mut;

use hashbrown::HashMap;

use super::access::{Action, Checked, Reach};
use super::{Flavor, Window};
use crate::datatype::Buffer;
use crate::rma::{Coverage, RegionCard, RegionList, Regions, opcode, unattached};
use crate::sync::lock;
use crate::{Rank, Result, error};

#[derive(Default)]
pub(super) struct Catalogues {
    of: HashMap<Rank, Catalogue>,
    /// How often this rank has attached no bytes at each address.
    empty: HashMap<u64, usize>,
}

/// Some of a target's regions, as of one count of detaches.
#[derive(Default)]
struct Catalogue {
    detaches: u64,
    regions: Regions<Known>,
}

struct Known {
    card: RegionCard,
    /// The region's address here, if it is mapped.
    mapped: Option<usize>,
}

impl AsRef<RegionCard> for Known {
    fn as_ref(&self) -> &RegionCard {
        &self.card
    }
}

impl Catalogue {
    /// Forgets what may have been detached. False if the count is older than what is known.
    fn update(&mut self, detaches: u64) -> bool {
        if detaches > self.detaches {
            *self = Self { detaches, regions: Regions::default() };
        }
        detaches == self.detaches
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
            *lock(&self.catalogues).empty.entry(start).or_default() += 1;
            return Ok(());
        }
        let end = start.checked_add(size as u64).filter(|_| start != 0);
        let end = end.ok_or_else(|| error!(RmaAttach, "there is no memory of {size} bytes at {start:#x}"))?;
        // SAFETY: the caller's promise.
        let (memory, shareable) = (unsafe { Buffer::locate_raw(base, size) }, self.process().shareable(base, size));
        self.comm.call(|vci| {
            let mut origin = vci.window(self.id);
            if let Some(RegionCard { base, size: other, .. }) = origin.exposure().regions().overlapping(start..end) {
                return Err(error!(
                    RmaAttach,
                    "{size} bytes at {start:#x} overlap the {other} that are attached at {base:#x}"
                ));
            }
            origin.attach(&memory, shareable);
            Ok(())
        })
    }

    /// `MPI_Win_detach`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.check_dynamic()?;
        let start = base.addr() as u64;
        if self.comm.call(|vci| vci.window(self.id).detach(start).then(|| vci.flush())).is_some() {
            return Ok(());
        }
        let empty = &mut lock(&self.catalogues).empty;
        let count = empty.remove(&start).ok_or_else(|| error!(Base, "no attached memory begins at {start:#x}"))?;
        empty.extend((count > 1).then_some((start, count - 1)));
        Ok(())
    }

    fn check_dynamic(&self) -> Result<()> {
        match self.flavor {
            Flavor::Dynamic => Ok(()),
            _ => Err(error!(RmaFlavor, "the window was not made by MPI_Win_create_dynamic")),
        }
    }

    /// Checks that an access lies in attached memory, and says how that is reached.
    pub(super) fn find_attached(&self, access: &Checked<'_>, action: Action<'_>) -> Result<Reach> {
        let Checked { rank, datatype, bytes, address, .. } = *access;
        let target = self.targets.at(rank);
        if rank == self.comm.rank() {
            let is_outside = self.with_origin(|it| {
                matches!(it.exposure().regions().coverage(address, datatype, bytes), Coverage::Outside(_))
            });
            let mapped = Some(with_exposed_provenance_mut(address as usize));
            return if is_outside {
                Err(unattached(rank, address, bytes))
            } else {
                Ok(Reach { mapped, ..Reach::default() })
            };
        }
        let moves = matches!(action, Action::Put(_) | Action::Get(_));
        let mut asked = None;
        if target.control.is_none() && moves && target.suits_transfer(&self.route_to(rank)?, bytes) {
            asked = Some(self.learn_regions(rank, address.wrapping_add(datatype.true_lower_bound() as u64))?);
        }
        let mut reach = loop {
            let mut catalogues = lock(&self.catalogues);
            let catalogue = catalogues.of.entry(rank).or_default();
            target.control.map(|control| catalogue.update(control.detaches()));
            match catalogue.regions.coverage(address, datatype, bytes) {
                Coverage::Spread => break Reach::default(),
                Coverage::Within(Known { card, mapped }) => {
                    let offset = address.wrapping_sub(card.base) as usize;
                    let mapped = mapped.map(|base| with_exposed_provenance_mut(base.wrapping_add(offset)));
                    break Reach { mapped, keys: card.keys.clone() };
                }
                Coverage::Outside(gap) if asked == Some((gap, catalogue.detaches)) => {
                    return Err(unattached(rank, address, bytes));
                }
                Coverage::Outside(gap) => {
                    drop(catalogues);
                    asked = Some(self.learn_regions(rank, gap)?);
                }
            }
        };
        if !moves && reach.mapped.is_some() && self.with_origin(|origin| origin.may_be_accumulating(rank)) {
            reach.mapped = None;
        }
        Ok(reach)
    }

    /// Fetches a target's regions from an address on. Returns that address, and the target's count of detaches.
    fn learn_regions(&self, rank: Rank, address: u64) -> Result<(u64, u64)> {
        let (target, bytes) = (self.targets.at(rank), self.inquire(rank, opcode::FIND_REGIONS, address)?);
        let list =
            postcard::from_bytes::<RegionList>(&bytes).ok().filter(|it| it.cards.iter().all(RegionCard::is_sound));
        let RegionList { detaches, cards } =
            list.ok_or_else(|| error!(Intern, "rank {rank} sent a malformed list of regions"))?;
        let known = |card: RegionCard| {
            let memory = card.shareable.as_ref().filter(|_| target.control.is_some());
            let mapped = memory.and_then(|memory| lock(&self.holdings).map(self.process(), target.peer, memory));
            (card.base, Known { card, mapped: mapped.map(<*mut u8>::expose_provenance) })
        };
        let (regions, mut catalogues): (Vec<_>, _) = (cards.into_iter().map(known).collect(), lock(&self.catalogues));
        let catalogue = catalogues.of.entry(rank).or_default();
        // Another thread may have fetched a later list meanwhile.
        if catalogue.update(detaches) {
            catalogue.regions.0.extend(regions);
        }
        Ok((address, detaches))
    }
}
