//! Sessions. All of them, and `MPI_Init`, share one rank; its process sets are the world and itself.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use weft_core::Comm;

use crate::{
    Errhandler, Group, Handle, Handler, Info, Kind, Object, Out, Place, Result, Text, accelerator, error, rank,
};

const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];
const THREAD_LEVELS: [&str; 4] =
    ["MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED", "MPI_THREAD_MULTIPLE"];

pub struct Session {
    pub handler: Handler,
    /// What the core knows it by. The groups and communicators that come from it carry this number.
    pub number: u32,
    thread_level: &'static str,
}

impl Object for Session {
    const KIND: Kind = Kind::Session;
}

/// The communicator that has the members of a process set.
fn members(name: &str) -> Result<&'static Comm> {
    let local = rank::current()?;
    match PROCESS_SETS.iter().position(|known| known.eq_ignore_ascii_case(name.trim())) {
        Some(0) => Ok(&local.world.comm),
        Some(_) => Ok(&local.alone.comm),
        None => Err(error!(Arg, "there is no process set {name:?}, only {}", PROCESS_SETS.join(" and "))),
    }
}

pub fn MPI_Session_init(info: Option<&Info>, errhandler: Handle<Errhandler>, session: Place<Session>) -> Result {
    let asked = info.and_then(|info| info.get("thread_level")).unwrap_or_else(|| "MPI_THREAD_MULTIPLE".into());
    let Some(level) = THREAD_LEVELS.iter().position(|level| level.eq_ignore_ascii_case(asked.trim())) else {
        return Err(error!(InfoValue, "thread_level is {asked:?}, not one of {}", THREAD_LEVELS.join(", ")));
    };
    // Only its own thread knows a rank that is a thread.
    let thread_level = THREAD_LEVELS[if rank::thread_rank().is_some() { level.min(1) } else { level }];
    let handler = Handler::new(errhandler, Kind::Session)?;
    static OPENED: AtomicU32 = AtomicU32::new(0);
    rank::enter(false)?;
    info.and_then(|info| info.get("mpi_memory_alloc_kinds")).into_iter().for_each(accelerator::request_kinds);
    session.create(Session { handler, number: OPENED.fetch_add(1, Relaxed) + 1, thread_level })
}

pub fn MPI_Session_finalize(session: Place<Session>) -> Result {
    rank::process()?.end_session(session.handle().get()?.number)?;
    session.free()?;
    rank::leave()
}

pub fn MPI_Session_get_info(session: &Session, info_used: Place<Info>) -> Result {
    info_used.create(Info::used([("thread_level", session.thread_level)]))
}

pub fn MPI_Session_get_num_psets(_session: &Session, _info: Option<&Info>, npset_names: Out) -> Result {
    npset_names.set(PROCESS_SETS.len());
    Ok(())
}

pub fn MPI_Session_get_nth_pset(_session: &Session, _info: Option<&Info>, n: usize, length: Out, name: Text) -> Result {
    let set =
        PROCESS_SETS.get(n).ok_or_else(|| error!(Arg, "there is no process set {n} among {}", PROCESS_SETS.len()))?;
    name.write_measured(set, length)
}

pub fn MPI_Session_get_pset_info(_session: &Session, pset_name: String, info: Place<Info>) -> Result {
    info.create([("mpi_size", members(&pset_name)?.size().to_string())].into_iter().collect())
}

pub fn MPI_Group_from_session_pset(session: &Session, pset_name: String, newgroup: Place<Group>) -> Result {
    newgroup.hold(members(&pset_name)?.group().clone().in_session(session.number))
}
