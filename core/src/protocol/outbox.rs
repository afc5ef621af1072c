//! What this rank has to send to each peer, in one queue per peer, and the credit that goes with it.
//!
//! Frames leave in the order in which they were queued. A queued frame points to its data, which is copied only into
//! the backend's buffer; where a send is costly, the small frames at the head of a queue leave in one message.

use std::collections::VecDeque;
use std::ops::Range;

use smallvec::SmallVec;
use weft_backend::instance::{Instance, Sender};
use weft_backend::table::Capabilities;
use weft_backend::{Peer, PeerMap};

use super::wire::{HEADER, Header, kind};
use crate::datatype::{Buffer, copy};
use crate::request::table::Requests;
use crate::transport::{Link, Transport};
use crate::{Request, Result};

/// What an unexpected message costs its receiver beyond its bytes, so that empty ones need credit too.
const UPKEEP: usize = 160;
/// Data in pieces is cut into at least this many, so that both sides copy at once.
const PIECES: usize = 8;

/// A queued frame holds a body of up to this size without an allocation.
const HELD: usize = 48;

/// The credit that an eager message uses.
#[inline]
pub fn cost(length: usize) -> usize {
    length + UPKEEP
}

enum Body {
    Bytes(SmallVec<[u8; HELD]>),
    /// The part of the buffer that has not left; each frame takes a piece.
    Data {
        buffer: Buffer,
        rest: Range<usize>,
        piece: usize,
    },
}

/// One frame, or a run of frames that carry data.
pub struct Outgoing {
    header: Header,
    body: Body,
    /// A request, and how much it is counted down once all of this has left.
    settles: Option<(Request, usize)>,
}

impl Outgoing {
    #[inline(always)]
    pub fn control(header: Header, parts: &[&[u8]]) -> Self {
        let (length, mut room) = (parts.iter().map(|part| part.len()).sum(), [0; HELD]);
        let bytes = if length <= HELD {
            let mut filled = 0;
            for part in parts {
                // SAFETY: the parts add up to no more than the room.
                unsafe { copy::block(part.as_ptr(), room.as_mut_ptr().add(filled), part.len()) };
                filled += part.len();
            }
            SmallVec::from_buf_and_len(room, length)
        } else {
            parts.concat().into()
        };
        Self { header, body: Body::Bytes(bytes), settles: None }
    }

    pub fn data(header: Header, buffer: &Buffer, range: Range<usize>, route: &Route) -> Self {
        let most = (range.len() / PIECES).next_multiple_of(64).clamp(route.piece, route.largest_piece);
        // With pieces of one size, a backend that reuses its buffers in any order finds the same lines in the cache.
        let piece = match range.len() {
            length if length <= most || most == 0 => most,
            length => length.div_ceil(length.div_ceil(most)).next_multiple_of(64).min(most),
        };
        Self { header, body: Body::Data { buffer: buffer.clone(), rest: range, piece }, settles: None }
    }

    pub fn settling(self, request: Request, amount: usize) -> Self {
        Self { settles: Some((request, amount)), ..self }
    }

    /// The bytes of the next frame, and whether it is the last.
    fn next_frame(&self) -> (usize, bool) {
        match &self.body {
            Body::Bytes(bytes) => (HEADER + bytes.len(), true),
            Body::Data { rest, piece, .. } => (HEADER + rest.len().min(*piece), rest.len() <= *piece),
        }
    }

    #[inline(always)]
    fn write(&mut self, frame: &mut [u8]) {
        let body = &mut frame[HEADER..];
        match &mut self.body {
            // SAFETY: the frame was sized by `next_frame`.
            Body::Bytes(bytes) => unsafe {
                copy::block(bytes.as_ptr(), body.as_mut_ptr(), bytes.len().min(body.len()))
            },
            Body::Data { buffer, rest, .. } => {
                buffer.pack(rest.start, body);
                if self.header.kind == kind::DATA {
                    self.header.word = rest.start as u64;
                }
                rest.start += body.len();
            }
        }
        self.header.write(frame);
    }
}

