//! One rank's descriptor of a file: whole reads and writes, and the class of each system error.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use rustix::fs::{Advice, AtFlags, FallocateFlags, OFlags, StatxFlags};
use rustix::io::Errno;

use super::notice::Notice;
use super::system::{FileSystem, with_fresh_name};
use super::{Mode, STAGE_BYTES};
use crate::datatype::Buffer;
use crate::{Class, Error, Result};

pub(super) fn failure(action: &str, path: &Path, error: impl Into<io::Error>) -> Error {
    let error = error.into();
    let class = match Errno::from_io_error(&error) {
        Some(Errno::NOENT) => Class::NoSuchFile,
        Some(Errno::EXIST) => Class::FileExists,
        Some(Errno::ACCESS | Errno::PERM) => Class::Access,
        Some(Errno::ROFS) => Class::ReadOnly,
        Some(Errno::NOSPC | Errno::FBIG) => Class::NoSpace,
        Some(Errno::DQUOT) => Class::Quota,
        Some(Errno::NAMETOOLONG | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP) => Class::BadFile,
        Some(Errno::BUSY | Errno::TXTBSY) => Class::FileInUse,
        Some(Errno::NOMEM) => Class::NoMem,
        _ => Class::Io,
    };
    Error::new(class, format!("cannot {action} {path:?}: {error}"))
}

pub(super) struct Storage {
    pub file: fs::File,
    pub path: PathBuf,
    pub system: FileSystem,
    pub is_readable: bool,
    /// A lock belongs to the descriptor, so this rank's threads take turns to hold one.
    pub turn: Mutex<()>,
    pub local_locks: OnceLock<Option<&'static str>>,
    pub notice: Notice,
}

impl Storage {
    pub fn open(path: &Path, mode: Mode) -> Result<Self> {
        let mut options = OpenOptions::new();
        options.write(mode.write).create(mode.create).create_new(mode.create && mode.exclusive);
        let open = |read| with_fresh_name(path, || options.clone().read(read).open(path));
        // Reading helps to write noncontiguous data, so ask for it even if the program did not.
        let (opened, is_readable) = match open(true) {
            Err(error) if !mode.read && error.kind() == ErrorKind::PermissionDenied => (open(false), false),
            opened => (opened, true),
        };
        let file = opened.map_err(|error| failure("open", path, error))?;
        let kind = file.metadata().map_err(|error| failure("open", path, error))?.file_type();
        if kind.is_dir() {
            return Err(failure("open", path, Errno::ISDIR));
        }
        let storage = Self::new(file, path);
        // A device is not part of the file system that holds its name.
        let system = if kind.is_file() { storage.system } else { FileSystem::Coherent };
        Ok(Self { system, is_readable, ..storage })
    }

    pub fn new(file: fs::File, path: &Path) -> Self {
        let (system, turn, local_locks, notice) =
            (FileSystem::of(&file), Mutex::new(()), OnceLock::new(), Notice::default());
        Self { file, path: path.into(), system, is_readable: true, turn, local_locks, notice }
    }

    /// Sends every read and write straight to the server, byte for byte. NFS asks no alignment for that.
    pub fn bypass_cache(&self) -> Result<()> {
        let flags = rustix::fs::fcntl_getfl(&self.file);
        self.attempt(
            "bypass the cache of",
            flags.and_then(|flags| rustix::fs::fcntl_setfl(&self.file, flags | OFlags::DIRECT)),
        )
    }

