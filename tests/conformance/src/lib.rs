//! The suite behind `weft conform`, and the measurements behind `weft bench`.
//!
//! The suite has two levels: the [`contract`], which drives a backend through its C table, and [`mpi`] over that backend
//! alone. A case runs on each rank of a job of its own, at some [`Venue`]. An [`accelerator`] has a suite of its own.
//!
//! This crate is not a stable interface.

pub mod accelerator;
mod access;
mod batch;
pub mod bench;
mod case;
mod contract;
mod crowd;
mod data;
mod endpoint;
mod mpi;
mod pages;
mod processes;
mod report;
mod rules;
mod stage;
mod team;
mod traffic;
mod usage;
mod wait;

pub use case::{Case, Violation, cases};
pub use processes::{Runners, Suite, serve};
pub use report::{Ending, Report};
pub use rules::Rule;
pub use stage::{Effort, Venue};
