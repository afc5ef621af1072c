//! The safe API, with ranks as threads.

mod collectives;
mod deadlocks;
mod failures;
mod messages;
mod windows;
