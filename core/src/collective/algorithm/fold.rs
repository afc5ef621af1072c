//! Reductions that add one rank after another, `((a + b) + c) + d`, as a team in shared memory does. A floating-point
//! sum then has the same bits before and after its communicator gets a team.

use crate::Result;
use crate::collective::memory::{Parts, Scratch, View};
use crate::collective::party::{Party, Transfers, finish};
use crate::reduction::Reducer;

/// The root adds all the vectors.
pub async fn at_root(
    party: &Party<'_>,
    input: View<'_>,
    output: View<'_>,
    reducer: &Reducer,
    root: usize,
) -> Result<()> {
    if party.rank == root { fold(party, input, output, reducer).await } else { party.send(root, input).await }
}

/// Each rank adds its own part of all the vectors, into `output`.
pub async fn in_parts(party: &Party<'_>, inputs: &Parts<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let others = (1..party.size).map(|distance| party.after(distance));
    let mut sends: Transfers = others.map(|to| party.send(to, inputs.get(to))).collect();
    fold(party, inputs.get(party.rank), output, reducer).await?;
    finish(&mut sends).await
}

/// Receives an operand from every other rank. `output` may be `own`.
async fn fold(party: &Party<'_>, own: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let needs_own_later = output.is(own) && party.rank > 0;
    let (landing, apart) = (Scratch::new(own.len())?, Scratch::new(if needs_own_later { own.len() } else { 0 })?);
    let home = if needs_own_later { apart.view() } else { output };
    let mut sum = own;
    if party.rank > 0 {
        party.take(0, home).await?;
        sum = home;
    }
    for from in 1..party.size {
        if from != party.rank {
            party.take(from, landing.view()).await?;
        }
        home.combine(reducer, sum, if from == party.rank { own } else { landing.view() });
        sum = home;
    }
    output.copy_from(sum);
    Ok(())
}
