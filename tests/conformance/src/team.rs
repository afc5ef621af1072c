//! One member's side of a team, and collectives whose results are checked. The reduction does not commute.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use weft_backend::Outcome;
use weft_backend::table::*;

use crate::Rule;
use crate::case::{Verdict, ensure};
use crate::data::{fill, lend, pattern, same, spoil};
use crate::endpoint::Endpoint;
use crate::pages::Pages;

/// No power of two, so that cutting at one splits an element.
pub const ELEMENT: usize = 24;
pub const NO_MISMATCH: [u64; 2] = [u64::MAX; 2];

/// The context of `combine`.
struct Reduction {
    element: usize,
    has_cut_an_element: AtomicBool,
}

/// Composes two maps x -> a x + b, which shows any change of order, and adds a third word. Other sizes add their bytes.
unsafe extern "C" fn combine(context: *const c_void, earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    // SAFETY: the backend promises the call's context, and `bytes` bytes at each pointer.
    unsafe {
        let Reduction { element, has_cut_an_element } = &*context.cast();
        has_cut_an_element.fetch_or(!bytes.is_multiple_of(*element), Relaxed);
        if !element.is_multiple_of(ELEMENT) {
            return (0..bytes).for_each(|at| *out.add(at) = (*earlier.add(at)).wrapping_add(*later.add(at)));
        }
        for at in (0..bytes / ELEMENT).map(|triple| triple * ELEMENT) {
            let (x, y) = (
                earlier.add(at).cast::<[u64; 3]>().read_unaligned(),
                later.add(at).cast::<[u64; 3]>().read_unaligned(),
            );
            let composed = [
                (x[0] | 1).wrapping_mul(y[0] | 1),
                (x[0] | 1).wrapping_mul(y[1]).wrapping_add(x[1]),
                x[2].wrapping_add(y[2]),
            ];
            out.add(at).cast::<[u64; 3]>().write_unaligned(composed);
        }
    }
}

/// What all members know of one collective.
#[derive(Clone, Copy)]
pub struct Plan {
    pub operation: u32,
    pub element: usize,
    pub elements: usize,
    /// Counted round the team.
    pub root: usize,
    pub in_place: bool,
    /// Of the inputs, and the check word.
    pub label: u64,
}

/// A collective that has been started.
pub struct Running {
    plan: Plan,
    pub outcome: Outcome,
    expected: Option<Vec<u8>>,
}

pub struct Team {
    pub number: u64,
    size: usize,
    place: usize,
    /// These are leaked if the rank fails, since the backend may still use them.
    mismatch: *mut [u64; 2],
    reduction: *mut Reduction,
    send: Pages,
    receive: Pages,
}

impl Team {
    /// Every rank calls this, with the rank at each place, and the bytes of the longest vector or block. `None` on a rank
    /// that is no member, and on all if the backend declines, as it may unless the team is `ordinary`.
    pub fn form(end: &mut Endpoint<'_>, ranks: &[u32], bytes: usize, ordinary: bool) -> Verdict<Option<Self>> {
        let (place, mut setup, mut number) = (ranks.iter().position(|rank| *rank == end.place), Vec::new(), None);
        if place.is_some() {
            let mut members = ranks.iter().map(|rank| end.peer(*rank)).collect::<Verdict<Vec<_>>>()?;
            number = end.backend.team_create(&members, &mut setup)?;
            members.fill(weft_backend::Peer(0));
            std::hint::black_box(members);
            ensure!(Rule::Claims => number.is_some() || !ordinary, "`team_create` declined {} ranks", ranks.len());
        }
        let setups = end.exchange(&number.map(|_| setup.clone()))?;
        let setups: Option<Vec<_>> = ranks.iter().map(|rank| setups[*rank as usize].clone()).collect();
        let mut has_joined = place.is_none();
        if let (Some(number), Some(setups)) = (number, setups) {
            ensure!(setups.iter().all(|other| other.len() == setup.len()), "the members' set-up data differ in length");
            let mut setups = setups.concat();
            has_joined = end.backend.team_join(number, &setups)? == Outcome::Done;
            spoil(&mut setups);
            ensure!(Rule::Claims => has_joined || !ordinary, "`team_join` refused {} ranks", ranks.len());
        }
        let is_formed = !end.exchange(&has_joined)?.contains(&false);
        let (Some(number), Some(place)) = (number, place) else { return Ok(None) };
        if !is_formed {
            return Ok(end.backend.team_destroy(number).map(|()| None)?);
        }
        let (size, reduction) = (ranks.len(), Reduction { element: 1, has_cut_an_element: false.into() });
        let (mismatch, reduction) = (Box::into_raw(Box::new(NO_MISMATCH)), Box::into_raw(Box::new(reduction)));
        let (send, receive) = (Pages::new(size * bytes + 2)?, Pages::new(size * bytes + 2)?);
        Ok(Some(Self { number, size, place, mismatch, reduction, send, receive }))
    }

