//! Puts, gets and accumulates: their checks, and all that they do on mapped memory.

use std::sync::atomic::Ordering::Relaxed;

use super::targets::Card;
use super::{Flavor, Target, Window};
use crate::datatype::{Buffer, Datatype, Family, copy};
use crate::reduction::{Builtin, Op, Reducer};
use crate::rma::update::{self, WIDEST};
use crate::rma::{Control, Keys};
use crate::{Error, Rank, Request, Result, Tag, error};

/// Up to this many bytes an accumulate takes the short path, and holds the target's lock throughout.
const SHORT: usize = 4096;

/// Where an access goes.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// `None` is `MPI_PROC_NULL`.
    pub rank: Option<Rank>,
    /// In the target's units; for a dynamic window, an address.
    pub displacement: isize,
    pub count: usize,
    pub datatype: &'a Datatype,
}

/// What an access does. Its buffers stay in use until it is locally complete.
#[derive(Clone, Copy)]
pub enum Action<'a> {
    Put(&'a Buffer),
    Get(&'a Buffer),
    /// With `NoOp` the operand is ignored.
    Accumulate {
        operand: &'a Buffer,
        op: &'a Op,
        result: Option<&'a Buffer>,
    },
    CompareAndSwap {
        new: &'a Buffer,
        expected: &'a Buffer,
        result: &'a Buffer,
    },
}

/// How an access is observed, beyond the end of its epoch.
#[derive(Clone, Copy, Default)]
pub struct Form {
    /// It returns a request, which completes when the buffers are free. Otherwise it returns [`Request::DONE`].
    pub request: bool,
    /// The target is notified with this tag. For a put or a get only.
    pub notification: Option<Tag>,
}

/// An access that has passed its checks.
pub(super) struct Checked<'a> {
    pub rank: Rank,
    pub datatype: &'a Datatype,
    /// How many bytes move; never 0.
    pub bytes: usize,
    /// What the datatype's displacements count from, in the target's address space.
    pub address: u64,
    pub reducer: Option<Reducer>,
}

/// What an origin knows of the memory behind a checked access.
#[derive(Default)]
pub(super) struct Reach {
    /// What the datatype's displacements count from here.
    pub mapped: Option<*mut u8>,
    pub keys: Keys,
}

/// An accumulate's buffers must hold the same basic type as its target, or one that only differs in name.
#[inline]
pub fn check_operand(operand: &Datatype, target: &Datatype) -> Result<()> {
    match (operand.homogeneous(), target.homogeneous()) {
        (Some(ours), Some(theirs)) if ours != theirs && ours.repr() != theirs.repr() => Err(mismatch(operand, target)),
        _ => Ok(()),
    }
}

#[cold]
fn mismatch(operand: &Datatype, target: &Datatype) -> Error {
    error!(Type, "an accumulate needs one basic type on both sides, and has {operand} here and {target} at the target")
}

impl Place<'_> {
    /// Its rank, if it is just so many contiguous bytes from its displacement on.
    #[inline(always)]
    fn holding(&self, bytes: usize) -> Option<Rank> {
        let plain = self.datatype.is_contiguous() && self.datatype.true_lower_bound() == 0;
        self.rank.filter(|_| plain && self.datatype.size().checked_mul(self.count) == Some(bytes))
    }
}

