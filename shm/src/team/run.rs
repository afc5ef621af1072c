//! One collective in progress: what its method writes, awaits and reads in each step.
//!
//! Every method reduces in member order, `((a + b) + c) + d`, as the core does by messages. So all members get the same
//! bits, and the same that they got before the team was set up.

use std::ops::Range;

use weft_backend::Collective;
use weft_backend::machine::{copy_data, copy_past_caches};
use weft_backend::table::*;

use super::direct::Direct;
use super::plan::{Method, Plan, slicing_unit};
use super::segment::{Blocked, CollectiveSegment, IN_CELL};

pub struct Run {
    pub call: Collective,
    pub plan: Plan,
    /// The bytes of the vector, or of each block, that earlier rounds have finished.
    offset: usize,
    /// Whether this is the second step of a round that has two.
    second: bool,
    pub published: bool,
    /// Whether any data goes through the buffers, and not only through the cells.
    pub uses_buffers: bool,
    /// How many of the awaited members have been seen in this step.
    seen: usize,
}

/// How a step has left the collective.
pub enum Next {
    Step,
    Done,
    /// The kernel denied some member a direct copy. All start again, another way.
    Denied,
}

/// The part of `bytes` that falls to one of `size` members.
pub fn slice(bytes: usize, element: usize, member: usize, size: usize) -> Range<usize> {
    let unit = slicing_unit(element);
    let share = bytes.div_ceil(unit).div_ceil(size) * unit;
    (member * share).min(bytes)..((member + 1) * share).min(bytes)
}

/// Combines `count` inputs in order. Only the first two may be `out` itself.
///
/// # Safety
/// The call is a reduction in progress, and the inputs and `out` have `bytes` bytes of whole elements.
#[inline(always)]
pub unsafe fn fold(call: &Collective, count: usize, input: impl Fn(usize) -> *const u8, out: *mut u8, bytes: usize) {
    let (Some(combine), 1..) = (call.combine, bytes) else { return };
    // SAFETY: the caller's promise.
    unsafe {
        if count == 1 {
            return copy(input(0), out, bytes);
        }
        combine(call.combine_context, input(0), input(1), out, bytes);
        for later in 2..count {
            combine(call.combine_context, out, input(later), out, bytes);
        }
    }
}

/// # Safety
/// Both have `bytes` bytes, and they are either the same or apart.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    if bytes > 0 && from != to {
        // SAFETY: the caller's promise.
        unsafe { copy_data(from, to, bytes) }
    }
}

/// Writes a piece of a long broadcast to its room, and in the cell whether it has bypassed the caches.
///
/// # Safety
/// The step has begun, and `from` and this member's `room` have `length` bytes, which is more than the cell holds.
#[inline(never)]
unsafe fn write_by_distance(segment: &mut CollectiveSegment, from: *const u8, room: *mut u8, length: usize) {
    let far = segment.spans_far_cores();
    // SAFETY: the caller's promise; the room and the cell are this member's until it publishes.
    unsafe {
        if far {
            copy_past_caches(from, room, length)
        } else {
            copy(from, room, length)
        }
        segment.cell_room(segment.own, segment.step).write(far.into());
    }
}

impl Run {
    #[inline(always)]
    pub fn new(call: Collective, plan: Plan, size: usize) -> Self {
        let uses_buffers = match (plan.method, call.operation) {
            (Method::Direct, _) => false,
            (Method::Sliced, _) => true,
            (Method::Grouped(group), _) => plan.piece * group > IN_CELL,
            (Method::Staged, COLLECTIVE_ALLTOALL | COLLECTIVE_REDUCE_SCATTER) => plan.piece * (size - 1) > IN_CELL,
            (Method::Staged, _) => plan.piece > IN_CELL,
        };
        Self { call, plan, offset: 0, second: false, published: false, uses_buffers, seen: 0 }
    }

    /// The length of this round's piece, and where it lies in the input and in the output.
    #[inline(always)]
    fn piece(&self) -> (usize, *const u8, *mut u8) {
        let Collective { send, receive, bytes, .. } = self.call;
        (self.plan.piece.min(bytes - self.offset), send.wrapping_add(self.offset), receive.wrapping_add(self.offset))
    }

    #[inline(always)]
    fn receives(&self, segment: &CollectiveSegment) -> bool {
        self.call.operation != COLLECTIVE_REDUCE || self.call.root as usize == segment.own
    }

    /// Whether this member's input would be overwritten before `fold` reads it.
    #[inline(always)]
    fn is_in_the_way(&self, segment: &CollectiveSegment) -> bool {
        self.call.send == self.call.receive && segment.own >= 2
    }

    #[inline(always)]
    fn measures_distance(&self, length: usize) -> bool {
        self.plan.measures_distance && length > IN_CELL
    }

