//! Ranks as threads.

use std::{ffi::c_void, sync::OnceLock};

use weft_core::Crew;

use crate::{Result, error, rank};

type RankMain = unsafe extern "C" fn(*mut c_void) -> i32;

/// Returns the first result that is not zero, or an error code if the job cannot start.
pub fn MPIX_Run_threads(n: i32, rank_main: *mut c_void, arg: *mut c_void) -> i32 {
    run(n, rank_main, arg).unwrap_or_else(|error| error.code("MPIX_Run_threads"))
}

fn run(n: i32, rank_main: *mut c_void, arg: *mut c_void) -> Result<i32> {
    let ranks = usize::try_from(n).map_err(|_| error!(Arg, "`n` is {n}, and must not be negative"))?;
    // SAFETY: the program passed a function of this type, or null.
    let rank_main = unsafe { std::mem::transmute::<*mut c_void, Option<RankMain>>(rank_main) };
    let rank_main = rank_main.ok_or_else(|| error!(Arg, "`rank_main` is a null pointer"))?;
    let (arg, first_failure) = (arg.expose_provenance(), OnceLock::new());
    rank::among_threads(|| {
        Crew::run(ranks, |crew, config| {
            rank::as_thread(crew, config, || {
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
