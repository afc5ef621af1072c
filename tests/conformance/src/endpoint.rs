//! An open instance under test. It numbers the messages of each pair, and checks all that `poll` reports.
//!
//! The instances of a case that can reach each other are numbered by their places in one list of cards. Where each
//! process has one instance, its place is its rank.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_backend::instance::{Identity, Instance, Listener};
use weft_backend::table::{HEAD, STARTED};
use weft_backend::{Capabilities, Key, Peer};

use crate::case::{Verdict, ensure};
use crate::data::{difference, fill, same, scramble, spoil};
use crate::stage::Stage;
use crate::wait::{self, Wait, Waiter};
use crate::{Rule, Violation};

/// What is needed to connect to an instance.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    pub peer: u64,
    pub key: [u8; 16],
    pub address: Vec<u8>,
}

#[derive(Default)]
pub struct Directory {
    pub cards: Vec<Card>,
    /// Of two cards with one identity, the first.
    places: BTreeMap<Peer, u32>,
}

impl Directory {
    pub fn new(cards: Vec<Card>) -> Arc<Self> {
        let places = cards.iter().enumerate().rev().map(|(place, card)| (Peer(card.peer), place as u32)).collect();
        Arc::new(Self { cards, places })
    }
}

/// This instance's dealings with one other.
#[derive(Default)]
struct Link {
    connected: bool,
    sent: u32,
    received: u32,
    unread: VecDeque<Vec<u8>>,
}

/// What `poll` has reported, and has yet to.
#[derive(Default)]
pub struct Heard {
    pub undrained: BTreeSet<Peer>,
    pub in_flight: BTreeSet<u64>,
    pub lost: BTreeMap<Peer, String>,
    /// Each message asks `poll` to return.
    pub impatient: bool,
    /// The messages that the backend may still be reading in place.
    lent: BTreeMap<Peer, Vec<Vec<u8>>>,
    directory: Arc<Directory>,
    links: BTreeMap<u32, Link>,
    stranger: Option<Peer>,
    stray_token: Option<u64>,
    events: u64,
}

impl Listener for Heard {
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        self.events += 1;
        match self.directory.places.get(&from) {
            Some(place) => self.links.entry(*place).or_default().unread.push_back(bytes.into()),
            None => self.stranger = Some(from),
        }
        !self.impatient
    }

    fn drained(&mut self, peer: Peer) {
        self.events += u64::from(self.undrained.remove(&peer));
        self.lent.remove(&peer).into_iter().flatten().for_each(|mut message| spoil(&mut message));
    }

    fn completed(&mut self, token: u64) {
        self.events += 1;
        if !self.in_flight.remove(&token) {
            self.stray_token = Some(token);
        }
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.events += u64::from(self.lost.insert(peer, cause.into()).is_none());
    }
}

/// What messages hold.
#[derive(Clone, Copy)]
pub enum Content {
    /// Their number in their pair, as far as that fits, and then bytes that depend on it, the pair and this salt.
    Numbered(u64),
    /// One byte throughout.
    Plain(u8),
}

impl Content {
    fn label(salt: u64, from: u32, to: u32, number: u32) -> u64 {
        scramble(salt << 48 | u64::from(from) << 24 | u64::from(to)) ^ u64::from(number)
    }

    fn write(self, from: u32, to: u32, number: u32, bytes: &mut [u8]) {
        match self {
            Self::Plain(byte) => bytes.fill(byte),
            Self::Numbered(salt) => {
                let (head, rest) = bytes.split_at_mut(bytes.len().min(4));
                head.copy_from_slice(&number.to_le_bytes()[..head.len()]);
                fill(Self::label(salt, from, to, number), rest);
            }
        }
    }

    fn is(self, from: u32, to: u32, number: u32, bytes: &[u8]) -> bool {
        let (head, rest) = bytes.split_at(bytes.len().min(4));
        match self {
            Self::Plain(byte) => bytes.iter().all(|it| *it == byte),
            Self::Numbered(salt) => {
                number.to_le_bytes().starts_with(head)
                    && difference(Self::label(salt, from, to, number), rest).is_none()
            }
        }
    }
}

pub struct Endpoint<'a> {
    pub stage: &'a Stage<'a>,
    /// Only [`Endpoint::close`] closes it. If a failing rank did, its peers could report that before the true cause.
    pub backend: ManuallyDrop<Instance>,
    pub can: Capabilities,
    pub card: Card,
    pub place: u32,
    pub heard: Heard,
    pub wait: Wait,
    pub content: Content,
    /// Peers may have closed or died by now.
    pub peers_may_leave: bool,
    pub(crate) waiter: Waiter,
    /// Holds a message that goes by the table's `send`.
    scratch: Vec<u8>,
}

