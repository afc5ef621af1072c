//! Turns the command line into a plan: which rank runs what, on which host.

use std::collections::{HashMap, VecDeque};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use weft_core::launch::wire::{INITIAL_ERRHANDLER, PARENT};

use super::hosts::{self, Entry};
use super::options::{JobOptions, MOST_RANKS, ProgramOptions};
use super::program::{Program, Variable};
use super::{foreign, slurm};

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
    let mut numbers = HashMap::new();
    let mut deck = Deck::new(vec![Entry { name: "localhost".into(), slots: 1 }], job);
    for (index, options) in (0..).zip(programs) {
        let mut named = named_hosts(&options)?;
        if named.is_none() && index == 0 && !job.spawned {
            named = slurm::allocation()?;
            plan.launcher = plan.launcher.or(named.as_ref().map(|_| slurm::LAUNCHER.into()));
        }
        if let Some(named) = named {
            deck = Deck::new(named, job);
        }
        let ranks = options.np.map_or_else(|| deck.slots(), u64::from);
        ensure!(plan.places.len() as u64 + ranks <= MOST_RANKS.into(), "a job has at most {MOST_RANKS} ranks");
        for _ in 0..ranks {
            let name = deck.deal();
            let host = *numbers.entry(hosts::identity(&name)).or_insert_with(|| {
                plan.hosts.push(name);
                plan.hosts.len() as u32 - 1
            });
            plan.places.push(Place { host, program: index });
        }
        // A spawned rank may run `mpiexec` itself, and that job has no parent.
        let orphaned = (!job.spawned).then(|| Ok((PARENT.into(), None)));
        let mut program = Program {
            command: options.command,
            folder: options.wdir.map_or_else(|| origin.clone(), |folder| origin.join(folder)),
            origin: origin.clone(),
            environment: job.genv.iter().chain(&options.env).map(variable).chain(orphaned).collect::<Result<_>>()?,
        };
        let errhandler = options.initial_errhandler.map(|name| name.to_ascii_lowercase().into());
        program.environment.push((INITIAL_ERRHANDLER.into(), errhandler));
        foreign::prepare(job.abi, &mut program)?;
        plan.programs.push(program);
    }
    Ok(plan)
}

/// The slots of a list of hosts. None is dealt twice before all have been dealt.
struct Deck {
    all: Vec<Entry>,
    /// What is left of them, in the order of their turns.
    left: VecDeque<Entry>,
    by_host: bool,
}

impl Deck {
    /// There is at least one entry.
    fn new(mut all: Vec<Entry>, job: &JobOptions) -> Self {
        if job.ppn.is_some() || job.map_by.by_host {
            all = merged(all);
        }
        all.iter_mut().for_each(|entry| entry.slots = job.ppn.unwrap_or(entry.slots));
        Self { all, left: VecDeque::new(), by_host: job.map_by.by_host }
    }

    fn slots(&self) -> u64 {
        self.all.iter().map(|entry| u64::from(entry.slots)).sum()
    }

    /// The host of the next slot.
    fn deal(&mut self) -> String {
        if self.left.is_empty() {
            self.left.extend(self.all.iter().cloned());
        }
        let entry = &mut self.left[0];
        let name = entry.name.clone();
        entry.slots -= 1;
        if entry.slots == 0 {
            self.left.pop_front();
        } else if self.by_host {
            self.left.rotate_left(1);
        }
        name
    }
}

/// One entry for each host, with all its slots. A scheduler's file repeats a host for each of its cores.
fn merged(entries: Vec<Entry>) -> Vec<Entry> {
    let (mut hosts, mut places) = (Vec::new(), HashMap::new());
    for Entry { name, slots } in entries {
        let place = *places.entry(hosts::identity(&name)).or_insert_with(|| {
            hosts.push(Entry { name, slots: 0 });
            hosts.len() - 1
        });
        hosts[place].slots = hosts[place].slots.saturating_add(slots);
    }
    hosts
}

fn named_hosts(options: &ProgramOptions) -> Result<Option<Vec<Entry>>> {
    let listed = (!options.hosts.is_empty()).then(|| hosts::from_list(&options.hosts.join(",")));
    options.hostfile.as_deref().map(hosts::from_file).or(listed).transpose()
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

    #[test]
    fn dealing_by_node_gives_each_host_one_turn_and_no_more_than_its_slots() {
        assert_eq!(hosts_of("--hosts a,b:3 --map-by node -n 6 x"), "abbbab");
        assert_eq!(hosts_of("--hosts a,a,b,b --map-by node x"), "abab");
    }
}
