//! How a call fails: its error becomes a code with a message, and goes to the right error handler.

pub mod code;
pub mod handler;
mod scope;

use weft_core::Class;

use crate::{abi, tools};
pub use scope::Scope;

/// Why a call failed. One pointer wide, so that a `Result` costs the fast path nothing.
pub struct Error(Box<Details>);

struct Details {
    /// An error class of this ABI, or the code that a callback of the program's returned.
    number: i32,
    cause: String,
    /// Whose handler gets it, where the call's arguments do not say.
    scope: Option<Scope>,
    /// For `MPI_ERR_IN_STATUS`: the code in the status, which is what a handler gets.
    in_status: Option<i32>,
}

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

impl Error {
    #[cold]
    pub(crate) fn new(class: Class, cause: String) -> Self {
        Self::with_code(abi::class_number(class), cause)
    }

    #[cold]
    pub(crate) fn with_code(number: i32, cause: String) -> Self {
        Self(Box::new(Details { number, cause, scope: None, in_status: None }))
    }

    /// What a callback of the program's returned, as a result. The call then fails with that code, or with one
    /// of that class.
    pub(crate) fn from_callback(code: i32, callback: &str) -> Result {
        if code == 0 { Ok(()) } else { Err(Self::with_code(code, format!("the {callback} returned error {code}"))) }
    }

    /// Sends the error to another object's handler.
    pub(crate) fn within(mut self, scope: Scope) -> Self {
        self.0.scope = Some(scope);
        self
    }

    /// The error of a call on several requests, the first of which to fail has this code in its status.
    pub(crate) fn in_status(code: i32, cause: String) -> Self {
        let mut error = Self::new(Class::InStatus, cause);
        error.0.in_status = Some(code);
        error
    }

    pub(crate) fn scope(&self) -> Scope {
        self.0.scope.unwrap_or(Scope::None)
    }

    /// The code by which the program can fetch this error's message. No handler is called.
    pub(crate) fn code(&self, call: &str) -> i32 {
        code::remember(self.0.number, self.message(call))
    }

    fn message(&self, call: &str) -> String {
        format!("{}{call}: {}", crate::rank::label(), self.0.cause)
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0.cause)
    }
}

impl std::fmt::Debug for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "error {}: {self}", self.0.number)
    }
}

impl From<weft_core::Error> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: weft_core::Error) -> Self {
        Self::new(error.class(), error.to_string())
    }
}

/// Makes an [`Error`] off the fast path: `error!(Rank, "rank {rank} does not exist")`.
#[macro_export]
macro_rules! error {
    ($class:ident, $($cause:tt)+) => {
        $crate::Error::new(::weft_core::Class::$class, format!($($cause)+))
    };
}

/// Ends a failed call: runs the error handler, and returns the code if that returns.
#[cold]
#[inline(never)]
pub fn raise(error: Error, call: &str, scope: Scope) -> i32 {
    let code = error.code(call);
    tools::event::error_raised(code::class_of(code).unwrap_or(code));
    error.0.scope.unwrap_or(scope).invoke(error.0.in_status.unwrap_or(code), &error.message(call));
    code
}

/// The whole of a function that has no body.
#[cold]
#[inline(never)]
pub fn unsupported(call: &str, scope: Scope) -> i32 {
    raise(error!(UnsupportedOperation, "Weft does not have this function"), call, scope)
}

/// Ends a failed call of the tools interface, which has codes of its own and no error handlers.
pub fn tool_code(error: Error) -> i32 {
    let is_own = code::class_name(error.0.number).is_some_and(|name| name.starts_with("MPI_T_"));
    if is_own { error.0.number } else { abi::T_ERR_INVALID.get() }
}

/// For arguments that mean something only at a root or a leader: the core reads them there, and tells the other ranks
/// of a fault.
pub(crate) fn at_root<T>(read: impl FnOnce() -> Result<T>) -> impl FnOnce() -> weft_core::Result<T> {
    || read().map_err(|error| weft_core::error!(Arg, "{error}"))
}

/// A tail call would take the frame that names the MPI call out of a stack trace.
#[inline(always)]
pub fn not_a_tail_call(code: i32) -> i32 {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
    code
}