    /// Whether each byte of this step has one reader, and they do not fit the cell.
    #[inline(always)]
    fn is_pairwise(&self, segment: &CollectiveSegment, length: usize) -> bool {
        match (self.plan.method, self.call.operation) {
            (Method::Sliced, _) => !self.second,
            (Method::Staged, COLLECTIVE_ALLTOALL | COLLECTIVE_REDUCE_SCATTER) => length * (segment.size - 1) > IN_CELL,
            (Method::Staged, COLLECTIVE_ALLREDUCE | COLLECTIVE_ALLGATHER) => segment.size == 2 && length > IN_CELL,
            _ => false,
        }
    }

    /// Where a member has this step's `length` bytes for all others.
    #[inline(always)]
    fn room(&self, segment: &CollectiveSegment, member: usize, length: usize) -> *mut u8 {
        match segment.size {
            2 if self.is_pairwise(segment, length) => segment.pairwise_buffer(member, member ^ 1),
            _ => segment.room(member, segment.step, length),
        }
    }

    /// Where this step of an all-to-all or a reduce-scatter has the `length` bytes from one member to another.
    #[inline(always)]
    fn block(&self, segment: &CollectiveSegment, from: usize, to: usize, length: usize) -> *mut u8 {
        match self.is_pairwise(segment, length) {
            true => segment.pairwise_buffer(from, to),
            false => segment.block_in_cell(from, to, length),
        }
    }

    /// Writes this member's part of the step that it has begun, and publishes it. Returns whether any may be asleep.
    ///
    /// # Safety
    /// The call's buffers are valid, and every member that has the same mark runs the same plan.
    #[inline(always)]
    pub unsafe fn write(&mut self, segment: &mut CollectiveSegment, direct: &mut Direct<'_>) -> bool {
        let (length, send, receive) = self.piece();
        self.published = true;
        if self.is_pairwise(segment, length) {
            segment.swap_pairwise_buffers();
        }
        let (call, own, size, step) = (&self.call, segment.own, segment.size, segment.step);
        let (room, is_root) = (self.room(segment, own, length), call.root as usize == own);
        let previous = |member| segment.room(member, step.wrapping_sub(1), length).cast_const();
        // SAFETY: the piece lies in the buffers and fits the room, which is this member's until it publishes. What is
        // read of the previous step was awaited in that step.
        unsafe {
            match (self.plan.method, self.second, self.call.operation) {
                (Method::Staged, _, COLLECTIVE_BROADCAST) if is_root && self.measures_distance(length) => {
                    write_by_distance(segment, receive, room, length);
                }
                (Method::Staged, _, COLLECTIVE_BROADCAST) if is_root => copy(receive, room, length),
                (Method::Staged, _, COLLECTIVE_BROADCAST) => {}
                (Method::Staged, _, COLLECTIVE_REDUCE) if is_root && !self.is_in_the_way(segment) => {}
                (Method::Staged, _, COLLECTIVE_SCAN) if own == size - 1 && !self.is_in_the_way(segment) => {}
                (Method::Staged, _, COLLECTIVE_EXSCAN) if own == size - 1 => {}
                (Method::Staged, _, COLLECTIVE_ALLTOALL | COLLECTIVE_REDUCE_SCATTER) => {
                    for to in segment.others() {
                        copy(send.wrapping_add(to * call.bytes), self.block(segment, own, to, length), length);
                    }
                }
                (Method::Staged, ..) | (Method::Grouped(_), false, _) => copy(send, room, length),
                (Method::Grouped(group), true, _) if own.is_multiple_of(group) => {
                    let gathered = segment.room(own, step, group * length);
                    for place in 0..group.min(size - own) {
                        copy(previous(own + place), gathered.add(place * length), length);
                    }
                }
                (Method::Grouped(_), true, _) => {}
                (Method::Sliced, false, _) => segment.others().for_each(|to| {
                    let part = slice(length, call.element, to, size);
                    copy(send.add(part.start), segment.pairwise_buffer(own, to), part.len());
                }),
                (Method::Sliced, true, _) => {
                    let part = slice(length, call.element, own, size);
                    let input =
                        |from| if from == own { send.add(part.start) } else { segment.pairwise_buffer(from, own) };
                    fold(call, size, input, room.add(part.start), part.len());
                }
                (Method::Direct, false, _) => Direct::publish_addresses(segment, call),
                (Method::Direct, true, _) => direct.copy(segment, call),
            }
        }
        segment.publish()
    }

