//! What one simulated backend claims, and how badly it behaves within the contract.

use fastrand::Rng;
use weft_backend::Capabilities;
use weft_backend::table::*;

const ALL_ATOMICS: u32 = (2 << ATOMIC_COMPARE_AND_SWAP) - 1;
const ALL_COLLECTIVES: u32 = (2 << COLLECTIVE_EXSCAN) - 1;

/// Chances are in percent. Times are in steps, each of which runs one rank until it next gives way.
#[derive(Clone, Copy)]
pub struct Fabric {
    pub can: Capabilities,
    /// The longest time that anything takes to arrive.
    pub delay: u64,
    /// How many messages to one peer may be unread before `reserve` is busy.
    pub depth: usize,
    /// The chance of "busy" for no reason.
    pub busy: u8,
    /// The chance that a commit, transfer or flush answers `Started`.
    pub started: u8,
    /// The chance that a registration, a segment, a team, or all access to one peer's memory is refused.
    pub refused: u8,
    /// Teams refuse collectives of more bytes.
    pub team_limit: usize,
    /// Whether `arm` gives something to sleep on.
    pub wakes: bool,
}

impl Fabric {
    /// Every optional group.
    pub const EVERYTHING: u32 =
        FEATURE_REMOTE_MEMORY | FEATURE_ATOMICS | FEATURE_MAPPED_MEMORY | FEATURE_COLLECTIVES | FEATURE_DEATH_NOTICE;

    /// What a card does without its target's processor.
    pub const OFFLOAD: u32 = FEATURE_OFFLOADED_MEMORY | FEATURE_OFFLOADED_ATOMICS;

    /// A well-mannered backend with these `FEATURE_` bits.
    pub fn plain(features: u32) -> Self {
        let mut can = Capabilities::new(8192);
        (can.features, can.max_key, can.atomics, can.collectives) = (features, 8, ALL_ATOMICS, ALL_COLLECTIVES);
        can.ordered_put = if can.has(FEATURE_OFFLOADED_MEMORY) { 20_000 } else { 0 };
        can.set_provider("simulated");
        Self { can, delay: 4, depth: 64, busy: 0, started: 0, refused: 0, team_limit: usize::MAX, wakes: true }
    }

    /// Random limits and manners, and a random subset of these `FEATURE_` bits.
    pub fn random(rng: &mut Rng, features: u32) -> Self {
        let mut features = features & (rng.u32(..) | if rng.bool() { rng.u32(..) } else { 0 });
        if features & FEATURE_REMOTE_MEMORY == 0 {
            features &= !(FEATURE_ATOMICS | FEATURE_OFFLOADED_MEMORY);
        }
        if features & FEATURE_ATOMICS == 0 {
            features &= !FEATURE_OFFLOADED_ATOMICS;
        }
        let mut can = Self::plain(features).can;
        if can.has(FEATURE_REMOTE_MEMORY) {
            can.features |= pick(rng, &[0, 0, 0, FEATURE_FAST_PUT]);
        }
        can.max_key = pick(rng, &[8, 8, 40]);
        can.max_message = MIN_MESSAGE + can.max_key + pick(rng, &[0, 1, 100, 1000, 9000]);
        can.piece = pick(rng, &[0, 0, 64, 500]);
        can.eager_limit = pick(rng, &[0, 1, 100, 1000, 5000]);
        can.pack_limit = pick(rng, &[0, 100, 4096]);
        can.max_transfer = pick(rng, &[0, 0, 100, 3000]);
        // It follows from another draw, so that the seeds which tests name keep their fabrics.
        can.in_place_from = if can.max_key == 40 { 24 } else { 0 };
        can.split_from = pick(rng, &[0, 1]);
        // `stream_limit` stays 0: above it the core remembers buffers by their addresses, which differ from run to run.
        can.remote_from = pick(rng, &[0, 0, 0, 7000]);
        can.atomics &= pick(rng, &[!0, !0, !(1 << ATOMIC_XOR | 1 << ATOMIC_AND), 1 << ATOMIC_ADD]);
        if can.has(FEATURE_OFFLOADED_ATOMICS) {
            can.wide_atomics = 1 << ATOMIC_READ | 1 << ATOMIC_ADD | 1 << ATOMIC_COMPARE_AND_SWAP;
        }
        can.collectives &= if rng.bool() { !0 } else { rng.u32(..) | 1 };
        Self {
            can,
            delay: pick(rng, &[0, 3, 20, 300]),
            depth: pick(rng, &[1, 2, 8, 1000]),
            busy: pick(rng, &[0, 5, 40]),
            started: pick(rng, &[0, 20, 100]),
            refused: pick(rng, &[0, 0, 30]),
            team_limit: pick(rng, &[usize::MAX, usize::MAX, 64]),
            wakes: rng.u8(..8) != 0,
        }
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
