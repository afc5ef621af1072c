//! Makes communicators out of others.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of, pod_collect_to_vec};
use weft_backend::Peer;

use super::agree::Choice;
use crate::collective::{Exchange, Operation};
use crate::communicator::{Agreement, Topology};
use crate::{Comm, Context, Group, Process, Rank, Request, Result, Tag, error};

/// What a member brings to a split.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SplitRecord {
    choice: Choice,
    colour: u64,
    key: i32,
    joins: u32,
}

impl Comm {
    pub fn dup(&self) -> Result<Self> {
        Ok(self.copy_with(self.agree_now(Operation::CommDup, true)?))
    }

    /// `MPI_Comm_idup`. The copy is handed to `made` before the request completes.
    pub fn start_dup(&self, made: impl FnOnce(Self) + Send + 'static) -> Result<Request> {
        let (comm, agreement) = (self.clone(), self.agree(Operation::CommIdup, true));
        self.spawn_task(async move { agreement.await.map(|agreement| made(comm.copy_with(agreement))) })
    }

    fn copy_with(&self, agreement: Agreement) -> Self {
        let (group, remote) = (self.group().clone(), self.remote_group().cloned());
        Self::new(self.process(), agreement, group, remote, self.shared_topology())
    }

    /// Whether the local group comes first when an intercommunicator's two are put together.
    fn is_first_group(&self) -> bool {
        self.group().peer(Rank(0)) <= self.targets().peer(Rank(0))
    }

    pub(super) fn both_groups(&self) -> Group {
        let (first, second) =
            if self.is_first_group() { (self.group(), self.targets()) } else { (self.targets(), self.group()) };
        first.peers().chain(second.peers()).collect()
    }

    /// An intracommunicator of all the processes of this one.
    pub(crate) fn everyone(&self, operation: Operation) -> Result<Self> {
        if self.remote_group().is_none() {
            return Ok(self.clone());
        }
        Ok(Self::new(self.process(), self.agree_now(operation, false)?, self.both_groups(), None, None))
    }

    /// Members with the same colour form a communicator, ordered by key. `None` is `MPI_UNDEFINED`, and gets none.
    pub fn split(&self, colour: Option<u64>, key: i32) -> Result<Option<Self>> {
        self.split_as(Operation::CommSplit, colour, key, None)
    }

    pub(super) fn split_as(
        &self,
        operation: Operation,
        colour: Option<u64>,
        key: i32,
        topology: Option<Topology>,
    ) -> Result<Option<Self>> {
        let everyone = self.everyone(operation)?;
        let (own, exchange) =
            (everyone.record(colour, key, self.remote_group().is_none()), Exchange::begin(&everyone, operation)?);
        let (records, agreement) = everyone.as_part_of(self, || {
            everyone.block_in(&operation.purpose(&everyone), async {
                let records: Vec<SplitRecord> = pod_collect_to_vec(&exchange.allgather(bytes_of(&own)).await?);
                let agreement = everyone.follow(&exchange, records[0].choice).await?;
                Ok((records, agreement))
            })
        })?;
        Ok(self.part_of(colour, records.iter().zip(everyone.group().peers()), agreement, topology))
    }

    fn record(&self, colour: Option<u64>, key: i32, may_move: bool) -> SplitRecord {
        SplitRecord { choice: self.propose(may_move), colour: colour.unwrap_or(0), key, joins: colour.is_some().into() }
    }

    /// The communicator of one colour. All members that have it are among the `candidates`.
    fn part_of<'a>(
        &self,
        colour: Option<u64>,
        candidates: impl Iterator<Item = (&'a SplitRecord, Peer)>,
        agreement: Agreement,
        topology: Option<Topology>,
    ) -> Option<Self> {
        let colour = colour?;
        let mut members: Vec<_> =
            candidates.filter(|(record, _)| record.joins != 0 && record.colour == colour).collect();
        members.sort_by_key(|(record, _)| record.key);
        let within = |group: &Group| {
            members.iter().map(|(_, peer)| *peer).filter(|peer| group.contains(*peer)).collect::<Group>()
        };
        let remote = self.remote_group().map(within);
        if remote.as_ref().is_some_and(|remote| remote.size() == 0) {
            return None;
        }
        let agreement = agreement.with_context(Context(members[0].0.choice.context));
        Some(Self::new(self.process(), agreement, within(self.group()), remote, topology.map(Arc::new)))
    }

