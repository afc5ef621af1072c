//! `mpiexec`: starts a job, serves its ranks, and leaves nothing running.
//!
//! `options` become a `plan`, which the `supervisor` runs. It decides and an `agent` on each host acts; they speak
//! `protocol`. On one machine the agent is part of this process. Otherwise each is `mpiexec --agent` at the far end of a
//! `link`, which is the standard input and output of ssh. No one listens on a socket, so no stranger can join.

mod agent;
mod course;
mod failure;
mod fleet;
pub(crate) mod foreign;
mod hosts;
mod input;
mod link;
mod mapping;
mod news;
mod options;
mod plan;
mod pmi;
mod printer;
mod program;
mod protocol;
mod signals;
mod slurm;
mod supervisor;
mod watch;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

pub(crate) use options::definition;

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    agent::raise_file_limit();
    let outcome = match &arguments[..] {
        [flag, patience] if flag == link::AGENT_FLAG => agent::serve(patience),
        _ => match options::parse(arguments) {
            Ok((job, programs)) => plan::make(&job, programs).and_then(|plan| supervisor::run(&job, &plan)),
            Err(error) => error.exit(),
        },
    };
    outcome.map(ExitCode::from).unwrap_or_else(|error| {
        eprintln!("mpiexec: {error:#}");
        ExitCode::FAILURE
    })
}
