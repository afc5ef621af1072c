//! This machine's RDMA cards, as the kernel describes them in sysfs.

use std::path::{Path, PathBuf};

use crate::Services;
use crate::settings::RAILS;

const CARDS: &str = "/sys/class/infiniband";
/// Slingshot's cards have a class of their own.
const SLINGSHOT_CARDS: &str = "/sys/class/cxi";
const MOST_RAILS: usize = 4;

pub struct Port {
    /// As UCX names it: `mlx5_0:1`.
    pub name: String,
    /// The card's PCI device in sysfs. That of a card in software does not exist.
    pub device: PathBuf,
    pub network: Network,
}

/// The greater is the better. Ports that differ in this may lead to different networks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Network {
    is_infiniband: bool,
    gigabits: u32,
    /// Most subnets keep the default prefix, so the address of their manager has to tell them apart.
    subnet: (String, String),
}

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut entries: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect();
    entries.sort();
    entries
}

/// Whether there is a card of the verbs interface, active or not.
pub fn has_cards() -> bool {
    !entries(CARDS).is_empty()
}

/// The name of some card whose link is up.
pub fn active_card() -> Option<String> {
    let slingshot = || Some(entries(SLINGSHOT_CARDS).first()?.file_name()?.display().to_string());
    active_ports().into_iter().next().map(|port| port.name).or_else(slingshot)
}

pub fn active_ports() -> Vec<Port> {
    Port::active_in(Path::new(CARDS))
}

/// Over how many cards a long transfer may be striped.
pub fn rails(services: &Services) -> usize {
    services.number(RAILS.name).unwrap_or(1).clamp(1, MOST_RAILS)
}

impl Port {
    /// The active ports of the cards in this folder.
    pub fn active_in(cards: &Path) -> Vec<Self> {
        let describe = |card: &Path, port: &Path| {
            let read = |file| std::fs::read_to_string(port.join(file)).unwrap_or_default();
            read("state").contains(" ACTIVE").then_some(())?;
            let network = Network {
                is_infiniband: read("link_layer").trim() == "InfiniBand",
                gigabits: read("rate").split([' ', '.']).next()?.parse().unwrap_or(0),
                subnet: (read("gids/0").split(':').take(4).collect(), read("sm_lid")),
            };
            let name = format!("{}:{}", card.file_name()?.display(), port.file_name()?.display());
            Some(Self { name, device: card.join("device"), network })
        };
        let of_card = |card: &PathBuf| -> Vec<_> {
            entries(card.join("ports")).iter().filter_map(|port| describe(card, port)).collect()
        };
        entries(cards).iter().flat_map(of_card).collect()
    }

    pub fn is_mellanox(&self) -> bool {
        let driver = self.device.join("driver").read_link().unwrap_or_default();
        driver.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"mlx"))
    }

    /// Whether it is Linux's Soft-RoCE, which runs on an Ethernet interface.
    pub fn is_soft_roce(&self) -> bool {
        self.device.with_file_name("parent").exists()
    }
}
