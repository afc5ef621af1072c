//! Turns the command line into a plan: which rank runs what, on which host and processors.
//!
//! A placement may depend on the hosts' hardware. So a first plan, which takes every host for one part, says which
//! hosts to reach, and the plan is made again once those have reported their parts.

use std::collections::HashMap;
use std::env;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use weft_core::launch::wire::FREE_SLOTS;

use super::environment;
use super::hosts::{self, Entry};
use super::link::Launcher;
use super::options::{MOST_RANKS, Options, ProgramOptions};
use super::placement::binding::{Load, union};
use super::placement::cpus::Cpus;
use super::placement::dealing::Deck;
use super::placement::{Mapping, Placement, rank_file};
use super::program::{Program, Variable};
use super::scheduler::{self, Allocation};
use crate::topology::{Set, Topology, format_list};

/// The variable that hands `--launcher` down to spawned jobs.
const HOST_LAUNCHER: &str = "WEFT_JOB_HOST_LAUNCHER";

/// What the user and the scheduler ask for, with every file read.
pub struct Request<'a> {
    options: &'a Options,
    pub programs: Vec<Program>,
    /// For each program, the hosts that it names. Only the first surely has some.
    host_lists: Vec<Option<Vec<Entry>>>,
    /// No one has named a host, so there is a slot for each core of this machine.
    is_implicit: bool,
    allocation: Option<Allocation>,
    launcher: Option<String>,
}

pub struct Plan {
    pub hosts: Vec<Host>,
    /// One for each rank, in order.
    pub places: Vec<Place>,
    pub universe_size: u32,
    /// What ranks need to spawn jobs into the slots that are left.
    pub spawn_variables: Vec<Variable>,
    /// The hosts of the last program, with their slots.
    allocation: Vec<Entry>,
}

pub struct Host {
    pub name: String,
    pub launcher: Launcher,
    pub interface: Option<String>,
    granted: Option<Cpus>,
}

#[derive(Clone)]
pub struct Place {
    /// Indices into the hosts and the programs.
    pub host: u32,
    pub program: u32,
    /// `None` leaves the rank unbound.
    pub processors: Option<Set>,
}

