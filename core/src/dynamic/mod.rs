//! Dynamic processes: jobs that find each other through a port, a socket or a spawn.
//!
//! Only the two leaders use a socket, and only to exchange their groups' addresses; all later traffic goes through the
//! backends. The leaders then watch each other, so that the death of one job ends the other.

mod disconnect;
mod line;
mod names;
mod port;
mod spawn;

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use line::Line;
use names::Publication;
use port::Port;
use spawn::Spawned;
pub use spawn::{Program, Spawn};

use crate::sync::lock;
use crate::{Class, Comm, Process, Rank, Result, error};

/// What a rank has opened towards other jobs.
#[derive(Default)]
pub(crate) struct Relations {
    ports: Mutex<HashMap<String, Arc<Port>>>,
    names: Mutex<HashMap<String, Publication>>,
    spawned: Mutex<Vec<Spawned>>,
}

impl Process {
    fn relations(&self) -> Arc<Relations> {
        self.extension()
    }

    /// Returns the port's name. Whoever knows it can connect.
    pub fn open_port(&self) -> Result<String> {
        let port = Port::open(self)?;
        let name = port.name().to_owned();
        lock(&self.relations().ports).insert(name.clone(), Arc::new(port));
        Ok(name)
    }

    pub fn close_port(&self, name: &str) -> Result<()> {
        lock(&self.relations().ports).remove(name.trim()).map(drop).ok_or_else(not_open)
    }

    /// Closes ports, withdraws names, and waits for the spawned jobs that are still connected.
    pub(crate) fn end_relations(&self) -> Result<()> {
        lock(&self.relations().ports).clear();
        lock(&self.relations().names).clear();
        let spawned = std::mem::take(&mut *lock(&self.relations().spawned));
        spawned.into_iter().map(|job| job.await_end(self)).fold(Ok(()), Result::and)
    }

    /// `MPI_Comm_join`: connects to the process at the other end of a stream socket, which is left as it was.
    pub fn join(&self, socket: BorrowedFd<'_>) -> Result<Comm> {
        let socket = socket.try_clone_to_owned().map_err(|cause| error!(Arg, "the descriptor is not open: {cause}"))?;
        self.alone().bridge(Rank(0), Class::Other, || Ok(Line::new(socket).into_talk(self)))
    }
}

impl Comm {
    /// `MPI_Comm_accept`. Only the root calls `name`.
    pub fn accept(&self, root: Rank, name: impl FnOnce() -> Result<String>) -> Result<Self> {
        let process = self.process();
        self.bridge(root, Class::Port, || {
            let name = name()?;
            let port = lock(&process.relations().ports).get(name.trim()).cloned().ok_or_else(not_open)?;
            Ok(port.accept(process, || Ok(()))?.into_talk(process))
        })
    }

    /// `MPI_Comm_connect`. Only the root calls `request`, for the port's name and how long to wait to be accepted there.
    /// `None` is the setting's time.
    pub fn connect(&self, root: Rank, request: impl FnOnce() -> Result<(String, Option<Duration>)>) -> Result<Self> {
        self.bridge(root, Class::Port, || {
            let (name, limit) = request()?;
            Ok(port::connect(self.process(), name.trim(), limit)?.into_talk(self.process()))
        })
    }
}

fn not_open() -> crate::Error {
    error!(Port, "this rank has no open port of that name")
}
