//! Locks on ranges of a file, and when an access needs one.
//!
//! Atomic mode locks every access. Otherwise locks are there only for sieving: a sieved write puts back the bytes in its
//! gaps, so where any handle may sieve, every write locks its range. On a local file system, a handle without gaps in its
//! views posts a [notice](super::notice) instead, and a write is then one system call.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::MutexGuard;

use super::storage::Storage;
use super::system;
use crate::sync::lock;
use crate::{Result, error};

/// What a file's accesses lock. Only collective calls change it, so it is the same on every rank.
#[derive(Clone, Copy)]
pub(super) struct Locking {
    pub atomic: bool,
    /// Writes may be sieved: every rank has the file on a local file system, or on NFS with working locks.
    pub sieves: bool,
    /// Every rank has the file on a local file system.
    pub is_local: bool,
    /// Some rank's view has gaps.
    pub has_gaps: bool,
}

impl Locking {
    /// Whether a write that is not atomic must lock its range.
    #[inline]
    pub fn locks_write(self, storage: &Storage) -> bool {
        self.sieves && (self.has_gaps || !self.is_local || !storage.may_write_unlocked())
    }

    /// Whether a range that is locked may be sieved.
    pub fn may_sieve(self, storage: &Storage) -> bool {
        self.sieves && storage.is_readable && (!self.is_local || storage.has_no_notices())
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
    /// Waits for a lock on a range that is not empty. `None` if an advisory claim meets a program's own lock, or a server
    /// that has no locks. Nobody waits for another rank while holding one, so this cannot deadlock.
    pub fn lock(&self, range: Range<u64>, claim: Claim) -> Result<Option<Lock<'_>>> {
        let turn = lock(&self.turn);
        let kind = if claim == Claim::Read { libc::F_RDLCK } else { libc::F_WRLCK };
        match control(&self.file, libc::F_OFD_SETLK, kind, &range) {
            Ok(_) => {}
            Err(error) if claim == Claim::Advisory && error.raw_os_error() == Some(libc::ENOLCK) => return Ok(None),
            Err(_) => {
                // A lock on an open file, the kind that Weft takes, has no process. Nor has another machine's.
                let holder = self.attempt("lock", control(&self.file, libc::F_OFD_GETLK, kind, &range))?;
                let is_programs = holder.l_pid > 0 && i32::from(holder.l_type) != libc::F_UNLCK;
                if is_programs && (claim == Claim::Advisory || holder.l_pid as u32 == std::process::id()) {
                    return Ok(None);
                }
                self.attempt("lock", control(&self.file, libc::F_OFD_SETLKW, kind, &range))?;
            }
        }
        Ok(Some(Lock { storage: self, range, _turn: turn }))
    }

    /// The mount option that keeps locks from other machines, if there is one.
    pub fn local_locks(&self) -> Option<&'static str> {
        *self.local_locks.get_or_init(|| system::local_locks(&self.file))
    }

    /// Fails if other machines would not see this one's locks, which `user` needs.
    pub fn require_global_locks(&self, user: &str) -> Result<()> {
        self.local_locks().map_or(Ok(()), |option| {
            let folder = self.path.parent().unwrap_or(&self.path);
            Err(error!(Io, "{user} needs locks across machines, but {folder:?} is mounted with `{option}`"))
        })
    }
}

/// One of `fcntl`'s commands on the locks of an open file.
pub(super) fn control(file: &fs::File, command: i32, kind: i32, range: &Range<u64>) -> io::Result<libc::flock> {
    let (l_start, l_len) = (range.start as i64, (range.end - range.start) as i64);
    let mut lock = libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
    // SAFETY: the descriptor is open, and these commands take a `flock`.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(lock)
}

/// Whether no other open file has a lock in the range.
pub(super) fn is_unlocked(file: &fs::File, range: &Range<u64>) -> bool {
    control(file, libc::F_OFD_GETLK, libc::F_WRLCK, range).is_ok_and(|found| i32::from(found.l_type) == libc::F_UNLCK)
}

pub(super) struct Lock<'a> {
    storage: &'a Storage,
    range: Range<u64>,
    _turn: MutexGuard<'a, ()>,
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // If this fails, closing the file releases the lock.
        let _ = control(&self.storage.file, libc::F_OFD_SETLK, libc::F_UNLCK, &self.range);
    }
}
