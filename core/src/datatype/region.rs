//! Datatypes as regions of a file: whether their blocks ascend, and cutting a stream of blocks at a displacement.

use super::compose::Composer;
use super::plan::Plan;
use super::{Basic, Blocks, Datatype};
use crate::Result;

/// Where an element's data starts and ends, if each block lies after the one before.
fn ascent(plan: &Plan) -> Option<(isize, isize)> {
    let mut whole: Option<(isize, isize)> = None;
    for run in &plan.runs {
        let (start, end) = run.item.as_deref().map_or(Some((0, run.len as isize)), ascent)?;
        let last = run.offset + run.stride * (run.count as isize - 1);
        if (run.count > 1 && run.stride < end - start) || whole.is_some_and(|(_, end)| run.offset + start < end) {
            return None;
        }
        whole = Some((whole.map_or(run.offset + start, |(start, _)| start), last + end));
    }
    whole.or(Some((0, 0)))
}

impl Datatype {
    /// Whether the blocks of one element ascend without overlap.
    pub(crate) fn ascends(&self) -> bool {
        self.dense || ascent(self.plan()).is_some()
    }

    /// A type of bytes with these blocks, given as (displacement, length).
    pub(crate) fn of_blocks(blocks: impl Iterator<Item = (isize, usize)>) -> Result<Self> {
        let mut new = Composer::default();
        for (at, len) in blocks {
            new.block(at, len, Self::basic(Basic::Byte))?;
        }
        new.finish(None)
    }
}

impl Blocks {
    /// Takes the data that lies in the `len` bytes from displacement `origin` on, as a type of bytes whose displacements
    /// count from there. The blocks must ascend, and none may be left before `origin`.
    pub(crate) fn take_region(&mut self, origin: isize, len: usize) -> Result<Datatype> {
        let mut new = Composer::default();
        while let Some(strip) = self.next_strip_below(origin.saturating_add_unsigned(len)) {
            new.blocks(strip.offset - origin, strip.count, strip.stride, strip.len, Datatype::basic(Basic::Byte))?;
        }
        new.finish(None)
    }
}