    /// Whether all whom this member needs in this step have published it.
    #[inline(always)]
    fn have_arrived(&mut self, segment: &mut CollectiveSegment, spins: usize) -> Result<(), Blocked> {
        let (own, size, root) = (segment.own, segment.size, self.call.root as usize);
        let (first, stride, count) = match (self.plan.method, self.second, self.call.operation) {
            (Method::Staged, _, COLLECTIVE_BROADCAST) => (root, 1, usize::from(own != root)),
            (Method::Staged, _, COLLECTIVE_REDUCE) | (Method::Sliced, true, COLLECTIVE_REDUCE) if own != root => {
                (0, 1, 0)
            }
            (Method::Staged, _, COLLECTIVE_SCAN | COLLECTIVE_EXSCAN) => (0, 1, own),
            (Method::Grouped(group), false, _) if own.is_multiple_of(group) => (own, 1, group.min(size - own)),
            (Method::Grouped(_), false, _) => (0, 1, 0),
            (Method::Grouped(group), true, _) => (0, group, size.div_ceil(group)),
            _ => (0, 1, size),
        };
        while self.seen < count {
            let member = first + self.seen * stride;
            if member != own {
                segment.has_arrived(member, 0, spins)?;
            }
            self.seen += 1;
        }
        if count == size {
            segment.all_have_arrived();
        } else if stride > 1 {
            segment.all_have_arrived_before();
        }
        Ok(())
    }

    /// Reads what the others have published in this step, if they have.
    ///
    /// # Safety
    /// As for `write`.
    #[inline(always)]
    pub unsafe fn read(&mut self, segment: &mut CollectiveSegment, spins: usize) -> Result<Next, Blocked> {
        let (length, send, receive) = self.piece();
        self.have_arrived(segment, spins)?;
        let (call, own, size) = (&self.call, segment.own, segment.size);
        let room = |member| self.room(segment, member, length).cast_const();
        let block = |member| receive.wrapping_add(member * call.bytes);
        // SAFETY: the piece lies in the buffers, and each room that is read has been published with it.
        unsafe {
            match (self.plan.method, self.second, self.call.operation) {
                _ if !self.receives(segment) && self.plan.method != Method::Direct => {}
                (Method::Staged, _, COLLECTIVE_BROADCAST) if call.root as usize == own => {}
                (Method::Staged, _, COLLECTIVE_BROADCAST) => {
                    let (root, measures_distance) = (call.root as usize, self.measures_distance(length));
                    if measures_distance {
                        segment.touch_probe_line();
                    }
                    copy(room(root), receive, length);
                    if size == 2 && !(measures_distance && segment.cell_room(root, segment.step).read() != 0) {
                        segment.claim_rooms(length);
                    }
                }
                (Method::Staged, _, COLLECTIVE_ALLGATHER) => {
                    copy(send, block(own), length);
                    segment.others().for_each(|from| copy(room(from), block(from), length));
                }
                (Method::Staged, _, COLLECTIVE_ALLTOALL) => {
                    copy(send.wrapping_add(own * call.bytes), block(own), length);
                    segment.others().for_each(|from| copy(self.block(segment, from, own, length), block(from), length));
                }
                (Method::Staged, _, COLLECTIVE_REDUCE_SCATTER) => {
                    let own_input = send.wrapping_add(own * call.bytes);
                    let input = |from| if from == own { own_input } else { self.block(segment, from, own, length) };
                    fold(call, size, input, receive, length);
                }
                (Method::Staged, _, COLLECTIVE_EXSCAN) if own == 0 => {}
                (Method::Staged, ..) => {
                    let count = match self.call.operation {
                        COLLECTIVE_SCAN => own + 1,
                        COLLECTIVE_EXSCAN => own,
                        _ => size,
                    };
                    let own_input = if self.is_in_the_way(segment) { room(own) } else { send };
                    fold(call, count, |member| if member == own { own_input } else { room(member) }, receive, length);
                    let scans = matches!(self.call.operation, COLLECTIVE_SCAN | COLLECTIVE_EXSCAN);
                    if self.call.operation == COLLECTIVE_REDUCE || scans && (own, size) == (1, 2) {
                        segment.claim_rooms(length);
                    }
                }
                (Method::Grouped(group), true, _) => {
                    let input = |member: usize| {
                        let place = (member as u32 % group as u32) as usize;
                        segment.room(member - place, segment.step, group * length).add(place * length).cast_const()
                    };
                    fold(call, size, input, receive, length);
                }
                (Method::Sliced, true, _) => (own..size).chain(0..own).for_each(|from| {
                    let part = slice(length, call.element, from, size);
                    copy(room(from).add(part.start), receive.add(part.start), part.len());
                }),
                (Method::Direct, true, _) if Direct::was_denied(segment) => return Ok(Next::Denied),
                _ => {}
            }
        }
        (self.published, self.seen) = (false, 0);
        self.second = !self.second && self.plan.method != Method::Staged;
        if !self.second {
            self.offset += length;
        }
        Ok(if self.second || self.offset < self.call.bytes { Next::Step } else { Next::Done })
    }
}
