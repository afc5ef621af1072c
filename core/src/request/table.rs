//! The state of every request of one rank. Slots are reused oldest first, and a stale id finds nothing.

use weft_backend::Peer;

use super::{Completion, Request, State, Status};
use crate::datatype::Buffer;
use crate::matching::Place;
use crate::protocol::Message;
use crate::transport::Region;
use crate::{Context, Envelope, Error, Pattern, Result, error};

/// Starts one round of a persistent request.
pub type Starter = Box<dyn FnMut() -> Result<Request> + Send>;

/// What a request is doing.
pub enum Work {
    /// A receive in a posted queue.
    Posted {
        pattern: Pattern,
        place: Place,
    },
    /// A receive that has its message, and takes in the data.
    Receiving,
    /// A send. While it is `revocable`, the peer has not been heard to match it.
    Sending {
        peer: Peer,
        envelope: Envelope,
        revocable: bool,
    },
    /// A message that a matched probe took, and nobody receives yet.
    Probed(Box<(Envelope, Message)>),
    /// Completed by a task, by the program, or by counting down.
    Other,
    /// The starter is absent only while it runs.
    Persistent {
        starter: Option<Starter>,
        round: Option<Request>,
    },
    Done,
    Vacant,
}

pub struct Slot {
    id: Request,
    /// In a vacant slot but the last, the index of the next.
    next_vacant: u32,
    pub work: Work,
    /// What must still happen, in bytes or events. The request completes when it is counted down to zero.
    pub remaining: usize,
    pub buffer: Buffer,
    pub region: Option<Region>,
    pub completion: Completion,
    /// Nobody will ask for the result, so the slot is vacated on completion.
    abandoned: bool,
    /// Dropped on completion, under the rank's lock.
    keeps: Option<Box<dyn Send>>,
}

#[derive(Default)]
pub struct Requests {
    slots: Vec<Slot>,
    /// The ends of the list of vacant slots. Its last slot is never used, so it is empty only before there are any.
    first_vacant: usize,
    last_vacant: usize,
    /// Regions of completed requests, which only the transport can close.
    pub spent_regions: Vec<Region>,
    /// How many requests have completed.
    pub completions: u64,
}

impl Requests {
    #[inline]
    pub fn insert(&mut self, context: Context, work: Work, buffer: Buffer, remaining: usize) -> Result<&mut Slot> {
        if self.first_vacant == self.last_vacant {
            self.grow()?;
        }
        Ok(self.occupy(context, buffer, remaining, || work))
    }

    /// The id that `occupy` will use, if a slot is vacant.
    #[inline(always)]
    pub fn next_id(&self) -> Option<Request> {
        self.slots.get(self.first_vacant).filter(|_| self.first_vacant != self.last_vacant).map(Slot::id)
    }

    /// Like `insert`, where a slot is known to be vacant.
    #[inline(always)]
    pub fn occupy(
        &mut self,
        context: Context,
        buffer: Buffer,
        remaining: usize,
        work: impl FnOnce() -> Work,
    ) -> &mut Slot {
        let slot = &mut self.slots[self.first_vacant];
        self.first_vacant = slot.next_vacant as usize;
        // A vacant slot owns nothing, so there is nothing to drop.
        std::mem::forget(std::mem::replace(&mut slot.buffer, buffer));
        // SAFETY: the place is a field. Unlike `replace`, this builds the value there, and not on the stack first.
        unsafe { (&raw mut slot.work).write(work()) };
        (slot.completion.status, slot.completion.context) = (Status::EMPTY, context);
        (slot.remaining, slot.abandoned) = (remaining, false);
        slot
    }

    /// Adds slots several at a time, so that even a program with one request does not soon see an id again.
    #[cold]
    fn grow(&mut self) -> Result<()> {
        const STEP: usize = 16;
        let first = self.slots.len();
        if first + STEP > Request::MAX_ALIVE {
            return Err(error!(NoMem, "{first} requests are alive, which is the limit; complete or free some"));
        }
        self.slots.extend((first..first + STEP).map(|index| Slot {
            id: Request::first_of(index),
            next_vacant: index as u32 + 1,
            work: Work::Vacant,
            remaining: 0,
            buffer: Buffer::empty(),
            region: None,
            completion: Completion::EMPTY,
            abandoned: false,
            keeps: None,
        }));
        if first > 0 {
            self.slots[self.last_vacant].next_vacant = first as u32;
        }
        self.last_vacant = first + STEP - 1;
        Ok(())
    }

