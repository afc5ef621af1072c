//! Handles: the integers by which programs name objects. A null, stale or garbage handle is an error, never a crash.
//!
//! A reference from [`Handle::get`] is good for the rest of the call. What must outlast the call takes a [`Retained`].

pub(crate) mod address;
mod place;
mod predefined;
mod table;

use std::{marker::PhantomData, ops::Deref, sync::Arc};

pub use place::{Handles, Place, RawHandles};
pub(crate) use predefined::{Bytes, Predefined};
use weft_core::Class;

use crate::{Error, Result, abi, abi::Constant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Comm = 1,
    Type,
    Errhandler,
    File,
    Group,
    Info,
    Keyval,
    Message,
    Op,
    Request,
    Session,
    Win,
    Channel,
}

impl Kind {
    /// The kind's noun, the class of a bad handle, and the null handle with its name.
    #[inline(always)]
    fn facts(self) -> (&'static str, Class, Constant, &'static str) {
        match self {
            Self::Comm => ("communicator", Class::Comm, abi::COMM_NULL, "MPI_COMM_NULL"),
            Self::Type => ("datatype", Class::Type, abi::DATATYPE_NULL, "MPI_DATATYPE_NULL"),
            Self::Errhandler => ("error handler", Class::Errhandler, abi::ERRHANDLER_NULL, "MPI_ERRHANDLER_NULL"),
            Self::File => ("file", Class::File, abi::FILE_NULL, "MPI_FILE_NULL"),
            Self::Group => ("group", Class::Group, abi::GROUP_NULL, "MPI_GROUP_NULL"),
            Self::Info => ("info object", Class::Info, abi::INFO_NULL, "MPI_INFO_NULL"),
            Self::Keyval => ("attribute key", Class::Keyval, abi::KEYVAL_INVALID, "MPI_KEYVAL_INVALID"),
            Self::Message => ("message", Class::Request, abi::MESSAGE_NULL, "MPI_MESSAGE_NULL"),
            Self::Op => ("operation", Class::Op, abi::OP_NULL, "MPI_OP_NULL"),
            Self::Request => ("request", Class::Request, abi::REQUEST_NULL, "MPI_REQUEST_NULL"),
            Self::Session => ("session", Class::Session, abi::SESSION_NULL, "MPI_SESSION_NULL"),
            Self::Channel => ("channel", Class::Arg, abi::CHANNEL_NULL, "MPIX_CHANNEL_NULL"),
            Self::Win => ("window", Class::Win, abi::WIN_NULL, "MPI_WIN_NULL"),
        }
    }

    pub fn noun(self) -> &'static str {
        self.facts().0
    }

    /// Whether its handles are as wide as a pointer in C, and not as an `int`.
    #[inline(always)]
    pub(crate) fn is_wide(self) -> bool {
        !matches!(self, Self::Keyval) && (!abi::is_mpich() || matches!(self, Self::File))
    }

    /// Whether its predefined handles are addresses in C.
    #[inline(always)]
    fn has_addresses(self) -> bool {
        abi::is_open_mpi() && !matches!(self, Self::Keyval | Self::Channel)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn invalid(self, handle: usize) -> Error {
        let (noun, class, null, null_name) = self.facts();
        match crate::rank::current() {
            Err(stopped) if matches!(self, Self::Comm | Self::Type | Self::Win | Self::File) => stopped,
            _ if handle == null.word() => Error::new(class, format!("the {noun} is {null_name}")),
            _ => {
                let handle = address::as_given(handle);
                let mix_up = |(name, other)| {
                    format!(
                        "it is {name} in {other}, and this library has {}: use the one that matches mpi.h",
                        abi::name()
                    )
                };
                let cause = abi::recognise(handle).map_or_else(|| table::describe(handle).into(), mix_up);
                Error::new(class, format!("{handle:#x} is not a valid {noun}: {cause}"))
            }
        }
    }
}

/// The language of a callback of the program's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Fortran,
}

/// What a handle can name.
///
/// The table tells types apart by `KIND` alone, so no two types may have the same.
pub trait Object: Send + Sync + Sized + 'static {
    const KIND: Kind;

    /// The object of a handle that `mpi.h` defines.
    #[inline(always)]
    fn predefined(_handle: usize) -> Option<&'static Self> {
        None
    }
}

/// A handle that has not been checked yet. As a parameter it suits what only the root's call must get right.
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq<Constant> for Handle<T> {
    #[inline(always)]
    fn eq(&self, constant: &Constant) -> bool {
        self.0 == constant.word()
    }
}

impl<T> From<Constant> for Handle<T> {
    #[inline(always)]
    fn from(constant: Constant) -> Self {
        Self(constant.word(), PhantomData)
    }
}

impl<T: Object> Handle<T> {
    #[inline(always)]
    pub fn new(value: usize) -> Self {
        Self(value, PhantomData)
    }

    #[inline(always)]
    pub fn null() -> Self {
        T::KIND.facts().2.into()
    }

    /// Gives a new object a handle.
    pub fn create(object: T) -> Result<Self> {
        table::insert(Arc::new(object), T::KIND).map(Self::new)
    }

