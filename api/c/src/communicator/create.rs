//! Communicators that are made by splitting, from groups, or by joining two. They inherit no attributes and no hints.

use weft_core::{Comm, Rank, constructor::Hardware};

use super::member;
use crate::{
    Communicator, Errhandler, Group, Handle, Handler, Info, Kind, Place, Result, abi, error, error::at_root,
    point::sent_tag, rank::process,
};

impl Place<Communicator> {
    /// Stores the handle of a communicator that was made from `parent`, or the null one.
    pub(crate) fn descend(self, parent: &Communicator, comm: Option<Comm>) -> Result {
        self.create_or_null(comm.map(|comm| parent.child(comm)))
    }

    fn found(self, comm: Option<Comm>, handler: Handler, info: Option<&Info>) -> Result {
        self.create_or_null(comm.map(|comm| Communicator::new(comm, handler)).inspect(|made| made.take_hints(info)))
    }
}

pub fn MPI_Comm_split(comm: &Communicator, color: i32, key: i32, newcomm: Place<Communicator>) -> Result {
    let colour = u64::try_from(color).ok();
    if colour.is_none() && color != abi::UNDEFINED {
        return Err(error!(Arg, "`color` is {color}, and must be MPI_UNDEFINED or not negative"));
    }
    newcomm.descend(comm, comm.comm.split(colour, key)?)
}

/// The kinds of hardware for which Open MPI has split types of its own, from 1 on.
const OPEN_MPI_SPLITS: [Hardware; 9] = {
    use Hardware::*;
    [Thread, Core, L1Cache, L2Cache, L3Cache, Package, NumaNode, Machine, Machine]
};

/// A resource that Weft does not know gives the null communicator, as the standard asks.
pub fn MPI_Comm_split_type(
    comm: &Communicator,
    split_type: i32,
    key: i32,
    info: Option<&Info>,
    newcomm: Place<Communicator>,
) -> Result {
    const RESOURCE: &str = "mpi_hw_resource_type";
    let (parent, hint) = (&comm.comm, |key: &str| info?.keyword(key));
    let split = if split_type == abi::COMM_TYPE_SHARED || split_type == abi::UNDEFINED {
        parent.split_shared(split_type != abi::UNDEFINED, key)?
    } else if split_type == abi::COMM_TYPE_HW_GUIDED || split_type == abi::COMM_TYPE_RESOURCE_GUIDED {
        let set = hint("mpi_pset_name").filter(|_| split_type == abi::COMM_TYPE_RESOURCE_GUIDED);
        match (set.as_deref(), hint(RESOURCE).as_deref()) {
            (Some("mpi://world"), _) => parent.split_by_type(Some(process()?.own().sibling(0).0), key, true)?,
            (Some("mpi://self"), _) => parent.split_by_type(Some(process()?.own().0), key, false)?,
            (_, Some("mpi_shared_memory")) => parent.split_shared(true, key)?,
            (_, resource) => parent.split_by_hardware(resource.and_then(Hardware::named), key)?,
        }
    } else if split_type == abi::COMM_TYPE_HW_UNGUIDED {
        let (split, kind) = parent.split_by_next_hardware(key)?.unzip();
        info.zip(kind).inspect(|(info, kind)| info.set(RESOURCE, kind.uri()));
        split
    } else if let Some(kind) = OPEN_MPI_SPLITS.get((split_type as usize).wrapping_sub(1)).filter(|_| abi::is_open_mpi())
    {
        parent.split_by_hardware(Some(*kind), key)?
    } else {
        return Err(error!(Arg, "`split_type` is {split_type}, which is none of the MPI_COMM_TYPE_ constants"));
    };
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
    let comm = Comm::from_group(process()?, &group.group, stringtag)?;
    // A rank that has only sessions learns here that its job is recorded.
    crate::observed::note(process()?);
    newcomm.found(comm, handler, info)
}

pub fn MPI_Intercomm_create(
    local_comm: &Communicator,
    local_leader: i32,
    peer_comm: Handle<Communicator>,
    remote_leader: i32,
    tag: i32,
    newintercomm: Place<Communicator>,
) -> Result {
    let other = at_root(|| Ok((peer_comm.get()?.comm.clone(), member(remote_leader)?, sent_tag(tag)?)));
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
