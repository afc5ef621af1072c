//! The types that a function's parameters may have. All reading and writing through a program's pointers is here and
//! in `handle`, so the functions themselves are safe code.
//!
//! These types trust the program for what C cannot check: that a pointer which is not null points at as much memory
//! as the call's other arguments say. They are good only during the call.

mod memory;
mod number;
mod section;
mod status;
mod text;

pub(crate) use memory::plain_bytes;
pub use memory::{Address, in_place_if_same};
pub use number::{Numbers, Out};
pub use section::refuse_section;
pub use status::{RawStatus, Status, Statuses};
pub use text::{Strings, Text};

use crate::{Error, Result, error};

/// A parameter's type, made from the type `Raw` that C passes.
pub trait Argument<Raw>: Sized {
    /// # Safety
    /// `raw` is what a program passed to the running MPI function for the parameter `name`.
    unsafe fn take(raw: Raw, name: &'static str) -> Result<Self>;
}

/// Any parameter can be taken unchecked, as C passed it.
impl<Raw> Argument<Raw> for Raw {
    #[inline(always)]
    unsafe fn take(raw: Raw, _: &'static str) -> Result<Self> {
        Ok(raw)
    }
}

#[cold]
#[inline(never)]
pub(crate) fn null(name: &str) -> Error {
    error!(Arg, "`{name}` is a null pointer")
}
