//! Accesses to memory that is not mapped here, and their completion.
//!
//! Whatever still needs this origin's buffers, or awaits an answer, is a request that counts in `Window::pending`. A
//! write is confirmed at the target by a later order that is answered, or by the backend's flush.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use weft_backend::instance::{Failure, Instance};
use weft_backend::{Outcome, Transfer};

use super::access::{Action, Checked, Form};
use super::region::Keys;
use super::{Flavor, Target, Window};
use crate::datatype::{Basic, Buffer};
use crate::deadlock::Purpose;
use crate::progress::Biased;
use crate::protocol::{Engine, Order, verb};
use crate::reduction::Builtin;
use crate::request::table::{Requests, Work};
use crate::transport::{Link, MemoryKey};
use crate::{Rank, Request, Result, error};

/// The bits of `Target::unconfirmed`.
pub const ORDERS: u8 = 1;
pub const PUTS: u8 = 2;
/// An accumulate has been ordered, so one that was applied directly could overtake it.
pub const ACCUMULATES: u8 = 4;

const FEW_BYTES: usize = 256;
/// So many bytes fit an order's frame on any backend.
const BRIEF: usize = 64;
/// Where a send is costly, this many orders wait to leave together.
const BATCH: usize = 32;
/// With this many frames queued, or requests pending, for one target, an access waits for half of them.
const MOST_UNDER_WAY: usize = 1024;

pub type Called = Result<Outcome, Failure>;

/// Counts in `Window::pending` until its request completes.
struct Counted(Arc<[AtomicU32]>, Rank);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0[self.1.0 as usize].fetch_sub(1, Release);
    }
}

impl Window {
    pub(super) fn order(&self, verb: u8) -> Order {
        Order::new(self.comm.context(), self.comm.rank(), verb)
    }

    /// Notes that something goes to a target through the engine, which a flush has to confirm by these means.
    pub(super) fn mark(&self, target: &Target, unconfirmed: u8) {
        target.unconfirmed.store(target.unconfirmed.load(Relaxed) | unconfirmed, Relaxed);
        target.has_traffic.store(true, Relaxed);
        self.has_traffic.store(true, Relaxed);
    }

    /// A request of this window that may take `buffer`'s bytes.
    pub(super) fn track(&self, requests: &mut Requests, rank: Rank, buffer: Buffer, steps: usize) -> Result<Request> {
        let request = requests.insert(self.comm.context(), Work::Receiving, buffer, steps)?.id();
        self.count(requests, rank, request);
        Ok(request)
    }

    fn count(&self, requests: &mut Requests, rank: Rank, request: Request) {
        self.mark(&self.targets[rank.0 as usize], 0);
        self.pending[rank.0 as usize].fetch_add(1, Relaxed);
        requests.keep_until_done(request, Box::new(Counted(self.pending.clone(), rank)));
    }

    #[inline]
    pub(super) fn pending_at(&self, rank: Rank) -> usize {
        self.pending[rank.0 as usize].load(Acquire) as usize
    }

    /// Queues a put of a few bytes as an order, if nothing stands in its way. It leaves with the next progress, so that a
    /// flush can share its frame.
    #[inline(never)]
    pub fn put_briefly(&self, data: &[u8], rank: Rank, displacement: isize) -> Option<()> {
        let ((target, offset), bytes) = (self.open_target(rank, displacement)?, data.len());
        let fits = (1..=BRIEF).contains(&bytes) && offset.checked_add(bytes)? <= target.size;
        if !fits || self.flavor == Flavor::Dynamic || self.process().recorder().is_some() {
            return None;
        }
        let mut engine = self.process().engine();
        if engine.mail.broken.is_some() || engine.mail.outbox.existing(target.peer)?.backlog() >= BATCH {
            return None;
        }
        let mut order = Order { address: target.base + offset as u64, ..self.order(verb::PUT) };
        order.terms.bytes = bytes as u64;
        engine.order_put(target.peer, &order, data);
        self.mark(target, ORDERS);
        Some(())
    }

