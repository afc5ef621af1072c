//! `weft info`: each backend and accelerator that can be found, opened as a job would open it, and every setting; or just those named.

use std::fmt::Write;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use weft_backend::accelerator::registry::{self as accelerators, Choice};
use weft_backend::instance::{Identity, Instance};
use weft_backend::registry::Registry;
use weft_backend::settings::{self, Settings};
use weft_backend::{Peer, table};

use crate::accelerator::{self, Description};

const FEATURES: &[(u32, &str)] = &[
    (table::FEATURE_REMOTE_MEMORY, "remote_memory"),
    (table::FEATURE_ATOMICS, "atomics"),
    (table::FEATURE_OFFLOADED_MEMORY, "offloaded_memory"),
    (table::FEATURE_OFFLOADED_ATOMICS, "offloaded_atomics"),
    (table::FEATURE_DEVICE_MEMORY, "device_memory"),
    (table::FEATURE_MAPPED_MEMORY, "mapped_memory"),
    (table::FEATURE_COLLECTIVES, "collectives"),
    (table::FEATURE_DEATH_NOTICE, "death_notice"),
    (table::FEATURE_FAST_PUT, "fast_put"),
];

#[derive(Serialize)]
struct Info {
    version: &'static str,
    backends: Vec<Backend>,
    accelerators: Vec<Description>,
    settings: Vec<Setting>,
}

#[derive(Default, Serialize)]
struct Backend {
    name: String,
    /// `None` if it is linked in or did not load.
    path: Option<String>,
    version: Option<String>,
    priority: Option<i32>,
    usable: bool,
    error: Option<String>,
    provider: Option<String>,
    capabilities: Option<Capabilities>,
}

#[derive(Serialize)]
struct Capabilities {
    max_message: usize,
    eager_limit: usize,
    piece: usize,
    pack_limit: usize,
    max_transfer: usize,
    max_key: usize,
    remote_from: usize,
    features: Vec<&'static str>,
    atomics: Vec<&'static str>,
    collectives: Vec<&'static str>,
}

#[derive(Serialize)]
struct Setting {
    name: &'static str,
    /// What is in force here.
    value: Option<String>,
    default: &'static str,
    takes: String,
    help: &'static str,
}

pub fn report(named: &[String], json: bool) -> Result<String> {
    let settings = Arc::new(Settings::from_environment()?);
    settings.warnings().iter().for_each(|warning| eprintln!("weft: warning: {warning}"));
    let registry = Registry::new(&settings);
    let mut names = registry.names();
    for chosen in settings.text(&settings::NETMOD).unwrap_or_default().split(',').map(str::trim) {
        if !["", "auto", "none"]
            .into_iter()
            .chain(names.iter().map(String::as_str))
            .any(|known| chosen.eq_ignore_ascii_case(known))
        {
            names.push(chosen.into());
        }
    }
    let mut candidates = accelerators::candidates(&settings);
    if let Choice::Named(chosen) = accelerators::choice(&settings)?
        && candidates.iter().all(|known| known.path != chosen.path)
    {
        candidates.push(chosen);
    }
    if !named.is_empty() {
        candidates = named.iter().filter_map(|name| accelerator::named(&settings, name)).collect();
        names = named.iter().filter(|name| accelerator::named(&settings, name).is_none()).cloned().collect();
        // To be asked about a file that is no plugin is an error.
        names.iter().try_for_each(|name| registry.find(name).map(drop))?;
    }
    let setting = |setting: &settings::Setting| Setting {
        name: setting.name,
        value: settings.text(setting).map(Into::into),
        default: setting.default,
        takes: setting.kind.to_string(),
        help: setting.help,
    };
    let info = Info {
        version: env!("CARGO_PKG_VERSION"),
        backends: names.into_iter().map(|name| examine(&registry, name, &settings)).collect(),
        accelerators: candidates.into_iter().map(accelerator::examine).collect(),
        settings: settings::ALL.iter().filter(|_| named.is_empty()).map(setting).collect(),
    };
    Ok(if json { serde_json::to_string_pretty(&info)? + "\n" } else { as_text(&info)? })
}

