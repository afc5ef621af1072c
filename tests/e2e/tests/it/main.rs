//! The end-to-end tests, one module for each topic.

mod c_api;
mod cluster;
mod deadlock;
mod failures;
mod hosts;
mod installation;
mod launching;
mod packages;
mod scale;
