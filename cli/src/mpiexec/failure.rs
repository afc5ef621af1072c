//! Why a job failed, in words and as an exit status.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::pmi::Stage;
use super::signals;

pub struct Failure {
    pub message: String,
    pub status: u8,
}

impl Failure {
    pub fn new(status: u8, message: impl Into<String>) -> Self {
        Self { message: message.into(), status }
    }

    /// What is wrong, if anything, with `who` ending so at `stage`.
    pub fn of_exit(who: &str, status: ExitStatus, stage: Stage) -> Option<Self> {
        if let Some(signal) = status.signal() {
            let dumped = if status.core_dumped() { " and dumped core" } else { "" };
            return Some(Self::of_signal(signal, format!("{who} was killed by {}{dumped}", signals::describe(signal))));
        }
        let code = status.code().unwrap_or(1) as u8;
        match stage {
            Stage::Inside | Stage::InBarrier if code == 0 => {
                Some(Self::new(1, format!("{who} exited with status 0 without calling MPI_Finalize")))
            }
            Stage::Inside | Stage::InBarrier => {
                Some(Self::new(code, format!("{who} exited with status {code}, before MPI_Finalize")))
            }
            Stage::Outside | Stage::Finalized => {
                (code != 0).then(|| Self::new(code, format!("{who} exited with status {code}")))
            }
        }
    }

    /// With the status that a shell gives a command which that signal ended.
    pub fn of_signal(signal: i32, message: String) -> Self {
        Self::new(128 + signal as u8, message)
    }

    pub fn of_output(file: &str, cause: &io::Error) -> Self {
        let message = format!("cannot write to {file}: {cause}");
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::of_signal(libc::SIGPIPE, message),
            _ => Self::new(1, message),
        }
    }
}
