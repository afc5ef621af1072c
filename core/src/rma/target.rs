//! The target's side: the handlers of active messages, which run under the VCI's lock.
//!
//! Nothing in a message is trusted. An access outside the open regions writes nothing and is refused; a message that no
//! origin could have sent gives `None`, which breaks the job.

use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_backend::Peer;
use weft_backend::table::MIN_MESSAGE;

use super::message::{ActiveMessage, Operands, opcode};
use super::update::{self, WIDEST};
use super::{Coverage, Exposure, LockKind, RegionCard, Rma, Ticket, Waiters};
use crate::datatype::{Basic, Buffer, Datatype};
use crate::job::encode;
use crate::net::frame::{HEADER, Header, kind};
use crate::net::{Net, Outgoing};
use crate::op::Waiter;
use crate::reduction::{Builtin, Op, Reducer};
use crate::{Context, Error, Rank, Request, error};

/// The reply to `FIND_REGIONS`.
#[derive(Serialize, Deserialize)]
pub struct RegionList {
    pub detaches: u64,
    pub cards: Vec<RegionCard>,
}

impl RegionList {
    /// Room for a list with at least one card, whatever its keys.
    pub const ROOM: usize = 4096;
    const LONGEST: usize = 16;
}

/// An access whose layout and data arrive in pieces.
pub struct Incoming {
    message: ActiveMessage,
    layout: Vec<u8>,
    /// `None` until the layout is whole, and then `Some(None)` for an access that is refused.
    target: Option<Option<Buffer>>,
    reducer: Option<Reducer>,
    /// The bytes of data that have yet to arrive, and those that have been applied.
    awaited: usize,
    applied: usize,
    /// The part of an element that has arrived.
    carry: SmallVec<[u8; 32]>,
    fetched: SmallVec<[u8; 32]>,
}

impl Rma {
    #[inline(never)]
    pub fn handle(&mut self, net: &mut Net, from: Peer, header: &Header, body: &[u8]) -> Option<()> {
        if header.kind == kind::ACTIVE_FRAGMENT {
            let incoming = self.unfinished.get_mut(&from)?;
            if incoming.take(net, &self.windows[*self.ids.get(&incoming.message.window)?], from, body)? {
                self.unfinished.remove(&from);
            }
            return Some(());
        }
        let (message, rest) = ActiveMessage::parse(header, body)?;
        let ActiveMessage { address, reply_to, operands, .. } = message;
        let Some(window) = self.ids.get(&message.window).map(|id| &mut self.windows[*id]) else {
            // Only this one may be overtaken by the barrier that frees a window.
            return (operands.opcode == opcode::LOCK_RELEASED).then_some(());
        };
        window.group.find_peer(message.origin).filter(|peer| *peer == from)?;
        self.served = self.served.wrapping_add(1);
        let kind = if operands.op == 0 { LockKind::Shared } else { LockKind::Exclusive };
        match operands.opcode {
            opcode::FLUSH => net.acknowledge(from, reply_to, 1),
            opcode::LOCK => {
                window.lock_queue.push_back((window.control.draw(kind), from, reply_to));
                window.grant_locks(net);
            }
            opcode::AWAIT_TICKET => {
                // Such requests may come in any order, and the queue is in the order of the tickets.
                let ticket = Ticket { kind, before: address };
                let place = window.lock_queue.partition_point(|(other, ..)| other.precedes(ticket));
                window.lock_queue.insert(place, (ticket, from, reply_to));
                window.grant_locks(net);
            }
            opcode::UNLOCK => {
                let holder = window.holders.iter().position(|holder| *holder == (from, kind));
                holder.map(|place| window.holders.swap_remove(place));
                net.acknowledge(from, reply_to, 1);
                window.wake_lock_waiters(net, window.control.release(kind));
            }
            opcode::LOCK_RELEASED => window.grant_locks(net),
            asked @ (opcode::FIND_REGIONS | opcode::FETCH_CARD) => {
                let answer = if asked == opcode::FETCH_CARD { window.card.clone() } else { window.list_from(address) };
                let unused = (operands.bytes as usize).checked_sub(answer.len())?;
                reply_with(net, from, reply_to, answer.into())?;
                (unused > 0).then(|| net.acknowledge(from, reply_to, unused));
            }
            opcode::PUT if let Some(cells) = window.whole_put(&message, rest) => {
                cells.unpack(0, rest);
                (reply_to != Request::NULL).then(|| net.acknowledge(from, reply_to, 1));
            }
            opcode::REFUSAL => window.refused(net, &message),
            _ => {
                let mut incoming = Incoming::new(message)?;
                if !incoming.take(net, window, from, rest)? {
                    return self.unfinished.insert(from, incoming).is_none().then_some(());
                }
            }
        }
        Some(())
    }
}

