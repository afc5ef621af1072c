//! One connection for each peer: its route, its credit, and its one queue of frames.
//!
//! Frames leave in the order in which they were queued. Where a send is costly, the small frames at the head of a queue
//! leave in one message. A short message passes an empty queue by: it is injected.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use weft_backend::Peer;
use weft_backend::instance::{Instance, Sender};
use weft_backend::machine::store_whole;
use weft_backend::table::{self, Capabilities, DONE};

use super::burst::{Bursts, Forecast};
use super::frame::{HEADER, Header, kind};
use super::{Net, Outgoing, Transport};
use crate::job::Card;
use crate::op::{Link, Ops};
use crate::{Request, Result};

/// What an unexpected message costs its receiver beyond its bytes, so that empty ones need credit too.
const OVERHEAD: usize = 160;
/// A long stream pauses after this many messages, so that what comes the other way is read meanwhile.
const BURST: usize = 32;
/// While a long message comes in, a stream pauses with the piece that reaches this many bytes. A rank that reads
/// about as much as it writes uses the same few buffers of its backend again, which stay in its cache.
const TURN: u64 = 16 << 10;
/// Longer data is not held back: the copies of a shared message leave the cache, which costs more than a send.
const LONGEST_HELD: usize = 16 << 10;

const _: () = assert!(HEADER == table::HEAD);

/// The credit that an eager message uses.
#[inline(always)]
pub fn cost(length: usize) -> usize {
    length + OVERHEAD
}

/// How a peer is reached. Sizes are of payload; [`Capabilities`] explains them.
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
    pub piece: usize,
    pub largest_piece: usize,
}

#[derive(Default)]
pub struct Connection {
    /// Messages shorter than this may be injected: the route's `short`, or 0 while frames are queued.
    inject_below: usize,
    /// Of the route's backend, which outlives every connection.
    sender: Sender,
    /// What this rank may still send eagerly.
    credit: usize,
    /// Credit is returned to the peer once this many more of its bytes have been received. `return_after` is where
    /// that count began. Both are 0 until the first message.
    until_return: usize,
    return_after: usize,
    /// What the pool has added to the peer's first window.
    widened: usize,
    /// The payload of all messages that have left.
    bytes_sent: u64,
    pub route: Route,
    queue: VecDeque<Outgoing>,
    backlogged: bool,
    /// The backend holds bytes for the peer that still need polling.
    undrained: bool,
    /// What is counted down when they have left.
    held: Vec<(Request, usize)>,
    bursts: Bursts,
}

impl Connection {
    /// How many frames, or runs of frames, wait to leave.
    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    /// The last frame that is queued.
    pub fn last_queued(&mut self) -> Option<&mut Outgoing> {
        self.queue.back_mut()
    }

    /// Takes the credit for an eager message, if there is enough.
    #[inline(always)]
    pub fn charge(&mut self, length: usize) -> bool {
        self.credit.checked_sub(cost(length)).map(|rest| self.credit = rest).is_some()
    }

    fn set_backlogged(&mut self, backlogged: bool) {
        (self.backlogged, self.inject_below) = (backlogged, if backlogged { 0 } else { self.route.short });
    }