    /// Gives a handle to a new object that must know its own.
    pub fn create_with(make: impl FnOnce(Self) -> T) -> Result<Self> {
        Self::reserve().inspect(|handle| handle.fill(make(*handle)))
    }

    /// A handle that is not valid until it is filled.
    pub(crate) fn reserve() -> Result<Self> {
        table::reserve().map(Self::new)
    }

    pub(crate) fn fill(self, object: T) {
        table::fill(self.0, Arc::new(object), T::KIND);
    }

    /// Every handle of this kind that a program made and has not freed.
    pub fn live() -> impl Iterator<Item = Self> {
        table::live(T::KIND).into_iter().map(Self::new)
    }

    #[inline(always)]
    pub fn value(self) -> usize {
        self.0
    }

    /// The handle as C has it.
    #[inline(always)]
    pub fn to_c(self) -> usize {
        if T::KIND.has_addresses() { address::of(self.0) } else { self.0 }
    }

    #[inline(always)]
    pub fn from_c(handle: usize) -> Self {
        Self::new(if T::KIND.has_addresses() { address::handle(handle) } else { handle })
    }

    #[inline]
    pub fn to_fortran(self) -> i32 {
        if T::KIND.has_addresses() { address::to_fortran(self.0) } else { self.0 as i32 }
    }

    #[inline]
    pub fn from_fortran(handle: i32) -> Self {
        let handle = handle as u32 as usize;
        Self::new(if T::KIND.has_addresses() { address::from_fortran(handle, Self::null().0) } else { handle })
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == Self::null().0
    }

    pub fn is_predefined(self) -> bool {
        T::predefined(self.0).is_some()
    }

    #[inline(always)]
    pub fn get<'call>(self) -> Result<&'call T> {
        match T::predefined(self.0) {
            Some(object) => Ok(object),
            None => self.made().ok_or_else(|| T::KIND.invalid(self.0)),
        }
    }

    /// The object, if the program has made it.
    #[inline(always)]
    pub(crate) fn made<'call>(self) -> Option<&'call T> {
        // SAFETY: the slot is live and of `T`'s kind, so it points at a `T`. That lives until the program frees the
        // handle, which it may not do while a call that it passed the handle to is running.
        table::find(self.0, T::KIND).map(|object| unsafe { &*object.cast() })
    }

    /// Like [`get`](Self::get), where the null handle is allowed.
    #[inline]
    pub fn optional<'call>(self) -> Result<Option<&'call T>> {
        if self.is_null() { Ok(None) } else { self.get().map(Some) }
    }

    /// Keeps the object and its handle valid, even after the program frees the handle.
    pub fn retain(self) -> Result<Retained<T>> {
        if let Some(object) = T::predefined(self.0) {
            return Ok(Retained { handle: self, object: Keep::Predefined(object) });
        }
        let object = table::retain(self.0, T::KIND).and_then(|owner| owner.downcast().ok());
        Ok(Retained { handle: self, object: Keep::Made(object.ok_or_else(|| T::KIND.invalid(self.0))?) })
    }

    /// Gives up the program's reference, and returns the object for any last rites.
    pub fn release(self) -> Result<Arc<T>> {
        if self.is_predefined() {
            let (noun, class, ..) = T::KIND.facts();
            return Err(Error::new(class, format!("a predefined {noun} cannot be freed")));
        }
        table::release(self.0, T::KIND).and_then(|owner| owner.downcast().ok()).ok_or_else(|| T::KIND.invalid(self.0))
    }

    /// Passes `use_it` the address of a variable that holds the handle, as callbacks want it.
    pub fn with_address<R>(self, language: Language, use_it: impl FnOnce(*mut std::ffi::c_void) -> R) -> R {
        let (mut wide, mut narrow) = (self.to_c(), self.to_fortran());
        let is_wide = language == Language::C && T::KIND.is_wide();
        use_it(if is_wide { (&raw mut wide).cast() } else { (&raw mut narrow).cast() })
    }
}

/// A reference of the library's own to an object and its handle.
pub struct Retained<T: Object> {
    handle: Handle<T>,
    object: Keep<T>,
}

enum Keep<T: 'static> {
    Predefined(&'static T),
    Made(Arc<T>),
}

impl<T: Object> Retained<T> {
    pub fn handle(&self) -> Handle<T> {
        self.handle
    }

    /// The handle, with one more reference that the program must free.
    pub fn share(&self) -> Handle<T> {
        table::retain(self.handle.0, T::KIND);
        self.handle
    }
}

impl<T: Object> Clone for Retained<T> {
    fn clone(&self) -> Self {
        let object = match &self.object {
            Keep::Predefined(object) => Keep::Predefined(*object),
            Keep::Made(object) => Keep::Made(object.clone()),
        };
        Self { handle: self.share(), object }
    }
}

impl<T: Object> Deref for Retained<T> {
    type Target = T;

    fn deref(&self) -> &T {
        match &self.object {
            Keep::Predefined(object) => object,
            Keep::Made(object) => object,
        }
    }
}

impl<T: Object> Drop for Retained<T> {
    fn drop(&mut self) {
        table::release(self.handle.0, T::KIND);
    }
}
