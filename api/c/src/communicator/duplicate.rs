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
