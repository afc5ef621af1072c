//! Gathers to all ranks.

use weft_backend::table::COLLECTIVE_ALLGATHER;

use super::{alltoall, powers_below};
use crate::Result;
use crate::collective::memory::{self, Parts, Scratch, Stage, View};
use crate::collective::subgroup::Subgroup;
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;

/// `own` may be this rank's block of `all`.
pub async fn allgather(subgroup: &Subgroup<'_>, own: View<'_>, all: View<'_>) -> Result<()> {
    if subgroup.has_team_for(COLLECTIVE_ALLGATHER) {
        let (send, receive) = (Stage::new(own, true)?, Stage::new(all, false)?);
        if subgroup.offer(Work::blocks(COLLECTIVE_ALLGATHER, send.view(), receive.view(), own.len())).await? {
            receive.finish();
            return Ok(());
        }
    }
    by_messages(subgroup, own, &Parts::even(all, subgroup.size)).await
}

/// The blocks may differ in size. A team gathers them at their `padded` length, if they have one.
pub async fn varying(subgroup: &Subgroup<'_>, own: View<'_>, all: &Parts<'_>, padded: Option<usize>) -> Result<()> {
    if let Some(each) = padded.filter(|_| subgroup.has_team_for(COLLECTIVE_ALLGATHER)) {
        let scratch = Scratch::new(each * subgroup.size)?;
        let blocks = Parts::even(scratch.view(), subgroup.size);
        blocks.get(subgroup.rank).copy_from(own);
        if subgroup.offer(Work::blocks(COLLECTIVE_ALLGATHER, blocks.get(subgroup.rank), scratch.view(), each)).await? {
            (0..subgroup.size).for_each(|rank| all.get(rank).copy_from(blocks.get(rank)));
            return Ok(());
        }
    }
    by_messages(subgroup, own, all).await
}

/// The same without a team.
pub async fn by_messages(subgroup: &Subgroup<'_>, own: View<'_>, all: &Parts<'_>) -> Result<()> {
    all.get(subgroup.rank).copy_from(own);
    match subgroup.choose(Family::Allgather, (0..subgroup.size).map(|rank| all.get(rank).len()).sum(), None) {
        Algorithm::Ring => ring(subgroup, all).await,
        Algorithm::Linear => alltoall::linear(subgroup, &Parts::Same(own), all).await,
        _ => bruck(subgroup, all).await,
    }
}

/// Each rank passes on the block that it got last. This rank's own is in its place already.
pub async fn ring(subgroup: &Subgroup<'_>, all: &Parts<'_>) -> Result<()> {
    for step in 1..subgroup.size {
        let (out, into) = (all.get(subgroup.before(step - 1)), all.get(subgroup.before(step)));
        subgroup.exchange(subgroup.after(1), out, subgroup.before(1), into).await?;
    }
    Ok(())
}

/// Bruck's: the blocks that a rank has double in each step, for any number of ranks. Its own is in its place already.
pub async fn bruck(subgroup: &Subgroup<'_>, all: &Parts<'_>) -> Result<()> {
    let block = |distance| all.get(subgroup.after(distance));
    let bounds = memory::bounds((0..subgroup.size).map(|distance| block(distance).len()));
    let scratch = Scratch::new(bounds[subgroup.size])?;
    let rotated = Parts::Cut { whole: scratch.view(), bounds: &bounds };
    rotated.get(0).copy_from(block(0));
    for held in powers_below(subgroup.size) {
        let more = held.min(subgroup.size - held);
        subgroup
            .exchange(
                subgroup.before(held),
                rotated.span(0..more),
                subgroup.after(held),
                rotated.span(held..held + more),
            )
            .await?;
    }
    (1..subgroup.size).for_each(|distance| block(distance).copy_from(rotated.get(distance)));
    Ok(())
}
