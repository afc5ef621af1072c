//! Walking a plan from any byte of the packed stream. Finding that byte costs one search per level of nesting.

use std::ops::Range;
use std::sync::Arc;

use super::plan::Plan;

/// `count` blocks of `len` bytes, `stride` apart from `offset` on.
#[derive(Clone, Copy, Default)]
pub(super) struct Strip {
    pub offset: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

#[inline(always)]
fn step(offset: isize, times: usize, stride: isize) -> isize {
    offset.wrapping_add(stride.wrapping_mul(times as isize))
}

/// Takes blocks in memory, and their places in the stream: from `packed` on, `packed_stride` apart.
pub(super) trait Visitor {
    fn visit(&mut self, strip: Strip, packed: usize, packed_stride: usize);
}

/// An array of small structs is walked field by field, this many structs at a time: few enough to stay in the cache.
const BATCH: usize = 128;

/// Shows the visitor the blocks that hold `bytes` of a stream of the plan's elements, in no particular order. Places in
/// the stream count from the first of those bytes.
#[inline]
pub(super) fn walk(plan: &Plan, bytes: Range<usize>, visitor: &mut impl Visitor) {
    match &*plan.runs {
        _ if bytes.is_empty() => {}
        [only] if only.is_block() => blocks(only.offset, only.len, plan.extent, bytes, 0, visitor),
        _ => items(plan, 0, plan.extent, bytes, 0, visitor),
    }
}

/// Walks copies of `plan` that lie `stride` apart from `origin` on.
fn items(
    plan: &Plan,
    mut origin: isize,
    stride: isize,
    bytes: Range<usize>,
    mut packed: usize,
    visitor: &mut impl Visitor,
) {
    let (mut skip, end) = (bytes.start, packed + bytes.len());
    if skip >= plan.size {
        origin = step(origin, skip / plan.size, stride);
        skip %= plan.size;
    }
    let by_field = plan.size <= 256 && bytes.len() >= 8 * plan.size && plan.runs.iter().all(|run| run.item.is_none());
    while packed < end {
        if by_field && skip == 0 && end - packed >= plan.size {
            let count = BATCH.min((end - packed) / plan.size);
            for run in &plan.runs {
                for index in 0..run.count {
                    let offset = step(origin.wrapping_add(run.offset), index, run.stride);
                    let start = packed + run.start + index * run.len;
                    visitor.visit(Strip { offset, len: run.len, count, stride }, start, plan.size);
                }
            }
            (origin, packed) = (step(origin, count, stride), packed + count * plan.size);
            continue;
        }
        let first = plan.run_at(skip);
        skip -= plan.runs[first].start;
        for run in &plan.runs[first..] {
            let offset = origin.wrapping_add(run.offset);
            let take = (end - packed).min(run.size() - skip);
            match &run.item {
                Some(item) => items(item, offset, run.stride, skip..skip + take, packed, visitor),
                None if take == run.size() => {
                    visitor.visit(
                        Strip { offset, len: run.len, count: run.count, stride: run.stride },
                        packed,
                        run.len,
                    );
                }
                None => blocks(offset, run.len, run.stride, skip..skip + take, packed, visitor),
            }
            (skip, packed) = (0, packed + take);
            if packed == end {
                return;
            }
        }
        origin = origin.wrapping_add(stride);
    }
}

/// Walks blocks of `size` bytes: the end of one, many whole ones, the start of one.
#[inline(never)]
fn blocks(
    origin: isize,
    size: usize,
    stride: isize,
    bytes: Range<usize>,
    mut packed: usize,
    visitor: &mut impl Visitor,
) {
    let (mut offset, inside, mut len) = (step(origin, bytes.start / size, stride), bytes.start % size, bytes.len());
    if inside != 0 {
        let take = len.min(size - inside);
        visitor.visit(Strip { offset: offset.wrapping_add(inside as isize), len: take, count: 1, stride }, packed, 0);
        (offset, packed, len) = (offset.wrapping_add(stride), packed + take, len - take);
    }
    let (count, rest) = (len / size, len % size);
    if count != 0 {
        visitor.visit(Strip { offset, len: size, count, stride }, packed, size);
    }
    if rest != 0 {
        visitor.visit(
            Strip { offset: step(offset, count, stride), len: rest, count: 1, stride },
            packed + len - rest,
            0,
        );
    }
}

/// The blocks that follow from byte `position` without leaving its run.
fn strip_at(mut plan: &Plan, mut position: usize) -> Strip {
    let mut items = Strip { offset: 0, len: plan.size, count: usize::MAX, stride: plan.extent };
    let mut item = Some(plan);
    if plan.is_block() {
        (items.offset, item) = (plan.runs[0].offset, None);
    }
    loop {
        let index = position / items.len;
        let offset = step(items.offset, index, items.stride);
        position %= items.len;
        match item {
            Some(inner) => plan = inner,
            None if position == 0 => return Strip { offset, count: items.count - index, ..items },
            None => {
                let offset = offset.wrapping_add(position as isize);
                return Strip { offset, len: items.len - position, count: 1, stride: 0 };
            }
        }
        let run = &plan.runs[plan.run_at(position)];
        position -= run.start;
        items = Strip { offset: offset.wrapping_add(run.offset), len: run.len, count: run.count, stride: run.stride };
        item = run.item.as_deref();
    }
}

/// An iterator over the contiguous blocks of part of a packed stream, as (displacement, length), in stream order.
/// It borrows nothing, so it can be kept between steps of a transfer.
#[derive(Clone)]
pub struct Blocks {
    plan: Option<Arc<Plan>>,
    left: Range<usize>,
    strip: Strip,
}

impl Blocks {
    pub(super) fn new(plan: Arc<Plan>, bytes: Range<usize>) -> Self {
        Self { plan: Some(plan), left: bytes, strip: Strip::default() }
    }

