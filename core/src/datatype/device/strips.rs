//! Turns the strips of a plan into an accelerator's copies. Each takes microseconds to start, so they are kept few.

use std::ops::Range;

use super::OnDevice;
use crate::accelerator::{Copies, Direction, Rows, holds};
use crate::datatype::copy::{self, Side};
use crate::datatype::plan::Plan;
use crate::datatype::walk::{Strip, Visitor, walk};

/// A device sends the host about this many bytes in the time that it takes to start one more copy.
const BYTES_PER_START: usize = 16 << 10;
/// The most bytes that are fetched with their gaps. An allocation may have holes, but none that fits in so few.
const LONGEST_HULL: usize = 2 << 20;
/// So many copies run while the host does other work, which a fetch with gaps does not.
const FEW_STARTS: usize = 8;

/// A buffer of which some is on a device.
pub struct Layout<'a> {
    pub base: *mut u8,
    pub plan: &'a Plan,
    pub device: &'a OnDevice,
}

/// `count` rows of `width` bytes: where they lie in the buffer, and where packed.
#[derive(Clone, Copy)]
struct Piece {
    memory: Side,
    packed: Side,
    width: usize,
    count: usize,
}

impl Side {
    fn row(self, index: usize) -> *mut u8 {
        self.first.wrapping_offset(self.stride.wrapping_mul(index as isize))
    }
}

impl Piece {
    fn rows(self) -> impl Iterator<Item = Self> {
        let at = |side: Side, index| Side { first: side.row(index), ..side };
        (0..self.count).map(move |index| Self {
            memory: at(self.memory, index),
            packed: at(self.packed, index),
            count: 1,
            ..self
        })
    }

    /// The addresses from its lowest byte in the buffer to its highest.
    fn hull(&self) -> Range<usize> {
        let (first, last) = (self.memory.first.addr(), self.memory.row(self.count - 1).addr());
        first.min(last)..first.max(last) + self.width
    }

    /// Whether an accelerator takes it as one copy.
    fn ascends(&self) -> bool {
        self.count == 1 || self.memory.stride >= self.width as isize
    }

    fn descends(&self) -> bool {
        self.count > 1 && self.memory.stride <= -(self.width as isize)
    }

    /// How many copies it takes.
    fn starts(&self) -> usize {
        if self.ascends() || self.descends() { 1 } else { self.count }
    }

    /// The copy of a piece that ascends.
    fn as_copy<const PACK: bool>(&self) -> Rows {
        let (from, to) = if PACK { (self.memory, self.packed) } else { (self.packed, self.memory) };
        let pitch = |side: Side| if self.count == 1 { self.width } else { side.stride as usize };
        let Self { width, count, .. } = *self;
        Rows { to: to.first, from: from.first, width, count, to_pitch: pitch(to), from_pitch: pitch(from) }
    }

    /// # Safety
    /// Both sides are valid, and the host's.
    unsafe fn copy_on_host<const PACK: bool>(&self) {
        let (from, to) = if PACK { (self.memory, self.packed) } else { (self.packed, self.memory) };
        // SAFETY: the caller's promise.
        unsafe { copy::strided(from, to, self.width, self.count) };
    }

    /// # Safety
    /// The packed side is the host's, and writable.
    unsafe fn reverse_packed_rows(&self) {
        for index in 0..self.count / 2 {
            let (one, other) = (self.packed.row(index), self.packed.row(self.count - 1 - index));
            // SAFETY: the caller's promise, and packed rows do not overlap.
            unsafe { std::ptr::swap_nonoverlapping(one, other, self.width) };
        }
    }
}

struct Collector {
    base: *mut u8,
    packed: *mut u8,
    pieces: Vec<Piece>,
}

impl Visitor for Collector {
    fn visit(&mut self, strip: Strip, packed: usize, packed_stride: usize) {
        let memory = Side { first: self.base.wrapping_offset(strip.offset), stride: strip.stride };
        let packed = Side { first: self.packed.wrapping_add(packed), stride: packed_stride as isize };
        self.pieces.push(Piece { memory, packed, width: strip.len, count: strip.count });
    }
}

/// Copies to the host that are under way.
pub struct Download {
    copies: Copies,
    /// The pieces whose rows arrive in reverse order.
    reversed: Vec<Piece>,
}

// SAFETY: its pointers lead to a stage, which goes wherever it goes.
unsafe impl Send for Download {}

impl Download {
    pub fn wait(&mut self) {
        self.copies.wait();
        // SAFETY: the packed side is the stage, which the device is done with.
        self.reversed.drain(..).for_each(|piece| unsafe { piece.reverse_packed_rows() });
    }
}

