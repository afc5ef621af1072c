//! Weft's C API: handles and argument checks over the core, and no algorithms.
//!
//! Each `pub fn MPI_…` here is the body of that C function in both ABIs. The generator finds it and writes the exports
//! that call it; docs/c-api.md says how to add one.

#![allow(non_snake_case, reason = "the functions have their C names")]
#![allow(clippy::too_many_arguments, reason = "the standard chose the parameters")]

pub mod abi;
pub mod argument;
pub mod attribute;
pub mod collective;
pub mod communicator;
pub mod datatype;
pub mod dynamic;
pub mod environment;
pub mod error;
pub mod file;
pub mod group;
pub mod handle;
pub mod info;
pub mod name;
mod observed;
pub mod point;
pub mod rank;
pub mod reduction;
pub mod request;
pub mod session;
pub mod status;
pub mod threads;
pub mod tools;
pub mod window;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use argument::{Address, Numbers, Out, Status, Statuses, Strings, Text};
pub use attribute::Attributes;
pub use communicator::Communicator;
pub use datatype::Type;
pub use error::{
    Error, Result,
    handler::{Errhandler, Handler, Scope},
};
pub use file::File;
pub use group::Group;
pub use handle::{Handle, Handles, Kind, Object, Place, Retained};
pub use info::Info;
pub use name::Name;
pub use point::Message;
pub use reduction::Operation;
pub use request::Request;
pub use session::Session;
pub use window::{Window, channel::Channel};

/// What the generated exports use.
pub mod export {
    pub use crate::{
        Channel, Communicator, Errhandler, File, Group, Handle, Info, Message, Operation, Request, Scope, Session,
        Type, Window,
        argument::{Argument, RawStatus},
        error::{raise, tool_code, unsupported, unsupported_tool},
        handle::RawHandles,
        observed::{is_recorded, observe, stated},
        rank::current as running,
    };
}

/// A panic cannot unwind out of an export, so no lock is ever seen poisoned.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
