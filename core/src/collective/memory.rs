//! The memory that algorithms work on. A [`View`] borrows from its owner, and a transfer borrows from its view, so the
//! compiler sees to it that scratch memory outlives every message that uses it.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::Range;

use crate::datatype::{Buffer, copy};
use crate::reduction::Reducer;
use crate::{Result, error};

/// A stretch of a packed stream.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// The first byte; or, in a noncontiguous buffer, its offset in the stream.
    start: *mut u8,
    len: usize,
    noncontiguous: Option<&'a Buffer>,
}

// SAFETY: the memory is a `Buffer`'s, which any thread may use, or belongs to the one schedule that holds the view.
unsafe impl Send for View<'_> {}
// SAFETY: as above.
unsafe impl Sync for View<'_> {}

impl<'a> View<'a> {
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0, noncontiguous: None };

    #[inline]
    pub fn of(buffer: &'a Buffer) -> Self {
        Self::contiguous(buffer).unwrap_or(Self {
            start: std::ptr::null_mut(),
            len: buffer.len(),
            noncontiguous: Some(buffer),
        })
    }

    #[inline]
    pub fn contiguous(buffer: &'a Buffer) -> Option<Self> {
        Some(Self { start: buffer.contiguous()?, len: buffer.len(), noncontiguous: None })
    }

    /// Blocks of one length that lie end to end, together.
    #[inline(always)]
    pub fn adjoining(blocks: &'a [Buffer]) -> Option<Self> {
        let Self { start, len, .. } = Self::contiguous(blocks.first()?)?;
        let mut end = start.wrapping_add(len);
        for block in &blocks[1..] {
            if block.len() != len || block.contiguous() != Some(end) {
                return None;
            }
            end = end.wrapping_add(len);
        }
        Some(Self { start, len: len * blocks.len(), noncontiguous: None })
    }

    pub fn of_bytes(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), noncontiguous: None }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// A noncontiguous buffer can be cut only between its elements.
    #[inline]
    pub fn part(self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len, "a part passes the end of its buffer");
        Self { start: self.start.wrapping_add(bytes.start), len: bytes.end - bytes.start, ..self }
    }

    #[inline]
    pub fn is(self, other: View<'_>) -> bool {
        self.start == other.start
            && self.noncontiguous.map(std::ptr::from_ref) == other.noncontiguous.map(std::ptr::from_ref)
    }

    /// The first byte of a view that is not noncontiguous.
    #[inline]
    pub fn pointer(self) -> *mut u8 {
        assert!(self.noncontiguous.is_none(), "noncontiguous data is staged first");
        self.start
    }

    /// It must not be used once the view's borrow has ended.
    #[inline]
    pub fn buffer(self) -> Buffer {
        match self.noncontiguous {
            // SAFETY: the view borrows this memory.
            None => unsafe { Buffer::from_raw(self.start, self.len) },
            Some(whole) => whole.part(self.start.addr()..self.start.addr() + self.len),
        }
    }

    /// Does nothing if both are the same memory.
    #[inline]
    pub fn copy_from(self, source: View<'_>) {
        #[inline(never)]
        fn noncontiguous(to: View<'_>, from: View<'_>) {
            to.buffer().copy_from(&from.buffer());
        }
        match (self.noncontiguous, source.noncontiguous) {
            _ if self.is(source) => {}
            // SAFETY: the views borrow that much memory.
            (None, None) => unsafe { copy::block(source.start, self.start, self.len.min(source.len)) },
            _ => noncontiguous(self, source),
        }
    }

    /// Sets this to `earlier op later`. It may be either of them.
    #[inline]
    pub fn combine(self, reducer: &Reducer, earlier: View<'_>, later: View<'_>) {
        assert!(self.len == earlier.len && self.len == later.len);
        if self.len > 0 {
            // SAFETY: all three have this length. Algorithms cut at whole elements, and use equal or disjoint parts.
            unsafe { reducer.combine(earlier.pointer(), later.pointer(), self.pointer(), self.len) }
        }
    }
}

/// The bytes that need no allocation.
const INLINE: usize = 64;

