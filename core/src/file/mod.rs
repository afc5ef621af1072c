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
mod lock;
mod mode;
mod notice;
mod open;
mod pointer;
mod representation;
mod storage;
mod system;
mod view;

use std::io::SeekFrom;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

pub use access::{Direction, Position};
pub use hints::Lookup;
pub use mode::Mode;
pub use open::delete;
pub use representation::{Converter, Data, Representation};
pub use view::View;

use crate::sync::lock;
use crate::{Comm, Result, error};
use channel::Channel;
use hints::Hints;
use lock::Locking;
use pointer::SharedPointer;
use storage::Storage;

/// How much of a file is staged in memory at a time, outside collective access.
const STAGE_BYTES: usize = 1 << 20;

/// An open file. Clones are the same one.
#[derive(Clone)]
pub struct File(Arc<Shared>);

struct Shared {
    /// A duplicate, which carries only the file's messages.
    comm: Comm,
    spans_machines: bool,
    calls: AtomicU32,
    /// As the program gave it.
    name: String,
    mode: Mode,
    storage: Storage,
    pointer: SharedPointer,
    state: Mutex<State>,
}

struct State {
    view: Arc<View>,
    /// The individual pointer, in etypes.
    position: u64,
    locking: Locking,
    hints: Hints,
    /// The outcome of a split collective access that has not been ended.
    split: Option<(Direction, usize)>,
}

impl File {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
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

    /// Returns once this rank's writes are on the device, and its later reads see what other ranks have flushed. The
    /// standard calls it collective. It waits for no other rank, since programs for ROMIO call it on some ranks only.
    pub fn sync(&self) -> Result<()> {
        if self.0.mode.write {
            self.0.storage.sync()?;
        }
        self.0.storage.forget_cache()
    }

    pub fn is_atomic(&self) -> bool {
        self.state().locking.atomic
    }

    /// Collective.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        let possible = match atomic && self.0.spans_machines {
            true => self.0.storage.require_global_locks("atomic mode"),
            false => Ok(()),
        };
        self.channel("MPI_File_set_atomicity").require_same(possible.map(|()| u8::from(atomic)), "the atomicity")?;
        self.state().locking.atomic = atomic;
        Ok(())
    }

    /// The hints in use.
    pub fn hints(&self) -> Vec<(&'static str, String)> {
        let name = ("filename", self.0.name.clone());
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
        let facts = |view: &View| [channel::fingerprint(view.representation().name()), view.has_gaps().into()];
        let facts = channel.share(view.as_ref().map(facts).map_err(Clone::clone))?;
        channel::all_same(facts.iter().map(|[name, _]| name), "the data representation")?;
        let has_gaps = facts.iter().any(|[_, has_gaps]| *has_gaps != 0);
        self.state().locking.has_gaps = has_gaps;
        if has_gaps {
            self.0.storage.withdraw_notice();
        }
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
