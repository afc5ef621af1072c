//! The processes below a proxy, and their end.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, WaitOptions, getpid, waitpid};
use weft_core::launch::wire::SPAWNED_FLAG;

use crate::mpiexec::signals;

/// A process that is stuck in the kernel, or runs as another user, cannot be waited for without end.
const KILLING_TIME: Duration = Duration::from_secs(3);
/// A spawned job that is still connected ends within this time of its parent.
const CONNECTED_END: Duration = Duration::from_millis(500);

/// Those of one thread. A process's first thread has the orphans too.
fn children_of_thread(folder: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(folder.join("children")).unwrap_or_default();
    list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())).into_iter().flatten().flatten();
    threads.flat_map(|thread| children_of_thread(&thread.path())).collect()
}

/// A line of a process's `status` file.
pub fn status_field(status: &str, name: &str) -> Option<String> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

pub fn status(pid: Pid) -> String {
    fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap_or_default()
}

/// Whether this process descends from the proxy. An id that a wrapper's child once had may since have gone to another.
pub fn is_ours(pid: Pid) -> bool {
    let parent = |pid: &Pid| Pid::from_raw(status_field(&status(*pid), "PPid")?.parse().ok()?);
    std::iter::successors(Some(pid), parent).any(|ancestor| ancestor == getpid())
}

fn is_spawned_launcher(pid: Pid) -> bool {
    let words = fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).unwrap_or_default();
    matches!(words.split(|byte| *byte == 0).collect::<Vec<_>>()[..], [program, flag, ..] if program.ends_with(b"/mpiexec") && flag == SPAWNED_FLAG.as_bytes())
}

pub fn own_children(strangers: &[Pid]) -> Vec<Pid> {
    let all = children_of_thread(format!("/proc/self/task/{}", std::process::id()).as_ref());
    all.into_iter().filter(|pid| !strangers.contains(pid)).collect()
}

/// The `mpiexec` of each job that a rank has spawned. Each leads a process group of its own.
pub fn spawned_launchers(strangers: &[Pid]) -> Vec<Pid> {
    let (mut unseen, mut found) = (own_children(strangers), Vec::new());
    while let Some(pid) = unseen.pop() {
        if is_spawned_launcher(pid) { found.push(pid) } else { unseen.extend(children(pid)) }
    }
    found
}

/// Waits `patience` for this process's children to end, then kills them and each generation that it adopts.
pub fn kill_all_but_spawned(strangers: &[Pid], patience: Duration) {
    kill(strangers, patience, |pid| !is_spawned_launcher(pid));
}

fn kill(strangers: &[Pid], patience: Duration, is_doomed: impl Fn(Pid) -> bool) {
    let began = Instant::now();
    while began.elapsed() < patience + KILLING_TIME {
        let left: Vec<Pid> = own_children(strangers).into_iter().filter(|pid| is_doomed(*pid)).collect();
        if left.is_empty() {
            return;
        }
        for pid in left {
            if began.elapsed() >= patience {
                signals::send(pid.as_raw_pid(), libc::SIGKILL);
            }
            let _ = waitpid(Some(pid), WaitOptions::NOHANG);
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Waits for the spawned jobs that the proxy has adopted, until `ends_them` is set. Calls `announce` if that takes long.
pub fn await_spawned(strangers: &[Pid], ends_them: &AtomicBool, announce: impl FnOnce()) {
    let (began, mut announce, mut were_any) = (Instant::now(), Some(announce), false);
    while own_children(strangers).into_iter().any(is_spawned_launcher) {
        were_any = true;
        if ends_them.load(Relaxed) {
            break;
        }
        announce.take_if(|_| began.elapsed() > CONNECTED_END).into_iter().for_each(|announce| announce());
        thread::sleep(if announce.is_some() { Duration::from_millis(2) } else { CONNECTED_END / 10 });
    }
    if were_any {
        kill(strangers, Duration::ZERO, |_| true);
    }
}
