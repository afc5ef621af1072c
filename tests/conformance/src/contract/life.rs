//! How a backend begins and ends.

use weft_backend::table::*;

use super::pressure::flood;
use crate::case::{Verdict, ensure};
use crate::endpoint::{A_WHILE, Wait};
use crate::stage::Stage;
use crate::{Case, Rule};

pub const OPENING: &[Case] = &[
    Case::contract("contract/open/limits-agree", Rule::Open, 2, limits_agree),
    Case::contract("contract/open/claims-are-kept", Rule::Claims, 2, claims_are_kept),
    Case::contract("contract/open/two-ranks-in-one-process", Rule::Threads, 2, two_ranks_in_one_process),
];

pub const ENDING: &[Case] = &[
    Case::contract("contract/close/with-traffic-in-flight", Rule::Close, 3, close_in_flight),
    Case::contract("contract/close/keeps-what-was-sent", Rule::Close, 2, close_keeps),
    Case::contract("contract/death/is-reported", Rule::Death, 3, death).needing(FEATURE_DEATH_NOTICE),
];

fn limits_agree(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let Capabilities { max_message, max_key, features, atomics, collectives, .. } = end.can;
    let own = format!("{max_message} and {max_key} bytes, bits {features:#x}, {atomics:#x} and {collectives:#x}");
    for (rank, theirs) in end.exchange(own.as_bytes())?.iter().enumerate() {
        let theirs = String::from_utf8_lossy(theirs);
        ensure!(theirs == own, "this rank's message, key and claims are {own}; those of rank {rank} are {theirs}");
    }
    ensure!(end.can.provider.contains(&0), "`provider` does not end with a zero byte");
    end.finish()
}

fn claims_are_kept(stage: &Stage<'_>) -> Verdict {
    let (mut end, table) = (stage.join()?, stage.plugin.table());
    let (can, members) = (end.can, [end.peer(0)?, end.peer(1)?]);
    macro_rules! present {
        ($($entry:ident),*) => {$(
            ensure!(table.$entry.is_some(), "`{}` is null, though its group is claimed", stringify!($entry));
        )*};
    }
    if can.has(FEATURE_REMOTE_MEMORY) {
        present!(register_memory, deregister_memory, put, get, flush);
        let mut bytes = vec![0; 4096];
        let region = end.register(&mut bytes[..], true)?;
        end.backend.deregister(region.number)?;
    }
    if can.has(FEATURE_ATOMICS) {
        present!(fetch_and_op, compare_and_swap);
        ensure!(can.has(FEATURE_REMOTE_MEMORY), "atomics are claimed without remote memory, which they work on");
        ensure!(can.atomics != 0, "atomics are claimed, and `atomics` names none");
    }
    if can.has(FEATURE_MAPPED_MEMORY) {
        present!(create_segment, map_segment, unmap_segment, wake);
        let (segment, _) = end.create_segment(4096)?;
        end.unmap(segment)?;
    }
    if can.has(FEATURE_COLLECTIVES) {
        present!(team_create, team_join, team_start, team_test, team_destroy);
        ensure!(can.collectives != 0, "collectives are claimed, and `collectives` names none");
        let team = end.backend.team_create(&members, &mut Vec::new())?;
        end.backend.team_destroy(team.ok_or("`team_create` declined two ranks, though collectives are claimed")?)?;
    }
    end.finish()
}

/// Rank 0 plays both ranks, and polls each from one new thread after another.
fn two_ranks_in_one_process(stage: &Stage<'_>) -> Verdict {
    if stage.rank == 0 {
        let mut second = stage.identity.clone();
        second.own = second.own.sibling(1);
        let (mut ends, cards): (Vec<_>, Vec<_>) =
            [stage.open(stage.identity.clone())?, stage.open(second)?].into_iter().unzip();
        ends.iter_mut().for_each(|end| end.cards.clone_from(&cards));
        let [a, b] = &mut ends[..] else { unreachable!("two were opened") };
        let (mut sender, mut receiver) = (a, b);
        for from in [0, 1, 0, 1] {
            let mut sent = false;
            sender.until("a message between the two", |sender| {
                sent = sent || sender.try_send(1 - from, 100)?;
                let (backend, heard, mut polled) = (&mut receiver.backend, &mut receiver.heard, Ok(()));
                stage.venue.on_another_thread(&mut || polled = backend.poll(heard));
                polled?;
                Ok(receiver.has_message(from))
            })?;
            receiver.expect(from, 100)?;
            std::mem::swap(&mut sender, &mut receiver);
        }
    }
    stage.meet_idly()
}

/// Ranks 0 and 1 close with full queues both ways. Rank 2 has filled its queue to rank 0, and polls on.
fn close_in_flight(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let partners: &[u32] = if stage.rank == 0 { &[1, 2] } else { &[0] };
    partners.iter().try_for_each(|partner| end.greet(*partner))?;
    end.meet()?;
    for _ in 0..1000 {
        end.try_send(partners[0], end.can.max_message.min(16 << 10))?;
    }
    end.peers_may_leave = true;
    stage.meet_idly()?;
    if stage.rank == 2 {
        stage.meet_idly()?;
        return end.poll_for(A_WHILE);
    }
    end.close();
    stage.meet_idly()
}

fn close_keeps(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    end.greet(1 - stage.rank)?;
    end.peers_may_leave = true;
    end.meet()?;
    let length = end.can.max_message.min(1000);
    if stage.rank == 0 {
        (0..20).try_for_each(|_| end.send(1, length))?;
        end.drain()?;
        end.close();
        return stage.meet_idly();
    }
    // The sender has closed before this rank polls, unless it needs this rank to.
    stage.venue.enter_fence();
    let deadline = stage.venue.now() + A_WHILE;
    while !stage.venue.has_passed_fence() && stage.venue.now() < deadline {
        stage.venue.pause(true);
    }
    (0..20).try_for_each(|_| end.expect(0, length))?;
    end.finish_meeting()
}

/// Rank 2 dies, while rank 0 sleeps and rank 1 is stuck sending to it.
fn death(stage: &Stage<'_>) -> Verdict {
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
    let (dead, other) = (end.peer(2)?, 1 - stage.rank);
    end.wait = if stage.rank == 0 { Wait::Sleeping } else { Wait::Polling };
    end.until("the report that rank 2 is dead", |end| Ok(end.heard.lost.contains_key(&dead)))?;
    ensure!(!end.heard.lost[&dead].is_empty(), "rank 2 was reported lost without a cause");
    // The survivors still reach each other. Whichever is done first may close.
    let other_peer = end.peer(other)?;
    end.send(other, 8)?;
    end.expect(other, 8)?;
    end.until("`drained`", |end| Ok(!end.heard.undrained.contains(&other_peer) || end.heard.lost.len() > 1))
}