    /// For a stream that is one block, from displacement `origin` on.
    pub(super) fn single(origin: isize, bytes: Range<usize>) -> Self {
        let strip = Strip { offset: origin.wrapping_add(bytes.start as isize), len: bytes.len(), count: 1, stride: 0 };
        Self { plan: None, left: bytes, strip }
    }

    /// Where the next block starts.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<isize> {
        if self.left.is_empty() {
            return None;
        }
        if self.strip.count == 0 {
            self.strip = strip_at(self.plan.as_ref()?, self.left.start);
        }
        Some(self.strip.offset)
    }

    /// How far into the stream the next block is.
    pub(crate) fn position(&self) -> usize {
        self.left.start
    }

    /// Takes as many ascending blocks of one run as end by displacement `end`, or else the part of one that does.
    pub(super) fn next_strip_below(&mut self, end: isize) -> Option<Strip> {
        let room = end.abs_diff(self.peek().filter(|&start| start < end)?);
        let Strip { offset, len, count, stride } = self.strip;
        let part = room.min(self.left.len());
        if part < len {
            self.left.start += part;
            self.strip = Strip { offset: offset + part as isize, len: len - part, count: 1, stride };
            return Some(Strip { offset, len: part, count: 1, stride });
        }
        let count = count.min(self.left.len() / len).min((room - len) / stride.max(1) as usize + 1);
        self.left.start += count * len;
        self.strip.offset = step(offset, count, stride);
        self.strip.count -= count;
        Some(Strip { offset, len, count, stride })
    }
}

impl Iterator for Blocks {
    type Item = (isize, usize);

    #[inline]
    fn next(&mut self) -> Option<(isize, usize)> {
        let block = (self.peek()?, self.strip.len.min(self.left.len()));
        self.strip.offset = self.strip.offset.wrapping_add(self.strip.stride);
        self.strip.count -= 1;
        self.left.start += block.1;
        Some(block)
    }
}
