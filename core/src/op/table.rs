//! Every operation in flight on one VCI. Slots are reused oldest first, and a stale id finds nothing.

use slab::Slab;
use weft_backend::Peer;
use weft_backend::machine::rarely;

use super::{Completion, Link, Request, State, Status};
use crate::datatype::Buffer;
use crate::matching::Place;
use crate::{Context, Envelope, Error, Pattern, Result, error};

/// What an operation is doing.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Stage {
    Done,
    Vacant,
    /// A message that a matched probe took, and nobody receives yet.
    Probed,
    /// A persistent request, with the number of its plan. `round` is `NULL` while it is inactive.
    Persistent {
        plan: u32,
        round: Request,
    },
    /// A posted receive from any source, while a death is not acknowledged. A wait for it returns, and leaves it there.
    Interrupted {
        pattern: Pattern,
        place: Place,
    },
    /// A receive in a posted queue. It and the stages after it are simply under way, which one comparison tells.
    Posted {
        pattern: Pattern,
        place: Place,
    },
    /// A receive of several empty messages, which stands in the posted queue once for each.
    Counting {
        pattern: Pattern,
    },
    /// It takes data into its buffer, or awaits a peer's or a backend's word that something has ended.
    Receiving,
    /// The library's own receive of an early message, whose remaining data belongs to this later one.
    Forwarding(Request),
    /// A send. While it is `revocable`, the peer has not been heard to match it. If it `lacks_credit`, it is short
    /// enough to be eager.
    Sending {
        envelope: Envelope,
        revocable: bool,
        lacks_credit: bool,
    },
    /// A team's collective or an agreement, which has no one peer.
    Joint,
    /// A task or the program completes it.
    Open,
}

/// Whom an operation's end concerns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiter {
    /// Whoever holds the request, and asks.
    Caller,
    /// Nobody will ask, so the slot is vacated at once.
    Nobody,
    /// This task is made ready.
    Task(u32),
}

/// A count of pending operations.
#[derive(Clone, Copy)]
pub struct Counter(pub u32);

/// Memory that is registered with one backend.
#[derive(Clone, Copy)]
pub struct Region {
    pub link: Link,
    pub number: u64,
}

pub struct Op {
    id: Request,
    /// In a vacant slot but the last, the index of the next.
    next_vacant: u32,
    pub stage: Stage,
    /// Whether `ties` may hold anything. Most operations have none, and end without a look at them.
    tied: bool,
    /// What must still happen, in bytes or events. The operation completes when this is counted down to zero.
    pub remaining: usize,
    pub buffer: Buffer,
    pub context: Context,
    pub status: Status,
    /// The other side, once a send is queued or a long receive is matched.
    pub peer: Peer,
    ties: Ties,
}

/// What must be seen to when an operation ends.
struct Ties {
    waiter: Waiter,
    counter: Option<Counter>,
    region: Option<Region>,
    /// The peer has been given the buffer's address.
    exposed: bool,
    /// Memory that the buffer points into.
    owned: Option<Box<dyn Send>>,
    error: Option<Error>,
}

impl Ties {
    const NONE: Self =
        Self { waiter: Waiter::Caller, counter: None, region: None, exposed: false, owned: None, error: None };
}

impl Op {
    #[inline(always)]
    pub fn id(&self) -> Request {
        self.id
    }

    fn ties(&mut self) -> &mut Ties {
        self.tied = true;
        &mut self.ties
    }

    pub fn set_error(&mut self, error: Error) {
        self.ties().error = Some(error);
    }

    pub fn error(&self) -> Option<&Error> {
        self.ties.error.as_ref()
    }

    pub fn waiter(&self) -> Waiter {
        self.ties.waiter
    }

    /// What a wait for it gives if it is interrupted. The request lives on.
    #[inline(always)]
    fn interruption(&self) -> Option<Completion> {
        #[cold]
        fn interruption(context: Context) -> Completion {
            let error = error!(ProcFailedPending, "a rank that could have sent the message has died; acknowledge that");
            Completion { context, persistent: true, ..error.into() }
        }
        matches!(self.stage, Stage::Interrupted { .. }).then(|| interruption(self.context))
    }

    pub fn region(&self) -> Option<Region> {
        self.ties.region
    }

    /// The region is closed when the operation ends.
    pub fn set_region(&mut self, region: Region) {
        self.ties().region = Some(region);
    }

    /// Notes that the peer may read or write the buffer on its own.
    pub fn expose(&mut self) {
        self.ties().exposed = true;
    }

    pub fn is_exposed(&self) -> bool {
        self.ties.exposed
    }

    /// It is dropped when the operation ends, under the VCI's lock.
    pub fn own(&mut self, memory: Box<dyn Send>) {
        self.ties().owned = Some(memory);
    }

