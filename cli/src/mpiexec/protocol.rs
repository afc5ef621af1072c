//! What the supervisor and an agent say to each other, and how that crosses a pipe.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::program::{Program, Variable};

/// The first line from an agent. Whatever a login script prints comes before it.
pub const GREETING: &str = concat!("weft agent ", env!("CARGO_PKG_VERSION"));
const LARGEST_FRAME: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Binding {
    Auto,
    None,
    Hwthread,
    Core,
    L2cache,
    L3cache,
    Numa,
    #[value(alias = "package")]
    Socket,
}

/// Ranks that one agent starts together.
#[derive(Debug, Serialize, Deserialize)]
pub struct Batch {
    /// The size of their job.
    pub size: u32,
    /// Each rank, and the index of its program.
    pub ranks: Vec<(u32, u32)>,
    pub programs: Vec<Program>,
    /// What a remote agent adds to its own environment.
    pub environment: Vec<Variable>,
    pub binding: Binding,
    pub cpus_per_rank: Option<u32>,
    pub spread: bool,
    pub report_bindings: bool,
    /// Rank 0 reads `Order::Input`, and not the agent's own standard input.
    pub relay_input: bool,
    /// Show an unfinished line of rank 0, such as a prompt, once it pauses.
    pub prompts: bool,
}

/// A rank's two sockets to its agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Channel {
    Pmi,
    /// Questions and answers about what the rank waits for.
    Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Start(Batch),
    Say {
        rank: u32,
        channel: Channel,
        line: String,
    },
    /// Standard input for rank 0; none means its end. The next piece waits for `Event::InputTaken`.
    Input(Vec<u8>),
    /// One `Event::Output` has been written, so there is room for another.
    Printed,
    Signal(i32),
    /// Kill what still runs after `patience`, send the last output, then `Event::Finished`.
    Finish {
        patience: Duration,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The agent can take a batch.
    Ready,
    Said {
        rank: u32,
        channel: Channel,
        line: String,
    },
    Output {
        rank: u32,
        stream: Stream,
        bytes: Vec<u8>,
    },
    InputTaken,
    /// With the status that `wait` gave.
    Exited {
        rank: u32,
        status: i32,
    },
    /// Something for the user to read.
    Note(String),
    Failed {
        cause: String,
        status: u8,
    },
    Finished,
}

/// Writes each message behind its length, and an empty frame as a sign of life when there is none.
pub fn write_frames<T: Serialize>(mut pipe: impl Write, messages: &Receiver<T>, patience: Duration) -> io::Result<()> {
    loop {
        let body = match messages.recv_timeout(patience / 5) {
            Ok(message) => postcard::to_stdvec(&message).map_err(io::Error::other)?,
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        pipe.write_all(&[&(body.len() as u32).to_le_bytes(), &body[..]].concat())?;
        pipe.flush()?;
    }
}

pub fn read_frame<T: DeserializeOwned>(pipe: &mut impl Read) -> io::Result<T> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "it sent a damaged message");
    loop {
        let mut length = [0; 4];
        pipe.read_exact(&mut length)?;
        match u32::from_le_bytes(length) as usize {
            0 => {}
            length @ ..=LARGEST_FRAME => {
                let mut body = Vec::with_capacity(length.min(1 << 17));
                if pipe.take(length as u64).read_to_end(&mut body)? < length {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                return postcard::from_bytes(&body).map_err(|_| damaged());
            }
            _ => return Err(damaged()),
        }
    }
}

/// A pipe whose reads fail with `TimedOut` after a silence.
pub struct Impatient<R> {
    pub pipe: R,
    pub patience: Option<Duration>,
}

impl<R: AsFd> Read for Impatient<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let patience = self.patience.and_then(|patience| patience.try_into().ok());
        if poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], patience.as_ref())? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(rustix::io::read(&self.pipe, buffer)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn fuzz_frames(body in prop::collection::vec(prop_oneof![0..8u8, any::<u8>()], 1..40), missing in 0..2u32) {
            let frame = [&(body.len() as u32 + missing).to_le_bytes(), &body[..]].concat();
            let (event, order) = (read_frame::<Event>(&mut &frame[..]), read_frame::<Order>(&mut &frame[..]));
            prop_assert!(missing == 0 || event.is_err() && order.is_err());
        }
    }
}
