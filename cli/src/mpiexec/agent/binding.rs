//! Chooses each rank's processors, always among those that the agent itself may use.
//!
//! Cores come from sysfs, which takes microseconds. Larger parts come from hwloc, through `weft topology`.

use std::collections::HashSet;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rustix::thread::CpuSet;

use crate::mpiexec::protocol::{Batch, Binding};

/// Some processors, by the kernel's numbers.
type Set = Vec<usize>;

/// A set for each rank of the batch, or `None` to leave them unbound.
pub fn choose(batch: &Batch) -> Result<Option<Vec<Set>>> {
    let automatic = batch.binding == Binding::Auto && batch.cpus_per_rank.is_none();
    // A lone rank has no neighbour to keep apart from, and may well start threads.
    if batch.binding == Binding::None || automatic && batch.ranks.len() == 1 {
        return Ok(None);
    }
    let mask = match rustix::thread::sched_getaffinity(None) {
        Err(_) if automatic => return Ok(None),
        mask => mask.context("cannot read this host's processors")?,
    };
    let allowed: Set = (0..CpuSet::MAX_CPU).filter(|&processor| mask.is_set(processor)).collect();
    let name = batch.binding.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let (mut parts, width) = match batch.binding {
        Binding::Auto | Binding::Core => (cores(&allowed), width(batch)),
        Binding::Hwthread => (allowed.iter().map(|&processor| vec![processor]).collect(), width(batch)),
        _ => (parts_from_hwloc(&name)?, 1),
    };
    parts.iter_mut().for_each(|part| part.retain(|processor| allowed.contains(processor)));
    parts.retain(|part| !part.is_empty());
    ensure!(!parts.is_empty(), "cannot bind to {name}: this host has none");
    let fits = batch.ranks.len() * width <= parts.len();
    Ok((fits || batch.binding != Binding::Auto).then(|| deal(&parts, batch.ranks.len(), width, batch.spread)))
}

pub fn describe(processors: Option<&[usize]>) -> String {
    match processors {
        Some(set) => {
            format!("is bound to processors {}", set.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
        }
        None => "is not bound".into(),
    }
}

/// How many cores a rank needs.
fn width(batch: &Batch) -> usize {
    let threads = batch.programs.iter().filter_map(|program| {
        let text = program.variable("OMP_NUM_THREADS", &batch.environment)?;
        text.to_str()?.split(',').next()?.trim().parse().ok()
    });
    batch.cpus_per_rank.or(threads.max()).unwrap_or(1).max(1) as usize
}

/// Gives each rank `width` parts in a row. If parts are short, neighbouring ranks share them evenly.
fn deal(parts: &[Set], ranks: usize, width: usize, spread: bool) -> Vec<Set> {
    let width = width.min(parts.len());
    let places = parts.len() / width;
    let used = if spread { places } else { places.min(ranks) };
    (0..ranks).map(|rank| parts[rank * used / ranks * width..][..width].concat()).collect()
}

/// The cores, each with its hardware threads, socket by socket.
fn cores(allowed: &[usize]) -> Vec<Set> {
    let mut seen = HashSet::new();
    let mut cores = Vec::new();
    for &processor in allowed {
        if seen.insert(processor) {
            let read =
                |file| fs::read_to_string(format!("/sys/devices/system/cpu/cpu{processor}/topology/{file}")).ok();
            let threads = read("thread_siblings_list").and_then(|list| parse_list(&list)).unwrap_or(vec![processor]);
            seen.extend(&threads);
            cores.push((read("physical_package_id").and_then(|id| id.trim().parse::<i32>().ok()), threads));
        }
    }
    cores.sort();
    cores.into_iter().map(|(_, threads)| threads).collect()
}

fn parts_from_hwloc(level: &str) -> Result<Vec<Set>> {
    let weft = env::current_exe()?.with_file_name("weft");
    let answer = Command::new(&weft).args(["topology", level]).output();
    let answer = answer.with_context(|| format!("cannot bind to {level}: cannot run {}", weft.display()))?;
    ensure!(answer.status.success(), "cannot bind to {level}: {}", String::from_utf8_lossy(&answer.stderr).trim());
    let mut parts: Vec<Set> = String::from_utf8_lossy(&answer.stdout).lines().filter_map(parse_list).collect();
    parts.dedup(); // Two kinds of memory beside the same cores are two NUMA nodes.
    Ok(parts)
}

/// Reads `0-1,8`.
fn parse_list(list: &str) -> Option<Set> {
    let ranges = list.trim().split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU - 1))
    });
    Some(ranges.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_take_parts_in_a_row_and_neighbours_share_when_they_must() {
        let cores = ["0,4", "1,5", "2-3", "6-7"].map(|list| parse_list(list).unwrap());
        assert_eq!(deal(&cores, 2, 1, false), [[0, 4], [1, 5]]);
        assert_eq!(deal(&cores, 2, 1, true), [[0, 4], [2, 3]]);
        assert_eq!(deal(&cores, 2, 2, false), [[0, 4, 1, 5], [2, 3, 6, 7]]);
        assert_eq!(deal(&cores[..2], 4, 1, false), [[0, 4], [0, 4], [1, 5], [1, 5]]);
        assert_eq!(deal(&cores[..1], 2, 3, false), [[0, 4], [0, 4]]);
    }
}