    /// For an operation that is pending.
    pub fn set_waiter(&mut self, waiter: Waiter) {
        self.ties().waiter = waiter;
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    /// Whether it is a short send that waits for its receiver to find room.
    pub fn lacks_credit(&self) -> bool {
        matches!(self.stage, Stage::Sending { lacks_credit: true, .. })
    }

    fn completion(&self) -> Completion {
        Completion { status: self.status, error: self.ties.error.clone(), context: self.context, persistent: false }
    }
}

pub struct Ops {
    slots: Vec<Op>,
    /// The ends of the list of vacant slots. Its last slot is never used, so it is empty only before there are any.
    first_vacant: usize,
    last_vacant: usize,
    /// The bits of an id that name its slot, and the ids of this table.
    slot_mask: u32,
    ids: std::ops::Range<u32>,
    counters: Slab<u32>,
    /// Regions of completed operations, which only the transport can close.
    pub spent_regions: Vec<Region>,
    /// Something in the VCI may wait for this rank to call a backend, as such a region does.
    pub has_work: bool,
    /// Tasks whose operations have completed.
    pub woken: Vec<u32>,
    /// How many operations have completed.
    pub completions: u64,
    /// What the thread that polls is waiting for, if it has said so.
    pub awaited: Request,
}

impl Ops {
    pub fn new(vci: usize) -> Self {
        let further = |vci: usize| Request::FURTHER_VCI + ((vci as u32 - 1) << 24);
        let (slots, ids) =
            if vci == 0 { (1 << 22, 1 << 22..Request::FURTHER_VCI) } else { (1 << 20, further(vci)..further(vci + 1)) };
        let (counters, spent_regions, has_work, woken) = Default::default();
        let (slots, slot_mask) = (Vec::new(), slots - 1);
        Self {
            slots,
            first_vacant: 0,
            last_vacant: 0,
            slot_mask,
            ids,
            counters,
            spent_regions,
            has_work,
            woken,
            completions: 0,
            awaited: Request::NULL,
        }
    }

    #[inline(always)]
    pub fn insert(&mut self, context: Context, stage: Stage, buffer: &Buffer, remaining: usize) -> Result<&mut Op> {
        if self.first_vacant == self.last_vacant {
            self.grow()?;
        }
        let op = &mut self.slots[self.first_vacant];
        self.first_vacant = op.next_vacant as usize;
        (op.stage, op.buffer, op.remaining) = (stage, buffer.clone(), remaining);
        (op.status, op.context) = (Status::EMPTY, context);
        Ok(op)
    }

    /// An operation without a buffer, which ends after so many events.
    pub fn insert_waiting(&mut self, context: Context, events: usize) -> Result<&mut Op> {
        self.insert(context, Stage::Receiving, &Buffer::empty(), events)
    }

    /// Adds slots several at a time, so that even a program with one request does not soon see an id again.
    #[cold]
    fn grow(&mut self) -> Result<()> {
        const STEP: usize = 16;
        let first = self.slots.len();
        if first > self.slot_mask as usize {
            return Err(error!(NoMem, "{first} requests are alive, which is the limit; complete or free some"));
        }
        let first_id = self.ids.start;
        self.slots.extend((first..first + STEP).map(|index| Op {
            id: Request(first_id + index as u32),
            next_vacant: index as u32 + 1,
            stage: Stage::Vacant,
            tied: false,
            remaining: 0,
            buffer: Buffer::empty(),
            context: Context(0),
            status: Status::EMPTY,
            peer: Peer(0),
            ties: Ties::NONE,
        }));
        if first > 0 {
            self.slots[self.last_vacant].next_vacant = first as u32;
        }
        self.last_vacant = first + STEP - 1;
        Ok(())
    }

    /// An id of this VCI that no live operation has, until the next is inserted.
    pub fn unused_id(&self) -> Request {
        self.slots.get(self.last_vacant).map_or(Request(self.ids.start), Op::id)
    }

    #[inline(always)]
    fn index(&self, request: Request) -> usize {
        (request.0 & self.slot_mask) as usize
    }

    #[inline(always)]
    pub fn get(&mut self, request: Request) -> Option<&mut Op> {
        let index = self.index(request);
        self.slots.get_mut(index).filter(|op| op.id == request && !matches!(op.stage, Stage::Vacant))
    }

    /// Whether a fault has ended or interrupted a request.
    pub fn has_met_fault(&mut self, request: Request) -> bool {
        matches!(self.peek(request), Ok(Some(Completion { error: Some(error), .. })) if error.class().is_fault())
    }

    /// Like `get`, for an id that a program passed in.
    #[inline(always)]
    pub fn find(&mut self, request: Request) -> Result<&mut Op> {
        self.get(request).ok_or_else(stale)
    }

