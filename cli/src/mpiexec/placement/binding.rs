//! Chooses the processors of one host's ranks.

use anyhow::{Result, ensure};

use super::cpus::Cpus;
use super::{Binding, Mapping, Numbering, Placement};
use crate::topology::{Level, Set, Topology};

/// What one host is asked to hold.
pub struct Load<'a> {
    pub ranks: usize,
    /// The largest `OMP_NUM_THREADS` of their programs.
    pub threads: Option<u32>,
    /// The scheduler's processors for each task.
    pub cpus_per_task: Option<u32>,
    /// The processors that the scheduler has granted there.
    pub granted: Option<&'a Cpus>,
}

impl Placement {
    /// What counts as a core.
    pub fn unit(&self) -> Level {
        if self.hwthreads || matches!(self.binding, Binding::To(Level::Hwthread, _)) {
            Level::Hwthread
        } else {
            Level::Core
        }
    }

    /// What is left of a machine for the job.
    pub fn usable(&self, machine: &Topology, granted: Option<&Cpus>) -> Result<Topology> {
        let mut usable = machine.clone();
        for (cpus, unit) in granted
            .map(|cpus| (cpus, Level::Core))
            .into_iter()
            .chain(self.cpu_list.as_ref().map(|cpus| (cpus, self.unit())))
        {
            usable = usable.within(&union(&cpus.find(machine, unit)?));
        }
        Ok(usable)
    }

    /// The processors of each of a host's ranks; `None` leaves one unbound.
    pub fn bind(&self, machine: &Topology, load: &Load) -> Result<Vec<Option<Set>>> {
        let usable = self.usable(machine, load.granted)?;
        let in_turn = |sets: Vec<Set>| Some(sets.into_iter().cycle().take(load.ranks).collect::<Vec<_>>());
        let chosen = match &self.binding {
            Binding::None => None,
            Binding::RoundRobin => in_turn(Cpus::Processors(usable.processors()).find(&usable, Level::Hwthread)?),
            Binding::Lists(lists) => {
                Cpus::Processors(union(&lists[..lists.len().min(load.ranks)])).find(&usable, Level::Hwthread)?;
                in_turn(lists.clone())
            }
            Binding::Auto | Binding::To(..) => self.choose(machine, &usable, load)?,
        };
        let confined = Some(usable.processors()).filter(|usable| *usable != machine.processors());
        let chosen = chosen.filter(|sets| sets.len() == load.ranks);
        Ok(chosen.map_or_else(|| vec![confined; load.ranks], |sets| sets.into_iter().map(Some).collect()))
    }

