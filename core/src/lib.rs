//! MPI's semantics, over any backend. Weft's two APIs are built on this crate; it is not itself a stable interface.

pub mod collective;
pub mod communicator;
pub mod datatype;
pub mod deadlock;
pub mod dynamic;
mod envelope;
mod error;
pub mod file;
mod group;
pub mod launch;
mod matching;
pub mod memory;
mod process;
mod profiling;
mod progress;
mod protocol;
pub mod recording;
pub mod reduction;
mod request;
mod transport;
pub mod window;

pub use communicator::Comm;
pub use envelope::{Context, Envelope, Mode, Pattern, Rank, Source, Tag};
pub use error::{Class, Error, Result};
pub use group::{Group, Likeness};
pub use process::{Config, Crew, Process};
pub use protocol::{Begun, Counts, Express};
pub use recording::Span;
pub use request::{Completion, Pending, Request, State, Status};
pub use transport::{Backends, Link};
pub use weft_backend::{Level, Peer};
