//! Duplicates. Attributes are copied within the call, also where the communicator itself is ready only later.

use std::{collections::BTreeMap, sync::Mutex};

use weft_core::Comm;

use super::Communicator;
use crate::{Attributes, Errhandler, Handle, Handler, Info, Kind, Name, Place, Request, Result, lock};

/// The error handlers of the communicators that are promised and not yet made, by their handles. Such a handle
/// is good for one thing only: mpi4py, for one, sets the handler at once.
static PROMISED: Mutex<BTreeMap<usize, Handler>> = Mutex::new(BTreeMap::new());

/// The handle of a communicator that a request will make. If the request fails, the handle never becomes valid.
pub(super) struct Promise {
    handle: Handle<Communicator>,
    attributes: Attributes,
    hints: Option<Info>,
}

impl Promise {
    pub fn new(
        parent: &Communicator,
        attributes: Attributes,
        hints: Option<Info>,
        place: Place<Communicator>,
    ) -> Result<Self> {
        let handle = Handle::reserve()?;
        lock(&PROMISED).insert(handle.value(), parent.handler.clone());
        place.set(handle);
        Ok(Self { handle, attributes, hints })
    }

    pub fn keep(self, comm: Comm) {
        let Self { handle, attributes, hints } = self;
        crate::tools::event::communicator_created(&comm);
        let mut promised = lock(&PROMISED);
        let handler = promised.remove(&handle.value()).unwrap_or_default();
        let made = Communicator { comm, handler, attributes, name: Name::default(), hints: Info::default() };
        made.take_hints(hints.as_ref());
        handle.fill(made);
    }
}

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
    let promise = Promise::new(original, attributes, hints, newcomm)?;
    request.start(original.comm.start_dup(move |comm| promise.keep(comm)))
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
