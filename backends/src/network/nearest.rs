//! Which network cards are nearest to the cores that a rank may run on.

use std::path::{Path, PathBuf};

use rustix::thread::{CpuSet, sched_getaffinity};

/// The places, in `devices`, of those that are local to the most of this thread's cores. Each is a PCI device's folder
/// in sysfs. Where the kernel does not say, all are equally near.
pub fn nearest(devices: &[PathBuf]) -> Vec<usize> {
    nearest_to(&sched_getaffinity(None).unwrap_or_default(), devices)
}

fn nearest_to(cores: &CpuSet, devices: &[PathBuf]) -> Vec<usize> {
    let scores: Vec<_> = devices.iter().map(|device| shared_cores(cores, device).unwrap_or(0)).collect();
    let best = scores.iter().max();
    (0..scores.len()).filter(|place| Some(&scores[*place]) == best).collect()
}

fn shared_cores(cores: &CpuSet, device: &Path) -> Option<usize> {
    let list = std::fs::read_to_string(device.join("local_cpulist")).ok()?;
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU - 1);
        Some(range.filter(|core| cores.is_set(*core)).count())
    };
    list.trim().split(',').map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cards_on_the_ranks_own_socket_are_nearest() {
        let root = tempfile::tempdir().unwrap();
        let devices = [("a", "0-3,8-11\n"), ("b", "4-7,12\n"), ("c", "4-7,12\n"), ("d", "\n")].map(|(name, list)| {
            std::fs::create_dir(root.path().join(name)).unwrap();
            std::fs::write(root.path().join(name).join("local_cpulist"), list).unwrap();
            root.path().join(name)
        });
        let from = |cores: &[usize]| {
            let mut set = CpuSet::new();
            cores.iter().for_each(|core| set.set(*core));
            nearest_to(&set, &devices)
        };
        assert_eq!(from(&[9]), [0]);
        assert_eq!(from(&[12]), [1, 2]);
        assert_eq!(from(&[3, 4]), [0, 1, 2]);
        assert_eq!(from(&[40]), [0, 1, 2, 3]);
    }
}
