//! Lets a runner that is told to stop first end its ranks and remove their folder.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

#[derive(Default)]
struct Signals {
    /// How many jobs are running.
    jobs: Mutex<usize>,
    is_idle: Arc<AtomicBool>,
    /// The signal that has come, or 0.
    caught: Arc<AtomicUsize>,
}

static SIGNALS: LazyLock<io::Result<Signals>> = LazyLock::new(|| {
    let signals = Signals::default();
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, signals.is_idle.clone())?;
        flag::register_usize(signal, signals.caught.clone(), signal as usize)?;
    }
    Ok(signals)
});

/// While one exists, the signals that end the process are put off.
pub struct Interruption(&'static Signals);

impl Interruption {
    pub fn defer() -> io::Result<Self> {
        let signals = SIGNALS.as_ref().map_err(io::Error::other)?;
        let mut jobs = signals.jobs.lock().expect("no thread panics with it");
        *jobs += 1;
        signals.is_idle.store(false, SeqCst);
        Ok(Self(signals))
    }

    /// Fails once such a signal has come.
    pub fn check(&self) -> io::Result<()> {
        if self.0.caught.load(SeqCst) == 0 { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    }
}

impl Drop for Interruption {
    fn drop(&mut self) {
        let mut jobs = self.0.jobs.lock().expect("no thread panics with it");
        *jobs -= 1;
        self.0.is_idle.store(*jobs == 0, SeqCst);
        if let (0, signal @ 1..) = (*jobs, self.0.caught.load(SeqCst)) {
            // It returns only for a signal that it does not know.
            drop(low_level::emulate_default_handler(signal as i32));
        }
    }
}
