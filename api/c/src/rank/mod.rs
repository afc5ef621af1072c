//! The current rank, and its life: started by the first `MPI_Init` or session, ended by `MPI_Finalize` or at exit.
//!
//! Everything that belongs to one rank hangs from its `Life`. The table of handles is the whole process's.

mod life;

use std::{
    env,
    ffi::c_char,
    io::{self, Write},
    ptr,
    sync::{Once, atomic::Ordering::*},
};

use life::{Users, life};
pub(crate) use life::{among_threads, as_thread, running, sole, thread_rank};
use weft_core::{Config, Process, Tag, ThreadJob, launch};

use crate::{
    Communicator, Error, Handle, Handler, Name, Out, Result, abi, accelerator, datatype, error, lock, reduction,
};

/// A running rank.
#[repr(C)]
pub struct Local {
    /// First, which spares the fast paths an addition.
    pub world: Communicator,
    pub process: Process,
    pub alone: Communicator,
    /// The error handler of `MPI_FILE_NULL`.
    pub file_handler: Handler,
    pub facts: Facts,
    /// The value of the handle of the communicator with the job that spawned this one; stale once that is freed.
    pub parent: usize,
}

/// The values of the predefined attributes. Programs are given the addresses of these fields.
pub struct Facts {
    pub tag_ub: i32,
    pub host: i32,
    pub io: i32,
    pub wtime_is_global: i32,
    pub survives: i32,
    pub appnum: Option<i32>,
    pub universe_size: Option<i32>,
}

/// The calling rank, or the error for a call before `MPI_Init` or after `MPI_Finalize`.
#[inline(always)]
pub fn current() -> Result<&'static Local> {
    running().ok_or_else(not_running)
}

#[inline(always)]
pub fn process() -> Result<&'static Process> {
    Ok(&current()?.process)
}

#[cold]
#[inline(never)]
fn not_running() -> Error {
    match life().finalized.load(Acquire) {
        true => error!(Other, "called after MPI_Finalize"),
        false => error!(Other, "called before MPI_Init, with no session open"),
    }
}

/// The rank, even after it has ended, unless another call is starting or ending it.
fn last_known() -> Option<&'static Local> {
    running().or_else(|| life().users.try_lock().ok()?.local)
}

/// What a message about this rank starts with.
pub(crate) fn label() -> String {
    let from_launcher = || ["PMI_RANK", "PMIX_RANK"].iter().find_map(|name| env::var(name).ok());
    let from_launcher = || thread_rank().map(|rank| rank.to_string()).or_else(from_launcher);
    let rank = last_known().map(|local| local.world.comm.rank().to_string()).or_else(from_launcher);
    format!("rank {}: ", rank.as_deref().unwrap_or("0"))
}

/// Says why, and ends the whole job.
pub(crate) fn abort(code: i32, message: &str) -> ! {
    // One write, so that the lines of ranks that fail together stay whole.
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
    if let Some(local) = running() {
        local.process.abort(code)
    }
    launch::show_failing_call(code);
    exit_at_once(code)
}

fn exit_at_once(code: i32) -> ! {
    // SAFETY: a null stream asks for all of them; `_exit` skips exit handlers, which might call MPI.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::_exit(launch::exit_status(code).into())
    }
}

