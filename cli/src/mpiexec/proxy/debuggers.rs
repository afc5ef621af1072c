//! Which ranks run under a debugger, and which of those it has stopped.

use std::time::Duration;

use rustix::process::Pid;

use super::sweep::{status, status_field};
use crate::mpiexec::signals;

/// A tracer such as strace stops a rank too, but never for this long.
const HELD: Duration = Duration::from_millis(100);

pub fn is_traced(pid: Pid) -> bool {
    status_field(&status(pid), "TracerPid").is_some_and(|tracer| tracer != "0")
}

/// The ranks that are traced, each with whether it is held. With `stop`, they first get a signal at which a debugger
/// stops and that does nothing otherwise.
pub fn find(ranks: &[(u32, Pid)], stop: bool) -> Vec<(u32, bool)> {
    let traced: Vec<_> = ranks.iter().filter(|(_, pid)| is_traced(*pid)).collect();
    traced.iter().filter(|_| stop).for_each(|(_, pid)| signals::send(pid.as_raw_pid(), libc::SIGCONT));
    // How often the rank has left its core, if it is in a tracing stop.
    let stop_of = |pid: Pid| {
        let status = status(pid);
        status_field(&status, "voluntary_ctxt_switches")
            .filter(|_| status_field(&status, "State").is_some_and(|state| state.starts_with('t')))
    };
    let before: Vec<_> = traced.iter().map(|(_, pid)| stop_of(*pid)).collect();
    std::thread::sleep(HELD);
    traced
        .iter()
        .zip(before)
        .map(|((rank, pid), before)| (*rank, before.is_some() && before == stop_of(*pid)))
        .collect()
}
