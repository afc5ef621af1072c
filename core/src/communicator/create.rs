//! Makes communicators out of others. One member makes the new context, and the rest only have to hear of it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, pod_collect_to_vec};
use weft_backend::Peer;

use super::{Comm, Topology, lane};
use crate::collective::Operation;
use crate::datatype::Buffer;
use crate::{Context, Envelope, Group, Mode, Pattern, Process, Rank, Request, Result, Tag, error};

/// A member's wish in a split.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Wish {
    context: u64,
    colour: u64,
    key: i32,
    joins: u32,
}

impl Comm {
    pub fn dup(&self) -> Result<Self> {
        Ok(self.copy_with(self.agree_now(Operation::CommDup)?))
    }

    /// `MPI_Comm_idup`. The copy is handed to `made` before the request completes.
    pub fn start_dup(&self, made: impl FnOnce(Self) + Send + 'static) -> Result<Request> {
        let (comm, context) = (self.clone(), self.agree_on_context(Operation::CommIdup));
        self.process().spawn(self.context(), async move { context.await.map(|context| made(comm.copy_with(context))) })
    }

    fn copy_with(&self, context: Context) -> Self {
        let (group, remote) = (self.group().clone(), self.remote_group().cloned());
        Self::new(self.process(), context, group, remote, self.0.topology.clone())
    }

    /// A new context, the same on all members of both groups.
    fn agree_now(&self, operation: Operation) -> Result<Context> {
        if self.remote_group().is_some() {
            return self.process().block_on(Box::pin(self.agree_on_context(operation)));
        }
        let mut word = if self.rank() == Rank(0) { self.process().new_context().0.to_le_bytes() } else { [0; 8] };
        self.broadcast_now(operation, Rank(0), &mut word).map(|()| Context(u64::from_le_bytes(word)))
    }

    /// The same, as a schedule. The call, not its first poll, takes its place in line.
    pub(crate) fn agree_on_context(
        &self,
        operation: Operation,
    ) -> impl Future<Output = Result<Context>> + Send + use<> {
        let (comm, proposal) = (self.clone(), self.process().new_context());
        let way = match self.remote_group() {
            None => Ok(self.broadcast_bytes(operation, Rank(0), proposal.0.to_le_bytes().into())),
            Some(_) => Err(Tag(self.0.creations.fetch_add(1, Relaxed) as i32 & i32::MAX)),
        };
        async move {
            match way {
                Ok(broadcast) => Ok(Context(bytemuck::pod_read_unaligned(&broadcast.await?))),
                Err(tag) => {
                    spread(comm.process(), &comm.both_groups(), comm.context().lane(lane::CREATION), tag, proposal)
                        .await
                }
            }
        }
    }

    /// Whether the local group comes first when an intercommunicator's two are put together.
    fn is_first_group(&self) -> bool {
        self.group().peer(Rank(0)) <= self.targets().peer(Rank(0))
    }

    fn both_groups(&self) -> Group {
        let (first, second) =
            if self.is_first_group() { (self.group(), self.targets()) } else { (self.targets(), self.group()) };
        first.peers().chain(second.peers()).collect()
    }

    /// An intracommunicator of all the processes of this one.
    pub(crate) fn everyone(&self, operation: Operation) -> Result<Self> {
        if self.remote_group().is_none() {
            return Ok(self.clone());
        }
        let context = self.agree_now(operation)?;
        Ok(Self::new(self.process(), context, self.both_groups(), None, None))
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
        let (process, everyone) = (self.process(), self.everyone(operation)?);
        let wishes = everyone.wishes(operation, colour, key)?;
        let Some(colour) = colour else { return Ok(None) };
        let joining = |(wish, _): &(&Wish, Peer)| wish.joins != 0 && wish.colour == colour;
        let mut members: Vec<_> = wishes.iter().zip(everyone.group().peers()).filter(joining).collect();
        members.sort_by_key(|(wish, _)| wish.key);
        let within = |group: &Group| {
            members.iter().map(|(_, peer)| *peer).filter(|peer| group.contains(*peer)).collect::<Group>()
        };
        let remote = self.remote_group().map(within);
        if remote.as_ref().is_some_and(|remote| remote.size() == 0) {
            return Ok(None);
        }
        Ok(Some(Self::new(
            process,
            Context(members[0].0.context),
            within(self.group()),
            remote,
            topology.map(Arc::new),
        )))
    }

