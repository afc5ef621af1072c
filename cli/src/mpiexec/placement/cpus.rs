//! Processors that a user or a scheduler names, and which they are on a given machine.

use anyhow::{Context, Result, ensure};

use crate::topology::{Level, Set, Topology, format_list, parse_list};

#[derive(Clone, Debug, PartialEq)]
pub enum Cpus {
    /// By the kernel's numbers.
    Processors(Set),
    /// Counted from 0 among the cores that the job may use.
    Cores(Vec<Cores>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cores {
    /// They are counted within this socket, or else in the whole machine.
    socket: Option<usize>,
    /// `None` is all.
    numbers: Option<Vec<usize>>,
}

impl Cpus {
    /// Reads `0-3,8`, or with sockets `0:0,1;1:*`.
    pub fn parse_cores(text: &str) -> Result<Self, String> {
        let read = || {
            let mut all = Vec::new();
            for group in text.split(';') {
                let mut sockets = vec![None];
                for mut item in group.split(',') {
                    if let Some((named, cores)) = item.split_once(':') {
                        (sockets, item) = (parse_list(named)?.into_iter().map(Some).collect(), cores);
                    }
                    let numbers = if item.trim() == "*" { None } else { Some(parse_list(item)?) };
                    all.extend(sockets.iter().map(|&socket| Cores { socket, numbers: numbers.clone() }));
                }
            }
            Some(Self::Cores(all))
        };
        read().ok_or_else(|| {
            format!("`{text:.80}` is not a list of cores, such as 0-3,8, or 1:0-3 for those of socket 1")
        })
    }

    /// Each core or processor, in the order in which they were named. `unit` is what counts as a core.
    pub fn find(&self, machine: &Topology, unit: Level) -> Result<Vec<Set>> {
        let named = match self {
            Self::Cores(named) => named,
            Self::Processors(set) => {
                let allowed = machine.processors();
                ensure!(
                    set.is_subset(&allowed),
                    "the job may use processors {}, and not {}",
                    format_list(&allowed),
                    format_list(&(set - &allowed))
                );
                return Ok(set.iter().map(|processor| Set::from([*processor])).collect());
            }
        };
        let mut found = Vec::new();
        for Cores { socket, numbers } in named {
            let sockets = machine.parts(Level::Socket);
            let within = socket.map(|socket| {
                sockets
                    .get(socket)
                    .with_context(|| format!("there is no socket {socket}: the job may use {}", sockets.len()))
            });
            let within = within.transpose()?;
            let cores: Vec<&Set> =
                machine.parts(unit).iter().filter(|core| within.is_none_or(|socket| core.is_subset(socket))).collect();
            for number in numbers.clone().unwrap_or_else(|| (0..cores.len()).collect()) {
                let core = cores
                    .get(number)
                    .with_context(|| format!("there is no {unit} {number}: the job may use {} there", cores.len()))?;
                found.push(Set::clone(core));
            }
        }
        Ok(found)
    }
}
