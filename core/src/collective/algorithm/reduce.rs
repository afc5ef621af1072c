//! Reductions to a root, in the order of the ranks. Only the root's output is used, and it may be its input.

use weft_backend::table::COLLECTIVE_REDUCE;

use super::butterfly::{Butterfly, share};
use super::sum::Sum;
use super::tree::Tree;
use super::{fold, gather};
use crate::Result;
use crate::collective::memory::{Parts, Scratch, View};
use crate::collective::party::{Party, Transfers, finish};
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;
use crate::reduction::Reducer;

pub async fn reduce(
    party: &Party<'_>,
    input: View<'_>,
    output: View<'_>,
    reducer: &Reducer,
    root: usize,
) -> Result<()> {
    if reducer.is_builtin() && party.offer(Work::reduction(COLLECTIVE_REDUCE, input, output, reducer, root)).await? {
        return Ok(());
    }
    match party.choose(Family::Reduce, input.len(), Some(reducer)) {
        Algorithm::Halving if party.size > 1 => Box::pin(halving(party, input, output, reducer, root)).await,
        Algorithm::Linear => fold::at_root(party, input, output, reducer, root).await,
        Algorithm::Pairwise => Box::pin(pairwise(party, input, output, reducer, root)).await,
        _ => binomial(party, input, (party.rank == root).then_some(output), reducer, root).await,
    }
}

/// The root must lend an output, and any other rank may.
pub async fn binomial(
    party: &Party<'_>,
    input: View<'_>,
    output: Option<View<'_>>,
    reducer: &Reducer,
    root: usize,
) -> Result<()> {
    let (tree, len) = (Tree::new(party, root), input.len());
    let operands = tree.children().count();
    let scratch = Scratch::new(if output.is_none() && operands > 0 { len } else { 0 })?;
    let mut sum = Sum::new(reducer, input, output.unwrap_or(scratch.view()), operands, len)?;
    for (child, _) in tree.children() {
        party.take(child, sum.landing(0..len)).await?;
        sum.add(0..len, child < party.rank);
    }
    match tree.parent() {
        Some(parent) => party.send(parent, sum.value).await?,
        None => sum.home.copy_from(sum.value),
    }
    Ok(())
}

/// Every seat reduces a share, and the root gathers them.
async fn halving(party: &Party<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer, root: usize) -> Result<()> {
    let (butterfly, len, unit) = (Butterfly::new(party), input.len(), reducer.element_size());
    let scratch = Scratch::new(if party.rank == root || butterfly.seat.is_none() { 0 } else { len })?;
    let home = if party.rank == root { output } else { scratch.view() };
    let mut sum = Sum::new(reducer, input, home, butterfly.operands(), len)?;
    butterfly.halve(party, &mut sum, unit).await?;
    let part = |seat| home.part(share(seat, butterfly.seats, len, unit));
    let mut transfers: Transfers = if party.rank == root {
        let others = (0..butterfly.seats).filter(|seat| Some(*seat) != butterfly.seat);
        others.map(|seat| party.receive(butterfly.rank(seat), part(seat))).collect()
    } else {
        butterfly.seat.map(|seat| party.send(root, part(seat))).into_iter().collect()
    };
    finish(&mut transfers).await
}

/// Every rank adds up a part, and the root gathers them.
async fn pairwise(party: &Party<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer, root: usize) -> Result<()> {
    let [inputs, outputs] = [input, output].map(|whole| Parts::split(whole, party.size, reducer.element_size()));
    let scratch = Scratch::new(if party.rank == root { 0 } else { inputs.get(party.rank).len() })?;
    let own = if party.rank == root { outputs.get(root) } else { scratch.view() };
    fold::in_parts(party, &inputs, own, reducer).await?;
    gather::linear_gather(party, own, &outputs, root).await
}
