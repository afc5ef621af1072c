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

/// Shows `visit` the blocks that hold `len` bytes from byte `skip` on, in a stream of the plan's elements.
#[inline]
pub(super) fn walk(plan: &Plan, skip: usize, len: usize, visit: &mut impl FnMut(Strip)) {
    match &*plan.runs {
        _ if len == 0 => {}
        [only] if only.is_block() => blocks(only.offset, only.len, plan.extent, skip, len, visit),
        _ => items(plan, 0, plan.extent, skip, len, visit),
    }
}

/// Walks copies of `plan` that lie `stride` apart from `origin` on.
fn items(
    plan: &Plan,
    mut origin: isize,
    stride: isize,
    mut skip: usize,
    mut len: usize,
    visit: &mut impl FnMut(Strip),
) {
    if skip >= plan.size {
        origin = step(origin, skip / plan.size, stride);
        skip %= plan.size;
    }
    let mut first = plan.run_at(skip);
    skip -= plan.runs[first].start;
    loop {
        for run in &plan.runs[first..] {
            let offset = origin.wrapping_add(run.offset);
            let size = run.size();
            let take = len.min(size - skip);
            match &run.item {
                Some(item) => items(item, offset, run.stride, skip, take, visit),
                None if take == size => visit(Strip { offset, len: run.len, count: run.count, stride: run.stride }),
                None => blocks(offset, run.len, run.stride, skip, take, visit),
            }
            len -= take;
            if len == 0 {
                return;
            }
            skip = 0;
        }
        first = 0;
        origin = origin.wrapping_add(stride);
    }
}

/// Walks blocks of `size` bytes: the end of one, many whole ones, the start of one.
#[inline(never)]
fn blocks(origin: isize, size: usize, stride: isize, skip: usize, mut len: usize, visit: &mut impl FnMut(Strip)) {
    let (mut offset, inside) = (step(origin, skip / size, stride), skip % size);
    if inside != 0 {
        let take = len.min(size - inside);
        visit(Strip { offset: offset.wrapping_add(inside as isize), len: take, count: 1, stride });
        offset = offset.wrapping_add(stride);
        len -= take;
    }
    let (count, rest) = (len / size, len % size);
    if count != 0 {
        visit(Strip { offset, len: size, count, stride });
    }
    if rest != 0 {
        visit(Strip { offset: step(offset, count, stride), len: rest, count: 1, stride });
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
}

impl Iterator for Blocks {
    type Item = (isize, usize);

    #[inline]
    fn next(&mut self) -> Option<(isize, usize)> {
        if self.left.is_empty() {
            return None;
        }
        if self.strip.count == 0 {
            self.strip = strip_at(self.plan.as_ref()?, self.left.start);
        }
        let block = (self.strip.offset, self.strip.len.min(self.left.len()));
        self.strip.offset = self.strip.offset.wrapping_add(self.strip.stride);
        self.strip.count -= 1;
        self.left.start += block.1;
        Some(block)
    }
}
