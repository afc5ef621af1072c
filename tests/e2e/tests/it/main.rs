//! The end-to-end tests, one module for each topic.

mod cluster;
mod deadlock;
mod failures;
mod hosts;
mod installation;
mod launching;
mod packages;
mod scale;
