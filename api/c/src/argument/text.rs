//! Strings, in and out. A parameter of type `String` is a string that goes in, and must be UTF-8; a `&CStr` may
//! hold any bytes.

use std::{
    ffi::{CStr, OsStr, OsString, c_char},
    os::unix::ffi::OsStrExt,
    ptr,
};

use super::{Argument, Out, null};
use crate::{Result, error};

impl Argument<*mut c_char> for &CStr {
    unsafe fn take(raw: *mut c_char, name: &'static str) -> Result<Self> {
        // SAFETY: the program passed a C string.
        if raw.is_null() { Err(null(name)) } else { Ok(unsafe { CStr::from_ptr(raw) }) }
    }
}

impl Argument<*mut c_char> for String {
    unsafe fn take(raw: *mut c_char, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        let text = unsafe { <&CStr>::take(raw, name) }?;
        text.to_str().map(Self::from).map_err(|_| error!(Arg, "`{name}` is {text:?}, which is not UTF-8"))
    }
}

impl Argument<*mut c_char> for OsString {
    unsafe fn take(raw: *mut c_char, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        Ok(OsStr::from_bytes(unsafe { <&CStr>::take(raw, name) }?.to_bytes()).into())
    }
}

/// A `char *` that may be null until it is used: room for a result, or a string that only the root must give.
#[derive(Clone, Copy)]
pub struct Text {
    pointer: *mut c_char,
    name: &'static str,
}

impl Text {
    pub fn is_null(self) -> bool {
        self.pointer.is_null()
    }

    pub fn read<T: Argument<*mut c_char>>(self) -> Result<T> {
        // SAFETY: this is the program's argument.
        unsafe { T::take(self.pointer, self.name) }
    }

    /// Stores as much of `text` as fits in `room` bytes with a terminator, and returns that length.
    pub fn write(self, text: impl AsRef<[u8]>, room: usize) -> Result<usize> {
        let Some(most) = room.checked_sub(1) else { return Ok(0) };
        if self.pointer.is_null() {
            return Err(null(self.name));
        }
        let text = text.as_ref();
        let characters = str::from_utf8(text).ok();
        let keeps_characters_whole = |length: &usize| characters.is_none_or(|it| it.is_char_boundary(*length));
        let length = (0..=text.len().min(most)).rfind(keeps_characters_whole).unwrap_or(0);
        // SAFETY: the program passed `room` bytes, and `length < room`.
        unsafe {
            ptr::copy_nonoverlapping(text.as_ptr(), self.pointer.cast(), length);
            *self.pointer.add(length) = 0;
        }
        Ok(length)
    }

    /// Stores `text` in the room that `length` gives, and sets that to the room which the whole of it needs.
    pub fn write_measured(self, text: impl AsRef<[u8]>, length: Out) -> Result {
        let text = text.as_ref();
        let room = usize::try_from(length.get()).map_err(|_| error!(Arg, "the length is {}", length.get()))?;
        self.write(text, room)?;
        length.set(text.len() + 1);
        Ok(())
    }
}

impl Argument<*mut c_char> for Text {
    #[inline]
    unsafe fn take(pointer: *mut c_char, name: &'static str) -> Result<Self> {
        Ok(Self { pointer, name })
    }
}

/// An array of strings, `char *argv[]`, or an array of those.
#[derive(Clone, Copy)]
pub struct Strings {
    pointer: *mut *mut c_char,
    name: &'static str,
}

impl Strings {
    /// The first `count` strings.
    pub fn read(self, count: usize) -> Result<Vec<OsString>> {
        if self.pointer.is_null() && count > 0 {
            return Err(null(self.name));
        }
        // SAFETY: the program passed `count` C strings.
        (0..count).map(|index| unsafe { OsString::take(*self.pointer.add(index), self.name) }).collect()
    }

    /// The strings before the first null pointer; none for `MPI_ARGV_NULL`.
    pub fn until_null(self) -> Result<Vec<OsString>> {
        // SAFETY: the program ended the array with a null pointer.
        let present = |index: &usize| !self.pointer.is_null() && unsafe { !(*self.pointer.add(*index)).is_null() };
        self.read((0..).take_while(present).count())
    }

    /// One row of an array of arrays; an empty one for `MPI_ARGVS_NULL`.
    pub fn row(self, index: usize) -> Self {
        // SAFETY: the program passed an array of arrays that has this row.
        if self.pointer.is_null() { self } else { Self { pointer: unsafe { *self.pointer.add(index) }.cast(), ..self } }
    }
}

impl Argument<*mut *mut c_char> for Strings {
    unsafe fn take(pointer: *mut *mut c_char, name: &'static str) -> Result<Self> {
        Ok(Self { pointer, name })
    }
}

impl Argument<*mut *mut *mut c_char> for Strings {
    unsafe fn take(pointer: *mut *mut *mut c_char, name: &'static str) -> Result<Self> {
        Ok(Self { pointer: pointer.cast(), name })
    }
}