impl Local {
    /// A rank that is a thread brings its `seat`. Any other meets the rest of its job in the background, unless it `waits`.
    fn start(seat: Option<(ThreadJob, Config)>, waits: bool) -> Result<&'static Self> {
        static PREPARE: Once = Once::new();
        PREPARE.call_once(prepare_process);
        let (process, parent) = match seat {
            Some((thread_job, config)) => {
                accelerator::watch(&config.settings)?;
                (thread_job.start(config)?, None)
            }
            None => {
                let start = if waits { Process::start } else { Process::start_locally };
                let config = Config::from_environment()?;
                accelerator::watch(&config.settings)?;
                start(config).and_then(|it| Ok((it.clone(), it.meet_parent()?)))?
            }
        };
        let handler = match launch::errors_return_initially() {
            true => Handler::new(abi::ERRORS_RETURN.into(), crate::Kind::Comm)?,
            false => Handler::default(),
        };
        let named = |comm, name| Communicator { name: Name::new(name), ..Communicator::new(comm, handler.clone()) };
        let facts = Facts {
            tag_ub: Tag::MAX.0,
            host: abi::PROC_NULL.get(),
            io: abi::ANY_SOURCE.get(),
            wtime_is_global: 0,
            survives: process.survives().into(),
            appnum: Some(process.launcher().program() as i32),
            universe_size: Some(process.launcher().universe_size() as i32),
        };
        let parent = parent.map(|comm| Handle::create(named(comm, "MPI_COMM_PARENT"))).transpose()?;
        Ok(Box::leak(Box::new(Self {
            parent: parent.unwrap_or_else(Handle::null).value(),
            world: named(process.world(), "MPI_COMM_WORLD"),
            alone: named(process.alone(), "MPI_COMM_SELF"),
            file_handler: Handler::new(abi::ERRORS_RETURN.into(), crate::Kind::File)?,
            facts,
            process,
        })))
    }
}

fn prepare_process() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    datatype::define_predefined();
    reduction::define_predefined();
    // Under `mpiexec` standard output is a pipe, and a rank that is killed must not lose the lines it has printed.
    if env::var_os("WEFT_JOB_LAUNCHER_PID").is_some() {
        // SAFETY: `stdout` is the C library's stream; once flushed, its mode may change.
        unsafe {
            libc::fflush(stdout);
            libc::setvbuf(stdout, ptr::null_mut(), libc::_IOLBF, 0);
        }
    }
}

/// Counts one more user of the rank, and starts it for the first. A session's start is local, so it never `waits` for the
/// other ranks.
pub(crate) fn enter(waits: bool) -> Result {
    let mut users = lock(&life().users);
    if users.ended && thread_rank().is_some() {
        return Err(error!(
            Other,
            "this rank is a thread, and left its job in MPI_Finalize; open the session before that"
        ));
    } else if users.ended {
        // A session after `MPI_Finalize` joins the job anew.
        (users.local, users.ended) = (None, false);
    }
    let local = users.local.map_or_else(|| Local::start(users.seat.take(), waits), Ok)?;
    users.local = Some(local);
    if waits {
        local.process.await_job()?;
    }
    crate::observed::note(&local.process);
    users.count += 1;
    // A session has a thread level of its own.
    local.process.set_serial_calls(false);
    life().set_running(Some(local));
    Ok(())
}

/// Counts one user less. Only `MPI_Finalize` leaves the job, since a session may be followed by another.
pub(crate) fn leave() -> Result {
    let mut users = lock(&life().users);
    users.count -= 1;
    if users.count > 0 {
        return Ok(());
    }
    let ended = if life().initialized.load(Acquire) && !life().finalized.load(Acquire) { users.end() } else { Ok(()) };
    if !users.ended && thread_rank().is_none() {
        end_at_exit();
    }
    life().set_running(None);
    ended
}

impl Users {
    fn end(&mut self) -> Result {
        let Some(local) = self.local.filter(|_| !self.ended) else { return Ok(()) };
        self.ended = true;
        weft_core::accelerator::unmap_all();
        let finalized = local.process.finalize();
        Communicator::made_by(local).for_each(|(comm, _)| drop(comm.release()));
        Ok(finalized?)
    }
}

