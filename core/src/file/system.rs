//! What Weft must know of a file system: whether its machines see each other's writes, and each other's locks.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, StatxFlags, major, minor, statx};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileSystem {
    /// One kernel sees every access, and a lock costs next to nothing.
    Local,
    /// Each machine caches data, sizes and names without telling the others. It also widens a write to the whole cached
    /// page, and so overwrites what other machines have written there.
    Nfs,
    /// Machines may cache data and sizes without telling the others.
    Caching,
    /// Any other, such as Lustre or GPFS, is taken to keep its caches coherent.
    Coherent,
}

impl FileSystem {
    pub fn of(file: &fs::File) -> Self {
        match rustix::fs::fstatfs(file).map(|system| system.f_type as u32) {
            // ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS.
            Ok(0xef53 | 0x5846_5342 | 0x9123_683e | 0x0102_1994 | 0x794c_7630 | 0x2fc1_2fc1 | 0xf2f5_2010) => {
                Self::Local
            }
            Ok(0x6969) => Self::Nfs,
            // FUSE, CIFS, SMB2, 9P and BeeGFS.
            Ok(0x6573_5546 | 0xff53_4d42 | 0xfe53_4d42 | 0x0102_1997 | 0x1983_0326) => Self::Caching,
            _ => Self::Coherent,
        }
    }

    pub fn may_be_stale(self) -> bool {
        matches!(self, Self::Nfs | Self::Caching)
    }
}

/// The mount option that keeps this machine's locks on `file` from other machines, if there is one.
pub(super) fn local_locks(file: &fs::File) -> Option<&'static str> {
    let device = file.metadata().ok()?.dev();
    let device = format!("{}:{}", major(device), minor(device));
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let options = mounts.lines().find(|mount| mount.split(' ').nth(2) == Some(&device))?.rsplit(' ').next()?;
    let is_set = |wanted: &&str| options.split(',').any(|option| option == *wanted);
    ["nolock", "local_lock=all", "local_lock=posix", "localflock", "nobrl"].into_iter().find(is_set)
}

/// Has NFS ask the server whether the folder of `path` has changed. It otherwise remembers which names were there, whatever
/// other machines have created or removed since.
pub(super) fn refresh_folder(path: &Path) {
    let refresh = |folder| statx(rustix::fs::CWD, folder, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS);
    // What is wrong with the folder is for the next use of the name to report.
    let _ = path.parent().map(|folder| refresh(Path::new(".").join(folder)));
}

/// Runs `call`, which looks `path` up. If the name is not found, it makes sure and tries again.
pub(super) fn with_fresh_name<T>(path: &Path, call: impl Fn() -> std::io::Result<T>) -> std::io::Result<T> {
    match call() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            refresh_folder(path);
            call()
        }
        outcome => outcome,
    }
}
