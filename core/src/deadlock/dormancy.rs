//! What a thread outside MPI is doing, as the kernel tells it.
//!
//! A thread is dormant if it waits, with no time limit, for another thread of its process: an idle worker of a pool, or
//! one that joins another. If it is dormant at two looks and has not run between them, it was dormant throughout. So it
//! cannot end a deadlock of all the others.

use std::fs::read_to_string;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doing {
    /// `stirrings` changes whenever the thread has run.
    Dormant {
        stirrings: u64,
    },
    /// It waits for another thread, but with a time limit.
    TimedWait,
    /// It is in `ppoll`, which is how a rank sleeps.
    Polling,
    Running,
    /// Any other system call, or the kernel does not say.
    Unknown,
}

/// Looks at a thread of this process.
pub fn doing(thread: u32) -> Doing {
    look(thread).unwrap_or(Doing::Unknown)
}

fn look(thread: u32) -> Option<Doing> {
    let call = read_to_string(format!("/proc/self/task/{thread}/syscall")).ok()?;
    let mut words = call.split_whitespace();
    match words.next()? {
        "running" => return Some(Doing::Running),
        number if number.parse() == Ok(libc::SYS_ppoll) => return Some(Doing::Polling),
        number if number.parse() == Ok(libc::SYS_futex) => {}
        _ => return None,
    }
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (_address, operation, expected, limit) = (argument()?, argument()? as i32, argument()? as u32, argument()?);
    let waits = matches!(operation & libc::FUTEX_CMD_MASK, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET);
    // Another process may wake a futex that is not private, unless it is a join's, which holds the id of a live thread.
    let is_local =
        operation & libc::FUTEX_PRIVATE_FLAG != 0 || Path::new(&format!("/proc/self/task/{expected}")).exists();
    if !waits || !is_local {
        return None;
    }
    if limit != 0 {
        return Some(Doing::TimedWait);
    }
    // Read after the call, so that it counts a sleep that began meanwhile.
    let status = read_to_string(format!("/proc/self/task/{thread}/status")).ok()?;
    let sleeps = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?;
    Some(Doing::Dormant { stirrings: u64::from(thread) + sleeps.trim().parse::<u64>().ok()? })
}

/// Empties the list if all its threads are dormant, and returns a number that changes whenever one of those has run.
pub fn discount(threads: &mut Vec<u32>) -> u64 {
    let stirrings = |thread: &u32| match doing(*thread) {
        Doing::Dormant { stirrings } => Some(stirrings),
        _ => None,
    };
    threads.iter().map(stirrings).sum::<Option<u64>>().inspect(|_| threads.clear()).unwrap_or(0)
}
