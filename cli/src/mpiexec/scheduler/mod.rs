//! The hosts and slots that a batch scheduler has granted to the job within which `mpiexec` runs.

pub mod slurm;

use std::env;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use super::hosts::{self, Entry};
use super::link::Launcher;
use super::options::count;
use super::placement::cpus::Cpus;
use crate::topology::{Set, parse_list};

pub struct Allocation {
    pub entries: Vec<Entry>,
    pub cpus_per_task: Option<u32>,
    /// What starts a proxy on its hosts.
    pub launcher: Launcher,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn allocation() -> Result<Option<Allocation>> {
    [slurm::allocation, pbs, lsf, grid_engine].into_iter().find_map(|read| read().transpose()).transpose()
}

/// The scheduler's own command if this machine has it, and otherwise ssh.
fn launcher(command: &str) -> Launcher {
    let program = command.split(' ').next().unwrap_or_default();
    let is_there =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file());
    if is_there { Launcher::Scheduler(command.split(' ').map(String::from).collect()) } else { Launcher::Ssh }
}

fn host_file(name: &str) -> Result<Option<Vec<Entry>>> {
    variable(name).map(|path| hosts::from_file(path.as_ref()).with_context(|| name.to_owned())).transpose()
}

/// PBS gives a task's cores as `OMP_NUM_THREADS`, which binding reads anyway.
fn pbs() -> Result<Option<Allocation>> {
    Ok(host_file("PBS_NODEFILE")?.map(|entries| Allocation { entries, cpus_per_task: None, launcher: Launcher::Ssh }))
}

fn grid_engine() -> Result<Option<Allocation>> {
    Ok(host_file("PE_HOSTFILE")?.map(|entries| Allocation {
        entries,
        cpus_per_task: None,
        launcher: launcher("qrsh -inherit -V"),
    }))
}

fn lsf() -> Result<Option<Allocation>> {
    let entries = match (variable("LSB_MCPU_HOSTS"), variable("LSB_HOSTS")) {
        (Some(pairs), _) => lsf_counts(&pairs).context("LSB_MCPU_HOSTS")?,
        (None, Some(names)) => {
            names.split_whitespace().map(hosts::entry).collect::<Result<_>>().context("LSB_HOSTS")?
        }
        (None, None) => return Ok(None),
    };
    let mut allocation = Allocation { entries, cpus_per_task: None, launcher: launcher("blaunch") };
    // The file is empty or absent unless the job asked for affinity.
    if let Some(path) = variable("LSB_AFFINITY_HOSTFILE").filter(|path| Path::new(path).exists()) {
        let tasks = hosts::read(path.as_ref())
            .and_then(|text| lsf_affinity(&text))
            .with_context(|| format!("LSB_AFFINITY_HOSTFILE: {path}"))?;
        allocation.cpus_per_task = tasks.iter().map(|(_, set)| set.len() as u32).min();
        for entry in &mut allocation.entries {
            let own: Set =
                tasks.iter().filter(|(host, _)| *host == entry.name).flat_map(|(_, set)| set).copied().collect();
            entry.cpus = (!own.is_empty()).then_some(Cpus::Processors(own));
        }
    }
    Ok(Some(allocation))
}

/// Reads `a 4 b 2`.
fn lsf_counts(text: &str) -> Result<Vec<Entry>> {
    let words: Vec<&str> = text.split_whitespace().collect();
    ensure!(words.len().is_multiple_of(2), "`{text:.80}` is not a list of hosts, each with its count");
    let entry = |pair: &[&str]| {
        Ok(Entry::new(hosts::entry(pair[0])?.name, count(pair[1]).map_err(|cause| anyhow!("{}: {cause}", pair[0]))?))
    };
    words.chunks(2).map(entry).collect()
}

/// Reads a line for each task: its host, its processors, and then its memory.
fn lsf_affinity(text: &str) -> Result<Vec<(String, Set)>> {
    let task = |(number, line): (usize, &str)| {
        let mut words = line.split_whitespace();
        let (host, list) = (words.next()?, words.next()?);
        Some(
            parse_list(list)
                .map(|list| (host.to_owned(), Set::from_iter(list)))
                .with_context(|| format!("line {number} has no list of processors")),
        )
    };
    hosts::lines(text).filter_map(task).collect()
}
