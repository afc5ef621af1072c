//! Makes room for a netmod's sockets under the limit on open descriptors, whose soft value is often only 1,024.

use std::sync::{Mutex, PoisonError};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A connection each way for the library, one for the watch on dead peers, and one that is being replaced.
const PER_PEER: u64 = 4;
/// What a library opens for itself.
const PER_ENDPOINT: u64 = 32;

/// The descriptors that netmods may need, and how far the limit has been raised for them.
static CLAIMED: Mutex<(u64, u64)> = Mutex::new((0, 0));

/// Announces new endpoints and peers. Once they may need over half of the soft limit, that is raised, as far as the hard
/// one allows, so that the program keeps as many as it had. It is raised no further, since `select` fails on high numbers.
pub fn reserve_descriptors(endpoints: u32, peers: u32) {
    let (needed, raised) = &mut *CLAIMED.lock().unwrap_or_else(PoisonError::into_inner);
    *needed += PER_ENDPOINT * u64::from(endpoints) + PER_PEER * u64::from(peers);
    let limit = getrlimit(Resource::Nofile);
    let Some(soft) = limit.current.filter(|soft| *needed > soft.saturating_sub(*raised) / 2) else { return };
    let wanted = soft.saturating_add(*needed - *raised).min(limit.maximum.unwrap_or(u64::MAX));
    if setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }).is_ok() {
        *raised += wanted - soft;
    }
}
