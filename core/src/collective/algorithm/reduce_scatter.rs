//! Reductions whose result is shared out among the ranks. The output is written last, so it may lie in the input.

use std::ops::Range;

use weft_backend::table::COLLECTIVE_REDUCE_SCATTER;

use super::butterfly::Butterfly;
use super::sum::Sum;
use super::{fold, powers_below};
use crate::Result;
use crate::collective::memory::{Parts, Scratch, View};
use crate::collective::subgroup::Subgroup;
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;
use crate::reduction::Reducer;

pub async fn reduce_scatter(
    subgroup: &Subgroup<'_>,
    input: &Parts<'_>,
    output: View<'_>,
    reducer: &Reducer,
) -> Result<()> {
    let is_even = || (0..subgroup.size).all(|rank| input.get(rank).len() == output.len());
    if reducer.is_builtin() && subgroup.has_team_for(COLLECTIVE_REDUCE_SCATTER) && is_even() {
        let work = Work::reduce_scatter(input.span(0..subgroup.size), output, reducer);
        if subgroup.offer(work).await? {
            return Ok(());
        }
    }
    match subgroup.choose(Family::ReduceScatter, input.span(0..subgroup.size).len(), Some(reducer)) {
        Algorithm::Halving => halving(subgroup, input, output, reducer).await,
        Algorithm::Linear => in_order(subgroup, input, output, reducer).await,
        _ => pairwise(subgroup, input, output, reducer).await,
    }
}

/// Each rank adds its share of all the vectors, in the order of the ranks.
async fn in_order(subgroup: &Subgroup<'_>, input: &Parts<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let in_place = output.is(input.span(0..subgroup.size));
    let apart = Scratch::new(if in_place { output.len() } else { 0 })?;
    let home = if in_place { apart.view() } else { output };
    fold::in_parts(subgroup, input, home, reducer).await?;
    output.copy_from(home);
    Ok(())
}

/// Recursive halving, farthest seats first. The operation must commute.
async fn halving(subgroup: &Subgroup<'_>, input: &Parts<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let (butterfly, whole) = (Butterfly::new(subgroup), input.span(0..subgroup.size));
    let scratch = Scratch::new(if butterfly.operands() > 0 { whole.len() } else { 0 })?;
    let mut sum = Sum::new(reducer, whole, scratch.view(), butterfly.operands(), whole.len())?;
    butterfly.pair_up(subgroup, &mut sum).await?;
    let Some(seat) = butterfly.seat else { return subgroup.take(subgroup.rank - 1, output).await };
    for width in powers_below(butterfly.seats).rev() {
        let half = |seat: usize| -> Range<usize> {
            let first = seat & !(width - 1);
            input.bytes(butterfly.rank(first)..butterfly.rank(first + width))
        };
        let other = butterfly.rank(seat ^ width);
        subgroup.exchange(other, sum.value.part(half(seat ^ width)), other, sum.landing(half(seat))).await?;
        sum.add(half(seat), other < subgroup.rank);
    }
    let result = |rank| sum.value.part(input.bytes(rank..rank + 1));
    if let Some(mate) = butterfly.mate {
        subgroup.send(mate, result(mate)).await?;
    }
    output.copy_from(result(subgroup.rank));
    Ok(())
}

/// Each rank gets its share from every other. They come in falling order, first from the ranks below and then from the
/// ranks above, so two sums keep the order.
async fn pairwise(subgroup: &Subgroup<'_>, input: &Parts<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let (own, len) = (input.get(subgroup.rank), output.len());
    let scratch = Scratch::new(3 * len)?;
    let [below, above, landing] = [0, 1, 2].map(|place| scratch.view().part(place * len..(place + 1) * len));
    let mut so_far = own;
    for distance in 1..subgroup.size {
        let (to, from) = (subgroup.after(distance), subgroup.before(distance));
        let is_last = from == subgroup.size - 1;
        subgroup.exchange(to, input.get(to), from, if is_last { above } else { landing }).await?;
        if from < subgroup.rank {
            below.combine(reducer, landing, so_far);
            so_far = below;
        } else if !is_last {
            above.combine(reducer, landing, above);
        }
    }
    if subgroup.rank < subgroup.size - 1 {
        below.combine(reducer, so_far, above);
        so_far = below;
    }
    output.copy_from(so_far);
    Ok(())
}