impl Exposure {
    /// Where a put goes, if it is contiguous, has come in one frame, and lies in one region.
    #[inline(always)]
    fn whole_put(&self, ActiveMessage { address, operands, .. }: &ActiveMessage, data: &[u8]) -> Option<Buffer> {
        let is_whole = operands.layout == 0 && operands.bytes == data.len() as u64;
        // SAFETY: the bytes lie in a region that the program has opened to such accesses.
        (is_whole && self.regions.holds(*address, data.len()))
            .then(|| unsafe { Buffer::locate_raw(with_exposed_provenance_mut(*address as usize), data.len()) })
    }

    pub(super) fn wake_lock_waiters(&mut self, net: &mut Net, waiters: Waiters) {
        let released = ActiveMessage::new(self.context, self.rank, opcode::LOCK_RELEASED);
        for rank in self.neighbours.iter().filter(|rank| waiters.may_include(**rank) && **rank != self.rank) {
            net.push(self.group.peer(*rank), released.frame(&[]));
        }
        self.grant_locks(net);
    }

    fn grant_locks(&mut self, net: &mut Net) {
        while let Some(&(ticket, peer, request)) = self.lock_queue.front()
            && self.control.admits_or_wakes(ticket, self.rank)
        {
            self.lock_queue.pop_front();
            if net.is_dead(peer) {
                let _ = self.control.release(ticket.kind);
                continue;
            }
            self.holders.extend(net.job().survives().then_some((peer, ticket.kind)));
            net.acknowledge(peer, request, 1);
        }
    }

    /// In a job that survives, all others ask this rank for its lock, so it knows who holds it and is the only waiter.
    pub(super) fn release_locks_of_the_dead(&mut self, net: &mut Net) {
        for (_, kind) in self.holders.extract_if(.., |(holder, _)| net.is_dead(*holder)) {
            let _ = self.control.release(kind);
        }
        self.grant_locks(net);
    }

    fn list_from(&self, address: u64) -> Vec<u8> {
        let cards = self.regions.from(address).take(RegionList::LONGEST).cloned().collect();
        let mut list = RegionList { detaches: self.control.detaches(), cards };
        loop {
            match encode(&list) {
                bytes if bytes.len() <= RegionList::ROOM => return bytes,
                _ => list.cards.truncate(list.cards.len() / 2),
            }
        }
    }

    fn refuse(&self, net: &mut Net, origin: Peer, message: &ActiveMessage) {
        let reply_to = if message.operands.opcode == opcode::PUT { Request::NULL } else { message.reply_to };
        let operands = Operands { opcode: opcode::REFUSAL, layout: 0, ..message.operands };
        net.push(origin, ActiveMessage { origin: self.rank, reply_to, operands, ..*message }.frame(&[]));
    }

    fn refused(&mut self, net: &mut Net, &ActiveMessage { origin, address, reply_to, operands, .. }: &ActiveMessage) {
        let error = unattached(origin, address, operands.bytes as usize);
        if let Some(op) = net.ops.get(reply_to) {
            op.set_error(error.clone());
            net.ops.count_down(reply_to, operands.bytes as usize);
        }
        self.refusal.get_or_insert(error);
    }
}