/// How a peer is reached. Sizes are of payload.
#[derive(Clone, Copy, Default)]
pub struct Route {
    pub link: Link,
    /// Messages shorter than this go in one eager frame. 0 until the peer is connected.
    pub short: usize,
    pub eager_limit: usize,
    pub stream_limit: usize,
    pub remote_from: usize,
    pub split_from: usize,
    pub pack_limit: usize,
    piece: usize,
    pub largest_piece: usize,
}

/// This rank's dealings with one peer.
#[derive(Default)]
pub struct Account {
    pub route: Route,
    /// Messages shorter than this may pass the queue by: the route's `short`, or 0 while the peer is listed.
    pub at_once: usize,
    /// Of the route's backend, which outlives every account.
    pub sender: Sender,
    /// What this rank may still send eagerly.
    pub credit: usize,
    /// How much more of the peer's credit may come free before it is returned, and what that was when none was owed.
    /// Both are 0 until the first message.
    leeway: usize,
    instalment: usize,
    queue: VecDeque<Outgoing>,
    /// The turn of progress in which a message last left, and the bytes held back since.
    pub burst: (u64, usize),
    listed: bool,
    /// The backend holds bytes for the peer that still need polling.
    undrained: bool,
    /// What is settled when they have left.
    held: Vec<(Request, usize)>,
}

impl Account {
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.queue.is_empty()
    }

    #[inline]
    fn set_listed(&mut self, listed: bool) {
        (self.listed, self.at_once) = (listed, if listed { 0 } else { self.route.short });
    }

    /// How many frames, or runs of frames, wait to leave.
    pub fn backlog(&self) -> usize {
        self.queue.len()
    }
}

pub struct Outbox {
    accounts: PeerMap<Account>,
    /// The peers whose queues may hold frames.
    listed: Vec<Peer>,
    /// Credit goes back in amounts of this much.
    instalment: usize,
    /// How many peers are undrained.
    undrained: usize,
    /// How many messages have gone to backends.
    pub sent: u64,
}

impl Outbox {
    /// `window` is the credit that this rank gives each peer.
    pub fn new(own: Peer, job_size: u32, window: usize) -> Self {
        Self {
            accounts: PeerMap::new(own, job_size),
            listed: Vec::new(),
            instalment: window / 4,
            undrained: 0,
            sent: 0,
        }
    }

    #[inline]
    pub fn account(&mut self, peer: Peer) -> &mut Account {
        self.accounts.get_or_insert_with(peer, Account::default)
    }

    /// Finds only peers of this rank's job.
    #[inline]
    pub fn sibling(&mut self, peer: Peer) -> Option<&mut Account> {
        self.accounts.get_in_job(peer)
    }

    #[inline]
    pub fn existing(&mut self, peer: Peer) -> Option<&mut Account> {
        self.accounts.get_mut(peer)
    }

    /// The account of a peer, which is connected on first use.
    #[inline]
    pub fn connected(&mut self, peer: Peer, transport: &mut Transport) -> Result<&mut Account> {
        #[cold]
        fn connect(account: &mut Account, peer: Peer, transport: &mut Transport) -> Result<()> {
            let (link, window) = transport.connect(peer)?;
            let can = *transport.backend(link).capabilities();
            let eager_limit = transport.eager_limit.unwrap_or(can.eager_limit);
            let largest_piece = can.max_message.min(u32::MAX as usize) - HEADER;
            let piece = can.piece.min(largest_piece);
            let short = piece.min(eager_limit) + 1;
            let Capabilities { stream_limit, split_from, pack_limit, .. } = can;
            let remote_from = if transport.in_process { 0 } else { can.remote_from };
            account.route = Route {
                link,
                short,
                eager_limit,
                stream_limit,
                remote_from,
                split_from,
                pack_limit,
                piece,
                largest_piece,
            };
            account.sender = transport.backend(link).sender();
            account.credit += window;
            account.set_listed(account.listed);
            // An answer to an order may have been queued before there was a route to size its pieces.
            for outgoing in &mut account.queue {
                if let Body::Data { piece: unsized_piece @ 0, .. } = &mut outgoing.body {
                    *unsized_piece = piece;
                }
            }
            Ok(())
        }
        let account = self.account(peer);
        if account.route.short == 0 {
            connect(account, peer, transport)?;
        }
        Ok(account)
    }

