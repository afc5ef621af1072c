//! One word in each communicator, by which its calls learn without a search that no fault has touched it.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::Tag;

/// It holds the bound on valid tags, or 0 after a fault. So the direct send's check of its tag sees to faults too.
pub struct Health(AtomicU32);

impl Default for Health {
    fn default() -> Self {
        Self((Tag::MAX.0 as u32 + 1).into())
    }
}

impl Health {
    #[inline(always)]
    pub fn is_sound(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Whether the communicator is sound and the tag valid, in one comparison.
    ///
    /// # Safety
    /// The communicator's VCI is locked.
    #[inline(always)]
    pub unsafe fn admits(&self, tag: Tag) -> bool {
        // SAFETY: the word changes only under that lock.
        (tag.0 as u32) < unsafe { *self.0.as_ptr() }
    }
}

/// The VCI's way to a communicator's word.
pub struct HealthPointer(NonNull<Health>);

// SAFETY: it is a shared reference to an atomic.
unsafe impl Send for HealthPointer {}

impl HealthPointer {
    /// # Safety
    /// The word stays where it is until its communicator is closed in the VCI.
    pub unsafe fn new(health: &Health) -> Self {
        Self(health.into())
    }

    pub(super) fn spoil(&self) {
        // SAFETY: the promise that `new` was given; closing drops this.
        unsafe { self.0.as_ref() }.0.store(0, Relaxed);
    }
}
