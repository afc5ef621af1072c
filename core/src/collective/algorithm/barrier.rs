//! Barriers.

use super::tree::Tree;
use super::{broadcast, powers_below};
use crate::Result;
use crate::collective::memory::View;
use crate::collective::subgroup::Subgroup;
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;

pub async fn barrier(subgroup: &Subgroup<'_>) -> Result<()> {
    if subgroup.offer(Work::BARRIER).await? {
        return Ok(());
    }
    if subgroup.choose(Family::Barrier, 0, None) == Algorithm::Binomial {
        fan_in(subgroup).await?;
        return broadcast::binomial(subgroup, View::EMPTY, 0).await;
    }
    for distance in powers_below(subgroup.size) {
        subgroup.exchange(subgroup.after(distance), View::EMPTY, subgroup.before(distance), View::EMPTY).await?;
    }
    Ok(())
}

/// Half a barrier: the first rank leaves only once all have come.
pub async fn arrive(subgroup: &Subgroup<'_>) -> Result<()> {
    if subgroup.offer(Work::BARRIER).await? { Ok(()) } else { fan_in(subgroup).await }
}

/// The other half: no rank leaves before the first has come.
pub async fn depart(subgroup: &Subgroup<'_>) -> Result<()> {
    if subgroup.offer(Work::BARRIER).await? { Ok(()) } else { broadcast::binomial(subgroup, View::EMPTY, 0).await }
}

async fn fan_in(subgroup: &Subgroup<'_>) -> Result<()> {
    let tree = Tree::new(subgroup, 0);
    for (child, _) in tree.children() {
        subgroup.take(child, View::EMPTY).await?;
    }
    match tree.parent() {
        Some(parent) => subgroup.send(parent, View::EMPTY).await,
        None => Ok(()),
    }
}
