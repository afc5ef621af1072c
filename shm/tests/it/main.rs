//! The backend through the table that the core uses, and its lock-free parts under a model checker.

mod job;
mod memory;
mod messages;
mod model;
mod processes;
mod teams;
