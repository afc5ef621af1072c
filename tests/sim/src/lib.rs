//! A simulated job: all ranks on one thread, one at a time, in an order drawn from a seed. The same seed gives the same
//! run, on any machine and under any load.
//!
//! The simulated backend takes every liberty that the contract allows, and fails a core that takes one more. A rank
//! wakes only if the contract says that it must, so a lost wake-up shows at once as a job that cannot go on.
//!
//! ```ignore
//! for seed in weft_sim::seeds(50) {
//!     Job::random(seed, 5).run(|world| world.barrier());
//! }
//! ```
//!
//! A rank may have threads: the progress thread, and those of [`rank::threads`]. They take turns where one of them yields
//! or sleeps, and so never while one holds a lock. What happens inside the locks is for `loom`.

mod backend;
mod fabric;
mod job;
mod launcher;
mod memory;
mod messages;
mod obituary;
pub mod rank;
mod schedule;
mod system;
mod team;
mod world;

pub use fabric::Fabric;
pub use job::{Job, seeds};
pub use schedule::{End, Run};
pub use team::live_teams;