    /// Sends one message of as many frames as may share it. False if there is none, or the backend is busy.
    fn send_next(&mut self, peer: Peer, backend: &mut Instance, ops: &mut Ops) -> Result<bool> {
        let route = &self.route;
        let Some((mut length, mut is_whole)) = self.queue.front_mut().map(|first| first.next_frame(route)) else {
            return Ok(false);
        };
        let mut frames = 1;
        while is_whole
            && length < route.pack_limit
            && let Some(next) = self.queue.get_mut(frames)
        {
            let (bytes, last) = next.next_frame(route);
            if length + bytes > route.pack_limit {
                break;
            }
            (length, is_whole, frames) = (length + bytes, last, frames + 1);
        }
        if frames == 1 && self.queue[0].data_left() == 0 && self.queue[0].counts_down.is_none() {
            return self.send_control(peer, backend);
        }
        let Some(mut room) = backend.reserve(peer, length)? else { return Ok(false) };
        let held_before = self.held.len();
        while let (false, Some(outgoing)) = (room.is_empty(), self.queue.front_mut()) {
            let (bytes, last) = outgoing.next_frame(route);
            let (frame, rest) = room.split_at_mut(bytes);
            outgoing.write(frame);
            self.bytes_sent += (bytes - HEADER) as u64;
            room = rest;
            if last {
                outgoing.counts_down.inspect(|count| self.held.push(*count));
                drop_first(&mut self.queue);
            }
        }
        if backend.commit(peer, length)? {
            self.held[held_before..].iter().for_each(|(request, amount)| _ = ops.count_down(*request, *amount));
            self.held.truncate(held_before);
        } else {
            self.undrained = true;
        }
        Ok(true)
    }

    /// The same for a first frame that is all its own bytes, and leaves alone. It takes one call of the backend.
    #[inline(always)]
    fn send_control(&mut self, peer: Peer, backend: &mut Instance) -> Result<bool> {
        let Outgoing { header, head, .. } = &self.queue[0];
        // SAFETY: the backend is borrowed, and is the sender's.
        let status = unsafe { send_frame(self.sender, peer, *header, &raw const **head) };
        if status != DONE {
            let Some(is_gone) = backend.sent(status)? else { return Ok(false) };
            self.undrained |= !is_gone;
        }
        self.bytes_sent += head.len() as u64;
        drop_first(&mut self.queue);
        Ok(true)
    }
}

#[inline(always)]
fn drop_first(queue: &mut VecDeque<Outgoing>) {
    // To forget it spares copying it out of the queue.
    match queue.front().is_some_and(Outgoing::owns_nothing) {
        true => std::mem::forget(queue.pop_front()),
        false => drop(queue.pop_front()),
    }
}

/// Hands one frame to a backend's `send`.
///
/// # Safety
/// The sender's backend may be called, and the body's bytes may be read.
#[inline(always)]
unsafe fn send_frame(sender: Sender, peer: Peer, header: Header, body: *const [u8]) -> table::Status {
    #[repr(C, align(16))]
    struct Aligned(MaybeUninit<Header>);
    let (header, mut head) = (Header { length: body.len() as u32, ..header }, Aligned(MaybeUninit::uninit()));
    // SAFETY: the head is aligned for that store, and the rest is the caller's promise.
    unsafe {
        store_whole(head.0.as_mut_ptr().cast(), bytemuck::cast::<_, [[u64; 2]; 2]>(header));
        sender.send(peer, head.0.as_ptr().cast(), body.cast(), body.len())
    }
}

/// Among the woken tasks, it has [`Net::take_wanted`] called. No task has this number.
const CONNECTOR: u32 = u32::MAX;

/// What became of an attempt to inject.
pub enum Injected {
    /// The message needs no further call.
    Gone,
    /// [`Net::follow_injection`] must be told of this answer of the backend's.
    Answered(table::Status),
    /// Nothing has happened.
    Declined,
}

impl Net {
    #[inline(always)]
    pub fn connection(&mut self, peer: Peer) -> &mut Connection {
        self.connections.get_or_insert_with(peer, Connection::default)
    }

    /// Whether connecting a peer would take the launcher. A job that has failed asks that under the lock, since it runs
    /// no tasks any more.
    #[inline(always)]
    pub fn lacks_card(&mut self, peer: Peer) -> bool {
        #[cold]
        #[inline(never)]
        fn is_at_launcher(net: &Net, peer: Peer) -> bool {
            let own = net.job.own();
            peer != own && peer.is_sibling_of(own) && !net.is_lost(peer) && !net.has_failed()
        }
        self.connections.get_in_job(peer).is_none_or(|connection| connection.route.short == 0)
            && is_at_launcher(self, peer)
    }

