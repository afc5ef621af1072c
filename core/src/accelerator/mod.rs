//! The process's accelerator: the plugin that reaches memory which the host must not touch.
//!
//! Like the driver behind it, it belongs to the process and not to a rank. Nothing is loaded, and no address is looked
//! at, until the program has loaded a driver for which there is a plugin.

mod discovery;
pub(crate) mod sharing;
mod staging;

use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
pub(crate) use weft_backend::accelerator::{Allocation, Direction, Rows};

pub(crate) use discovery::{Accelerator, current};
pub use discovery::{Hooks, is_expected, kinds, library_loaded, watch};
pub use sharing::unmap_all;
pub(crate) use staging::Stage;

/// How many times a wait tests an event before it offers its core to others.
const SELFISH_TESTS: u32 = 200;

static HAS_SEEN_DEVICE_MEMORY: AtomicBool = AtomicBool::new(false);

/// Whether the program has ever passed a buffer on a device. A driver may be loaded for other reasons, as by a netmod.
pub(crate) fn has_seen_device_memory() -> bool {
    HAS_SEEN_DEVICE_MEMORY.load(Relaxed)
}

impl Accelerator {
    /// The allocation that holds an address, unless that is the host's.
    pub fn classify(&self, address: usize) -> Option<Allocation> {
        let found = self.instance.classify(address).unwrap_or_else(|failure| self.fail(failure));
        if found.is_some() && !has_seen_device_memory() {
            HAS_SEEN_DEVICE_MEMORY.store(true, Relaxed);
        }
        found
    }

    /// Whether the program has not freed an allocation.
    pub(crate) fn still_has(&self, allocation: &Allocation) -> bool {
        self.classify(allocation.base).is_some_and(|now| now.id == allocation.id)
    }

    /// A dma-buf of an allocation, and its offset there. `None` if it is of a kind that no card can reach.
    pub(crate) fn export_to_card(&self, allocation: &Allocation) -> Option<(OwnedFd, usize)> {
        self.instance.export_to_card(allocation).unwrap_or_else(|failure| self.fail(failure))
    }

    /// Ends the job. A copy that fails is to device memory what a segmentation fault is to the host's.
    #[cold]
    fn fail(&self, cause: impl Display) -> ! {
        (self.hooks.fail)(&cause.to_string())
    }
}

/// Whether an allocation has all of these addresses.
pub(crate) fn holds(allocation: &Allocation, addresses: &std::ops::Range<usize>) -> bool {
    allocation.base <= addresses.start && addresses.end.saturating_sub(allocation.base) <= allocation.length
}

/// Says when to look through a cache for allocations that the program has freed, whose memory the cache may be holding.
#[derive(Default)]
pub(crate) struct Sweeps {
    uses_since_last: usize,
}

impl Sweeps {
    pub const fn new() -> Self {
        Self { uses_since_last: 0 }
    }

    /// Counts a use of the cache. A sweep is due before each new entry, which may lie where a freed one did, and else
    /// after as many uses as there are entries, so that a use asks the driver about one entry on average.
    pub fn is_due(&mut self, is_new: bool, entries: usize) -> bool {
        let is_due = is_new || self.uses_since_last + 1 >= entries;
        self.uses_since_last = if is_due { 0 } else { self.uses_since_last + 1 };
        is_due
    }
}

/// Copies that are under way. Dropping this waits for them.
pub(crate) struct Copies {
    accelerator: &'static Accelerator,
    /// Each with its device.
    events: SmallVec<[(u64, u64); 1]>,
}

impl Copies {
    pub fn new(accelerator: &'static Accelerator) -> Self {
        Self { accelerator, events: SmallVec::new() }
    }

    /// # Safety
    /// Both sides of each copy are valid, and left alone, until this has been waited for.
    pub unsafe fn start(&mut self, device: u64, direction: Direction, copies: &[Rows]) {
        let Some(Rows { to, from, .. }) = copies.first() else { return };
        // SAFETY: the caller's promise.
        let event = unsafe { self.accelerator.instance.copy(device, direction, copies) }.unwrap_or_else(|failure| {
            let bytes: usize = copies.iter().map(|rows| rows.width * rows.count).sum();
            let question = "does the buffer reach beyond its allocation, or has it been freed?";
            self.accelerator
                .fail(format_args!("cannot copy {bytes} bytes from {from:p} to {to:p}: {failure}; {question}"))
        });
        self.events.push((device, event));
    }

    pub fn wait(&mut self) {
        let accelerator = self.accelerator;
        for (device, event) in self.events.drain(..) {
            // SAFETY: the event came from `start`, and is forgotten once it has ended.
            let has_ended = || unsafe { accelerator.instance.test(device, event) };
            let mut tests = 0;
            while !has_ended().unwrap_or_else(|failure| accelerator.fail(failure)) {
                if tests < SELFISH_TESTS { tests += 1 } else { std::thread::yield_now() }
            }
        }
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.wait();
    }
}
