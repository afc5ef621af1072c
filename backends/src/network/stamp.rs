//! The bytes in front of every message on a network: the receiver's key, the sender, the message's number, and a
//! receipt for what has come the other way.

use bytemuck::{Pod, Zeroable};

use crate::{Key, Level, Order, Peer, PeerMap, Services};

/// The bytes of a [`Stamp`].
pub const STAMP: usize = size_of::<Stamp>();

/// What the next message to one peer begins with.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Stamp {
    key: [u8; 16],
    from: u64,
    number: u32,
    /// [`Receipts::ours`], at the sender.
    pub receipt: u32,
}

impl Stamp {
    /// `key` is that of the receiver's job.
    pub fn new(own: Peer, key: Key) -> Self {
        Self { key: key.bytes, from: own.0, number: 0, receipt: 0 }
    }

    /// Stamps a message, and moves on to the next number.
    #[inline]
    pub fn press(&mut self, message: &mut [u8]) {
        message[..STAMP].copy_from_slice(bytemuck::bytes_of(self));
        self.number = self.number.wrapping_add(1);
    }
}

/// Counts of bytes, stamps included, wrapping around. A sender learns from them that its socket has room.
#[derive(Clone, Copy, Default)]
pub struct Receipts {
    /// What has come from the peer.
    pub ours: u32,
    /// What the peer last said it has had from this rank.
    pub theirs: u32,
}

/// Lets in the messages that show this job's key, in each sender's order.
pub struct Gate {
    services: Services,
    key: u128,
    senders: PeerMap<(Order, Receipts)>,
    has_warned: bool,
}

impl Gate {
    pub fn new(services: &Services) -> Self {
        let (key, senders) =
            (u128::from_ne_bytes(services.key().bytes), PeerMap::new(services.own(), services.job_size()));
        Self { services: services.clone(), key, senders, has_warned: false }
    }

    /// Calls `deliver` for each message whose turn has come. A stranger's is dropped.
    #[inline]
    pub fn admit(&mut self, message: &[u8], mut deliver: impl FnMut(Peer, &[u8])) {
        let parts = message.split_at_checked(STAMP).map(|(stamp, body)| (bytemuck::pod_read_unaligned(stamp), body));
        let Some((stamp, body)) = parts.filter(|(stamp, _): &(Stamp, _)| u128::from_ne_bytes(stamp.key) == self.key)
        else {
            return self.turn_away();
        };
        let from = Peer(stamp.from);
        let (order, receipts) = self.senders.get_or_insert_with(from, Default::default);
        *receipts = Receipts { ours: receipts.ours.wrapping_add(message.len() as u32), theirs: stamp.receipt };
        order.accept(stamp.number, body, |body| deliver(from, body));
    }

    /// The counts for a peer.
    #[inline]
    pub fn receipts(&self, peer: Peer) -> Receipts {
        self.senders.get(peer).map(|(_, receipts)| *receipts).unwrap_or_default()
    }

    #[cold]
    fn turn_away(&mut self) {
        if !std::mem::replace(&mut self.has_warned, true) {
            self.services.log(Level::Warn, "dropping messages from a process that has not shown this job's key");
        }
    }
}
