//! All that can happen to a job. Every thread of `mpiexec` reports in these terms, to the supervisor's one queue.

use std::io;

use super::protocol::{Event, Stream};

pub enum News {
    /// From the agent of this host.
    Event(u32, Event),
    /// The link to this host has ended.
    Lost(u32, io::Error),
    Signal(i32),
    /// A piece of standard input; none means its end.
    Input(Vec<u8>),
    Unreadable(io::Error),
    /// One piece of output from this host has been written.
    Printed(u32),
    Unprintable(Stream, io::Error),
    AllPrinted,
}