    /// Like `get`, for an operation that is known to be alive.
    #[inline(always)]
    pub fn alive(&mut self, request: Request) -> &mut Op {
        let index = self.index(request);
        &mut self.slots[index]
    }

    /// Vacates the slot of an operation that has ended, or never began.
    #[inline(always)]
    pub fn remove(&mut self, request: Request) {
        let (index, next) = (self.index(request), request.0 + self.slot_mask + 1);
        let id = Request(if next < self.ids.end { next } else { self.ids.start + index as u32 });
        let op = &mut self.slots[index];
        (op.id, op.stage) = (id, Stage::Vacant);
        if op.tied | op.buffer.contiguous().is_none() {
            Self::clear(op);
        }
        self.slots[std::mem::replace(&mut self.last_vacant, index)].next_vacant = index as u32;
    }

    #[inline(never)]
    fn clear(op: &mut Op) {
        (op.buffer, op.ties, op.tied) = (Buffer::empty(), Ties::NONE, false);
    }

    /// Counts down, and completes the operation at zero. False if it has not that much outstanding.
    #[inline]
    pub fn count_down(&mut self, request: Request, amount: usize) -> bool {
        let counts = |op: &&mut Op| matches!(op.stage, Stage::Receiving | Stage::Sending { .. } | Stage::Forwarding(_));
        let Some(op) = self.get(request).filter(counts) else { return false };
        let Some(remaining) = op.remaining.checked_sub(amount) else { return false };
        op.remaining = remaining;
        if remaining == 0 {
            self.complete(request);
        }
        true
    }

    /// Completes a live operation, with the status and error that it holds.
    #[inline(always)]
    pub fn complete(&mut self, request: Request) {
        self.completions += 1;
        let op = self.alive(request);
        op.stage = Stage::Done;
        if op.tied {
            self.untie(request);
        }
    }

    #[inline(never)]
    fn untie(&mut self, request: Request) {
        let Op { ties, tied, .. } = self.alive(request);
        *tied = ties.error.is_some();
        let (waiter, counter, region) = (ties.waiter, ties.counter.take(), ties.region.take());
        (ties.waiter, ties.exposed, ties.owned) = (Waiter::Caller, false, None);
        if let Some(region) = region {
            self.has_work = true;
            self.spent_regions.push(region);
        }
        counter.inspect(|counter| self.counters[counter.0 as usize] -= 1);
        match waiter {
            Waiter::Caller => {}
            Waiter::Nobody => self.remove(request),
            Waiter::Task(task) => self.woken.push(task),
        }
    }

    pub fn new_counter(&mut self) -> Counter {
        Counter(self.counters.insert(0) as u32)
    }

    /// Has a counter count an operation for as long as that is pending.
    pub fn count_in(&mut self, counter: Counter, request: Request) {
        self.counters[counter.0 as usize] += 1;
        self.alive(request).ties().counter = Some(counter);
    }

    #[inline]
    pub fn counted(&self, counter: Counter) -> usize {
        self.counters[counter.0 as usize] as usize
    }

    /// It stays if it still counts anything, as it may in a job that has failed.
    pub fn free_counter(&mut self, counter: Counter) {
        if self.counted(counter) == 0 {
            self.counters.remove(counter.0 as usize);
        }
    }

    /// Gives up interest in an operation, which goes on to its end. Returns the plan of a persistent request.
    pub fn abandon(&mut self, request: Request) -> Result<Option<u32>> {
        if request.is_constant() {
            return Ok(None);
        }
        let op = self.find(request)?;
        match op.stage {
            Stage::Persistent { plan, round } => {
                self.remove(request);
                return self.abandon(round).map(|_| Some(plan));
            }
            Stage::Done => self.remove(request),
            Stage::Probed => return Err(stale()),
            _ => op.set_waiter(Waiter::Nobody),
        }
        Ok(None)
    }

    /// The request itself, or the current round of a persistent one; `NULL` if it has none.
    #[inline(always)]
    pub fn current(&mut self, request: Request) -> Result<Request> {
        if request.is_constant() {
            return Ok(request);
        }
        match self.find(request)?.stage {
            Stage::Persistent { round, .. } => Ok(round),
            Stage::Probed => Err(stale()),
            _ => Ok(request),
        }
    }

    #[inline(always)]
    pub fn state(&mut self, request: Request) -> Result<State> {
        Ok(match self.current(request)? {
            Request::NULL => State::Inactive,
            round if self.is_pending(round) && !matches!(self.alive(round).stage, Stage::Interrupted { .. }) => {
                State::Pending
            }
            _ => State::Done,
        })
    }

    /// Whether it is an operation of this table that is pending, and neither persistent nor interrupted.
    #[inline(always)]
    pub fn is_under_way(&self, request: Request) -> bool {
        use Stage::*;
        let has_other_answer = |stage| matches!(stage, Done | Vacant | Probed | Persistent { .. } | Interrupted { .. });
        self.slots.get(self.index(request)).is_some_and(|op| op.id == request && !has_other_answer(op.stage))
    }

