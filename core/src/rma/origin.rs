//! The origin's side. Whatever still needs its buffers, or awaits a reply, is an operation that counts as pending at
//! its target. A write is confirmed at the target by a later active message that is acknowledged, or by a flush.

use bytemuck::bytes_of;
use smallvec::SmallVec;
use weft_backend::Peer;

use super::bounce::Bounce;
use super::message::{ActiveMessage, Operands, opcode};
use super::outstanding::{Outstanding, unconfirmed};
use super::{Exposure, Keys, RegionCard, Registered, Rma, Shareable, Waiters, WindowId};
use crate::datatype::Buffer;
use crate::net::frame::{Header, kind};
use crate::net::{Access, MemoryKey, Net, Outgoing, Route, Transfer, Transport};
use crate::op::{Counter, Link, Region, Stage};
use crate::{Error, Rank, Request, Result};

/// Up to this many bytes of layout and data are copied into an active message's own frame.
const INLINE: usize = 512;
/// A put of up to this size waits for the next progress, so that a flush can share its frame.
pub const BRIEF: usize = 64;

/// Whose transfer it is.
pub struct Owner {
    pub window: WindowId,
    pub rank: Rank,
    pub request: Request,
    /// The bounce buffer that it moves, and the user's buffer that this stands for.
    pub bounced: Option<(Bounce, Buffer)>,
}

/// One window of a locked VCI.
pub struct Origin<'a> {
    pub(super) rma: &'a mut Rma,
    pub(super) net: &'a mut Net,
    pub(super) transport: &'a mut Transport,
    pub(super) id: WindowId,
}

impl<'a> Origin<'a> {
    #[inline(always)]
    pub fn new(rma: &'a mut Rma, net: &'a mut Net, transport: &'a mut Transport, id: WindowId) -> Self {
        Self { rma, net, transport, id }
    }

    #[inline]
    pub fn exposure(&mut self) -> &mut Exposure {
        &mut self.rma.windows[self.id.0]
    }

    #[inline(always)]
    fn target(&mut self, rank: Rank) -> &mut Outstanding {
        let Exposure { targets, group, .. } = &mut self.rma.windows[self.id.0];
        targets.find_or_add(rank, &mut self.net.ops, || group.peer(rank))
    }

    /// The ranks at which anything is pending or unconfirmed.
    pub fn busy_targets(&mut self) -> SmallVec<[Rank; 8]> {
        self.rma.windows[self.id.0].targets.busy(&mut self.net.ops)
    }

    /// What counts the operations that are pending at a target, if it has been used lately.
    #[inline(always)]
    pub fn counter_of(&mut self, rank: Rank) -> Option<Counter> {
        self.exposure().targets.find(rank).map(|target| target.pending)
    }

    /// How many operations are pending at a target.
    #[inline(always)]
    pub fn pending_at(&mut self, rank: Rank) -> usize {
        self.counter_of(rank).map_or(0, |counter| self.net.ops.counted(counter))
    }

    /// How many frames wait to leave for a target.
    #[inline]
    pub fn backlog(&mut self, rank: Rank) -> usize {
        let peer = self.exposure().group.peer(rank);
        self.net.connection(peer).backlog()
    }

    #[inline(always)]
    pub fn route(&mut self, rank: Rank) -> Result<Route> {
        self.net.check()?;
        let peer = self.exposure().group.peer(rank);
        Ok(self.net.connected(peer, self.transport)?.route)
    }

    /// Notes that the next flush must confirm messages.
    pub fn mark(&mut self, rank: Rank) {
        self.target(rank).unconfirmed |= unconfirmed::MESSAGES;
    }

    /// For a caller that has other means to wait until the target has applied what it was sent.
    pub fn take_messages_for_confirmed(&mut self, rank: Rank) {
        self.target(rank).unconfirmed &= unconfirmed::PUTS;
    }

    /// Whether an accumulate that was sent may not have been applied yet.
    pub fn may_be_accumulating(&mut self, rank: Rank) -> bool {
        self.target(rank).unconfirmed & unconfirmed::ACCUMULATES != 0 || self.pending_at(rank) > 0
    }

    #[inline]
    pub fn message(&mut self, opcode: u8) -> ActiveMessage {
        ActiveMessage::new(self.exposure().context, self.exposure().rank, opcode)
    }

