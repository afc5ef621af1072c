//! Gathers to all ranks.

use weft_backend::table::COLLECTIVE_ALLGATHER;

use super::{alltoall, powers_below};
use crate::Result;
use crate::collective::memory::{self, Parts, Scratch, Stage, View};
use crate::collective::party::Party;
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;

/// `own` may be this rank's block of `all`.
pub async fn allgather(party: &Party<'_>, own: View<'_>, all: View<'_>) -> Result<()> {
    if party.has_team_for(COLLECTIVE_ALLGATHER) {
        let (send, receive) = (Stage::new(own, true)?, Stage::new(all, false)?);
        if party.offer(Work::blocks(COLLECTIVE_ALLGATHER, send.view(), receive.view(), own.len())).await? {
            receive.finish();
            return Ok(());
        }
    }
    by_messages(party, own, &Parts::even(all, party.size)).await
}

/// The blocks may differ in size. A team gathers them at their `padded` length, if they have one.
pub async fn varying(party: &Party<'_>, own: View<'_>, all: &Parts<'_>, padded: Option<usize>) -> Result<()> {
    if let Some(each) = padded.filter(|_| party.has_team_for(COLLECTIVE_ALLGATHER)) {
        let scratch = Scratch::new(each * party.size)?;
        let blocks = Parts::even(scratch.view(), party.size);
        blocks.get(party.rank).copy_from(own);
        if party.offer(Work::blocks(COLLECTIVE_ALLGATHER, blocks.get(party.rank), scratch.view(), each)).await? {
            (0..party.size).for_each(|rank| all.get(rank).copy_from(blocks.get(rank)));
            return Ok(());
        }
    }
    by_messages(party, own, all).await
}

/// The same without a team.
pub async fn by_messages(party: &Party<'_>, own: View<'_>, all: &Parts<'_>) -> Result<()> {
    all.get(party.rank).copy_from(own);
    match party.choose(Family::Allgather, (0..party.size).map(|rank| all.get(rank).len()).sum(), None) {
        Algorithm::Ring => ring(party, all).await,
        Algorithm::Linear => alltoall::linear(party, &Parts::Same(own), all).await,
        _ => bruck(party, all).await,
    }
}

/// Each rank passes on the block that it got last. This rank's own is in its place already.
pub async fn ring(party: &Party<'_>, all: &Parts<'_>) -> Result<()> {
    for step in 1..party.size {
        let (out, into) = (all.get(party.before(step - 1)), all.get(party.before(step)));
        party.exchange(party.after(1), out, party.before(1), into).await?;
    }
    Ok(())
}

/// Bruck's: the blocks that a rank has double in each step, for any number of ranks. Its own is in its place already.
pub async fn bruck(party: &Party<'_>, all: &Parts<'_>) -> Result<()> {
    let block = |distance| all.get(party.after(distance));
    let bounds = memory::bounds((0..party.size).map(|distance| block(distance).len()));
    let scratch = Scratch::new(bounds[party.size])?;
    let rotated = Parts::Cut { whole: scratch.view(), bounds: &bounds };
    rotated.get(0).copy_from(block(0));
    for held in powers_below(party.size) {
        let more = held.min(party.size - held);
        party
            .exchange(party.before(held), rotated.span(0..more), party.after(held), rotated.span(held..held + more))
            .await?;
    }
    (1..party.size).for_each(|distance| block(distance).copy_from(rotated.get(distance)));
    Ok(())
}
