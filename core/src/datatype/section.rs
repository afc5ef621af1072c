//! Fortran's array sections. A datatype applies to a section as if its elements lay side by side, so the buffer of a
//! call is a selection from the section's packed stream.

use std::ops::Range;

use super::compose::Composer;
use super::{Basic, Buffer, Datatype};
use crate::{Result, error};

impl Buffer {
    /// An array of `element`-byte elements. Each dimension is (count, stride in bytes), the fastest first.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    pub unsafe fn section(base: *mut u8, element: usize, dimensions: &[(usize, isize)]) -> Result<Self> {
        let (mut item, mut items) = (Datatype::basic(Basic::Byte).clone(), element);
        for &(count, stride) in dimensions {
            (item, items) = (Datatype::contiguous(items, &item)?.resized(0, stride)?, count);
        }
        item.bytes(items)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { Self::locate(base, items, &item) })
    }

    /// What `count` elements of `datatype` at byte `offset` would be, if this stream were contiguous memory.
    pub fn select(&self, offset: isize, count: usize, datatype: &Datatype) -> Result<Self> {
        let within = |at: isize, len: usize| {
            let start = usize::try_from(offset.saturating_add(at)).ok();
            let range = start.map(|start| start..start.saturating_add(len)).filter(|range| range.end <= self.len());
            range.ok_or_else(|| error!(Buffer, "the data reaches beyond the {} bytes of the array section", self.len()))
        };
        match datatype.bytes(count)? {
            0 => Ok(Self::empty()),
            len if datatype.dense => Ok(self.part(within(datatype.true_lower_bound, len)?)),
            len => self.gather(datatype.blocks(0..len).map(|(at, len)| within(at, len))),
        }
    }

    /// These ranges of the stream, one after another.
    pub(super) fn gather(&self, ranges: impl IntoIterator<Item = Result<Range<usize>>>) -> Result<Self> {
        let mut new = Composer::default();
        for range in ranges {
            let mut blocks = self.blocks(range?);
            while let Some(strip) = blocks.next_strip_below(isize::MAX) {
                new.blocks(strip.offset, strip.count, strip.stride, strip.len, Datatype::basic(Basic::Byte))?;
            }
        }
        // SAFETY: every block is part of this buffer, whose maker's promise covers it.
        Ok(unsafe { Self::locate(self.base(), 1, &new.finish(None)?) })
    }
}
