//! Bytes that are quick to make and to check, and tell where they come from.

use std::fmt::Display;
use std::sync::LazyLock;

use crate::case::Verdict;

/// A prime, so that no piece of a usual size repeats another, and an offset that has lost its high bits shows.
const PERIOD: usize = 65521;

/// The pieces, end to end, of `length` bytes that depend on `label`.
fn pieces(label: u64, mut length: usize) -> impl Iterator<Item = &'static [u8]> {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; PERIOD];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        noise
    });
    let mut start = (scramble(label) >> 32) as usize % PERIOD;
    std::iter::from_fn(move || {
        let piece = &NOISE[start..PERIOD.min(start + length)];
        (start, length) = (0, length - piece.len());
        (!piece.is_empty()).then_some(piece)
    })
}

/// A number whose bits all depend on those of `number`. No two numbers give the same one.
pub fn scramble(number: u64) -> u64 {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// `length` bytes that depend on `label`.
pub fn pattern(label: u64, length: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length);
    pieces(label, length).for_each(|piece| bytes.extend_from_slice(piece));
    bytes
}

/// Writes the [`pattern`] of that label.
pub fn fill(label: u64, mut bytes: &mut [u8]) {
    for piece in pieces(label, bytes.len()) {
        let (written, rest) = bytes.split_at_mut(piece.len());
        written.copy_from_slice(piece);
        bytes = rest;
    }
}

/// Where the bytes first differ from the [`pattern`] of that label, and what belongs there.
pub fn difference(label: u64, bytes: &[u8]) -> Option<(usize, u8)> {
    let mut at = 0;
    for piece in pieces(label, bytes.len()) {
        if bytes[at..][..piece.len()] != *piece {
            return (at..).zip(piece.iter().copied()).find(|(at, due)| bytes[*at] != *due);
        }
        at += piece.len();
    }
    None
}

/// Fails unless the bytes are the [`pattern`] of that label.
pub fn holds(what: impl Display, seen: &[u8], label: u64) -> Verdict {
    match difference(label, seen) {
        Some((at, due)) => {
            Err(format!("{what}: byte {at} of {} is {:#04x}, not {due:#04x}", seen.len(), seen[at]).into())
        }
        None => Ok(()),
    }
}

/// Fails unless the bytes are as expected, and says where `what` first differs.
pub fn same(what: impl Display, seen: &[u8], expected: &[u8]) -> Verdict {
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

/// Overwrites what a call was given, which the backend must not look at afterwards.
pub fn spoil(bytes: &mut [u8]) {
    bytes.fill(0xdd);
    std::hint::black_box(bytes);
}

/// Calls with a copy of a structure, and then overwrites that.
pub fn lend<T: Copy, R>(value: T, call: impl FnOnce(&T) -> R) -> R {
    let mut copy = std::mem::MaybeUninit::new(value);
    // SAFETY: it has just been initialised.
    let answer = call(unsafe { copy.assume_init_ref() });
    copy = std::mem::MaybeUninit::zeroed();
    std::hint::black_box(&mut copy);
    answer
}
