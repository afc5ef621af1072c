//! An open backend under test. It numbers the messages of each pair, and checks all that `poll` reports.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Display;
use std::mem::ManuallyDrop;
use std::time::Duration;

use weft_backend::instance::{Identity, Instance, Listener};
use weft_backend::{Capabilities, Key, Outcome, Peer, Sleep};

use crate::case::{Verdict, ensure};
use crate::data::{pattern, same};
use crate::stage::Stage;
use crate::{Rule, Violation};

/// How long a rank watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_millis(50);
/// Polls without an event, after which a rank pauses for longer.
const EAGERNESS: u32 = 20;

/// What is needed to connect to a rank.
#[derive(Clone)]
pub struct Card {
    pub peer: Peer,
    pub key: Key,
    pub address: Vec<u8>,
}

/// What `poll` has reported, and has yet to.
#[derive(Default)]
pub struct Heard {
    pub messages: BTreeMap<Peer, VecDeque<Vec<u8>>>,
    pub undrained: BTreeSet<Peer>,
    pub in_flight: BTreeSet<u64>,
    pub lost: BTreeMap<Peer, String>,
    /// Each message asks `poll` to return.
    pub impatient: bool,
    stray_token: Option<u64>,
    events: u64,
}

impl Listener for Heard {
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        self.events += 1;
        self.messages.entry(from).or_default().push_back(bytes.into());
        !self.impatient
    }

    fn drained(&mut self, peer: Peer) {
        self.events += 1;
        self.undrained.remove(&peer);
    }

    fn completed(&mut self, token: u64) {
        self.events += 1;
        if !self.in_flight.remove(&token) {
            self.stray_token = Some(token);
        }
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.events += 1;
        self.lost.insert(peer, cause.into());
    }
}

/// How a rank waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Polling,
    /// Polls only when the backend says so.
    Sleeping,
}

pub struct Endpoint<'a> {
    pub stage: &'a Stage<'a>,
    /// Only [`Endpoint::close`] closes it. If a failing rank did, its peers could report that before the true cause.
    pub backend: ManuallyDrop<Instance>,
    pub can: Capabilities,
    pub cards: Vec<Card>,
    pub heard: Heard,
    pub wait: Wait,
    /// Peers may have closed or died by now.
    pub peers_may_leave: bool,
    own: u32,
    connected: Vec<bool>,
    sent: Vec<u32>,
    received: Vec<u32>,
    fruitless_polls: u32,
}

/// The message with this number among those of one pair. It begins with the number, as far as that fits.
fn message(from: u32, to: u32, number: u32, length: usize) -> Vec<u8> {
    let mut bytes = pattern(u64::from(number) << 16 | u64::from(from << 8 | to), length);
    bytes.iter_mut().zip(number.to_le_bytes()).for_each(|(byte, digit)| *byte = digit);
    bytes
}

impl Stage<'_> {
    /// Opens the backend on every rank.
    pub fn join(&self) -> Verdict<Endpoint<'_>> {
        self.join_as(self.identity.clone())
    }

    pub fn join_as(&self, identity: Identity) -> Verdict<Endpoint<'_>> {
        let (mut end, Card { peer, key, address }) = self.open(identity)?;
        for note in self.exchange(&[&peer.0.to_le_bytes()[..], &key.bytes, &address].concat(), || self.meet_idly())? {
            let (peer, bytes) = (Peer(u64::from_le_bytes(note[..8].try_into()?)), note[8..24].try_into()?);
            end.cards.push(Card { peer, key: Key { bytes }, address: note[24..].into() });
        }
        Ok(end)
    }

    /// Opens the backend here alone. The endpoint knows no cards.
    pub fn open(&self, identity: Identity) -> Verdict<(Endpoint<'_>, Card)> {
        let (peer, key, size) = (identity.own, identity.key, self.size as usize);
        let opened = Instance::open(&self.plugin, identity).and_then(|mut backend| Ok((backend.address()?, backend)));
        let (address, backend) =
            opened.map_err(|cause| Violation { rule: Some(Rule::Open), seen: cause.to_string() })?;
        let end = Endpoint {
            stage: self,
            can: *backend.capabilities(),
            backend: ManuallyDrop::new(backend),
            cards: Vec::new(),
            heard: Heard::default(),
            wait: Wait::Polling,
            peers_may_leave: false,
            own: peer.index(),
            connected: vec![false; size],
            sent: vec![0; size],
            received: vec![0; size],
            fruitless_polls: 0,
        };
        Ok((end, Card { peer, key, address }))
    }
}

