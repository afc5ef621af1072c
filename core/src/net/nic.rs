//! Uses of the netmod beside messages: its atomics on this node, and extra endpoints. Those are further instances, each
//! on the network card that a channel has named. They carry nothing but puts, and stay open to the end.

use std::sync::Arc;

use hashbrown::HashMap;
use weft_backend::instance::Identity;
use weft_backend::settings::NIC;
use weft_backend::table::FEATURE_REMOTE_MEMORY;
use weft_backend::{Key, Level, Peer};

use super::Transport;
use crate::job::Card;
use crate::op::Link;
use crate::{Result, error};

/// Every one is polled at each turn of progress.
const MOST: usize = 16;

pub struct Endpoint {
    nic: Option<String>,
    link: Link,
    /// The address under which each peer was connected.
    peers: HashMap<Peer, Vec<u8>>,
}

impl Transport {
    pub fn netmod(&self) -> Result<Link> {
        self.links()[1].ok_or_else(|| error!(Other, "no netmod is open"))
    }

    /// Connects the netmod, for its atomics, to this rank or to one whose messages go through shared memory.
    pub fn connect_netmod(&mut self, peer: Peer, card: &Card) -> Result<()> {
        let address = if peer == self.job.own() { self.addresses() } else { &card.addresses }.internode.clone();
        let (_, address) = address.ok_or_else(|| error!(Other, "{peer} has no netmod"))?;
        Ok(self.backend(self.netmod()?).connect(peer, &address, Key { bytes: card.key })?)
    }

    /// The extra endpoint on this card, or on the default one. `None` if the VCI has no netmod.
    pub fn endpoint_on(&mut self, nic: Option<&str>) -> Result<Option<Link>> {
        let ([_, Some(netmod)], Some(membership)) = (self.links(), self.job.membership()) else { return Ok(None) };
        if let Some(endpoint) = self.endpoints.iter().find(|endpoint| endpoint.nic.as_deref() == nic) {
            return Ok(Some(endpoint.link));
        } else if self.endpoints.len() == MOST {
            return Err(error!(Other, "channels have named {MOST} cards, which is the limit"));
        }
        let mut settings = self.job.settings().clone();
        nic.map(|nic| settings.set(NIC.name, nic)).transpose().map_err(|cause| error!(InfoValue, "{cause}"))?;
        let identity = Identity { settings: Arc::new(settings), ..membership.identity.clone() };
        let instance = self.backend(netmod).open_another(identity)?;
        if let Some(nic) = nic.filter(|_| !instance.capabilities().has(FEATURE_REMOTE_MEMORY)) {
            let why = "the netmod has no remote memory there, so the channel's data goes with the rank's messages";
            self.job.log(Level::Warn, format_args!("MPIX_Channel_create: `nic` {nic:?} has no effect: {why}"));
        }
        let link = self.add(instance);
        self.endpoints.push(Endpoint { nic: nic.map(str::to_owned), link, peers: HashMap::new() });
        Ok(Some(link))
    }

    /// False if the endpoint already reaches another one of that peer, for a backend knows a peer by one address.
    pub fn connect_endpoint(&mut self, link: Link, peer: Peer, address: &[u8]) -> Result<bool> {
        let Some(endpoint) = self.endpoints.iter_mut().find(|endpoint| endpoint.link == link) else { return Ok(false) };
        if let Some(known) = endpoint.peers.get(&peer) {
            return Ok(known == address);
        }
        endpoint.peers.insert(peer, address.into());
        // A job has one key, so the launcher need not be asked.
        let keeper = if peer.is_sibling_of(self.job.own()) { self.job.own() } else { peer };
        let key = Key { bytes: self.job.card(keeper, 0)?.key };
        self.backend(link).connect(peer, address, key)?;
        Ok(true)
    }
}
