//! Peers that die, and peers that only seem to.

use std::time::Duration;

use weft_backend::table::{ATOMIC_ADD, FEATURE_DEATH_NOTICE, FEATURE_REMOTE_MEMORY};

use super::pressure::{fill, flood, flood_length};
use super::sleep::settle;
use crate::access::{Access, Change};
use crate::case::{Verdict, ensure};
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::wait::{A_WHILE, Wait};
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/death/is-reported", Rule::Death, 3, is_reported).needing(FEATURE_DEATH_NOTICE),
    Case::contract("contract/death/of-several-unheard", Rule::Death, 4, several_unheard).needing(FEATURE_DEATH_NOTICE),
    Case::contract("contract/death/in-mid-message", Rule::Death, 3, in_mid_message).needing(FEATURE_DEATH_NOTICE),
    Case::contract("contract/death/with-transfers-unserved", Rule::Death, 5, transfers_unserved)
        .needing(FEATURE_DEATH_NOTICE | FEATURE_REMOTE_MEMORY)
        .in_processes(),
    Case::contract("contract/death/not-of-a-slow-peer", Rule::Death, 3, slow_peer).slow(),
];

fn await_death(end: &mut Endpoint<'_>, rank: u32) -> Verdict {
    let dead = end.peer(rank)?;
    end.until(format_args!("the report that rank {rank} is dead"), |end| Ok(end.heard.lost.contains_key(&dead)))?;
    ensure!(!end.heard.lost[&dead].is_empty(), "rank {rank} was reported lost without a cause");
    Ok(())
}

/// Closes once all that was sent to the `other` survivor has left, or that has closed first and is lost with the `dead`.
fn close_as_survivor(mut end: Endpoint<'_>, other: u32, dead: usize) -> Verdict {
    let other = end.peer(other)?;
    end.until("`drained`", |end| Ok(!end.heard.undrained.contains(&other) || end.heard.lost.len() > dead))?;
    end.close();
    Ok(())
}

/// Rank 2 dies, while rank 0 sleeps and rank 1 is stuck sending to it.
fn is_reported(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    stage.others().try_for_each(|other| end.greet(other))?;
    end.meet()?;
    stage.meet_idly()?;
    if stage.rank == 1 {
        flood(&mut end, 2)?;
    }
    end.peers_may_leave = true;
    stage.meet_idly()?;
    if stage.rank == 2 {
        stage.venue.die();
        return Ok(());
    }
    let (other, other_peer) = (1 - stage.rank, end.peer(1 - stage.rank)?);
    end.wait = if stage.rank == 0 { Wait::Sleeping } else { Wait::Polling };
    await_death(&mut end, 2)?;
    ensure!(!end.heard.lost.contains_key(&other_peer), "rank {other} is alive, and was reported lost with rank 2");
    // The survivors still reach each other.
    end.send(other, 8)?;
    end.expect(other, 8)?;
    close_as_survivor(end, other, 1)
}

/// Rank 2 dies between `reserve` and `commit`, and then rank 1 sends to the same rank.
fn in_mid_message(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    stage.others().try_for_each(|other| end.greet(other))?;
    end.meet()?;
    end.peers_may_leave = true;
    stage.meet_idly()?;
    let length = flood_length(&end);
    if stage.rank == 2 {
        let receiver = end.peer(0)?;
        end.until("room for a message", |end| Ok(end.backend.reserve(receiver, length)?.is_some()))?;
        stage.venue.die();
        return Ok(());
    }
    await_death(&mut end, 2)?;
    let other = 1 - stage.rank;
    (0..100).try_for_each(|_| if stage.rank == 1 { end.send(0, length) } else { end.expect(1, length) })?;
    end.greet(other)?;
    close_as_survivor(end, other, 1)
}

/// While rank 0 does not poll, rank 2 starts puts to it, rank 3 gets and rank 4 atomics, and they die. If rank 0 has to
/// answer those, its answers find nobody.
fn transfers_unserved(stage: &Stage<'_>) -> Verdict {
    const ACCESSES: usize = 8;
    let mut end = stage.join()?;
    let (room, mut befores) = (end.can.max_transfer.min(5000), [0; ACCESSES]);
    let own = end.expose(3 * ACCESSES * room, true)?;
    let target = end.trade(&own.region, 0)?;
    let mut start = |end: &mut Endpoint<'_>, number: usize| {
        let (offset, length) =
            (((stage.rank as usize - 2) * ACCESSES + number) * room, [8.min(room), room][number % 2]);
        let (here, there) = ((&own.region, offset), (&target, offset));
        let change = Change { width: 8, op: ATOMIC_ADD, operand: 1, expected: 0 };
        let access = match stage.rank {
            2 => Access::Put { here, there, length },
            3 => Access::Get { here, there, length },
            _ if !end.can.has_atomic(change.op, change.width) => return Ok(()),
            _ => Access::Atomic {
                there: (&target, 2 * ACCESSES * room / 8 * 8),
                change,
                before: &raw mut befores[number],
            },
        };
        end.attempt(0, access, number as u64).map(drop)
    };
    stage.others().try_for_each(|other| end.greet(other))?;
    // A transport may need both sides to set up the first access.
    if stage.rank >= 2 {
        start(&mut end, 0)?;
        end.complete("the first access")?;
    }
    end.meet()?;
    end.peers_may_leave = true;
    stage.meet_idly()?;
    if stage.rank >= 2 {
        (0..ACCESSES).try_for_each(|number| start(&mut end, number))?;
        stage.meet_idly()?;
        stage.venue.die();
        return Ok(());
    }
    stage.meet_idly()?;
    stage.idle_for(A_WHILE);
    (2..5).try_for_each(|dead| await_death(&mut end, dead))?;
    end.serve_for(A_WHILE)?;
    let other = 1 - stage.rank;
    end.greet(other)?;
    close_as_survivor(end, other, 3)
}

/// Three ranks die at once. Rank 0 has sent to the first, heard from the second, and only connected to the third.
fn several_unheard(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    match stage.rank {
        0 => {
            stage.others().try_for_each(|other| end.peer(other).map(drop))?;
            end.send(1, 8)?;
            end.expect(2, 8)?;
        }
        1 => end.expect(0, 8)?,
        2 => end.send(0, 8)?,
        _ => {}
    }
    end.drain()?;
    end.meet()?;
    end.peers_may_leave = true;
    stage.meet_idly()?;
    if stage.rank != 0 {
        stage.venue.die();
        return Ok(());
    }
    end.wait = Wait::Sleeping;
    stage.others().try_for_each(|other| await_death(&mut end, other))?;
    end.wait = Wait::Polling;
    settle(&mut end).map_err(|violation| violation.or_rule(Rule::Quiet)).map(|()| end.close())
}

/// Rank 1 computes for longer than the usual time limits of a transport. Rank 0 has a full queue to it, and polls. Rank 2
/// is connected to it, and sleeps.
fn slow_peer(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    stage.others().try_for_each(|other| end.greet(other))?;
    let (count, length) = (fill(&mut end)?, flood_length(&end));
    if stage.rank == 1 {
        let deadline = stage.venue.now() + stage.scaled(2 * A_WHILE, Duration::from_secs(11));
        while stage.venue.now() < deadline {
            stage.idle_for(A_WHILE);
            stage.venue.advance();
        }
        (0..count).try_for_each(|_| end.expect(0, length))?;
    }
    end.wait = if stage.rank == 2 { Wait::Sleeping } else { Wait::Polling };
    end.meet()?;
    stage.others().try_for_each(|other| end.greet(other))?;
    end.finish()
}