    /// Whether work for a peer must wait for its card, which is then read soon, outside the lock.
    #[inline(always)]
    pub fn awaits_card(&mut self, peer: Peer) -> bool {
        #[cold]
        fn want(net: &mut Net, peer: Peer) {
            net.ops.woken.extend(net.wanted.is_empty().then_some(CONNECTOR));
            net.wanted.extend((!net.wanted.contains(&peer)).then_some(peer));
        }
        self.lacks_card(peer).then(|| want(self, peer)).is_some()
    }

    #[inline(always)]
    pub fn wants_cards(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub fn take_wanted(&mut self) -> Vec<Peer> {
        std::mem::take(&mut self.wanted)
    }

    /// The connection to a peer, which is made on first use. The caller has seen to it that the peer lacks no card.
    #[inline]
    pub fn connected(&mut self, peer: Peer, transport: &mut Transport) -> Result<&mut Connection> {
        if self.connection(peer).route.short == 0 {
            self.connect(peer, transport)?;
        }
        Ok(self.connection(peer))
    }

    #[cold]
    fn connect(&mut self, peer: Peer, transport: &mut Transport) -> Result<()> {
        let card = if self.is_lost(peer) { Ok(Card::default()) } else { transport.card(peer) };
        self.connect_with(peer, transport, card)
    }

    pub fn connect_with(&mut self, peer: Peer, transport: &mut Transport, card: Result<Card>) -> Result<()> {
        self.traffic.events += 1;
        // A peer that is lost gets any route, and no credit. Nothing that is queued for it reaches a backend.
        let nowhere = (Link::default(), 0);
        let connected = if self.is_lost(peer) { Ok(nowhere) } else { transport.connect(peer, card) };
        let (link, window) = connected.or_else(|error| self.blame(peer, error).map(|()| nowhere))?;
        let (in_process, eager_limit) = (self.job.launcher().is_in_process(), transport.eager_limit(link));
        let backend = transport.backend(link);
        let Capabilities { max_message, piece, stream_limit, remote_from, split_from, pack_limit, .. } =
            *backend.capabilities();
        let largest_piece = max_message.min(u32::MAX as usize) - HEADER;
        let piece = piece.min(largest_piece);
        // Between threads, remote memory costs nothing to start.
        let (short, remote_from) = (piece.min(eager_limit) + 1, if in_process { 0 } else { remote_from });
        let connection = self.connection(peer);
        connection.route =
            Route { link, short, eager_limit, stream_limit, remote_from, split_from, pack_limit, piece, largest_piece };
        connection.sender = backend.sender();
        connection.credit += window;
        connection.set_backlogged(connection.backlogged);
        Ok(())
    }

    /// Hands an eager frame straight to the backend, if it is short, has credit, and no frame is queued before it.
    /// Borrowing the transport shows that the backend may be called.
    #[inline(always)]
    pub fn inject(&mut self, _: &mut Transport, peer: Peer, header: Header, data: *const [u8]) -> Injected {
        let Some(connection) = self.connections.get_in_job(peer) else { return Injected::Declined };
        if data.len() >= connection.inject_below || !connection.charge(data.len()) {
            return Injected::Declined;
        }
        connection.bytes_sent += data.len() as u64;
        self.traffic.sent += 1;
        // SAFETY: the transport holds the sender's backend, and the data is the bytes of a buffer.
        let status = unsafe { send_frame(connection.sender, peer, header, data) };
        if status == DONE { Injected::Gone } else { Injected::Answered(status) }
    }

    /// Notes a send that is being started after so many waits.
    pub fn forecast(&mut self, peer: Peer, length: usize, waits: u64) -> Forecast {
        let Some(Connection { route, queue, bursts, .. }) = self.connections.get_in_job(peer) else {
            return Forecast::Last;
        };
        if route.pack_limit == 0 || !bursts.expect_another(self.job.system().now(), waits, length) {
            return Forecast::Last;
        }
        // Of a long message only the RTS would wait. Sent alone, it may be answered with data that holds up the next one.
        let held = if length > route.eager_limit { 0 } else { length };
        // It must leave room for another like it.
        let fits = held <= LONGEST_HELD && (queue.len() + 2).max(4) * (HEADER + held) <= route.pack_limit;
        if fits { Forecast::Hold } else { Forecast::Another }
    }

    /// True if the backend has taken the message, and `drained` will follow. Otherwise the attempt is undone.
    pub fn follow_injection(
        &mut self,
        transport: &mut Transport,
        peer: Peer,
        length: usize,
        status: table::Status,
    ) -> Result<bool> {
        let sent = transport.backend(self.connection(peer).route.link).sent(status);
        let sent = sent.or_else(|failure| self.blame(peer, failure.into()).map(|()| None))?;
        let connection = self.connection(peer);
        if sent.is_some() {
            self.undrained += usize::from(!std::mem::replace(&mut connection.undrained, true));
            return Ok(true);
        }
        connection.credit += cost(length);
        connection.bytes_sent -= length as u64;
        self.traffic.sent -= 1;
        Ok(false)
    }

    /// Counts an operation down by one when the backend has let go of all that it holds for `peer`.
    pub fn await_drained(&mut self, peer: Peer, request: Request) {
        self.connection(peer).held.push((request, 1));
    }

    /// Queues frames. They leave with the next [`Net::flush`].
    #[inline(always)]
    pub fn push(&mut self, peer: Peer, outgoing: Outgoing) {
        self.queue_to(peer).push_back(outgoing);
    }

    /// Queues [`Outgoing::control`]'s frame, which is made where it is to lie, and may still be added to.
    #[inline(always)]
    pub fn push_control(&mut self, peer: Peer, header: Header, parts: &[&[u8]]) -> &mut Outgoing {
        let queue = self.queue_to(peer);
        queue.push_back(Outgoing::bare(header));
        let frame = queue.back_mut().expect("it was just pushed");
        frame.append_parts(parts);
        frame
    }

    #[inline(always)]
    fn queue_to(&mut self, peer: Peer) -> &mut VecDeque<Outgoing> {
        self.ops.has_work = true;
        self.traffic.events += 1;
        let connection = self.connections.get_or_insert_with(peer, Connection::default);
        if !connection.backlogged {
            connection.set_backlogged(true);
            self.backlogged.push(peer);
        }
        // With the room made first, a frame need not be built on the stack.
        if connection.queue.len() == connection.queue.capacity() {
            connection.queue.reserve(1);
        }
        &mut connection.queue
    }

    /// Notes that an eager message from `peer` takes no memory any more.
    #[inline(always)]
    pub fn release(&mut self, peer: Peer, length: usize) {
        if !self.release_quietly(peer, length) {
            self.return_credit(peer, cost(length));
        }
    }

    /// The same, unless it is time to return credit. False has done nothing.
    #[inline(always)]
    pub fn release_quietly(&mut self, peer: Peer, length: usize) -> bool {
        let Some(connection) = self.connections.get_in_job(peer) else { return false };
        connection.until_return.checked_sub(cost(length)).map(|rest| connection.until_return = rest).is_some()
    }

    #[cold]
    #[inline(never)]
    fn return_credit(&mut self, peer: Peer, freed: usize) {
        let (first_window, connection) = (self.first_window, self.connection(peer));
        let owed = connection.return_after - connection.until_return + freed;
        connection.return_after = (first_window + connection.widened) / 4;
        connection.until_return = connection.return_after.checked_sub(owed).unwrap_or(connection.return_after);
        if owed > connection.return_after {
            self.give_credit(peer, owed);
        }
    }

    /// Lends more credit to a peer that has run out, if the pool can spare it.
    pub fn widen_window(&mut self, peer: Peer) {
        let window = self.first_window + self.connection(peer).widened;
        let more = self.job.eager_pool().widen(window);
        if more > 0 {
            self.connection(peer).widened += more;
            self.give_credit(peer, more);
        }
    }

    fn give_credit(&mut self, peer: Peer, bytes: usize) {
        self.push(peer, Outgoing::control(Header::about(kind::CREDIT, Request::NULL, bytes as u64), &[]));
    }

    pub(super) fn credited(&mut self, from: Peer, bytes: usize) -> Option<()> {
        let connection = self.connections.get_mut(from)?;
        connection.credit.checked_add(bytes).map(|credit| connection.credit = credit)
    }

    /// Whether nothing that was sent needs this rank any more.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.backlogged.is_empty() && self.undrained == 0
    }