impl Stage<'_> {
    /// Opens the backend on every rank.
    pub fn join(&self) -> Verdict<Endpoint<'_>> {
        self.join_as(self.identity.clone())
    }

    pub fn join_as(&self, identity: Identity) -> Verdict<Endpoint<'_>> {
        let mut end = self.open(identity)?;
        self.introduce(std::slice::from_mut(&mut end))?;
        Ok(end)
    }

    /// Opens an instance for each identity, all of which can reach those of the other ranks.
    pub fn join_many(&self, identities: impl IntoIterator<Item = Identity>) -> Verdict<Vec<Endpoint<'_>>> {
        let mut ends = identities.into_iter().map(|identity| self.open(identity)).collect::<Verdict<Vec<_>>>()?;
        self.introduce(&mut ends)?;
        Ok(ends)
    }

    /// Gives these instances their places, in the order of the ranks, and the cards of all.
    pub fn introduce(&self, ends: &mut [Endpoint<'_>]) -> Verdict {
        let cards = self.exchange_idly(&ends.iter().map(|end| end.card.clone()).collect::<Vec<_>>())?;
        let first = cards[..self.rank as usize].iter().map(Vec::len).sum::<usize>() as u32;
        let directory = Directory::new(cards.concat());
        (first..).zip(ends).for_each(|(place, end)| end.learn(place, &directory));
        Ok(())
    }

    /// Opens the backend here alone. The endpoint knows no cards.
    pub fn open(&self, identity: Identity) -> Verdict<Endpoint<'_>> {
        let (peer, key) = (identity.own.0, identity.key.bytes);
        let opened = Instance::open(&self.plugin, identity).and_then(|mut backend| Ok((backend.address()?, backend)));
        let (address, backend) = opened.map_err(|cause| Violation::from(cause).or_rule(Rule::Open))?;
        self.venue.advance();
        Ok(Endpoint {
            stage: self,
            can: *backend.capabilities(),
            backend: ManuallyDrop::new(backend),
            card: Card { peer, key, address },
            place: 0,
            heard: Heard::default(),
            wait: Wait::Polling,
            content: Content::Numbered(0),
            peers_may_leave: false,
            waiter: Waiter::default(),
            scratch: Vec::new(),
        })
    }
}