impl Layout<'_> {
    fn pieces(&self, bytes: Range<usize>, packed: *mut u8) -> Vec<Piece> {
        let mut collector = Collector { base: self.base, packed, pieces: Vec::new() };
        walk(self.plan, bytes, &mut collector);
        collector.pieces
    }

    /// Starts to pack `bytes` of the stream into a stage.
    ///
    /// # Safety
    /// The stream has the bytes, and the stage has room for them until the result is dropped.
    pub unsafe fn download(&self, bytes: Range<usize>, stage: *mut u8) -> Download {
        // SAFETY: the caller's promise.
        let (copies, reversed) = unsafe { self.start::<true>(self.fetch_close_ones(self.pieces(bytes, stage))) };
        Download { copies, reversed }
    }

    /// Starts to unpack `bytes` of the stream from a stage, whose contents are then undefined.
    ///
    /// # Safety
    /// The stream has the bytes, and the stage holds them until the result is dropped.
    pub unsafe fn upload(&self, bytes: Range<usize>, stage: *mut u8) -> Copies {
        // SAFETY: the caller's promise.
        unsafe { self.start::<false>(self.pieces(bytes, stage)) }.0
    }

    /// Copies `bytes` of the stream to or from one block, and waits for that.
    ///
    /// # Safety
    /// Both have the bytes, in allocations of one device.
    pub unsafe fn copy_within_device<const PACK: bool>(&self, bytes: Range<usize>, block: *mut u8) {
        let mut copies = Vec::new();
        for piece in self.pieces(bytes, block) {
            add::<PACK>(&mut copies, piece);
        }
        let OnDevice { accelerator, allocation, .. } = self.device;
        // SAFETY: the caller's promise. Dropping the copies waits for them.
        unsafe { Copies::new(accelerator).start(allocation.device, Direction::WithinDevice, &copies) };
    }

    /// Packs small pieces that lie close together by fetching them with their gaps, and returns the others. Unpacking has
    /// no such way, since others may be writing to the gaps.
    unsafe fn fetch_close_ones(&self, pieces: Vec<Piece>) -> Vec<Piece> {
        let starts = |pieces: &[Piece]| pieces.iter().map(Piece::starts).sum::<usize>();
        if !self.device.has_all || starts(&pieces) <= FEW_STARTS {
            return pieces;
        }
        // Any two blocks of one length make a strip, however far apart they are.
        let (short, mut pieces): (Vec<_>, Vec<_>) = pieces.into_iter().partition(|piece| piece.count <= 3);
        pieces.extend(short.into_iter().flat_map(Piece::rows));
        pieces.sort_unstable_by_key(|piece| piece.hull().start);
        let (mut rest, mut others) = (&pieces[..], Vec::new());
        while let Some(mut hull) = rest.first().map(Piece::hull) {
            let close = rest.iter().take_while(|piece| piece.hull().end - hull.start <= LONGEST_HULL).count();
            let (group, later) = rest.split_at(close.max(1));
            hull.end = group.iter().fold(hull.end, |end, piece| end.max(piece.hull().end));
            if starts(group) > FEW_STARTS && hull.len() <= LONGEST_HULL.min(starts(group) * BYTES_PER_START) {
                // SAFETY: the caller's promise, and the hull lies in the allocation.
                unsafe { self.fetch_with_gaps(group, hull) };
            } else {
                others.extend_from_slice(group);
            }
            rest = later;
        }
        others
    }

    unsafe fn fetch_with_gaps(&self, pieces: &[Piece], hull: Range<usize>) {
        let (OnDevice { accelerator, allocation, .. }, width) = (self.device, hull.len());
        let mut fetched = Vec::<u8>::with_capacity(width);
        let (to, from) = (fetched.as_mut_ptr(), self.base.with_addr(hull.start));
        // SAFETY: the allocation has the hull, and the vector has room for it. Dropping the copies waits for them, after
        // which each piece lies in the vector as it does on the device.
        unsafe {
            let all = Rows { to, from, width, count: 1, to_pitch: width, from_pitch: width };
            Copies::new(accelerator).start(allocation.device, Direction::ToHost, &[all]);
            for piece in pieces {
                let memory = Side { first: to.add(piece.memory.first.addr() - hull.start), ..piece.memory };
                Piece { memory, ..*piece }.copy_on_host::<true>();
            }
        }
    }

    /// Starts the copies between pieces and a stage. Returns them, and the pieces that they leave reversed in the stage.
    unsafe fn start<const PACK: bool>(&self, mut pieces: Vec<Piece>) -> (Copies, Vec<Piece>) {
        let OnDevice { accelerator, mut allocation, has_all, .. } = *self.device;
        let direction = if PACK { Direction::ToHost } else { Direction::ToDevice };
        let (mut copies, mut batch, mut reversed) = (Copies::new(accelerator), Vec::new(), Vec::new());
        pieces.reverse();
        while let Some(mut piece) = pieces.pop() {
            if !has_all && !holds(&allocation, &piece.hull()) {
                // Any two blocks of one length make a strip, wherever they lie.
                let found = accelerator.classify(piece.memory.first.addr());
                if piece.count > 1 && !found.is_some_and(|found| holds(&found, &piece.hull())) {
                    pieces.extend(piece.rows());
                    continue;
                }
                let Some(found) = found else {
                    // SAFETY: the row is the host's, and the caller vouches for both sides.
                    unsafe { piece.copy_on_host::<PACK>() };
                    continue;
                };
                if found.device != allocation.device {
                    // SAFETY: the caller's promise.
                    unsafe { copies.start(allocation.device, direction, &std::mem::take(&mut batch)) };
                }
                allocation = found;
            }
            if piece.descends() {
                if PACK {
                    reversed.push(piece)
                } else {
                    // SAFETY: the stage is the host's, and these rows of it are not being copied.
                    unsafe { piece.reverse_packed_rows() }
                }
                piece.memory = Side { first: piece.memory.row(piece.count - 1), stride: -piece.memory.stride };
            }
            add::<PACK>(&mut batch, piece);
        }
        // SAFETY: the caller's promise.
        unsafe { copies.start(allocation.device, direction, &batch) };
        (copies, reversed)
    }
}

fn add<const PACK: bool>(copies: &mut Vec<Rows>, piece: Piece) {
    if piece.ascends() {
        copies.push(piece.as_copy::<PACK>());
    } else {
        copies.extend(piece.rows().map(|row| row.as_copy::<PACK>()));
    }
}
