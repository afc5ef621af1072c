//! The sizes at which one method gives way to another: each a setting, with a default that follows from the caches.

use weft_backend::Services;

use crate::ring::MAX_MESSAGE;
use crate::team::Thresholds;

/// With a pause after each, these last about as long as a few lines take to cross between cores.
const GLANCES: usize = 16;

#[derive(Clone, Copy)]
pub struct Tuning {
    pub rings: usize,
    pub piece: usize,
    pub eager_limit: usize,
    pub split_from: usize,
    pub stream_limit: usize,
    pub one_copy: bool,
    pub through_proc: bool,
    pub collectives: Thresholds,
}

/// The size of a cache, or a common one where the C library does not know it.
fn cache(name: libc::c_int, common: usize) -> usize {
    // SAFETY: `sysconf` takes no pointer.
    usize::try_from(unsafe { libc::sysconf(name) }).ok().filter(|bytes| *bytes > 0).unwrap_or(common)
}

impl Tuning {
    pub fn new(services: &Services) -> Self {
        let (first, second) =
            (cache(libc::_SC_LEVEL1_DCACHE_SIZE, 32 << 10), cache(libc::_SC_LEVEL2_CACHE_SIZE, 1 << 20));
        let or = |name, default| services.number(name).unwrap_or(default);
        let eager_limit = (first / 4).clamp(8 << 10, 32 << 10);
        let piece = or("WEFT_SHM_PIECE", (first / 2 + 1).next_power_of_two() / 2).clamp(256, MAX_MESSAGE);
        Self {
            rings: or("WEFT_SHM_RINGS", 16).min(1024),
            piece,
            eager_limit,
            split_from: or("WEFT_SHM_SPLIT_FROM", 2 * eager_limit),
            stream_limit: or("WEFT_SHM_STREAM_LIMIT", second / 2),
            one_copy: services.setting("WEFT_SHM_ONE_COPY").as_deref() != Some("off"),
            through_proc: services.setting("WEFT_SHM_ATTACH").as_deref() != Some("socket"),
            collectives: Thresholds {
                least_piece: piece / 2,
                most_piece: or("WEFT_SHM_COLLECTIVE_PIECE", (first + 1).next_power_of_two() / 2).max(64),
                slice_from: or("WEFT_SHM_SLICE_FROM", first / 2),
                threads_from: or("WEFT_SHM_DIRECT_FROM", piece / 2),
                kernel_from: or("WEFT_SHM_DIRECT_FROM", eager_limit),
                glances: if services.crowded() { 0 } else { GLANCES },
            },
        }
    }
}
