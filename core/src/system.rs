//! What a rank asks of the operating system to wait and to share its cores: a clock, threads, and `poll(2)`.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

pub use crate::sync::Doorbell;

/// Waits for a thread to end.
pub type Join = Box<dyn FnOnce() + Send>;

pub trait System: Send + Sync {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    /// Offers the core to other threads.
    fn yield_now(&self);

    /// Whether a thread may do so while it holds a lock. Not where threads take turns only in these calls.
    fn preempts(&self) -> bool {
        false
    }

    /// `poll(2)`, which passes over negative descriptors. It may return early.
    fn poll(&self, descriptors: &mut [libc::pollfd], limit: Option<Duration>);

    fn doorbell(&self) -> io::Result<Box<dyn Doorbell>>;

    /// Starts a thread that takes none of the program's signals.
    fn spawn(&self, name: &str, body: Box<dyn FnOnce() + Send>) -> io::Result<Join>;

    /// The calling thread's id.
    fn thread(&self) -> u32;

    /// The ids of all of this process's threads.
    fn threads(&self) -> Option<Vec<u32>>;

    /// The processors that the calling thread may run on.
    fn allowed_cores(&self) -> Vec<u16>;

    /// Moves the calling thread to a processor, if that is one of them. It may leave it again.
    fn move_to(&self, _core: u16) {}

    /// How many cores all ranks of this machine can use at once.
    fn core_limit(&self) -> usize;
}

pub struct Linux;

struct EventFd(OwnedFd);

impl Doorbell for EventFd {
    fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    fn ring(&self) {
        // The counter is drained after every ring, so it cannot be full.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    fn drain(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl System for Linux {
    fn now(&self) -> Duration {
        clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
    }

    fn yield_now(&self) {
        std::thread::yield_now();
    }

    fn preempts(&self) -> bool {
        true
    }

    fn poll(&self, descriptors: &mut [libc::pollfd], limit: Option<Duration>) {
        let limit = limit.map(|it| libc::timespec { tv_sec: it.as_secs() as _, tv_nsec: it.subsec_nanos().into() });
        let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the array and the limit outlive the call.
        unsafe { libc::ppoll(descriptors.as_mut_ptr(), descriptors.len() as _, limit, std::ptr::null()) };
    }

    fn doorbell(&self) -> io::Result<Box<dyn Doorbell>> {
        Ok(Box::new(EventFd(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    fn spawn(&self, name: &str, body: Box<dyn FnOnce() + Send>) -> io::Result<Join> {
        // A thread raises these itself, and dies at once if it has blocked them.
        let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSYS, libc::SIGTRAP];
        // SAFETY: both sets are plain data, which these calls fill in. The new thread inherits the mask.
        let thread = unsafe {
            let (mut blocked, mut before) = std::mem::zeroed();
            libc::sigfillset(&mut blocked);
            faults.into_iter().for_each(|signal| _ = libc::sigdelset(&mut blocked, signal));
            libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut before);
            let thread = std::thread::Builder::new().name(name.into()).spawn(body);
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            thread?
        };
        // A panic there has already been printed.
        Ok(Box::new(move || drop(thread.join())))
    }

    fn thread(&self) -> u32 {
        rustix::thread::gettid().as_raw_pid() as u32
    }

    fn threads(&self) -> Option<Vec<u32>> {
        std::fs::read_dir("/proc/self/task").ok()?.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
    }

    fn allowed_cores(&self) -> Vec<u16> {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).map(|core| core as u16).collect()
    }

    fn move_to(&self, core: u16) {
        let (core, mut only) = (usize::from(core), CpuSet::new());
        if sched_getcpu() != core
            && let Ok(allowed) = sched_getaffinity(None)
            && allowed.is_set(core)
        {
            only.set(core);
            // Where this is denied, the thread stays where it is.
            let _ = sched_setaffinity(None, &only).and_then(|()| sched_setaffinity(None, &allowed));
        }
    }

    fn core_limit(&self) -> usize {
        // SAFETY: `sysconf` has no precondition.
        let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
        quota().unwrap_or(usize::MAX).min(online.max(1) as usize)
    }
}

/// The least CPU quota, in whole cores, of this process's cgroup and those above it. The standard library's count
/// does not serve: it is also bounded by this one rank's mask.
fn quota() -> Option<usize> {
    let read = |path: PathBuf| std::fs::read_to_string(path).ok();
    let cores =
        |quota: &str, period: &str| Some(quota.trim().parse::<usize>().ok()?.div_ceil(period.trim().parse().ok()?));
    let memberships = read("/proc/self/cgroup".into())?;
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let root = Path::new("/sys/fs/cgroup");
        if controllers.is_empty() {
            let limits = groups.filter_map(|group| read(root.join(group).join("cpu.max")));
            limits.filter_map(|limit| limit.split_once(' ').and_then(|(quota, period)| cores(quota, period))).min()
        } else if controllers.split(',').any(|controller| controller == "cpu") {
            let file = |group: &Path, name: &str| read(root.join("cpu").join(group).join(name));
            groups
                .filter_map(|group| cores(&file(group, "cpu.cfs_quota_us")?, &file(group, "cpu.cfs_period_us")?))
                .min()
        } else {
            None
        }
    });
    limits.min()
}
