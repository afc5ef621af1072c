//! Bytes that are quick to make and tell where they come from.

use std::sync::LazyLock;

use crate::case::Verdict;

/// A prime, so that no piece of a usual size repeats another.
const PERIOD: usize = 65521;

/// `length` bytes that depend on `label`.
pub fn pattern(label: u64, length: usize) -> Vec<u8> {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; PERIOD];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        noise
    });
    let mut start = (label.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % PERIOD;
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        bytes.extend_from_slice(&NOISE[start..PERIOD.min(start + length - bytes.len())]);
        start = 0;
    }
    bytes
}

/// Fails unless the bytes are as expected, and says where `what` first differs.
pub fn same(what: impl std::fmt::Display, seen: &[u8], expected: &[u8]) -> Verdict {
    if seen == expected {
        return Ok(());
    }
    let length = expected.len();
    Err(match seen.iter().zip(expected).position(|(seen, expected)| seen != expected) {
        Some(at) if seen.len() == length => {
            format!("{what}: byte {at} of {length} is {:#04x}, not {:#04x}", seen[at], expected[at])
        }
        _ => format!("{what}: there are {} bytes, not {length}", seen.len()),
    }
    .into())
}

/// Every length from 1 to `dense`, and those around each power of two and each limit, up to `most`.
pub fn lengths(dense: usize, limits: &[usize], most: usize) -> Vec<usize> {
    let centres = (0..usize::BITS).map(|bit| 1 << bit).chain(limits.iter().copied()).chain([most]);
    let around = centres.flat_map(|centre: usize| centre.saturating_sub(1)..=centre.saturating_add(1));
    let mut all: Vec<usize> = (1..=dense).chain(around).filter(|length| (1..=most).contains(length)).collect();
    all.sort_unstable();
    all.dedup();
    all
}
