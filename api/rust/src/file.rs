//! Files that the ranks of a communicator have open together.
//!
//! The core's view of a file is plain bytes, except during a call on a block of an array.

use std::path::Path;

use weft_core::datatype::{Basic, Buffer, Datatype, Order, Recipe};
use weft_core::error;
use weft_core::file::{self, Direction, Mode, Position, Representation, View};

use crate::data::{Room, packed, reading, writing};
use crate::kind::{KindOf, With};
use crate::{Comm, Result};

/// A file that all ranks of a communicator have opened.
///
/// Offsets count bytes. Elements lie in the file as they do in a message: in this machine's byte order, without padding.
/// When a collective write returns, all ranks' data is written; if it fails on one rank, it fails on all.
///
/// [`close`](Self::close) is collective, and reports errors. A file that is merely dropped is closed without waiting.
///
/// ```
/// weft::threads(2, |world| {
/// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
///     let mut file = world.create_file(&path)?;
///     let end = file.write_in_order(&[world.rank() as f64; 100], 0)?;
///     assert_eq!(end, 1600);
///     file.close()?;
/// # world.barrier()?; std::fs::remove_file(&path).ok();
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct File {
    core: file::File,
    /// A duplicate, on which the ranks agree about outcomes.
    pub(crate) comm: Comm,
}

/// One rank's part of an array that lies in the file from `offset` on, last axis fastest.
pub(crate) struct Block<'a> {
    pub offset: u64,
    pub whole: &'a [usize],
    pub start: &'a [usize],
    pub shape: &'a [usize],
    /// The bytes of an element.
    pub element: usize,
}

fn no_hints(_: &str) -> Option<String> {
    None
}

fn byte() -> &'static Datatype {
    Datatype::basic(Basic::Byte)
}

fn as_data(buffer: Buffer) -> file::Data {
    file::Data { address: buffer.base().addr(), buffer, datatype: byte().clone() }
}

/// # Files
impl Comm {
    /// Opens a file for reading. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let mut magic = [0u8; 4];
    ///     world.open_file(std::env::current_exe()?)?.read_at(&mut magic, 0)?;
    ///     assert_eq!(&magic, b"\x7fELF");
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn open_file(&self, path: impl AsRef<Path>) -> Result<File> {
        self.open_as("open_file", path.as_ref(), Mode { read: true, ..Mode::default() })
    }

    /// Makes a file, or empties one that exists, and opens it for reading and writing. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     assert_eq!(world.create_file(&path)?.size()?, 0);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn create_file(&self, path: impl AsRef<Path>) -> Result<File> {
        let file = self.open_as("create_file", path.as_ref(), File::EDITING)?;
        self.call("create_file", || file.core.set_size(0)).map(|()| file)
    }

    /// Like [`create_file`](Self::create_file), but a file that exists keeps its contents.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let end = world.create_file(&path)?.write_in_order(b"first", 0)?;
    ///     assert_eq!(world.edit_file(&path)?.size()?, end);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn edit_file(&self, path: impl AsRef<Path>) -> Result<File> {
        self.open_as("edit_file", path.as_ref(), File::EDITING)
    }

    fn open_as(&self, call: &'static str, path: &Path, mode: Mode) -> Result<File> {
        self.call(call, || {
            Ok(File { core: file::File::open(&self.core, path, mode, &no_hints)?, comm: self.child(self.core.dup()?) })
        })
    }
}

impl File {
    const EDITING: Mode = Mode {
        read: true,
        write: true,
        create: true,
        exclusive: false,
        delete_on_close: false,
        sequential: false,
        append: false,
    };

