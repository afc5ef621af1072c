//! Gives a child of `fork` its own copy of memory that is shared only so that neighbours can reach it quickly.
//!
//! The kernel cannot make a shared mapping copy-on-write. So the parent copies the pages in use just before the fork, and
//! the child moves the copy over the shared mapping. `system`, `popen`, `posix_spawn` and `vfork` run no fork handlers,
//! and copy nothing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Mutex, MutexGuard, Once};

use rustix::mm::{self, MprotectFlags, MremapFlags};
use rustix::param::page_size;

use super::Block;
use crate::sync::lock;

/// The length of each range to copy, by address.
type Ranges = BTreeMap<usize, usize>;

static RANGES: Mutex<Ranges> = Mutex::new(BTreeMap::new());

/// A fork in progress. Its lock keeps the ranges mapped.
struct Fork {
    ranges: MutexGuard<'static, Ranges>,
    /// One for each range; `None` if there was no memory for it.
    copies: Vec<Option<Block>>,
}

thread_local! {
    static FORK: RefCell<Option<Fork>> = const { RefCell::new(None) };
    static WILL_EXEC: Cell<bool> = const { Cell::new(false) };
}

/// While this exists, a child of `fork` gets a copy of a range of shared memory.
pub(crate) struct CopyOnFork {
    start: usize,
    length: usize,
}

impl CopyOnFork {
    /// # Safety
    /// `start` begins a page, and the range stays mapped until this is dropped.
    pub unsafe fn new(start: *mut u8, length: usize) -> Self {
        static HANDLERS: Once = Once::new();
        // SAFETY: the handlers are functions of this library, and the C library forgets them if that is unloaded.
        HANDLERS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) });
        let mut range = Self { start: start.expose_provenance(), length: 0 };
        // SAFETY: the caller's promise.
        unsafe { range.extend_to(length) };
        range
    }

    /// Makes the range at least `length` bytes long.
    ///
    /// # Safety
    /// As for [`CopyOnFork::new`].
    pub unsafe fn extend_to(&mut self, length: usize) {
        if length > self.length {
            self.length = length.next_multiple_of(page_size());
            lock(&RANGES).insert(self.start, self.length);
        }
    }
}

impl Drop for CopyOnFork {
    fn drop(&mut self) {
        if self.length > 0 {
            lock(&RANGES).remove(&self.start);
        }
    }
}

/// Runs `spawn`, whose children only call `exec` and so need no copies.
pub(crate) fn without_copies<T>(spawn: impl FnOnce() -> T) -> T {
    WILL_EXEC.set(true);
    let spawned = spawn();
    WILL_EXEC.set(false);
    spawned
}

/// The bytes that can be allocated without swapping, and whether anything is in swap.
fn system_memory() -> (usize, bool) {
    let facts = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes = |name: &str| {
        facts.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<usize>().ok())
    };
    (
        kibibytes("MemAvailable:").map_or(usize::MAX, |free| free << 10),
        kibibytes("SwapFree:") != kibibytes("SwapTotal:"),
    )
}

/// A private copy of a range, whose pages are taken from `budget`.
///
/// # Safety
/// The range is whole pages, and is mapped.
unsafe fn snapshot(start: usize, length: usize, budget: &mut usize, swaps: bool) -> Option<Block> {
    let (source, page) = (with_exposed_provenance_mut::<u8>(start), page_size());
    // Reading a page that was never touched would allocate it. But one that is in swap looks the same to `mincore`.
    let mut present = vec![1; length / page];
    // SAFETY: the vector has a byte for each page.
    if !swaps && unsafe { libc::mincore(source.cast(), length, present.as_mut_ptr()) } != 0 {
        present.fill(1);
    }
    let offsets = || (0..length).step_by(page).zip(&present).filter(|(_, state)| **state & 1 != 0);
    *budget = budget.checked_sub(offsets().count() * page)?;
    let copy = Block::private(length).ok()?;
    for (offset, _) in offsets() {
        // SAFETY: both mappings have this page.
        unsafe { source.add(offset).copy_to_nonoverlapping(copy.base().add(offset), page) };
    }
    Some(copy)
}

extern "C" fn prepare() {
    let ranges = lock(&RANGES);
    if WILL_EXEC.get() || ranges.is_empty() {
        return;
    }
    let (available, swaps) = system_memory();
    // The machine's other ranks may be forking too.
    let mut budget = available / 4;
    // SAFETY: a range is mapped while it is listed.
    let copies =
        ranges.iter().map(|(start, length)| unsafe { snapshot(*start, *length, &mut budget, swaps) }).collect();
    // A thread that is ending has no storage, and its child shares the memory.
    let _ = FORK.try_with(|fork| fork.replace(Some(Fork { ranges, copies })));
}

extern "C" fn in_parent() {
    let Ok(Some(fork)) = FORK.try_with(RefCell::take) else { return };
    for copy in fork.copies.into_iter().flatten() {
        // SAFETY: nothing else knows this mapping.
        unsafe { libc::munmap(copy.base().cast(), copy.len()) };
    }
}

#[expect(
    clippy::disallowed_methods,
    reason = "a child has no registrations, and the hooks' locks may be held for good"
)]
extern "C" fn in_child() {
    let Ok(Some(Fork { mut ranges, copies })) = FORK.try_with(RefCell::take) else { return };
    for ((start, length), copy) in std::mem::take(&mut *ranges).into_iter().zip(copies) {
        let shared = with_exposed_provenance_mut(start);
        // SAFETY: the copy has the range's length and contents, and this is the process's only thread.
        unsafe {
            let replace =
                |copy: Block| mm::mremap_fixed(copy.base().cast(), length, length, MremapFlags::MAYMOVE, shared);
            if copy.is_none_or(|copy| replace(copy).is_err()) {
                // The child can still read and call `exec`, and a write ends it instead of changing its parent's data.
                let _ = mm::mprotect(shared, length, MprotectFlags::READ);
            }
        }
    }
}
