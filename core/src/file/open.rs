//! Opening, closing and deleting. Rank 0 alone creates and removes what the ranks share.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::channel::Channel;
use super::hints::{self, Hints};
use super::lock::Locking;
use super::pointer::SharedPointer;
use super::storage::{Storage, failure};
use super::{File, Lookup, Mode, Shared, State, mode};
use crate::collective::Operation;
use crate::deadlock::Purpose;
use crate::{Class, Comm, Result, error};

/// Removes a file. Not collective.
pub fn delete(name: &Path) -> Result<()> {
    let path = mode::without_prefix(name);
    std::fs::remove_file(path).map_err(|error| failure("delete", path, error))
}

/// A communicator of the same ranks. Ranks that are not in `MPI_File_open` with this one find that out here.
fn private_copy(comm: &Comm) -> Result<Comm> {
    let (process, purpose) = (comm.process(), Purpose::Call("MPI_File_open", comm.context()));
    let context = process.block_in(&purpose, comm.agree_on_context(Operation::FileOpen))?;
    Ok(Comm::new(process, context, comm.group().clone(), None, None))
}

impl File {
    /// Collective over `comm`.
    pub fn open(comm: &Comm, name: &Path, mode: Mode, lookup: Lookup<'_>) -> Result<Self> {
        if comm.remote_group().is_some() {
            return Err(error!(Comm, "a file cannot be opened on an intercommunicator"));
        }
        let comm = private_copy(comm)?;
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
        let is_whole_job = comm.process().job().peers().all(|peer| comm.group().contains(peer));
        let facts = |storage: &Storage| [storage.is_local, memory.is_some(), is_whole_job].map(u8::from);
        let facts = channel.share(storage.as_ref().map(facts).map_err(Clone::clone))?;
        let [is_local, all_joined, is_whole_job] = [0, 1, 2].map(|fact| facts.iter().all(|facts| facts[fact] != 0));

        let machines: BTreeSet<_> = comm.group().peers().map(|peer| comm.process().node_of(peer)).collect();
        let hints = channel
            .lead(|| Ok(Hints::new(is_local, machines.len(), channel.size()).updated(lookup, channel.size())))?;
        let position = if mode.append { size } else { 0 };
        let pointer = SharedPointer::new(ticket, memory.filter(|_| all_joined), &path, position);
        let locking = Locking { atomic: false, is_local, is_whole_job, has_gaps: false };
        let state = Mutex::new(State { view: Arc::default(), position, locking, hints, split: None });
        Ok(Self(Arc::new(Shared { comm, calls: 1.into(), mode, storage: storage?, pointer, state })))
    }

    /// Collective. The descriptor goes with the last clone.
    pub fn close(&self) -> Result<()> {
        let channel = self.channel("MPI_File_close");
        channel.share(self.0.storage.hand_over())?;
        channel.lead(|| {
            self.0.pointer.remove();
            match self.0.mode.delete_on_close.then(|| delete(&self.0.storage.path)) {
                Some(Err(error)) if error.class() != Class::NoSuchFile => Err(error),
                _ => Ok(()),
            }
        })
    }
}