    #[inline(always)]
    pub fn push(&mut self, peer: Peer, outgoing: Outgoing) {
        let account = self.account(peer);
        account.queue.push_back(outgoing);
        if !account.listed {
            account.set_listed(true);
            self.listed.push(peer);
        }
    }

    /// The last frame that is queued for a peer, if it holds its own bytes.
    pub fn last_control(&mut self, peer: Peer) -> Option<(&mut Header, &mut [u8])> {
        match self.existing(peer)?.queue.back_mut()? {
            Outgoing { header, body: Body::Bytes(bytes), .. } => Some((header, bytes)),
            _ => None,
        }
    }

    /// Like `push` of a control frame, for a caller that may call backends: if nothing is before it, it leaves at once.
    #[inline(always)]
    pub fn send_control(
        &mut self,
        peer: Peer,
        (header, body, key): (Header, &[u8], &[u8]),
        settles: Option<(Request, usize)>,
        transport: &mut Transport,
        requests: &mut Requests,
    ) -> Result<()> {
        let account = self.connected(peer, transport)?;
        let (backend, length) = (transport.backend(account.route.link), HEADER + body.len() + key.len());
        let at_once = account.is_clear() && account.route.pack_limit == 0;
        let Some(frame) = (if at_once { backend.reserve(peer, length)? } else { None }) else {
            self.push(peer, Outgoing { settles, ..Outgoing::control(header, &[body, key]) });
            return Ok(());
        };
        frame[HEADER..][..body.len()].copy_from_slice(body);
        if !key.is_empty() {
            frame[HEADER + body.len()..].copy_from_slice(key);
        }
        header.write(frame);
        self.sent += 1;
        if !backend.commit(peer, length)? {
            self.hold(peer, settles);
        } else if let Some((request, amount)) = settles {
            requests.settle(request, amount);
        }
        Ok(())
    }

    /// Notes that an eager message from `peer` takes no memory any more.
    #[inline(always)]
    pub fn release(&mut self, peer: Peer, length: usize) {
        if !self.release_quietly(peer, length) {
            self.release_in_general(peer, length);
        }
    }

    #[inline(never)]
    fn release_in_general(&mut self, peer: Peer, length: usize) {
        let (instalment, account) = (self.instalment, self.account(peer));
        let owed = account.instalment - account.leeway + cost(length);
        account.instalment = instalment;
        account.leeway = instalment.checked_sub(owed).unwrap_or(instalment);
        if owed > instalment {
            self.push(peer, Outgoing::control(Header::about(kind::CREDIT, Request::NULL, owed as u64), &[]));
        }
    }

    /// Like `release`, unless that would take more than a count.
    #[inline(always)]
    pub fn release_quietly(&mut self, peer: Peer, length: usize) -> bool {
        let Some(account) = self.accounts.get_in_job(peer) else { return false };
        account.leeway.checked_sub(cost(length)).map(|leeway| account.leeway = leeway).is_some()
    }

    #[inline]
    pub fn has_frames(&self) -> bool {
        !self.listed.is_empty()
    }

    /// Whether nothing that was sent needs this rank any more.
    pub fn is_drained(&self) -> bool {
        !self.has_frames() && self.undrained == 0
    }

    /// Counts a request down once the backend has let go of all that it holds for `peer`.
    pub fn hold(&mut self, peer: Peer, settles: Option<(Request, usize)>) {
        let account = self.account(peer);
        account.held.extend(settles);
        let newly = !std::mem::replace(&mut account.undrained, true);
        self.undrained += usize::from(newly);
    }

    pub fn drained(&mut self, peer: Peer, requests: &mut Requests) {
        let account = self.account(peer);
        for (request, amount) in account.held.drain(..) {
            requests.settle(request, amount);
        }
        let was = std::mem::take(&mut account.undrained);
        self.undrained -= usize::from(was);
    }

