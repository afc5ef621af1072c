//! A trailer on each message, by which its receiver tells whether it is whole, in its turn, and from whom it is said to be.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytemuck::{Pod, Zeroable};
use hashbrown::HashMap;

use super::Broken;
use crate::Peer;

pub(super) const SEAL: usize = size_of::<Seal>();
/// Ends the address of a rank that seals its messages.
pub(super) const MARK: &[u8] = b"\0sealed";

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Seal {
    from: u64,
    /// Among the messages of this pair.
    number: u32,
    checksum: u32,
}

fn checksum(from: u64, to: Peer, number: u32, body: &[u8]) -> u32 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((from, to, number, body)) as u32
}

pub(super) struct Seals {
    own: Peer,
    sent: HashMap<Peer, u32>,
    received: HashMap<Peer, u32>,
}

impl Seals {
    pub fn new(own: Peer) -> Self {
        Self { own, sent: HashMap::new(), received: HashMap::new() }
    }

    /// Writes the last [`SEAL`] bytes of the next message to that peer.
    pub fn seal(&self, to: Peer, message: &mut [u8]) {
        let (body, seal) = message.split_at_mut(message.len() - SEAL);
        let (from, number) = (self.own.0, self.sent.get(&to).copied().unwrap_or(0));
        seal.copy_from_slice(bytemuck::bytes_of(&Seal { from, number, checksum: checksum(from, to, number, body) }));
    }

    /// The backend has taken that message.
    pub fn count(&mut self, to: Peer) {
        let sent = self.sent.entry(to).or_default();
        *sent = sent.wrapping_add(1);
    }

    /// Returns the length of the message without its seal.
    pub fn open(&mut self, from: Peer, message: &[u8]) -> Result<usize, Broken> {
        let next = self.received.entry(from).or_default();
        let due = std::mem::replace(next, next.wrapping_add(1));
        let parts = message.split_last_chunk::<SEAL>().map(|(body, seal)| (body, bytemuck::cast::<_, Seal>(*seal)));
        match parts.filter(|(body, seal)| seal.checksum == checksum(seal.from, self.own, seal.number, body)) {
            None => {
                let length = message.len();
                Err(("whole", format!("lent {length} bytes as message {due} from {from}, which are not what was sent")))
            }
            Some((_, seal)) if seal.from != from.0 => Err((
                "peers",
                format!("named {from} ({:#x}) as the sender of a message from {}", from.0, Peer(seal.from)),
            )),
            Some((_, Seal { number, .. })) if number != due => {
                Err(("order", format!("lent message {number} from {from}, where message {due} was due")))
            }
            Some((body, _)) => Ok(body.len()),
        }
    }
}