    #[inline]
    pub fn get(&mut self, request: Request) -> Option<&mut Slot> {
        self.slots.get_mut(request.index()).filter(|slot| slot.id == request && !matches!(slot.work, Work::Vacant))
    }

    /// Like `get`, for an id that a program passed in.
    #[inline]
    pub fn find(&mut self, request: Request) -> Result<&mut Slot> {
        self.get(request).ok_or_else(stale)
    }

    /// Vacates a slot, and returns what it was doing.
    #[inline]
    pub fn remove(&mut self, request: Request) -> Work {
        let slot = &mut self.slots[request.index()];
        (slot.id, slot.buffer, slot.completion.error) = (request.successor(), Buffer::empty(), None);
        let work = std::mem::replace(&mut slot.work, Work::Vacant);
        self.list_as_vacant(request.index());
        work
    }

    #[inline(always)]
    fn list_as_vacant(&mut self, index: usize) {
        self.slots[std::mem::replace(&mut self.last_vacant, index)].next_vacant = index as u32;
    }

    /// Counts down, and completes the request at zero. False if it has not that much outstanding.
    #[inline]
    pub fn settle(&mut self, request: Request, amount: usize) -> bool {
        let counting = |slot: &&mut Slot| matches!(slot.work, Work::Receiving | Work::Sending { .. } | Work::Other);
        let Some(slot) = self.get(request).filter(counting) else { return false };
        let Some(remaining) = slot.remaining.checked_sub(amount) else { return false };
        slot.remaining = remaining;
        if remaining == 0 {
            self.complete(request);
        }
        true
    }

    /// Completes a live request, with the status and error that its slot holds.
    #[inline]
    pub fn complete(&mut self, request: Request) {
        self.completions += 1;
        let slot = &mut self.slots[request.index()];
        // Only kinds of work that own nothing complete.
        std::mem::forget(std::mem::replace(&mut slot.work, Work::Done));
        if slot.region.is_some() || slot.keeps.is_some() || slot.abandoned {
            self.tidy(request);
        }
    }

    /// Completes a posted receive with a whole message. False if that does not fit, and nothing has changed.
    #[inline(always)]
    pub fn deliver(&mut self, receive: Request, status: Status, data: &[u8]) -> bool {
        let slot = &mut self.slots[receive.index()];
        if data.len() > slot.buffer.len() {
            return false;
        }
        slot.finish(status);
        self.completions += 1;
        slot.buffer.unpack(0, data);
        if slot.abandoned || slot.keeps.is_some() {
            self.tidy(receive);
        }
        true
    }