    /// The split of `MPI_Comm_split_type`. Unless some member's colour `spans_nodes`, each hears only those of its node.
    pub fn split_by_type(&self, colour: Option<u64>, key: i32, spans_nodes: bool) -> Result<Option<Self>> {
        if self.remote_group().is_some() {
            return self.split(colour, key);
        }
        let (operation, own) = (Operation::CommSplit, self.record(colour, key, true));
        let exchange = Exchange::begin(self, operation)?;
        self.block_in(&operation.purpose(self), async {
            let [context, vci] = if self.rank() == Rank(0) { bytemuck::cast(own.choice) } else { [0u64; 2] };
            let mut words = [context, vci, spans_nodes.into()];
            exchange.or(&mut words).await?;
            let agreement = self.follow(&exchange, bytemuck::cast([words[0], words[1]])).await?;
            let ranks = if words[2] == 0 { self.ranks_on_this_node() } else { (0..self.size()).map(Rank).collect() };
            let records: Vec<SplitRecord> =
                pod_collect_to_vec(&exchange.among(&ranks).allgather(bytes_of(&own)).await?);
            let peers = ranks.iter().map(|rank| self.group().peer(*rank));
            Ok(self.part_of(colour, records.iter().zip(peers), agreement, None))
        })
    }

    /// `MPI_COMM_TYPE_SHARED`: the members that can share memory. One that does not take part gets no communicator.
    pub fn split_shared(&self, takes_part: bool, key: i32) -> Result<Option<Self>> {
        let (process, own) = (self.process(), self.process().own());
        let colour = if process.first_vci().view().2.links()[0].is_some() { process.node_of(own) } else { !own.0 };
        self.split_by_type(takes_part.then_some(colour), key, false)
    }

    /// `MPI_Comm_create`. Members may name different groups, if they are disjoint.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.check_subgroup(group)?;
        let place = group.rank_of(self.process().own());
        if self.remote_group().is_some() {
            return self.split_as(Operation::CommCreate, place.map(|_| 0), place.map_or(0, |rank| rank.0 as i32), None);
        }
        self.subset(Operation::CommCreate, group.clone(), None)
    }

    /// Collective over this intracommunicator; only the members of `group` get the new one.
    pub(super) fn subset(
        &self,
        operation: Operation,
        group: Group,
        topology: Option<Topology>,
    ) -> Result<Option<Self>> {
        let (process, topology) = (self.process(), topology.map(Arc::new));
        let agreement = self.agree_now(operation, true)?;
        Ok(group.contains(process.own()).then(|| Self::new(process, agreement, group, None, topology)))
    }

    /// `MPI_Comm_create_group`: collective over `group` alone.
    pub fn create_among(&self, group: &Group, tag: Tag) -> Result<Option<Self>> {
        self.check_intra()?;
        self.check_subgroup(group)?;
        if tag.0 < 0 {
            return Err(error!(Tag, "tag {tag} is not valid: it is negative"));
        }
        Self::from_members(
            self.process(),
            &group.clone().in_session(self.group().session()),
            (self.context(), tag),
            Some(self),
        )
    }

    /// `MPI_Comm_create_from_group`: collective over `group` alone. `name` tells concurrent creations apart.
    pub fn from_group(process: &Process, group: &Group, name: impl Hash) -> Result<Option<Self>> {
        Self::from_members(process, group, name, None)
    }

    fn from_members(process: &Process, group: &Group, name: impl Hash, parent: Option<&Self>) -> Result<Option<Self>> {
        if !group.contains(process.own()) {
            return Ok(None);
        }
        // A creation that a death has ended leaves messages behind, which one among other members must not take.
        let members: Vec<Peer> = group.peers().take(if process.survives() { usize::MAX } else { 1 }).collect();
        Self::of_group(process, group, tag_of((name, members)), parent).map(Some)
    }

    /// `MPI_Intercomm_merge`.
    pub fn merge(&self, high: bool) -> Result<Self> {
        if self.remote_group().is_none() {
            return Err(error!(Comm, "the communicator is not an intercommunicator"));
        }
        let everyone = self.everyone(Operation::IntercommMerge)?;
        let merged =
            everyone.as_part_of(self, || everyone.split_as(Operation::IntercommMerge, Some(0), high.into(), None))?;
        Ok(merged.expect("a member with a colour gets a communicator"))
    }

    fn check_subgroup(&self, group: &Group) -> Result<()> {
        match group.peers().position(|peer| !self.group().contains(peer)) {
            Some(stranger) => Err(error!(Group, "rank {stranger} of the group is not in the communicator")),
            None => Ok(()),
        }
    }
}

/// The same on every process that runs this build of Weft.
pub(super) fn tag_of(name: impl Hash) -> Tag {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    Tag((hasher.finish() >> 33) as i32)
}
