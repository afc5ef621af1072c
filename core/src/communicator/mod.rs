//! Communicators: a group, a context, and what hangs on them.

mod bridge;
mod buffered;
mod create;
mod hardware;
mod partitioned;
mod point_to_point;
mod topology;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

pub(crate) use bridge::Talk;
pub use buffered::Attachment;
pub use hardware::Hardware;
pub(crate) use partitioned::Partitioned;
pub use point_to_point::{Inbound, Outbound};
pub use topology::{DistributedGraph, Edge, Graph, Grid, Neighbours, Shape, Topology, balanced_dimensions};

use crate::{Context, Group, Likeness, Process, Rank, collective};

/// The lanes of a context that this module uses.
mod lane {
    pub const CREATION: u8 = 8;
    pub const LEADERS: u8 = 9;
    pub const GREETINGS: u8 = 10;
    pub const PARTITIONS: u8 = 11;
}

/// A communicator. Clones are the same one, and dropping the last frees it; that takes the rank's lock.
#[derive(Clone)]
pub struct Comm(Arc<Shared>);

struct Shared {
    process: Process,
    context: Context,
    rank: Rank,
    /// Whom ranks in point-to-point calls name: the remote group of an intercommunicator, else the group.
    targets: Group,
    group: Group,
    inter: bool,
    topology: Option<Arc<Topology>>,
    attachment: Attachment,
    /// How many communicators have been made from this one, if it is an intercommunicator.
    creations: AtomicU32,
    collectives: collective::State,
}

impl Comm {
    /// Makes a communicator of `group`, which holds this process, visible, with the messages that came for it early.
    #[inline]
    pub(crate) fn new(
        process: &Process,
        context: Context,
        group: Group,
        remote: Option<Group>,
        topology: Option<Arc<Topology>>,
    ) -> Self {
        let targets = remote.clone().unwrap_or_else(|| group.clone());
        process.engine().open(context, targets.clone());
        Self(Arc::new(Shared {
            process: process.clone(),
            context,
            rank: group.rank_of(process.own()).expect("a communicator holds its own process"),
            inter: remote.is_some(),
            targets,
            group,
            topology,
            attachment: Attachment::default(),
            creations: AtomicU32::new(0),
            collectives: collective::State::default(),
        }))
    }

    #[inline]
    pub fn process(&self) -> &Process {
        &self.0.process
    }

    #[inline]
    pub fn context(&self) -> Context {
        self.0.context
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        self.0.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> u32 {
        self.0.group.size()
    }

    /// The local group.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.0.group
    }

    /// `None` for an intracommunicator.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.0.inter.then_some(&self.0.targets)
    }

    /// The group whose ranks sends and receives name.
    #[inline]
    pub fn targets(&self) -> &Group {
        &self.0.targets
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.0.topology.as_deref()
    }

    pub fn neighbours(&self) -> Option<&Neighbours> {
        self.topology().map(Topology::neighbours)
    }

    /// The buffer of `MPI_Comm_attach_buffer`.
    pub fn attachment(&self) -> &Attachment {
        &self.0.attachment
    }

    #[inline]
    pub fn collectives(&self) -> &collective::State {
        &self.0.collectives
    }

    pub fn compare(&self, other: &Self) -> Likeness {
        if self.context() == other.context() {
            return Likeness::Identical;
        } else if self.0.inter != other.0.inter {
            return Likeness::Unequal;
        }
        self.group().compare(other.group()).max(self.targets().compare(other.targets())).max(Likeness::Congruent)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.process.engine().close(self.context);
    }
}
