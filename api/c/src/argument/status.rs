//! `MPI_Status`, in the layouts of all ABIs.

use std::ptr;

use weft_core::{Completion, Source};

use super::{Argument, null};
use crate::{Result, abi, error};

/// The first `int` of an `MPI_Status`.
#[repr(transparent)]
pub struct RawStatus(i32);

/// The `int`s that hold the low and the high half of the byte count, and whether the operation was cancelled. In
/// Open MPI's layout that flag has an `int` of its own; elsewhere it is the lowest bit of the high half, as in MPICH.
#[inline(always)]
fn hidden_fields() -> [usize; 3] {
    match () {
        () if abi::is_mpich() => [0, 1, 1],
        () if abi::is_open_mpi() => [4, 5, 3],
        () => [3, 4, 4],
    }
}

/// A status of the program's, or `MPI_STATUS_IGNORE`: then what is stored is dropped, and reading is an error.
#[derive(Clone, Copy)]
pub struct Status(*mut i32);

impl Status {
    pub const IGNORED: Self = Self(ptr::null_mut());

    /// # Safety
    /// It is what the program passed for a status.
    #[inline(always)]
    pub(crate) unsafe fn checked(raw: *mut RawStatus) -> Option<Self> {
        match raw.addr() {
            address if address == abi::STATUS_IGNORE.word() => Some(Self::IGNORED),
            0 => None,
            _ => Some(Self(raw.cast())),
        }
    }

    /// Lends `use_it` a status that is not ignored: this one, or else a scratch one.
    pub fn or_scratch<R>(self, use_it: impl FnOnce(Status) -> R) -> R {
        let mut scratch = [0u64; 4];
        use_it(if self.is_ignored() { Self(scratch.as_mut_ptr().cast()) } else { self })
    }

    #[inline(always)]
    pub fn is_ignored(self) -> bool {
        self.0.is_null()
    }

    pub fn pointer(self) -> *mut RawStatus {
        self.0.cast()
    }

    /// Stores everything but `MPI_ERROR`, which only the calls on several requests set.
    #[inline(always)]
    pub fn fill(self, source: i32, tag: i32, bytes: usize, cancelled: bool) {
        self.store(abi::F_SOURCE.word(), source);
        self.store(abi::F_TAG.word(), tag);
        self.store_hidden(bytes, cancelled);
    }

    #[inline(always)]
    fn store_hidden(self, bytes: usize, cancelled: bool) {
        let [low, high, flag] = hidden_fields();
        self.store(low, bytes as i32);
        if flag == high {
            self.store(high, ((bytes >> 32) as i32) << 1 | i32::from(cancelled));
        } else {
            self.store(high, (bytes >> 32) as i32);
            self.store(flag, cancelled.into());
        }
    }

    #[inline(always)]
    pub fn report(self, status: &weft_core::Status) {
        if self.is_ignored() {
            return;
        }
        let source = match status.source {
            Source::Rank(rank) => rank.0 as i32,
            Source::Any => abi::ANY_SOURCE.get(),
            Source::Nobody => abi::PROC_NULL.get(),
        };
        self.fill(source, status.tag.map_or(abi::ANY_TAG.get(), |tag| tag.0), status.bytes, status.cancelled);
    }

    /// Ends a blocking call: stores the status, and returns any error.
    #[inline(always)]
    pub fn conclude(self, completion: Completion) -> Result {
        self.report(&completion.status);
        completion.error.map_or(Ok(()), |error| Err(error.into()))
    }

    /// The status of an operation that moved `bytes` and has no source or tag, such as a file's.
    #[inline]
    pub fn fill_bytes(self, bytes: usize) {
        self.fill(abi::ANY_SOURCE.get(), abi::ANY_TAG.get(), bytes, false);
    }

    /// The standard's "empty" status, of a null or inactive request.
    pub fn fill_empty(self) {
        self.fill_bytes(0);
        self.set_error(0);
    }

    #[inline(always)]
    pub fn set_error(self, code: i32) {
        self.store(abi::F_ERROR.word(), code);
    }

    pub fn bytes(self) -> Result<usize> {
        let [low, high, flag] = hidden_fields();
        Ok(self.field(low)? as u32 as usize | (self.field(high)? as u32 as usize >> usize::from(flag == high)) << 32)
    }

    pub fn is_cancelled(self) -> Result<bool> {
        Ok(self.field(hidden_fields()[2])? & 1 != 0)
    }

    pub fn set_bytes(self, bytes: usize) -> Result {
        self.is_cancelled().map(|cancelled| self.store_hidden(bytes, cancelled))
    }

    pub fn set_cancelled(self, cancelled: bool) -> Result {
        self.bytes().map(|bytes| self.store_hidden(bytes, cancelled))
    }

    /// One of the status's `int`s, as Fortran numbers them but from 0.
    pub(crate) fn field(self, index: usize) -> Result<i32> {
        assert!(index < abi::F_STATUS_SIZE.word());
        // SAFETY: the program passed a status, which has this many fields.
        self.needed().map(|()| unsafe { *self.0.add(index) })
    }

    pub(crate) fn set_field(self, index: usize, value: i32) -> Result {
        assert!(index < abi::F_STATUS_SIZE.word());
        self.needed().map(|()| self.store(index, value))
    }

    fn needed(self) -> Result {
        if self.is_ignored() { Err(error!(Arg, "this call needs a status, not MPI_STATUS_IGNORE")) } else { Ok(()) }
    }

    #[inline(always)]
    fn store(self, index: usize, value: i32) {
        if !self.is_ignored() {
            // SAFETY: the program passed a status, and every caller names one of its fields.
            unsafe { *self.0.add(index) = value }
        }
    }
}

impl Argument<*mut RawStatus> for Status {
    #[inline(always)]
    unsafe fn take(raw: *mut RawStatus, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::checked(raw) }.ok_or_else(|| null(name))
    }
}

/// Fortran's statuses have C's layout.
macro_rules! fortran_statuses {
    ($($pointee:ty),*) => {$(
        impl Argument<*mut $pointee> for Status {
            unsafe fn take(raw: *mut $pointee, name: &'static str) -> Result<Self> {
                if raw.is_null() { Err(null(name)) } else { Ok(Self(raw.cast())) }
            }
        }
    )*};
}
fortran_statuses!(i32, std::ffi::c_void);

/// An array of statuses, or `MPI_STATUSES_IGNORE`.
#[derive(Clone, Copy)]
pub struct Statuses(Status);

impl Statuses {
    /// The status at `index`, which is within the length that another argument gives.
    #[inline(always)]
    pub fn at(self, index: usize) -> Status {
        if self.0.is_ignored() { self.0 } else { Status(self.0.0.wrapping_add(index * abi::F_STATUS_SIZE.word())) }
    }

    /// Sets `MPI_ERROR` to `MPI_SUCCESS` in the first `count` statuses.
    #[inline(always)]
    pub fn clear_errors(self, count: usize) {
        if !self.0.is_ignored() {
            (0..count).for_each(|index| self.at(index).set_error(0));
        }
    }
}

impl Argument<*mut RawStatus> for Statuses {
    /// A null array passes, since that is what an empty one often is.
    #[inline(always)]
    unsafe fn take(raw: *mut RawStatus, _: &'static str) -> Result<Self> {
        Ok(Self(if raw.addr() == abi::STATUSES_IGNORE.word() { Status::IGNORED } else { Status(raw.cast()) }))
    }
}
