//! The target's side: the windows that this rank has open, and the carrying out of orders, under the rank's lock.
//!
//! Nothing in an order is trusted. An access outside the open regions writes nothing and is refused; an order that no
//! origin could have sent gives `None`, which breaks the job.

use std::collections::VecDeque;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use hashbrown::HashMap;
use smallvec::{SmallVec, smallvec};
use weft_backend::Peer;

use super::control::{Control, Ticket, Waiters};
use super::region::{Coverage, Opened, Regions};
use super::update::{self, WIDEST};
use super::{LockKind, Pointer};
use crate::datatype::{Basic, Buffer, Datatype};
use crate::protocol::{Answers, Order, Terms, verb};
use crate::reduction::{Builtin, Op, Reducer};
use crate::{Context, Error, Group, Rank, Request, error};

/// The list of regions begins with its version and the length of the rest.
pub const LIST_HEAD: usize = 16;

#[derive(Default)]
pub struct Exposures {
    pub(super) open: HashMap<Context, Exposure>,
    /// The access of each peer whose data has not all come.
    unfinished: HashMap<Peer, Incoming>,
}

/// One window, as its owner serves it.
pub(super) struct Exposure {
    context: Context,
    group: Group,
    rank: Rank,
    control: Pointer<Control>,
    /// The ranks that map the control block, this one included.
    neighbours: Vec<Rank>,
    pub regions: Regions<Opened>,
    /// The regions as origins fetch them; empty until one asks.
    list: Vec<u8>,
    /// The locks that this rank awaits for others, oldest first.
    line: VecDeque<(Ticket, Peer, Request)>,
    /// The first refusal of this rank's own accesses that no call has reported.
    pub refusal: Option<Error>,
}

/// An access whose layout and data arrive in pieces.
struct Incoming {
    order: Order,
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

impl Exposures {
    pub fn obey(&mut self, from: Peer, order: &Order, rest: &[u8], answers: &mut Answers<'_>) -> Option<()> {
        let Some(window) = self.open.get_mut(&order.window) else {
            // Only a nudge may be overtaken by the barrier that frees a window.
            return (order.terms.verb == verb::NUDGE).then_some(());
        };
        window.group.checked_peer(order.origin).ok().filter(|peer| *peer == from)?;
        let kind = if order.terms.op == 0 { LockKind::Shared } else { LockKind::Exclusive };
        match order.terms.verb {
            verb::FLUSH => answers.done(from, order.answer),
            verb::PUT | verb::PUT_AND_FLUSH if order.terms.layout == 0 && order.terms.bytes == rest.len() as u64 => {
                if window.regions.hold(order.address, rest.len()) {
                    let cells = with_exposed_provenance_mut(order.address as usize);
                    // SAFETY: the bytes lie in regions that the program has opened to such accesses.
                    unsafe { Buffer::from_raw(cells, rest.len()) }.unpack(0, rest);
                } else {
                    answers.tell(from, &window.refusal_of(&Order { answer: Request::NULL, ..*order }));
                }
                if order.terms.verb == verb::PUT_AND_FLUSH {
                    answers.done(from, order.answer);
                }
            }
            verb::LOCK => {
                window.line.push_back((window.control.draw(kind), from, order.answer));
                window.grant(answers);
            }
            verb::TRY_LOCK => answers.give(from, order.answer, smallvec![window.control.try_shared().into()])?,
            verb::UNLOCK => {
                answers.done(from, order.answer);
                let waiters = window.control.release(kind);
                window.nudge(waiters, answers);
            }
            verb::NUDGE => window.grant(answers),
            verb::REGIONS => answers.give(from, order.answer, window.list(order.terms.bytes as usize)?)?,
            verb::REFUSAL => window.refused(order, answers),
            _ => {
                let mut incoming = Incoming::new(order)?;
                if !incoming.take(window, from, rest, answers)? {
                    return self.unfinished.insert(from, incoming).is_none().then_some(());
                }
            }
        }
        Some(())
    }

    /// Gives back the memory of tables that have become empty.
    pub fn release_tables(&mut self) {
        self.open.shrink_to_fit();
        self.unfinished.shrink_to_fit();
    }

    pub fn resume(&mut self, from: Peer, piece: &[u8], answers: &mut Answers<'_>) -> Option<()> {
        let incoming = self.unfinished.get_mut(&from)?;
        if incoming.take(self.open.get(&incoming.order.window)?, from, piece, answers)? {
            self.unfinished.remove(&from);
        }
        Some(())
    }
}

impl Exposure {
    pub fn new(context: Context, group: Group, rank: Rank, control: Pointer<Control>, neighbours: Vec<Rank>) -> Self {
        let (regions, list, line) = Default::default();
        Self { context, group, rank, control, neighbours, regions, list, line, refusal: None }
    }

    /// Follows a change of `regions`.
    pub fn changed(&mut self) {
        self.list.clear();
        self.control.version.0.fetch_add(1, Release);
    }

    /// Tells those who wait for a lock on this node that one was released.
    pub fn nudge(&mut self, waiters: Waiters, answers: &mut Answers<'_>) {
        let nudge = Order::new(self.context, self.rank, verb::NUDGE);
        for rank in self.neighbours.iter().filter(|rank| waiters.may_include(**rank) && **rank != self.rank) {
            answers.tell(self.group.peer(*rank), &nudge);
        }
        self.grant(answers);
    }

