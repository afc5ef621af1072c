//! Reads and writes: from a call's arguments to places in the file, and the choice of how to reach them.

use std::sync::Arc;

use super::channel::Channel;
use super::gathering::{Gathering, Summary};
use super::hints::Hints;
use super::lock::Locking;
use super::representation::staging;
use super::storage::Storage;
use super::view::Places;
use super::{Data, File, Representation, View, independent};
use crate::datatype::Buffer;
use crate::{Request, Result, Status, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Where an access starts. A pointer moves past all that was asked for, even if the file ends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// An offset in etypes.
    At(u64),
    Individual,
    /// The shared pointer. In a collective call the ranks' data lie in rank order.
    Shared,
}

/// An access whose place is settled.
struct Access {
    direction: Direction,
    data: Data,
    view: Arc<View>,
    offset: u64,
    /// Its bytes in the file.
    len: usize,
    locking: Locking,
    hints: Hints,
    /// The data in the file's representation, unless that is the native one.
    converted: Option<Vec<u8>>,
}

impl File {
    /// Reads or writes without the other ranks. Returns the bytes of `data` that were moved.
    pub fn access(&self, direction: Direction, position: Position, data: Data) -> Result<usize> {
        self.allows(direction, position)?;
        self.prepare(direction, position, data)?.run_alone(&self.0.storage)
    }

    /// The nonblocking form of [`File::access`]. The request is complete when this returns.
    pub fn start(&self, direction: Direction, position: Position, data: Data) -> Result<Request> {
        let status = Status { bytes: self.access(direction, position, data)?, ..Status::EMPTY };
        self.comm().spawn_task(async move { status })
    }

    /// The collective form of [`File::access`].
    pub fn access_all(&self, direction: Direction, position: Position, data: Data) -> Result<usize> {
        let channel = self.access_channel(direction, position)?;
        channel.block_on(self.begin_all(channel.clone(), direction, position, data)?)
    }

    /// The nonblocking form of [`File::access_all`], for any position but the shared pointer.
    pub fn start_all(&self, direction: Direction, position: Position, data: Data) -> Result<Request> {
        let access = self.begin_all(self.access_channel(direction, position)?, direction, position, data)?;
        let status = async { access.await.map(|bytes| Status { bytes, ..Status::EMPTY }) };
        self.comm().spawn_task(status)
    }

    /// The first half of a split collective access. It does all the work.
    pub fn begin_split(&self, direction: Direction, position: Position, data: Data) -> Result<()> {
        if self.state().split.is_some() {
            return Err(error!(Io, "a split collective access to {:?} has begun and not ended", self.0.storage.path));
        }
        let bytes = self.access_all(direction, position, data)?;
        self.state().split = Some((direction, bytes));
        Ok(())
    }

    pub fn end_split(&self, direction: Direction) -> Result<usize> {
        let begun = self.state().split.take_if(|(begun, _)| *begun == direction);
        let missing = || error!(Io, "no matching split collective access to {:?} has begun", self.0.storage.path);
        begun.map(|(_, bytes)| bytes).ok_or_else(missing)
    }

    fn access_channel(&self, direction: Direction, position: Position) -> Result<Channel> {
        self.allows(direction, position)?;
        let names = match position {
            // Other libraries let ranks mix these two forms in one call.
            Position::At(_) | Position::Individual => ["MPI_File_read_all", "MPI_File_write_all"],
            Position::Shared => ["MPI_File_read_ordered", "MPI_File_write_ordered"],
        };
        Ok(self.channel(names[direction as usize]))
    }

    fn begin_all(
        &self,
        channel: Channel,
        direction: Direction,
        position: Position,
        data: Data,
    ) -> Result<impl Future<Output = Result<usize>> + Send + use<>> {
        let position =
            if position == Position::Shared { Position::At(self.claim_in_order(&channel, &data)?) } else { position };
        let access = self.prepare(direction, position, data);
        let state = self.state();
        let is_user = matches!(state.view.representation(), Representation::User(_));
        let may_gather = channel.size() > 1 && state.hints.gathers() && !state.locking.atomic && !is_user;
        let file = self.clone();
        Ok(async move {
            let storage = &file.0.storage;
            channel.comm.check_collectives()?;
            if may_gather { run_together(&channel, storage, access).await } else { access?.run_alone(storage) }
        })
    }

