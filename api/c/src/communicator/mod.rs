//! Communicators: the core's, with what C adds to one (a name, an error handler, attributes and hints). Here are the
//! calls that ask about one or free it; the modules below make them.

pub mod cartesian;
pub mod create;
pub mod duplicate;
pub mod faults;
pub mod graph;

use std::sync::Arc;

use weft_core::{Comm, Context, Rank, collective::Operation};

use crate::{
    Attributes, Group, Handle, Handler, Info, Kind, Name, Object, Out, Place, Result, abi, error, group::likeness,
    rank, rank::Local, tools,
};

/// What an `MPI_Comm` names.
#[repr(C)]
pub struct Communicator {
    pub comm: Comm,
    pub name: Name,
    pub handler: Handler,
    pub attributes: Attributes,
    /// The assertions that the program has made.
    pub hints: Info,
}

/// The hints that the standard defines for a communicator. Each is false by default, and Weft is right without them.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

impl Object for Communicator {
    const KIND: Kind = Kind::Comm;

    #[inline(always)]
    fn predefined(handle: usize) -> Option<&'static Self> {
        if handle == abi::COMM_WORLD.word() {
            Some(&rank::running()?.world)
        } else if handle == abi::COMM_SELF.word() {
            Some(&rank::running()?.alone)
        } else {
            None
        }
    }
}

impl Communicator {
    pub(crate) fn new(comm: Comm, handler: Handler) -> Self {
        tools::event::communicator_created(&comm);
        Self { comm, handler, name: Name::default(), attributes: Attributes::default(), hints: Info::default() }
    }

    /// A communicator that was made from this one, and so has its error handler.
    pub(crate) fn child(&self, comm: Comm) -> Self {
        Self::new(comm, self.handler.clone())
    }

    pub(crate) fn take_hints(&self, info: Option<&Info>) {
        let Some(info) = info else { return };
        for key in ASSERTIONS.into_iter().filter(|key| info.get(key).is_some()) {
            self.hints.set(key, info.is_true(key).to_string());
        }
    }

    /// The handles of the communicators that a rank has made and not freed, with their contexts.
    pub(crate) fn made_by(local: &Local) -> impl Iterator<Item = (Handle<Self>, Context)> {
        let all = Handle::<Self>::live().filter_map(|handle| handle.retain().ok());
        all.filter(|it| it.comm.process().own() == local.process.own()).map(|it| (it.handle(), it.comm.context()))
    }
}

/// A rank that must name a process: a leader, a root, a neighbour.
pub(crate) fn member(rank: i32) -> Result<Rank> {
    u32::try_from(rank).map(Rank).map_err(|_| error!(Rank, "rank {rank} does not exist: ranks are not negative"))
}

pub fn MPI_Comm_rank(comm: &Communicator, rank: Out) -> Result {
    rank.set(comm.comm.rank().0);
    Ok(())
}

pub fn MPI_Comm_size(comm: &Communicator, size: Out) -> Result {
    size.set(comm.comm.size());
    Ok(())
}

fn remote(comm: &Communicator) -> Result<&weft_core::Group> {
    comm.comm.remote_group().ok_or_else(|| error!(Comm, "the communicator is not an intercommunicator"))
}

pub fn MPI_Comm_group(comm: &Communicator, group: Place<Group>) -> Result {
    group.hold(comm.comm.group().clone())
}

pub fn MPI_Comm_remote_group(comm: &Communicator, group: Place<Group>) -> Result {
    group.hold(remote(comm)?.clone())
}

pub fn MPI_Comm_remote_size(comm: &Communicator, size: Out) -> Result {
    remote(comm).map(|group| size.set(group.size()))
}

pub fn MPI_Comm_test_inter(comm: &Communicator, flag: Out) -> Result {
    flag.set(comm.comm.remote_group().is_some());
    Ok(())
}

pub fn MPI_Comm_compare(comm1: &Communicator, comm2: &Communicator, result: Out) -> Result {
    result.set(likeness(comm1.comm.compare(&comm2.comm)));
    Ok(())
}

impl Place<Communicator> {
    /// Runs the delete callbacks of the attributes, and then frees the handle.
    pub(crate) fn give_up(self) -> Result<Arc<Communicator>> {
        let handle = self.handle();
        if !handle.is_predefined() {
            handle.get()?.attributes.clear(handle)?;
        }
        self.free().inspect(|freed| tools::event::communicator_freed(&freed.comm))
    }
}

pub fn MPI_Comm_free(comm: Place<Communicator>) -> Result {
    Ok(comm.give_up()?.comm.conclude(Operation::CommFree)?)
}

pub fn MPI_Comm_set_info(comm: &Communicator, info: Option<&Info>) -> Result {
    comm.take_hints(info);
    Ok(())
}

pub fn MPI_Comm_get_info(comm: &Communicator, info_used: Place<Info>) -> Result {
    info_used.create(Info::used(ASSERTIONS.map(|key| (key, comm.hints.is_true(key).to_string()))))
}
