//! `void *`: buffers, plain addresses, and the program's functions.

use std::ffi::c_void;

use weft_backend::machine::rarely;
use weft_core::datatype::{Basic, Buffer, Datatype};

use super::{Argument, null, section};
use crate::datatype::PLAIN_SIZES;
use crate::{Handle, Result, Type, abi, abi::Constant, error};

/// Addresses this near to zero, on either side, are `MPI_BOTTOM` and its like, or mistakes.
const NEAR_ZERO: usize = 16;

/// Any `void *` or function pointer, unchecked until it is used.
#[derive(Clone, Copy)]
pub struct Address {
    pointer: *mut u8,
    /// How many bytes into an array section it is. Any other offset is added to the pointer.
    skip: isize,
    name: &'static str,
}

impl Address {
    /// Whether it is none of the special addresses, and no obvious mistake.
    #[inline(always)]
    pub(crate) fn is_ordinary(pointer: *mut u8) -> bool {
        pointer.addr().cast_signed() >= NEAR_ZERO as isize
    }

    /// Whether it stands for one of Fortran's array sections, and is no address.
    pub(crate) fn is_section(word: usize) -> bool {
        section::is_marked(word)
    }

    #[inline(always)]
    pub fn pointer(self) -> *mut u8 {
        self.pointer
    }

    /// The address as an integer, for a value that is only handed back to the program.
    #[inline(always)]
    pub fn word(self) -> usize {
        self.pointer.expose_provenance()
    }

    /// Whether the program passed a special address: `sendbuf.is(abi::IN_PLACE)`.
    #[inline(always)]
    pub fn is(self, address: Constant) -> bool {
        self.pointer.addr() == address.word()
    }

    /// `MPI_IN_PLACE`, for the same parameter.
    pub(crate) fn in_place(self) -> Self {
        Self { pointer: std::ptr::without_provenance_mut(abi::IN_PLACE.word()), ..self }
    }

    /// The address `bytes` further on. `MPI_IN_PLACE` must have been ruled out.
    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Self {
        if Self::is_section(self.pointer.addr()) {
            rarely();
            return Self { skip: self.skip.wrapping_add(bytes), ..self };
        }
        Self { pointer: self.pointer.wrapping_offset(bytes), ..self }
    }

    /// `count` elements here, of a type that must be committed. The buffer may outlast the call by as long as the
    /// standard has the program leave the memory alone.
    #[inline(always)]
    pub fn buffer(self, count: usize, datatype: &Type) -> Result<Buffer> {
        self.plain(count, datatype).map_or_else(|| self.any_buffer(count, datatype), Ok)
    }

    /// The buffer, if the address is an ordinary one and the type only a block of bytes.
    #[inline(always)]
    pub(crate) fn plain(self, count: usize, datatype: &Type) -> Option<Buffer> {
        let size = datatype.plain_size();
        let bytes = u32::try_from(count).ok()? as usize * size;
        let is_plain = Self::is_ordinary(self.pointer) || {
            rarely();
            count == 0
        };
        // SAFETY: this is the memory that the program described, which the standard has it lend.
        (is_plain && size != 0).then(|| unsafe { Buffer::from_raw(self.pointer, bytes) })
    }

    #[cold]
    #[inline(never)]
    fn any_buffer(self, count: usize, datatype: &Type) -> Result<Buffer> {
        let datatype = datatype.committed()?;
        if Self::is_section(self.pointer.addr()) {
            return self.in_section(count, datatype);
        }
        let bytes = datatype.bytes(count)?;
        if self.pointer.addr().wrapping_add(NEAR_ZERO) < 2 * NEAR_ZERO && bytes > 0 {
            check_special(self.pointer.addr(), datatype.true_lower_bound(), self.name)?;
        }
        // SAFETY: this is the memory that the program described, which the standard has it lend to the operation.
        Ok(unsafe { Buffer::locate(self.pointer, count, datatype) })
    }

