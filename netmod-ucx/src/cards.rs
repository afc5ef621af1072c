//! Which RDMA ports a rank uses, where the user has left that open.

use std::path::{Path, PathBuf};

use weft_backend::network::nearest;

const CARDS: &str = "/sys/class/infiniband";

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut entries: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect();
    entries.sort();
    entries
}

pub fn has_cards() -> bool {
    !entries(CARDS).is_empty()
}

struct Port {
    /// As UCX names it: `mlx5_0:1`.
    name: String,
    /// The card's PCI device in sysfs.
    device: PathBuf,
    /// The greater is the better. Ports that differ in this may lead to different networks.
    network: Network,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Network {
    is_infiniband: bool,
    gigabits: u32,
    /// Most subnets keep the default prefix, so the address of their manager has to tell them apart.
    subnet: (String, String),
}

fn active_ports(cards: &Path) -> Vec<Port> {
    let describe = |card: &Path, port: &Path| {
        let read = |file| std::fs::read_to_string(port.join(file)).unwrap_or_default();
        read("state").contains(" ACTIVE").then_some(())?;
        let network = Network {
            is_infiniband: read("link_layer").trim() == "InfiniBand",
            gigabits: read("rate").split([' ', '.']).next()?.parse().unwrap_or(0),
            subnet: (read("gids/0").split(':').take(4).collect(), read("sm_lid")),
        };
        let name = format!("{}:{}", card.file_name()?.display(), port.file_name()?.display());
        Some(Port { name, device: card.join("device"), network })
    };
    let of_card = |card: &PathBuf| -> Vec<_> {
        entries(card.join("ports")).iter().filter_map(|port| describe(card, port)).collect()
    };
    entries(cards).iter().flat_map(of_card).collect()
}

/// The nearest ports of the best network, as a value for `UCX_NET_DEVICES`. `None` if all its ports are equally near.
/// A nearer port of another network is of no use: ranks on other sockets might not reach it.
pub fn nearest_ports() -> Option<String> {
    choose(Path::new(CARDS), nearest)
}

fn choose(cards: &Path, nearest: impl Fn(&[PathBuf]) -> Vec<usize>) -> Option<String> {
    let all = active_ports(cards);
    let best = all.iter().map(|port| &port.network).max()?;
    let ports: Vec<_> = all.iter().filter(|port| port.network == *best).collect();
    let near = nearest(&ports.iter().map(|port| port.device.clone()).collect::<Vec<_>>());
    let names: Vec<_> = near.iter().map(|place| ports[*place].name.as_str()).collect();
    (near.len() < ports.len()).then(|| names.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The choice of a rank that is beside the last of these cards.
    fn choice(cards: &[(&str, &str, &str)]) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        for (number, (layer, rate, manager)) in cards.iter().enumerate() {
            let port = root.path().join(format!("mlx5_{number}/ports/1"));
            std::fs::create_dir_all(&port).unwrap();
            for (file, text) in [("state", "4: ACTIVE"), ("link_layer", layer), ("rate", rate), ("sm_lid", manager)] {
                std::fs::write(port.join(file), format!("{text}\n")).unwrap();
            }
        }
        choose(root.path(), |devices| vec![devices.len() - 1])
    }

    #[test]
    fn a_rank_takes_the_nearest_port_only_among_those_of_the_best_network() {
        let infiniband = ("InfiniBand", "100 Gb/sec (4X EDR)", "0x1");
        let (ethernet, slow) =
            (("Ethernet", "200 Gb/sec (4X HDR)", "0x0"), ("InfiniBand", "56 Gb/sec (4X FDR)", "0x1"));
        assert_eq!(choice(&[infiniband, infiniband]).as_deref(), Some("mlx5_1:1"));
        assert_eq!(choice(&[infiniband, infiniband, ethernet, slow]).as_deref(), Some("mlx5_1:1"));
        assert_eq!(choice(&[infiniband, ethernet]), None);
        assert_eq!(choice(&[infiniband, ("InfiniBand", infiniband.1, "0x7")]), None);
    }
}