    /// An operation that is pending at a target until it has been counted down so far.
    #[inline]
    pub(super) fn track(&mut self, rank: Rank, buffer: &Buffer, remaining: usize) -> Result<Request> {
        let (context, &mut Outstanding { peer, pending, .. }) = (self.exposure().context, self.target(rank));
        self.net.check_alive(peer)?;
        let op = self.net.ops.insert(context, Stage::Receiving, buffer, remaining)?;
        op.peer = peer;
        let request = op.id();
        self.net.ops.count_in(pending, request);
        Ok(request)
    }

    /// Sends an active message, or queues it. With `reply`, it is answered into that buffer, or acknowledged if that is
    /// empty. The request ends when the reply has come and the data is no longer needed.
    pub fn send(
        &mut self,
        rank: Rank,
        mut message: ActiveMessage,
        (layout, data): (&[u8], &Buffer),
        reply: Option<&Buffer>,
    ) -> Result<Request> {
        let route = self.route(rank)?;
        let (mut request, nothing, mut reply) = (Request::DONE, Buffer::empty(), reply);
        let is_put = message.operands.opcode == opcode::PUT;
        if is_put && route.pack_limit == 0 {
            // Where a flush is expected to follow, the put asks for its answer now, and travels while that call begins.
            let is_one_frame = layout.is_empty() && size_of::<Operands>() + data.len() <= route.piece;
            let target = self.target(rank);
            target.puts = target.puts.saturating_add(1);
            reply = (is_one_frame && target.flushes_each_put && target.puts == 1).then_some(&nothing);
        }
        if let Some(reply) = reply {
            request = self.track(rank, reply, if reply.is_empty() { 1 } else { message.operands.bytes as usize })?;
            self.net.ops.alive(request).buffer.write_behind(message.operands.bytes as usize);
            message.reply_to = request;
        } else if !data.is_empty() && !is_inline(&route, layout.len() + data.len()) {
            request = self.track(rank, &Buffer::empty(), 0)?;
        }
        let target = self.target(rank);
        target.unconfirmed |= match (message.operands.opcode, reply) {
            (opcode::ACCUMULATE | opcode::COMPARE_AND_SWAP, Some(_)) => unconfirmed::ACCUMULATES,
            (opcode::ACCUMULATE, None) => unconfirmed::ACCUMULATES | unconfirmed::MESSAGES,
            (_, None) => unconfirmed::MESSAGES,
            (_, Some(_)) => 0,
        };
        let peer = target.peer;
        let may_wait = route.pack_limit > 0 || is_put && data.len() <= BRIEF && reply.is_none();
        let may_inject = !may_wait && layout.is_empty() && is_inline(&route, data.len());
        if !may_inject || !self.net.inject_control(self.transport, peer, message.header(), (message.operands, data))? {
            queue(self.net, (peer, &route), &message, (layout, data), request);
        }
        Ok(request)
    }

    /// Sends an active message that has no data, and returns the operation that its reply ends.
    pub fn ask(&mut self, rank: Rank, message: ActiveMessage, reply: &Buffer) -> Result<Request> {
        if message.operands.opcode == opcode::UNLOCK {
            // It follows the messages before it, so its acknowledgement confirms them too.
            self.target(rank).unconfirmed &= unconfirmed::PUTS;
        }
        self.send(rank, message.at(message.address, reply.len()), (&[], &Buffer::empty()), Some(reply))
    }

    /// Sets a word of the target's after all that was sent to it before. It is pending until it has left.
    pub fn signal(&mut self, rank: Rank, address: u64, value: u64) -> Result<()> {
        self.net.check()?;
        let (message, departure) = (self.message(opcode::SIGNAL), self.track(rank, &Buffer::empty(), 1)?);
        self.mark(rank);
        let frame = message.at(address, size_of::<u64>()).frame(&value.to_ne_bytes()).counting_down(departure, 1);
        let peer = self.target(rank).peer;
        self.net.push(peer, frame);
        self.net.ops.abandon(departure).map(drop)
    }

