//! The API's errors: a message for people, and a kind for programs, into which MPI's many classes fold.

use weft_core::Class;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It reads `rank 3: receive: …`, with the cause.
#[derive(thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
}

/// The message alone, since this is what `unwrap` and a failed `main` show to the program's user.
impl std::fmt::Debug for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

/// What sort of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank, tag, length or other argument is not valid.
    InvalidArgument,
    /// A message is longer than its buffer.
    Truncated,
    /// An access lies outside a window, or outside its epoch.
    Window,
    /// There is not enough memory, or another resource.
    OutOfMemory,
    /// Another rank has failed, or is lost.
    Aborted,
    /// Anything else, such as a deadlock, ranks that disagree about a collective, or the program's own error.
    Other,
}

impl Error {
    /// An error of the program's own, for a rank's closure to return.
    pub fn other(cause: impl std::fmt::Display) -> Self {
        Self(Box::new(Details { kind: ErrorKind::Other, message: cause.to_string() }))
    }

    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    #[cold]
    pub(crate) fn new(prefix: std::fmt::Arguments<'_>, error: &weft_core::Error) -> Self {
        let kind = match error.class() {
            Class::Arg | Class::Buffer | Class::Comm | Class::Count | Class::Dims | Class::Op | Class::Rank => {
                ErrorKind::InvalidArgument
            }
            Class::Root | Class::Size | Class::Tag | Class::Topology | Class::Type => ErrorKind::InvalidArgument,
            Class::Truncate => ErrorKind::Truncated,
            Class::Disp | Class::RmaRange | Class::RmaSync => ErrorKind::Window,
            Class::NoMem => ErrorKind::OutOfMemory,
            Class::ProcAborted => ErrorKind::Aborted,
            _ => ErrorKind::Other,
        };
        Self(Box::new(Details { kind, message: format!("{prefix}{error}") }))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}
