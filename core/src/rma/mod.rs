//! One-sided access to memory that is not mapped here: what an origin sends, and how the target serves it.
//!
//! Contiguous data may go through the backend's remote memory. Everything else is an active message, which the target
//! handles as it is delivered. Active messages share the peer's one queue with ordinary ones, so all take effect in the
//! order of issue. The target keeps nothing but what it has fetched for a reply, so they need no credit.

mod atomics;
mod bounce;
mod card_lock;
mod control;
mod message;
mod offload;
mod origin;
mod outstanding;
mod region;
mod target;
pub mod update;

use std::collections::VecDeque;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64};

use hashbrown::{HashMap, HashSet};
use slab::Slab;
use weft_backend::Peer;

pub use atomics::{Change, Update, Values, word_in};
pub use control::{Control, Ticket, Waiters};
pub use message::opcode;
#[cfg(test)]
pub use message::{ActiveMessage, Operands};
pub use offload::AtomicKeys;
pub use origin::{BRIEF, Origin};
pub use outstanding::unconfirmed;
pub use region::{Coverage, Keys, RegionCard, Regions, Registered, Shareable};
pub use target::{RegionList, unattached};

use crate::net::{Net, Transfers};
use crate::op::Region;
use crate::{Context, Error, Group, Rank, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Shared,
    Exclusive,
}

/// A control block in memory that its window holds until it is freed.
#[derive(Clone, Copy)]
pub struct ControlPointer(NonNull<Control>);

// SAFETY: it is a shared reference to atomics.
unsafe impl Send for ControlPointer {}
// SAFETY: as above.
unsafe impl Sync for ControlPointer {}

impl ControlPointer {
    /// # Safety
    /// The block stays mapped for as long as any copy of this is used.
    pub unsafe fn new(control: NonNull<Control>) -> Self {
        Self(control)
    }
}

impl Deref for ControlPointer {
    type Target = Control;

    #[inline(always)]
    fn deref(&self) -> &Control {
        // SAFETY: the promise that `new` was given.
        unsafe { self.0.as_ref() }
    }
}

#[derive(Clone, Copy)]
pub struct WindowId(usize);

/// One window, as this rank serves it and uses it.
pub struct Exposure {
    context: Context,
    group: Group,
    rank: Rank,
    control: ControlPointer,
    /// The ranks that map the control block, this one included.
    neighbours: Vec<Rank>,
    regions: Regions<Registered>,
    /// The answer to `FETCH_CARD`.
    card: Vec<u8>,
    /// The locks that this rank awaits for others, oldest first.
    lock_queue: VecDeque<(Ticket, Peer, Request)>,
    /// The locks that it has granted them. They are noted only in a job that survives.
    holders: Vec<(Peer, LockKind)>,
    /// The memory and the control block, as they are registered for a card's atomics.
    atomic_regions: Vec<Region>,
    /// The targets at whose lock this rank has parked, until it unlocks them.
    parked_at: HashSet<Rank>,
    /// The first refusal of this rank's own accesses that no call has reported.
    refusal: Option<Error>,
    targets: outstanding::UsedTargets,
    /// Some origin cannot do without this rank's help.
    needs_service: bool,
}

impl Exposure {
    pub fn new(
        context: Context,
        (group, rank): (Group, Rank),
        control: ControlPointer,
        neighbours: Vec<Rank>,
        needs_service: bool,
    ) -> Self {
        let (regions, card, lock_queue, holders, refusal, targets) = Default::default();
        Self {
            atomic_regions: Vec::new(),
            parked_at: HashSet::new(),
            context,
            group,
            rank,
            control,
            neighbours,
            regions,
            card,
            lock_queue,
            holders,
            refusal,
            targets,
            needs_service,
        }
    }

    pub fn publish(&mut self, card: Vec<u8>) {
        self.card = card;
    }

    pub fn neighbours(&self) -> &[Rank] {
        &self.neighbours
    }

    pub fn regions(&self) -> &Regions<Registered> {
        &self.regions
    }
}

#[derive(Default)]
pub struct Rma {
    windows: Slab<Exposure>,
    ids: HashMap<Context, usize>,
    /// The access of each peer whose data has not all come.
    unfinished: HashMap<Peer, target::Incoming>,
    transfers: Transfers<origin::Owner, 2>,
    atomics: atomics::Atomics,
    bounces: bounce::Bounces,
    /// How many active messages have been handled.
    served: u32,
}

impl Rma {
    pub fn open(&mut self, exposure: Exposure) -> WindowId {
        let (context, id) = (exposure.context, self.windows.insert(exposure));
        self.ids.insert(context, id);
        WindowId(id)
    }

    /// Its regions are closed with the next work.
    pub fn close(&mut self, net: &mut Net, WindowId(id): WindowId) {
        let Exposure { context, regions, atomic_regions, targets, .. } = self.windows.remove(id);
        self.ids.remove(&context);
        net.ops.spent_regions.extend(atomic_regions);
        regions.0.into_values().for_each(|region| region.close(net));
        targets.close(&mut net.ops);
    }

    /// Forgets what a dead peer had under way, and releases its locks. Its operations have ended.
    pub fn forget(&mut self, net: &mut Net, dead: Peer) {
        self.unfinished.remove(&dead);
        self.transfers.forget(dead);
        for (_, window) in &mut self.windows {
            window.targets.note_death(dead);
            window.release_locks_of_the_dead(net);
        }
    }

    pub fn served(&self) -> u32 {
        self.served
    }

    /// Whether any rank may need this one to serve an access or a lock.
    pub fn may_be_needed(&self) -> bool {
        self.windows.iter().any(|(_, window)| window.needs_service)
    }

    /// Gives back the memory of tables that have become empty.
    pub fn release_tables(&mut self) {
        self.ids.shrink_to_fit();
        self.unfinished.shrink_to_fit();
    }
}
