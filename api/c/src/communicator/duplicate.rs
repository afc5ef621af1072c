//! Duplicating and splitting communicators.

use std::{collections::BTreeMap, sync::Mutex};

use super::Communicator;
use crate::{Attributes, Errhandler, Handle, Handler, Info, Kind, Name, Place, Request, Result, abi, error, lock};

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
    if let Err(error) = original.attributes.copy_to(comm, &copy.attributes) {
        // The copy function's error is the one to report.
        let _ = copy.attributes.clear(handle);
        return handle.release().and(Err(error));
    }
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
    if let Err(error) = original.attributes.copy_to(comm, &attributes) {
        let _ = attributes.clear(comm);
        return Err(error);
    }
    let handle = Handle::reserve()?;
    lock(&PROMISED).insert(handle.value(), original.handler.clone());
    newcomm.set(handle);
    request.start(original.comm.start_dup(move |comm| {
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

pub fn MPI_Comm_split(comm: &Communicator, color: i32, key: i32, newcomm: Place<Communicator>) -> Result {
    let colour = u64::try_from(color).ok();
    if colour.is_none() && color != abi::UNDEFINED {
        return Err(error!(Arg, "`color` is {color}, and must be MPI_UNDEFINED or not negative"));
    }
    newcomm.create_or_null(comm.comm.split(colour, key)?.map(|part| comm.child(part)))
}
