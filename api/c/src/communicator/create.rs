//! Communicators that are made from groups or by splitting, and the groups of communicators.

use weft_core::{Comm, Rank};

use crate::{
    Communicator, Errhandler, Group, Handle, Handler, Info, Kind, Out, Place, Result, abi, error, group::likeness,
    point::sent_tag, rank::process,
};

impl Place<Communicator> {
    /// Stores the handle of a communicator that was made from `parent`, or the null one.
    pub fn descend(self, parent: &Communicator, comm: Option<Comm>) -> Result {
        self.create_or_null(comm.map(|comm| parent.child(comm)))
    }

    fn found(self, comm: Option<Comm>, handler: Handler, info: Option<&Info>) -> Result {
        self.create_or_null(comm.map(|comm| Communicator::new(comm, handler)).inspect(|made| made.take_hints(info)))
    }
}

/// A rank that must name a process: a leader, a root, a neighbour.
pub(crate) fn member(rank: i32) -> Result<Rank> {
    u32::try_from(rank).map(Rank).map_err(|_| error!(Rank, "rank {rank} does not exist: ranks are not negative"))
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

/// The one resource that Weft splits by is shared memory. For any other the standard allows the null communicator.
pub fn MPI_Comm_split_type(
    comm: &Communicator,
    split_type: i32,
    key: i32,
    info: Option<&Info>,
    newcomm: Place<Communicator>,
) -> Result {
    let hint = |key: &str| info.and_then(|info| info.get(key)).map(|value| value.trim().to_ascii_lowercase());
    let guided = split_type == abi::COMM_TYPE_HW_GUIDED || split_type == abi::COMM_TYPE_RESOURCE_GUIDED;
    let unguided = split_type == abi::COMM_TYPE_HW_UNGUIDED;
    if !(guided || unguided || split_type == abi::COMM_TYPE_SHARED || split_type == abi::UNDEFINED) {
        return Err(error!(Arg, "`split_type` is {split_type}, which is none of the MPI_COMM_TYPE_ constants"));
    }
    let by_memory = hint("mpi_hw_resource_type").is_some_and(|resource| resource == "mpi_shared_memory");
    let split = match hint("mpi_pset_name").filter(|_| split_type == abi::COMM_TYPE_RESOURCE_GUIDED).as_deref() {
        Some("mpi://world") => comm.comm.split(Some(process()?.own().sibling(0).0), key)?,
        Some("mpi://self") => comm.comm.split(Some(process()?.own().0), key)?,
        _ => comm.comm.split_shared(if guided { by_memory } else { split_type != abi::UNDEFINED }, key)?,
    };
    // An unguided split must give a strict subset.
    let split = split.filter(|split| !unguided || split.size() < comm.comm.size());
    if let Some(info) = info.filter(|_| unguided && split.is_some()) {
        info.set("mpi_hw_resource_type", "mpi_shared_memory");
    }
    newcomm.found(split, comm.handler.clone(), info)
}

pub fn MPI_Comm_create(comm: &Communicator, group: &Group, newcomm: Place<Communicator>) -> Result {
    newcomm.descend(comm, comm.comm.create(&group.group)?)
}

pub fn MPI_Comm_create_group(comm: &Communicator, group: &Group, tag: i32, newcomm: Place<Communicator>) -> Result {
    newcomm.descend(comm, comm.comm.create_among(&group.group, sent_tag(tag)?)?)
}

pub fn MPI_Comm_create_from_group(
    group: &Group,
    stringtag: String,
    info: Option<&Info>,
    errhandler: Handle<Errhandler>,
    newcomm: Place<Communicator>,
) -> Result {
    let handler = Handler::new(errhandler, Kind::Comm)?;
    newcomm.found(Comm::from_group(process()?, &group.group, stringtag)?, handler, info)
}

pub fn MPI_Intercomm_create(
    local_comm: &Communicator,
    local_leader: i32,
    peer_comm: Handle<Communicator>,
    remote_leader: i32,
    tag: i32,
    newintercomm: Place<Communicator>,
) -> Result {
    // These arguments mean something only on the leader.
    let other = || Ok((peer_comm.get()?.comm.clone(), member(remote_leader)?, sent_tag(tag)?));
    let other = || other().map_err(|error: crate::Error| weft_core::error!(Arg, "{error}"));
    newintercomm.descend(local_comm, Some(local_comm.comm.create_inter(member(local_leader)?, other)?))
}

pub fn MPI_Intercomm_create_from_groups(
    local_group: &Group,
    local_leader: i32,
    remote_group: &Group,
    remote_leader: i32,
    stringtag: String,
    info: Option<&Info>,
    errhandler: Handle<Errhandler>,
    newintercomm: Place<Communicator>,
) -> Result {
    let handler = Handler::new(errhandler, Kind::Comm)?;
    let sides = [(&local_group.group, Rank(local_leader as u32)), (&remote_group.group, Rank(remote_leader as u32))];
    newintercomm.found(Comm::inter_from_groups(process()?, sides, &stringtag)?, handler, info)
}

pub fn MPI_Intercomm_merge(intercomm: &Communicator, high: bool, newintracomm: Place<Communicator>) -> Result {
    newintracomm.descend(intercomm, Some(intercomm.comm.merge(high)?))
}
