//! Copies of a program's data, for the cases in which the C library's are slow.

use std::sync::LazyLock;

use super::Cores;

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
    if Cores::here().is_zen() && is_x86_feature_detected!("avx") && to.addr().abs_diff(from.addr()) >= len {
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
    type Vector = std::mem::MaybeUninit<std::arch::x86_64::__m256i>;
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

/// Whether so many incoming bytes are better written with [`copy_past_caches`]. With their source, and as much going the
/// other way, they would about fill the last cache. That is known to pay only on Zen.
pub fn outgrows_caches(bytes: usize) -> bool {
    // On Zen, `sysconf` adds up the caches of a whole socket.
    static LAST_CACHE: LazyLock<Option<usize>> = LazyLock::new(|| {
        let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size").ok()?;
        Some(size.trim().strip_suffix('K')?.parse::<usize>().ok()? << 10)
    });
    bytes >= 1 << 20 && Cores::here().is_zen() && LAST_CACHE.is_some_and(|cache| bytes > cache / 9 * 2)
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