    /// Moves the shared pointer past every rank's data, and returns where this rank's starts.
    fn claim_in_order(&self, channel: &Channel, data: &Data) -> Result<u64> {
        let view = self.view();
        let lengths = channel.share(view.representation().len(data).and_then(|len| view.etypes(len)))?;
        let start = channel.lead(|| self.0.pointer.update(|old| Ok(old.saturating_add(lengths.iter().sum()))))?;
        Ok(start.saturating_add(lengths[..channel.rank()].iter().sum()))
    }

    fn allows(&self, direction: Direction, position: Position) -> Result<()> {
        if position != Position::Shared {
            self.require_random_access()?;
        }
        match direction {
            Direction::Write => self.require_writable(),
            Direction::Read if self.0.mode.read => Ok(()),
            Direction::Read => Err(error!(Access, "{:?} was opened with MPI_MODE_WRONLY", self.0.storage.path)),
        }
    }

    #[inline(always)]
    fn prepare(&self, direction: Direction, position: Position, data: Data) -> Result<Access> {
        let state = self.state();
        let (view, locking, hints) = (state.view.clone(), state.locking, state.hints);
        // A representation may run the program's code.
        drop(state);
        let representation = view.representation();
        let len = representation.len(&data)?;
        let etypes = view.etypes(len)?;
        if direction == Direction::Write && len != 0 && view.is_empty() {
            return Err(error!(Type, "{len} bytes cannot be written through a view whose filetype has no data"));
        }
        let mut converted = (!matches!(representation, Representation::Native | Representation::Internal))
            .then(|| staging(len))
            .transpose()?;
        if let (Direction::Write, Some(bytes)) = (direction, &mut converted) {
            representation.encode(&data, bytes)?;
        }
        let past = |offset: u64| offset.saturating_add(etypes);
        let offset = match position {
            Position::At(offset) => offset,
            Position::Shared => self.0.pointer.update(|old| Ok(past(old)))?,
            Position::Individual => {
                let position = &mut self.state().position;
                std::mem::replace(position, past(*position))
            }
        };
        Ok(Access { direction, data, view, offset, len, locking, hints, converted })
    }
}

/// A rank whose call is bad still takes part, so that all fail and none is left waiting.
async fn run_together(channel: &Channel, storage: &Storage, access: Result<Access>) -> Result<usize> {
    let access = access.and_then(|access| access.within_file(storage));
    let summary = access.as_ref().map_err(Clone::clone).and_then(|access| Ok(Summary::of(&access.places()?)));
    let all = channel.agree(summary).await?;
    let mut access = access?;
    if !Summary::worth_gathering(&all) {
        return access.run_alone(storage);
    }
    let buffer = &access.buffer();
    let Access { direction, locking, hints, len, .. } = access;
    Gathering { channel, storage, locking, hints, direction, buffer }.run(&access.places()?, &all).await?;
    access.finish(len)
}

impl Access {
    #[inline]
    fn places(&self) -> Result<Places<'_>> {
        self.view.places(self.offset, self.len)
    }

    /// Cuts a read short where the file ends.
    fn within_file(mut self, storage: &Storage) -> Result<Self> {
        let Places { ascends, span, len, .. } = self.places()?;
        self.len = len;
        if self.direction == Direction::Read && ascends {
            let size = storage.size()?;
            if size < span.end {
                self.len = self.view.available(self.offset, len, size);
            }
        }
        Ok(self)
    }

    /// The bytes that go to the file or come from it.
    #[inline]
    fn buffer(&mut self) -> Buffer {
        match &mut self.converted {
            // SAFETY: both callers are done with the buffer before they finish the access, which owns the bytes.
            Some(bytes) => unsafe { Buffer::over(bytes) },
            None => self.data.buffer.clone(),
        }
    }

    #[inline(always)]
    fn run_alone(mut self, storage: &Storage) -> Result<usize> {
        let (buffer, places) = (self.buffer(), self.places()?);
        let moved = match self.direction {
            Direction::Read => independent::read(storage, &places, &buffer, self.locking)?,
            Direction::Write => independent::write(storage, &places, &buffer, self.locking).map(|()| buffer.len())?,
        };
        self.finish(moved)
    }

    /// Turns `moved` bytes of the file's representation into native ones.
    #[inline(always)]
    fn finish(self, moved: usize) -> Result<usize> {
        match (self.direction, self.converted) {
            (Direction::Write, _) => Ok(self.data.buffer.len()),
            (Direction::Read, Some(mut bytes)) => self.view.representation().decode(&self.data, &mut bytes, moved),
            (Direction::Read, None) => Ok(moved),
        }
    }
}