    /// The key of a target's region for the backend that serves it, and that backend.
    pub fn key_for(&mut self, rank: Rank, keys: &Keys) -> Result<Option<(Link, MemoryKey)>> {
        let link = self.route(rank)?.link;
        let side = self.transport.links().iter().position(|open| *open == Some(link));
        Ok(side.and_then(|side| keys[side].clone()).map(|key| (link, key)))
    }

    /// Starts a put or get through a backend. `region` holds `local`; without it, one is registered for the purpose.
    /// `None` if that cannot be done. Whatever the backend refuses later goes as an active message.
    pub fn transfer(
        &mut self,
        rank: Rank,
        access: Access,
        (local, region): (&Buffer, Option<Region>),
        (link, remote, key): (Link, u64, MemoryKey),
    ) -> Result<Option<Request>> {
        self.net.check()?;
        let (writable, lent) = (access == Access::Get, region.is_some());
        let mut register = || self.transport.register(link, local, writable, &mut MemoryKey::new());
        let Some(region) = region.map_or_else(&mut register, |region| Ok(Some(region)))? else { return Ok(None) };
        let request = self.track(rank, &Buffer::empty(), 1)?;
        if !lent {
            self.net.ops.alive(request).set_region(region);
        }
        let (peer, rest, local) = (self.target(rank).peer, 0..local.len(), local.clone());
        let transfer = Transfer { peer, access, local, region, remote, key, rest };
        self.rma.transfers.add(self.net, transfer, Owner { window: self.id, rank, request, bounced: None });
        Ok(Some(request))
    }

    /// Has the target confirm the messages that it has been sent. That is pending there until it has.
    pub fn confirm_messages(&mut self, rank: Rank) -> Result<()> {
        let target = self.target(rank);
        let (peer, before) = (target.peer, target.unconfirmed);
        target.unconfirmed &= unconfirmed::PUTS;
        target.flushes_each_put = std::mem::take(&mut target.puts) == 1;
        if before & unconfirmed::MESSAGES == 0 {
            return Ok(());
        }
        self.net.check()?;
        let mut flush = self.message(opcode::FLUSH);
        flush.reply_to = self.track(rank, &Buffer::empty(), 1)?;
        // A put that is still queued can ask for the acknowledgement itself, which saves a frame.
        let merged = self.net.connection(peer).last_queued().and_then(|last| {
            let (put, data) = ActiveMessage::parse(&last.header, &last.head)?;
            let is_whole = put.operands.layout == 0 && put.operands.bytes == (data.len() + last.data_left()) as u64;
            let is_plain_put = put.operands.opcode == opcode::PUT && put.reply_to == Request::NULL;
            (is_whole && is_plain_put && put.window == flush.window)
                .then(|| last.header = ActiveMessage { reply_to: flush.reply_to, ..put }.header())
        });
        if merged.is_none() {
            self.net.push(peer, flush.frame(&[]));
        }
        self.net.ops.abandon(flush.reply_to).map(drop)
    }

    #[inline]
    pub fn has_unconfirmed_puts(&mut self, rank: Rank) -> bool {
        self.exposure().targets.find(rank).is_some_and(|target| target.unconfirmed & unconfirmed::PUTS != 0)
    }

    /// Has the backend flush the puts that have ended here. That too is pending at the target.
    pub fn confirm_puts(&mut self, rank: Rank) -> Result<()> {
        let target = self.target(rank);
        let (region, before) = (Region { link: target.put_link, number: 0 }, target.unconfirmed);
        target.unconfirmed &= !unconfirmed::PUTS;
        if before & unconfirmed::PUTS == 0 {
            return Ok(());
        }
        let (nothing, nowhere) = ((&Buffer::empty(), Some(region)), (region.link, 0, MemoryKey::new()));
        let flush = self.transfer(rank, Access::PutAndFlush, nothing, nowhere)?;
        flush.map(|flush| self.net.ops.abandon(flush)).transpose().map(drop)
    }

    /// The first refusal of this rank's accesses that no call has reported.
    pub fn take_refusal(&mut self) -> Option<Error> {
        self.exposure().refusal.take()
    }

    /// Tells those who wait for a lock on this node that one was released.
    pub fn wake_lock_waiters(&mut self, waiters: Waiters) {
        self.net.traffic.events += 1;
        self.rma.windows[self.id.0].wake_lock_waiters(self.net, waiters);
    }

