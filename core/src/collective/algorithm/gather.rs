//! Gathers to a root and scatters from it. Only the root's `all` is used, and `own` may be its block of that.

use super::tree::Tree;
use crate::Result;
use crate::collective::memory::{Parts, Scratch, View};
use crate::collective::subgroup::{Subgroup, Transfers, finish};
use crate::collective::table::{Algorithm, Family};

/// A block of up to this size leaves without being asked for, on any backend that has the usual limits.
const SHORT: usize = 4 << 10;

/// Equal blocks.
pub async fn gather(subgroup: &Subgroup<'_>, own: View<'_>, all: &Parts<'_>, root: usize) -> Result<()> {
    if subgroup.choose(Family::Gather, own.len(), None) == Algorithm::Linear {
        return linear_gather(subgroup, own, all, root).await;
    }
    let tree = Tree::new(subgroup, root);
    let (ranks, scratch) = (tree.ranks(), relay(&tree, own)?);
    let held = held_by(&tree, own, all, &scratch);
    held.get(subgroup.rank - ranks.start).copy_from(own);
    let from_child = |(child, below): (_, std::ops::Range<usize>)| {
        subgroup.receive(child, held.span(below.start - ranks.start..below.end - ranks.start))
    };
    finish(&mut tree.children().map(from_child).collect()).await?;
    match tree.parent() {
        Some(parent) => subgroup.send(parent, held.span(0..ranks.len())).await,
        None => Ok(()),
    }
}

/// Equal blocks.
pub async fn scatter(subgroup: &Subgroup<'_>, all: &Parts<'_>, own: View<'_>, root: usize) -> Result<()> {
    if subgroup.choose(Family::Scatter, own.len(), None) == Algorithm::Linear {
        return linear_scatter(subgroup, all, own, root).await;
    }
    let tree = Tree::new(subgroup, root);
    let (first, scratch) = (tree.ranks().start, relay(&tree, own)?);
    let held = held_by(&tree, own, all, &scratch);
    down(subgroup, tree, &held, first).await?;
    own.copy_from(held.get(subgroup.rank - first));
    Ok(())
}

/// Room for the blocks that pass through an inner rank of the tree.
fn relay(tree: &Tree, own: View<'_>) -> Result<Scratch> {
    let ranks = tree.ranks().len();
    Scratch::new(if tree.parent().is_some() && ranks > 1 { ranks * own.len() } else { 0 })
}

/// Where the blocks of this rank's subtree lie.
fn held_by<'a>(tree: &Tree, own: View<'a>, all: &Parts<'a>, relay: &'a Scratch) -> Parts<'a> {
    match tree.ranks().len() {
        _ if tree.parent().is_none() => *all,
        1 => Parts::even(own, 1),
        ranks => Parts::even(relay.view(), ranks),
    }
}

/// Hands each subtree its parts. Part 0 of `held` belongs to rank `first`.
pub(super) async fn down(subgroup: &Subgroup<'_>, tree: Tree, held: &Parts<'_>, first: usize) -> Result<()> {
    let of = |ranks: std::ops::Range<usize>| held.span(ranks.start - first..ranks.end - first);
    if let Some(parent) = tree.parent() {
        subgroup.take(parent, of(tree.ranks())).await?;
    }
    finish(&mut tree.children().rev().map(|(child, ranks)| subgroup.send(child, of(ranks))).collect()).await
}

/// Blocks of any sizes.
pub async fn linear_gather(subgroup: &Subgroup<'_>, own: View<'_>, all: &Parts<'_>, root: usize) -> Result<()> {
    if subgroup.rank == root { collect(subgroup, all, Some(own)).await } else { subgroup.send(root, own).await }
}

/// Blocks of any sizes.
pub async fn linear_scatter(subgroup: &Subgroup<'_>, all: &Parts<'_>, own: View<'_>, root: usize) -> Result<()> {
    if subgroup.rank == root { deal(subgroup, all, Some(own)).await } else { subgroup.take(root, own).await }
}

/// The root's side of a linear gather. It has its `own` block unless the subgroup is the remote group.
pub async fn collect(subgroup: &Subgroup<'_>, all: &Parts<'_>, own: Option<View<'_>>) -> Result<()> {
    let mut receives = Transfers::default();
    for from in others(subgroup, own) {
        let block = all.get(from);
        // The senders of long blocks should all be at work before any is awaited.
        receives.extend([if block.len() <= SHORT {
            subgroup.take(from, block)
        } else {
            subgroup.receive(from, block)
        }]);
    }
    own.inspect(|own| all.get(subgroup.rank).copy_from(*own));
    finish(&mut receives).await
}

/// The root's side of a linear scatter. It has its `own` block unless the subgroup is the remote group.
pub async fn deal(subgroup: &Subgroup<'_>, all: &Parts<'_>, own: Option<View<'_>>) -> Result<()> {
    let mut sends: Transfers = others(subgroup, own).map(|to| subgroup.send(to, all.get(to))).collect();
    own.inspect(|own| own.copy_from(all.get(subgroup.rank)));
    finish(&mut sends).await
}

fn others(subgroup: &Subgroup<'_>, own: Option<View<'_>>) -> impl Iterator<Item = usize> {
    let (first, size) = (subgroup.rank % subgroup.size, subgroup.size);
    (first + usize::from(own.is_some())..size).chain(0..first)
}
