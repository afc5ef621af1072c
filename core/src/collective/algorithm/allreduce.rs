//! Reductions to all ranks. The output may be the input.
//!
//! All ranks get the same bits: each element is either reduced once and copied, or reduced everywhere from the same
//! operands in the same order.

use weft_backend::table::COLLECTIVE_ALLREDUCE;

use super::butterfly::{Butterfly, share};
use super::sum::Sum;
use super::{allgather, broadcast, fold, powers_below, reduce};
use crate::Result;
use crate::collective::memory::{Parts, Scratch, View};
use crate::collective::party::Party;
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;
use crate::reduction::Reducer;

pub async fn allreduce(party: &Party<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    if party.size == 1 {
        output.copy_from(input);
        return Ok(());
    }
    let has_team = reducer.is_builtin() && party.has_team_for(COLLECTIVE_ALLREDUCE);
    if has_team && party.offer(Work::reduction(COLLECTIVE_ALLREDUCE, input, output, reducer, 0)).await? {
        return Ok(());
    }
    match party.choose(Family::Allreduce, input.len(), Some(reducer)) {
        Algorithm::Halving => Box::pin(halving(party, input, output, reducer)).await,
        Algorithm::Ring => Box::pin(ring(party, input, output, reducer)).await,
        Algorithm::Pairwise => Box::pin(pairwise(party, input, output, reducer)).await,
        Algorithm::Linear => {
            fold::at_root(party, input, output, reducer, 0).await?;
            broadcast::binomial(party, output, 0).await
        }
        Algorithm::Binomial => {
            reduce::binomial(party, input, Some(output), reducer, 0).await?;
            broadcast::binomial(party, output, 0).await
        }
        _ => doubling(party, input, output, reducer).await,
    }
}

/// Recursive doubling: the fewest steps, with the whole vector in each.
async fn doubling(party: &Party<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let (butterfly, len) = (Butterfly::new(party), input.len());
    let mut sum = Sum::new(reducer, input, output, butterfly.operands(), len)?;
    butterfly.pair_up(party, &mut sum).await?;
    if let Some(seat) = butterfly.seat {
        for other in powers_below(butterfly.seats).map(|bit| butterfly.rank(seat ^ bit)) {
            party.exchange(other, sum.value, other, sum.landing(0..len)).await?;
            sum.add(0..len, other < party.rank);
        }
    }
    tell_mate(party, &butterfly, output).await
}

/// Rabenseifner's: a reduce-scatter by recursive halving, and an allgather by recursive doubling.
async fn halving(party: &Party<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let (butterfly, len, unit) = (Butterfly::new(party), input.len(), reducer.element_size());
    let mut sum = Sum::new(reducer, input, output, butterfly.operands(), len)?;
    butterfly.halve(party, &mut sum, unit).await?;
    if let Some(seat) = butterfly.seat {
        for bit in powers_below(butterfly.seats).rev() {
            let (other, part) = (butterfly.rank(seat ^ bit), |seat| output.part(share(seat, 2 * bit, len, unit)));
            party.exchange(other, part(seat), other, part(seat ^ bit)).await?;
        }
    }
    tell_mate(party, &butterfly, output).await
}

async fn tell_mate(party: &Party<'_>, butterfly: &Butterfly, output: View<'_>) -> Result<()> {
    match butterfly.mate {
        Some(mate) if butterfly.seat.is_some() => party.send(mate, output).await,
        Some(mate) => party.take(mate, output).await,
        None => Ok(()),
    }
}

/// Each part goes round the ring once to be reduced, and once more to be shared: the fewest bytes for any number of
/// ranks. The operation must commute.
async fn ring(party: &Party<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let [inputs, outputs] = [input, output].map(|whole| Parts::split(whole, party.size, reducer.element_size()));
    let spare = Scratch::new(if input.is(output) { inputs.get(0).len() } else { 0 })?;
    let mut passed = inputs.get(party.before(1));
    for step in 2..=party.size {
        let (own, sum) = (inputs.get(party.before(step)), outputs.get(party.before(step)));
        let landing = if input.is(output) { spare.view().part(0..own.len()) } else { sum };
        party.exchange(party.after(1), passed, party.before(1), landing).await?;
        sum.combine(reducer, landing, own);
        passed = sum;
    }
    allgather::ring(party, &outputs).await
}

/// Every rank adds up a part, which it gets directly from each of the others, and then shares it.
async fn pairwise(party: &Party<'_>, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let [inputs, outputs] = [input, output].map(|whole| Parts::split(whole, party.size, reducer.element_size()));
    fold::in_parts(party, &inputs, outputs.get(party.rank), reducer).await?;
    allgather::by_messages(party, outputs.get(party.rank), &outputs).await
}
