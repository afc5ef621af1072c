//! Exchanges in which every pair of ranks has data of its own.

use std::ops::Range;

use weft_backend::table::COLLECTIVE_ALLTOALL;

use super::powers_below;
use crate::Result;
use crate::collective::check::Operation;
use crate::collective::memory::{Parts, Scratch, Stage, View};
use crate::collective::round::Round;
use crate::collective::subgroup::Subgroup;
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;

/// How many peers a linear exchange talks with at once.
pub const WINDOW: usize = 32;

/// Equal blocks. `send` may be `receive`, if it is on all ranks.
pub async fn alltoall(subgroup: &Subgroup<'_>, send: View<'_>, receive: View<'_>) -> Result<()> {
    let each = receive.len() / subgroup.size;
    if subgroup.has_team_for(COLLECTIVE_ALLTOALL) {
        let copy = Scratch::new(if send.is(receive) { send.len() } else { 0 })?;
        copy.view().copy_from(send.part(0..copy.view().len()));
        let input = Stage::new(if send.is(receive) { copy.view() } else { send }, true)?;
        let output = Stage::new(receive, false)?;
        if subgroup.offer(Work::blocks(COLLECTIVE_ALLTOALL, input.view(), output.view(), each)).await? {
            output.finish();
            return Ok(());
        }
    }
    let [sent, received] = [send, receive].map(|whole| Parts::even(whole, subgroup.size));
    match subgroup.choose(Family::Alltoall, each, None) {
        Algorithm::Bruck => bruck(subgroup, &sent, &received).await,
        _ if send.is(receive) && each > 0 => swap(subgroup, &received).await,
        algorithm => direct(subgroup, &sent, &received, algorithm).await,
    }
}

/// Blocks of any sizes.
pub async fn varying(subgroup: &Subgroup<'_>, send: &Parts<'_>, receive: &Parts<'_>) -> Result<()> {
    direct(subgroup, send, receive, subgroup.layout.forced(Family::Alltoall).unwrap_or(Algorithm::Linear)).await
}

async fn direct(subgroup: &Subgroup<'_>, send: &Parts<'_>, receive: &Parts<'_>, algorithm: Algorithm) -> Result<()> {
    receive.get(subgroup.rank).copy_from(send.get(subgroup.rank));
    shift(subgroup, send, receive, 1..subgroup.size, if algorithm == Algorithm::Pairwise { 1 } else { WINDOW }).await
}

/// With all other ranks; this rank's own block is left alone.
pub async fn linear(subgroup: &Subgroup<'_>, send: &Parts<'_>, receive: &Parts<'_>) -> Result<()> {
    shift(subgroup, send, receive, 1..subgroup.size, WINDOW).await
}

pub async fn between_groups(remote: &Subgroup<'_>, send: &Parts<'_>, receive: &Parts<'_>) -> Result<()> {
    shift(remote, send, receive, 0..remote.size.max(remote.comm.size() as usize), WINDOW).await
}

/// Sends to the rank at each distance ahead, and receives from the one as far behind, `window` distances at a time.
/// The ring has `distances.end` places, of which the subgroup may fill only the first.
async fn shift(
    subgroup: &Subgroup<'_>,
    send: &Parts<'_>,
    receive: &Parts<'_>,
    distances: Range<usize>,
    window: usize,
) -> Result<()> {
    let ring = distances.end;
    for first in distances.step_by(window) {
        subgroup.round(|round| start_shift(round, send, receive, first..ring.min(first + window), ring)).await?;
    }
    Ok(())
}

/// The round of a shift by some distances, on a ring of so many places.
#[inline(always)]
pub fn start_shift<'r>(
    round: &mut Round<'r, '_, '_>,
    send: &Parts<'r>,
    receive: &Parts<'r>,
    distances: Range<usize>,
    ring: usize,
) {
    let subgroup = round.subgroup;
    let wrap = |place: usize| Some(if place < ring { place } else { place - ring }).filter(|it| *it < subgroup.size);
    for distance in distances.clone() {
        if let Some(to) = wrap(subgroup.rank + distance)
            && let block = send.get(to)
            && is_due(subgroup, block)
        {
            round.send(to, block);
        }
    }
    for distance in distances {
        if let Some(from) = wrap(subgroup.rank + ring - distance)
            && let block = receive.get(from)
            && is_due(subgroup, block)
        {
            round.receive(from, block);
        }
    }
}

/// The v and w forms are often sparse, so their empty blocks are not sent.
#[inline(always)]
fn is_due(subgroup: &Subgroup<'_>, block: View<'_>) -> bool {
    block.len() > 0 || !subgroup.number.check.is(Operation::Alltoallv)
}

/// In place, with room for one block: in each round the ranks pair up and swap.
pub async fn swap(subgroup: &Subgroup<'_>, blocks: &Parts<'_>) -> Result<()> {
    let scratch = Scratch::new((0..subgroup.size).map(|rank| blocks.get(rank).len()).max().unwrap_or(0))?;
    for other in (0..subgroup.size).map(|round| (round + subgroup.size - subgroup.rank) % subgroup.size) {
        let block = blocks.get(other);
        if other != subgroup.rank && is_due(subgroup, block) {
            let copy = scratch.view().part(0..block.len());
            copy.copy_from(block);
            subgroup.exchange(other, copy, other, block).await?;
        }
    }
    Ok(())
}

/// Bruck's: a block reaches its rank in hops of powers of two, so short blocks share messages.
async fn bruck(subgroup: &Subgroup<'_>, send: &Parts<'_>, receive: &Parts<'_>) -> Result<()> {
    let (size, half) = (subgroup.size, subgroup.size / 2);
    let scratch = Scratch::new((size + 2 * half) * send.get(0).len())?;
    // By the distance that each has to go; then those that leave in one step, and those that come.
    let (blocks, leaving, coming) = (Parts::even(scratch.view(), size + 2 * half), size, size + half);
    (0..size).for_each(|distance| blocks.get(distance).copy_from(send.get(subgroup.after(distance))));
    for hop in powers_below(size) {
        let hopping = (0..size).filter(|distance| distance & hop != 0).enumerate();
        let count = hopping.clone().count();
        hopping.clone().for_each(|(place, distance)| blocks.get(leaving + place).copy_from(blocks.get(distance)));
        let (out, into) = (blocks.span(leaving..leaving + count), blocks.span(coming..coming + count));
        subgroup.exchange(subgroup.after(hop), out, subgroup.before(hop), into).await?;
        hopping.for_each(|(place, distance)| blocks.get(distance).copy_from(blocks.get(coming + place)));
    }
    (0..size).for_each(|distance| receive.get(subgroup.before(distance)).copy_from(blocks.get(distance)));
    Ok(())
}
