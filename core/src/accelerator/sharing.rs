//! Lets the ranks of a node map each other's device memory. Mapping takes far longer than a copy, so mappings are kept.
//!
//! Nobody tells a rank that its program has freed an allocation. But a kept mapping is used only for the allocation with
//! the same id, so an address that is used again is never mistaken. And as a rank goes on making offers, it looks
//! whether one that it offered before is gone. If so it begins a new epoch, on which its peers drop all their mappings
//! of its memory: they would keep the freed memory from other uses, and a driver may refuse to map what lies over them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use weft_backend::Peer;

use super::{Accelerator, Allocation, Sweeps, holds};
use crate::sync::lock;

/// How many of its offered allocations a rank remembers. To forget one begins a new epoch too.
const REMEMBERED: usize = 1024;

/// What a peer is told of an allocation. The accelerator's handle follows it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Offer {
    base: usize,
    length: usize,
    id: u64,
    epoch: u64,
}

struct Offered {
    allocations: Vec<Allocation>,
    sweeps: Sweeps,
    epoch: u64,
}

struct Kept {
    owner: Peer,
    offer: Offer,
    device: u64,
    /// `None` if the accelerator has refused it, and need not be asked again.
    mapping: Option<Arc<Mapping>>,
}

static OFFERED: Mutex<Offered> = Mutex::new(Offered { allocations: Vec::new(), sweeps: Sweeps::new(), epoch: 0 });
/// The last is the one that was used last.
static KEPT: Mutex<VecDeque<Kept>> = Mutex::new(VecDeque::new());

/// Another rank's allocation, as it lies here until this is dropped.
pub(crate) struct Mapping {
    accelerator: &'static Accelerator,
    pub allocation: Allocation,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whoever copies from it holds it. If the driver declines, the mapping merely stays.
        drop(unsafe { self.accelerator.instance.unmap(self.allocation.device, self.allocation.base) });
    }
}

impl Accelerator {
    /// What a rank of this node needs to map an allocation. `None` if it is of a kind that cannot be shared.
    pub fn offer(&self, allocation: &Allocation) -> Option<Vec<u8>> {
        let handle = self.instance.share(allocation).unwrap_or_else(|failure| self.fail(failure))?;
        let Offered { allocations, sweeps, epoch } = &mut *lock(&OFFERED);
        let (is_new, before) = (!allocations.contains(allocation), allocations.len());
        if sweeps.is_due(is_new, before) {
            let is_full = is_new && before == REMEMBERED;
            allocations.retain(|old| !is_full && self.still_has(old));
            *epoch += u64::from(allocations.len() < before);
        }
        allocations.extend(is_new.then_some(allocation));
        let Allocation { base, length, id, .. } = *allocation;
        Some([bytes_of(&Offer { base, length, id, epoch: *epoch }), &handle].concat())
    }

    /// Maps what a peer has offered, for copies on `device`, and returns where its `addresses` begin here.
    pub(crate) fn accept(
        &'static self,
        owner: Peer,
        offer: &[u8],
        addresses: std::ops::Range<usize>,
        device: u64,
    ) -> Option<(Arc<Mapping>, usize)> {
        let (offer, handle) = offer.split_at_checked(size_of::<Offer>())?;
        let offer @ Offer { base, length, id, epoch } = pod_read_unaligned(offer);
        let theirs = Allocation { device, base, length, id };
        holds(&theirs, &addresses).then_some(())?;
        let mut kept = lock(&KEPT);
        kept.retain(|old| old.owner != owner || old.offer.epoch >= epoch);
        let place = kept.iter().rposition(|old| (old.owner, old.offer.id, old.device) == (owner, id, device));
        let entry = place.and_then(|place| kept.remove(place)).unwrap_or_else(|| {
            let mapped = self.instance.map(device, handle).ok().flatten();
            let mapping =
                mapped.map(|base| Arc::new(Mapping { accelerator: self, allocation: Allocation { base, ..theirs } }));
            Kept { owner, offer, device, mapping }
        });
        let mapping = entry.mapping.clone();
        kept.push_back(entry);
        if kept.len() > self.mappings {
            kept.pop_front();
        }
        let start = mapping.as_ref()?.allocation.base + (addresses.start - base);
        Some((mapping?, start))
    }
}

/// Drops the mappings of other ranks' memory, before those may end.
pub fn unmap_all() {
    *lock(&KEPT) = VecDeque::new();
}
