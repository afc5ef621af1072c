//! How a launcher tells the ranks of a job that survives who has died.

use std::ffi::{c_int, c_void};
use std::io::{BufRead, BufReader};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use rustix::event::{EventfdFlags, eventfd};

use super::wire::send_line;

pub trait DeathNotices {
    /// It is readable when there is something to read.
    fn descriptor(&self) -> RawFd;

    /// Ranks that have ended, some perhaps not for the first time. `None` if nothing more will come.
    fn read(&mut self) -> Option<Vec<u32>>;

    /// Says that this rank has lost another, which the launcher has not reported.
    fn accuse(&mut self, _rank: u32) {}

    /// Whether the launcher then ends one of the two, if both still run, and reports that.
    fn arbitrates(&self) -> bool {
        false
    }
}

/// With Weft's `mpiexec`, both sides write lines of ranks.
impl DeathNotices for BufReader<UnixStream> {
    fn descriptor(&self) -> RawFd {
        self.get_ref().as_raw_fd()
    }

    fn read(&mut self) -> Option<Vec<u32>> {
        let mut text = String::new();
        while text.is_empty() || !self.buffer().is_empty() {
            self.read_line(&mut text).ok().filter(|length| *length > 0)?;
        }
        Some(text.split_ascii_whitespace().filter_map(|rank| rank.parse().ok()).collect())
    }

    fn accuse(&mut self, rank: u32) {
        // If the launcher is gone, the lifeline says so.
        let _ = send_line(self.get_ref(), &rank.to_string());
    }

    fn arbitrates(&self) -> bool {
        true
    }
}

/// Whether Hydra or PRRTE has been told to let the ranks outlive each other.
pub(super) fn foreign_launcher_spares_survivors() -> bool {
    let is_on = |name| std::env::var(name).is_ok_and(|value| ["1", "true"].contains(&&*value.to_ascii_lowercase()));
    ["MPIR_CVAR_ENABLE_FT", "OMPI_MCA_mpi_ft_enable"].into_iter().any(is_on)
}

/// Hydra sends every rank `SIGUSR1`, and has the dead under a key that the function reads.
pub(super) struct Hydra<F>(pub &'static OwnedFd, pub F);

impl<F: Fn() -> Option<String>> DeathNotices for Hydra<F> {
    fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    fn read(&mut self) -> Option<Vec<u32>> {
        let _ = rustix::io::read(self.0, &mut [0; 8]);
        Some(parse_ranges(&self.1().unwrap_or_default()))
    }
}

/// The ranks of a list such as `1,3-5`.
fn parse_ranges(list: &str) -> Vec<u32> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse::<u32>().ok()?.min(weft_backend::Peer::MAX_RANKS))
    };
    list.split(',').filter_map(range).flatten().collect()
}

/// What the signal makes readable, and the program's own action for it.
static SIGNALLED: OnceLock<Option<(OwnedFd, libc::sigaction)>> = OnceLock::new();

/// Keeps Hydra's signal from killing this rank. Returns what it makes readable.
pub(super) fn catch_hydras_signal() -> Option<&'static OwnedFd> {
    extern "C" fn handle(signal: c_int, details: *mut libc::siginfo_t, context: *mut c_void) {
        let Some(Some((event, before))) = SIGNALLED.get() else { return };
        let _ = rustix::io::write(event, &1u64.to_ne_bytes());
        // SAFETY: the flag says which type the program's handler has.
        unsafe {
            match before.sa_sigaction {
                libc::SIG_DFL | libc::SIG_IGN => {}
                handler if before.sa_flags & libc::SA_SIGINFO == 0 => {
                    std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal)
                }
                handler => std::mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(
                    handler,
                )(signal, details, context),
            }
        }
    }
    let install = || {
        let event = eventfd(1, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok()?;
        // SAFETY: both actions are plain data, and the handler makes only calls that are safe in one.
        unsafe {
            let (mut action, mut before): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (handle as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
            (libc::sigaction(libc::SIGUSR1, &action, &mut before) == 0).then_some((event, before))
        }
    };
    SIGNALLED.get_or_init(install).as_ref().map(|(event, _)| event)
}

#[cfg(test)]
mod tests {
    #[test]
    fn hydras_list_has_ranks_and_ranges() {
        assert_eq!(super::parse_ranges("1,3-5,x,9"), [1, 3, 4, 5, 9]);
    }
}