impl Window {
    /// The first of a target's bytes, if they are mapped and may be accessed now.
    #[inline(always)]
    fn cells<'t>(&self, target: &'t Target, displacement: isize, bytes: usize) -> Option<(*mut u8, &'t Target)> {
        let offset = (displacement as usize).checked_mul(target.unit)?;
        (self.epoch.load(Relaxed) | target.epoch.load(Relaxed) != 0).then_some(())?;
        let fits = offset < target.mapped_size && bytes <= target.mapped_size - offset;
        fits.then_some((target.mapped.wrapping_add(offset), target))
    }

    /// Like `cells`, where `place` must describe just so many contiguous bytes.
    #[inline(always)]
    pub(super) fn mapped(&self, place: &Place<'_>, bytes: usize) -> Option<(Buffer, &Target)> {
        let (cells, target) = self.cells(self.targets.find(place.holding(bytes)?)?, place.displacement, bytes)?;
        // SAFETY: the bytes are within the target's mapped memory, and an epoch is open.
        Some((unsafe { Buffer::from_raw(cells, bytes) }, target))
    }

    /// The shortest path of a put of plain bytes. False leaves it, and any error, to [`Window::put`].
    #[inline(always)]
    pub fn try_put(&self, origin: &[u8], rank: Rank, displacement: isize) -> bool {
        let Some((cells, _)) = self.targets.direct(rank).and_then(|it| self.cells(it, displacement, origin.len()))
        else {
            return false;
        };
        // SAFETY: both have that many bytes.
        unsafe { copy::block(origin.as_ptr(), cells, origin.len()) };
        true
    }

    /// The same for a get.
    #[inline(always)]
    pub fn try_get(&self, origin: &mut [u8], rank: Rank, displacement: isize) -> bool {
        let Some((cells, _)) = self.targets.direct(rank).and_then(|it| self.cells(it, displacement, origin.len()))
        else {
            return false;
        };
        // SAFETY: both have that many bytes.
        unsafe { copy::block(cells, origin.as_mut_ptr(), origin.len()) };
        true
    }

    /// The same for a fetch-and-op on one contiguous element of `N` bytes. It returns the former value.
    #[inline(always)]
    pub fn try_fetch<const N: usize>(
        &self,
        operand: [u8; N],
        op: Builtin,
        datatype: &Datatype,
        rank: Rank,
        displacement: isize,
    ) -> Option<[u8; N]> {
        let kernel = op.kernel(datatype).filter(|_| datatype.size() == N)?;
        let ((cell, target), mut before) = (self.cells(self.targets.direct(rank)?, displacement, N)?, [0; N]);
        target.updates?.exclusively(
            #[inline(always)]
            // SAFETY: both sides have `N` bytes of whole elements.
            || unsafe {
                before = cell.cast::<[u8; N]>().read();
                kernel(cell, operand.as_ptr(), cell, N);
            },
        );
        Some(before)
    }

    /// `MPI_Put`.
    #[inline(always)]
    pub fn put(&self, origin: &Buffer, place: Place<'_>) -> Result<()> {
        match origin.contiguous().and_then(|_| self.mapped(&place, origin.len())) {
            Some((cells, _)) => {
                cells.copy_from(origin);
                Ok(())
            }
            // Passing copies lets the fast path keep everything in registers.
            None => self.access(Action::Put(&origin.clone()), Place { ..place }, Form::default()).map(drop),
        }
    }

    /// `MPI_Get`.
    #[inline(always)]
    pub fn get(&self, origin: &Buffer, place: Place<'_>) -> Result<()> {
        match origin.contiguous().and_then(|_| self.mapped(&place, origin.len())) {
            Some((cells, _)) => {
                origin.copy_from(&cells);
                Ok(())
            }
            None => self.access(Action::Get(&origin.clone()), Place { ..place }, Form::default()).map(drop),
        }
    }

    /// `MPI_Accumulate`, and with a result `MPI_Get_accumulate` and `MPI_Fetch_and_op`.
    #[inline(always)]
    pub fn accumulate(&self, operand: &Buffer, op: &Op, result: Option<&Buffer>, place: Place<'_>) -> Result<()> {
        let bytes = result.unwrap_or(operand).len();
        if let (Some(builtin), Some(later)) = (op.as_builtin(), operand.contiguous())
            && bytes <= SHORT
            && (operand.len() == bytes || builtin == Builtin::NoOp)
            && result.is_none_or(|result| result.contiguous().is_some_and(|base| base != later))
            && let Some((cells, Target { updates: Some(control), .. })) = self.mapped(&place, bytes)
            && let Some(kernel) = builtin.kernel(place.datatype)
        {
            control.exclusively(
                #[inline(always)]
                || {
                    result.inspect(|result| result.copy_from(&cells));
                    // SAFETY: both have `bytes` bytes of whole elements; `NoOp` does not read its operand.
                    unsafe { kernel(cells.base(), later, cells.base(), bytes) }
                },
            );
            return Ok(());
        }
        let (operand, result) = (&operand.clone(), result.cloned());
        let action = Action::Accumulate { operand, op, result: result.as_ref() };
        self.access(action, Place { ..place }, Form::default()).map(drop)
    }

    /// Any access, in any form.
    #[inline(never)]
    pub fn access(&self, action: Action<'_>, place: Place<'_>, form: Form) -> Result<Request> {
        if let Some(tag) = form.notification.filter(|tag| tag.0 < 0) {
            return Err(error!(Tag, "tag {tag} is not valid: it is negative"));
        }
        let Some(rank) = place.rank else { return Ok(Request::DONE) };
        let target = self.target(rank)?;
        if self.epoch.load(Relaxed) | target.epoch.load(Relaxed) == 0 {
            return Err(error!(
                RmaSync,
                "no epoch is open on rank {rank}: call MPI_Win_fence, MPI_Win_start, MPI_Win_lock or MPI_Win_lock_all first"
            ));
        }
        let (bytes, reducer) = action.measure(&place)?;
        let mut request = Request::DONE;
        if bytes > 0 {
            let mut access = Checked { rank, datatype: place.datatype, bytes, address: 0, reducer };
            let attached;
            let (mapped, keys) = if self.flavor == Flavor::Dynamic {
                access.address = place.displacement as u64;
                attached = self.find_attached(&access, action)?;
                (attached.mapped, &attached.keys)
            } else {
                let card = self.card_of(rank)?;
                let offset = card.offset_of(rank, &place)?;
                access.address = card.region.base.wrapping_add(offset as u64);
                ((target.mapped_size > 0).then(|| target.mapped.wrapping_offset(offset)), &card.region.keys)
            };
            match (self.card_width(action, &access), mapped, target.control) {
                (Some(width), ..) => request = self.update_by_card(action, &access, width, form)?,
                (None, Some(base), Some(control)) => {
                    // SAFETY: the bytes that the action touches are within the target's mapped memory.
                    action.perform(&control, &unsafe { Buffer::locate(base, place.count, place.datatype) }, &access);
                }
                _ => request = self.access_remotely(action, &access, keys, form)?,
            }
        }
        if let Some(tag) = form.notification {
            self.notify(rank, tag)?;
        }
        Ok(request)
    }
}