    pub fn mismatch(&self) -> [u64; 2] {
        // SAFETY: the team owns it, and the backend writes to it only during a call.
        unsafe { *self.mismatch }
    }

    fn input_bytes(&self, operation: u32, bytes: usize) -> usize {
        if matches!(operation, COLLECTIVE_ALLTOALL | COLLECTIVE_REDUCE_SCATTER) { self.size * bytes } else { bytes }
    }

    /// What this member must receive.
    fn result(&self, Plan { operation, element, elements, root, label, .. }: Plan) -> Option<Vec<u8>> {
        let (bytes, root) = (element * elements, root % self.size);
        let input = |member: usize, length| pattern(label << 8 | member as u64, length);
        let from_all = |block: &dyn Fn(usize) -> Vec<u8>| (0..self.size).map(block).collect::<Vec<_>>().concat();
        let own_block = |member| input(member, (self.place + 1) * bytes).split_off(self.place * bytes);
        let sum_of = |count: usize, operand: &dyn Fn(usize) -> Vec<u8>| {
            (1..count).fold(operand(0), |mut sum, member| {
                let out = sum.as_mut_ptr();
                // SAFETY: both have these bytes, and the team owns the context.
                unsafe { combine(self.reduction.cast(), out, operand(member).as_ptr(), out, bytes) };
                sum
            })
        };
        Some(match operation {
            COLLECTIVE_BARRIER => return None,
            COLLECTIVE_REDUCE if self.place != root => return None,
            COLLECTIVE_EXSCAN if self.place == 0 => return None,
            COLLECTIVE_BROADCAST => input(root, bytes),
            COLLECTIVE_ALLGATHER => from_all(&|member| input(member, bytes)),
            COLLECTIVE_ALLTOALL => from_all(&own_block),
            COLLECTIVE_REDUCE_SCATTER => sum_of(self.size, &own_block),
            COLLECTIVE_SCAN => sum_of(self.place + 1, &|member| input(member, bytes)),
            COLLECTIVE_EXSCAN => sum_of(self.place, &|member| input(member, bytes)),
            _ => sum_of(self.size, &|member| input(member, bytes)),
        })
    }

    /// Starts a collective at odd addresses, with this member's check word.
    pub fn start(&mut self, end: &mut Endpoint<'_>, plan: Plan, check: u64) -> Verdict<Running> {
        let Plan { operation, element, in_place, label, .. } = plan;
        let reduces = matches!(
            operation,
            COLLECTIVE_REDUCE | COLLECTIVE_ALLREDUCE | COLLECTIVE_REDUCE_SCATTER..=COLLECTIVE_EXSCAN
        );
        let bytes = if operation == COLLECTIVE_BARRIER { 0 } else { element * plan.elements };
        let root =
            if matches!(operation, COLLECTIVE_BROADCAST | COLLECTIVE_REDUCE) { plan.root % self.size } else { 0 };
        // SAFETY: the team owns it, and runs no collective.
        unsafe { (*self.reduction).element = element };
        let (expected, own_label) = (self.result(plan), label << 8 | self.place as u64);
        fill(own_label, self.send.at(1, self.input_bytes(operation, bytes)));
        self.receive.at(0, expected.as_ref().map_or(0, Vec::len) + 2).fill(0x55);
        let own_block = match operation {
            COLLECTIVE_BROADCAST => (self.place == root).then_some(1),
            COLLECTIVE_ALLGATHER => in_place.then_some(1 + self.place * bytes),
            _ => (reduces && in_place && expected.is_some()).then_some(1),
        };
        own_block.inspect(|at| fill(own_label, self.receive.at(*at, self.input_bytes(operation, bytes))));
        let send = own_block.map_or(self.send.part(1..1), |at| self.receive.part(at..at));
        let call = Collective {
            operation,
            root: root as u32,
            send: if operation == COLLECTIVE_BARRIER { null() } else { send.cast() },
            receive: if expected.is_some() { self.receive.part(1..1).cast() } else { null_mut() },
            bytes,
            element: if reduces { element } else { 1 },
            combine: reduces.then_some(combine as Combine),
            combine_context: if reduces { self.reduction.cast() } else { null() },
            check,
            mismatch: self.mismatch,
        };
        let mut outcome = Outcome::Busy;
        end.until("the end of \"busy\" for `team_start`", |end| {
            // SAFETY: the buffers have their sizes, and last as long as the team.
            outcome = lend(call, |call| unsafe { end.backend.team_start(self.number, call) })?;
            Ok(outcome != Outcome::Busy)
        })?;
        Ok(Running { plan, outcome, expected })
    }