/// A program that uses only sessions may open another at any time, so its rank leaves the job as it exits.
fn end_at_exit() {
    static RANK_PID: std::sync::OnceLock<u32> = std::sync::OnceLock::new();
    extern "C" fn end() {
        // A forked child inherits this handler, and is no rank.
        if let Ok(mut users) = life().users.try_lock()
            && users.count == 0
            && RANK_PID.get() == Some(&std::process::id())
            && let Err(error) = users.end()
        {
            let _ = writeln!(io::stderr(), "weft: at exit: {error}");
        }
    }
    if RANK_PID.set(std::process::id()).is_ok() {
        // SAFETY: the library is linked so that it is never unloaded.
        unsafe { libc::atexit(end) };
    }
}

/// The standard library's handle would be allocated, and show as a leak under valgrind.
fn this_thread() -> libc::pthread_t {
    // SAFETY: `pthread_self` has no precondition.
    unsafe { libc::pthread_self() }
}

type Arguments = *mut *mut *mut c_char;

/// The core is safe for any number of threads, so a program gets the level that it asks for.
fn initialize(required: i32) -> Result<i32> {
    if life().finalized.load(Acquire) {
        return Err(error!(Other, "MPI cannot be initialised again after MPI_Finalize"));
    }
    if life().initialized.load(Acquire) {
        return Err(error!(Other, "MPI is initialised already"));
    }
    let levels = [abi::THREAD_SINGLE, abi::THREAD_FUNNELED, abi::THREAD_SERIALIZED].map(abi::Constant::get);
    let provided = levels.into_iter().find(|level| *level >= required).unwrap_or(abi::THREAD_MULTIPLE.get());
    let provided = if thread_rank().is_some() { provided.min(abi::THREAD_FUNNELED.get()) } else { provided };
    enter(true)?;
    let mut users = lock(&life().users);
    users.main = Some((this_thread(), provided));
    current()?.process.set_serial_calls(users.count == 1 && levels.contains(&provided));
    life().initialized.store(true, Release);
    Ok(provided)
}

pub fn MPI_Init(_argc: *mut i32, _argv: Arguments) -> Result {
    initialize(abi::THREAD_SINGLE.get()).map(drop)
}

pub fn MPI_Init_thread(_argc: *mut i32, _argv: Arguments, required: i32, provided: Out) -> Result {
    initialize(required).map(|level| provided.set(level))
}

pub fn MPI_Finalize() -> Result {
    if !life().initialized.load(Acquire) || life().finalized.load(Acquire) {
        return Err(not_running());
    }
    // Libraries hang their own finalization on these attributes, and may still use all of MPI in it.
    let local = current()?;
    local.alone.attributes.clear(Handle::<Communicator>::from(abi::COMM_SELF))?;
    local.world.attributes.clear(Handle::<Communicator>::from(abi::COMM_WORLD))?;
    let left = leave();
    life().finalized.store(true, Release);
    left
}

pub fn MPI_Initialized(flag: Out) -> Result {
    flag.set(life().initialized.load(Acquire));
    Ok(())
}

pub fn MPI_Finalized(flag: Out) -> Result {
    flag.set(life().finalized.load(Acquire));
    Ok(())
}

pub fn MPI_Query_thread(provided: Out) -> Result {
    provided.set(lock(&life().users).main.map_or(abi::THREAD_MULTIPLE.get(), |(_, level)| level));
    Ok(())
}

pub fn MPI_Is_thread_main(flag: Out) -> Result {
    flag.set(lock(&life().users).main.is_some_and(|(main, _)| main == this_thread()));
    Ok(())
}

/// Ends the whole job, whichever communicator is named.
pub fn MPI_Abort(comm: Handle<Communicator>, errorcode: i32) -> Result {
    // In a job that survives, this is how a rank ends only itself.
    if comm == abi::COMM_SELF && running().is_some_and(|local| local.process.survives()) {
        let _ = writeln!(io::stderr(), "{}MPI_Abort: the program ended this rank with error code {errorcode}", label());
        exit_at_once(errorcode)
    }
    abort(errorcode, &format!("{}MPI_Abort: the program ended the job with error code {errorcode}", label()))
}
