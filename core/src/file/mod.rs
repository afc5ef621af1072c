//! MPI-IO on any POSIX file system.
//!
//! Every rank has its own descriptor and buffers nothing, so a write that has returned is in the kernel. A collective
//! call that changes the file or its state either succeeds on every rank or fails on all.

mod access;
mod channel;
mod coverage;
mod gathering;
mod hints;
mod independent;
mod mode;
mod pointer;
mod representation;
mod storage;
mod view;

use std::collections::BTreeSet;
use std::io::SeekFrom;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use access::{Direction, Position};
pub use hints::Lookup;
pub use mode::Mode;
pub use representation::{Converter, Data, Representation};
pub use view::View;

use crate::collective::Operation;
use crate::deadlock::Purpose;
use crate::{Class, Comm, Context, Rank, Result, error};
use channel::Channel;
use hints::Hints;
use pointer::SharedPointer;
use storage::{Storage, failure};

/// How much of a file is staged in memory at a time, outside collective access.
const STAGE_BYTES: usize = 1 << 20;

/// An open file. Clones are the same one.
#[derive(Clone)]
pub struct File(Arc<Shared>);

struct Shared {
    /// A duplicate, which carries only the file's messages.
    comm: Comm,
    calls: AtomicU32,
    mode: Mode,
    storage: Storage,
    pointer: SharedPointer,
    state: Mutex<State>,
}

struct State {
    view: Arc<View>,
    /// The individual pointer, in etypes.
    position: u64,
    atomic: bool,
    hints: Hints,
    /// The outcome of a split collective access that has not been ended.
    split: Option<(Direction, usize)>,
}

/// Removes a file. Not collective.
pub fn delete(name: &Path) -> Result<()> {
    let path = mode::without_prefix(name);
    std::fs::remove_file(path).map_err(|error| failure("delete", path, error))
}

