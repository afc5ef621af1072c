//! The safe API, with ranks as threads.

mod collectives;
mod failures;
mod messages;
mod windows;