    fn in_section(self, count: usize, datatype: &Datatype) -> Result<Buffer> {
        // SAFETY: only the Fortran bindings mark a pointer, and the program lends the section as it would any buffer.
        Ok(unsafe { section::whole(self.pointer) }?.select(self.skip, count, datatype)?)
    }

    /// `len` bytes here, which are contiguous unless this is an array section or a device's memory.
    #[inline(always)]
    pub fn bytes(self, len: usize) -> Result<Buffer> {
        if Self::is_section(self.pointer.addr()) {
            rarely();
            return self.in_section(len, Datatype::basic(Basic::Byte));
        }
        if self.pointer.is_null() && len > 0 {
            rarely();
            return Err(error!(Buffer, "`{}` is a null pointer", self.name));
        }
        // SAFETY: as in `buffer`.
        Ok(unsafe { Buffer::locate_raw(self.pointer, len) })
    }

    /// The program's function, or `None` for a null pointer.
    ///
    /// # Safety
    /// `F` is the type of function pointer that the standard gives this parameter.
    pub(crate) unsafe fn function<F: Copy>(self) -> Option<F> {
        const { assert!(size_of::<Option<F>>() == size_of::<*mut u8>()) };
        // SAFETY: the caller's promise; a null function pointer is `None`.
        unsafe { std::mem::transmute_copy(&self.pointer) }
    }

    /// Like [`function`](Self::function), where a null pointer is an error.
    ///
    /// # Safety
    /// As for `function`.
    pub(crate) unsafe fn required_function<F: Copy>(self) -> Result<F> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.function() }.ok_or_else(|| null(self.name))
    }

    /// Stores a value, where the `void *` points at a variable of its type.
    pub fn store_as<T: Copy>(self, value: T) -> Result {
        if self.pointer.is_null() {
            return Err(null(self.name));
        }
        // SAFETY: the program passed the address of such a variable.
        unsafe { self.pointer.cast::<T>().write_unaligned(value) };
        Ok(())
    }

    /// Stores an address, where the `void *` is really a `void **`.
    pub fn store(self, address: usize) -> Result {
        self.store_as(address)
    }
}

/// `MPI_IN_PLACE` for a send buffer that is the receive buffer.
#[inline(always)]
pub fn in_place_if_same(send: *mut c_void, receive: *mut c_void) -> *mut c_void {
    if send == receive && Address::is_ordinary(send.cast()) {
        std::ptr::without_provenance_mut(abi::IN_PLACE.word())
    } else {
        send
    }
}

/// The bytes of a buffer whose type is predefined and has no gaps, from unchecked arguments.
#[inline(always)]
pub(crate) fn plain_bytes(buf: *mut c_void, count: i32, datatype: Handle<Type>) -> Option<*mut [u8]> {
    if !Address::is_ordinary(buf.cast()) {
        return None;
    }
    let size = usize::from(PLAIN_SIZES.find(datatype.value())?);
    // A negative count gives a negative length.
    let length = usize::try_from(count as isize * size as isize).ok()?;
    Some(std::ptr::slice_from_raw_parts_mut(buf.cast(), length))
}

#[cold]
#[inline(never)]
fn check_special(address: usize, data_from: isize, name: &str) -> Result {
    if address == abi::IN_PLACE.word() {
        Err(error!(Buffer, "`{name}` cannot be MPI_IN_PLACE here"))
    } else if address != 0 {
        Err(error!(Buffer, "`{name}` is {address:#x}, which is not the address of any memory"))
    } else if data_from == 0 {
        Err(error!(Buffer, "`{name}` is a null pointer, and its datatype has no absolute addresses"))
    } else {
        Ok(())
    }
}

impl Argument<*mut c_void> for Address {
    #[inline(always)]
    unsafe fn take(raw: *mut c_void, name: &'static str) -> Result<Self> {
        Ok(Self { pointer: raw.cast(), skip: 0, name })
    }
}
