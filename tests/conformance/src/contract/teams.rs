//! Teams. Members stand in another order than ranks, and the reduction does not commute.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use weft_backend::Outcome;
use weft_backend::table::*;

use crate::case::{Verdict, ensure};
use crate::data::{pattern, same};
use crate::endpoint::{A_WHILE, Endpoint, Wait};
use crate::stage::Stage;
use crate::{Case, Rule, Violation};

pub const CASES: &[Case] = &[
    Case::contract("contract/teams/each-operation", Rule::TeamResults, 3, each_operation).needing(FEATURE_COLLECTIVES),
    Case::contract("contract/teams/late-member", Rule::TeamBarrier, 3, late_member).needing(FEATURE_COLLECTIVES),
    Case::contract("contract/teams/unlike-checks", Rule::TeamMismatch, 3, unlike_checks).needing(FEATURE_COLLECTIVES),
];

const NAMES: [&str; 6] = ["barrier", "broadcast", "reduce", "allreduce", "allgather", "alltoall"];
/// The rank at each place.
const MEMBERS: [u32; 3] = [2, 0, 1];
/// No power of two, so that cutting at one splits an element.
const ELEMENT: usize = 24;
const NO_MISMATCH: [u64; 2] = [u64::MAX; 2];

/// Takes an element's first word from the earlier operand and its last from the later one, and adds those between.
unsafe extern "C" fn combine(_: *const c_void, earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    for at in (0..bytes / ELEMENT).map(|element| element * ELEMENT) {
        // SAFETY: the backend promises `bytes` bytes at each pointer.
        unsafe {
            let [a, b] = [earlier, later].map(|input| input.add(at).cast::<[u64; 3]>().read_unaligned());
            out.add(at).cast::<[u64; 3]>().write_unaligned([a[0], a[1].wrapping_add(b[1]), b[2]]);
        }
    }
}

struct Team<'a> {
    end: Endpoint<'a>,
    number: u64,
    place: usize,
    mismatch: Box<[u64; 2]>,
}

impl<'a> Team<'a> {
    fn form(stage: &'a Stage<'a>) -> Verdict<Self> {
        let (mut end, mut setup) = (stage.join()?, Vec::new());
        let members = MEMBERS.iter().map(|rank| end.peer(*rank)).collect::<Verdict<Vec<_>>>()?;
        let declined = Violation { rule: Some(Rule::Claims), seen: "`team_create` declined three ranks".into() };
        let number = end.backend.team_create(&members, &mut setup)?.ok_or(declined)?;
        let setups = end.exchange(&setup)?;
        ensure!(setups.iter().all(|other| other.len() == setup.len()), "the members' set-up data differ in length");
        let joined = end.backend.team_join(number, &MEMBERS.map(|rank| &setups[rank as usize][..]).concat())?;
        ensure!(Rule::Claims => joined == Outcome::Done, "`team_join` answered {joined:?}");
        end.meet()?;
        let place = MEMBERS.iter().position(|rank| *rank == stage.rank).unwrap_or_default();
        Ok(Self { end, number, place, mismatch: Box::new(NO_MISMATCH) })
    }

    fn claims(&self, operation: u32) -> bool {
        self.end.can.collectives & 1 << operation != 0
    }

    /// A call without buffers.
    fn call(&mut self, operation: u32, bytes: usize, check: u64) -> Collective {
        let reduces = matches!(operation, COLLECTIVE_REDUCE | COLLECTIVE_ALLREDUCE);
        let (element, combine) = if reduces { (ELEMENT, Some(combine as Combine)) } else { (1, None) };
        let (send, receive, mismatch) = (null(), null_mut(), &raw mut *self.mismatch);
        Collective {
            operation,
            root: 0,
            send,
            receive,
            bytes,
            element,
            combine,
            combine_context: null(),
            check,
            mismatch,
        }
    }

