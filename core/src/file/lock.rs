//! Locks on ranges of a file, and when an access needs one.
//!
//! Atomic mode locks every access. Otherwise locks are there only for sieving: a sieved write puts back the bytes in its
//! gaps, so while any rank may sieve, every write locks its range. While none may, a write is one system call.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::MutexGuard;

use super::storage::Storage;
use crate::Result;
use crate::process::lock;

/// What a file's accesses lock. Only collective calls change it, so it is the same on every rank.
#[derive(Clone, Copy)]
pub(super) struct Locking {
    pub atomic: bool,
    /// Every rank has the file on a local file system.
    pub is_local: bool,
    /// The whole job opened the file together, so these ranks know the views that it is written through. The standard
    /// promises nothing for concurrent writes through separate opens, but ranks that each open a file rely on them.
    pub is_whole_job: bool,
    /// Some rank's view has gaps.
    pub has_gaps: bool,
}

impl Locking {
    /// Whether writes may be sieved, and so must lock.
    pub fn may_sieve(self) -> bool {
        self.is_local && (self.has_gaps || !self.is_whole_job)
    }
}

/// Why a range is locked, which decides whose locks are waited for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    Read,
    Write,
    /// Keeps out only Weft's own writers. A program that holds a POSIX lock on the file is not made to wait for itself.
    Advisory,
}

impl Storage {
    /// Waits for a lock on a range that is not empty. `None` if an advisory claim meets a program's own lock.
    /// Nobody waits for another rank while holding one, so this cannot deadlock.
    pub fn lock(&self, range: Range<u64>, claim: Claim) -> Result<Option<Lock<'_>>> {
        let turn = lock(&self.turn);
        let kind = if claim == Claim::Read { libc::F_RDLCK } else { libc::F_WRLCK };
        if self.control(libc::F_OFD_SETLK, kind, &range).is_err() {
            // A lock on an open file, the kind that Weft takes, has no process.
            let holder = self.attempt("lock", self.control(libc::F_OFD_GETLK, kind, &range))?;
            if holder.l_pid > 0 && (claim == Claim::Advisory || holder.l_pid as u32 == std::process::id()) {
                return Ok(None);
            }
            self.attempt("lock", self.control(libc::F_OFD_SETLKW, kind, &range))?;
        }
        Ok(Some(Lock { storage: self, range, _turn: turn }))
    }

    fn control(&self, command: i32, kind: i32, range: &Range<u64>) -> io::Result<libc::flock> {
        let (l_start, l_len) = (range.start as i64, (range.end - range.start) as i64);
        let mut lock = libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
        // SAFETY: the descriptor is open, and these commands take a `flock`.
        while unsafe { libc::fcntl(self.file.as_raw_fd(), command, &mut lock) } != 0 {
            let error = io::Error::last_os_error();
            if error.kind() != ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(lock)
    }
}

pub(super) struct Lock<'a> {
    storage: &'a Storage,
    range: Range<u64>,
    _turn: MutexGuard<'a, ()>,
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // If this fails, closing the file releases the lock.
        let _ = self.storage.control(libc::F_OFD_SETLK, libc::F_UNLCK, &self.range);
    }
}