/// A communicator of the same ranks. Ranks that are not in `MPI_File_open` with this one find that out here.
fn private_copy(comm: &Comm) -> Result<Comm> {
    let process = comm.process();
    let announcement = comm.broadcast_bytes(Operation::FileOpen, Rank(0), process.new_context().0.to_ne_bytes().into());
    let context = process.block_in(&Purpose::Call("MPI_File_open", comm.context()), announcement)?;
    Ok(Comm::new(process, Context(bytemuck::pod_read_unaligned(&context)), comm.group().clone(), None, None))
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
        let facts = |storage: &Storage| [u8::from(storage.is_local), u8::from(memory.is_some())];
        let facts = channel.share(storage.as_ref().map(facts).map_err(Clone::clone))?;
        let [is_local, all_joined] = [0, 1].map(|fact| facts.iter().all(|facts| facts[fact] != 0));

        let machines: BTreeSet<_> = comm.group().peers().map(|peer| comm.process().node_of(peer)).collect();
        let hints = channel
            .lead(|| Ok(Hints::new(is_local, machines.len(), channel.size()).updated(lookup, channel.size())))?;
        let position = if mode.append { size } else { 0 };
        let pointer = SharedPointer::new(ticket, memory.filter(|_| all_joined), &path, position);
        let state = Mutex::new(State { view: Arc::default(), position, atomic: false, hints, split: None });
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

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a collective call.
    fn channel(&self, name: &'static str) -> Channel {
        Channel::new(&self.0.comm, self.0.calls.fetch_add(1, Relaxed), name)
    }

    /// The file's own communicator, whose context its requests' errors carry.
    pub fn comm(&self) -> &Comm {
        &self.0.comm
    }

    fn require_writable(&self) -> Result<()> {
        if self.0.mode.write {
            Ok(())
        } else {
            Err(error!(ReadOnly, "{:?} was opened with MPI_MODE_RDONLY", self.0.storage.path))
        }
    }

    fn require_random_access(&self) -> Result<()> {
        if self.0.mode.sequential {
            let path = &self.0.storage.path;
            return Err(error!(
                UnsupportedOperation,
                "{path:?} was opened with MPI_MODE_SEQUENTIAL; use the shared pointer"
            ));
        }
        Ok(())
    }

    pub fn size(&self) -> Result<u64> {
        self.0.storage.size()
    }

    /// Collective.
    pub fn set_size(&self, size: u64) -> Result<()> {
        self.resize("MPI_File_set_size", size, Storage::set_size)
    }

    /// Collective. The file grows to at least `size`, all of it backed by storage.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        self.resize("MPI_File_preallocate", size, Storage::preallocate)
    }

    fn resize(&self, name: &'static str, size: u64, how: fn(&Storage, u64) -> Result<()>) -> Result<()> {
        self.require_writable().and(self.require_random_access())?;
        let channel = self.channel(name);
        channel.require_same(Ok(size), "the size")?;
        channel.lead(|| how(&self.0.storage, size))
    }

    /// Collective. Returns once every rank's writes are on the device.
    pub fn sync(&self) -> Result<()> {
        self.channel("MPI_File_sync").share(if self.0.mode.write { self.0.storage.sync() } else { Ok(()) }).map(drop)
    }

    pub fn is_atomic(&self) -> bool {
        self.state().atomic
    }

    /// Collective.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        self.channel("MPI_File_set_atomicity").require_same(Ok(u8::from(atomic)), "the atomicity")?;
        self.state().atomic = atomic;
        Ok(())
    }

    /// The hints in use.
    pub fn hints(&self) -> Vec<(&'static str, String)> {
        let name = ("filename", self.0.storage.path.to_string_lossy().into_owned());
        let pointer = ("weft_shared_pointer", if self.0.pointer.in_memory { "memory" } else { "file" }.into());
        self.state().hints.pairs().into_iter().chain([name, pointer]).collect()
    }

    /// Collective.
    pub fn set_hints(&self, lookup: Lookup<'_>) -> Result<()> {
        self.update_hints(&self.channel("MPI_File_set_info"), lookup)
    }

    fn update_hints(&self, channel: &Channel, lookup: Lookup<'_>) -> Result<()> {
        let old = self.state().hints;
        let hints = channel.lead(|| Ok(old.updated(lookup, channel.size())))?;
        self.state().hints = hints;
        Ok(())
    }

    pub fn view(&self) -> Arc<View> {
        self.state().view.clone()
    }

    /// Collective; a rank that could not make its view passes the error, and all fail. Both pointers go to zero. With
    /// `at_shared_pointer`, the view starts where that was, whatever its own displacement.
    pub fn set_view(&self, view: Result<View>, at_shared_pointer: bool, lookup: Lookup<'_>) -> Result<()> {
        let channel = self.channel("MPI_File_set_view");
        let name = |view: &View| channel::fingerprint(view.representation().name());
        channel.require_same(view.as_ref().map(name).map_err(Clone::clone), "the data representation")?;
        let old = channel.lead(|| self.0.pointer.update(|_| Ok(0)))?;
        self.update_hints(&channel, lookup)?;
        let view = if at_shared_pointer { view?.displaced(self.view().byte_offset(old)?) } else { view? };
        let mut state = self.state();
        (state.view, state.position) = (Arc::new(view), 0);
        Ok(())
    }

    /// The individual pointer, in etypes.
    pub fn position(&self) -> Result<u64> {
        self.require_random_access().map(|()| self.state().position)
    }

    pub fn shared_position(&self) -> Result<u64> {
        self.0.pointer.update(Ok)
    }

    pub fn seek(&self, to: SeekFrom) -> Result<()> {
        let position = self.resolve(to, self.position()?)?;
        self.state().position = position;
        Ok(())
    }

    /// Collective.
    pub fn seek_shared(&self, to: SeekFrom) -> Result<()> {
        self.require_random_access()?;
        let channel = self.channel("MPI_File_seek_shared");
        let target = match to {
            SeekFrom::Start(offset) => [0, offset as i64],
            SeekFrom::Current(offset) => [1, offset],
            SeekFrom::End(offset) => [2, offset],
        };
        channel.require_same(Ok(target), "where to seek to")?;
        channel.lead(|| self.0.pointer.update(|old| self.resolve(to, old))).map(drop)
    }

    fn resolve(&self, to: SeekFrom, current: u64) -> Result<u64> {
        let (base, offset) = match to {
            SeekFrom::Start(offset) => (offset, 0),
            SeekFrom::Current(offset) => (current, offset),
            SeekFrom::End(offset) => (self.view().end(self.size()?), offset),
        };
        let position = base.checked_add_signed(offset).filter(|position| i64::try_from(*position).is_ok());
        position.ok_or_else(|| error!(Arg, "a seek by {offset} from position {base} leaves the view"))
    }
}
