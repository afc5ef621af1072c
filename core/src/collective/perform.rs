//! From a program's buffers to an algorithm's: stages noncontiguous data, resolves `MPI_IN_PLACE`, and picks the level.

use super::algorithm::{
    allgather, allreduce, alltoall, barrier, broadcast, gather, neighbour, reduce, reduce_scatter, scan,
};
use super::by_node::Levels;
use super::description::{Blocks, Collective, Reduction, Root, padded_length};
use super::inter;
use super::memory::{self, Parts, Stage, View};
use super::offload::Teams;
use super::round::Round;
use super::subgroup::Subgroup;
use super::table::{Algorithm, Family};
use crate::Result;
use crate::datatype::Buffer;

/// A shorter broadcast from a device is copied to the host once, and not once for each message.
const DEVICE_TO_DEVICE_FROM: usize = 128 << 10;

pub async fn perform(subgroup: &Subgroup<'_>, teams: &Teams, collective: &Collective) -> Result<()> {
    if subgroup.comm.remote_group().is_some() {
        return Box::pin(inter::perform(subgroup, collective)).await;
    }
    let levels = |family, reduction: Option<&Reduction>| Levels::for_call(subgroup, teams, family, reduction);
    match collective {
        Collective::Barrier => match levels(Family::Barrier, None) {
            Some(levels) => levels.barrier().await,
            None => barrier::barrier(subgroup).await,
        },
        Collective::Broadcast { data, root } => {
            let root = place(subgroup, *root);
            let stays_on_device = data.len() >= DEVICE_TO_DEVICE_FROM && data.is_device_block();
            let stage = Stage::new(if stays_on_device { View::EMPTY } else { View::of(data) }, subgroup.rank == root)?;
            let data = if stays_on_device { View::of(data) } else { stage.view() };
            match levels(Family::Broadcast, None) {
                Some(levels) => levels.broadcast(data, root).await?,
                None => broadcast::broadcast(subgroup, data, root).await?,
            }
            if subgroup.rank != root {
                stage.finish();
            }
            Ok(())
        }
        Collective::Reduce { reduction, root } => {
            let (root, reducer) = (place(subgroup, *root), &reduction.reducer);
            let staged = Staged::new(reduction, subgroup.rank == root)?;
            let (input, output) = staged.views();
            match levels(Family::Reduce, Some(reduction)) {
                Some(levels) => levels.reduce(input, output, reducer, root).await?,
                None => reduce::reduce(subgroup, input, output, reducer, root).await?,
            }
            staged.finish()
        }
        Collective::Allreduce(reduction) => {
            let staged = Staged::new(reduction, true)?;
            let (input, output) = staged.views();
            match levels(Family::Allreduce, Some(reduction)) {
                Some(levels) => levels.allreduce(input, output, &reduction.reducer).await?,
                None => allreduce::allreduce(subgroup, input, output, &reduction.reducer).await?,
            }
            staged.finish()
        }
        _ => perform_other(subgroup, teams, collective).await,
    }
}

/// Fills a round with all of a collective, if its algorithm is no more than that. False has done nothing.
#[inline(always)]
pub fn start_as_round<'r>(round: &mut Round<'r, '_, '_>, collective: &'r Collective) -> bool {
    let subgroup = round.subgroup;
    let (rank, size) = (subgroup.rank, subgroup.size);
    let is_linear = |family, bytes| subgroup.choose(family, bytes, None) == Algorithm::Linear;
    match collective {
        Collective::Gather { send, receive, root } => {
            let all = receive.parts(size);
            let own = own_block(send, &all, rank);
            if matches!(receive, Blocks::Even(_)) && !is_linear(Family::Gather, own.len()) {
                return false;
            }
            gather::start_gather(round, own, &all, place(subgroup, *root));
        }
        Collective::Scatter { send, receive, root } => {
            let all = send.parts(size);
            let own = own_block(receive, &all, rank);
            if matches!(send, Blocks::Even(_)) && !is_linear(Family::Scatter, own.len()) {
                return false;
            }
            gather::start_scatter(round, &all, own, place(subgroup, *root));
        }
        Collective::Allgather { send, receive: Blocks::Listed(blocks) }
            if size <= alltoall::WINDOW && is_linear(Family::Allgather, blocks.iter().map(Buffer::len).sum()) =>
        {
            let (all, own) = (Parts::Listed(blocks), own_block(send, &Parts::Listed(blocks), rank));
            alltoall::start_shift(round, &Parts::Same(own), &all, 1..size, size);
            all.get(rank).copy_from(own);
        }
        Collective::Alltoall { send: Some(Blocks::Listed(send)), receive: Blocks::Listed(receive) }
            if size <= alltoall::WINDOW && subgroup.layout.forced(Family::Alltoall) != Some(Algorithm::Pairwise) =>
        {
            alltoall::start_shift(round, &Parts::Listed(send), &Parts::Listed(receive), 1..size, size);
            View::of(&receive[rank]).copy_from(View::of(&send[rank]));
        }
        Collective::NeighbourAllgather { send, receive } => {
            neighbour::start_exchange(round, &Parts::Same(View::of(send)), receive);
        }
        Collective::NeighbourAlltoall { send, receive } => {
            neighbour::start_exchange(round, &send.parts(neighbour::neighbours(subgroup).destinations.len()), receive);
        }
        _ => return false,
    }
    true
}

