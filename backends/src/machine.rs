//! What fast paths on both sides of the table ask of the processor.

use std::mem::MaybeUninit;

/// Whether this is one of AMD's Zen cores.
pub fn is_zen() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        // In a virtual machine, asking takes microseconds.
        static ZEN: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| matches!(&std::arch::x86_64::__cpuid(0).ebx.to_le_bytes(), b"Auth" | b"Hygo"));
        *ZEN
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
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

/// Overwrites one byte in each line of data that has been read and is done with. A Zen core then hands these lines to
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

/// Up to this many bytes, the C library copies with vectors and not with `rep movsb`.
const BY_VECTORS: usize = 2048;

/// Whether Zen 3 would take 18 times as long over this copy with `rep movsb`. It does if `to` lies 1 to 31 bytes further
/// into its page than `from`, which is the usual case between shared memory and a large block from `malloc`.
#[inline(always)]
pub fn may_stall(from: usize, to: usize, len: usize) -> bool {
    len > BY_VECTORS && (1..32).contains(&(to.wrapping_sub(from) % 4096))
}

/// Copies a program's data, like `memmove` but without that stall.
///
/// # Safety
/// `len` bytes are readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn copy_data(from: *const u8, to: *mut u8, len: usize) {
    let stalls = may_stall(from.addr(), to.addr(), len);
    // SAFETY: the caller's promise.
    unsafe { if stalls { copy_around_stall(from, to, len) } else { to.copy_from(from, len) } }
}

/// # Safety
/// As for [`copy_data`], with more than `BY_VECTORS` bytes.
#[cold]
#[inline(never)]
unsafe extern "C" fn copy_around_stall(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_zen() && is_x86_feature_detected!("avx") && to.addr().abs_diff(from.addr()) >= len {
        // SAFETY: the caller's promise, and the checks above.
        return unsafe { copy_forwards(from, to, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { to.copy_from(from, len) }
}

/// The C library's own vectors would go backwards here, which takes up to half as long again from another core's cache.
///
/// # Safety
/// As for [`copy_around_stall`]. The ranges are apart, and the processor has AVX.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn copy_forwards(from: *const u8, to: *mut u8, len: usize) {
    type Vector = MaybeUninit<std::arch::x86_64::__m256i>;
    const STEP: usize = size_of::<[Vector; 4]>();
    let mut done = to.addr().wrapping_neg() % 64;
    // SAFETY: all stays within `len` bytes, and `done` aligns the stores. Being volatile, they do not become a `memcpy`.
    unsafe {
        to.copy_from_nonoverlapping(from, done);
        while len - done >= STEP {
            let vectors = from.add(done).cast::<[Vector; 4]>().read_unaligned();
            for (place, vector) in vectors.into_iter().enumerate() {
                to.add(done).cast::<Vector>().add(place).write_volatile(vector);
            }
            done += STEP;
        }
        to.add(done).copy_from_nonoverlapping(from.add(done), len - done);
    }
}

/// Copies straight to memory where the processor can, and so takes no line from another core's cache. As after any
/// copy, a store with release publishes the data.
///
/// # Safety
/// `len` bytes are readable at `from` and writable at `to`, and the ranges are apart.
pub unsafe fn copy_past_caches(from: *const u8, to: *mut u8, len: usize) {
    let (head, lines) = match to.addr().wrapping_neg() % 64 {
        head if cfg!(target_arch = "x86_64") && head <= len => (head, (len - head) / 64),
        _ => (0, 0),
    };
    let done = head + lines * 64;
    // SAFETY: all stays within `len` bytes, and `head` aligns the stores. The data may hold padding, so it passes
    // through no Rust value. The fence orders these stores before later ones.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        #[cfg(target_arch = "x86_64")]
        {
            for at in (head..done).step_by(64) {
                std::arch::asm!(
                    ".irp offset, 0, 16, 32, 48",
                    r"movups {vector}, [{from} + \offset]",
                    r"movntps [{to} + \offset], {vector}",
                    ".endr",
                    from = in(reg) from.add(at), to = in(reg) to.add(at), vector = out(xmm_reg) _,
                    options(nostack, preserves_flags),
                );
            }
            std::arch::x86_64::_mm_sfence();
        }
        to.add(done).copy_from_nonoverlapping(from.add(done), len - done);
    }
}

/// Marks a branch as seldom taken, so that the other one gets the straight path.
#[cold]
#[inline(always)]
pub fn rarely() {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_past_the_caches_moves_just_its_bytes_at_any_alignment() {
        let from: Vec<u8> = (1..=255).collect();
        for (start, len) in (0..64).flat_map(|start| (0..200).map(move |len| (start, len))) {
            let (mut to, mut expected) = ([0; 300], [0; 300]);
            expected[start..][..len].copy_from_slice(&from[..len]);
            // SAFETY: both have room.
            unsafe { copy_past_caches(from.as_ptr(), to.as_mut_ptr().add(start), len) };
            assert_eq!(to, expected);
        }
    }

    #[test]
    fn data_is_copied_like_memmove_at_every_distance_that_stalls() {
        let before: Vec<u8> = (0..8 * 4096).map(|place| (place % 251) as u8).collect();
        let from = 3 * 4096;
        for to in (0..6).flat_map(|page| [0, 1, 16, 31, 32].map(|offset| page * 4096 + offset)) {
            for len in [0, BY_VECTORS, BY_VECTORS + 1, 4096, 4097, 9000] {
                let (mut bytes, mut expected) = (before.clone(), before.clone());
                expected.copy_within(from..from + len, to);
                let base = bytes.as_mut_ptr();
                // SAFETY: `copy_within` has checked both ranges.
                unsafe { copy_data(base.add(from), base.add(to), len) };
                assert!(bytes == expected, "{len} bytes to {to}");
            }
        }
    }
}
