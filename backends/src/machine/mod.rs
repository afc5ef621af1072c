//! What fast paths on both sides of the table ask of the processor.

mod bulk;

use std::mem::MaybeUninit;

pub use bulk::{copy_data, copy_past_caches, may_stall, outgrows_caches};

/// The kinds of core that different ways of copying suit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cores {
    /// AMD's, up to Zen 4. They are slow to give up a line that they have only read.
    Zen,
    /// AMD's, from Zen 5 on.
    Zen5,
    Other,
}

impl Cores {
    /// This machine's.
    pub fn here() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::__cpuid;
            // In a virtual machine, asking takes microseconds.
            static HERE: std::sync::LazyLock<Cores> = std::sync::LazyLock::new(|| {
                let signature = __cpuid(1).eax;
                let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
                match (&__cpuid(0).ebx.to_le_bytes(), family) {
                    (b"Auth", 0x1a..) => Cores::Zen5,
                    (b"Auth" | b"Hygo", _) => Cores::Zen,
                    _ => Cores::Other,
                }
            });
            *HERE
        }
        #[cfg(not(target_arch = "x86_64"))]
        Self::Other
    }

    /// Whether they are AMD's, of any generation.
    #[inline(always)]
    pub fn is_zen(self) -> bool {
        self != Self::Other
    }
}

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

/// Like `prefetch`, but only into the second cache, which can await more lines at once.
#[inline(always)]
pub fn prefetch_outer(start: *const u8, length: usize) {
    for offset in (0..length).step_by(64) {
        let line = start.wrapping_add(offset);
        // SAFETY: as in `prefetch`.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.cast());
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
    }
}

/// Starts to fetch one line that is to be written, `OFFSET` bytes further on.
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

/// Overwrites one byte in each line of data that has been read and is done with. A [`Cores::Zen`] then hands these lines to
/// their next writer four to seven times as fast as lines that it has only read.
///
/// # Safety
/// The bytes are the caller's alone.
#[inline]
pub unsafe fn claim_lines(start: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    (0..length).step_by(64).for_each(|offset| unsafe { start.add(offset).write_volatile(0) });
}

/// Writes each pair of words in one store, for a copy that follows at once. A load that spans two stores waits until all
/// earlier ones are done, and one of those may be waiting for another core.
///
/// # Safety
/// `to` is writable, and aligned to 16 bytes.
#[inline(always)]
pub unsafe fn store_whole<const N: usize>(to: *mut [[u64; 2]; N], pairs: [[u64; 2]; N]) {
    #[cfg(target_arch = "x86_64")]
    type Whole = std::arch::x86_64::__m128i;
    #[cfg(target_arch = "aarch64")]
    type Whole = std::arch::aarch64::uint64x2_t;
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    type Whole = u128;
    for (place, pair) in pairs.into_iter().enumerate() {
        // SAFETY: the caller's promise; any 16 bytes are such a value. The compiler does not split a volatile store.
        unsafe { to.cast::<Whole>().add(place).write_volatile(std::mem::transmute::<[u64; 2], Whole>(pair)) }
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
