//! What fast paths on both sides of the table ask of the processor.

use std::mem::MaybeUninit;

/// Starts to fetch the cache lines of `length` bytes, to be read. Any address is harmless.
#[inline(always)]
pub fn prefetch(start: *const u8, length: usize) {
    for offset in (0..length).step_by(64) {
        let line = start.wrapping_add(offset);
        // SAFETY: a prefetch is a hint, which never faults and changes no memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
    }
}

/// The same for one line that is to be written, `OFFSET` bytes further on.
#[inline(always)]
pub fn prefetch_to_write<const OFFSET: usize>(from: *const u8) {
    // SAFETY: as in `prefetch`. An x86 processor without the instruction takes it as a no-op.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{} + {}]", in(reg) from, const OFFSET, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}, #{}]", in(reg) from, const OFFSET, options(nostack, readonly, preserves_flags));
    }
}

/// Copies the first and the last `N` bytes, which is all of them for `N <= len <= 2 * N`.
///
/// # Safety
/// `len` bytes, at least `N`, are readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn copy_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise. The bytes may be padding, hence `MaybeUninit`.
    unsafe {
        let head = from.cast::<MaybeUninit<[u8; N]>>().read();
        let tail = from.add(len - N).cast::<MaybeUninit<[u8; N]>>().read();
        to.cast::<MaybeUninit<[u8; N]>>().write(head);
        to.add(len - N).cast::<MaybeUninit<[u8; N]>>().write(tail);
    }
}

/// The most bytes of [`copy_few`].
pub const FEW: usize = 16;

/// Copies up to [`FEW`] bytes, like `memmove` but without a call.
///
/// # Safety
/// `len` bytes are readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn copy_few(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each arm stays within `len` bytes.
    unsafe {
        if len >= 8 {
            return copy_ends::<8>(from, to, len);
        }
        rarely();
        if len >= 4 {
            copy_ends::<4>(from, to, len);
        } else if len >= 2 {
            copy_ends::<2>(from, to, len);
        } else if len == 1 {
            copy_ends::<1>(from, to, 1);
        }
    }
}

/// Marks a branch as seldom taken, so that the other one gets the straight path.
#[cold]
#[inline(always)]
pub fn rarely() {}
