//! `MPI_Alloc_mem`: memory that the other ranks of a node can map, so that a window on it is as fast as an allocated one.
//!
//! It is carved from arenas, each twice the size of the last, so a rank has few and a neighbour maps few. An arena's
//! pages cost nothing until they are touched. Memory that is bound to a kind has an arena to itself.

mod block;
mod fork;
mod kind;
mod space;

use std::collections::BTreeMap;
use std::sync::Mutex;

pub(crate) use block::Block;
pub(crate) use fork::{CopyOnFork, without_copies};
pub use kind::Kind;
use rustix::param::page_size;
use space::Space;

use crate::rma::Shareable;
use crate::sync::lock;
use crate::{Level, Process, Result, error};

/// Every allocation begins a cache line and has its last one to itself.
const LINE: usize = 64;
const FIRST_ARENA: usize = 16 << 20;
/// Arenas stop doubling here.
const LARGEST_STEP: usize = 4 << 30;
/// Freed memory keeps its pages for the next allocations until there is this much of it. Then all go back to the system.
const MOST_RETAINED: usize = 32 << 20;

#[derive(Default)]
struct Heap(Mutex<Books>);

#[derive(Default)]
struct Books {
    /// By address.
    arenas: BTreeMap<usize, Arena>,
    /// The size of the last arena that is not bound.
    step: usize,
    /// The memory of windows that were abandoned.
    abandoned: Vec<Block>,
    /// The bytes in all arenas' `retained`.
    retained: usize,
}

struct Arena {
    /// Covers all that has ever been allocated. Absent if the arena is private.
    copy_on_fork: Option<CopyOnFork>,
    block: Block,
    /// Absent if the arena is private.
    name: Option<Box<[u8]>>,
    space: Space,
    /// The part of `space` that has been used since its pages were last given back.
    retained: Space,
    /// The length of each allocation, by address.
    live: BTreeMap<usize, usize>,
    bound: bool,
}

impl Arena {
    fn new(process: &Process, length: usize, bound: bool) -> std::io::Result<Self> {
        let mut name = Vec::new();
        let segment = Block::segment(process, length, &mut name);
        let name = segment.is_some().then(|| name.into());
        let (block, mut space) = (segment.map_or_else(|| Block::private(length), Ok)?, Space::default());
        space.give(block.base().addr()..block.base().addr() + length);
        // SAFETY: `release` drops this before it unmaps the block.
        let copy_on_fork = block.is_shared().then(|| unsafe { CopyOnFork::new(block.base(), 0) });
        Ok(Self { copy_on_fork, block, name, space, retained: Space::default(), live: BTreeMap::new(), bound })
    }

    /// `retained` is the count of [`Books::retained`].
    fn take(&mut self, length: usize, alignment: usize, retained: &mut usize) -> Option<*mut u8> {
        let address = self.space.take(length, alignment)?;
        self.live.insert(address, length);
        *retained -= self.retained.subtract(address..address + length);
        if let Some(copy_on_fork) = &mut self.copy_on_fork {
            // SAFETY: the allocation lies in the block.
            unsafe { copy_on_fork.extend_to(address + length - self.block.base().addr()) };
        }
        Some(self.block.base().with_addr(address))
    }

    /// Gives the system the pages of freed memory, in one call for each free range that has any.
    fn trim(&mut self) {
        let retained = std::mem::take(&mut self.retained);
        let mut ranges: Vec<_> = retained.starts().filter_map(|address| self.space.around(address)).collect();
        ranges.dedup();
        for free in ranges {
            // SAFETY: the range is in the block, and nothing in it is allocated.
            unsafe { self.block.discard(free.start - self.block.base().addr(), free.len()) };
        }
    }

    /// # Safety
    /// None of its memory is used any more.
    unsafe fn release(self, process: &Process) {
        drop(self.copy_on_fork);
        // SAFETY: the caller's promise.
        unsafe { self.block.release(process) };
    }
}

impl Process {
    /// Where these bytes are, if they lie in an arena that neighbours can map.
    pub(crate) fn shareable(&self, base: *const u8, length: usize) -> Option<Shareable> {
        let heap = self.extension::<Heap>();
        let books = lock(&heap.0);
        let (start, arena) = books.arenas.range(..=base.addr()).next_back()?;
        let (offset, segment_length) = (base.addr() - start, arena.block.len());
        segment_length.checked_sub(offset)?.checked_sub(length)?;
        Some(Shareable { segment: arena.name.clone()?, segment_length, offset })
    }

