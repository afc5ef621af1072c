//! The rank's end of the line on which the deadlock detector asks what it waits for.

use std::io::{BufRead, BufReader};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use super::wire::send_line;

/// Opens the line that carries a report back to the ranks, with tabs for its line breaks.
pub(super) const VERDICT: char = '!';

pub enum Heard {
    Question,
    /// The job is deadlocked, as this report says.
    Verdict(String),
    /// Nothing more will come.
    Closed,
}

pub trait Watcher {
    /// It is readable when there is something to hear.
    fn descriptor(&self) -> RawFd;
    fn hear(&self) -> Heard;
    fn answer(&self, snapshot: &str);
}

impl Watcher for UnixStream {
    fn descriptor(&self) -> RawFd {
        self.as_raw_fd()
    }

    fn hear(&self) -> Heard {
        // What is read past the line is lost, but only a verdict is ever followed by more, and it ends the job.
        let Some(Ok(line)) = BufReader::new(self).lines().next() else { return Heard::Closed };
        line.strip_prefix(VERDICT).map_or(Heard::Question, |report| Heard::Verdict(report.replace('\t', "\n")))
    }

    fn answer(&self, snapshot: &str) {
        // If the launcher is gone, the lifeline says so.
        let _ = send_line(self, snapshot);
    }
}
