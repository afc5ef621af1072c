//! All the memory that one rank shares: one file without a name, which vanishes with its last user.
//!
//! The file holds the rank's inbox and then its segments, so a rank needs one descriptor however many windows and
//! communicators it has. A page before each segment counts its mappings, and whoever drops the last gives the pages
//! back to the system. The owner then reuses that part of the file, whose size counts against `ulimit -f`.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{Pod, Zeroable};
use range_alloc::RangeAllocator;
use rustix::fs::{FallocateFlags, MemfdFlags, Mode, OFlags, Stat};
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

/// The word at the start of a segment has its serial number above this many bits, which count its mappings. It becomes
/// zero only when the segment's pages are gone.
const COUNT_BITS: u32 = 24;
const COUNT: u64 = (1 << COUNT_BITS) - 1;

/// How a peer finds a segment in an arena.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SegmentName {
    offset: u64,
    /// Tells it from a later segment at that offset.
    serial: u64,
}

/// The segments that their creator has unmapped. Peers may still have them mapped.
type Retired = Arc<Mutex<Vec<Range<u64>>>>;

pub struct Arena {
    file: OwnedFd,
    length: u64,
    /// Offsets in the file, also beyond its present length.
    space: RangeAllocator<u64>,
    retired: Retired,
    last_serial: u64,
}

impl Arena {
    pub fn new() -> io::Result<Self> {
        let (file, space) = (rustix::fs::memfd_create("weft", MemfdFlags::CLOEXEC)?, RangeAllocator::new(0..1 << 62));
        Ok(Self { file, length: 0, space, retired: Retired::default(), last_serial: 0 })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn descriptor(&self) -> i32 {
        self.file.as_raw_fd()
    }

    /// Takes zeroed pages, which cost no memory until they are touched. The first call gets offset 0.
    pub fn allocate(&mut self, bytes: usize) -> io::Result<Range<u64>> {
        self.reclaim();
        let pages = bytes.next_multiple_of(page_size()) as u64;
        let range = self.space.allocate_range(pages).map_err(|_| io::ErrorKind::OutOfMemory)?;
        self.grow_to(range.end).inspect_err(|_| self.space.free_range(range.clone()))?;
        Ok(range)
    }

    fn grow_to(&mut self, length: u64) -> io::Result<()> {
        if length <= self.length {
            return Ok(());
        }
        // Past this limit the kernel would kill the process.
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|limit| *limit < length) {
            return Err(io::Error::other(format!("it needs {length} bytes, and `ulimit -f` allows {limit}")));
        }
        rustix::fs::ftruncate(&self.file, length)?;
        self.length = length;
        Ok(())
    }

    /// Frees the offsets of the segments that no rank has mapped any more.
    fn reclaim(&mut self) {
        let is_free = |range: &mut Range<u64>| {
            let (mut word, hole) = ([0xff; 8], FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
            // The last rank may have mapped, and so cleared, only the start of it.
            rustix::io::pread(&self.file, &mut word, range.start).is_ok()
                && word == [0; 8]
                && rustix::fs::fallocate(&self.file, hole, range.start, range.end - range.start).is_ok()
        };
        let mut retired = self.retired.lock().unwrap_or_else(PoisonError::into_inner);
        retired.extract_if(.., is_free).for_each(|range| self.space.free_range(range));
    }

    pub fn create_segment(&mut self, length: usize) -> io::Result<(Segment, SegmentName)> {
        // Shared pages are accounted for one by one, so an absurd size would fail only later, by the OOM killer.
        let system = rustix::system::sysinfo();
        if length as u64 / u64::from(system.mem_unit) > system.totalram + system.totalswap {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let range = self.allocate(page_size() + length)?;
        let mapping = Mapping::new(self.file.as_fd(), range.start, page_size() + length)
            .inspect_err(|_| self.space.free_range(range.clone()))?;
        self.last_serial = (self.last_serial + 1) % (u64::MAX >> COUNT_BITS);
        let name = SegmentName { offset: range.start, serial: self.last_serial + 1 };
        let segment = Segment { mapping, creator: Some((self.retired.clone(), range)) };
        segment.mapping.first_word().store(name.serial << COUNT_BITS | 1, Release);
        Ok((segment, name))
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

    pub fn length(&self) -> usize {
        self.length
    }

    fn first_word(&self) -> &AtomicU64 {
        // SAFETY: a mapping begins a page, and a segment's first word is only used atomically.
        unsafe { self.base.cast().as_ref() }
    }

    /// Gives the system the whole pages among these bytes, which then read as zeroes in every mapping. Returns whether
    /// the kernel agreed, which it does not for locked memory.
    ///
    /// # Safety
    /// The bytes are in the mapping, and no rank uses them.
    unsafe fn discard(&self, bytes: Range<usize>) -> bool {
        let (start, end) = (bytes.start.next_multiple_of(page_size()), bytes.end / page_size() * page_size());
        // SAFETY: the caller's promise.
        start >= end
            || unsafe { libc::madvise(self.base.add(start).as_ptr().cast(), end - start, libc::MADV_REMOVE) } == 0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this owns the mapping. Unmapping a whole mapping cannot fail.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.length) };
    }
}

/// One rank's mapping of a segment, with the page that counts the mappings.
pub struct Segment {
    mapping: Mapping,
    /// For the rank that made it: where to list its offsets once it is unmapped.
    creator: Option<(Retired, Range<u64>)>,
}

impl Segment {
    /// Maps a segment of a peer's arena. `None` if no rank has it mapped any more.
    pub fn map(file: BorrowedFd<'_>, name: SegmentName, length: usize) -> io::Result<Option<Self>> {
        let mapping = Mapping::new(file, name.offset, page_size() + length)?;
        let count_in = |word: u64| (word >> COUNT_BITS == name.serial && word & COUNT > 0).then(|| word + 1);
        let alive = mapping.first_word().fetch_update(AcqRel, Acquire, count_in).is_ok();
        Ok(alive.then(|| Self { mapping, creator: None }))
    }

    pub fn base(&self) -> NonNull<u8> {
        // SAFETY: the mapping is a page longer than the segment.
        unsafe { self.mapping.base.add(page_size()) }
    }

    /// For the rank that made it: the offset in its arena of these bytes, if they all lie here.
    pub fn offset_of(&self, base: *const u8, length: usize) -> Option<u64> {
        let ((_, range), place) = (self.creator.as_ref()?, base.addr().checked_sub(self.mapping.base.addr().get())?);
        (place.checked_add(length)? <= self.mapping.length).then_some(range.start + place as u64)
    }

    /// Gives the system the segment's pages from byte `start` on. They stay mapped.
    ///
    /// # Safety
    /// No rank uses those bytes meanwhile, or needs their contents.
    pub unsafe fn discard_from(&self, start: usize) {
        // SAFETY: the caller's promise; the kernel maps whole pages.
        unsafe { self.mapping.discard(page_size() + start..self.mapping.length.next_multiple_of(page_size())) };
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.mapping.first_word().fetch_sub(1, AcqRel) & COUNT == 1 {
            // SAFETY: nobody uses these pages any more. The first goes last, since the creator may then reuse them all.
            unsafe {
                self.discard_from(0);
                if !self.mapping.discard(0..page_size()) {
                    self.mapping.first_word().store(0, Release);
                }
            }
        }
        if let Some((retired, range)) = self.creator.take() {
            retired.lock().unwrap_or_else(PoisonError::into_inner).push(range);
        }
    }
}
