//! The parent table: works within each node, then across the nodes' roots, so that data crosses the network once for
//! each node. Each step goes through its own table, or the team that has replaced it.

use super::algorithm::{allgather, allreduce::allreduce, barrier, broadcast::broadcast, gather, reduce::reduce};
use super::description::Reduction;
use super::memory::{Parts, Scratch, Stage, View};
use super::nodes::Nodes;
use super::offload::Teams;
use super::subgroup::Subgroup;
use super::table::{self, Family};
use crate::Result;
use crate::reduction::Reducer;

pub struct Levels<'a> {
    pub node: Subgroup<'a>,
    /// Only a node's first rank has this.
    pub roots: Option<Subgroup<'a>>,
    nodes: &'a Nodes,
}

impl<'a> Levels<'a> {
    /// `None` unless the communicator is a parent.
    pub fn of(subgroup: &Subgroup<'a>, teams: &'a Teams) -> Option<Self> {
        let nodes = subgroup.layout.nodes.as_deref()?;
        let place = nodes.neighbours.place_of(subgroup.rank as u64)? as usize;
        let node = subgroup.among(&nodes.neighbours, place, &table::NODE).with_team(&teams.node);
        let roots = || {
            subgroup
                .among(&nodes.roots, nodes.places.node_of(subgroup.rank as u32) as usize, &table::NODE_ROOTS)
                .with_team(&teams.roots)
        };
        Some(Self { node, roots: (place == 0).then(roots), nodes })
    }

    /// `None` also if an algorithm is forced, or if the call needs the order of the ranks and the nodes interleave.
    #[inline]
    pub fn for_call(
        subgroup: &Subgroup<'a>,
        teams: &'a Teams,
        family: Family,
        reduction: Option<&Reduction>,
    ) -> Option<Self> {
        let in_order = subgroup.layout.nodes.as_ref()?.in_order;
        let needs_order = family == Family::Allgather || reduction.is_some_and(|it| !it.reducer.is_commutative());
        if subgroup.layout.forced(family).is_some() || (needs_order && !in_order) {
            None
        } else {
            Self::of(subgroup, teams)
        }
    }

    /// A rank's place on this node, if it is here, and its node's place among the roots.
    fn locate(&self, rank: usize) -> (Option<usize>, usize) {
        let here = self.nodes.neighbours.place_of(rank as u64);
        (here.map(|place| place as usize), self.nodes.places.node_of(rank as u32) as usize)
    }

    pub async fn barrier(&self) -> Result<()> {
        barrier::arrive(&self.node).await?;
        if let Some(roots) = &self.roots {
            barrier::barrier(roots).await?;
        }
        barrier::depart(&self.node).await
    }

    pub async fn broadcast(&self, data: View<'_>, root: usize) -> Result<()> {
        let (here, node) = self.locate(root);
        let within = Some((&self.node, here.unwrap_or(0)));
        let across = self.roots.as_ref().map(|roots| (roots, node));
        // The network is slower, so it goes first, unless the node's root has yet to get the data.
        let steps = if here.is_some_and(|place| place > 0) { [within, across] } else { [across, within] };
        for (subgroup, root) in steps.into_iter().flatten() {
            broadcast(subgroup, data, root).await?;
        }
        Ok(())
    }

    pub async fn reduce(&self, input: View<'_>, output: View<'_>, reducer: &Reducer, root: usize) -> Result<()> {
        let (here, node) = self.locate(root);
        let scratch = Scratch::new(if self.node.rank == 0 && here != Some(0) { input.len() } else { 0 })?;
        let sum = if here == Some(self.node.rank) { output } else { scratch.view() };
        reduce(&self.node, input, sum, reducer, 0).await?;
        if let Some(roots) = &self.roots {
            reduce(roots, sum, sum, reducer, node).await?;
        }
        match here {
            Some(place @ 1..) if self.node.rank == 0 => self.node.send(place, sum).await,
            Some(place @ 1..) if self.node.rank == place => self.node.take(0, output).await,
            _ => Ok(()),
        }
    }

    pub async fn allreduce(&self, input: View<'_>, output: View<'_>, reducer: &Reducer) -> Result<()> {
        reduce(&self.node, input, output, reducer, 0).await?;
        if let Some(roots) = &self.roots {
            allreduce(roots, output, output, reducer).await?;
        }
        broadcast(&self.node, output, 0).await
    }

    /// Each node's ranks are consecutive.
    pub async fn allgather(&self, own: View<'_>, all: View<'_>) -> Result<()> {
        let staged = Stage::new(all, false)?;
        let (whole, each) = (staged.view(), own.len());
        let first = self.node.member(0).0 as usize;
        let of_node = Parts::even(whole.part(first * each..(first + self.node.size) * each), self.node.size);
        gather::gather(&self.node, own, &of_node, 0).await?;
        if let Some(roots) = &self.roots {
            let starts = self.nodes.roots.iter().map(|root| root as usize * each);
            let bounds: Vec<usize> = starts.chain([whole.len()]).collect();
            let of_roots = Parts::Cut { whole, bounds: &bounds };
            allgather::by_messages(roots, of_roots.get(roots.rank), &of_roots).await?;
        }
        broadcast(&self.node, whole, 0).await?;
        staged.finish();
        Ok(())
    }
}
