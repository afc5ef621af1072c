//! What one rank has recorded, as plain data. While the rank runs, that lies in a [`Store`], which Weft's `mpiexec` can
//! still read after the rank has been killed. A [`Record`] is a copy of the parts in use.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, cast_slice_mut, pod_collect_to_vec, pod_read_unaligned};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use rustix::process::{Resource, getrlimit};

/// A count, bytes and nanoseconds.
pub type Totals = [u64; 3];

/// Where a string starts in the text. 0 is the empty one.
pub type Name = u32;

/// All times are nanoseconds on the monotonic clock of the rank's machine.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// How many elements each [`Part`] holds, and has room for.
    used: [u64; 4],
    room: [u64; 4],
    pub began: u64,
    pub ended: u64,
    /// What to add to a time to get that of the wall clock.
    pub to_wall_clock: u64,
    /// The time between calls, and when the present such stretch began; 0 while there is none.
    pub outside: u64,
    pub outside_since: u64,
    /// The same for the time that `MPI_Pcontrol` has excluded.
    pub paused: u64,
    pub paused_since: u64,
    /// Events that found no room even after merging.
    pub dropped: u64,
    /// Calls within a stretch of this length may have been merged.
    pub resolution: u64,
    /// On rank 0, the path of the trace.
    pub trace_path: Name,
    pub wishes: u16,
    /// Whether `MPI_Finalize` has brought the record to rank 0.
    pub published: u16,
}

/// What a [`Row`] counts.
pub mod kind {
    /// The calls of one name at one site; those that were collective.
    pub const CALL: u32 = 0;
    pub const COLLECTIVE: u32 = 1;
    /// The program's messages that took the route of this name; all that the backend of this name carried.
    pub const ROUTE: u32 = 2;
    pub const BACKEND: u32 = 3;
    /// The program's messages to a rank, and the time that its calls waited for that rank.
    pub const PEER: u32 = 4;

    /// What an `Event` is.
    pub const NOTHING: u32 = 0;
    pub const SLICE: u32 = 1;
    pub const ARROW_START: u32 = 2;
    pub const ARROW_END: u32 = 3;
    /// The message came while its thread was not in a call.
    pub const ARROW_END_AT_NEXT_CALL: u32 = 4;
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    pub kind: u32,
    pub name: Name,
    /// A stack, in the words of `launch::stack`.
    pub site: Name,
    pub peer: u32,
    pub totals: Totals,
}

/// One call, a run of calls, or one end of a message's arrow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Event {
    pub kind: u32,
    /// Empty for a run of different calls.
    pub name: Name,
    pub thread: u32,
    /// The index of the call's [`Row`].
    pub row: u32,
    /// One more than the rank at the other end of the call's message, or 0. Of an arrow, its sender.
    pub peer: u32,
    pub tag: i32,
    pub start: u64,
    pub end: u64,
    /// Of an arrow, the sender's serial number for the message.
    pub bytes: u64,
    pub calls: u64,
    /// The part of a run that was spent within its calls.
    pub busy: u64,
}

const _: () = assert!(size_of::<Event>() == 64, "the help of WEFT_TRACE_EVENTS gives this size");

/// The arrays that follow the header, in this order.
#[derive(Clone, Copy)]
pub enum Part {
    /// For each thread, the call that it is in.
    Calls,
    Rows,
    Events,
    Text,
}

const ELEMENT_SIZES: [u64; 4] = [size_of::<Event>() as u64, size_of::<Row>() as u64, size_of::<Event>() as u64, 1];

/// Where a part starts if the parts hold these numbers of elements. The part after the last is the end.
fn offset(counts: &[u64; 4], part: usize) -> u64 {
    let sizes = counts.iter().zip(ELEMENT_SIZES).take(part).map(|(count, size)| count.saturating_mul(size));
    sizes.fold(size_of::<Header>() as u64, u64::saturating_add)
}

/// A mapping with room for all that the rank may record. Only the pages in use take memory.
pub struct Store {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the store alone reaches its mapping.
unsafe impl Send for Store {}

impl Store {
    /// With `shared`, also returns a file that holds the same bytes, unless `ulimit -f` forbids one so large.
    pub fn new(ranks: u32, events: usize, shared: bool) -> io::Result<(Self, Option<OwnedFd>)> {
        let room = [4096, u64::from(ranks) + (1 << 15), events as u64, 4 << 20];
        let length = offset(&room, 4);
        let fits = getrlimit(Resource::Fsize).current.is_none_or(|limit| length <= limit);
        let file = (shared && fits).then(|| memfd_create(c"weft-record", MemfdFlags::CLOEXEC)).transpose()?;
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        let start = unsafe {
            match &file {
                Some(file) => ftruncate(file, length)
                    .and_then(|()| mmap(anywhere, length as usize, access, MapFlags::SHARED, file, 0)),
                None => mmap_anonymous(anywhere, length as usize, access, MapFlags::PRIVATE | MapFlags::NORESERVE),
            }
        };
        let mut store =
            Self { start: NonNull::new(start?.cast()).expect("a mapping is not null"), length: length as usize };
        (store.header().room, store.header().used[Part::Text as usize]) = (room, 1);
        Ok((store, file))
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping lasts as long as this value, and no other process writes to it.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }

    pub fn header(&mut self) -> &mut Header {
        bytemuck::from_bytes_mut(&mut self.bytes()[..size_of::<Header>()])
    }

    fn elements<T: Pod>(&mut self, part: Part, count: u64) -> &mut [T] {
        let start = offset(&self.header().room, part as usize) as usize;
        cast_slice_mut(&mut self.bytes()[start..][..count as usize * size_of::<T>()])
    }

    /// The elements in use. `T` is the part's type.
    pub fn part<T: Pod>(&mut self, part: Part) -> &mut [T] {
        let used = self.header().used[part as usize];
        self.elements(part, used)
    }

    pub fn room(&mut self, part: Part) -> usize {
        self.header().room[part as usize] as usize
    }

    /// Returns the index of the first of them, or `None` if they do not fit.
    pub fn append<T: Pod>(&mut self, part: Part, more: &[T]) -> Option<u32> {
        let old = self.header().used[part as usize];
        let new = Some(old + more.len() as u64).filter(|new| *new <= self.header().room[part as usize])?;
        self.elements(part, new)[old as usize..].copy_from_slice(more);
        self.header().used[part as usize] = new;
        Some(old as u32)
    }

    pub fn clear(&mut self, part: Part) {
        self.header().used[part as usize] = 0;
    }

    /// The empty name, if there is no room.
    pub fn add_name(&mut self, text: &[u8]) -> Name {
        self.append(Part::Text, &[text, b"\0"].concat()).unwrap_or(0)
    }

    pub fn copy(&mut self) -> Record {
        let bytes = self.bytes();
        let read = |offset: u64, length: usize| Some(bytes.get(offset as usize..)?.get(..length)?.to_vec());
        Record::read(read).expect("a store holds a whole record")
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's, and nothing borrows from it now.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.length) };
    }
}

pub struct Record {
    pub(crate) header: Header,
    pub(crate) calls: Vec<Event>,
    pub(crate) rows: Vec<Row>,
    pub(crate) events: Vec<Event>,
    text: Vec<u8>,
}

impl Record {
    /// What a rank that ended at the time `ended` has left in its store's file, unless `MPI_Finalize` has published it.
    pub fn salvage(file: impl AsFd, ended: u64) -> Option<Self> {
        let file = std::fs::File::from(file.as_fd().try_clone_to_owned().ok()?);
        let size = file.metadata().ok()?.len();
        let read = |offset: u64, length: usize| {
            let mut bytes = (offset.checked_add(length as u64)? <= size).then(|| vec![0; length])?;
            std::os::unix::fs::FileExt::read_exact_at(&file, &mut bytes, offset).ok().map(|()| bytes)
        };
        let mut record = Self::read(read).filter(|record| record.header.published == 0)?;
        let Self { header, calls, rows, events, .. } = &mut record;
        header.ended = ended;
        if header.outside_since != 0 {
            header.outside += ended.saturating_sub(header.outside_since);
        }
        // The calls that never returned are what a job that hung has to show.
        for call in calls.iter().filter(|call| call.kind == kind::SLICE) {
            let end = ended.max(call.start);
            rows.get_mut(call.row as usize).into_iter().for_each(|row| add(&mut row.totals, [1, 0, end - call.start]));
            events.push(Event { end, ..*call });
        }
        Some(record)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let used = [self.calls.len(), self.rows.len(), self.events.len(), self.text.len()].map(|count| count as u64);
        let header = Header { used, room: used, ..self.header };
        [bytes_of(&header), cast_slice(&self.calls), cast_slice(&self.rows), cast_slice(&self.events), &self.text]
            .concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Self::read(|offset, length| Some(bytes.get(offset as usize..)?.get(..length)?.to_vec()))
    }

    /// The rank may have overwritten its record with anything.
    fn read(read: impl Fn(u64, usize) -> Option<Vec<u8>>) -> Option<Self> {
        let header: Header = pod_read_unaligned(&read(0, size_of::<Header>())?);
        let part = |part: Part| {
            let part = part as usize;
            read(offset(&header.room, part), header.used[part].checked_mul(ELEMENT_SIZES[part])? as usize)
        };
        Some(Self {
            header,
            calls: pod_collect_to_vec(&part(Part::Calls)?),
            rows: pod_collect_to_vec(&part(Part::Rows)?),
            events: pod_collect_to_vec(&part(Part::Events)?),
            text: part(Part::Text)?,
        })
    }

    pub(crate) fn name(&self, name: Name) -> &str {
        let text = std::ffi::CStr::from_bytes_until_nul(self.text.get(name as usize..).unwrap_or_default());
        text.ok().and_then(|text| text.to_str().ok()).unwrap_or_default()
    }

    /// How long the rank was recorded for.
    pub(crate) fn run_time(&self) -> u64 {
        let Header { began, ended, paused, paused_since, .. } = self.header;
        (if paused_since != 0 { paused_since } else { ended }).saturating_sub(began).saturating_sub(paused)
    }

    /// What to add to the rank's times, wrapping around, to get those of its host's wall clock.
    pub fn to_wall_clock(&self) -> u64 {
        self.header.to_wall_clock
    }
}

pub fn add(totals: &mut Totals, more: Totals) {
    totals.iter_mut().zip(more).for_each(|(total, more)| *total = total.saturating_add(more));
}
