//! Handles in Open MPI's ABI, where a predefined one is the address of an exported object.
//!
//! Inside the library every handle stays a small integer, and is translated as it comes from C and goes back. The
//! loader moves the objects that a program uses into that program, so their addresses are put in a table at load time.
//! A handle that the program made is its integer with a bit set that no address has.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Predefined handles have Fortran's numbers, from 0 for each kind, and this is above them all.
const PER_KIND: usize = 128;
const KINDS: usize = 16;
const MADE: usize = 1 << 52;
/// Marks a value from C that is no handle, so that it equals none.
const GARBAGE: usize = 1 << 63;

/// An open-addressed hash table, mostly empty. Each entry is an address, and in the 16 bits below it the handle.
static HANDLES: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; 1024];
/// The address of each predefined handle.
static OBJECTS: [AtomicUsize; KINDS * PER_KIND] = [const { AtomicUsize::new(0) }; KINDS * PER_KIND];

/// The library's integer for the predefined handle that has `number` in Fortran.
pub(crate) const fn predefined(kind: usize, number: usize) -> i64 {
    assert!(kind + 1 < KINDS && number < PER_KIND);
    ((kind + 1) * PER_KIND + number) as i64
}

/// No object is smaller than 256 bytes.
#[inline(always)]
fn home(address: usize) -> usize {
    address / 256 % HANDLES.len()
}

pub(crate) fn define(address: usize, handle: usize) {
    let mut entries = HANDLES.iter().cycle().skip(home(address));
    entries.find(|entry| entry.load(Relaxed) == 0).inspect(|entry| entry.store(address << 16 | handle, Relaxed));
    OBJECTS[handle].store(address, Relaxed);
}

/// The handle for what C passed.
#[inline(always)]
pub(super) fn handle(given: usize) -> usize {
    let mut index = home(given);
    if given >> 32 == MADE >> 32 {
        return given as u32 as usize;
    }
    loop {
        match HANDLES[index].load(Relaxed) {
            entry if entry >> 16 == given => return entry as u16 as usize,
            0 => return given | GARBAGE,
            _ => index = (index + 1) % HANDLES.len(),
        }
    }
}

/// What C is given for a handle.
#[inline(always)]
pub(super) fn of(handle: usize) -> usize {
    OBJECTS.get(handle).map_or(handle | MADE, |address| address.load(Relaxed))
}

/// An invalid handle, for a message.
pub(super) fn as_given(handle: usize) -> usize {
    if crate::abi::is_open_mpi() { handle & !GARBAGE } else { handle }
}

/// Like Open MPI, it gives -1 for what is no handle.
pub(super) fn to_fortran(handle: usize) -> i32 {
    match handle {
        0 | GARBAGE.. => -1,
        _ if handle < OBJECTS.len() => (handle % PER_KIND) as i32,
        _ => handle as i32,
    }
}

/// `sibling` is any predefined handle of the same kind.
pub(super) fn from_fortran(number: usize, sibling: usize) -> usize {
    if number < PER_KIND { sibling / PER_KIND * PER_KIND + number } else { number }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_that_share_a_place_in_the_table_are_told_apart() {
        let objects = (0..20).map(|n| (0x7f00_0003_ff00 + (n << 30), predefined(1, n) as usize));
        objects.clone().for_each(|(address, known)| define(address, known));
        for (address, known) in objects {
            assert_eq!((handle(address), of(known)), (known, address));
            assert_eq!(to_fortran(handle(address + 8)), -1);
        }
        assert_eq!(handle(of(0x1000_0001)), 0x1000_0001);
    }
}
