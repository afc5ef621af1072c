//! MPI's semantics, over any backend. Weft's two APIs are built on this crate; it is not itself a stable interface.

pub mod collective;
pub mod datatype;
mod error;
pub mod launch;
pub mod reduction;

pub use error::{Class, Error, Result};
