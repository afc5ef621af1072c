//! Finds send and receive buffers that share memory. Noncontiguous buffers may interleave, so only the first block of each
//! is compared: what is reported always is an overlap.

use std::ops::Range;

use smallvec::SmallVec;

use crate::datatype::Buffer;
use crate::{Error, Result, error};

#[inline(always)]
pub fn check_pair(send: &Buffer, receive: &Buffer) -> Result<()> {
    let (one, other) = (first_block(send), first_block(receive));
    if intersect(&one, &other) { Err(overlapping(one, other)) } else { Ok(()) }
}

/// Blocks on one side may overlap each other.
#[inline(always)]
pub fn check(one: &[Buffer], other: &[Buffer]) -> Result<()> {
    let [one] = one else { return check_many(one, other) };
    for other in other {
        check_pair(one, other)?;
    }
    Ok(())
}

fn check_many(one: &[Buffer], other: &[Buffer]) -> Result<()> {
    #[inline(always)]
    fn hull(buffers: &[Buffer]) -> Range<usize> {
        let (mut start, mut end) = (usize::MAX, 0);
        for block in buffers.iter().filter(|buffer| !buffer.is_empty()).map(first_block) {
            (start, end) = (start.min(block.start), end.max(block.end));
        }
        start..end
    }
    if intersect(&hull(one), &hull(other)) { check_sorted(one, other) } else { Ok(()) }
}

#[inline(never)]
fn check_sorted(one: &[Buffer], other: &[Buffer]) -> Result<()> {
    let sorted = |buffers: &[Buffer]| {
        let mut blocks: SmallVec<[_; 16]> =
            buffers.iter().filter(|buffer| !buffer.is_empty()).map(first_block).collect();
        blocks.sort_unstable_by_key(|block| block.start);
        blocks
    };
    let (one, other) = (sorted(one), sorted(other));
    let (mut one, mut other) = (&one[..], &other[..]);
    while let ([a, after_a @ ..], [b, after_b @ ..]) = (one, other) {
        if a.end <= b.start {
            one = after_a;
        } else if b.end <= a.start {
            other = after_b;
        } else {
            return Err(overlapping(a.clone(), b.clone()));
        }
    }
    Ok(())
}

#[inline(always)]
fn intersect(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

#[inline(always)]
fn first_block(buffer: &Buffer) -> Range<usize> {
    #[inline(never)]
    fn noncontiguous(buffer: &Buffer) -> Range<usize> {
        let (displacement, len) = buffer.blocks(0..buffer.len().min(64)).next().unwrap_or_default();
        let start = buffer.base().wrapping_offset(displacement).addr();
        start..start.wrapping_add(len)
    }
    match buffer.contiguous() {
        Some(first) => first.addr()..first.addr().wrapping_add(buffer.len()),
        None => noncontiguous(buffer),
    }
}

#[cold]
fn overlapping(one: Range<usize>, other: Range<usize>) -> Error {
    error!(
        Buffer,
        "the send and receive buffers overlap: {} bytes at {:#x}, and {} bytes at {:#x}; use MPI_IN_PLACE",
        one.len(),
        one.start,
        other.len(),
        other.start
    )
}
