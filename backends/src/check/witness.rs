//! Names the backend's call in which a program hangs or crashes.

use std::ffi::c_int;
use std::io::{Cursor, Write};
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use bytemuck::Zeroable;

use super::journal::{self, Journal, Record};
use crate::instance::Identity;
use crate::{Level, Peer};

/// A call that lasts so long is reported.
const LONG: Duration = Duration::from_secs(5);
const FATAL: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

/// The first rank of this process, and how the program had the fatal signals handled.
static WATCHED: OnceLock<(Peer, [libc::sigaction; FATAL.len()])> = OnceLock::new();

/// The journal of this process. The first call begins to watch it.
pub(super) fn watch(identity: &Identity) -> &'static Journal {
    static JOURNAL: LazyLock<Journal> = LazyLock::new(Journal::zeroed);
    WATCHED.get_or_init(|| {
        let watcher = identity.clone();
        // SAFETY: zeroes are valid for these plain C structures, and the handler makes only calls that a handler may.
        unsafe {
            // The thread inherits the mask, and so takes none of the program's signals.
            let (mut all, mut own) = (zeroed(), zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut own);
            let _ =
                std::thread::Builder::new().name("weft-check".into()).spawn(move || report_hangs(&JOURNAL, &watcher));
            libc::pthread_sigmask(libc::SIG_SETMASK, &own, null_mut());
            let mut action: libc::sigaction = zeroed();
            (action.sa_sigaction, action.sa_flags) = (report_crash as *const () as usize, libc::SA_ONSTACK);
            let replace = |signal| {
                let mut former = zeroed();
                libc::sigaction(signal, &action, &mut former);
                former
            };
            (identity.own, FATAL.map(replace))
        }
    });
    &JOURNAL
}

fn report_hangs(journal: &Journal, Identity { own, settings, .. }: &Identity) {
    let (mut earlier, mut reported) = (Vec::new(), Vec::new());
    loop {
        std::thread::sleep(LONG);
        let now: Vec<Record> = journal.records().filter(Record::is_under_way).collect();
        let stuck: Vec<Record> = now.iter().copied().filter(|record| earlier.contains(record)).collect();
        for Record { call, .. } in stuck.iter().filter(|record| !reported.contains(*record)) {
            let text = format_args!("a backend breaks the rule `no-blocking`: `{call}` has not returned for {LONG:?}");
            settings.log(Level::Warn, *own, text);
        }
        (earlier, reported) = (now, stuck);
    }
}

/// Gives the signal back to the program. A fault then happens again, and `abort` raises its signal again.
extern "C" fn report_crash(signal: c_int) {
    let watched = WATCHED.get();
    if let (Some((own, _)), Some(call)) = (watched, journal::current()) {
        let mut line = Cursor::new([0; 400]);
        let _ = writeln!(line, "weft: {own}: signal {signal} came in the backend's call `{call}`");
        // SAFETY: those bytes have been written.
        unsafe { libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize) };
    }
    let former = watched.zip(FATAL.iter().position(|fatal| *fatal == signal)).map(|((_, all), place)| all[place]);
    // SAFETY: it is the action that the kernel gave, or zeroes, which are the default one.
    unsafe { libc::sigaction(signal, &former.unwrap_or(zeroed()), null_mut()) };
}
