//! Broadcasts. None of them writes to the root's buffer.

use super::tree::Tree;
use super::{gather, segments};
use crate::Result;
use crate::collective::memory::{Parts, View};
use crate::collective::party::{Party, Transfers, finish};
use crate::collective::table::{Algorithm, Family};
use crate::collective::team::Work;

pub async fn broadcast(party: &Party<'_>, data: View<'_>, root: usize) -> Result<()> {
    if party.offer(Work::broadcast(data, root)).await? {
        return Ok(());
    }
    match party.choose(Family::Broadcast, data.len(), None) {
        Algorithm::Linear => Box::pin(gather::linear_scatter(party, &Parts::Same(data), data, root)).await,
        Algorithm::Ring => Box::pin(scatter_and_ring(party, data, root)).await,
        Algorithm::Chain => Box::pin(chain(party, data, root)).await,
        _ => binomial(party, data, root).await,
    }
}

pub async fn binomial(party: &Party<'_>, data: View<'_>, root: usize) -> Result<()> {
    let tree = Tree::new(party, root);
    if let Some(parent) = tree.parent() {
        party.take(parent, data).await?;
    }
    let mut sends = Transfers::default();
    sends.extend(tree.children().rev().map(|(child, _)| party.send(child, data)));
    finish(&mut sends).await
}

/// Scatters the data down the tree, and passes round the ring the parts that the next rank lacks.
async fn scatter_and_ring(party: &Party<'_>, data: View<'_>, root: usize) -> Result<()> {
    let (tree, parts) = (Tree::new(party, root), Parts::split(data, party.size, 1));
    gather::down(party, tree, &parts, 0).await?;
    let (next, previous) = (party.after(1), party.before(1));
    let (held, held_by_next) = (tree.ranks(), Tree::seen_by(next, party.size, root).ranks());
    let mut transfers = Transfers::default();
    for step in 1..party.size {
        let (out, into) = (party.before(step - 1), party.before(step));
        transfers.extend((!held.contains(&into)).then(|| party.receive(previous, parts.get(into))));
        transfers.extend((!held_by_next.contains(&out)).then(|| party.send(next, parts.get(out))));
        finish(&mut transfers).await?;
    }
    Ok(())
}

/// Passes segments from rank to rank, so that all links carry data at once.
async fn chain(party: &Party<'_>, data: View<'_>, root: usize) -> Result<()> {
    let mut sending = Transfers::default();
    for segment in segments(data.len(), 1).map(|bytes| data.part(bytes)) {
        if party.rank != root {
            party.take(party.before(1), segment).await?;
        }
        finish(&mut sending).await?;
        sending.extend((party.after(1) != root).then(|| party.send(party.after(1), segment)));
    }
    finish(&mut sending).await
}
