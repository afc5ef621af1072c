//! A machine's parts: its hardware threads, cores, caches, memories and sockets.
//!
//! `mpiexec` reads them from sysfs, since loading hwloc's picture takes longer than a whole short job. A machine that is
//! only described, by `HWLOC_SYNTHETIC` or `HWLOC_XMLFILE`, comes from hwloc through `weft topology`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::process::Command;
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

/// Some processors, by the kernel's numbers.
pub type Set = BTreeSet<usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
pub enum Level {
    Hwthread,
    Core,
    L2cache,
    L3cache,
    Numa,
    Socket,
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.to_possible_value().expect("no level is skipped").get_name())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Topology {
    /// The parts of each level that was asked for, socket by socket.
    parts: BTreeMap<Level, Vec<Set>>,
    /// It is not the real machine, so a binding can only be shown.
    pub is_described: bool,
}

impl Topology {
    /// The parts that this process may use. Hardware threads, cores and sockets are always among them.
    pub fn of_this_machine(levels: &[Level]) -> Result<Self> {
        let is_described =
            ["HWLOC_SYNTHETIC", "HWLOC_XMLFILE"].iter().any(|name| env::var_os(name).is_some_and(|it| !it.is_empty()));
        let levels: BTreeSet<Level> =
            levels.iter().chain(&[Level::Hwthread, Level::Core, Level::Socket]).copied().collect();
        if is_described {
            let parts = levels.into_iter().map(|level| Ok((level, from_hwloc(level)?))).collect::<Result<_>>()?;
            return Ok(Self { parts, is_described });
        }
        // The call fails on a machine with more processors than a `CpuSet` holds. Ranks then stay unbound.
        let mask = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        let allowed: Set = (0..CpuSet::MAX_CPU).filter(|&processor| mask.is_set(processor)).collect();
        let sockets = from_sysfs(Level::Socket, allowed.iter().copied());
        let cores =
            from_sysfs(Level::Core, sockets.iter().flatten().copied().filter(|processor| allowed.contains(processor)));
        let mut parts = BTreeMap::from([(Level::Socket, sockets), (Level::Core, cores.clone())]);
        for level in levels {
            parts.entry(level).or_insert_with(|| from_sysfs(level, cores.iter().flatten().copied()));
        }
        Ok(Self { parts, is_described }.within(&allowed))
    }

    pub fn parts(&self, level: Level) -> &[Set] {
        self.parts.get(&level).map_or(&[], Vec::as_slice)
    }

    pub fn processors(&self) -> Set {
        self.parts(Level::Hwthread).iter().flatten().copied().collect()
    }

    /// What is left of the parts if only these processors count.
    pub fn within(&self, allowed: &Set) -> Self {
        let keep = |parts: &Vec<Set>| parts.iter().map(|part| part & allowed).filter(|part| !part.is_empty()).collect();
        Self { parts: self.parts.iter().map(|(level, parts)| (*level, keep(parts))).collect(), ..*self }
    }

    /// Sockets of NUMA nodes of cores, whose second hardware threads are numbered after all first ones.
    #[cfg(test)]
    pub fn describe(sockets: usize, nodes_in_socket: usize, cores_in_node: usize) -> Self {
        let cores = sockets * nodes_in_socket * cores_in_node;
        let of = |width: usize| {
            (0..cores / width)
                .map(move |part| (part * width..(part + 1) * width).flat_map(|core| [core, core + cores]).collect())
        };
        let threads = of(1).flat_map(|core: Set| core.into_iter().map(|thread| Set::from([thread]))).collect();
        let widths = [
            (Level::Core, 1),
            (Level::L3cache, cores_in_node),
            (Level::Numa, cores_in_node),
            (Level::Socket, cores / sockets),
        ];
        let parts =
            widths.into_iter().map(|(level, width)| (level, of(width).collect())).chain([(Level::Hwthread, threads)]);
        Self { parts: parts.collect(), is_described: true }
    }
}

