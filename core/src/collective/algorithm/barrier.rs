//! Barriers.

use super::tree::Tree;
use super::{broadcast, powers_below};
use crate::Result;
use crate::collective::memory::View;
use crate::collective::party::Party;
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;

pub async fn barrier(party: &Party<'_>) -> Result<()> {
    if party.offer(Work::BARRIER).await? {
        return Ok(());
    }
    if party.choose(Family::Barrier, 0, None) == Algorithm::Binomial {
        fan_in(party).await?;
        return broadcast::binomial(party, View::EMPTY, 0).await;
    }
    for distance in powers_below(party.size) {
        party.exchange(party.after(distance), View::EMPTY, party.before(distance), View::EMPTY).await?;
    }
    Ok(())
}

/// Half a barrier: the first rank leaves only once all have come.
pub async fn arrive(party: &Party<'_>) -> Result<()> {
    if party.offer(Work::BARRIER).await? { Ok(()) } else { fan_in(party).await }
}

/// The other half: no rank leaves before the first has come.
pub async fn depart(party: &Party<'_>) -> Result<()> {
    if party.offer(Work::BARRIER).await? { Ok(()) } else { broadcast::binomial(party, View::EMPTY, 0).await }
}

async fn fan_in(party: &Party<'_>) -> Result<()> {
    let tree = Tree::new(party, 0);
    for (child, _) in tree.children() {
        party.take(child, View::EMPTY).await?;
    }
    match tree.parent() {
        Some(parent) => party.send(parent, View::EMPTY).await,
        None => Ok(()),
    }
}
