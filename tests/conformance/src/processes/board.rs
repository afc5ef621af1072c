//! What a runner and its ranks see of each other without a system call: a file that all of them map.

use std::fs::File;
use std::io;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{MapFlags, ProtFlags, mmap};
use weft_backend::check::Journal;

/// One rank's part. That of a rank under another runner is a copy, without the journal.
#[repr(C)]
pub struct Row {
    pub journal: Journal,
    /// How many fences it has entered.
    pub fences: AtomicU64,
    /// Grows whenever it makes progress.
    pub progress: AtomicU64,
}

pub struct Board(*const [Row]);

// SAFETY: it holds only atomics.
unsafe impl Sync for Board {}

impl Board {
    /// The first to open the file makes it, full of zeroes.
    pub fn open(path: &Path, ranks: usize) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let length = ranks * size_of::<Row>();
        file.set_len(length as u64)?;
        // SAFETY: the kernel chooses the address.
        let base = unsafe { mmap(null_mut(), length, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, file, 0) }?;
        Ok(Self(std::ptr::slice_from_raw_parts(base.cast(), ranks)))
    }

    pub fn rows(&self) -> &[Row] {
        // SAFETY: it is mapped until this is dropped, and any bits are valid rows.
        unsafe { &*self.0 }
    }

    pub fn progress(&self) -> u64 {
        self.rows().iter().map(|row| row.progress.load(Relaxed)).sum()
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        // SAFETY: this owns the mapping.
        unsafe { libc::munmap(self.0.cast_mut().cast(), size_of_val(self.rows())) };
    }
}
