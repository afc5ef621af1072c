//! Which rank a call belongs to: the process's one, or that of a thread of `MPIX_Run_threads`.

use std::{
    cell::Cell,
    ptr,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicPtr, Ordering::*},
    },
};

use weft_core::{Config, ThreadJob};

use super::Local;
use crate::lock;

pub(super) struct Life {
    /// Set exactly while `MPI_Init` or a session is in force. It points at `users.local`.
    running: AtomicPtr<Local>,
    pub initialized: AtomicBool,
    pub finalized: AtomicBool,
    pub users: Mutex<Users>,
}

pub(super) struct Users {
    /// The rank, once it has started. It lasts as long as its thread or process, so a late call finds an error and not
    /// a dangling pointer.
    pub local: Option<&'static Local>,
    /// What a thread starts its rank with.
    pub seat: Option<(ThreadJob, Config)>,
    /// The open sessions, and one more between `MPI_Init` and `MPI_Finalize`.
    pub count: usize,
    /// Whether the rank has left its job.
    pub ended: bool,
    /// The thread that called `MPI_Init`, and the level that it was given.
    pub main: Option<(libc::pthread_t, i32)>,
}

static OF_PROCESS: Life = Life::new(None);
/// The process's running rank while there is no job of threads. It spares most programs thread-local storage.
static SOLE: AtomicPtr<Local> = AtomicPtr::new(ptr::null_mut());
/// How many jobs of threads are running. `SOLE` changes only under this lock.
static THREAD_JOBS: Mutex<usize> = Mutex::new(0);

thread_local! {
    /// The life and the number of a rank that is this thread.
    static OF_THREAD: Cell<Option<(&'static Life, u32)>> = const { Cell::new(None) };
}

impl Life {
    const fn new(seat: Option<(ThreadJob, Config)>) -> Self {
        Self {
            running: AtomicPtr::new(ptr::null_mut()),
            initialized: AtomicBool::new(false),
            finalized: AtomicBool::new(false),
            users: Mutex::new(Users { local: None, seat, count: 0, ended: false, main: None }),
        }
    }

    pub fn set_running(&self, local: Option<&'static Local>) {
        self.running.store(local.map_or(ptr::null_mut(), |local| ptr::from_ref(local).cast_mut()), Release);
        count_thread_jobs(0);
    }
}

fn count_thread_jobs(change: isize) {
    let mut thread_jobs = lock(&THREAD_JOBS);
    *thread_jobs = thread_jobs.wrapping_add_signed(change);
    SOLE.store(if *thread_jobs == 0 { OF_PROCESS.running.load(Acquire) } else { ptr::null_mut() }, Release);
}

pub(super) fn life() -> &'static Life {
    OF_THREAD.get().map_or(&OF_PROCESS, |(life, _)| life)
}

pub(crate) fn thread_rank() -> Option<u32> {
    OF_THREAD.get().map(|(_, rank)| rank)
}

#[inline(always)]
pub(crate) fn running() -> Option<&'static Local> {
    #[cold]
    #[inline(never)]
    fn by_thread() -> Option<&'static Local> {
        // SAFETY: the pointer is null, or to a rank that outlasts this thread's calls.
        unsafe { life().running.load(Acquire).as_ref() }
    }
    sole().or_else(by_thread)
}

/// The running rank, unless ranks are threads.
#[inline(always)]
pub(crate) fn sole() -> Option<&'static Local> {
    // SAFETY: the pointer is null, or to the process's rank, which is never freed.
    unsafe { SOLE.load(Acquire).as_ref() }
}

/// Runs a job of threads.
pub(crate) fn among_threads<T>(job: impl FnOnce() -> T) -> T {
    count_thread_jobs(1);
    let result = job();
    count_thread_jobs(-1);
    result
}

/// Makes this thread a rank while `program` runs. If that leaves MPI running, the other ranks' calls fail.
pub(crate) fn as_thread(thread_job: &ThreadJob, config: Config, program: impl FnOnce()) {
    let rank = config.launcher.rank();
    let life = Life::new(Some((thread_job.clone(), config)));
    // SAFETY: only calls of this thread see the reference, and it is withdrawn before `life` is dropped.
    OF_THREAD.set(Some((unsafe { &*ptr::from_ref(&life) }, rank)));
    program();
    let mut users = lock(&life.users);
    if users.count > 0 {
        thread_job.fail(weft_core::error!(ProcAborted, "rank {rank} returned without calling MPI_Finalize"));
    }
    // A rank that used only sessions leaves its job here. Any failure is one that the other ranks report.
    drop(users.end());
    OF_THREAD.set(None);
    if let Some(local) = users.local.take() {
        // SAFETY: the rank came from a box, and no call can reach it any more.
        drop(unsafe { Box::from_raw(ptr::from_ref(local).cast_mut()) });
    }
}