    /// Opens contiguous memory to other ranks, until it is detached or the window is closed. It must not overlap any
    /// that is open.
    pub fn attach(&mut self, memory: &Buffer, shareable: Option<Shareable>) -> RegionCard {
        self.net.traffic.events += 1;
        let region = Registered::new(self.net, self.transport, memory, shareable);
        let card = region.card.clone();
        self.exposure().regions.0.extend((card.size > 0).then_some((card.base, region)));
        card
    }

    /// False if no region begins there.
    pub fn detach(&mut self, base: u64) -> bool {
        let Some(region) = self.exposure().regions.0.remove(&base) else { return false };
        self.exposure().control.note_detach();
        region.close(self.net);
        true
    }
}

fn is_inline(route: &Route, length: usize) -> bool {
    length <= (route.largest_piece - size_of::<Operands>()).min(INLINE)
}

/// Queues the frames of an active message. If its data is not copied at once, `request` also awaits its departure.
fn queue(
    net: &mut Net,
    (peer, route): (Peer, &Route),
    message: &ActiveMessage,
    (layout, data): (&[u8], &Buffer),
    request: Request,
) {
    if is_inline(route, layout.len() + data.len()) {
        return net.push_control(peer, message.header(), &[bytes_of(&message.operands), layout]).append(data);
    }
    if !data.is_empty() && size_of::<Operands>() + layout.len() + data.len() <= route.piece {
        net.ops.alive(request).remaining += 1;
        return net.push(peer, message.frame(layout).followed_by(data).counting_down(request, 1));
    }
    let (first, others) = layout.split_at(layout.len().min(route.largest_piece - size_of::<Operands>()));
    let more = Header::about(kind::ACTIVE_FRAGMENT, Request::NULL, 0);
    net.push(peer, message.frame(first));
    others.chunks(route.largest_piece).for_each(|part| net.push(peer, Outgoing::control(more, &[part])));
    if !data.is_empty() {
        net.ops.alive(request).remaining += 1;
        net.push(peer, Outgoing::pieces(more, data, 0..data.len()).counting_down(request, 1));
    }
}

impl Rma {
    #[inline]
    pub fn has_work(&self) -> bool {
        self.transfers.has_work() || self.atomics.has_work()
    }

    pub fn work(&mut self, net: &mut Net, transport: &mut Transport) -> Result<()> {
        self.advance_atomics(net, transport)?;
        self.transfers.advance(net, transport, |net, _, transfer, Owner { window, rank, request, bounced }| {
            let (Transfer { peer, access, mut local, region, remote, rest, .. }, window) =
                (transfer, &mut self.windows[window.0]);
            if let Some((bounce, user)) = bounced {
                (access == Access::Get).then(|| user.copy_part(0, &local, 0, rest.start));
                self.bounces.give_back(bounce);
                local = user;
            }
            if let Some(target) = window.targets.find(rank).filter(|_| access == Access::Put && rest.start > 0) {
                (target.unconfirmed, target.put_link) = (target.unconfirmed | unconfirmed::PUTS, region.link);
            }
            if rest.is_empty() {
                net.ops.count_down(request, 1);
                return Ok(());
            }
            let opcode = if access == Access::Get { opcode::GET } else { opcode::PUT };
            let message =
                ActiveMessage { reply_to: request, ..ActiveMessage::new(window.context, window.rank, opcode) };
            let (message, mut data) = (message.at(remote + rest.start as u64, rest.len()), local.part(rest));
            if access == Access::Get {
                let op = net.ops.alive(request);
                (op.remaining, op.buffer) = (data.len(), std::mem::take(&mut data));
            }
            let route = net.connection(peer).route;
            queue(net, (peer, &route), &message, (&[], &data), request);
            Ok(())
        })
    }

    /// False if the token is not that of a window's transfer or atomic.
    pub fn completed(&mut self, net: &mut Net, token: u64) -> bool {
        self.transfers.completed(net, token) || self.atomics.completed(net, token)
    }

    pub fn peers_in_flight(&self) -> impl Iterator<Item = Peer> {
        self.transfers.peers_in_flight().chain(self.atomics.peers_in_flight())
    }
}
