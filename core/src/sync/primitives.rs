//! What the lock and the alarm need of threads. Their model checks put `loom`'s in their place.

pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::atomic::{Ordering, compiler_fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

/// Acquisitions in a row that earn a thread the bias. Contention raises it, up to the second number.
pub const STREAKS: (usize, usize) = (32, 1024);

/// Waits a little for a lock, the longer the more often it has. The holder may have lost its core, or be copying.
pub fn back_off(attempt: usize) {
    match attempt {
        ..64 => std::hint::spin_loop(),
        64..1024 => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_micros(50)),
    }
}

/// Registering is free while the process has one thread, and takes milliseconds once it has more.
pub fn can_fence_all() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// A full fence, here and at every [`fence_if_asked`] of this process.
pub fn fence_all() {
    if let Err(cause) = membarrier(MembarrierCommand::PrivateExpedited) {
        eprintln!("weft: a second thread cannot enter MPI: membarrier was allowed at start-up, and now: {cause}");
        std::process::abort();
    }
}

#[inline(always)]
pub fn fence_if_asked() {
    compiler_fence(Ordering::SeqCst);
}

/// An even number that no other live thread has. Thread-local storage would cost a call in a shared library.
#[inline(always)]
pub fn this_thread() -> usize {
    let identity: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the address of the thread's control block in its first word.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) identity, options(nostack, pure, nomem, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        // SAFETY: `pthread_self` has no precondition.
        identity = unsafe { libc::pthread_self() } as usize;
    }
    identity
}
