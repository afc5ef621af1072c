//! `MPIX_Run_threads`: a whole job inside this process. It calls no error handler, since its caller need not be a rank.

use std::{ffi::c_void, sync::OnceLock};

use weft_core::ThreadJob;

use crate::{Address, Result, argument::Argument, rank};

type RankMain = unsafe extern "C" fn(*mut c_void) -> i32;

/// Returns the first result that is not zero, or an error code if the job cannot start.
pub fn MPIX_Run_threads(n: i32, rank_main: *mut c_void, arg: *mut c_void) -> i32 {
    run(n, rank_main, arg).unwrap_or_else(|error| error.code("MPIX_Run_threads"))
}

fn run(n: i32, rank_main: *mut c_void, arg: *mut c_void) -> Result<i32> {
    // SAFETY: these are the program's arguments, and `RankMain` is the type that `mpi.h` gives the function.
    let (ranks, rank_main) =
        unsafe { (usize::take(n, "n")?, Address::take(rank_main, "rank_main")?.required_function::<RankMain>()?) };
    let (arg, first_failure) = (arg.expose_provenance(), OnceLock::new());
    rank::among_threads(|| {
        ThreadJob::run(ranks, |thread_job, config| {
            rank::as_thread(thread_job, config, || {
                // SAFETY: the program asked for this call.
                match unsafe { rank_main(std::ptr::with_exposed_provenance_mut(arg)) } {
                    0 => {}
                    failure => _ = first_failure.set(failure),
                }
            })
        })
    })?;
    Ok(first_failure.into_inner().unwrap_or(0))
}