    /// Drops all that was meant for a peer that has gone in good order.
    pub fn forget(&mut self, peer: Peer, requests: &mut Requests) {
        let Account { queue, held, .. } = self.account(peer);
        held.extend(queue.drain(..).filter_map(|outgoing| outgoing.settles));
        self.drained(peer, requests);
    }

    /// Sends to every peer until its queue is empty or its backend is busy.
    #[inline(always)]
    pub fn flush(&mut self, transport: &mut Transport, requests: &mut Requests) -> Result<()> {
        if self.has_frames() { self.flush_listed(transport, requests) } else { Ok(()) }
    }

    fn flush_listed(&mut self, transport: &mut Transport, requests: &mut Requests) -> Result<()> {
        let mut place = 0;
        while let Some(&peer) = self.listed.get(place) {
            if self.flush_to(peer, transport, requests)? {
                place += 1;
            } else {
                self.listed.swap_remove(place);
            }
        }
        Ok(())
    }

    /// Returns whether the peer stays listed.
    fn flush_to(&mut self, peer: Peer, transport: &mut Transport, requests: &mut Requests) -> Result<bool> {
        /// A long stream pauses after this many messages, so that what comes the other way is read meanwhile.
        const TURN: usize = 32;
        let account = self.connected(peer, transport)?;
        let backend = transport.backend(account.route.link);
        let (was_undrained, mut sent) = (account.undrained, 0);
        while sent < TURN && send_next(account, peer, backend, requests)? {
            sent += 1;
        }
        let listed = !account.is_clear();
        account.burst.1 = 0;
        account.set_listed(listed);
        let newly_undrained = account.undrained && !was_undrained;
        self.undrained += usize::from(newly_undrained);
        self.sent += sent as u64;
        Ok(listed)
    }
}

/// Like `send_next`, for a backend whose messages hold one frame each.
#[inline(always)]
fn send_one(account: &mut Account, peer: Peer, backend: &mut Instance, requests: &mut Requests) -> Result<bool> {
    let Some(outgoing) = account.queue.front_mut() else { return Ok(false) };
    let (length, last) = outgoing.next_frame();
    let Some(frame) = backend.reserve(peer, length)? else { return Ok(false) };
    outgoing.write(frame);
    let (gone, settles) = (backend.commit(peer, length)?, outgoing.settles.filter(|_| last));
    if last {
        account.queue.pop_front();
    }
    match settles {
        Some((request, amount)) if gone => _ = requests.settle(request, amount),
        Some(settles) => account.held.push(settles),
        None => {}
    }
    account.undrained |= !gone;
    Ok(true)
}

/// Sends one message of as many frames as may share it. False if there is none, or the backend is busy.
fn send_next(account: &mut Account, peer: Peer, backend: &mut Instance, requests: &mut Requests) -> Result<bool> {
    if account.route.pack_limit == 0 {
        return send_one(account, peer, backend, requests);
    }
    let mut length = 0;
    for (bytes, last) in account.queue.iter().map(Outgoing::next_frame) {
        if length > 0 && length + bytes > account.route.pack_limit {
            break;
        }
        length += bytes;
        if !last {
            break;
        }
    }
    if length == 0 {
        return Ok(false);
    }
    let Some(mut room) = backend.reserve(peer, length)? else { return Ok(false) };
    let first_settled = account.held.len();
    while let (false, Some(outgoing)) = (room.is_empty(), account.queue.front_mut()) {
        let (bytes, last) = outgoing.next_frame();
        let (frame, rest) = room.split_at_mut(bytes);
        outgoing.write(frame);
        room = rest;
        if last {
            account.held.extend(outgoing.settles);
            account.queue.pop_front();
        }
    }
    if backend.commit(peer, length)? {
        for (request, amount) in account.held.drain(first_settled..) {
            requests.settle(request, amount);
        }
    } else {
        account.undrained = true;
    }
    Ok(true)
}
