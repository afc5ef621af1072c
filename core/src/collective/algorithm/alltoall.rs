//! Exchanges in which every pair of ranks has data of its own.

use std::ops::Range;

use weft_backend::table::COLLECTIVE_ALLTOALL;

use super::powers_below;
use crate::Result;
use crate::collective::check::Operation;
use crate::collective::memory::{Parts, Scratch, Stage, View};
use crate::collective::party::{Party, Transfers, finish};
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;

/// How many peers a linear exchange talks with at once.
const WINDOW: usize = 32;

/// Equal blocks. `send` may be `receive`, if it is on all ranks.
pub async fn alltoall(party: &Party<'_>, send: View<'_>, receive: View<'_>) -> Result<()> {
    let each = receive.len() / party.size;
    if party.has_team_for(COLLECTIVE_ALLTOALL) {
        let copy = Scratch::new(if send.is(receive) { send.len() } else { 0 })?;
        copy.view().copy_from(send.part(0..copy.view().len()));
        let input = Stage::new(if send.is(receive) { copy.view() } else { send }, true)?;
        let output = Stage::new(receive, false)?;
        if party.offer(Work::blocks(COLLECTIVE_ALLTOALL, input.view(), output.view(), each)).await? {
            output.finish();
            return Ok(());
        }
    }
    let [sent, received] = [send, receive].map(|whole| Parts::even(whole, party.size));
    match party.choose(Family::Alltoall, each, None) {
        Algorithm::Bruck => bruck(party, &sent, &received).await,
        _ if send.is(receive) && each > 0 => swap(party, &received).await,
        algorithm => direct(party, &sent, &received, algorithm).await,
    }
}

/// Blocks of any sizes.
pub async fn varying(party: &Party<'_>, send: &Parts<'_>, receive: &Parts<'_>) -> Result<()> {
    direct(party, send, receive, party.layout.forced(Family::Alltoall).unwrap_or(Algorithm::Linear)).await
}

async fn direct(party: &Party<'_>, send: &Parts<'_>, receive: &Parts<'_>, algorithm: Algorithm) -> Result<()> {
    receive.get(party.rank).copy_from(send.get(party.rank));
    shift(party, send, receive, 1..party.size, if algorithm == Algorithm::Pairwise { 1 } else { WINDOW }).await
}

/// With all other ranks; this rank's own block is left alone.
pub async fn linear(party: &Party<'_>, send: &Parts<'_>, receive: &Parts<'_>) -> Result<()> {
    shift(party, send, receive, 1..party.size, WINDOW).await
}

pub async fn between_groups(remote: &Party<'_>, send: &Parts<'_>, receive: &Parts<'_>) -> Result<()> {
    shift(remote, send, receive, 0..remote.size.max(remote.comm.size() as usize), WINDOW).await
}

/// Sends to the rank at each distance ahead, and receives from the one as far behind, `window` distances at a time.
/// The ring has `distances.end` places, of which the party may fill only the first.
async fn shift(
    party: &Party<'_>,
    send: &Parts<'_>,
    receive: &Parts<'_>,
    distances: Range<usize>,
    window: usize,
) -> Result<()> {
    let ring = distances.end;
    let block = |parts, place: usize| {
        (place < party.size).then(|| Parts::get(parts, place)).filter(|block| is_due(party, *block))
    };
    let wrap = |place: usize| if place < ring { place } else { place - ring };
    let mut transfers = Transfers::default();
    for first in distances.step_by(window) {
        let batch = first..ring.min(first + window);
        let sources = batch.clone().map(|distance| wrap(party.rank + ring - distance));
        transfers.extend(sources.filter_map(|from| Some(party.receive(from, block(receive, from)?))));
        let destinations = batch.map(|distance| wrap(party.rank + distance));
        transfers.extend(destinations.filter_map(|to| Some(party.send(to, block(send, to)?))));
        finish(&mut transfers).await?;
    }
    Ok(())
}

/// The v and w forms are often sparse, so their empty blocks are not sent.
fn is_due(party: &Party<'_>, block: View<'_>) -> bool {
    block.len() > 0 || !party.ticket.check.is(Operation::Alltoallv)
}

/// In place, with room for one block: in each round the ranks pair up and swap.
pub async fn swap(party: &Party<'_>, blocks: &Parts<'_>) -> Result<()> {
    let scratch = Scratch::new((0..party.size).map(|rank| blocks.get(rank).len()).max().unwrap_or(0))?;
    for other in (0..party.size).map(|round| (round + party.size - party.rank) % party.size) {
        let block = blocks.get(other);
        if other != party.rank && is_due(party, block) {
            let copy = scratch.view().part(0..block.len());
            copy.copy_from(block);
            party.exchange(other, copy, other, block).await?;
        }
    }
    Ok(())
}

/// Bruck's: a block reaches its rank in hops of powers of two, so short blocks share messages.
async fn bruck(party: &Party<'_>, send: &Parts<'_>, receive: &Parts<'_>) -> Result<()> {
    let (size, half) = (party.size, party.size / 2);
    let scratch = Scratch::new((size + 2 * half) * send.get(0).len())?;
    // By the distance that each has to go; then those that leave in one step, and those that come.
    let (blocks, leaving, coming) = (Parts::even(scratch.view(), size + 2 * half), size, size + half);
    (0..size).for_each(|distance| blocks.get(distance).copy_from(send.get(party.after(distance))));
    for hop in powers_below(size) {
        let hopping = (0..size).filter(|distance| distance & hop != 0).enumerate();
        let count = hopping.clone().count();
        hopping.clone().for_each(|(place, distance)| blocks.get(leaving + place).copy_from(blocks.get(distance)));
        let (out, into) = (blocks.span(leaving..leaving + count), blocks.span(coming..coming + count));
        party.exchange(party.after(hop), out, party.before(hop), into).await?;
        hopping.for_each(|(place, distance)| blocks.get(distance).copy_from(blocks.get(coming + place)));
    }
    (0..size).for_each(|distance| receive.get(party.before(distance)).copy_from(blocks.get(distance)));
    Ok(())
}
