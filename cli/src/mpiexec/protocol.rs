//! What the supervisor and a proxy say to each other, and how that crosses a pipe.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_core::launch::stack::Frame;

use super::program::{Program, Variable};
use crate::topology::{Level, Set, Topology};

/// The first line from a proxy. Whatever a login script prints comes before it.
pub const GREETING: &str = concat!("weft proxy ", env!("CARGO_PKG_VERSION"));
const LARGEST_FRAME: usize = 64 << 20;

/// The ranks that one proxy starts.
#[derive(Debug, Serialize, Deserialize)]
pub struct Batch {
    /// The size of their job.
    pub size: u32,
    pub universe_size: u32,
    pub ranks: Vec<Launch>,
    pub programs: Vec<Program>,
    /// What a remote proxy adds to its own environment.
    pub environment: Vec<Variable>,
    /// The name or address of the network interface that they use.
    pub interface: Option<String>,
    /// The installation of Weft that goes first in their paths.
    pub prefix: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub rank: u32,
    /// An index into the batch's programs.
    pub program: u32,
    pub processors: Option<Set>,
    pub stdin: Stdin,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stdin {
    Nothing,
    /// The proxy's own.
    Inherited,
    /// What comes as `ToProxy::Input`.
    Relayed,
}

/// The stacks of a rank's threads, the first one's first, or why there are none.
pub type Threads = Result<Vec<Vec<Frame>>, String>;

/// A rank's sockets to its proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Channel {
    Pmi,
    /// Questions and answers about what the rank waits for.
    Watch,
    /// Lists of the ranks that have ended. A rank of a job that survives asks for this one at the door.
    Deaths,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToProxy {
    /// The first message: report the host's parts of these levels.
    Survey(Vec<Level>),
    Start(Batch),
    Say {
        rank: u32,
        channel: Channel,
        line: String,
    },
    /// Standard input; none means its end.
    Input {
        rank: u32,
        bytes: Vec<u8>,
    },
    /// One `FromProxy::Output` has been written, so there is room for another.
    Printed,
    Signal(i32),
    /// A debugger is about to stop the supervisor, so silence up to the next message is no sign of a lost link.
    AwaitWithoutLimit,
    TakeStacks,
    /// With `stop`, the ranks that have a debugger are made to stop in it.
    FindDebuggers {
        stop: bool,
    },
    /// The jobs that ranks have spawned end with this one, even if they have disconnected.
    EndSpawned,
    /// Kill what still runs after `patience`, wait for spawned jobs, send the last output, then `FromProxy::Finished`.
    Finish {
        patience: Duration,
    },
    SendRecord(u32),
    /// Kill this one rank.
    Kill(u32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromProxy {
    Surveyed(Topology),
    /// The process that was started for a rank, and later the one that calls MPI if that is another.
    Process {
        rank: u32,
        pid: i32,
    },
    /// All of the batch that could be started has been.
    Started,
    Said {
        rank: u32,
        channel: Channel,
        line: String,
    },
    /// None is the end of a stream whose last line has no end.
    Output {
        rank: u32,
        stream: Stream,
        bytes: Vec<u8>,
    },
    InputTaken {
        rank: u32,
        is_open: bool,
    },
    /// With the status that `wait` gave.
    Exited {
        rank: u32,
        status: i32,
    },
    Failed {
        cause: String,
        status: u8,
    },
    Stacks(Vec<(u32, Threads)>),
    /// The ranks that are traced, and whether each is stopped.
    Debugged(Vec<(u32, bool)>),
    /// The ranks are gone, and a job that they spawned runs on.
    AwaitingSpawned,
    /// With the ranks that have left a record of their calls.
    Finished {
        recorded: Vec<u32>,
    },
    /// A piece of the record that was asked for; none is its end.
    Record(Vec<u8>),
}

impl FromProxy {
    /// The rank that it is about.
    pub fn rank(&self) -> Option<u32> {
        match self {
            Self::Process { rank, .. }
            | Self::Said { rank, .. }
            | Self::Output { rank, .. }
            | Self::InputTaken { rank, .. }
            | Self::Exited { rank, .. } => Some(*rank),
            _ => None,
        }
    }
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
            let (event, order) = (read_frame::<FromProxy>(&mut &frame[..]), read_frame::<ToProxy>(&mut &frame[..]));
            prop_assert!(missing == 0 || event.is_err() && order.is_err());
        }
    }
}