    pub fn drained(&mut self, peer: Peer) {
        self.traffic.events += 1;
        let Some(connection) = self.connections.get_mut(peer) else { return };
        connection.held.drain(..).for_each(|(request, amount)| _ = self.ops.count_down(request, amount));
        self.undrained -= usize::from(std::mem::take(&mut connection.undrained));
    }

    /// Drops all that was meant for a peer that has gone.
    pub(super) fn forget(&mut self, peer: Peer) {
        let Connection { queue, held, .. } = self.connection(peer);
        held.extend(queue.drain(..).filter_map(|outgoing| outgoing.counts_down));
        self.drained(peer);
    }

    /// The same for good: without credit, nothing is injected.
    pub(super) fn disconnect(&mut self, peer: Peer) {
        (self.connection(peer).credit, self.inbound) = Default::default();
        self.forget(peer);
    }

    /// Drops every queued frame, and sends no more but those that are pushed later.
    pub(super) fn stop_sending(&mut self) {
        (self.backlogged, self.undrained) = (Vec::new(), 0);
        for (_, connection) in self.connections.iter_mut() {
            (connection.queue, connection.held, connection.undrained) = Default::default();
            (connection.credit, connection.backlogged) = (0, false);
        }
    }

    /// The peers that this VCI has sent to.
    pub fn connected_peers(&self) -> impl Iterator<Item = (Peer, Link, u64)> {
        let connected = self.connections.iter().filter(|(_, connection)| connection.route.short > 0);
        connected.map(|(peer, connection)| (peer, connection.route.link, connection.bytes_sent))
    }