    fn wishes(&self, operation: Operation, colour: Option<u64>, key: i32) -> Result<Vec<Wish>> {
        let context = self.process().new_context().0;
        let wish = Wish { context, colour: colour.unwrap_or(0), key, joins: colour.is_some().into() };
        Ok(pod_collect_to_vec(&self.process().block_on(self.allgather_bytes(operation, bytes_of(&wish).into()))?))
    }

    /// `MPI_COMM_TYPE_SHARED`: the members that can share memory. One that does not take part gets no communicator.
    pub fn split_shared(&self, takes_part: bool, key: i32) -> Result<Option<Self>> {
        let (process, own) = (self.process(), self.process().own());
        let colour = if process.engine().transport.shares_memory() { process.node_of(own) } else { !own.0 };
        self.split(takes_part.then_some(colour), key)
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
        let context = self.agree_now(operation)?;
        Ok(group.contains(process.own()).then(|| Self::new(process, context, group, None, topology)))
    }

    /// `MPI_Comm_create_group`: collective over `group` alone.
    pub fn create_among(&self, group: &Group, tag: Tag) -> Result<Option<Self>> {
        self.check_intra()?;
        self.check_subgroup(group)?;
        if tag.0 < 0 {
            return Err(error!(Tag, "tag {tag} is not valid: it is negative"));
        }
        Self::from_group(self.process(), group, (self.context(), tag))
    }

    /// `MPI_Comm_create_from_group`: collective over `group` alone. `name` tells concurrent creations apart.
    pub fn from_group(process: &Process, group: &Group, name: impl Hash) -> Result<Option<Self>> {
        if !group.contains(process.own()) {
            return Ok(None);
        }
        let tag = tag_of((name, group.peer(Rank(0))));
        let spreading = spread(process, group, Context::RESERVED.lane(lane::CREATION), tag, process.new_context());
        Ok(Some(Self::new(process, process.block_on(spreading)?, group.clone(), None, None)))
    }

    /// `MPI_Intercomm_merge`.
    pub fn merge(&self, high: bool) -> Result<Self> {
        if self.remote_group().is_none() {
            return Err(error!(Comm, "the communicator is not an intercommunicator"));
        }
        let merged = self.everyone(Operation::IntercommMerge)?.split_as(
            Operation::IntercommMerge,
            Some(0),
            high.into(),
            None,
        )?;
        Ok(merged.expect("a member with a colour gets a communicator"))
    }

    pub fn check_intra(&self) -> Result<()> {
        self.remote_group().map_or(Ok(()), |_| Err(error!(Comm, "the communicator is an intercommunicator")))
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

/// Hands the first member's `proposal` to all of a group that has no communicator, down a binomial tree.
async fn spread(process: &Process, group: &Group, context: Context, tag: Tag, proposal: Context) -> Result<Context> {
    let rank = group.rank_of(process.own()).expect("only members take part").0;
    let mut word = proposal.0;
    // SAFETY: each operation on the word is awaited, or ended by being dropped, before the word is.
    let buffer = unsafe { Buffer::from_raw(bytes_of_mut(&mut word).as_mut_ptr(), size_of::<u64>()) };
    if rank != 0 {
        let source = Some(Rank(group.peer(Rank(rank & (rank - 1))).index()));
        process.post_receive(Pattern { context, source, tag: Some(tag) }, &buffer).await.into_result()?;
    }
    let envelope = Envelope { context, source: Rank(process.own().index()), tag, check: 0 };
    for child in (0..rank.trailing_zeros()).rev().map(|bit| rank + (1 << bit)).filter(|child| *child < group.size()) {
        process.post_send(group.peer(Rank(child)), envelope, &buffer, Mode::Standard).await.into_result()?;
    }
    Ok(Context(word))
}