impl<'a> Request<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let Options { job, placement, .. } = options;
        let origin = env::current_dir().context("cannot find the current folder")?;
        let programs = options
            .programs
            .iter()
            .map(|program| environment::program(job, program, &origin))
            .collect::<Result<_>>()?;
        let mut host_lists: Vec<_> = options.programs.iter().map(named_hosts).collect::<Result<_>>()?;
        // With hosts named, a scheduler matters only for how to reach them, so one that cannot be read does no harm.
        let allocation = scheduler::allocation()
            .or_else(|error| if host_lists[0].is_some() || job.spawned { Ok(None) } else { Err(error) })?;
        let default = if job.spawned {
            free_slots(options)
        } else {
            allocation.as_ref().map(|allocation| allocation.entries.clone())
        };
        let first = host_lists[0].take().or(default);
        let is_implicit = first.is_none() && placement.rank_file.is_none();
        let mut first = first.unwrap_or_else(|| vec![Entry::new("localhost".into(), 1)]);
        if let Some(path) = &placement.rank_file {
            let read = hosts::read(path).and_then(|text| rank_file::parse(&text, &hosts::merged(first)));
            first = read.with_context(|| format!("rank file {}", path.display()))?;
            host_lists.fill(None);
        }
        host_lists[0] = Some(first);
        for list in host_lists.iter_mut().flatten().filter(|_| placement.no_local) {
            list.retain(|entry| !hosts::is_this_machine(&entry.name));
            ensure!(!list.is_empty(), "no rank may run on this machine, and the job has no other host");
        }
        let inherited = || env::var(HOST_LAUNCHER).ok().filter(|_| job.spawned);
        // Of Hydra's `-launcher ssh -launcher-exec PATH`, in either order, the path counts.
        let launcher = job.launcher.iter().max_by_key(|command| command.contains('/')).cloned().or_else(inherited);
        Ok(Self { options, programs, host_lists, is_implicit, allocation, launcher })
    }

    /// `machines` has the parts of each host of the first plan, or is empty to make that.
    pub fn plan(&self, machines: &[(&str, &Topology)]) -> Result<Plan> {
        let machines: HashMap<String, &Topology> =
            machines.iter().map(|(name, machine)| (hosts::identity(name), *machine)).collect();
        let Options { job, placement, .. } = self.options;
        // A rank file is dealt line by line.
        let dealing = if placement.rank_file.is_some() { &Placement::default() } else { placement };
        let usable =
            |entry: &Entry| placement.usable(machines.get(&hosts::identity(&entry.name))?, entry.cpus.as_ref()).ok();
        let slots = |entry: &Entry| match dealing.within_host {
            Mapping::PerPart(each, level) => {
                Some(each.saturating_mul(usable(entry).map_or(1, |it| it.parts(level).len() as u32)))
            }
            _ => dealing.ranks_per_host,
        };
        let cores = || {
            self.host_lists[0]
                .iter()
                .flatten()
                .find_map(usable)
                .map_or(u32::MAX, |it| it.parts(placement.unit()).len() as u32)
        };

        let mut plan = Plan {
            hosts: Vec::new(),
            places: Vec::new(),
            universe_size: 0,
            spawn_variables: Vec::new(),
            allocation: Vec::new(),
        };
        let (mut numbers, mut pinned) = (HashMap::new(), Vec::new());
        let (mut deck, mut universe) = (None::<Deck>, 0);
        for ((program, options), list) in (0..).zip(&self.options.programs).zip(&self.host_lists) {
            if let Some(list) = list {
                let deck = deck.insert(Deck::new(list.clone(), dealing, slots));
                universe +=
                    if self.is_implicit && program == 0 { deck.slots().max(cores().into()) } else { deck.slots() };
            }
            let deck = deck.as_mut().expect("the first program has hosts");
            let ranks = options.np.map_or_else(|| deck.slots(), u64::from);
            let total = plan.places.len() as u64 + ranks;
            ensure!(total <= MOST_RANKS.into(), "a job has at most {MOST_RANKS} ranks");
            ensure!(
                placement.rank_file.is_none() || total <= universe,
                "the rank file has no line for rank {universe}"
            );
            let is_known = !machines.is_empty() || !matches!(dealing.within_host, Mapping::PerPart(..));
            ensure!(
                placement.oversubscribe != Some(false) || total <= universe || !is_known,
                "{total} ranks do not fit {universe} slots, and may not share them"
            );

            let dealt = deck.deal(ranks as usize);
            let mut number = |entry: &Entry| {
                *numbers.entry(hosts::identity(&entry.name)).or_insert_with(|| {
                    plan.hosts.push(self.host(entry));
                    plan.hosts.len() as u32 - 1
                })
            };
            // The hosts that are counted by their parts must all be asked, and keep their numbers whatever they answer.
            if matches!(dealing.within_host, Mapping::PerPart(..)) {
                deck.entries().iter().for_each(|entry| _ = number(entry));
            }
            for entry in dealt.into_iter().map(|entry| &deck.entries()[entry]) {
                plan.places.push(Place { host: number(entry), program, processors: None });
                pinned.extend(placement.rank_file.is_some().then(|| entry.cpus.clone()));
            }
        }
        let deck = deck.expect("the first program has hosts");
        plan.universe_size =
            job.universe_size()?.unwrap_or(universe.min(MOST_RANKS.into()) as u32).max(plan.places.len() as u32);
        plan.allocation = hosts::merged(deck.entries().to_vec());
        if !job.spawned {
            let has_room = plan.allocation.len() > 1 && universe > plan.places.len() as u64;
            let free = Some(format_slots(&hosts::merged(deck.free()))).filter(|_| has_room);
            plan.spawn_variables = [(FREE_SLOTS, free), (HOST_LAUNCHER, self.launcher.clone())]
                .map(|(name, value)| (name.into(), value.map(Into::into)))
                .into();
        }
        if !machines.is_empty() {
            self.bind(&mut plan, &machines, &pinned)?;
        }
        Ok(plan)
    }

    fn host(&self, entry: &Entry) -> Host {
        let is_granted = |allocation: &&Allocation| {
            allocation.entries.iter().any(|granted| granted.name.eq_ignore_ascii_case(&entry.name))
        };
        let default = || {
            self.allocation.as_ref().filter(is_granted).map_or(Launcher::Ssh, |allocation| allocation.launcher.clone())
        };
        Host {
            name: entry.name.clone(),
            launcher: self.launcher.as_deref().map_or_else(default, Launcher::named),
            interface: entry.interface.clone().or(self.options.job.iface.clone()),
            granted: entry.cpus.clone().filter(|_| self.options.placement.rank_file.is_none()),
        }
    }

    /// `pinned` has each rank's cores from a rank file, or is empty.
    fn bind(&self, plan: &mut Plan, machines: &HashMap<String, &Topology>, pinned: &[Option<Cpus>]) -> Result<()> {
        let placement = &self.options.placement;
        let threads = self.programs.iter().filter_map(environment::threads).max();
        let cpus_per_task = self.allocation.as_ref().and_then(|allocation| allocation.cpus_per_task);
        for (ranks, host) in plan.ranks_by_host().into_iter().zip(&plan.hosts).filter(|(ranks, _)| !ranks.is_empty()) {
            let machine = machines[&hosts::identity(&host.name)];
            let pin = |rank: &u32| {
                let found =
                    pinned[*rank as usize].as_ref().map(|cpus| cpus.find(machine, placement.unit())).transpose();
                Ok(found.with_context(|| format!("rank {rank} of the rank file"))?.as_ref().map(union))
            };
            let load = Load { ranks: ranks.len(), threads, cpus_per_task, granted: host.granted.as_ref() };
            let sets = if pinned.is_empty() { placement.bind(machine, &load) } else { ranks.iter().map(pin).collect() };
            for (rank, set) in
                ranks.iter().zip(sets.with_context(|| format!("cannot place ranks on {}", host.shown_name()))?)
            {
                plan.places[*rank as usize].processors = set;
            }
        }
        Ok(())
    }
}

