//! Signals arrive as values, on a thread of their own.

use std::{io, mem, ptr};

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGUSR1, SIGUSR2};

/// Blocks the signals that `mpiexec` handles, and calls `deliver` for each. Call it before starting any other thread.
pub fn listen(deliver: impl Fn(i32) + Send + 'static) -> io::Result<()> {
    // SAFETY: the set and the action are plain data that the calls fill in, and no handler is installed.
    let set = unsafe {
        let (mut set, mut hangup): (libc::sigset_t, libc::sigaction) = mem::zeroed();
        libc::sigemptyset(&mut set);
        // With SIGTTIN blocked, reading the terminal from the background fails and does not stop the process.
        for signal in [SIGCHLD, SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGUSR1, SIGUSR2] {
            libc::sigaddset(&mut set, signal);
        }
        libc::sigaction(SIGHUP, ptr::null(), &mut hangup);
        if hangup.sa_sigaction != libc::SIG_IGN {
            libc::sigaddset(&mut set, SIGHUP); // Not under nohup.
        }
        libc::signal(SIGCHLD, libc::SIG_DFL); // If it were ignored, exit statuses would be lost.
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
        set
    };
    let listener = move || {
        let mut signal = 0;
        // SAFETY: both pointers are to live values.
        while unsafe { libc::sigwait(&set, &mut signal) } == 0 {
            deliver(signal);
        }
    };
    std::thread::Builder::new().spawn(listener).map(drop)
}

/// Undoes `listen` in a child between `fork` and `exec`, and has it get `farewell` when this process dies.
pub fn prepare_child(farewell: rustix::process::Signal) -> io::Result<()> {
    // SAFETY: the set is plain data, and these calls are safe after `fork`.
    unsafe {
        let mut none: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut());
        // A shell starts a background command with this ignored, but one that is passed on should take effect.
        libc::signal(SIGINT, libc::SIG_DFL);
    }
    Ok(rustix::process::set_parent_process_death_signal(Some(farewell))?)
}

/// Sends `signal` to a child that has not been reaped, or with a negative id to its group.
pub fn send(id: i32, signal: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(id, signal) };
}

/// As in `signal 9 (SIGKILL)`.
pub fn describe(signal: i32) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some(name) => format!("signal {signal} ({name})"),
        None => format!("signal {signal}"),
    }
}
