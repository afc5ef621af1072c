//! Slices as the core's buffers. A buffer has no lifetime, so each use says what keeps its slice borrowed.

use bytemuck::Pod;
use weft_core::datatype::Buffer;
use weft_core::error;

/// # Safety
/// The slice must stay borrowed until the operation is over, and the operation may only read it.
#[inline(always)]
pub(crate) unsafe fn reading<T: Pod>(data: &[T]) -> Buffer {
    // SAFETY: the caller's promise.
    unsafe { Buffer::from_raw(data.as_ptr().cast_mut().cast(), size_of_val(data)) }
}

/// # Safety
/// The slice must stay borrowed, and unused, until the operation is over.
#[inline(always)]
pub(crate) unsafe fn writing<T: Pod>(data: &mut [T]) -> Buffer {
    // SAFETY: the caller's promise; any bytes are a valid `T`.
    unsafe { Buffer::from_raw(data.as_mut_ptr().cast(), size_of_val(data)) }
}

/// The buffer, if it has exactly this length.
#[inline]
pub(crate) fn sized(buffer: Buffer, bytes: usize) -> weft_core::Result<Buffer> {
    let given = buffer.len();
    if given == bytes {
        Ok(buffer)
    } else {
        Err(error!(Count, "a slice has {given} bytes, where the call needs {bytes}"))
    }
}

/// The bytes of `len` elements that are yet to be allocated.
pub(crate) fn bytes_of<T>(len: usize) -> weft_core::Result<usize> {
    len.checked_mul(size_of::<T>()).ok_or_else(|| error!(Size, "{len} elements do not fit in memory"))
}