    /// `MPI_Alloc_mem`. `alignment` is a power of two. Even no bytes have an address of their own.
    pub fn allocate(&self, size: usize, alignment: usize, kind: Option<Kind>) -> Result<*mut u8> {
        let refused = |cause: &dyn std::fmt::Display| error!(NoMem, "cannot allocate {size} bytes: {cause}");
        let alignment = alignment.max(LINE);
        let sizes = size.max(1).checked_next_multiple_of(LINE).and_then(|length| {
            let least = length.checked_add(alignment.saturating_sub(page_size()))?;
            Some((length, least.checked_next_multiple_of(page_size())?))
        });
        let (length, least) = sizes.ok_or_else(|| refused(&"the address space is smaller"))?;
        let heap = self.extension::<Heap>();
        let books = &mut *lock(&heap.0);
        let mut ordinary = books.arenas.values_mut().filter(|arena| !arena.bound && kind.is_none());
        if let Some(memory) = ordinary.find_map(|arena| arena.take(length, alignment, &mut books.retained)) {
            return Ok(memory);
        }
        let step = (2 * books.step).clamp(FIRST_ARENA, LARGEST_STEP);
        let roomy = (kind.is_none() && step > least).then(|| Arena::new(self, step, false).ok()).flatten();
        let mut arena =
            roomy.map_or_else(|| Arena::new(self, least, kind.is_some()), Ok).map_err(|cause| refused(&cause))?;
        match kind.map(|kind| kind.bind(&arena.block)) {
            None => books.step = step,
            Some(Ok(node)) => self.log(Level::Info, format_args!("MPI_Alloc_mem: {size} bytes are bound to {node}")),
            Some(Err(cause)) if kind == Some(Kind::Ddr) => {
                self.log(Level::Info, format_args!("MPI_Alloc_mem: {size} bytes are not bound: {cause}"));
            }
            Some(Err(cause)) => {
                // SAFETY: nothing has been carved from it.
                unsafe { arena.release(self) };
                return Err(error!(NoMem, "cannot allocate {size} bytes with bind_memory=hbm: {cause}"));
            }
        }
        let memory = arena.take(length, alignment, &mut books.retained).expect("a new arena has room");
        books.arenas.insert(arena.block.base().addr(), arena);
        Ok(memory)
    }

    /// `MPI_Free_mem`. Anything but a live result of [`Process::allocate`] is an error.
    ///
    /// # Safety
    /// The memory is no longer used.
    pub unsafe fn deallocate(&self, base: *mut u8) -> Result<()> {
        let foreign = || error!(Base, "{base:p} did not come from MPI_Alloc_mem, or has been freed already");
        let heap = self.extension::<Heap>();
        let mut books = lock(&heap.0);
        let (&start, arena) = books.arenas.range_mut(..=base.addr()).next_back().ok_or_else(foreign)?;
        let length = arena.live.remove(&base.addr()).ok_or_else(foreign)?;
        if arena.bound {
            // SAFETY: the caller's promise; a bound arena holds nothing else.
            books.arenas.remove(&start).into_iter().for_each(|arena| unsafe { arena.release(self) });
            return Ok(());
        }
        arena.space.give(base.addr()..base.addr() + length);
        arena.retained.give(base.addr()..base.addr() + length);
        books.retained += length;
        if books.retained >= MOST_RETAINED {
            books.arenas.values_mut().for_each(Arena::trim);
            books.retained = 0;
        }
        Ok(())
    }

    /// Keeps a block until the rank ends.
    ///
    /// # Safety
    /// The program does not use the memory any more.
    pub(crate) unsafe fn abandon_block(&self, block: Block) {
        lock(&self.extension::<Heap>().0).abandoned.push(block);
    }

    /// For the end of the rank, once it serves no peer and runs no task. Memory that the program never freed stays, for
    /// it may still be read.
    pub(crate) fn release_unused_memory(&self) {
        let books = std::mem::take(&mut *lock(&self.extension::<Heap>().0));
        // SAFETY: neither the program nor the rank uses them.
        books.abandoned.into_iter().for_each(|block| unsafe { block.release(self) });
        for mut arena in books.arenas.into_values() {
            if arena.live.is_empty() {
                // SAFETY: nothing in it is allocated.
                unsafe { arena.release(self) };
            } else {
                arena.trim();
                std::mem::forget(arena.copy_on_fork);
            }
        }
    }
}