    fn choose(&self, machine: &Topology, usable: &Topology, load: &Load) -> Result<Option<Vec<Set>>> {
        let (level, parts) =
            if let Binding::To(level, parts) = self.binding { (Some(level), parts) } else { (None, None) };
        for level in self.levels() {
            ensure!(!usable.parts(level).is_empty(), "cannot place ranks by {level}: the job may use none there");
        }
        let (mapped, large) = (self.within_host.level(), level.filter(|level| *level > Level::Core));
        if let Some(level) = large.filter(|_| mapped.is_none() || parts.is_some()) {
            return Ok(Some(share_out(usable.parts(level), load.ranks, parts.unwrap_or(1) as usize)));
        }
        let cores = match &self.cpu_list {
            Some(list) if load.granted.is_none() => list.find(machine, self.unit())?,
            _ => usable.parts(self.unit()).to_vec(),
        };
        // A scheduler may count hardware threads, and the job may have more ranks than it was told.
        let of_scheduler =
            load.cpus_per_task.map(|cpus| cpus.min((cores.len() / load.ranks) as u32)).filter(|cpus| *cpus > 1);
        let asked = self.cpus_per_rank.or(parts);
        let width = asked.or(of_scheduler.max(load.threads)).unwrap_or(1).max(1) as usize;
        let stride = if let Mapping::Strided(stride) = self.within_host { width.max(stride as usize) } else { width };

        let of_part = |part: &Set| cores.iter().filter(|core| core.is_subset(part)).cloned().collect();
        let domains: Vec<Vec<Set>> =
            mapped.map_or_else(|| vec![cores.clone()], |level| usable.parts(level).iter().map(of_part).collect());
        let owners = self.deal_to_domains(&domains, load.ranks, stride);
        let counts: Vec<usize> =
            (0..domains.len()).map(|domain| owners.iter().filter(|owner| **owner == domain).count()).collect();
        let crowded = domains.iter().zip(&counts).find(|(cores, ranks)| **ranks * stride > cores.len());
        // As in Open MPI, ranks that are counted by the part have that whole part unless they are told otherwise.
        let mut widen_to = large;
        match (self.within_host, crowded) {
            (Mapping::PerPart(_, part), _) if level.is_none() && asked.is_none() => widen_to = Some(part),
            (Mapping::PerPart(_, part), Some((cores, ranks))) if asked.is_some() => ensure!(
                self.oversubscribe == Some(true),
                "{ranks} ranks of {width} cores each do not fit a {part} of {} cores; --oversubscribe lets them share",
                cores.len()
            ),
            (_, Some(_)) if level.is_none() => return Ok(None),
            // A lone rank has no neighbour to keep apart from, and may well start threads.
            _ if level.is_none() && asked.is_none() && load.ranks == 1 => return Ok(None),
            _ => {}
        }
        ensure!(
            domains.iter().all(|cores| !cores.is_empty()),
            "cannot bind ranks: the job may use no {} there",
            self.unit()
        );

        let spread = matches!(self.within_host, Mapping::Spread(_));
        let mut shares: Vec<_> = domains
            .iter()
            .zip(counts)
            .map(|(cores, ranks)| first_cores(cores, ranks, stride, spread).into_iter())
            .collect();
        let take = |domain: usize| {
            let own = union(domains[domain].iter().skip(shares[domain].next().unwrap_or(0)).take(width));
            widen_to
                .map_or(own.clone(), |level| union(usable.parts(level).iter().filter(|part| !part.is_disjoint(&own))))
        };
        Ok(Some(owners.into_iter().map(take).collect()))
    }

    /// The domain of each rank, in the order of the ranks' numbers.
    fn deal_to_domains(&self, domains: &[Vec<Set>], ranks: usize, stride: usize) -> Vec<usize> {
        let mut counts = vec![0; domains.len()];
        let next = |rank: usize| {
            let domain = match self.within_host {
                Mapping::PerPart(each, _) => rank / each as usize % domains.len(),
                // The one with the fewest ranks, among those that have room if any has.
                _ => {
                    let load =
                        |domain: &usize| ((counts[*domain] + 1) * stride > domains[*domain].len(), counts[*domain]);
                    (0..domains.len()).min_by_key(load).unwrap_or(0)
                }
            };
            counts[domain] += 1;
            (counts[domain], domain)
        };
        let mut dealt: Vec<(usize, usize)> = (0..ranks).map(next).collect();
        match self.numbering {
            Numbering::Slot => {}
            Numbering::PartsInTurn => dealt.sort_unstable(),
            _ => dealt.sort_by_key(|(_, domain)| *domain),
        }
        dealt.into_iter().map(|(_, domain)| domain).collect()
    }
}

pub fn union<'a>(sets: impl IntoIterator<Item = &'a Set>) -> Set {
    sets.into_iter().flatten().copied().collect()
}

/// Where each rank's `width` parts in a row begin. If parts are short, neighbouring ranks share them evenly.
fn first_cores(parts: &[Set], ranks: usize, width: usize, spread: bool) -> Vec<usize> {
    let places = (parts.len() / width).max(1);
    let used = if spread { places } else { places.min(ranks) };
    (0..ranks).map(|rank| rank * used / ranks * width).collect()
}

fn share_out(parts: &[Set], ranks: usize, width: usize) -> Vec<Set> {
    first_cores(parts, ranks, width, false)
        .into_iter()
        .map(|first| union(parts.iter().skip(first).take(width)))
        .collect()
}
