//! Fortran's array sections that have gaps. The bindings pass one to a C function as a marked pointer to its
//! description, which lasts for the call. api/c/fortran/section.h has the other half.

use std::ffi::c_void;

use weft_core::datatype::Buffer;

use crate::{Result, error};

/// The top 16 bits of the pointer. No address of a program's has them.
const MARK: usize = 0xa5ec << 48;

#[repr(C)]
struct Section {
    base: *mut u8,
    element: usize,
    rank: usize,
    dimensions: [Dimension; 15],
}

#[repr(C)]
struct Dimension {
    count: usize,
    stride: isize,
}

#[inline(always)]
pub(super) fn is_marked(word: usize) -> bool {
    word >> 48 == MARK >> 48
}

/// All elements of the section.
///
/// # Safety
/// The Fortran bindings made the pointer, for the running call.
pub(super) unsafe fn whole(marked: *mut u8) -> Result<Buffer> {
    let section = marked.map_addr(|address| address ^ MARK).cast::<Section>();
    // SAFETY: the caller's promise. Only the first `rank` dimensions are initialised, and only those are read.
    unsafe {
        if (*section).rank == 0 {
            return Err(error!(
                Buffer,
                "gfortran passes no address for a scalar of CLASS(t): pass it from within SELECT TYPE"
            ));
        }
        let dimensions = (0..(*section).rank).map(|index| &(*section).dimensions[index]);
        let dimensions: Vec<_> = dimensions.map(|dimension| (dimension.count, dimension.stride)).collect();
        Ok(Buffer::section((*section).base, (*section).element, &dimensions)?)
    }
}

/// For memory that the library uses as it is, such as a window's.
#[inline]
pub fn refuse_section(pointer: *mut c_void, name: &str) -> Result {
    if is_marked(pointer.addr()) {
        Err(error!(Buffer, "`{name}` is an array section with gaps, and must be contiguous"))
    } else {
        Ok(())
    }
}
