//! The fast path of a collective whose data fits the cells: one staged step, without the state of a run.
//!
//! A member that has to wait leaves the rest to a run, so both lay their data out alike.

use weft_backend::Collective;
use weft_backend::machine::{FEW, copy_few};
use weft_backend::table::*;

use super::run::{copy, fold};
use super::segment::{Blocked, CollectiveSegment};

/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_short(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe { if length <= FEW { copy_few(from, to, length) } else { copy(from, to, length) } }
}

/// Publishes this member's cell, and looks for `length` bytes in those of `members`. `wake` follows if any member may be
/// asleep.
#[inline(always)]
fn meet(
    segment: &CollectiveSegment,
    mut members: impl Iterator<Item = usize>,
    (length, spins): (usize, usize),
    wake: impl FnOnce(&CollectiveSegment),
) -> Result<(), Blocked> {
    // The others' cells are fetched while this member's store is on its way.
    segment.post();
    let mut arrived = Ok(());
    while arrived.is_ok()
        && let Some(member) = members.next()
    {
        arrived = segment.has_arrived(member, length, spins);
    }
    if segment.has_sleepers() {
        wake(segment);
    }
    arrived
}

/// The same with all others.
#[inline(always)]
fn meet_all(
    segment: &mut CollectiveSegment,
    looks: (usize, usize),
    wake: impl FnOnce(&CollectiveSegment),
) -> Result<(), Blocked> {
    match segment.size {
        2 => meet(segment, std::iter::once(segment.own ^ 1), looks, wake)?,
        _ => meet(segment, segment.others(), looks, wake)?,
    }
    segment.all_have_arrived();
    Ok(())
}

/// Combines the vectors of the first `count` members.
///
/// # Safety
/// They have published `length` bytes in their cells, and the call's buffers have as many.
#[inline(always)]
unsafe fn fold_cells(segment: &CollectiveSegment, call: &Collective, count: usize, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        fold(
            call,
            count,
            #[inline(always)]
            |member| {
                if member == segment.own && member < 2 { call.send } else { segment.cell_room(member, segment.step) }
            },
            call.receive,
            length,
        );
    }
}

/// A barrier, an allreduce or an allgather.
///
/// # Safety
/// A step has begun. The call's buffers are valid, and its `length` bytes fit a cell.
#[inline(always)]
pub unsafe fn among_all(
    segment: &mut CollectiveSegment,
    call: &Collective,
    length: usize,
    spins: usize,
    wake: impl FnOnce(&CollectiveSegment),
) -> Result<(), Blocked> {
    // SAFETY: the caller's promise. The cell is this member's until it publishes, and the others' are read after that.
    unsafe {
        copy_short(call.send, segment.cell_room(segment.own, segment.step), length);
        meet_all(segment, (length, spins), wake)?;
        if call.operation != COLLECTIVE_ALLGATHER {
            fold_cells(segment, call, segment.size, length);
            return Ok(());
        }
        for member in 0..segment.size {
            let from = if member == segment.own { call.send } else { segment.cell_room(member, segment.step) };
            copy_short(from, call.receive.wrapping_add(member * length), length);
        }
    }
    Ok(())
}

/// Any other operation.
///
/// # Safety
/// A step has begun. The call's buffers are valid, and what this member has for the others fits a cell.
#[inline(always)]
pub unsafe fn among_some(
    segment: &mut CollectiveSegment,
    call: &Collective,
    spins: usize,
    wake: impl FnOnce(&CollectiveSegment),
) -> Result<(), Blocked> {
    let (own, size, root, length) = (segment.own, segment.size, call.root as usize, call.bytes);
    let (cell, step) = (segment.cell_room(own, segment.step), segment.step);
    // SAFETY: as in `among_all`.
    unsafe {
        match call.operation {
            COLLECTIVE_BROADCAST if own == root => {
                copy_short(call.receive, cell, length);
                meet(segment, std::iter::empty(), (0, 0), wake)?;
            }
            COLLECTIVE_BROADCAST => {
                meet(segment, std::iter::once(root), (length, spins), wake)?;
                copy_short(segment.cell_room(root, step), call.receive, length);
            }
            COLLECTIVE_REDUCE if own == root => {
                copy_short(call.send, cell, length);
                meet_all(segment, (length, spins), wake)?;
                fold_cells(segment, call, size, length);
            }
            COLLECTIVE_REDUCE | COLLECTIVE_SCAN | COLLECTIVE_EXSCAN => {
                copy_short(call.send, cell, length);
                let earlier = if call.operation == COLLECTIVE_REDUCE { 0 } else { own };
                meet(segment, 0..earlier, (length, spins), wake)?;
                match earlier + usize::from(call.operation == COLLECTIVE_SCAN) {
                    0 => {}
                    count => fold_cells(segment, call, count, length),
                }
            }
            _ => {
                for to in segment.others() {
                    copy_short(call.send.wrapping_add(to * length), segment.block_in_cell(own, to, length), length);
                }
                meet_all(segment, (length * (size - 1), spins), wake)?;
                let own_block = call.send.wrapping_add(own * length);
                let block = |from| if from == own { own_block } else { segment.block_in_cell(from, own, length) };
                match call.operation {
                    COLLECTIVE_REDUCE_SCATTER => fold(call, size, block, call.receive, length),
                    _ => (0..size)
                        .for_each(|from| copy_short(block(from), call.receive.wrapping_add(from * length), length)),
                }
            }
        }
    }
    Ok(())
}