/// Replies with bytes that are no longer the target's own.
fn reply_with(net: &mut Net, to: Peer, request: Request, bytes: SmallVec<[u8; 32]>) -> Option<()> {
    let header = Header::about(kind::DATA, request, 0);
    if bytes.len() <= MIN_MESSAGE - HEADER {
        net.push(to, Outgoing::control(header, &[&bytes]));
        return Some(());
    }
    let mut bytes = bytes.into_vec();
    // The operation owns the bytes until the last of them has left.
    let (data, keeper) = (over(&raw mut *bytes), net.ops.insert_waiting(Context::RESERVED, 1).ok()?);
    keeper.peer = to;
    keeper.own(Box::new(bytes));
    keeper.set_waiter(Waiter::Nobody);
    let reply = Outgoing::pieces(header, &data, 0..data.len()).counting_down(keeper.id(), 1);
    net.push(to, reply);
    Some(())
}

#[cold]
pub fn unattached(rank: Rank, address: u64, bytes: usize) -> Error {
    error!(
        RmaRange,
        "an access of {bytes} bytes at address {address:#x} is outside the memory that rank {rank} has attached"
    )
}

fn zeroes(length: usize) -> Option<SmallVec<[u8; 32]>> {
    let mut bytes = SmallVec::new();
    bytes.try_reserve_exact(length).ok()?;
    bytes.resize(length, 0);
    Some(bytes)
}

/// The caller uses the buffer only while it could use the slice, and writes only to one that it may change.
fn over(bytes: *const [u8]) -> Buffer {
    // SAFETY: as said above.
    unsafe { Buffer::from_raw(bytes.cast::<u8>().cast_mut(), bytes.len()) }
}

impl Incoming {
    fn new(message: ActiveMessage) -> Option<Self> {
        let bytes = isize::try_from(message.operands.bytes).ok().filter(|bytes| *bytes > 0)? as usize;
        let (mut reducer, answered) = (None, message.reply_to != Request::NULL);
        let awaited = match message.operands.opcode {
            opcode::PUT => bytes,
            opcode::GET if answered => 0,
            opcode::COMPARE_AND_SWAP if answered && bytes <= WIDEST => 2 * bytes,
            opcode::SIGNAL if bytes == 8 && message.operands.layout == 0 && message.address.is_multiple_of(8) => bytes,
            opcode::ACCUMULATE => {
                let op = *Builtin::ALL.get(usize::from(message.operands.op))?;
                let element = Datatype::basic(*Basic::ALL.get(usize::from(message.operands.element))?);
                reducer = Some(Op::builtin(op).bind(element).ok().filter(|_| bytes.is_multiple_of(element.size()))?);
                if op == Builtin::NoOp { 0 } else { bytes }
            }
            _ => return None,
        };
        let (layout, carry, fetched) = Default::default();
        Some(Self { message, layout, target: None, reducer, awaited, applied: 0, carry, fetched })
    }

