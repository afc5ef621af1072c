//! One-sided communication: windows, notified access and channels. `docs/one-sided.md` gives the design.
//!
//! | The target's memory | A put or get is | An accumulate is |
//! |---|---|---|
//! | is mapped here | a copy | a loop under the target's lock in shared memory |
//! | is not | the backend's put or get, or else an active message | an active message, which the target applies under that same lock |
//!
//! Under a lock, a network card may take over short accesses, integer accumulates and the lock itself: see `offload`.
//! An access is checked against its epoch and the target's bounds before anything is written. Accesses to mapped memory
//! never take the VCI's lock.

mod access;
mod active;
mod channel;
mod create;
mod dynamic;
mod notify;
mod offload;
mod passive;
mod path;
mod remote;
mod targets;

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Mutex, RwLock};

pub use access::{Action, Form, Place, check_operand};
pub use active::Assertions;
pub use channel::Channel;
pub use create::Placement;

use crate::deadlock::Purpose;
pub use crate::rma::LockKind;
use crate::rma::WindowId;
use crate::{Comm, Error, Process, Rank, Result, error};
use targets::{Target, Targets};

/// The offsets of a window's context.
mod offset {
    pub const NOTIFICATIONS: u8 = 12;
    pub const EPOCHS: u8 = 13;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Created,
    Allocated,
    Shared,
    Dynamic,
}

/// Why a target may be accessed. `Window::epoch` holds those that cover all targets, and `Target::epoch` the others.
mod epoch {
    pub const FENCE: u8 = 1;
    pub const STARTED: u8 = 2;
    pub const SHARED: u8 = 4;
    pub const EXCLUSIVE: u8 = 8;
    pub const LOCKED: u8 = SHARED | EXCLUSIVE;
    /// With a lock: it was not really taken.
    pub const UNCHECKED: u8 = 16;
}

/// A window. Any thread may use it.
///
/// While a rank holds a checked exclusive lock on itself, every access of a passive epoch that others have begun is
/// complete and no other can begin, so its memory may be lent. A window that is dropped without [`Window::free`] keeps
/// its memory and goes on serving its peers.
pub struct Window {
    comm: Comm,
    id: WindowId,
    flavor: Flavor,
    targets: Targets,
    domain: offload::Domain,
    may_offload: bool,
    /// See [`Window::fence`]. It is the same on every rank.
    fences_in_band: bool,
    /// In the card's domain: shared to start atomics, and exclusive to have a target's processor do their work.
    updating: RwLock<()>,
    epoch: AtomicU8,
    /// How many targets are locked one by one.
    locks: AtomicU32,
    /// Counts the calls that made no progress.
    idle_calls: AtomicU8,
    /// Some target `has_traffic`.
    has_traffic: AtomicBool,
    active: Mutex<active::Epochs>,
    catalogues: Mutex<dynamic::Catalogues>,
    holdings: Mutex<create::Holdings>,
}

/// One rank's part of a window, as this process can address it.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub base: *mut u8,
    pub size: usize,
    pub unit: usize,
}

impl Window {
    /// The window's own communicator, which has the group that it was made on.
    #[inline]
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// This rank's memory.
    pub fn own_part(&self) -> Part {
        // Memory on a device is not mapped, and only its card has it.
        let own = self.targets.at(self.comm.rank());
        own.card.get().map_or(own.part(), |card| Part {
            base: std::ptr::with_exposed_provenance_mut(card.region.base as usize),
            size: card.region.size as usize,
            unit: own.unit,
        })
    }

    /// `MPI_Win_shared_query`: a rank's memory, with a size of 0 if it is not mapped here. `None` names the first rank
    /// that has any.
    pub fn part(&self, rank: Option<Rank>) -> Result<Part> {
        if self.flavor == Flavor::Dynamic {
            return Err(error!(RmaFlavor, "a dynamic window has no memory of its own"));
        }
        let first = || self.neighbours().into_iter().find(|rank| self.targets.at(*rank).mapped_size > 0);
        let rank = rank.or_else(first).unwrap_or(Rank(0));
        Ok(Part { unit: self.target(rank).and_then(|_| self.card_of(rank))?.unit, ..self.targets.at(rank).part() })
    }

    /// The ranks whose control blocks are mapped here, in order.
    fn neighbours(&self) -> Vec<Rank> {
        self.with_origin(|origin| origin.exposure().neighbours().to_vec())
    }

    #[inline(always)]
    fn process(&self) -> &Process {
        self.comm.process()
    }

    #[inline]
    fn target(&self, rank: Rank) -> Result<&Target> {
        self.check_rank(rank).map(|()| self.targets.at(rank))
    }

    #[inline]
    fn check_rank(&self, rank: Rank) -> Result<()> {
        if rank.0 < self.comm.size() { Ok(()) } else { Err(self.no_such_rank(rank)) }
    }

    #[cold]
    fn no_such_rank(&self, rank: Rank) -> Error {
        error!(Rank, "rank {rank} does not exist: the window has {} ranks", self.comm.size())
    }

    fn ranks(&self) -> impl Iterator<Item = Rank> + Clone + use<> {
        (0..self.comm.size()).map(Rank)
    }

    fn wait_until(&self, call: &'static str, mut ready: impl FnMut() -> bool) -> Result<()> {
        self.comm.wait_in(&Purpose::Call(call, self.comm.context()), || Ok(ready().then_some(())))
    }
}

impl Target {
    fn part(&self) -> Part {
        Part { base: self.mapped, size: self.mapped_size, unit: self.unit }
    }
}
