//! Inside a Slurm allocation, `mpiexec` runs on the allocation's hosts, and starts all its proxies with one `srun`.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Allocation, variable};
use crate::mpiexec::hosts::{self, Entry};
use crate::mpiexec::link::Launcher;
use crate::mpiexec::options::{MOST_RANKS, count};

/// Starts one proxy on each host, unbound and with all that the allocation has there. When one ends, the others go on.
const OPTIONS: &str = "--ntasks-per-node=1 --whole --overlap --cpu-bind=none --mpi=none --export=ALL --quiet \
                       --kill-on-bad-exit=0 --wait=0 --no-kill";

/// `srun` takes these as options. They are meant for the job's tasks, and would confine the proxy to the share of one,
/// or come between it and its streams. Each has a twin that begins with `SRUN_`.
const TASK_OPTIONS: [&str; 21] = [
    "CPUS_PER_TASK",
    "CPUS_PER_GPU",
    "TRES_PER_TASK",
    "TRES_BIND",
    "GPUS_PER_TASK",
    "GPU_BIND",
    "MEM_BIND",
    "CPU_BIND",
    "HINT",
    "THREADS_PER_CORE",
    "NTASKS_PER_CORE",
    "NTASKS_PER_GPU",
    "NTASKS_PER_NODE",
    "NTASKS_PER_SOCKET",
    "DISTRIBUTION",
    "EXACT",
    "LABELIO",
    "UNBUFFEREDIO",
    "STDINMODE",
    "STDOUTMODE",
    "STDERRMODE",
];

/// The command that runs a shell on each of `hosts`, and gives all of them its input.
pub fn srun(hosts: &[&str]) -> Command {
    let mut command = Command::new("srun");
    command.args(OPTIONS.split(' ')).args(["--nodes", "--ntasks"].map(|option| format!("{option}={}", hosts.len())));
    command.args(["--nodelist", &hosts.join(","), "sh"]).env("SLURM_EXTERNAL_LAUNCHER", "1");
    for name in TASK_OPTIONS {
        command.env_remove(format!("SLURM_{name}")).env_remove(format!("SRUN_{name}"));
    }
    command
}

pub fn allocation() -> Result<Option<Allocation>> {
    // A step of several tasks is a launch already; an `mpiexec` within it stays on its task's host.
    let step_tasks = variable("SLURM_STEP_NUM_TASKS");
    let list = variable("SLURM_JOB_NODELIST").filter(|_| step_tasks.as_ref().is_none_or(|tasks| tasks == "1"));
    let Some(list) = list else { return Ok(None) };
    let names = expand_hosts(&list)?;
    let cpus_per_task =
        ["SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK"].into_iter().find_map(|name| count(&variable(name)?).ok());
    // Within a step, the counts of tasks are the step's.
    let (counts, each) = match variable("SLURM_TASKS_PER_NODE").filter(|_| step_tasks.is_none()) {
        Some(tasks) => (Some(tasks), 1),
        None => (variable("SLURM_JOB_CPUS_PER_NODE"), cpus_per_task.unwrap_or(1)),
    };
    let slots = counts.as_deref().map_or(Some(vec![1; names.len()]), expand).filter(|slots| slots.len() == names.len());
    let slots =
        slots.with_context(|| format!("Slurm's counts of tasks, {counts:?}, do not fit its hosts, `{list}`"))?;
    let mut entries: Vec<_> =
        names.into_iter().zip(slots).map(|(name, slots)| Entry::new(name, (slots / each).max(1))).collect();
    let mut launcher = Launcher::Srun;
    if let [only] = &mut entries[..]
        && (hosts::is_this_machine(&only.name) || variable("SLURMD_NODENAME").is_some_and(|name| name == only.name))
    {
        (only.name, launcher) = (hosts::own_name().into(), Launcher::Ssh);
    }
    Ok(Some(Allocation { entries, cpus_per_task, launcher }))
}

/// Reads `a,b`, and has Slurm read ranges such as `n[01-03,7]`.
fn expand_hosts(list: &str) -> Result<Vec<String>> {
    if !list.contains('[') {
        return Ok(hosts::from_list(list).context("SLURM_JOB_NODELIST")?.into_iter().map(|entry| entry.name).collect());
    }
    let answer = Command::new("scontrol").args(["show", "hostnames", list]).output();
    let answer = answer.context("cannot run scontrol to list the allocation's hosts; name them with --hosts")?;
    ensure!(
        answer.status.success(),
        "scontrol cannot list `{list}`: {}",
        String::from_utf8_lossy(&answer.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&answer.stdout).lines().map(String::from).collect())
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
