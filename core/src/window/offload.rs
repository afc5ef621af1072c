//! Which accesses a network card carries out without their target.
//!
//! A window's *domain of atomicity* is chosen as it is made. In the card's domain, every rank reaches the locks, and
//! under a lock the aligned integers of the card's widths, by the card's atomics alone. The processor never meets the card
//! on a word: MPI lets accumulates overlap only if they have one type, and never lets a window be locked while it is
//! exposed. In an active-target epoch the target takes part anyway, so it does the work.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use weft_backend::settings::OFFLOAD;
use weft_backend::table::FEATURE_OFFLOADED_MEMORY;

use super::access::{Action, Checked, Form};
use super::targets::malformed;
use super::{Flavor, LockKind, Window, epoch};
use crate::datatype::{Buffer, Datatype, Family};
use crate::net::{Access, Route};
use crate::reduction::Builtin;
use crate::rma::unconfirmed::MESSAGES;
use crate::rma::{AtomicKeys, Change, Keys, Origin, Update, Values, word_in};
use crate::vci::Urgency;
use crate::{Comm, Rank, Request, Result};

/// Under an exclusive lock, an accumulate of more elements is sooner done by the target.
const FEW_ELEMENTS: usize = 64;

/// Who makes the updates of a window's words atomic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Domain {
    Processor,
    /// For integers of 8 bytes and, if it `is_narrow`, of 4.
    Card {
        is_narrow: bool,
    },
}

impl Domain {
    const NO_CARD: u64 = 1;
    const ONLY_WIDE: u64 = 2;

    /// What a rank that has these keys cannot do. All ranks' words are combined with bitwise or.
    pub fn objections(keys: Option<&AtomicKeys>) -> u64 {
        keys.map_or(Self::NO_CARD, |keys| if keys.is_narrow { 0 } else { Self::ONLY_WIDE })
    }

    pub fn despite(objections: u64) -> Self {
        if objections & Self::NO_CARD != 0 { Self::Processor } else { Self::Card { is_narrow: objections == 0 } }
    }
}

/// Whether a new window may leave anything to a card. An origin would have to ask for a dynamic window's keys each time.
pub(super) fn may_offload(comm: &Comm, flavor: Flavor) -> bool {
    flavor != Flavor::Dynamic && comm.process().settings().is(&OFFLOAD, "on")
}

/// The way that a put or get takes to the card.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Offload {
    None,
    /// Through a bounce buffer.
    Short,
    /// The card keeps the notification behind the data.
    Signalled,
}

impl Window {
    fn is_locked(&self, rank: Rank) -> bool {
        (self.epoch.load(Relaxed) | self.targets.at(rank).epoch.load(Relaxed)) & epoch::LOCKED != 0
    }

    /// A target's keys, once the netmod is connected to it.
    fn atomic_keys(&self, rank: Rank) -> Result<&AtomicKeys> {
        if !self.send_to(rank, |origin| origin.netmod_reaches(rank))? {
            let peer = self.comm.group().peer(rank);
            let card = self.process().vcis().job().card(peer, self.comm.vci().number())?;
            self.with_origin(|origin| origin.connect_netmod(peer, &card))?;
        }
        self.card_of(rank)?.atomics.as_ref().ok_or_else(malformed)
    }

    /// Keys are asked for one by one, so the connections to all targets whose keys are missing are first made at once.
    pub(super) fn connect_to_all(&self, call: &'static str) -> Result<()> {
        if self.domain == Domain::Processor {
            return Ok(());
        }
        let unmet: Vec<Rank> = self.ranks().filter(|rank| self.targets.at(*rank).card.get().is_none()).collect();
        for rank in &unmet {
            self.note_traffic(*rank);
            self.with_origin(|origin| origin.mark(*rank));
        }
        self.finish(call, &unmet, MESSAGES)
    }

    /// Takes or releases a lock in the card's domain.
    pub(super) fn lock_by_card(&self, rank: Rank, kind: LockKind, takes: bool) -> Result<Request> {
        let keys = self.atomic_keys(rank)?;
        // The epoch's stores to mapped memory come before its release.
        fence(SeqCst);
        self.send_to(
            rank,
            |it| if takes { it.lock_by_card(rank, keys, kind) } else { it.unlock_by_card(rank, keys, kind) },
        )
    }

    /// The width of the words, if the access is an accumulate that is the card's to do.
    #[inline]
    pub(super) fn card_width(&self, action: Action<'_>, access: &Checked<'_>) -> Option<u32> {
        let Domain::Card { is_narrow } = self.domain else { return None };
        let basic = access.datatype.homogeneous().filter(|_| !matches!(action, Action::Put(_) | Action::Get(_)))?;
        let (is_whole, width) = (matches!(basic.family(), Family::Integer | Family::Logical), basic.repr().size());
        let is_aligned = |(at, _): (isize, usize)| access.address.wrapping_add(at as u64).is_multiple_of(width as u64);
        let fits = is_whole && (width == 8 || width == 4 && is_narrow) && self.is_locked(access.rank);
        (fits && access.datatype.blocks(0..access.bytes).any(is_aligned)).then_some(width as u32)
    }

