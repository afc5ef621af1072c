//! The end-to-end tests, one module for each topic.

mod c_api;
mod cluster;
mod collectives;
mod conformance;
mod datatypes;
mod deadlock;
mod dynamic;
mod failures;
mod files;
mod gpu;
mod hosts;
mod installation;
mod job_scripts;
mod launching;
mod memory;
mod netmods;
mod packages;
mod progress;
mod recording;
mod rust;
mod scale;
mod stacks;
mod survival;
mod threads;
mod wide;
mod windows;