    pub(super) fn access_remotely(
        &self,
        action: Action<'_>,
        access: &Checked<'_>,
        keys: &Keys,
        form: Form,
    ) -> Result<Request> {
        let (rank, target) = (access.rank, &self.targets[access.rank.0 as usize]);
        let mut request = None;
        // A notice has to follow its data, and only orders are ordered with it at no cost.
        if let Action::Put(local) | Action::Get(local) = action
            && (form.notice.is_none() || target.control.is_some())
            && access.datatype.is_contiguous()
            && local.contiguous().is_some()
        {
            let remote = access.address.wrapping_add(access.datatype.true_lower_bound() as u64);
            request =
                self.transfer(rank, matches!(action, Action::Put(_)), &local.part(0..access.bytes), remote, keys)?;
            if request.is_some() && form.notice.is_some() {
                self.finish("a notified access", [rank].into_iter(), PUTS)?;
            }
        }
        let request = request.map_or_else(|| self.place_order(action, access, form), Ok)?;

        let mut engine = self.process().engine();
        if !form.request {
            engine.mail.requests.abandon(request)?;
        }
        if let Some(recorder) = self.process().recorder() {
            let link = engine.link_to(target.peer)?;
            recorder.carried(engine.transport.backend(link).name(), access.bytes);
        }
        let account = engine.mail.outbox.account(target.peer);
        let backlog = account.backlog();
        if account.route.pack_limit == 0 || backlog >= BATCH || (form.request && form.notice.is_none()) {
            engine.answer()?;
        }
        drop(engine);
        if backlog.max(self.pending_at(rank)) >= MOST_UNDER_WAY {
            let backlog = || self.process().engine().mail.outbox.account(target.peer).backlog();
            self.wait_until("a one-sided access", || backlog().max(self.pending_at(rank)) <= MOST_UNDER_WAY / 2)?;
        }
        Ok(if form.request { request } else { Request::DONE })
    }

    fn place_order(&self, action: Action<'_>, access: &Checked<'_>, form: Form) -> Result<Request> {
        let Checked { rank, datatype, bytes, address, .. } = *access;
        let element = datatype.homogeneous().unwrap_or(Basic::Byte);
        let (verb, op, element, result) = match action {
            Action::Put(_) => (verb::PUT, None, element, None),
            // The data must have been read by the time that the notice arrives.
            Action::Get(result) if form.notice.is_some() => (verb::ACCUMULATE, None, Basic::Byte, Some(result)),
            Action::Get(result) => (verb::GET, None, element, Some(result)),
            Action::Accumulate { op, result, .. } => (verb::ACCUMULATE, op.as_builtin(), element, result),
            Action::CompareAndSwap { result, .. } => (verb::COMPARE_AND_SWAP, None, element, Some(result)),
        };
        let (mut order, mut layout) = (Order { address, ..self.order(verb) }, Vec::new());
        if datatype.is_contiguous() {
            order.address = address.wrapping_add(datatype.true_lower_bound() as u64);
        } else {
            datatype.serialise(&mut layout);
        }
        let too_large = |_| error!(Type, "the description of the target's datatype is longer than 4 GiB");
        order.terms.layout = layout.len().try_into().map_err(too_large)?;
        order.terms.bytes = bytes as u64;
        (order.terms.op, order.terms.element) = (op.unwrap_or(Builtin::NoOp) as u8, element as u8);

        let (target, mut engine) = (&self.targets[rank.0 as usize], self.process().engine());
        let mut request = Request::DONE;
        if let Some(result) = result {
            request = self.track(&mut engine.mail.requests, rank, result.clone(), bytes)?;
            order.answer = request;
        }
        let lender = |requests: &mut Requests| {
            match requests.get(request) {
                Some(slot) => slot.remaining += 1,
                None => request = self.track(requests, rank, Buffer::empty(), 1)?,
            }
            Ok(request)
        };
        action.with_data(|data| engine.order(target.peer, &order, &layout, data, lender))?;
        let ordered = if matches!(verb, verb::PUT | verb::GET) { 0 } else { ACCUMULATES };
        self.mark(target, ordered | if result.is_none() { ORDERS } else { 0 });
        Ok(request)
    }

