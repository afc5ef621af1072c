//! All the memory that one rank shares: one file without a name, which vanishes with its last user.
//!
//! The file holds the rank's inbox and then its segments, so a rank needs one descriptor however many windows and
//! communicators it has. Offsets are never reused. A page before each segment counts its mappings, and whoever drops the
//! last gives the pages back to the system.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{MemfdFlags, Mode, OFlags, Stat};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

/// Tells an arena from any other file.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct FileId([u64; 2]);

impl FileId {
    pub fn of(stat: Stat) -> Self {
        Self([stat.st_dev, stat.st_ino])
    }

    pub fn is(self, file: impl AsFd) -> bool {
        rustix::fs::fstat(file).is_ok_and(|stat| Self::of(stat) == self)
    }

    /// Opens this file through the descriptor that a process has for it. That needs no help from the process.
    pub fn open(self, pid: i32, descriptor: i32) -> Option<OwnedFd> {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        // The number may now be another process's, and merely opening one of its devices could have an effect.
        rustix::fs::stat(&path).ok().filter(|stat| Self::of(*stat) == self)?;
        rustix::fs::open(&path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).ok().filter(|file| self.is(file))
    }
}

pub struct Arena {
    file: OwnedFd,
    length: u64,
}

impl Arena {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: rustix::fs::memfd_create("weft", MemfdFlags::CLOEXEC)?, length: 0 })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn descriptor(&self) -> i32 {
        self.file.as_raw_fd()
    }

    /// Adds zeroed pages, which cost no memory until they are touched. Returns their offset.
    pub fn grow(&mut self, bytes: usize) -> io::Result<u64> {
        let pages = (bytes as u64).checked_next_multiple_of(page_size() as u64);
        let length = pages.and_then(|pages| self.length.checked_add(pages)).ok_or(io::ErrorKind::OutOfMemory)?;
        // Past this limit the kernel would kill the process.
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|limit| *limit < length) {
            return Err(io::Error::other(format!("it needs {length} bytes, and `ulimit -f` allows {limit}")));
        }
        rustix::fs::ftruncate(&self.file, length)?;
        Ok(std::mem::replace(&mut self.length, length))
    }

    /// Makes a segment, and returns it with its offset.
    pub fn create_segment(&mut self, length: usize) -> io::Result<(Segment, u64)> {
        // Shared pages are accounted for one by one, so an absurd size would fail only later, by the OOM killer.
        let system = rustix::system::sysinfo();
        if length as u64 / u64::from(system.mem_unit) > system.totalram + system.totalswap {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let offset = self.grow(page_size() + length)?;
        let segment = Segment(Mapping::new(self.file(), offset, page_size() + length)?);
        segment.users().fetch_add(1, AcqRel);
        Ok((segment, offset))
    }
}

/// Part of an arena, mapped until this is dropped.
pub struct Mapping {
    base: NonNull<u8>,
    length: usize,
}

impl Mapping {
    pub fn new(file: BorrowedFd<'_>, offset: u64, length: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base = unsafe { rustix::mm::mmap(null_mut(), length, access, MapFlags::SHARED, file, offset) }?;
        Ok(Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, length })
    }

    #[inline(always)]
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this owns the mapping. Unmapping a whole mapping cannot fail.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.length) };
    }
}

/// One rank's mapping of a segment, with the page that counts the mappings.
pub struct Segment(Mapping);

impl Segment {
    /// Maps the segment at `offset` of a peer's arena. `None` if no rank has it mapped any more.
    pub fn map(file: BorrowedFd<'_>, offset: u64, length: usize) -> io::Result<Option<Self>> {
        let mapping = Mapping::new(file, offset, page_size() + length)?;
        // SAFETY: a segment's first page begins with its count.
        let users = unsafe { mapping.base.cast::<AtomicU64>().as_ref() };
        let alive = users.fetch_update(AcqRel, Acquire, |users| (users > 0).then_some(users + 1)).is_ok();
        Ok(alive.then(|| Self(mapping)))
    }

    fn users(&self) -> &AtomicU64 {
        // SAFETY: a segment's first page begins with its count.
        unsafe { self.0.base.cast().as_ref() }
    }

    pub fn base(&self) -> NonNull<u8> {
        // SAFETY: the mapping is a page longer than the segment.
        unsafe { self.0.base.add(page_size()) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.users().fetch_sub(1, AcqRel) == 1 {
            // SAFETY: nobody uses these pages any more. If this fails, they go with the arena.
            unsafe { libc::madvise(self.0.base.as_ptr().cast(), self.0.length, libc::MADV_REMOVE) };
        }
    }
}