    /// True once the collective has ended, or if it was refused.
    pub fn test(&self, end: &mut Endpoint<'_>, running: &mut Running) -> Verdict<bool> {
        if running.outcome == Outcome::Started {
            running.outcome = end.backend.team_test(self.number)?;
        }
        Ok(running.outcome != Outcome::Started)
    }

    /// Waits for the collective, and checks its result. False if it was refused.
    pub fn finish(&mut self, end: &mut Endpoint<'_>, mut running: Running) -> Verdict<bool> {
        end.watch("the end of a collective", |end| self.test(end, &mut running))?;
        let Running { plan: Plan { operation, element, elements, root, label, in_place, .. }, outcome, expected } =
            running;
        if outcome == Outcome::Refused {
            return Ok(false);
        }
        let (name, bytes, size, place) =
            (COLLECTIVE_NAMES[operation as usize], element * elements, self.size, self.place);
        let what = format_args!("{name} of {bytes} bytes, with root {}, at place {place} of {size}", root % size);
        ensure!(Rule::TeamMismatch => self.mismatch() == NO_MISMATCH, "{what}: a mismatch was reported, and there is none");
        // SAFETY: the team owns it.
        let has_cut = unsafe { (*self.reduction).has_cut_an_element.load(Relaxed) };
        ensure!(Rule::TeamResults => !has_cut, "{what}: `combine` was given part of an element of {element} bytes");
        if let Some(expected) = expected {
            crate::data::holds(format_args!("the input of {what}"), self.send.at(1, bytes), label << 8 | place as u64)?;
            // In place, the rest of a reduce-scatter's input follows its result.
            let input_follows = operation == COLLECTIVE_REDUCE_SCATTER && in_place;
            let framed = [&[0x55][..], &expected[..], if input_follows { &[][..] } else { &[0x55] }].concat();
            same(format_args!("{what}, and a byte on either side"), self.receive.at(0, framed.len()), &framed)?;
            spoil(self.receive.at(0, framed.len()));
        }
        // A member that is done may reuse its buffers, whether or not the others are.
        spoil(self.send.at(1, self.input_bytes(operation, bytes)));
        Ok(true)
    }

    pub fn run(&mut self, end: &mut Endpoint<'_>, plan: Plan) -> Verdict<bool> {
        let running = self.start(end, plan, plan.label)?;
        self.finish(end, running)
    }

    pub fn disband(self, end: &mut Endpoint<'_>) -> Verdict {
        end.backend.team_destroy(self.number)?;
        // SAFETY: they were boxes, and the backend is done with them.
        drop(unsafe { (Box::from_raw(self.mismatch), Box::from_raw(self.reduction)) });
        self.send.free().and_then(|()| self.receive.free())
    }
}

impl Plan {
    /// One of the operations that the backend claims, on up to that many elements.
    pub fn draw(end: &Endpoint<'_>, rng: &mut fastrand::Rng, most: usize) -> Self {
        let claimed: Vec<u32> =
            (0..COLLECTIVE_NAMES.len() as u32).filter(|it| end.can.collectives & 1 << it != 0).collect();
        Self {
            operation: rng.choice(claimed).unwrap_or_default(),
            element: ELEMENT,
            elements: rng.usize(1..=most),
            root: rng.usize(..1 << 16),
            in_place: rng.bool(),
            label: rng.u64(..1 << 56),
        }
    }
}
