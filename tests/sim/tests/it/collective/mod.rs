//! Collectives, against a model of the standard's definitions.

mod algorithms;
mod mismatches;
mod model;
mod order;
mod tables;

use model::{Case, Trial};
use weft_core::{Comm, Request, Result};

/// Runs a case in one of the three forms, and compares the result with the model.
fn check(comm: &Comm, case: Case, form: usize) -> Result<()> {
    let mut trial = Trial::new(comm, case)?;
    let (process, collective) = (comm.process(), trial.collective.clone());
    match form % 3 {
        0 => comm.run(&collective)?,
        1 => wait(comm, comm.start(collective)?)?,
        _ => {
            let request = comm.persistent(collective)?;
            process.start_persistent(request)?;
            wait(comm, request)?;
            process.free(request)?;
        }
    }
    trial.judge()
}

fn wait(comm: &Comm, request: Request) -> Result<()> {
    comm.process().wait(request)?.into_result().map(drop)
}
