//! Which RDMA ports a rank uses, where the user has left that open.

use std::path::PathBuf;

use weft_backend::network::{Port, active_ports, nearest};

/// The nearest ports of the best network. A nearer port of another network is of no use: ranks on other sockets might
/// not reach it.
#[derive(Default)]
pub struct Nearest {
    pub count: usize,
    /// A value for `UCX_NET_DEVICES`. `None` if all ports of that network are equally near.
    pub devices: Option<String>,
}

impl Nearest {
    pub fn find() -> Self {
        Self::among(&active_ports(), nearest)
    }

    fn among(all: &[Port], nearest: impl Fn(&[PathBuf]) -> Vec<usize>) -> Self {
        let Some(best) = all.iter().map(|port| &port.network).max() else { return Self::default() };
        let ports: Vec<_> = all.iter().filter(|port| port.network == *best).collect();
        let near = nearest(&ports.iter().map(|port| port.device.clone()).collect::<Vec<_>>());
        let names: Vec<_> = near.iter().map(|place| ports[*place].name.as_str()).collect();
        Self { count: near.len(), devices: (near.len() < ports.len()).then(|| names.join(",")) }
    }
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
        Nearest::among(&Port::active_in(root.path()), |devices| vec![devices.len() - 1]).devices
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