fn examine(registry: &Registry, name: String, settings: &Arc<Settings>) -> Backend {
    let mut backend = Backend { name, ..Backend::default() };
    let mut open = || -> Result<()> {
        let plugin = registry.find(&backend.name)?;
        backend.name = plugin.name();
        backend.path = plugin.path().map(|path| path.display().to_string());
        backend.version = Some(plugin.release());
        backend.priority = Some(plugin.table().priority);
        let mut key = weft_backend::Key { bytes: [0; 16] };
        rustix::rand::getrandom(&mut key.bytes, rustix::rand::GetRandomFlags::empty())?;
        let identity =
            Identity { own: Peer(0), job_size: 2, node_size: 2, key, crowded: false, settings: settings.clone() };
        let instance = Instance::open(&plugin, identity).map_err(|failure| anyhow::anyhow!("{}", failure.cause()))?;
        let can = instance.capabilities();
        backend.provider = Some(can.provider());
        let numbered = |bits: u32, names: &[&'static str]| {
            (0..).zip(names).filter(|(number, _)| bits >> number & 1 == 1).map(|(_, name)| *name).collect()
        };
        backend.capabilities = Some(Capabilities {
            max_message: can.max_message,
            eager_limit: can.eager_limit,
            piece: can.piece,
            pack_limit: can.pack_limit,
            max_transfer: can.max_transfer,
            max_key: can.max_key,
            remote_from: can.remote_from,
            features: FEATURES.iter().filter(|(bit, _)| can.features & bit != 0).map(|(_, name)| *name).collect(),
            atomics: numbered(can.atomics | can.wide_atomics, &table::ATOMIC_NAMES),
            collectives: numbered(can.collectives, &table::COLLECTIVE_NAMES),
        });
        Ok(())
    };
    let error = open().err().map(|error| error.to_string());
    Backend { usable: error.is_none(), error, ..backend }
}

fn as_text(info: &Info) -> Result<String, std::fmt::Error> {
    let mut text = format!("Weft {}\n", info.version);
    if !info.backends.is_empty() {
        text.push_str("\nBackends\n");
    }
    for backend in &info.backends {
        write!(text, "  {}", backend.name)?;
        if let Some(version) = &backend.version {
            write!(text, " {version}, {}", backend.path.as_deref().unwrap_or("linked in"))?;
        }
        text.push('\n');
        let mut rows = vec![("cannot be used", backend.error.clone()), ("provider", backend.provider.clone())];
        rows.push(("priority", backend.priority.map(|priority| priority.to_string())));
        if let Some(
            can @ Capabilities { max_message, eager_limit, piece, pack_limit, features, atomics, collectives, .. },
        ) = &backend.capabilities
        {
            let sizes = format!("up to {max_message} bytes; eager up to {eager_limit}; packed up to {pack_limit}");
            rows.push(("messages", Some(format!("{sizes}; in pieces of {piece}"))));
            let Capabilities { max_transfer, max_key, remote_from, .. } = can;
            let transfers = format!("up to {max_transfer} bytes; used from {remote_from}; keys of up to {max_key}");
            rows.push(("transfers", features.contains(&"remote_memory").then_some(transfers)));
            let lists = [("features", features), ("atomics", atomics), ("collectives", collectives)];
            rows.extend(lists.map(|(title, names)| (title, Some(names.join(", ")))));
        }
        for (title, value) in rows {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                writeln!(text, "      {title}: {value}")?;
            }
        }
    }
    if !info.accelerators.is_empty() {
        text.push_str("\nAccelerators\n");
    }
    for Description { name, path, version, kinds, devices, error, .. } in &info.accelerators {
        writeln!(text, "  {name} {}, {path}", version.as_deref().unwrap_or("not loaded"))?;
        match error {
            Some(error) => writeln!(text, "      cannot be used: {error}")?,
            None => writeln!(text, "      devices: {}\n      kinds: {}", devices.unwrap_or(0), kinds.join(", "))?,
        }
    }
    if !info.settings.is_empty() {
        text.push_str("\nSettings\n");
    }
    for Setting { name, value, default, takes, help } in &info.settings {
        let default = if default.is_empty() { String::new() } else { format!("; default {default}") };
        writeln!(text, "  {name}={} ({takes}{default})\n      {help}", value.as_deref().unwrap_or_default())?;
    }
    Ok(text)
}
