//! Opens the backends that the settings ask for, and says why each other one lost.

use std::fmt;

use weft_backend::Level;
use weft_backend::instance::{Identity, Instance};
use weft_backend::network::active_card;
use weft_backend::registry::{LoadError, NODE_BACKEND, Plugin, Registry};
use weft_backend::settings::{NETMOD, SHM};
use weft_backend::table::{Capabilities, FEATURE_NAMED_BY_USER, QUALITY_DIRECT, QUALITY_SOCKETS};

use crate::job::Addresses;
use crate::{Error, Result, error};

/// Backends to use instead of those that the settings name.
#[derive(Clone, Default)]
pub struct Backends {
    /// For ranks on this rank's machine.
    pub intranode: Option<Plugin>,
    /// For all others.
    pub internode: Option<Plugin>,
}

/// The backends for one VCI.
pub struct Opened {
    pub(super) intranode: Option<Instance>,
    pub(super) internode: Option<Instance>,
    pub addresses: Addresses,
}

impl Opened {
    pub(super) fn new(mut intranode: Option<Instance>, mut internode: Option<Instance>) -> Result<Self> {
        let listing = |backend: &mut Option<Instance>| {
            backend.as_mut().map(|backend| Ok::<_, Error>((backend.name().to_owned(), backend.address()?))).transpose()
        };
        let addresses = Addresses { intranode: listing(&mut intranode)?, internode: listing(&mut internode)? };
        Ok(Self { intranode, internode, addresses })
    }

    /// Those of a rank's first VCI.
    pub fn select(identity: &Identity, given: Option<&Backends>) -> Result<Self> {
        let [intranode, internode] = open(identity, given)?;
        let neighbours = if intranode.is_some() { identity.node_size - 1 } else { 0 };
        let others = identity.job_size - 1 - neighbours;
        for (backend, peers, which) in [(&intranode, neighbours, "on this machine"), (&internode, others, "by network")]
        {
            if let Some(backend) = backend {
                let (name, provider) = (backend.name(), backend.capabilities().provider());
                let text = format_args!("{name} ({provider}) serves {peers} peers {which}");
                identity.settings.log(Level::Info, identity.own, text);
            }
        }
        internode.iter().for_each(|netmod| warn_of_idle_card(identity, netmod));
        Self::new(intranode, internode)
    }
}

/// The backend for this machine and the one for the network.
fn open(identity: &Identity, given: Option<&Backends>) -> Result<[Option<Instance>; 2]> {
    if let Some(Backends { intranode, internode }) = given {
        let open = |plugin: &Option<Plugin>| plugin.as_ref().map(|plugin| Instance::open(plugin, identity.clone()));
        return Ok([open(intranode).transpose()?, open(internode).transpose()?]);
    }
    let registry = Registry::new(&identity.settings);
    let intranode = if identity.settings.is(&SHM, "on") {
        let plugin = registry.find(NODE_BACKEND).map_err(|cause| error!(Other, "{cause}"))?;
        Some(Instance::open(&plugin, identity.clone())?)
    } else {
        None
    };
    let reached = if intranode.is_some() { identity.node_size } else { 1 };
    let needed = reached < identity.job_size;
    // A job that may spawn onto other hosts opens a netmod if it can.
    let may_spawn_elsewhere = !needed && std::env::var_os(crate::launch::wire::FREE_SLOTS).is_some();
    let internode = may_spawn_elsewhere.then(|| netmod(identity, &registry, true).ok()).flatten();
    Ok([intranode, internode.map_or_else(|| netmod(identity, &registry, needed), Ok)?])
}

