//! Opens a device's memory to a network card, for long messages.
//!
//! That takes far longer than a message, and no network library keeps such a registration. So whole allocations are
//! registered, and the last few stay so. As with the mappings of a node, one is used only for the allocation with the same id.

use std::os::fd::AsRawFd;

use weft_backend::instance::Instance;
use weft_backend::table::{DeviceMemory, FEATURE_DEVICE_MEMORY};

use super::MemoryKey;
use crate::Result;
use crate::accelerator::{Accelerator, Allocation, Sweeps};
use crate::datatype::Buffer;
use crate::op::{Link, Region};

struct Kept {
    accelerator: &'static Accelerator,
    allocation: Allocation,
    link: Link,
    /// `None` if the accelerator or the backend has refused it, and need not be asked again.
    registered: Option<(u64, MemoryKey)>,
    /// The messages that are using it.
    users: usize,
}

#[derive(Default)]
pub struct DeviceRegions {
    /// The last is the one that was used last.
    kept: Vec<Kept>,
    sweeps: Sweeps,
}

impl DeviceRegions {
    /// The region that holds one block of a device's memory, which the card may touch at once. Appends its key.
    #[cold]
    pub fn lend(
        &mut self,
        backends: &mut [Instance],
        link: Link,
        block: &Buffer,
        key: &mut MemoryKey,
    ) -> Result<Option<Region>> {
        let is_able = backends[usize::from(link.0)].capabilities().has(FEATURE_DEVICE_MEMORY);
        let Some((accelerator, allocation)) = block.allocation().filter(|_| is_able) else { return Ok(None) };
        let place = self.kept.iter().rposition(|it| (it.link, it.allocation.id) == (link, allocation.id));
        let known = place.map(|place| self.kept.remove(place));
        if self.sweeps.is_due(known.is_none(), self.kept.len()) {
            self.close_idle(backends, |old| !accelerator.still_has(&old.allocation))?;
        }
        let mut kept = match known {
            Some(kept) => kept,
            None => {
                let registered = register(&mut backends[usize::from(link.0)], accelerator, &allocation)?;
                Kept { accelerator, allocation, link, registered, users: 0 }
            }
        };
        let region = kept.registered.as_ref().map(|(number, own_key)| {
            key.extend_from_slice(own_key);
            Region { link, number: *number }
        });
        kept.users += usize::from(region.is_some());
        self.kept.push(kept);
        self.trim(backends)?;
        // A copy comes after the work in the device's default queue, which the card knows nothing of.
        Ok(region.inspect(|_| block.pack(0, &mut [0])))
    }

    /// False if it is no region of a device's.
    #[inline]
    pub fn take_back(&mut self, backends: &mut [Instance], Region { link, number }: Region) -> Result<bool> {
        let is_it = |it: &&mut Kept| it.link == link && it.registered.as_ref().is_some_and(|(own, _)| *own == number);
        let Some(kept) = self.kept.iter_mut().filter(|kept| kept.users > 0).rfind(is_it) else { return Ok(false) };
        kept.users -= 1;
        self.trim(backends).map(|()| true)
    }

    fn trim(&mut self, backends: &mut [Instance]) -> Result<()> {
        let mut excess = self.kept.first().map_or(0, |any| self.kept.len().saturating_sub(any.accelerator.mappings));
        self.close_idle(backends, |_| excess.checked_sub(1).map(|rest| excess = rest).is_some())
    }

    fn close_idle(&mut self, backends: &mut [Instance], mut is_chosen: impl FnMut(&Kept) -> bool) -> Result<()> {
        for Kept { link, registered, .. } in self.kept.extract_if(.., |kept| kept.users == 0 && is_chosen(kept)) {
            registered.map_or(Ok(()), |(number, _)| backends[usize::from(link.0)].deregister(number))?;
        }
        Ok(())
    }
}

fn register(backend: &mut Instance, accelerator: &Accelerator, whole: &Allocation) -> Result<Option<(u64, MemoryKey)>> {
    let Some((descriptor, offset)) = accelerator.export_to_card(whole) else { return Ok(None) };
    let (base, mut key) = (std::ptr::with_exposed_provenance_mut(whole.base), MemoryKey::new());
    let memory = DeviceMemory { base, length: whole.length, descriptor: descriptor.as_raw_fd(), offset };
    Ok(backend.register_device(&memory, &mut key)?.map(|number| (number, key)))
}