impl Host {
    pub fn shown_name(&self) -> &str {
        if self.name == "localhost" { hosts::own_name() } else { &self.name }
    }
}

impl Plan {
    pub fn ranks_by_host(&self) -> Vec<Vec<u32>> {
        let mut ranks = vec![Vec::new(); self.hosts.len()];
        (0..).zip(&self.places).for_each(|(rank, place)| ranks[place.host as usize].push(rank));
        ranks
    }

    pub fn host_of(&self, rank: u32) -> &Host {
        &self.hosts[self.places[rank as usize].host as usize]
    }

    pub fn show_allocation(&self) -> String {
        self.allocation.iter().map(|entry| format!("host {}: {} slots\n", entry.name, entry.slots)).collect()
    }

    pub fn show_map(&self, programs: &[Program]) -> String {
        let mut text = String::new();
        for (host, ranks) in self.hosts.iter().zip(self.ranks_by_host()).filter(|(_, ranks)| !ranks.is_empty()) {
            let _ =
                writeln!(text, "host {}: {}", host.shown_name(), weft_core::launch::name_ranks(ranks.iter().copied()));
            for (rank, place) in ranks.into_iter().map(|rank| (rank, &self.places[rank as usize])) {
                let _ = writeln!(
                    text,
                    "  rank {rank} runs {} and {}",
                    programs[place.program as usize].command[0].display(),
                    place.binding()
                );
            }
        }
        text
    }
}

impl Place {
    pub fn binding(&self) -> String {
        self.processors
            .as_ref()
            .map_or("is not bound".into(), |set| format!("is bound to processors {}", format_list(set)))
    }
}

/// With both a list and a file, the list chooses among the file's hosts, as in Open MPI.
fn named_hosts(options: &ProgramOptions) -> Result<Option<Vec<Entry>>> {
    let listed = (!options.hosts.is_empty()).then(|| hosts::from_list(&options.hosts.join(","))).transpose()?;
    match (listed, options.hostfile.as_deref().map(hosts::from_file).transpose()?) {
        (Some(listed), Some(mut filed)) => {
            let is_in = |list: &[Entry], entry: &Entry| {
                list.iter().any(|other| hosts::identity(&other.name) == hosts::identity(&entry.name))
            };
            let stranger = listed.iter().find(|entry| !is_in(&filed, entry));
            ensure!(
                stranger.is_none(),
                "--hosts names {}, and the host file does not",
                stranger.map_or("", |entry| &entry.name)
            );
            filed.retain(|entry| is_in(&listed, entry));
            Ok(Some(filed))
        }
        (listed, filed) => Ok(listed.or(filed)),
    }
}

fn format_slots(entries: &[Entry]) -> String {
    let name =
        |entry: &Entry| if entry.name == "localhost" { hosts::own_name().to_owned() } else { entry.name.clone() };
    entries.iter().map(|entry| format!("[{}]:{}", name(entry), entry.slots)).collect::<Vec<_>>().join(",")
}

/// Where a spawned job goes: to the slots that its parent's job has left, beginning with this machine's. Nothing keeps
/// count of earlier spawns, so a single rank stays beside its parent.
fn free_slots(options: &Options) -> Option<Vec<Entry>> {
    let mut entries = hosts::from_list(&env::var(FREE_SLOTS).ok()?).ok()?;
    entries.sort_by_key(|entry| !hosts::is_this_machine(&entry.name));
    (options.programs.iter().filter_map(|program| program.np).sum::<u32>() > 1).then_some(entries)
}

#[cfg(test)]
mod tests;
