//! The memory that a rank spends on messages whose receives are not posted: `WEFT_EAGER_MEMORY`.
//!
//! A quarter of it is shared out at the start, as each peer's first window of credit. The rest is one pool for the
//! peers that run out: it widens their windows while it is over half full, and buffers their messages until it is empty.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Lower settings count as this.
const LEAST: usize = 256 << 10;
/// The least first window, however many peers there are.
const LEAST_WINDOW: usize = 4 << 10;

pub struct EagerPool {
    size: usize,
    first_window: usize,
    free: AtomicUsize,
}

impl EagerPool {
    pub fn new(bytes: usize, ranks: u32) -> Self {
        let size = bytes.max(LEAST);
        let first_window = (size / 4 / ranks.max(2) as usize).max(LEAST_WINDOW);
        Self { size, first_window, free: AtomicUsize::new(size - size / 4) }
    }

    /// The credit that this rank gives each peer on its first VCI.
    pub fn first_window(&self) -> usize {
        self.first_window
    }

    /// How much wider a window may become, for good. It doubles, up to a thirty-second of the memory.
    pub fn widen(&self, window: usize) -> usize {
        let more = window.min((self.size / 32).saturating_sub(window));
        if self.take(more, self.size / 2) { more } else { 0 }
    }

    /// False if there is no room for a message. Otherwise [`EagerPool::repay`] must follow.
    pub fn borrow(&self, bytes: usize) -> bool {
        self.take(bytes, 0)
    }

    pub fn repay(&self, bytes: usize) {
        self.free.fetch_add(bytes, Relaxed);
    }

    fn take(&self, bytes: usize, reserve: usize) -> bool {
        self.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes).filter(|rest| *rest >= reserve)).is_ok()
    }
}
