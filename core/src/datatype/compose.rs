//! The one operation that every constructor comes down to: laying out copies of older types, one after another.
//!
//! Markers, once set by resizing, are inherited and override the data. Without an upper one, the extent covers every
//! element with its own padding, and is then padded to the strictest alignment in the type.

use std::sync::Arc;

use super::plan::{Builder, Run};
use super::{Basic, Datatype, Derived, Recipe};
use crate::{Error, Result, error};

/// How deeply derived types may nest. Walking and dropping a type recurse that far.
pub(super) const MAX_DEPTH: u16 = 2000;

#[derive(Default)]
pub(super) struct Composer {
    plan: Builder,
    size: usize,
    /// The lowest byte of data and the end of the highest.
    data: Option<(i128, i128)>,
    /// The end of the highest element, with its padding.
    padded_end: Option<i128>,
    lower_marker: Option<i128>,
    upper_marker: Option<i128>,
    alignment: u8,
    depth: u16,
    parts: Vec<(usize, Datatype)>,
    /// What a type without data is said to consist of.
    nominal: Option<Basic>,
}

pub(super) fn too_large() -> Error {
    error!(Arg, "the datatype's size or extent does not fit in 63 bits")
}

fn fit(value: i128) -> Result<isize> {
    isize::try_from(value).map_err(|_| too_large())
}

/// `count` extents of `datatype`, in bytes.
pub(super) fn extents(count: isize, datatype: &Datatype) -> Result<isize> {
    count.checked_mul(datatype.extent).ok_or_else(too_large)
}

impl Composer {
    /// Adds `len` elements of `old` at `displacement`.
    pub fn block(&mut self, displacement: isize, len: usize, old: &Datatype) -> Result<()> {
        self.blocks(displacement, 1, 0, len, old)
    }

    /// Adds `count` blocks of `len` elements of `old`, `stride` bytes apart from `displacement` on.
    pub fn blocks(
        &mut self,
        displacement: isize,
        count: usize,
        stride: isize,
        len: usize,
        old: &Datatype,
    ) -> Result<()> {
        self.depth = self.depth.max(old.depth);
        self.nominal = self.nominal.or(old.element);
        if count == 0 || len == 0 {
            return Ok(());
        }
        let across = fit((count - 1) as i128 * stride as i128)? as i128;
        let along = fit((len - 1) as i128 * old.extent as i128)? as i128;
        let lowest = displacement as i128 + across.min(0) + along.min(0);
        let highest = displacement as i128 + across.max(0) + along.max(0);
        if old.marked[0] {
            let bound = lowest + old.lower_bound as i128;
            self.lower_marker = Some(self.lower_marker.map_or(bound, |known| known.min(bound)));
        }
        let upper_bound = Some(highest + old.lower_bound as i128 + old.extent as i128);
        if old.marked[1] {
            self.upper_marker = self.upper_marker.max(upper_bound);
        }
        let Some(element) = Run::of(old.plan()) else { return Ok(()) };

        let elements = count.checked_mul(len).ok_or_else(too_large)?;
        self.size = fit(self.size as i128 + fit(elements as i128 * old.size as i128)? as i128)? as usize;
        let start = lowest + old.true_lower_bound as i128;
        let end = highest + old.true_lower_bound as i128 + old.true_extent as i128;
        self.data = Some(self.data.map_or((start, end), |known| (known.0.min(start), known.1.max(end))));
        self.padded_end = self.padded_end.max(upper_bound);
        self.alignment = self.alignment.max(old.alignment);
        self.sign(elements, old);
        let run = element.repeated(len, old.extent).repeated(count, stride);
        self.plan.push(Run { offset: run.offset.wrapping_add(displacement), ..run });
        Ok(())
    }

    /// Extends the type signature.
    fn sign(&mut self, count: usize, old: &Datatype) {
        let (count, part) = match old.element {
            Some(basic) => (count * (old.size / basic.size()), Datatype::basic(basic)),
            None => (count, old),
        };
        let identity = |part: &Datatype| (part.element, part.derived.as_ref().map(Arc::as_ptr));
        match self.parts.last_mut() {
            Some((known, last)) if identity(last) == identity(part) => *known += count,
            _ => self.parts.push((count, part.clone())),
        }
    }

    /// Replaces all markers.
    pub fn resize(&mut self, lower_bound: isize, extent: isize) {
        self.lower_marker = Some(lower_bound as i128);
        self.upper_marker = Some(lower_bound as i128 + extent as i128);
    }

    pub fn finish(mut self, recipe: Option<Recipe>) -> Result<Datatype> {
        if self.depth >= MAX_DEPTH {
            return Err(error!(Type, "datatypes cannot nest more than {MAX_DEPTH} levels deep"));
        }
        let alignment = self.alignment.max(1);
        let (start, end) = self.data.unwrap_or((0, 0));
        let lower = self.lower_marker.or(self.data.map(|data| data.0)).or(self.upper_marker).unwrap_or(0);
        let upper = match (self.upper_marker, self.padded_end) {
            (Some(marker), _) => marker,
            (None, Some(end)) => end + (lower - end).rem_euclid(alignment.into()),
            (None, None) => lower,
        };
        fit(upper).and(fit(end))?;
        let extent = fit(upper - lower)?;
        let element = match &*self.parts {
            [] => self.nominal,
            [(_, only)] => only.element,
            _ => None,
        };
        if element.is_some() {
            self.parts = Vec::new();
        }
        let plan = self.plan.finish(extent);
        Ok(Datatype {
            size: self.size,
            true_lower_bound: fit(start)?,
            true_extent: fit(end - start)?,
            lower_bound: fit(lower)?,
            extent,
            dense: plan.is_dense(),
            element,
            alignment,
            marked: [self.lower_marker.is_some(), self.upper_marker.is_some()],
            large_counts: false,
            depth: self.depth + 1,
            handle: 0,
            derived: Some(Arc::new(Derived { recipe, plan, parts: self.parts })),
        })
    }
}
