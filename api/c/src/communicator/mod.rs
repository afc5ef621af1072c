//! Communicators, as programs hold them.

pub mod cartesian;
pub mod create;
pub mod duplicate;
pub mod graph;

use weft_core::{Comm, Context};

use crate::{Attributes, Handle, Handler, Info, Kind, Name, Object, Out, Place, Result, Scope, abi, rank, rank::Local};

/// What an `MPI_Comm` names.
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
    pub fn new(comm: Comm, handler: Handler) -> Self {
        Self { comm, handler, name: Name::default(), attributes: Attributes::default(), hints: Info::default() }
    }

    /// A communicator that was made from this one, and so has its error handler.
    pub fn child(&self, comm: Comm) -> Self {
        Self::new(comm, self.handler.clone())
    }

    pub fn take_hints(&self, info: Option<&Info>) {
        let Some(info) = info else { return };
        for key in ASSERTIONS.into_iter().filter(|key| info.get(key).is_some()) {
            self.hints.set(key, &info.is_true(key).to_string());
        }
    }

    /// The handles of the communicators that a rank has made and not freed, with their contexts.
    pub(crate) fn made_by(local: &Local) -> impl Iterator<Item = (Handle<Self>, Context)> {
        let all = Handle::<Self>::live().filter_map(|handle| handle.retain().ok());
        all.filter(|it| it.comm.process().own() == local.process.own()).map(|it| (it.handle(), it.comm.context()))
    }

    /// Where the error of an operation on this context goes.
    #[cold]
    pub(crate) fn scope_of(context: Context) -> Scope {
        let Ok(local) = rank::current() else { return Scope::None };
        let predefined = [(abi::COMM_WORLD, &local.world), (abi::COMM_SELF, &local.alone)];
        let predefined = predefined.into_iter().map(|(handle, it)| (handle.into(), it.comm.context()));
        let found = predefined.chain(Self::made_by(local)).find(|(_, known)| *known == context.communicator());
        found
            .map(|(handle, _)| Scope::Comm(handle))
            .or_else(|| crate::File::scope_of(context))
            .or_else(|| crate::Window::scope_of(context))
            .unwrap_or(Scope::None)
    }
}

pub fn MPI_Comm_rank(comm: &Communicator, rank: Out) -> Result {
    rank.set(comm.comm.rank().0);
    Ok(())
}

pub fn MPI_Comm_size(comm: &Communicator, size: Out) -> Result {
    size.set(comm.comm.size());
    Ok(())
}

pub fn MPI_Comm_free(comm: Place<Communicator>) -> Result {
    let handle = comm.handle();
    if !handle.is_predefined() {
        handle.get()?.attributes.clear(handle)?;
    }
    Ok(comm.free()?.comm.conclude(weft_core::collective::Operation::CommFree)?)
}

pub fn MPI_Comm_set_info(comm: &Communicator, info: Option<&Info>) -> Result {
    comm.take_hints(info);
    Ok(())
}

pub fn MPI_Comm_get_info(comm: &Communicator, info_used: Place<Info>) -> Result {
    let assertions = ASSERTIONS.map(|key| (key, comm.hints.is_true(key).to_string()));
    info_used.create(assertions.into_iter().chain([("mpi_memory_alloc_kinds", "mpi,system".into())]).collect())
}
