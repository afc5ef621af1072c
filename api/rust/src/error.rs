//! The API's errors: a message for people, and a kind for programs, into which MPI's many classes fold.

use weft_core::Class;

/// The result of a call.
///
/// ```
/// fn total(world: &weft::Comm) -> weft::Result<usize> {
///     world.allreduce_value(world.rank(), weft::Sum)
/// }
///
/// assert_eq!(weft::threads(3, total).unwrap(), [3; 3]);
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It reads `rank 3: receive: …`, with the cause.
///
/// `?` makes one from the standard library's errors of input, parsing and conversion, and from any boxed error. For a program
/// with an error type of its own there is [`try_run`](crate::try_run).
///
/// ```
/// weft::threads(1, |world| {
///     let error = world.send_value(0u8, 5, 0).unwrap_err();
///     assert!(error.to_string().starts_with("rank 0: send_value: rank 5 does not exist"));
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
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
///
/// ```
/// weft::threads(1, |world| {
///     world.send(&[1u8, 2], 0, 0)?;
///     assert_eq!(world.receive(&mut [0u8], 0, 0).unwrap_err().kind(), weft::ErrorKind::Truncated);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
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
    /// A rank that the call needs has died, in a job that survives that. The call's buffers are the program's again.
    RankFailed,
    /// A rank has [revoked](crate::Comm::revoke) the communicator.
    Revoked,
    /// What arrived, or was read from a file, is not of the type that was asked for; or a value cannot be serialised.
    InvalidData,
    /// A file does not exist.
    NotFound,
    /// A file cannot be opened, read or written for another reason.
    Io,
    /// Anything else, such as a deadlock, ranks that disagree about a collective, or the program's own error.
    Other,
}

impl Error {
    /// An error of the program's own, for a rank's closure to return.
    ///
    /// ```
    /// let ended = weft::threads(2, |_| Err::<(), _>(weft::Error::other("the mesh is torn")));
    /// assert_eq!(ended.unwrap_err().to_string(), "the mesh is torn");
    /// ```
    pub fn other(cause: impl std::fmt::Display) -> Self {
        Self(Box::new(Details { kind: ErrorKind::Other, message: cause.to_string() }))
    }

    /// What sort of failure it is.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     assert_eq!(world.open_file("no such file").unwrap_err().kind(), weft::ErrorKind::NotFound);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    #[cold]
    pub(crate) fn new(prefix: std::fmt::Arguments<'_>, error: &weft_core::Error) -> Self {
        let kind = match error.class() {
            Class::Arg | Class::Buffer | Class::Comm | Class::Count | Class::Dims | Class::Op | Class::Rank => {
                ErrorKind::InvalidArgument
            }
            Class::Group | Class::Root | Class::Size | Class::Tag | Class::Topology | Class::Type => {
                ErrorKind::InvalidArgument
            }
            Class::Truncate => ErrorKind::Truncated,
            Class::Disp | Class::RmaRange | Class::RmaSync => ErrorKind::Window,
            Class::NoMem => ErrorKind::OutOfMemory,
            Class::ProcAborted => ErrorKind::Aborted,
            Class::ProcFailed | Class::ProcFailedPending => ErrorKind::RankFailed,
            Class::Revoked => ErrorKind::Revoked,
            Class::Conversion => ErrorKind::InvalidData,
            Class::NoSuchFile => ErrorKind::NotFound,
            Class::Access | Class::BadFile | Class::FileExists | Class::FileInUse | Class::Io => ErrorKind::Io,
            Class::NoSpace | Class::Quota | Class::ReadOnly => ErrorKind::Io,
            _ => ErrorKind::Other,
        };
        Self(Box::new(Details { kind, message: format!("{prefix}{error}") }))
    }
}

/// One implementation for every `std::error::Error` would keep [`Error`] from being one itself.
macro_rules! from_others {
    ($($type:ty,)*) => {$(
        impl From<$type> for Error {
            fn from(error: $type) -> Self {
                Self::other(error)
            }
        }
    )*};
}

from_others! {
    std::array::TryFromSliceError,
    std::char::ParseCharError,
    std::convert::Infallible,
    std::env::VarError,
    std::fmt::Error,
    std::io::Error,
    std::num::ParseFloatError,
    std::num::ParseIntError,
    std::num::TryFromIntError,
    std::str::ParseBoolError,
    std::str::Utf8Error,
    std::string::FromUtf8Error,
    std::time::SystemTimeError,
    Box<dyn std::error::Error>,
    Box<dyn std::error::Error + Send + Sync>,
    String,
    &str,
}

#[cfg(feature = "ndarray")]
from_others!(ndarray::ShapeError,);
