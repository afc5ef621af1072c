//! Accesses to memory that is not mapped here, and their completion.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use weft_backend::table::FEATURE_FAST_PUT;

use super::access::{Action, Checked, Form};
use super::offload::{Offload, transfer_short};
use super::{Flavor, Target, Window, epoch};
use crate::datatype::{Basic, Buffer};
use crate::net::{Access, Route};
use crate::reduction::Builtin;
use crate::rma::unconfirmed::{MESSAGES, PUTS};
use crate::rma::{BRIEF, Keys, Origin, opcode};
use crate::vci::Urgency;
use crate::{Rank, Request, Result, error};

/// On this node, so few bytes go there and back sooner than a system call returns.
const FEW_BYTES: usize = 256;
/// A target that shares an active epoch comes to take its messages. Up to this size, a put to it on this node goes as a
/// send would, which is by the rings where those are quicker. So does a get between fences, where the origin waits for the
/// target anyway. Not so where the target must first get a core.
const LIKE_A_SEND: usize = 256 << 10;
/// Where a send is costly, this many active messages wait to leave together.
const BATCH: usize = 32;
/// With this many frames queued, or operations pending, for one target, an access waits for half of them.
const MOST_UNDER_WAY: usize = 1024;

impl Target {
    /// Whether the backend's put or get is the better way for so many contiguous bytes. On a network, data that fits one
    /// message is spared its registration.
    pub(super) fn suits_transfer(&self, route: &Route, bytes: usize) -> bool {
        bytes > if self.control.is_some() { FEW_BYTES } else { route.largest_piece.min(route.eager_limit) }
    }
}

