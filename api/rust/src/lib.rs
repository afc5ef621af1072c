//! Safe MPI for Rust, with no C library and nothing installed.
//!
//! A program is a closure that every rank runs. [`run`] makes this process one rank of whatever started it: `mpiexec`,
//! `srun`, or nothing, which gives a job of one rank. [`threads`] runs a whole job inside this process, which is all
//! that a test needs. Everything else starts from the [`Comm`] that the closure gets.
//!
//! ```
//! let sums = weft::threads(4, |world| world.allreduce_value(world.rank(), weft::Sum))?;
//! assert_eq!(sums, [6, 6, 6, 6]);
//! # Ok::<(), weft::Error>(())
//! ```
//!
//! # Data
//!
//! Messages are slices of any [`Data`] type: numbers, `bool`, arrays, tuples, any [`Pod`] type, and structs that derive it.
//! In a signature, `self: &With<Self, T, impl KindOf<T>>` is just `&self`, where `T` is `Data`; [`kind`] says why.
//!
//! ```
//! #[derive(Clone, Copy, PartialEq, Debug, weft::Data)]
//! struct Particle {
//!     position: [f64; 3],
//!     charged: bool,
//! }
//!
//! weft::threads(2, |world| {
//!     let particle = Particle { position: [0.5; 3], charged: true };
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
//! # Features
//!
//! | Feature | Gives | Default |
//! |---|---|---|
//! | `shm` | shared memory between the ranks of a machine, linked in | yes |
//! | `derive` | `#[derive(weft::Data)]` | yes |
//! | `serde` | `send_object`, `gather_object` and their kin, for any serde type | no |
//! | `ndarray` | `send_array`, `File::write_array` and their kin, for views of any strides | no |
//! | `complex` | `num_complex::Complex` as an element, with sums and products | no |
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

#[cfg(feature = "ndarray")]
mod array;
mod channel;
mod collective;
mod comm;
mod data;
mod error;
mod faults;
pub mod ffi;
mod file;
mod group;
mod inter;
mod job;
mod message;
#[cfg(feature = "serde")]
mod object;
mod reduction;
mod request;
mod scope;
mod topology;
mod window;

pub use bytemuck::{Pod, Zeroable};
pub use channel::Channel;
pub use comm::Comm;
pub use data::{Data, kind};
pub use error::{Error, ErrorKind, Result};
pub use faults::Agreed;
pub use file::File;
pub use group::Group;
pub use inter::InterComm;
pub use job::{run, threads, try_run, try_threads};
pub use message::{Any, Source, Status, Tags};
#[cfg(feature = "serde")]
pub use object::Incoming;
pub use reduction::{And, BitAnd, BitOr, BitXor, Max, MaxLoc, Min, MinLoc, Or, Product, Sum, Xor};
pub use reduction::{Combine, Integer, Number, Reduction, Update};
pub use request::Request;
pub use scope::{Scope, Scoped};
pub use topology::{Grid, Neighbours};
#[cfg(feature = "derive")]
pub use weft_mpi_derive::Data;
#[cfg(feature = "shm")]
use weft_shm as _;
pub use window::{Exclusive, ExclusiveScope, Shared, SharedScope, Window};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
