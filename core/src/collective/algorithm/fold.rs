//! Reductions that add one rank after another, `((a + b) + c) + d`, as a team in shared memory does. A floating-point
//! sum then has the same bits before and after its communicator gets a team.

use crate::Result;
use crate::collective::memory::{Parts, Scratch, View};
use crate::collective::subgroup::{Subgroup, Transfers, finish};
use crate::reduction::Reducer;

/// The root adds all the vectors.
pub async fn at_root(
    subgroup: &Subgroup<'_>,
    input: View<'_>,
    output: View<'_>,
    reducer: &Reducer,
    root: usize,
) -> Result<()> {
    if subgroup.rank == root { fold(subgroup, input, output, reducer).await } else { subgroup.send(root, input).await }
}

/// Each rank adds its own part of all the vectors, into `output`.
pub async fn in_parts(subgroup: &Subgroup<'_>, inputs: &Parts<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let others = (1..subgroup.size).map(|distance| subgroup.after(distance));
    let mut sends: Transfers = others.map(|to| subgroup.send(to, inputs.get(to))).collect();
    fold(subgroup, inputs.get(subgroup.rank), output, reducer).await?;
    finish(&mut sends).await
}

/// Receives an operand from every other rank. `output` may be `own`.
async fn fold(subgroup: &Subgroup<'_>, own: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
    let needs_own_later = output.is(own) && subgroup.rank > 0;
    let (landing, apart) = (Scratch::new(own.len())?, Scratch::new(if needs_own_later { own.len() } else { 0 })?);
    let home = if needs_own_later { apart.view() } else { output };
    let mut sum = own;
    if subgroup.rank > 0 {
        subgroup.take(0, home).await?;
        sum = home;
    }
    for from in 1..subgroup.size {
        if from != subgroup.rank {
            subgroup.take(from, landing.view()).await?;
        }
        home.combine(reducer, sum, if from == subgroup.rank { own } else { landing.view() });
        sum = home;
    }
    output.copy_from(sum);
    Ok(())
}
