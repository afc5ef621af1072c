//! Opening, closing and deleting. Rank 0 alone creates and removes what the ranks share.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::channel::Channel;
use super::hints::{self, Hints};
use super::lock::Locking;
use super::pointer::SharedPointer;
use super::storage::{Storage, failure};
use super::system::{FileSystem, refresh_folder, with_fresh_name};
use super::{File, Lookup, Mode, Shared, State, mode};
use crate::collective::Operation;
use crate::deadlock::Purpose;
use crate::{Class, Comm, Result, error};

/// Removes a file. Not collective.
pub fn delete(name: &Path) -> Result<()> {
    let path = mode::without_prefix(name);
    with_fresh_name(path, || std::fs::remove_file(path)).map_err(|error| failure("delete", path, error))
}

/// A communicator of the same ranks. Ranks that are not in `MPI_File_open` with this one find that out here.
fn private_copy(comm: &Comm) -> Result<Comm> {
    let (process, purpose) = (comm.process(), Purpose::Call("MPI_File_open", comm.context()));
    let context = comm.block_in(&purpose, comm.agree_on_context(Operation::FileOpen))?;
    Ok(Comm::new(process, context, comm.group().clone(), None, None))
}

/// What each rank finds when it has opened the file.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Facts {
    /// Mounts of one machine with the same number share a cache.
    device: u64,
    is_local: u16,
    /// Locks on the file reach every machine that has it, and a lock on a range is known to suffice for sieving.
    can_sieve: u16,
    has_pointer_in_memory: u16,
    /// The communicator has all the ranks of this rank's job.
    has_whole_job: u16,
}

impl Facts {
    fn of(storage: &Storage, comm: &Comm, mode: Mode, has_pointer_in_memory: bool) -> Self {
        let is_local = storage.system == FileSystem::Local;
        let can_sieve = is_local || storage.system == FileSystem::Nfs && mode.write && storage.local_locks().is_none();
        Self {
            device: storage.file.metadata().map_or(0, |facts| facts.dev()),
            is_local: is_local.into(),
            can_sieve: can_sieve.into(),
            has_pointer_in_memory: has_pointer_in_memory.into(),
            has_whole_job: comm.process().job().peers().all(|peer| comm.group().contains(peer)).into(),
        }
    }
}

impl File {
    /// Collective over `comm`.
    pub fn open(comm: &Comm, name: &Path, mode: Mode, lookup: Lookup<'_>) -> Result<Self> {
        if comm.remote_group().is_some() {
            return Err(error!(Comm, "a file cannot be opened on an intercommunicator"));
        }
        let private = private_copy(comm)?;
        let file = private.as_part_of(comm, || Self::open_on(private.clone(), name, mode, lookup));
        private.settle_outcome("MPI_File_open", file.as_ref().map(drop).map_err(Clone::clone)).and(file)
    }

    fn open_on(comm: Comm, name: &Path, mode: Mode, lookup: Lookup<'_>) -> Result<Self> {
        let channel = Channel::new(&comm, 0, "MPI_File_open");
        // The program may change its folder before it closes the file.
        let path =
            std::path::absolute(mode::without_prefix(name)).map_err(|_| error!(BadFile, "{name:?} is not a file name"));
        channel.require_same(path.clone().and(mode.checked()), "the access mode")?;
        let path = path?;

        // Only rank 0 creates the file, so that exclusive creation can succeed.
        let (mut first, mut offered) = (None, None);
        let [size, ticket @ ..] = channel.lead(|| {
            let size = first.insert(Storage::open(&path, mode)?).size()?;
            let [token, place]: [u64; 2] = bytemuck::cast(SharedPointer::offer(&mut offered));
            Ok([size, token, place])
        })?;
        let ticket = bytemuck::cast(ticket);
        let storage = first.map_or_else(|| Storage::open(&path, Mode { create: false, ..mode }), Ok);
        let memory = (!hints::wants_pointer_in_file(lookup)).then(|| SharedPointer::join(ticket)).flatten();
        let own = storage.as_ref().map(|storage| Facts::of(storage, &comm, mode, memory.is_some()));
        let (facts, storage) = (channel.share(own.map_err(Clone::clone))?, storage?);
        let all = |fact: fn(&Facts) -> u16| facts.iter().all(|facts| fact(facts) != 0);
        let is_local = all(|facts| facts.is_local);

        let machines: BTreeSet<_> = comm.group().peers().map(|peer| comm.process().node_of(peer)).collect();
        let spans_machines = machines.len() > 1;
        // Ranks outside the communicator may open the file too, wherever they are.
        let has_one_cache = !spans_machines
            && all(|facts| facts.has_whole_job)
            && facts.iter().all(|other| other.device == facts[0].device);
        let prepared = match storage.system {
            _ if has_one_cache => Ok(()),
            FileSystem::Nfs if mode.write => storage.bypass_cache(),
            // The client's own check goes by the time of the last change, which two quick writes may share.
            _ => storage.forget_cache(),
        };
        let hints = Hints::new(is_local, machines.len(), channel.size()).updated(lookup, channel.size());
        let hints = channel.share(prepared.map(|()| hints))?[0];

        let position = if mode.append { size } else { 0 };
        let pointer = match memory.filter(|_| all(|facts| facts.has_pointer_in_memory)) {
            Some(memory) => SharedPointer::in_memory(memory, position),
            None => SharedPointer::beside(&path, ticket, &channel, spans_machines, position),
        };
        let sieves = is_local || all(|facts| facts.can_sieve) && !has_one_cache;
        let locking = Locking { atomic: false, sieves, is_local, has_gaps: false };
        let state = Mutex::new(State { view: Arc::default(), position, locking, hints, split: None });
        let (name, calls) = (name.to_string_lossy().into_owned(), 1.into());
        Ok(Self(Arc::new(Shared { comm, spans_machines, calls, name, mode, storage, pointer, state })))
    }

    /// Collective. The descriptor goes with the last clone. After a fault it is closed all the same.
    pub fn close(&self) -> Result<()> {
        let channel = self.channel("MPI_File_close");
        let shared = channel.share(self.0.storage.hand_over());
        shared.clone().err().filter(|error| !error.class().is_fault()).map_or(Ok(()), Err)?;
        self.0.storage.withdraw_notice();
        self.0.pointer.close();
        let (storage, deletes) = (&self.0.storage, self.0.mode.delete_on_close);
        let remove = || match deletes.then(|| delete(&storage.path)) {
            Some(Err(error)) if error.class() != Class::NoSuchFile => Err(error),
            _ => Ok(()),
        };
        // Rank 0 may be the one that has died.
        shared.and_then(|_| channel.lead(remove)).inspect_err(|error| _ = error.class().is_fault().then(remove))?;
        if deletes && storage.system.may_be_stale() {
            refresh_folder(&storage.path);
        }
        Ok(())
    }
}
