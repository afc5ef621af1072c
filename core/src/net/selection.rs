//! Opens the backends that the settings ask for, and says why each other one lost.

use weft_backend::Level;
use weft_backend::instance::{Identity, Instance};
use weft_backend::registry::{NODE_BACKEND, Plugin, Registry};
use weft_backend::settings::{NETMOD, SHM};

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
    let info = |text: &str| identity.settings.log(Level::Info, identity.own, format_args!("{text}"));
    let choice = identity.settings.text(&NETMOD).unwrap_or_default();
    let mut causes = Vec::new();
    for name in choice.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let automatic = name.eq_ignore_ascii_case("auto");
        if name.eq_ignore_ascii_case("none") || automatic {
            if !needed {
                info("no netmod is loaded: every rank is reached without one");
                return Ok(None);
            } else if !automatic {
                causes.push("`none` leaves some ranks out of reach".into());
                continue;
            }
        }
        let names = if automatic { registry.names() } else { vec![name.into()] };
        let names = names.iter().filter(|name| !automatic || *name != NODE_BACKEND);
        let mut candidates: Vec<_> = names.map(|name| registry.find(name)).collect();
        candidates.sort_by_key(|found| found.as_ref().map(|plugin| -i64::from(plugin.table().priority)).ok());
        if candidates.is_empty() {
            causes.push("some ranks can be reached only through a netmod, and none is installed".into());
        }
        let mut candidates = candidates.into_iter();
        while let Some(found) = candidates.next() {
            let opened = found.map_err(|cause| cause.to_string());
            match opened.and_then(|plugin| Instance::open(&plugin, identity.clone()).map_err(|cause| cause.to_string()))
            {
                Ok(backend) => {
                    candidates.flatten().for_each(|loser| info(&format!("{} has a lower priority", loser.name())));
                    return Ok(Some(backend));
                }
                Err(cause) => {
                    info(&format!("passed over: {cause}"));
                    causes.push(cause);
                }
            }
        }
    }
    Err(error!(Other, "{}={choice} gives no usable netmod: {}", NETMOD.name, causes.join("; ")))
}
