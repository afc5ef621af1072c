//! Whole pages of zeroed memory: private ones, or a segment that the ranks of a node can map.

use std::io;
use std::ptr::{NonNull, null_mut};

use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;

use crate::{Level, Link, Peer, Process};

/// Dropping it leaves the memory mapped; [`Block::release`] does not.
pub struct Block {
    base: NonNull<u8>,
    length: usize,
    /// The backend whose segment it is.
    link: Option<Link>,
}

// SAFETY: it is only an address and a length.
unsafe impl Send for Block {}

impl Block {
    pub fn private(length: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base = unsafe { mm::mmap_anonymous(null_mut(), length, access, MapFlags::PRIVATE) }?;
        Ok(Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, length, link: None })
    }

    /// A new segment, whose name is appended. `None` if no backend can make one.
    pub fn segment(process: &Process, length: usize, name: &mut Vec<u8>) -> Option<Self> {
        let link = process.first_vci().view().2.mapping_link().filter(|_| length < isize::MAX as usize)?;
        Self::of(process, link, length, process.with_backend(link, |backend| backend.create_segment(length, name)))
    }

    /// A neighbour's segment. `None` if it cannot be mapped.
    pub fn map(process: &Process, peer: Peer, name: &[u8], length: usize) -> Option<Self> {
        let link = process.first_vci().view().2.mapping_link()?;
        process.link_to(peer).ok().filter(|serving| *serving == link)?;
        Self::of(process, link, length, process.with_backend(link, |backend| backend.map_segment(peer, name, length)))
    }

    fn of(process: &Process, link: Link, length: usize, base: crate::Result<Option<NonNull<u8>>>) -> Option<Self> {
        let log = |error: &_| process.log(Level::Info, format_args!("cannot share {length} bytes: {error}"));
        Some(Self { base: base.inspect_err(log).ok()??, length, link: Some(link) })
    }

    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_shared(&self) -> bool {
        self.link.is_some()
    }

    /// Gives the system the whole pages among these bytes, which stay mapped.
    ///
    /// # Safety
    /// The bytes are within the block, and their contents are not needed.
    pub unsafe fn discard(&self, offset: usize, length: usize) {
        let (start, end) = (offset.next_multiple_of(page_size()), (offset + length) / page_size() * page_size());
        let advice = if self.link.is_some() { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
        if start < end {
            // SAFETY: the caller's promise. If the kernel declines, the pages merely stay.
            unsafe { libc::madvise(self.base().add(start).cast(), end - start, advice) };
        }
    }

    /// # Safety
    /// The memory is no longer used in this rank.
    pub unsafe fn release(self, process: &Process) {
        let Some(link) = self.link else {
            // SAFETY: this is the mapping that was made.
            return unsafe { _ = libc::munmap(self.base().cast(), self.length) };
        };
        // A job that has failed gives its memory back too, for its process may go on to run others.
        let mut first = process.first_vci();
        let transport = first.network().1;
        if transport.links().contains(&Some(link)) {
            // SAFETY: as above. If the backend declines, the memory merely stays.
            drop(unsafe { transport.backend(link).unmap_segment(self.base, self.length) });
        }
    }
}