    /// Sends to every peer until its queue is empty or its backend is busy.
    #[inline]
    pub fn flush(&mut self, transport: &mut Transport) -> Result<()> {
        let mut place = 0;
        while let Some(&peer) = self.backlogged.get(place) {
            if self.flush_to(peer, transport).or_else(|error| self.blame(peer, error).map(|()| true))? {
                place += 1;
            } else {
                self.backlogged.swap_remove(place);
            }
        }
        Ok(())
    }

    /// A dying peer's frames stay, so that their operations do not seem to have succeeded.
    #[cold]
    fn flush_to_lost(&mut self, peer: Peer) -> bool {
        if self.is_dead(peer) {
            self.forget(peer);
            self.connection(peer).set_backlogged(false);
        }
        self.connection(peer).backlogged
    }

    /// Returns whether frames are left.
    fn flush_to(&mut self, peer: Peer, transport: &mut Transport) -> Result<bool> {
        if self.connection(peer).route.short == 0 {
            if self.awaits_card(peer) {
                return Ok(true);
            }
            self.connect(peer, transport)?;
        }
        if self.is_lost(peer) {
            return Ok(self.flush_to_lost(peer));
        }
        let connection = self.connections.get_or_insert_with(peer, Connection::default);
        let (backend, was_undrained, mut sent) = (transport.backend(connection.route.link), connection.undrained, 0);
        let mut went = Ok(true);
        let pause_at = if self.inbound.is_idle() { u64::MAX } else { connection.bytes_sent + TURN };
        while sent < BURST
            && connection.bytes_sent < pause_at
            && matches!(went, Ok(true))
            && !connection.queue.is_empty()
        {
            went = connection.send_next(peer, backend, &mut self.ops);
            sent += usize::from(matches!(went, Ok(true)));
        }
        connection.set_backlogged(!connection.queue.is_empty());
        self.undrained += usize::from(connection.undrained && !was_undrained);
        self.traffic.sent += sent as u64;
        went.map(|_| connection.backlogged)
    }
}
