//! Collectives. Each is described once, and that serves its blocking, nonblocking and persistent functions.
//!
//! An argument that the standard calls insignificant on a rank is never looked at there.

/// Defines a collective's three functions, and the named one that describes it. The generator reads the `pub fn` lines.
macro_rules! forms {
    (
        pub fn $blocking:ident();
        pub fn $nonblocking:ident();
        pub fn $persistent:ident();
        fn $describe:ident($($name:ident: $type:ty),*; $comm:ident) $body:block
    ) => {
        pub fn $blocking($($name: $type,)* comm: &Communicator) -> Result {
            Ok(comm.comm.run(&$describe($($name,)* &comm.comm)?)?)
        }

        pub fn $nonblocking($($name: $type,)* comm: &Communicator, request: Place<Request>) -> Result {
            request.start(comm.comm.start($describe($($name,)* &comm.comm)?))
        }

        pub fn $persistent($($name: $type,)* comm: &Communicator, _: Option<&Info>, request: Place<Request>) -> Result {
            request.start(comm.comm.persistent($describe($($name,)* &comm.comm)?))
        }

        #[inline(always)]
        fn $describe($($name: $type,)* $comm: &Comm) -> Result<Collective> $body
    };
}

pub mod allreduce;
mod blocks;
pub mod exchange;

pub mod neighbour;
pub mod reduce;
pub mod rooted;

/// What `forms!` and the descriptions name.
mod prelude {
    pub(super) use weft_core::Comm;
    pub(super) use weft_core::collective::{Blocks, Collective, Root};
    pub(super) use weft_core::datatype::Buffer;

    pub(super) use super::blocks::{even, listed, one, own_block, root, typed};
    pub(super) use crate::{Address, Communicator, Handle, Handles, Info, Numbers, Place, Request, Result, Type};
}
