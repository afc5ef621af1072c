//! What happens as the library is loaded.

use std::{io::Write, panic, process};

use crate::{abi::Constant, handle::address};

/// `objects` are the addresses that stand for predefined handles, if the ABI has such.
pub fn loaded(objects: &[(usize, Constant)]) {
    objects.iter().for_each(|(object, handle)| address::define(*object, handle.word()));
    // The exports let a C++ exception from a callback pass, so a panic must never start to unwind. The library has its
    // own copy of Rust's runtime, so this hook is not that of a program in Rust.
    panic::set_hook(Box::new(|panic| {
        let _ = std::io::stderr().write_all(format!("weft: internal error: {panic}\n").as_bytes());
        process::abort()
    }));
}
