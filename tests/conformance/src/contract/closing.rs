//! How a backend ends, and what its peers then see.

use std::time::Duration;

use weft_backend::table::FEATURE_REMOTE_MEMORY;

use super::pressure::{flood, flood_length};
use super::sleep::settle;
use crate::access::Access;
use crate::case::{Verdict, ensure};
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::usage::timed;
use crate::wait::{self, A_WHILE};
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/close/with-traffic-in-flight", Rule::Close, 3, in_flight),
    Case::contract("contract/close/with-transfers-in-flight", Rule::Close, 3, transfers_in_flight)
        .needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/close/keeps-what-was-sent", Rule::Close, 2, keeps_what_was_sent),
    Case::contract("contract/close/keeps-a-full-queue", Rule::Close, 2, keeps_a_full_queue),
    Case::contract("contract/close/waits-for-no-peer", Rule::Close, 2, waits_for_no_peer).in_processes(),
    Case::contract("contract/close/peers-go-on", Rule::Close, 4, peers_go_on),
    Case::contract("contract/close/other-instances-go-on", Rule::Instances, 2, other_instances_go_on).in_processes(),
];

/// Ranks 0 and 1 close with full queues both ways. Rank 2 has filled its queue to rank 0, and polls on.
fn in_flight(stage: &Stage<'_>) -> Verdict {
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
        return end.serve_for(A_WHILE).map(|()| end.close());
    }
    end.close();
    stage.meet_idly()
}

/// Rank 0 closes with its region open and the replies to its gets unread, and unmaps the memory. Ranks 1 and 2 poll on.
fn transfers_in_flight(stage: &Stage<'_>) -> Verdict {
    const GETS: usize = 8;
    let mut end = stage.join()?;
    let length = end.can.max_transfer.min(4000);
    let own = end.expose(GETS * length, true)?;
    let regions = end.exchange(&own.region)?;
    stage.others().try_for_each(|other| end.greet(other))?;
    end.meet()?;
    end.peers_may_leave = true;
    stage.meet_idly()?;
    if stage.rank == 0 {
        for get in 0..GETS {
            let (here, there) = ((&own.region, get * length), (&regions[1], get * length));
            end.attempt(1, Access::Get { here, there, length }, get as u64)?;
        }
        stage.meet_idly()?;
        stage.meet_idly()?;
        end.close();
        own.pages.free()?;
        stage.meet_idly()?;
        return stage.meet_idly();
    }
    stage.meet_idly()?;
    (0..10 * GETS).try_for_each(|_| end.poll().map(|_| stage.idle_for(A_WHILE / 200)))?;
    stage.meet_idly()?;
    stage.meet_idly()?;
    end.serve_for(A_WHILE)?;
    end.greet(3 - stage.rank)?;
    end.meet().map(|()| end.close())
}

/// Rank 0 sends and closes. That is before rank 1 polls, unless it needs rank 1 to.
fn close_after(mut end: Endpoint<'_>, count: usize, length: usize) -> Verdict {
    let stage = end.stage;
    end.peers_may_leave = true;
    if stage.rank == 0 {
        (end.sent(1) as usize - 1..count).try_for_each(|_| end.send(1, length))?;
        end.drain()?;
        end.close();
        return stage.meet_idly();
    }
    stage.venue.enter_fence();
    let deadline = stage.venue.now() + A_WHILE;
    while !stage.venue.has_passed_fence() && stage.venue.now() < deadline {
        stage.idle_for(A_WHILE / 100);
    }
    (0..count).try_for_each(|_| end.expect(0, length))?;
    wait::finish_meeting(stage, std::slice::from_mut(&mut end)).map(|()| end.close())
}

fn keeps_what_was_sent(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    end.greet(1 - stage.rank)?;
    end.meet()?;
    stage.meet_idly()?;
    let length = end.can.max_message.min(1000);
    close_after(end, 20, length)
}

/// The sender closes as soon as the last of a full queue has drained.
fn keeps_a_full_queue(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    end.greet(1 - stage.rank)?;
    let (count, length) = (super::pressure::fill(&mut end)?, flood_length(&end));
    close_after(end, count, length)
}

/// Each of three instances has a full queue to a peer that does not poll. A busy machine delays some, but not all.
fn waits_for_no_peer(stage: &Stage<'_>) -> Verdict {
    const LONG: Duration = Duration::from_millis(400);
    let mut ends = Vec::new();
    for _ in 0..3 {
        let mut end = stage.join()?;
        end.greet(1 - stage.rank)?;
        end.meet()?;
        ends.push(end);
    }
    stage.meet_idly()?;
    if stage.rank == 0 {
        ends.iter_mut().try_for_each(|end| flood(end, 1).map(drop))?;
        let quickest = ends.drain(..).map(|end| timed(|| end.close()).1).min().unwrap_or_default();
        ensure!(quickest < LONG, "`close()` took at least {quickest:.1?} each time that a peer did not poll");
    }
    stage.meet_idly()?;
    ends.into_iter().for_each(Endpoint::close);
    Ok(())
}

/// Ranks 2 and 3 close. Rank 0 must come to rest again. Rank 1 has not heard of it, and sends to them.
fn peers_go_on(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    stage.others().try_for_each(|other| end.send(other, 8))?;
    stage.others().try_for_each(|other| end.expect(other, 8))?;
    end.drain()?;
    end.meet()?;
    end.peers_may_leave = true;
    stage.meet_idly()?;
    if stage.rank >= 2 {
        end.close();
        stage.meet_idly()?;
        return stage.meet_idly();
    }
    stage.meet_idly()?;
    if stage.rank == 0 {
        settle(&mut end).map_err(|violation| violation.or_rule(Rule::Quiet))?;
    } else {
        // These calls may fail, but must not end the process, as SIGPIPE would.
        let _ = [2, 3, 2, 3].into_iter().try_for_each(|gone| end.try_send(gone, 100).map(drop));
    }
    let (other, peer) = (1 - stage.rank, end.peer(1 - stage.rank)?);
    end.send(other, 8)?;
    end.expect(other, 8)?;
    end.until("`drained`", |end| Ok(!end.heard.undrained.contains(&peer)))?;
    end.meet().map(|()| end.close())
}

/// The oldest instance closes while a newer one is in use, and in the end one opens after all have closed.
fn other_instances_go_on(stage: &Stage<'_>) -> Verdict {
    let other = 1 - stage.rank;
    let mut older = stage.join()?;
    for _ in 0..2 {
        older.greet(other)?;
        older.meet()?;
        let mut newer = stage.join()?;
        newer.greet(other)?;
        newer.meet()?;
        std::mem::replace(&mut older, newer).finish()?;
    }
    older.greet(other)?;
    older.finish()?;
    let mut last = stage.join()?;
    last.greet(other)?;
    last.finish()
}
