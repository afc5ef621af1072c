//! The end-to-end tests, one module for each topic.

mod hosts;
mod launching;
