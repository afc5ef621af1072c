//! Lets a handle write to a local file without locks, though other handles, which it cannot know of, may want to sieve.
//!
//! The handle posts a notice, and nobody sieves while one is up. A notice is a read lock on the file's folder, on the byte
//! whose offset is the file's inode number. So it goes with its process, and no lock of a program on the file meets it.
//!
//! A writer posts its notice and then looks for locks on the file; a siever locks its range and then looks for notices.
//! At least one of them sees the other.

use std::fs;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};

use super::lock::{control, is_unlocked};
use super::storage::Storage;
use crate::sync::lock;

/// A notice costs about as much as the locks of this many writes.
const LOCKED_WRITES: u32 = 4;

#[derive(Default)]
pub(super) struct Notice {
    /// It is up, and every sieve that began before then has ended.
    in_force: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    writes: u32,
    /// The folder, while the notice is up.
    posted: Option<fs::File>,
}

impl Storage {
    /// The folder that really holds the file, and the file's byte of it.
    fn notice_board(&self) -> Option<(fs::File, Range<u64>)> {
        let path = fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).ok()?;
        let byte = self.file.metadata().ok()?.ino() % i64::MAX as u64;
        Some((fs::File::open(path.parent()?).ok()?, byte..byte + 1))
    }

    /// Counts a write, and says whether it can do without a lock.
    #[inline]
    pub fn may_write_unlocked(&self) -> bool {
        self.notice.in_force.load(Relaxed) || self.post_notice()
    }

    #[cold]
    fn post_notice(&self) -> bool {
        let mut state = lock(&self.notice.state);
        state.writes = state.writes.saturating_add(1);
        if state.writes == LOCKED_WRITES {
            // A program with many open files needs its descriptors more than this speed.
            let spare = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
            let board = self.notice_board().filter(|(folder, _)| (folder.as_raw_fd() as u64) < spare);
            let posted = board.filter(|(folder, byte)| control(folder, libc::F_OFD_SETLK, libc::F_RDLCK, byte).is_ok());
            state.posted = posted.map(|(folder, _)| folder);
        }
        let in_force = state.posted.is_some() && is_unlocked(&self.file, &(0..i64::MAX as u64));
        self.notice.in_force.store(in_force, Relaxed);
        in_force
    }

    /// No write of this handle is under way.
    pub fn withdraw_notice(&self) {
        self.notice.in_force.store(false, Relaxed);
        *lock(&self.notice.state) = State::default();
    }

    /// Whether every other handle locks what it writes. The answer holds for a range that is locked already.
    pub fn has_no_notices(&self) -> bool {
        self.notice_board().is_some_and(|(folder, byte)| is_unlocked(&folder, &byte))
    }
}
