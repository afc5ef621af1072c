//! The end-to-end tests, one module for each topic.

mod cluster;
mod hosts;
mod launching;
