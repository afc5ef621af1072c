//! What the lock-free structures are built from: atomics, fences and sizes. The model checker supplies its own.

use std::sync::Once;
use std::sync::atomic::AtomicBool;
pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::sync::atomic::{Ordering, compiler_fence};

use rustix::thread::{MembarrierCommand, membarrier};
pub use weft_backend::machine::{Cores, claim_lines, prefetch, prefetch_outer, rarely};

/// The messages that a ring holds. A power of two.
pub const SLOTS: usize = 512;
/// The bytes that a ring has for messages too long for a slot. A power of two.
pub const DATA: usize = 256 << 10;
/// The bounce buffers that each private ring brings. A power of two, up to 16.
pub const BOUNCE_BUFFERS: usize = 16;
/// How many senders can sleep until one receiver makes room. Any more wait with a time limit.
pub const WAITERS: usize = 496;

/// Orders a store before a load, but only against a thread that calls [`heavy_fence`].
#[inline(always)]
pub fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

/// Makes every running thread of every registered process execute a fence. False if the kernel refuses.
pub fn heavy_fence() -> bool {
    membarrier(MembarrierCommand::GlobalExpedited).is_ok()
}

static REGISTERED: AtomicBool = AtomicBool::new(false);

/// Whether heavy fences reach this process.
pub fn is_registered() -> bool {
    REGISTERED.load(Ordering::Acquire)
}

/// Asks that heavy fences reach this process. With several threads the kernel takes milliseconds over that, so the
/// request is then made from a thread of its own.
pub fn register_for_membarrier() {
    fn register() {
        REGISTERED.store(membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok(), Ordering::Release);
    }
    static ASKED: Once = Once::new();
    ASKED.call_once(|| {
        // The folder has a link for each thread, and two of its own.
        if rustix::fs::stat("/proc/self/task").is_ok_and(|threads| threads.st_nlink == 3) {
            register();
        } else {
            // Without the thread, sends keep their fences, which is only slower.
            let _ = std::thread::Builder::new().name("weft-membarrier".into()).spawn(register);
        }
    });
}
