//! The suite behind `weft conform`. It has two levels: the [`contract`], which drives a backend through its C table,
//! and [`mpi`] over that backend alone. A case runs on each rank of a job of its own, at some [`Venue`].
//!
//! This crate is not a stable interface.

mod case;
mod contract;
mod data;
mod endpoint;
mod mpi;
mod processes;
mod report;
mod rules;
mod stage;

pub use case::{Case, Violation, cases};
pub use processes::{Suite, serve};
pub use report::{Ending, Report};
pub use rules::Rule;
pub use stage::Venue;
