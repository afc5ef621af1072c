//! Dynamic processes: jobs that find each other through a port, a socket or a spawn.
//!
//! Only the two leaders use a socket, and only to exchange their groups' addresses; all later traffic goes through the
//! backends. The leaders then watch each other, so that the death of one job ends the other.

mod line;
mod names;
mod port;
mod spawn;

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::process::Child;
use std::sync::{Arc, Mutex};

use line::Line;
use names::Publication;
use port::Port;
pub use spawn::Program;
pub(crate) use spawn::is_spawned;

use crate::collective::Operation;
use crate::process::lock;
use crate::{Class, Comm, Process, Rank, Result, error};

/// What a rank has opened towards other jobs.
#[derive(Default)]
pub(crate) struct Relations {
    ports: Mutex<HashMap<String, Arc<Port>>>,
    names: Mutex<HashMap<String, Publication>>,
    /// The launchers of the jobs that this rank has spawned.
    spawned: Mutex<Vec<Child>>,
}

impl Process {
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

    /// Closes ports, withdraws names, and waits for the spawned jobs, which would otherwise die with this one.
    pub(crate) fn end_relations(&self) -> Result<()> {
        lock(&self.relations().ports).clear();
        lock(&self.relations().names).clear();
        let spawned = std::mem::take(&mut *lock(&self.relations().spawned));
        spawned.into_iter().map(spawn::await_end).fold(Ok(()), Result::and)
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

    /// `MPI_Comm_connect`. Only the root calls `name`.
    pub fn connect(&self, root: Rank, name: impl FnOnce() -> Result<String>) -> Result<Self> {
        self.bridge(root, Class::Port, || Ok(port::connect(self.process(), name()?.trim())?.into_talk(self.process())))
    }

    /// `MPI_Comm_disconnect`: once all members have come, the jobs share no fate unless another communicator joins them.
    pub fn disconnect(&self) -> Result<()> {
        // A barrier on an intercommunicator waits only for the other group, so the second one waits for the own.
        self.barrier().and_then(|()| self.barrier())?;
        let mut engine = self.process().engine();
        let others: Vec<_> =
            engine.mail.matching.roster.iter().filter(|(context, _)| *context != self.context()).collect();
        let parted = |leader: &&crate::Peer| {
            let is_in = |group: &crate::Group| group.peers().any(|peer| peer.is_sibling_of(**leader));
            is_in(self.targets()) && !others.iter().any(|(_, group)| is_in(group))
        };
        let parted: Vec<_> = engine.mail.neighbours.watched().filter(parted).copied().collect();
        parted.into_iter().for_each(|leader| engine.mail.neighbours.ignore(leader));
        drop(engine);
        self.conclude(Operation::CommFree)
    }
}

fn not_open() -> crate::Error {
    error!(Port, "this rank has no open port of that name")
}