/// The parts that hold these processors, in their order.
fn from_sysfs(level: Level, processors: impl Iterator<Item = usize>) -> Vec<Set> {
    let (mut parts, mut seen) = (Vec::new(), Set::new());
    for processor in processors {
        if seen.contains(&processor) {
            continue;
        }
        let read = |file: &str| fs::read_to_string(format!("/sys/devices/system/cpu/cpu{processor}/{file}")).ok();
        let cache = |wanted: &str| {
            let index = (0..8)
                .find(|index| read(&format!("cache/index{index}/level")).is_some_and(|level| level.trim() == wanted))?;
            read(&format!("cache/index{index}/shared_cpu_list"))
        };
        let (core, socket) = (|| read("topology/thread_siblings_list"), || read("topology/core_siblings_list"));
        let node = || {
            let mut names = fs::read_dir(format!("/sys/devices/system/cpu/cpu{processor}"))
                .ok()?
                .flatten()
                .map(|entry| entry.file_name());
            read(&format!("{}/cpulist", names.find(|name| name.as_encoded_bytes().starts_with(b"node"))?.display()))
        };
        let list = match level {
            Level::Hwthread => None,
            Level::Core => core(),
            Level::L2cache => cache("2").or_else(core),
            Level::L3cache => cache("3").or_else(socket),
            Level::Numa => node().or_else(socket),
            Level::Socket => socket(),
        };
        let part: Set = list.and_then(|list| parse_list(&list)).unwrap_or(vec![processor]).into_iter().collect();
        seen.extend(&part);
        parts.push(part);
    }
    parts
}

fn from_hwloc(level: Level) -> Result<Vec<Set>> {
    let weft = env::current_exe()?.with_file_name("weft");
    let answer = Command::new(&weft).args(["topology", &level.to_string()]).output();
    let answer = answer.with_context(|| format!("cannot read the described machine: cannot run {}", weft.display()))?;
    ensure!(
        answer.status.success(),
        "cannot read the described machine: {}",
        String::from_utf8_lossy(&answer.stderr).trim()
    );
    let mut parts: Vec<Set> =
        String::from_utf8_lossy(&answer.stdout).lines().filter_map(parse_list).map(Set::from_iter).collect();
    parts.dedup(); // Two kinds of memory beside the same cores are two NUMA nodes.
    Ok(parts)
}

/// Reads `0-1,8`, in that order.
pub fn parse_list(list: &str) -> Option<Vec<usize>> {
    let ranges = list.split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let [first, last] = [first, last].map(|number| number.trim().parse::<u16>().ok().map(usize::from));
        Some(first?..=last?).filter(|range| !range.is_empty())
    });
    Some(ranges.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Writes `0,1,8`.
pub fn format_list(set: &Set) -> String {
    set.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

/// Prints the processors of each part.
pub fn print(level: Level) -> Result<()> {
    Ok(listed(level)?.iter().try_for_each(|part| writeln!(std::io::stdout(), "{}", format_list(part)))?)
}

#[cfg(feature = "hwloc")]
fn listed(level: Level) -> Result<Vec<Set>> {
    use hwlocality::object::types::ObjectType;

    let kind = match level {
        Level::Hwthread => ObjectType::PU,
        Level::Core => ObjectType::Core,
        Level::L2cache => ObjectType::L2Cache,
        Level::L3cache => ObjectType::L3Cache,
        Level::Numa => ObjectType::NUMANode,
        Level::Socket => ObjectType::Package,
    };
    let topology = hwlocality::Topology::new()?;
    let sets = topology.objects_with_type(kind).filter_map(|part| part.cpuset());
    Ok(sets.map(|set| set.iter_set().map(usize::from).collect()).collect())
}

#[cfg(not(feature = "hwloc"))]
fn listed(level: Level) -> Result<Vec<Set>> {
    ensure!(
        env::var_os("HWLOC_SYNTHETIC").or(env::var_os("HWLOC_XMLFILE")).is_none(),
        "this weft was built without hwloc: install libhwloc-dev and libudev-dev, and build it with `--features hwloc`"
    );
    Ok(Topology::of_this_machine(&[level])?.parts(level).to_vec())
}
