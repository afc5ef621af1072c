//! What Weft's own netmods share. None of it is part of the contract.

mod cards;
mod descriptors;
mod environment;
mod nearest;
mod stamp;
mod watch;

use std::ffi::CStr;

pub use cards::{Network, Port, active_card, active_ports, has_cards, rails};
pub use descriptors::reserve_descriptors;
pub use environment::{preset, unset};
pub use nearest::nearest;
pub use stamp::{Gate, Receipts, STAMP, Stamp};
pub use watch::{Fate, Watch};

/// Weft's version.
pub const RELEASE: &CStr = match CStr::from_bytes_with_nul(concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes()) {
    Ok(version) => version,
    Err(_) => unreachable!(),
};
