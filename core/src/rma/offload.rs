//! The origin's side of what the card does alone: short transfers, accumulates and locks.

use serde::{Deserialize, Serialize};
use weft_backend::table::{ATOMIC_COMPARE_AND_SWAP, FEATURE_OFFLOADED_ATOMICS};
use weft_backend::{Capabilities, Peer};

use super::atomics::{Job, Task, Update};
use super::card_lock::{Locking, Unlocking};
use super::origin::Owner;
use super::{Control, LockKind, Origin};
use crate::datatype::Buffer;
use crate::job::Card;
use crate::net::{Access, MemoryKey, Transfer};
use crate::op::{Link, Region};
use crate::{Rank, Request, Result};

/// How the card's atomics reach a rank's part of a window.
#[derive(Serialize, Deserialize)]
pub struct AtomicKeys {
    memory: MemoryKey,
    control_address: u64,
    control: MemoryKey,
    /// Whether the card also has them for words of 4 bytes.
    pub is_narrow: bool,
}

impl Origin<'_> {
    pub fn capabilities(&mut self, link: Link) -> &Capabilities {
        self.transport.backend(link).capabilities()
    }

    /// Opens the window's memory and its control block to the card's atomics, if the netmod has them.
    pub fn open_to_atomics(&mut self, memory: &Buffer) -> Option<AtomicKeys> {
        let link =
            self.transport.netmod().ok().filter(|link| self.capabilities(*link).has(FEATURE_OFFLOADED_ATOMICS))?;
        let control = std::ptr::from_ref::<Control>(&self.exposure().control).cast_mut().cast::<u8>();
        let mut register = |base: *mut u8, length: usize| {
            let mut key = MemoryKey::new();
            // SAFETY: the window's memory and its control block stay until its regions are closed.
            let number =
                unsafe { self.transport.backend(link).register_for_atomics(base, length, &mut key) }.ok()??;
            self.exposure().atomic_regions.push(Region { link, number });
            Some(key)
        };
        Some(AtomicKeys {
            memory: if memory.is_empty() { MemoryKey::new() } else { register(memory.contiguous()?, memory.len())? },
            control_address: control.expose_provenance() as u64,
            control: register(control, size_of::<Control>())?,
            is_narrow: self.capabilities(link).has_atomic(ATOMIC_COMPARE_AND_SWAP, 4),
        })
    }

    /// Whether the netmod is connected to a target. It may not be, if messages go another way.
    pub fn netmod_reaches(&mut self, rank: Rank) -> Result<bool> {
        let (link, peer) = (self.route(rank)?.link, self.exposure().group.peer(rank));
        Ok(link == self.transport.netmod()? || self.rma.atomics.neighbours.contains(&peer))
    }

    pub fn connect_netmod(&mut self, peer: Peer, card: &Card) -> Result<()> {
        if self.rma.atomics.neighbours.insert(peer) { self.transport.connect_netmod(peer, card) } else { Ok(()) }
    }

    /// Starts jobs at a target. The request ends with the last of them.
    fn start_jobs(
        &mut self,
        rank: Rank,
        (key, width): (&MemoryKey, u32),
        tasks: impl Iterator<Item = (u64, Task)>,
    ) -> Result<Request> {
        self.net.check()?;
        let (request, peer) = (self.track(rank, &Buffer::empty(), 0)?, self.exposure().group.peer(rank));
        for (address, task) in tasks {
            self.net.ops.alive(request).remaining += 1;
            let job = Job { peer, key: key.clone(), address, width, request, task };
            self.rma.atomics.add(self.net, self.transport, job).inspect_err(|error| self.net.fail(error.clone()))?;
        }
        Ok(request)
    }

    /// Starts one or more updates, each at its address. The request ends when all have taken effect.
    pub fn update_by_card(
        &mut self,
        rank: Rank,
        (keys, width): (&AtomicKeys, u32),
        updates: impl Iterator<Item = (u64, Update)>,
    ) -> Result<Request> {
        self.start_jobs(rank, (&keys.memory, width), updates.map(|(address, update)| (address, Task::Update(update))))
    }

    /// The request ends when the lock is held.
    pub fn lock_by_card(&mut self, rank: Rank, keys: &AtomicKeys, kind: LockKind) -> Result<Request> {
        let task = Task::Lock(Locking::new(self.id, rank, kind));
        self.start_jobs(rank, (&keys.control, 8), [(keys.control_address, task)].into_iter())
    }

    pub fn unlock_by_card(&mut self, rank: Rank, keys: &AtomicKeys, kind: LockKind) -> Result<Request> {
        let task =
            Task::Unlock(Unlocking { window: self.id, kind, had_parked: self.exposure().parked_at.remove(&rank) });
        self.start_jobs(rank, (&keys.control, 8), [(keys.control_address, task)].into_iter())
    }

    /// Like [`Origin::transfer`], through a bounce buffer, so `user` may have any layout. `None` if none is to be had.
    pub fn transfer_short(
        &mut self,
        rank: Rank,
        access: Access,
        user: &Buffer,
        (link, remote, key): (Link, u64, &MemoryKey),
    ) -> Result<Option<Request>> {
        self.net.check()?;
        let Some(bounce) = self.rma.bounces.take(self.transport, link, user.len())? else { return Ok(None) };
        let (local, request) = (bounce.first(user.len()), self.track(rank, &Buffer::empty(), 1)?);
        if access == Access::Put {
            local.copy_from(user);
        }
        let (peer, rest) = (self.exposure().group.peer(rank), 0..user.len());
        let transfer = Transfer { peer, access, local, region: bounce.region, remote, key: key.clone(), rest };
        let owner = Owner { window: self.id, rank, request, bounced: Some((bounce, user.clone())) };
        self.rma.transfers.add(self.net, transfer, owner);
        Ok(Some(request))
    }

    /// Whether some put or get of this VCI waits for the backend to take it.
    pub fn has_unposted_transfers(&self) -> bool {
        self.rma.transfers.has_work()
    }
}