fn netmod(identity: &Identity, registry: &Registry, needed: bool) -> Result<Option<Instance>> {
    let choice = identity.settings.text(&NETMOD).unwrap_or_default();
    let mut search = Search { identity, registry, causes: Vec::new() };
    let unusable = |cause: String| error!(Other, "{}={choice} gives no usable netmod: {cause}", NETMOD.name);
    let names = choice.split(',').map(str::trim).filter(|name| !name.is_empty());
    let is_keyword = |name: &&str| name.eq_ignore_ascii_case("auto") || name.eq_ignore_ascii_case("none");
    for name in names.clone().filter(|name| !is_keyword(name)) {
        if let Err(cause @ LoadError::Unknown { .. }) = registry.find(name) {
            return Err(unusable(cause.to_string()));
        }
    }
    for name in names {
        let found = if !is_keyword(&name) {
            search.open(registry.find(name))
        } else if !needed {
            search.log(format_args!("no netmod is loaded: every rank is reached without one"));
            return Ok(None);
        } else if name.eq_ignore_ascii_case("auto") {
            search.best()
        } else {
            search.causes.push("`none` leaves some ranks out of reach".into());
            None
        };
        if found.is_some() {
            return Ok(found);
        }
    }
    Err(unusable(search.causes.join("; ")))
}

/// Opens netmods, and keeps the reason why each failed.
struct Search<'a> {
    identity: &'a Identity,
    registry: &'a Registry,
    causes: Vec<String>,
}

impl Search<'_> {
    fn log(&self, text: fmt::Arguments<'_>) {
        self.identity.settings.log(Level::Info, self.identity.own, text);
    }

    fn open(&mut self, found: Result<Plugin, LoadError>) -> Option<Instance> {
        let open = |plugin| Instance::open(&plugin, self.identity.clone()).map_err(|cause| cause.to_string());
        let opened = found.map_err(|cause| cause.to_string()).and_then(open);
        opened
            .map_err(|cause| {
                self.log(format_args!("passed over: {cause}"));
                self.causes.push(cause);
            })
            .ok()
    }

    /// Opens the installed netmods in the order of their priorities, while a better one may follow.
    fn best(&mut self) -> Option<Instance> {
        let names = self.registry.names().into_iter().filter(|name| name != NODE_BACKEND);
        let mut candidates: Vec<_> = names.map(|name| self.registry.find(&name)).collect();
        candidates.sort_by_key(|found| found.as_ref().map(|plugin| -i64::from(plugin.table().priority)).ok());
        if candidates.is_empty() {
            self.causes.push("some ranks can be reached only through a netmod, and none is installed".into());
        }
        let (mut best, has_card) = (None::<Instance>, active_card().is_some());
        for found in candidates {
            if best.as_ref().is_some_and(|best| !may_be_beaten(best.capabilities(), has_card)) {
                found.iter().for_each(|loser| self.log(format_args!("{} has a lower priority", loser.name())));
            } else if let Some(mut other) = self.open(found) {
                let Some(best) = best.as_mut() else {
                    best = Some(other);
                    continue;
                };
                if other.capabilities().quality > best.capabilities().quality {
                    std::mem::swap(best, &mut other);
                }
                let (name, provider) = (other.name(), other.capabilities().provider());
                self.log(format_args!("passed over: {name} ({provider}) is no better than {}", best.name()));
            }
        }
        best
    }
}

/// Whether it is worth loading another library to compare.
fn may_be_beaten(can: &Capabilities, has_card: bool) -> bool {
    let within_reach = if has_card { QUALITY_DIRECT } else { QUALITY_SOCKETS };
    !can.has(FEATURE_NAMED_BY_USER) && (1..within_reach).contains(&can.quality)
}

/// One rank of a job tells the user that its hosts talk through the kernel while a card idles.
fn warn_of_idle_card(identity: &Identity, netmod: &Instance) {
    let crosses_hosts = identity.own.index() == 0 && identity.node_size < identity.job_size;
    if crosses_hosts
        && netmod.capabilities().quality == QUALITY_SOCKETS
        && let Some(card) = active_card()
    {
        let (name, provider) = (netmod.name(), netmod.capabilities().provider());
        let text = format_args!(
            "this job crosses hosts over the kernel's sockets, by {name} ({provider}), though the card {card} is active; \
             `weft info` shows what each netmod finds"
        );
        identity.settings.log(Level::Warn, identity.own, text);
    }
}