    /// How many such a list begins with. It is out of line so that its loop keeps the table in registers.
    #[inline(never)]
    pub fn count_under_way(&self, requests: &[Request]) -> usize {
        requests.iter().position(|request| !self.is_under_way(*request)).unwrap_or(requests.len())
    }

    /// For what [`Ops::current`] has returned.
    #[inline(always)]
    pub fn is_pending(&self, round: Request) -> bool {
        !round.is_constant() && !self.slots[self.index(round)].is_done()
    }

    /// The operation that a request is waiting for, if it is a valid one of this table.
    #[inline(always)]
    pub fn pending_round(&mut self, request: Request) -> Option<Request> {
        match Some(request).filter(|it| !it.is_constant()).and_then(|it| self.get(it))?.stage {
            Stage::Persistent { round, .. } => self.is_pending(round).then_some(round),
            Stage::Done | Stage::Probed => None,
            _ => Some(request),
        }
    }

    /// The result of a request that is not pending, which stays as it is.
    pub fn peek(&mut self, request: Request) -> Result<Option<Completion>> {
        let round = self.current(request)?;
        Ok(match self.get(round) {
            Some(op) => op.is_done().then(|| op.completion()).or_else(|| op.interruption()),
            None => Some(round.constant_completion()),
        })
    }

    /// The result of a request that is not pending. A persistent one becomes inactive; any other is gone.
    #[inline(always)]
    pub fn take(&mut self, request: Request) -> Result<Option<Completion>> {
        if self.is_under_way(request) { Ok(None) } else { self.take_other(request) }
    }

    #[inline(never)]
    fn take_other(&mut self, request: Request) -> Result<Option<Completion>> {
        let round = self.current(request)?;
        Ok(if self.is_pending(round) { self.alive(round).interruption() } else { Some(self.collect(request, round)) })
    }

    /// `take`, for a request whose current round is known not to be pending.
    #[inline(always)]
    pub fn collect(&mut self, request: Request, round: Request) -> Completion {
        let persistent = round != request;
        if persistent && let Stage::Persistent { round, .. } = &mut self.alive(request).stage {
            *round = Request::NULL;
        }
        if round.is_constant() {
            return Completion { persistent, ..round.constant_completion() };
        }
        let (op, mut error) = (self.alive(round), None);
        if op.tied {
            rarely();
            error = op.ties.error.take();
        }
        let completion = Completion { status: op.status, error, context: op.context, persistent };
        self.remove(round);
        completion
    }

    /// `take`, for a request that has simply succeeded or is inactive. `report` gets its status, and whether it is
    /// persistent. False leaves any other request as it is.
    #[inline(always)]
    pub fn take_success(&mut self, request: Request, report: impl FnOnce(&Status, bool)) -> bool {
        let index = self.index(request);
        let (round, persistent) = match self.slots.get(index).filter(|op| op.id == request).map(|op| &op.stage) {
            Some(Stage::Done) => (request, false),
            Some(Stage::Persistent { round, .. }) => (*round, true),
            _ => return false,
        };
        if persistent && matches!(round, Request::NULL | Request::DONE) {
            report(&Status::EMPTY, true);
        } else {
            let Some(op) = self.slots.get(self.index(round)).filter(|op| op.id == round && op.is_done() && !op.tied)
            else {
                return false;
            };
            report(&op.status, persistent);
            self.remove(round);
        }
        if persistent && let Stage::Persistent { round, .. } = &mut self.slots[index].stage {
            *round = Request::NULL;
        }
        true
    }

    /// The operations that are under way.
    pub fn pending(&self) -> impl Iterator<Item = &Op> {
        let idle = |stage| matches!(stage, Stage::Vacant | Stage::Done | Stage::Persistent { .. } | Stage::Probed);
        self.slots.iter().filter(move |op| !idle(op.stage))
    }
}

#[cold]
fn stale() -> Error {
    error!(Request, "the request is not valid: it has completed, was freed, or never existed")
}

#[cfg(test)]
mod tests {
    use super::super::MAX_VCIS;
    use super::*;

    #[test]
    fn every_id_names_its_own_vci_and_is_stale_once_taken() {
        for vci in 0..MAX_VCIS {
            let mut ops = Ops::new(vci);
            for _ in 0..1000 {
                let request = ops.insert_waiting(Context::WORLD, 1).unwrap().id();
                assert!(request.vci() == vci && !request.is_constant() && request.bits() >> Request::BITS == 0);
                assert!(ops.take(request).unwrap().is_none() && ops.count_down(request, 1));
                assert!(ops.take(request).unwrap().is_some() && ops.take(request).is_err());
            }
        }
    }
}