/// Memory for the length of a schedule, not initialized.
pub struct Scratch {
    inline: UnsafeCell<[MaybeUninit<u64>; INLINE / 8]>,
    heap: Vec<UnsafeCell<MaybeUninit<u8>>>,
    len: usize,
}

// SAFETY: one schedule owns it, and one thread at a time polls that.
unsafe impl Sync for Scratch {}

impl Scratch {
    #[inline]
    pub fn new(len: usize) -> Result<Self> {
        let mut heap = Vec::new();
        if len > INLINE && heap.try_reserve_exact(len).is_err() {
            return Err(error!(NoMem, "there is no memory for the {len} bytes that the collective needs for its work"));
        }
        Ok(Self { inline: UnsafeCell::new([MaybeUninit::uninit(); INLINE / 8]), heap, len })
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        let start = if self.len > INLINE { self.heap.as_ptr().cast_mut().cast() } else { self.inline.get().cast() };
        View { start, len: self.len, noncontiguous: None }
    }
}

/// A view as contiguous bytes: itself if it can be, and else a packed copy.
pub struct Stage<'a> {
    home: View<'a>,
    copy: Option<Box<Scratch>>,
}

impl<'a> Stage<'a> {
    /// With the data in it, if it is `filled`.
    #[inline]
    pub fn new(home: View<'a>, filled: bool) -> Result<Self> {
        #[inline(never)]
        fn copy(home: View<'_>, filled: bool) -> Result<Box<Scratch>> {
            let copy = Box::new(Scratch::new(home.len)?);
            if filled {
                copy.view().copy_from(home);
            }
            Ok(copy)
        }
        Ok(Self { home, copy: home.noncontiguous.map(|_| copy(home, filled)).transpose()? })
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        self.copy.as_ref().map_or(self.home, |copy| copy.view())
    }

    /// Brings what was written home.
    #[inline]
    pub fn finish(&self) {
        if let Some(copy) = &self.copy {
            self.home.copy_from(copy.view());
        }
    }
}

/// One view for each rank.
#[derive(Clone, Copy)]
pub enum Parts<'a> {
    /// Each has `each` bytes, and the first `longer` have `unit` more.
    Split {
        whole: View<'a>,
        each: usize,
        unit: usize,
        longer: usize,
    },
    /// Part `i` lies between bounds `i` and `i + 1`.
    Cut {
        whole: View<'a>,
        bounds: &'a [usize],
    },
    Listed(&'a [Buffer]),
    /// The same for everyone.
    Same(View<'a>),
}

impl<'a> Parts<'a> {
    #[inline(always)]
    pub fn even(whole: View<'a>, count: usize) -> Self {
        Self::Split { whole, each: whole.len / count.max(1), unit: 0, longer: 0 }
    }

    /// As nearly even as whole elements of `unit` bytes allow.
    pub fn split(whole: View<'a>, count: usize, unit: usize) -> Self {
        let elements = whole.len / unit;
        Self::Split { whole, each: elements / count * unit, unit, longer: elements % count }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> View<'a> {
        match *self {
            Self::Listed(blocks) => View::of(&blocks[index]),
            Self::Same(view) => view,
            Self::Split { whole, each, longer: 0, .. } => whole.part(index * each..(index + 1) * each),
            _ => self.span(index..index + 1),
        }
    }

    /// Where some parts lie in the whole.
    pub fn bytes(&self, parts: Range<usize>) -> Range<usize> {
        let bound = |index: usize| match *self {
            Self::Split { each, unit, longer, .. } => index * each + index.min(longer) * unit,
            Self::Cut { bounds, .. } => bounds[index],
            Self::Listed(_) | Self::Same(_) => unreachable!("these parts have no whole"),
        };
        bound(parts.start)..bound(parts.end)
    }

    /// Some parts of a whole, together.
    pub fn span(&self, parts: Range<usize>) -> View<'a> {
        let (Self::Split { whole, .. } | Self::Cut { whole, .. }) = self else {
            unreachable!("these parts have no whole")
        };
        whole.part(self.bytes(parts))
    }
}

/// The bounds of parts with these sizes, for [`Parts::Cut`].
pub fn bounds(sizes: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let ends = sizes.into_iter().scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}
