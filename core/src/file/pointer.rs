//! The shared file pointer: a number in a small file of its own, changed under a lock. No rank has to serve it.
//!
//! Ranks on one machine share an anonymous file in rank 0's memory, which cannot outlive the job. Otherwise it is a
//! hidden file beside the data, made on first use and removed at close.

use std::fs::{self, OpenOptions};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, memfd_create};

use super::lock::Claim;
use super::storage::{Storage, failure};
use crate::Result;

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
    beside: PathBuf,
    storage: OnceLock<Storage>,
    /// The value until it is first changed.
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

    /// `memory` is given only if every rank has it.
    pub fn new(ticket: Ticket, memory: Option<Storage>, data: &Path, initial: u64) -> Self {
        Self {
            in_memory: memory.is_some(),
            beside: data.with_file_name(ticket.name()),
            storage: memory.map(OnceLock::from).unwrap_or_default(),
            initial,
        }
    }

    fn storage(&self, create: bool) -> Result<Option<&Storage>> {
        if self.storage.get().is_none() {
            match OpenOptions::new().read(true).write(true).create(create).open(&self.beside) {
                Ok(file) => drop(self.storage.set(Storage::new(file, &self.beside))),
                Err(error) if !create && error.kind() == std::io::ErrorKind::NotFound => {}
                Err(error) => return Err(failure("keep the shared file pointer in", &self.beside, error)),
            }
        }
        Ok(self.storage.get())
    }

    /// Replaces the value by `change` of it, atomically among all ranks, and returns the old one. The hidden file is
    /// made only for a real change, so a file in a read-only folder can still be given views.
    pub fn update(&self, change: impl Fn(u64) -> Result<u64>) -> Result<u64> {
        let Some(storage) = self.storage(change(self.initial).ok() != Some(self.initial))? else {
            return Ok(self.initial);
        };
        let _lock = storage.lock(0..8, Claim::Write)?;
        let mut bytes = self.initial.to_le_bytes();
        storage.read(0, &mut bytes)?;
        let old = u64::from_le_bytes(bytes);
        storage.write(0, &change(old)?.to_le_bytes())?;
        Ok(old)
    }

    /// Rank 0's step, once no rank will use the pointer again.
    pub fn remove(&self) {
        // It seldom exists.
        let _ = fs::remove_file(&self.beside);
    }
}
