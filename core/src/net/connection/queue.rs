//! A connection's one queue of frames. They leave in the order in which they were queued. Where a send is costly, the
//! small frames at its head leave in one message.

use std::collections::VecDeque;

use weft_backend::Peer;
use weft_backend::instance::Instance;
use weft_backend::table::DONE;

use super::Connection;
use super::inject::send_frame;
use crate::Result;
use crate::net::frame::{HEADER, Header};
use crate::net::{Net, Outgoing, Transport};
use crate::op::Ops;

/// A long stream pauses after this many messages, so that what comes the other way is read meanwhile.
const BURST: usize = 32;
/// While a long message comes in, a stream pauses with the piece that reaches this many bytes. A rank that reads
/// about as much as it writes uses the same few buffers of its backend again, which stay in its cache.
const TURN: u64 = 16 << 10;

impl Connection {
    /// How many frames, or runs of frames, wait to leave.
    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    /// The last frame that is queued.
    pub fn last_queued(&mut self) -> Option<&mut Outgoing> {
        self.queue.back_mut()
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
        if frames == 1 && self.queue[0].data_left() == 0 && length - HEADER < route.in_place_from {
            return self.send_control(peer, backend, ops);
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
    fn send_control(&mut self, peer: Peer, backend: &mut Instance, ops: &mut Ops) -> Result<bool> {
        let Outgoing { header, head, counts_down, .. } = &self.queue[0];
        // SAFETY: the backend is borrowed, and is the sender's.
        let status = unsafe { send_frame(self.sender, peer, *header, &raw const **head) };
        match if status == DONE { Some(true) } else { backend.sent(status)? } {
            None => return Ok(false),
            Some(true) => _ = counts_down.inspect(|(request, amount)| _ = ops.count_down(*request, *amount)),
            Some(false) => {
                self.held.extend(*counts_down);
                self.undrained = true;
            }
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

impl Net {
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