    fn grant(&mut self, answers: &mut Answers<'_>) {
        while let Some(&(ticket, peer, request)) = self.line.front()
            && self.control.admits_or_nudges(ticket, self.rank)
        {
            self.line.pop_front();
            answers.done(peer, request);
        }
    }

    /// Exactly `bytes` bytes: the start of the list, or all of it and zeroes.
    fn list(&mut self, bytes: usize) -> Option<SmallVec<[u8; 32]>> {
        if self.list.is_empty() {
            self.list.resize(LIST_HEAD, 0);
            self.regions.0.values().for_each(|region| region.card.encode(&mut self.list));
            let head = [self.control.version.0.load(Acquire), (self.list.len() - LIST_HEAD) as u64];
            self.list[..LIST_HEAD].copy_from_slice(bytemuck::bytes_of(&head));
        }
        let mut list = zeroes(bytes)?;
        let shared = bytes.min(self.list.len());
        list[..shared].copy_from_slice(&self.list[..shared]);
        Some(list)
    }

    fn refusal_of(&self, order: &Order) -> Order {
        Order { origin: self.rank, terms: Terms { verb: verb::REFUSAL, layout: 0, ..order.terms }, ..*order }
    }

    fn refused(&mut self, order: &Order, answers: &mut Answers<'_>) {
        let error = unattached(order.origin, order.address, order.terms.bytes as usize);
        if let Some(slot) = answers.requests.get(order.answer) {
            slot.completion.error = Some(error.clone());
            answers.requests.settle(order.answer, order.terms.bytes as usize);
        }
        self.refusal.get_or_insert(error);
    }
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
    fn new(order: &Order) -> Option<Self> {
        let bytes = isize::try_from(order.terms.bytes).ok().filter(|bytes| *bytes > 0)? as usize;
        let (mut reducer, answered) = (None, order.answer != Request::NULL);
        let awaited = match order.terms.verb {
            verb::PUT => bytes,
            verb::GET if answered => 0,
            verb::COMPARE_AND_SWAP if answered && bytes <= WIDEST => 2 * bytes,
            verb::SIGNAL if bytes == 8 && order.terms.layout == 0 && order.address.is_multiple_of(8) => bytes,
            verb::ACCUMULATE => {
                let op = *Builtin::ALL.get(usize::from(order.terms.op))?;
                let element = Datatype::basic(*Basic::ALL.get(usize::from(order.terms.element))?);
                reducer = Some(Op::builtin(op).bind(element).ok().filter(|_| bytes.is_multiple_of(element.size()))?);
                if op == Builtin::NoOp { 0 } else { bytes }
            }
            _ => return None,
        };
        let (layout, carry, fetched) = Default::default();
        Some(Self { order: *order, layout, target: None, reducer, awaited, applied: 0, carry, fetched })
    }

    /// Takes the next bytes of layout and data. True when the access is complete.
    fn take(&mut self, window: &Exposure, from: Peer, piece: &[u8], answers: &mut Answers<'_>) -> Option<bool> {
        let Order { answer, terms, .. } = self.order;
        let (bytes, missing) = (terms.bytes as usize, terms.layout as usize - self.layout.len());
        let (layout, data) = piece.split_at(missing.min(piece.len()));
        self.layout.extend_from_slice(layout);
        if layout.len() < missing {
            return Some(false);
        }
        if self.target.is_none() {
            self.target = Some(self.locate(window)?);
        }
        self.awaited = self.awaited.checked_sub(data.len())?;
        let Some(Some(target)) = self.target.clone() else {
            if self.awaited == 0 {
                answers.tell(from, &window.refusal_of(&self.order));
            }
            return Some(self.awaited == 0);
        };
        match terms.verb {
            verb::PUT => target.unpack(bytes - self.awaited - data.len(), data),
            verb::GET => answers.lend(from, answer, &target, bytes),
            verb::SIGNAL => {
                // SAFETY: the word is aligned and in the window, and whoever awaits it loads it atomically.
                let word = unsafe { AtomicU64::from_ptr(target.base().cast()) };
                word.store(u64::from_ne_bytes(data.try_into().ok()?), Release);
            }
            verb::COMPARE_AND_SWAP if data.len() != 2 * bytes => return None,
            verb::COMPARE_AND_SWAP => {
                update::compare_and_swap(&window.control, &target, data, &over(&raw mut *self.fetched))
            }
            _ if terms.op == Builtin::NoOp as u8 => self.apply(window, &target, &[], bytes),
            _ => self.accumulate(window, &target, data),
        }
        if self.awaited == 0 && !self.fetched.is_empty() {
            answers.give(from, answer, std::mem::take(&mut self.fetched))?;
        }
        Some(self.awaited == 0)
    }

    fn locate(&mut self, window: &Exposure) -> Option<Option<Buffer>> {
        let Order { address, answer, terms, .. } = self.order;
        let derived = if self.layout.is_empty() { None } else { Some(Datatype::deserialise(&self.layout).ok()?) };
        let datatype = derived.as_ref().unwrap_or(Datatype::basic(Basic::Byte));
        let bytes = terms.bytes as usize;
        let count = (bytes - 1).checked_div(datatype.size())? + 1;
        if matches!(window.regions.coverage(address, datatype, bytes), Coverage::Outside) {
            return Some(None);
        }
        if answer != Request::NULL && terms.verb != verb::GET {
            self.fetched = zeroes(bytes)?;
        }
        // SAFETY: the bytes that the order touches lie in regions that the program has opened to such accesses.
        Some(Some(unsafe { Buffer::new(with_exposed_provenance_mut(address as usize), count, datatype) }))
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
