//! What Weft's own netmods share. None of it is part of the contract.

mod descriptors;
mod nearest;
mod stamp;
mod watch;

use std::ffi::CStr;

pub use descriptors::reserve_descriptors;
pub use nearest::nearest;
pub use stamp::{Gate, STAMP, Stamp};
pub use watch::{Fate, Watch};

/// Weft's version.
pub const RELEASE: &CStr = match CStr::from_bytes_with_nul(concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes()) {
    Ok(version) => version,
    Err(_) => unreachable!(),
};

/// Sets variables that a library reads as it is loaded. A user's own value wins.
///
/// # Safety
/// No other thread may use the environment from C meanwhile. `MPI_Init` has that licence in every MPI.
pub unsafe fn preset(defaults: &[(&str, &str)]) {
    for (name, value) in defaults.iter().filter(|(name, _)| std::env::var_os(name).is_none()) {
        // SAFETY: the caller's promise.
        unsafe { std::env::set_var(name, value) };
    }
}