    /// Has later reads see what other machines have flushed.
    pub fn forget_cache(&self) -> Result<()> {
        if !self.system.may_be_stale() {
            return Ok(());
        }
        self.size()?;
        self.attempt("drop the cache of", rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed))
    }

    pub fn attempt<T>(&self, action: &str, outcome: Result<T, impl Into<io::Error>>) -> Result<T> {
        outcome.map_err(|error| failure(action, &self.path, error))
    }

    pub fn size(&self) -> Result<u64> {
        let size = match self.system.may_be_stale() {
            true => {
                let ask_the_server = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
                rustix::fs::statx(&self.file, "", ask_the_server, StatxFlags::BASIC_STATS).map(|facts| facts.stx_size)
            }
            false => rustix::fs::fstat(&self.file).map(|facts| facts.st_size as u64),
        };
        self.attempt("find the size of", size)
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.attempt("resize", self.file.set_len(size))
    }

    pub fn preallocate(&self, size: u64) -> Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, size) {
            Err(Errno::INVAL) if size == 0 => Ok(()),
            Err(Errno::OPNOTSUPP) => self.rewrite(size),
            outcome => self.attempt("allocate space for", outcome),
        }
    }

    /// Allocates the first `size` bytes by writing them. The C library would write to each block, one request at a time.
    fn rewrite(&self, size: u64) -> Result<()> {
        let mut stage = vec![0; STAGE_BYTES];
        for offset in (if self.is_readable { 0 } else { self.size()? }..size).step_by(STAGE_BYTES) {
            stage.truncate((size - offset) as usize);
            let present = if self.is_readable { self.read(offset, &mut stage)? } else { 0 };
            stage[present..].fill(0);
            self.write(offset, &stage)?;
        }
        // Zeroes that stayed in this machine's cache could later overwrite another's data.
        self.hand_over()
    }

    /// Returns once the data is on the device.
    pub fn sync(&self) -> Result<()> {
        match self.file.sync_all() {
            // A device such as /dev/null has nothing to flush.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            outcome => self.attempt("flush", outcome),
        }
    }

    /// Sends the server what a network file system has held back, as closing a descriptor does, and tells how it went.
    pub fn hand_over(&self) -> Result<()> {
        if self.system == FileSystem::Local {
            return Ok(());
        }
        let duplicate = self.attempt("close", self.file.try_clone())?;
        // SAFETY: the descriptor is this function's own.
        let closed = unsafe { libc::close(duplicate.into_raw_fd()) } == 0;
        self.attempt("close", if closed { Ok(()) } else { Err(io::Error::last_os_error()) })
    }

    /// Fills as much of `out` as the file has from `offset` on, and returns that length.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < out.len() {
            match self.file.read_at(&mut out[done..], offset + done as u64) {
                Ok(0) => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => done += self.attempt("read", outcome)?,
            }
        }
        Ok(done)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.attempt("write to", self.file.write_all_at(bytes, offset))
    }

    /// Reads into `bytes` of a buffer's stream, and returns how many the file had.
    pub fn read_into(&self, offset: u64, buffer: &Buffer, bytes: Range<usize>) -> Result<usize> {
        assert!(bytes.end <= buffer.len());
        if let Some(start) = buffer.contiguous() {
            // SAFETY: the bytes are in the buffer, which is this operation's to write.
            return self.read(offset, unsafe { std::slice::from_raw_parts_mut(start.add(bytes.start), bytes.len()) });
        }
        let mut stage = vec![0; bytes.len().min(STAGE_BYTES)];
        for done in (0..bytes.len()).step_by(STAGE_BYTES) {
            stage.truncate(bytes.len() - done);
            let got = self.read(offset + done as u64, &mut stage)?;
            buffer.unpack(bytes.start + done, &stage[..got]);
            if got < stage.len() {
                return Ok(done + got);
            }
        }
        Ok(bytes.len())
    }

    /// Writes `bytes` of a buffer's stream.
    pub fn write_from(&self, offset: u64, buffer: &Buffer, bytes: Range<usize>) -> Result<()> {
        assert!(bytes.end <= buffer.len());
        if let Some(start) = buffer.contiguous() {
            // SAFETY: the bytes are in the buffer, which nobody changes during this operation.
            return self.write(offset, unsafe { std::slice::from_raw_parts(start.add(bytes.start), bytes.len()) });
        }
        let mut stage = vec![0; bytes.len().min(STAGE_BYTES)];
        for done in (0..bytes.len()).step_by(STAGE_BYTES) {
            stage.truncate(bytes.len() - done);
            buffer.pack(bytes.start + done, &mut stage);
            self.write(offset + done as u64, &stage)?;
        }
        Ok(())
    }
}