impl Endpoint<'_> {
    /// The peer of that rank, which is connected on first use.
    pub fn peer(&mut self, rank: u32) -> Verdict<Peer> {
        let Card { peer, key, address } = &self.cards[rank as usize];
        if rank != self.own && !std::mem::replace(&mut self.connected[rank as usize], true) {
            self.backend.connect(*peer, address, *key)?;
        }
        Ok(*peer)
    }

    pub fn poll(&mut self) -> Verdict {
        let before = self.heard.events;
        self.backend.poll(&mut self.heard)?;
        self.fruitless_polls = if self.heard.events == before { self.fruitless_polls + 1 } else { 0 };
        let Heard { stray_token, lost, messages, .. } = &self.heard;
        let token = stray_token.unwrap_or(0);
        ensure!(Rule::Tokens => stray_token.is_none(), "the token {token:#x} was completed, and was not in flight");
        if let Some((peer, cause)) = lost.first_key_value() {
            ensure!(Rule::Death => self.peers_may_leave, "{peer} is alive, and was reported lost: {cause}");
        }
        for from in messages.keys() {
            let known = self.cards.iter().any(|card| card.peer == *from);
            ensure!(Rule::Peers => known, "a message came from {:#x}, which is no rank's identity", from.0);
        }
        Ok(())
    }

    fn poll_politely(&mut self) -> Verdict {
        if self.fruitless_polls > 0 {
            self.stage.venue.pause(self.fruitless_polls > EAGERNESS);
        }
        self.poll()
    }

    /// Waits until `ready`, and fails if the patience runs out.
    pub fn until(&mut self, what: impl Display, mut ready: impl FnMut(&mut Self) -> Verdict<bool>) -> Verdict {
        let venue = self.stage.venue;
        let (began, patience) = (venue.now(), venue.patience());
        while !ready(self)? {
            ensure!(venue.now() - began < patience, "{what} was awaited in vain for {patience:?}");
            self.poll_politely()?;
            if self.wait == Wait::Sleeping {
                if ready(self)? {
                    break;
                }
                if let Sleep::On(descriptor) = self.backend.arm()? {
                    if ready(self)? {
                        break;
                    }
                    // A sleeper gives up before the ranks that wait for it, so that the failure names the cause.
                    let limit = patience * 3 / 4;
                    let woken = venue.sleep_on(descriptor, limit);
                    ensure!(woken, "the descriptor stayed unreadable for {limit:?} while {what} was awaited");
                    self.fruitless_polls = 0;
                    self.poll()?;
                }
            }
        }
        Ok(())
    }

    pub fn poll_for(&mut self, time: Duration) -> Verdict {
        let end = self.stage.venue.now() + time;
        while self.stage.venue.now() < end {
            self.poll_politely()?;
        }
        Ok(())
    }

    /// Waits for all ranks, and polls meanwhile.
    pub fn meet(&mut self) -> Verdict {
        self.stage.venue.enter_fence();
        self.finish_meeting()
    }

    /// The rest of [`Endpoint::meet`], for a rank that has entered the fence.
    pub fn finish_meeting(&mut self) -> Verdict {
        while !self.stage.venue.has_passed_fence() {
            self.poll_politely()?;
        }
        Ok(())
    }

    /// Gives each rank every rank's note, and polls meanwhile.
    pub fn exchange(&mut self, note: &[u8]) -> Verdict<Vec<Vec<u8>>> {
        self.stage.exchange(note, || self.meet())
    }

    /// Sends the next message in a loan of `reserved` bytes, unless the backend is busy.
    pub fn try_send_within(&mut self, to: u32, length: usize, reserved: usize) -> Verdict<bool> {
        let peer = self.peer(to)?;
        let Some(room) = self.backend.reserve(peer, reserved)? else { return Ok(false) };
        room[..length].copy_from_slice(&message(self.own, to, self.sent[to as usize], length));
        room[length..].fill(0xee);
        self.sent[to as usize] += 1;
        if !self.backend.commit(peer, length)? {
            self.heard.undrained.insert(peer);
        }
        Ok(true)
    }

    pub fn try_send(&mut self, to: u32, length: usize) -> Verdict<bool> {
        self.try_send_within(to, length, length)
    }

    pub fn send(&mut self, to: u32, length: usize) -> Verdict {
        self.until(format_args!("room for {length} bytes to rank {to}"), |end| end.try_send(to, length))
    }

    pub fn has_message(&self, from: u32) -> bool {
        self.heard.messages.get(&self.cards[from as usize].peer).is_some_and(|queue| !queue.is_empty())
    }

    /// Takes the next message from that rank, which must be the one that it sent next, of this length.
    pub fn expect(&mut self, from: u32, length: usize) -> Verdict {
        let number = self.received[from as usize];
        self.received[from as usize] += 1;
        let what = format_args!("message {number} from rank {from}");
        self.until(what, |end| Ok(end.has_message(from)))?;
        let queue = self.heard.messages.entry(self.cards[from as usize].peer).or_default();
        let came = queue.pop_front().unwrap_or_default();
        if let Some(other) = came.first_chunk().map(|digits| u32::from_le_bytes(*digits)) {
            let is_other = other != number && came.len() > 4 && came == message(from, self.own, other, came.len());
            ensure!(!is_other, "{what} was due, and message {other} came");
        }
        same(what, &came, &message(from, self.own, number, length))
    }

    /// Waits until all that was committed will arrive without further calls.
    pub fn drain(&mut self) -> Verdict {
        self.until("`drained`", |end| Ok(end.heard.undrained.is_empty()))
    }

    /// Trades one message with that rank, so that whatever a backend sets up lazily exists.
    pub fn greet(&mut self, other: u32) -> Verdict {
        self.send(other, 8)?;
        self.expect(other, 8)?;
        self.drain()
    }

    /// Repeats a put, get, atomic or flush while it is busy. False if it was refused.
    pub fn try_start(
        &mut self,
        what: &str,
        token: u64,
        mut call: impl FnMut(&mut Instance) -> Verdict<Outcome>,
    ) -> Verdict<bool> {
        let mut outcome = Outcome::Busy;
        self.until(format_args!("the end of \"busy\" for {what}"), |end| {
            outcome = call(&mut end.backend)?;
            if outcome == Outcome::Started {
                end.heard.in_flight.insert(token);
            }
            Ok(outcome != Outcome::Busy)
        })?;
        Ok(outcome != Outcome::Refused)
    }

    /// Like [`Endpoint::try_start`], but a refusal skips the case.
    pub fn start(&mut self, what: &str, token: u64, call: impl FnMut(&mut Instance) -> Verdict<Outcome>) -> Verdict {
        if self.try_start(what, token, call)? { Ok(()) } else { Err(self.stage.refused(what)) }
    }

    /// Waits until all that [`Endpoint::start`] began is complete.
    pub fn complete(&mut self, what: &str) -> Verdict {
        self.until(format_args!("the completion of {what}"), |end| Ok(end.heard.in_flight.is_empty()))
    }

    pub fn close(self) {
        drop(ManuallyDrop::into_inner(self.backend));
    }

    /// Ends a case on every rank. Nothing may have come that was not sent.
    pub fn finish(mut self) -> Verdict {
        self.drain()?;
        self.meet()?;
        self.peers_may_leave = true;
        self.meet()?;
        for (from, queue) in &self.heard.messages {
            ensure!(Rule::Order => queue.is_empty(), "{} more messages came from {from} than it sent", queue.len());
        }
        self.close();
        Ok(())
    }
}
