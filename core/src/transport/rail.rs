//! Further instances of the netmod, each on the network card that a channel has named. They stay open to the end.

use std::sync::Arc;

use hashbrown::HashMap;
use weft_backend::Peer;
use weft_backend::instance::Identity;
use weft_backend::settings::NIC;

use super::{Link, Transport};
use crate::{Result, error};

/// Every one is polled at each turn of progress.
const MOST_RAILS: usize = 16;

pub struct Rail {
    nic: Option<String>,
    link: Link,
    /// The address under which each peer was connected.
    peers: HashMap<Peer, Vec<u8>>,
}

impl Transport {
    /// The second instance on this card, or on the default one. `None` if the rank has no netmod.
    pub fn rail(&mut self, nic: Option<&str>) -> Result<Option<Link>> {
        let [_, Some(far)] = self.links() else { return Ok(None) };
        if let Some(rail) = self.rails.iter().find(|rail| rail.nic.as_deref() == nic) {
            return Ok(Some(rail.link));
        } else if self.rails.len() == MOST_RAILS {
            return Err(error!(Other, "channels have named {MOST_RAILS} cards, which is the limit"));
        }
        let mut settings = (*self.identity.settings).clone();
        nic.map(|nic| settings.set(NIC.name, nic)).transpose().map_err(|cause| error!(InfoValue, "{cause}"))?;
        let identity = Identity { settings: Arc::new(settings), ..self.identity.clone() };
        let instance = self.backend(far).open_another(identity)?;
        let link = Link(self.backends.len() as u8);
        self.backends.push(instance);
        self.rails.push(Rail { nic: nic.map(str::to_owned), link, peers: HashMap::new() });
        Ok(Some(link))
    }

    /// False if the instance already reaches another instance of that peer, for a backend knows a peer by one address.
    pub fn connect_rail(&mut self, link: Link, peer: Peer, address: &[u8]) -> Result<bool> {
        let Some(rail) = self.rails.iter_mut().find(|rail| rail.link == link) else { return Ok(false) };
        if let Some(known) = rail.peers.get(&peer) {
            return Ok(known == address);
        }
        rail.peers.insert(peer, address.into());
        let key = self.directory.card(peer)?.key;
        self.backend(link).connect(peer, address, key)?;
        Ok(true)
    }
}