    /// The call's buffers must have their sizes, and last until [`Team::finish`] returns.
    fn start(&mut self, call: &Collective) -> Verdict<Outcome> {
        let (number, mut outcome) = (self.number, Outcome::Busy);
        self.end.until("the end of \"busy\" for `team_start`", |end| {
            // SAFETY: as said above.
            outcome = unsafe { end.backend.team_start(number, call) }?;
            Ok(outcome != Outcome::Busy)
        })?;
        Ok(outcome)
    }

    /// False if the collective was refused.
    fn finish(&mut self, started: Outcome) -> Verdict<bool> {
        if started == Outcome::Started {
            let number = self.number;
            self.end.until("the end of a collective", |end| Ok(end.backend.team_test(number)? == Outcome::Done))?;
        }
        Ok(started != Outcome::Refused)
    }

    /// Runs one collective, at an odd address, and checks its result. False if it was refused.
    fn check(&mut self, operation: u32, bytes: usize, root: usize, in_place: bool, label: u64) -> Verdict<bool> {
        let (place, size) = (self.place, MEMBERS.len());
        let input_bytes = if operation == COLLECTIVE_ALLTOALL { size * bytes } else { bytes };
        let inputs: Vec<Vec<u8>> = (0..size as u64).map(|member| pattern(label * 4 + member, input_bytes)).collect();
        let expected = match operation {
            COLLECTIVE_BROADCAST => inputs[root].clone(),
            COLLECTIVE_ALLGATHER => inputs.concat(),
            COLLECTIVE_ALLTOALL => {
                inputs.iter().map(|input| &input[place * bytes..][..bytes]).collect::<Vec<_>>().concat()
            }
            _ => inputs[1..].iter().fold(inputs[0].clone(), |mut sum, later| {
                let out = sum.as_mut_ptr();
                // SAFETY: both have these bytes.
                unsafe { combine(null(), out, later.as_ptr(), out, bytes) };
                sum
            }),
        };
        let receives = operation != COLLECTIVE_REDUCE || place == root;
        let (send, mut receive) = ([&[0], &inputs[place][..]].concat(), vec![0x55; expected.len() + 2]);
        let own_block = match operation {
            COLLECTIVE_BROADCAST => (place == root).then_some(1),
            COLLECTIVE_ALLTOALL => None,
            COLLECTIVE_ALLGATHER => in_place.then_some(1 + place * bytes),
            _ => (in_place && receives).then_some(1),
        };
        own_block.inspect(|at| receive[*at..][..bytes].copy_from_slice(&inputs[place]));
        let (mut call, base) = (self.call(operation, bytes, label), receive.as_mut_ptr());
        (call.root, call.receive) = (root as u32, if receives { base.wrapping_add(1) } else { null_mut() });
        call.send = own_block.map_or(send[1..].as_ptr(), |at| base.wrapping_add(at));
        if !self.start(&call).and_then(|started| self.finish(started))? {
            return Ok(false);
        }
        let what = format_args!("{} of {bytes} bytes, with root {root}, at place {place}", NAMES[operation as usize]);
        ensure!(Rule::TeamMismatch => *self.mismatch == NO_MISMATCH, "{what}: a mismatch was reported, and there is none");
        same(format_args!("the input of {what}"), &send[1..], &inputs[place])?;
        if receives {
            same(
                format_args!("{what}, and a byte on either side"),
                &receive,
                &[&[0x55], &expected[..], &[0x55]].concat(),
            )?;
        }
        Ok(true)
    }

    fn disband(mut self) -> Verdict {
        self.end.backend.team_destroy(self.number)?;
        self.end.finish()
    }
}

