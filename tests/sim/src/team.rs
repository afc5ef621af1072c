//! Teams: each member hands in a copy of its input, and works its own result out once all have.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::slice;

use slab::Slab;
use weft_backend::table::*;
use weft_backend::{Outcome, Peer, Result};

use crate::world::{Place, World};

/// One member's side of a team.
struct Membership {
    ranks: Rc<[u32]>,
    place: usize,
    /// The same for all members, once they have joined.
    name: Option<u64>,
    /// How many collectives it has finished.
    finished: u64,
    running: Option<Collective>,
}

/// One collective of one team.
struct Round {
    /// Each member's check word and input.
    inputs: Vec<(u64, Vec<u8>)>,
    came: Vec<Place>,
    left: usize,
}

#[derive(Default)]
pub struct Teams {
    members: Slab<Membership>,
    /// By the team's name and the collective's number.
    rounds: BTreeMap<(u64, u64), Round>,
    made: u64,
}

/// For a simulated rank: how many teams all the ranks have now, each member's counted on its own.
pub fn live_teams() -> usize {
    crate::world::with(|world| world.teams.members.len())
}

impl World {
    pub fn team_create(&mut self, own: Place, members: &[Peer], setup: &mut Vec<u8>) -> Result<Option<u64>> {
        let ranks: Rc<[u32]> = members.iter().map(|member| member.index()).collect();
        let place = ranks.iter().position(|rank| *rank == own.rank).ok_or("this rank is not among the members")?;
        if !self.fabric(own).can.has(FEATURE_COLLECTIVES) || self.chance(self.fabric(own).refused / 8) {
            return Ok(None);
        }
        self.teams.made += 1;
        setup.extend(self.teams.made.to_le_bytes());
        Ok(Some(self.teams.members.insert(Membership { ranks, place, name: None, finished: 0, running: None }) as u64))
    }

    fn membership(&mut self, team: u64) -> Result<&mut Membership> {
        self.teams.members.get_mut(team as usize).ok_or_else(|| format!("there is no team {team}").into())
    }

    pub fn team_join(&mut self, own: Place, team: u64, setups: &[u8]) -> Result<Outcome> {
        if self.chance(self.fabric(own).refused / 8) {
            return Ok(Outcome::Refused);
        }
        let member = self.membership(team)?;
        let first = setups.first_chunk().filter(|_| setups.len() == 8 * member.ranks.len());
        member.name = Some(u64::from_le_bytes(*first.ok_or("the set-up data has the wrong length")?));
        Ok(Outcome::Done)
    }

    /// # Safety
    /// As for `Backend::team_start`.
    pub unsafe fn team_start(&mut self, own: Place, team: u64, call: &Collective) -> Result<Outcome> {
        if self.fabric(own).can.collectives & 1 << call.operation == 0 || call.bytes > self.fabric(own).team_limit {
            return Ok(Outcome::Refused);
        } else if self.is_busy(own) {
            return Ok(Outcome::Busy);
        }
        let member = self.membership(team)?;
        let (ranks, place) = (member.ranks.clone(), member.place);
        let key = (member.name.ok_or("the team was never joined")?, member.finished);
        if member.running.replace(*call).is_some() {
            return Err("the team already runs a collective".into());
        }
        let (from, length) = match call.operation {
            COLLECTIVE_BARRIER => (call.send, 0),
            COLLECTIVE_BROADCAST => {
                (call.receive.cast_const(), if place == call.root as usize { call.bytes } else { 0 })
            }
            COLLECTIVE_ALLTOALL | COLLECTIVE_REDUCE_SCATTER => (call.send, call.bytes * ranks.len()),
            _ => (call.send, call.bytes),
        };
        // SAFETY: the caller's promise.
        let input = if length == 0 { Vec::new() } else { unsafe { slice::from_raw_parts(from, length) }.to_vec() };
        let fresh = || Round { inputs: vec![Default::default(); ranks.len()], came: Vec::new(), left: 0 };
        let round = self.teams.rounds.entry(key).or_insert_with(fresh);
        round.inputs[place] = (call.check, input);
        round.came.push(own);
        if round.came.len() == ranks.len() {
            round.came.clone().into_iter().for_each(|member| self.wake(member));
        }
        self.team_test(team)
    }

    pub fn team_test(&mut self, team: u64) -> Result<Outcome> {
        let member = self.membership(team)?;
        let (Some(name), Some(call)) = (member.name, member.running) else { return Err("no collective runs".into()) };
        let (key, place) = ((name, member.finished), member.place);
        let round = self.teams.rounds.get_mut(&key).expect("this member has not left it");
        if round.came.len() < round.inputs.len() {
            return Ok(Outcome::Started);
        }
        // SAFETY: `team_start` was promised that the buffers stay valid until now.
        unsafe { conclude(&call, place, &round.inputs) };
        round.left += 1;
        if round.left == round.came.len() {
            self.teams.rounds.remove(&key);
        }
        let member = self.membership(team)?;
        (member.running, member.finished) = (None, member.finished + 1);
        Ok(Outcome::Done)
    }

    pub fn team_destroy(&mut self, team: u64) -> Result<()> {
        self.membership(team)?;
        self.teams.members.remove(team as usize);
        Ok(())
    }
}

/// Writes the result of the member at `place`.
///
/// # Safety
/// What `call` points to is valid.
unsafe fn conclude(call: &Collective, place: usize, inputs: &[(u64, Vec<u8>)]) {
    if let Some(other) = inputs.iter().position(|(check, _)| *check != call.check) {
        // SAFETY: the caller's promise.
        return unsafe { call.mismatch.write([other as u64, inputs[other].0]) };
    }
    let (bytes, root) = (call.bytes, call.root as usize);
    let blocks = |start: usize| inputs.iter().map(|(_, input)| &input[start..][..bytes]).collect::<Vec<_>>().concat();
    let result = match (call.operation, call.combine) {
        _ if bytes == 0 => return,
        (COLLECTIVE_BROADCAST, _) if place != root => inputs[root].1.clone(),
        (COLLECTIVE_ALLGATHER, _) => blocks(0),
        (COLLECTIVE_ALLTOALL, _) => blocks(place * bytes),
        (COLLECTIVE_REDUCE, _) if place != root => return,
        (COLLECTIVE_EXSCAN, _) if place == 0 => return,
        (operation, Some(combine)) => {
            let (start, count) = match operation {
                COLLECTIVE_REDUCE_SCATTER => (place * bytes, inputs.len()),
                COLLECTIVE_SCAN => (0, place + 1),
                COLLECTIVE_EXSCAN => (0, place),
                _ => (0, inputs.len()),
            };
            let mut sum = inputs[0].1[start..][..bytes].to_vec();
            let out = sum.as_mut_ptr();
            for (_, later) in &inputs[1..count] {
                // SAFETY: both vectors have these bytes, and the context is the call's own.
                unsafe { combine(call.combine_context, out, later[start..].as_ptr(), out, bytes) };
            }
            sum
        }
        _ => return,
    };
    // SAFETY: the operation implies that `receive` has this size.
    unsafe { call.receive.copy_from(result.as_ptr(), result.len()) };
}
