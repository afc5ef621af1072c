//! Turns the command line into a plan: which rank runs what, on which host.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};

use super::hosts::{self, Entry};
use super::options::{JobOptions, MOST_RANKS, ProgramOptions};
use super::protocol::{Program, Variable};
use super::slurm;

pub struct Plan {
    /// The hosts that have ranks.
    pub hosts: Vec<String>,
    /// What starts an agent on them, if not ssh.
    pub launcher: Option<String>,
    pub programs: Vec<Program>,
    /// One for each rank, in order.
    pub places: Vec<Place>,
}

/// Indices into a plan's hosts and programs.
#[derive(Clone, Copy)]
pub struct Place {
    pub host: u32,
    pub program: u32,
}

impl Plan {
    pub fn ranks_on(&self, host: u32) -> impl Iterator<Item = u32> {
        (0..).zip(&self.places).filter(move |(_, place)| place.host == host).map(|(rank, _)| rank)
    }
}

/// Deals ranks to the hosts' slots in order, and starts over when all are taken.
pub fn make(job: &JobOptions, programs: Vec<ProgramOptions>) -> Result<Plan> {
    let origin = env::current_dir().context("cannot find the current folder")?;
    let mut plan = Plan { hosts: Vec::new(), launcher: job.launcher.clone(), programs: Vec::new(), places: Vec::new() };
    let mut entries = vec![Entry { name: "localhost".into(), slots: job.ppn.unwrap_or(1) }];
    let (mut turn, mut taken) = (0, 0);
    for (program, options) in (0..).zip(programs) {
        let mut named = named_hosts(&options)?;
        if named.is_none() && program == 0 {
            named = slurm::allocation()?;
            plan.launcher = plan.launcher.or(named.as_ref().map(|_| slurm::LAUNCHER.into()));
        }
        if let Some(named) = named {
            (entries, turn, taken) = (with_ppn(named, job.ppn), 0, 0);
        }
        let ranks = options.np.map_or_else(|| entries.iter().map(|entry| u64::from(entry.slots)).sum(), u64::from);
        ensure!(plan.places.len() as u64 + ranks <= MOST_RANKS.into(), "a job has at most {MOST_RANKS} ranks");
        for _ in 0..ranks {
            let Entry { name, slots } = &entries[turn];
            let host = plan.hosts.iter().rposition(|known| same_host(known, name)).unwrap_or_else(|| {
                plan.hosts.push(name.clone());
                plan.hosts.len() - 1
            });
            plan.places.push(Place { host: host as u32, program });
            taken += 1;
            if taken == *slots || job.map_by.by_host {
                (turn, taken) = ((turn + 1) % entries.len(), 0);
            }
        }
        let mut environment = job.genv.iter().chain(&options.env).map(variable).collect::<Result<_>>()?;
        job.abi.map(|abi| super::foreign::preload(abi, &mut environment)).transpose()?;
        plan.programs.push(Program {
            command: options.command,
            folder: options.wdir.map_or_else(|| origin.clone(), |folder| origin.join(folder)),
            origin: origin.clone(),
            environment,
        });
    }
    Ok(plan)
}

fn named_hosts(options: &ProgramOptions) -> Result<Option<Vec<Entry>>> {
    let listed = (!options.hosts.is_empty()).then(|| hosts::from_list(&options.hosts.join(",")));
    options.hostfile.as_deref().map(hosts::from_file).or(listed).transpose()
}

fn with_ppn(mut entries: Vec<Entry>, ppn: Option<u32>) -> Vec<Entry> {
    if let Some(slots) = ppn {
        // A scheduler's file repeats a host for each of its cores.
        let mut seen = std::collections::HashSet::new();
        entries.retain(|entry| seen.insert(entry.name.to_ascii_lowercase()));
        entries.iter_mut().for_each(|entry| entry.slots = slots);
    }
    entries
}

fn same_host(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || is_this_machine(a) && is_this_machine(b)
}

pub fn is_this_machine(host: &str) -> bool {
    static NAME: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    let short = NAME.split('.').next().unwrap_or_default();
    ["localhost", "127.0.0.1", "::1", &NAME, short].iter().any(|name| host.eq_ignore_ascii_case(name))
}

/// Reads `NAME=VALUE`, or `NAME` for this process's value.
fn variable(text: &OsString) -> Result<Variable> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty()).with_context(|| format!("{text:?} names no variable"))?;
    Ok((name.into(), parts.next().map(Into::into).or_else(|| env::var_os(name))))
}

/// This process's variables, less those that describe this host or this login.
pub fn portable_environment() -> Vec<Variable> {
    const LOCAL: [&str; 8] = [
        "HOST",
        "HOSTNAME",
        "DISPLAY",
        "XAUTHORITY",
        "KRB5CCNAME",
        "TMPDIR",
        "DBUS_SESSION_BUS_ADDRESS",
        "XDG_RUNTIME_DIR",
    ];
    let local = |name: &str| LOCAL.contains(&name) || ["SSH_", "SLURM"].iter().any(|prefix| name.starts_with(prefix));
    env::vars_os()
        .filter(|(name, _)| !name.to_str().is_some_and(local))
        .map(|(name, value)| (name, Some(value)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts_of(line: &str) -> String {
        let (job, programs) = crate::mpiexec::options::parse(line.split(' ').map(Into::into).collect()).unwrap();
        let plan = make(&job, programs).unwrap();
        plan.places.iter().map(|place| plan.hosts[place.host as usize].as_str()).collect()
    }

    #[test]
    fn ranks_fill_the_slots_in_order_and_start_over() {
        assert_eq!(hosts_of("--hosts a,b:2 x"), "abb");
        assert_eq!(hosts_of("--hosts a,b:2,A -n 6 x"), "abbaab");
        assert_eq!(hosts_of("--hosts a,a,b:5 --ppn 2 x"), "aabb");
        assert_eq!(hosts_of("--hosts a:2,b:2 --map-by node x"), "abab");
        assert_eq!(hosts_of("--hosts a,b --map-by ppr:2:node:PE=4,OVERSUBSCRIBE x"), "aabb");
        assert_eq!(hosts_of("--hosts a:2,b -n 1 x : -n 2 y : -host c z"), "aabc");
    }
}
