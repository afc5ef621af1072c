//! The sizes at which one method gives way to another: each a setting, with a default that follows from the caches and
//! the kind of core.

use std::time::Duration;

use weft_backend::Services;
use weft_backend::machine::Cores;

use crate::ring::MAX_MESSAGE;
use crate::team::Thresholds;

/// With a pause after each, these last about as long as a few lines take to cross between cores.
const SPINS: usize = 16;
/// Where ranks take turns on the cores, a send that awaits its receiver costs each of them another turn.
const CROWDED_EAGER_LIMIT: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct Tuning {
    pub rings: usize,
    pub piece: usize,
    pub eager_limit: usize,
    pub split_from: usize,
    pub stream_limit: usize,
    pub one_copy: bool,
    pub one_copy_from: usize,
    /// Those that the methods and defaults are for. Zen cores copy through shared memory several times as fast as their
    /// kernel does between processes.
    pub cores: Cores,
    /// A line takes at least this long to come from a far core.
    pub far: Duration,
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
        let cores = match services.setting("WEFT_SHM_CORES").as_deref() {
            Some("zen") => Cores::Zen,
            Some("zen5") => Cores::Zen5,
            Some("other") => Cores::Other,
            _ => Cores::here(),
        };
        let zen = cores.is_zen();
        let eager_limit = (if zen { first } else { first / 4 }).clamp(8 << 10, 32 << 10);
        let (stream_limit, one_copy_from) = if zen { (usize::MAX, 32 * second) } else { (second / 2, 0) };
        let bypass_from = if zen && !services.crowded() { 2 * first } else { usize::MAX };
        let rounded = (first + 1).next_power_of_two() / 2;
        let (piece, kernel_from, most_piece) =
            if zen { (rounded, 32 * second, second / 8) } else { (rounded / 2, eager_limit, rounded) };
        let piece = or("WEFT_SHM_PIECE", piece).clamp(256, MAX_MESSAGE);
        Self {
            rings: or("WEFT_SHM_RINGS", 16).min(1024),
            piece,
            eager_limit: if services.crowded() { CROWDED_EAGER_LIMIT } else { eager_limit },
            split_from: or("WEFT_SHM_SPLIT_FROM", 2 * eager_limit),
            stream_limit: or("WEFT_SHM_STREAM_LIMIT", stream_limit),
            one_copy: services.setting("WEFT_SHM_ONE_COPY").as_deref() != Some("off"),
            one_copy_from: or("WEFT_SHM_ONE_COPY_FROM", one_copy_from),
            cores,
            far: Duration::from_nanos(or("WEFT_SHM_FAR_NANOSECONDS", 100) as u64),
            through_proc: services.setting("WEFT_SHM_ATTACH").as_deref() != Some("socket"),
            collectives: Thresholds {
                least_piece: rounded / 4,
                most_piece: or("WEFT_SHM_COLLECTIVE_PIECE", most_piece).max(64),
                slice_from: or("WEFT_SHM_SLICE_FROM", first / 2),
                threads_from: or("WEFT_SHM_DIRECT_FROM", rounded / 4),
                kernel_from: or("WEFT_SHM_DIRECT_FROM", kernel_from),
                bypass_from: or("WEFT_SHM_BYPASS_FROM", bypass_from),
                spins: if services.crowded() { 0 } else { SPINS },
            },
        }
    }
}