    /// Takes the next bytes of layout and data. True when the access is complete.
    #[inline]
    fn take(&mut self, net: &mut Net, window: &Exposure, from: Peer, piece: &[u8]) -> Option<bool> {
        let ActiveMessage { reply_to, operands, .. } = self.message;
        let (bytes, missing) = (operands.bytes as usize, operands.layout as usize - self.layout.len());
        let (layout, data) = piece.split_at(missing.min(piece.len()));
        self.layout.extend_from_slice(layout);
        if layout.len() < missing {
            return Some(false);
        }
        if self.target.is_none() {
            self.target = Some(self.locate(window)?);
        }
        self.awaited = self.awaited.checked_sub(data.len())?;
        match (self.target.clone().flatten(), operands.opcode) {
            (None, _) if self.awaited == 0 => window.refuse(net, from, &self.message),
            (None, _) => {}
            (Some(target), opcode::PUT) => target.unpack(bytes - self.awaited - data.len(), data),
            (Some(target), opcode::GET) => {
                net.push(from, Outgoing::pieces(Header::about(kind::DATA, reply_to, 0), &target, 0..bytes));
            }
            (Some(target), opcode::SIGNAL) => {
                // SAFETY: the word is aligned and in the window, and whoever awaits it loads it atomically.
                let word = unsafe { AtomicU64::from_ptr(target.base().cast()) };
                word.store(u64::from_ne_bytes(data.try_into().ok()?), Release);
            }
            (_, opcode::COMPARE_AND_SWAP) if data.len() != 2 * bytes => return None,
            (Some(target), opcode::COMPARE_AND_SWAP) => {
                update::compare_and_swap(&window.control, &target, data, &over(&raw mut *self.fetched));
            }
            (Some(target), _) if operands.op == Builtin::NoOp as u8 => self.apply(window, &target, &[], bytes),
            (Some(target), _) => self.accumulate(window, &target, data),
        }
        if self.awaited == 0 && !self.fetched.is_empty() {
            reply_with(net, from, reply_to, std::mem::take(&mut self.fetched))?;
        } else if self.awaited == 0 && operands.opcode == opcode::PUT && reply_to != Request::NULL {
            net.acknowledge(from, reply_to, 1);
        }
        Some(self.awaited == 0)
    }

    #[inline]
    fn locate(&mut self, window: &Exposure) -> Option<Option<Buffer>> {
        let ActiveMessage { address, reply_to, operands, .. } = self.message;
        let derived = if self.layout.is_empty() { None } else { Some(Datatype::deserialise(&self.layout).ok()?) };
        let datatype = derived.as_ref().unwrap_or(Datatype::basic(Basic::Byte));
        let bytes = operands.bytes as usize;
        let count = (bytes - 1).checked_div(datatype.size())? + 1;
        if matches!(window.regions.coverage(address, datatype, bytes), Coverage::Outside(_)) {
            return Some(None);
        }
        if reply_to != Request::NULL && matches!(operands.opcode, opcode::ACCUMULATE | opcode::COMPARE_AND_SWAP) {
            self.fetched = zeroes(bytes)?;
        }
        // SAFETY: the bytes that the message touches lie in regions that the program has opened to such accesses.
        let mut target = unsafe { Buffer::locate(with_exposed_provenance_mut(address as usize), count, datatype) };
        if operands.opcode == opcode::PUT {
            target.write_behind(bytes);
        }
        Some(Some(target))
    }

    /// Applies the whole elements that have come, and keeps the rest for the next piece.
    fn accumulate(&mut self, window: &Exposure, target: &Buffer, mut data: &[u8]) {
        let element = self.reducer.as_ref().map_or(1, Reducer::element_size);
        if !self.carry.is_empty() {
            let (end, rest) = data.split_at((element - self.carry.len()).min(data.len()));
            self.carry.extend_from_slice(end);
            if self.carry.len() < element {
                return;
            }
            let whole = std::mem::take(&mut self.carry);
            self.apply(window, target, &whole, element);
            data = rest;
        }
        let (whole, rest) = data.split_at(data.len() - data.len() % element);
        self.apply(window, target, whole, whole.len());
        self.carry.extend_from_slice(rest);
    }

    fn apply(&mut self, window: &Exposure, target: &Buffer, operand: &[u8], length: usize) {
        let bytes = self.applied..self.applied + length;
        self.applied += length;
        let result = self.fetched.get_mut(bytes.clone()).map_or(Buffer::empty(), |part| over(part));
        if let Some(reducer) = &self.reducer {
            update::accumulate(&window.control, reducer, (target, bytes), &over(operand), &result);
        }
    }
}
