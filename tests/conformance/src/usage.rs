//! What this process uses and may use, as the kernel and the C library count it.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

/// The number that follows `key` on a line of that file.
fn field(file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

#[derive(Clone, Copy)]
pub struct Usage {
    /// Bytes that `malloc` has given out.
    pub heap: u64,
    pub address_space: u64,
    pub resident: u64,
    pub descriptors: u64,
    pub threads: u64,
}

impl Usage {
    pub fn now() -> Self {
        let status = |key| field("/proc/self/status", key).unwrap_or(0);
        // SAFETY: the call has no precondition.
        let heap = unsafe { libc::mallinfo() };
        Self {
            heap: u64::from(heap.uordblks as u32) + u64::from(heap.hblkhd as u32),
            address_space: status("VmSize:") << 10,
            resident: status("VmRSS:") << 10,
            descriptors: fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64,
            threads: status("Threads:"),
        }
    }
}

/// The bytes that this machine, or its container, has to spare.
pub fn spare_memory() -> usize {
    let machine = field("/proc/meminfo", "MemAvailable:").map_or(1 << 30, |kibibytes| kibibytes << 10);
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = memberships.lines().filter_map(|line| line.splitn(3, ':').nth(2)).map(std::path::Path::new);
    let limits = groups.flat_map(std::path::Path::ancestors).flat_map(|group| {
        let group = group.display();
        [format!("/sys/fs/cgroup{group}/memory.max"), format!("/sys/fs/cgroup/memory{group}/memory.limit_in_bytes")]
    });
    limits.filter_map(|file| field(&file, "")).fold(machine, u64::min) as usize
}

pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// How long a task of /proc has been ready to run without a core.
pub fn queued(task: impl std::fmt::Display) -> Duration {
    let counts = fs::read_to_string(format!("/proc/{task}/schedstat")).unwrap_or_default();
    Duration::from_nanos(counts.split(' ').nth(1).and_then(|count| count.parse().ok()).unwrap_or(0))
}

/// Makes a call, and says how long it took, without the time for which this thread was ready and had no core.
pub fn timed<T>(call: impl FnOnce() -> T) -> (T, Duration) {
    let (before, began) = (queued("thread-self"), Instant::now());
    let answer = call();
    let time = began.elapsed();
    (answer, time.saturating_sub(queued("thread-self").saturating_sub(before)))
}
