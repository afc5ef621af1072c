//! Weft's C API: handles and argument checks over the core, and no algorithms.
//!
//! Each `pub fn MPI_…` here is the body of that C function in every ABI. The generator finds it and writes the exports
//! that call it; a module is public only for that. docs/c-api.md says how to add one.

#![allow(non_snake_case, reason = "the functions have their C names")]
#![allow(clippy::too_many_arguments, reason = "the standard chose the parameters")]

pub mod abi;
pub mod accelerator;
mod argument;
pub mod attribute;
pub mod collective;
pub mod communicator;
pub mod datatype;
pub mod dynamic;
pub mod environment;
pub mod error;
pub mod file;
pub mod group;
mod handle;
pub mod info;
mod load;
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

use argument::{Address, Numbers, Out, Status, Statuses, Strings, Text};
use attribute::Attributes;
use communicator::Communicator;
use datatype::Type;
use error::{
    Error, Result, Scope,
    handler::{Errhandler, Handler},
};
use file::File;
use group::Group;
use handle::{Handle, Handles, Kind, Language, Object, Place, Retained};
use info::Info;
use name::Name;
use reduction::Operation;
use request::Request;
use session::Session;
use window::Window;

/// What the generated exports use.
pub mod export {
    pub use crate::{
        argument::{Argument, RawStatus, in_place_if_same, refuse_section},
        communicator::Communicator,
        datatype::Type,
        error::{Scope, handler::Errhandler, not_a_tail_call, raise, tool_code, unsupported},
        file::File,
        group::Group,
        handle::{Handle, RawHandles},
        info::Info,
        load::loaded,
        observed::{is_recorded, observe, stated},
        point::Message,
        rank::current as running,
        reduction::Operation,
        request::Request,
        session::Session,
        window::{Window, channel::Channel},
    };
}

/// A panic ends the process, and the program's callbacks run with nothing locked, so no lock is ever seen poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