    /// How many bytes the file has.
    ///
    /// ```
    /// weft::threads(1, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let file = world.create_file(&path)?;
    ///     file.write_at(&[0u32], 8)?;
    ///     assert_eq!(file.size()?, 12);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn size(&self) -> Result<u64> {
        self.comm.call("size", || self.core.size())
    }

    /// Cuts the file short, or lengthens it with zeroes. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let mut file = world.create_file(&path)?;
    ///     file.set_size(4096)?;
    ///     assert_eq!(file.size()?, 4096);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn set_size(&mut self, bytes: u64) -> Result<()> {
        self.comm.call("set_size", || self.core.set_size(bytes))
    }

    /// Returns once every rank's writes are on the device, and visible to all. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let (mut file, mut theirs) = (world.create_file(&path)?, [0]);
    ///     file.write_at(&[world.rank() + 1], 8 * world.rank() as u64)?;
    ///     file.sync()?;
    ///     file.read_at(&mut theirs, 8 - 8 * world.rank() as u64)?;
    ///     assert_eq!(theirs, [2 - world.rank()]);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn sync(&mut self) -> Result<()> {
        // The core's call waits for no rank. The first flushes this one's writes, and the second shows the others'.
        let sync = || self.comm.call("sync", || self.core.sync());
        self.agree("sync", sync()).and_then(|()| sync())
    }

    /// Closes the file, once every rank has called this.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let file = world.create_file(&path)?;
    ///     file.write_at(&[7u8], world.rank() as u64)?;
    ///     file.close()?;
    ///     assert_eq!(std::fs::read(&path)?, [7, 7]);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn close(self) -> Result<()> {
        self.comm.call("close", || self.core.close())
    }

    /// Writes `data` at `offset`, without the other ranks.
    ///
    /// ```
    /// weft::threads(1, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     world.create_file(&path)?.write_at(b"weft", 2)?;
    ///     assert_eq!(std::fs::read(&path)?, b"\0\0weft");
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn write_at<T>(self: &With<Self, T, impl KindOf<T>>, data: &[T], offset: u64) -> Result<()> {
        // SAFETY: the write is over when this returns.
        let data = as_data(unsafe { reading(data) });
        self.comm.call("write_at", || self.core.access(Direction::Write, Position::At(offset), data).map(drop))
    }

    /// Fills `room` from `offset` on, without the other ranks. Returns how many whole elements it read, which are fewer
    /// than `room` holds only if the file ends first.
    ///
    /// ```
    /// weft::threads(1, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let (file, mut room) = (world.create_file(&path)?, [0u16; 8]);
    ///     file.write_at(&[1u16, 2, 3], 0)?;
    ///     assert_eq!((file.read_at(&mut room, 2)?, room[0]), (2, 2));
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn read_at<T>(self: &With<Self, T, impl KindOf<T>>, room: &mut [T], offset: u64) -> Result<usize> {
        let read = |room| self.core.access(Direction::Read, Position::At(offset), as_data(room));
        // SAFETY: the read and its check are over when this returns.
        let bytes = self.comm.fill("read_at", unsafe { writing(room) }, read)?;
        Ok(bytes.checked_div(packed::<T, _>()).unwrap_or(room.len()))
    }

    /// The collective form of [`write_at`](Self::write_at). Each rank has its own data and offset.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     world.create_file(&path)?.write_at_all(&[world.rank() as u8], 1 - world.rank() as u64)?;
    ///     assert_eq!(std::fs::read(&path)?, [1, 0]);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn write_at_all<T>(self: &mut With<Self, T, impl KindOf<T>>, data: &[T], offset: u64) -> Result<()> {
        // SAFETY: the write is over when this returns.
        self.write_all_as("write_at_all", unsafe { reading(data) }, offset)
    }

    /// The collective form of [`read_at`](Self::read_at).
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let (mut file, mut theirs) = (world.create_file(&path)?, [9u8]);
    ///     file.write_in_order(&[world.rank() as u8], 0)?;
    ///     file.read_at_all(&mut theirs, 1 - world.rank() as u64)?;
    ///     assert_eq!(theirs, [1 - world.rank() as u8]);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn read_at_all<T>(self: &mut With<Self, T, impl KindOf<T>>, room: &mut [T], offset: u64) -> Result<usize> {
        let read = |room| self.core.access_all(Direction::Read, Position::At(offset), as_data(room));
        // SAFETY: the read and its check are over when this returns.
        let bytes = self.comm.fill("read_at_all", unsafe { writing(room) }, read)?;
        Ok(bytes.checked_div(packed::<T, _>()).unwrap_or(room.len()))
    }

    /// Writes everyone's `data`, of any lengths, end to end in the order of the ranks from `offset` on. Returns where
    /// it ends. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let end = world.create_file(&path)?.write_in_order(["one ", "and two"][world.rank()].as_bytes(), 0)?;
    ///     assert_eq!((end, std::fs::read_to_string(&path)?.as_str()), (11, "one and two"));
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn write_in_order<T>(self: &mut With<Self, T, impl KindOf<T>>, data: &[T], offset: u64) -> Result<u64> {
        // SAFETY: the write is over when this returns.
        let (call, data) = ("write_in_order", unsafe { reading(data) });
        let _span = self.comm.job.process.observe(call, None);
        let all = self.comm.allgather_as(call, [offset, data.len() as u64])?;
        if let Some([other, _]) = all.iter().find(|[other, _]| *other != offset) {
            return Err(self
                .comm
                .job
                .failed(call, error!(NotSame, "the ranks pass different offsets, {offset} and {other}")));
        }
        let end_of = |ranks: usize| all[..ranks].iter().fold(offset, |end, [_, bytes]| end.saturating_add(*bytes));
        self.write_all_as(call, data, end_of(self.comm.rank())).map(|()| end_of(all.len()))
    }

    /// Writes this rank's block of a distributed array. Collective.
    ///
    /// The array has the shape `whole`, and lies in the file from `offset` on, last axis fastest. The block begins at the
    /// indices `start`, has the given `shape`, and lies in `data` in that same order. It may be empty.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let column = [world.rank() as u8; 3];
    ///     world.create_file(&path)?.write_block(&column, 0, &[3, 2], &[0, world.rank()], &[3, 1])?;
    ///     assert_eq!(std::fs::read(&path)?, [0, 1, 0, 1, 0, 1]);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn write_block<T>(
        self: &mut With<Self, T, impl KindOf<T>>,
        data: &[T],
        offset: u64,
        whole: &[usize],
        start: &[usize],
        shape: &[usize],
    ) -> Result<()> {
        let block = Block { offset, whole, start, shape, element: packed::<T, _>() };
        // SAFETY: the write is over when this returns.
        self.write_part("write_block", unsafe { reading(data) }, block)
    }

    /// Reads a block of an array, as [`write_block`](Self::write_block) writes one. The ranks need not divide it as its
    /// writers did. It is an error if the file ends before the array does. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let (mut file, mut row) = (world.create_file(&path)?, [9u8; 2]);
    ///     file.write_block(&[world.rank() as u8; 2], 0, &[2, 2], &[0, world.rank()], &[2, 1])?;
    ///     file.read_block(&mut row, 0, &[2, 2], &[world.rank(), 0], &[1, 2])?;
    ///     assert_eq!(row, [0, 1]);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn read_block<T>(
        self: &mut With<Self, T, impl KindOf<T>>,
        room: &mut [T],
        offset: u64,
        whole: &[usize],
        start: &[usize],
        shape: &[usize],
    ) -> Result<()> {
        let block = Block { offset, whole, start, shape, element: packed::<T, _>() };
        // SAFETY: the read and its check are over when this returns.
        self.read_part("read_block", unsafe { writing(room) }, block)
    }

    fn write_all_as(&self, call: &'static str, data: Buffer, offset: u64) -> Result<()> {
        let written =
            self.comm.call(call, || self.core.access_all(Direction::Write, Position::At(offset), as_data(data)));
        self.agree(call, written.map(drop))
    }

    pub(crate) fn write_part(&mut self, call: &'static str, data: Buffer, block: Block<'_>) -> Result<()> {
        let view = block.view(data.len()).map(|(view, _)| view);
        self.agree(call, self.comm.call(call, || self.through(view, Direction::Write, data)))
    }

    pub(crate) fn read_part(&mut self, call: &'static str, room: Room, block: Block<'_>) -> Result<()> {
        let view = block.view(room.buffer.len()).and_then(|(view, end)| match self.core.size()? {
            size if size < end => Err(error!(Io, "the file has {size} bytes, but the array ends at byte {end}")),
            _ => Ok(view),
        });
        self.agree(call, self.comm.fill(call, room, |room| self.through(view, Direction::Read, room)))
    }

    /// One collective access through a view. If any rank has none, all fail.
    fn through(&self, view: weft_core::Result<View>, direction: Direction, buffer: Buffer) -> weft_core::Result<()> {
        self.core.set_view(view, false, &no_hints)?;
        let accessed = self.core.access_all(direction, Position::At(0), as_data(buffer));
        accessed.and(self.core.set_view(Ok(View::default()), false, &no_hints))
    }

    /// Waits for all ranks, and fails on each if any has failed.
    fn agree(&self, call: &'static str, own: Result<()>) -> Result<()> {
        let failures = self.comm.allgather_as(call, own.is_err());
        match own.and(failures)?.iter().position(|failed| *failed) {
            Some(rank) => Err(self.comm.job.failed(call, error!(Io, "it failed on rank {rank}"))),
            None => Ok(()),
        }
    }
}

impl std::fmt::Debug for File {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("File").field("comm", &self.comm).finish_non_exhaustive()
    }
}

impl Block<'_> {
    /// The view that shows only the block, which must have `bytes` bytes; and where the whole array ends.
    fn view(&self, bytes: usize) -> weft_core::Result<(View, u64)> {
        let &Self { offset, whole, start, shape, element } = self;
        if start.len() != whole.len() || shape.len() != whole.len() {
            return Err(error!(
                Arg,
                "the array {whole:?}, the start {start:?} and the block {shape:?} differ in their axes"
            ));
        }
        let (sizes, subsizes, starts) = (whole.to_vec(), shape.to_vec(), start.to_vec());
        let old = Datatype::contiguous(element, byte())?;
        let tile = Datatype::new(Recipe::Subarray { sizes, subsizes, starts, order: Order::C, old })?;
        if tile.size() != bytes {
            return Err(error!(
                Count,
                "the slice has {} elements, which is no block of {shape:?}",
                bytes / element.max(1)
            ));
        }
        let end = offset.saturating_add(tile.extent() as u64);
        Ok((View::new(offset, byte(), &tile, Representation::Native)?, end))
    }
}
