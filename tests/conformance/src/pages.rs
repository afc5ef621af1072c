//! Memory that a backend or a peer may touch at any time.

use std::ops::Range;
use std::ptr::null_mut;

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};
use rustix::param::page_size;

use crate::case::Verdict;

/// Zeroed bytes that cost nothing until they are touched, and end at a page that faults.
///
/// Only [`Pages::free`] unmaps them. If a failing rank did, its peers could report that before the true cause.
pub struct Pages {
    mapping: (*mut u8, usize),
    start: *mut u8,
    length: usize,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Pages {}

impl Pages {
    pub fn new(length: usize) -> Verdict<Self> {
        let (page, usable) = (page_size(), length.next_multiple_of(page_size()));
        let (whole, flags) = (usable + 2 * page, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses the address, and the rest stays within the new mapping.
        unsafe {
            let base = mmap_anonymous(null_mut(), whole, ProtFlags::empty(), flags)?.cast::<u8>();
            mprotect(base.add(page).cast(), usable, MprotectFlags::READ | MprotectFlags::WRITE)?;
            Ok(Self { mapping: (base, whole), start: base.add(page + usable - length), length })
        }
    }

    /// For memory that will be touched throughout.
    pub fn prefer_huge_pages(&self) {
        // SAFETY: the advice changes no byte. A kernel without huge pages declines it.
        unsafe { libc::madvise(self.mapping.0.cast(), self.mapping.1, libc::MADV_HUGEPAGE) };
    }

    pub fn part(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.start <= range.end && range.end <= self.length);
        std::ptr::slice_from_raw_parts_mut(self.start.wrapping_add(range.start), range.len())
    }

    pub fn whole(&self) -> *mut [u8] {
        self.part(0..self.length)
    }

    /// Bytes that no transfer is using, if the backend keeps the contract.
    pub fn at(&mut self, offset: usize, length: usize) -> &mut [u8] {
        // SAFETY: they lie in the mapping.
        unsafe { &mut *self.part(offset..offset + length) }
    }

    pub fn all(&mut self) -> &mut [u8] {
        self.at(0, self.length)
    }

    /// Puts new pages at the same addresses, through the C library, where a cache of registrations may watch for that.
    pub fn renew(&mut self) -> Verdict {
        let (first, usable) = (self.mapping.0.wrapping_add(page_size()).cast(), self.mapping.1 - 2 * page_size());
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED);
        // SAFETY: it replaces only pages of this mapping, of which nothing is borrowed.
        succeeded(unsafe { libc::mmap(first, usable, access, flags, -1, 0) } == first)
    }

    /// Until [`Pages::renew`], a write to them is a crash.
    pub fn make_read_only(&mut self) -> Verdict {
        let (first, usable) = (self.mapping.0.wrapping_add(page_size()).cast(), self.mapping.1 - 2 * page_size());
        // SAFETY: they are pages of this mapping, of which nothing is borrowed.
        Ok(unsafe { mprotect(first, usable, MprotectFlags::READ) }?)
    }

    pub fn free(self) -> Verdict {
        // SAFETY: this is the whole mapping, and its owner is used up.
        succeeded(unsafe { libc::munmap(self.mapping.0.cast(), self.mapping.1) } == 0)
    }
}

fn succeeded(is_so: bool) -> Verdict {
    if is_so { Ok(()) } else { Err(std::io::Error::last_os_error().into()) }
}
