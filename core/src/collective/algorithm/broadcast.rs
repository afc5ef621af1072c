//! Broadcasts. None of them writes to the root's buffer.

use weft_backend::table::COLLECTIVE_BROADCAST;

use super::tree::Tree;
use super::{gather, segments};
use crate::Result;
use crate::collective::memory::{Parts, Stage, View};
use crate::collective::subgroup::{Subgroup, Transfers, finish};
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;

/// The data is one block, of the host's memory or of a device's.
pub async fn broadcast(subgroup: &Subgroup<'_>, data: View<'_>, root: usize) -> Result<()> {
    if subgroup.has_team_for(COLLECTIVE_BROADCAST) {
        let stage = Stage::new(data, subgroup.rank == root)?;
        if subgroup.offer(Work::broadcast(stage.view(), root)).await? {
            if subgroup.rank != root {
                stage.finish();
            }
            return Ok(());
        }
    }
    match subgroup.choose(Family::Broadcast, data.len(), None) {
        Algorithm::Linear => Box::pin(gather::linear_scatter(subgroup, &Parts::Same(data), data, root)).await,
        Algorithm::Ring => Box::pin(scatter_and_ring(subgroup, data, root)).await,
        Algorithm::Chain => Box::pin(chain(subgroup, data, root)).await,
        _ => binomial(subgroup, data, root).await,
    }
}

pub async fn binomial(subgroup: &Subgroup<'_>, data: View<'_>, root: usize) -> Result<()> {
    let tree = Tree::new(subgroup, root);
    if let Some(parent) = tree.parent() {
        subgroup.take(parent, data).await?;
    }
    let mut sends = Transfers::default();
    sends.extend(tree.children().rev().map(|(child, _)| subgroup.send(child, data)));
    finish(&mut sends).await
}

/// Scatters the data down the tree, and passes round the ring the parts that the next rank lacks.
async fn scatter_and_ring(subgroup: &Subgroup<'_>, data: View<'_>, root: usize) -> Result<()> {
    let (tree, parts) = (Tree::new(subgroup, root), Parts::split(data, subgroup.size, 1));
    gather::down(subgroup, tree, &parts, 0).await?;
    let (next, previous) = (subgroup.after(1), subgroup.before(1));
    let (held, held_by_next) = (tree.ranks(), Tree::seen_by(next, subgroup.size, root).ranks());
    let mut transfers = Transfers::default();
    for step in 1..subgroup.size {
        let (out, into) = (subgroup.before(step - 1), subgroup.before(step));
        transfers.extend((!held.contains(&into)).then(|| subgroup.receive(previous, parts.get(into))));
        transfers.extend((!held_by_next.contains(&out)).then(|| subgroup.send(next, parts.get(out))));
        finish(&mut transfers).await?;
    }
    Ok(())
}

/// Passes segments from rank to rank, so that all links carry data at once.
async fn chain(subgroup: &Subgroup<'_>, data: View<'_>, root: usize) -> Result<()> {
    let mut sending = Transfers::default();
    for segment in segments(data.len(), 1).map(|bytes| data.part(bytes)) {
        if subgroup.rank != root {
            subgroup.take(subgroup.before(1), segment).await?;
        }
        finish(&mut sending).await?;
        sending.extend((subgroup.after(1) != root).then(|| subgroup.send(subgroup.after(1), segment)));
    }
    finish(&mut sending).await
}
