//! Has the kernel kill a job's processes when Weft's `mpiexec` dies, even by `SIGKILL`. That holds the writing end of a
//! pipe, the fuse, whose reading ends are set to send `SIGKILL` when it closes.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{Mode, OFlags};

use super::wire::{LAUNCHER_PID, REJOIN, field};

/// `owner` is a process's id, or the negative of a group's.
pub fn arm(reader: BorrowedFd<'_>, owner: i32) {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: the descriptor is open, and these commands take integers.
    unsafe {
        libc::fcntl(reader.as_raw_fd(), libc::F_SETOWN, owner);
        libc::fcntl(reader.as_raw_fd(), F_SETSIG, libc::SIGKILL);
        libc::fcntl(reader.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC);
    }
}

/// `mpiexec` arms the fuse for the ranks' process group. A wrapper such as `timeout` takes a rank out of that, so the rank
/// opens a reading end of its own: that which it has inherited, or else the launcher's.
pub(super) fn arm_for_this_process() -> Option<()> {
    let directions = std::env::var(REJOIN).ok()?;
    let (descriptor, inode) = field(&directions, "fuse")?.split_once(':')?;
    let paths = ["self".to_owned(), std::env::var(LAUNCHER_PID).ok()?]
        .map(|process| format!("/proc/{process}/fd/{descriptor}"));
    let path = paths.iter().find(|path| std::fs::metadata(path).is_ok_and(|file| file.ino().to_string() == inode))?;
    let reader = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
    arm(reader.as_fd(), std::process::id() as i32);
    // It stays open for as long as the process lives.
    let _ = reader.into_raw_fd();
    Some(())
}
