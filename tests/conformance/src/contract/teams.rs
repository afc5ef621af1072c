//! Teams. Members stand in another order than ranks.

use weft_backend::Outcome;
use weft_backend::table::*;

use crate::case::{Verdict, ensure};
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::team::{ELEMENT, NO_MISMATCH, Plan, Team};
use crate::wait::{A_WHILE, Wait};
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/teams/each-operation", Rule::TeamResults, 3, each_operation).needing(FEATURE_COLLECTIVES),
    Case::contract("contract/teams/each-size", Rule::TeamResults, 17, each_size).needing(FEATURE_COLLECTIVES),
    Case::contract("contract/teams/many-at-once", Rule::TeamResults, 3, many_at_once).needing(FEATURE_COLLECTIVES),
    Case::contract("contract/teams/late-member", Rule::TeamBarrier, 3, late_member).needing(FEATURE_COLLECTIVES),
    Case::contract("contract/teams/unlike-checks", Rule::TeamMismatch, 3, unlike_checks).needing(FEATURE_COLLECTIVES),
];

/// The rank at each place.
const MEMBERS: [u32; 3] = [2, 0, 1];

fn claimed(end: &Endpoint<'_>) -> Vec<u32> {
    (0..COLLECTIVE_NAMES.len() as u32).filter(|operation| end.can.collectives & 1 << operation != 0).collect()
}

pub fn form_ordinary(end: &mut Endpoint<'_>, ranks: &[u32], bytes: usize) -> Verdict<Team> {
    Ok(Team::form(end, ranks, bytes, true)?.ok_or("another member declined the team")?)
}

/// Collectives follow each other with nothing between, and the members sleep while they wait.
fn each_operation(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng, mut taken) = (stage.join()?, stage.rng(), Vec::new());
    let mut sizes = [1, 1, 1, 2, 3, 11, 170, 171, 1365, 1366, 5000, 30_001, 1].map(|count| (ELEMENT, count)).to_vec();
    sizes.extend([(1, 1), (1, 4097), (171 * ELEMENT, 1), (171 * ELEMENT, 40)]);
    sizes.extend(stage.scaled(vec![], crate::data::lengths(130, &[], 1 << 18)).into_iter().map(|bytes| (1, bytes)));
    sizes.extend(stage.scaled(None, Some((ELEMENT, 700_001))));
    let longest = sizes.iter().map(|(element, elements)| element * elements).max().unwrap_or_default();
    let mut team = form_ordinary(&mut end, &MEMBERS, longest)?;
    end.wait = Wait::Sleeping;
    for operation in claimed(&end).into_iter().filter(|operation| *operation != COLLECTIVE_BARRIER) {
        let before = taken.len();
        for (element, elements) in sizes.iter().copied() {
            let plan = Plan { operation, element, elements, ..Plan::draw(&end, &mut rng, 1) };
            taken.push(team.run(&mut end, plan)?);
        }
        ensure!(Rule::Claims => taken[before..].contains(&true), "every {} was refused", COLLECTIVE_NAMES[operation as usize]);
    }
    ensure!(end.exchange(&taken)?.iter().all(|theirs| *theirs == taken), "members refused different collectives");
    team.disband(&mut end)?;
    end.finish()
}

/// Trees and rounds take other shapes at each size. A backend may decline the larger teams.
fn each_size(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    end.wait = Wait::Sleeping;
    for size in stage.scaled(vec![2, 6, 17], (2..=17).collect()) {
        let (mut ranks, mut plans) = ((0..stage.size).collect::<Vec<_>>(), rng.fork());
        rng.shuffle(&mut ranks);
        let Some(mut team) = Team::form(&mut end, &ranks[..size], 3000 * ELEMENT, size == 2)? else { continue };
        for operation in claimed(&end) {
            for most in stage.scaled(&[3, 200][..], &[1, 3, 30, 200, 3000, 1]) {
                let plan = Plan { operation, ..Plan::draw(&end, &mut plans, *most) };
                team.run(&mut end, plan)?;
            }
        }
        team.disband(&mut end)?;
    }
    end.finish()
}

