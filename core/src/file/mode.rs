//! Access modes and file names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::{Result, error};

/// How a file is opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    pub read: bool,
    pub write: bool,
    pub create: bool,
    pub exclusive: bool,
    pub delete_on_close: bool,
    pub sequential: bool,
    pub append: bool,
}

impl Mode {
    /// The mode in a form that ranks can compare, if the standard allows it.
    pub(super) fn checked(self) -> Result<[u8; 7]> {
        let Self { read, write, create, exclusive, delete_on_close, sequential, append } = self;
        let complaint = if !read && !write {
            "exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR must be given"
        } else if !write && (create || exclusive) {
            "MPI_MODE_RDONLY cannot go with MPI_MODE_CREATE or MPI_MODE_EXCL"
        } else if read && write && sequential {
            "MPI_MODE_RDWR cannot go with MPI_MODE_SEQUENTIAL"
        } else {
            return Ok([read, write, create, exclusive, delete_on_close, sequential, append].map(u8::from));
        };
        Err(error!(Amode, "{complaint}"))
    }
}

/// Drops the prefix by which programs written for ROMIO name a kind of file system.
pub(super) fn without_prefix(name: &Path) -> &Path {
    let bytes = name.as_os_str().as_bytes();
    let rest = |prefix: &str| {
        bytes.split_at_checked(prefix.len()).filter(|(head, _)| head.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    let found = ["ufs:", "nfs:", "xfs:", "lustre:", "gpfs:", "panfs:", "beegfs:"].into_iter().find_map(rest);
    found.map_or(name, |(_, path)| Path::new(OsStr::from_bytes(path)))
}
