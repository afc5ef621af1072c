//! What waits in a connection's queue. It points to its data, which is copied only into the backend's buffer.

use std::ops::Range;

use smallvec::SmallVec;

use super::Route;
use super::frame::{HEADER, Header, kind};
use crate::Request;
use crate::datatype::{Buffer, copy};

/// Data in pieces is cut into at least this many, so that both sides copy at once.
const PIECES: usize = 8;

/// One frame, or a run of frames that carry data.
pub struct Outgoing {
    pub header: Header,
    /// Its own bytes, which come before any data.
    pub head: SmallVec<[u8; 80]>,
    data: Buffer,
    /// The part of the data that has not left.
    rest: Range<usize>,
    /// How much of it each frame takes; 0 until the route is known.
    piece: usize,
    /// An operation, and how much it is counted down once all of this has left.
    pub(super) counts_down: Option<(Request, usize)>,
}

impl Outgoing {
    /// One frame, with a copy of these parts as its body.
    #[inline(always)]
    pub fn control(header: Header, parts: &[&[u8]]) -> Self {
        let mut frame = Self::bare(header);
        frame.append_parts(parts);
        frame
    }

    #[inline(always)]
    pub(super) fn bare(header: Header) -> Self {
        Self { header, head: SmallVec::new(), data: Buffer::empty(), rest: 0..0, piece: usize::MAX, counts_down: None }
    }

    #[inline(always)]
    pub(super) fn append_parts(&mut self, parts: &[&[u8]]) {
        for part in parts.iter().filter(|part| !part.is_empty()) {
            // SAFETY: the part is only read, and only here.
            self.append(&unsafe { Buffer::from_raw(part.as_ptr().cast_mut(), part.len()) });
        }
    }

    /// Whether dropping it would do nothing.
    #[inline(always)]
    pub(super) fn owns_nothing(&self) -> bool {
        !self.head.spilled() && self.data.contiguous().is_some()
    }

    /// Adds a copy of `data` to the frame's own bytes.
    #[inline(always)]
    pub fn append(&mut self, data: &Buffer) {
        let (filled, length) = (self.head.len(), data.len());
        if length > self.head.capacity() - filled {
            self.head.reserve(length);
        }
        // SAFETY: there is room for that many bytes, and the copy fills them.
        unsafe {
            let end = self.head.as_mut_ptr().add(filled);
            match data.contiguous() {
                Some(first) => copy::block(first, end, length),
                None => Buffer::from_raw(end, length).copy_from(data),
            }
            self.head.set_len(filled + length);
        }
    }

    /// How much of its data has not left.
    #[inline]
    pub fn data_left(&self) -> usize {
        self.rest.len()
    }

    /// The same frame, with all of `data` at its end.
    #[inline]
    pub fn followed_by(self, data: &Buffer) -> Self {
        Self { data: data.clone(), rest: 0..data.len(), ..self }
    }

    /// As many frames as these bytes need.
    pub fn pieces(header: Header, data: &Buffer, rest: Range<usize>) -> Self {
        Self { header, head: SmallVec::new(), data: data.reading_ahead(&rest), rest, piece: 0, counts_down: None }
    }

    #[inline]
    pub fn counting_down(self, request: Request, amount: usize) -> Self {
        Self { counts_down: Some((request, amount)), ..self }
    }

    /// The bytes of the next frame, and whether it is the last.
    #[inline(always)]
    pub(super) fn next_frame(&mut self, route: &Route) -> (usize, bool) {
        let length = self.rest.len();
        if self.piece == 0 {
            self.piece = piece_for(length, route);
        }
        (HEADER + self.head.len() + length.min(self.piece), length <= self.piece)
    }

    /// Fills a frame of the size that `next_frame` gave.
    #[inline]
    pub(super) fn write(&mut self, frame: &mut [u8]) {
        let (head, data) = frame[HEADER..].split_at_mut(self.head.len());
        if !data.is_empty() {
            self.data.pack(self.rest.start, data);
            if self.header.kind == kind::DATA {
                self.header.word = self.rest.start as u64;
            }
            self.rest.start += data.len();
        }
        if !head.is_empty() {
            // SAFETY: that part of the frame was cut to this length.
            unsafe { copy::block(self.head.as_ptr(), head.as_mut_ptr(), head.len()) };
        }
        self.header.write(frame);
    }
}

#[inline(never)]
fn piece_for(length: usize, route: &Route) -> usize {
    let most = (length / PIECES).next_multiple_of(64).clamp(route.piece, route.largest_piece);
    // With pieces of one size, a backend that reuses its buffers in any order finds the same lines in the cache.
    let even = || length.div_ceil(length.div_ceil(most)).next_multiple_of(64).min(most);
    if length <= most { most } else { even() }
}