/// Collectives follow each other with nothing between, and the members sleep while they wait.
fn each_operation(stage: &Stage<'_>) -> Verdict {
    let (mut team, mut rng, mut taken) = (Team::form(stage)?, stage.rng(), Vec::new());
    team.end.wait = Wait::Sleeping;
    for operation in COLLECTIVE_BROADCAST..=COLLECTIVE_ALLTOALL {
        let before = taken.len();
        if !team.claims(operation) {
            continue;
        }
        for elements in [1, 1, 1, 2, 3, 11, 170, 171, 1365, 1366, 5000, 30_001, 1] {
            let (root, label) = (rng.usize(..MEMBERS.len()), taken.len() as u64);
            let root = if matches!(operation, COLLECTIVE_BROADCAST | COLLECTIVE_REDUCE) { root } else { 0 };
            taken.push(u8::from(team.check(operation, elements * ELEMENT, root, rng.bool(), label)?));
        }
        ensure!(Rule::Claims => taken[before..].contains(&1), "every {} was refused", NAMES[operation as usize]);
    }
    team.end.wait = Wait::Polling;
    ensure!(team.end.exchange(&taken)?.iter().all(|theirs| *theirs == taken), "members refused different collectives");
    team.disband()
}

/// Each rank in turn comes only when the others have tested for a while, and then gone to sleep.
fn late_member(stage: &Stage<'_>) -> Verdict {
    let mut team = Team::form(stage)?;
    for late in 0..if team.claims(COLLECTIVE_BARRIER) { stage.size } else { 0 } {
        let call = team.call(COLLECTIVE_BARRIER, 0, 7);
        let mut outcome = Outcome::Started;
        if stage.rank != late {
            outcome = team.start(&call)?;
            team.end.poll_for(A_WHILE / 5)?;
            if outcome == Outcome::Started {
                outcome = team.end.backend.team_test(team.number)?;
            }
            ensure!(Rule::Claims => outcome != Outcome::Refused, "a barrier was refused");
            ensure!(outcome == Outcome::Started, "a barrier ended before rank {late} had come");
        }
        team.end.meet()?;
        if stage.rank == late {
            super::sleep::linger(stage);
            outcome = team.start(&call)?;
        }
        team.end.wait = Wait::Sleeping;
        team.finish(outcome)?;
        team.end.wait = Wait::Polling;
        team.end.meet()?;
    }
    team.disband()
}

/// Rank 1 has another check word. Members that notice nothing may wait on, and the team's end may report it.
fn unlike_checks(stage: &Stage<'_>) -> Verdict {
    let mut team = Team::form(stage)?;
    let operation = team.end.can.collectives.trailing_zeros();
    let bytes = if operation == COLLECTIVE_BARRIER { 0 } else { ELEMENT };
    let word = |rank: u32| if rank == 1 { 0xb0b << 40 } else { 0xa11ce };
    let (send, mut receive) = ([0; 3 * ELEMENT], [0; 3 * ELEMENT]);
    let call = team.call(operation, bytes, word(stage.rank));
    let mut outcome = team.start(&Collective { send: send.as_ptr(), receive: receive.as_mut_ptr(), ..call })?;
    let deadline = stage.venue.now() + stage.venue.patience();
    loop {
        if outcome == Outcome::Started {
            outcome = team.end.backend.team_test(team.number)?;
        }
        let [place, theirs] = *team.mismatch;
        let reported = outcome == Outcome::Done && [place, theirs] != NO_MISMATCH;
        let right = MEMBERS.get(place as usize).is_some_and(|rank| word(*rank) == theirs && theirs != call.check);
        ensure!(!reported || right, "the mismatch names place {place} and the word {theirs:#x}, which is not so");
        let states = team.end.exchange(&[reported.into(), (outcome == Outcome::Started).into()])?;
        if states.iter().any(|state| state[0] == 1) {
            break;
        }
        let waiting = states.iter().any(|state| state[1] == 1);
        ensure!(waiting && stage.venue.now() < deadline, "no member reported that the check words differ");
    }
    // It may fail, for a mismatch that this member has not reported.
    let _ = team.end.backend.team_destroy(team.number);
    team.end.finish()
}
