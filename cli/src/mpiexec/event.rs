//! All that can happen to a job. Every thread of `mpiexec` reports in these terms, to the supervisor's one queue.

use std::io;

use super::protocol::FromProxy;

pub enum Event {
    /// From the proxy of this host.
    Proxy(u32, FromProxy),
    /// The link to this host has ended.
    Lost(u32, io::Error),
    Signal(i32),
    /// A piece of standard input; none means its end.
    Input(Vec<u8>),
    Unreadable(io::Error),
    /// One piece of output from this host has been written.
    Printed(u32),
    /// With the file's name.
    Unprintable(String, io::Error),
    AllPrinted,
    /// The job that spawned this one has ended while the two were connected.
    Orphaned,
}
