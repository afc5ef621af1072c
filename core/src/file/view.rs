//! Views: which bytes of a file a rank sees, as one stream.

use std::ops::Range;

use super::Representation;
use crate::datatype::{Basic, Blocks, Datatype};
use crate::{Result, error};

/// The file from `displacement` on, tiled with `filetype`. Offsets into it count elements of `etype`.
#[derive(Clone)]
pub struct View {
    displacement: u64,
    representation: Representation,
    /// The filetype as it lies in the file.
    tile: Datatype,
    /// The bytes of an etype in the file.
    unit: usize,
    ascends: bool,
}

/// The places in a file that one access touches.
#[derive(Clone)]
pub(super) struct Places<'a> {
    /// What the displacements of the blocks count from.
    pub origin: u64,
    /// They are `len` bytes from byte `start` of the data of these tiles.
    tile: &'a Datatype,
    start: usize,
    pub len: usize,
    /// File offsets that all the blocks lie between.
    pub span: Range<u64>,
    /// Each block lies after the one before, and the span is exact.
    pub ascends: bool,
}

impl<'a> Places<'a> {
    /// The data of one element of an ascending type, from file offset `origin`.
    pub fn of_region(origin: u64, region: &'a Datatype) -> Self {
        let start = origin + region.true_lower_bound() as u64;
        let span = start..start + region.true_extent() as u64;
        Self { origin, tile: region, start: 0, len: region.size(), span, ascends: true }
    }

    pub fn blocks(&self) -> Blocks {
        self.tile.blocks(self.start..self.start + self.len)
    }

    pub fn is_contiguous(&self) -> bool {
        self.ascends && self.span.end - self.span.start == self.len as u64
    }
}

impl Default for View {
    fn default() -> Self {
        let tile = Datatype::basic(Basic::Byte).clone();
        Self { displacement: 0, representation: Representation::Native, tile, unit: 1, ascends: true }
    }
}

impl View {
    pub fn new(
        displacement: u64,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Representation,
    ) -> Result<Self> {
        let (unit, tile) = (representation.layout(etype)?.size(), representation.layout(filetype)?);
        if unit == 0 && tile.size() != 0 || !tile.size().is_multiple_of(unit.max(1)) {
            return Err(error!(Type, "a filetype of {} bytes is not made of etypes of {unit} bytes", tile.size()));
        }
        if tile.size() != 0 && (tile.true_lower_bound() < 0 || tile.extent() <= 0) {
            return Err(error!(Type, "a filetype needs a positive extent and no negative displacements: {tile:?}"));
        }
        // Blocks may overlap, in a file that is only read.
        let ascends = tile.ascends();
        if !ascends && !tile.blocks(0..tile.size()).is_sorted_by_key(|(start, _)| start) {
            return Err(error!(Type, "the displacements of a filetype must not decrease: {tile:?}"));
        }
        Ok(Self { displacement, representation, ascends, tile, unit: unit.max(1) })
    }

    pub fn displacement(&self) -> u64 {
        self.displacement
    }

    pub fn representation(&self) -> &Representation {
        &self.representation
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tile.size() == 0
    }

    pub(super) fn has_gaps(&self) -> bool {
        !self.tile.is_contiguous()
    }

    pub(super) fn displaced(self, displacement: u64) -> Self {
        Self { displacement, ..self }
    }

    /// How many etypes `bytes` of the file's representation are.
    pub(super) fn etypes(&self, bytes: usize) -> Result<u64> {
        if !bytes.is_multiple_of(self.unit) {
            return Err(error!(Type, "{bytes} bytes are not a whole number of the view's {}-byte etypes", self.unit));
        }
        Ok((bytes / self.unit) as u64)
    }

    /// Where in the file the etype at `offset` starts.
    pub fn byte_offset(&self, offset: u64) -> Result<u64> {
        Ok(self.displacement + self.places(offset, 1)?.blocks().peek().unwrap_or(0) as u64)
    }

    /// Where the `len` bytes of the stream from etype `offset` on lie. A view without data has no such places.
    #[inline]
    pub(super) fn places(&self, offset: u64, len: usize) -> Result<Places<'_>> {
        let (origin, tile, size) = (self.displacement, &self.tile, self.tile.size());
        if len == 0 || size == 0 {
            return Ok(Places { origin, tile, start: 0, len: 0, span: origin..origin, ascends: true });
        }
        let too_far = || error!(Arg, "{len} bytes at offset {offset} of the view lie beyond the largest possible file");
        let start = (offset as usize).checked_mul(self.unit).ok_or_else(too_far)?;
        let end = start.checked_add(len).ok_or_else(too_far)?;
        if !self.has_gaps() {
            let first = origin.saturating_add(tile.true_lower_bound() as u64);
            let reach =
                first.checked_add(end as u64).filter(|reach| i64::try_from(*reach).is_ok()).ok_or_else(too_far)?;
            return Ok(Places { origin, tile, start, len, span: reach - len as u64..reach, ascends: true });
        }
        let (first_tile, last_tile) = (start / size, (end - 1) / size);
        let reach = self.tile.span(last_tile + 1).ok().and_then(|span| span.end.checked_add_unsigned(origin as usize));
        let reach = reach.ok_or_else(too_far)? as u64;
        let mut span = origin + (first_tile * self.tile.extent() as usize) as u64..reach;
        let ascends = self.ascends && (first_tile == last_tile || self.tile.extent() >= self.tile.true_extent());
        if ascends {
            span = self.place_of(start)..self.place_of(end - 1) + 1;
        }
        Ok(Places { origin, tile, start, len, span, ascends })
    }

    fn place_of(&self, position: usize) -> u64 {
        self.displacement + self.tile.blocks(position..position + 1).peek().unwrap_or(0) as u64
    }

    /// How many bytes of the stream lie before byte `end` of the file.
    fn stream_before(&self, end: u64) -> usize {
        if self.is_empty() {
            return 0;
        }
        let tiles = end.saturating_sub(self.displacement).div_ceil(self.tile.extent() as u64);
        let (mut low, mut high) = (0, (tiles as usize).saturating_mul(self.tile.size()));
        while low < high {
            let middle = low.midpoint(high);
            if self.place_of(middle) < end { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// The offset of the first etype that starts at or after the end of a file of `size` bytes.
    pub(super) fn end(&self, size: u64) -> u64 {
        self.stream_before(size).div_ceil(self.unit) as u64
    }

    /// How many of `len` bytes from etype `offset` on a file of `size` bytes has.
    pub(super) fn available(&self, offset: u64, len: usize, size: u64) -> usize {
        self.stream_before(size).saturating_sub((offset as usize).saturating_mul(self.unit)).min(len)
    }
}