impl Card {
    /// The displacement in bytes, once the whole of `place` is known to lie within this rank's memory.
    #[inline(always)]
    fn offset_of(&self, rank: Rank, place: &Place<'_>) -> Result<isize> {
        let (displacement, span) = (place.displacement, place.datatype.span(place.count)?);
        if displacement < 0 {
            return Err(error!(Disp, "the target displacement is {displacement}, and may not be negative"));
        }
        let offset = displacement as i128 * self.unit as i128;
        let (start, end) = (offset + span.start as i128, offset + span.end as i128);
        if start < 0 || end > self.region.size as i128 {
            let (size, unit) = (self.region.size, self.unit);
            return Err(error!(
                RmaRange,
                "the access covers bytes {start} to {} (displacement {displacement}, unit {unit}), \
                 and rank {rank}'s window has {size} bytes",
                end - 1
            ));
        }
        Ok(offset as isize)
    }
}

impl Action<'_> {
    /// How many bytes move, and an accumulate's reducer. As with a message, the side that receives may be the longer.
    #[inline(always)]
    fn measure(self, place: &Place<'_>) -> Result<(usize, Option<Reducer>)> {
        let (datatype, room) = (place.datatype, place.datatype.bytes(place.count)?);
        let fit = |bytes: usize, room: usize, side: &str| match bytes <= room {
            true => Ok(bytes),
            false => {
                Err(error!(Truncate, "{bytes} bytes do not fit the {room} that the {side} count and datatype describe"))
            }
        };
        match self {
            Self::Put(origin) => Ok((fit(origin.len(), room, "target")?, None)),
            Self::Get(origin) => Ok((fit(room, origin.len(), "origin")?, None)),
            Self::Accumulate { operand, op, result } => {
                let Some(builtin) = op.as_builtin() else {
                    return Err(error!(Op, "an accumulate takes only predefined operations"));
                };
                let bytes = if builtin == Builtin::NoOp { room } else { fit(operand.len(), room, "target")? };
                if bytes == 0 || (builtin == Builtin::NoOp && result.is_none()) {
                    return Ok((0, None));
                }
                result.map(|result| fit(bytes, result.len(), "result")).transpose()?;
                let reducer = op.bind(datatype)?;
                if !bytes.is_multiple_of(reducer.element_size()) {
                    return Err(error!(Type, "{bytes} bytes are no whole number of the elements of {datatype}"));
                }
                Ok((bytes, Some(reducer)))
            }
            Self::CompareAndSwap { new, expected, result } => {
                let whole = |basic: crate::datatype::Basic| {
                    !matches!(basic.family(), Family::Real | Family::Complex | Family::Pair)
                };
                if !datatype.as_basic().is_some_and(whole) || room > WIDEST {
                    return Err(error!(
                        Type,
                        "compare-and-swap takes one integer, logical or byte, and not {datatype}"
                    ));
                }
                if [new, expected, result].iter().any(|buffer| buffer.len() != room) {
                    return Err(error!(Count, "each buffer of a compare-and-swap holds one {datatype}"));
                }
                Ok((room, None))
            }
        }
    }

    fn perform(self, control: &Control, target: &Buffer, Checked { bytes, reducer, .. }: &Checked<'_>) {
        match (self, reducer) {
            (Self::Put(origin), _) => target.copy_part(0, origin, 0, *bytes),
            (Self::Get(origin), _) => origin.copy_part(0, target, 0, *bytes),
            (Self::Accumulate { .. }, None) => {}
            (Self::Accumulate { result, .. }, Some(reducer)) => self.with_data(|operand| {
                update::accumulate(control, reducer, (target, 0..*bytes), operand, result.unwrap_or(&Buffer::empty()));
            }),
            (Self::CompareAndSwap { new, expected, result }, _) => {
                update::compare_and_swap(control, target, &pair(new, expected)[..2 * bytes], result);
            }
        }
    }

    /// Calls `take` with what goes to the target. A few bytes may be a copy, which lasts only as long as the call.
    pub(super) fn with_data<T>(self, take: impl FnOnce(&Buffer) -> T) -> T {
        let (mut copy, length) = match self {
            Self::Put(origin) => return take(origin),
            Self::Get(_) => return take(&Buffer::empty()),
            Self::Accumulate { op, .. } if op.as_builtin() == Some(Builtin::NoOp) => return take(&Buffer::empty()),
            Self::Accumulate { operand, .. } if operand.len() > WIDEST => return take(operand),
            // Programs do fetch into the very word that holds the operand.
            Self::Accumulate { operand, .. } => (pair(operand, &Buffer::empty()), operand.len()),
            Self::CompareAndSwap { new, expected, .. } => (pair(new, expected), 2 * new.len()),
        };
        // SAFETY: the copy outlasts the call.
        take(&unsafe { Buffer::from_raw(copy.as_mut_ptr(), length) })
    }
}

fn pair(first: &Buffer, second: &Buffer) -> [u8; 2 * WIDEST] {
    let mut both = [0; 2 * WIDEST];
    first.pack(0, &mut both[..first.len()]);
    second.pack(0, &mut both[first.len()..][..second.len()]);
    both
}
