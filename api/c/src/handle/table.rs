//! The one table of the objects that programs make. Looking a handle up takes no lock and writes nothing.
//!
//! A handle is `0x1`, then 7 bits of generation, then 21 of index. No predefined handle of any ABI has that form,
//! given that index 0 is never used. Slots are reused oldest first, and only once many are free, so a freed handle
//! stays invalid for at least 130,000 further creations.

use std::{
    any::Any,
    collections::VecDeque,
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicPtr, AtomicU8, AtomicU32, Ordering::*},
    },
};

use super::Kind;
use crate::{Result, error, lock};

const INDEX_BITS: u32 = 21;
const CAPACITY: usize = 1 << INDEX_BITS;
const MARK: usize = 1 << 28;
/// How many slots must be free before one is reused.
const RESTING: usize = 1024;

pub(super) type Owner = Arc<dyn Any + Send + Sync>;

struct Slot {
    /// The live object's handle, or 0. Stored last, with release ordering, so that it vouches for the other fields.
    handle: AtomicU32,
    /// Never 0 for a live object.
    kind: AtomicU8,
    /// Points into the entry's `owner`.
    object: AtomicPtr<()>,
}

/// All zeros, so only the pages in use take memory.
static SLOTS: [Slot; CAPACITY] =
    [const { Slot { handle: AtomicU32::new(0), kind: AtomicU8::new(0), object: AtomicPtr::new(ptr::null_mut()) } };
        CAPACITY];

struct Entry {
    owner: Option<Owner>,
    /// How many times the handle must yet be released.
    references: usize,
}

struct Book {
    /// The entry at `n` belongs to slot `n + 1`.
    entries: Vec<Entry>,
    /// The last handles of the free slots, oldest first.
    freed: VecDeque<usize>,
}

static BOOK: Mutex<Book> = Mutex::new(Book { entries: Vec::new(), freed: VecDeque::new() });

#[inline(always)]
pub(super) fn find(handle: usize, kind: Kind) -> Option<*const ()> {
    let slot = &SLOTS[handle % CAPACITY];
    let live = slot.handle.load(Acquire) as usize == handle && slot.kind.load(Relaxed) == kind as u8;
    if live { Some(slot.object.load(Relaxed).cast_const()) } else { None }
}

pub(super) fn insert(owner: Owner, kind: Kind) -> Result<usize> {
    let mut book = lock(&BOOK);
    book.reserve().inspect(|handle| book.fill(*handle, owner, kind))
}

/// A handle that is not valid until it is filled.
pub(super) fn reserve() -> Result<usize> {
    lock(&BOOK).reserve()
}

pub(super) fn fill(handle: usize, owner: Owner, kind: Kind) {
    lock(&BOOK).fill(handle, owner, kind);
}

impl Book {
    fn reserve(&mut self) -> Result<usize> {
        let full = self.entries.len() + 1 == CAPACITY;
        let reused = if full || self.freed.len() > RESTING { self.freed.pop_front() } else { None };
        Ok(match reused {
            Some(last) => MARK | ((last + CAPACITY) % MARK),
            None if full => return Err(error!(NoMem, "all {} handles are in use; free some objects", CAPACITY - 1)),
            None => {
                self.entries.push(Entry { owner: None, references: 0 });
                MARK | self.entries.len()
            }
        })
    }

    fn fill(&mut self, handle: usize, owner: Owner, kind: Kind) {
        let slot = &SLOTS[handle % CAPACITY];
        slot.object.store(Arc::as_ptr(&owner).cast::<()>().cast_mut(), Relaxed);
        slot.kind.store(kind as u8, Relaxed);
        slot.handle.store(handle as u32, Release);
        self.entries[handle % CAPACITY - 1] = Entry { owner: Some(owner), references: 1 };
    }
}

/// Makes the handle outlast one more release.
pub(super) fn retain(handle: usize, kind: Kind) -> Option<Owner> {
    let mut book = lock(&BOOK);
    find(handle, kind)?;
    let entry = &mut book.entries[handle % CAPACITY - 1];
    entry.references += 1;
    entry.owner.clone()
}

/// Returns the object, so that it is dropped with the table unlocked: it may hold handles itself.
pub(super) fn release(handle: usize, kind: Kind) -> Option<Owner> {
    let mut book = lock(&BOOK);
    find(handle, kind)?;
    let entry = &mut book.entries[handle % CAPACITY - 1];
    entry.references -= 1;
    if entry.references > 0 {
        return entry.owner.clone();
    }
    let owner = entry.owner.take();
    SLOTS[handle % CAPACITY].handle.store(0, Release);
    SLOTS[handle % CAPACITY].kind.store(0, Relaxed);
    book.freed.push_back(handle);
    owner
}

/// The handles of one kind that are alive.
pub(super) fn live(kind: Kind) -> Vec<usize> {
    let book = lock(&BOOK);
    let slots = SLOTS[1..=book.entries.len()].iter().filter(|slot| slot.kind.load(Relaxed) == kind as u8);
    slots.map(|slot| slot.handle.load(Relaxed) as usize).collect()
}

/// Whether the handle may have come from this table, for an object of another kind or one that is now freed.
pub(super) fn describe(handle: usize) -> &'static str {
    let index = handle % CAPACITY;
    if handle / MARK != 1 || index == 0 || index > lock(&BOOK).entries.len() {
        "is it initialised?"
    } else if SLOTS[index].handle.load(Relaxed) as usize == handle {
        "it is a handle of another kind"
    } else {
        "it has been freed"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_handle_stays_invalid_while_its_slot_is_reused() {
        let stale = insert(Arc::new(()), Kind::Info).unwrap();
        release(stale, Kind::Info).unwrap();
        let mut reuses = 0;
        for _ in 0..100_000 {
            let fresh = insert(Arc::new(()), Kind::Info).unwrap();
            reuses += usize::from(fresh % CAPACITY == stale % CAPACITY);
            assert!(find(stale, Kind::Info).is_none());
            release(fresh, Kind::Info).unwrap();
        }
        assert!(reuses > 50);
    }

    #[test]
    fn a_handle_is_found_only_as_its_own_kind_and_until_its_last_release() {
        let handle = insert(Arc::new(7), Kind::Group).unwrap();
        assert!(find(handle, Kind::Comm).is_none() && find(handle | 1 << 40, Kind::Group).is_none());
        assert!(find(0, Kind::Group).is_none());
        retain(handle, Kind::Group).unwrap();
        release(handle, Kind::Group).unwrap();
        assert!(find(handle, Kind::Group).is_some());
        release(handle, Kind::Group).unwrap();
        assert!(find(handle, Kind::Group).is_none() && release(handle, Kind::Group).is_none());
    }
}