/// Many teams of the same ranks each run a collective at once, which members start in different orders. Then half are
/// destroyed, and the rest do so again.
fn many_at_once(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng, mut teams) = (stage.join()?, stage.rng(), Vec::new());
    for number in 0..stage.scaled(6, 300) {
        let mut ranks = MEMBERS;
        ranks.rotate_left(number % 3);
        let Some(team) = Team::form(&mut end, &ranks, 100 * ELEMENT, number == 0)? else { break };
        teams.push(team);
    }
    for _ in 0..3 {
        let mut plans: Vec<_> = teams.iter_mut().map(|team| (team, Plan::draw(&end, &mut rng, 100))).collect();
        if stage.rank == 1 {
            plans.reverse();
        }
        let mut running = Vec::new();
        for (team, plan) in plans {
            let started = team.start(&mut end, plan, plan.label)?;
            running.push((team, started));
        }
        end.watch("the ends of many teams' collectives", |end| {
            running.iter_mut().try_fold(true, |all, (team, running)| Ok(team.test(end, running)? && all))
        })?;
        running.into_iter().try_for_each(|(team, running)| team.finish(&mut end, running).map(drop))?;
        teams
            .extract_if(.., |_| rng.bool())
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|team| team.disband(&mut end))?;
    }
    teams.into_iter().try_for_each(|team| team.disband(&mut end))?;
    end.finish()
}

/// Each rank in turn comes only when the others have tested for a while, and then gone to sleep. In a barrier they must
/// all have waited for it.
fn late_member(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let mut team = form_ordinary(&mut end, &MEMBERS, 4 * ELEMENT)?;
    for operation in claimed(&end).into_iter().take(stage.scaled(2, COLLECTIVE_NAMES.len())) {
        for late in 0..stage.size {
            let (plan, mut running) = (Plan { operation, ..Plan::draw(&end, &mut rng, 4) }, None);
            end.wait = Wait::Polling;
            if stage.rank != late {
                let running = running.insert(team.start(&mut end, plan, plan.label)?);
                end.serve_for(A_WHILE / 5)?;
                let has_ended = team.test(&mut end, running)? && operation == COLLECTIVE_BARRIER;
                ensure!(Rule::Claims => !has_ended || running.outcome != Outcome::Refused, "a barrier was refused");
                ensure!(!has_ended, "a barrier ended before rank {late} had come");
            }
            end.meet()?;
            if stage.rank == late {
                super::sleep::linger(stage);
            }
            let running = running.map_or_else(|| team.start(&mut end, plan, plan.label), Ok)?;
            end.wait = Wait::Sleeping;
            team.finish(&mut end, running)?;
            end.meet()?;
        }
    }
    team.disband(&mut end)?;
    end.finish()
}

/// In each operation, one rank's check word differs in one bit. Members that notice nothing may wait on, and the team's
/// end may report it.
fn unlike_checks(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let operations = claimed(&end);
    for (turn, bit) in [40, 0, 63, 17, 31, 32, 8, 50, 25].into_iter().enumerate().take(stage.scaled(3, 9)) {
        let (mut team, odd_one) = (form_ordinary(&mut end, &MEMBERS, ELEMENT)?, (1 + turn as u32) % 3);
        let plan = Plan { operation: operations[turn % operations.len()], ..Plan::draw(&end, &mut rng, 1) };
        let word = |rank: u32| plan.label ^ u64::from(rank == odd_one) << bit;
        let mut running = team.start(&mut end, plan, word(stage.rank))?;
        let deadline = stage.venue.now() + stage.venue.patience();
        while running.outcome != Outcome::Refused {
            let (has_ended, [place, theirs]) = (team.test(&mut end, &mut running)?, team.mismatch());
            let reported = has_ended && [place, theirs] != NO_MISMATCH;
            let right =
                MEMBERS.get(place as usize).is_some_and(|rank| word(*rank) == theirs && theirs != word(stage.rank));
            ensure!(!reported || right, "the mismatch names place {place} and the word {theirs:#x}, which is not so");
            let states = end.exchange(&(reported, has_ended))?;
            if states.iter().any(|(reported, _)| *reported) {
                break;
            }
            let (waiting, name) =
                (states.iter().any(|(_, has_ended)| !has_ended), COLLECTIVE_NAMES[plan.operation as usize]);
            ensure!(
                waiting && stage.venue.now() < deadline,
                "no member reported that the check words of a {name} differ in bit {bit}"
            );
        }
        // It may fail, for a mismatch that this member has not reported.
        let _ = team.disband(&mut end);
    }
    end.finish()
}
