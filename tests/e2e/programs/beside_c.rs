//! The Rust half of `beside_rust.c`: a program that calls C, or with `--cfg guest` a library for C.

use weft::{Comm, Result};

/// Everyone's digit, with that of rank 0 last.
fn digits(comm: &Comm, digit: i32) -> Result<i32> {
    comm.allreduce_value(digit * 10i32.pow(comm.rank() as u32), weft::Sum)
}

/// # Safety
/// The handle is a communicator, or MPI is not running.
#[cfg(guest)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn digits_in_rust(handle: usize, digit: i32) -> i32 {
    // SAFETY: the caller's promise.
    let guest = unsafe { weft::ffi::Guest::join(handle) };
    let all = guest.and_then(|guest| digits(&guest, digit).and_then(|all| guest.leave().map(|()| all)));
    all.inspect_err(|error| eprintln!("{error}")).unwrap_or(-1)
}

#[cfg(not(guest))]
fn main() -> Result<()> {
    unsafe extern "C" {
        fn digits_in_c(handle: usize, digit: i32) -> i32;
    }
    weft::ffi::run(|world| {
        if std::env::args().len() > 1 && world.rank() == 1 {
            return Err("no input file".into());
        }
        let (own, half) = (world.rank() as i32, world.split(world.rank() % 2, -(world.rank() as i32))?);
        // SAFETY: the handle is a communicator of the library that the function is linked to.
        let in_c = |comm: &Comm| comm.to_c().map(|comm| unsafe { digits_in_c(comm.handle(), own + 1) });
        println!("{} {} {}", in_c(world)?, in_c(&half)?, digits(&half, own + 1)?);
        Ok(())
    })
}
