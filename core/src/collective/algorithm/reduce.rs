//! Reductions to a root, in the order of the ranks. Only the root's output is used, and it may be its input.

use weft_backend::table::COLLECTIVE_REDUCE;

use super::butterfly::{Butterfly, share};
use super::sum::Sum;
use super::tree::Tree;
use super::{fold, gather};
use crate::Result;
use crate::collective::memory::{Parts, Scratch, View};
use crate::collective::subgroup::{Subgroup, Transfers, finish};
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;
use crate::reduction::Reducer;

pub async fn reduce(
    subgroup: &Subgroup<'_>,
    input: View<'_>,
    output: View<'_>,
    reducer: &Reducer,
    root: usize,
) -> Result<()> {
    if reducer.is_builtin() && subgroup.offer(Work::reduction(COLLECTIVE_REDUCE, input, output, reducer, root)).await? {
        return Ok(());
    }
    match subgroup.choose(Family::Reduce, input.len(), Some(reducer)) {
        Algorithm::Halving if subgroup.size > 1 => Box::pin(halving(subgroup, input, output, reducer, root)).await,
        Algorithm::Linear => fold::at_root(subgroup, input, output, reducer, root).await,
        Algorithm::Pairwise => Box::pin(pairwise(subgroup, input, output, reducer, root)).await,
        _ => binomial(subgroup, input, (subgroup.rank == root).then_some(output), reducer, root).await,
    }
}

/// The root must lend an output, and any other rank may.
pub async fn binomial(
    subgroup: &Subgroup<'_>,
    input: View<'_>,
    output: Option<View<'_>>,
    reducer: &Reducer,
    root: usize,
) -> Result<()> {
    let (tree, len) = (Tree::new(subgroup, root), input.len());
    let operands = tree.children().count();
    let scratch = Scratch::new(if output.is_none() && operands > 0 { len } else { 0 })?;
    let mut sum = Sum::new(reducer, input, output.unwrap_or(scratch.view()), operands, len)?;
    for (child, _) in tree.children() {
        subgroup.take(child, sum.landing(0..len)).await?;
        sum.add(0..len, child < subgroup.rank);
    }
    match tree.parent() {
        Some(parent) => subgroup.send(parent, sum.value).await?,
        None => sum.home.copy_from(sum.value),
    }
    Ok(())
}

/// Every seat reduces a share, and the root gathers them.
async fn halving(
    subgroup: &Subgroup<'_>,
    input: View<'_>,
    output: View<'_>,
    reducer: &Reducer,
    root: usize,
) -> Result<()> {
    let (butterfly, len, unit) = (Butterfly::new(subgroup), input.len(), reducer.element_size());
    let scratch = Scratch::new(if subgroup.rank == root || butterfly.seat.is_none() { 0 } else { len })?;
    let home = if subgroup.rank == root { output } else { scratch.view() };
    let mut sum = Sum::new(reducer, input, home, butterfly.operands(), len)?;
    butterfly.halve(subgroup, &mut sum, unit).await?;
    let part = |seat| home.part(share(seat, butterfly.seats, len, unit));
    let mut transfers: Transfers = if subgroup.rank == root {
        let others = (0..butterfly.seats).filter(|seat| Some(*seat) != butterfly.seat);
        others.map(|seat| subgroup.receive(butterfly.rank(seat), part(seat))).collect()
    } else {
        butterfly.seat.map(|seat| subgroup.send(root, part(seat))).into_iter().collect()
    };
    finish(&mut transfers).await
}

/// Every rank adds up a part, and the root gathers them.
async fn pairwise(
    subgroup: &Subgroup<'_>,
    input: View<'_>,
    output: View<'_>,
    reducer: &Reducer,
    root: usize,
) -> Result<()> {
    let [inputs, outputs] = [input, output].map(|whole| Parts::split(whole, subgroup.size, reducer.element_size()));
    let scratch = Scratch::new(if subgroup.rank == root { 0 } else { inputs.get(subgroup.rank).len() })?;
    let own = if subgroup.rank == root { outputs.get(root) } else { scratch.view() };
    fold::in_parts(subgroup, &inputs, own, reducer).await?;
    gather::linear_gather(subgroup, own, &outputs, root).await
}
