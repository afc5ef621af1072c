//! The intercommunicator table. What all of a group have in common goes through the two groups' first ranks, and what
//! each pair has on its own goes directly.

use super::algorithm::{alltoall, barrier, broadcast::broadcast, gather, reduce::reduce};
use super::description::{Blocks, Collective, Reduction, Root};
use super::memory::{self, Parts, Scratch, Stage, View};
use super::perform::shares_of;
use super::subgroup::Subgroup;
use crate::Result;
use crate::datatype::Buffer;

pub async fn perform(local: &Subgroup<'_>, collective: &Collective) -> Result<()> {
    let remote = &local.remote();
    let is_first = local.rank == 0;
    match collective {
        Collective::Aside => Ok(()),
        Collective::Barrier => {
            barrier::arrive(local).await?;
            hand_over(local, View::EMPTY, View::EMPTY).await
        }
        Collective::Broadcast { data, root: Root::Here } => remote.send(0, View::of(data)).await,
        Collective::Broadcast { data, root: Root::Rank(root) } => {
            let data = Stage::new(View::of(data), false)?;
            if is_first {
                remote.take(root.0 as usize, data.view()).await?;
            }
            spread(local, &data).await
        }
        Collective::Gather { receive, root: Root::Here, .. } => {
            remote.round(|round| gather::collect(round, &receive.parts(remote.size), None)).await
        }
        Collective::Gather { send, root: Root::Rank(root), .. } => remote.send(root.0 as usize, given(send)).await,
        Collective::Scatter { send, root: Root::Here, .. } => {
            remote.round(|round| gather::deal(round, &send.parts(remote.size), None)).await
        }
        Collective::Scatter { receive, root: Root::Rank(root), .. } => {
            remote.take(root.0 as usize, given(receive)).await
        }
        Collective::Allgather { send, receive: Blocks::Even(theirs) } => {
            let ours = Scratch::new(if is_first { given(send).len() * local.size } else { 0 })?;
            gather::gather(local, given(send), &Parts::even(ours.view(), local.size), 0).await?;
            hand_over(local, ours.view(), View::of(theirs)).await
        }
        Collective::Allgather { send, receive } => {
            alltoall::between_groups(remote, &Parts::Same(given(send)), &receive.parts(remote.size)).await
        }
        Collective::Alltoall { send, receive } => {
            let send = send.as_ref().unwrap_or(receive);
            alltoall::between_groups(remote, &send.parts(remote.size), &receive.parts(remote.size)).await
        }
        Collective::Reduce { reduction, root: Root::Here } => remote.take(0, View::of(&reduction.receive)).await,
        Collective::Reduce { reduction, root: Root::Rank(root) } => {
            let ours = sum_at_first(local, reduction).await?;
            if is_first { remote.send(root.0 as usize, ours.view()).await } else { Ok(()) }
        }
        Collective::Allreduce(reduction) => {
            let ours = sum_at_first(local, reduction).await?;
            hand_over(local, ours.view(), View::of(&reduction.receive)).await
        }
        Collective::ReduceScatter { reduction, shares } => {
            let ours = sum_at_first(local, reduction).await?;
            let theirs = Scratch::new(ours.view().len())?;
            if is_first {
                remote.exchange(0, ours.view(), 0, theirs.view()).await?;
            }
            let bounds = shares.as_ref().map(|shares| memory::bounds(shares.iter().copied()));
            let parts = shares_of(theirs.view(), bounds.as_deref(), local.size);
            gather::linear_scatter(local, &parts, View::of(&reduction.receive), 0).await
        }
        _ => unreachable!("the check refuses scans, and an intercommunicator has no neighbours"),
    }
}

fn given(buffer: &Option<Buffer>) -> View<'_> {
    View::of(buffer.as_ref().expect("the check refuses MPI_IN_PLACE"))
}

/// The local group's sum on its first rank, and nothing on the others.
async fn sum_at_first(local: &Subgroup<'_>, reduction: &Reduction) -> Result<Scratch> {
    let input = Stage::new(View::of(reduction.input()), true)?;
    let sum = Scratch::new(if local.rank == 0 { input.view().len() } else { 0 })?;
    reduce(local, input.view(), sum.view(), &reduction.reducer, 0).await?;
    Ok(sum)
}

/// The first ranks swap what they have, and each gives its group what it got.
async fn hand_over(local: &Subgroup<'_>, ours: View<'_>, theirs: View<'_>) -> Result<()> {
    let theirs = Stage::new(theirs, false)?;
    if local.rank == 0 {
        local.remote().exchange(0, ours, 0, theirs.view()).await?;
    }
    spread(local, &theirs).await
}

async fn spread(local: &Subgroup<'_>, data: &Stage<'_>) -> Result<()> {
    broadcast(local, data.view(), 0).await?;
    data.finish();
    Ok(())
}
