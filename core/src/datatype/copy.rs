//! The copy loops behind packing. A short block moves as two overlapping words or vectors, never through a call.

use weft_backend::machine::{FEW, copy_data, copy_ends as ends, copy_few};

/// Copies one block, like `memmove`.
///
/// # Safety
/// `len` bytes are readable at `from` and writable at `to`.
#[inline(always)]
pub unsafe fn block(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each arm stays within `len` bytes.
    unsafe {
        if len <= FEW {
            copy_few(from, to, len);
        } else if len <= 32 {
            ends::<16>(from, to, len);
        } else {
            copy_data(from, to, len);
        }
    }
}

/// Blocks that lie `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub first: *mut u8,
    pub stride: isize,
}

/// Copies `count` blocks of `len` bytes, with the widest vectors that the processor has.
///
/// # Safety
/// The blocks of `from` are readable and those of `to` writable.
#[inline(always)]
pub(super) unsafe fn strided(from: Side, to: Side, len: usize, count: usize) {
    // SAFETY: the caller's promise; a variant runs only where its instructions exist.
    unsafe {
        if count == 1 {
            return block(from.first, to.first, len);
        } else if count == 2 {
            // Any two blocks of one length make a run, so an irregular type is full of these.
            block(from.first, to.first, len);
            return block(from.first.wrapping_offset(from.stride), to.first.wrapping_offset(to.stride), len);
        }
        #[cfg(target_arch = "x86_64")]
        if len >= 64 && is_x86_feature_detected!("avx512f") {
            return with_avx512(from, to, len, count);
        } else if len >= 32 && is_x86_feature_detected!("avx2") {
            return with_avx2(from, to, len, count);
        }
        with_baseline(from, to, len, count);
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
unsafe fn with_avx512(from: Side, to: Side, len: usize, count: usize) {
    // SAFETY: as for `strided`.
    unsafe { loops(from, to, len, count) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn with_avx2(from: Side, to: Side, len: usize, count: usize) {
    // SAFETY: as for `strided`.
    unsafe { loops(from, to, len, count) }
}

/// SSE2 on x86-64, NEON on AArch64.
#[inline(never)]
unsafe fn with_baseline(from: Side, to: Side, len: usize, count: usize) {
    // SAFETY: as for `strided`.
    unsafe { loops(from, to, len, count) }
}

#[inline(always)]
unsafe fn loops(from: Side, to: Side, len: usize, count: usize) {
    macro_rules! each {
        (|$source:ident, $target:ident| $copy:expr) => {{
            let (mut $source, mut $target) = (from.first.cast_const(), to.first);
            for _ in 0..count {
                // SAFETY: as for `strided`; the arm was chosen so that the copy covers exactly `len` bytes.
                unsafe { $copy };
                $source = $source.wrapping_offset(from.stride);
                $target = $target.wrapping_offset(to.stride);
            }
        }};
    }
    match len {
        1 => each!(|s, t| ends::<1>(s, t, 1)),
        2..4 => each!(|s, t| ends::<2>(s, t, len)),
        4 => each!(|s, t| ends::<4>(s, t, 4)),
        5..8 => each!(|s, t| ends::<4>(s, t, len)),
        8 => each!(|s, t| ends::<8>(s, t, 8)),
        9..16 => each!(|s, t| ends::<8>(s, t, len)),
        16 => each!(|s, t| ends::<16>(s, t, 16)),
        17..32 => each!(|s, t| ends::<16>(s, t, len)),
        32 => each!(|s, t| ends::<32>(s, t, 32)),
        33..64 => each!(|s, t| ends::<32>(s, t, len)),
        64 => each!(|s, t| ends::<64>(s, t, 64)),
        65..=128 => each!(|s, t| ends::<64>(s, t, len)),
        _ => each!(|s, t| copy_data(s, t, len)),
    }
}
