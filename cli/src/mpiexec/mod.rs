//! `mpiexec`: starts a job, serves its ranks, and leaves nothing running.
//!
//! The `command_line` becomes a `plan`, which the `supervisor` runs. It decides and a `proxy` on each host acts; they
//! speak `protocol`. On one machine the proxy is part of this process. Otherwise each is `mpiexec --proxy` at the far end
//! of a `link`, which is the standard input and output of ssh. Nothing listens on a network, except that the
//! proxies of a Slurm `step` each await one connection.

mod command_line;
mod deadlock;
mod environment;
mod event;
mod failure;
pub(crate) mod foreign;
mod hosts;
mod input;
mod link;
mod mpir;
mod options;
mod output;
mod placement;
mod plan;
mod pmi;
mod program;
mod protocol;
mod proxies;
mod proxy;
mod scheduler;
mod signals;
mod spellings;
mod stacks;
mod state;
mod step;
mod supervisor;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

pub(crate) use options::definition;
use weft_core::launch::stack::{CALL_SITES_FLAG, PRINT_STACK_FLAG};

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    proxy::raise_file_limit();
    let outcome = match &arguments[..] {
        [flag, patience] if flag == link::PROXY_FLAG => proxy::serve(patience),
        [flag, patience] if flag == step::PROXY_FLAG => {
            step::await_supervisor(patience).and_then(|()| proxy::serve(patience))
        }
        [flag, report] if flag == PRINT_STACK_FLAG => stacks::print_one(&report.to_string_lossy()),
        [flag] if flag == CALL_SITES_FLAG => stacks::answer_call_sites(),
        _ => supervisor::run(&command_line::parse(arguments).unwrap_or_else(|error| error.exit())),
    };
    outcome.map(ExitCode::from).unwrap_or_else(|error| {
        eprintln!("mpiexec: {error:#}");
        ExitCode::FAILURE
    })
}
