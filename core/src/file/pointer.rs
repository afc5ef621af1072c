//! The shared file pointer: a number in a small file of its own, changed under a lock. No rank has to serve it.
//!
//! Ranks on one machine share an anonymous file in rank 0's memory. Otherwise it is a file beside the data, which loses
//! its name as soon as all have opened it. So neither outlives the job, however that ends.

use std::fs::{self, OpenOptions};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{MemfdFlags, memfd_create};

use super::channel::Channel;
use super::lock::Claim;
use super::storage::{Storage, failure};
use crate::sync::lock;
use crate::{Result, error};

/// What rank 0 tells the others, so that they find the pointer.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Ticket {
    token: u64,
    process: u32,
    descriptor: i32,
}

impl Ticket {
    fn name(self) -> String {
        format!(".weft-pointer-{:016x}", self.token)
    }
}

pub(super) struct SharedPointer {
    pub in_memory: bool,
    /// The error is why the pointer cannot be moved. It is reported only to a program that tries.
    storage: Mutex<Result<Storage>>,
    /// On rank 0, the file's name where the file system would not remove it while the file is open.
    left_over: Option<PathBuf>,
    /// Whether the ranks' locks have to reach across machines.
    spans_machines: bool,
    /// The value while the file is empty.
    initial: u64,
}

impl SharedPointer {
    /// Rank 0's step. `memory` must stay open until the others have joined.
    pub fn offer(memory: &mut Option<fs::File>) -> Ticket {
        let token = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
        let ticket = Ticket { token, process: std::process::id(), descriptor: -1 };
        *memory = memfd_create(ticket.name(), MemfdFlags::CLOEXEC).ok().map(fs::File::from);
        Ticket { descriptor: memory.as_ref().map_or(-1, AsRawFd::as_raw_fd), ..ticket }
    }

    /// Opens rank 0's memory, if this rank can reach it.
    pub fn join(ticket: Ticket) -> Option<Storage> {
        let path = PathBuf::from(format!("/proc/{}/fd/{}", ticket.process, ticket.descriptor));
        // On another machine those numbers mean something else, which must not even be opened.
        fs::read_link(&path).ok().filter(|target| target.to_string_lossy().contains(&ticket.name()))?;
        Some(Storage::new(OpenOptions::new().read(true).write(true).open(&path).ok()?, &path))
    }

    /// For when every rank has joined.
    pub fn in_memory(memory: Storage, initial: u64) -> Self {
        Self { in_memory: true, storage: Mutex::new(Ok(memory)), left_over: None, spans_machines: false, initial }
    }

    /// Collective.
    pub fn beside(data: &Path, ticket: Ticket, channel: &Channel, spans_machines: bool, initial: u64) -> Self {
        let (path, leads) = (data.with_file_name(ticket.name()), channel.rank() == 0);
        let open = || {
            let file = OpenOptions::new().read(true).write(true).create_new(leads).open(&path);
            file.map(|file| Storage::new(file, &path))
                .map_err(|error| failure("keep the shared file pointer in", &path, error))
        };
        let mut first = None;
        let storage = channel.lead(|| open().map(|storage| first = Some(storage))).and_then(|()| {
            let storage = first.map_or_else(open, Ok);
            channel.share(storage.as_ref().map(drop).map_err(Clone::clone)).and(storage)
        });
        let left_over = (leads && fs::remove_file(&path).is_err()).then_some(path);
        Self { in_memory: false, storage: Mutex::new(storage), left_over, spans_machines, initial }
    }

    /// Replaces the value by `change` of it, atomically among all ranks, and returns the old one. Until the pointer first
    /// moves, that needs neither its file nor a lock, so views can be set in a read-only folder and without locks.
    pub fn update(&self, change: impl Fn(u64) -> Result<u64>) -> Result<u64> {
        let (storage, stays) = (lock(&self.storage), change(self.initial).ok() == Some(self.initial));
        if stays && storage.as_ref().map_or(Ok(0), Storage::size)? == 0 {
            return Ok(self.initial);
        }
        let storage = storage.as_ref().map_err(Clone::clone)?;
        if self.spans_machines {
            storage.require_global_locks("the shared file pointer")?;
        }
        let _lock = storage.lock(0..8, Claim::Write)?;
        let mut bytes = self.initial.to_le_bytes();
        storage.read(0, &mut bytes)?;
        let old = u64::from_le_bytes(bytes);
        storage.write(0, &change(old)?.to_le_bytes())?;
        Ok(old)
    }

    /// For when no rank will use the pointer again. On NFS, a file without a name keeps its folder busy until then.
    pub fn close(&self) {
        *lock(&self.storage) = Err(error!(File, "the file has been closed"));
        // It may never have been made.
        let _ = self.left_over.as_ref().map(fs::remove_file);
    }
}
