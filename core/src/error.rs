//! Errors: one of the standard's classes, and the cause in words. The APIs add the rank and the call.

/// The standard's error classes: `RmaRange` is `MPI_ERR_RMA_RANGE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Class {
    Buffer,
    Count,
    Type,
    Tag,
    Comm,
    Rank,
    Request,
    Root,
    Group,
    Op,
    Topology,
    Dims,
    Arg,
    Unknown,
    Truncate,
    Other,
    Intern,
    Pending,
    InStatus,
    Access,
    Amode,
    Assert,
    BadFile,
    Base,
    Conversion,
    Disp,
    DupDatarep,
    FileExists,
    FileInUse,
    File,
    InfoKey,
    InfoNokey,
    InfoValue,
    Info,
    Io,
    Keyval,
    Locktype,
    Name,
    NoMem,
    NotSame,
    NoSpace,
    NoSuchFile,
    Port,
    Quota,
    ReadOnly,
    RmaAttach,
    RmaConflict,
    RmaRange,
    RmaShared,
    RmaSync,
    Service,
    Size,
    Spawn,
    UnsupportedDatarep,
    UnsupportedOperation,
    Win,
    RmaFlavor,
    ProcAborted,
    ValueTooLarge,
    Session,
    Errhandler,
    Abi,
    /// These three are the faults of User Level Failure Mitigation.
    ProcFailed,
    ProcFailedPending,
    Revoked,
}

impl Class {
    /// Whether it tells of a death or a revocation, after which the job goes on.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::ProcFailed | Self::ProcFailedPending | Self::Revoked)
    }
}

/// Why an operation failed. One pointer wide, so that a `Result` costs the fast path nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.cause)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    class: Class,
    cause: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[cold]
    pub fn new(class: Class, cause: impl Into<String>) -> Self {
        Self(Box::new(Details { class, cause: cause.into() }))
    }

    #[cold]
    pub(crate) fn revoked() -> Self {
        Self::new(Class::Revoked, "the communicator has been revoked")
    }

    pub fn class(&self) -> Class {
        self.0.class
    }
}

/// Makes an [`Error`] off the fast path: `error!(Rank, "rank {rank} does not exist")`.
#[macro_export]
macro_rules! error {
    ($class:ident, $($cause:tt)+) => {
        $crate::Error::new($crate::Class::$class, format!($($cause)+))
    };
}
