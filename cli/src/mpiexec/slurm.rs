//! Inside a Slurm allocation, `mpiexec` runs on the allocation's hosts, and starts its agents with `srun`.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::hosts::Entry;
use super::options::{MOST_RANKS, count};

/// Starts one agent, with all of the allocation's processors on the host that follows these words.
pub const LAUNCHER: &str = "srun --nodes=1 --ntasks=1 --whole --overlap --mpi=none --unbuffered --quiet --nodelist";

/// The allocation's hosts, if it has several.
pub fn allocation() -> Result<Option<Vec<Entry>>> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    // A step of several tasks is a launch already; an `mpiexec` within it stays on its task's host.
    let in_step = variable("SLURM_STEP_NUM_TASKS").is_some_and(|tasks| tasks != "1");
    let several = variable("SLURM_JOB_NUM_NODES").is_some_and(|nodes| nodes != "1");
    let Some(list) = variable("SLURM_JOB_NODELIST").filter(|_| several && !in_step) else { return Ok(None) };
    let answer = Command::new("scontrol").args(["show", "hostnames", &list]).output();
    let answer = answer.context("cannot run scontrol to list the allocation's hosts; name them with --hosts")?;
    let names = String::from_utf8_lossy(&answer.stdout);
    ensure!(
        answer.status.success(),
        "scontrol cannot list `{list}`: {}",
        String::from_utf8_lossy(&answer.stderr).trim()
    );
    let tasks = variable(if variable("SLURM_STEP_NUM_TASKS").is_some() {
        "SLURM_JOB_CPUS_PER_NODE"
    } else {
        "SLURM_TASKS_PER_NODE"
    });
    let slots = tasks.as_deref().and_then(expand).filter(|slots| slots.len() == names.lines().count());
    let slots = slots.with_context(|| format!("Slurm's counts of tasks, {tasks:?}, do not fit its hosts, `{list}`"))?;
    Ok(Some(names.lines().zip(slots).map(|(name, slots)| Entry { name: name.into(), slots }).collect()))
}

/// Reads `2(x3),1`.
fn expand(text: &str) -> Option<Vec<u32>> {
    let mut slots = Vec::new();
    for item in text.split(',') {
        let (each, hosts) = item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
        slots.extend(std::iter::repeat_n(count(each).ok()?, count(hosts).ok()? as usize));
        (slots.len() <= MOST_RANKS as usize).then_some(())?;
    }
    Some(slots)
}

#[cfg(test)]
mod tests {
    #[test]
    fn repeated_counts_are_expanded() {
        assert_eq!(super::expand("2(x3),1"), Some(vec![2, 2, 2, 1]));
        assert_eq!(super::expand("2(x"), None);
    }
}
