//! The host's memory that device data passes through. Pinning is slow, so what has been pinned is kept.

use std::ptr::NonNull;
use std::sync::Mutex;

use rustix::mm::{self, MapFlags, ProtFlags};

use super::Accelerator;
use crate::sync::lock;

/// The most stages that are pinned for one device. Any more are ordinary memory, which is only slower.
const MOST_PINNED: usize = 64;

struct Pool {
    device: u64,
    made: usize,
    /// The addresses of those that are not in use.
    free: Vec<usize>,
}

static POOLS: Mutex<Vec<Pool>> = Mutex::new(Vec::new());

/// [`Stage::BYTES`] bytes of the host's.
pub(crate) struct Stage {
    base: NonNull<u8>,
    /// The place of the pool that it returns to.
    pool: Option<usize>,
}

// SAFETY: it owns its memory.
unsafe impl Send for Stage {}

impl Stage {
    /// A copy of this size takes several times as long as starting it does.
    pub const BYTES: usize = 512 << 10;

    pub fn new(accelerator: &Accelerator, device: u64) -> Self {
        let mut pools = lock(&POOLS);
        let place = pools.iter().position(|pool| pool.device == device).unwrap_or_else(|| {
            pools.push(Pool { device, made: 0, free: Vec::new() });
            pools.len() - 1
        });
        let pool = &mut pools[place];
        if let Some(base) = pool.free.pop().and_then(|base| NonNull::new(std::ptr::with_exposed_provenance_mut(base))) {
            return Self { base, pool: Some(place) };
        }
        let is_kept = pool.made < MOST_PINNED;
        pool.made += usize::from(is_kept);
        drop(pools);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let pages = unsafe { mm::mmap_anonymous(std::ptr::null_mut(), Self::BYTES, access, MapFlags::PRIVATE) };
        let Some(base) = pages.ok().and_then(|pages| NonNull::new(pages.cast::<u8>())) else {
            accelerator
                .fail(format_args!("there is no memory for the {} bytes that stage a device's data", Self::BYTES))
        };
        if is_kept {
            // SAFETY: the pool keeps the pages for ever. Copies work whether or not they are pinned.
            drop(unsafe { accelerator.instance.pin(device, base.as_ptr(), Self::BYTES) });
        }
        Self { base, pool: is_kept.then_some(place) }
    }

    pub fn base(&self) -> *mut u8 {
        self.base.as_ptr()
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        match self.pool {
            Some(place) => lock(&POOLS)[place].free.push(self.base().expose_provenance()),
            // SAFETY: this is the mapping that was made, and its owner has waited for its copies.
            None => _ = unsafe { libc::munmap(self.base().cast(), Self::BYTES) },
        }
    }
}