impl Endpoint<'_> {
    pub fn learn(&mut self, place: u32, directory: &Arc<Directory>) {
        (self.place, self.heard.directory) = (place, directory.clone());
    }

    pub fn cards(&self) -> &[Card] {
        &self.heard.directory.cards
    }

    /// How many instances there are.
    pub fn places(&self) -> u32 {
        self.cards().len() as u32
    }

    /// The peer at that place, which is connected on first use.
    pub fn peer(&mut self, place: u32) -> Verdict<Peer> {
        let card = &self.heard.directory.cards[place as usize];
        if place != self.place && !self.heard.links.get(&place).is_some_and(|link| link.connected) {
            self.connect(place, card.key)?;
        }
        Ok(Peer(self.cards()[place as usize].peer))
    }

    /// Connects with this key, be it the right one or not.
    pub fn connect(&mut self, place: u32, key: [u8; 16]) -> Verdict {
        let Card { peer, mut address, .. } = self.cards()[place as usize].clone();
        self.heard.links.entry(place).or_default().connected = true;
        self.backend.connect(Peer(peer), &address, Key { bytes: key })?;
        spoil(&mut address);
        Ok(())
    }

    /// True if it reported anything.
    pub fn poll(&mut self) -> Verdict<bool> {
        let (events, in_flight) = (self.heard.events, self.heard.in_flight.len());
        self.backend.poll(&mut self.heard)?;
        let Heard { stray_token, stranger, lost, .. } = &self.heard;
        let (token, Peer(from)) = (stray_token.unwrap_or(0), stranger.unwrap_or(Peer(0)));
        ensure!(Rule::Tokens => stray_token.is_none(), "the token {token:#x} was completed, and was not in flight");
        ensure!(Rule::Peers => stranger.is_none(), "a message came from {from:#x}, which is no rank's identity");
        if let Some((peer, cause)) = lost.first_key_value() {
            ensure!(Rule::Death => self.peers_may_leave, "{peer} is alive, and was reported lost: {cause}");
        }
        if self.heard.in_flight.len() < in_flight {
            self.stage.venue.advance();
        }
        Ok(self.heard.events != events)
    }

    /// Gives each rank every rank's note, and serves the backend meanwhile.
    pub fn exchange<T: Serialize + DeserializeOwned>(&mut self, note: &T) -> Verdict<Vec<T>> {
        self.stage.exchange(note, || self.meet())
    }

    /// Writes the next message to that place, for a caller that sends it and then calls [`Endpoint::count_sent`].
    pub fn composer(&self, to: u32) -> impl Fn(&mut [u8]) + Send + use<> {
        let (content, from, number) = (self.content, self.place, self.sent(to));
        move |bytes| content.write(from, to, number, bytes)
    }

    pub fn count_sent(&mut self, to: u32, is_done: bool) {
        self.heard.links.entry(to).or_default().sent += 1;
        if !is_done {
            self.heard.undrained.insert(Peer(self.cards()[to as usize].peer));
        }
        self.stage.venue.advance();
    }

    /// How many messages have gone to that place.
    pub fn sent(&self, to: u32) -> u32 {
        self.heard.links.get(&to).map_or(0, |link| link.sent)
    }

    /// How many messages from that place have been taken.
    pub fn received(&self, from: u32) -> u32 {
        self.heard.links.get(&from).map_or(0, |link| link.received)
    }

    /// Sends the next message in a loan of `reserved` bytes, unless the backend is busy.
    pub fn try_send_within(&mut self, to: u32, length: usize, reserved: usize) -> Verdict<bool> {
        let (peer, compose) = (self.peer(to)?, self.composer(to));
        let Some(room) = self.backend.reserve(peer, reserved)? else { return Ok(false) };
        compose(&mut room[..length]);
        room[length..].fill(0xee);
        let is_done = self.backend.commit(peer, length)?;
        self.count_sent(to, is_done);
        Ok(true)
    }

    /// Sends the next message by the table's `send`, unless the backend is busy.
    pub fn try_send_at_once(&mut self, to: u32, length: usize) -> Verdict<bool> {
        let (peer, compose) = (self.peer(to)?, self.composer(to));
        // The head is moved away from the body, which lies at an odd address.
        self.scratch.resize(self.scratch.len().max(length + 1), 0);
        let (message, mut head) = (&mut self.scratch[1..=length], [0; HEAD]);
        compose(message);
        head.swap_with_slice(&mut message[..HEAD]);
        // SAFETY: the instance is borrowed mutably, and both parts have their lengths.
        let status =
            unsafe { self.backend.sender().send(peer, head.as_ptr(), message[HEAD..].as_ptr(), length - HEAD) };
        spoil(&mut head);
        match status == STARTED && self.can.sends_in_place(length - HEAD) {
            true => self.heard.lent.entry(peer).or_default().push(std::mem::take(&mut self.scratch)),
            false => spoil(message),
        }
        Ok(self.backend.sent(status)?.map(|is_done| self.count_sent(to, is_done)).is_some())
    }

    /// Sends the next message, unless the backend is busy. As in the core, short ones often go by `send`.
    pub fn try_send(&mut self, to: u32, length: usize) -> Verdict<bool> {
        match (HEAD..4096).contains(&length) && scramble(self.sent(to).into()) >> 63 == 1 {
            true => self.try_send_at_once(to, length),
            false => self.try_send_within(to, length, length),
        }
    }

    pub fn send(&mut self, to: u32, length: usize) -> Verdict {
        self.until(format_args!("room for {length} bytes to rank {to}"), |end| end.try_send(to, length))
    }

    pub fn has_message(&self, from: u32) -> bool {
        self.heard.links.get(&from).is_some_and(|link| !link.unread.is_empty())
    }

    /// Takes the next message from that place, if it has come. It must be the one that was sent next, of this length.
    pub fn take(&mut self, from: u32, length: usize) -> Verdict<bool> {
        let Some(link) = self.heard.links.get_mut(&from) else { return Ok(false) };
        let Some(came) = link.unread.pop_front() else { return Ok(false) };
        let (number, content, to) = (link.received, self.content, self.place);
        link.received += 1;
        self.stage.venue.advance();
        if came.len() == length && content.is(from, to, number, &came) {
            return Ok(true);
        }
        let what = format_args!("message {number} from rank {from}");
        if let (Some(digits), Content::Numbered(_), 5..) = (came.first_chunk(), content, came.len()) {
            let other = u32::from_le_bytes(*digits);
            let is_other = other != number && content.is(from, to, other, &came);
            ensure!(!is_other, "{what} was due, and message {other} came");
        }
        let mut due = vec![0; length];
        content.write(from, to, number, &mut due);
        same(what, &came, &due).map(|()| true)
    }

    pub fn expect(&mut self, from: u32, length: usize) -> Verdict {
        let number = self.received(from);
        self.until(format_args!("message {number} from rank {from}"), |end| end.take(from, length))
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

    pub fn close(self) {
        drop(ManuallyDrop::into_inner(self.backend));
        self.stage.venue.advance();
    }

    /// Ends a case on every rank.
    pub fn finish(self) -> Verdict {
        finish(self.stage, vec![self])
    }
}

/// Ends a case on every rank. Nothing may have come that was not sent.
pub fn finish(stage: &Stage<'_>, mut ends: Vec<Endpoint<'_>>) -> Verdict {
    wait::until_each(&mut ends, "`drained`", |_, end| Ok(end.heard.undrained.is_empty()))?;
    wait::meet(stage, &mut ends)?;
    ends.iter_mut().for_each(|end| end.peers_may_leave = true);
    wait::meet(stage, &mut ends)?;
    for (from, Link { unread, .. }) in ends.iter().flat_map(|end| &end.heard.links) {
        ensure!(Rule::Order => unread.is_empty(), "{} more messages came from rank {from} than it sent", unread.len());
    }
    ends.into_iter().for_each(Endpoint::close);
    Ok(())
}
