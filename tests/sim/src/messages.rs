//! The required calls: messages that take time, fill their channel, and may need their sender to poll.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::RawFd;
use std::ptr::with_exposed_provenance;

use weft_backend::table::FEATURE_DEATH_NOTICE;
use weft_backend::{Events, Key, Outcome, Peer, Result, Sleep};

use crate::system::Descriptor;
use crate::world::{Place, World};

/// What `poll` has to do.
pub enum Work {
    Message {
        from: Place,
        bytes: Vec<u8>,
    },
    /// Send the oldest message that is held for this rank.
    Release(u32),
    Completed(u64),
    Lost(Place),
}

/// The address and length of a body that is sent in place. It is read as late as may be.
pub type Body = (usize, usize);

/// One backend's dealings with one connected peer.
#[derive(Default)]
pub struct Channel {
    peer: Place,
    /// Committed, and not yet delivered.
    unread: usize,
    /// `reserve` was busy for that reason.
    full: bool,
    /// Committed with `Started`. They are lost if the sender stops polling.
    held: VecDeque<(Vec<u8>, Option<Body>)>,
    /// When the last message arrives.
    last_arrival: u64,
    /// When the last put becomes visible.
    pub last_put: u64,
    /// The same for those that later messages must stay behind.
    pub last_ordered_put: u64,
    /// Whether the peer's memory is out of reach.
    pub refuses: bool,
}

/// One instance of a backend.
#[derive(Default)]
pub struct Port {
    pub place: Place,
    descriptor: RawFd,
    pub open: bool,
    /// Who opened it, and the key that peers must show.
    pub owner: Option<(Peer, Key)>,
    work: VecDeque<Work>,
    channels: BTreeMap<u32, Channel>,
    /// Between `arm` and the next `poll`.
    armed: bool,
    /// Its descriptor is readable.
    pub rung: bool,
}

impl World {
    pub fn open(&mut self, side: usize, owner: Peer, key: Key) -> Place {
        let rank = owner.index();
        let place = Place { rank, side, instance: self.ports[rank as usize].len() };
        let descriptor = self.open_descriptor(Descriptor::Backend(place));
        self.ports[rank as usize].push(Port {
            place,
            descriptor,
            open: true,
            owner: Some((owner, key)),
            ..Port::default()
        });
        place
    }

    /// The instance of a rank that this one is connected to.
    pub fn far_end(&mut self, own: Place, peer: u32) -> Result<Place> {
        if peer == own.rank { Ok(own) } else { Ok(self.channel(own, peer)?.peer) }
    }

    pub fn channel(&mut self, own: Place, peer: u32) -> Result<&mut Channel> {
        self.port(own).channels.get_mut(&peer).ok_or_else(|| format!("rank {peer} was never connected").into())
    }

    fn identity(&mut self, place: Place) -> Peer {
        self.port(place).owner.expect("only a rank that has opened is heard of").0
    }

    pub fn connect(&mut self, own: Place, peer: Place, key: Key) -> Result<()> {
        let rank = peer.rank;
        if self.port(peer).place != peer || self.port(peer).owner.is_none_or(|(_, theirs)| theirs != key) {
            return Err(format!("that is not the address and the key of rank {rank}").into());
        }
        let refuses = self.chance(self.fabric(own).refused);
        if self.port(own).channels.insert(rank, Channel { peer, refuses, ..Channel::default() }).is_some() {
            return Err(format!("rank {rank} was connected twice").into());
        }
        if self.seat(rank).dead {
            self.notify_of_death(own, peer);
        }
        Ok(())
    }

    pub fn ring(&mut self, place: Place) {
        self.port(place).rung = true;
        self.unblock(place.rank);
    }

    /// Rings only a rank that has armed, which is all that `wake` promises.
    pub fn wake(&mut self, place: Place) {
        if self.port(place).armed {
            self.ring(place);
        }
    }

    pub fn give(&mut self, place: Place, work: Work) {
        if self.port(place).open {
            self.port(place).work.push_back(work);
            self.ring(place);
        }
    }

    /// Whether a call is busy for no reason, which soon clears.
    pub fn is_busy(&mut self, own: Place) -> bool {
        let busy = self.chance(self.fabric(own).busy);
        if busy {
            self.soon(own, move |world| world.ring(own));
        }
        busy
    }

