//! What the ranks of a job agree on before any backend opens: its number, its key, and whether a machine is crowded.

use std::sync::Arc;

use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{CpuSet, sched_getaffinity};
use weft_backend::instance::Identity;
use weft_backend::settings::Settings;
use weft_backend::{Key, Peer};

use crate::launch::{Launcher, Scheduler};
use crate::recording::Wishes;
use crate::{Result, error};

/// Every rank of the job calls this.
pub fn identify(launcher: &dyn Launcher, nodes: &[u32], settings: Arc<Settings>) -> Result<(Identity, Wishes)> {
    let (rank, job_size) = (launcher.rank(), launcher.size());
    if job_size > Peer::MAX_RANKS || rank >= job_size || nodes.len() != job_size as usize {
        let (places, most) = (nodes.len(), Peer::MAX_RANKS);
        return Err(error!(
            Other,
            "the launcher says rank {rank} of {job_size}, with {places} placed; the limit is {most}"
        ));
    }
    if rank == 0 {
        let mut secret = [0; 24];
        getrandom(&mut secret, GetRandomFlags::empty()).map_err(|cause| error!(Other, "no random key: {cause}"))?;
        launcher.put("job", &[&[Wishes::of(&settings).to_byte()], &secret[..]].concat())?;
    }
    let own_cores = allowed_cores();
    launcher.put("cores", &own_cores.iter().flat_map(|core| core.to_le_bytes()).collect::<Vec<u8>>())?;
    launcher.fence()?;

    let published = launcher.get(0, "job")?;
    let (wishes, secret) = published.split_first().unwrap_or((&0, &[]));
    let parts = secret.split_first_chunk().and_then(|(number, key)| Some((*number, key.try_into().ok()?)));
    let (number, bytes) = parts.ok_or_else(|| error!(Other, "rank 0 published a malformed key"))?;
    let neighbours: Vec<u32> = (0..job_size).filter(|other| nodes[*other as usize] == nodes[rank as usize]).collect();
    let identity = Identity {
        own: Peer(launcher.scheduler().map_or(u64::from_le_bytes(number), Scheduler::job_number)).sibling(rank),
        job_size,
        node_size: neighbours.len() as u32,
        key: Key { bytes },
        crowded: is_crowded(launcher, &neighbours, own_cores)?,
        settings,
    };
    Ok((identity, Wishes::from_byte(*wishes)))
}

fn allowed_cores() -> Vec<u16> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).map(|core| core as u16).collect()
}

/// Whether a machine's ranks outnumber the cores that their masks together, and the cgroup's quota, allow.
fn is_crowded(launcher: &dyn Launcher, neighbours: &[u32], mut cores: Vec<u16>) -> Result<bool> {
    if let Some(scheduler) = launcher.scheduler() {
        return Ok(scheduler.is_crowded());
    }
    // SAFETY: `sysconf` has no precondition.
    let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    if neighbours.len() > quota().unwrap_or(usize::MAX).min(online.max(1) as usize) {
        return Ok(true);
    }
    for neighbour in neighbours.iter().filter(|neighbour| **neighbour != launcher.rank()) {
        if cores.len() >= neighbours.len() {
            break;
        }
        cores.extend(launcher.get(*neighbour, "cores")?.as_chunks().0.iter().map(|core| u16::from_le_bytes(*core)));
        cores.sort_unstable();
        cores.dedup();
    }
    Ok(cores.len() < neighbours.len())
}

/// The least CPU quota, in whole cores, of this process's cgroup and those above it. The standard library's count
/// does not serve: it is also bounded by this one rank's mask.
fn quota() -> Option<usize> {
    let read = |path: std::path::PathBuf| std::fs::read_to_string(path).ok();
    let cores =
        |quota: &str, period: &str| Some(quota.trim().parse::<usize>().ok()?.div_ceil(period.trim().parse().ok()?));
    let memberships = read("/proc/self/cgroup".into())?;
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let groups = std::path::Path::new(group.trim_start_matches('/')).ancestors();
        let root = std::path::Path::new("/sys/fs/cgroup");
        if controllers.is_empty() {
            let limits = groups.filter_map(|group| read(root.join(group).join("cpu.max")));
            limits.filter_map(|limit| limit.split_once(' ').and_then(|(quota, period)| cores(quota, period))).min()
        } else if controllers.split(',').any(|controller| controller == "cpu") {
            let file = |group: &std::path::Path, name: &str| read(root.join("cpu").join(group).join(name));
            groups
                .filter_map(|group| cores(&file(group, "cpu.cfs_quota_us")?, &file(group, "cpu.cfs_period_us")?))
                .min()
        } else {
            None
        }
    });
    limits.min()
}