    pub(super) fn update_by_card(
        &self,
        action: Action<'_>,
        access: &Checked<'_>,
        width: u32,
        form: Form,
    ) -> Result<Request> {
        let (call, rank) = ("an accumulate", access.rank);
        if access.bytes > FEW_ELEMENTS * width as usize && self.held(rank) == Some(LockKind::Exclusive) {
            // No other origin can touch the words. This one's own atomics end before, and begin after.
            let _alone = self.updating.write();
            self.finish(call, &[rank], 0)?;
            self.access_remotely(action, access, &Keys::default(), Form::default())?;
            return self.finish(call, &[rank], MESSAGES).map(|()| Request::DONE);
        }
        let _shared = self.updating.read();
        let blocks = || {
            access.datatype.blocks(0..access.bytes).scan(0, |done, (at, length)| {
                *done += length;
                Some((access.address.wrapping_add(at as u64), *done - length..*done))
            })
        };
        let is_aligned = |(address, _): &(u64, _)| address.is_multiple_of(width.into());
        let updates =
            blocks().filter(is_aligned).map(|(address, bytes)| (address, update(action, access, width, bytes)));
        let keys = self.atomic_keys(rank)?;
        let request = self.send_to(rank, |origin| origin.update_by_card(rank, (keys, width), updates))?;
        // A word that is not aligned is always the processor's.
        let mut is_mixed = false;
        for (address, bytes) in blocks().filter(|block| !is_aligned(block)) {
            self.accumulate_part(action, access, address, bytes)?;
            is_mixed = true;
        }
        if is_mixed {
            self.finish(call, &[rank], MESSAGES)?;
        }
        if form.request {
            self.comm.call(|vci| vci.want_progress_thread(Urgency::Eventually));
            return Ok(request);
        }
        self.process().free(request)?;
        self.throttle(rank).map(|()| Request::DONE)
    }

    /// Has the target apply some bytes of an accumulate at an address.
    fn accumulate_part(
        &self,
        action: Action<'_>,
        access: &Checked<'_>,
        address: u64,
        bytes: Range<usize>,
    ) -> Result<()> {
        let (Action::Accumulate { operand, op, result }, Some(basic)) = (action, access.datatype.homogeneous()) else {
            return Ok(());
        };
        let part =
            |buffer: &Buffer| if buffer.len() < bytes.end { Buffer::empty() } else { buffer.part(bytes.clone()) };
        let (operand, result, datatype) = (&part(operand), result.map(part), Datatype::basic(basic));
        let access = Checked { rank: access.rank, datatype, bytes: bytes.len(), address, reducer: None };
        let action = Action::Accumulate { operand, op, result: result.as_ref() };
        self.access_remotely(action, &access, &Keys::default(), Form::default()).map(drop)
    }

    /// `is_long` says that the access is worth a registration of its own.
    #[inline]
    pub(super) fn offload_of(
        &self,
        origin: &mut Origin<'_>,
        route: &Route,
        (action, access, form): (Action<'_>, &Checked<'_>, Form),
        is_long: bool,
    ) -> Offload {
        let can = origin.capabilities(route.link);
        if !(can.has(FEATURE_OFFLOADED_MEMORY) && self.may_offload && self.targets.at(access.rank).control.is_none()) {
            return Offload::None;
        }
        match (action, form.notification) {
            (Action::Put(_) | Action::Get(_), None) if !is_long && self.is_locked(access.rank) => Offload::Short,
            // Data that fits one message shares it with its notification, which no card can beat.
            (Action::Put(_), Some(_)) if is_long && access.bytes <= can.ordered_put.min(can.max_transfer) => {
                Offload::Signalled
            }
            _ => Offload::None,
        }
    }
}

/// Puts or gets through a bounce buffer. `None` if that cannot be done.
pub(super) fn transfer_short(
    origin: &mut Origin<'_>,
    action: Action<'_>,
    access: &Checked<'_>,
    keys: &Keys,
) -> Result<Option<Request>> {
    let (kind, user) = match action {
        Action::Put(user) if access.datatype.is_contiguous() => (Access::Put, user),
        Action::Get(user) if access.datatype.is_contiguous() => (Access::Get, user),
        _ => return Ok(None),
    };
    let Some((link, key)) = origin.key_for(access.rank, keys)? else { return Ok(None) };
    let remote = access.address.wrapping_add(access.datatype.true_lower_bound() as u64);
    origin.transfer_short(access.rank, kind, &user.part(0..access.bytes), (link, remote, &key))
}

/// Some bytes of an accumulate.
fn update(action: Action<'_>, access: &Checked<'_>, width: u32, bytes: Range<usize>) -> Update {
    let (change, operands, result) = match (action, &access.reducer) {
        (Action::CompareAndSwap { new, expected, result }, _) => (
            Change::SwapIf { expected: word_in(expected, 0, width) },
            Values::One(word_in(new, 0, width)),
            Some(result),
        ),
        (Action::Accumulate { operand, op, result }, Some(reducer)) => {
            let builtin = op.as_builtin().unwrap_or(Builtin::NoOp);
            let operands = match builtin {
                Builtin::NoOp => Values::One(0),
                _ if bytes.len() == width as usize => Values::One(word_in(operand, bytes.start, width)),
                _ => Values::Many(operand.part(bytes.clone())),
            };
            (Change::Combine(builtin, reducer.clone()), operands, result)
        }
        _ => unreachable!("only a checked accumulate has a width on the card"),
    };
    let result = result.map_or(Buffer::empty(), |result| result.part(bytes.clone()));
    Update { change, operands, result, length: bytes.len(), started: 0, ended: 0 }
}
