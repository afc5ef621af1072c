//! MPI's semantics, over any backend. Weft's two APIs are built on this crate; it is not itself a stable interface.
//!
//! The modules are layers. Each imports only those that are declared before it, which `tests/it/layers.rs` checks.

// What needs no rank.
mod error;

mod envelope;

mod sync;

pub mod system;

mod group;

pub mod accelerator;

pub mod datatype;

pub mod reduction;

mod matching;

pub mod deadlock;

pub mod launch;

mod op;

// What a rank's VCIs share.
pub mod recording;

mod job;

// One VCI.
mod net;

mod pt2pt;

mod rma;

mod survival;

mod vci;

// One rank.
mod progress;

mod process;

pub mod memory;

mod profiling;

// MPI's objects.
pub mod communicator;

pub mod collective;

pub mod constructor;

pub mod window;

pub mod file;

pub mod dynamic;

mod lifecycle;

pub use communicator::Comm;
pub use envelope::{Context, Envelope, Mode, Pattern, Rank, Source, Tag};
pub use error::{Class, Error, Result};
pub use group::{Group, Likeness};
pub use lifecycle::{Config, ThreadJob};
pub use net::Backends;
pub use op::{Completion, Link, Request, State, Status};
pub use process::{Counts, Process};
pub use progress::Pending;
pub use recording::Span;
pub use weft_backend::{Level, Peer};
