//! Reductions to all ranks. The output may be the input.
//!
//! All ranks get the same bits: each element is either reduced once and copied, or reduced everywhere from the same
//! operands in the same order.

use weft_backend::table::{COLLECTIVE_ALLGATHER, COLLECTIVE_ALLREDUCE};

use super::butterfly::{Butterfly, share};
use super::sum::Sum;
use super::{allgather, broadcast, fold, powers_below, reduce};
use crate::Result;
use crate::collective::memory::{Parts, Scratch, View};
use crate::collective::subgroup::Subgroup;
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;
use crate::reduction::Reducer;

pub async fn allreduce(subgroup: &Subgroup<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    if subgroup.size == 1 {
        output.copy_from(input);
        return Ok(());
    }
    let has_team = reducer.is_builtin() && subgroup.has_team_for(COLLECTIVE_ALLREDUCE);
    if has_team && subgroup.offer(Work::reduction(COLLECTIVE_ALLREDUCE, input, output, reducer, 0)).await? {
        return Ok(());
    }
    match subgroup.choose(Family::Allreduce, input.len(), Some(reducer)) {
        Algorithm::Halving => Box::pin(halving(subgroup, input, output, reducer)).await,
        Algorithm::Ring => Box::pin(ring(subgroup, input, output, reducer)).await,
        Algorithm::Pairwise => Box::pin(pairwise(subgroup, input, output, reducer)).await,
        Algorithm::Linear if !reducer.is_builtin() && subgroup.has_team_for(COLLECTIVE_ALLGATHER) => {
            Box::pin(gathered(subgroup, input, output, reducer)).await
        }
        Algorithm::Linear => {
            fold::at_root(subgroup, input, output, reducer, 0).await?;
            broadcast::binomial(subgroup, output, 0).await
        }
        Algorithm::Binomial => {
            reduce::binomial(subgroup, input, Some(output), reducer, 0).await?;
            broadcast::binomial(subgroup, output, 0).await
        }
        _ => doubling(subgroup, input, output, reducer).await,
    }
}

/// A team may not call the program's operation. So it gathers the vectors, and every rank adds them in order.
async fn gathered(subgroup: &Subgroup<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let scratch = Scratch::new(input.len() * subgroup.size)?;
    allgather::allgather(subgroup, input, scratch.view()).await?;
    let vectors = Parts::even(scratch.view(), subgroup.size);
    (1..subgroup.size).for_each(|rank| vectors.get(rank).combine(reducer, vectors.get(rank - 1), vectors.get(rank)));
    output.copy_from(vectors.get(subgroup.size - 1));
    Ok(())
}

/// Recursive doubling: the fewest steps, with the whole vector in each.
async fn doubling(subgroup: &Subgroup<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let (butterfly, len) = (Butterfly::new(subgroup), input.len());
    let mut sum = Sum::new(reducer, input, output, butterfly.operands(), len)?;
    butterfly.pair_up(subgroup, &mut sum).await?;
    if let Some(seat) = butterfly.seat {
        for other in powers_below(butterfly.seats).map(|bit| butterfly.rank(seat ^ bit)) {
            subgroup.exchange(other, sum.value, other, sum.landing(0..len)).await?;
            sum.add(0..len, other < subgroup.rank);
        }
    }
    tell_mate(subgroup, &butterfly, output).await
}

/// Rabenseifner's: a reduce-scatter by recursive halving, and an allgather by recursive doubling.
async fn halving(subgroup: &Subgroup<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let (butterfly, len, unit) = (Butterfly::new(subgroup), input.len(), reducer.element_size());
    let mut sum = Sum::new(reducer, input, output, butterfly.operands(), len)?;
    butterfly.halve(subgroup, &mut sum, unit).await?;
    if let Some(seat) = butterfly.seat {
        for bit in powers_below(butterfly.seats).rev() {
            let (other, part) = (butterfly.rank(seat ^ bit), |seat| output.part(share(seat, 2 * bit, len, unit)));
            subgroup.exchange(other, part(seat), other, part(seat ^ bit)).await?;
        }
    }
    tell_mate(subgroup, &butterfly, output).await
}

async fn tell_mate(subgroup: &Subgroup<'_>, butterfly: &Butterfly, output: View<'_>) -> Result<()> {
    match butterfly.mate {
        Some(mate) if butterfly.seat.is_some() => subgroup.send(mate, output).await,
        Some(mate) => subgroup.take(mate, output).await,
        None => Ok(()),
    }
}

/// Each part goes round the ring once to be reduced, and once more to be shared: the fewest bytes for any number of
/// ranks. The operation must commute.
async fn ring(subgroup: &Subgroup<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let [inputs, outputs] = [input, output].map(|whole| Parts::split(whole, subgroup.size, reducer.element_size()));
    let spare = Scratch::new(if input.is(output) { inputs.get(0).len() } else { 0 })?;
    let mut passed = inputs.get(subgroup.before(1));
    for step in 2..=subgroup.size {
        let (own, sum) = (inputs.get(subgroup.before(step)), outputs.get(subgroup.before(step)));
        let landing = if input.is(output) { spare.view().part(0..own.len()) } else { sum };
        subgroup.exchange(subgroup.after(1), passed, subgroup.before(1), landing).await?;
        sum.combine(reducer, landing, own);
        passed = sum;
    }
    allgather::ring(subgroup, &outputs).await
}

/// Every rank adds up a part, which it gets directly from each of the others, and then shares it.
async fn pairwise(subgroup: &Subgroup<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let [inputs, outputs] = [input, output].map(|whole| Parts::split(whole, subgroup.size, reducer.element_size()));
    fold::in_parts(subgroup, &inputs, outputs.get(subgroup.rank), reducer).await?;
    allgather::by_messages(subgroup, outputs.get(subgroup.rank), &outputs).await
}
