//! Where ranks run. There is one model, [`Placement`], onto which `syntax` reads every launcher's words. `dealing` gives
//! each rank a host, and `binding` its processors there. None of them does I/O.

pub mod binding;
pub mod cpus;
pub mod dealing;
pub mod rank_file;
mod syntax;

use std::path::PathBuf;

use cpus::Cpus;

use crate::topology::{Level, Set};

#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// Ranks go to the hosts in turn, one at a time; otherwise each host's slots are filled first.
    pub by_host: bool,
    /// In place of the hosts' own counts of slots.
    pub ranks_per_host: Option<u32>,
    pub within_host: Mapping,
    pub numbering: Numbering,
    pub binding: Binding,
    /// How many cores a rank takes.
    pub cpus_per_rank: Option<u32>,
    /// Hardware threads count as cores.
    pub hwthreads: bool,
    /// Only these are used, on every host.
    pub cpu_list: Option<Cpus>,
    /// It gives each rank's host and cores, and overrides all else.
    pub rank_file: Option<PathBuf>,
    /// No rank runs on this machine.
    pub no_local: bool,
    /// Whether more ranks than slots, or than a part has cores for, are allowed. `None`: the first are, the second not.
    pub oversubscribe: Option<bool>,
}

/// How a host's ranks are shared among its parts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mapping {
    /// Core after core.
    #[default]
    Packed,
    /// Each rank begins this many cores after the last.
    Strided(u32),
    /// Evenly over these parts, and over the cores of each.
    Spread(Level),
    /// This many in each of these parts, which also gives the host's slots.
    PerPart(u32, Level),
}

/// The order in which the placed ranks are numbered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Numbering {
    /// As they were dealt to the hosts, and within a host core after core.
    #[default]
    AsDealt,
    /// Host after host, and core after core.
    Fill,
    /// Host after host, and there as they were dealt to its parts.
    Slot,
    /// Host after host, and there over its parts in turn.
    PartsInTurn,
    HostsInTurn,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Binding {
    /// To cores if the ranks fit.
    #[default]
    Auto,
    None,
    /// To this many parts, or by default to what the rank takes.
    To(Level, Option<u32>),
    /// To single processors in the kernel's order.
    RoundRobin,
    /// A host's ranks take these in turn.
    Lists(Vec<Set>),
}

impl Placement {
    /// The kinds of part that a host must report.
    pub fn levels(&self) -> Vec<Level> {
        let bound = if let Binding::To(level, _) = self.binding { Some(level) } else { None };
        bound.into_iter().chain(self.within_host.level()).collect()
    }
}

impl Mapping {
    fn level(self) -> Option<Level> {
        if let Self::Spread(level) | Self::PerPart(_, level) = self { Some(level) } else { None }
    }
}
