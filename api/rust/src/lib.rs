//! Safe MPI for Rust, with no C library and nothing installed.
//!
//! A program is a closure that every rank runs. [`run`] makes this process one rank of whatever started it: `mpiexec`,
//! `srun`, or nothing, which gives a job of one rank. [`threads`] runs a whole job inside this process, which is all
//! that a test needs.
//!
//! ```
//! let sums = weft::threads(4, |world| world.allreduce_value(world.rank(), weft::Sum))?;
//! assert_eq!(sums, [6, 6, 6, 6]);
//! # Ok::<(), weft::Error>(())
//! ```
//!
//! # Data
//!
//! Messages are slices of any [`Pod`] type. A struct needs only a derive, from the `bytemuck` crate:
//!
//! ```
//! #[repr(C)]
//! #[derive(Clone, Copy, PartialEq, Debug, bytemuck::Pod, bytemuck::Zeroable)]
//! struct Particle {
//!     position: [f64; 3],
//!     id: u64,
//! }
//!
//! weft::threads(2, |world| {
//!     let particle = Particle { position: [0.5; 3], id: 7 };
//!     if world.rank() == 0 {
//!         world.send(&[particle, particle], 1, 0)
//!     } else {
//!         let (particles, status) = world.receive_vec::<Particle>(weft::Any, weft::Any)?;
//!         assert_eq!((particles, status.source), (vec![particle; 2], Some(0)));
//!         Ok(())
//!     }
//! })?;
//! # Ok::<(), weft::Error>(())
//! ```
//!
//! # Soundness
//!
//! Safe code cannot touch or free a buffer in flight, even by leaking. A nonblocking call either owns its buffer
//! ([`Comm::start_send`]), or borrows it for the whole of a [`Comm::scope`], which waits before it returns. Nor can it
//! race on a [`Window`], which lends its memory only under an exclusive lock.
//!
//! # Errors
//!
//! A bad argument or a message that does not fit is an [`Error`], and the job can go on. A rank whose closure panics or
//! returns an error ends the job with its message, so no other rank hangs.

#![warn(missing_docs)]

mod buffer;
mod channel;
mod collective;
mod comm;
mod error;
mod job;
mod message;
mod orphans;
mod reduction;
mod request;
mod scope;
mod topology;
mod window;

pub use bytemuck::{Pod, Zeroable};
pub use channel::Channel;
pub use comm::Comm;
pub use error::{Error, ErrorKind, Result};
pub use job::{run, threads};
pub use message::{Any, Source, Status, Tags};
pub use reduction::{BitAnd, BitOr, BitXor, Combine, Integer, Max, Min, Number, Product, Reduction, Sum, Update};
pub use request::Request;
pub use scope::{Scope, Scoped};
pub use topology::{Grid, Neighbours};
#[cfg(feature = "shm")]
use weft_shm as _;
pub use window::{Exclusive, Shared, Window};