    /// Whether the backend's put or get is the better way for so many contiguous bytes. On a network, data that fits one
    /// message is spared its registration. On this node a few bytes go there and back sooner than a system call returns.
    pub(super) fn suits_transfer(&self, engine: &mut Engine, target: &Target, bytes: usize) -> Result<bool> {
        let route = engine.mail.outbox.connected(target.peer, &mut engine.transport)?.route;
        Ok(bytes > if target.control.is_some() { FEW_BYTES } else { route.largest_piece.min(route.eager_limit) })
    }

    /// Puts or gets through the backend. `None` if that does not suit, or is refused.
    fn transfer(&self, rank: Rank, puts: bool, local: &Buffer, remote: u64, keys: &Keys) -> Result<Option<Request>> {
        let (target, mut engine) = (&self.targets[rank.0 as usize], self.process().engine());
        engine.mail.broken.clone().map_or(Ok(()), Err)?;
        if !self.suits_transfer(&mut engine, target, local.len())? {
            return Ok(None);
        }
        let link = engine.link_to(target.peer)?;
        let side = engine.transport.links().iter().position(|open| *open == Some(link));
        let Some(key) = side.and_then(|side| keys[side].as_ref()) else { return Ok(None) };
        let Some(region) = engine.transport.register(link, local, !puts, &mut MemoryKey::new())? else {
            return Ok(None);
        };
        let most = engine.transport.backend(link).capabilities().max_transfer;
        let request = self.track(&mut engine.mail.requests, rank, Buffer::empty(), 1)?;
        engine.mail.requests.find(request)?.region = Some(region);
        drop(engine);

        let mut refused = false;
        for start in (0..local.len()).step_by(most) {
            let transfer = Transfer {
                peer: target.peer,
                local: local.base().wrapping_add(start),
                local_region: region.number,
                remote: remote + start as u64,
                key: key.as_ptr(),
                key_length: key.len(),
                length: most.min(local.len() - start),
                token: request.bits().into(),
            };
            // SAFETY: the request keeps this side registered, and the access was checked to lie in the key's region.
            let call =
                |backend: &mut Instance| unsafe { if puts { backend.put(&transfer) } else { backend.get(&transfer) } };
            refused = !self.call_backend("a one-sided access", link, request, call)?;
            if refused {
                break;
            }
        }
        let mut engine = self.process().engine();
        engine.mail.requests.settle(request, 1);
        self.mark(target, if puts { PUTS } else { 0 });
        if refused {
            // What has moved so far moves again, to the same effect once it is out of the way.
            engine.mail.requests.abandon(request)?;
            drop(engine);
            if local.len() > most {
                self.finish("a one-sided access", [rank].into_iter(), PUTS)?;
            }
        }
        Ok((!refused).then_some(request))
    }

    /// Makes a call whose token is `request`, again and again while the backend is busy. False if it is refused.
    fn call_backend(
        &self,
        name: &'static str,
        link: Link,
        request: Request,
        call: impl Fn(&mut Instance) -> Called,
    ) -> Result<bool> {
        self.process().wait_in(&Purpose::Call(name, self.comm.context()), || self.try_backend(link, request, &call))
    }

    /// One attempt at such a call; `None` if the backend is busy.
    pub(super) fn try_backend(
        &self,
        link: Link,
        request: Request,
        call: impl FnOnce(&mut Instance) -> Called,
    ) -> Result<Option<bool>> {
        let mut engine = self.process().engine();
        engine.mail.broken.clone().map_or(Ok(()), Err)?;
        let outcome =
            call(engine.transport.backend(link)).inspect_err(|cause| engine.mail.fail(cause.clone().into()))?;
        engine.mail.requests.find(request)?.remaining += usize::from(outcome == Outcome::Started);
        engine.mail.events += u64::from(outcome != Outcome::Busy);
        Ok((outcome != Outcome::Busy).then_some(outcome != Outcome::Refused))
    }

