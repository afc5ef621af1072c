//! The fast paths of short contiguous messages. Each declines before it has changed anything, or else sees its message
//! through, so that a caller need not keep its arguments for a second attempt.

mod receive;
mod send;

use crate::{Context, Request, Result};

/// How far a fast path has come. With a tag of its own, the compiler sees that no call can turn it into `None`.
#[repr(u8)]
pub enum Express<T> {
    Done(T),
    Begun(Begun),
}

/// An operation that a fast path has handed to the general one.
pub struct Begun {
    pub context: Context,
    pub request: Result<Request>,
}

impl Express<()> {
    #[inline(always)]
    pub fn into_request(self) -> Result<Request> {
        match self {
            Self::Done(()) => Ok(Request::DONE),
            Self::Begun(begun) => begun.request,
        }
    }
}
