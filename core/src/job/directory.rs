//! How to reach other processes: the business card that each one publishes, read when it is first needed.

use std::sync::{Mutex, OnceLock};

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use weft_backend::Peer;

use super::Job;
use crate::sync::lock;
use crate::{Result, error};

/// The launcher's key for a rank's card.
const CARD: &str = "card";

/// The name and address of one VCI's backend for its own machine, and of the one for the network.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Addresses {
    pub intranode: Option<(String, Vec<u8>)>,
    pub internode: Option<(String, Vec<u8>)>,
}

/// All that is needed to reach a process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Card {
    pub key: [u8; 16],
    /// The same for the processes of one machine, whichever job they are in.
    pub machine: String,
    /// The credit that the process gives each peer at first.
    pub window: usize,
    pub addresses: Addresses,
}

#[derive(Default)]
pub struct Directory {
    own: OnceLock<Card>,
    /// Processes of other jobs.
    introduced: Mutex<HashMap<Peer, Card>>,
    /// The addresses of VCIs other than the first, by peer and VCI.
    further: Mutex<HashMap<(Peer, usize), Addresses>>,
}

impl Directory {
    pub fn introduce(&self, peer: Peer, card: Card) {
        lock(&self.introduced).insert(peer, card);
    }

    pub fn add_addresses(&self, vci: usize, peers: impl Iterator<Item = (Peer, Addresses)>) {
        lock(&self.further).extend(peers.map(|(peer, addresses)| ((peer, vci), addresses)));
    }
}

impl Job {
    /// Publishes the addresses of this rank's first VCI, and waits until all ranks have.
    pub fn exchange_cards(&self, key: [u8; 16], addresses: Addresses) -> Result<()> {
        let card = Card { key, machine: machine(), window: self.eager.first_window(), addresses };
        self.launcher.put(CARD, &encode(self.directory.own.get_or_init(|| card)))?;
        self.launcher.fence()
    }

    /// A process's card, with the addresses of one of its VCIs.
    pub fn card(&self, peer: Peer, vci: usize) -> Result<Card> {
        let unknown = || error!(Other, "the address of {peer} is not known here");
        let mut card = if peer == self.own {
            self.directory.own.get().cloned().ok_or_else(unknown)?
        } else if peer.is_sibling_of(self.own) && peer.index() < self.size {
            let card = postcard::from_bytes(&self.launcher.get(peer.index(), CARD)?);
            card.map_err(|_| error!(Other, "{peer} published a malformed address; do all ranks run the same Weft?"))?
        } else {
            lock(&self.directory.introduced).get(&peer).cloned().ok_or_else(unknown)?
        };
        if vci > 0 {
            card.addresses = lock(&self.directory.further).get(&(peer, vci)).cloned().ok_or_else(unknown)?;
        }
        Ok(card)
    }

    /// Whether a process with this card runs on this rank's machine.
    pub fn is_on_this_node(&self, peer: Peer, card: &Card) -> bool {
        if peer.is_sibling_of(self.own) {
            self.node_of(peer) == self.node_of(self.own)
        } else {
            self.directory.own.get().is_some_and(|own| own.machine == card.machine)
        }
    }
}

/// The bytes of a value that ranks exchange.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data can be serialised")
}

/// Processes with the same kernel and network namespace can reach each other's sockets, and so share memory.
fn machine() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
    format!("{} {}", boot.trim(), network.display())
}