    /// Sends an order that is answered into `answer`, or with a mere "done" if that is empty.
    pub(super) fn ask(&self, engine: &mut Engine, rank: Rank, mut order: Order, answer: Buffer) -> Result<()> {
        order.terms.bytes = answer.len() as u64;
        let steps = answer.len().max(1);
        order.answer = self.track(&mut engine.mail.requests, rank, answer, steps)?;
        engine.mail.requests.abandon(order.answer)?;
        engine.order_answered(self.targets[rank.0 as usize].peer, &order)
    }

    /// The short path of a flush that has only orders to confirm. While no other thread can look, its request need not
    /// count as pending. False leaves the rest to [`Window::finish`].
    #[inline(never)]
    pub(super) fn flush_orders(&self, rank: Rank, target: &Target) -> Result<bool> {
        let is_simple = || target.unconfirmed.load(Relaxed) == ORDERS && self.pending_at(rank) == 0;
        let engine = self.process().idle_engine().filter(|_| is_simple() && self.flavor != Flavor::Dynamic);
        let Some(mut engine) = engine else { return Ok(false) };
        let answer = engine.mail.requests.insert(self.comm.context(), Work::Receiving, Buffer::empty(), 1)?.id();
        target.unconfirmed.store(0, Relaxed);
        engine.order_answered(target.peer, &Order { answer, ..self.order(verb::FLUSH) })?;
        if engine.spin_for(|engine| Ok(engine.mail.requests.take_success(answer)))?.is_some() {
            return Ok(true);
        }
        self.count(&mut engine.mail.requests, rank, answer);
        engine.mail.requests.abandon(answer).map(|_| false)
    }

    /// Completes this origin's accesses to `ranks` locally, and at the targets for the kinds in `confirm`.
    #[inline(never)]
    pub(super) fn finish(
        &self,
        call: &'static str,
        ranks: impl Iterator<Item = Rank> + Clone,
        confirm: u8,
    ) -> Result<()> {
        let ranks = ranks.filter(|rank| self.targets[rank.0 as usize].has_traffic.load(Relaxed));
        for rank in ranks.clone() {
            self.confirm(call, rank, confirm)?;
        }
        self.process().engine().answer()?;
        for rank in ranks {
            self.await_answers(call, rank)?;
        }
        if self.flavor != Flavor::Dynamic {
            return Ok(());
        }
        let refusal = self.with_exposure(|exposure| exposure.refusal.take())?;
        refusal.map_or(Ok(()), Err)
    }

    pub(super) fn await_answers(&self, call: &'static str, rank: Rank) -> Result<()> {
        let answered = || self.pending_at(rank) == 0;
        let spin = |mut engine: Biased<'_, Engine>| engine.spin_for(|_| Ok(answered().then_some(())));
        self.process().idle_engine().map_or(Ok(None), spin)?.map_or_else(|| self.wait_until(call, answered), Ok)
    }

    /// The bits are cleared in one step with the making of the requests, which a flush in another thread then awaits.
    fn confirm(&self, call: &'static str, rank: Rank, kinds: u8) -> Result<()> {
        let (target, mut engine) = (&self.targets[rank.0 as usize], self.process().engine());
        let before = target.unconfirmed.load(Relaxed);
        let kinds = if kinds & ORDERS != 0 { kinds | ACCUMULATES } else { kinds };
        target.unconfirmed.store(before & !kinds, Relaxed);
        if before & kinds & ORDERS != 0 {
            self.ask(&mut engine, rank, self.order(verb::FLUSH), Buffer::empty())?;
        }
        if before & kinds & PUTS != 0 {
            let link = engine.link_to(target.peer)?;
            let request = self.track(&mut engine.mail.requests, rank, Buffer::empty(), 1)?;
            engine.mail.requests.abandon(request)?;
            drop(engine);
            self.call_backend(call, link, request, |backend| backend.flush(target.peer, request.bits().into()))?;
            self.process().engine().mail.requests.settle(request, 1);
        }
        Ok(())
    }

    /// Whether an accumulate that was ordered may not have been applied yet.
    pub(super) fn may_be_accumulating(&self, rank: Rank) -> bool {
        let _in_one_step = self.process().engine();
        self.targets[rank.0 as usize].unconfirmed.load(Relaxed) & ACCUMULATES != 0 || self.pending_at(rank) > 0
    }
}
