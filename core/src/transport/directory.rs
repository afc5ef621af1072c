//! Who the other processes are: the card that each one publishes, read when it is first needed.

use std::sync::Arc;

use hashbrown::HashMap;
use weft_backend::{Key, Peer};

use crate::launch::Launcher;
use crate::{Result, error};

/// The launcher's key for a rank's card.
const CARD: &str = "card";

/// All that is needed to reach a process.
#[derive(Clone)]
pub struct Card {
    pub key: Key,
    /// The same for the processes of one machine, whichever job they are in.
    pub machine: String,
    /// The credit that the process gives each peer.
    pub window: usize,
    /// The name and address of its backend for its own machine, and of the one for the network.
    pub near: Option<(String, Vec<u8>)>,
    pub far: Option<(String, Vec<u8>)>,
}

impl Card {
    /// Fields with their lengths in front. An absent backend has an empty name.
    pub fn encode(&self) -> Vec<u8> {
        let [near, far] = [&self.near, &self.far].map(|backend| backend.clone().unwrap_or_default());
        let window = (self.window as u64).to_le_bytes();
        let fields: [&[u8]; 7] =
            [&self.key.bytes, self.machine.as_bytes(), &window, near.0.as_bytes(), &near.1, far.0.as_bytes(), &far.1];
        fields.iter().flat_map(|field| [&(field.len() as u16).to_le_bytes()[..], field].concat()).collect()
    }

    /// Takes a card off the front.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let mut field = || {
            let (length, rest) = bytes.split_first_chunk()?;
            let (field, rest) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
            *bytes = rest;
            Some(field)
        };
        let key = Key { bytes: field()?.try_into().ok()? };
        let machine = str::from_utf8(field()?).ok()?.into();
        let window = u64::from_le_bytes(field()?.try_into().ok()?) as usize;
        let mut backend = || {
            let (name, address) = (str::from_utf8(field()?).ok()?, field()?);
            Some((!name.is_empty()).then(|| (name.into(), address.into())))
        };
        Some(Self { key, machine, window, near: backend()?, far: backend()? })
    }
}

pub struct Directory {
    own: Peer,
    own_card: Card,
    launcher: Arc<dyn Launcher>,
    /// The launcher's number for the machine of each rank of the job.
    nodes: Arc<[u32]>,
    /// Processes of other jobs.
    introduced: HashMap<Peer, Card>,
}

impl Directory {
    /// Publishes this rank's card, and waits until all have.
    pub fn exchange(own: Peer, own_card: Card, launcher: Arc<dyn Launcher>, nodes: Arc<[u32]>) -> Result<Self> {
        launcher.put(CARD, &own_card.encode())?;
        launcher.fence()?;
        Ok(Self { own, own_card, launcher, nodes, introduced: HashMap::new() })
    }

    pub fn own_card(&self) -> &Card {
        &self.own_card
    }

    pub fn card(&self, peer: Peer) -> Result<Card> {
        if peer == self.own {
            Ok(self.own_card.clone())
        } else if peer.is_sibling_of(self.own) && (peer.index() as usize) < self.nodes.len() {
            let card = Card::decode(&mut &self.launcher.get(peer.index(), CARD)?[..]);
            card.ok_or_else(|| error!(Other, "{peer} published a malformed address; do all ranks run the same Weft?"))
        } else {
            self.introduced.get(&peer).cloned().ok_or_else(|| error!(Other, "{peer} of another job is not known here"))
        }
    }

    /// The cards of these processes, end to end.
    pub fn cards_of(&self, peers: impl Iterator<Item = Peer>) -> Result<Vec<u8>> {
        Ok(peers.map(|peer| Ok(self.card(peer)?.encode())).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn add(&mut self, peer: Peer, card: Card) {
        self.introduced.insert(peer, card);
    }

    /// Whether a process with this card runs on this rank's machine.
    pub fn is_near(&self, peer: Peer, card: &Card) -> bool {
        if peer.is_sibling_of(self.own) {
            self.nodes[peer.index() as usize] == self.nodes[self.own.index() as usize]
        } else {
            card.machine == self.own_card.machine
        }
    }
}
