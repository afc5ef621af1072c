//! The algorithms. Each is written once, as a schedule that serves the blocking, nonblocking and persistent forms.
//!
//! The first function of a module is the table's entry: it offers the call to the subgroup's team, and else runs the
//! algorithm that the table chooses. Algorithms for long data are boxed, so that short calls have small frames.

pub mod allgather;
pub mod allreduce;
pub mod alltoall;
pub mod barrier;
pub mod broadcast;
mod butterfly;
mod fold;
pub mod gather;
pub mod neighbour;
pub mod reduce;
pub mod reduce_scatter;
pub mod scan;
mod sum;
mod tree;

use std::ops::Range;

/// The bytes in one stage of a pipeline.
const SEGMENT: usize = 256 << 10;

/// A vector in the stages of a pipeline, each of whole elements. An empty vector has one.
fn segments(len: usize, unit: usize) -> impl Iterator<Item = Range<usize>> {
    let step = SEGMENT.next_multiple_of(unit);
    (0..len.max(1)).step_by(step).map(move |start| start..len.min(start + step))
}

/// 1, 2, 4 and so on, below `limit`.
fn powers_below(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}