impl Window {
    /// Looks at the window's state in its VCI.
    #[inline]
    pub(super) fn with_origin<T>(&self, look: impl FnOnce(&mut Origin<'_>) -> T) -> T {
        look(&mut self.comm.vci().lock().window(self.id))
    }

    /// How a target is reached. It is connected if need be.
    pub(super) fn route_to(&self, rank: Rank) -> Result<Route> {
        let mut vci = self.comm.vci().lock();
        vci.reach(self.comm.group().peer(rank));
        vci.window(self.id).route(rank)
    }

    /// Sends something to a target, at once.
    pub(super) fn send_to<T>(&self, rank: Rank, send: impl FnOnce(&mut Origin<'_>) -> Result<T>) -> Result<T> {
        self.note_traffic(rank);
        let mut vci = self.comm.vci().lock();
        vci.reach(self.comm.group().peer(rank));
        send(&mut vci.window(self.id)).inspect(|_| vci.flush())
    }

    /// From now on, a flush of this target is more than a fence.
    #[inline]
    pub(super) fn note_traffic(&self, rank: Rank) {
        self.targets.at(rank).has_traffic.store(true, Relaxed);
        self.has_traffic.store(true, Relaxed);
    }

    pub(super) fn access_remotely(
        &self,
        action: Action<'_>,
        access: &Checked<'_>,
        keys: &Keys,
        form: Form,
    ) -> Result<Request> {
        let (rank, target) = (access.rank, self.targets.at(access.rank));
        self.note_traffic(rank);
        let mut offload = Offload::None;
        let (request, transferred, under_way) = self.comm.call(|vci| {
            vci.reach(target.peer);
            let origin = &mut vci.window(self.id);
            let route = origin.route(rank)?;
            let epochs = self.epoch.load(Relaxed) | target.epoch.load(Relaxed);
            let goes_as_send = epochs & epoch::LOCKED == 0
                && (matches!(action, Action::Put(_)) || epochs == epoch::FENCE)
                && access.bytes <= route.remote_from.max(route.eager_limit).min(LIKE_A_SEND)
                && target.control.is_some()
                && !self.process().vcis().job().is_oversubscribed();
            let is_long = target.suits_transfer(&route, access.bytes) && !goes_as_send;
            offload = self.offload_of(origin, &route, (action, access, form), is_long);
            let bounced = if offload == Offload::Short { transfer_short(origin, action, access, keys)? } else { None };
            // A notification has to follow its data, and only active messages are ordered with it at no cost.
            let may_transfer =
                offload != Offload::None || is_long && (form.notification.is_none() || target.control.is_some());
            let transfer =
                if may_transfer && bounced.is_none() { transfer(origin, action, access, keys)? } else { bounced };
            let request = transfer.map_or_else(|| send(origin, action, access, form), Ok)?;
            let (backlog, pending) = (origin.backlog(rank), origin.pending_at(rank));
            let (net, transport) = vci.network();
            net.recorder
                .iter()
                .for_each(|recorder| recorder.carried(transport.backend(route.link).name(), access.bytes));
            let is_batched = route.pack_limit > 0 || matches!(action, Action::Put(_)) && access.bytes <= BRIEF;
            if !is_batched || backlog >= BATCH || transfer.is_some() || (form.request && form.notification.is_none()) {
                vci.flush();
                if !vci.net().is_drained() {
                    vci.want_progress_thread(Urgency::Eventually);
                }
            }
            if !form.request {
                vci.net().ops.abandon(request)?;
            }
            Ok::<_, crate::Error>((request, transfer.is_some(), backlog.max(pending)))
        })?;
        if transferred && offload == Offload::Signalled {
            self.wait_until("a notified access", || !self.with_origin(|origin| origin.has_unposted_transfers()))?;
        } else if transferred && form.notification.is_some() {
            self.finish("a notified access", &[rank], PUTS)?;
        } else if under_way >= MOST_UNDER_WAY {
            self.throttle(rank)?;
        }
        Ok(if form.request { request } else { Request::DONE })
    }

    /// Waits if too much is under way to a target.
    pub(super) fn throttle(&self, rank: Rank) -> Result<()> {
        let under_way = || self.with_origin(|origin| origin.backlog(rank).max(origin.pending_at(rank)));
        if under_way() < MOST_UNDER_WAY {
            return Ok(());
        }
        self.wait_until("a one-sided access", || under_way() <= MOST_UNDER_WAY / 2)
    }

    /// Those of `ranks` that this origin has ever sent anything to.
    pub(super) fn with_traffic(&self, ranks: impl Iterator<Item = Rank>) -> SmallVec<[Rank; 8]> {
        ranks.filter(|rank| self.targets.find(*rank).is_some_and(|it| it.has_traffic.load(Relaxed))).collect()
    }

    /// Completes this origin's accesses to `ranks` locally, and at the targets for the kinds in `confirm`.
    #[inline(never)]
    pub(super) fn finish(&self, call: &'static str, ranks: &[Rank], confirm: u8) -> Result<()> {
        if ranks.is_empty() {
            return self.take_refusal();
        }
        self.ask_and_await(call, ranks, |origin, rank| match confirm & MESSAGES {
            0 => Ok(()),
            _ => origin.confirm_messages(rank),
        })?;
        // A flush covers only the puts that the backend has been given.
        if confirm & PUTS != 0 && self.with_origin(|origin| ranks.iter().any(|rank| origin.has_unconfirmed_puts(*rank)))
        {
            self.ask_and_await(call, ranks, |origin, rank| origin.confirm_puts(rank))?;
        }
        ranks.iter().try_for_each(|rank| self.comm.check_living(*rank))?;
        self.take_refusal()
    }

    fn take_refusal(&self) -> Result<()> {
        let may_have_one = self.flavor == Flavor::Dynamic && self.has_traffic.load(Relaxed);
        let refusal = may_have_one.then(|| self.with_origin(|origin| origin.take_refusal()));
        refusal.flatten().map_or(Ok(()), Err)
    }

    /// Has `ask` send each target what it likes, and waits until nothing is pending at any.
    #[inline(always)]
    fn ask_and_await(
        &self,
        call: &'static str,
        ranks: &[Rank],
        ask: impl Fn(&mut Origin<'_>, Rank) -> Result<()>,
    ) -> Result<()> {
        let mut vci = self.comm.vci().lock();
        for rank in ranks {
            // A target that is dead is reported at the end, when the others' accesses are complete.
            if let Err(error) = ask(&mut vci.window(self.id), *rank)
                && !error.class().is_fault()
            {
                drop(vci);
                return Err(self.process().vcis().settle_if_failed(self.comm.vci(), error));
            }
        }
        vci.flush();
        let is_settled = |rank: &&Rank| vci.window(self.id).counter_of(**rank).is_none_or(|it| vci.spin_for_count(it));
        let rest = &ranks[ranks.iter().take_while(is_settled).count()..];
        drop(vci);
        if rest.is_empty() { Ok(()) } else { self.await_pending(call, rest) }
    }

    #[inline(never)]
    fn await_pending(&self, call: &'static str, mut ranks: &[Rank]) -> Result<()> {
        self.wait_until(call, || {
            let settled =
                self.with_origin(|origin| ranks.iter().take_while(|rank| origin.pending_at(**rank) == 0).count());
            ranks = &ranks[settled..];
            ranks.is_empty()
        })
    }
}

/// Puts or gets through the backend. `None` if the access is of another kind, or is not contiguous on both sides.
fn transfer(origin: &mut Origin<'_>, action: Action<'_>, access: &Checked<'_>, keys: &Keys) -> Result<Option<Request>> {
    let (kind, local) = match action {
        Action::Put(local) => (Access::Put, local),
        Action::Get(local) => (Access::Get, local),
        _ => return Ok(None),
    };
    let is_contiguous = access.datatype.is_contiguous() && local.contiguous().is_some();
    let Some((link, key)) = origin.key_for(access.rank, keys)?.filter(|_| is_contiguous) else { return Ok(None) };
    // Such a backend emulates a get with more copies than a reply takes.
    if kind == Access::Get && origin.capabilities(link).has(FEATURE_FAST_PUT) {
        return Ok(None);
    }
    let remote = access.address.wrapping_add(access.datatype.true_lower_bound() as u64);
    origin.transfer(access.rank, kind, (&local.part(0..access.bytes), None), (link, remote, key))
}

/// Sends an access as an active message.
fn send(origin: &mut Origin<'_>, action: Action<'_>, access: &Checked<'_>, form: Form) -> Result<Request> {
    let Checked { rank, datatype, bytes, address, .. } = *access;
    let element = datatype.homogeneous().unwrap_or(Basic::Byte);
    let (opcode, op, element, result) = match action {
        Action::Put(_) => (opcode::PUT, None, element, None),
        // The data must have been read by the time that the notification arrives.
        Action::Get(result) if form.notification.is_some() => (opcode::ACCUMULATE, None, Basic::Byte, Some(result)),
        Action::Get(result) => (opcode::GET, None, element, Some(result)),
        Action::Accumulate { op, result, .. } => (opcode::ACCUMULATE, op.as_builtin(), element, result),
        Action::CompareAndSwap { result, .. } => (opcode::COMPARE_AND_SWAP, None, element, Some(result)),
    };
    let (mut message, mut layout) = (origin.message(opcode).at(address, bytes), Vec::new());
    if datatype.is_contiguous() {
        message.address = address.wrapping_add(datatype.true_lower_bound() as u64);
    } else {
        datatype.serialise(&mut layout);
    }
    let too_large = |_| error!(Type, "the description of the target's datatype is longer than 4 GiB");
    message.operands.layout = layout.len().try_into().map_err(too_large)?;
    (message.operands.op, message.operands.element) = (op.unwrap_or(Builtin::NoOp) as u8, element as u8);
    action.with_data(|data: &Buffer| origin.send(rank, message, (&layout, data), result))
}