    pub fn has_room(&mut self, own: Place, peer: u32, length: usize) -> Result<bool> {
        let (depth, longest) = (self.fabric(own).depth, self.fabric(own).can.max_message);
        if !(1..=longest).contains(&length) {
            return Err(format!("`reserve` was asked for {length} bytes, and max_message is {longest}").into());
        }
        let channel = self.channel(own, peer)?;
        channel.full = channel.unread >= depth;
        Ok(!channel.full && !self.is_busy(own))
    }

    pub fn commit(&mut self, own: Place, peer: u32, bytes: Vec<u8>, body: Option<Body>) -> Result<Outcome> {
        self.note((bytes.len() as u64) << 32 | u64::from(peer));
        let started = self.chance(self.fabric(own).started);
        let channel = self.channel(own, peer)?;
        channel.unread += 1;
        if started || body.is_some() || !channel.held.is_empty() {
            channel.held.push_back((bytes, body));
            self.soon(own, move |world| world.give(own, Work::Release(peer)));
            return Ok(Outcome::Started);
        }
        self.transmit(own, peer, bytes).map(|()| Outcome::Done)
    }

    fn transmit(&mut self, own: Place, peer: u32, bytes: Vec<u8>) -> Result<()> {
        let &mut Channel { last_arrival, last_ordered_put, .. } = self.channel(own, peer)?;
        let arrival = self.arrival(own).max(last_arrival).max(last_ordered_put);
        self.channel(own, peer)?.last_arrival = arrival;
        let to = self.channel(own, peer)?.peer;
        self.at(arrival, move |world| world.give(to, Work::Message { from: own, bytes }));
        Ok(())
    }

    /// True if it did anything.
    pub fn poll(&mut self, own: Place, events: &mut Events<'_>) -> Result<bool> {
        let port = self.port(own);
        (port.armed, port.rung) = (false, false);
        let waiting = port.work.len();
        if waiting == 0 {
            return Ok(false);
        }
        for _ in 0..self.rng.usize(1..=waiting) {
            match self.port(own).work.pop_front().expect("it was counted") {
                Work::Message { from, bytes } => {
                    let channel = self.channel(from, own.rank)?;
                    channel.unread -= 1;
                    if std::mem::take(&mut channel.full) {
                        self.ring(from);
                    }
                    if !events.message(self.identity(from), &bytes) && self.rng.bool() {
                        break;
                    }
                }
                Work::Release(peer) => {
                    let held = &mut self.channel(own, peer)?.held;
                    let ((mut bytes, body), last) = (held.pop_front().expect("each has one release"), held.is_empty());
                    if let Some((address, length)) = body.filter(|_| !self.seat(peer).dead) {
                        // SAFETY: the core keeps the body until `drained` or `lost`.
                        bytes.extend(unsafe {
                            std::slice::from_raw_parts(with_exposed_provenance::<u8>(address), length)
                        });
                    }
                    self.transmit(own, peer, bytes)?;
                    if last {
                        let peer = self.far_end(own, peer)?;
                        events.drained(self.identity(peer));
                    }
                }
                Work::Completed(token) => events.completed(token),
                Work::Lost(peer) => events.lost(self.identity(peer), "it died"),
            }
        }
        Ok(true)
    }

    pub fn arm(&mut self, own: Place) -> Sleep {
        let wakes = self.fabric(own).wakes;
        let port = self.port(own);
        if port.rung || !port.work.is_empty() {
            return Sleep::Pending;
        }
        port.armed = true;
        if wakes { Sleep::On(port.descriptor) } else { Sleep::Unsupported }
    }

    pub fn close(&mut self, own: Place) {
        let port = self.port(own);
        (port.open, port.armed, port.rung) = (false, false, false);
        port.work.clear();
        self.memory.forget(own);
    }

    pub fn announce_death(&mut self, dead: u32) {
        let ports = self.ports.iter().flatten();
        let links: Vec<_> = ports.filter_map(|port| Some((port.place, port.channels.get(&dead)?.peer))).collect();
        links.into_iter().for_each(|(own, dead)| self.notify_of_death(own, dead));
    }

    fn notify_of_death(&mut self, own: Place, dead: Place) {
        if self.fabric(own).can.has(FEATURE_DEATH_NOTICE) {
            self.soon(own, move |world| world.give(own, Work::Lost(dead)));
        }
    }
}
