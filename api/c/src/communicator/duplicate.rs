//! Duplicates. Attributes are copied within the call, also where the communicator itself is ready only later.

use std::{collections::BTreeMap, sync::Mutex};

use super::Communicator;
use crate::{Attributes, Errhandler, Handle, Handler, Info, Kind, Name, Place, Request, Result, lock};

/// The error handlers of the copies that `MPI_Comm_idup` has promised and not yet made, by their handles. Such a handle
/// is good for one thing only: mpi4py, for one, sets the handler at once.
static PROMISED: Mutex<BTreeMap<usize, Handler>> = Mutex::new(BTreeMap::new());

pub(crate) fn set_errhandler(comm: Handle<Communicator>, errhandler: Handle<Errhandler>) -> Result {
    match lock(&PROMISED).get(&comm.value()) {
        Some(handler) => handler.set(errhandler, Kind::Comm),
        None => comm.get()?.handler.set(errhandler, Kind::Comm),
    }
}

fn duplicate(comm: Handle<Communicator>, hints: Option<&Info>, newcomm: Place<Communicator>) -> Result {
    let original = comm.get()?;
    newcomm.set_null();
    let handle = Handle::create(original.child(original.comm.dup()?))?;
    let copy = handle.get()?;
    copy.take_hints(hints);
    original.attributes.copy_to(comm, &copy.attributes, handle).inspect_err(|_| drop(handle.release()))?;
    newcomm.set(handle);
    Ok(())
}

fn start_duplicate(
    comm: Handle<Communicator>,
    hints: Option<&Info>,
    newcomm: Place<Communicator>,
    request: Place<Request>,
) -> Result {
    let (original, attributes, hints) = (comm.get()?, Attributes::default(), hints.cloned());
    original.attributes.copy_to(comm, &attributes, comm)?;
    let handle = Handle::reserve()?;
    lock(&PROMISED).insert(handle.value(), original.handler.clone());
    newcomm.set(handle);
    request.start(original.comm.start_dup(move |comm| {
        crate::tools::event::communicator_created(&comm);
        let mut promised = lock(&PROMISED);
        let handler = promised.remove(&handle.value()).unwrap_or_default();
        let copy = Communicator { comm, handler, attributes, name: Name::default(), hints: Info::default() };
        copy.take_hints(hints.as_ref());
        handle.fill(copy);
    }))
}

pub fn MPI_Comm_dup(comm: Handle<Communicator>, newcomm: Place<Communicator>) -> Result {
    duplicate(comm, None, newcomm)
}

pub fn MPI_Comm_dup_with_info(comm: Handle<Communicator>, info: Option<&Info>, newcomm: Place<Communicator>) -> Result {
    duplicate(comm, info, newcomm)
}

pub fn MPI_Comm_idup(comm: Handle<Communicator>, newcomm: Place<Communicator>, request: Place<Request>) -> Result {
    start_duplicate(comm, None, newcomm, request)
}

pub fn MPI_Comm_idup_with_info(
    comm: Handle<Communicator>,
    info: Option<&Info>,
    newcomm: Place<Communicator>,
    request: Place<Request>,
) -> Result {
    start_duplicate(comm, info, newcomm, request)
}