    /// A posted receive that has room for so many contiguous bytes, and leaves nothing to tidy.
    #[inline(always)]
    pub fn plain_receive(&mut self, receive: Request, length: usize) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(receive.index())?;
        let fits = length <= slot.buffer.len() && slot.buffer.contiguous().is_some();
        if fits && !slot.abandoned && slot.keeps.is_none() { Some(slot) } else { None }
    }

    #[cold]
    fn tidy(&mut self, request: Request) {
        let slot = &mut self.slots[request.index()];
        self.spent_regions.extend(slot.region.take());
        slot.keeps = None;
        if slot.abandoned {
            self.remove(request);
        }
    }

    /// Has a request own `value` for as long as it is pending.
    pub fn keep_until_done(&mut self, request: Request, value: Box<dyn Send>) {
        if let Some(slot) = self.get(request).filter(|slot| !matches!(slot.work, Work::Done)) {
            slot.keeps = Some(value);
        }
    }

    /// Gives up interest in a request, which goes on to its end. Returns what must be dropped outside the lock.
    pub fn abandon(&mut self, request: Request) -> Result<Option<Starter>> {
        if request.is_constant() {
            return Ok(None);
        }
        let slot = self.find(request)?;
        if !matches!(slot.work, Work::Done | Work::Persistent { .. } | Work::Probed(_)) {
            slot.abandoned = true;
            return Ok(None);
        }
        let Work::Persistent { starter, round } = self.remove(request) else { return Ok(None) };
        round.map(|round| self.abandon(round)).transpose()?;
        Ok(starter)
    }

    /// The request itself, or the current round of a persistent one; `NULL` if it has none.
    #[inline]
    pub fn current(&mut self, request: Request) -> Result<Request> {
        if request.is_constant() {
            return Ok(request);
        }
        Ok(match self.find(request)?.work {
            Work::Persistent { round, .. } => round.unwrap_or(Request::NULL),
            Work::Probed(_) => return Err(stale()),
            _ => request,
        })
    }

    #[inline]
    pub fn state(&mut self, request: Request) -> Result<State> {
        Ok(match self.current(request)? {
            Request::NULL => State::Inactive,
            round if self.is_pending(round) => State::Pending,
            _ => State::Done,
        })
    }

    /// For what [`Requests::current`] has returned.
    #[inline(always)]
    pub fn is_pending(&self, round: Request) -> bool {
        !round.is_constant() && !matches!(self.slots[round.index()].work, Work::Done)
    }

    /// The result of a request that is not pending, which stays as it is.
    pub fn peek(&mut self, request: Request) -> Result<Option<Completion>> {
        let round = self.current(request)?;
        Ok(match self.get(round) {
            Some(slot) => matches!(slot.work, Work::Done).then(|| slot.completion.clone()),
            None => Some(round.constant_completion()),
        })
    }

    /// The result of a request that is not pending. A persistent one becomes inactive; any other is gone.
    #[inline]
    pub fn take(&mut self, request: Request) -> Result<Option<Completion>> {
        if request.is_constant() {
            return Ok(Some(request.constant_completion()));
        }
        let slot = self.find(request)?;
        match slot.work {
            Work::Done => {
                let completion = Completion { error: slot.completion.error.take(), ..slot.completion };
                std::mem::forget(self.remove(request));
                Ok(Some(completion))
            }
            Work::Persistent { round, .. } => self.take_round(request, round.unwrap_or(Request::NULL)),
            Work::Probed(_) => Err(stale()),
            _ => Ok(None),
        }
    }

    /// The fast path of `take`: only for a request that is not persistent, and is done without an error.
    #[inline(always)]
    pub fn take_success(&mut self, request: Request) -> Option<Status> {
        let slot = self.slots.get_mut(request.index()).filter(|slot| slot.id == request)?;
        if !matches!(slot.work, Work::Done) || slot.completion.error.is_some() || slot.buffer.contiguous().is_none() {
            return None;
        }
        // Neither the work nor such a buffer owns anything.
        std::mem::forget(std::mem::replace(&mut slot.work, Work::Vacant));
        slot.id = request.successor();
        let status = slot.completion.status;
        self.list_as_vacant(request.index());
        Some(status)
    }

    #[inline(never)]
    fn take_round(&mut self, request: Request, current: Request) -> Result<Option<Completion>> {
        let completion = self.take(current)?;
        if let (Some(_), Work::Persistent { round, .. }) = (&completion, &mut self.slots[request.index()].work) {
            *round = None;
        }
        Ok(completion.map(|completion| Completion { persistent: true, ..completion }))
    }

    /// The requests that are under way.
    pub fn pending(&self) -> impl Iterator<Item = &Slot> {
        let idle = |work: &Work| matches!(work, Work::Vacant | Work::Done | Work::Persistent { .. } | Work::Probed(_));
        self.slots.iter().filter(move |slot| !idle(&slot.work))
    }

    /// Takes every persistent request's starter, to be dropped outside the lock.
    pub fn take_starters(&mut self) -> Vec<Starter> {
        let starters = self.slots.iter_mut().filter_map(|slot| match &mut slot.work {
            Work::Persistent { starter, .. } => starter.take(),
            _ => None,
        });
        starters.collect()
    }
}

impl Slot {
    /// Ends a posted receive. The caller counts that in [`Requests::completions`].
    #[inline(always)]
    pub fn finish(&mut self, status: Status) {
        self.completion.status = status;
        // What a posted receive is doing owns nothing.
        std::mem::forget(std::mem::replace(&mut self.work, Work::Done));
    }

    #[inline]
    pub fn id(&self) -> Request {
        self.id
    }
}

#[cold]
fn stale() -> Error {
    error!(Request, "the request is not valid: it has completed, was freed, or never existed")
}
