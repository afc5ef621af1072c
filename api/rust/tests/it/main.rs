//! The safe API, with ranks as threads.

mod arrays;
mod collectives;
mod data;
mod deadlocks;
mod failures;
mod files;
mod futures;
mod groups;
mod late_writes;
mod messages;
mod objects;
mod windows;
