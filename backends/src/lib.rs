//! The contract between Weft's core and its transports.
//!
//! A backend moves bytes between processes; it never sees a tag, a datatype or an MPI handle. Authors implement
//! [`Backend`] and call [`export_backend!`]. What crosses the library boundary is one C [`table`], whether the backend
//! is a plugin or linked in, so the core has one path to all of them and a plugin need not share the core's compiler.
//!
//! The contract is small because the core can do everything with messages alone. Each optional group of calls only
//! makes something faster.

pub mod accelerator;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod check;
mod contract;
#[doc(hidden)]
pub mod export;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod instance;
#[doc(hidden)]
pub mod machine;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod network;
mod order;
mod peer;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod registry;
mod services;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod settings;
pub mod table;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod tuning;

pub use contract::{Backend, Error, Events, Outcome, Result, Sleep};
pub use order::Order;
pub use peer::{Peer, PeerMap};
pub use services::Services;
pub use table::{Atomic, Capabilities, Collective, DeviceMemory, Key, Level, Transfer};
