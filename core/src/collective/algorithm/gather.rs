//! Gathers to a root and scatters from it. Only the root's `all` is used, and `own` may be its block of that.

use super::tree::Tree;
use crate::Result;
use crate::collective::memory::{Parts, Scratch, View};
use crate::collective::round::Round;
use crate::collective::subgroup::{Subgroup, finish};
use crate::collective::table::{Algorithm, Family};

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
    subgroup.round(|round| start_gather(round, own, all, root)).await
}

/// Blocks of any sizes.
pub async fn linear_scatter(subgroup: &Subgroup<'_>, all: &Parts<'_>, own: View<'_>, root: usize) -> Result<()> {
    subgroup.round(|round| start_scatter(round, all, own, root)).await
}

#[inline(always)]
pub fn start_gather<'r>(round: &mut Round<'r, '_, '_>, own: View<'r>, all: &Parts<'r>, root: usize) {
    if round.subgroup.rank == root { collect(round, all, Some(own)) } else { round.send(root, own) }
}

#[inline(always)]
pub fn start_scatter<'r>(round: &mut Round<'r, '_, '_>, all: &Parts<'r>, own: View<'r>, root: usize) {
    if round.subgroup.rank == root { deal(round, all, Some(own)) } else { round.receive(root, own) }
}

/// The root's side of a linear gather. It has its `own` block unless the subgroup is the remote group.
#[inline(always)]
pub fn collect<'r>(round: &mut Round<'r, '_, '_>, all: &Parts<'r>, own: Option<View<'r>>) {
    for from in others(round.subgroup, own.is_some()) {
        round.receive(from, all.get(from));
    }
    if let Some(own) = own {
        all.get(round.subgroup.rank).copy_from(own);
    }
}

/// The root's side of a linear scatter. It has its `own` block unless the subgroup is the remote group.
#[inline(always)]
pub fn deal<'r>(round: &mut Round<'r, '_, '_>, all: &Parts<'r>, own: Option<View<'r>>) {
    for to in others(round.subgroup, own.is_some()) {
        round.send(to, all.get(to));
    }
    if let Some(own) = own {
        own.copy_from(all.get(round.subgroup.rank));
    }
}

/// Every place, but this rank's if it `is_member`.
#[inline(always)]
fn others<'a>(subgroup: &'a Subgroup<'a>, is_member: bool) -> impl Iterator<Item = usize> + 'a {
    (usize::from(is_member)..subgroup.size).map(move |step| if is_member { subgroup.after(step) } else { step })
}