/// The collectives that [`start_as_round`] leaves.
async fn perform_other(subgroup: &Subgroup<'_>, teams: &Teams, collective: &Collective) -> Result<()> {
    let (rank, size) = (subgroup.rank, subgroup.size);
    match collective {
        Collective::Gather { send, receive, root } => {
            let all = receive.parts(size);
            gather::gather(subgroup, own_block(send, &all, rank), &all, place(subgroup, *root)).await
        }
        Collective::Scatter { send, receive, root } => {
            let all = send.parts(size);
            gather::scatter(subgroup, &all, own_block(receive, &all, rank), place(subgroup, *root)).await
        }
        Collective::Allgather { send, receive } => {
            let all = receive.parts(size);
            let own = own_block(send, &all, rank);
            match (receive, Levels::for_call(subgroup, teams, Family::Allgather, None)) {
                (Blocks::Even(whole), Some(levels)) => levels.allgather(own, View::of(whole)).await,
                (Blocks::Even(whole), None) => allgather::allgather(subgroup, own, View::of(whole)).await,
                (Blocks::Listed(blocks), _) => allgather::varying(subgroup, own, &all, padded_length(blocks)).await,
            }
        }
        Collective::Alltoall { send: None, receive: Blocks::Even(whole) } => {
            alltoall::alltoall(subgroup, View::of(whole), View::of(whole)).await
        }
        Collective::Alltoall { send: Some(Blocks::Even(send)), receive: Blocks::Even(receive) } => {
            alltoall::alltoall(subgroup, View::of(send), View::of(receive)).await
        }
        Collective::Alltoall { send: None, receive } => alltoall::swap(subgroup, &receive.parts(size)).await,
        Collective::Alltoall { send: Some(send), receive } => {
            alltoall::varying(subgroup, &send.parts(size), &receive.parts(size)).await
        }
        Collective::ReduceScatter { reduction, shares } => {
            let input = Stage::new(View::of(reduction.input()), true)?;
            let bounds = shares.as_ref().map(|shares| memory::bounds(shares.iter().copied()));
            let parts = shares_of(input.view(), bounds.as_deref(), size);
            let output = Stage::new(View::of(&reduction.receive).part(0..parts.get(rank).len()), false)?;
            reduce_scatter::reduce_scatter(subgroup, &parts, output.view(), &reduction.reducer).await?;
            output.finish();
            Ok(())
        }
        Collective::Scan(reduction) | Collective::Exscan(reduction) => {
            let inclusive = matches!(collective, Collective::Scan(_));
            let staged = Staged::new(reduction, inclusive || rank > 0)?;
            let (input, output) = staged.views();
            scan::scan(subgroup, input, output, &reduction.reducer, inclusive).await?;
            staged.finish()
        }
        _ => unreachable!("`perform` and `start_as_round` do the other collectives"),
    }
}

#[inline(always)]
fn place(subgroup: &Subgroup<'_>, root: Root) -> usize {
    root.rank(subgroup.comm).0 as usize
}

#[inline(always)]
fn own_block<'a>(apart: &'a Option<Buffer>, all: &Parts<'a>, rank: usize) -> View<'a> {
    if let Some(apart) = apart { View::of(apart) } else { all.get(rank) }
}

/// A vector, cut into what each rank gets of a reduce-scatter.
pub fn shares_of<'a>(whole: View<'a>, bounds: Option<&'a [usize]>, ranks: usize) -> Parts<'a> {
    bounds.map_or_else(|| Parts::even(whole, ranks), |bounds| Parts::Cut { whole, bounds })
}

/// A reduction's buffers, contiguous. In place, the input is the output.
pub struct Staged<'a> {
    input: Option<Stage<'a>>,
    output: Stage<'a>,
}

impl<'a> Staged<'a> {
    /// On a rank that `receives` nothing, the output is empty.
    #[inline]
    pub fn new(reduction: &'a Reduction, receives: bool) -> Result<Self> {
        let in_place = receives && reduction.send.is_none();
        let input = if in_place { None } else { Some(Stage::new(View::of(reduction.input()), true)?) };
        let output = Stage::new(if receives { View::of(&reduction.receive) } else { View::EMPTY }, in_place)?;
        Ok(Self { input, output })
    }

    #[inline]
    pub fn views(&self) -> (View<'_>, View<'_>) {
        (self.input.as_ref().unwrap_or(&self.output).view(), self.output.view())
    }

    #[inline]
    pub fn finish(&self) -> Result<()> {
        self.output.finish();
        Ok(())
    }
}
